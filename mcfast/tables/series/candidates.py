"""The models of series that are worth fitting to a panel, and their fills."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from mcfast.solvers.tensors import TensorSolver
from mcfast.tables.rows.model import RowModel
from mcfast.tables.scales import Scale
from mcfast.tables.series.autoregression import Autoregression
from mcfast.tables.series.panel import Panel
from mcfast.tables.series.paths import fill_paths
from mcfast.tables.series.regression import MixedRegressions
from mcfast.tables.series.tensor import fill_tensor, suits_tensor
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import group_sums, moments

# From a rough fill of a grid of steps x units, its gaps and its times, to a better
# fill.
GridModel = Callable[[np.ndarray, np.ndarray, Panel], np.ndarray]


class Candidates:
    """Every call of `fill` fits the same list of candidates, which the first one
    chooses.

    The mixed regressions are always among them. The others start from their fills, and
    keep those where they have nothing to add.
    """

    def __init__(
        self,
        panel: Panel,
        scale: Scale,
        labels: np.ndarray,
        n_labels: np.ndarray,
        settings: Settings,
    ) -> None:
        """`labels` has further columns for the model of rows, with these `n_labels`."""
        self.panel = panel
        self.scale = scale
        self.labels = labels
        self.n_labels = n_labels
        self.settings = settings
        self.rng = np.random.default_rng(settings.seed)
        self.regressions = MixedRegressions(panel, settings)
        self.others: list[str] | None = None

    def fill(
        self, matrix: np.ndarray, resume: bool
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Each candidate's fill on the model's scale, and the variances of the first.

        With `resume`, the matrix is the last one with a few more cells.
        """
        self.matrix = matrix
        self.resume = resume
        # The last fills are let go first, to save memory.
        self.start = self.effects = self.scaled = np.empty(0)
        self.scaled = self.scale.forward(matrix)
        (self.start, variances), self.effects = self.regressions.fill(
            self.scaled, resume
        )
        if self.others is None:
            self.others = [name for name, suits in self.options().items() if suits]
        return [self.start, *(getattr(self, name)() for name in self.others)], variances

    def names(self) -> list[str]:
        """Those of the candidates, in the order of their fills."""
        return ["regressions", *(self.others or [])]

    def options(self) -> dict[str, bool]:
        """Each of the other candidates' methods, with whether the panel suits it."""
        panel = self.panel
        settings = self.settings
        single = panel.n_groups == 1
        n_units = self.matrix.shape[1] if single else panel.n_groups
        mostly_full = np.isnan(self.matrix).mean() < 0.5
        on_grid = single or (panel.grid is not None and mostly_full)
        # An autoregression across groups needs more steps than it has series.
        long = panel.n_steps >= (8 if single else max(n_units, 50))
        short = 2 <= panel.n_steps <= settings.most_path_steps
        empty = (group_sums(self.matrix, panel.groups, panel.n_groups)[1] == 0).any(
            axis=0
        )
        self.unexplained = empty | (
            self.regressions.unexplained > settings.least_unexplained
        )
        has_others = self.matrix.shape[1] + self.labels.shape[1] > 1
        return {
            "autoregression": on_grid and long,
            "paths": on_grid and short and n_units >= 5,
            "tensor": single and suits_tensor(panel, self.effects),
            "rows": bool(self.unexplained.any() and has_others and mostly_full),
        }

    def autoregression(self) -> np.ndarray:
        settings = self.settings

        def fill(start: np.ndarray, missing: np.ndarray, _: Panel) -> np.ndarray:
            n_parts = -(-start.shape[1] // settings.autoregression_width)
            edges = np.linspace(0, start.shape[1], n_parts + 1).astype(int)
            parts = [
                Autoregression(start[:, first:last], missing[:, first:last], settings)
                for first, last in pairwise(edges)
            ]
            return np.hstack(
                [part.fill(settings.series_sweeps, self.rng) for part in parts]
            )

        return self._on_grids(fill, self.start - self.effects) + self.effects

    def paths(self) -> np.ndarray:
        if self.panel.n_groups > 1:
            return self._on_grids(fill_paths, self.start)
        # The columns are units of one variable here, so they need one scale.
        shape = self.matrix.shape
        columns = np.tile(np.arange(shape[1]), shape[0])
        start = self.scale.inverse(self.start.ravel(), columns)
        # The largest power is the mildest transform, so it is valid for every column.
        scale = Scale(self.matrix.reshape(-1, 1), self.scale.powers.max(keepdims=True))
        filled = self._on_grids(
            fill_paths, scale.forward(start[:, None]).reshape(shape)
        )
        return self.scale.forward(
            scale.inverse(filled.ravel(), 0 * columns).reshape(shape)
        )

    def tensor(self) -> np.ndarray:
        if not self.resume:
            self.tensor_solver = TensorSolver(self.rng, self.settings.n_jobs)
        filled = fill_tensor(
            self.matrix, self.scale.powers, self.panel.cycles[0], self.tensor_solver
        )
        return np.where(np.isnan(filled), self.start, self.scale.forward(filled))

    def rows(self) -> np.ndarray:
        """The model that ignores the order, for relations that are not linear."""
        values = np.column_stack([self.matrix, self.panel.trends, self.labels])
        width = self.matrix.shape[1]
        n_labels = np.append(np.zeros(width + 1, int), self.n_labels)
        wanted = np.append(self.unexplained, np.zeros(1 + len(self.n_labels), bool))
        # It is fitted in every round, so it gets the fewest mixtures.
        model = RowModel(
            n_labels, wanted, replace(self.settings, n_mixtures=self.settings.n_folds)
        )
        model.fit(values)
        filled = self.scale.forward(model.predict(values).means[:, :width])
        return np.where(self.unexplained, filled, self.start)

    def _on_grids(self, fill: GridModel, start: np.ndarray) -> np.ndarray:
        """Fill each variable's grid. The columns of a single group are one grid."""
        missing = np.isnan(self.scaled)
        if self.panel.n_groups == 1:
            return fill(start, missing, self.panel)
        rows = self.panel.grid
        assert rows is not None
        present = rows >= 0
        clock = self.panel.clock()
        filled = start.copy()
        for column in np.flatnonzero(missing.any(axis=0)):
            grid = np.where(present, start[rows, column], np.nan)
            grid = np.where(present, grid, moments(grid)[0])
            result = fill(grid, ~present | missing[rows, column], clock)
            filled[rows[present], column] = result[present]
        return filled
