"""One variable's part of the stacked model: its blend of the models' predictions, and
its forests.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from mcfast.tables.blending import blend_weights
from mcfast.tables.design import Estimate
from mcfast.tables.forests import Forest

LEAST_ROWS = 40  # for a mixture or a forest
# The share of the held-out squared error that a stage must remove to be kept.
LEAST_GAIN = 0.005
# A forest must also remove more than this many cells' worth, which chance might.
_LUCKY_CELLS = 5.0
# A forest's sizes of errors are noisy, and are drawn towards the usual.
_SPREAD_TRUST, _LARGEST_SIZE = 0.85, 5.0
# Out of bag, a quarter of the trees and mixtures speak. All of them need this much of
# that margin, on R's data sets.
_ALL_TREES = 0.93
_MOST_OUTPUTS = 48  # dummies; a forest for more takes too long


@dataclass
class Evidence:
    """What the models say about one variable, in some rows that do not show it."""

    rows: np.ndarray
    means: np.ndarray  # model x row x column of the variable, in the table's units
    variances: np.ndarray
    # Rows as one model fills them, for a forest. Several variables share it.
    context: np.ndarray
    places: np.ndarray  # where `rows` are in it


@dataclass
class Blend:
    """How one variable is predicted from its `Evidence`."""

    block: slice
    limits: np.ndarray
    centre: float
    unit: float
    weights: np.ndarray
    uneven: bool = False
    forest: Forest | None = None
    forest_weight: float = 0.0
    # Of the size of the errors, over their expected size.
    spread_forest: Forest | None = None

    def predict(self, evidence: Evidence) -> Estimate:
        means, variances = self.blended(evidence)
        if self.forest is not None:
            correction = self.forest.predict(self.features(evidence, means))
            means += self.forest_weight * self.units(evidence) * correction
        if self.spread_forest is not None:
            variances *= (
                _ALL_TREES
                * _widening(self.spread_forest.predict(self.features(evidence, means)))
            ) ** 2
        return Estimate(means, variances)

    def fit_forest(
        self, evidence: Evidence, truth: np.ndarray, rng: np.random.Generator
    ) -> Estimate:
        """Keep a forest on the blend's errors if it helps, and return the out-of-bag
        estimate.
        """
        estimate, units = self.blended(evidence), self.units(evidence)
        if len(truth) < LEAST_ROWS or truth.shape[1] > _MOST_OUTPUTS:
            return estimate
        forest, errors = Forest(), (truth - estimate.means) / units
        guesses = forest.fit(self.features(evidence, estimate.means), errors, rng)
        weight = blend_weights(
            np.array([errors.ravel(), (errors - guesses).ravel()]), n_cells=len(truth)
        )[1]
        if error_removed(errors, errors - weight * guesses) < max(
            LEAST_GAIN, _LUCKY_CELLS / len(truth)
        ):
            return estimate
        self.forest, self.forest_weight = forest, weight
        return Estimate(estimate.means + weight * units * guesses, estimate.variances)

    def fit_spread(
        self,
        evidence: Evidence,
        estimate: Estimate,
        truth: np.ndarray,
        rng: np.random.Generator,
    ) -> Estimate:
        """Learn where the errors are larger than the variances say, and return the
        estimate with that applied.
        """
        sizes = np.abs(truth - estimate.means) / np.sqrt(estimate.variances).clip(
            1e-300
        )
        if len(truth) < LEAST_ROWS or not sizes.any():
            return estimate
        sizes = np.minimum(sizes / sizes.mean(), _LARGEST_SIZE)
        factors = _widening(
            (forest := Forest()).fit(
                self.features(evidence, estimate.means), sizes, rng
            )
        )
        # Laplace's likelihood.
        if np.mean(np.log(factors)) + np.log(np.mean(sizes / factors)) > np.log(
            sizes.mean()
        ):
            return estimate
        self.spread_forest = forest
        return Estimate(estimate.means, estimate.variances * factors**2)

    def blended(self, evidence: Evidence) -> Estimate:
        # Added in turn, since np.sum rounds one row otherwise than many.
        weights = self.weights[:, None, None]
        means = reduce(np.add, weights * evidence.means.clip(*self.limits))
        return Estimate(
            means, reduce(np.add, weights * np.sqrt(evidence.variances)) ** 2
        )

    def units(self, evidence: Evidence) -> np.ndarray | float:
        return (
            np.sqrt(evidence.variances[-1]).clip(1e-12 * self.unit)
            if self.uneven
            else self.unit
        )

    def features(self, evidence: Evidence, means: np.ndarray) -> np.ndarray:
        features = evidence.context.take(evidence.places, axis=0)
        features[:, self.block] = np.arcsinh((means - self.centre) / self.unit)
        return features


def _widening(sizes: np.ndarray) -> np.ndarray:
    return _SPREAD_TRUST * sizes + 1 - _SPREAD_TRUST


def error_removed(before: np.ndarray, after: np.ndarray) -> float:
    """The share of the squared error that is gone."""
    return float(1 - np.sum(after**2) / np.sum(before**2)) if before.any() else 0.0
