"""The kernels, timed in C.

Each kernel reads the clock in C just before and after its loop, so no Python is in its time. The figures are the best
sweep of a short fit of the large matrix, in float32 unless said. Operations are those that the mathematics needs, not
those of padding, and the peak is a loop of independent multiply-adds with the same vectors and threads.
"""

import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from bench import data
from bench.contestants import Ours
from bench.environments import ROOT
from bench.jobs import job
from bench.rows import Row
from bench.worker import THREADS, Result, Split

VECTOR_FLAGS = {"baseline": [], "avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx512dq", "-mfma"]}


class Case(NamedTuple):
    kernel: str  # "module.function"
    calls: int  # that make up one sweep
    flops: float  # for each entry, in one sweep
    run: Callable[[Any], int]  # given the ratings, makes some sweeps and returns the number of entries in one


def fitting(model: str, **parameters: Any) -> Callable[[Any], int]:
    def run(ratings: Any) -> int:
        import mcfast

        mcfast.fit(ratings, model, max_iter=3, tol=0, **parameters)
        return len(ratings)

    return run


def serving(call: Callable[[Any, Any], int]) -> Callable[[Any], int]:
    def run(ratings: Any) -> int:
        import mcfast

        model = mcfast.fit(ratings, "als", rank=64, max_iter=4, tol=0)
        return max(call(model, ratings) for _ in range(3))

    return run


def predict(model: Any, ratings: Any) -> int:
    return len(model.predict(ratings.users[: 10**6], ratings.items[: 10**6]))


def recommend(model: Any, ratings: Any) -> int:
    model.recommend(n=10)
    return ratings.n_users * ratings.n_items


def product(name: str, rank: int) -> Callable[[Any], int]:
    def run(ratings: Any) -> int:
        from mcfast.linalg import products

        left, right = (np.random.default_rng(0).random((n, rank), np.float32) for n in ratings.shape)
        for _ in range(3):
            getattr(products, name)(ratings.by_user, *([right] if name == "multiply" else [left, right]))
        return len(ratings)

    return run


def gram_flops(rank: int) -> float:
    """Both sides' Gram matrices and right-hand sides. The factorisations, which go by rows, are not counted."""
    return 2 * rank * (rank + 3)


CASES = {
    "SGD epoch, rank 32": Case("sgd.epoch", 1, 10 * 32, fitting("sgd", rank=32)),
    "SGD epoch, rank 128": Case("sgd.epoch", 1, 10 * 128, fitting("sgd", rank=128)),
    "ALS by CG, rank 32": Case("als.half_sweep", 2, 26 * 32, fitting("als", rank=32, solver="cg")),
    "ALS by CG, rank 128": Case("als.half_sweep", 2, 26 * 128, fitting("als", rank=128, solver="cg")),
    "ALS by Cholesky, rank 32": Case("als.half_sweep", 2, gram_flops(32), fitting("als", rank=32, solver="cholesky")),
    "ALS by Cholesky, rank 128": Case(
        "als.half_sweep", 2, gram_flops(128), fitting("als", rank=128, solver="cholesky")
    ),
    "Bayesian sweep, rank 31": Case("bayes.half_sweep", 2, gram_flops(32) + 4 * 32, fitting("bayesianmf", rank=31)),
    "Sparse product, width 32": Case("products.multiply", 1, 2 * 32, product("multiply", 32)),
    "Residuals and their product, rank 32": Case("products.residuals", 1, 4 * 32, product("residual_product", 32)),
    "Predicting pairs, rank 64": Case("pairs.score", 1, 2 * 64, serving(predict)),
    "Top 10, rank 64 (an entry is a score, skipped or not)": Case("topn.search", 1, 2 * 64, serving(recommend)),
}


def time_kernel(split: Split, name: str) -> Result:
    import mcfast
    from mcfast import _kernels

    case, seconds = CASES[name], []
    module, function = case.kernel.split(".")
    kernel = getattr(getattr(_kernels, module), function)

    def recorded(*arguments: Any, **keywords: Any) -> float:
        seconds.append(kernel(*arguments, **keywords))
        return seconds[-1]

    with mock.patch.object(getattr(_kernels, module), function, recorded):
        entries = case.run(mcfast.Ratings(*split.train))
    sweeps = np.reshape(seconds[-3 * case.calls :], (-1, case.calls)).sum(axis=1)
    return {"seconds": float(sweeps.min()), "entries": entries}


def peak(_: None) -> Result:
    from Cython.Build import cythonize
    from setuptools import Extension, setup

    from mcfast._kernels import ISA

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "peak.pyx")
        source.write_text((ROOT / "bench" / "peak.pyx").read_text())
        extension = Extension(
            "peak",
            [str(source)],
            include_dirs=[str(ROOT / "src")],
            define_macros=[("MCFAST_REAL", "float"), ("MCFAST_FLOAT32", "1")],
            extra_compile_args=["-O3", "-fopenmp", "-ffp-contract=fast", *VECTOR_FLAGS[ISA]],
            extra_link_args=["-fopenmp"],
        )
        modules = cythonize([extension], include_path=[str(ROOT / "src")], compiler_directives={"cdivision": True})
        setup(ext_modules=modules, script_args=["build_ext", "--build-lib", folder, "--build-temp", folder])
        sys.path.insert(0, folder)
        flops = importlib.import_module("peak").flops
        return {"flops": max(flops(10**8, 0.999, THREADS)[0] for _ in range(3))}


@job
def kernel_rates() -> Iterator[Row]:
    """Nanoseconds an entry, and GFLOP/s against the measured peak."""
    most = Ours(peak, None).best_of()["flops"]
    results = Ours(time_kernel, data.large()).results([{"name": name} for name in CASES])
    for (name, case), result in zip(CASES.items(), results, strict=True):
        rate = case.flops * result["entries"] / result["seconds"]
        figure = f"{result['seconds'] / result['entries'] * 1e9:.3g} ns an entry, {rate / 1e9:.0f} GFLOP/s"
        yield Row(name, "Measured peak", f"{most / 1e9:.0f} GFLOP/s", figure, ratio=f"{rate / most:.0%} of peak")
