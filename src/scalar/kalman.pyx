"""The Kalman filter and smoother of series that are sums of five Gaussian terms.

They are a level, a slope, an Ornstein-Uhlenbeck process (the AR(1) of uneven times), a
Matern 3/2 process, and noise. The state has five numbers: the level, the slope, the
first process, the second, and its rate of change. Series lie one after another, each in
the order of time, and `firsts` marks where they begin.

`terms` holds the variance of the level, its covariance with the slope, the variance of
the slope, the variance and the time scale of each process, and the variance of the
noise. The slope multiplies `trends`.

Since the processes are stationary, the filter keeps only R, by which the observations
have reduced the state's prior covariance. A step in time takes R to T R T'.

The notation is that of Durbin and Koopman, "Time Series Analysis by State Space
Methods".
"""
from libc.math cimport exp, isnan, sqrt
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from basics cimport Scratch, allocate

cdef enum:
    LEVEL, SLOPE, ROUGH, SMOOTH, RATE, SIZE


cdef struct Terms:
    double level, cross, slope, rough, rough_time, smooth, smooth_time, noise


cdef struct Step:
    # The transition T over `length`. The level and the slope stay as they are.
    double length, decay
    double smooth[2][2]


def whiten(
    const double[::1] times, const double[::1] trends, const uint8_t[::1] firsts,
    const double[::1] terms, double[:, ::1] values, double[::1] variances,
):
    """Replace each column of `values`, which has no gaps, by its innovations.

    These are the errors of predicting each value from those before it. They are
    independent, with the `variances` that this sets.
    """
    cdef int64_t width = values.shape[1], t, a, k
    cdef Scratch scratch
    _owner = allocate(&scratch, 1, SIZE * width * sizeof(double))
    cdef double* states = <double*>scratch.memory
    cdef const Terms* prior = <const Terms*>&terms[0]
    cdef double reduction[SIZE][SIZE]
    cdef double covariances[SIZE]
    cdef double* row
    cdef double gain
    cdef Step step = no_step()
    with nogil:
        for t in range(values.shape[0]):
            if firsts[t]:
                memset(states, 0, SIZE * width * sizeof(double))
                memset(reduction, 0, sizeof(reduction))
            else:
                set_step(&step, prior, times[t] - times[t - 1])
                for k in range(width):
                    advance(&step, states + k, width)
                advance_both_sides(&step, reduction)
            variances[t] = predict(prior, reduction, trends[t], covariances)
            add_square(reduction, covariances, 1 / variances[t])
            row = &values[t, 0]
            for k in range(width):
                row[k] -= signal(states + k, width, trends[t])
            for a in range(SIZE):
                gain = covariances[a] / variances[t]
                for k in range(width):
                    states[a * width + k] += gain * row[k]


def simulate(
    const double[::1] times, const double[::1] trends, const uint8_t[::1] firsts,
    const double[::1] terms, double[::1] values,
):
    """Replace independent values of unit variance by the series with
    those innovations.
    """
    cdef const Terms* prior = <const Terms*>&terms[0]
    cdef double state[SIZE]
    cdef double reduction[SIZE][SIZE]
    cdef double covariances[SIZE]
    cdef double variance, innovation
    cdef int64_t t, a
    cdef Step step = no_step()
    with nogil:
        for t in range(values.shape[0]):
            if firsts[t]:
                memset(state, 0, sizeof(state))
                memset(reduction, 0, sizeof(reduction))
            else:
                set_step(&step, prior, times[t] - times[t - 1])
                advance(&step, state, 1)
                advance_both_sides(&step, reduction)
            variance = predict(prior, reduction, trends[t], covariances)
            add_square(reduction, covariances, 1 / variance)
            innovation = sqrt(variance) * values[t]
            values[t] = signal(state, 1, trends[t]) + innovation
            for a in range(SIZE):
                state[a] += covariances[a] * innovation / variance


def smooth(
    const double[::1] times, const double[::1] trends, const uint8_t[::1] firsts,
    const double[::1] terms, const double[::1] values, double[::1] means,
    double[::1] variances,
):
    """Set the mean and variance of each value, given all the others of its series.

    `values` has NaN in its gaps. An observed value is left out of its own estimate.
    """
    cdef int64_t n = values.shape[0], start = 0, end, longest = 0
    for end in range(1, n + 1):
        if end == n or firsts[end]:
            longest = max(longest, end - start)
            start = end
    cdef Scratch scratch
    _owner = allocate(&scratch, 1, SIZE * longest * sizeof(double))
    cdef double* covariances = <double*>scratch.memory
    cdef const Terms* prior = <const Terms*>&terms[0]
    start = 0
    with nogil:
        for end in range(1, n + 1):
            if end == n or firsts[end]:
                filter_series(
                    prior, end - start, &times[start], &trends[start], &values[start],
                    &means[start], &variances[start], covariances,
                )
                smooth_series(
                    prior, end - start, &times[start], &trends[start], &values[start],
                    &means[start], &variances[start], covariances,
                )
                start = end


cdef inline Step no_step() noexcept nogil:
    cdef Step step
    memset(&step, 0, sizeof(step))
    step.decay = step.smooth[0][0] = step.smooth[1][1] = 1
    return step


cdef inline void set_step(Step* step, const Terms* prior, double length) noexcept nogil:
    if length == step.length:
        return
    # The rate of change is in units of the time scale, so both have one variance.
    cdef double x = length / prior.smooth_time
    cdef double fading = exp(-x)
    step.length = length
    step.decay = exp(-length / prior.rough_time)
    step.smooth[0][0] = fading * (1 + x)
    step.smooth[0][1] = fading * x
    step.smooth[1][0] = -fading * x
    step.smooth[1][1] = fading * (1 - x)


cdef inline void advance(
    const Step* step, double* state, int64_t stride
) noexcept nogil:
    """state = T state"""
    cdef double value = state[SMOOTH * stride]
    cdef double rate = state[RATE * stride]
    state[ROUGH * stride] *= step.decay
    state[SMOOTH * stride] = step.smooth[0][0] * value + step.smooth[0][1] * rate
    state[RATE * stride] = step.smooth[1][0] * value + step.smooth[1][1] * rate


cdef inline void advance_both_sides(
    const Step* step, double[SIZE][SIZE] matrix
) noexcept nogil:
    """matrix = T matrix T'"""
    cdef int64_t a
    for a in range(SIZE):
        advance(step, &matrix[0][a], SIZE)
    for a in range(SIZE):
        advance(step, &matrix[a][0], 1)


cdef inline double signal(
    const double* state, int64_t stride, double trend
) noexcept nogil:
    """z' state, where z = (1, trend, 1, 1, 0) takes a state to the value
    without noise.
    """
    return (
        state[LEVEL * stride]
        + trend * state[SLOPE * stride]
        + state[ROUGH * stride]
        + state[SMOOTH * stride]
    )


cdef inline void add_loading(
    double* state, int64_t stride, double trend, double multiple
) noexcept nogil:
    """state += multiple z"""
    state[LEVEL * stride] += multiple
    state[SLOPE * stride] += multiple * trend
    state[ROUGH * stride] += multiple
    state[SMOOTH * stride] += multiple


cdef inline double predict(
    const Terms* prior, double[SIZE][SIZE] reduction, double trend, double* covariances
) noexcept nogil:
    """Set the state's covariances P z with the next value, and return its
    variance F.
    """
    cdef int64_t a
    covariances[LEVEL] = prior.level + trend * prior.cross
    covariances[SLOPE] = prior.cross + trend * prior.slope
    covariances[ROUGH] = prior.rough
    covariances[SMOOTH] = prior.smooth
    covariances[RATE] = 0
    for a in range(SIZE):
        covariances[a] -= signal(&reduction[0][a], SIZE, trend)
    return max(signal(covariances, 1, trend), 0) + prior.noise


cdef inline void add_square(
    double[SIZE][SIZE] matrix, const double* vector, double multiple
) noexcept nogil:
    cdef int64_t a, b
    for a in range(SIZE):
        for b in range(SIZE):
            matrix[a][b] += multiple * (vector[a] * vector[b])


cdef inline double dot(const double* left, const double* right) noexcept nogil:
    cdef int64_t a
    cdef double total = 0
    for a in range(SIZE):
        total += left[a] * right[a]
    return total


cdef void filter_series(
    const Terms* prior, int64_t n, const double* times, const double* trends,
    const double* values, double* means, double* variances, double* covariances,
) noexcept nogil:
    """Predict each value from those before it, and keep P z for `smooth_series`."""
    cdef double state[SIZE]
    cdef double reduction[SIZE][SIZE]
    cdef int64_t t, a
    cdef Step step = no_step()
    memset(state, 0, sizeof(state))
    memset(reduction, 0, sizeof(reduction))
    for t in range(n):
        if t:
            set_step(&step, prior, times[t] - times[t - 1])
            advance(&step, state, 1)
            advance_both_sides(&step, reduction)
        means[t] = signal(state, 1, trends[t])
        variances[t] = predict(prior, reduction, trends[t], covariances + t * SIZE)
        if not isnan(values[t]):
            add_square(reduction, covariances + t * SIZE, 1 / variances[t])
            for a in range(SIZE):
                state[a] += (
                    covariances[t * SIZE + a] * (values[t] - means[t]) / variances[t]
                )


cdef void smooth_series(
    const Terms* prior, int64_t n, const double* times, const double* trends,
    const double* values, double* means, double* variances, const double* covariances,
) noexcept nogil:
    """Correct the filter's predictions by the later values, from the last one back.

    The later values' log likelihood of the state has the gradient r (`score`) and the
    curvature N (`information`).
    """
    cdef double score[SIZE]
    cdef double information[SIZE][SIZE]
    cdef double spread[SIZE]  # N P z
    cdef const double* own
    cdef double explained, error, precision
    cdef int64_t t, a
    cdef Step step = no_step()
    memset(score, 0, sizeof(score))
    memset(information, 0, sizeof(information))
    for t in range(n - 1, -1, -1):
        own = covariances + t * SIZE
        for a in range(SIZE):
            spread[a] = dot(information[a], own)
        explained = dot(spread, own)
        if isnan(values[t]):
            means[t] += dot(score, own)
            variances[t] = max(variances[t] - explained, prior.noise)
        else:
            # The smoothing error u and its variance D. Without the value, its mean
            # would be value - u / D, and its variance 1 / D.
            error = (values[t] - means[t] - dot(score, own)) / variances[t]
            precision = (1 + max(explained, 0) / variances[t]) / variances[t]
            # r += u z, and N += D z z' - (z spread' + spread z') / F.
            add_loading(score, 1, trends[t], error)
            for a in range(SIZE):
                spread[a] /= -variances[t]
            add_loading(spread, 1, trends[t], precision / 2)
            for a in range(SIZE):
                add_loading(&information[a][0], 1, trends[t], spread[a])
                add_loading(&information[0][a], SIZE, trends[t], spread[a])
            means[t] = values[t] - error / precision
            variances[t] = 1 / precision
        if t:
            set_step(&step, prior, times[t] - times[t - 1])
            retreat(&step, score, information)


cdef inline void retreat(
    const Step* step, double* score, double[SIZE][SIZE] information
) noexcept nogil:
    """r = T' r, and N = T' N T."""
    cdef Step transposed = step[0]
    transposed.smooth[0][1] = step.smooth[1][0]
    transposed.smooth[1][0] = step.smooth[0][1]
    advance(&transposed, score, 1)
    advance_both_sides(&transposed, information)
