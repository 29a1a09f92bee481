import platform
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import threadpoolctl
from interpreter import python

from mcfast._kernels import machine

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "isa", [isa for isa in machine.USABLE_ISAS if isa != machine.ISA]
)
def test_kernels_pass_on_the_other_instruction_sets(isa):
    result = python(
        "-m", "pytest", "-q", str(HERE), f"--ignore={__file__}", MCFAST_ISA=isa
    )
    assert result.returncode == 0, result.stdout


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86 Linux"
)
def test_the_instruction_sets_are_those_that_linux_reports():
    flags = set(
        re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[
            1
        ].split()
    )
    avx2 = {"avx2", "fma"} <= flags
    avx512 = {"avx512f", "avx512vl", "avx512dq", "avx512bw"} <= flags
    assert (
        machine._runtime.instruction_sets()
        == ["baseline"] + ["avx2"] * avx2 + ["avx512"] * avx512
    )


def test_an_unknown_instruction_set_is_refused():
    assert (
        "MCFAST_ISA may be"
        in python("-c", "import mcfast._kernels", MCFAST_ISA="mmx").stderr
    )


def test_import_is_lazy_and_leaves_the_environment_alone():
    code = """
import os, sys, mcfast
assert "numpy" not in sys.modules
before = dict(os.environ)
mcfast.Ratings([1], [1], [1])
assert "sklearn" not in sys.modules and dict(os.environ) == before
"""
    assert python("-c", code).stderr == ""


@pytest.mark.skipif(
    sys.platform != "linux",
    reason="Windows has no fork, and macOS's own libraries do not survive one",
)
def test_a_child_forked_after_a_fit_can_fit():
    code = """
import os, signal, numpy as np, mcfast
matrix = np.random.default_rng(0).random((600, 300))
fit = lambda: mcfast.ALS(max_iter=2, tol=0, n_jobs=2).fit(matrix).to_dense()
first = fit()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(not np.allclose(fit(), first)))
assert os.wait()[1] == 0
"""
    assert python("-c", code).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs libgomp")
@pytest.mark.parametrize("before_the_fork", ["", "import mcfast._kernels"])
def test_a_child_forked_after_another_library_used_openmp_can_fit(before_the_fork):
    code = f"""
import ctypes, os, signal, numpy as np
{before_the_fork}
ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
if os.fork() == 0:
    signal.alarm(60)
    from mcfast.data.sparse import SparseRows
    transposed = SparseRows.from_dense(np.ones((900, 900))).transposed(n_jobs=2)
    os._exit(int(transposed.counts.min() != 900))
assert os.wait()[1] == 0
"""
    assert python("-c", code).returncode == 0


def blas_threads():
    return {
        it["num_threads"]
        for it in threadpoolctl.threadpool_info()
        if it["user_api"] == "blas"
    }


def test_overlapping_fits_hold_blas_until_the_last_one_ends(eager_threads):
    if not blas_threads():
        pytest.skip("threadpoolctl cannot limit this BLAS")
    before, first, second = (
        blas_threads(),
        machine.single_threaded_blas(),
        machine.single_threaded_blas(),
    )
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before


def test_a_blas_that_cannot_be_limited_leaves_the_kernels_their_threads(monkeypatch):
    """As with Apple's Accelerate, which threadpoolctl does not find."""
    monkeypatch.setattr(machine, "_blas_controllers", lambda: ([], []))
    before = machine.threads()
    with machine.single_threaded_blas():
        assert machine.threads() == before


def test_a_blas_that_follows_openmp_leaves_the_kernels_their_threads(monkeypatch):
    openmp = threadpoolctl.ThreadpoolController().select(user_api="openmp")
    monkeypatch.setattr(
        machine, "_blas_controllers", lambda: ([], openmp.lib_controllers)
    )
    with openmp.limit(limits=2):
        before = machine.threads()
        with machine.single_threaded_blas(), machine.single_threaded_blas():
            assert (machine.threads(), machine._runtime.max_threads()) == (before, 1)
        assert all(library.num_threads == 2 for library in openmp.lib_controllers)
