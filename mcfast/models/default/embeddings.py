"""The items' factors from implicit ALS, on which several sources build."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from mcfast._kernels import products, threads
from mcfast.data.sparse import SparseRows
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.scoring.chosen import chosen_dots

_N_LEADING = 8


class Embeddings:
    """Products and cosines with the items' factors."""

    def __init__(self, model: ImplicitScorer) -> None:
        self.model = model
        self.rows = model.items.rows  # padded for the kernels

    @cached_property
    def inverse_lengths(self) -> np.ndarray:
        lengths = np.linalg.norm(self.rows, axis=1)
        return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1e-12)

    @cached_property
    def leading_weights(self) -> np.ndarray:
        """A weight for each factor: 1 for the eight of most variance, and then falling.

        The leading factors tell broad tastes apart.
        """
        variances = self.model.item_basis**2 @ self.model.item_spectrum
        least_leading = np.sort(variances)[-_N_LEADING:][0] + 1e-30
        weights = np.zeros_like(self.model.items.unknown)
        weights[: len(variances)] = np.minimum(variances / least_leading, 1) ** 2
        return weights

    def summed_directions(self, gains: SparseRows, n_jobs: int | None) -> np.ndarray:
        """For each history, the sum of its items' unit vectors times their gains."""
        sums = np.empty((gains.n_rows, self.rows.shape[1]), self.rows.dtype)
        weights = gains.values * self.inverse_lengths[gains.indices]
        work = len(weights) * self.rows.shape[1] / 2 if gains.n_rows > 1 else 0
        products.multiply(
            gains.indptr, gains.indices, weights, self.rows, sums, threads(n_jobs, work)
        )
        return sums

    def dots(
        self, queries: np.ndarray, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """The products of (kinds, users, factors) queries with each user's `items`."""
        return chosen_dots(queries, self.rows, items, n_jobs)

    def cosines(self, others: np.ndarray, item: int) -> np.ndarray:
        dots = self.rows[others] @ self.rows[item]
        return dots * self.inverse_lengths[others] * self.inverse_lengths[item]
