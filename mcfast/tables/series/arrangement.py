"""Arranging a table's cells as a panel, in a way that does not depend on its layout."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mcfast.data.inference.dates import DAY
from mcfast.data.inference.order import Clock
from mcfast.tables.estimates import Cells
from mcfast.tables.series.cycles import calendar_cycles
from mcfast.tables.series.panel import Panel
from mcfast.tables.statistics import group_sums


@dataclass
class Arrangement:
    """A panel's matrix, as the places of its cells among the encoded values."""

    panel: Panel
    places: Cells  # two arrays that broadcast to the matrix's shape
    # For each of the matrix's columns, the encoded one that gives its type.
    columns: np.ndarray
    by_columns: bool = False  # whether time runs along the table's columns

    def take(self, values: np.ndarray) -> np.ndarray:
        return values[self.places]

    def put(self, values: np.ndarray, matrix: np.ndarray) -> None:
        values[self.places] = matrix

    def select(self, chosen: np.ndarray) -> Arrangement:
        """The arrangement of some of the columns, where the rows have the times."""
        places = Cells(self.places.rows, self.places.columns[:, chosen])
        return replace(self, places=places, columns=self.columns[chosen])

    def of_empty_rows(self, values: np.ndarray) -> np.ndarray:
        """Which of the matrix's cells lie in rows of the table that have no value."""
        rows, _ = np.broadcast_arrays(*self.places)
        counts = np.bincount(rows[~np.isnan(self.take(values))], minlength=len(values))
        return counts[rows] == 0

    def located(self, cells: Cells) -> Cells:
        """Where these cells of the matrix are among the encoded values."""
        rows, columns = np.broadcast_arrays(*self.places)
        return Cells(rows[cells], columns[cells])


def make_panel(
    clock: Clock | None, groups: np.ndarray | None
) -> tuple[np.ndarray, Panel] | None:
    """The rows whose time and group are known, in the panel's order, and that panel."""
    if clock is None and groups is None:
        return None
    times = np.zeros(len(groups)) if clock is None else clock.times  # type: ignore[arg-type]
    groups = np.zeros(len(times), int) if groups is None else groups
    rows = np.flatnonzero(~np.isnan(times) & (groups >= 0))
    if len(rows) < 2:
        return None
    rows = rows[np.lexsort((times[rows], groups[rows]))]
    groups = np.unique(groups[rows], return_inverse=True)[1]
    steps = np.diff(times[rows])[np.diff(groups) == 0]
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
    times = (times[rows] - times[rows].min()) / step
    if clock is None or clock.local is None:
        return rows, Panel(groups, times)
    local = clock.local[rows]
    # 1970 began on a Thursday, so this counts from a Monday.
    weeks, weekdays = np.divmod(local // DAY + 3, 7)
    if step == DAY and (weekdays < 5).all():
        # Among working days, Monday follows Friday.
        times = 5 * (weeks - weeks.min()) + weekdays
    return rows, Panel(groups, times, calendar_cycles(local, step))


def along_rows(
    clock: Clock | None, groups: np.ndarray | None, columns: np.ndarray
) -> Arrangement | None:
    """The arrangement of these encoded columns, where the rows have times or groups."""
    found = make_panel(clock, groups)
    if found is None:
        return None
    rows, panel = found
    return Arrangement(panel, Cells(rows[:, None], columns[None]), columns)


def along_columns(clock: Clock, starts: np.ndarray, n_rows: int) -> Arrangement | None:
    """The arrangement where each row is a series. `starts` are the encoded columns."""
    found = make_panel(clock, None)
    if found is None:
        return None
    positions, panel = found
    columns = starts[positions]
    return Arrangement(
        panel,
        Cells(np.arange(n_rows)[None], columns[:, None]),
        np.full(n_rows, columns[0]),
        by_columns=True,
    )


def reshaped(arrangement: Arrangement, values: np.ndarray) -> Arrangement:
    """The same cells in long or wide form, whichever suits a grid of units and steps.

    Many short series become the groups of one column, and so share one model. A few
    long ones become columns, each with a model of its own, if each has some `values`.
    """
    panel = arrangement.panel
    rows, columns = np.broadcast_arrays(*arrangement.places)
    n_rows, width = rows.shape
    counts = group_sums(arrangement.take(values), panel.groups, panel.n_groups)[1]
    needs_others = arrangement.by_columns and not counts.all()
    if panel.n_groups == 1 and panel.has_time and (width > n_rows or needs_others):
        places = Cells(rows.T.reshape(-1, 1), columns.T.reshape(-1, 1))
        return replace(
            arrangement,
            panel=panel.repeated(width),
            places=places,
            columns=arrangement.columns[:1],
        )
    grid = panel.grid
    full = grid is not None and grid.size == n_rows and (grid >= 0).all()
    if width == 1 and full and counts.all() and 1 < panel.n_groups <= panel.n_steps:
        places = Cells(rows[grid, 0], columns[grid, 0])
        return Arrangement(
            panel.clock(), places, arrangement.columns.repeat(panel.n_groups)
        )
    return arrangement
