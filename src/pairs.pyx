"""The fitted form's scores for a list of (user, item) positions."""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from vectors cimport dot, prefetch_row, real

cdef enum:
    AHEAD = 12


cdef struct Side:
    const int32_t* positions
    const real* factors
    const real* biases
    const real* unknown  # the factors of position -1


def score(
    const int32_t[::1] users, const real[:, ::1] user_factors, const real[::1] user_biases,
    const real[::1] unknown_user, const int32_t[::1] items, const real[:, ::1] item_factors,
    const real[::1] item_biases, const real[::1] unknown_item, double offset, double[::1] scores, int n_threads,
):
    """scores = offset + both biases + the product of the factors. Position -1 has no bias and the `unknown` factors."""
    cdef int64_t n = users.shape[0], n_blocks = 8 * n_threads, block, width = user_factors.shape[1]
    if n == 0:
        return 0.0
    cdef Side user = Side(&users[0], &user_factors[0, 0], &user_biases[0], &unknown_user[0])
    cdef Side item = Side(&items[0], &item_factors[0, 0], &item_biases[0], &unknown_item[0])
    cdef double started = perf_counter()
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        score_block(user, item, offset, n * block // n_blocks, n * (block + 1) // n_blocks, width, &scores[0])
    return perf_counter() - started


cdef inline const real* factors_of(const Side* side, int64_t k, int64_t width) noexcept nogil:
    return side.factors + side.positions[k] * width if side.positions[k] >= 0 else side.unknown


cdef inline double bias_of(const Side* side, int64_t k) noexcept nogil:
    return side.biases[side.positions[k]] if side.positions[k] >= 0 else 0


cdef void score_block(
    Side user, Side item, double offset, int64_t first, int64_t last, int64_t width, double* scores
) noexcept nogil:
    cdef int64_t k
    for k in range(first, last):
        if k + AHEAD < last:
            prefetch_row(factors_of(&user, k + AHEAD, width), width)
            prefetch_row(factors_of(&item, k + AHEAD, width), width)
        scores[k] = offset + bias_of(&user, k) + bias_of(&item, k) + dot(
            factors_of(&user, k, width), factors_of(&item, k, width), width
        )
