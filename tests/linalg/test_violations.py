import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import low_rank

from mcfast.data.sparse import SparseRows
from mcfast.linalg import violations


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
    found = violations.Box(lower, upper, 75, np.dtype(dtype)).violations(
        left, right, without, also
    )
    dense = left @ right.T
    expected = ((dense < lower) | (dense > upper) | ~np.isnan(tables[1])) & np.isnan(
        tables[0]
    )
    assert_array_equal((found.rows(), found.indices), np.nonzero(expected))
    assert_array_equal(found.values, dense[expected])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("upper", [4.2, np.inf, np.linspace(4, 5, 400)])
def test_skipping_cells_that_cannot_violate_misses_none(dtype, upper, monkeypatch):
    rng = np.random.default_rng(0)
    left, right = (
        ([1.8, 0, 0] + rng.standard_t(5, (n, 3)) * [0.08, 0.1, 0.1]).astype(dtype)
        for n in (500, 400)
    )
    without, also = (
        SparseRows.from_dense(np.where(rng.random((500, 400)) < share, 1.0, np.nan))
        for share in (0.2, 0.01)
    )
    box = violations.Box(2.4, upper, 400, np.dtype(dtype))
    expected = box.violations(left, right, without, also)
    monkeypatch.setattr(violations, "_MANY_CELLS", 0)
    monkeypatch.setattr(violations, "_CELLS_PER_ENTRY", 0)
    monkeypatch.setattr(box, "_scan", None)
    found = box.violations(left, right, without, also)
    assert len(found) > len(box.violations(left, right, without)) > 100
    assert (found.to_scipy() != expected.to_scipy()).nnz == 0
