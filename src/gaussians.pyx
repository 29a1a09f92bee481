"""Many small Gaussians with full covariances, for tables."""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from basics cimport Scratch, allocate, own_scratch
from normal cimport Normal, add_gram, clear_upper, normal_size, place_normal, solve_and_invert
from vectors cimport (
    LANES, LINE, clear, flush_subnormals, load, ones_after, real, restore_subnormals, round_up, set_multiple, splat,
    store,
)


def posteriors(real[:, :] matrices, const real[::1] shared, real[:, ::1] vectors, int n_threads):
    """Gaussians in full, from their natural parameters to their moments, in place.

    A row of `matrices` is a packed upper triangle, and contiguous. In go the precision less `shared` and, in `vectors`,
    the precision times the mean. Out come E[x x'] and E[x].
    """
    cdef int64_t size = vectors.shape[1], width = round_up(size, LINE), u
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * (normal_size(width) + (width + 3) * width + LINE))
    cdef double started = perf_counter()
    for u in prange(vectors.shape[0], nogil=True, num_threads=n_threads, schedule="guided"):
        to_moments(&matrices[u, 0], &shared[0], &vectors[u, 0], size, width, <real*>own_scratch(&scratch))
    return perf_counter() - started


cdef void to_moments(
    real* packed, const real* shared, real* vector, int64_t size, int64_t width, real* scratch
) noexcept nogil:
    # Triangles are copied in whole vectors through `line`, where it does no harm to run past the end of a row.
    cdef int64_t row, k, at = 0, n_packed = size * (size + 1) // 2
    cdef real* line = scratch + normal_size(width) + width + LINE
    cdef unsigned mode = flush_subnormals()
    cdef Normal normal
    place_normal(&normal, scratch, width)
    clear_upper(normal.gram, size, normal.step)
    clear(normal.moment, width)
    for k in range(n_packed):
        line[k] = packed[k] + shared[k]
    for row in range(size):
        for k in range((size - row + LANES - 1) // LANES):
            store(
                normal.gram + row * normal.step + row + k * LANES,
                load(line + at + k * LANES) * (splat(1) - ones_after(min(size - row - k * LANES, <int64_t>LANES) - 1)),
            )
        at += size - row
        normal.moment[row] = vector[row]
    solve_and_invert(&normal, normal.moment, normal.moment, size)
    # With the mean as one more row, the Gram matrix of the inverted factor is the second moment.
    set_multiple(normal.panel + size * normal.step, 1, normal.moment, width)
    clear_upper(normal.gram, size, normal.step)
    add_gram(normal.gram, normal.panel, size + 1, size, normal.step)
    at = 0
    for row in range(size):
        set_multiple(line + at, 1, normal.gram + row * normal.step + row, round_up(size - row, LANES))
        at += size - row
        vector[row] = normal.moment[row]
    memcpy(packed, line, n_packed * sizeof(real))
    restore_subnormals(mode)
