/* Vector primitives. The build defines MCFAST_REAL (float or double) and picks the
 * instruction set by its flags.
 *
 * A `vec` holds LANES values of type `real` and takes +, -, * and /, also with a scalar
 * on one side. Without GCC's vector extensions (under MSVC, or with -DHAS_VECTORS=0) it
 * is a single value, and the same kernels still compile. */
#ifndef MCFAST_SIMD_H
#define MCFAST_SIMD_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifndef HAS_VECTORS
#if defined(__GNUC__) || defined(__clang__) /* clang-cl does not define __GNUC__ */
#define HAS_VECTORS 1
#else
#define HAS_VECTORS 0
#endif
#endif

typedef MCFAST_REAL real;

/* Kernels pass sizes to inline functions as constants to have their loops unrolled, so
 * "inline" must be an order. */
#undef CYTHON_INLINE
#ifdef _MSC_VER
#define CYTHON_INLINE __forceinline
#else
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif
#define PRIMITIVE static CYTHON_INLINE

#ifdef MCFAST_FLOAT32
#define BY_PRECISION(single, double_) single
#else
#define BY_PRECISION(single, double_) double_
#endif

#if !HAS_VECTORS
#define VEC_BYTES BY_PRECISION(4, 8)
#elif defined(__AVX512F__)
#define VEC_BYTES 64
#elif defined(__AVX2__)
#define VEC_BYTES 32
#else
#define VEC_BYTES 16
#endif

#define LANES (VEC_BYTES / BY_PRECISION(4, 8))
#define LINE BY_PRECISION(16, 8)             /* values in a cache line */
/* A tile of this many rows by two vectors fits the registers. */
#define TILE_ROWS (VEC_BYTES == 64 ? 8 : 4)
#define EPSILON BY_PRECISION(1.1920929e-7f, 2.220446049250313e-16)
#define root BY_PRECISION(sqrtf, sqrt)

#if HAS_VECTORS
typedef real vec __attribute__((vector_size(VEC_BYTES)));
typedef real unaligned_vec
    __attribute__((vector_size(VEC_BYTES), aligned(sizeof(real))));
#else
typedef real vec, unaligned_vec;
#endif

PRIMITIVE vec load(const real *from) { return *(const unaligned_vec *)from; }
PRIMITIVE void store(real *to, vec value) { *(unaligned_vec *)to = value; }
PRIMITIVE vec splat(real value) { vec zero = {0}; return value - zero; }

/* Ones in the lanes after `lane`, zeros up to it. */
PRIMITIVE vec ones_after(int lane) {
    static const real step[32] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                                  1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    return load(step + 15 - lane);
}

#if HAS_VECTORS && defined(__AVX2__)
#include <immintrin.h>

#if VEC_BYTES == 64
#define NATIVE(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
PRIMITIVE unsigned lanes_above(vec a, vec b) {
    return BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)(a, b, _CMP_GT_OQ);
}
#define HALVED(a) \
    BY_PRECISION( \
        _mm512_castps512_ps256(a) + _mm512_extractf32x8_ps(a, 1), \
        _mm512_castpd512_pd256(a) + _mm512_extractf64x4_pd(a, 1) \
    )
#else
#define NATIVE(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
PRIMITIVE unsigned lanes_above(vec a, vec b) {
    return NATIVE(movemask)(NATIVE(cmp)(a, b, _CMP_GT_OQ));
}
#define HALVED(a) (a)
#endif

PRIMITIVE vec lesser(vec a, vec b) { return NATIVE(min)(a, b); }
PRIMITIVE vec greater(vec a, vec b) { return NATIVE(max)(a, b); }

#ifdef MCFAST_FLOAT32
PRIMITIVE __m128 four_lanes(vec a) {
    __m256 half = HALVED(a);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
}
PRIMITIVE real total(vec a) {
    __m128 four = four_lanes(a), two = four + _mm_movehl_ps(four, four);
    return _mm_cvtss_f32(two + _mm_movehdup_ps(two));
}
PRIMITIVE void four_totals(vec a, vec b, vec c, vec d, real *totals) {
    vec ab = NATIVE(unpacklo)(a, b) + NATIVE(unpackhi)(a, b),
        cd = NATIVE(unpacklo)(c, d) + NATIVE(unpackhi)(c, d);
    _mm_storeu_ps(
        totals,
        four_lanes(NATIVE(shuffle)(ab, cd, 0x44) + NATIVE(shuffle)(ab, cd, 0xEE))
    );
}
#else
PRIMITIVE __m128d two_lanes(vec a) {
    __m256d half = HALVED(a);
    return _mm256_castpd256_pd128(half) + _mm256_extractf128_pd(half, 1);
}
PRIMITIVE real total(vec a) { __m128d two = two_lanes(a); return two[0] + two[1]; }
PRIMITIVE void four_totals(vec a, vec b, vec c, vec d, real *totals) {
    _mm_storeu_pd(totals, two_lanes(NATIVE(unpacklo)(a, b) + NATIVE(unpackhi)(a, b)));
    _mm_storeu_pd(
        totals + 2, two_lanes(NATIVE(unpacklo)(c, d) + NATIVE(unpackhi)(c, d))
    );
}
#endif

#else /* the portable form */

#define EACH_LANE(statement) \
    real x[LANES], y[LANES]; \
    store(x, a); \
    store(y, b); \
    for (int k = 0; k < LANES; k++) \
    statement
PRIMITIVE vec lesser(vec a, vec b) {
    EACH_LANE(x[k] = x[k] < y[k] ? x[k] : y[k]);
    return load(x);
}
PRIMITIVE vec greater(vec a, vec b) {
    EACH_LANE(x[k] = x[k] > y[k] ? x[k] : y[k]);
    return load(x);
}
PRIMITIVE unsigned lanes_above(vec a, vec b) {
    unsigned bits = 0;
    EACH_LANE(bits |= (x[k] > y[k]) << k);
    return bits;
}
PRIMITIVE real total(vec a) {
    real x[LANES];
    store(x, a);
    for (int half = LANES / 2; half > 0; half /= 2)
        for (int k = 0; k < half; k++) x[k] += x[k + half];
    return x[0];
}
PRIMITIVE void four_totals(vec a, vec b, vec c, vec d, real *totals) {
    totals[0] = total(a), totals[1] = total(b), totals[2] = total(c),
    totals[3] = total(d);
}

#endif

/* LANES signed bytes as a `vec`. Compilers widen a plain loop in three slow steps. */
PRIMITIVE vec load_bytes(const int8_t *from) {
#if defined(MCFAST_FLOAT32) && VEC_BYTES == 64
    return _mm512_cvtepi32_ps(
        _mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from))
    );
#elif defined(MCFAST_FLOAT32) && VEC_BYTES == 32
    return _mm256_cvtepi32_ps(
        _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from))
    );
#else
    real lanes[LANES];
    for (int k = 0; k < LANES; k++) lanes[k] = from[k];
    return load(lanes);
#endif
}

/* Factors that a penalty drives to zero pass through the subnormal numbers, where x86
 * is up to 100 times slower. */
#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
PRIMITIVE unsigned flush_subnormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
}
PRIMITIVE void restore_subnormals(unsigned mode) { _mm_setcsr(mode); }
#else
PRIMITIVE unsigned flush_subnormals(void) { return 0; }
PRIMITIVE void restore_subnormals(unsigned mode) { (void)mode; }
#endif

#endif
