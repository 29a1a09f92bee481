"""What the processor and the OpenMP runtime offer."""

cdef extern from "platform.h":
    bint HAS_OPENMP
    int max_threads_()
    bint has_avx2()
    bint has_avx512()


def has_openmp():
    return HAS_OPENMP


def max_threads():
    return max_threads_()


def instruction_sets():
    """Those that this processor runs, slowest first."""
    return ["baseline"] + ["avx2"] * has_avx2() + ["avx512"] * has_avx512()
