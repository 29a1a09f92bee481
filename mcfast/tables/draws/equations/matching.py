"""Predictive mean matching, and its variant that lends residuals."""

from __future__ import annotations

from typing import Any

import numpy as np

from mcfast.tables.draws.donors import choose_donors, grow_strata, nearest_donors
from mcfast.tables.draws.equations.base import Equation


class DonorEquation(Equation):
    """Each gap is matched to an observed row with a similar predicted mean.

    It gets the donor's label or frequent value, as in predictive mean matching.
    Otherwise it gets its own prediction plus the donor's residual.
    """

    strata: Any = None  # a tree, whose leaves keep donors apart
    donor_multiple = 1  # how many times the usual number of donors a gap is offered

    @property
    def method(self) -> str:
        return (
            "predictive mean matching"
            if self.is_frequent.all()
            else "regression with matched residuals"
        )

    def adapt(self, features: np.ndarray, rng: np.random.Generator) -> None:
        predicted = self._regress(features, np.ones(len(self.rows)))
        residuals = self.targets - predicted[:, self.rows]
        if len(self.terms.linear) > 1:
            self.strata = grow_strata(
                self._tree_features(features, predicted)[self.rows],
                residuals.T,
                self.settings,
                rng,
            )

    def draw(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        weights = rng.standard_exponential(len(self.rows))
        predicted = self._regress(features, weights)
        candidates = self._candidates(features, predicted, rng)
        # Weights among so few donors vary less than the bootstrap needs. The power
        # makes up for that, and was set by the coverage in simulations.
        donors = choose_donors(candidates, weights**1.25, rng.random(len(candidates)))
        return self._donor_values(donors[:, None], predicted)[:, 0]

    def possible_draws(
        self, features: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """What each gap would get from each of its donors, with no bootstrap."""
        predicted = self._regress(features, np.ones(len(self.rows)))
        return self._donor_values(self._candidates(features, predicted, rng), predicted)

    def _candidates(
        self, features: np.ndarray, predicted: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A row of possible donors for each gap, as places among the observed rows."""
        gaps = self.variable.gaps
        size = self.donor_multiple * self.settings.n_donors
        reach = (
            0
            if self.discrete
            else min(self.donor_multiple, 2) * self.settings.residual_reach
        )
        strata = None
        if self.strata is not None:
            leaves = self.strata.apply(self._tree_features(features, predicted))
            strata = leaves[self.rows], leaves[gaps]
        return nearest_donors(
            predicted.take(self.rows, axis=1).T,
            predicted.take(gaps, axis=1).T,
            strata,
            size,
            reach,
            rng,
        )

    def _donor_values(self, donors: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """What each gap gets from its row of donors, as gaps x donors x encoded
        columns.
        """
        variable = self.variable
        values = variable.values[donors]
        if not variable.is_number:
            return values
        targets = self.targets[0, donors]
        residuals = targets - predicted[0, self.rows[donors]]
        shifts = (
            predicted[0, variable.gaps, None] + self.inflation * residuals - targets
        )
        moved = values[..., 0] + shifts * variable.values.std()
        lowest, highest = self._limits_at(predicted[0] * variable.values.std())[
            ..., None
        ]
        kept = self.is_frequent[donors] | (moved < lowest) | (moved > highest)
        return np.where(kept, values[..., 0], moved)[..., None]

    def _tree_features(self, features: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """A tree's input: the prediction and the 12 strongest terms, as columns."""
        used = self.terms.linear[1 : 1 + 12]
        return np.ascontiguousarray(
            np.vstack([predicted, features[used]]).T, np.float32
        )
