"""Builds the kernels. docs/architecture.md explains the variants and the MCFAST_BUILD_* switches."""

import os
import platform
import tempfile
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

PACKAGE = "mcfast._kernels"
CHECKED = os.environ.get("MCFAST_BUILD_CHECKED") == "1"
GENERATED = Path("build/cython-checked" if CHECKED else "build/cython")
PRECISIONS = {"float32": "float", "float64": "double"}
ISA_FLAGS = {
    "baseline": {"unix": [], "msvc": []},
    "avx2": {"unix": ["-mavx2", "-mfma"], "msvc": ["/arch:AVX2"]},
    "avx512": {"unix": ["-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw", "-mfma"], "msvc": ["/arch:AVX512"]},
}
COMMON_FLAGS = {"unix": ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"], "msvc": ["/O2"]}
# (compile, link), tried in order. The second is Apple's Clang with libomp.
OPENMP_FLAGS = {
    "unix": [(["-fopenmp"], ["-fopenmp"]), (["-Xpreprocessor", "-fopenmp"], ["-lomp"])],
    "msvc": [(["/openmp"], [])],
}


def instruction_sets() -> list[str]:
    if chosen := os.environ.get("MCFAST_BUILD_ISAS"):
        return chosen.split(",")
    return list(ISA_FLAGS) if platform.machine().lower() in ("x86_64", "amd64") else ["baseline"]


def variants(kernel: Extension) -> list[Extension]:
    """One extension for each instruction set and precision, all from the same generated C file."""
    name = kernel.name.rpartition(".")[2]
    built = []
    for isa in instruction_sets():
        for dtype, c_type in PRECISIONS.items():
            # A source file of its own, or the variants would overwrite each other's object file.
            source = GENERATED / f"{name}_{isa}_{dtype}.c"
            if not source.exists():
                source.write_text(f'#include "src/{name}.c"\n')
            variant = Extension(
                f"{PACKAGE}.{isa}.{dtype}.{name}",
                [source.as_posix()],
                include_dirs=["src"],
                define_macros=[("MCFAST_REAL", c_type), (f"MCFAST_{dtype.upper()}", "1")],
                depends=[*kernel.sources, "src/simd.h", "src/platform.h"],
            )
            variant.isa = isa
            built.append(variant)
    return built


def extensions() -> list[Extension]:
    GENERATED.mkdir(parents=True, exist_ok=True)
    once, vector = sorted(Path("src/scalar").glob("*.pyx")), sorted(Path("src").glob("*.pyx"))
    kernels = [Extension(f"{PACKAGE}.{path.stem}", [path.as_posix()], include_dirs=["src"]) for path in once + vector]
    translated = cythonize(
        [*kernels, Extension(f"{PACKAGE}._cython", [(GENERATED / "_cython.c").as_posix()])],
        build_dir=str(GENERATED),
        include_path=["src"],
        shared_utility_qualified_name=f"{PACKAGE}._cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "binding": False,
        },
    )
    vector_names = {f"{PACKAGE}.{path.stem}" for path in vector}
    return [built for ext in translated for built in (variants(ext) if ext.name in vector_names else [ext])]


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        family = "msvc" if self.compiler.compiler_type == "msvc" else "unix"
        compile_openmp, link_openmp = self.openmp_flags(family)
        for ext in self.extensions:
            isa_flags = ISA_FLAGS[getattr(ext, "isa", "baseline")][family]
            ext.extra_compile_args = COMMON_FLAGS[family] + isa_flags + compile_openmp
            ext.extra_link_args = link_openmp
        super().build_extensions()

    def copy_extensions_to_source(self) -> None:
        for ext in self.extensions:
            Path(*ext.name.split(".")).parent.mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()

    def openmp_flags(self, family: str) -> tuple[list[str], list[str]]:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text("#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n")
            for to_compile, to_link in OPENMP_FLAGS[family]:
                try:
                    objects = self.compiler.compile([str(probe)], output_dir=folder, extra_postargs=to_compile)
                    self.compiler.link_executable(objects, "probe", output_dir=folder, extra_postargs=to_link)
                except (CompileError, LinkError):
                    continue
                return to_compile, to_link
        self.warn("this compiler has no OpenMP: mcfast will run on one thread")
        return [], []


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildKernels})
