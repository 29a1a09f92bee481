"""Builds the kernels. docs/architecture.md explains the variants, and
docs/installing.md the build switches.
"""

import os
import shutil
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

PACKAGE = "mcfast._kernels"
CHECKED = os.environ.get("MCFAST_BUILD_CHECKED") == "1"
SANITIZED = os.environ.get("MCFAST_BUILD_SANITIZED") == "1"
STABLE_ABI = os.environ.get("MCFAST_BUILD_STABLE_ABI") == "1"
GENERATED = Path("build/cython-checked" if CHECKED else "build/cython")
HEADERS = sorted(path.as_posix() for path in Path("src").glob("*.h"))
PRECISIONS = {"float32": "float", "float64": "double"}
# src/scalar/runtime.pyx lists the features of the processor that each of these needs.
ISA_FLAGS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512vl", "-mavx512dq", "-mavx512bw", "-mfma"],
}
COMMON_FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"]
SANITIZER_FLAGS = [
    "-O1",
    "-g1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
]


class Flags(NamedTuple):
    to_compile: list[str]
    to_link: list[str]


def instruction_sets() -> list[str]:
    if chosen := os.environ.get("MCFAST_BUILD_ISAS"):
        if not set(chosen.split(",")) <= set(ISA_FLAGS):
            raise SystemExit(
                f"MCFAST_BUILD_ISAS={chosen}: choose among {','.join(ISA_FLAGS)}"
            )
        return chosen.split(",")
    target = sysconfig.get_platform()
    has_vectors = not target.startswith("win") or clang_cl()
    if not (target.endswith(("x86_64", "amd64")) and has_vectors):
        return ["baseline"]
    # macOS reports AVX-512 to a thread only once it has used it, and before 12.2 a
    # signal corrupts its mask registers.
    return ["baseline", "avx2"] if target.startswith("macosx") else list(ISA_FLAGS)


def clang_cl() -> Path | None:
    """Clang in place of MSVC, which has no vector extensions. setuptools itself ignores
    CC on Windows.
    """
    found = shutil.which(os.environ.get("CC", "cl"))
    return Path(found) if found and Path(found).stem.lower() == "clang-cl" else None


def variants(kernel: Extension) -> list[Extension]:
    """One extension for each instruction set and precision, all from the same generated
    C file.
    """
    name = kernel.name.rpartition(".")[2]
    built = []
    for isa in instruction_sets():
        for dtype, c_type in PRECISIONS.items():
            # A source file of its own, or the variants would overwrite each other's
            # object file.
            source = GENERATED / f"{name}_{isa}_{dtype}.c"
            if not source.exists():
                source.write_text(f'#include "src/{name}.c"\n')
            built.append(
                Extension(
                    f"{PACKAGE}.{isa}.{dtype}.{name}",
                    [source.as_posix()],
                    include_dirs=["src"],
                    define_macros=[
                        ("MCFAST_REAL", c_type),
                        (f"MCFAST_{dtype.upper()}", "1"),
                    ],
                    extra_compile_args=ISA_FLAGS[isa],
                    depends=[*kernel.sources, *HEADERS],
                )
            )
    return built


def extensions() -> list[Extension]:
    GENERATED.mkdir(parents=True, exist_ok=True)
    once, vector = (
        sorted(Path("src/scalar").glob("*.pyx")),
        sorted(Path("src").glob("*.pyx")),
    )
    kernels = [
        Extension(f"{PACKAGE}.{path.stem}", [path.as_posix()], include_dirs=["src"])
        for path in once + vector
    ]
    translated = cythonize(
        [
            *kernels,
            Extension(f"{PACKAGE}._cython", [(GENERATED / "_cython.c").as_posix()]),
        ],
        build_dir=str(GENERATED),
        include_path=["src"],
        nthreads=min(os.cpu_count() or 1, len(kernels)),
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
    modules = [
        built
        for ext in translated
        for built in (variants(ext) if ext.name in vector_names else [ext])
    ]
    if STABLE_ABI:
        for module in modules:
            module.py_limited_api = True
            module.define_macros = [
                *module.define_macros,
                ("Py_LIMITED_API", "0x030B0000"),
            ]
    return modules


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        common, openmp_candidates = self.choose_compiler()
        openmp = self.first_that_builds(openmp_candidates)
        for ext in self.extensions:
            ext.extra_compile_args = (
                common.to_compile + openmp.to_compile + ext.extra_compile_args
            )
            ext.extra_link_args = common.to_link + openmp.to_link
        super().build_extensions()

    def copy_extensions_to_source(self) -> None:
        for ext in self.extensions:
            Path(*ext.name.split(".")).parent.mkdir(parents=True, exist_ok=True)
        super().copy_extensions_to_source()

    def choose_compiler(self) -> tuple[Flags, list[Flags]]:
        """Its flags for every module, and the ways in which it may offer OpenMP."""
        if self.compiler.compiler_type != "msvc":
            checks = SANITIZER_FLAGS if SANITIZED else []
            apple = Flags(["-Xpreprocessor", "-fopenmp"], ["-lomp"])
            return Flags(COMMON_FLAGS + checks, checks), [
                Flags(["-fopenmp"], ["-fopenmp"]),
                apple,
            ]
        if clang := clang_cl():
            self.compiler.initialize()
            self.compiler.cc = str(clang)
            # By its full path: Visual Studio has a libomp.lib too, whose DLL may not be
            # redistributed.
            libomp = clang.parents[1] / "lib" / "libomp.lib"
            return Flags([f"/clang:{flag}" for flag in COMMON_FLAGS], []), [
                Flags(["/clang:-fopenmp"], [str(libomp)])
            ]
        return Flags([], []), [Flags(["/openmp"], [])]

    def first_that_builds(self, candidates: list[Flags]) -> Flags:
        with tempfile.TemporaryDirectory() as folder:
            probe = Path(folder, "probe.c")
            probe.write_text(
                "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }\n"
            )
            for flags in candidates:
                try:
                    objects = self.compiler.compile(
                        [str(probe)], output_dir=folder, extra_postargs=flags.to_compile
                    )
                    # Linked as the kernels are: for an executable, setuptools ignores
                    # LDFLAGS, and so a Mac's libomp.
                    self.compiler.link_shared_object(
                        objects,
                        str(Path(folder, "probe")),
                        extra_postargs=flags.to_link,
                    )
                except (CompileError, LinkError):
                    continue
                return flags
        self.warn("this compiler has no OpenMP: mcfast will run on one thread")
        return Flags([], [])


if __name__ == "__main__":  # cythonize's worker processes may import this file
    setup(
        ext_modules=extensions(),
        cmdclass={"build_ext": BuildKernels},
        options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
    )
