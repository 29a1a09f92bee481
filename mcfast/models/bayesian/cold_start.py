"""What to expect of a user or item with no ratings.

The prior will not do. It would take a newcomer for one of the rarest rows, which are
unlike the rest, and it lets side features explain only what the pattern does not,
though a newcomer has no pattern.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcfast.linalg.regression import gcv_penalty
from mcfast.models.bayesian.inference import Inference
from mcfast.models.bayesian.posterior import Posterior

# A pair with an unknown id may be a rare row's only one, or the first of many. Weighing
# the known rows by the root of their counts does well in both cases.
_COUNT_POWER = 0.5


@dataclass
class ColdStartPrior:
    """A Gaussian over (bias, factors) whose mean is linear in any side features."""

    mean: Annotated[np.ndarray, "rank+1"]
    variances: Annotated[np.ndarray, "rank+1"]
    usual_features: Annotated[np.ndarray, "features"]
    coefficients: Annotated[np.ndarray, "features, rank+1"]

    @classmethod
    def learn(
        cls, inference: Inference, side: str, columns: np.ndarray, features: np.ndarray
    ) -> ColdStartPrior:
        """From a finished inference, over these columns of its vectors. `features` are
        the side's side features.
        """
        own, other = (
            inference.posteriors[side],
            inference.posteriors["item" if side == "user" else "user"],
        )
        likelihood = inference.likelihood
        counts = likelihood.counts[side]
        weights = counts**_COUNT_POWER / np.sum(counts**_COUNT_POWER)
        vectors = own.vectors()[:, columns]
        mean, usual_features = weights @ vectors, weights @ features
        deviations, features = vectors - mean, features - usual_features
        coefficients = np.zeros((0, len(columns)))
        if features.shape[1]:
            coefficients = _ridge(features, deviations, weights)
            deviations -= features @ coefficients
        variances = (
            weights @ np.square(deviations, out=deviations)
            + (weights.astype(likelihood.dtype) @ own.variances)[columns]
        )

        # Better than the average vector is the one vector that best stands in for every
        # row, on the entries themselves.
        totals, sums = likelihood.column_totals(
            side, np.maximum(counts, 1.0) ** (_COUNT_POWER - 1)
        )
        design, free = (
            other.means[:, columns].astype(np.float64),
            slice(0 if inference.biases else 1, None),
        )
        residuals = sums - totals * (other.biases + design @ mean)
        gram = (design.T * totals @ design)[free, free]
        # As in a half sweep, uncertainty about the other side holds it back, and so
        # does its own prior.
        penalties = totals @ other.variances[:, columns] * (
            columns > 0
        ) + likelihood.noise / variances.clip(1e-12)
        mean[free] += np.linalg.solve(
            gram + np.diag(penalties[free]), residuals @ design[:, free]
        )
        return cls(mean, variances, usual_features, coefficients)

    def posterior(
        self, n: int, dtype: np.dtype, features: np.ndarray | None = None
    ) -> Posterior:
        size = len(self.mean)
        vectors = self.mean + (
            0
            if features is None
            else (features - self.usual_features) @ self.coefficients
        )
        new = Posterior.blank(n, size, dtype)
        new.biases[:], new.means[:, 1:size], new.variances[:, :size] = (
            vectors[..., 0],
            vectors[..., 1:],
            self.variances,
        )
        return new


def _ridge(
    features: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Weighted ridge regressions, each column with the penalty that generalised
    cross-validation prefers.
    """
    spectrum, basis = np.linalg.eigh(features.T * weights @ features)
    spectrum, moments = (
        np.maximum(spectrum, 0),
        basis.T @ (features.T * weights @ targets),
    )
    penalties = gcv_penalty(
        spectrum, moments**2, weights @ targets**2, 1 / (weights @ weights)
    )
    return basis @ (moments / (spectrum[:, None] + penalties))
