import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank

from mcfast.data.sparse import SparseRows
from mcfast.linalg import violations
from mcfast.linalg.lanczos import largest_singular_value
from mcfast.linalg.operators import SparsePlusLowRank
from mcfast.linalg.shrinkage import METHODS, Shrinkage
from mcfast.linalg.tall import dense_svd


def shrunk(matrix, threshold, rank=None):
    left, values, right = dense_svd(matrix).leading(rank)
    return left * np.maximum(values - threshold, 0) @ right.T


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(130, 80), (80, 130), (5, 3), (1, 40)])
@pytest.mark.parametrize(("threshold", "rank"), [(9.0, None), (9.0, 2), (0.5, None), (1e3, None)])
def test_every_method_shrinks_alike(method, shape, threshold, rank):
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((n, 14)) for n in shape)
    operator = SparsePlusLowRank.of(SparseRows.from_dense(low_rank(shape, noise=0.1)[1]), left, right)
    shrink, dense = Shrinkage(method, rank), operator.to_dense()
    found = shrink(operator, threshold)
    assert_allclose(found.left * found.values @ found.right.T, shrunk(dense, threshold, rank), atol=1e-4)
    assert shrink.capped == (found.rank < np.count_nonzero(dense_svd(dense).values > threshold))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [0, 1e-8, 1e8])
def test_singular_matrices_of_any_scale(method, scale):
    matrix = scale * low_rank((150, 90), 2)[0]
    found = Shrinkage(method)(matrix, scale or 1.0)
    assert found.rank == (2 if scale else 0)
    assert_allclose(found.left * found.values @ found.right.T, shrunk(matrix, scale), atol=1e-7 * scale)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("known", [0, 20])
def test_the_norm_of_a_cluster_is_bounded_from_above(seed, known):
    rng = np.random.default_rng(seed)
    left, _, right = dense_svd(rng.standard_normal((120, 100)))
    values = np.concatenate([1 - 1e-4 * np.arange(20), np.linspace(0.97, 0, 80)])
    matrix = left * values @ right.T
    near = dense_svd(matrix + 1e-5 * rng.standard_normal(matrix.shape)).leading(known)
    assert 1 <= largest_singular_value(matrix, near, 1e-3 if known else 1e-6, rng).bound < 1.001


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [0, 1, 7])
@pytest.mark.parametrize("bounds_shape", [(), (75,), (203, 75)])
def test_violations(dtype, rank, bounds_shape, monkeypatch):
    monkeypatch.setattr(violations, "_MASK_WORDS", 1)
    rng = np.random.default_rng(0)
    left, right = (rng.integers(-2, 3, (n, rank)).astype(dtype) for n in (203, 75))
    lower, upper = rng.uniform(-3, 1, bounds_shape), rng.uniform(1, 3, bounds_shape)
    tables = [low_rank((203, 75), density=0.2, seed=seed)[1] for seed in (1, 2)]
    without, also = map(SparseRows.from_dense, tables)
    found = violations.Box(lower, upper, 75, np.dtype(dtype)).violations(left, right, without, also)
    dense = left @ right.T
    expected = ((dense < lower) | (dense > upper) | ~np.isnan(tables[1])) & np.isnan(tables[0])
    assert_array_equal((found.rows(), found.indices), np.nonzero(expected))
    assert_array_equal(found.values, dense[expected])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("upper", [4.2, np.inf, np.linspace(4, 5, 400)])
def test_skipping_cells_that_cannot_violate_misses_none(dtype, upper, monkeypatch):
    rng = np.random.default_rng(0)
    left, right = (([1.8, 0, 0] + rng.standard_t(5, (n, 3)) * [0.08, 0.1, 0.1]).astype(dtype) for n in (500, 400))
    without, also = (
        SparseRows.from_dense(np.where(rng.random((500, 400)) < share, 1.0, np.nan)) for share in (0.2, 0.01)
    )
    box = violations.Box(2.4, upper, 400, np.dtype(dtype))
    expected = box.violations(left, right, without, also)
    monkeypatch.setattr(violations, "_MANY_CELLS", 0)
    monkeypatch.setattr(violations, "_CELLS_PER_ENTRY", 0)
    monkeypatch.setattr(box, "_scan", None)
    found = box.violations(left, right, without, also)
    assert len(found) > len(box.violations(left, right, without)) > 100
    assert (found.to_scipy() != expected.to_scipy()).nnz == 0
