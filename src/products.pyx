"""Products of a sparse matrix with padded rows of factors, and the residuals of a
low-rank matrix on its entries.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t

from basics cimport block_start, index_address
from vectors cimport (
    LANES, LINE, add_four, address, clear, flush_subnormals, four_dots, load,
    prefetch_row, real, restore_subnormals, splat, store, vec,
)

cdef enum:
    AHEAD = 16
    # How many cache lines of a product's row are added up in registers at a time.
    STRIP_LINES = 4
    # Factors up to this size stay in the second-level cache, where prefetching only
    # costs.
    CACHED_BYTES = 1 << 19
    DISTANT_BYTES = 1 << 24  # and larger ones than this in no cache
    LONG_ROW = 256  # entries
    BATCH = 1024
    STRETCH_BYTES = 1 << 20
    RUN = 16


cdef struct Job:
    const int64_t* indptr
    const int32_t* indices
    const real* values
    const real* weights  # or NULL
    const real* left
    const real* right
    const real* row_biases  # or NULL, together with
    const real* column_biases
    int64_t width
    int64_t prefetch_until  # the entry from which to stop looking ahead
    real* residuals  # or NULL
    real* product  # or NULL
    double* squares


cdef inline int64_t prefetch_limit(
    const int32_t[::1] indices, const real[:, ::1] right
) noexcept:
    return (
        indices.shape[0] - AHEAD - 4
        if right.shape[0] * right.shape[1] * sizeof(real) > CACHED_BYTES
        else 0
    )


def multiply(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[:, ::1] right, real[:, ::1] product, int n_threads,
):
    """product = the sparse matrix @ right."""
    cdef bint batched = right.shape[0] * right.shape[1] * sizeof(real) > DISTANT_BYTES
    cdef int64_t n_rows = indptr.shape[0] - 1
    cdef int64_t n_blocks = (4 if batched else 16) * n_threads
    cdef int64_t block
    cdef Job job = Job(
        &indptr[0], index_address(indices), address(values), NULL, NULL, &right[0, 0],
        NULL, NULL, right.shape[1], prefetch_limit(indices, right), NULL,
        &product[0, 0], NULL,
    )
    cdef double started = perf_counter()
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        multiply_rows(
            job, block_start(job.indptr, n_rows, block, n_blocks),
            block_start(job.indptr, n_rows, block + 1, n_blocks), batched,
        )
    return perf_counter() - started


cdef void multiply_rows(
    Job job, int64_t first, int64_t last, bint batched
) noexcept nogil:
    cdef int64_t waiting[BATCH]
    cdef int64_t row, n_waiting = 0
    cdef unsigned mode = flush_subnormals()
    for row in range(first, last):
        if batched and job.indptr[row + 1] - job.indptr[row] > LONG_ROW:
            waiting[n_waiting] = row
            n_waiting += 1
        else:
            multiply_run(&job, row, job.indptr[row], job.indptr[row + 1])
        if n_waiting and (n_waiting == BATCH or row == last - 1):
            multiply_together(&job, waiting, n_waiting)
            n_waiting = 0
    restore_subnormals(mode)


cdef void multiply_together(
    const Job* job, const int64_t* rows, int64_t n
) noexcept nogil:
    """Long rows would each stream `right` from memory, so they take it together, a
    stretch at a time.

    Runs have an even length, so the sums are those of a row that goes alone.
    """
    cdef int64_t cursors[BATCH]
    cdef int64_t j, k, last, end = 0
    cdef bint unfinished = True
    for j in range(n):
        cursors[j] = job.indptr[rows[j]]
    while unfinished:
        end, unfinished = end + STRETCH_BYTES // (job.width * sizeof(real)) + 1, False
        for j in range(n):
            k, last = cursors[j], job.indptr[rows[j] + 1]
            while k < last and job.indices[k] < end:
                k = min(k + RUN, last)
            if k > cursors[j]:
                multiply_run(job, rows[j], cursors[j], k)
            cursors[j] = k
            unfinished |= k < last


cdef inline void multiply_run(
    const Job* job, int64_t row, int64_t k, int64_t end
) noexcept nogil:
    cdef int64_t lines, column = 0
    while column < job.width:
        lines = min(<int64_t>STRIP_LINES, (job.width - column) // LINE)
        if lines == 1:
            multiply_strip(job, row, k, end, column, LINE)
        elif lines == 2:
            multiply_strip(job, row, k, end, column, 2 * LINE)
        elif lines == 3:
            multiply_strip(job, row, k, end, column, 3 * LINE)
        else:
            multiply_strip(job, row, k, end, column, 4 * LINE)
        column += lines * LINE


cdef inline void multiply_strip(
    const Job* job, int64_t row, int64_t k, int64_t end, int64_t column, int64_t width
) noexcept nogil:
    """Add the row's entries from k to `end` to its product, which its first entry
    starts afresh.
    """
    cdef vec sums[STRIP_LINES * LINE]
    cdef const real* right = job.right + column
    cdef real* product = job.product + row * job.width + column
    cdef const real* a
    cdef const real* b
    cdef int64_t v
    for v in range(width // LANES):
        sums[v] = load(product + v * LANES) if k > job.indptr[row] else splat(0)
    while k + 1 < end:  # two entries at a time halve the chain of dependent additions
        if k < job.prefetch_until:
            prefetch_row(right + job.indices[k + AHEAD] * job.width, width)
            prefetch_row(right + job.indices[k + AHEAD + 1] * job.width, width)
        a = right + job.indices[k] * job.width
        b = right + job.indices[k + 1] * job.width
        for v in range(width // LANES):
            sums[v] = (
                sums[v]
                + (
                    job.values[k] * load(a + v * LANES)
                    + job.values[k + 1] * load(b + v * LANES)
                )
            )
        k += 2
    for v in range(width // LANES):
        if k < end:
            sums[v] = (
                sums[v]
                + job.values[k] * load(right + job.indices[k] * job.width + v * LANES)
            )
        store(product + v * LANES, sums[v])


def residuals(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values,
    const real[::1] weights, const real[:, ::1] left, const real[:, ::1] right,
    const real[::1] row_biases, const real[::1] column_biases, real[::1] out,
    real[:, ::1] product, double[::1] squares, int n_threads,
):
    """With E = weights * (values - biases - left @ right') on the entries: out = E and
    product = E @ right.

    `squares` gets each row's weighted sum of squared differences. `weights`, the
    biases, `out` and `product` may be None.
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, n_blocks = 16 * n_threads, block
    cdef Job job = Job(
        &indptr[0], index_address(indices), address(values), address(weights),
        &left[0, 0], &right[0, 0], address(row_biases), address(column_biases),
        right.shape[1], prefetch_limit(indices, right), <real*>address(out), NULL,
        &squares[0],
    )
    if product is not None:
        job.product = &product[0, 0]
    cdef double started = perf_counter()
    for block in prange(
        n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"
    ):
        residual_rows(
            job, block_start(job.indptr, n_rows, block, n_blocks),
            block_start(job.indptr, n_rows, block + 1, n_blocks),
        )
    return perf_counter() - started


cdef void residual_rows(Job job, int64_t first, int64_t last) noexcept nogil:
    cdef int64_t row
    cdef unsigned mode = flush_subnormals()
    for row in range(first, last):
        if job.width == LINE:
            residual_row(&job, row, LINE)
        elif job.width == 2 * LINE:
            residual_row(&job, row, 2 * LINE)
        elif job.width == 4 * LINE:
            residual_row(&job, row, 4 * LINE)
        else:
            residual_row(&job, row, job.width)
    restore_subnormals(mode)


cdef inline void residual_row(
    const Job* job, int64_t row, int64_t width
) noexcept nogil:
    cdef int64_t j, k = job.indptr[row], end = job.indptr[row + 1]
    cdef double squares[4]
    for j in range(4):
        squares[j] = 0
    if job.product != NULL:
        clear(job.product + row * width, width)
    while k + 4 <= end:
        residual_group(job, row, k, 4, width, squares)
        k += 4
    if k < end:
        residual_group(job, row, k, end - k, width, squares)
    job.squares[row] = squares[0] + squares[1] + squares[2] + squares[3]


cdef inline void residual_group(
    const Job* job, int64_t row, int64_t k, int64_t count, int64_t width,
    double* squares,
) noexcept nogil:
    """Up to four entries from the k-th on."""
    cdef const real* rows[4]
    cdef real errors[4]
    cdef real difference
    cdef int64_t j
    for j in range(4):
        rows[j] = job.right + job.indices[k + min(j, count - 1)] * width
    if k < job.prefetch_until:
        for j in range(4):
            prefetch_row(job.right + job.indices[k + AHEAD + j] * width, width)
    four_dots(job.left + row * width, rows, width, errors)
    for j in range(count):
        difference = job.values[k + j] - errors[j]
        if job.row_biases != NULL:
            difference -= job.row_biases[row] + job.column_biases[job.indices[k + j]]
        errors[j] = (
            difference if job.weights == NULL else job.weights[k + j] * difference
        )
        squares[j] += errors[j] * difference
    for j in range(count, 4):
        errors[j] = 0
    if job.residuals != NULL:
        for j in range(count):
            job.residuals[k + j] = errors[j]
    if job.product != NULL:
        add_four(job.product + row * width, errors, rows, width)
