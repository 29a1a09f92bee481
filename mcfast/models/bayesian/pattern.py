"""Who rated what, as features: a row's count, and its coordinates in the leading
singular vectors of the 0/1 pattern.

People choose what they rate, so the pattern tells of their taste before any value does.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcfast._parameters import Amount
from mcfast.linalg.svd import randomized_svd
from mcfast.models.bayesian.likelihood import Likelihood

# Rows and columns are scaled by count ** -_DAMPING, or the busiest would own every
# vector.
_DAMPING = 0.375
# With many ratings the leading vectors stand out more, and a step fewer finds them.
_POWER_STEPS, _MANY_RATINGS = 4, 4_000_000
# The intercept's feature: large, so that the shared penalty barely holds it back.
_CONSTANT = 3.0


def _damping(counts: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (np.maximum(counts, 1.0) ** -_DAMPING).astype(dtype)


def _raw_features(
    counts: np.ndarray, sums: np.ndarray, least_count: float
) -> np.ndarray:
    raw, damping = (
        np.empty((len(counts), sums.shape[1] + 2), sums.dtype),
        _damping(counts, sums.dtype),
    )
    raw[:, 0], raw[:, 1] = _CONSTANT, np.log(np.maximum(counts, least_count))
    # Halfway to unit length: the direction is the taste, and the length mostly repeats
    # the count.
    lengths = np.sqrt(damping * np.sqrt(np.einsum("ij,ij->i", sums, sums)))
    np.multiply(sums, (damping / np.maximum(lengths, 1e-9))[:, None], out=raw[:, 2:])
    return raw


@dataclass
class PatternFeatures:
    """One side's map from raw coordinates to standardised features."""

    singular_values: Annotated[np.ndarray, "vectors"]
    least_count: Amount  # the regression on counts is not extrapolated below it
    means: Annotated[np.ndarray, "vectors+2"]
    scales: Annotated[np.ndarray, "vectors+2"]

    @classmethod
    def learn(
        cls, counts: np.ndarray, sums: np.ndarray, singular_values: np.ndarray
    ) -> tuple[PatternFeatures, np.ndarray]:
        """Return the map under which the rows that have entries are standardised, and
        all rows' features.
        """
        rated = counts > 0
        least_count, shares = (
            float(counts[rated].min()),
            (rated / np.count_nonzero(rated)).astype(sums.dtype),
        )
        features = _raw_features(counts, sums, least_count)
        sizes = np.maximum(features.max(axis=0), -features.min(axis=0))
        means = np.einsum("i,ij->j", shares, features, dtype=np.float64).astype(
            sums.dtype
        )
        means[0] = 0
        features -= means
        deviations = np.sqrt(
            np.einsum("i,ij,ij->j", shares, features, features, dtype=np.float64)
        )
        # A column that hardly varies, as all do in a full matrix, holds only rounding
        # errors.
        varies = deviations > 1e-3 * sizes
        weights = np.concatenate([[0, 1], singular_values / singular_values[0]])
        scales = (varies * weights / np.where(varies, deviations, 1)).astype(sums.dtype)
        scales[0] = 1
        features *= scales
        return cls(singular_values, least_count, means, scales), features

    def __call__(self, counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The features of rows with these counts, and these sums of the other side's
        `basis` over their entries.
        """
        return (
            _raw_features(counts, sums, self.least_count) - self.means
        ) * self.scales


def pattern_sums(
    likelihood: Likelihood, n_vectors: int, seed: int
) -> tuple[np.ndarray, dict]:
    """Return the damped pattern's singular values and, for each side, its `sums` and
    its `basis`.
    """
    by_user, by_item = (
        _damping(counts, likelihood.dtype) for counts in likelihood.counts.values()
    )
    damped, n_jobs = likelihood.scaled(by_user, by_item), likelihood.problem.n_jobs
    steps = _POWER_STEPS - (len(likelihood.observed) > _MANY_RATINGS)
    svd = randomized_svd(
        damped, n_vectors, power_steps=steps, oversampling=16, seed=seed, n_jobs=n_jobs
    )
    # The shorter side's product is the one that the SVD ended with, so it need not be
    # taken again.
    is_wide = len(by_user) < len(by_item)
    user_sums = svd.left * svd.values if is_wide else damped @ svd.right
    item_sums = damped.T @ svd.left if is_wide else svd.right * svd.values
    sides = {"user": (user_sums, svd.left), "item": (item_sums, svd.right)}
    for (sums, basis), damping in zip(sides.values(), (by_user, by_item), strict=True):
        sums /= damping[:, None]
        basis *= damping[:, None]
    return svd.values.astype(likelihood.dtype), sides
