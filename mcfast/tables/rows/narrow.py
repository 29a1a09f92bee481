"""The candidates for a table of few columns: a Gaussian and mixtures on each scale.

The rows are split into folds, and every model is also fitted without each fold. So any
observed cell can be predicted by models that never saw its row.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from mcfast.tables.estimates import Cells, Estimate, stacked
from mcfast.tables.rows.covariance import FoldedGaussian
from mcfast.tables.rows.design import Layout
from mcfast.tables.rows.gaussians import Gaussians, with_constant
from mcfast.tables.rows.mixtures import average_prediction, fit_mixture
from mcfast.tables.scales import PLAIN, Scale, symmetric_powers
from mcfast.tables.settings import Settings


@dataclass
class Family:
    """The models on one scale."""

    scale: Scale
    gaussian: Gaussians  # as in `FoldedGaussian`
    mixtures: list[Gaussians] = field(default_factory=list)  # the k-th lacks fold k


def is_narrow(matrix: np.ndarray, n_numbers: int, settings: Settings) -> bool:
    """Whether full covariances of a design matrix can be estimated, and afforded."""
    n_rows, width = matrix.shape
    return bool(
        settings.rank is None
        and n_numbers <= min(settings.most_numbers, max(n_rows / 2, 4))
        and width <= settings.most_columns
        and np.isnan(matrix).sum() <= settings.most_gaps * n_rows
    )


class NarrowModel:
    """The candidates are the Gaussians, `n_linear` of them, and then the mixtures."""

    def __init__(self, layout: Layout, settings: Settings) -> None:
        self.layout = layout
        self.settings = settings

    def fit(
        self, matrix: np.ndarray, folds: np.ndarray, rng: np.random.Generator
    ) -> None:
        dummies = self.layout.dummies
        scales = [Scale(matrix, kept=dummies)]
        powers = symmetric_powers(matrix, ~dummies)
        if (powers != PLAIN).any():
            scales.append(Scale(matrix, powers, kept=dummies))
        self.scale = scales[-1]
        self.uneven = self.scale.spans_magnitudes
        self.families = [
            self._fit_family(matrix, scale, folds, rng) for scale in scales
        ]
        self.n_linear = len(self.families)

    def keep_linear(self) -> None:
        """Drop all but the first `n_linear` candidates."""
        for family in self.families:
            family.mixtures = []

    def forget_folds(self) -> None:
        """Drop the Gaussians of the folds, whose differences describe few rows."""
        for family in self.families:
            family.gaussian.forms[...] = family.gaussian.forms[..., :1]

    def predict(
        self, matrix: np.ndarray, cells: Cells, folds: np.ndarray | None = None
    ) -> tuple[Estimate, np.ndarray]:
        """Each candidate's estimate of these gaps, and the rows filled and
        standardised.

        With `folds`, each row is predicted by the models that did not see its fold.
        """
        linear = []
        nonlinear = []
        flat = cells.rows * matrix.shape[1] + cells.columns

        def in_units(family: Family, estimate: Estimate) -> Estimate:
            at_cells = Estimate(
                estimate.means.take(flat), estimate.variances.take(flat)
            )
            return family.scale.backward(at_cells, cells.columns)

        for family in self.families:
            rows = with_constant(family.scale.forward(matrix))
            filled = family.gaussian.condition(rows, 0 if folds is None else folds + 1)
            linear.append(in_units(family, filled))
            if family.mixtures:
                nonlinear.append(
                    in_units(family, self._mix(family.mixtures, rows, folds))
                )
        return stacked(linear + nonlinear), filled.means.astype(np.float32)

    def _mix(
        self, mixtures: list[Gaussians], rows: np.ndarray, folds: np.ndarray | None
    ) -> Estimate:
        settings = self.settings
        if folds is None:
            return average_prediction(mixtures, rows, settings.temperature)
        result = np.empty((2, len(rows), rows.shape[1] - 1))
        for fold in range(settings.n_folds):
            inside = folds == fold
            unaware = mixtures[fold :: settings.n_folds]
            result[:, inside] = average_prediction(
                unaware, rows[inside], settings.temperature
            )
        return Estimate(*result)

    def _fit_family(
        self,
        matrix: np.ndarray,
        scale: Scale,
        folds: np.ndarray,
        rng: np.random.Generator,
    ) -> Family:
        settings = self.settings
        base = FoldedGaussian(scale.forward(matrix), folds, self.layout, settings)
        loop = settings.loop()
        # EM creeps on a scale that does not suit the table, for which the blend then
        # has little use.
        result = loop.run(islice(base.sweeps(), 80))
        loop.warn_unless_converged(result, stacklevel=1)
        self.n_iter = len(result.history)
        if len(matrix) < 2.5 * settings.n_components:
            return Family(scale, base.gaussians)
        filled = base.gaussians.condition(base.rows).means
        # A large table gets one mixture for each fold, since each is the steadier and
        # the dearer.
        n_mixtures = (
            settings.n_mixtures
            if matrix.size <= 60_000
            else min(settings.n_mixtures, settings.n_folds)
        )
        generators = rng.spawn(n_mixtures)

        def fit(k: int) -> Gaussians:
            fold = k % settings.n_folds
            outside = folds != fold
            mean = base.means[fold + 1]
            covariance = base.covariances[fold + 1]
            return fit_mixture(
                base.rows[outside],
                filled[outside],
                mean,
                covariance,
                settings,
                generators[k],
            )

        return Family(
            scale,
            base.gaussians,
            settings.each(fit, range(n_mixtures), "Fitting mixtures"),
        )
