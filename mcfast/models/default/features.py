"""The second stage: the ranker's inputs for each user's candidates.

A source's feature f becomes sqrt(max(f, 0) / scale), where the scale is its typical
size on that user's shortlist. So long and short histories give inputs of one size. The
scales and the history's length are the user's context, which the ranker gets too.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from mcfast._kernels import shortlist, threads
from mcfast.models.default.batch import Batch, Evidence
from mcfast.models.default.candidates import propose
from mcfast.models.default.embeddings import Embeddings
from mcfast.models.default.feedback import Feedback
from mcfast.models.default.ranker import Ranker
from mcfast.models.default.sources.base import Source
from mcfast.models.default.sources.factors import MatrixFactorization
from mcfast.models.default.statistics import ItemStatistics
from mcfast.scoring.scorer import Filter, Users

# Popularity's weight beside the sources' own, until a ranker is learned.
_PRIOR_POPULARITY_WEIGHT = 0.2


class Features(NamedTuple):
    """The ranker's inputs for a row of items for each user."""

    values: np.ndarray  # (features, users, items): the sources', and then the items'
    scales: np.ndarray  # (users, the sources' features)
    penalties: np.ndarray | float  # what the users' poor ratings add to the logits


class Shortlist(NamedTuple):
    batch: Batch
    items: np.ndarray
    features: Features
    context: np.ndarray


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Runs the sources: from users to their candidates and those items' features."""

    sources: list[Source]
    statistics: ItemStatistics
    feedback: Feedback

    @cached_property
    def embeddings(self) -> Embeddings:
        factors = self.sources[0]
        assert isinstance(factors, MatrixFactorization)
        return Embeddings(factors.model)

    @cached_property
    def levels(self) -> list[Evidence]:
        """The levels of evidence that give different features."""
        needs_all_users = any(
            source.weights(Evidence.ALL_USERS) != source.weights(Evidence.HISTORY)
            for source in self.sources
        )
        return list(Evidence)[: 3 if needs_all_users else 2]

    def slices(self, evidence: Evidence) -> list[slice]:
        """Where each source's features stand among all."""
        sizes = [len(source.weights(evidence)) for source in self.sources]
        return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]

    def prior_ranker(self, evidence: Evidence) -> Ranker:
        """The weighted sum that stands where there is too little to learn from."""
        of_sources = [weight for it in self.sources for weight in it.weights(evidence)]
        of_items = np.zeros(len(self.statistics.features))
        of_items[0] = _PRIOR_POPULARITY_WEIGHT
        n_context = len(of_sources) + bool(evidence)
        return Ranker.linear(np.append(of_sources, of_items), n_context)

    def batch(self, users: Users, n_jobs: int | None) -> Batch:
        all_users = None
        is_wanted = Evidence.ALL_USERS in self.levels and not users.are_new
        if is_wanted and users.entries is not None:
            all_users = users.entries, users.rows
        return Batch(users, self.feedback, self.embeddings, n_jobs, all_users)

    def candidates(
        self, batch: Batch, skip: Filter, n_each: int | None = None
    ) -> np.ndarray:
        return propose(self.sources, self.statistics, batch, skip, n_each)

    def shortlist(self, batch: Batch) -> Shortlist:
        """The users' usual candidates, which fix the scales of their features."""
        items = self.candidates(batch, batch.unseen)
        features = self.features(batch, items)
        sizes = features.scales
        if batch.evidence:
            lengths = batch.gains.counts[:, None]
            sizes = np.concatenate([sizes, lengths], axis=1, dtype=np.float32)
        return Shortlist(batch, items, features, np.log(sizes + np.float32(1e-6)))

    def features(
        self, batch: Batch, items: np.ndarray, scales: np.ndarray | None = None
    ) -> Features:
        """The features of any items, on the given scales or else on their own."""
        sources = [it for it in self.sources if it.weights(batch.evidence)]
        raw = [source.features(batch, items) for source in sources]
        values = np.concatenate([*raw, self.statistics.features.take(items, axis=1)])
        n_scaled = len(values) - len(self.statistics.features)
        find_scales = scales is None
        if scales is None:
            scales = np.empty((len(items), n_scaled), np.float32)
        n_threads = threads(batch.n_jobs, values.size)
        shortlist.rescale(values[:n_scaled], scales, find_scales, n_threads)

        # The ranker sees only the positive part of a feature. The negative part, from
        # poor ratings, lowers the logit directly.
        penalties: np.ndarray | float = 0.0
        if batch.has_dislikes is not None:
            starts = accumulate(map(len, raw), initial=0)
            for source, own, start in zip(sources, raw, starts, strict=False):
                if source.signed_feature is not None:
                    scale = np.maximum(scales[:, start + source.signed_feature], 1e-12)
                    negative = np.minimum(own[source.signed_feature], 0)
                    penalties += negative * (batch.has_dislikes / scale)[:, None]
        return Features(values, scales, penalties)
