"""Memory, busy cores and instruction sets.

All on the large matrix, at rank 32. Memory is the growth of the peak resident set from
the caller's three arrays to the fitted model, less the factors, at otherwise default
settings. It includes `Ratings` and every sorted copy.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from bench import data, tasks
from bench.contestants import Ours
from bench.jobs import job
from bench.rows import Row, at_most, duration, slower
from bench.worker import Result, Split

# What is swept, its parameters, and the sweeps of the long fit.
SWEEPS = [
    ("SGD epoch", {"model": "sgd"}, 31),
    ("ALS sweep by CG", {"model": "als", "solver": "cg"}, 13),
    ("ALS sweep by Cholesky", {"model": "als", "solver": "cholesky"}, 7),
]


def fit_memory(split: Split, model: str, rank: int) -> Result:
    tasks.warm_up(split, model, rank=rank)
    # Resets the peak to the present size.
    Path("/proc/self/clear_refs").write_text("5")
    before = tasks.peak_bytes()
    fitted = tasks.fit_arrays(split.train, model, rank=rank)
    grown = (
        tasks.peak_bytes()
        - before
        - fitted.user_factors_.nbytes
        - fitted.item_factors_.nbytes
    )
    return {"bytes": grown / len(split.train.values)}


def sweep(parameters: dict[str, Any], sweeps: int) -> Result:
    return Ours(tasks.fit, data.large(), tol=0, **{"rank": 32} | parameters).sweep(
        1, sweeps, repeats=2
    )


@contextmanager
def one_core_busy() -> Iterator[None]:
    # Ends by itself if the benchmark is killed.
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: pass"
    with subprocess.Popen([sys.executable, "-c", spin]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


@job
def memory() -> Iterator[Row]:
    """Peak bytes a rating of default ALS and SGD fits."""
    for model in ("ALS", "SGD"):
        result = Ours(fit_memory, data.large(), model=model, rank=32).best_of()
        yield at_most(
            f"Peak memory of `{model}`", result["bytes"], 32, "{:.1f} bytes a rating"
        )


@job
def busy_core() -> Iterator[Row]:
    """Sweeps on two threads while another process keeps one core busy."""
    for what, parameters, sweeps in SWEEPS:
        idle = sweep(parameters, sweeps) | {"name": "mcfast, idle machine"}
        with one_core_busy():
            busy = sweep(parameters, sweeps)
        yield slower(f"{what}, one core busy", busy, idle, times=2.5)


@job
def instruction_sets() -> Iterator[Row]:
    """Sweeps on each instruction set that this processor and build have."""
    from mcfast._kernels.machine import USABLE_ISAS

    for what, parameters, sweeps in [
        *SWEEPS,
        ("`BayesianMF` sweep, rank 31", {"model": "bayesianmf", "rank": 31}, 5),
    ]:
        figures = []
        for isa in USABLE_ISAS:
            with mock.patch.dict(os.environ, MCFAST_ISA=isa):
                figures.append(f"{isa} {duration(sweep(parameters, sweeps))}")
        yield Row(what, mcfast=", ".join(figures))
