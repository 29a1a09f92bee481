"""The processor's peak: independent multiply-adds on vectors in registers, and nothing
else.
"""
from cpython.time cimport perf_counter
from cython.parallel cimport prange

from vectors cimport LANES, real, splat, total, vec

cdef enum:
    CHAINS = 12


cdef real spin(long n_steps, real factor) noexcept nogil:
    cdef vec sums[CHAINS]
    cdef vec times = splat(factor), plus = splat(1 - factor)
    cdef long _step
    cdef int k
    for k in range(CHAINS):
        sums[k] = splat(k)
    for _step in range(n_steps):
        for k in range(CHAINS):
            sums[k] = sums[k] * times + plus
    for k in range(1, CHAINS):
        sums[0] = sums[0] + sums[k]
    return total(sums[0])


def flops(long n_steps, real factor, int n_threads):
    """Return (floating-point operations a second, a checksum that keeps the compiler
    from skipping them).
    """
    cdef int _thread
    cdef real checksum = 0
    cdef double started = perf_counter()
    for _thread in prange(
        n_threads, nogil=True, num_threads=n_threads, schedule="static"
    ):
        checksum += spin(n_steps, factor)
    return (
        2.0 * LANES * CHAINS * n_steps * n_threads / (perf_counter() - started),
        checksum,
    )
