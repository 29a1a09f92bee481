"""Non-negative least squares for every row, by coordinate descent.

A row x lowers x' G x / 2 - (b - l1) . x over x >= 0. Each step sets one coordinate to
its best value: x_j = max(0, x_j + (b_j - l1 - G_j . x) / G_jj). A row stops after
`n_sweeps` over its coordinates, or once a sweep's squared steps add up to less than
`tol` times the first sweep's. So its result depends on that row alone.
Both functions return the seconds that they took.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, block_start, index_address, own_scratch
from normal cimport (
    Entries, Normal, add_entries, clear_normal, narrow_to_row, normal_size,
    place_normal,
)
from vectors cimport (
    LANES, LINE, add_multiple, address, dot, flush_subnormals, greater, load, real,
    restore_subnormals, splat, store, vec,
)

cdef enum:
    # Rows that share a Gram matrix descend side by side, in so many vectors.
    VECTORS = 4


cdef struct Descent:
    int64_t rank
    int64_t width
    real l1
    int n_sweeps
    real tol


def with_shared_gram(
    const real[:, ::1] gram, const real[:, ::1] targets, real l1, int n_sweeps,
    real tol, real[:, ::1] rows, real momentum, real[:, ::1] ahead,
    double[::1] overlaps, int n_threads,
):
    """Update `rows` in place, where all have this G and each its own b in `targets`.

    Unless it is None, `ahead` gets max(0, new + momentum (new - old)). `overlaps` gets
    each row's (b - l1) . x.
    """
    cdef Descent descent = Descent(gram.shape[0], rows.shape[1], l1, n_sweeps, tol)
    cdef int64_t n_rows = rows.shape[0], size = VECTORS * LANES, tile, first
    cdef real* extrapolated = NULL if ahead is None else &ahead[0, 0]
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, 2 * sizeof(real) * size * descent.rank)
    cdef double started = perf_counter()
    for tile in prange(
        (n_rows + size - 1) // size, nogil=True, num_threads=n_threads,
        schedule="guided",
    ):
        first = tile * size
        solve_tile(
            &descent, &gram[0, 0], &targets[first, 0], &rows[first, 0],
            min(size, n_rows - first), momentum,
            extrapolated if extrapolated == NULL
            else extrapolated + first * descent.width,
            &overlaps[first], <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void solve_tile(
    const Descent* descent, const real* gram, const real* targets, real* rows,
    int64_t n_rows, real momentum, real* ahead, double* overlaps, real* scratch,
) noexcept nogil:
    """The rows are transposed into the scratch memory, so that each has a lane."""
    cdef int64_t size = VECTORS * LANES, rank = descent.rank, width = descent.width
    cdef int64_t row, j
    cdef real* x = scratch
    cdef real* b = scratch + size * rank
    cdef real new
    cdef double overlap
    cdef unsigned mode = flush_subnormals()
    for row in range(n_rows):
        for j in range(rank):
            x[j * size + row] = rows[row * width + j]
            b[j * size + row] = targets[row * width + j] - descent.l1
    descend_together(descent, gram, b, x, n_rows)
    for row in range(n_rows):
        overlap = 0
        for j in range(rank):
            new = x[j * size + row]
            overlap += new * b[j * size + row]
            if ahead != NULL:
                ahead[row * width + j] = max(
                    new + momentum * (new - rows[row * width + j]), <real>0
                )
            rows[row * width + j] = new
        overlaps[row] = overlap
    restore_subnormals(mode)


cdef inline void descend_together(
    const Descent* descent, const real* gram, const real* b, real* x, int64_t n_rows
) noexcept nogil:
    cdef int64_t size = VECTORS * LANES, rank = descent.rank, i, j, v, row, at
    cdef real is_active[VECTORS * LINE]
    cdef real moves[VECTORS * LINE]
    cdef real limits[VECTORS * LINE]
    cdef vec slopes[VECTORS]
    cdef vec squares[VECTORS]
    cdef vec old, step
    cdef real curvature, inverse, n_active
    cdef int sweep
    for row in range(size):
        is_active[row] = row < n_rows
        limits[row] = 0
    for sweep in range(descent.n_sweeps):
        for v in range(VECTORS):
            squares[v] = splat(0)
        for j in range(rank):
            for v in range(VECTORS):
                slopes[v] = load(b + j * size + v * LANES)
            for i in range(rank):
                for v in range(VECTORS):
                    slopes[v] = (
                        slopes[v] - gram[j * rank + i] * load(x + i * size + v * LANES)
                    )
            curvature = gram[j * rank + j]
            inverse = 1 / curvature if curvature > 0 else <real>0
            for v in range(VECTORS):
                at = j * size + v * LANES
                old = load(x + at)
                step = greater(inverse * slopes[v], -old) * load(is_active + v * LANES)
                store(x + at, old + step)
                squares[v] = squares[v] + curvature * step * step
        for v in range(VECTORS):
            store(moves + v * LANES, squares[v])
        n_active = 0
        for row in range(size):
            if sweep == 0:
                limits[row] = descent.tol * moves[row]
            is_active[row] = moves[row] > limits[row]
            n_active += is_active[row]
        if n_active == 0:
            break


def with_own_grams(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[:, ::1] other, const real[::1] ridges, real l1, int n_sweeps, real tol,
    real[:, ::1] rows, double[::1] squares, int n_threads,
):
    """Update `rows` in place, each by its own entries v and their rows y of `other`.

    G is diag(ridges) + sum y y', and b is sum v y. `squares` gets each row's sum of
    squared errors.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, width = other.shape[1]
    cdef int64_t n_blocks = 16 * n_threads, block, row
    cdef Descent descent = Descent(ridges.shape[0], width, l1, n_sweeps, tol)
    cdef Entries entries = Entries(
        0, indices.shape[0], index_address(indices), address(values), NULL,
        &other[0, 0], NULL, descent.rank, width,
    )
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * normal_size(width))
    cdef double started = perf_counter()
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        for row in range(
            block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks),
        ):
            squares[row] = solve_row(
                &descent, entries, &indptr[0], row, &ridges[0], &rows[row, 0],
                <real*>own_scratch(&scratch),
            )
    return perf_counter() - started


cdef double solve_row(
    const Descent* descent, Entries entries, const int64_t* indptr, int64_t row,
    const real* ridges, real* x, real* scratch,
) noexcept nogil:
    cdef int64_t rank = descent.rank, width = descent.width, i, j
    cdef unsigned mode = flush_subnormals()
    cdef Normal normal
    narrow_to_row(&entries, indptr, row)
    place_normal(&normal, scratch, width)
    clear_normal(&normal, rank)
    add_entries(&entries, &normal, width)
    for i in range(rank):
        for j in range(i):
            normal.gram[i * normal.step + j] = normal.gram[j * normal.step + i]

    # The slopes b - G x of the squared error, which each step keeps up to date.
    cdef real* slopes = normal.row_sum
    for j in range(width):
        slopes[j] = normal.moment[j]
    for j in range(rank):
        add_multiple(slopes, -x[j], normal.gram + j * normal.step, width)
    descend_alone(descent, &normal, ridges, slopes, x)
    restore_subnormals(mode)
    return normal.target_squares - dot(x, normal.moment, width) - dot(x, slopes, width)


cdef inline void descend_alone(
    const Descent* descent, const Normal* normal, const real* ridges, real* slopes,
    real* x,
) noexcept nogil:
    cdef real curvature, step, squares, limit = 0
    cdef int64_t j
    cdef int sweep
    for sweep in range(descent.n_sweeps):
        squares = 0
        for j in range(descent.rank):
            curvature = normal.gram[j * normal.step + j] + ridges[j]
            step = -x[j]
            if curvature > 0:
                step = max(
                    (slopes[j] - ridges[j] * x[j] - descent.l1) / curvature, step
                )
            if step != 0:
                x[j] += step
                add_multiple(
                    slopes, -step, normal.gram + j * normal.step, descent.width
                )
                squares += curvature * step * step
        if sweep == 0:
            limit = descent.tol * squares
        if squares <= limit:
            break
