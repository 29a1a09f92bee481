"""A perceptron with one hidden layer that scores each user's candidates, and the
gradient of its softmax loss.

Its inputs are `signals`, of shape (F, users, candidates), and each user's `context` of
Q numbers. `layers` has HIDDEN columns and these rows: F of the signals' weights, Q of
the context's, the hidden biases, the output weights, and last the weights by which the
signals also reach the output directly, in as many rows as they fill.
"""
from time import perf_counter

from cython.parallel cimport prange
from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t, int64_t

from basics cimport Scratch, allocate, own_scratch
from elementary cimport exponential
from vectors cimport (
    LANES, LINE, TILE_ROWS, add_multiple, clear, greater, lesser, load, multiply_tile,
    real, round_up, set_multiple, splat, store, total, vec,
)

cdef enum:
    HIDDEN = 32
    STRETCH = 64  # candidates whose hidden units are held at a time while scoring


cdef struct Network:
    const real* layers
    int64_t n_signals
    int64_t n_context
    int64_t signal_step


def score(
    const real[:, :, ::1] signals, const real[:, ::1] context,
    const real[:, ::1] layers, real[:, ::1] scores, int n_threads,
):
    """Fill `scores` with the output for each user's candidates."""
    cdef int64_t n = signals.shape[2], user, part
    cdef Network net = Network(
        &layers[0, 0], signals.shape[0], context.shape[1], signals.shape[1] * n
    )
    cdef Scratch scratch
    _owner = allocate(&scratch, n_threads, sizeof(real) * (1 + STRETCH) * HIDDEN)
    cdef double started = perf_counter()
    for user in prange(
        signals.shape[1], nogil=True, num_threads=n_threads, schedule="static"
    ):
        for part in range((n + STRETCH - 1) // STRETCH):
            forward(
                &net, &signals[0, user, part * STRETCH], &context[user, 0],
                min(n - part * STRETCH, <int64_t>STRETCH), <real*>own_scratch(&scratch),
                &scores[user, part * STRETCH],
            )
    return perf_counter() - started


cdef void forward(
    const Network* net, const real* signals, const real* context, int64_t n,
    real* start, real* scores,
) noexcept nogil:
    """The candidates' hidden units are left after the first HIDDEN values
    of `start`.
    """
    cdef const real* biases = net.layers + (net.n_signals + net.n_context) * HIDDEN
    cdef real* hidden = start + HIDDEN
    cdef int64_t k, c = 0
    set_multiple(start, 1, biases, HIDDEN)
    for k in range(net.n_context):
        add_multiple(
            start, context[k], net.layers + (net.n_signals + k) * HIDDEN, HIDDEN
        )
    while c + TILE_ROWS <= n:
        forward_tile(
            TILE_ROWS, net, signals + c, start, biases + HIDDEN, hidden + c * HIDDEN,
            scores + c,
        )
        c += TILE_ROWS
    while c < n:
        forward_tile(
            1, net, signals + c, start, biases + HIDDEN, hidden + c * HIDDEN, scores + c
        )
        c += 1
    for k in range(net.n_signals):
        for c in range(n):
            scores[c] += biases[2 * HIDDEN + k] * signals[k * net.signal_step + c]


cdef inline void forward_tile(
    int n, const Network* net, const real* signals, const real* start,
    const real* output, real* hidden, real* scores,
) noexcept nogil:
    cdef vec sums[16]
    cdef vec outputs[8]
    cdef int r, v, part, at
    for r in range(n):
        outputs[r] = splat(0)
    for part in range(HIDDEN // (2 * LANES)):
        at = 2 * part * LANES
        for r in range(n):
            for v in range(2):
                sums[2 * r + v] = load(start + at + v * LANES)
        multiply_tile(
            n,
            2,
            signals, 1, net.signal_step, net.layers + at, HIDDEN, net.n_signals, sums,
        )
        for r in range(n):
            for v in range(2):
                sums[2 * r + v] = greater(sums[2 * r + v], splat(0))
                store(hidden + r * HIDDEN + at + v * LANES, sums[2 * r + v])
                outputs[r] = (
                    outputs[r] + sums[2 * r + v] * load(output + at + v * LANES)
                )
    for r in range(n):
        scores[r] = total(outputs[r])


def gradient(
    const real[:, :, ::1] signals, const real[:, ::1] context,
    const real[:, ::1] layers, const real[:, ::1] offsets, const real[:, ::1] targets,
    const int32_t[:, ::1] users, real[:, :, ::1] gradients, double[::1] losses,
    int n_threads,
):
    """For each row of `users`, the sum of -targets . log softmax(scores + offsets), and
    its gradient in `layers`.

    An offset of minus infinity leaves a candidate out.
    """
    cdef int64_t n = signals.shape[2], block, k, user
    cdef Network net = Network(
        &layers[0, 0], signals.shape[0], context.shape[1], signals.shape[1] * n
    )
    cdef Scratch scratch
    _owner = allocate(
        &scratch, n_threads, sizeof(real) * (round_up(n, LINE) + (1 + n) * HIDDEN)
    )
    cdef real* slopes
    cdef real* start
    cdef double started = perf_counter()
    for block in prange(
        users.shape[0], nogil=True, num_threads=n_threads, schedule="static"
    ):
        slopes = <real*>own_scratch(&scratch)
        start = slopes + round_up(n, LINE)
        clear(&gradients[block, 0, 0], layers.shape[0] * HIDDEN)
        losses[block] = 0
        for k in range(users.shape[1]):
            user = users[block, k]
            forward(&net, &signals[0, user, 0], &context[user, 0], n, start, slopes)
            losses[block] += softmax_loss(
                slopes, &offsets[user, 0], &targets[user, 0], n
            )
            backward(
                &net, &signals[0, user, 0], &context[user, 0], n, slopes, start,
                &gradients[block, 0, 0],
            )
    return perf_counter() - started


cdef double softmax_loss(
    real* scores, const real* offsets, const real* targets, int64_t n
) noexcept nogil:
    """Returns the loss, and replaces the scores by its slopes in them."""
    cdef real top = -INFINITY, wanted = 0, on_targets = 0
    cdef vec sums = splat(0), shares
    cdef int64_t c
    for c in range(n):
        scores[c] += offsets[c]
        top = max(top, scores[c])
        if targets[c]:
            wanted += targets[c]
            on_targets += targets[c] * scores[c]
    for c in range(n, round_up(n, LANES)):
        scores[c] = -INFINITY
    for c in range(round_up(n, LANES) // LANES):
        # Far from the subnormal numbers.
        shares = exponential(greater(load(scores + c * LANES) - top, splat(-40)))
        store(scores + c * LANES, shares)
        sums = sums + shares
    cdef real normaliser = total(sums), multiple = wanted / normaliser
    for c in range(n):
        scores[c] = multiple * scores[c] - targets[c]
    return wanted * (top + log(normaliser)) - on_targets


cdef void backward(
    const Network* net, const real* signals, const real* context, int64_t n,
    const real* slopes, real* start, real* gradient,
) noexcept nogil:
    """Add one user's gradient. The hidden units that `forward` left are replaced by the
    loss's slopes in them.
    """
    cdef int64_t last = (net.n_signals + net.n_context) * HIDDEN, c, k
    cdef real* hidden = start + HIDDEN
    cdef vec unit, slope, weights, of_biases, of_output, direct
    for k in range(HIDDEN // LANES):
        weights = load(net.layers + last + HIDDEN + k * LANES)
        of_biases = splat(0)
        of_output = splat(0)
        for c in range(n):
            unit = load(hidden + c * HIDDEN + k * LANES)
            slope = slopes[c] * weights * lesser(unit * <real>1e30, splat(1))
            store(hidden + c * HIDDEN + k * LANES, slope)
            of_biases, of_output = of_biases + slope, of_output + slopes[c] * unit
        store(start + k * LANES, of_biases)
        store(
            gradient + last + HIDDEN + k * LANES,
            load(gradient + last + HIDDEN + k * LANES) + of_output,
        )
    add_multiple(gradient + last, 1, start, HIDDEN)
    for k in range(net.n_context):
        add_multiple(gradient + (net.n_signals + k) * HIDDEN, context[k], start, HIDDEN)
    k = 0
    while k + 4 <= net.n_signals:
        backward_tile(
            4, net, signals + k * net.signal_step, n, hidden, gradient + k * HIDDEN
        )
        k += 4
    while k < net.n_signals:
        backward_tile(
            1, net, signals + k * net.signal_step, n, hidden, gradient + k * HIDDEN
        )
        k += 1
    for k in range(net.n_signals):
        direct = splat(0)
        for c in range(n // LANES):
            direct = (
                direct
                + load(slopes + c * LANES)
                * load(signals + k * net.signal_step + c * LANES)
            )
        gradient[last + 2 * HIDDEN + k] += total(direct)
        for c in range(n // LANES * LANES, n):
            gradient[last + 2 * HIDDEN + k] += (
                slopes[c] * signals[k * net.signal_step + c]
            )


cdef inline void backward_tile(
    int n_rows, const Network* net, const real* signals, int64_t n, const real* slopes,
    real* gradient,
) noexcept nogil:
    cdef vec sums[8]
    cdef int r, v, part, at
    for part in range(HIDDEN // (2 * LANES)):
        at = 2 * part * LANES
        for r in range(n_rows):
            for v in range(2):
                sums[2 * r + v] = load(gradient + r * HIDDEN + at + v * LANES)
        multiply_tile(
            n_rows, 2, signals, net.signal_step, 1, slopes + at, HIDDEN, n, sums
        )
        for r in range(n_rows):
            for v in range(2):
                store(gradient + r * HIDDEN + at + v * LANES, sums[2 * r + v])
