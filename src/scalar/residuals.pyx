"""What a user's residuals on an item's neighbours say about the item."""
import numpy as np

from cython.parallel cimport prange
from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t, int64_t


def neighbour_sums(
    const int64_t[::1] history_indptr, const int32_t[::1] history_items,
    const float[::1] residuals, const int64_t[::1] neighbour_indptr,
    const int32_t[::1] neighbours, const float[::1] similarities,
    const int32_t[::1] users, const int32_t[::1] items, int n_threads,
):
    """Return an array of (2, 3, pairs): the sums of w r, and then of w.

    They run over the item's neighbours that the user rated, with residual r and
    similarity s. The three weights w are s, s^2 and s^5. Item -1 has no neighbours.
    Each user's pairs should stand together.
    """
    cdef int64_t n = users.shape[0], n_items = neighbour_indptr.shape[0] - 1
    cdef int64_t part, pair, k
    cdef int32_t user
    cdef float residual, weight, squared, fifth
    result = np.zeros((2, 3, n), np.float32)
    cdef float[:, :, ::1] sums = result
    # For each thread, the present user's residual on every item.
    cdef float[:, ::1] by_item = np.full((n_threads, n_items), np.nan, np.float32)
    for part in prange(n_threads, nogil=True, num_threads=n_threads, schedule="static"):
        user = -1
        for pair in range(n * part // n_threads, n * (part + 1) // n_threads):
            if users[pair] != user:
                if user >= 0:
                    for k in range(history_indptr[user], history_indptr[user + 1]):
                        by_item[part, history_items[k]] = NAN
                user = users[pair]
                for k in range(history_indptr[user], history_indptr[user + 1]):
                    by_item[part, history_items[k]] = residuals[k]
            if items[pair] < 0:
                continue
            for k in range(
                neighbour_indptr[items[pair]], neighbour_indptr[items[pair] + 1]
            ):
                residual = by_item[part, neighbours[k]]
                if isnan(residual):
                    continue
                weight = similarities[k]
                squared = weight * weight
                fifth = squared * squared * weight
                sums[0, 0, pair] += weight * residual
                sums[0, 1, pair] += squared * residual
                sums[0, 2, pair] += fifth * residual
                sums[1, 0, pair] += weight
                sums[1, 1, pair] += squared
                sums[1, 2, pair] += fifth
    return result
