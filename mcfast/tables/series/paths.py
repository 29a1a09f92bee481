"""Many short series of one variable, as Gaussian paths around their common trend.

The paths' covariance over time is their own scatter, plus an inverse-Wishart prior that
is centred on the covariance of a `Process`. So a unit's missing years follow the units
that moved like it before, as in a synthetic control, as far as the data bear that out.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh
from scipy.special import gammaln

from mcfast.tables.rows.gaussians import (
    N_LANES,
    Gaussians,
    centred_moments,
    precision_of,
    with_constant,
)
from mcfast.tables.series.panel import Panel
from mcfast.tables.series.process import Process, Times


def fill_paths(start: np.ndarray, missing: np.ndarray, clock: Panel) -> np.ndarray:
    """A grid of steps x units with its gaps filled. `start` is a rough fill."""
    paths = np.where(missing, np.nan, start).T
    mean = start.mean(axis=1)
    panel = clock.repeated(len(paths))
    residuals = (paths - mean).ravel()
    observed = np.flatnonzero(~np.isnan(residuals))
    process = Process.start(panel).fitted(panel, observed, residuals[observed])
    prior = process.covariance(Times.of(panel, slice(len(clock))))

    rows = with_constant(paths)
    weights = np.ones((len(rows), N_LANES))
    covariance = prior
    # Steps of EM.
    for _ in range(3):
        sums = Gaussians.repeated(mean, precision_of(covariance)).second_moments(
            rows, weights
        )
        _, (mean,), (scatter,) = centred_moments(sums[:1])
        prior_rows = _prior_rows(scatter, prior, len(rows) - 1)
        covariance = (scatter + prior_rows * prior) / (len(rows) - 1 + prior_rows)
    return Gaussians.repeated(mean, precision_of(covariance)).condition(rows).means.T


def _prior_rows(scatter: np.ndarray, prior: np.ndarray, n_rows: int) -> float:
    """The prior's weight w, in rows, with the largest marginal likelihood.

    The inverse-Wishart distribution with the mean K has the scale w K and v = w + size
    + 1 degrees of freedom. Up to a constant, the log likelihood of n rows with the
    scatter S is

        log Gamma_size((v + n) / 2) - log Gamma_size(v / 2) - n size log(w) / 2
        - (v + n) log det(I + K^-1 S / w) / 2.
    """
    size = len(prior)
    ratios = eigh(scatter, prior, eigvals_only=True).clip(0)
    weights = np.geomspace(1, 1e4, 25)[:, None]
    freedom = weights + size + 1
    halves = (freedom - np.arange(size)) / 2
    terms = (
        gammaln(halves + n_rows / 2) - gammaln(halves) - n_rows * np.log(weights) / 2
    )
    terms -= (freedom + n_rows) * np.log1p(ratios / weights) / 2
    return float(weights[terms.sum(axis=1).argmax(), 0])
