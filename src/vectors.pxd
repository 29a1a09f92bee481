# The primitives of simd.h, and operations on rows of factors. A row is padded with
# zeros to `width` values, a whole number of cache lines. Inline functions are always
# inlined: pass a constant and their loops unroll.
from libc.stdint cimport int8_t, int64_t

from basics cimport prefetch


cdef extern from "simd.h" nogil:
    # Cython needs only to know that these are numbers; C decides which. Cast literals
    # (<real>0.5) to stay in float32.
    ctypedef double real
    ctypedef long double vec
    enum:
        LANES
        LINE
        TILE_ROWS
    const real EPSILON
    real root(real x)
    vec load(const real* source)
    vec load_bytes(const int8_t* source)
    void store(real* target, vec value)
    vec splat(real value)
    vec ones_after(int lane)
    vec lesser(vec a, vec b)
    vec greater(vec a, vec b)
    unsigned lanes_above(vec a, vec b)
    real total(vec a)
    void four_totals(vec a, vec b, vec c, vec d, real* totals)
    unsigned flush_subnormals()
    void restore_subnormals(unsigned mode)


cdef inline const real* address(const real[::1] array) noexcept:
    """NULL for an array that is None or empty."""
    if array is None or array.shape[0] == 0:
        return NULL
    return &array[0]


cdef inline int64_t round_up(int64_t n, int64_t step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline vec products(const real* x, const real* y, int64_t width) noexcept nogil:
    """A vector whose lanes add up to the dot product."""
    cdef vec sums = load(x) * load(y)
    cdef int64_t k
    for k in range(1, width // LANES):
        sums = sums + load(x + k * LANES) * load(y + k * LANES)
    return sums


cdef inline real dot(const real* x, const real* y, int64_t width) noexcept nogil:
    return total(products(x, y, width))


cdef inline void add_multiple(
    real* target, real multiple, const real* source, int64_t width
) noexcept nogil:
    cdef int64_t k
    for k in range(width // LANES):
        store(
            target + k * LANES,
            load(target + k * LANES) + multiple * load(source + k * LANES),
        )


cdef inline void set_multiple(
    real* target, real multiple, const real* source, int64_t width
) noexcept nogil:
    cdef int64_t k
    for k in range(width // LANES):
        store(target + k * LANES, multiple * load(source + k * LANES))


cdef inline void clear(real* target, int64_t width) noexcept nogil:
    cdef int64_t k
    for k in range(width // LANES):
        store(target + k * LANES, splat(0))


cdef inline void prefetch_row(const real* row, int64_t width) noexcept nogil:
    cdef int64_t line
    for line in range(width // LINE):
        prefetch(row + line * LINE)


cdef inline void four_dots(
    const real* x, const real** rows, int64_t width, real* dots
) noexcept nogil:
    """The dot products of x with four rows, whose horizontal sums share
    their shuffles.
    """
    cdef vec piece = load(x)
    cdef vec a = piece * load(rows[0])
    cdef vec b = piece * load(rows[1])
    cdef vec c = piece * load(rows[2])
    cdef vec d = piece * load(rows[3])
    cdef int64_t k
    for k in range(1, width // LANES):
        piece = load(x + k * LANES)
        a = a + piece * load(rows[0] + k * LANES)
        b = b + piece * load(rows[1] + k * LANES)
        c = c + piece * load(rows[2] + k * LANES)
        d = d + piece * load(rows[3] + k * LANES)
    four_totals(a, b, c, d, dots)


cdef inline void add_four(
    real* target, const real* multiples, const real** rows, int64_t width
) noexcept nogil:
    """target += the sum of multiples[j] * rows[j] over four rows."""
    cdef real a = multiples[0], b = multiples[1], c = multiples[2], d = multiples[3]
    cdef int64_t k, at
    for k in range(width // LANES):
        at = k * LANES
        store(
            target + at,
            (
                a * load(rows[0] + at)
                + b * load(rows[1] + at)
                + c * load(rows[2] + at)
                + d * load(rows[3] + at)
            )
            + load(target + at),
        )


cdef inline void multiply_tile(
    int n_rows, int n_vectors, const real* left, int64_t left_row_step,
    int64_t left_depth_step, const real* right, int64_t right_depth_step, int64_t depth,
    vec* sums,
) noexcept nogil:
    """A small matrix product held in registers: sums[r * n_vectors + v] += sum over d
    of left[r, d] * right[d, v].
    """
    cdef int64_t d
    cdef int r, v
    for d in range(depth):
        for r in range(n_rows):
            for v in range(n_vectors):
                sums[r * n_vectors + v] = (
                    sums[r * n_vectors + v]
                    + (
                        left[r * left_row_step + d * left_depth_step]
                        * load(right + d * right_depth_step + v * LANES)
                    )
                )
