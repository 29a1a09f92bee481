"""The default model for tables: it learns from a design matrix, and predicts the gaps
of any such rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator

from mcfast._kernels import single_threaded_blas
from mcfast._parameters import check_parameters, draw_seed, number
from mcfast.tables.blending import blend_weights, calibration
from mcfast.tables.design import LEAST_GROUP, HeldOut, Layout, Settings
from mcfast.tables.factors import FactorModel, choose_scale
from mcfast.tables.gaps import Places, by_pattern
from mcfast.tables.limits import Screen, column_range, open_range
from mcfast.tables.scales import cell_sizes, magnitudes, moments
from mcfast.tables.stacked import StackedModel

# More rows than these add nothing to the model of the columns.
_FITTED_ROWS, _SHUFFLED_ROWS, _CELLS_A_COLUMN = 20_000, 4096, 500
_CHUNK_CELLS, _CHUNK_ROWS = 1 << 21, 8192
# The widest tables for the stacked model, whose time grows with the cube of a row's
# gaps.
_STACKED_NUMBERS, _STACKED_VARIABLES, _STACKED_COLUMNS = 40, 100, 320
# For each column; with so many, a full covariance leaves nothing for factors to add.
_AMPLE_ROWS = 100
_LEAST_WEIGHT = 0.15
_TOL = 5e-3
# A column may pass its observed range if its held-out error is below this share of its
# deviation, by this many widths.
_CLEAR, _REACH = 0.5, 10.0


@dataclass(eq=False, repr=False)
class TableModel(BaseEstimator):
    """Screens out slips, fits `StackedModel`, `FactorModel` or both, and calibrates
    their errors on held-out cells.

    The parameters are those of `mcfast.complete`.
    """

    rank: int | str = "auto"
    max_iter: int = 300
    tol: float | str = "auto"
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    def settings(self) -> Settings:
        check_parameters(
            self,
            {
                "rank": number(1, integer=True, also=["auto"]),
                "tol": number(0, also=["auto"]),
            },
        )
        rank, seed = (
            None if self.rank == "auto" else int(self.rank),
            draw_seed(self.random_state),
        )
        tol = _TOL if self.tol == "auto" else float(self.tol)
        return Settings(
            rank, self.max_iter, tol, self.dtype, self.n_jobs, seed, self.verbose
        )

    def fit(
        self,
        matrix: np.ndarray,
        layout: Layout,
        spread: bool = False,
        kept: bool = True,
    ) -> HeldOut:
        """`spread` says whether `predict` will be asked for deviations. A model that is
        `kept` holds no rows.
        """
        settings = self.settings_ = replace(
            self.settings(), least_group=LEAST_GROUP if kept else 1
        )
        lowest, highest = column_range(matrix)
        self.lowest_, self.varying_, self.n_iter_ = (
            lowest,
            np.flatnonzero(lowest < highest),
            0,
        )
        self.parts_: list[tuple[float, StackedModel | FactorModel]] = []
        if not len(self.varying_):
            return HeldOut.nothing()
        self.magnitudes_ = magnitudes(np.array([lowest, highest]))[self.varying_]
        rows = _sample_rows(matrix, settings.seed)
        given, layout = (
            self._varying(matrix if rows is None else matrix[rows]),
            layout.select(self.varying_),
        )
        sizes = cell_sizes(given)
        self.screen_ = Screen(given, sizes)
        table = self.screen_.sound(given, sizes)
        with single_threaded_blas():
            held_out = self._fit_parts(table, layout, sizes, spread)
        held_out = self._calibrate(table, layout, held_out, sizes is not None, spread)
        units = self.magnitudes_[held_out.columns]
        at = held_out.rows if rows is None else rows[held_out.rows]
        return HeldOut(
            at,
            self.varying_[held_out.columns],
            held_out.means * units,
            held_out.variances,
        )

    def predict(
        self, matrix: np.ndarray, spread: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The matrix filled, and with `spread` the deviation of each cell."""
        filled, deviations = matrix.copy(), np.zeros(matrix.shape) if spread else None
        missing = np.isnan(matrix)
        incomplete = np.flatnonzero(missing.any(axis=1))
        # It shares work among such rows.
        if any(isinstance(part, StackedModel) for _, part in self.parts_):
            incomplete = incomplete[by_pattern(missing.take(incomplete, axis=0))]
        step = min(_CHUNK_ROWS, 1 + _CHUNK_CELLS // matrix.shape[1])

        def fill(start: int) -> None:
            rows = incomplete[start : start + step]
            chunk = matrix.take(rows, axis=0)
            gaps = Places(np.isnan(chunk))
            cells = (
                np.repeat(rows * matrix.shape[1], np.diff(gaps.indptr)) + gaps.columns
            )
            values, spreads = self._predict_gaps(chunk, gaps, spread)
            filled.put(cells, values)
            if deviations is not None:
                deviations.put(cells, spreads)

        with single_threaded_blas():
            self.settings_.each(fill, range(0, len(incomplete), step), "Filling")
        return filled, deviations

    def _varying(self, matrix: np.ndarray) -> np.ndarray:
        table = (
            matrix
            if len(self.varying_) == matrix.shape[1]
            else matrix.take(self.varying_, axis=1)
        )
        return (
            table.astype(np.float64, copy=False)
            if (self.magnitudes_ == 1).all()
            else table / self.magnitudes_
        )

    def _predict_gaps(
        self, matrix: np.ndarray, gaps: Places, spread: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        # Of constant columns.
        values, deviations = self.lowest_[gaps.columns], np.zeros(len(gaps))
        if not self.parts_:
            return values, deviations
        table = self._varying(matrix)
        varies: slice | np.ndarray = slice(None)
        if table.shape != matrix.shape:
            varies, gaps = np.isin(gaps.columns, self.varying_), Places(np.isnan(table))
        table, units = self.screen_.credible(table), self.magnitudes_.take(gaps.columns)
        estimates = [
            (weight, part.predict(table, spread)) for weight, part in self.parts_
        ]
        means = sum(
            weight * gaps.take(estimate.means) for weight, estimate in estimates
        )
        values[varies] = (
            np.clip(means, *self.limits_.take(gaps.columns, axis=1)) * units
        )
        if spread:
            spreads = sum(
                weight * np.sqrt(gaps.take(estimate.variances))
                for weight, estimate in estimates
            )
            deviations[varies] = spreads * self.calibration_.take(gaps.columns) * units
        return values, deviations

    def _fit_parts(
        self, table: np.ndarray, layout: Layout, sizes: np.ndarray | None, spread: bool
    ) -> HeldOut:
        settings, (n_rows, width) = self.settings_, table.shape
        if layout.dummies.any():
            narrow = (
                len(layout.starts) <= _STACKED_VARIABLES and width <= _STACKED_COLUMNS
            )
            rivalled = False
        else:
            narrow = width <= _STACKED_NUMBERS and n_rows >= 2 * width
            rivalled = (
                sizes is not None
                or n_rows * np.mean(~np.isnan(table)) ** 2 < _AMPLE_ROWS * width
            )
        narrow &= settings.rank is None
        if not narrow or rivalled:
            quiet = replace(settings, verbose=False) if narrow else settings
            factors = FactorModel(
                layout, quiet, choose_scale(table, layout, sizes, settings)
            )
            by_factors = factors.fit(table, not narrow, spread)
            self.parts_, self.n_iter_ = [(1.0, factors)], factors.n_iter
            if not narrow or (factors.exact and len(by_factors.rows)):
                return by_factors
        stacked = StackedModel(layout, settings)
        by_stack = stacked.fit(
            table,
            np.where(layout.dummies, [[0], [1]], open_range(table, _REACH)),
            spread,
        )
        self.parts_, self.n_iter_ = [(1.0, stacked)], stacked.n_iter
        if not rivalled or not len(by_factors.rows):
            return by_stack

        stack_cells, factor_cells = (
            one.rows * width + one.columns for one in (by_stack, by_factors)
        )
        _, ours, theirs = np.intersect1d(
            stack_cells, factor_cells, assume_unique=True, return_indices=True
        )
        rows, columns = by_stack.rows[ours], by_stack.columns[ours]
        units = moments(table)[1][columns] if sizes is None else sizes[rows, columns]
        errors = np.array(
            [by_stack.errors(table)[ours], by_factors.errors(table)[theirs]]
        ) / units.clip(1e-300)
        weight = float(blend_weights(errors, np.array([0.75, 0.25]))[1])
        if weight < _LEAST_WEIGHT:
            return by_stack
        if weight > 1 - _LEAST_WEIGHT:
            self.parts_ = [(1.0, factors)]
            return by_factors
        self.parts_ = [(1 - weight, stacked), (weight, factors)]
        means = (1 - weight) * by_stack.means[ours] + weight * by_factors.means[theirs]
        spreads = (1 - weight) * np.sqrt(by_stack.variances[ours]) + weight * np.sqrt(
            by_factors.variances[theirs]
        )
        return HeldOut(rows, columns, means, spreads**2)

    def _calibrate(
        self,
        table: np.ndarray,
        layout: Layout,
        held_out: HeldOut,
        uneven: bool,
        spread: bool,
    ) -> HeldOut:
        """Set the limits of the fills, and the factors on their deviations."""
        width, columns, errors = (
            table.shape[1],
            held_out.columns,
            held_out.errors(table),
        )
        counts, units = np.bincount(columns, minlength=width), moments(table)[1]
        squares = np.bincount(
            columns, (errors / units.clip(1e-300)[columns]) ** 2, width
        )
        typical = squares.sum() / counts.sum() if counts.any() else 1.0
        clear = (squares + typical < _CLEAR**2 * (counts + 1)) | uneven
        self.limits_ = np.where(
            clear & ~layout.dummies, open_range(table, _REACH), column_range(table)
        )
        if (
            any(isinstance(part, FactorModel) and part.exact for _, part in self.parts_)
            and not uneven
        ):
            self.limits_ = np.tile([[-np.inf], [np.inf]], width)
        held_out = held_out._replace(
            means=held_out.means.clip(*self.limits_[:, columns])
        )
        if spread:
            numbers = ~layout.dummies[columns]
            scores = held_out.errors(table) / np.sqrt(held_out.variances).clip(1e-300)
            self.calibration_ = calibration(scores[numbers], columns[numbers], width)
        return held_out


def _sample_rows(matrix: np.ndarray, seed: int) -> np.ndarray | None:
    """A long table's rows in random order, as many as are useful, with enough of each
    rarely observed column.
    """
    if len(matrix) <= _SHUFFLED_ROWS:
        return None
    order = np.random.default_rng(seed).permutation(len(matrix))
    chosen = np.arange(len(matrix)) < _FITTED_ROWS
    if len(matrix) > _FITTED_ROWS:
        for column in np.flatnonzero(
            np.count_nonzero(~np.isnan(matrix[order[chosen]]), axis=0) < _CELLS_A_COLUMN
        ):
            chosen[
                np.flatnonzero(~np.isnan(matrix[order, column]))[:_CELLS_A_COLUMN]
            ] = True
    return order[chosen]
