"""Integer ids to positions through a direct table, for ids that lie close together."""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

ctypedef fused integer:
    int32_t
    int64_t


def mark(const integer[:] ids, int64_t lowest, uint8_t[::1] present, int n_threads):
    """Set present[id - lowest] for each id."""
    cdef int64_t k
    for k in prange(ids.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        # Writing every time would pass cache lines from thread to thread.
        if not present[ids[k] - lowest]:
            present[ids[k] - lowest] = 1


def look_up(
    const integer[:] ids, int64_t lowest, const int32_t[::1] table,
    int32_t[::1] positions, int n_threads,
):
    """positions = table[ids - lowest], and -1 for ids that the table does not reach."""
    cdef int64_t k
    cdef uint64_t slot, n_slots = table.shape[0]
    for k in prange(ids.shape[0], nogil=True, num_threads=n_threads, schedule="static"):
        slot = <uint64_t>ids[k] - <uint64_t>lowest
        positions[k] = table[slot] if slot < n_slots else -1
