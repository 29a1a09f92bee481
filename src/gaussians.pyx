"""Many small Gaussians with full covariances, for tables."""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from basics cimport Scratch, allocate, own_scratch
from normal cimport (
    Normal, add_gram, clear_upper, factorize, normal_size, place_normal, solve,
    solve_and_invert,
)
from vectors cimport (
    LANES, LINE, clear, flush_subnormals, load, ones_after, real, restore_subnormals,
    round_up, set_multiple, splat, store,
)


def posteriors(
    real[:, :] matrices, const real[::1] shared, real[:, ::1] vectors, int n_threads
):
    """Turn each Gaussian's natural parameters into its moments, in place.

    A row of `matrices` is a contiguous, packed upper triangle. It holds the precision
    less `shared`, and gets E[x x']. A row of `vectors` holds the precision times the
    mean, and gets E[x].
    """
    cdef int64_t size = vectors.shape[1], width = round_up(size, LINE), u
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, scratch_bytes(width))
    cdef double started = perf_counter()
    for u in prange(
        vectors.shape[0], nogil=True, num_threads=n_threads, schedule="guided"
    ):
        to_moments(
            &matrices[u, 0], &shared[0], &vectors[u, 0], size, width,
            <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


def means(
    const real[:, :] matrices, const real[::1] shared, real[:, :, ::1] vectors,
    int n_threads,
):
    """As `posteriors`, but for E[x] alone, and for several layers of `vectors` under
    the same `matrices`.
    """
    cdef int64_t size = vectors.shape[2]
    cdef int64_t width = round_up(size, LINE)
    cdef int64_t n_rows = vectors.shape[1]
    cdef int64_t u
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, scratch_bytes(width))
    cdef double started = perf_counter()
    for u in prange(n_rows, nogil=True, num_threads=n_threads, schedule="guided"):
        to_means(
            &matrices[u, 0], &shared[0], &vectors[0, u, 0], vectors.shape[0],
            n_rows * size, size, width, <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef inline int64_t scratch_bytes(int64_t width) noexcept:
    return sizeof(real) * (normal_size(width) + (width + 3) * width + LINE)


cdef inline real* unpack(
    Normal* normal, const real* packed, const real* shared, int64_t size, int64_t width,
    real* scratch,
) noexcept nogil:
    """Place `normal` in the scratch memory with the Gram matrix packed + shared, and
    return the spare `line` there.

    Triangles are copied in whole vectors through `line`, where it does no harm to run
    past the end of a row.
    """
    cdef int64_t row, k, at = 0
    cdef real* line = scratch + normal_size(width) + width + LINE
    place_normal(normal, scratch, width)
    clear_upper(normal.gram, size, normal.step)
    clear(normal.moment, width)
    for k in range(size * (size + 1) // 2):
        line[k] = packed[k] + shared[k]
    for row in range(size):
        for k in range((size - row + LANES - 1) // LANES):
            store(
                normal.gram + row * normal.step + row + k * LANES,
                load(line + at + k * LANES)
                * (
                    splat(1)
                    - ones_after(min(size - row - k * LANES, <int64_t>LANES) - 1)
                ),
            )
        at += size - row
    return line


cdef void to_means(
    const real* packed, const real* shared, real* vectors, int64_t n_layers,
    int64_t layer_step, int64_t size, int64_t width, real* scratch,
) noexcept nogil:
    cdef int64_t layer
    cdef unsigned mode = flush_subnormals()
    cdef Normal normal
    unpack(&normal, packed, shared, size, width, scratch)
    factorize(normal.gram, normal.inverse_pivots, size, normal.step)
    for layer in range(n_layers):
        memcpy(normal.moment, vectors + layer * layer_step, size * sizeof(real))
        solve(normal.gram, normal.inverse_pivots, size, normal.step, normal.moment)
        memcpy(vectors + layer * layer_step, normal.moment, size * sizeof(real))
    restore_subnormals(mode)


cdef void to_moments(
    real* packed, const real* shared, real* vector, int64_t size, int64_t width,
    real* scratch,
) noexcept nogil:
    cdef int64_t row, at = 0
    cdef unsigned mode = flush_subnormals()
    cdef Normal normal
    cdef real* line = unpack(&normal, packed, shared, size, width, scratch)
    memcpy(normal.moment, vector, size * sizeof(real))
    solve_and_invert(&normal, normal.moment, normal.moment, size)
    # With the mean as one more row, the Gram matrix of the inverted factor is the
    # second moment.
    set_multiple(normal.panel + size * normal.step, 1, normal.moment, width)
    clear_upper(normal.gram, size, normal.step)
    add_gram(normal.gram, normal.panel, size + 1, size, normal.step)
    for row in range(size):
        set_multiple(
            line + at, 1, normal.gram + row * normal.step + row,
            round_up(size - row, LANES),
        )
        at += size - row
        vector[row] = normal.moment[row]
    memcpy(packed, line, at * sizeof(real))
    restore_subnormals(mode)
