"""Single passes over the times of ratings, for periods and trends. An unknown time is NaN."""
import numpy as np

from cython cimport floating
from libc.math cimport floor, isnan, sqrt
from libc.stdint cimport int32_t, int64_t


def period_keys(const int32_t[:] serials, const double[:] times, double lasts_until, double width, double first):
    """(serial << 32) + the number of the period since `first`; -1 for a serial of 0 or a time outside all periods."""
    result = np.empty(times.shape[0], np.int64)
    cdef int64_t[::1] keys = result
    cdef int64_t k
    cdef double period
    with nogil:
        for k in range(times.shape[0]):
            period = floor((lasts_until if times[k] > lasts_until else times[k]) / width) - first
            keys[k] = (<int64_t>serials[k] << 32) + <int64_t>period if serials[k] > 0 and 0 <= period < 2.0**32 else -1
    return result


def shrink(
    const double[::1] sums, const float[::1] weights, floating[::1] effects, double penalty, floating[::1] steps
):
    """Each period's ridge estimate, from the `sums` of the residuals that its present effect leaves.

    Returns the estimates' sum of squares, and the number of them that the data determine. With `steps`, the estimates
    become the `effects`, and `steps` get how far each has moved.
    """
    cdef int64_t k
    cdef double inverse, estimate, squares = 0, determined = 0
    cdef bint final = steps is not None
    with nogil:
        for k in range(weights.shape[0]):
            inverse = 1 / (weights[k] + penalty) if weights[k] > 0 else 0
            estimate = (sums[k] + <double>weights[k] * effects[k]) * inverse
            squares += estimate * estimate
            determined += weights[k] * inverse
            if final:
                steps[k], effects[k] = estimate - effects[k], estimate
    return squares, determined


def row_moments(const int64_t[::1] indptr, const double[::1] times):
    """The mean and the standard deviation of each row's known times, as two columns. Zeros where there are none."""
    result = np.zeros((indptr.shape[0] - 1, 2))
    cdef double[:, ::1] out = result
    cdef int64_t row, k, count
    cdef double total, squares
    with nogil:
        for row in range(out.shape[0]):
            count, total, squares = 0, 0, 0
            for k in range(indptr[row], indptr[row + 1]):
                if not isnan(times[k]):
                    count, total = count + 1, total + times[k]
            if count:
                out[row, 0] = total / count
                for k in range(indptr[row], indptr[row + 1]):
                    if not isnan(times[k]):
                        squares += (times[k] - out[row, 0]) * (times[k] - out[row, 0])
                out[row, 1] = sqrt(squares / count)
    return result


def lateness(const double[:, :] spans, const int32_t[:] rows, const double[:] times, double reach, floating[::1] out):
    """(time - spans[row, 0]) * spans[row, 1], kept within `reach`; 0 for an unknown time, and in row -1."""
    cdef int64_t k
    cdef double late
    with nogil:
        for k in range(out.shape[0]):
            late = (times[k] - spans[rows[k], 0]) * spans[rows[k], 1] if rows[k] >= 0 else 0
            out[k] = 0 if isnan(late) else max(-reach, min(late, reach))
