"""What this machine offers the kernels: an instruction set and a number of threads."""

import importlib
import numbers
import os
import pkgutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import threadpoolctl

# Below this many multiply-adds a thread, waking it costs more than it saves.
_WORK_PER_THREAD = 200_000
# OpenMP ends the process if it cannot start a thread, so `n_jobs` is not followed
# further than this.
_MAX_THREADS = max(256, os.cpu_count() or 1)
_FOLDER = Path(__file__).parent
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags of a Linux process


def _inherited_openmp() -> bool:
    """Whether this is a forked child in which another library has loaded libgomp,
    perhaps before the fork.
    """
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return (
            bool(flags & _FORKED_WITHOUT_EXEC)
            and b"libgomp" in Path("/proc/self/maps").read_bytes()
        )
    except OSError:
        return False


def _load_runtime() -> Any:
    """Load OpenMP, asking it to spin only briefly at a barrier.

    By default a waiting thread spins for milliseconds, and so takes the core from the
    very thread that it waits for whenever another process is busy. The runtime reads
    its settings once, as it loads, so they are withdrawn again.
    """
    brief = (
        {}
        if "OMP_WAIT_POLICY" in os.environ
        else {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}
    )
    # Every version of LLVM's runtime ends the process if another copy, such as
    # PyTorch's, has started before it, unless told that this is meant.
    settings = brief | {"KMP_DUPLICATE_LIB_OK": "TRUE"}
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        runtime = importlib.import_module("mcfast._kernels.runtime")
        runtime.max_threads()
    except ModuleNotFoundError as error:
        raise ImportError(
            f"mcfast's kernels are not built in {_FOLDER}. In a checkout, install it "
            "editable (pip install -e .), "
            "or run Python from another folder so that it finds the installed copy."
        ) from error
    finally:
        for name in added:
            del os.environ[name]
    return runtime


def _built_kernels(isa: str) -> list[str]:
    return [
        module.name for module in pkgutil.iter_modules([str(_FOLDER / isa / "float32")])
    ]


# A forked child inherits libgomp's record of its threads but not the threads, and would
# wait for them for ever. Any library may have started them, and there is no way to ask,
# so a child does without.
_threads_lost = _inherited_openmp()
_runtime = _load_runtime()
USABLE_ISAS: list[str] = [
    isa for isa in _runtime.instruction_sets() if _built_kernels(isa)
]
ISA: str = os.environ.get("MCFAST_ISA") or next(reversed(USABLE_ISAS), "baseline")
if ISA not in USABLE_ISAS:
    raise ImportError(
        f"mcfast has no {ISA!r} kernels that run on this processor; MCFAST_ISA may "
        f"be: {USABLE_ISAS}"
    )
KERNEL_NAMES = _built_kernels(ISA)


class _ThisThread(threading.local):
    # What it was before `single_threaded_blas` lowered it.
    openmp_limit: int | None = None


_this_thread = _ThisThread()
_blas_lock = threading.Lock()
_blas_users = 0
_blas_limits: list[int] = []  # to restore


def _after_fork() -> None:
    global _threads_lost, _blas_lock
    _threads_lost, _blas_lock = True, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _openmp_limit() -> int:
    return _this_thread.openmp_limit or _runtime.max_threads()


@cache
def _cores() -> int:
    import joblib  # slow to import, and small jobs never ask

    return _MAX_THREADS if "OMP_NUM_THREADS" in os.environ else joblib.cpu_count()


def threads(n_jobs: int | None = -1, work: float = float("inf")) -> int:
    """How many threads to give a kernel that has about `work` multiply-adds to do.
    `n_jobs=-1` is all cores.
    """
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(
            f"n_jobs must be a number of threads, or -1 for all cores; got {n_jobs!r}"
        )
    if (
        n_jobs is None
        or work < 2 * _WORK_PER_THREAD
        or _threads_lost
        or not _runtime.has_openmp()
    ):
        return 1
    wanted = n_jobs if n_jobs > 0 else min(_cores(), _openmp_limit()) + 1 + n_jobs
    return int(max(1, min(wanted, work / _WORK_PER_THREAD, _MAX_THREADS)))


@cache
def _blas_controllers() -> tuple[list[Any], list[Any]]:
    """The libraries that set the threads of BLAS: those whose limit holds for the
    process, and for one thread.
    """
    # SciPy has a BLAS of its own, which must be loaded to be found.
    import scipy.linalg  # noqa: F401

    found = threadpoolctl.ThreadpoolController()
    blas = found.select(user_api="blas").lib_controllers
    # An OpenMP build of OpenBLAS follows the calling thread's OpenMP limit.
    follow_openmp = [
        it
        for it in blas
        if it.internal_api == "openblas" and it.threading_layer == "openmp"
    ]
    local = [
        it
        for it in blas
        if "MKL_Set_Num_Threads_Local" in getattr(it, "check_symbols", ())
    ]
    shared = [it for it in blas if it not in follow_openmp + local]
    return shared, local + (
        found.select(user_api="openmp").lib_controllers if follow_openmp else []
    )


def _set_limits(libraries: list[Any], limits: list[int]) -> list[int]:
    """Set each library's number of threads, and return what they were."""
    before = [library.num_threads for library in libraries]
    for library, limit in zip(libraries, limits, strict=True):
        # From version 3.8, threadpoolctl ignores all but the first thread that set a
        # limit, unless that is cleared.
        release = getattr(library, "clear_controlling_thread", lambda force: None)
        release(force=True)
        library.set_num_threads(limit)
        release(force=True)
    return before


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS on one thread: its idle threads spin on the cores that the kernels
    need, and change the rounding.

    A process-wide limit is counted: fits in several threads restore it once, when the
    last one ends. threadpoolctl cannot limit Apple's Accelerate, which keeps its
    threads.
    """
    global _blas_users, _blas_limits
    shared, local = _blas_controllers()
    with ExitStack() as restore:
        restore.callback(
            setattr, _this_thread, "openmp_limit", _this_thread.openmp_limit
        )
        _this_thread.openmp_limit = _openmp_limit()
        restore.callback(_set_limits, local, _set_limits(local, [1] * len(local)))
        with _blas_lock:
            if _blas_users == 0:
                _blas_limits = _set_limits(shared, [1] * len(shared))
            _blas_users += 1
            restore.callback(_release_shared_blas, shared)
        yield


def _release_shared_blas(shared: list[Any]) -> None:
    global _blas_users
    with _blas_lock:
        _blas_users -= 1
        if _blas_users == 0:
            _set_limits(shared, _blas_limits)


def info() -> dict[str, Any]:
    """The version, and the kernels and threads in use."""
    return {
        "version": version("mcfast-lowrank"),
        "kernels": ISA,
        "available kernels": ", ".join(USABLE_ISAS),
        "OpenMP": "yes" if _runtime.has_openmp() else "no (a serial build)",
        "threads": threads(),
    }
