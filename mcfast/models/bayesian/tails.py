"""Noise with heavy tails: Gaussian out to about four deviations, and falling as a power
beyond.

Its fit is a Gaussian fit to working values (Huber's pseudo-observations). An entry
whose residual r lies beyond the limit c is replaced by its prediction plus c^2 / r, so
the wilder it is, the less it pulls.
"""

from __future__ import annotations

import numpy as np

from mcfast.data.blockwise import blockwise, look_up
from mcfast.data.sparse import SparseRows

# Times a row's level, which for Gaussian noise is 1.3 deviations.
_LIMIT = 3.0
# With ordinary noise, so that a row's only entry can still be an outlier.
_PRIOR_ENTRIES = 3
_FARTHEST = 1e15  # whose square float32 still holds
# Tails are heavy if residuals beyond five deviations hold this share of the squares.
# Laplace's noise has 0.12.
_HEAVY_SHARE = 0.2


def are_heavy_tailed(residuals: np.ndarray) -> bool:
    squares = np.square(residuals.clip(-_FARTHEST, _FARTHEST), dtype=np.float64)
    variance = np.median(squares) / 0.455  # as for a Gaussian
    return bool(squares[squares > 25 * variance].sum() > _HEAVY_SHARE * squares.sum())


def working_values(
    observed: SparseRows, fitted: np.ndarray, noise: float, by_columns: bool
) -> np.ndarray:
    """`noise` is the variance of an entry of weight 1.

    An outlier must stand out in its row and, with `by_columns`, in its column too.
    Otherwise a row that is merely not fitted yet would be taken for outliers, and never
    be. A row's level is the geometric mean of its residuals' sizes.
    """
    sizes = _log_sizes(observed, fitted, noise)
    of_rows = np.exp(observed.row_sums(sizes) / (observed.counts + _PRIOR_ENTRIES))
    of_columns = np.zeros(observed.n_columns)
    if by_columns:
        of_columns = np.exp(
            observed.column_sums(sizes) / (observed.column_counts + _PRIOR_ENTRIES)
        )
    return _tamed(
        observed, fitted, _LIMIT**2 * noise * of_rows, _LIMIT**2 * noise * of_columns
    )


def _squares(observed: SparseRows, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the residuals, and their weighted squares."""
    residuals = (observed.values - fitted).clip(-_FARTHEST, _FARTHEST)
    return residuals, observed.with_values(residuals**2).weighted_values(np.float64)


@blockwise()
def _log_sizes(observed: SparseRows, fitted: np.ndarray, noise: float) -> np.ndarray:
    return np.log(1 + _squares(observed, fitted)[1] / np.float64(noise)).astype(
        fitted.dtype
    )


@blockwise(per_row=("row_limits",))
def _tamed(
    observed: SparseRows,
    fitted: np.ndarray,
    row_limits: np.ndarray,
    column_limits: np.ndarray,
) -> np.ndarray:
    """The limits are on the squares."""
    residuals, squares = _squares(observed, fitted)
    limits = np.maximum(
        row_limits.repeat(observed.counts), look_up(column_limits, observed.indices)
    )
    values, beyond = observed.values.copy(), np.flatnonzero(squares > limits)
    values[beyond] = fitted[beyond] + residuals[beyond] * (
        limits[beyond] / squares[beyond]
    )
    return values
