"""Half a sweep of alternating least squares: each row's own ridge regression on the other side's factors."""
from cpython.time cimport perf_counter
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, block_start, index_address, own_scratch
from normal cimport (
    Entries, Normal, add_gram, clear_upper, eliminate_bias, factorize, form_normal, normal_size, place_normal, solve,
    target_of,
)
from vectors cimport (
    EPSILON, LANES, LINE, add_four, add_multiple, address, clear, dot, flush_subnormals, four_dots, load, prefetch_row,
    real, restore_subnormals, root, round_up, set_multiple, splat, store, vec,
)

cdef enum:
    AHEAD = 16
    CG_VECTORS = 6


cdef struct Row:
    Entries entries
    real* penalty  # on each factor
    real bias_penalty
    real* factors
    real* bias  # NULL in a model without biases


def half_sweep(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values, const real[::1] weights,
    const real[:, ::1] other, const real[::1] other_biases, int64_t rank,
    const real[::1] row_penalties, const real[::1] factor_penalties, real bias_penalty, int cg_steps,
    real[:, ::1] factors, real[::1] biases, double[::1] losses, int n_threads,
):
    """For each row u, minimise over its factors x and its bias b

        sum_i w_ui (v_ui - other_biases_i - b - x . other_i)^2 + sum_k (row_penalties_u + factor_penalties_k) x_k^2
        + bias_penalty b^2

    and put that minimum in `losses`. `cg_steps=0` solves exactly; otherwise that many steps of conjugate gradients
    start from the present `factors`. `weights`, `factor_penalties` and either biases may be None.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, width = other.shape[1], n_blocks = 32 * n_threads, block
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * (
        width + (CG_VECTORS * width if cg_steps else normal_size(width))
    ))
    cdef Row shared
    shared.entries = Entries(
        0, indices.shape[0], index_address(indices), address(values), address(weights), &other[0, 0],
        address(other_biases), rank, width,
    )
    shared.bias_penalty = bias_penalty
    shared.factors = &factors[0, 0]
    shared.bias = <real*>address(biases)
    cdef const real* by_factor = address(factor_penalties)

    cdef double started = perf_counter()
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        solve_rows(
            &shared, &indptr[0], block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks), &row_penalties[0], by_factor, cg_steps, &losses[0],
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void solve_rows(
    const Row* shared, const int64_t* indptr, int64_t first, int64_t last, const real* row_penalties,
    const real* factor_penalties, int cg_steps, double* losses, real* scratch,
) noexcept nogil:
    cdef Row row = shared[0]
    cdef int64_t u, k, rank = row.entries.rank, width = row.entries.width
    cdef unsigned mode = flush_subnormals()
    cdef bint penalised
    row.penalty = scratch
    scratch += width
    for u in range(first, last):
        row.entries.count = indptr[u + 1] - indptr[u]
        row.entries.readable = shared.entries.readable - indptr[u]
        row.entries.indices = shared.entries.indices + indptr[u]
        row.entries.values = shared.entries.values + indptr[u]
        if shared.entries.weights != NULL:
            row.entries.weights = shared.entries.weights + indptr[u]
        row.factors = shared.factors + u * width
        if shared.bias != NULL:
            row.bias = shared.bias + u
        penalised = row.bias == NULL or row.bias_penalty > 0
        for k in range(rank):
            row.penalty[k] = row_penalties[u] + (factor_penalties[k] if factor_penalties != NULL else <real>0)
            penalised &= row.penalty[k] > 0

        if row.entries.count == 0:
            clear(row.factors, width)
            if row.bias != NULL:
                row.bias[0] = 0
            losses[u] = 0
        elif cg_steps:
            losses[u] = by_conjugate_gradients(&row, cg_steps, scratch)
        elif penalised and 4 * row.entries.count <= 3 * rank:
            losses[u] = by_dual_system(&row, scratch)
        else:
            losses[u] = by_normal_equations(&row, scratch)
    restore_subnormals(mode)


cdef inline real bias_variance(const Row* row, double weight_sum) noexcept nogil:
    if row.bias == NULL or weight_sum + row.bias_penalty <= 0:
        return 0
    return 1 / (weight_sum + row.bias_penalty)


cdef real solve_system(Normal* normal, int64_t size) noexcept nogil:
    factorize(normal.gram, normal.inverse_pivots, size, normal.step)
    return solve(normal.gram, normal.inverse_pivots, size, normal.step, normal.moment)


cdef double by_normal_equations(const Row* row, real* scratch) noexcept nogil:
    cdef int64_t k, rank = row.entries.rank, width = row.entries.width
    cdef Normal normal
    place_normal(&normal, scratch, width)
    if width == 2 * LINE:
        form_normal(&row.entries, &normal, 2 * LINE)
    else:
        form_normal(&row.entries, &normal, width)
    cdef real variance = bias_variance(row, normal.weight_sum)
    if variance:
        eliminate_bias(&normal, rank, variance)
    for k in range(rank):
        normal.gram[k * normal.step + k] += row.penalty[k]
    cdef real explained = solve_system(&normal, rank)
    set_multiple(row.factors, 1, normal.moment, width)
    if row.bias != NULL:
        row.bias[0] = variance * (normal.target_sum - dot(normal.row_sum, row.factors, width))
    return normal.target_squares - variance * normal.target_sum * normal.target_sum - explained


cdef double by_dual_system(const Row* row, real* scratch) noexcept nogil:
    """With fewer entries than factors, solve for one multiplier an entry: (Z Z' + I) a = t, Z = Y / sqrt(penalty)."""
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
    if row.bias != NULL:  # the bias is one more factor, to which every entry contributes a 1
        clear(transposed, round_up(n, LINE))
        for j in range(n):
            transposed[j] = root((entries.weights[j] if entries.weights != NULL else <real>1) / row.bias_penalty)
        for j in range(n):
            k = j // LANES * LANES
            add_multiple(normal.gram + j * step + k, transposed[j], transposed + k, round_up(n, LANES) - k)
    for j in range(n):
        normal.gram[j * step + j] += 1
    cdef real loss = solve_system(&normal, n)

    clear(row.factors, width)
    for j in range(n):
        multiple = normal.moment[j] * (root(entries.weights[j]) if entries.weights != NULL else <real>1)
        add_multiple(row.factors, multiple, entries.other + entries.indices[j] * width, width)
        bias += multiple
    for k in range(rank):
        row.factors[k] /= row.penalty[k]
    if row.bias != NULL:
        row.bias[0] = bias / row.bias_penalty
    return loss


cdef double by_conjugate_gradients(const Row* row, int n_steps, real* scratch) noexcept nogil:
    cdef int64_t width = row.entries.width
    if width == LINE:
        return conjugate_gradients(row, n_steps, scratch, LINE)
    if width == 2 * LINE:
        return conjugate_gradients(row, n_steps, scratch, 2 * LINE)
    if width == 4 * LINE:
        return conjugate_gradients(row, n_steps, scratch, 4 * LINE)
    return conjugate_gradients(row, n_steps, scratch, width)


cdef inline void next_four(
    const Entries* entries, int64_t first, int64_t width, const real** rows, real* weights, real* targets
) noexcept nogil:
    """Four entries' rows and weights, and targets unless that is NULL. Past the end, the weights are zero."""
    cdef int64_t j, k
    cdef bint whole = first + 4 <= entries.count
    for j in range(4):
        k = first + j if whole else min(first + j, entries.count - 1)
        rows[j] = entries.other + entries.indices[k] * width
        weights[j] = entries.weights[k] if entries.weights != NULL else <real>1
        if not whole and k < first + j:
            weights[j] = 0
        if targets != NULL:
            targets[j] = target_of(entries, k)
    # Later passes find a short row's factors in the cache.
    if (targets != NULL or entries.count * width > 8192 * LINE) and first + AHEAD + 4 <= entries.readable:
        for j in range(4):
            prefetch_row(entries.other + entries.indices[first + AHEAD + j] * width, width)


cdef inline double conjugate_gradients(const Row* row, int n_steps, real* scratch, int64_t width) noexcept nogil:
    """Diagonally preconditioned CG on the factors, with the bias eliminated as in `eliminate_bias`."""
    cdef Entries entries = row.entries
    cdef real* x = row.factors
    cdef real* residual = scratch
    cdef real* row_sum = scratch + width
    cdef real* diagonal = scratch + 2 * width
    cdef real* direction = scratch + 3 * width
    cdef real* product = scratch + 4 * width
    cdef real* scaled = scratch + 5 * width
    cdef const real* rows[4]
    cdef real weights[4]
    cdef real targets[4]
    cdef real dots[4]
    cdef real errors[4]
    cdef real squares[4]
    cdef real counts[4]
    cdef int64_t group, j, k, at, n_groups = (entries.count + 3) // 4
    cdef int step
    cdef vec piece, sums, squared
    cdef real variance, bias, energy, first_energy, previous_energy = 0, curvature, length, along

    clear(scratch, 4 * width)
    for j in range(4):
        errors[j] = squares[j] = counts[j] = 0
    for group in range(n_groups):
        next_four(&entries, 4 * group, width, rows, weights, targets)
        four_dots(x, rows, width, dots)
        for j in range(4):
            targets[j] -= dots[j]
            dots[j] = weights[j] * targets[j]
            errors[j] += dots[j]
            squares[j] += dots[j] * targets[j]
            counts[j] += weights[j]
        add_four(residual, dots, rows, width)
        for k in range(width // LANES):
            at = k * LANES
            sums = squared = splat(0)
            for j in range(4):
                piece = load(rows[j] + at)
                sums = sums + weights[j] * piece
                squared = squared + (weights[j] * piece) * piece
            store(row_sum + at, load(row_sum + at) + sums)
            store(diagonal + at, load(diagonal + at) + squared)

    cdef real error_sum = errors[0] + errors[1] + errors[2] + errors[3]
    variance = bias_variance(row, counts[0] + counts[1] + counts[2] + counts[3])
    bias = variance * error_sum
    for k in range(width // LANES):
        at = k * LANES
        piece = load(row.penalty + at)
        store(scaled + at, piece * load(x + at))
        store(residual + at, load(residual + at) - bias * load(row_sum + at) - load(scaled + at))
        store(diagonal + at, splat(1) / (load(diagonal + at) + piece + <real>1e-30))
    cdef double loss = squares[0] + squares[1] + squares[2] + squares[3] - bias * error_sum + dot(scaled, x, width)

    first_energy = 0
    for step in range(n_steps):
        for k in range(width // LANES):
            store(scaled + k * LANES, load(diagonal + k * LANES) * load(residual + k * LANES))
        energy = dot(scaled, residual, width)
        first_energy = max(first_energy, energy)
        if not energy > 64 * EPSILON * EPSILON * first_energy:  # solved; another step would follow rounding errors
            break
        along = energy / previous_energy if step else <real>0
        previous_energy = energy
        for k in range(width // LANES):
            at = k * LANES
            store(direction + at, load(scaled + at) + along * load(direction + at))
            store(product + at, load(row.penalty + at) * load(direction + at))
        along = dot(row_sum, direction, width)
        add_multiple(product, -variance * along, row_sum, width)
        for group in range(n_groups):
            next_four(&entries, 4 * group, width, rows, weights, NULL)
            four_dots(direction, rows, width, dots)
            for j in range(4):
                dots[j] *= weights[j]
            add_four(product, dots, rows, width)
        curvature = dot(direction, product, width)
        # A direction that the entries do not see: possible only with no penalty.
        if not curvature > 16 * EPSILON * energy:
            break
        length = energy / curvature
        add_multiple(x, length, direction, width)
        add_multiple(residual, -length, product, width)
        bias -= length * variance * along
        loss -= length * energy
    if row.bias != NULL:
        row.bias[0] = bias
    return loss
