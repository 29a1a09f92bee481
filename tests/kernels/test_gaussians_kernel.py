import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcfast.tables.rows.packed import GaussianPrior


@pytest.mark.parametrize("size", [1, 7, 16, 33, 64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_posterior_kernel_matches_numpy(size, dtype):
    rng = np.random.default_rng(0)
    roots, moments = (
        rng.normal(size=(5, size, size)) / np.sqrt(size),
        rng.normal(size=(5, size)),
    )
    grams, upper = roots @ roots.transpose(0, 2, 1), np.triu_indices(size)
    packed = np.ascontiguousarray(grams[:, *upper], dtype)
    layers = GaussianPrior(size, 1).posterior_means(
        packed, 0.0, np.array([moments, -2 * moments])
    )
    means = GaussianPrior(size, 1).posteriors(packed, 0.0, moments)
    covariances = np.linalg.inv(grams + np.eye(size))
    expected = np.einsum("nij,nj->ni", covariances, moments)
    assert_allclose(means, expected, atol=1e-5)
    assert_allclose(layers, [expected, -2 * expected], atol=2e-5)
    assert_allclose(
        packed,
        (covariances + expected[:, :, None] * expected[:, None])[:, *upper],
        atol=2e-5,
    )
