import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcfast._kernels.padding import padded
from mcfast.linalg import dense


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n", "a", "b"), [(1, 1, 1), (7, 5, 20), (53, 16, 16), (101, 37, 3), (4500, 70, 33)]
)
def test_products_match_numpy(n, a, b, dtype):
    rng = np.random.default_rng(n)
    left, right, small, square = (
        rng.standard_normal(shape) for shape in ((n, a), (n, b), (a, b), (a, a))
    )
    rows, other, weights = (
        padded(left, dtype),
        padded(right, dtype),
        rng.random(n).astype(dtype),
    )
    tolerance = 100 * np.finfo(dtype).eps
    assert_allclose(dense.gram(rows, a, -1), left.T @ left, atol=tolerance * n)
    assert_allclose(
        dense.gram(rows, a, -1, weights), left.T * weights @ left, atol=tolerance * n
    )
    assert_allclose(
        dense.cross(rows, other, (a, b), -1, weights),
        left.T * weights @ right,
        atol=tolerance * n,
    )
    dense.transform(rows, small, -1, out=other)
    assert_allclose(other, padded(left @ small, dtype), atol=tolerance * a)
    dense.transform(rows, square, -1)
    assert_allclose(rows, padded(left @ square, dtype), atol=tolerance * a)


def test_rows_with_gaps_between_their_values_are_refused():
    with pytest.raises(ValueError, match="adjacent"):
        dense.gram(np.ones((4, 6))[:, ::2], 3, 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [0, 3, 10_001])
def test_a_combination_in_place_matches_numpy(n, dtype):
    x, y = np.random.default_rng(n).standard_normal((2, n)).astype(dtype)
    expected = 1.5 * x.astype(float) - 0.5 * y
    dots = expected @ expected, expected @ x
    assert dense.combine(1.5, x, -0.5, y, -1, out=x)[1:] == pytest.approx(
        dots, rel=1e-5
    )
    assert_allclose(x, expected, atol=10 * np.finfo(dtype).eps)
