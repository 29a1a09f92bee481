"""Single passes over the times of ratings, for periods and trends. An unknown time is
NaN.
"""
import numpy as np

from cython cimport floating
from cython.parallel cimport prange
from libc.math cimport INFINITY, NAN, floor, isnan, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport qsort

from basics cimport Scratch, allocate, own_scratch

cdef enum:
    ROWS = 64  # that a thread takes at a time


cdef struct Stamp:
    double time
    int64_t place


def period_keys(
    const int32_t[:] serials, const double[:] times, double lasts_until, double width,
    double first,
):
    """(serial << 32) + the number of the period since `first`; -1 for a serial of 0 or
    a time outside all periods.
    """
    result = np.empty(times.shape[0], np.int64)
    cdef int64_t[::1] keys = result
    cdef int64_t k
    cdef double period
    with nogil:
        for k in range(times.shape[0]):
            period = (
                floor((lasts_until if times[k] > lasts_until else times[k]) / width)
                - first
            )
            keys[k] = (
                (<int64_t>serials[k] << 32) + <int64_t>period
                if serials[k] > 0 and 0 <= period < 2.0**32
                else -1
            )
    return result


cdef int by_time(const void* first, const void* second) noexcept nogil:
    cdef const Stamp* a = <const Stamp*>first
    cdef const Stamp* b = <const Stamp*>second
    if a.time != b.time:
        return -1 if a.time < b.time else 1
    return -1 if a.place < b.place else a.place > b.place


def time_order(
    const int64_t[::1] indptr, const double[::1] times, int64_t longest_row,
    int n_threads,
):
    """The places of each row's entries from the earliest to the latest. Unknown times
    come last.
    """
    result = np.empty(times.shape[0], np.uint32)
    cdef uint32_t[::1] order = result
    cdef int64_t row, k
    cdef Scratch scratch
    cdef Stamp* stamps
    _owner = allocate(&scratch, n_threads, longest_row * sizeof(Stamp))
    for row in prange(
        indptr.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=ROWS,
    ):
        stamps = <Stamp*>own_scratch(&scratch)
        for k in range(indptr[row], indptr[row + 1]):
            stamps[k - indptr[row]].time = INFINITY if isnan(times[k]) else times[k]
            stamps[k - indptr[row]].place = k
        qsort(stamps, indptr[row + 1] - indptr[row], sizeof(Stamp), by_time)
        for k in range(indptr[row], indptr[row + 1]):
            order[k] = <uint32_t>stamps[k - indptr[row]].place
    return result


def mark_periods(
    const int64_t[::1] indptr, const uint32_t[::1] order, const double[::1] times,
    double width, int n_threads,
):
    """For each entry in `time_order`: 1 if it opens one of its row's periods, 2 if its
    time is unknown, else 0.
    """
    result = np.empty(times.shape[0], np.uint8)
    cdef uint8_t[::1] marks = result
    cdef int64_t row, k
    cdef double period, previous
    for row in prange(
        indptr.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=ROWS,
    ):
        previous = NAN
        for k in range(indptr[row], indptr[row + 1]):
            period = floor(times[order[k]] / width)
            marks[k], previous = 2 if isnan(period) else period != previous, period
    return result


def shrink(
    const int64_t[::1] indptr, const uint32_t[::1] order, const uint8_t[::1] marks,
    const floating[::1] residuals, const floating[::1] weights,
    const floating[::1] effects, double penalty, floating[::1] steps, int n_threads,
):
    """Estimate each marked period's effect by ridge regression, from each entry's
    present effect and its residual.

    Returns the estimates' sum of squares, and the number of them that the data
    determine. `steps` get each entry's change of effect. They and the `weights` may be
    empty arrays.
    """
    result = np.zeros((indptr.shape[0] - 1, 2))
    cdef double[:, ::1] totals = result
    cdef int64_t row, first, last, k
    cdef double weight, total, weighted_sum, inverse, estimate, squares, determined
    for row in prange(
        indptr.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="dynamic",
        chunksize=ROWS,
    ):
        first, squares, determined = indptr[row], 0, 0
        while first < indptr[row + 1] and marks[first] == 1:
            last, total, weighted_sum = first, 0, 0
            while last == first or (last < indptr[row + 1] and not marks[last]):
                weight = weights[order[last]] if weights.shape[0] else 1
                total = total + weight
                weighted_sum = weighted_sum + weight * residuals[order[last]]
                last = last + 1
            inverse = 1 / (total + penalty)
            estimate = (weighted_sum + total * effects[order[first]]) * inverse
            squares = squares + estimate * estimate
            determined = determined + total * inverse
            if steps.shape[0]:
                for k in range(first, last):
                    steps[order[k]] = estimate - effects[order[first]]
            first = last
        totals[row, 0], totals[row, 1] = squares, determined
    return result.sum(axis=0)


def row_moments(const int64_t[::1] indptr, const double[::1] times):
    """The mean and the standard deviation of each row's known times, as two columns.
    Zeros where there are none.
    """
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


def lateness(
    const double[:, :] spans, const int32_t[:] rows, const double[:] times,
    double reach, floating[::1] out,
):
    """(time - spans[row, 0]) * spans[row, 1], kept within `reach`; 0 for an unknown
    time, and in row -1.
    """
    cdef int64_t k
    cdef double late
    with nogil:
        for k in range(out.shape[0]):
            late = (
                (times[k] - spans[rows[k], 0]) * spans[rows[k], 1]
                if rows[k] >= 0
                else 0
            )
            out[k] = 0 if isnan(late) else max(-reach, min(late, reach))
