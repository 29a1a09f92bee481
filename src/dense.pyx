"""The dense work between sparse passes, on the kernels' own threads: two products of
tall factors, and sums of vectors.

A tall input may be a slice of a wider matrix, as long as the values within a row are
adjacent.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from basics cimport Scratch, allocate, own_scratch
from normal cimport PANEL, add_band
from vectors cimport (
    LANES, LINE, TILE_ROWS, address, flush_subnormals, load, multiply_tile, real,
    restore_subnormals, round_up, set_multiple, splat, store, total, vec,
)


cdef struct Rows:
    const real* values
    int64_t step  # from one row to the next
    int64_t n_columns
    int64_t width  # the columns, rounded up to whole cache lines


cdef struct Small:
    const real* values
    int64_t rank  # its number of rows
    int64_t width


cdef Rows rows_of(const real[:, :] matrix) except *:
    if (
        matrix.shape[0]
        and matrix.shape[1] > 1
        and matrix.strides[1] != <int64_t>sizeof(real)
    ):
        raise ValueError("the values within a row must be adjacent")
    cdef int64_t step = matrix.strides[0] // <int64_t>sizeof(real)
    return Rows(&matrix[0, 0], step, matrix.shape[1], round_up(matrix.shape[1], LINE))


cdef inline const real* copy_panel(
    Rows rows, int64_t first, int64_t n, real* copy
) noexcept nogil:
    """n rows, `width` apart. The copy's padding is left as it is."""
    cdef int64_t j
    if rows.step == rows.n_columns == rows.width:
        memcpy(copy, rows.values + first * rows.step, n * rows.width * sizeof(real))
    else:
        for j in range(n):
            memcpy(
                copy + j * rows.width, rows.values + (first + j) * rows.step,
                rows.n_columns * sizeof(real),
            )
    return copy


cdef inline const real* padded_panel(
    Rows rows, int64_t first, int64_t n, real* copy
) noexcept nogil:
    """The same, but rows that are padded already stay where they are."""
    if rows.step == rows.n_columns == rows.width:
        return rows.values + first * rows.step
    return copy_panel(rows, first, n, copy)


def cross(
    const real[:, :] left, int64_t left_rank, const real[:, :] right,
    int64_t right_rank, const real[::1] weights, bint upper, real[:, :, ::1] parts,
    int n_threads,
):
    """Cut the rows into one block for each of `parts`, and add to it the block's left'
    diag(weights) right.

    `weights` may be None. With `upper`, only the upper triangle is sure to be filled.
    """
    cdef int64_t n = left.shape[0], n_blocks = parts.shape[0], block
    cdef Rows a = rows_of(left), b = rows_of(right)
    cdef const real* by_row = address(weights)
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * PANEL * (a.width + b.width))
    cdef double started = perf_counter()
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        add_block(
            &parts[block, 0, 0], a, left_rank, b, right_rank, by_row, upper,
            n * block // n_blocks, n * (block + 1) // n_blocks,
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void add_block(
    real* part, Rows left, int64_t left_rank, Rows right, int64_t right_rank,
    const real* weights, bint upper, int64_t first, int64_t last, real* scratch,
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef const real* left_panel
    cdef const real* panel
    cdef int64_t n, j, band, top
    while first < last:
        n = min(<int64_t>PANEL, last - first)
        panel = padded_panel(right, first, n, scratch)
        left_panel = padded_panel(left, first, n, scratch + PANEL * right.width)
        if weights != NULL:
            for j in range(n):
                set_multiple(
                    scratch + j * right.width, weights[first + j],
                    panel + j * right.width, right.width,
                )
            panel = scratch
        for band in range((left_rank + TILE_ROWS - 1) // TILE_ROWS):
            top = band * TILE_ROWS
            add_band(
                TILE_ROWS, 1, part + top * right.width, right.width, left_panel + top,
                left.width, panel, n, top if upper else 0, right_rank,
            )
        first += n
    restore_subnormals(mode)


def transform(
    const real[:, :] rows, const real[:, ::1] small, real[:, ::1] out, int n_threads
):
    """out = rows @ small, where `small` has a padded row for each factor. `out` may be
    `rows`.
    """
    cdef int64_t n = rows.shape[0], block, first
    cdef Rows tall = rows_of(rows)
    cdef Small matrix = Small(&small[0, 0], small.shape[0], small.shape[1])
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * PANEL * tall.width)
    cdef double started = perf_counter()
    for block in prange(
        (n + PANEL - 1) // PANEL, nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=8,
    ):
        first = block * PANEL
        transform_panel(
            tall, first, min(<int64_t>PANEL, n - first), matrix, &out[first, 0],
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void transform_panel(
    Rows rows, int64_t first, int64_t n, Small small, real* out, real* copy
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef int64_t column = 0
    copy_panel(rows, first, n, copy)
    while column + LANES < small.width:
        transform_strip(2, copy, n, rows.width, small, column, out)
        column += 2 * LANES
    if column < small.width:
        transform_strip(1, copy, n, rows.width, small, column, out)
    restore_subnormals(mode)


cdef inline void transform_strip(
    int n_vectors, const real* rows, int64_t n, int64_t width, Small small,
    int64_t column, real* out,
) noexcept nogil:
    cdef vec sums[16]
    cdef int64_t tile, first
    cdef int r, v
    for tile in range((n + TILE_ROWS - 1) // TILE_ROWS):
        first = tile * TILE_ROWS
        for r in range(TILE_ROWS * n_vectors):
            sums[r] = splat(0)
        multiply_tile(
            TILE_ROWS, n_vectors, rows + first * width, width, 1, small.values + column,
            small.width, small.rank, sums,
        )
        for r in range(TILE_ROWS):
            if first + r < n:
                for v in range(n_vectors):
                    store(
                        out + (first + r) * small.width + column + v * LANES,
                        sums[r * n_vectors + v],
                    )


def combine(
    real a, const real[::1] x, real b, const real[::1] y, real[::1] out,
    double[:, ::1] dots, int n_threads,
):
    """out = a x + b y, where `out` may be x or y. Each row of `dots` gets one block's
    out . out and out . x.
    """
    cdef int64_t n = out.shape[0], n_blocks = dots.shape[0], block
    cdef double started = perf_counter()
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="static"):
        combine_block(
            a,
            &x[0], b, &y[0], &out[0], n * block // n_blocks,
            n * (block + 1) // n_blocks, &dots[block, 0],
        )
    return perf_counter() - started


cdef void combine_block(
    real a, const real* x, real b, const real* y, real* out, int64_t k, int64_t end,
    double* dots,
) noexcept nogil:
    cdef vec piece, squares = splat(0), products = splat(0)
    cdef real value
    while k + LANES <= end:
        piece = a * load(x + k) + b * load(y + k)
        squares, products = squares + piece * piece, products + piece * load(x + k)
        store(out + k, piece)
        k += LANES
    dots[0], dots[1] = total(squares), total(products)
    while k < end:
        value = a * x[k] + b * y[k]
        dots[0] += value * value
        dots[1] += value * x[k]
        out[k] = value
        k += 1
