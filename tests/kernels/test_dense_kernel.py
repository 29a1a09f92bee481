import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcfast._kernels.padding import padded
from mcfast.models.factor import one_class


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "rank"), [(1, 1), (7, 5), (53, 16), (101, 37), (4500, 70)])
def test_gram_and_rotation_match_numpy(n, rank, dtype):
    rng = np.random.default_rng(n)
    factors, square = rng.standard_normal((n, rank)), rng.standard_normal((rank, rank))
    rows, tolerance = padded(factors, dtype), 100 * np.finfo(dtype).eps
    assert_allclose(one_class.gram(rows, rank), factors.T @ factors, atol=tolerance * n)
    one_class.rotate(rows, square)
    assert_allclose(rows, padded(factors @ square, dtype), atol=tolerance * rank)
