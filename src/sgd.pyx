"""One epoch of stochastic gradient descent over a grid of cells, with no locks and no races."""
from cpython.time cimport perf_counter
from cython.parallel cimport parallel, prange
from libc.stdint cimport int32_t, int64_t

from basics cimport prefetch
from vectors cimport (
    LANES, LINE, address, dot, flush_subnormals, greater, lesser, load, prefetch_row, real, restore_subnormals, splat,
    store, vec,
)

cdef enum:
    AHEAD = 8


cdef struct Epoch:
    const int32_t* users
    const int32_t* items
    const real* values
    const real* weights  # or NULL
    real* user_factors
    real* item_factors
    real* user_biases  # (bias, its penalty for one entry) for each user: one cache line serves both
    real* item_biases
    real rate
    real bias_rate
    real l2
    real l1


def epoch(
    const int64_t[::1] cell_starts, const int32_t[::1] users, const int32_t[::1] items, const real[::1] values,
    const real[::1] weights, const int64_t[::1] shifts, real rate, real bias_rate, real l2, real l1,
    real[:, ::1] user_factors, real[:, ::1] item_factors, real[:, ::1] user_biases, real[:, ::1] item_biases,
    double[::1] squared_errors, int n_threads,
):
    """Visit every entry once. With e its error, each side steps by x += rate (e y - l2 x), then shrinks by rate l1.

    Round r runs the cells (band, band + shifts[r]), which share no user and no item. `squared_errors` gets each
    cell's sum. A weight multiplies the rates.
    """
    cdef int64_t n_bands = shifts.shape[0], width = user_factors.shape[1], turn = 0, band, cell
    cdef Epoch job = Epoch(
        &users[0], &items[0], &values[0], address(weights), &user_factors[0, 0],
        &item_factors[0, 0], &user_biases[0, 0], &item_biases[0, 0], rate, bias_rate, l2, l1,
    )
    cdef double started = perf_counter()
    with nogil, parallel(num_threads=n_threads):
        for turn in range(n_bands):
            for band in prange(n_bands, schedule="dynamic"):
                cell = band * n_bands + (band + shifts[turn]) % n_bands
                squared_errors[cell] = run_cell(&job, cell_starts[cell], cell_starts[cell + 1], width)
    return perf_counter() - started


cdef double run_cell(const Epoch* job, int64_t first, int64_t last, int64_t width) noexcept nogil:
    cdef unsigned mode = flush_subnormals()
    cdef double squared_error
    if width == LINE:
        squared_error = descend(job[0], first, last, LINE)
    elif width == 2 * LINE:
        squared_error = descend(job[0], first, last, 2 * LINE)
    elif width == 4 * LINE:
        squared_error = descend(job[0], first, last, 4 * LINE)
    elif width == 8 * LINE:
        squared_error = descend(job[0], first, last, 8 * LINE)
    else:
        squared_error = descend(job[0], first, last, width)
    restore_subnormals(mode)
    return squared_error


cdef inline vec shrunk(vec x, real threshold) noexcept nogil:
    """The proximal step of the L1 penalty, which gives exact zeros."""
    return x - lesser(greater(x, splat(-threshold)), splat(threshold))


cdef inline double descend(Epoch job, int64_t first, int64_t last, int64_t width) noexcept nogil:
    cdef int64_t k, j, user, item
    cdef real* x
    cdef real* y
    cdef real* user_bias
    cdef real* item_bias
    cdef real error, step, weight = 1
    cdef real rate = job.rate, bias_rate = job.bias_rate, decay = 1 / (1 + rate * job.l2)
    cdef double squared_error = 0
    cdef vec old_x, old_y, new_x, new_y
    for k in range(first, last):
        if k + AHEAD < last:
            user, item = job.users[k + AHEAD], job.items[k + AHEAD]
            prefetch_row(job.user_factors + user * width, width)
            prefetch_row(job.item_factors + item * width, width)
            prefetch(job.user_biases + 2 * user)
        user, item = job.users[k], job.items[k]
        x, y = job.user_factors + user * width, job.item_factors + item * width
        user_bias, item_bias = job.user_biases + 2 * user, job.item_biases + 2 * item
        if job.weights != NULL:
            weight = job.weights[k]
            rate, bias_rate = weight * job.rate, weight * job.bias_rate
            decay = 1 / (1 + rate * job.l2)
        error = job.values[k] - user_bias[0] - item_bias[0] - dot(x, y, width)
        squared_error += weight * error * error
        user_bias[0] += bias_rate * (error - user_bias[1] * user_bias[0])
        item_bias[0] += bias_rate * (error - item_bias[1] * item_bias[0])
        step = decay * rate * error
        for j in range(width // LANES):
            old_x, old_y = load(x + j * LANES), load(y + j * LANES)
            new_x, new_y = decay * old_x + step * old_y, decay * old_y + step * old_x
            if job.l1:
                new_x, new_y = shrunk(new_x, rate * job.l1), shrunk(new_y, rate * job.l1)
            store(x + j * LANES, new_x)
            store(y + j * LANES, new_y)
    return squared_error
