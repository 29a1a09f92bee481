"""Passes over a sparse matrix's entries that are worked out in float64, whatever the
entries' precision.
"""
import numpy as np

from cython cimport floating
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport block_start

ctypedef fused other_floating:
    float
    double

cdef enum:
    # Entries whose sum is taken on one thread, so that the rounding is the same for any
    # number of them.
    PIECE = 4096


def standardize(
    const floating[::1] values, double offset, double scale, other_floating[::1] out,
    int n_threads,
):
    cdef int64_t k
    for k in prange(
        values.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        out[k] = <other_floating>((values[k] - offset) * scale)


def moments(
    const floating[::1] values, const other_floating[::1] weights, double centre,
    double unit, int n_threads,
):
    """The sums of w, w d and w d^2, where d = value / unit - centre. With no `weights`
    (an empty array), w is 1.
    """
    cdef int64_t n = values.shape[0], n_pieces = (n + PIECE - 1) // PIECE, piece, k
    cdef double weight, deviation, total, first, second
    result = np.empty((n_pieces, 3))
    cdef double[:, ::1] out = result
    for piece in prange(n_pieces, nogil=True, num_threads=n_threads, schedule="static"):
        total = first = second = 0
        for k in range(piece * PIECE, min((piece + 1) * PIECE, n)):
            weight = weights[k] if weights.shape[0] else 1
            deviation = values[k] / unit - centre
            total = total + weight
            first = first + weight * deviation
            second = second + weight * deviation * deviation
        out[piece, 0], out[piece, 1], out[piece, 2] = total, first, second
    return result.sum(axis=0)


def shift_and_scale(
    const int64_t[::1] indptr, const int32_t[::1] indices, const floating[::1] entries,
    const double[:, ::1] of_rows, const double[:, ::1] of_columns, floating[::1] out,
    int n_threads,
):
    """Each row and column has a (shift, scale). An entry, or 1 if there are none, loses
    both and is scaled by both.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, part, row, k
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        for row in range(
            block_start(&indptr[0], n_rows, part, n_threads),
            block_start(&indptr[0], n_rows, part + 1, n_threads),
        ):
            for k in range(indptr[row], indptr[row + 1]):
                out[k] = <floating>(
                    (
                        (entries[k] if entries.shape[0] else 1)
                        - (of_rows[row, 0] + of_columns[indices[k], 0])
                    )
                    * (of_rows[row, 1] * of_columns[indices[k], 1])
                )


def row_sums(
    const int64_t[::1] indptr, const int32_t[::1] indices, const floating[::1] entries,
    const double[::1] vector, int n_threads,
):
    """matrix @ vector. With no `entries` (an empty array), the matrix holds ones."""
    cdef int64_t n_rows = indptr.shape[0] - 1, n_blocks = 8 * n_threads, block, row, k
    cdef bint ones = entries.shape[0] == 0
    cdef double total, other
    result = np.empty(n_rows)
    cdef double[::1] out = result
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        for row in range(
            block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks),
        ):
            total = other = 0
            # Two sums take turns, so that neither waits for its last.
            for k in range(indptr[row], indptr[row + 1]):
                total, other = (
                    other,
                    total
                    + (vector[indices[k]] if ones else entries[k] * vector[indices[k]]),
                )
            out[row] = total + other
    return result


def column_sums(
    const int64_t[::1] indptr, const int32_t[::1] indices, const floating[::1] entries,
    const double[::1] vector, int64_t n_columns, int n_threads,
):
    """vector @ matrix, as in `row_sums`. The blocks are fixed by the data, so threads
    do not change the rounding.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, block, row, k
    cdef int64_t n_blocks = max(1, min(32, indices.shape[0] // (32 * n_columns + 32)))
    cdef bint ones = entries.shape[0] == 0
    cdef double value
    result = np.zeros((n_blocks, n_columns + 16))
    cdef double[:, ::1] out = result
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        for row in range(
            block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks),
        ):
            value = vector[row]
            for k in range(indptr[row], indptr[row + 1]):
                out[block, indices[k]] += value if ones else entries[k] * value
    return result[0, :n_columns] if n_blocks == 1 else result[:, :n_columns].sum(axis=0)
