"""The inverse of a large regularised Gram matrix, in place and on all cores, with the
same bits for any number.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from mcfast._kernels import cooccurrence, panels, threads
from mcfast._kernels.padding import padded_zeros
from mcfast.data.sparse import SparseRows
from mcfast.linalg.panels import packed
from mcfast.linalg.products import multiply

# Wide enough for the matrix products to run near their peak, and narrow enough to share
# out a few thousand rows.
_BLOCK = 256
# Up to this condition number, float32 keeps the inverse to about 1e-4 or better.
_SINGLE_CONDITION = 5e4


def gram_inverse(pattern: SparseRows, reg: float, n_jobs: int | None) -> np.ndarray:
    """A multiple of (X'X + reg I)^-1, in padded rows, for the matrix X with a 1 at each
    entry.
    """
    # The largest row sum bounds the largest eigenvalue, and overstates it by a small
    # factor.
    largest = pattern.column_sums(None, pattern.counts.astype(np.float64), n_jobs).max()
    dtype = np.float32 if largest < _SINGLE_CONDITION * reg else np.float64
    by_row = SparseRows(
        pattern.indptr, pattern.indices, np.ones(len(pattern), dtype), pattern.n_columns
    )
    by_column = by_row.transposed(n_jobs)
    if 2 * by_row.n_rows > by_row.n_columns:
        return _inverse(by_row, by_column, reg, dtype, n_jobs)
    # With few rows, Woodbury's identity is cheaper: it is (I - X' (XX' + reg I)^-1 X) /
    # reg.
    half = multiply(by_column, _inverse(by_column, by_row, reg, dtype, n_jobs), n_jobs)[
        :, : by_row.n_rows
    ]
    right = padded_zeros(by_row.n_rows, by_row.n_columns, dtype)
    np.negative(half.T, out=right[:, : by_row.n_columns])
    inverse = multiply(by_column, right, n_jobs)  # padded, as `right` is
    inverse[np.diag_indices(len(inverse))] += 1
    return inverse


def _inverse(
    by_row: SparseRows,
    by_column: SparseRows,
    reg: float,
    dtype: DTypeLike,
    n_jobs: int | None,
) -> np.ndarray:
    n = by_row.n_columns
    rows, n_threads = padded_zeros(n, n, dtype), threads(n_jobs, n**3 / 100)
    cooccurrence.count_lower(
        by_row.indptr,
        by_row.indices,
        by_column.indptr,
        by_column.indices,
        rows,
        n_threads,
    )
    rows[np.diag_indices(n)] += reg
    invert_in_place(rows[:, :n], n_threads)
    return rows


def invert_in_place(matrix: np.ndarray, n_threads: int) -> None:
    """Turn the lower triangle of a positive definite matrix into its whole inverse.

    This is the sweep operator (Gauss-Jordan elimination that keeps the symmetry) by
    blocks. It costs what LAPACK's Cholesky inverse does, but nearly all in products
    over strips that the size alone fixes, which threads can share.
    """
    n = len(matrix)
    strips = [slice(start, min(start + _BLOCK, n)) for start in range(0, n, _BLOCK)]
    whitened = np.empty((n, _BLOCK), matrix.dtype)
    packed_strips: dict[int, np.ndarray] = {}  # of `whitened`, by their first rows

    def whiten(strip: slice, pivot: slice, root: np.ndarray) -> None:
        column = (
            matrix[strip, pivot]
            if strip.start > pivot.start
            else matrix[pivot, strip].T
        )
        whitened[strip, : len(root)] = column @ root.T
        packed_strips[strip.start] = packed(
            whitened[:, : len(root)], np.arange(strip.start, strip.stop), 1
        )[0]

    def eliminate(strip: slice, pivot: slice, root: np.ndarray) -> None:
        rows = np.ascontiguousarray(whitened[strip, : len(root)])
        if strip == pivot:
            matrix[pivot, : pivot.start] = (
                root.T @ whitened[: pivot.start, : len(root)].T
            )
            matrix[pivot, pivot] = -root.T @ root
            return
        for other in strips[: 1 + strip.start // _BLOCK]:
            if other != pivot:
                panels.subtract_products(
                    matrix[strip, other], rows, packed_strips[other.start]
                )
        if strip.start > pivot.start:
            matrix[strip, pivot] = rows @ root

    def finish(strip: slice) -> None:
        # Sweeping every pivot leaves minus the inverse.
        matrix[strip, : strip.stop] *= -1
        matrix[: strip.start, strip] = matrix[strip, : strip.start].T
        matrix[strip, strip] = (
            np.tril(matrix[strip, strip]) + np.tril(matrix[strip, strip], -1).T
        )

    with ThreadPoolExecutor(n_threads) as pool:
        for pivot in strips:
            # Which reads the lower triangle alone.
            lower = np.linalg.cholesky(matrix[pivot, pivot].astype(np.float64))
            root = scipy.linalg.lapack.dtrtri(lower, lower=True)[0].astype(matrix.dtype)
            for step in (whiten, eliminate):
                for task in [
                    pool.submit(step, strip, pivot, root) for strip in reversed(strips)
                ]:
                    task.result()
        list(pool.map(finish, reversed(strips)))
