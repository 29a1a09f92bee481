/* The words in which an x86-64 processor lists its features. They are read in the same
 * way on every system, because Windows' own call knows too few features, and none of
 * AVX on older versions such as Server 2019. */
#ifndef MCFAST_PROCESSOR_H
#define MCFAST_PROCESSOR_H

typedef struct {
    unsigned leaf1_ecx, leaf7_ebx; /* from CPUID */
    unsigned xcr0; /* the registers that the operating system saves when it switches
                      threads */
} feature_words;

/* All zeros on other processors, and under MSVC, which builds only the baseline
 * kernels. */
static feature_words read_feature_words(void) {
    feature_words words = {0, 0, 0};
#ifdef __x86_64__ /* GCC, Clang and clang-cl */
    unsigned last_leaf, a, b, c, d;
    __asm__ volatile("cpuid"
                     : "=a"(last_leaf), "=b"(b), "=c"(c), "=d"(d)
                     : "a"(0), "c"(0));
    __asm__ volatile("cpuid"
                     : "=a"(a), "=b"(b), "=c"(words.leaf1_ecx), "=d"(d)
                     : "a"(1), "c"(0));
    if (last_leaf >= 7)
        __asm__ volatile("cpuid"
                         : "=a"(a), "=b"(words.leaf7_ebx), "=c"(c), "=d"(d)
                         : "a"(7), "c"(0));
    /* XGETBV is an illegal instruction unless the system has set bit 27, OSXSAVE. */
    if (words.leaf1_ecx >> 27 & 1)
        __asm__ volatile("xgetbv" : "=a"(words.xcr0), "=d"(d) : "c"(0));
#endif
    return words;
}

#endif
