# One row's least-squares problem in normal form: its Gram matrix, and the Cholesky
# factorisation that solves it.
#
# Matrices are row-major with `step` values between rows, and only their upper triangles
# count. Rows are worked on from the vector that holds the diagonal, and TILE_ROWS at a
# time, so a matrix needs its size rounded up to LINE.
from libc.stdint cimport int32_t, int64_t

from vectors cimport (
    EPSILON, LANES, LINE, TILE_ROWS, add_multiple, clear, dot, load, multiply_tile,
    ones_after, prefetch_row, real, root, round_up, set_multiple, splat, store, vec,
)

cdef enum:
    # Gathered rows that enter the Gram matrix together, while they are in the
    # first-level cache.
    PANEL = 48
    GATHER_AHEAD = 12


cdef struct Entries:
    # One row's entries, and the other side's factors that they point to.
    int64_t count
    # How many indices may be read, for prefetching: the next rows' follow this one's.
    int64_t readable
    const int32_t* indices
    const real* values
    const real* weights  # or NULL
    const real* other
    const real* other_biases  # or NULL
    int64_t rank
    int64_t width


cdef struct Row:
    # A ridge regression on those entries, and where its answer goes.
    Entries entries
    real* penalty  # on each factor
    real bias_penalty
    real* factors
    real* bias  # NULL in a model without biases
    double* loss


cdef struct Normal:
    # With w the weights, y the other side's rows, and t the values less the other
    # side's biases:
    real* gram  # sum of w y y'
    real* moment  # sum of w t y
    real* row_sum  # sum of w y
    double weight_sum
    double target_sum  # sum of w t
    double target_squares  # sum of w t t
    int64_t step
    real* inverse_pivots
    real* panel


cdef inline int64_t panel_size(int64_t width) noexcept nogil:
    return max(width, <int64_t>PANEL) * (width + LINE)


cdef inline int64_t normal_size(int64_t width) noexcept nogil:
    """How many values `place_normal` needs. The panel's come last."""
    return (width + 3) * (width + LINE) + panel_size(width)


cdef inline void place_normal(
    Normal* normal, real* memory, int64_t width
) noexcept nogil:
    # A power of two would crowd a column into a few cache sets.
    normal.step = width + LINE
    normal.moment = memory
    normal.row_sum = memory + normal.step
    normal.inverse_pivots = memory + 2 * normal.step
    normal.gram = memory + 3 * normal.step
    normal.panel = normal.gram + width * normal.step


cdef inline void skip(Entries* entries, int64_t n) noexcept nogil:
    entries.count -= n
    entries.readable -= n
    entries.indices += n
    entries.values += n
    if entries.weights != NULL:
        entries.weights += n


cdef inline void narrow_to_row(
    Entries* entries, const int64_t* indptr, int64_t row
) noexcept nogil:
    """From all of a matrix's entries to one row's."""
    skip(entries, indptr[row])
    entries.count = indptr[row + 1] - indptr[row]


cdef inline real bias_variance(const Row* row, double weight_sum) noexcept nogil:
    if row.bias == NULL or weight_sum + row.bias_penalty <= 0:
        return 0
    return 1 / (weight_sum + row.bias_penalty)


cdef inline real target_of(const Entries* entries, int64_t k) noexcept nogil:
    if entries.other_biases == NULL:
        return entries.values[k]
    return entries.values[k] - entries.other_biases[entries.indices[k]]


cdef inline void add_tile(
    int n_rows, int n_vectors, real sign, real* out, int64_t step, const real* left,
    int64_t left_step, const real* right, int64_t depth,
) noexcept nogil:
    """out += sign * left' right, for one tile."""
    cdef vec sums[16]
    cdef int r, v
    for r in range(n_rows * n_vectors):
        sums[r] = splat(0)
    multiply_tile(n_rows, n_vectors, left, 1, left_step, right, step, depth, sums)
    for r in range(n_rows):
        for v in range(n_vectors):
            store(
                out + r * step + v * LANES,
                load(out + r * step + v * LANES) + sign * sums[r * n_vectors + v],
            )


cdef inline void add_band(
    int n_rows, real sign, real* out, int64_t step, const real* left, int64_t left_step,
    const real* right, int64_t depth, int64_t start, int64_t end,
) noexcept nogil:
    """out += sign * left' right, for `n_rows` rows and the vectors that hold columns
    `start` to `end`.
    """
    cdef int64_t column = start // LANES * LANES
    while column + LANES < end:
        add_tile(
            n_rows, 2, sign, out + column, step, left, left_step, right + column, depth
        )
        column += 2 * LANES
    if column < end:
        add_tile(
            n_rows, 1, sign, out + column, step, left, left_step, right + column, depth
        )


cdef inline void add_gram(
    real* gram, const real* rows, int64_t n_rows, int64_t size, int64_t step
) noexcept nogil:
    """gram += rows' rows."""
    cdef int64_t band, first
    for band in range((size + TILE_ROWS - 1) // TILE_ROWS):
        first = band * TILE_ROWS
        add_band(
            TILE_ROWS, 1, gram + first * step, step, rows + first, step, rows, n_rows,
            first, size,
        )


cdef inline void clear_upper(real* matrix, int64_t size, int64_t step) noexcept nogil:
    cdef int64_t row, start, end = round_up(size, LANES)
    for row in range(round_up(size, TILE_ROWS)):
        start = row // TILE_ROWS * TILE_ROWS // LANES * LANES
        clear(matrix + row * step + start, end - start)


cdef inline void clear_normal(Normal* normal, int64_t rank) noexcept nogil:
    clear_upper(normal.gram, rank, normal.step)
    clear(normal.moment, 2 * normal.step)
    normal.weight_sum = normal.target_sum = normal.target_squares = 0


cdef inline void add_entries(
    const Entries* entries, Normal* normal, int64_t width
) noexcept nogil:
    # For each gathered row, what it is multiplied by in `moment` and in `row_sum`.
    cdef real pairs[2 * PANEL]
    cdef int64_t first = 0, n, j, k, step = width + LINE
    cdef real scale = 1, target, weight_sum, target_sum, target_squares
    while first < entries.count:
        n = min(<int64_t>PANEL, entries.count - first)
        weight_sum = target_sum = target_squares = 0
        for j in range(n):
            k = first + j
            if k + GATHER_AHEAD < entries.readable:
                prefetch_row(
                    entries.other + entries.indices[k + GATHER_AHEAD] * width, width
                )
            if entries.weights != NULL:
                scale = root(entries.weights[k])
            target = scale * target_of(entries, k)
            set_multiple(
                normal.panel + j * step, scale,
                entries.other + entries.indices[k] * width, width,
            )
            pairs[2 * j] = target
            pairs[2 * j + 1] = scale
            weight_sum += scale * scale
            target_sum += scale * target
            target_squares += target * target
        normal.weight_sum += weight_sum
        normal.target_sum += target_sum
        normal.target_squares += target_squares
        add_band(2, 1, normal.moment, step, pairs, 2, normal.panel, n, 0, entries.rank)
        add_gram(normal.gram, normal.panel, n, entries.rank, step)
        first += n


cdef inline void eliminate_bias(
    Normal* normal, int64_t rank, real bias_variance
) noexcept nogil:
    """Take the row's own bias out of the system (a Schur complement), so that it needs
    no column in the padded rows.

    `bias_variance` is 1 / (weight_sum + the bias's penalty). The bias is then that
    times (target_sum - row_sum . x).
    """
    cdef int64_t row, start, end = round_up(rank, LANES)
    cdef real* sums = normal.row_sum
    for row in range(rank):
        start = row // LANES * LANES
        add_multiple(
            normal.gram + row * normal.step + start, -bias_variance * sums[row],
            sums + start, end - start,
        )
    add_multiple(normal.moment, -bias_variance * <real>normal.target_sum, sums, end)


cdef inline void factorize(
    real* matrix, real* inverse_pivots, int64_t size, int64_t step
) noexcept nogil:
    """Replace a positive semi-definite matrix by U, with U'U = matrix. U's diagonal is
    left zero.

    The inverses of the diagonal go into `inverse_pivots`. A pivot that is lost in
    rounding gets an inverse of zero, which drops that unknown: the equations are
    dependent, and the other unknowns still solve them.
    """
    cdef int64_t band, first, row, above, start, k, end = round_up(size, LANES)
    cdef real pivot, inverse
    cdef real* here
    cdef vec piece
    for row in range(size):
        inverse_pivots[row] = 16 * EPSILON * matrix[row * step + row]
    for band in range((size + TILE_ROWS - 1) // TILE_ROWS):
        first = band * TILE_ROWS
        if first:
            add_band(
                TILE_ROWS, -1, matrix + first * step, step, matrix + first, step,
                matrix, first, first, size,
            )
        for row in range(first, min(first + TILE_ROWS, size)):
            here = matrix + row * step
            pivot = here[row]
            for above in range(first, row):
                pivot -= matrix[above * step + row] * matrix[above * step + row]
            inverse = (
                1 / root(pivot)
                if pivot > inverse_pivots[row] and pivot > 0
                else <real>0
            )
            inverse_pivots[row] = inverse
            start = row // LANES
            for k in range(start, end // LANES):
                piece = load(here + k * LANES)
                for above in range(first, row):
                    piece = (
                        piece
                        - matrix[above * step + row]
                        * load(matrix + above * step + k * LANES)
                    )
                if k == start:
                    piece = piece * ones_after(row % LANES)
                store(here + k * LANES, inverse * piece)


cdef inline void invert_factor(
    const real* factor, const real* inverse_pivots, int64_t size, int64_t step,
    real* lower,
) noexcept nogil:
    """lower = the inverse of U', for the U of `factorize`. The matrix's inverse is
    lower' lower.
    """
    cdef int64_t band, first, row, above, k
    cdef vec piece
    for row in range(round_up(size, TILE_ROWS)):
        clear(lower + row * step, round_up(size, LANES))
        lower[row * step + row] = 1
    for band in range((size + TILE_ROWS - 1) // TILE_ROWS):
        first = band * TILE_ROWS
        if first:
            add_band(
                TILE_ROWS, -1, lower + first * step, step, factor + first, step, lower,
                first, 0, first,
            )
        for row in range(first, min(first + TILE_ROWS, size)):
            for k in range(row // LANES + 1):
                piece = load(lower + row * step + k * LANES)
                for above in range(first, row):
                    piece = (
                        piece
                        - factor[above * step + row]
                        * load(lower + above * step + k * LANES)
                    )
                store(lower + row * step + k * LANES, inverse_pivots[row] * piece)


cdef inline real solve(
    const real* factor, const real* inverse_pivots, int64_t size, int64_t step,
    real* vector,
) noexcept nogil:
    """Replace b by x, where U'U x = b for the U of `factorize`. Returns b . x."""
    cdef int64_t row, start, end = round_up(size, LANES)
    cdef real value, energy = 0
    for row in range(size):
        start = row // LANES * LANES
        value = vector[row] * inverse_pivots[row]
        energy += value * value
        add_multiple(vector + start, -value, factor + row * step + start, end - start)
    for row in range(size - 1, -1, -1):
        start = row // LANES * LANES
        value = dot(factor + row * step + start, vector + start, end - start)
        vector[row] = (vector[row] * inverse_pivots[row] - value) * inverse_pivots[row]
    return energy


cdef inline void solve_and_invert(
    Normal* normal, const real* right_side, real* solution, int64_t size
) noexcept nogil:
    """Solve the system, and leave `invert_factor`'s result in `panel`. The `solution`
    may be the `right_side`.
    """
    cdef int64_t row, k
    cdef vec sums
    factorize(normal.gram, normal.inverse_pivots, size, normal.step)
    invert_factor(normal.gram, normal.inverse_pivots, size, normal.step, normal.panel)
    # With the inverse at hand, two products are quicker than two substitutions, whose
    # steps wait for each other.
    for row in range(size):
        normal.inverse_pivots[row] = dot(
            normal.panel + row * normal.step, right_side, round_up(row + 1, LANES)
        )
    for k in range((size + LANES - 1) // LANES):
        sums = splat(0)
        for row in range(k * LANES, size):
            sums = (
                sums
                + normal.inverse_pivots[row]
                * load(normal.panel + row * normal.step + k * LANES)
            )
        store(solution + k * LANES, sums)
