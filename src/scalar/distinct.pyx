"""Rows of positions without their repeats."""
from libc.stdint cimport int32_t, int64_t, uint8_t


def drop_repeats(int32_t[:, ::1] rows, int64_t n_positions):
    """Replace by -1 each position that occurred earlier in its row. Positions are from
    -1 to below `n_positions`.
    """
    cdef uint8_t[::1] is_met = bytearray(n_positions + 1)
    cdef int64_t row, k
    cdef int32_t position
    with nogil:
        for row in range(rows.shape[0]):
            for k in range(rows.shape[1]):
                position = rows[row, k]
                rows[row, k] = position | -<int32_t>is_met[position + 1]
                is_met[position + 1] = 1
            for k in range(rows.shape[1]):
                is_met[rows[row, k] + 1] = 0
