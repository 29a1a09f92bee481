import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank

from mcfast._kernels import machine
from mcfast.data.sparse import SparseRows


def dense(entries):
    matrix = np.full(entries.shape, np.nan)
    matrix[entries.rows(), entries.indices] = entries.values
    assert entries.to_scipy().has_canonical_format
    return matrix


@given(
    st.tuples(st.integers(1, 60), st.integers(1, 60)),
    st.floats(0, 1),
    st.integers(1, 5),
)
def test_rearrangements_match_numpy(shape, density, n_jobs):
    _, matrix = low_rank(shape, density=density)
    rng = np.random.default_rng(0)
    rows, columns = rng.permutation(np.argwhere(~np.isnan(matrix))).T
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "_WORK_PER_THREAD", 1)
        entries = SparseRows.from_entries(rows, columns, matrix[rows, columns], shape)
        assert_array_equal(dense(entries), matrix)
        assert_array_equal(dense(entries.transposed(n_jobs)), matrix.T)
        assert_array_equal(
            dense(entries.select(entries.values > 0, n_jobs)),
            np.where(matrix > 0, matrix, np.nan),
        )
        assert_array_equal(entries.draw(0.3, 1, n_jobs=n_jobs), entries.draw(0.3, 1))
        if len(entries):
            assert_allclose(
                entries.moments(n_jobs),
                [np.nanmean(matrix), np.nanstd(matrix)],
                atol=1e-12,
            )
        picked = rng.integers(shape[0], size=7)
        assert_array_equal(dense(entries.take_rows(picked)), matrix[picked])
        left, right = rng.random(shape[0]), rng.random(shape[1])
        assert_allclose(
            entries.row_sums(entries.values, right, n_jobs),
            np.nan_to_num(matrix) @ right,
            atol=1e-12,
        )
        assert_allclose(
            entries.column_sums(None, left, n_jobs),
            left @ ~np.isnan(matrix),
            atol=1e-12,
        )


def test_a_block_of_rows_draws_the_same_entries_as_the_whole():
    entries = SparseRows.from_dense(low_rank((200, 100))[1])
    drawn = entries.draw(0.1, seed=5)
    assert drawn.mean() == pytest.approx(0.1, abs=0.01)
    assert_array_equal(
        entries.take_rows(np.arange(50, 200)).draw(0.1, 5, first_row=50),
        drawn[entries.indptr[50] :],
    )
