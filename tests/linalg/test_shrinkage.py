import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import low_rank

from mcfast.data.sparse import SparseRows
from mcfast.linalg.operators import SparsePlusLowRank
from mcfast.linalg.shrinkage import METHODS, Shrinkage
from mcfast.linalg.tall import dense_svd


def shrunk(matrix, threshold, rank=None):
    left, values, right = dense_svd(matrix).leading(rank)
    return left * np.maximum(values - threshold, 0) @ right.T


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(130, 80), (80, 130), (5, 3), (1, 40)])
@pytest.mark.parametrize(
    ("threshold", "rank"), [(9.0, None), (9.0, 2), (0.5, None), (1e3, None)]
)
def test_every_method_shrinks_alike(method, shape, threshold, rank):
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((n, 14)) for n in shape)
    operator = SparsePlusLowRank.of(
        SparseRows.from_dense(low_rank(shape, noise=0.1)[1]), left, right
    )
    shrink, dense = Shrinkage(method, rank), operator.to_dense()
    found = shrink(operator, threshold)
    assert_allclose(
        found.left * found.values @ found.right.T,
        shrunk(dense, threshold, rank),
        atol=1e-4,
    )
    assert shrink.capped == (
        found.rank < np.count_nonzero(dense_svd(dense).values > threshold)
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [0, 1e-8, 1e8])
def test_singular_matrices_of_any_scale(method, scale):
    matrix = scale * low_rank((150, 90), 2)[0]
    found = Shrinkage(method)(matrix, scale or 1.0)
    assert found.rank == (2 if scale else 0)
    assert_allclose(
        found.left * found.values @ found.right.T,
        shrunk(matrix, scale),
        atol=1e-7 * scale,
    )


def test_a_vector_that_is_added_joins_the_next_shrinkage():
    matrix, shrink = np.diag(np.r_[9.0, 8, np.full(98, 0.1)]), Shrinkage("auto")
    shrink(matrix, 1.0)
    shrink.add(3 * np.eye(100)[50], 2)
    assert_allclose(shrink.block[:, 2], np.eye(100)[50])
    matrix[50, 50] = 1.01
    assert_allclose(shrink(matrix, 1.0).values, [8, 7, 0.01], atol=1e-6)
