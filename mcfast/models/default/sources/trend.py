"""The source that knows what sells now."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self
from weakref import WeakKeyDictionary

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import present, recent_users
from mcfast.linalg.sparse_products import first_in_order
from mcfast.models.default.batch import Batch, Evidence
from mcfast.models.default.embeddings import Embeddings
from mcfast.models.default.sources.base import Log, Source
from mcfast.models.default.sources.factors import as_biases
from mcfast.scoring.catalogue import Catalogue
from mcfast.scoring.scorer import Filter, Update

# The ranker gets the trend at these multiples of the half-life, and weighs them.
_MULTIPLES = (0.5, 4.0)
# This many users are added above and below, to keep a rare item's lift near 1.
_PRIOR_USERS = 1.0
_N_BEST_SELLERS = 20


@dataclass(eq=False)
class Trend(Source, saved_as="trend-source"):
    """Each item's recent users and its lift, at two half-lives.

    The lift is the ratio of those users to what the item's all-time share would give.
    The last feature is the factors' score times the lift.
    """

    name = "trend"
    n_candidates = 70
    uses_time = True
    half_lives: Annotated[np.ndarray, "scales"]  # the shortest first
    recent: Annotated[np.ndarray, "scales, items"]
    lifts: Annotated[np.ndarray, "scales, items"]

    @classmethod
    def learn(cls, log: Log) -> Self:
        assert log.half_life is not None
        return cls._at(log.half_life * np.array(_MULTIPLES), log.latest)

    @classmethod
    def _at(cls, half_lives: np.ndarray, pairs: SparseRows) -> Self:
        now = present(pairs)
        recent = np.array([recent_users(pairs, now, each) for each in half_lives])
        expected = np.outer(recent.sum(axis=1), pairs.column_counts / len(pairs))
        lifts = (recent + _PRIOR_USERS) / (expected + _PRIOR_USERS)
        return cls(half_lives, recent.astype(np.float32), lifts.astype(np.float32))

    def weights(self, evidence: Evidence) -> tuple[float, ...]:
        n_scales = len(self.half_lives)
        return (1 / n_scales,) * 2 * n_scales + (1.5,)

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        """The best by the factors' score times the lift, and the best-sellers."""
        n_best_sellers = n * _N_BEST_SELLERS // self.n_candidates
        personal, _ = self._catalogue(batch.embeddings).search(
            batch.user_factors,
            n - n_best_sellers,
            skip.seen,
            skip.rows,
            as_biases(skip),
            batch.n_jobs,
        )
        best_sellers = first_in_order(self._best_sellers, n_best_sellers, *skip)
        return np.hstack([personal, best_sellers])

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        scores = batch.embeddings.dots(batch.user_factors[None], items, batch.n_jobs)
        features = [
            self.recent.take(items, axis=1) * (items >= 0),
            self.lifts.take(items, axis=1) * (items >= 0),
            scores * self._mean_lifts[items],
        ]
        return np.concatenate(features, dtype=np.float32)

    def updated(self, update: Update, log: Log) -> Self:
        return self._at(self.half_lives, log.latest)

    def with_more(self, side: str, n: int) -> Self:
        widths = (0, 0), (0, n if side == "item" else 0)
        recent = np.pad(self.recent, widths)
        lifts = np.pad(self.lifts, widths, constant_values=1)
        return replace(self, recent=recent, lifts=lifts)

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        return replace(self, recent=self.recent[:, items], lifts=self.lifts[:, items])

    def is_consistent(self) -> bool:
        return len(self.half_lives) > 0 and bool(self.half_lives.min() > 0)

    @cached_property
    def _mean_lifts(self) -> np.ndarray:
        return self.lifts.prod(axis=0) ** (1 / len(self.lifts))

    @cached_property
    def _best_sellers(self) -> np.ndarray:
        return np.argsort(-self.recent[0], kind="stable").astype(np.int32)

    @cached_property
    def _catalogues(self) -> WeakKeyDictionary[Embeddings, Catalogue]:
        return WeakKeyDictionary()

    def _catalogue(self, embeddings: Embeddings) -> Catalogue:
        """The items' factors times their lifts, packed for searches."""
        if embeddings not in self._catalogues:
            model = embeddings.model
            lifts = self._mean_lifts[:, None].astype(model.dtype)
            typical_user = model.users.unknown[None, : model.rank_]
            self._catalogues[embeddings] = Catalogue(
                model.items.factors * lifts, model.items.biases, typical_user
            )
        return self._catalogues[embeddings]
