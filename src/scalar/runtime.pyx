"""What the processor and the OpenMP runtime offer."""

cdef extern from "platform.h":
    bint HAS_OPENMP
    int max_threads_()

cdef extern from "processor.h":
    ctypedef struct feature_words:
        unsigned leaf1_ecx, leaf7_ebx, xcr0
    feature_words read_feature_words()

# The bit of each feature in its word.
_LEAF1_ECX = dict(
    sse3=0, ssse3=9, fma=12, sse4_1=19, sse4_2=20, popcnt=23, xsave=26, avx=28, f16c=29
)
_LEAF7_EBX = dict(avx2=5, avx512f=16, avx512dq=17, avx512bw=30, avx512vl=31)
_XCR0 = dict(xmm_state=1, ymm_state=2, mask_state=5, zmm_state=6, zmm16_state=7)

# All that the flags of setup.py let GCC or Clang use: a flag also turns on the older
# features that it implies.
_AVX2 = {
    "sse3", "ssse3", "sse4_1", "sse4_2", "popcnt", "xsave", "avx", "avx2", "fma",
    "xmm_state", "ymm_state",
}
_AVX512 = _AVX2 | {
    "f16c", "avx512f", "avx512dq", "avx512bw", "avx512vl", "mask_state", "zmm_state",
    "zmm16_state",
}
REQUIRED_FEATURES = {"baseline": set(), "avx2": _AVX2, "avx512": _AVX512}


def has_openmp():
    return HAS_OPENMP


def max_threads():
    return max_threads_()


def instruction_sets():
    """Those that this processor runs, slowest first."""
    cdef feature_words words = read_feature_words()
    present = set()
    for word, bits in [
        (words.leaf1_ecx, _LEAF1_ECX), (words.leaf7_ebx, _LEAF7_EBX),
        (words.xcr0, _XCR0),
    ]:
        present.update([name for name, bit in bits.items() if word >> bit & 1])
    return [isa for isa, required in REQUIRED_FEATURES.items() if required <= present]
