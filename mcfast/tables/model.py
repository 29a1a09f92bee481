"""The default model from start to end: which part fills which of a table's gaps."""

from __future__ import annotations

import numpy as np

from mcfast.tables.estimates import Cells, Estimate, HeldOut
from mcfast.tables.outliers import Screen
from mcfast.tables.rows.model import RowModel
from mcfast.tables.series.arrangement import Arrangement, reshaped
from mcfast.tables.series.constants import constant_columns, group_table
from mcfast.tables.series.labels import fill_lasting_labels
from mcfast.tables.series.model import SeriesModel
from mcfast.tables.series.units import GroupUnits
from mcfast.tables.settings import Settings


class TableModel:
    """Fills encoded values: groups' constants first, then series, and the rest by rows.

    Each step leaves NaN where it has nothing to say. `held_out` collects the
    predictions by which each column's error is judged.
    """

    def __init__(
        self,
        values: np.ndarray,
        n_labels: np.ndarray,
        settings: Settings,
        with_variances: bool,
    ) -> None:
        self.values = values
        self.n_labels = n_labels
        self.settings = settings
        self.with_variances = with_variances
        self.result = Estimate(values.copy(), np.zeros(values.shape))
        self.held_out = HeldOut.nothing()

    def fill(self, gaps: np.ndarray, arrangement: Arrangement | None) -> Estimate:
        """The values with at least these `gaps` filled, and the fills' variances."""
        if arrangement is not None and gaps.any():
            self._fill_constants(arrangement)
            self._fill_series(arrangement)
        left = gaps & np.isnan(self.result.means)
        if left.any():
            self._fill_rows(left)
            if arrangement is not None and arrangement.panel.has_time:
                self._fill_lasting_labels(arrangement, left)
        return self.result

    def _judge(self, held_out: HeldOut) -> None:
        """Keep these held-out cells, but not of columns that were judged before."""
        new = ~np.isin(held_out.cells.columns, self.held_out.cells.columns)
        self.held_out = self.held_out.joined(held_out.select(new))

    def _fill_constants(self, arrangement: Arrangement) -> None:
        """Copy what is constant in a group, and predict it where a group lacks it."""
        panel = arrangement.panel
        if panel.n_groups == 1:
            return
        matrix = arrangement.take(self.values)
        constant = constant_columns(matrix, panel)
        gappy = constant & np.isnan(matrix).any(axis=0)
        if not gappy.any():
            return
        n_labels = self.n_labels[arrangement.columns]
        table = group_table(matrix, panel, constant)
        # The mean of a changing label's numbers would mean nothing.
        table[:, ~constant & (n_labels > 0)] = np.nan
        model = RowModel(
            n_labels,
            gappy & np.isnan(table).any(axis=0),
            self.settings,
            self.with_variances,
        )
        held_out = model.fit(table)
        cells = Cells(panel.starts[held_out.cells.rows], held_out.cells.columns)
        self._judge(
            HeldOut(arrangement.located(cells), held_out.means).select(
                model.wanted[cells.columns]
            )
        )
        for target, fills in zip(self.result, model.predict(table), strict=True):
            arrangement.select(gappy).put(target, fills[:, gappy][panel.groups])

    def _fill_series(self, arrangement: Arrangement) -> None:
        """Fill the panel's numbers, unless its order and groups tell nothing."""
        arrangement, labels, n_labels = self._split_off_labels(arrangement)
        panel = arrangement.panel
        matrix = arrangement.take(self.result.means)
        width = matrix.shape[1]
        if not np.isnan(matrix).any():
            return
        both = np.hstack([matrix, labels])
        screen = Screen(both, np.append(np.zeros(width, int), n_labels), self.settings)
        # The models of series work on one column at a time.
        matrix = np.asfortranarray(screen.cleaned(both, panel)[:, :width])
        del both
        units = GroupUnits(matrix, panel)
        model = SeriesModel(
            units.forward(matrix), labels, n_labels, panel, self.settings
        )
        # Nothing but the order can fill a column with no values.
        if not model.helps and not np.isnan(self.values).all(axis=0).any():
            return
        estimate, held_out = model.fill()
        del model
        if units.uneven.any():
            gaps = Cells.where(np.isnan(matrix))
            matrix[gaps] = units.backward(estimate.means[gaps], gaps)
            estimate = Estimate(
                matrix, estimate.variances * units.units[panel.groups] ** 2
            )
            held_out = HeldOut(
                held_out.cells, units.backward(held_out.means, held_out.cells)
            )
        if arrangement.by_columns and self.values.shape[1] > panel.n_steps:
            # A row with no series at all may still have other columns.
            estimate.means[arrangement.of_empty_rows(self.values)] = np.nan
        del matrix
        arrangement.put(self.result.means, estimate.means)
        arrangement.put(
            self.result.variances,
            estimate.variances + arrangement.take(self.result.variances),
        )
        self._judge(HeldOut(arrangement.located(held_out.cells), held_out.means))

    def _split_off_labels(
        self, arrangement: Arrangement
    ) -> tuple[Arrangement, np.ndarray, np.ndarray]:
        """The arrangement of the numbers, and the categories that predict them."""
        n_labels = self.n_labels[arrangement.columns]
        are_labels = n_labels > 0
        if are_labels.any():
            panel = arrangement.panel
            labels = arrangement.select(are_labels).take(self.result.means)
            n_labels = n_labels[are_labels]
            arrangement = arrangement.select(~are_labels)
            # A category that is constant in each group, and has nearly a label for
            # each, only repeats the groups' key.
            useful = ~constant_columns(labels, panel) | (2 * n_labels <= panel.n_groups)
            if useful.any():
                return arrangement, labels[:, useful], n_labels[useful]
        arrangement = reshaped(arrangement, self.values)
        return arrangement, np.empty((len(arrangement.panel), 0)), np.empty(0, int)

    def _fill_rows(self, left: np.ndarray) -> None:
        """Fill these cells from the rest of their rows."""
        values = Screen(self.values, self.n_labels, self.settings).cleaned(self.values)
        model = RowModel(
            self.n_labels, left.sum(axis=0) > 0, self.settings, self.with_variances
        )
        held_out = model.fit(values)
        self._judge(held_out.select(model.wanted[held_out.cells.columns]))
        rows = np.flatnonzero(left.any(axis=1))
        for target, fills in zip(self.result, model.predict(values[rows]), strict=True):
            target[left] = fills[left[rows]]

    def _fill_lasting_labels(self, arrangement: Arrangement, left: np.ndarray) -> None:
        """Replace the labels that `_fill_rows` gave, where their neighbours know
        better.
        """
        for column in np.flatnonzero(left.any(axis=0) & (self.n_labels > 0)):
            if column not in arrangement.columns:
                continue
            rows = arrangement.places.rows[:, 0]
            own = self.held_out.cells.columns == column
            wrong = (
                self.held_out.means[own] != self.values[self.held_out.cells.select(own)]
            )
            labels, held_out = fill_lasting_labels(
                self.values[rows, column, None],
                arrangement.panel,
                wrong.mean() if own.any() else 1.0,
                self.settings,
            )
            taken = left[rows, column] & ~np.isnan(labels[:, 0])
            self.result.means[rows[taken], column] = labels[taken, 0]
            # The column is judged by whichever model filled most of it.
            if 2 * np.count_nonzero(taken) > np.count_nonzero(left[:, column]):
                cells = Cells(
                    rows[held_out.cells.rows], held_out.cells.columns + column
                )
                self.held_out = self.held_out.select(~own).joined(
                    HeldOut(cells, held_out.means)
                )
