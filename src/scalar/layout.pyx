"""Linear-time rearrangements of sparse entries. Every result is the same for any number
of threads.
"""
import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from basics cimport block_start, prefetch, scramble

# Whatever travels with an entry, seen as raw bits.
ctypedef fused payload_t:
    uint32_t
    uint64_t

cdef enum:
    AHEAD = 16


def bucket(
    const int32_t[::1] keys, int64_t n_keys, const int64_t[::1] label_indptr,
    const payload_t[::1] payload, int32_t[::1] labels_out, payload_t[::1] payload_out,
    int n_threads,
):
    """A stable counting sort of (label, payload) by key. Returns where each key's run
    starts.

    An entry's label is its row under `label_indptr`, which makes a transposition. With
    None, it is the entry's place.
    """
    cdef int64_t n = keys.shape[0], k, part, key, place, row, last
    # Each part counts all keys, so many parts only pay where there are many entries a
    # key.
    cdef int n_parts = max(1, min(n_threads, n // (4 * n_keys + 1)))
    cdef bint by_rows = label_indptr is not None
    cdef int64_t[:, ::1] cursor = np.zeros((n_parts, n_keys + 8), np.int64)
    indptr = np.empty(n_keys + 1, np.int64)
    cdef int64_t[::1] starts = indptr

    with nogil:
        for part in prange(n_parts, num_threads=n_parts, schedule="static"):
            for k in range(n * part // n_parts, n * (part + 1) // n_parts):
                cursor[part, keys[k]] += 1
        place = 0
        for key in range(n_keys):
            starts[key] = place
            for part in range(n_parts):
                place, cursor[part, key] = place + cursor[part, key], place
        starts[n_keys] = n
        for part in prange(n_parts, num_threads=n_parts, schedule="static"):
            row = 0
            last = n * (part + 1) // n_parts
            for k in range(n * part // n_parts, last):
                if k + AHEAD < last:
                    place = cursor[part, keys[k + AHEAD]]
                    prefetch(&labels_out[place])
                    prefetch(&payload_out[place])
                place = cursor[part, keys[k]]
                cursor[part, keys[k]] = place + 1
                payload_out[place] = payload[k]
                if by_rows:
                    while label_indptr[row + 1] <= k:
                        row = row + 1
                    labels_out[place] = <int32_t>row
                else:
                    labels_out[place] = <int32_t><uint32_t>k
    return indptr


def in_order(const int32_t[::1] rows, const int32_t[::1] columns):
    """Whether the entries are sorted by row and then by column."""
    cdef int64_t k
    for k in range(1, rows.shape[0]):
        if (
            rows[k] < rows[k - 1]
            or (rows[k] == rows[k - 1] and columns[k] < columns[k - 1])
        ):
            return False
    return True


def draw_entries(
    const int64_t[::1] indptr, const int32_t[::1] indices, int64_t first_row,
    double share, uint64_t seed, uint8_t[::1] drawn, int n_threads,
):
    """Draw each entry with chance `share`, by a hash of its place: any block of rows
    draws the same on its own.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, part, row, k
    cdef uint64_t row_seed, limit = <uint64_t>(share * 9007199254740992.0)  # 2 ** 53
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        for row in range(
            block_start(&indptr[0], n_rows, part, n_threads),
            block_start(&indptr[0], n_rows, part + 1, n_threads),
        ):
            row_seed = scramble(scramble(seed) + <uint64_t>(first_row + row))
            for k in range(indptr[row], indptr[row + 1]):
                drawn[k] = (scramble(row_seed + <uint64_t>indices[k]) >> 11) < limit


cdef inline int64_t count_kept(
    const uint8_t[::1] keep, int64_t start, int64_t end
) noexcept nogil:
    cdef int64_t k, total = 0
    for k in range(start, end):
        total += keep[k]
    return total


def kept_indptr(const int64_t[::1] indptr, const uint8_t[::1] keep, int n_threads):
    """The row pointers once only the entries marked in `keep` are left."""
    result = np.zeros(indptr.shape[0], np.int64)
    cdef int64_t[::1] out = result
    cdef int64_t row
    for row in prange(
        indptr.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="static",
        chunksize=256,
    ):
        out[row + 1] = count_kept(keep, indptr[row], indptr[row + 1])
    return result.cumsum()


def compress(
    const payload_t[::1] source, const uint8_t[::1] keep, payload_t[::1] out,
    int n_threads,
):
    """out = source[keep], with no branch to mispredict on a random mask."""
    cdef int64_t n = keep.shape[0], part, k, place, end
    cdef int64_t[::1] starts = np.zeros(n_threads + 1, np.int64)
    with nogil:
        for part in prange(n_threads, num_threads=n_threads, schedule="static"):
            starts[part + 1] = count_kept(
                keep, n * part // n_threads, n * (part + 1) // n_threads
            )
        for part in range(n_threads):
            starts[part + 1] += starts[part]
        for part in prange(n_threads, num_threads=n_threads, schedule="static"):
            k, place, end = n * part // n_threads, starts[part], starts[part + 1]
            while place < end:
                out[place] = source[k]
                place, k = place + keep[k], k + 1


def gather(
    const payload_t[:] source, const uint32_t[::1] positions, payload_t[::1] out,
    int n_threads,
):
    """out = source[positions], without NumPy's 64-bit copy of the positions."""
    cdef int64_t k, n = positions.shape[0]
    for k in prange(n, nogil=True, num_threads=n_threads, schedule="static"):
        if k + 4 * AHEAD < n:
            prefetch(&source[positions[k + 4 * AHEAD]])
        out[k] = source[positions[k]]


def locate(
    const int64_t[::1] indptr, const int32_t[::1] indices, const int32_t[::1] rows,
    const int32_t[::1] columns,
):
    """Return where each cell stands among sorted entries, or would be inserted, and
    whether it is there.

    A cell in row -1 is not there, and has no place.
    """
    places, found = np.zeros(rows.shape[0], np.int64), np.zeros(rows.shape[0], np.uint8)
    cdef int64_t[::1] place = places
    cdef uint8_t[::1] is_there = found
    cdef int64_t k, low, n, half
    with nogil:
        for k in range(rows.shape[0]):
            if rows[k] < 0:
                continue
            low, n = indptr[rows[k]], indptr[rows[k] + 1] - indptr[rows[k]]
            while n > 0:
                half = n // 2
                low += (n - half) * (indices[low + half] < columns[k])
                n = half
            place[k] = low
            is_there[k] = low < indptr[rows[k] + 1] and indices[low] == columns[k]
    return places, found.view(bool)


def splice(
    const payload_t[::1] source, const int64_t[::1] places, const payload_t[::1] more,
    payload_t[::1] out,
):
    """out = numpy.insert(source, places, more), for ascending places."""
    cdef int64_t k, start = 0, n_more = more.shape[0], end
    with nogil:
        for k in range(n_more + 1):
            end = places[k] if k < n_more else source.shape[0]
            if end > start:
                memcpy(
                    &out[start + k], &source[start], (end - start) * sizeof(payload_t)
                )
            if k < n_more:
                out[end + k] = more[k]
            start = end


def in_columns(
    const int64_t[::1] indptr, const int32_t[::1] indices, const int32_t[::1] columns
):
    """Return (indptr, places) of the entries whose column c has columns[c] >= 0."""
    result = np.zeros(indptr.shape[0], np.int64)
    places = np.empty(indices.shape[0] + 1, np.uint32)
    cdef int64_t[::1] ends = result
    cdef uint32_t[::1] place = places
    cdef int64_t row, k, total = 0
    with nogil:
        for row in range(indptr.shape[0] - 1):
            for k in range(indptr[row], indptr[row + 1]):
                place[total] = <uint32_t>k
                total += columns[indices[k]] >= 0
            ends[row + 1] = total
    return result, places[:total]
