"""Drawing a predictor so that it agrees with an outcome's curves and interactions."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from mcfast.tables.draws.equations.base import Variable
from mcfast.tables.draws.equations.matching import DonorEquation
from mcfast.tables.draws.predictors import Predictors
from mcfast.tables.settings import Settings

# An outcome's errors follow Student's t, so that one far cell cannot decide a draw.
_T_FREEDOM = 30


class CompatibleEquation(DonorEquation):
    """For a variable that enters a product in the regression of another, the `outcome`.

    No regression on the outcome has the right form then. So by Bayes' rule, values are
    proposed from the other columns, and one is chosen by how well it explains the
    outcome (Bartlett et al., 2015).
    """

    donor_multiple = 3

    def __init__(
        self,
        variable: Variable,
        outcome: DonorEquation,
        predictors: Predictors,
        settings: Settings,
    ) -> None:
        column = outcome.variable.columns.start
        super().__init__(
            replace(
                variable,
                usable=variable.usable[predictors.sources[variable.usable] != column],
            ),
            settings,
        )
        self.outcome = outcome
        self.predictors = predictors
        self.current: np.ndarray | None = None

    @property
    def method(self) -> str:
        return f"{super().method}, weighted by an outcome's likelihood"

    def choose_terms(self, features: np.ndarray, usable: np.ndarray) -> None:
        super().choose_terms(features, usable)
        self.outcome = copy.copy(self.outcome)
        self.outcome.choose_terms(features, self.outcome.variable.usable)

    def draw(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        predicted = self._regress(features, rng.standard_exponential(len(self.rows)))
        proposed = self._donor_values(
            self._candidates(features, predicted, rng), predicted
        )
        if self.current is not None:
            # With the current value among them, few proposals still make a valid step.
            proposed = np.hstack([proposed, self.current[:, None]])
        scores = self._log_likelihoods(features, proposed, rng)
        # The largest of scores plus Gumbel noise is a draw in proportion to their
        # exponentials.
        chosen = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        self.current = proposed[np.arange(len(proposed)), chosen]
        return self.current

    def _log_likelihoods(
        self, features: np.ndarray, proposed: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Those of the outcome in each gap's row, for each of its proposed values."""
        outcome = copy.copy(self.outcome)
        weights = rng.standard_exponential(len(outcome.rows))
        residuals = (
            outcome.targets[0] - outcome._regress(features, weights)[0, outcome.rows]
        )
        variance = (
            outcome.inflation**2 * np.average(residuals**2, weights=weights) + 1e-12
        )
        gaps = self.variable.gaps
        actual = features[
            self.predictors.own[
                self.predictors.features_of(outcome.variable.columns).start
            ],
            gaps,
        ]
        columns = self.variable.columns
        moved = np.vstack(
            [
                self.predictors.expanded(column, proposed[..., k].ravel())
                for k, column in enumerate(range(columns.start, columns.stop))
            ]
        )
        replaced = dict(
            zip(
                self.predictors.own[self.predictors.features_of(columns)].tolist(),
                moved.reshape(-1, *proposed.shape[:2]),
                strict=True,
            )
        )
        predictions = outcome.terms.predict_with(
            features[:, gaps], outcome.slopes[0], replaced
        )
        scores = (actual[:, None] - predictions) ** 2 / variance
        return -(_T_FREEDOM + 1) / 2 * np.log1p(scores / (_T_FREEDOM - 2))
