import numpy as np
import pytest

from mcfast.linalg.lanczos import largest_singular_value
from mcfast.linalg.tall import dense_svd


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("known", [0, 20])
def test_the_norm_of_a_cluster_is_bounded_from_above(seed, known):
    rng = np.random.default_rng(seed)
    left, _, right = dense_svd(rng.standard_normal((120, 100)))
    values = np.concatenate([1 - 1e-4 * np.arange(20), np.linspace(0.97, 0, 80)])
    matrix = left * values @ right.T
    near = dense_svd(matrix + 1e-5 * rng.standard_normal(matrix.shape)).leading(known)
    assert (
        1
        <= largest_singular_value(matrix, near, 1e-3 if known else 1e-6, rng).bound
        < 1.001
    )
