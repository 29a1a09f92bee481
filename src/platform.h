/* What differs between compilers, apart from vectors: OpenMP or its absence, and
 * built-ins. */
#ifndef MCFAST_PLATFORM_H
#define MCFAST_PLATFORM_H

#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
#define max_threads_() omp_get_max_threads()
#define thread_number() omp_get_thread_num()
#else
#define HAS_OPENMP 0
#define max_threads_() 1
#define thread_number() 0
#endif

#if defined(__GNUC__) || defined(__clang__)
#define prefetch(address) __builtin_prefetch(address)
#define lowest_bit(bits) __builtin_ctz(bits)
#define claim(flag) (!__atomic_exchange_n(flag, 1, __ATOMIC_RELAXED))
#else
#include <intrin.h>
#define prefetch(address) ((void)0)
#define claim(flag) (!_InterlockedExchange8(flag, 1))
static int lowest_bit(unsigned bits) {
    return bits & 1 ? 0 : 1 + lowest_bit(bits >> 1);
}
#endif

#endif
