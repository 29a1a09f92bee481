"""Scores and candidates for young items, which have few users or none.

They come from the lookalikes: the items with users whose features are closest.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from mcfast._kernels import distinct
from mcfast.linalg.products import multiply
from mcfast.linalg.sparse_products import chosen_products, holds, largest_products
from mcfast.models.default.batch import Batch
from mcfast.models.default.cold_start.lookalikes import Lookalikes
from mcfast.models.default.ranking import ALL_SCORED, MARGIN, Ranking
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.scoring.catalogue import Catalogue
from mcfast.scoring.chosen import chosen_dots
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Filter, Users

# An item that a user with n items has with chance p gets the share _SHARE p / (n +
# _MORE_ITEMS) of their next picks. These were chosen on validation shares in which a
# tenth of the items were new.
_SHARE = 2.5
_MORE_ITEMS = 10
# With times, much of the shares goes to repeats. This was chosen on a shop's autumn.
_SHARE_WITH_TIMES = 1.0
# The chance's positive part is smoothed by this much, to keep the order below zero.
_SMOOTHING = 0.01


class YoungItems:
    def __init__(self, ranking: Ranking, lookalikes: Lookalikes) -> None:
        self.ranking = ranking
        self.lookalikes = lookalikes
        self.model = ranking.extractor.embeddings.model
        self.items = np.flatnonzero(lookalikes.borrowed_shares)
        # Each item's place among those, or -1. The last stands for item -1.
        self.places = np.full(len(self.model.items) + 1, -1, np.int32)
        self.places[self.items] = np.arange(len(self.items))

    @cached_property
    def borrowed(self) -> Factors:
        """For each young item, the weighted sum of its lookalikes' factors."""
        weights = self.lookalikes.weights.take_rows(self.items)
        weights = weights.with_values(weights.values.astype(self.model.dtype))
        rows = multiply(weights, self.model.items.rows, 1)
        return Factors.of(rows[:, : self.model.rank_])

    @cached_property
    def completed_model(self) -> ImplicitScorer:
        """The pipeline's factors, with borrowed ones for the items with no users."""
        new = np.flatnonzero(self.lookalikes.n_users == 0)
        if not len(new):
            return self.model
        items = self.model.items.take(np.arange(len(self.model.items)))
        items.rows[new] = self.borrowed.rows[self.places[new]]
        return replace(self.model, items=items)

    def score(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        """The items' shares of the next picks, which are 0 unless they are young."""
        n_jobs = batch.n_jobs
        queries = batch.user_factors[None]
        chances = chosen_dots(queries, self.borrowed.rows, self.places[items], n_jobs)
        chances = chances[0].astype(np.float64)
        lengths = np.zeros(len(batch))
        if batch.evidence:
            # A second guess at the chance is how many of the lookalikes the user has.
            lent = self.lookalikes.lent
            chances += chosen_products(batch.gains, lent, items, n_jobs=n_jobs)[0]
            chances /= 2
            lengths = batch.gains.counts
        chances = (chances + np.hypot(chances, _SMOOTHING)) / 2
        lengths = np.where(lengths > 0, lengths, self.model.mean_lengths[0])
        uses_time = any(source.uses_time for source in self.ranking.extractor.sources)
        shares = (_SHARE_WITH_TIMES if uses_time else _SHARE) / (lengths + _MORE_ITEMS)
        liking = np.exp(self.ranking.log_liking(batch.users, items, n_jobs))
        return (
            chances * shares[:, None] * self.lookalikes.borrowed_shares[items] * liking
        )

    def candidates(
        self, batch: Batch, allowed: np.ndarray, n: int, skip: Filter
    ) -> np.ndarray:
        """The `allowed` young items or, of many, the best for a list of `n`."""
        if len(allowed) <= max(ALL_SCORED, 2 * (n + MARGIN)):
            items = np.tile(allowed.astype(np.int32), (len(batch), 1))
        else:
            items = self._search(batch, allowed, n + MARGIN, skip)
        if skip.seen is not None:
            items[holds(skip.seen, skip.rows, items, batch.n_jobs)] = -1
        return items

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        """What each of one user's gains adds to the two guesses at an item's chance."""
        feedback = batch.feedback
        counts = feedback.counts(feedback.occurred(batch.users.histories))
        by_factors = self.completed_model.contributions(
            Users.new(counts), item, batch.n_jobs
        )
        weights = self.lookalikes.weights.take_rows(np.array([item])).to_scipy()
        by_lookalikes = batch.gains.values * weights.toarray()[0, batch.gains.indices]
        return by_factors + by_lookalikes

    def _search(
        self, batch: Batch, allowed: np.ndarray, n: int, skip: Filter
    ) -> np.ndarray:
        """The `n` best by each of the two guesses."""
        n_items = batch.users.n_items
        scales = np.bincount(allowed, self.lookalikes.borrowed_shares[allowed], n_items)
        biases = np.where(scales[self.items] > 0, 0, -np.inf)
        seen = None
        if skip.seen is not None:
            seen = skip.seen.take_rows(skip.rows).take_columns(self.items)
        best, _ = self._catalogue.search(
            batch.user_factors, n, seen, batch.rows, biases, batch.n_jobs
        )
        items = np.where(best >= 0, self.items[best], -1).astype(np.int32)
        if batch.evidence:
            more, _ = largest_products(
                batch.gains,
                self.lookalikes.lent,
                n,
                scales=scales,
                seen=skip.seen,
                seen_rows=skip.rows,
                n_jobs=batch.n_jobs,
            )
            items = np.hstack([items, more])
            distinct.drop_repeats(items, n_items)
        return items

    @cached_property
    def _catalogue(self) -> Catalogue:
        factors = (
            self.borrowed.factors * self.lookalikes.borrowed_shares[self.items, None]
        )
        items = Factors.of(factors, dtype=self.model.dtype)
        return LowRank(self.model.users, items).catalogue
