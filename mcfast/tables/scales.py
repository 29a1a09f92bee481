"""Power transforms of columns, under which skewed values are nearer to Gaussian."""

from __future__ import annotations

import numpy as np

from mcfast.tables.estimates import Estimate
from mcfast.tables.statistics import moments, quantile, standardised

PLAIN = 1.0
ROOT = 0.5
LOG = 0.0


def log_shifts(matrix: np.ndarray) -> np.ndarray:
    """What to add to each column before a logarithm.

    That is nothing or, if the column holds zeros, the lower quartile of its other
    values.
    """
    shifts = np.zeros(matrix.shape[1])
    has_zeros = (matrix == 0).any(axis=0)
    if has_zeros.any():
        cells = matrix[:, has_zeros]
        quartiles = quantile(np.where(cells > 0, cells, np.nan), 0.25)
        shifts[has_zeros] = np.nan_to_num(quartiles, nan=1.0)
    return shifts


def symmetric_powers(
    matrix: np.ndarray, numbers: np.ndarray | bool = True
) -> np.ndarray:
    """For each of the columns `numbers`, the power that leaves it least skewed."""
    powers = np.full(matrix.shape[1], PLAIN)
    columns = np.flatnonzero(numbers & ~(matrix < 0).any(axis=0))
    # Two thousand rows are enough for a skewness.
    sample = matrix[:: 1 + len(matrix) // 2000, columns]
    sample += log_shifts(sample)
    # A transform costs a second model, so it must lower the skewness by a margin.
    skews = [
        _skewness(sample),
        _skewness(np.sqrt(sample)) + 0.3,
        _skewness(np.log(sample)) + 0.4,
    ]
    powers[columns] = np.choose(np.argmin(skews, axis=0), [PLAIN, ROOT, LOG])
    return powers


def _skewness(matrix: np.ndarray) -> np.ndarray:
    scores = standardised(matrix)
    return np.abs(moments(scores * scores * scores)[0])


class Scale:
    """Takes each column to a power and standardises it, and undoes both.

    The columns `kept`, such as dummies, stay as they are.
    """

    def __init__(
        self,
        matrix: np.ndarray,
        powers: np.ndarray | None = None,
        kept: np.ndarray | None = None,
    ) -> None:
        width = matrix.shape[1]
        self.powers = np.full(width, PLAIN) if powers is None else powers
        self.roots = np.flatnonzero(self.powers == ROOT)
        self.logs = np.flatnonzero(self.powers == LOG)
        self.shifts = np.zeros(width)
        self.shifts[self.logs] = log_shifts(matrix[:, self.logs])
        # New rows and bounds may hold values that have no logarithm.
        shifted = matrix[:, self.logs] + self.shifts[self.logs]
        self.floors = np.fmin.reduce(shifted, axis=0, initial=np.inf) / 1e3
        self.centres, deviations = moments(self._raised(matrix))
        self.units = np.where(deviations > 0, deviations, 1.0)
        if kept is not None:
            self.centres[kept] = 0
            self.units[kept] = 1

    @property
    def is_log(self) -> np.ndarray:
        return self.powers == LOG

    @property
    def spans_magnitudes(self) -> np.ndarray:
        """The columns whose values differ thousandfold, as nations' wealth does."""
        return self.is_log & (self.units > 1.75)

    def forward(self, matrix: np.ndarray) -> np.ndarray:
        scaled = self._raised(matrix) - self.centres
        scaled /= self.units
        # An absurd value in a new row must not overflow float32.
        return scaled.clip(-1e6, 1e6, out=scaled)

    def backward(self, estimate: Estimate, columns: np.ndarray) -> Estimate:
        """The means and variances, in the table's units, of cells in these columns.

        `estimate` describes a Gaussian on this scale for each cell.
        """
        units = self.units.take(columns)
        means = estimate.means * units + self.centres.take(columns)
        variances = estimate.variances * units**2
        if len(self.roots):
            # The square of N(m, v) has the mean m^2 + v and the variance v (4 m^2 + 2
            # v).
            at = np.flatnonzero(self.powers.take(columns) == ROOT)
            squares = means[at].clip(0) ** 2
            spread = variances[at]
            means[at] = squares + spread
            variances[at] = spread * (4 * squares + 2 * spread)
        if len(self.logs):
            # The lognormal's mean is exp(m + v / 2), and its variance is the mean's
            # square times exp(v) - 1. Few columns have so long a tail, so the effect of
            # v is capped.
            at = np.flatnonzero(self.powers.take(columns) == LOG)
            spread = variances[at]
            values = np.exp(np.minimum(means[at] + np.minimum(spread, 1) / 2, 300))
            means[at] = values - self.shifts.take(columns[at])
            variances[at] = values**2 * spread * (1 + np.minimum(spread, 2) / 2)
        return Estimate(means, variances)

    def inverse(self, scaled: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The values that `forward` takes to these, for cells in these columns."""
        return self.backward(Estimate(scaled, np.zeros(len(scaled))), columns).means

    def _raised(self, matrix: np.ndarray) -> np.ndarray:
        if not len(self.roots) and not len(self.logs):
            return matrix
        raised = matrix.copy(order="K")
        raised[:, self.roots] = np.sqrt(np.maximum(matrix[:, self.roots], 0))
        shifted = matrix[:, self.logs] + self.shifts[self.logs]
        raised[:, self.logs] = np.log(np.maximum(shifted, self.floors))
        return raised
