"""A look at the values before the fit: who rates everything alike, and whether there
are wild values or a long tail.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mcfast.data.blockwise import blockwise, look_up
from mcfast.data.levels import MAX_LEVELS
from mcfast.data.sparse import SparseRows

_SAMPLED = 20_000  # entries: enough for the 1% quantiles
# In standard deviations, as the middle of the values shows them. A Gaussian never gets
# there, and a product of Gaussian factors about once in 10,000 entries.
WILD = 10.0
_SPIKE_SHARE = 1 / 3
# How much farther one 1% quantile lies from the median than the other, in a long tail.
_SKEW = 3.0
# A constant rater gives one value to this share of the items, and to so many that
# chance would do it once in _ODDS.
_CONSTANT_SHARE, _ODDS, _FEWEST_CONSTANT = 0.95, 1e5, 8


def sample_of(entries: SparseRows, seed: int, n_jobs: int | None) -> SparseRows:
    """Some entries, in this process's memory. The same ones are drawn wherever the
    entries are kept.
    """
    # By another seed than the held-out entries, or the sample would lie among them.
    if len(entries) > _SAMPLED:
        entries = entries.select(
            entries.draw(_SAMPLED / len(entries), seed ^ 0x5A3, n_jobs=n_jobs), n_jobs
        )
    return entries.gathered()


def without_spike(values: np.ndarray) -> np.ndarray:
    """Without a value that fills a large share of a sample that is no scale, as zero
    does among amounts.
    """
    levels, counts = np.unique(values, return_counts=True)
    has_spike = len(levels) > MAX_LEVELS and counts.max() > _SPIKE_SHARE * len(values)
    return values[values != levels[counts.argmax()]] if has_spike else values


def fences(values: np.ndarray) -> tuple[float, float] | None:
    """Where wild values begin, from a sample. None for a few levels such as stars,
    which need no heavy tails.
    """
    spread = without_spike(values).astype(np.float64)
    lowest, low, middle, high, highest = np.quantile(
        spread, [0.01, 0.1, 0.5, 0.9, 0.99]
    )
    deviation = (high - low) / 2.56 or (highest - lowest) / 4.65  # as for a Gaussian
    bounds = float(middle - WILD * deviation), float(middle + WILD * deviation)
    is_scale = (
        len(np.unique(values)) <= MAX_LEVELS
        and bounds[0] <= values.min() <= values.max() <= bounds[1]
    )
    return None if is_scale or not deviation > 0 else bounds


def has_wild_values(entries: SparseRows, bounds: tuple[float, float] | None) -> bool:
    return bounds is not None and bool(
        np.any((entries.values < bounds[0]) | (entries.values > bounds[1]))
    )


def has_long_tail(values: np.ndarray) -> bool:
    """Whether a sample is skewed, as amounts are."""
    lowest, middle, highest = np.quantile(values.astype(np.float64), [0.01, 0.5, 0.99])
    near, far = sorted([middle - lowest, highest - middle])
    return bool(far > _SKEW * near) and len(np.unique(values)) > MAX_LEVELS


@blockwise(np.concatenate)
def constant_rows(entries: SparseRows, least: int) -> np.ndarray:
    """The mask of the rows with at least `least` entries, nearly all of one value."""
    rows = np.flatnonzero(entries.counts >= least)
    # Five entries of each row find its usual value, and rule most rows out.
    probes = (
        entries.indptr[rows, None]
        + (entries.counts[rows, None] - 1) * np.arange(5) // 4
    )
    probed = np.sort(entries.values[probes], axis=1)
    likely = np.count_nonzero(probed == probed[:, 2:3], axis=1) >= 3
    rows, usual = rows[likely], probed[likely, 2]
    taken = replace(entries, weights=None, times=None).take_rows(rows)
    n_usual = taken.row_sums(
        (taken.values == usual.repeat(taken.counts)).astype(np.float32), n_jobs=1
    )
    constant = np.zeros(entries.n_rows, bool)
    constant[rows] = n_usual >= _CONSTANT_SHARE * taken.counts
    return constant


def constant_raters(
    entries: SparseRows, sample: SparseRows
) -> tuple[np.ndarray, int | None]:
    """Return the mask of the users to leave out of the fit, and the number of ratings
    from which a user can be one.

    Their ratings say nothing about the items, and have no noise. Where such rows are
    the rule, as in a matrix with one value a row, they are the data, and nobody is left
    out.
    """
    constant = constant_rows(entries, _FEWEST_CONSTANT)
    others = sample.values[~constant[sample.rows()]]
    if not len(others) or 1.5 * constant.sum() > np.count_nonzero(
        entries.counts >= _FEWEST_CONSTANT
    ):
        return np.zeros_like(constant), None
    commonest = min(
        np.unique(others, return_counts=True)[1].max() / len(others), 0.9999
    )
    least = max(_FEWEST_CONSTANT, math.ceil(math.log(_ODDS) / -math.log(commonest)))
    return constant & (entries.counts >= least), least


def without_rows(entries: SparseRows, dropped: np.ndarray) -> SparseRows:
    """The same matrix, with the rows that a mask marks left empty."""
    return (
        entries.select(look_up(dropped.astype(np.float32), entries.rows()) == 0)
        if dropped.any()
        else entries
    )
