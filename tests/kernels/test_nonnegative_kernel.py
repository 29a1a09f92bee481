import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls

from mcfast._kernels.padding import padded, padded_zeros
from mcfast.data.sparse import SparseRows
from mcfast.decomposition.nmf.squared import solve_complete, solve_gappy

EFFORT = (3000, 1e-16)
precisions = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-6)]
)
ranks = pytest.mark.parametrize("rank", [1, 5, 17])


def problem(rank):
    rng = np.random.default_rng(rank)
    return rng.normal(size=(67, 90)), rng.normal(size=(90, rank))


def best_row(gram, target):
    """The x >= 0 that minimises x' gram x / 2 - target . x."""
    root = np.linalg.cholesky(gram)
    return nnls(root.T, np.linalg.solve(root, target))[0]


@precisions
@ranks
def test_rows_with_one_gram_matrix_match_scipy(dtype, tolerance, rank):
    matrix, other = problem(rank)
    gram = other.T @ other
    targets = matrix @ other
    rows = padded_zeros(len(matrix), rank, dtype)
    ahead = rows.copy()
    overlap = solve_complete(
        padded(targets, dtype), gram, rows, 0.5, EFFORT, 2, 0.25, ahead
    )

    expected = np.array([best_row(gram, target - 0.5) for target in targets])
    assert_allclose(rows[:, :rank], expected, atol=tolerance)
    assert_allclose(ahead[:, :rank], 1.25 * expected, atol=tolerance)
    assert_allclose(overlap, np.sum((targets - 0.5) * expected), tolerance)


@precisions
@ranks
def test_rows_with_gaps_match_scipy(dtype, tolerance, rank):
    matrix, other = problem(rank)
    shares = np.linspace(0, 1, len(matrix))[:, None]
    matrix[np.random.default_rng(0).random(matrix.shape) >= shares] = np.nan
    ridges = np.linspace(1, 2, rank)
    rows = padded_zeros(len(matrix), rank, dtype)
    entries = SparseRows.from_dense(matrix.astype(dtype))
    squares = solve_gappy(entries, padded(other, dtype), rows, ridges, 0.5, EFFORT, 2)

    expected = np.zeros((len(matrix), rank))
    for index, row in enumerate(matrix):
        seen = ~np.isnan(row)
        gram = other[seen].T @ other[seen] + np.diag(ridges)
        expected[index] = best_row(gram, row[seen] @ other[seen] - 0.5)
    assert_allclose(rows[:, :rank], expected, atol=tolerance)
    assert_allclose(squares, np.nansum((matrix - expected @ other.T) ** 2), tolerance)
