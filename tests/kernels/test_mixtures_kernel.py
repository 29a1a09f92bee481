import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal

from mcfast.tables.rows.gaussians import Gaussians, with_constant
from mcfast.tables.rows.mixtures import average_prediction


@pytest.mark.parametrize(
    ("dtype", "depth", "tolerance"), [(np.float32, 16, 1e-3), (np.float64, 8, 1e-9)]
)
@pytest.mark.parametrize("size", [1, 7])
def test_a_mixture_matches_numpy(dtype, depth, tolerance, size):
    rng = np.random.default_rng(0)
    roots, means, shares = (
        rng.normal(size=(depth, size, size)),
        rng.normal(size=(depth, size)),
        rng.random(depth),
    )
    covariances = roots @ roots.transpose(0, 2, 1) + np.eye(size)
    table = rng.normal(size=(12, size)) * (rng.random((12, size)) < 0.8)
    table[rng.random(table.shape) < np.linspace(0, 1, 12)[:, None]] = np.nan
    # The same gaps, and so the same factorisation.
    table[5:8] = table[5] + rng.normal(size=(3, size))
    mixture = Gaussians.of(means, np.linalg.inv(covariances), dtype, shares)
    filled, variances = average_prediction(
        [mixture, mixture], with_constant(table), 0.7
    )

    sums = np.zeros((depth, size + 1, size + 1))
    for k, (row, gaps) in enumerate(zip(table, np.isnan(table), strict=True)):
        centres, spreads, scores = (
            np.tile(row, (depth, 1)),
            np.zeros_like(covariances),
            np.log(shares),
        )
        for lane, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            slopes = np.linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps]).T
            centres[lane] = mean + slopes @ (row - mean)[~gaps]
            spreads[lane] = covariance - slopes @ covariance[~gaps]
            if not gaps.all():
                scores[lane] += multivariate_normal(
                    mean[~gaps], covariance[~gaps][:, ~gaps]
                ).logpdf(row[~gaps])
        weights, rows = softmax(0.7 * scores), with_constant(centres)
        assert_allclose(filled[k], gaps * (weights @ centres), atol=tolerance)
        expected = weights @ (
            np.einsum("kii->ki", spreads) + (centres - weights @ centres) ** 2
        )
        assert_allclose(variances[k], expected, atol=tolerance, rtol=tolerance)
        moments = rows[:, :, None] * rows[:, None] + np.pad(
            spreads, [(0, 0), (1, 0), (1, 0)]
        )
        sums += softmax(scores)[:, None, None] * moments
    assert_allclose(
        mixture.second_moments(with_constant(table, dtype)),
        sums,
        atol=tolerance,
        rtol=tolerance,
    )
