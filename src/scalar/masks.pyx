"""Sets of cells, as masks that hold one bit a cell, 32 to a word."""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint32_t

from basics cimport index_address, lowest_bit


def overwrite(
    uint32_t[:, ::1] mask, const int64_t[::1] indptr, const int32_t[::1] indices,
    bint value, int n_threads,
):
    """Set or clear the bits of a sparse pattern."""
    cdef int64_t row, k
    cdef const int32_t* columns = index_address(indices)
    cdef uint32_t bit
    for row in prange(
        mask.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=64,
    ):
        for k in range(indptr[row], indptr[row + 1]):
            bit = <uint32_t>1 << (columns[k] & 31)
            mask[row, columns[k] >> 5] = (
                (mask[row, columns[k] >> 5] & ~bit) | (bit if value else 0)
            )


def list_marked(
    const uint32_t[:, ::1] mask, const int64_t[::1] indptr, int32_t[::1] indices,
    int n_threads,
):
    """Write each row's marked columns at its place in `indices`."""
    cdef int64_t row, place, k
    cdef uint32_t word
    for row in prange(
        mask.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        k = indptr[row]
        for place in range(mask.shape[1]):
            word = mask[row, place]
            while word:
                indices[k] = 32 * place + lowest_bit(word)
                k = k + 1
                word = word & (word - 1)
