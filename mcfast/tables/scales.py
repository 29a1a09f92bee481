"""The scales on which a table may be modelled: powers of its columns, rows
standardised, or as it is.
"""

from __future__ import annotations

import copy

import numpy as np

from mcfast.tables.design import Estimate

# In deviations; keeps an absurd value in a new row from overflowing float32.
_FARTHEST = 1e6
# A root or a logarithm is worth trying where it lowers a column's skewness by this
# much.
_POWERS, _SKEW_MARGINS = np.array([1.0, 0.5, 0.0]), np.array([0.0, 0.3, 0.4])
_SAMPLE = 2000  # rows, enough for a skewness
# Rows are uneven if the large ones are this many times the small ones, or the largest
# is that many times the middle.
_UNEVEN, _GIANT, _LEAST_COLUMNS, _SIZE_COLUMNS = 20.0, 300.0, 4, 64


def medians(table: np.ndarray) -> np.ndarray:
    """Each row's lower median, or NaN. For many short rows this is far quicker than
    `np.nanmedian`.
    """
    counts = np.count_nonzero(~np.isnan(table), axis=1)
    return np.sort(table, axis=1)[np.arange(len(table)), (counts - 1) // 2]


def moments(table: np.ndarray, axis: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The means and deviations of the observed cells, or 0 where there are none."""
    missing = np.isnan(table)
    counts = np.maximum(table.shape[axis] - missing.sum(axis=axis, keepdims=True), 1)
    cells = np.where(missing, 0.0, table)
    means = cells.sum(axis=axis, keepdims=True) / counts
    cells -= means
    np.putmask(cells, missing, 0.0)
    return means.squeeze(axis), np.sqrt(
        np.square(cells, out=cells).sum(axis=axis) / counts.squeeze(axis)
    )


def magnitudes(table: np.ndarray) -> np.ndarray:
    """What to divide columns by, so that no square overflows. Ordinary ones keep their
    units, which they may share.
    """
    peaks = np.fmax.reduce(np.abs(table), axis=0).astype(np.float64)
    return np.where((peaks > 1e50) | ((peaks < 1e-50) & (peaks > 0)), peaks, 1.0)


def cell_sizes(table: np.ndarray) -> np.ndarray | None:
    """For rows of very different size, such as countries, the size to expect of each
    cell. None for other tables.
    """
    if table.shape[1] < _LEAST_COLUMNS:
        return None

    def sizes(cells: np.ndarray) -> np.ndarray:
        return np.where(cells == 0, np.nan, np.abs(cells))

    some = slice(None, None, 1 + table.shape[1] // _SIZE_COLUMNS)
    of_columns = np.nan_to_num(
        medians(sizes(table[:: 1 + len(table) // _SAMPLE]).T), nan=1.0
    )
    ratios = sizes(table[:, some]) / of_columns[some]
    of_rows = medians(ratios)
    if not len(
        sure := of_rows[np.count_nonzero(ratios > 0, axis=1) >= _LEAST_COLUMNS - 1]
    ):
        return None
    small, middle, large, largest = np.quantile(sure, [0.1, 0.5, 0.9, 1])
    if large < _UNEVEN * small and largest < _GIANT * middle:
        return None
    return np.outer(np.nan_to_num(of_rows, nan=middle), of_columns)


def _shifts(table: np.ndarray) -> np.ndarray:
    """What to add to each column before a logarithm: nothing, or its lower quartile
    above zero if it holds zeros.
    """
    shifts = np.zeros(table.shape[1])
    if (zeros := (table == 0).any(axis=0)).any():
        positive = np.sort(
            np.where(table[:, zeros] > 0, table[:, zeros], np.nan), axis=0
        )
        quartiles = np.take_along_axis(
            positive, np.count_nonzero(positive > 0, axis=0)[None] // 4, axis=0
        )
        shifts[zeros] = np.nan_to_num(quartiles[0], nan=1.0)
    return shifts


def allows_powers(table: np.ndarray) -> np.ndarray:
    return np.count_nonzero(table < 0, axis=0) == 0


def symmetric_powers(table: np.ndarray, dummies: np.ndarray) -> np.ndarray:
    """For each column, the power (1, 0.5, or 0 for the logarithm) that leaves it least
    skewed.
    """

    def skewness(cells: np.ndarray) -> np.ndarray:
        centres, units = moments(cells)
        scores = (cells - centres) / np.where(units > 0, units, 1)
        return np.abs(moments(scores * scores * scores)[0])

    powers, columns = (
        np.ones(table.shape[1]),
        np.flatnonzero(allows_powers(table) & ~dummies),
    )
    if len(columns):
        sample = table[:: 1 + len(table) // _SAMPLE, columns]
        sample += _shifts(sample)
        skews = np.array(
            [skewness(cells) for cells in (sample, np.sqrt(sample), np.log(sample))]
        )
        powers[columns] = _POWERS[(skews + _SKEW_MARGINS[:, None]).argmin(axis=0)]
    return powers


class Scale:
    """Takes each column to a power, standardises the rows if asked, and then the
    columns other than `kept`.
    """

    def __init__(
        self,
        table: np.ndarray,
        powers: np.ndarray | None = None,
        by_row: bool = False,
        kept: np.ndarray | None = None,
    ) -> None:
        self.powers = np.ones(table.shape[1]) if powers is None else powers
        self.roots, self.logs = (
            np.flatnonzero(self.powers == 0.5),
            np.flatnonzero(self.powers == 0),
        )
        logged = table[:, self.logs]
        self.shifts = _shifts(logged)
        # For new rows, and bounds.
        self.floors = np.fmin.reduce(logged + self.shifts, axis=0, initial=np.inf) / 1e3
        self.by_row, table = by_row, self._raised(table)
        if by_row:
            centres, units = moments(table, axis=1)
            self.row_centre = float(np.median(centres))
            self.row_variation = (
                float(np.median(units / np.maximum(np.abs(centres), units + 1e-300)))
                or 1.0
            )
            table = self._by_row(table, *self._rows(table))
        self.centres, units = moments(table)
        self.units = np.where(units > 0, units, 1.0)
        if kept is not None:
            self.centres[kept], self.units[kept] = 0, 1

    def forward(
        self, table: np.ndarray, rows_of: np.ndarray | None = None
    ) -> np.ndarray:
        """`rows_of` is the table whose rows' centres and units apply, if it is not this
        one.
        """
        raised = self._raised(table)
        if self.by_row:
            raised = self._by_row(
                raised,
                *self._rows(raised if rows_of is None else self._raised(rows_of)),
            )
        scaled = raised - self.centres
        scaled /= self.units
        return scaled.clip(-_FARTHEST, _FARTHEST, out=scaled)

    def backward(
        self,
        table: np.ndarray,
        estimate: Estimate,
        noises: np.ndarray | float | None = None,
    ) -> Estimate:
        """An estimate of `forward(table)` in the table's units.

        The mean of a square or an exponential exceeds that of its argument, by an
        amount that depends on the variance: the estimate's own, or `noises` if given.
        """
        units, centres = self.units, self.centres
        if self.by_row:
            row_centres, row_units = self._rows(self._raised(table))
            units, centres = row_units * units, row_centres + row_units * centres
        means, variances = (
            estimate.means * units + centres,
            estimate.variances * units**2,
        )
        spreads = (
            variances
            if noises is None
            else np.broadcast_to(noises * units**2, means.shape)
        )
        if len(self.roots):
            squares, own = means[:, self.roots].clip(0) ** 2, variances[:, self.roots]
            means[:, self.roots] = squares + spreads[:, self.roots]
            variances[:, self.roots] = own * (4 * squares + 2 * own)
        if len(self.logs):
            # Few columns are so truly lognormal that a variance above 1 can be taken at
            # its word.
            exponents = means[:, self.logs] + np.minimum(spreads[:, self.logs], 1) / 2
            values, own = np.exp(np.minimum(exponents, 300)), variances[:, self.logs]
            means[:, self.logs] = values - self.shifts
            variances[:, self.logs] = values**2 * own * (1 + np.minimum(own, 2) / 2)
        return Estimate(means, variances)

    def select(self, block: slice) -> Scale:
        """The scale of a run of columns. It must not go by row."""
        part, logged = copy.copy(self), self.powers == 0
        part.powers, part.centres, part.units = (
            self.powers[block],
            self.centres[block],
            self.units[block],
        )
        part.roots, part.logs = (
            np.flatnonzero(part.powers == 0.5),
            np.flatnonzero(part.powers == 0),
        )
        own = slice(
            np.count_nonzero(logged[: block.start]),
            np.count_nonzero(logged[: block.stop]),
        )
        part.shifts, part.floors = self.shifts[own], self.floors[own]
        return part

    def values(self, table: np.ndarray, scaled: np.ndarray) -> np.ndarray:
        """The inverse of `forward`, for values rather than estimates."""
        return self.backward(table, Estimate(scaled, np.zeros_like(scaled))).means

    def _raised(self, table: np.ndarray) -> np.ndarray:
        if len(self.roots) or len(self.logs):
            table = table.copy()
            table[:, self.roots] = np.sqrt(np.maximum(table[:, self.roots], 0))
            table[:, self.logs] = np.log(
                np.maximum(table[:, self.logs] + self.shifts, self.floors)
            )
        return table

    def _rows(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's centre and unit. A row that shows no spread gets the usual one for
        its size.
        """
        centres, units = moments(table, axis=1)
        centres[np.isnan(table).all(axis=1)] = self.row_centre
        usual = self.row_variation * np.abs(centres)
        return centres[:, None], np.where(
            units > 1e-6 * usual, units, np.maximum(usual, 1e-100)
        )[:, None]

    @staticmethod
    def _by_row(
        table: np.ndarray, centres: np.ndarray, units: np.ndarray
    ) -> np.ndarray:
        return (table - centres) / units
