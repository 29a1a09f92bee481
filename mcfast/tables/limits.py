"""The values that a fill may take."""

from __future__ import annotations

import numpy as np

from mcfast.tables.statistics import column_range, count_observed


def widened_range(matrix: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
    """Each column's range, widened on both sides by `reach` times its width.

    A column keeps its sign, and does not pass an end at which its cells pile up, such
    as 100%.
    """
    shown = column_range(matrix)
    outwards = np.array([[-1.0], [1.0]])
    limits = shown + outwards * reach * (shown[1] - shown[0])
    # The limit that is nearer to zero stops at a tenth of the observed extreme.
    faces_zero = shown * outwards <= 0
    crosses = faces_zero & (limits * outwards > 0.1 * shown * outwards)
    limits[crosses] = 0.1 * shown[crosses]
    at_ends = np.array([np.count_nonzero(matrix == end, axis=0) for end in shown])
    piled = at_ends >= np.maximum(3, 0.02 * count_observed(matrix))
    return np.where(piled, shown, limits)


def tail_range(values: np.ndarray) -> np.ndarray:
    """The range of some values, widened at each end by the span of its last ten.

    A long tail goes on that way, while values that crowd against a ceiling stay below
    it.
    """
    ordered = np.sort(values)
    inward = min(9, len(values) - 1)
    return 2 * ordered[[0, -1]] - ordered[[inward, -1 - inward]]
