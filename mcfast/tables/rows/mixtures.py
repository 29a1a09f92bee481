"""Gaussian mixtures, for the clusters and curves that one Gaussian cannot follow.

One mixture from a random start is rough. The average of several is much better than any
of them, as with the trees of a forest.
"""

from __future__ import annotations

import numpy as np

from mcfast._kernels import mixtures
from mcfast.tables.estimates import Estimate
from mcfast.tables.rows.gaussians import Gaussians, centred_moments
from mcfast.tables.settings import Settings


def fit_mixture(
    rows: np.ndarray,
    filled: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> Gaussians:
    """A mixture for rows `with_constant`, by a few steps of EM.

    The prior draws each component towards the rows' single Gaussian, of this `mean` and
    `covariance`. `filled` holds that Gaussian's fill of the rows.
    """
    rows = rows.astype(np.float32)
    size = len(mean)
    depth = settings.n_components
    # This keeps exact relations invertible in float32.
    least = 1e-3 * np.eye(size)
    start = Gaussians.repeated(
        mean, np.linalg.inv(covariance + least), np.float32, depth
    )
    clusters = _random_clusters(filled, depth, rng)
    sums = start.second_moments(rows, np.eye(depth, dtype=np.float32)[clusters])
    prior_covariance = settings.component_spread * covariance + least
    mixture = _maximise(sums, mean, prior_covariance, settings)
    for _ in range(settings.mixture_sweeps):
        mixture = _maximise(
            mixture.second_moments(rows), mean, prior_covariance, settings
        )
    return mixture


def _random_clusters(
    points: np.ndarray, n_clusters: int, rng: np.random.Generator
) -> np.ndarray:
    """Each point's nearest among some random ones, under random column weights."""
    points = points * np.sqrt(rng.exponential(size=points.shape[1]))
    seeds = points[rng.choice(len(points), n_clusters, replace=False)]
    return (np.sum(seeds**2, axis=1) - 2 * points @ seeds.T).argmin(axis=1)


def _maximise(
    sums: np.ndarray,
    prior_mean: np.ndarray,
    prior_covariance: np.ndarray,
    settings: Settings,
) -> Gaussians:
    """The M-step. The prior adds a row at its mean, and a row of scatter for each
    column.
    """
    size = len(prior_mean)
    # A component of a handful of rows would describe those very rows.
    sums[sums[:, 0, 0] < settings.leaf_rows] = 0
    centre = np.append(1, prior_mean)
    counts, means, scatter = centred_moments(sums + np.outer(centre, centre))
    covariances = (scatter + size * prior_covariance) / (counts + size)
    # The rounding of float32 sums grows with them, and must not leave a covariance
    # indefinite.
    covariances += (
        1e-5 * np.einsum("kii->ki", sums)[:, 1:, None] / counts * np.eye(size)
    )
    return Gaussians.of(
        means, np.linalg.inv(covariances), np.float32, counts.ravel() - 0.5
    )


def average_prediction(
    ensemble: list[Gaussians], rows: np.ndarray, temperature: float
) -> Estimate:
    """The mixtures' average estimate of the gaps in rows `with_constant`.

    The log likelihoods are multiplied by `temperature`, which softens the
    responsibilities.
    """
    size, _, depth = ensemble[0].forms.shape
    rows = rows.astype(ensemble[0].forms.dtype, copy=False)
    sums = np.zeros((2, len(rows), size - 1), rows.dtype)
    responsibilities = np.empty((len(rows), depth), rows.dtype)
    for mixture in ensemble:
        mixtures.condition(
            rows, mixture.forms, mixture.offsets, temperature, responsibilities, *sums
        )
    sums /= len(ensemble)
    return Estimate(*sums)
