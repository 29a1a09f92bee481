"""Half a sweep of alternating least squares: each row's own ridge regression on the
other side's factors.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, block_start, index_address, own_scratch
from conjugate cimport (
    SEARCH_VECTORS, UNWEIGHTED, WEIGHTED, Search, batch_size, blocks_a_thread, is_long,
    search_together,
)
from normal cimport (
    Entries, Normal, Row, add_entries, add_gram, bias_variance, clear_normal,
    clear_upper, eliminate_bias, factorize, narrow_to_row, normal_size, place_normal,
    solve, target_of,
)
from vectors cimport (
    LANES, LINE, add_multiple, address, clear, dot, flush_subnormals, prefetch_row,
    real, restore_subnormals, root, round_up, set_multiple,
)


def half_sweep(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[::1] weights, const real[:, ::1] other, const real[::1] other_biases,
    int64_t rank, const real[::1] row_penalties, const real[::1] factor_penalties,
    real bias_penalty, int cg_steps, real overshoot, real[:, ::1] factors,
    real[::1] biases, double[::1] losses, int n_threads,
):
    """For each row u, minimise over its factors x and its bias b

        sum_i w_ui (v_ui - other_biases_i - b - x . other_i)^2
        + sum_k (row_penalties_u + factor_penalties_k) x_k^2 + bias_penalty b^2

    and put its value in `losses`. `cg_steps=0` solves exactly. Otherwise that many
    steps of conjugate gradients start from the present `factors`, and go farther by the
    share `overshoot` (successive over-relaxation). `weights`, `factor_penalties` and
    either biases may be None.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, width = other.shape[1], block
    cdef int64_t other_bytes = other.shape[0] * width * sizeof(real)
    cdef int64_t batch = batch_size(n_rows, other_bytes) if cg_steps else 0
    cdef int64_t n_blocks = blocks_a_thread(batch, other_bytes) * n_threads
    cdef Scratch searches, scratch
    _searches_owner = allocate(&searches, n_threads, (batch + 1) * sizeof(Search))
    _owner = allocate(
        &scratch, n_threads,
        sizeof(real)
        * (
            (batch + 1) * (SEARCH_VECTORS + 1) * width
            if cg_steps
            else width + normal_size(width)
        ),
    )
    cdef Row shared
    shared.entries = Entries(
        0,
        indices.shape[0], index_address(indices), address(values), address(weights),
        &other[0, 0], address(other_biases), rank, width,
    )
    shared.bias_penalty = bias_penalty
    shared.loss = &losses[0]
    shared.factors = &factors[0, 0]
    shared.bias = <real*>address(biases)
    cdef const real* by_factor = address(factor_penalties)

    cdef double started = perf_counter()
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        solve_rows(
            &shared, &indptr[0], block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks), &row_penalties[0],
            by_factor, cg_steps, overshoot, batch, <Search*>own_scratch(&searches),
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void solve_rows(
    const Row* shared, const int64_t* indptr, int64_t first, int64_t last,
    const real* row_penalties, const real* factor_penalties, int cg_steps,
    real overshoot, int64_t batch, Search* searches, real* scratch,
) noexcept nogil:
    """The first of the `searches` is for a row that goes alone."""
    cdef Row* row
    cdef int64_t u, k, place
    cdef int64_t n_waiting = 0
    cdef int64_t rank = shared.entries.rank
    cdef int64_t width = shared.entries.width
    cdef unsigned mode = flush_subnormals()
    cdef bint penalised
    for u in range(first, last):
        place = (
            n_waiting + 1 if batch and is_long(indptr[u + 1] - indptr[u], width) else 0
        )
        row = &searches[place].row
        row[0] = shared[0]
        narrow_to_row(&row.entries, indptr, u)
        row.factors += u * width
        row.loss += u
        if row.bias != NULL:
            row.bias += u
        row.penalty = scratch + place * (SEARCH_VECTORS + 1) * width
        searches[place].vectors = row.penalty + width
        searches[place].overshoot = overshoot
        penalised = row.bias == NULL or row.bias_penalty > 0
        for k in range(rank):
            row.penalty[k] = (
                row_penalties[u]
                + (factor_penalties[k] if factor_penalties != NULL else <real>0)
            )
            penalised &= row.penalty[k] > 0

        if row.entries.count == 0:
            clear(row.factors, width)
            row.loss[0] = 0
            if row.bias != NULL:
                row.bias[0] = 0
        elif place:
            n_waiting += 1
        elif cg_steps:
            by_conjugate_gradients(searches, 1, False, cg_steps)
        elif penalised and 4 * row.entries.count <= 3 * rank:
            row.loss[0] = by_dual_system(row, scratch + width)
        else:
            row.loss[0] = by_normal_equations(row, scratch + width)
        if n_waiting and (n_waiting == batch or u == last - 1):
            by_conjugate_gradients(searches + 1, n_waiting, True, cg_steps)
            n_waiting = 0
    restore_subnormals(mode)


cdef void by_conjugate_gradients(
    Search* searches, int64_t n, bint long_rows, int n_steps
) noexcept nogil:
    cdef int64_t width = searches.row.entries.width
    if width == 2 * LINE and searches.row.entries.weights == NULL:
        search_together(searches, n, long_rows, n_steps, 2 * LINE, UNWEIGHTED)
    elif width == 2 * LINE:
        search_together(searches, n, long_rows, n_steps, 2 * LINE, WEIGHTED)
    elif width == 4 * LINE:
        search_together(searches, n, long_rows, n_steps, 4 * LINE, WEIGHTED)
    elif width == 8 * LINE:
        search_together(searches, n, long_rows, n_steps, 8 * LINE, WEIGHTED)
    else:
        search_together(searches, n, long_rows, n_steps, width, WEIGHTED)


cdef real solve_system(Normal* normal, int64_t size) noexcept nogil:
    factorize(normal.gram, normal.inverse_pivots, size, normal.step)
    return solve(normal.gram, normal.inverse_pivots, size, normal.step, normal.moment)


cdef double by_normal_equations(const Row* row, real* scratch) noexcept nogil:
    cdef int64_t k, rank = row.entries.rank, width = row.entries.width
    cdef Normal normal
    place_normal(&normal, scratch, width)
    clear_normal(&normal, rank)
    if width == 2 * LINE:
        add_entries(&row.entries, &normal, 2 * LINE)
    else:
        add_entries(&row.entries, &normal, width)
    cdef real variance = bias_variance(row, normal.weight_sum)
    if variance:
        eliminate_bias(&normal, rank, variance)
    for k in range(rank):
        normal.gram[k * normal.step + k] += row.penalty[k]
    cdef real explained = solve_system(&normal, rank)
    set_multiple(row.factors, 1, normal.moment, width)
    if row.bias != NULL:
        row.bias[0] = (
            variance * (normal.target_sum - dot(normal.row_sum, row.factors, width))
        )
    return (
        normal.target_squares
        - variance * normal.target_sum * normal.target_sum
        - explained
    )


cdef double by_dual_system(const Row* row, real* scratch) noexcept nogil:
    """With fewer entries than factors, solve for one multiplier an entry:
    (Z Z' + I) a = t, Z = Y / sqrt(penalty).
    """
    cdef const Entries* entries = &row.entries
    cdef int64_t j, k, n = entries.count, rank = entries.rank, width = entries.width
    cdef const real* other
    cdef real scale = 1, multiple, bias = 0
    cdef Normal normal
    place_normal(&normal, scratch, width)
    cdef real* spread = normal.row_sum
    cdef real* transposed = normal.panel
    cdef int64_t step = normal.step

    for k in range(rank):
        spread[k] = 1 / root(row.penalty[k])
        clear(transposed + k * step + n // LINE * LINE, LINE)
    clear(normal.moment, width)
    for j in range(n):
        if j + 2 < entries.readable:
            prefetch_row(entries.other + entries.indices[j + 2] * width, width)
        if entries.weights != NULL:
            scale = root(entries.weights[j])
        other = entries.other + entries.indices[j] * width
        for k in range(rank):
            transposed[k * step + j] = scale * spread[k] * other[k]
        normal.moment[j] = scale * target_of(entries, j)
    clear_upper(normal.gram, n, step)
    add_gram(normal.gram, transposed, rank, n, step)
    # The bias is one more factor, to which every entry contributes a 1.
    if row.bias != NULL:
        clear(transposed, round_up(n, LINE))
        for j in range(n):
            transposed[j] = root(
                (entries.weights[j] if entries.weights != NULL else <real>1)
                / row.bias_penalty
            )
        for j in range(n):
            k = j // LANES * LANES
            add_multiple(
                normal.gram + j * step + k, transposed[j], transposed + k,
                round_up(n, LANES) - k,
            )
    for j in range(n):
        normal.gram[j * step + j] += 1
    cdef real loss = solve_system(&normal, n)

    clear(row.factors, width)
    for j in range(n):
        multiple = (
            normal.moment[j]
            * (root(entries.weights[j]) if entries.weights != NULL else <real>1)
        )
        add_multiple(
            row.factors, multiple, entries.other + entries.indices[j] * width, width
        )
        bias += multiple
    for k in range(rank):
        row.factors[k] /= row.penalty[k]
    if row.bias != NULL:
        row.bias[0] = bias / row.bias_penalty
    return loss
