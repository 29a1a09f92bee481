"""Which observed values to distrust, and which values a fill may take."""

from __future__ import annotations

import numpy as np

from mcfast.tables.scales import cell_sizes

# In deviations, as measured between the 5th and 95th percentiles. A slip lies past the
# fence, and also twice as far out as any sound value: a long tail thins out gradually,
# and is left alone.
_FENCE, _JUMP, _TAIL, _DEVIATIONS_INSIDE = 8.0, 2.0, 0.05, 3.29
_LOG_FENCE, _EXTREME = 4.5, 3.0
_LEAST_CELLS = 10
_SAMPLE_ROWS, _SAMPLE_CELLS = 2000, 300  # enough for the percentiles
# So many cells at a column's extreme show a floor or a ceiling.
_PILED_SHARE, _PILED_CELLS = 0.02, 3
_NEAR_ZERO = 0.1  # of the smallest value, for a column that never reaches zero


class Screen:
    """Finds slips, such as 9999 in a column of hundreds."""

    def __init__(self, table: np.ndarray, sizes: np.ndarray | None) -> None:
        """`sizes` are the table's `cell_sizes`: among uneven rows, a cell is judged
        beside its own row.
        """
        self.relative = sizes is not None
        table = table if sizes is None else table / sizes
        sample = table[:: 1 + len(table) // _SAMPLE_ROWS]
        if np.count_nonzero(~np.isnan(sample), axis=0).min() < _SAMPLE_CELLS:
            sample = table
        ordered = np.sort(np.ascontiguousarray(sample.T), axis=1)
        counts, columns = (
            np.count_nonzero(~np.isnan(ordered), axis=1),
            np.arange(len(ordered)),
        )
        tails = np.minimum(np.ceil(_TAIL * counts).astype(int), counts // 2)
        self.centres = ordered[columns, counts // 2]
        self.units = (
            ordered[columns, counts - 1 - tails] - ordered[columns, tails]
        ) / _DEVIATIONS_INSIDE
        self.units[(self.units <= 0) | (counts < _LEAST_CELLS)] = np.inf
        farthest, plausible = (
            np.abs(column_range(table) - self.centres).max(axis=0),
            np.zeros(len(ordered)),
        )
        for column in np.flatnonzero(farthest > _FENCE * self.units):
            cells = np.sort(table[~np.isnan(table[:, column]), column])
            distances = np.sort(np.abs(cells - self.centres[column]))[
                -int(np.ceil(_TAIL * len(cells))) - 1 :
            ]
            jumps = (distances[1:] > _FENCE * self.units[column]) & (
                distances[1:] > _JUMP * distances[:-1]
            )
            farthest[column] = distances[jumps.argmax() if jumps.any() else -1]
            plausible[column] = _lognormal_reach(cells) - self.centres[column]
        self.fences = np.max([_FENCE * self.units, _JUMP * farthest, plausible], axis=0)

    def sound(self, table: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
        """The table with gaps in the place of the cells that are far out."""
        far = self._far(table if sizes is None else table / sizes)
        return np.where(far, np.nan, table) if far.any() else table

    def credible(self, table: np.ndarray) -> np.ndarray:
        """As `sound`, but for a row that is extreme in many of its cells: that is a
        giant rather than a slip.
        """
        # A fitted model does not keep the sizes, and a logarithm tames what is left.
        if self.relative:
            return table
        far = self._far(table)
        if not len(rows := np.flatnonzero(far.any(axis=1))):
            return table
        n_extreme = np.count_nonzero(
            np.abs(table[rows] - self.centres) > _EXTREME * self.units, axis=1
        )
        far[
            rows[
                n_extreme
                >= np.maximum(2, np.count_nonzero(~np.isnan(table[rows]), axis=1) / 4)
            ]
        ] = False
        return np.where(far, np.nan, table)

    def _far(self, table: np.ndarray) -> np.ndarray:
        return (table > self.centres + self.fences) | (
            table < self.centres - self.fences
        )


def _lognormal_reach(ordered: np.ndarray) -> float:
    """How large a sound value of a sorted column may be, if its logarithms are
    Gaussian: China among populations.
    """
    if ordered[0] < 0 or len(positive := ordered[ordered > 0]) < _LEAST_CELLS:
        return -np.inf
    middle, high = np.log(np.quantile(positive, [0.5, 1 - _TAIL], method="lower"))
    return float(
        np.exp(
            min(middle + _LOG_FENCE * (high - middle) / (_DEVIATIONS_INSIDE / 2), 700)
        )
    )


def without_slips(table: np.ndarray) -> np.ndarray:
    sizes = cell_sizes(table)
    return Screen(table, sizes).sound(table, sizes)


def column_range(table: np.ndarray) -> np.ndarray:
    return np.array(
        [np.fmin.reduce(table, axis=0), np.fmax.reduce(table, axis=0)], np.float64
    )


def open_range(table: np.ndarray, reach: float = np.inf) -> np.ndarray:
    """The lowest and highest fill for columns that may pass their observed range, by up
    to `reach` times its width.

    They keep their signs, and stop at a value where the observed cells pile up, such as
    100%.
    """
    shown = column_range(table)
    outwards = np.array([[-1.0], [1.0]])
    limits = shown + outwards * (
        reach if np.isinf(reach) else reach * (shown[1] - shown[0])
    )
    limits = np.where(shown * outwards <= 0, _NEAR_ZERO * shown, limits)
    least = np.maximum(
        _PILED_CELLS, _PILED_SHARE * np.count_nonzero(~np.isnan(table), axis=0)
    )
    return np.where(
        [np.count_nonzero(table == end, axis=0) >= least for end in shown],
        shown,
        limits,
    )
