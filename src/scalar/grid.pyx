"""Entries dealt into the cells of a grid of user bands x item bands, and shuffled
within each cell.
"""
import numpy as np

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t

from basics cimport scramble

ctypedef fused payload_t:
    uint32_t
    uint64_t


def deal(
    const int64_t[::1] indptr, const int32_t[::1] indices, const payload_t[::1] payload,
    const uint8_t[::1] keep, const int64_t[::1] first_users,
    const uint8_t[::1] item_bands, int64_t window, uint64_t seed, int32_t[::1] users,
    int32_t[::1] items, payload_t[::1] payload_out, int n_threads,
):
    """Fill the outputs cell by cell with the entries in `keep` (None for all). Returns
    where each cell starts.

    A cell's entries are taken user by user and put in groups of four, of one user where
    possible. The groups are shuffled in runs of `window`, a power of two.
    """
    cdef int64_t n_bands = first_users.shape[0] - 1, band, user, k, place, cell
    cdef bint keep_all = keep is None
    # spaced, so that threads share no cache line.
    counts = np.zeros((n_bands, n_bands + 16), np.int64)
    cdef int64_t[:, ::1] cursor = counts

    for band in prange(n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"):
        for k in range(indptr[first_users[band]], indptr[first_users[band + 1]]):
            cursor[band, item_bands[indices[k]]] += keep_all or keep[k]
    cell_starts = np.concatenate([[0], counts[:, :n_bands].cumsum()])
    counts[:, :n_bands] = cell_starts[:n_bands * n_bands].reshape(n_bands, n_bands)
    cdef const int64_t[::1] starts = cell_starts

    for band in prange(n_bands, nogil=True, num_threads=n_threads, schedule="dynamic"):
        for user in range(first_users[band], first_users[band + 1]):
            for k in range(indptr[user], indptr[user + 1]):
                if keep_all or keep[k]:
                    place = cursor[band, item_bands[indices[k]]]
                    cursor[band, item_bands[indices[k]]] = place + 1
                    users[place] = <int32_t>user
                    items[place] = indices[k]
                    payload_out[place] = payload[k]
        for cell in range(band * n_bands, (band + 1) * n_bands):
            place = starts[cell]
            if place < starts[cell + 1]:
                group_by_user(
                    &users[place], &items[place], &payload_out[place],
                    starts[cell + 1] - place,
                )
                shuffle_groups(
                    &users[place], &items[place], &payload_out[place],
                    (starts[cell + 1] - place) // 4, window, seed + place,
                )
    return cell_starts


cdef inline void swap(
    int32_t* users, int32_t* items, payload_t* payload, int64_t a, int64_t b
) noexcept nogil:
    users[a], users[b] = users[b], users[a]
    items[a], items[b] = items[b], items[a]
    payload[a], payload[b] = payload[b], payload[a]


cdef void group_by_user(
    int32_t* users, int32_t* items, payload_t* payload, int64_t n
) noexcept nogil:
    """From entries sorted by user. Those left over from users' own groups are carried
    along until they are four.
    """
    cdef int64_t j, done = 0, k = 0  # the carried entries lie from `done` to k
    while k < n:
        if k + 4 <= n and users[k] == users[k + 3]:
            for j in range(k - done):
                swap(users, items, payload, done + j, done + j + 4)
            done, k = done + 4, k + 4
        else:
            k += 1
            if k - done == 4:
                done = k


cdef void shuffle_groups(
    int32_t* users, int32_t* items, payload_t* payload, int64_t n_groups,
    int64_t window, uint64_t seed,
) noexcept nogil:
    cdef int64_t group, other, j
    for group in range(n_groups):
        other = (
            group
            - (((scramble(seed + group) >> 32) * ((group & (window - 1)) + 1)) >> 32)
        )
        for j in range(4):
            swap(users, items, payload, 4 * group + j, 4 * other + j)
