"""The two dense products that tall, padded factors need between sparse passes, on the kernels' own threads."""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from basics cimport Scratch, allocate, own_scratch
from normal cimport PANEL, add_band
from vectors cimport (
    LANES, TILE_ROWS, address, flush_subnormals, multiply_tile, real, restore_subnormals, set_multiple, splat, store,
    vec,
)


cdef struct Rows:
    const real* values
    int64_t rank
    int64_t width


def cross(
    const real[:, ::1] left, int64_t left_rank, const real[:, ::1] right, int64_t right_rank, const real[::1] weights,
    bint upper, real[:, :, ::1] parts, int n_threads,
):
    """Cut the rows into one block for each of `parts`, and add to it the block's left' diag(weights) right.

    `weights` may be None. With `upper`, only the upper triangle is sure to be filled.
    """
    cdef int64_t n = left.shape[0], n_blocks = parts.shape[0], block
    cdef Rows a = Rows(&left[0, 0], left_rank, left.shape[1]), b = Rows(&right[0, 0], right_rank, right.shape[1])
    cdef const real* by_row = address(weights)
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * PANEL * b.width)
    cdef double started = perf_counter()
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        add_block(
            &parts[block, 0, 0], a, b, by_row, upper, n * block // n_blocks, n * (block + 1) // n_blocks,
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void add_block(
    real* part, Rows left, Rows right, const real* weights, bint upper, int64_t first, int64_t last, real* weighted
) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef const real* panel
    cdef int64_t n, j, band, top
    while first < last:
        n, panel = min(<int64_t>PANEL, last - first), right.values + first * right.width
        if weights != NULL:
            for j in range(n):
                set_multiple(weighted + j * right.width, weights[first + j], panel + j * right.width, right.width)
            panel = weighted
        for band in range((left.rank + TILE_ROWS - 1) // TILE_ROWS):
            top = band * TILE_ROWS
            add_band(
                TILE_ROWS, 1, part + top * right.width, right.width, left.values + first * left.width + top,
                left.width, panel, n, top if upper else 0, right.rank,
            )
        first += n
    restore_subnormals(mode)


def transform(const real[:, ::1] rows, const real[:, ::1] small, real[:, ::1] out, int n_threads):
    """out = rows @ small, where `small` has a padded row for each factor. `out` may be `rows`."""
    cdef int64_t n = rows.shape[0], block, first
    cdef Rows matrix = Rows(&small[0, 0], small.shape[0], small.shape[1])
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * PANEL * rows.shape[1])
    cdef double started = perf_counter()
    for block in prange((n + PANEL - 1) // PANEL, nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=8):
        first = block * PANEL
        transform_panel(
            &rows[first, 0], min(<int64_t>PANEL, n - first), rows.shape[1], matrix, &out[first, 0],
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void transform_panel(const real* rows, int64_t n, int64_t width, Rows small, real* out, real* copy) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef int64_t column = 0
    memcpy(copy, rows, n * width * sizeof(real))
    while column + LANES < small.width:
        transform_strip(2, copy, n, width, small, column, out)
        column += 2 * LANES
    if column < small.width:
        transform_strip(1, copy, n, width, small, column, out)
    restore_subnormals(mode)


cdef inline void transform_strip(
    int n_vectors, const real* rows, int64_t n, int64_t width, Rows small, int64_t column, real* out
) noexcept nogil:
    cdef vec sums[16]
    cdef int64_t tile, first
    cdef int r, v
    for tile in range((n + TILE_ROWS - 1) // TILE_ROWS):
        first = tile * TILE_ROWS
        for r in range(TILE_ROWS * n_vectors):
            sums[r] = splat(0)
        multiply_tile(
            TILE_ROWS, n_vectors, rows + first * width, width, 1, small.values + column, small.width, small.rank, sums
        )
        for r in range(TILE_ROWS):
            if first + r < n:
                for v in range(n_vectors):
                    store(out + (first + r) * small.width + column + v * LANES, sums[r * n_vectors + v])
