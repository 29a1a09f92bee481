import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcfast.linalg.svd import randomized_svd
from mcfast.linalg.tall import cross, gram, orthonormal, tall_svd, transform


def with_values(values, shape=(90, 70), seed=0):
    rng = np.random.default_rng(seed)
    left, right = (
        np.linalg.qr(rng.standard_normal((n, len(values))))[0] for n in shape
    )
    return left * values @ right.T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("smallest", [0.5, 1e-2, 1e-5, 1e-12, 0])
def test_tall_factorisations_at_any_condition(dtype, smallest):
    values = np.geomspace(1, smallest, 12) if smallest else np.repeat([1.0, 0.0], 6)
    block, rounding = (
        with_values(values, (90, 12)).astype(dtype),
        np.finfo(dtype).eps ** 0.6,
    )
    basis, found = orthonormal(block), tall_svd(block)
    for columns in (basis, found.left, found.right):
        assert_allclose(columns.T @ columns, np.eye(12), atol=rounding)
    assert_allclose(basis @ (basis.T @ block), block, atol=rounding)
    assert_allclose(found.left * found.values @ found.right.T, block, atol=rounding)
    assert_allclose(found.values, values, atol=rounding)


@pytest.mark.parametrize("turned", [False, True])
def test_randomized_svd_converges(turned):
    values = 0.8 ** np.arange(60)
    matrix = with_values(values).T if turned else with_values(values)
    found = randomized_svd(matrix, 5, power_steps=50, tol=1e-14)
    assert_allclose(found.values, values[:5], rtol=1e-10)
    assert_allclose(matrix @ found.right, found.left * found.values, atol=1e-7)


def test_randomized_svd_of_a_zero_or_small_matrix():
    assert_allclose(randomized_svd(np.zeros((9, 7)), 3).values, np.zeros(3))
    assert_allclose(randomized_svd(np.array([[3.0, 4.0]]), 3).values, [5])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threaded_products_of_slices_match_numpy(dtype):
    rng = np.random.default_rng(0)
    wide, small = (
        rng.standard_normal((4001, 130)).astype(dtype),
        rng.standard_normal((67, 45)),
    )
    left, right, rounding = wide[:, 3:70], wide[::-1, 66:], 1e3 * np.finfo(dtype).eps
    assert_allclose(transform(left, small, 2), left @ small, atol=rounding)
    assert_allclose(
        cross(left, right, 2), left.T.astype(float) @ right, atol=20 * rounding
    )
    assert_allclose(gram(left, 2), left.T.astype(float) @ left, atol=40 * rounding)


def test_orthogonal_columns_of_very_different_lengths_keep_their_small_values():
    values = np.geomspace(1, 5e-3, 12)
    block = (with_values(np.linspace(1, 0.8, 12), (900, 12)) * values).astype(
        np.float32
    )
    found = tall_svd(block)
    assert_allclose(
        found.values, np.linalg.svd(block.astype(float), compute_uv=False), rtol=1e-5
    )
    assert_allclose(found.left.T @ found.left, np.eye(12), atol=1e-5)
