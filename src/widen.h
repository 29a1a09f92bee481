/* One more vector primitive: LANES signed bytes as a `vec`. Compilers widen a plain loop in three slow steps. */
#ifndef MCFAST_WIDEN_H
#define MCFAST_WIDEN_H

#include <stdint.h>

#include "simd.h"

PRIMITIVE vec load_bytes(const int8_t *from) {
#if defined(MCFAST_FLOAT32) && VEC_BYTES == 64
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from)));
#elif defined(MCFAST_FLOAT32) && VEC_BYTES == 32
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from)));
#else
    real lanes[LANES];
    for (int k = 0; k < LANES; k++) lanes[k] = from[k];
    return load(lanes);
#endif
}

#endif
