from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import low_rank

from mcfast.data.sparse import SparseRows
from mcfast.linalg.operators import SparsePlusLowRank
from mcfast.linalg.products import multiply, residual_product, residuals

every_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
every_width = pytest.mark.parametrize("width", [0, 1, 8, 13, 24, 32, 45, 64, 150])


def sample(dtype, shape=(37, 1100)):
    _, table = low_rank(shape, density=0.05)
    table[3] = np.nan
    return (
        SparseRows.from_dense(table.astype(dtype)),
        np.nan_to_num(table),
        ~np.isnan(table),
    )


def close(actual, expected, dtype):
    assert actual.dtype == dtype
    assert_allclose(
        actual,
        expected,
        atol=200 * np.finfo(dtype).eps * np.abs(expected).max(initial=1),
    )


@every_dtype
@every_width
def test_product(dtype, width):
    entries, dense, _ = sample(dtype)
    block = np.random.default_rng(0).standard_normal((dense.shape[1], width))
    close(multiply(entries, block), dense @ block, dtype)


@every_dtype
@every_width
@pytest.mark.parametrize("weighted", [False, True])
def test_residuals(dtype, width, weighted):
    entries, dense, seen = sample(dtype)
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((n, width)) for n in dense.shape)
    weights = rng.random(dense.shape) * seen if weighted else 1.0 * seen
    entries = replace(
        entries, weights=weights[seen].astype(dtype) if weighted else None
    )
    difference = dense - left @ right.T
    errors, squares = residuals(entries, left, right)
    close(errors, (weights * difference)[seen], dtype)
    assert squares == pytest.approx(np.sum(weights * difference**2), rel=1e-5)
    close(
        residual_product(entries, left, right)[0], (weights * difference) @ right, dtype
    )


@every_dtype
def test_residuals_with_biases(dtype):
    entries, dense, seen = sample(dtype)
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((n, 3)) for n in dense.shape)
    rows, columns = (rng.standard_normal(n).astype(dtype) for n in dense.shape)
    expected = dense - left @ right.T - rows[:, None] - columns
    close(
        residuals(entries, left, right, biases=(rows, columns))[0],
        expected[seen],
        dtype,
    )


def test_operator_matches_its_dense_form():
    entries, dense, _ = sample(np.float64)
    rng = np.random.default_rng(0)
    left, right = (rng.standard_normal((n, 3)) for n in dense.shape)
    operator, dense = SparsePlusLowRank.of(entries, left, right), dense + left @ right.T
    assert_allclose(operator.to_dense(), dense)
    assert_allclose(operator @ right, dense @ right)
    assert_allclose(operator.T @ left[:, 0], dense.T @ left[:, 0])


def test_shapes_are_checked_before_the_kernel_runs():
    entries, _, _ = sample(np.float64)
    with pytest.raises(ValueError, match="cannot multiply"):
        multiply(entries, np.ones((5, 2)))
    with pytest.raises(ValueError, match="do not suit"):
        residuals(entries, np.ones((37, 2)), np.ones((5, 2)))


@every_dtype
def test_long_rows_against_a_block_beyond_the_cache_give_the_sums_of_rows_alone(dtype):
    rng = np.random.default_rng(0)
    table = np.where(
        rng.random((7, 70_000)) < np.geomspace(1e-4, 0.5, 7)[:, None],
        1 + rng.random(70_000),
        np.nan,
    )
    entries, block = (
        SparseRows.from_dense(table.astype(dtype)),
        rng.standard_normal((70_000, 80), dtype),
    )
    product = multiply(entries, block)
    close(product, np.nan_to_num(table) @ block, dtype)
    assert np.array_equal(product[:, :16], multiply(entries, block[:, :16], n_jobs=1))
