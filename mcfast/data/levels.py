"""Telling stars and other rating scales from continuous values, and from the codes and
typos among them.
"""

from itertools import product

import numpy as np

from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import CHUNK

MAX_LEVELS = 21  # of a rating scale: 0 to 10 in half steps
SAMPLE_SIZE = 20_000
# The fewest values from which to recognise a scale, and to trust its ends.
_MIN_ORDINARY, _MIN_CLEAR = 10, 50
# The most distinct codes beyond each end of a scale, as in 97, 98 and 99.
_MAX_STRAYS = 5
_SCALE_TOPS = (5, 10, 100)
# Among continuous values, a code shows by being repeated.
_MIN_CODE_SHARE, _MIN_CODE_COUNT = 0.005, 5


def even_scale(values: np.ndarray) -> tuple[float, float] | None:
    """The lowest and highest value, if the values are a few evenly spaced levels such
    as stars.
    """
    levels = np.unique(_levels(values))
    steps = np.diff(levels.astype(np.float64))
    if 2 <= len(levels) <= MAX_LEVELS and np.allclose(
        steps, steps.mean(), rtol=1e-4, atol=0
    ):
        return float(levels[0]), float(levels[-1])
    return None


def sample_of(values: np.ndarray) -> np.ndarray:
    """The values, or if they are many a fixed sample of them that ends with the lowest
    and the highest.
    """
    if len(values) <= SAMPLE_SIZE:
        return values
    return np.append(
        values[np.random.default_rng(0).integers(len(values), size=SAMPLE_SIZE)],
        [values.min(), values.max()],
    )


def off_scale(sample: np.ndarray) -> np.ndarray:
    """The distinct values that do not belong with the rest, such as 9999 among stars,
    or -1 or 99 for "unrated".

    A value from 0 up to the others is never one, since real scales have unused steps
    and many zeros. Nor is a single wild value among continuous ones, which may be a
    true measurement.
    """
    levels, counts = np.unique(sample, return_counts=True)
    spaced = levels.astype(np.float64)
    n_negative = int(np.searchsorted(levels, 0))
    ends = product(
        range(min(n_negative, _MAX_STRAYS), -1, -1), range(_MAX_STRAYS, -1, -1)
    )
    for start, end in ((low, len(levels) - high) for low, high in ends if low + high):
        if (
            end - start < 2
            or counts[start:end].sum() < _MIN_ORDINARY
            or not _stand_apart(spaced, counts, start, end)
        ):
            continue
        strays = np.r_[:start, end : len(levels)]
        repeated = counts[strays].min() >= max(
            _MIN_CODE_COUNT, _MIN_CODE_SHARE * len(sample)
        )
        are_codes = (
            repeated
            and end - start > MAX_LEVELS
            and not (spaced[strays] % 1).any()
            and levels[strays].all()
        )
        if are_codes or (
            _is_scale(spaced[start:end])
            and counts[start:end].mean() >= 2
            and len(strays) <= end - start
        ):
            return levels[strays]
    return levels[:0]


def _is_scale(levels: np.ndarray) -> bool:
    """Whether these are evenly spaced but for a few unused steps, and either few or
    percentages.
    """
    if len(levels) > MAX_LEVELS and not (
        len(levels) <= 101 and levels[0] >= 0 and levels[-1] == 100
    ):
        return False
    steps = (levels - levels[0]) / np.diff(levels).min()
    return bool(
        steps[-1] < 1.5 * len(levels)
        and np.allclose(steps, np.rint(steps), rtol=0, atol=1e-3)
    )


def _stand_apart(levels: np.ndarray, counts: np.ndarray, start: int, end: int) -> bool:
    """Whether the levels outside start:end are too far from those inside to be the ends
    of the same scale.
    """
    low, high = levels[start], levels[end - 1]
    step = (high - low) / (end - start - 1)
    # 8 is far from 1 to 5. Few values or levels say little about how far a scale goes:
    # 1, 3, 10 are common weights.
    if end - start <= 3 or (total := counts[start:end].sum()) < _MIN_CLEAR:
        far = 7 * (high - low)
    else:  # a top step that is hardly used may be where counts thin out
        far = max(
            (0.75 if counts[end - 1] > 2 + total / 100 else 3) * (high - low), 3 * step
        )
    if end < len(levels) and levels[end] - high < far:
        return False
    if start == 0 or low - levels[start - 1] >= far:
        return True
    # What is left is negative values close below a scale that starts at 0 or more. They
    # are codes if a gap sets them apart. So is -1, unless it is rarer than the next
    # level and the scale is unusual: it may then be a true tail.
    has_gap, is_tail = (
        low - levels[start - 1] > 1.5 * step,
        counts[start - 1] < counts[start],
    )
    is_usual = high in _SCALE_TOPS and counts[start - 1] >= 0.01 * counts.sum()
    one_sided = (
        low >= 0 and high >= 4 and (start == 1 or has_gap) and levels[0] != -high
    )
    return bool(
        one_sided and (has_gap or (levels[0] == -1 and (is_usual or not is_tail)))
    )


@blockwise(np.concatenate)
def _levels(values: np.ndarray) -> np.ndarray:
    """The distinct values, or else enough of them to show that they are too many."""
    levels = np.unique(values[:: 1 + len(values) // 2000])
    for start in range(0, len(values), CHUNK):
        if len(levels) > MAX_LEVELS:
            break
        piece = values[start : start + CHUNK]
        other = np.ones(len(piece), bool)
        for level in levels:
            other &= piece != level
        levels = np.union1d(levels, piece[other]) if other.any() else levels
    return levels
