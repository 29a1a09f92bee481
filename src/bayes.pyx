"""Gaussian posteriors of rows of factors: ALS with expectations, for variational Bayes.

A row's column 0 is its bias. As the other side sees it, that column is the constant 1.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, block_start, index_address, own_scratch, prefetch
from normal cimport (
    PANEL, Entries, Normal, add_entries, clear_normal, narrow_to_row, normal_size,
    panel_size, place_normal, skip, solve_and_invert, target_of,
)
from posterior cimport Update
from vectors cimport (
    EPSILON, LANES, LINE, add_multiple, address, clear, dot, flush_subnormals, load,
    ones_after, prefetch_row, real, restore_subnormals, root, set_multiple, splat,
    store, total, vec,
)

cdef enum:
    AHEAD = 12
    LONG_ROW = 2048  # entries
    BATCH_BYTES = 1 << 22  # for the sums of the long rows that are added up together
    STRETCH_BYTES = 1 << 20
    CACHE_BYTES = 1 << 24  # an other side smaller than this stays close without help


cdef struct Tally:
    # A row whose entries are being added up.
    int64_t row
    Entries entries  # those still to come
    Normal normal
    real* variance_sums


cdef enum:  # a thread's vectors, in the order in which they lie
    PENALTY
    DIAGONAL
    RIGHT_SIDE
    MEAN
    VARIANCE
    N_VECTORS


def half_sweep(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[::1] weights, const real[:, ::1] other, const real[::1] other_biases,
    const real[:, ::1] other_variances, const real[::1] other_precisions, int64_t size,
    const real[::1] precisions, const real[::1] prior_precisions,
    const real[::1] prior_scales, const real[:, ::1] prior_means, real overshoot,
    real[:, ::1] means, real[::1] biases, real[:, ::1] variances, double[::1] errors,
    int n_threads,
):
    """Update each row's posterior mean and the diagonal of its covariance, over the
    first `size` columns.

    An entry's noise precision is precisions[row] * other_precisions[column] * its
    weight. Row u's prior has the mean prior_means[u] and the diagonal precision
    prior_scales[u] * prior_precisions, padded with ones.
    `errors` gets each row's expected sum of squared errors, weighted but for
    precisions[row]. The factors' means then move on by `overshoot` times their step.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, width = other.shape[1], block, batch = 0
    if 2 * other.shape[0] * width * sizeof(real) > CACHE_BYTES:
        batch = min(n_rows, <int64_t>(BATCH_BYTES // sizeof(real)) // tally_size(width))
    cdef int64_t n_blocks = (8 if batch else 32) * n_threads
    cdef Scratch tallies, scratch
    _tallies_owner = allocate(&tallies, n_threads, (batch + 1) * sizeof(Tally))
    _owner = allocate(
        &scratch, n_threads,
        sizeof(real)
        * (N_VECTORS * width + (batch + 1) * tally_size(width) + panel_size(width)),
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
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        update_block(
            &job, block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks), batch,
            <Tally*>own_scratch(&tallies), <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef inline int64_t tally_size(int64_t width) noexcept nogil:
    """How many values a row needs, apart from the panel that all share."""
    return width + normal_size(width) - panel_size(width)


cdef void update_block(
    const Update* job, int64_t first, int64_t last, int64_t batch, Tally* tallies,
    real* scratch,
) noexcept nogil:
    """The first of the `tallies` is for a row that goes alone."""
    cdef int64_t place, width = job.entries.width
    cdef real* memory = scratch + N_VECTORS * width
    cdef real* panel = memory + (batch + 1) * tally_size(width)
    cdef unsigned mode = flush_subnormals()
    for place in range(batch + 1):
        tallies[place].variance_sums = memory
        place_normal(&tallies[place].normal, memory + width, width)
        tallies[place].normal.panel = panel
        memory += tally_size(width)
    if width == LINE:
        update_rows(job, first, last, tallies, batch, scratch, LINE)
    elif width == 2 * LINE:
        update_rows(job, first, last, tallies, batch, scratch, 2 * LINE)
    else:
        update_rows(job, first, last, tallies, batch, scratch, width)
    restore_subnormals(mode)


cdef inline void update_rows(
    const Update* job, int64_t first, int64_t last, Tally* tallies, int64_t batch,
    real* vectors, int64_t width,
) noexcept nogil:
    cdef Tally* tally
    cdef int64_t u, place, n_waiting = 0
    for u in range(first, last):
        place = (
            n_waiting + 1
            if batch and job.indptr[u + 1] - job.indptr[u] > LONG_ROW
            else 0
        )
        tally = tallies + place
        tally.row, tally.entries = u, job.entries
        narrow_to_row(&tally.entries, job.indptr, u)
        if place:
            n_waiting += 1
        elif not by_entries(job, tally, vectors, width):
            by_normal_equations(job, tally, 1, vectors, width)
        if n_waiting and (n_waiting == batch or u == last - 1):
            by_normal_equations(job, tallies + 1, n_waiting, vectors, width)
            n_waiting = 0


cdef inline void weigh(
    const Update* job, Entries* entries, real* weights, real* variance_sums,
    int64_t width,
) noexcept nogil:
    """Give the entries their full `weights`, and add up the other side's variances
    under them.
    """
    cdef int64_t k, column
    for k in range(entries.count):
        if k + AHEAD < entries.readable:
            column = entries.indices[k + AHEAD]
            prefetch_row(job.other_variances + column * width, width)
            prefetch(job.other_precisions + column)
        weights[k] = job.other_precisions[entries.indices[k]]
        if entries.weights != NULL:
            weights[k] *= entries.weights[k]
        add_multiple(
            variance_sums, weights[k], job.other_variances + entries.indices[k] * width,
            width,
        )
    entries.weights = weights


cdef inline void add_prior(
    const Update* job, const Tally* tally, real* vectors, int64_t width
) noexcept nogil:
    """Fill PENALTY, DIAGONAL (all that is added to the Gram matrix) and RIGHT_SIDE,
    over the row's noise precision.
    """
    cdef int64_t k, at, u = tally.row
    cdef vec penalty, doubt
    for k in range(width // LANES):
        at = k * LANES
        penalty = (
            job.prior_scales[u] / job.precisions[u] * load(job.prior_precisions + at)
        )
        doubt = load(tally.variance_sums + at)
        store(vectors + PENALTY * width + at, penalty)
        store(
            vectors + DIAGONAL * width + at,
            penalty + (doubt if k else doubt * ones_after(0)),
        )
        store(
            vectors + RIGHT_SIDE * width + at,
            load(tally.normal.moment + at)
            + penalty * load(job.prior_means + u * width + at),
        )


cdef inline void by_normal_equations(
    const Update* job, Tally* tallies, int64_t n, real* vectors, int64_t width
) noexcept nogil:
    """Long rows would each stream the other side from memory, so n of them take it
    together, a stretch at a time.

    Panels are never cut short, so each row gets the result that it would get alone.
    """
    cdef real weights[PANEL]
    cdef int64_t j, k, row, end = 0, size = job.entries.rank
    cdef int64_t stretch = (
        STRETCH_BYTES // (2 * width * sizeof(real)) + 1 if n > 1 else 1LL << 32
    )
    cdef bint unfinished = True
    cdef Entries panel
    cdef Tally* tally
    cdef vec piece, sums
    for j in range(n):
        clear(tallies[j].variance_sums, width)
        clear_normal(&tallies[j].normal, size)
    while unfinished:
        end, unfinished = end + stretch, False
        for j in range(n):
            tally = tallies + j
            while tally.entries.count and tally.entries.indices[0] < end:
                panel = tally.entries
                panel.count = min(panel.count, <int64_t>PANEL)
                weigh(job, &panel, weights, tally.variance_sums, width)
                add_entries(&panel, &tally.normal, width)
                skip(&tally.entries, panel.count)
            unfinished |= tally.entries.count > 0
    for j in range(n):
        tally = tallies + j
        add_prior(job, tally, vectors, width)
        for k in range(size):
            tally.normal.gram[
                k * tally.normal.step + k
            ] += vectors[DIAGONAL * width + k]
        solve_and_invert(
            &tally.normal, vectors + RIGHT_SIDE * width, vectors + MEAN * width, size
        )
        for k in range(width // LANES):
            sums = splat(0)
            for row in range(k * LANES, size):
                piece = load(tally.normal.panel + row * tally.normal.step + k * LANES)
                sums = sums + piece * piece
            store(vectors + VARIANCE * width + k * LANES, sums)
        conclude(job, tally, vectors, width)


cdef inline bint by_entries(
    const Update* job, Tally* tally, real* vectors, int64_t width
) noexcept nogil:
    """With few entries, start from the inverse of the diagonal, and take away one g g'
    for each (Sherman-Morrison).

    Returns false, with nothing done, for more entries, or for one so telling that the
    differences would lose precision.
    """
    cdef real weights[PANEL]
    cdef Entries entries = tally.entries
    cdef real* inverse = vectors + DIAGONAL * width
    cdef real* mean = vectors + MEAN * width
    cdef real* variance = vectors + VARIANCE * width
    cdef real* gains = tally.normal.panel
    cdef real* gain
    cdef const real* other
    cdef real target, leverage
    cdef int64_t i, j, k, at
    if entries.count > min(<int64_t>PANEL, 3 * entries.rank // 4):
        return False
    clear(tally.variance_sums, width)
    clear(tally.normal.moment, width)
    tally.normal.target_squares = 0
    weigh(job, &entries, weights, tally.variance_sums, width)
    for j in range(entries.count):
        if j + AHEAD < entries.readable:
            prefetch_row(entries.other + entries.indices[j + AHEAD] * width, width)
            prefetch(entries.other_biases + entries.indices[j + AHEAD])
        target = target_of(&entries, j)
        tally.normal.target_squares += weights[j] * target * target
        add_multiple(
            tally.normal.moment, weights[j] * target,
            entries.other + entries.indices[j] * width, width,
        )
    add_prior(job, tally, vectors, width)
    for k in range(width // LANES):
        store(inverse + k * LANES, splat(1) / load(inverse + k * LANES))
    for k in range(entries.rank, width):
        inverse[k] = 0
    for k in range(width // LANES):
        at = k * LANES
        store(variance + at, load(inverse + at))
        store(mean + at, load(inverse + at) * load(vectors + RIGHT_SIDE * width + at))
    for j in range(entries.count):
        gain, other = gains + j * width, entries.other + entries.indices[j] * width
        for k in range(width // LANES):
            store(gain + k * LANES, load(inverse + k * LANES) * load(other + k * LANES))
        if not weights[j] * dot(gain, other, width) * EPSILON < <real>3e-6:
            return False
        for i in range(j):
            add_multiple(
                gain, -dot(gains + i * width, other, width), gains + i * width, width
            )
        leverage = weights[j] * dot(gain, other, width)
        set_multiple(gain, root(weights[j] / (1 + leverage)), gain, width)
        add_multiple(mean, -dot(gain, vectors + RIGHT_SIDE * width, width), gain, width)
        for k in range(width // LANES):
            at = k * LANES
            store(
                variance + at, load(variance + at) - load(gain + at) * load(gain + at)
            )
    conclude(job, tally, vectors, width)
    return True


cdef inline void conclude(
    const Update* job, const Tally* tally, real* vectors, int64_t width
) noexcept nogil:
    """Write out the row's MEAN and VARIANCE, and its expected error."""
    cdef int64_t k, at, u = tally.row
    cdef real noise = 1 / job.precisions[u]
    cdef real* means = job.means + u * width
    cdef vec mean, variance, terms = splat(0)
    # The normal equations give E[x' G x] without G, which a factorisation overwrites.
    for k in range(width // LANES):
        at = k * LANES
        mean = load(vectors + MEAN * width + at)
        variance = noise * load(vectors + VARIANCE * width + at)
        terms = (
            terms
            - mean * load(tally.normal.moment + at)
            + load(vectors + PENALTY * width + at)
            * (mean * (load(job.prior_means + u * width + at) - mean) - variance)
        )
        store(job.variances + u * width + at, variance)
        store(means + at, mean + job.overshoot * (mean - load(means + at)))
    cdef double error = (
        tally.normal.target_squares
        + tally.variance_sums[0]
        + noise * job.entries.rank
        + total(terms)
    )
    job.errors[u] = max(error, 0)
    job.biases[u], means[0] = vectors[MEAN * width], 1
