"""The half sweep of bayes.pyx with no Gram matrix formed, at a cost that is linear in
the rank and not quadratic.

Conjugate gradients move the means. The variances come from the Gram matrix's diagonal,
as in `conclude`.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, block_start, index_address, own_scratch
from conjugate cimport (
    BAYESIAN, DIAGONAL, ROW_SUM, SEARCH_VECTORS, Search, batch_size, blocks_a_thread,
    is_long, next_four, search_together,
)
from normal cimport Entries, narrow_to_row
from posterior cimport Update
from vectors cimport (
    LANES, LINE, add_four, address, clear, flush_subnormals, greater, load, real,
    restore_subnormals, set_multiple, splat, store, total, vec,
)

cdef enum:  # a row's vectors, which lie after those of its search
    PENALTY = SEARCH_VECTORS
    PRIOR_PRECISION
    PULL
    MEAN
    N_VECTORS

# A penalty that holds the bias's column and the padding at zero.
cdef real FROZEN = 1e20


def half_sweep(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[::1] weights, const real[:, ::1] other, const real[::1] other_biases,
    const real[:, ::1] other_variances, const real[::1] other_precisions, int64_t size,
    const real[::1] precisions, const real[::1] prior_precisions,
    const real[::1] prior_scales, const real[:, ::1] prior_means, real overshoot,
    real[:, ::1] means, real[::1] biases, real[:, ::1] variances, double[::1] errors,
    int n_threads, int n_steps,
):
    """As in bayes.pyx, with `n_steps` steps from the present `means`."""
    cdef int64_t n_rows = indptr.shape[0] - 1, width = other.shape[1], block
    cdef int64_t other_bytes = other.shape[0] * width * sizeof(real)
    cdef int64_t batch = batch_size(n_rows, other_bytes)
    cdef int64_t n_blocks = blocks_a_thread(batch, other_bytes) * n_threads
    cdef Scratch searches, scratch
    _searches_owner = allocate(&searches, n_threads, (batch + 1) * sizeof(Search))
    _owner = allocate(
        &scratch, n_threads, (batch + 1) * N_VECTORS * width * sizeof(real)
    )
    cdef Update job = Update(
        Entries(
            0,
            indices.shape[0], index_address(indices), address(values), address(weights),
            &other[0, 0], &other_biases[0], size, width,
        ),
        &indptr[0], &other_variances[0, 0], &other_precisions[0], &precisions[0],
        &prior_precisions[0], &prior_scales[0], &prior_means[0, 0], overshoot,
        &means[0, 0], &biases[0], &variances[0, 0], &errors[0],
    )
    cdef double started = perf_counter()
    # In a pass of its own, so that the other side's variances and means do not compete
    # for the cache.
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        sum_other_variances(
            &job, block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks),
        )
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        update_block(
            &job, block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks), n_steps, batch,
            <Search*>own_scratch(&searches), <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void sum_other_variances(
    const Update* job, int64_t first, int64_t last
) noexcept nogil:
    """Each row's weighted sum of them goes into its own variances, which are about to
    be replaced.
    """
    cdef Entries entries
    cdef const real* rows[4]
    cdef real weights[4]
    cdef int64_t u, group, width = job.entries.width
    for u in range(first, last):
        entries = job.entries
        entries.other = job.other_variances
        narrow_to_row(&entries, job.indptr, u)
        clear(job.variances + u * width, width)
        for group in range((entries.count + 3) // 4):
            if width == 2 * LINE:
                next_four(
                    &entries, job.other_precisions, 4 * group, False, 2 * LINE,
                    BAYESIAN, rows, weights,
                )
                add_four(job.variances + u * width, weights, rows, 2 * LINE)
            else:
                next_four(
                    &entries, job.other_precisions, 4 * group, True, width, BAYESIAN,
                    rows, weights,
                )
                add_four(job.variances + u * width, weights, rows, width)


cdef void update_block(
    const Update* job, int64_t first, int64_t last, int n_steps, int64_t batch,
    Search* searches, real* scratch,
) noexcept nogil:
    """The first of the `searches` is for a row that goes alone."""
    cdef int64_t u, place, n_waiting = 0, width = job.entries.width
    cdef unsigned mode = flush_subnormals()
    for u in range(first, last):
        place = (
            n_waiting + 1
            if batch and is_long(job.indptr[u + 1] - job.indptr[u], width)
            else 0
        )
        prepare(job, u, searches + place, scratch + place * N_VECTORS * width)
        if place:
            n_waiting += 1
        else:
            update_rows(job, searches, 1, False, n_steps)
        if n_waiting and (n_waiting == batch or u == last - 1):
            update_rows(job, searches + 1, n_waiting, True, n_steps)
            n_waiting = 0
    restore_subnormals(mode)


cdef inline void prepare(
    const Update* job, int64_t u, Search* search, real* vectors
) noexcept nogil:
    """State row u's problem, with its prior divided by its noise precision."""
    cdef int64_t k, width = job.entries.width
    cdef real* prior = vectors + PRIOR_PRECISION * width
    search.vectors, search.pull = vectors, vectors + PULL * width
    search.other_precisions = job.other_precisions
    search.row.entries = job.entries
    narrow_to_row(&search.row.entries, job.indptr, u)
    search.row.penalty = vectors + PENALTY * width
    search.row.factors = vectors + MEAN * width
    search.row.bias, search.row.loss = job.biases + u, job.errors + u
    set_multiple(
        prior, job.prior_scales[u] / job.precisions[u], job.prior_precisions, width
    )
    set_multiple(search.row.factors, 1, job.means + u * width, width)
    for k in range(width // LANES):
        store(
            search.pull + k * LANES,
            load(prior + k * LANES) * load(job.prior_means + u * width + k * LANES),
        )
    search.row.bias_penalty, search.bias_pull = prior[0], search.pull[0]
    prior[0], search.pull[0], search.row.factors[0] = FROZEN, 0, 0
    for k in range(job.entries.rank, width):
        prior[k] = FROZEN
    for k in range(width // LANES):
        store(
            search.row.penalty + k * LANES,
            load(prior + k * LANES) + load(job.variances + u * width + k * LANES),
        )


cdef void update_rows(
    const Update* job, Search* searches, int64_t n, bint long_rows, int n_steps
) noexcept nogil:
    cdef int64_t j, width = job.entries.width
    if width == 2 * LINE:
        search_together(searches, n, long_rows, n_steps, 2 * LINE, BAYESIAN)
    else:
        search_together(searches, n, long_rows, n_steps, width, BAYESIAN)
    for j in range(n):
        conclude(job, searches + j, width)


cdef inline void conclude(
    const Update* job, Search* search, int64_t width
) noexcept nogil:
    """Write out the row's means, variances and expected error.

    The diagonal alone would give each factor all the information in the entries, though
    the factors share it. As in approximate message passing, it is discounted by 1 + the
    entries' mean leverage, found by fixed-point iteration.
    """
    cdef int64_t k, at, _turn, u = search.row.loss - job.errors
    cdef real noise = 1 / job.precisions[u], discount = 1, bias = search.bias
    cdef const real* penalty = search.row.penalty
    cdef const real* row_sum = search.vectors + ROW_SUM * width
    cdef real* diagonal = search.vectors + DIAGONAL * width
    cdef real* means = job.means + u * width
    cdef real* variances = job.variances + u * width
    cdef real other_bias_variance = variances[0]
    cdef vec mean, inverse, piece, leverage, shared = splat(0), terms = splat(0)
    # From the preconditioner to the Gram matrix's diagonal, with the bias eliminated.
    for k in range(width // LANES):
        at = k * LANES
        piece = splat(1) / load(diagonal + at) - load(penalty + at)
        store(
            diagonal + at,
            greater(
                piece - search.variance * load(row_sum + at) * load(row_sum + at),
                splat(0),
            ),
        )
    diagonal[0] = 0
    for k in range(job.entries.rank, width):
        diagonal[k] = 0
    for _turn in range(3):
        leverage = splat(0)
        for k in range(width // LANES):
            piece = load(diagonal + k * LANES)
            leverage = leverage + piece / (load(penalty + k * LANES) + discount * piece)
        discount = 1 / (1 + total(leverage) / max(search.row.entries.count, <int64_t>1))

    for k in range(width // LANES):
        at = k * LANES
        mean = load(search.row.factors + at)
        piece = load(search.vectors + PRIOR_PRECISION * width + at)
        inverse = splat(1) / (load(penalty + at) + discount * load(diagonal + at))
        shared = shared + inverse * load(row_sum + at) * load(row_sum + at)
        # The search's loss holds the prior's terms, which are no error, and lacks the
        # posterior's spread, which is.
        terms = (
            terms
            + mean * (2 * load(search.pull + at) - piece * mean)
            + noise * (1 - piece * inverse)
        )
        store(variances + at, noise * inverse)
        store(means + at, mean + job.overshoot * (mean - load(means + at)))
    for k in range(job.entries.rank, width):
        variances[k] = 0
    cdef real weight = search.weight_sum
    # The factors too can move the mean of the row's entries, which then tell less about
    # the bias.
    if weight > 0:
        weight /= 1 + total(shared) / weight
    means[0], variances[0] = 1, noise / (search.row.bias_penalty + weight)
    job.errors[u] = max(
        job.errors[u]
        + total(terms)
        + other_bias_variance
        + noise
        + 2 * search.bias_pull * bias
        - search.row.bias_penalty * (bias * bias + variances[0]), 0,
    )
