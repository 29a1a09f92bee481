"""`RatingPredictor`: the default's predicted ratings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mcfast.data.features import Matrix
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.bayesian.scorer import BayesianScorer
from mcfast.models.default.ratings.correction import Correction
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.factors import take_rows
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users, blocks

# A list by rating is the best of so many more items than it holds, by the factors.
_MARGIN = 200


@dataclass(eq=False)
class RatingPredictor(Scorer, saved_as="rating-predictor"):
    """The predictions of `BayesianMF`, with their correction if there is one."""

    model: BayesianScorer
    correction: Correction | None = None

    @property
    def uses_time(self) -> bool:
        return self.model.uses_time

    @property
    def attribute_sources(self) -> tuple[Any, ...]:
        return (self.model,)

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        scores = self.model.score_items(users, n_jobs)
        return self._corrected(users, users.all_items(), scores, n_jobs)

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        scores = self.model.score_pairs(users, items, times, n_jobs)
        if self.correction is None or not len(scores):
            return scores
        order = np.argsort(users.positions, kind="stable")
        is_first = np.diff(users.positions[order], prepend=-2) > 0
        distinct = users.take(order[is_first])
        rows = np.cumsum(is_first) - 1
        scores[order] += self.correction.of_pairs(
            self.model, distinct, rows, items[order], scores[order], n_jobs
        )
        return scores

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        scores = self.model.score_chosen(users, items, n_jobs)
        return self._corrected(users, items, scores, n_jobs)

    def _corrected(
        self, users: Users, items: np.ndarray, scores: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """Correct the model's scores of a row of items for each user, in place."""
        if self.correction is None or not scores.size:
            return scores
        for block in blocks(len(users), items.shape[1]):
            some = users.take(block)
            rows = np.arange(len(some)).repeat(items.shape[1])
            corrections = self.correction.of_pairs(
                self.model,
                some,
                rows,
                items[block].ravel(),
                scores[block].ravel(),
                n_jobs,
            )
            scores[block] += corrections.reshape(len(some), -1)
        return scores

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        if self.correction is None:
            return self.model.top_n(users, n, skip, n_jobs)
        check_list_size(len(users), n)
        best = np.empty((len(users), n), np.int32)
        best_scores = np.empty((len(users), n))
        n_candidates = min(n + _MARGIN, users.n_items)
        for block in blocks(len(users), n_candidates):
            some = users.take(block)
            items, scores = self.model.top_n(
                some, n_candidates, skip.take(block), n_jobs
            )
            scores = self._corrected(
                some, items, np.where(items < 0, 0, scores), n_jobs
            )
            scores[items < 0] = -np.inf
            order = np.argsort(-scores, axis=1, kind="stable")[:, :n]
            best[block] = np.take_along_axis(items, order, axis=1)
            best_scores[block] = np.take_along_axis(scores, order, axis=1)
        return best, best_scores

    def deviations(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        """The model's standard deviations, less what the correction removes."""
        deviations = self.model.deviations(users.positions, items, times, n_jobs)
        if self.correction is not None and users.entries is not None:
            lengths = take_rows(users.entries.counts, users.rows)
            is_corrected = lengths >= self.correction.shortest_history
            is_corrected &= self.correction.items.are_rated(items)
            deviations[is_corrected] *= self.correction.error_ratio
        return deviations

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """Those of the factors. The correction counts towards the baseline."""
        return self.model.contributions(user, item, n_jobs)

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        return self.model.embedding(side, train)

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        model = self.model.updated(update, n_jobs)
        if self.correction is None:
            return replace(self, model=model)
        items = self.correction.items.updated(model, update, n_jobs)
        return replace(
            self, model=model, correction=replace(self.correction, items=items)
        )

    def with_described(self, side: str, features: Matrix) -> Self:
        return replace(self, model=self.model.with_described(side, features))

    def redescribed(
        self,
        side: str,
        positions: np.ndarray,
        features: Matrix,
        train: SparseRows,
        n_jobs: int | None,
    ) -> Self:
        model = self.model.redescribed(side, positions, features, train, n_jobs)
        return replace(self, model=model)

    def without_ratings(self) -> Self:
        """The correction reads the users' ratings, and so goes with them."""
        return replace(self, model=self.model.without_ratings(), correction=None)

    def without_users(self) -> Self:
        return replace(self, model=self.model.without_users())

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        return replace(self, model=self.model.restricted(items, train))

    def is_consistent(self) -> bool:
        return self.correction is None or self.correction.is_consistent()
