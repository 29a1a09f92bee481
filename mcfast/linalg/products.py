"""Threaded products of sparse entries with dense blocks, and residuals of a low-rank
matrix on the entries.
"""

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import products, threads
from mcfast._kernels.padding import LINE_BYTES, aligned_rows, padded
from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import SparseRows

Biases = tuple[np.ndarray, np.ndarray]  # of the rows and of the columns


def empty_rows(n_rows: int, width: int, dtype: DTypeLike) -> np.ndarray:
    """Uninitialised rows that start on a cache line, for a kernel or a matrix product
    to fill.
    """
    return aligned_rows(np.empty, n_rows, width, dtype)


def as_padded(block: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The block in the kernels' layout, copied only if it is not."""
    row_bytes = block.shape[1] * block.itemsize
    whole_lines = (
        row_bytes > 0 and row_bytes % LINE_BYTES == 0 and block.flags.c_contiguous
    )
    ready = whole_lines and block.dtype == dtype and block.ctypes.data % LINE_BYTES == 0
    return block if ready else padded(block, dtype)


@blockwise(np.concatenate)
def multiply(
    entries: SparseRows, block: np.ndarray, n_jobs: int | None = -1
) -> np.ndarray:
    """entries @ block, in the entries' precision. The block is a vector or a matrix of
    any width.
    """
    dtype = entries.values.dtype
    if len(block) != entries.n_columns:
        raise ValueError(
            f"cannot multiply a matrix of shape {entries.shape} by one of shape "
            f"{block.shape}"
        )
    if block.ndim == 1:
        return entries.row_sums(
            entries.values, np.ascontiguousarray(block, np.float64), n_jobs
        ).astype(dtype)
    right = as_padded(block, dtype)
    product = empty_rows(entries.n_rows, right.shape[1], dtype)
    n_threads = threads(n_jobs, len(entries) * right.shape[1] / 2)
    products.multiply(
        entries.indptr, entries.indices, entries.values, right, product, n_threads
    )
    return product[:, : block.shape[1]]


def residuals(
    entries: SparseRows,
    left: np.ndarray,
    right: np.ndarray,
    n_jobs: int | None = -1,
    biases: Biases | None = None,
) -> tuple[np.ndarray, float]:
    """Return (E, the weighted sum of squared differences), where E = weights * (values
    - biases - left @ right').
    """
    out = np.empty_like(entries.values)
    return out, _residual_pass(entries, left, right, biases, out, False, n_jobs)[1]


def scores(
    cells: SparseRows, left: np.ndarray, right: np.ndarray, n_jobs: int | None = -1
) -> np.ndarray:
    """left @ right' at these cells."""
    zeros = SparseRows(
        cells.indptr, cells.indices, np.zeros_like(cells.values), cells.n_columns
    )
    out = residuals(zeros, left, right, n_jobs)[0]
    return np.negative(out, out=out)


def residual_product(
    entries: SparseRows,
    left: np.ndarray,
    right: np.ndarray,
    n_jobs: int | None = -1,
    out: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """As `residuals`, but return E @ right in E's place. E itself goes to `out`, if
    that is given.
    """
    product, squares = _residual_pass(entries, left, right, None, out, True, n_jobs)
    return product[:, : right.shape[1]], squares


def _residual_pass(
    entries: SparseRows,
    left: np.ndarray,
    right: np.ndarray,
    biases: Biases | None,
    out: np.ndarray | None,
    fused: bool,
    n_jobs: int | None,
) -> tuple[np.ndarray, float]:
    if (len(left), len(right)) != entries.shape or left.shape[1] != right.shape[1]:
        raise ValueError(
            f"factors of shapes {left.shape} and {right.shape} do not suit a matrix "
            f"of {entries.shape}"
        )
    dtype = entries.values.dtype
    left, right = as_padded(left, dtype), as_padded(right, dtype)
    product, squares = (
        empty_rows(len(left) * fused, right.shape[1], dtype),
        np.empty(len(left)),
    )
    row_biases, column_biases = biases or (None, None)
    products.residuals(
        entries.indptr,
        entries.indices,
        entries.values,
        entries.weights,
        left,
        right,
        row_biases,
        column_biases,
        out,
        product if fused else None,
        squares,
        threads(n_jobs, len(entries) * right.shape[1]),
    )
    return product, float(squares.sum())
