"""Values that are known only to lie between bounds, as in a Tobit model."""

from __future__ import annotations

import numpy as np
from scipy.special import log_ndtr, ndtri, ndtri_exp

from mcfast.tables.scales import LOG, PLAIN, ROOT, log_shifts


def truncated_normal(
    means: np.ndarray,
    deviations: np.ndarray | float,
    lower: np.ndarray,
    upper: np.ndarray,
    quantiles: np.ndarray,
) -> np.ndarray:
    """These quantiles of Gaussians between bounds. They hold far out in the tails."""
    low = (lower - means) / deviations
    high = (upper - means) / deviations
    # Mirrored into the left tail, where the logarithms are exact.
    sign = np.where(low > -high, -1.0, 1.0)
    top = log_ndtr(np.maximum(sign * low, sign * high))
    bottom = log_ndtr(np.minimum(sign * low, sign * high))
    share = -np.expm1(bottom - top).clip(max=-1e-300)
    scores = ndtri_exp(top + np.log1p(-share * quantiles.clip(1e-12, 1 - 1e-12)))
    return (means + sign * deviations * scores).clip(lower, upper)


def censored_powers(
    matrix: np.ndarray, bounds: np.ndarray, censored: np.ndarray
) -> np.ndarray:
    """For each censored column, the power under which it is nearest to Gaussian.

    One column says little about that, so the others' average counts twice as much.
    """
    powers = np.full(matrix.shape[1], PLAIN)
    columns = np.flatnonzero(censored.any(axis=0))
    misfits = np.array(
        [_misfits(matrix[:, k], *bounds[:, censored[:, k], k]) for k in columns]
    ).reshape(-1, 3)
    free = np.isfinite(misfits).all(axis=1)
    if free.any():
        scores = misfits[free] + 2 * misfits[free].mean(axis=0)
        powers[columns[free]] = np.choose(scores.argmin(axis=1), [PLAIN, ROOT, LOG])
    return powers


def _misfits(cells: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """log(1 - r^2) of the normal probability plots of a column, its root and its log.

    `lower` and `upper` bound the censored cells, which take up the ranks at their end.
    The result is NaN if the column allows no transform.
    """
    observed = np.sort(cells[~np.isnan(cells)])
    if len(np.unique(observed)) < 3 or observed[0] < 0 or (upper <= 0).any():
        return np.full(3, np.nan)
    n_below = np.count_nonzero(upper <= np.median(observed))
    n_above = np.count_nonzero(lower >= np.median(observed))
    if not n_below + n_above:
        # Most of the column is censored, so its bounds lie next to the observed cells.
        n_below = np.count_nonzero(np.isfinite(upper))
    scores = ndtri(
        (n_below + np.arange(len(observed)) + 0.5) / (n_below + len(observed) + n_above)
    )
    shifted = observed + log_shifts(observed[:, None])
    fits = [
        np.corrcoef(scores, raised)[0, 1]
        for raised in (observed, np.sqrt(observed), np.log(shifted))
    ]
    return np.log(1 + 1e-12 - np.square(fits))
