"""Gaussian posteriors of rows of factors: ALS with expectations, for variational Bayes.

A row's column 0 is its bias. As the other side sees it, that column is the constant 1.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from basics cimport Scratch, allocate, block_start, index_address, own_scratch
from normal cimport (
    Entries, Normal, add_gram, clear_upper, factorize, form_normal, invert_factor, narrow_to_row, normal_size,
    place_normal,
)
from vectors cimport (
    LANES, LINE, add_multiple, address, clear, dot, flush_subnormals, load, ones_after, prefetch_row, real,
    restore_subnormals, round_up, set_multiple, splat, store, vec,
)

cdef enum:
    AHEAD = 12


cdef struct Update:
    Entries entries
    const int64_t* indptr
    const real* other_variances
    const real* other_precisions
    const real* precisions
    const real* prior_precisions
    const real* prior_scales
    const real* prior_means
    real* means
    real* biases
    real* variances
    double* errors


def half_sweep(
    const int64_t[::1] indptr, const int32_t[::1] indices, const real[::1] values, const real[::1] weights,
    const real[:, ::1] other, const real[::1] other_biases, const real[:, ::1] other_variances,
    const real[::1] other_precisions, int64_t size, const real[::1] precisions,
    const real[::1] prior_precisions, const real[::1] prior_scales, const real[:, ::1] prior_means,
    real[:, ::1] means, real[::1] biases, real[:, ::1] variances, double[::1] errors, int64_t longest_row,
    int n_threads,
):
    """Update each row's posterior mean and the diagonal of its covariance, over the first `size` columns.

    An entry's noise precision is precisions[row] * other_precisions[column] * its weight. Row u's prior has the mean
    prior_means[u] and the diagonal precision prior_scales[u] * prior_precisions.
    `errors` gets each row's expected sum of squared errors, weighted but for precisions[row].
    """
    cdef int64_t n_rows = indptr.shape[0] - 1, width = other.shape[1], n_blocks = 32 * n_threads, block
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * (normal_size(width) + 2 * width + longest_row))
    cdef Update job = Update(
        Entries(
            0, indices.shape[0], index_address(indices), address(values), address(weights), &other[0, 0],
            &other_biases[0], size, width,
        ),
        &indptr[0], &other_variances[0, 0], &other_precisions[0], &precisions[0], &prior_precisions[0],
        &prior_scales[0], &prior_means[0, 0], &means[0, 0], &biases[0], &variances[0, 0], &errors[0],
    )
    cdef double started = perf_counter()
    for block in prange(n_blocks, nogil=True, num_threads=n_threads, schedule="dynamic"):
        update_rows(
            &job, block_start(&indptr[0], n_rows, block, n_blocks),
            block_start(&indptr[0], n_rows, block + 1, n_blocks), <real*>own_scratch(&scratch),
        )
    return perf_counter() - started


cdef void update_rows(const Update* job, int64_t first, int64_t last, real* scratch) noexcept nogil:
    cdef int64_t u, width = job.entries.width
    cdef unsigned mode = flush_subnormals()
    for u in range(first, last):
        if width == LINE:
            update_row(job, u, scratch, LINE)
        elif width == 2 * LINE:
            update_row(job, u, scratch, 2 * LINE)
        else:
            update_row(job, u, scratch, width)
    restore_subnormals(mode)


cdef void solve_and_invert(Normal* normal, int64_t size) noexcept nogil:
    """Leaves the solution in `moment`, and in `panel` the `lower` of `invert_factor`."""
    cdef int64_t row, k
    cdef vec sums
    factorize(normal.gram, normal.inverse_pivots, size, normal.step)
    invert_factor(normal.gram, normal.inverse_pivots, size, normal.step, normal.panel)
    # With the inverse at hand, two products are quicker than two substitutions, whose steps wait for each other.
    for row in range(size):
        normal.inverse_pivots[row] = dot(normal.panel + row * normal.step, normal.moment, round_up(row + 1, LANES))
    for k in range((size + LANES - 1) // LANES):
        sums = splat(0)
        for row in range(k * LANES, size):
            sums = sums + normal.inverse_pivots[row] * load(normal.panel + row * normal.step + k * LANES)
        store(normal.moment + k * LANES, sums)


cdef inline void update_row(const Update* job, int64_t u, real* scratch, int64_t width) noexcept nogil:
    cdef Entries entries = job.entries
    cdef int64_t k, j, size = entries.rank
    cdef real* variance_sums = scratch
    cdef real* moment = scratch + width
    cdef real* weights = scratch + 2 * width + normal_size(width)
    cdef real* mean = job.means + u * width
    cdef real* variance = job.variances + u * width
    cdef const real* prior_mean = job.prior_means + u * width
    # The whole system is divided by the row's noise precision.
    cdef real noise = 1 / job.precisions[u], penalty, prior_weight = noise * job.prior_scales[u]
    cdef vec piece, sums
    cdef Normal normal
    place_normal(&normal, scratch + 2 * width, width)
    narrow_to_row(&entries, job.indptr, u)

    clear(variance_sums, width)
    for k in range(entries.count):
        if k + AHEAD < entries.readable:
            prefetch_row(job.other_variances + entries.indices[k + AHEAD] * width, width)
        weights[k] = job.other_precisions[entries.indices[k]]
        if entries.weights != NULL:
            weights[k] *= entries.weights[k]
        add_multiple(variance_sums, weights[k], job.other_variances + entries.indices[k] * width, width)
    entries.weights = weights
    form_normal(&entries, &normal, width)
    set_multiple(moment, 1, normal.moment, width)
    cdef double error = normal.target_squares + variance_sums[0]
    variance_sums[0] = 0
    for k in range(size):
        penalty = prior_weight * job.prior_precisions[k]
        normal.gram[k * normal.step + k] += penalty + variance_sums[k]
        normal.moment[k] += penalty * prior_mean[k]
    solve_and_invert(&normal, size)

    set_multiple(mean, 1, normal.moment, width)
    clear(variance, width)
    for j in range((size + LANES - 1) // LANES):
        sums = splat(0)
        for k in range(j * LANES, size):
            piece = load(normal.panel + k * normal.step + j * LANES)
            sums = sums + piece * piece
        store(variance + j * LANES, noise * sums)
    # The normal equations give E[x' G x] without G, which the factorisation has overwritten.
    error += noise * size - dot(mean, moment, width)
    for k in range(size):
        error += prior_weight * job.prior_precisions[k] * (mean[k] * (prior_mean[k] - mean[k]) - variance[k])
    job.errors[u] = max(error, 0)
    job.biases[u] = mean[0]
    mean[0] = 1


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
    solve_and_invert(&normal, size)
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
