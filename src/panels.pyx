"""Rows turned into panels of shape (depth, two cache lines), with a row in each column,
and products with those.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport prefetch
from vectors cimport (
    LANES, LINE, TILE_ROWS, flush_subnormals, load, multiply_tile, real,
    restore_subnormals, splat, store, vec,
)


def pack(
    const real[:, :] rows, const int32_t[::1] order, real[:, :, ::1] panels,
    int n_threads,
):
    """Fill the panels with these of the rows, of which there is one for each column."""
    cdef int64_t panel
    cdef int64_t size = sizeof(real)
    cdef int64_t row_step = rows.strides[0] // size
    cdef int64_t step = rows.strides[1] // size
    cdef double started = perf_counter()
    if rows.shape[1] == 0:
        return 0.0
    for panel in prange(
        panels.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        pack_panel(
            &rows[0, 0], row_step, step, rows.shape[1], &order[2 * LINE * panel],
            &panels[panel, 0, 0],
        )
    return perf_counter() - started


cdef void pack_panel(
    const real* rows, int64_t row_step, int64_t step, int64_t depth,
    const int32_t* order, real* panel,
) noexcept nogil:
    """Across all the rows at once, so that their reads from memory overlap."""
    cdef const real* starts[2 * 16]
    cdef int64_t column, k
    for column in range(2 * LINE):
        starts[column] = rows + order[column] * row_step
    for k in range(depth):
        for column in range(2 * LINE):
            panel[2 * LINE * k + column] = starts[column][k * step]


def subtract_products(
    real[:, :] target, const real[:, ::1] left, const real[:, :, ::1] panels
):
    """target -= left @ right', for the first rows of the packed `right`. It is for
    callers with threads of their own.

    The cells of a row of `target` must be adjacent.
    """
    cdef int64_t n_rows = target.shape[0]
    cdef int64_t n_columns = target.shape[1]
    cdef int64_t depth = left.shape[1]
    cdef int64_t strip, column, row
    cdef int64_t step = target.strides[0] // sizeof(real)
    cdef const real* right
    cdef unsigned mode
    cdef double started = perf_counter()
    with nogil:
        mode = flush_subnormals()
        for strip in range((n_columns + 2 * LANES - 1) // (2 * LANES)):
            column, row = 2 * LANES * strip, 0
            right = &panels[column // (2 * LINE), 0, column % (2 * LINE)]
            while row + TILE_ROWS <= n_rows:
                subtract_tile(
                    TILE_ROWS, &target[row, column], step, n_columns - column,
                    &left[row, 0], right, depth,
                )
                row += TILE_ROWS
            while row < n_rows:
                subtract_tile(
                    1,
                    &target[row, column], step, n_columns - column, &left[row, 0],
                    right, depth,
                )
                row += 1
        restore_subnormals(mode)
    return perf_counter() - started


cdef inline void subtract_tile(
    int n_rows, real* target, int64_t step, int64_t n_columns, const real* left,
    const real* right, int64_t depth,
) noexcept nogil:
    cdef vec sums[16]
    cdef real tile[16 * 16]
    cdef int r, v
    for r in range(n_rows):
        for v in range(2):
            sums[2 * r + v] = splat(0)
            prefetch(target + r * step + v * LANES)
    multiply_tile(n_rows, 2, left, depth, 1, right, 2 * LINE, depth, sums)
    if n_columns >= 2 * LANES:
        for r in range(n_rows):
            for v in range(2):
                store(
                    target + r * step + v * LANES,
                    load(target + r * step + v * LANES) - sums[2 * r + v],
                )
        return
    for v in range(2 * n_rows):
        store(tile + v * LANES, sums[v])
    for r in range(n_rows):
        for v in range(n_columns):
            target[r * step + v] -= tile[2 * r * LANES + v]
