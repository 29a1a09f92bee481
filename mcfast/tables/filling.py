"""One table from start to end: its censored cells, its order in time, and the model of
its rows.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from mcfast._kernels import single_threaded_blas
from mcfast.models.registry import as_model
from mcfast.tables.bounds import censored_cells, design_bounds
from mcfast.tables.chain import Chain
from mcfast.tables.containers import Table
from mcfast.tables.design import HeldOut
from mcfast.tables.limits import open_range
from mcfast.tables.model import TableModel
from mcfast.tables.named import ModelFiller
from mcfast.tables.ordered import OrderedTable
from mcfast.tables.report import make_report
from mcfast.tables.scales import magnitudes
from mcfast.tables.timeline import find_timeline

# A sampler's steps between two draws, and those that give a censored cell's mean.
_THINNING, _AVERAGED = 5, 60


def make_filler(model: Any, **params: Any) -> TableModel | ModelFiller:
    """`BayesianMF` with biases stands for the table model, which takes the same
    parameters.
    """
    chosen = as_model("BayesianMF" if model is None else model, **params)
    chosen.check_parameters()
    settings = chosen.get_params(deep=False)
    if type(chosen).__name__ != "BayesianMF" or not settings["biases"]:
        return ModelFiller(chosen)
    return TableModel(**{name: settings[name] for name in TableModel().get_params()})


def start_filling(
    table: Table, model: Any, params: dict[str, Any], **options: Any
) -> Filling | NamedFilling:
    """Check the table, and say which columns stay empty. `options` are those that only
    the default model takes.
    """
    filler = make_filler(model, **params)
    table.check_learnable()
    if isinstance(filler, TableModel):
        filling: Filling | NamedFilling = Filling(
            table, filler, options.get("bounds"), options.get("order")
        )
    elif given := [
        name
        for name, value in options.items()
        if value is not None and value is not False
    ]:
        raise ValueError(
            f"{given[0]} needs the default model, and not {type(filler.model).__name__}"
        )
    else:
        filling = NamedFilling(table, filler)
    if empty := table.empty_columns():
        warnings.warn(
            f"there are no values in column {table.listed(empty)}, so it stays empty",
            stacklevel=3,
        )
    return filling


class NamedFilling:
    """A table filled by a model of ratings."""

    def __init__(self, table: Table, filler: ModelFiller) -> None:
        self.table, self.filler = table, filler

    def fill(self, spread: bool = False) -> tuple[np.ndarray, None]:
        if not np.isnan(self.table.matrix).any():
            return self.table.matrix.copy(), None
        self.filler.fit(self.table.matrix, self.table.layout)
        return self.filler.fitted_rows(self.table.matrix), None

    def report(self) -> pd.DataFrame:
        return make_report(
            self.table, self.filler.held_out(self.table.matrix, self.table.layout)
        )


class Filling:
    """A table filled by the default model."""

    def __init__(
        self, table: Table, model: TableModel, bounds: Any = None, order: Any = None
    ) -> None:
        self.table, self.settings = table, model.settings()
        self.model = replace(model, random_state=self.settings.seed)
        # first, since it may add empty columns to the matrix.
        self.timeline = find_timeline(table, order)
        self.missing = np.isnan(table.matrix)
        self.layout = replace(
            table.layout, wanted=table.layout.wanted & self.missing.any(axis=0)
        )
        self.bounds = None if bounds is None else design_bounds(table, bounds)
        self.censored = (
            np.zeros_like(self.missing)
            if self.bounds is None
            else censored_cells(table.matrix, self.bounds)
        )
        self.held_out = HeldOut.nothing()

    def fill(self, spread: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
        """The design matrix filled, and with `spread` the deviation of each cell."""
        with single_threaded_blas():
            matrix, censored_deviations = self._with_censored()
            filled, deviations = self._fill(matrix, self._ordered(matrix), spread)
        if deviations is not None:
            deviations[self.censored] = censored_deviations
        return self._within_bounds(filled), deviations

    def report(self) -> pd.DataFrame:
        """After `fill`."""
        return make_report(self.table, self.held_out)

    def draws(self, n: int) -> list[np.ndarray]:
        """Design matrices with their gaps drawn."""
        matrix, limits = self.table.matrix, open_range(self.table.matrix)
        if not self.missing.any():
            return [matrix.copy() for _ in range(n)]
        with single_threaded_blas():
            tables = [drawn for drawn, _ in self._chain().run(n, _THINNING)]
            if (
                self.timeline is not None
                and (ordered := self._ordered(known := self._with_censored()[0]))
                is not None
            ):
                self._fill(known, ordered, spread=False)
                ordered.redraw(
                    tables, self.missing & ~self.censored & ~self.layout.dummies
                )
        for drawn in tables:
            drawn[:] = np.where(
                self.missing,
                np.where(
                    self.censored, drawn, np.fmin(np.fmax(drawn, limits[0]), limits[1])
                ),
                matrix,
            )
        return [
            self._within_bounds(drawn.astype(matrix.dtype, copy=False))
            for drawn in tables
        ]

    def _fill(
        self, matrix: np.ndarray, ordered: OrderedTable | None, spread: bool
    ) -> tuple[np.ndarray, Any]:
        @cache
        def by_rows() -> tuple[np.ndarray, Any]:
            self.held_out = self.model.fit(matrix, self.layout, spread, kept=False)
            return self.model.predict(matrix, spread)

        if ordered is None and (np.isnan(matrix) & self.layout.wanted).any():
            return by_rows()
        filled, deviations = matrix.copy(), np.zeros(matrix.shape) if spread else None
        if ordered is None:
            return filled, deviations
        held_out = ordered.fill(filled, deviations, lambda: by_rows()[0])
        if (left := np.isnan(filled) & self.layout.wanted).any():
            filled[left] = by_rows()[0][left]
            if deviations is not None:
                deviations[left] = by_rows()[1][left]
        others = ~np.isin(self.held_out.columns, held_out.columns)
        self.held_out = HeldOut(
            *(
                np.append(a[others], b)
                for a, b in zip(self.held_out, held_out, strict=True)
            )
        )
        return filled, deviations

    def _ordered(self, matrix: np.ndarray) -> OrderedTable | None:
        """None if the table has no order, or one that tells nothing."""
        if self.timeline is None:
            return None
        dates = np.array([column.kind == "date" for column in self.table.columns])[
            self.layout.owners
        ]
        ordered = OrderedTable(matrix, self.layout, dates, self.timeline, self.settings)
        return ordered if ordered.follows_order() else None

    def _chain(self) -> Chain:
        return Chain(
            self.table.matrix, self.layout, self.bounds, self.censored, self.settings
        )

    def _with_censored(self) -> tuple[np.ndarray, np.ndarray | float]:
        """The matrix with the censored cells' expected values, and those cells'
        deviations.
        """
        if not self.censored.any():
            return self.table.matrix, 0.0
        pairs = [
            (drawn[self.censored], mean[self.censored])
            for drawn, mean in self._chain().run(_AVERAGED, 1)
        ]
        (draws, means), matrix = (
            np.transpose(pairs, (1, 0, 2)),
            self.table.matrix.copy(),
        )
        matrix[self.censored] = means.mean(axis=0)
        sizes = magnitudes(draws)
        return matrix, (draws / sizes).std(axis=0, ddof=1) * sizes

    def _within_bounds(self, filled: np.ndarray) -> np.ndarray:
        if self.bounds is not None:
            filled[self.missing] = filled[self.missing].clip(
                *self.bounds[:, self.missing]
            )
        return filled
