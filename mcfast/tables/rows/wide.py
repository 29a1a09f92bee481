"""The candidates for a table of many columns: factor analysis, and nearest rows."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

import numpy as np

from mcfast.tables.estimates import Cells, Estimate, stacked
from mcfast.tables.rows.design import Layout
from mcfast.tables.rows.factors import FactorAnalysis
from mcfast.tables.rows.holdout import hide_cells
from mcfast.tables.rows.neighbours import Neighbours
from mcfast.tables.scales import PLAIN, Scale, symmetric_powers
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import column_range, count_observed, moments


class WideModel:
    """Factor analysis on one scale, and two candidates for each size of neighbourhood.

    One is the neighbours' mean. The other is the factors' prediction plus the error
    that they make on that mean, when they see the same cells of it as of the row.
    """

    n_linear = 1

    def __init__(self, powers: np.ndarray, by_row: bool, settings: Settings) -> None:
        """`by_row` standardises each row first, for rows that are in units of their
        own.
        """
        self.powers = powers
        self.by_row = by_row
        self.settings = settings
        self.factors = FactorAnalysis(settings)
        self.sizes = settings.neighbourhoods if settings.rank is None else ()
        self.with_variances = False

    def fit(
        self, matrix: np.ndarray, resume: bool = False, n_sweeps: int | None = None
    ) -> None:
        """With `resume`, go on from the last fit, to a table that has gained a few
        cells.
        """
        if not resume:
            self._set_scale(matrix)
        scaled = self.scale.forward(self._by_row(matrix)[0])
        # Standardised rows sum to zero, so the noise keeps shrinking long after the
        # predictions have converged. They get 30 sweeps.
        sweeps = islice(
            self.factors.sweeps(scaled, resume),
            n_sweeps or (30 if self.by_row else None),
        )
        loop = self.settings.loop()
        result = loop.run(sweeps)
        loop.warn_unless_converged(result, stacklevel=1)
        if not resume:
            self.n_iter = len(result.history)
        if len(matrix) < 4 * self.settings.leaf_rows:
            self.keep_linear()
        if self.sizes:
            rows = scaled[: self.settings.neighbour_rows].copy()
            pattern = self.factors.pattern(rows)
            rows[pattern.missing] = self.factors.predict([rows], pattern)[0]
            self.neighbours = Neighbours(rows, pattern.missing, self.settings)

    def keep_linear(self) -> None:
        """Drop all but the first candidate."""
        self.sizes = ()
        self.__dict__.pop("neighbours", None)

    def predict(
        self, matrix: np.ndarray, cells: Cells, folds: np.ndarray | None = None
    ) -> tuple[Estimate, np.ndarray]:
        """Each candidate's estimate of these gaps, and the rows filled and
        standardised.

        Unless `with_variances` is set, the variances are only those of the columns'
        noise. This model has no `folds`.
        """
        standardised, row_centres, row_units = self._by_row(matrix)
        filled = self.scale.forward(standardised)
        pattern = self.factors.pattern(filled)
        gaps = np.flatnonzero(pattern.missing)
        chosen = np.searchsorted(gaps, cells.rows * matrix.shape[1] + cells.columns)
        noises = self.factors.noises[cells.columns]
        widening = (
            self.factors.variances(filled, pattern)[chosen] / noises
            if self.with_variances
            else 1
        )
        (linear,) = self.factors.predict([filled], pattern)
        filled.put(gaps, linear)
        candidates = [linear[chosen]]
        if self.sizes:
            means = self.neighbours.means(filled, pattern.missing, self.sizes)
            for mean, predicted in zip(
                means, self.factors.predict(means, pattern), strict=True
            ):
                candidates += [mean[cells], mean[cells] + (linear - predicted)[chosen]]
        estimates = stacked(
            [
                self.scale.backward(Estimate(each, noises), cells.columns)
                for each in candidates
            ]
        )
        means = estimates.means * row_units[cells.rows] + row_centres[cells.rows]
        variances = estimates.variances * widening * row_units[cells.rows] ** 2
        return Estimate(means, variances), filled.astype(np.float32)

    def _set_scale(self, matrix: np.ndarray) -> None:
        if self.by_row:
            centres, deviations = moments(matrix, axis=1)
            self.usual_centre = np.median(centres)
            variations = deviations / np.maximum(np.abs(centres), deviations + 1e-300)
            self.usual_variation = np.median(variations) or 1.0
        self.scale = Scale(self._by_row(matrix)[0], self.powers)
        self.uneven = self.scale.spans_magnitudes | self.by_row

    def _by_row(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows standardised, if they are to be, with their centres and units."""
        if not self.by_row:
            return matrix, np.zeros(len(matrix)), np.ones(len(matrix))
        centres, units = moments(matrix, axis=1)
        centres[np.isnan(matrix).all(axis=1)] = self.usual_centre
        # A row that shows no spread gets the usual one for its size.
        usual = self.usual_variation * np.abs(centres)
        units = np.where(units > 1e-6 * usual, units, np.maximum(usual, 1e-100))
        return (matrix - centres[:, None]) / units[:, None], centres, units


def needs_trees(
    firsts: np.ndarray, are_labels: np.ndarray, settings: Settings
) -> np.ndarray:
    """The variables that a factor model suits least, given each one's first column.

    They are the categories, and numbers that are mostly at their lowest, as after a
    question that was skipped. Of many, those with the most gaps are taken.
    """
    lowest, highest = column_range(firsts)
    counts = count_observed(firsts)
    piled = 2 * np.sum(firsts == lowest, axis=0) >= counts
    graded = ((firsts > lowest) & (firsts < highest)).any(axis=0)
    chosen = np.flatnonzero((piled & graded) | are_labels)
    most = settings.wide_trees if settings.rank is None else 0
    return chosen[np.argsort(counts[chosen], kind="stable")[:most]]


def choose_wide_model(
    matrix: np.ndarray, layout: Layout, settings: Settings, rng: np.random.Generator
) -> WideModel:
    """The model on whichever scale predicts a sample best, after a quick fit."""
    plain = np.full(matrix.shape[1], PLAIN)
    options = [(plain, False)]
    powers = symmetric_powers(matrix, ~layout.dummies)
    if (powers != PLAIN).any():
        options.append((powers, False))
    # Rows seem to have units of their own if their spreads differ tenfold.
    spreads = moments(matrix, axis=1)[1]
    usual, largest = (
        np.quantile(spreads[spreads > 0], [0.5, 0.99]) if spreads.any() else (1, 1)
    )
    uneven = largest > 10 * usual and not layout.dummies.any()
    if uneven:
        options.append((plain, True))
    if len(options) == 1:
        return WideModel(*options[0], settings)

    columns = np.arange(0, matrix.shape[1], 1 + matrix.shape[1] // 128)
    sample = matrix[:: 1 + len(matrix) // 1000, columns]
    varies = moments(sample)[1] > 0
    columns = columns[varies]
    sample = sample[:, varies]
    trial = hide_cells(sample, Layout.of_numbers(len(columns)), settings, rng)
    if not len(trial.scored.rows):
        return WideModel(*options[-1], settings)
    truth = sample[trial.rows][trial.scored]
    quick = replace(settings, rank=12, verbose=False)

    def error(option: tuple[np.ndarray, bool]) -> float:
        model = WideModel(option[0][columns], option[1], quick)
        model.fit(trial.applied_to(sample), n_sweeps=10)
        errors = model.predict(trial.masked, trial.scored)[0].means[0] - truth
        if uneven:
            # The geometric mean counts small rows as much as large ones.
            return float(np.log(np.abs(errors) + 1e-300).mean())
        squares = np.bincount(trial.scored.columns, errors**2, len(columns))
        return float(np.sum(np.sqrt(squares) / moments(sample)[1]))

    return WideModel(*min(options, key=error), settings)
