/* The logarithm and the exponential of a `vec`, to within a few units in the last
 * place. */
#ifndef MCFAST_ELEMENTARY_H
#define MCFAST_ELEMENTARY_H

#include <stdint.h>

#include "simd.h"

#if HAS_VECTORS
typedef BY_PRECISION(uint32_t, uint64_t) vec_bits
    __attribute__((vector_size(VEC_BYTES)));
#define MANTISSA_BITS BY_PRECISION(23, 52)
#define EXPONENT_BIAS BY_PRECISION(127, 1023)
/* Adding this rounds a small number to an integer, which then stands in the lowest
 * bits. */
#define ROUNDER BY_PRECISION(0x1.8p23f, 0x1.8p52)
#define LOG_TWO ((real)0.6931471805599453)

/* For positive, normal x. With x = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m +
 * 1)). */
PRIMITIVE vec logarithm(vec x) {
    vec_bits one = (vec_bits)splat(1);
    vec_bits biased =
        ((vec_bits)x + (one - (vec_bits)splat((real)0.7071067811865476))) >>
        MANTISSA_BITS;
    vec m = (vec)((vec_bits)x + one - (biased << MANTISSA_BITS));
    vec e = (vec)((vec_bits)splat(ROUNDER) + biased) - (ROUNDER + EXPONENT_BIAS);
    vec s = (m - 1) / (m + 1), series = splat(0);
    for (int k = BY_PRECISION(9, 21); k > 0; k -= 2)
        series = series * (s * s) + (real)(2.0 / k);
    return e * LOG_TWO + s * series;
}

/* For x whose exponential is a normal number. With x = e log 2 + r, the series in r is
 * short. */
PRIMITIVE vec exponential(vec x) {
    vec rounded = x * (real)1.4426950408889634 + ROUNDER,
        r = x - (rounded - ROUNDER) * LOG_TWO, series = splat(0);
    double coefficient = BY_PRECISION(1 / 720.0, 1 / 479001600.0);
    for (int k = BY_PRECISION(6, 12); k >= 0; coefficient *= k--)
        series = series * r + (real)coefficient;
    return (vec)((vec_bits)series + ((vec_bits)rounded << MANTISSA_BITS));
}
#else
#define logarithm BY_PRECISION(logf, log)
#define exponential BY_PRECISION(expf, exp)
#endif

#endif
