"""The observed cells on either side of each gap, and the obvious fills from them."""

from __future__ import annotations

import numpy as np

from mcfast.tables.estimates import Cells
from mcfast.tables.series.panel import Panel

N_CLASSES = 12
_EMPTY = 5


class Surroundings:
    """For some cells, the nearest observed rows of their series `before` and `after`.

    Where there is none, the row is -1.
    """

    def __init__(self, missing: np.ndarray, panel: Panel, cells: Cells) -> None:
        self.cells = cells
        self.panel = panel
        n_rows = len(missing)
        rows = np.arange(n_rows, dtype=np.int32)[:, None]
        latest = np.maximum.accumulate(np.where(missing, -1, rows), axis=0)
        earliest = np.minimum.accumulate(np.where(missing, n_rows, rows)[::-1], axis=0)[
            ::-1
        ]
        # A cell that is itself observed is not its own neighbour.
        before = np.where(cells.rows > 0, latest[cells.rows - 1, cells.columns], -1)
        after = np.where(
            cells.rows < n_rows - 1,
            earliest[(cells.rows + 1) % n_rows, cells.columns],
            n_rows,
        )
        groups = panel.groups[cells.rows]
        self.before = np.where(before < panel.starts[groups], -1, before)
        self.after = np.where(after >= panel.starts[groups + 1], -1, after)

    def distances(self) -> np.ndarray:
        """The time to the observed cell before and to the one after, as two rows."""
        sides = np.array([self.before, self.after])
        times = self.panel.times
        return np.where(
            sides < 0, np.inf, np.abs(times[sides] - times[self.cells.rows])
        )

    def classes(self, marked: np.ndarray) -> np.ndarray:
        """The gaps sorted into `N_CLASSES`, within which the same models do well.

        A gap is next to an observed cell, near one or far from any; or it is near or
        far past the end of its series; or its series is empty. The caller's flag
        `marked` splits each of these six classes in two.
        """
        nearest = self.distances().min(axis=0)
        past_the_end = ((self.before < 0) | (self.after < 0)) & self.panel.has_time
        classes = np.where(
            past_the_end, 3 + (nearest > 2.5), np.digitize(nearest, [1.5, 4.5])
        )
        classes[np.isinf(nearest)] = _EMPTY
        return 2 * classes + marked

    def interpolated(self, matrix: np.ndarray) -> np.ndarray:
        """Straight lines across the gaps, level past the ends, and NaN in an empty
        series.
        """
        rows, columns = self.cells
        before = np.where(self.before < 0, self.after, self.before)
        after = np.where(self.after < 0, self.before, self.after)
        times = self.panel.times
        spans = times[after] - times[before]
        shares = np.divide(
            times[rows] - times[before],
            spans,
            out=np.full(len(rows), 0.5),
            where=spans > 0,
        )
        values = (1 - shares) * matrix[before, columns] + shares * matrix[
            after, columns
        ]
        return np.where(before < 0, np.nan, values)


def is_empty_class(classes: np.ndarray) -> np.ndarray:
    """Which of these classes are of gaps whose whole series is missing."""
    return classes // 2 == _EMPTY


def column_blocks(matrix: np.ndarray) -> list[slice]:
    """Runs of columns that are small enough to work on at once."""
    step = 1 + 2**19 // len(matrix)
    return [slice(start, start + step) for start in range(0, matrix.shape[1], step)]


def interpolated(scaled: np.ndarray, panel: Panel) -> np.ndarray:
    """Standardised series with straight lines in their gaps, and 0 if empty."""
    filled = scaled.copy(order="F")
    for block in column_blocks(scaled):
        part = filled[:, block]
        gaps = Cells.where(np.isnan(part))
        part[gaps] = np.nan_to_num(
            Surroundings(np.isnan(part), panel, gaps).interpolated(part)
        )
    return filled
