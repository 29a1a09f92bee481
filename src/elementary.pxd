# The primitives of elementary.h.
from vectors cimport vec


cdef extern from "elementary.h" nogil:
    vec logarithm(vec x)
    vec exponential(vec x)
