"""A design matrix seen as series in time, for `SeriesModel`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mcfast.tables.design import HeldOut, Layout, Settings
from mcfast.tables.factors import FactorModel, choose_scale
from mcfast.tables.limits import column_range, open_range, without_slips
from mcfast.tables.scales import Scale, cell_sizes, magnitudes, moments
from mcfast.tables.series import SeriesModel, follows_order
from mcfast.tables.timeline import Timeline

_LEAST_STEPS = 4
_ROUGH_SWEEPS = 8


class OrderedTable:
    def __init__(
        self,
        matrix: np.ndarray,
        layout: Layout,
        dates: np.ndarray,
        timeline: Timeline,
        settings: Settings,
    ) -> None:
        """`dates` marks the matrix's columns that come from dates."""
        self.matrix, self.layout, self.timeline, self.settings = (
            matrix,
            layout,
            timeline,
            settings,
        )
        given = timeline.take(matrix).astype(np.float64, copy=False)
        lowest, highest = column_range(given)
        self.chosen = lowest < highest  # the series to model
        if not timeline.by_columns:
            self.chosen &= ~dates & (layout.wanted | ~layout.dummies)
        self.constants = np.where(lowest == highest, lowest, np.nan)
        self.sizes = magnitudes(given)[self.chosen]
        self.steps = given[:, self.chosen] / self.sizes
        self.rough_scale: Scale | None = None

    def follows_order(self) -> bool:
        """Whether there are gaps, and the order says anything about them."""
        if (
            np.bincount(self.timeline.series).max(initial=0) < _LEAST_STEPS
            or not np.isnan(self.steps).any()
        ):
            return False
        self.steps = without_slips(self.steps)
        # Nothing but the order can fill a column with no values.
        return np.isnan(self.matrix).all(axis=0).any() or follows_order(
            self.steps, self.timeline
        )

    def fill(
        self,
        filled: np.ndarray,
        deviations: np.ndarray | None,
        by_rows: Callable[[], np.ndarray],
    ) -> HeldOut:
        """Write into the gaps that lie in a series. `by_rows` gives the matrix as
        filled without regard to order.
        """
        self.model = SeriesModel(self.steps, self.timeline, self.settings)
        held_out = self.model.fit(self._rough_fill)
        estimate = self.model.predict(lambda: self._take(by_rows()))
        gaps = np.isnan(self.matrix)
        self._put(
            filled, estimate.means.clip(*open_range(self.steps)), gaps, self.constants
        )
        if deviations is not None:
            self._put(deviations, np.sqrt(estimate.variances), gaps, 0.0)
        places = (
            self.timeline.places[held_out.rows],
            np.flatnonzero(self.chosen)[held_out.columns],
        )
        rows, columns = places[::-1] if self.timeline.by_columns else places
        return HeldOut(
            rows,
            columns,
            held_out.means * self.sizes[held_out.columns],
            held_out.variances,
        )

    def redraw(self, matrices: list[np.ndarray], cells: np.ndarray) -> None:
        """After `fill`: write a draw into those of these cells of each matrix that lie
        in a series.
        """
        draws = self.model.draws(
            len(matrices), np.random.default_rng(self.settings.seed)
        )
        for matrix, steps in zip(matrices, draws, strict=True):
            self._put(matrix, steps, cells, self.constants)

    def _take(self, matrix: np.ndarray) -> np.ndarray:
        return self.timeline.take(matrix)[:, self.chosen] / self.sizes

    def _put(
        self,
        matrix: np.ndarray,
        steps: np.ndarray,
        cells: np.ndarray,
        others: np.ndarray | float,
    ) -> None:
        """The reverse of `_take`, in these cells only. The series that were not chosen
        get `others`, unless NaN.
        """
        values = np.full((len(steps), len(self.chosen)), others)
        values[:, self.chosen] = steps * self.sizes
        new = self.timeline.take(cells) & ~np.isnan(values)
        self.timeline.put(matrix, np.where(new, values, self.timeline.take(matrix)))

    def _rough_fill(self, steps: np.ndarray) -> np.ndarray:
        """A quick stand-in for the model of the rows, by which to weigh it against the
        models of order.
        """
        hidden = np.zeros(self.matrix.shape)
        self._put(hidden, np.isnan(steps) * 1.0, np.ones(hidden.shape, bool), 0.0)
        sizes = magnitudes(self.matrix)
        table = np.where(hidden > 0, np.nan, self.matrix / sizes)
        centres, units = moments(table)
        filled = np.where(
            np.isnan(table) & ~np.isnan(table).all(axis=0), centres, table
        )
        if len(columns := np.flatnonzero(units > 0)):
            table, layout = table[:, columns], self.layout.select(columns)
            if self.rough_scale is None or len(self.rough_scale.units) != len(columns):
                self.rough_scale = choose_scale(
                    table, layout, cell_sizes(table), self.settings
                )
            model = FactorModel(layout, self.settings, self.rough_scale)
            model.sweep(table, _ROUGH_SWEEPS)
            filled[:, columns] = model.predict(table).means
        return self._take(filled * sizes)
