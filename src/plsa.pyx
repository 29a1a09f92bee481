"""One pass of EM for the two aspect models. The E step feeds the M step directly, so no
posterior is ever stored.

Users are updated in place. The items' statistics are added up apart for each block of
users, and since the caller fixes the blocks, they do not depend on the threads.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from basics cimport Scratch, allocate, block_start, index_address, own_scratch
from elementary cimport exponential, logarithm
from vectors cimport (
    LANES, LINE, add_four, add_multiple, address, clear, flush_subnormals, four_dots,
    four_totals, greater, load, prefetch_row, real, restore_subnormals, round_up, splat,
    store, total, vec,
)

cdef enum:
    RUN = 256  # entries whose logarithms are taken together
    AHEAD = 16
    GROUP = 16  # ratings that go through the Gaussian E step together


cdef struct Job:
    const int64_t* indptr
    const int32_t* indices
    const real* values
    const real* weights  # or NULL
    int64_t n_entries
    real* users
    const real* items
    int64_t width
    bint gaussian
    bint update_users


def step(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[::1] weights, bint gaussian, real[:, ::1] users,
    const real[:, ::1] items, bint update_users, real[:, :, ::1] item_sums,
    double[::1] log_likelihoods, int n_threads,
):
    """Each entry's posterior V is proportional to its user's row times its density
    under each class.

    For counts, an item's row is that density and `values` weigh the entries;
    `item_sums` gets sum value V / density. If `gaussian`, an item has three rows (mean,
    h, g), the density is exp(g - h (value - mean)^2), and its three rows of `item_sums`
    get the sums of weight V times 1, value - mean and its square.

    With `update_users`, a user's row becomes the weighted sum of V. `item_sums` (or
    None) and `log_likelihoods` have an element for each block.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1
    cdef int64_t n_blocks = log_likelihoods.shape[0]
    cdef int64_t block
    cdef Job job = Job(
        &indptr[0], index_address(indices), address(values), address(weights),
        indices.shape[0], &users[0, 0], &items[0, 0], users.shape[1], gaussian,
        update_users,
    )
    cdef real* sums = NULL
    cdef int64_t n_sums = 0
    if item_sums is not None:
        sums, n_sums = &item_sums[0, 0, 0], item_sums.shape[1] * item_sums.shape[2]
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, (1 + GROUP) * sizeof(real) * job.width)
    cdef double started = perf_counter()
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        log_likelihoods[block] = step_block(
            job, block_start(job.indptr, n_rows, block, n_blocks),
            block_start(job.indptr, n_rows, block + 1, n_blocks), sums + block * n_sums,
            n_sums, <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef double step_block(
    Job job, int64_t first, int64_t last, real* item_sums, int64_t n_sums, real* scratch
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef double log_likelihood = 0
    cdef int64_t user
    if n_sums:
        memset(item_sums, 0, n_sums * sizeof(real))
    for user in range(first, last):
        if job.gaussian and job.width == LINE:
            log_likelihood += visit_user(
                &job, user, item_sums, scratch, scratch + LINE, LINE
            )
        elif job.gaussian:
            log_likelihood += visit_user(
                &job, user, item_sums, scratch, scratch + job.width, job.width
            )
        elif job.width == LINE:
            log_likelihood += visit_user(&job, user, item_sums, scratch, NULL, LINE)
        elif job.width == 2 * LINE:
            log_likelihood += visit_user(&job, user, item_sums, scratch, NULL, 2 * LINE)
        else:
            log_likelihood += visit_user(
                &job, user, item_sums, scratch, NULL, job.width
            )
    restore_subnormals(mode)
    return log_likelihood


cdef inline double visit_user(
    const Job* job, int64_t user, real* item_sums, real* own_sums, real* densities,
    int64_t width,
) noexcept nogil:
    """`densities` is scratch for the Gaussian model, and NULL for counts."""
    cdef real* x = job.users + user * width
    cdef int64_t first = job.indptr[user], end = job.indptr[user + 1], n, j
    cdef const real* weights = job.values if densities == NULL else job.weights
    cdef real chances[RUN]
    cdef double log_likelihood = 0
    clear(own_sums, width)
    while first < end:
        n = min(<int64_t>RUN, end - first)
        if densities == NULL:
            for j in range(n // 4):
                add_counts(
                    job, first + 4 * j, 4, x, item_sums, own_sums, chances + 4 * j,
                    width,
                )
            if n % 4:
                add_counts(
                    job, first + n - n % 4, n % 4, x, item_sums, own_sums,
                    chances + n - n % 4, width,
                )
        else:
            for j in range((n + GROUP - 1) // GROUP):
                add_ratings(
                    job, first + j * GROUP, min(<int64_t>GROUP, n - j * GROUP), x,
                    item_sums, own_sums, densities, chances + j * GROUP, width,
                )
        log_likelihood += sum_of_logarithms(
            chances, weights if weights == NULL else weights + first, n
        )
        first += n
    if job.update_users:
        for j in range(width // LANES):
            store(x + j * LANES, load(x + j * LANES) * load(own_sums + j * LANES))
    return log_likelihood


cdef inline real sum_of_logarithms(
    real* chances, const real* weights, int64_t n
) noexcept nogil:
    """`chances` has room up to a whole number of vectors."""
    cdef real last_weights[LINE]
    cdef vec logs, sums = splat(0)
    cdef int64_t v, j, whole = n // LANES * LANES
    for j in range(LANES):
        last_weights[j] = (
            weights[whole + j] if weights != NULL and whole + j < n else <real>0
        )
    for j in range(n, round_up(n, LANES)):
        chances[j] = 1
    for v in range(round_up(n, LANES) // LANES):
        logs = logarithm(greater(load(chances + v * LANES), splat(<real>1e-30)))
        if weights != NULL:
            logs = (
                logs * load(weights + v * LANES if v * LANES < whole else last_weights)
            )
        sums = sums + logs
    return total(sums)


cdef inline void add_counts(
    const Job* job, int64_t k, int64_t n, const real* x, real* item_sums,
    real* own_sums, real* chances, int64_t width,
) noexcept nogil:
    """Up to four entries from the k-th on."""
    cdef const real* rows[4]
    cdef int64_t starts[4]
    cdef real shares[4]
    cdef int64_t j
    for j in range(4):
        starts[j] = job.indices[k + min(j, n - 1)] * width
        rows[j] = job.items + starts[j]
        shares[j] = job.values[k + j] if j < n else <real>0
    if k + AHEAD + 4 <= job.n_entries:
        for j in range(4):
            prefetch_row(job.items + job.indices[k + AHEAD + j] * width, width)
            if item_sums != NULL:
                prefetch_row(item_sums + job.indices[k + AHEAD + j] * width, width)
    four_dots(x, rows, width, chances)
    for j in range(4):
        shares[j] /= chances[j] + <real>1e-30
    add_four(own_sums, shares, rows, width)
    if item_sums != NULL:
        for j in range(n):
            add_multiple(item_sums + starts[j], shares[j], x, width)


cdef inline void add_ratings(
    const Job* job, int64_t k, int64_t n, const real* x, real* item_sums,
    real* own_sums, real* densities, real* chances, int64_t width,
) noexcept nogil:
    """Up to GROUP ratings from the k-th on. `chances` gets each one's density under the
    user's mixture.

    Each stage is a loop of its own, whose turns need not wait for each other.
    """
    cdef const int32_t* items = job.indices + k
    cdef const real* values = job.values + k
    cdef const real* item
    cdef real* sums
    cdef real shares[GROUP]
    cdef vec mixtures[GROUP]
    cdef vec gap, part, mixture, own
    cdef int64_t j, v, at
    cdef bint looks_ahead = k + n + GROUP <= job.n_entries
    for j in range(n):
        if looks_ahead:
            prefetch_row(job.items + 3 * width * items[j + GROUP], 3 * width)
        if item_sums != NULL:
            prefetch_row(item_sums + 3 * width * items[j], 3 * width)
        item, mixture = job.items + 3 * width * items[j], splat(0)
        for v in range(width // LANES):
            at = v * LANES
            gap = values[j] - load(item + at)
            # Beyond eleven deviations all classes count as equally unlikely, and none
            # underflows.
            part = exponential(
                greater(
                    load(item + 2 * width + at) - load(item + width + at) * gap * gap,
                    splat(-60),
                )
            )
            store(densities + j * width + at, part)
            mixture = mixture + load(x + at) * part
        mixtures[j] = mixture
    for j in range(n, round_up(n, 4)):
        mixtures[j] = splat(0)
    for j in range(0, n, 4):
        four_totals(
            mixtures[j], mixtures[j + 1], mixtures[j + 2], mixtures[j + 3], chances + j
        )
    for j in range(n):
        shares[j] = (
            (<real>1 if job.weights == NULL else job.weights[k + j]) / chances[j]
            if chances[j] > 0
            else <real>0
        )
    for v in range(width // LANES):
        own = load(own_sums + v * LANES)
        for j in range(n):
            own = own + shares[j] * load(densities + j * width + v * LANES)
        store(own_sums + v * LANES, own)
    if item_sums == NULL:
        return
    for j in range(n):
        item, sums = job.items + 3 * width * items[j], item_sums + 3 * width * items[j]
        for v in range(width // LANES):
            at = v * LANES
            gap = values[j] - load(item + at)
            part = shares[j] * load(densities + j * width + at) * load(x + at)
            store(sums + at, load(sums + at) + part)
            store(sums + width + at, load(sums + width + at) + part * gap)
            store(sums + 2 * width + at, load(sums + 2 * width + at) + part * gap * gap)
