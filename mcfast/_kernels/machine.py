"""What this machine offers the kernels: an instruction set and a number of threads."""

import importlib
import numbers
import os
import pkgutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import threadpoolctl

# Below this many multiply-adds a thread, waking it costs more than it saves.
_WORK_PER_THREAD = 200_000
# OpenMP ends the process if it cannot start a thread, so `n_jobs` is not followed further than this.
_MAX_THREADS = max(256, os.cpu_count() or 1)
_FOLDER = Path(__file__).parent


def _load_runtime() -> Any:
    """Load OpenMP, asking it to spin only briefly at a barrier.

    By default a waiting thread spins for milliseconds, and so takes the core from the very thread that it waits for
    whenever another process is busy. The runtime reads its settings once, as it loads, so they are withdrawn again.
    """
    brief = {} if "OMP_WAIT_POLICY" in os.environ else {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "0"}
    # LLVM's runtime ends the process if another wheel has loaded a copy of its own, unless told that this is meant.
    settings = brief | {"KMP_DUPLICATE_LIB_OK": "TRUE"}
    added = {name: value for name, value in settings.items() if name not in os.environ}
    os.environ.update(added)
    try:
        runtime = importlib.import_module("mcfast._kernels.runtime")
        runtime.max_threads()
    except ModuleNotFoundError as error:
        raise ImportError(
            f"mcfast's kernels are not built in {_FOLDER}. In a checkout, install it editable (pip install -e .), "
            "or run Python from another folder so that it finds the installed copy."
        ) from error
    finally:
        for name in added:
            del os.environ[name]
    return runtime


def _built_kernels(isa: str) -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(_FOLDER / isa / "float32")])]


_runtime = _load_runtime()
USABLE_ISAS: list[str] = [isa for isa in _runtime.instruction_sets() if _built_kernels(isa)]
ISA: str = os.environ.get("MCFAST_ISA") or next(reversed(USABLE_ISAS), "baseline")
if ISA not in USABLE_ISAS:
    raise ImportError(f"mcfast has no {ISA!r} kernels that run on this processor; MCFAST_ISA may be: {USABLE_ISAS}")
KERNEL_NAMES = _built_kernels(ISA)

_threads_started = False
_threads_lost = False


def _after_fork() -> None:
    # A forked child inherits libgomp's record of its threads but not the threads, and would wait for them for ever.
    global _threads_lost, _blas_lock
    _threads_lost = _threads_started
    _blas_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@cache
def _cores() -> int:
    import joblib  # slow to import, and small jobs never ask

    return _runtime.max_threads() if "OMP_NUM_THREADS" in os.environ else joblib.cpu_count()


def threads(n_jobs: int | None = -1, work: float = float("inf")) -> int:
    """How many threads to give a kernel that has about `work` multiply-adds to do. `n_jobs=-1` is all cores."""
    global _threads_started
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of threads, or -1 for all cores; got {n_jobs!r}")
    if n_jobs is None or work < 2 * _WORK_PER_THREAD or _threads_lost or not _runtime.has_openmp():
        return 1
    wanted = n_jobs if n_jobs > 0 else min(_cores(), _runtime.max_threads()) + 1 + n_jobs
    count = int(max(1, min(wanted, work / _WORK_PER_THREAD, _MAX_THREADS)))
    _threads_started |= count > 1
    return count


_blas_lock = threading.Lock()
_blas_users = 0
_blas_limit: Any = None


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS on one thread: its idle threads spin on the cores that the kernels need, and change the rounding.

    The limit is process-wide, so it is counted: fits in several threads restore it once, when the last one ends.
    """
    global _blas_users, _blas_limit
    with _blas_lock:
        if _blas_users == 0:
            _blas_limit = _blas().limit(limits=1)
        _blas_users += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if _blas_users == 0:
                _blas_limit.restore_original_limits()


def info() -> dict[str, Any]:
    """The version, and the kernels and threads in use."""
    return {
        "version": version("mcfast-lowrank"),
        "kernels": ISA,
        "available kernels": ", ".join(USABLE_ISAS),
        "OpenMP": "yes" if _runtime.has_openmp() else "no (a serial build)",
        "threads": threads(),
    }
