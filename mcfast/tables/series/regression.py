"""Each column as a regression on the others, with errors that follow a `Process`.

This is a linear mixed model for each column, fitted by generalised least squares. As in
chained equations, the gaps of its predictors hold their latest fills.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mcfast.tables.estimates import Estimate
from mcfast.tables.series.cycles import adjacent_repeats, seasonal_means
from mcfast.tables.series.dependence import related_columns
from mcfast.tables.series.gaps import column_blocks, interpolated
from mcfast.tables.series.panel import Panel
from mcfast.tables.series.process import Process, Times, sample_rows
from mcfast.tables.series.ridge import partly_penalised
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import random_effects


def shared_effects(filled: np.ndarray, missing: np.ndarray, panel: Panel) -> np.ndarray:
    """What the cycles, and the moves that all groups share, add to each cell."""
    effects = seasonal_means(filled, missing, panel)
    if panel.n_groups > 1 and panel.has_time:
        rest = filled - effects
        rest -= group_means(rest, panel)[panel.groups]
        effects += random_effects(rest, panel.steps, panel.n_steps)[panel.steps]
    return effects


def group_means(filled: np.ndarray, panel: Panel) -> np.ndarray:
    return np.add.reduceat(filled, panel.starts[:-1]) / np.diff(panel.starts)[:, None]


class _Others(NamedTuple):
    """What one sweep's regressions know of all columns, less their shared effects."""

    filled: np.ndarray
    variances: np.ndarray  # of the fills, and 0 at observed cells
    group_means: np.ndarray


class _Fit(NamedTuple):
    """One column's mixed model."""

    column: int
    process: Process
    on_own: np.ndarray  # the slopes on its own terms
    on_columns: np.ndarray  # those on all columns
    by_group: np.ndarray  # what each group's means of the other columns add


def _cells(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """These rows and columns, gathered quickly from a column-major matrix."""
    cells = np.empty((len(columns), len(rows)), matrix.dtype)
    for target, column in zip(cells, columns, strict=True):
        target[:] = matrix[:, column][rows]
    return cells.T


class MixedRegressions:
    """The processes are fitted in the first call of `fill`, and kept for later ones."""

    last: Estimate  # what `fill` gave last

    def __init__(self, panel: Panel, settings: Settings) -> None:
        self.panel = panel
        self.settings = settings
        self.times = Times.of(panel)
        self.processes: dict[tuple[int, bool], Process] = {}

    def fill(
        self, scaled: np.ndarray, resume: bool = False
    ) -> tuple[Estimate, np.ndarray]:
        """The standardised series filled, and their `shared_effects`.

        With `resume`, this goes on from the last call, whose series lacked some more
        cells.
        """
        missing = np.isnan(scaled)
        sweeps = [False] * self.settings.series_sweeps
        if resume:
            estimate = Estimate(
                np.where(missing, self.last.means, scaled),
                self.last.variances * missing,
            )
            del self.last
        else:
            estimate = Estimate(
                interpolated(scaled, self.panel), np.zeros(scaled.shape, np.float32)
            )
            # These fills have no variances, so they cannot serve as predictors yet.
            sweeps.insert(0, True)
        if not resume and not self.processes:
            # A row of other columns for each column.
            self.predictors = related_columns(
                estimate.means, self.settings.most_predictors
            )
            # The variance that the rest of its own series leaves of each column's
            # cells.
            self.unexplained = np.zeros(scaled.shape[1])
        effects = np.empty(scaled.shape, order="F")
        for alone in sweeps:
            for block in column_blocks(scaled):
                effects[:, block] = shared_effects(
                    estimate.means[:, block], missing[:, block], self.panel
                )
            # In place, since copies of a long panel are most of the memory.
            filled = np.subtract(estimate.means, effects, out=estimate.means)
            others = _Others(
                filled, estimate.variances, group_means(filled, self.panel)
            )
            estimate = self._sweep(missing, others, alone)
            np.add(estimate.means, effects, out=estimate.means)
            del others, filled
        self.last = estimate
        return estimate, effects

    def _sweep(self, missing: np.ndarray, others: _Others, alone: bool) -> Estimate:
        """Fit each gappy column's regression, and then predict its gaps.

        With `alone`, the other columns are no predictors.
        """
        label = "Following the series"
        columns = np.flatnonzero(missing.any(axis=0)).tolist()
        fits = self.settings.each(
            lambda column: self._fit(column, missing[:, column], others, alone),
            columns,
            label,
        )
        # One product gives the other columns' part of all predictions, as rows.
        slopes = np.eye(missing.shape[1])
        slopes[columns] = [fit.on_columns for fit in fits]
        means = slopes @ others.filled.T
        variances = (slopes**2).astype(np.float32) @ others.variances.T

        def predict(fit: _Fit) -> None:
            column = fit.column
            gaps = missing[:, column].copy()
            target = others.filled[:, column]
            fitted = (
                means[column]
                + fit.on_own @ self._own_terms(target)
                + fit.by_group[self.panel.groups]
            )
            residuals = np.where(gaps, np.nan, target - fitted)
            smoothed = fit.process.smooth(self.times, residuals)
            if alone:
                self.unexplained[column] = smoothed.variances[~gaps].mean()
            means[column] = np.where(gaps, fitted + smoothed.means, target)
            variances[column] += smoothed.variances * self._noisiness(
                residuals, smoothed
            )
            variances[column] *= gaps

        self.settings.each(predict, fits, label)
        return Estimate(means.T, variances.T)

    def _own_terms(self, target: np.ndarray) -> np.ndarray:
        """As rows: a constant, the neighbours of the same phase, and a trend."""
        panel = self.panel
        terms = [np.ones(len(panel)), *adjacent_repeats(target, panel)]
        if panel.n_groups > 1 and panel.has_time:
            terms.append(panel.trends)
        return np.array(terms)

    def _fit(self, column: int, gaps: np.ndarray, others: _Others, alone: bool) -> _Fit:
        panel = self.panel
        predictors = self.predictors[column][: 0 if alone else None]
        target = others.filled[:, column]
        rows = np.flatnonzero(~gaps)
        rows = rows[sample_rows(panel, rows, self.settings.regression_rows)]
        own = self._own_terms(target).take(rows, axis=1)
        # With the groups' means among the predictors, a slope between groups may differ
        # from the one within them.
        means = others.group_means[
            :, predictors if panel.n_groups > 1 else predictors[:0]
        ]
        data = np.hstack(
            [
                own.T,
                _cells(others.filled, rows, predictors),
                means[panel.groups[rows]],
                target[rows, None],
            ]
        )
        noise = _cells(others.variances, rows, predictors)

        key = (column, bool(len(predictors)))
        process = (
            self.processes.get(key)
            or self.processes.get((column, False))
            or Process.start(panel)
        )
        slopes = self._slopes(process, rows, data, noise, len(own))
        if key not in self.processes:
            process = self.processes[key] = process.fitted(
                panel, rows, data[:, -1] - data[:, :-1] @ slopes
            )
            slopes = self._slopes(process, rows, data, noise, len(own))

        on_own, on_others, on_means = np.split(
            slopes, [len(own), len(own) + len(predictors)]
        )
        on_columns = np.zeros(others.filled.shape[1])
        on_columns[predictors] = on_others
        return _Fit(column, process, on_own, on_columns, means @ on_means)

    def _slopes(
        self,
        process: Process,
        rows: np.ndarray,
        data: np.ndarray,
        noise: np.ndarray,
        n_own: int,
    ) -> np.ndarray:
        """The regression of the last column of `data` on the others.

        `noise` has the variances of the fills in the columns after the first `n_own`.
        """
        whitened, variances = process.whiten(Times.of(self.panel, rows), data)
        whitened /= np.sqrt(variances)[:, None]

        def solve(weights: np.ndarray) -> np.ndarray:
            weighted = whitened * np.sqrt(weights)[:, None]
            gram = weighted.T @ weighted
            # A predictor's fills were partly made from this very column. Their
            # variances, added as in EM, keep the regression from reading it back out of
            # them.
            noisy = n_own + np.arange(noise.shape[1])
            gram[noisy, noisy] += (weights / variances).astype(np.float32) @ noise
            return partly_penalised(gram, len(rows), n_own)

        slopes = solve(np.ones(len(rows)))
        # Once more, with the weights of Student's t with about four degrees of freedom.
        squares = (whitened[:, -1] - whitened[:, :-1] @ slopes) ** 2
        return solve(1 / (1 + squares / (10 * np.median(squares) + 1e-30)))

    def _noisiness(self, residuals: np.ndarray, smoothed: Estimate) -> np.ndarray:
        """For each row, how much larger its group's squared errors are than the process
        says.
        """
        scores = np.minimum((residuals - smoothed.means) ** 2 / smoothed.variances, 100)
        observed = ~np.isnan(scores)
        starts = self.panel.starts[:-1]
        sums = np.add.reduceat(np.where(observed, scores, 0), starts)
        counts = np.add.reduceat(observed, starts, dtype=int)
        # Each group is drawn towards 1 by a few cells.
        return ((sums + 8) / (counts + 8))[self.panel.groups]
