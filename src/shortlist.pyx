"""Work on a row of candidate items for each user, in which -1 is an empty place."""
from time import perf_counter

from cython.parallel cimport prange
from libc.math cimport fabs
from libc.stdint cimport int32_t, int64_t

from basics cimport index_address
from vectors cimport (
    LANES, LINE, address, dot, four_dots, greater, load, prefetch_row, real, root,
    round_up, splat, total, vec,
)

cdef enum:
    AHEAD = 6
    SAMPLED = 64  # items of a history


cdef struct Items:
    const real* factors
    const real* inverse_lengths
    int64_t width


def dots(
    const real[:, :, ::1] queries, const real[:, ::1] factors,
    const int32_t[:, ::1] candidates, real[:, :, ::1] products, int n_threads,
):
    """products[k, u, c] = queries[k, u] . factors[candidates[u, c]], or 0 for an empty
    place. Rows are padded.
    """
    cdef int64_t n = candidates.shape[1], width = factors.shape[1], user, c, k
    cdef double started = perf_counter()
    for user in prange(
        candidates.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        for c in range(n):
            if c + AHEAD < n and candidates[user, c + AHEAD] >= 0:
                prefetch_row(&factors[candidates[user, c + AHEAD], 0], width)
            for k in range(queries.shape[0]):
                products[k, user, c] = (
                    dot(&queries[k, user, 0], &factors[candidates[user, c], 0], width)
                    if candidates[user, c] >= 0 else 0
                )
    return perf_counter() - started


def closeness(
    const real[:, ::1] queries, const real[:, ::1] factors,
    const real[::1] inverse_lengths, const int64_t[::1] indptr,
    const int32_t[::1] indices, const real[::1] gains, const int32_t[:, ::1] candidates,
    real[:, :, ::1] signals, int n_threads,
):
    """Three signals of each candidate, which are 0 for an empty place.

    With c the positive cosines of its factors with those of the user's items, and g
    their gains, they are the sums of g c^2 and of g c^8, and the product of its factors
    with the user's query. Of a long history, the sums are estimated from SAMPLED evenly
    spaced items.
    """
    cdef int64_t n = candidates.shape[1], user
    cdef Items items = Items(&factors[0, 0], &inverse_lengths[0], factors.shape[1])
    cdef const int32_t* histories = index_address(indices)
    cdef const real* weights = address(gains)
    cdef double started = perf_counter()
    for user in prange(
        candidates.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=16,
    ):
        compare(
            items, &queries[user, 0], histories + indptr[user], weights + indptr[user],
            indptr[user + 1] - indptr[user], &candidates[user, 0], n,
            &signals[0, user, 0], candidates.shape[0] * n,
        )
    return perf_counter() - started


cdef void compare(
    Items items, const real* query, const int32_t* history, const real* gains,
    int64_t length, const int32_t* candidates, int64_t n, real* out, int64_t out_step,
) noexcept nogil:
    cdef const real* rows[SAMPLED]
    cdef real scales[SAMPLED]
    cdef real weights[SAMPLED]
    cdef real cosines[SAMPLED]
    cdef int64_t n_taken = min(length, <int64_t>SAMPLED), c, k, place
    cdef const real* row
    cdef vec square, wide, narrow
    for k in range(round_up(n_taken, LINE)):
        rows[k], scales[k], weights[k], cosines[k] = items.factors, 0, 0, 0
    for k in range(n_taken):
        place = k * length // n_taken
        rows[k] = items.factors + history[place] * items.width
        scales[k] = items.inverse_lengths[history[place]]
        weights[k] = gains[place] * length / n_taken
    for c in range(n):
        if c + AHEAD < n and candidates[c + AHEAD] >= 0:
            prefetch_row(
                items.factors + candidates[c + AHEAD] * items.width, items.width
            )
        if candidates[c] < 0:
            out[c] = out[out_step + c] = out[2 * out_step + c] = 0
            continue
        row = items.factors + candidates[c] * items.width
        wide = splat(0)
        narrow = splat(0)
        for k in range((n_taken + 3) // 4):
            four_dots(row, rows + 4 * k, items.width, cosines + 4 * k)
        for k in range((n_taken + LANES - 1) // LANES):
            square = (
                load(cosines + k * LANES)
                * load(scales + k * LANES)
                * items.inverse_lengths[candidates[c]]
            )
            # Whose powers stay clear of the subnormal numbers.
            square = greater(square, splat(1e-4))
            square = square * square
            wide = wide + load(weights + k * LANES) * square
            square = square * square
            narrow = narrow + load(weights + k * LANES) * (square * square)
        out[c] = total(wide)
        out[out_step + c] = total(narrow)
        out[2 * out_step + c] = dot(query, row, items.width)


def rescale(
    real[:, :, ::1] signals, real[:, ::1] scales, bint find_scales, int n_threads
):
    """Replace each signal s by sqrt(max(s, 0) / scale), where `scales` has a row for
    each user.

    With `find_scales` it is first filled: with the root mean square of each signal's
    values that are not zero.
    """
    cdef int64_t n = signals.shape[2], user, k
    cdef double started = perf_counter()
    for user in prange(
        signals.shape[1], nogil=True, num_threads=n_threads, schedule="static"
    ):
        for k in range(signals.shape[0]):
            if find_scales:
                scales[user, k] = typical_size(&signals[k, user, 0], n)
            take_roots(
                &signals[k, user, 0], n,
                1 / scales[user, k] if scales[user, k] > 0 else 0,
            )
    return perf_counter() - started


cdef real typical_size(const real* values, int64_t n) noexcept nogil:
    cdef double squares[8]  # several sums, which the compiler can keep in one vector
    cdef int64_t k, lane, count = 0
    for lane in range(8):
        squares[lane] = 0
    for k in range(n // 8):
        for lane in range(8):
            squares[lane] += <double>values[8 * k + lane] * values[8 * k + lane]
    for k in range(n // 8 * 8, n):
        squares[0] += <double>values[k] * values[k]
    for lane in range(1, 8):
        squares[0] += squares[lane]
    for k in range(n):
        count += values[k] != 0
    return root(<real>(squares[0] / max(count, 1)))


cdef inline void take_roots(real* values, int64_t n, real multiple) noexcept nogil:
    cdef int64_t k
    multiple /= 2
    for k in range(n):
        values[k] = root((values[k] + <real>fabs(values[k])) * multiple)
