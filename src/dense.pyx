"""The two dense products that tall, padded factors need between sparse passes, on the kernels' own threads."""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from basics cimport Scratch, allocate, own_scratch
from normal cimport PANEL, add_gram
from vectors cimport LANES, TILE_ROWS, flush_subnormals, multiply_tile, real, restore_subnormals, splat, store, vec


def gram(const real[:, ::1] rows, int64_t rank, real[:, :, ::1] parts, int n_threads):
    """Cut the rows into one block for each of `parts`, and add the block's rows' rows to its upper triangle."""
    cdef int64_t n = rows.shape[0], n_blocks = parts.shape[0], block
    cdef double started = perf_counter()
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        add_block(&parts[block, 0, 0], &rows[0, 0], n * block // n_blocks, n * (block + 1) // n_blocks, rank,
                  rows.shape[1])
    return perf_counter() - started


cdef void add_block(real* part, const real* rows, int64_t first, int64_t last, int64_t rank,
                    int64_t width) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    while first < last:
        add_gram(part, rows + first * width, min(<int64_t>PANEL, last - first), rank, width)
        first += PANEL
    restore_subnormals(mode)


def transform(real[:, ::1] rows, const real[:, ::1] square, int n_threads):
    """rows = rows @ square, in place. `square` has a padded row for each factor."""
    cdef int64_t n = rows.shape[0], width = rows.shape[1], block, first
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * PANEL * width)
    cdef double started = perf_counter()
    for block in prange((n + PANEL - 1) // PANEL, nogil=True, num_threads=n_threads, schedule="dynamic", chunksize=8):
        first = block * PANEL
        transform_panel(&rows[first, 0], min(<int64_t>PANEL, n - first), &square[0, 0], square.shape[0], width,
                        <real*>own_scratch(&scratch))
    return perf_counter() - started


cdef void transform_panel(real* rows, int64_t n, const real* square, int64_t rank, int64_t width,
                          real* copy) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef int64_t column = 0
    memcpy(copy, rows, n * width * sizeof(real))
    while column + LANES < width:
        transform_strip(2, rows + column, n, copy, square + column, rank, width)
        column += 2 * LANES
    if column < width:
        transform_strip(1, rows + column, n, copy, square + column, rank, width)
    restore_subnormals(mode)


cdef inline void transform_strip(int n_vectors, real* out, int64_t n, const real* rows, const real* square,
                                 int64_t rank, int64_t width) noexcept nogil:
    cdef vec sums[16]
    cdef int64_t tile, first
    cdef int r, v
    for tile in range((n + TILE_ROWS - 1) // TILE_ROWS):
        first = tile * TILE_ROWS
        for r in range(TILE_ROWS * n_vectors):
            sums[r] = splat(0)
        multiply_tile(TILE_ROWS, n_vectors, rows + first * width, width, 1, square, width, rank, sums)
        for r in range(TILE_ROWS):
            if first + r < n:
                for v in range(n_vectors):
                    store(out + (first + r) * width + v * LANES, sums[r * n_vectors + v])
