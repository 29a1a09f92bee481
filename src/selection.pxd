# The largest few of many scores. A score and its column are packed into one integer
# key, so that partitioning needs no branches. Keys order by the score as a float32,
# which must be positive, and then the smaller column first.
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef inline uint64_t key_of(float score, int32_t column) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &score, 4)
    return <uint64_t>bits << 32 | <uint32_t>~column


cdef inline float score_of(uint64_t key) noexcept nogil:
    cdef uint32_t bits = key >> 32
    cdef float score
    memcpy(&score, &bits, 4)
    return score


cdef inline int32_t column_of(uint64_t key) noexcept nogil:
    return ~<int32_t>key


cdef inline int64_t partition(uint64_t* keys, int64_t n) noexcept nogil:
    """Put the keys above a pivot before it and the others after it, and return its
    place. The keys must differ.
    """
    cdef int64_t a = n // 4, b = n // 2, c = n - 1 - n // 4, k, place = 0
    cdef int64_t median = b if (keys[a] < keys[b]) == (keys[b] < keys[c]) else (
        a if (keys[b] < keys[a]) == (keys[a] < keys[c]) else c
    )
    cdef uint64_t pivot = keys[median], key
    keys[median] = keys[n - 1]
    for k in range(n - 1):
        key = keys[k]
        keys[k] = keys[place]
        keys[place] = key
        place += key > pivot
    keys[n - 1] = keys[place]
    keys[place] = pivot
    return place


cdef inline void select_largest(
    uint64_t* keys, int64_t n, int64_t wanted
) noexcept nogil:
    """Quickselect: move the `wanted` largest keys to the front, with the least of them
    last.
    """
    cdef int64_t place
    while n > 1:
        place = partition(keys, n)
        if place == wanted - 1:
            return
        if place >= wanted:
            n = place
        else:
            keys += place + 1
            n -= place + 1
            wanted -= place + 1


cdef inline void sort_descending(uint64_t* keys, int64_t n) noexcept nogil:
    """Quicksort, down to runs that are short enough to sort by counting the larger
    keys.
    """
    cdef uint64_t* starts[64]
    cdef int64_t lengths[64]
    cdef uint64_t run[16]
    cdef int64_t n_waiting = 0, place, k, other
    while True:
        while n > 16:  # the longer side waits, which keeps the stack logarithmic
            place = partition(keys, n)
            if 2 * place > n:
                starts[n_waiting], lengths[n_waiting] = keys, place
                keys, n = keys + place + 1, n - place - 1
            else:
                starts[n_waiting], lengths[n_waiting] = keys + place + 1, n - place - 1
                n = place
            n_waiting += 1
        for k in range(16):
            run[k] = keys[k] if k < n else 0
        for k in range(n):
            place = 0
            for other in range(16):
                place += <int64_t>run[other] > <int64_t>run[k]
            keys[place] = run[k]
        if n_waiting == 0:
            return
        n_waiting -= 1
        keys, n = starts[n_waiting], lengths[n_waiting]
