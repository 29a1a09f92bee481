"""The blend of the candidates of a model of rows, with weights for each variable."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mcfast.tables.blend import (
    blended,
    error_removed,
    grouped_weights,
    stacking_weights,
    weighted_sum,
)
from mcfast.tables.estimates import Cells, Estimate
from mcfast.tables.limits import widened_range
from mcfast.tables.rows.design import Layout
from mcfast.tables.scales import Scale
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import moments


class Blended(NamedTuple):
    """Three matrices, which are NaN but at the cells that were predicted."""

    means: np.ndarray
    variances: np.ndarray
    units: np.ndarray  # in which each cell's error is measured


class Stack:
    """The column's mean is always among the candidates, and the linear ones come next.

    Errors are divided by their column's standard deviation. In a heteroscedastic
    (`uneven`) column, each is divided by its own cell's predictive deviation, or the
    largest rows would decide everything.
    """

    def __init__(
        self,
        matrix: np.ndarray,
        layout: Layout,
        scale: Scale,
        uneven: np.ndarray,
        n_linear: int,
        by_cell: bool,
    ) -> None:
        """`by_cell` says whether the variances always follow what each row shows."""
        self.by_cell = by_cell
        self.layout = layout
        self.uneven = uneven
        self.n_linear = n_linear
        self.centres, deviations = moments(matrix)
        self.units = np.where(deviations > 0, deviations, 1)[layout.starts].repeat(
            layout.widths
        )
        self.variances = np.where(deviations > 0, deviations, 1) ** 2
        # A fill may pass its column's range by twice its width. In a lognormal column,
        # the largest value may be many times the next.
        self.reach = np.where(scale.is_log | uneven, 10.0, 2.0)
        self.limits = widened_range(matrix, self.reach)

    def fit(
        self,
        candidates: Estimate,
        columns: np.ndarray,
        truth: np.ndarray,
        least_cells: float,
        settings: Settings,
    ) -> None:
        """Learn the weights, and whether the nonlinear candidates are `worthwhile`.

        A variable needs over `least_cells` held-out cells to have weights of its own.
        """
        variables = self.layout.owners[columns]
        errors = (
            self._with_means(candidates, columns).means - truth
        ) / self._error_units(candidates, columns)
        # The dummies of one cell count as one.
        shares = 1 / self.layout.widths.repeat(self.layout.widths)[columns]
        if len(columns):
            # Variables that are easy to predict count as much as hard ones.
            squares = errors[1:].mean(axis=0) ** 2
            typical = (np.bincount(variables, squares) + squares.mean()) / (
                np.bincount(variables) + 1
            )
            errors /= np.sqrt(typical).clip(1e-12)[variables]

        def weigh(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            prior = np.append(0, np.full(len(errors) - 1, 1 / (len(errors) - 1)))
            overall = stacking_weights(
                errors, prior, settings.prior_cells / max(shares.sum(), 1)
            )
            priors = np.tile(overall[:, None], self.layout.owners[-1] + 1)
            weights = grouped_weights(
                errors, variables, priors, settings.prior_cells, shares, least_cells
            )
            weights = weights[:, self.layout.owners]
            return weights, weighted_sum(weights[:, columns], errors)

        weights, residuals = weigh(errors)
        linear_weights, linear_residuals = weigh(errors[: 1 + self.n_linear])
        self.worthwhile = (
            error_removed(linear_residuals, residuals) >= settings.least_gain
        )
        self.weights = weights if self.worthwhile else linear_weights

    def blend(
        self, candidates: Estimate, cells: Cells, shape: tuple[int, ...]
    ) -> Blended:
        used = slice(len(self.weights) - 1)
        terms = self._with_means(
            Estimate(candidates.means[used], candidates.variances[used]), cells.columns
        )
        estimate = blended(self.weights.take(cells.columns, axis=1), terms)
        result = Blended(*np.full((3, *shape), np.nan))
        flat = cells.rows * shape[1] + cells.columns
        result.means.put(flat, estimate.means)
        result.variances.put(flat, estimate.variances)
        result.units.put(flat, self._error_units(candidates, cells.columns))
        return result

    def _with_means(self, candidates: Estimate, columns: np.ndarray) -> Estimate:
        means = candidates.means.clip(*self.limits.take(columns, axis=1))
        shrunk = self.centres.take(columns)
        if self.by_cell:
            # The mean pulls only as far as the first candidate is unsure, so that a
            # column's exact copy is followed exactly.
            unsure = candidates.variances[0] / self.variances.take(columns)
            shrunk = means[0] + np.minimum(2 * unsure, 1) * (shrunk - means[0])
        return Estimate(
            np.vstack([shrunk, means]),
            np.vstack([candidates.variances[0], candidates.variances]),
        )

    def _error_units(self, candidates: Estimate, columns: np.ndarray) -> np.ndarray:
        units = self.units.take(columns)
        if not self.uneven.any():
            return units
        deviations = np.sqrt(candidates.variances[self.n_linear - 1])
        return np.where(
            self.uneven.take(columns), np.maximum(deviations, 1e-12 * units), units
        )
