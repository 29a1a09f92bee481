"""Each user's own ridge regression on items' unit vectors, with the kernel exp(gamma (a
. b - 1)).
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, index_address, own_scratch
from elementary cimport exponential
from normal cimport add_gram, clear_upper, factorize, solve
from vectors cimport (
    LANES, LINE, address, clear, flush_subnormals, four_dots, load, real,
    restore_subnormals, round_up, splat, store, total, vec,
)


def fit(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[::1] ridges, const real[:, ::1] directions, int64_t rank, real gamma,
    real[:, ::1] coefficients, int n_threads,
):
    """Solve (K + diag(ridges)) a = values for each row, none of which is longer than a
    row of `coefficients`.
    """
    cdef int64_t longest = round_up(coefficients.shape[1], LINE), user, first
    cdef Scratch scratch
    _owner = allocate(
        &scratch, n_threads, sizeof(real) * (longest + rank + 2) * (longest + LINE)
    )
    cdef const int32_t* items = index_address(indices)
    cdef const real* targets = address(values)
    cdef const real* diagonal = address(ridges)
    cdef double started = perf_counter()
    for user in prange(
        indptr.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=4,
    ):
        first = indptr[user]
        fit_user(
            indptr[user + 1] - first, items + first, targets + first, diagonal + first,
            &directions[0, 0], directions.shape[1], rank, gamma, &coefficients[user, 0],
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void fit_user(
    int64_t n, const int32_t* items, const real* targets, const real* ridges,
    const real* directions, int64_t width, int64_t rank, real gamma, real* coefficients,
    real* scratch,
) noexcept nogil:
    # An odd number of lines spreads a column over the cache.
    cdef int64_t j, k, step = round_up(n, LINE) | LINE
    cdef real* vector = scratch
    cdef real* inverse_pivots = scratch + step
    cdef real* transposed = scratch + 2 * step
    cdef real* matrix = transposed + rank * step
    cdef real* place
    cdef unsigned mode = flush_subnormals()
    clear(scratch, (rank + 2) * step)
    for j in range(n):
        vector[j] = targets[j]
        for k in range(rank):
            transposed[k * step + j] = directions[items[j] * width + k]
    clear_upper(matrix, n, step)
    add_gram(matrix, transposed, rank, n, step)
    for j in range(n):
        for k in range(j // LANES, (n + LANES - 1) // LANES):
            place = matrix + j * step + k * LANES
            store(place, exponential(gamma * load(place) - gamma))
        clear_tail(matrix + j * step, n)
        matrix[j * step + j] += ridges[j]
    factorize(matrix, inverse_pivots, n, step)
    solve(matrix, inverse_pivots, n, step, vector)
    for j in range(n):
        coefficients[j] = vector[j]
    restore_subnormals(mode)


cdef inline void clear_tail(real* row, int64_t n) noexcept nogil:
    cdef int64_t k
    for k in range(n, round_up(n, LANES)):
        row[k] = 0


def score(
    const int32_t[::1] users, const int32_t[::1] items, const int32_t[::1] lengths,
    const int32_t[:, ::1] supports, const real[:, ::1] coefficients,
    const real[:, ::1] directions, const real[:, ::1] queries, real gamma,
    double[::1] scores, int n_threads,
):
    """For each pair, the sum over the user's support of coefficient x kernel(direction,
    the item's query).
    """
    cdef int64_t k, user
    cdef double started = perf_counter()
    for k in prange(
        users.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=256,
    ):
        user = users[k]
        scores[k] = score_pair(
            lengths[user], &supports[user, 0], &coefficients[user, 0],
            &directions[0, 0], &queries[items[k], 0], queries.shape[1], gamma,
        )
    return perf_counter() - started


cdef double score_pair(
    int64_t n, const int32_t* support, const real* coefficients, const real* directions,
    const real* query, int64_t width, real gamma,
) noexcept nogil:
    """Rows of `support` and `coefficients` are padded with zeros to whole
    cache lines.
    """
    cdef const real* rows[4]
    cdef real dots[LINE]
    cdef vec kernel, sums = splat(0)
    cdef int64_t line, group, j
    for line in range((n + LINE - 1) // LINE):
        for group in range(LINE // 4):
            for j in range(4):
                rows[j] = directions + support[line * LINE + 4 * group + j] * width
            four_dots(query, rows, width, dots + 4 * group)
        for j in range(LINE // LANES):
            kernel = exponential(gamma * load(dots + j * LANES) - gamma)
            sums = sums + load(coefficients + line * LINE + j * LANES) * kernel
    return total(sums)
