# Helpers for every kernel, vectorised or not.
from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "platform.h" nogil:
    int thread_number()
    bint claim(char* flag)  # true for the one thread that sets the flag first
    int lowest_bit(unsigned bits)
    void prefetch(const void* address)


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """The SplitMix64 mixing function. Random numbers drawn as scramble(counter) need no
    state that threads share.
    """
    x += 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline int64_t block_start(
    const int64_t* indptr, int64_t n_rows, int64_t block, int64_t n_blocks
) noexcept nogil:
    """The first row of `block`, when the rows are cut into `n_blocks` runs of about
    equally many entries.
    """
    cdef int64_t low = 0, high = n_rows, middle
    cdef int64_t entry = indptr[0] + (indptr[n_rows] - indptr[0]) * block // n_blocks
    if block >= n_blocks:
        return n_rows
    while low < high:
        middle = (low + high) // 2
        if indptr[middle] < entry:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline const int32_t* index_address(const int32_t[::1] indices) noexcept:
    if indices.shape[0] == 0:
        return NULL
    return &indices[0]


cdef struct Scratch:
    char* memory
    int64_t bytes_each


cdef inline object allocate(Scratch* scratch, int n_threads, int64_t n_bytes):
    """Zeroed memory for each thread, on cache lines of its own. It lasts as long as the
    returned object.
    """
    scratch.bytes_each = (n_bytes + 255) // 128 * 128
    owner = bytearray(n_threads * scratch.bytes_each + 128)
    scratch.memory = <char*>owner
    scratch.memory += -<size_t>scratch.memory % 128
    return owner


cdef inline void* own_scratch(const Scratch* scratch) noexcept nogil:
    return scratch.memory + thread_number() * scratch.bytes_each
