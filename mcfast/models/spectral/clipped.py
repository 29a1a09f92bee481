"""Scorers whose answer is their factors' product, clipped into a range."""

from __future__ import annotations

import numpy as np

from mcfast.scoring.fold_in import FactorScorer
from mcfast.scoring.scorer import Filter, Lists, Users


class Clipped(FactorScorer):
    @property
    def shared_range(self) -> tuple[float, float] | None:
        """The bounds that all cells share, if there are any."""
        raise NotImplementedError

    @property
    def is_linear(self) -> bool:
        return self.shared_range is None

    def _within_range(self, scores: np.ndarray) -> np.ndarray:
        return (
            scores
            if self.shared_range is None
            else np.clip(scores, *self.shared_range, out=scores)
        )

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        return self._within_range(super().score_pairs(users, items, times, n_jobs))

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        return self._within_range(super().score_items(users, n_jobs))

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        return self._within_range(super().score_chosen(users, items, n_jobs))

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        """Clipping keeps the order, so the factors' own search serves, and it also
        breaks the ties at a bound.
        """
        items, scores = super().top_n(users, n, skip, n_jobs)
        return items, self._within_range(scores)
