"""The choices that setup.py makes."""

import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mcfast._kernels import runtime

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs GCC on Linux"
)


@pytest.fixture(scope="module")
def setup():
    pytest.importorskip("Cython")
    return runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
@pytest.mark.parametrize(
    "compiler", [name for name in ("gcc", "clang") if shutil.which(name)]
)
def test_every_feature_that_the_flags_enable_is_required(setup, compiler):
    def features(flags):
        command = [
            compiler,
            "-march=x86-64",
            *flags,
            "-dM",
            "-E",
            "-x",
            "c",
            os.devnull,
        ]
        macros = subprocess.run(
            command, check=True, capture_output=True, text=True
        ).stdout
        return {
            name.lower()
            for name in re.findall(r"^#define __(\w+)__ 1$", macros, re.MULTILINE)
        }

    parts_of_others = {"crc32", "evex256", "evex512"}  # of SSE4.2 and AVX-512
    for isa, flags in setup["ISA_FLAGS"].items():
        enabled = features(flags) - features([]) - parts_of_others
        assert enabled <= runtime.REQUIRED_FEATURES[isa]
        assert enabled or isa == "baseline"


def test_an_openmp_library_is_found_through_ldflags(setup, tmp_path, monkeypatch):
    """As on a Mac, where libomp is in none of the linker's own folders."""
    from setuptools import Distribution, Extension

    subprocess.run(
        ["gcc", "-shared", "-x", "c", os.devnull, "-o", tmp_path / "libelsewhere.so"],
        check=True,
    )
    monkeypatch.setenv("CC", "gcc")
    monkeypatch.setenv("LDFLAGS", f"-L{tmp_path}")
    absent, present = (
        setup["Flags"](["-fopenmp"], [library])
        for library in ("-lnowhere", "-lelsewhere")
    )
    chosen = []

    class Probe(setup["BuildKernels"]):
        def build_extensions(self):
            chosen.append(self.first_that_builds([absent, present]))

    Distribution(
        {"ext_modules": [Extension("none", [])], "cmdclass": {"build_ext": Probe}}
    ).run_command("build_ext")
    assert chosen == [present]
