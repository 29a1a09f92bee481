"""Rows of plainly written numbers, straight from a file's bytes into arrays.

This is no CSV parser: it accepts one strict form, and declines a file at the first byte that departs from it.
"""
from cython.parallel cimport prange
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t, uintptr_t

cdef enum:
    SKIP, INT32, INT64, FLOAT32, FLOAT64  # what a column holds
    EXACT_DIGITS = 15  # so many, and the power of ten that divides them, are exact doubles: the quotient rounds right

cdef double[EXACT_DIGITS + 1] POWERS = [10.0 ** k for k in range(EXACT_DIGITS + 1)]


def count_lines(const uint8_t[::1] text, const int64_t[::1] bounds, int64_t[::1] counts, int n_threads):
    """The number of line feeds from each bound to the next."""
    cdef int64_t part
    for part in prange(counts.shape[0], nogil=True, num_threads=n_threads, schedule="dynamic"):
        counts[part] = line_feeds(&text[bounds[part]], bounds[part + 1] - bounds[part])


cdef int64_t line_feeds(const uint8_t* text, int64_t n) noexcept nogil:
    cdef int64_t total = 0, start = 0, k
    cdef uint8_t few  # a narrow sum fills more of a vector
    while start < n:
        few = 0
        for k in range(start, min(start + 240, n)):
            few += text[k] == c"\n"
        total += few
        start += 240
    return total


def read_rows(
    const uint8_t[::1] text, const int64_t[::1] bounds, const int64_t[::1] first_rows, uint8_t sep,
    const int32_t[::1] kinds, const uintptr_t[::1] columns, int n_threads,
):
    """Read the parts between `bounds`, each of whole lines, into the arrays at `columns`, from `first_rows` on.

    Returns whether every line had the strict form: one cell for each of `kinds`, with no padding; integers of digits
    alone with no leading zero; floats as -12.5, which their type holds without loss.
    """
    cdef int64_t part
    cdef uint8_t[1] declined = [0]
    for part in prange(bounds.shape[0] - 1, nogil=True, num_threads=n_threads, schedule="dynamic"):
        if not declined[0] and not read_part(
            &text[bounds[part]], first_rows[part], first_rows[part + 1], sep, kinds.shape[0], &kinds[0], &columns[0]
        ):
            declined[0] = 1
    return not declined[0]


cdef bint read_part(
    const uint8_t* at, int64_t first, int64_t last, uint8_t sep, int64_t n_columns, const int32_t* kinds,
    const uintptr_t* columns,
) noexcept nogil:
    """No loop passes a line feed, and there is one for each row, so nothing is read beyond the part."""
    cdef int64_t row, column
    cdef const uint8_t* start
    cdef uint64_t whole
    cdef double number
    cdef int kind
    for row in range(first, last):
        for column in range(n_columns):
            kind, start, whole = kinds[column], at, 0
            if kind == SKIP:
                while at[0] != sep and at[0] != c"\n" and at[0] != c"\r":
                    at += 1
            elif kind <= INT64:
                at = add_digits(at, &whole)
                if at == start or at - start > (9 if kind == INT32 else 18) or (start[0] == c"0" and at - start > 1):
                    return False
                if kind == INT32:
                    (<int32_t*>columns[column])[row] = <int32_t>whole
                else:
                    (<int64_t*>columns[column])[row] = <int64_t>whole
            else:
                at = read_float(at, &number)
                if at == NULL or (kind == FLOAT32 and <float>number != number):
                    return False
                if kind == FLOAT32:
                    (<float*>columns[column])[row] = <float>number
                else:
                    (<double*>columns[column])[row] = number
            if column + 1 < n_columns:
                if at[0] != sep:
                    return False
            else:
                at += at[0] == c"\r"
                if at[0] != c"\n":
                    return False
            at += 1
    return True


cdef inline const uint8_t* add_digits(const uint8_t* at, uint64_t* whole) noexcept nogil:
    while <uint8_t>(at[0] - c"0") < 10:
        whole[0] = 10 * whole[0] + <uint8_t>(at[0] - c"0")
        at += 1
    return at


cdef inline const uint8_t* read_float(const uint8_t* at, double* number) noexcept nogil:
    """Returns where the number ends, or NULL."""
    cdef bint negative = at[0] == c"-"
    cdef uint64_t whole = 0
    cdef const uint8_t* start = at + negative
    cdef int64_t n_digits, n_decimals = 0
    at = add_digits(start, &whole)
    n_digits = at - start
    if at[0] == c".":
        start = at + 1
        at = add_digits(start, &whole)
        n_decimals = at - start
    if n_digits == 0 or n_digits + n_decimals > EXACT_DIGITS:
        return NULL
    number[0] = <int64_t>whole / POWERS[n_decimals]
    if negative:
        number[0] = -number[0]
    return at
