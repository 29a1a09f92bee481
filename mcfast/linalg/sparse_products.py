"""Parts of the product of two sparse matrices, in float32, without ever holding the
product.
"""

from __future__ import annotations

import numpy as np

from mcfast._kernels import sparse_products, threads
from mcfast._kernels.padding import LINE_BYTES
from mcfast.data.sparse import SparseRows

_LINE = LINE_BYTES // 4
_NO_COLUMNS = np.empty(0, np.int32)
_NO_ROWS = np.zeros(1, np.int64), _NO_COLUMNS
# A row of ones that fills this share of the columns is added faster as bytes, a vector
# at a time, than entry by entry.
_DENSE_SHARE = 1 / 16


def largest_products(
    queries: SparseRows,
    matrix: SparseRows,
    n: int,
    *,
    binary: bool = False,
    scales: np.ndarray | None = None,
    seen: SparseRows | None = None,
    seen_rows: np.ndarray | None = None,
    fillers: np.ndarray = _NO_COLUMNS,
    longest: int | None = None,
    products: np.ndarray | None = None,
    n_jobs: int | None = -1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (columns, scores): the `n` largest positive cells in each row of queries @
    matrix * scales, best first.

    Parameters
    ----------
    binary : take the matrix's values for ones.
    scales : a factor for each column. Zero rules the column out.
    seen, seen_rows : query q leaves out the columns in row seen_rows[q] of `seen`,
        unless that is -1.
    fillers : the columns with which a short list goes on, at a score of 0. After those
        it holds -1.
    longest : a longer row of the matrix is sampled down to this many entries, without
        bias, for each query anew.
    products : padded rows that get all of queries @ matrix.
    """
    best, scores = (
        np.empty((queries.n_rows, n), np.int32),
        np.empty((queries.n_rows, n), np.float32),
    )
    if best.size == 0:
        return best, scores
    padded_scales = np.empty(-(-matrix.n_columns // _LINE) * _LINE, np.float32)
    padded_scales[: matrix.n_columns], padded_scales[matrix.n_columns :] = (
        1 if scales is None else scales,
        0,
    )
    if seen is None or seen_rows is None:
        seen_rows, seen_pattern = np.full(queries.n_rows, -1, np.int32), _NO_ROWS
    else:
        seen_pattern = seen.indptr, seen.indices
    longest = longest or matrix.n_columns
    worth_packing = binary and 8 * len(queries) >= len(matrix)
    sparse_products.largest(
        *_arrays(queries),
        *_arrays(matrix, binary),
        longest,
        *(
            _dense_rows(matrix, len(padded_scales), longest)
            if worth_packing
            else (None, None)
        ),
        padded_scales,
        seen_rows,
        *seen_pattern,
        fillers,
        best,
        scores,
        products,
        _threads(queries, matrix, n_jobs),
    )
    return best, scores


def first_in_order(
    order: np.ndarray,
    n: int,
    seen: SparseRows | None,
    seen_rows: np.ndarray,
    allowed: np.ndarray | None,
) -> np.ndarray:
    """For each of `seen_rows`, the first `n` columns of a permutation that are allowed
    and not seen; then -1.
    """
    # An empty product leaves only the fillers.
    nothing = picking(np.full(len(seen_rows), -1), len(order))
    return largest_products(
        nothing,
        nothing,
        n,
        scales=allowed,
        seen=seen,
        seen_rows=seen_rows,
        fillers=order,
    )[0]


def chosen_products(
    queries: SparseRows,
    matrix: SparseRows,
    columns: np.ndarray,
    *,
    binary: bool = False,
    describe: bool = False,
    n_jobs: int | None = -1,
) -> np.ndarray:
    """The cells of queries @ matrix at each query's row of `columns`, where -1 gives 0,
    in shape (1, *columns.shape).

    With `describe`, three more layers describe the terms x m of each cell, x being from
    the query and m from the matrix: the sum of x, the sum of x m^2, and the largest x m
    or else 0.
    """
    cells = np.empty((4 if describe else 1, *columns.shape), np.float32)
    if cells.size:
        n_threads = _threads(queries, matrix, n_jobs)
        sparse_products.chosen(
            *_arrays(queries),
            *_arrays(matrix, binary),
            matrix.n_columns,
            columns,
            cells,
            n_threads,
        )
    return cells


def picking(rows: np.ndarray, n_rows: int) -> SparseRows:
    """The queries whose product with a matrix is these of its rows. Row -1 is an empty
    one.
    """
    picked = rows[rows >= 0].astype(np.int32)
    return SparseRows(
        _indptr(rows >= 0), picked, np.ones(len(picked), np.float32), n_rows
    )


def holds(
    matrix: SparseRows, rows: np.ndarray, columns: np.ndarray, n_jobs: int | None = -1
) -> np.ndarray:
    """Whether each of these rows has an entry at each of its `columns`. Nothing is at
    -1.
    """
    return (
        chosen_products(
            picking(rows, matrix.n_rows), matrix, columns, binary=True, n_jobs=n_jobs
        )[0]
        > 0
    )


def as_rows(columns: np.ndarray, values: np.ndarray, n_columns: int) -> SparseRows:
    """Lists such as those of `largest_products`, as queries or a pattern. A row's
    entries stay in the list's order.
    """
    kept = (columns >= 0) & (values != 0)
    return SparseRows(_indptr(kept), columns[kept], values[kept], n_columns)


def _indptr(kept: np.ndarray) -> np.ndarray:
    """Of the rows of a mask."""
    if len(kept) == 1:  # much quicker, which one user's list notices
        return np.array([0, np.count_nonzero(kept)], np.int64)
    return (
        np.flatnonzero(kept)
        .searchsorted(np.arange(len(kept) + 1) * kept[:1].size)
        .astype(np.int64, copy=False)
    )


def _arrays(
    rows: SparseRows, binary: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    return (
        rows.indptr,
        rows.indices,
        None if binary else rows.values.astype(np.float32, copy=False),
    )


def _threads(queries: SparseRows, matrix: SparseRows, n_jobs: int | None) -> int:
    return (
        threads(n_jobs, 4 * len(queries) * len(matrix) / max(matrix.n_rows, 1))
        if queries.n_rows > 16
        else 1
    )


def _dense_rows(
    matrix: SparseRows, width: int, longest: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return (each row's place or -1, the fullest rows as bytes)."""
    full = np.flatnonzero(np.minimum(matrix.counts, longest) > _DENSE_SHARE * width)
    if not len(full):
        return None, None
    places, taken = np.full(matrix.n_rows, -1, np.int32), matrix.take_rows(full)
    places[full] = np.arange(len(full))
    dense = np.zeros((len(full), width), np.int8)
    dense[taken.rows(), taken.indices] = 1
    return places, dense
