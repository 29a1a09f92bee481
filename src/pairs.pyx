"""Scores for a list of (user, item) positions: those of biases and factors, and
NeuralSVD's correction of them.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from vectors cimport LANES, dot, greater, load, prefetch_row, real, splat, total, vec

cdef enum:
    AHEAD = 12


cdef struct Side:
    const int32_t* positions
    const real* factors
    const real* biases
    const real* unknown  # the factors of position -1


def score(
    const int32_t[::1] users, const real[:, ::1] user_factors,
    const real[::1] user_biases, const real[::1] unknown_user, const int32_t[::1] items,
    const real[:, ::1] item_factors, const real[::1] item_biases,
    const real[::1] unknown_item, double offset, double[::1] scores, int n_threads,
):
    """scores = offset + both biases + the product of the factors. Position -1 has no
    bias and the `unknown` factors.
    """
    cdef int64_t n = users.shape[0]
    cdef int64_t n_blocks = 8 * n_threads
    cdef int64_t block
    cdef int64_t width = user_factors.shape[1]
    if n == 0:
        return 0.0
    cdef Side user = Side(
        &users[0], &user_factors[0, 0], &user_biases[0], &unknown_user[0]
    )
    cdef Side item = Side(
        &items[0], &item_factors[0, 0], &item_biases[0], &unknown_item[0]
    )
    cdef double started = perf_counter()
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        score_block(
            user, item, offset, n * block // n_blocks, n * (block + 1) // n_blocks,
            width, &scores[0],
        )
    return perf_counter() - started


cdef inline const real* factors_of(
    const Side* side, int64_t k, int64_t width
) noexcept nogil:
    return (
        side.factors + side.positions[k] * width
        if side.positions[k] >= 0
        else side.unknown
    )


cdef inline double bias_of(const Side* side, int64_t k) noexcept nogil:
    return side.biases[side.positions[k]] if side.positions[k] >= 0 else 0


cdef void score_block(
    Side user, Side item, double offset, int64_t first, int64_t last, int64_t width,
    double* scores,
) noexcept nogil:
    cdef int64_t k
    for k in range(first, last):
        if k + AHEAD < last:
            prefetch_row(factors_of(&user, k + AHEAD, width), width)
            prefetch_row(factors_of(&item, k + AHEAD, width), width)
        scores[k] = offset + bias_of(&user, k) + bias_of(&item, k) + dot(
            factors_of(&user, k, width), factors_of(&item, k, width), width
        )


def add_network(
    const real[:, ::1] of_users, const real[:, ::1] of_items, const real[:, ::1] layers,
    const int32_t[:, :] users, const int32_t[:, :] items, double offset, double unit,
    double bias, double[:, ::1] scores, int n_threads,
):
    """Add `unit` times the output of a one-layer perceptron to each score. `users` and
    `items` have the same shape.

    Its hidden units are relu(the user's row + the item's row + layers[0] (score -
    offset) / unit), and its output is their product with layers[1], plus `bias`. All
    rows are padded.
    """
    cdef int64_t row, column, k, width = layers.shape[1]
    cdef const real* user
    cdef const real* item
    cdef vec standard, hidden, sums
    cdef double started = perf_counter()
    for row in prange(
        scores.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        for column in range(scores.shape[1]):
            user = &of_users[users[row, column], 0]
            item = &of_items[items[row, column], 0]
            standard = splat(<real>((scores[row, column] - offset) / unit))
            sums = splat(0)
            for k in range(width // LANES):
                hidden = (
                    standard * load(&layers[0, k * LANES])
                    + load(user + k * LANES)
                    + load(item + k * LANES)
                )
                sums = sums + greater(hidden, splat(0)) * load(&layers[1, k * LANES])
            scores[row, column] += unit * (total(sums) + bias)
    return perf_counter() - started
