# A row's ridge regression by a few steps of diagonally preconditioned conjugate
# gradients, with no Gram matrix formed. The bias is eliminated as in normal.pxd's
# `eliminate_bias`.
from libc.stdint cimport int64_t

from normal cimport Entries, Row, bias_variance, target_of
from vectors cimport (
    EPSILON, LANES, add_four, add_multiple, clear, dot, four_dots, load, prefetch_row,
    real, splat, store, vec,
)

cdef enum:  # a search's vectors, in the order in which they lie
    RESIDUAL
    ROW_SUM
    DIAGONAL
    DIRECTION
    PRODUCT
    SEARCH_VECTORS

# What is known of the entries. As a constant argument, it leaves the other cases out of
# the loops.
cdef enum:
    UNWEIGHTED
    WEIGHTED  # perhaps
    BAYESIAN  # that, and the other side's rows are posteriors

cdef enum:
    AHEAD = 16
    # Of the other side: what a batch of rows works through while it is in the cache.
    STRETCH_BYTES = 1 << 19
    BATCH = 1024  # long rows that are solved together
    LONG_ROW_BYTES = 1 << 18
    CACHE_BYTES = 1 << 21  # an other side smaller than this stays close without help
    DISTANT_BYTES = 1 << 25  # and one larger than this is in no cache


cdef struct Search:
    Row row
    real* vectors
    int64_t cursor  # how far the present pass over the entries has come
    real weight_sum
    real error_sum
    # Of the errors in the first pass, and of the direction's predictions in the last.
    real squares
    real variance
    real bias
    real energy
    real first_energy
    bint solved
    real overshoot  # the share by which the answer goes past the minimum
    # Only for BAYESIAN. The other side's precisions multiply the weights.
    const real* other_precisions
    real* pull  # the prior's mean times its precision
    real bias_pull


cdef inline int64_t batch_size(int64_t n_rows, int64_t other_bytes) noexcept nogil:
    return min(n_rows, <int64_t>BATCH) if other_bytes > CACHE_BYTES else 0


cdef inline int64_t blocks_a_thread(int64_t batch, int64_t other_bytes) noexcept nogil:
    """Each block's long rows read the other side anew, but fewer blocks share out less
    evenly among the threads.
    """
    return 32 if not batch else 4 if other_bytes > DISTANT_BYTES else 8


cdef inline bint is_long(int64_t count, int64_t width) noexcept nogil:
    return count * width * sizeof(real) > LONG_ROW_BYTES


cdef inline void search_together(
    Search* searches, int64_t n, bint long_rows, int n_steps, int64_t width, int kind
) noexcept nogil:
    """Solve n rows in step. Each gets the result that it would get alone.

    Long rows would each stream the other side from memory once a pass, so they take it
    together, a stretch at a time.
    """
    cdef int64_t j, end
    cdef int64_t stretch = (
        STRETCH_BYTES // (width * sizeof(real)) + 1 if long_rows else 1LL << 32
    )
    cdef int step
    cdef bint unfinished
    cdef Search* search
    for step in range(-1, n_steps):
        for j in range(n):
            if step < 0:
                begin(searches + j, width)
            elif not searches[j].solved:
                choose_direction(searches + j, width)
        end, unfinished = 0, True
        while unfinished:
            end, unfinished = end + stretch, False
            for j in range(n):
                search = searches + j
                if not search.solved:
                    if step < 0:
                        add_errors(search, end, width, kind)
                    else:
                        add_curvature(
                            search, end, step == n_steps - 1, long_rows, width, kind
                        )
                    unfinished |= search.cursor < search.row.entries.count
        for j in range(n):
            if step < 0:
                take_residual(searches + j, width, kind)
            elif not searches[j].solved:
                move(searches + j, width)
            if searches[j].row.bias != NULL:
                searches[j].row.bias[0] = searches[j].bias


cdef inline void next_four(
    const Entries* entries, const real* precisions, int64_t first, bint cold,
    int64_t width, int kind, const real** rows, real* weights,
) noexcept nogil:
    """Four entries' rows and weights. Past the end, the last row stands in with a
    weight of zero.
    """
    cdef int64_t j, k
    cdef bint weighted = kind != UNWEIGHTED and entries.weights != NULL
    if first + 4 <= entries.count:
        for j in range(4):
            rows[j] = entries.other + entries.indices[first + j] * width
            weights[j] = entries.weights[first + j] if weighted else <real>1
            if kind == BAYESIAN:
                weights[j] *= precisions[entries.indices[first + j]]
    else:
        for j in range(4):
            k = min(first + j, entries.count - 1)
            rows[j] = entries.other + entries.indices[k] * width
            weights[j] = (
                <real>0
                if k < first + j
                else entries.weights[k]
                if weighted
                else <real>1
            )
            if kind == BAYESIAN:
                weights[j] *= precisions[entries.indices[k]]
    if cold and first + AHEAD + 4 <= entries.readable:
        for j in range(4):
            prefetch_row(
                entries.other + entries.indices[first + AHEAD + j] * width, width
            )


cdef inline void begin(Search* search, int64_t width) noexcept nogil:
    clear(search.vectors, PRODUCT * width)
    search.cursor = 0
    search.weight_sum = search.error_sum = search.squares = 0
    search.energy = search.first_energy = 0
    search.solved = False


cdef inline void add_errors(
    Search* search, int64_t end, int64_t width, int kind
) noexcept nogil:
    """The first pass, up to index `end` of the other side: the sums of w e y, w y and w
    y^2.
    """
    cdef Entries entries = search.row.entries
    cdef real* vectors = search.vectors
    cdef const real* x = search.row.factors
    cdef const real* rows[4]
    cdef real weights[4]
    cdef real dots[4]
    cdef real errors[4]
    cdef real squares[4]
    cdef real counts[4]
    cdef real error
    cdef int64_t j, k, at, first = search.cursor
    cdef vec piece, sums, squared
    for j in range(4):
        errors[j] = squares[j] = counts[j] = 0
    while first < entries.count and entries.indices[first] < end:
        next_four(
            &entries, search.other_precisions, first, True, width, kind, rows, weights
        )
        four_dots(x, rows, width, dots)
        for j in range(4):
            error = target_of(&entries, min(first + j, entries.count - 1)) - dots[j]
            dots[j] = weights[j] * error
            errors[j] += dots[j]
            squares[j] += dots[j] * error
            counts[j] += weights[j]
        add_four(vectors + RESIDUAL * width, dots, rows, width)
        for k in range(width // LANES):
            at = k * LANES
            sums = load(vectors + ROW_SUM * width + at)
            squared = load(vectors + DIAGONAL * width + at)
            for j in range(4):
                piece = weights[j] * load(rows[j] + at)
                sums, squared = sums + piece, squared + piece * load(rows[j] + at)
            store(vectors + ROW_SUM * width + at, sums)
            store(vectors + DIAGONAL * width + at, squared)
        first += 4
    search.cursor = first
    search.error_sum += errors[0] + errors[1] + errors[2] + errors[3]
    search.squares += squares[0] + squares[1] + squares[2] + squares[3]
    search.weight_sum += counts[0] + counts[1] + counts[2] + counts[3]


cdef inline void take_residual(Search* search, int64_t width, int kind) noexcept nogil:
    cdef real* vectors = search.vectors
    cdef const real* x = search.row.factors
    cdef real* diagonal = vectors + DIAGONAL * width
    cdef int64_t k, at
    cdef vec penalty
    if kind == BAYESIAN:
        add_multiple(vectors + RESIDUAL * width, 1, search.pull, width)
        search.error_sum += search.bias_pull
        search.squares -= 2 * dot(search.pull, x, width)
    search.variance = bias_variance(&search.row, search.weight_sum)
    search.bias = search.variance * search.error_sum
    for k in range(width // LANES):
        at = k * LANES
        penalty = load(search.row.penalty + at)
        store(vectors + PRODUCT * width + at, penalty * load(x + at))
        store(diagonal + at, splat(1) / (load(diagonal + at) + penalty + <real>1e-30))
    add_multiple(vectors + RESIDUAL * width, -1, vectors + PRODUCT * width, width)
    add_multiple(
        vectors + RESIDUAL * width, -search.bias, vectors + ROW_SUM * width, width
    )
    search.row.loss[0] = (
        search.squares
        - search.bias * search.error_sum
        + dot(vectors + PRODUCT * width, x, width)
    )


cdef inline void choose_direction(Search* search, int64_t width) noexcept nogil:
    cdef real* residual = search.vectors + RESIDUAL * width
    cdef real* direction = search.vectors + DIRECTION * width
    cdef real* product = search.vectors + PRODUCT * width
    cdef int64_t k, at
    for k in range(width // LANES):
        store(
            product + k * LANES,
            load(search.vectors + DIAGONAL * width + k * LANES)
            * load(residual + k * LANES),
        )
    cdef real energy = dot(product, residual, width)
    cdef real kept = energy / search.energy if search.energy else <real>0
    search.energy, search.first_energy = energy, max(search.first_energy, energy)
    # Past this point a step would only follow rounding errors.
    search.solved = not energy > 64 * EPSILON * EPSILON * search.first_energy
    for k in range(width // LANES):
        at = k * LANES
        store(direction + at, load(product + at) + kept * load(direction + at))
        store(product + at, load(search.row.penalty + at) * load(direction + at))
    search.cursor, search.squares = 0, 0


cdef inline void add_curvature(
    Search* search, int64_t end, bint last_step, bint cold, int64_t width, int kind
) noexcept nogil:
    """A later pass: the Gram matrix times the direction. The last step needs only the
    curvature along it.
    """
    cdef Entries entries = search.row.entries
    cdef const real* direction = search.vectors + DIRECTION * width
    cdef real* product = search.vectors + PRODUCT * width
    cdef const real* rows[4]
    cdef real weights[4]
    cdef real dots[4]
    cdef real squares[4]
    cdef int64_t j, first = search.cursor
    for j in range(4):
        squares[j] = 0
    while first < entries.count and entries.indices[first] < end:
        next_four(
            &entries, search.other_precisions, first, cold, width, kind, rows, weights
        )
        four_dots(direction, rows, width, dots)
        if last_step:
            for j in range(4):
                squares[j] += weights[j] * dots[j] * dots[j]
        else:
            for j in range(4):
                dots[j] *= weights[j]
            add_four(product, dots, rows, width)
        first += 4
    search.cursor = first
    search.squares += squares[0] + squares[1] + squares[2] + squares[3]


cdef inline void move(Search* search, int64_t width) noexcept nogil:
    cdef real* direction = search.vectors + DIRECTION * width
    cdef real* product = search.vectors + PRODUCT * width
    cdef real bias_response = (
        search.variance * dot(search.vectors + ROW_SUM * width, direction, width)
    )
    add_multiple(product, -bias_response, search.vectors + ROW_SUM * width, width)
    cdef real curvature = dot(direction, product, width) + search.squares
    # A direction that the entries do not see, with no penalty on it.
    if not curvature > 16 * EPSILON * search.energy:
        search.solved = True
        return
    cdef real length = search.energy / curvature
    add_multiple(search.row.factors, (1 + search.overshoot) * length, direction, width)
    add_multiple(search.vectors + RESIDUAL * width, -length, product, width)
    search.bias -= (1 + search.overshoot) * length * bias_response
    search.row.loss[0] -= (
        (1 - search.overshoot * search.overshoot) * length * search.energy
    )
