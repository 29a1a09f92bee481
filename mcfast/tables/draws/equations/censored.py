"""The Tobit model, for numbers whose gaps have bounds."""

from __future__ import annotations

import numpy as np

from mcfast.tables.draws.equations.base import Equation, Variable, scale_in_words
from mcfast.tables.scales import Scale
from mcfast.tables.settings import Settings
from mcfast.tables.truncated import truncated_normal


class CensoredEquation(Equation):
    """A Tobit regression. Gaps are drawn between their bounds, and inform the fit."""

    def __init__(
        self,
        variable: Variable,
        bounds: np.ndarray,
        expected: np.ndarray,
        power: float,
        settings: Settings,
    ) -> None:
        """`bounds` has each gap's limits, and `expected` its start if it is censored,
        or else NaN.
        """
        super().__init__(variable, settings)
        self.scale = Scale(variable.values, np.array([power]))
        self.censored = ~np.isnan(expected)
        scaled = [self.scale.forward(side[:, None])[:, 0] for side in bounds]
        self.lower, self.upper = np.where(np.isfinite(bounds), scaled, bounds)
        self.rows = np.append(variable.observed, variable.gaps[self.censored])
        self.observed_targets = self.scale.forward(variable.values)[:, 0]
        self._set_targets(self.scale.forward(expected[:, None])[:, 0])

    @property
    def method(self) -> str:
        return "censored regression" + scale_in_words(self.scale)

    def draw(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        gaps = self.variable.gaps
        weights = rng.standard_exponential(len(self.rows))
        predicted = self._regress(features, weights)[0]
        squares = np.average(
            (self.targets[0] - predicted[self.rows]) ** 2, weights=weights
        )
        deviation = self.inflation * np.sqrt(squares) + 1e-9
        scaled = truncated_normal(
            predicted[gaps], deviation, self.lower, self.upper, rng.random(len(gaps))
        )
        self._set_targets(scaled)
        return self.scale.inverse(scaled, np.zeros(len(gaps), int))[:, None]

    def _set_targets(self, scaled: np.ndarray) -> None:
        self.targets = np.append(self.observed_targets, scaled[self.censored])[None]
