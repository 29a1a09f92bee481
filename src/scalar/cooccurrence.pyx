"""The Gram matrix of a sparse 0/1 matrix, held dense."""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

ctypedef fused count:
    float
    double


def count_lower(
    const int64_t[::1] indptr, const int32_t[::1] indices,
    const int64_t[::1] column_indptr, const int32_t[::1] column_indices,
    count[:, :] gram, int n_threads,
):
    """Add to gram[a, b], for b <= a, the number of rows that hold both columns. The
    matrix is given both ways.
    """
    cdef int64_t a, k, p, row
    cdef count* counts
    for a in prange(
        gram.shape[0] - 1, -1, -1, nogil=True, num_threads=n_threads,
        schedule="dynamic", chunksize=4,
    ):
        counts = &gram[a, 0]
        for k in range(column_indptr[a], column_indptr[a + 1]):
            row = column_indices[k]
            p = indptr[row]
            while indices[p] < a:  # the row holds a itself, which ends this
                counts[indices[p]] += 1
                p = p + 1
        counts[a] += column_indptr[a + 1] - column_indptr[a]
