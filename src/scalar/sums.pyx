"""Passes over a sparse matrix's entries that are worked out in float64, whatever the entries' precision."""
import numpy as np

from cython cimport floating
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport block_start

ctypedef fused other_floating:
    float
    double


def standardize(const floating[::1] values, double offset, double scale, other_floating[::1] out):
    cdef int64_t k
    with nogil:
        for k in range(values.shape[0]):
            out[k] = <other_floating>((values[k] - offset) * scale)


def row_sums(
    const int64_t[::1] indptr, const int32_t[::1] indices, const floating[::1] entries, const double[::1] vector,
    int n_threads,
):
    """matrix @ vector. With no `entries` (an empty array), the matrix holds ones."""
    cdef int64_t n_rows = indptr.shape[0] - 1, n_blocks = 8 * n_threads, block, row, k
    cdef bint ones = entries.shape[0] == 0
    cdef double total
    result = np.empty(n_rows)
    cdef double[::1] out = result
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        for row in range(
            block_start(&indptr[0], n_rows, block, n_blocks), block_start(&indptr[0], n_rows, block + 1, n_blocks)
        ):
            total = 0
            for k in range(indptr[row], indptr[row + 1]):
                total = total + (vector[indices[k]] if ones else entries[k] * vector[indices[k]])
            out[row] = total
    return result


def column_sums(
    const int64_t[::1] indptr, const int32_t[::1] indices, const floating[::1] entries, const double[::1] vector,
    int64_t n_columns, int n_threads,
):
    """vector @ matrix, as in `row_sums`. The blocks are fixed by the data, so threads do not change the rounding."""
    cdef int64_t n_rows = indptr.shape[0] - 1, block, row, k
    cdef int64_t n_blocks = max(1, min(8, indices.shape[0] // (16 * n_columns + 16)))
    cdef bint ones = entries.shape[0] == 0
    cdef double value
    result = np.zeros((n_blocks, n_columns + 16))
    cdef double[:, ::1] out = result
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        for row in range(
            block_start(&indptr[0], n_rows, block, n_blocks), block_start(&indptr[0], n_rows, block + 1, n_blocks)
        ):
            value = vector[row]
            for k in range(indptr[row], indptr[row + 1]):
                out[block, indices[k]] += value if ones else entries[k] * value
    return result[0, :n_columns] if n_blocks == 1 else result[:, :n_columns].sum(axis=0)
