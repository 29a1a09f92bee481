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


def censored_power(observed: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> float:
    """The power under which a censored column's normal probability plot is straightest.

    `lower` and `upper` bound the censored cells, which take up the ranks at their end.
    """
    observed = np.sort(observed)
    if observed[0] < 0 or (upper <= 0).any() or observed[0] == observed[-1]:
        return PLAIN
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
    return (PLAIN, ROOT, LOG)[int(np.argmax(fits))]
