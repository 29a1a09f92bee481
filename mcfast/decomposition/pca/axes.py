"""`Axes`: principal axes with their variances, and the scores of rows on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.decomposition.matrix import Matrix
from mcfast.linalg.products import multiply, scores
from mcfast.solvers.ridge import ridge_regressions

# Variances below this share of the largest are taken for rounding errors.
_LEAST_SHARE = 1e-12


@dataclass(frozen=True, eq=False)
class Axes:
    """The components of (X - means) / scales."""

    means: np.ndarray
    scales: np.ndarray
    directions: np.ndarray  # orthonormal columns
    variances: np.ndarray  # along those, falling
    total_variance: float
    # The ridges of a row's regression on the directions; None for `prior_penalties`.
    penalties: np.ndarray | None = None
    n_iter: int = 1

    def noise_variance(self, rank: int) -> float:
        """The mean variance in the directions beyond the first `rank`."""
        n_others = len(self.means) - rank
        rest = max(self.total_variance - self.variances[:rank].sum(), 0.0)
        return float(rest / n_others) if n_others else 0.0

    def prior_penalties(self, rank: int) -> np.ndarray:
        """Noise over signal for each direction, as in probabilistic PCA."""
        least = _LEAST_SHARE * self.variances[0] or 1.0
        noise = max(self.noise_variance(rank), least)
        return noise / np.maximum(self.variances[:rank] - noise, least)

    def standardised(self, entries: SparseRows) -> SparseRows:
        columns = entries.indices
        values = (entries.values - self.means[columns]) / self.scales[columns]
        return entries.with_values(values)

    def scores(self, matrix: Matrix, rank: int, n_jobs: int | None) -> np.ndarray:
        """Each row's projection on the first `rank` directions, with gaps filled."""
        if not matrix.has_gaps:
            weights = self.directions[:, :rank] / self.scales[:, None]
            if isinstance(matrix.cells, np.ndarray):
                return (matrix.cells - self.means) @ weights
            entries = matrix.nonzeros.standardized(0, 1, np.float64)
            return multiply(entries, weights, n_jobs) - self.means @ weights
        penalties = self.penalties
        if penalties is None:
            penalties = self.prior_penalties(len(self.variances))
        fitted = self._regression(matrix.observed, penalties, n_jobs)
        # By the normal equations, the observed cells' residuals add penalty x fit.
        return (fitted * (1 + penalties))[:, :rank]

    def errors(
        self, shown: SparseRows, hidden: SparseRows, rank: int, n_jobs: int | None
    ) -> np.ndarray:
        """How far the first `rank` directions miss some rows' hidden cells."""
        fitted = self._regression(shown, self.prior_penalties(rank), n_jobs)
        hidden = self.standardised(hidden)
        return hidden.values - scores(hidden, fitted, self.directions[:, :rank], n_jobs)

    def _regression(
        self, entries: SparseRows, penalties: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        directions = self.directions[:, : len(penalties)]
        return ridge_regressions(
            self.standardised(entries), directions, penalties, n_jobs
        )


def column_moments(
    entries: SparseRows, n_zeros: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, over its entries and so many zeros.

    A column with no cells has the mean of all, and one that is constant up to rounding
    has a deviation of 0.
    """
    counts = entries.column_counts + n_zeros
    sums = entries.column_sums(entries.values)
    means = np.where(
        counts > 0, sums / np.maximum(counts, 1), sums.sum() / counts.sum()
    )
    squares = entries.column_sums((entries.values - means[entries.indices]) ** 2)
    deviations = np.sqrt((squares + n_zeros * means**2) / np.maximum(counts, 1))
    return means, without_rounding(deviations, means)


def without_rounding(deviations: np.ndarray, means: np.ndarray) -> np.ndarray:
    return np.where(deviations > 1e-13 * np.abs(means), deviations, 0)


def as_scales(deviations: np.ndarray, scale: bool) -> np.ndarray:
    """What the columns are divided by. A constant one stays as it is."""
    return np.where((deviations > 0) & scale, deviations, 1.0)
