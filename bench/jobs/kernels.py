"""The kernels, timed in C.

Each kernel reads the clock in C just before and after its loop, so no Python is in its
time. The figures are the median of three sweeps over the large matrix, in float32. An
entry is a rating unless the row names another. Operations are those that the
mathematics needs, not those of padding, and the peak is a loop of independent
multiply-adds with the same vectors and threads.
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

VECTOR_FLAGS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mfma"],
}


class Case(NamedTuple):
    kernel: str  # "module.function"
    calls: int  # that make up one sweep
    flops: float  # for each entry, in one sweep; 0 where it is not a fixed number
    # Given the ratings, makes some sweeps and returns the number of entries in one.
    run: Callable[[Any], int]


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

        left, right = (
            np.random.default_rng(0).random((n, rank), np.float32)
            for n in ratings.shape
        )
        for _ in range(3):
            getattr(products, name)(
                ratings.by_user, *([right] if name == "multiply" else [left, right])
            )
        return len(ratings)

    return run


def on_random_rows(
    call: Callable[[np.ndarray, Any], Any], by_items: bool = False
) -> Callable[[Any], int]:
    """For a kernel that works on the users' factors, at rank 64. An entry is a user or,
    `by_items`, a cell.
    """

    def run(ratings: Any) -> int:
        from mcfast._kernels.padding import padded

        rows = padded(
            np.random.default_rng(0).standard_normal((ratings.n_users, 64), np.float32)
        )
        for _ in range(3):
            call(rows, ratings)
        return ratings.n_users * (ratings.n_items if by_items else 1)

    return run


def gram(rows: np.ndarray, _: Any) -> None:
    importlib.import_module("mcfast.linalg.dense").gram(rows, 64, THREADS)


def rotate(rows: np.ndarray, _: Any) -> None:
    importlib.import_module("mcfast.linalg.dense").transform(rows, np.eye(64), THREADS)


def posteriors(rows: np.ndarray, _: Any) -> None:
    from mcfast.tables.rows.packed import GaussianPrior

    GaussianPrior(32, -1).posteriors(
        np.zeros((len(rows), 32 * 33 // 2), np.float32), 0.0, rows[:, :32]
    )


def scan(rows: np.ndarray, ratings: Any) -> None:
    from mcfast._kernels import bounds

    n_rows, n_panels = len(rows) // 8 * 8, -(-ratings.n_items // 32)
    upper, mask = (
        np.full((1, 32 * n_panels), 30, np.float32),
        np.empty((n_rows, n_panels), np.uint32),
    )
    bounds.mark(
        rows,
        rows[: 32 * n_panels].reshape(n_panels, 64, 32),
        -upper,
        upper,
        mask,
        THREADS,
    )


def refitting(ratings: Any) -> int:
    """Kernel ridge regressions for the first 5,000 users, and a score for each of their
    ratings.
    """
    import mcfast

    few = ratings.select(ratings.by_user.rows() < 5000)
    for _ in range(3):
        mcfast.KernelRefit(mcfast.ALS(max_iter=2, tol=0)).fit(few).predict(few)
    return len(few)


def diversify(model: Any, ratings: Any) -> int:
    model.recommend(ratings.user_ids[:5000], n=10, diversity=0.5)
    return 5000


def gram_flops(rank: int) -> float:
    """Both sides' Gram matrices and right-hand sides. The factorisations, which go by
    rows, are not counted.
    """
    return 2 * rank * (rank + 3)


CASES = {
    "SGD epoch, rank 32": Case("sgd.epoch", 1, 10 * 32, fitting("sgd", rank=32)),
    "SGD epoch, rank 128": Case("sgd.epoch", 1, 10 * 128, fitting("sgd", rank=128)),
    "ALS by CG, rank 32": Case(
        "als.half_sweep", 2, 26 * 32, fitting("als", rank=32, solver="cg")
    ),
    "ALS by CG, rank 128": Case(
        "als.half_sweep", 2, 26 * 128, fitting("als", rank=128, solver="cg")
    ),
    "ALS by Cholesky, rank 32": Case(
        "als.half_sweep", 2, gram_flops(32), fitting("als", rank=32, solver="cholesky")
    ),
    "ALS by Cholesky, rank 128": Case(
        "als.half_sweep",
        2,
        gram_flops(128),
        fitting("als", rank=128, solver="cholesky"),
    ),
    "Bayesian sweep, rank 31": Case(
        "bayes.half_sweep", 2, gram_flops(32) + 4 * 32, fitting("bayesianmf", rank=31)
    ),
    "The same by CG": Case(
        "bayes_cg.half_sweep", 2, 28 * 32, fitting("bayesianmf", rank=31)
    ),
    "SVD++, the SGD epoch": Case("sgd.epoch", 1, 10 * 32, fitting("svdpp", rank=32)),
    "pLSA, 32 classes": Case("plsa.step", 1, 6 * 32, fitting("plsa", rank=32)),
    "Gaussian pLSA, 32 classes": Case(
        "plsa.step", 1, 0, fitting("gaussianplsa", rank=32)
    ),
    "Implicit ALS by CG, rank 64": Case(
        "als.half_sweep", 2, 26 * 64, fitting("implicitals", rank=64, solver="cg")
    ),
    "Gram matrix, rank 64 (a row)": Case(
        "dense.cross", 1, 64 * 65, on_random_rows(gram)
    ),
    "Rotation, rank 64 (a row)": Case(
        "dense.transform", 1, 2 * 64**2, on_random_rows(rotate)
    ),
    "Full posteriors, rank 32 (a row)": Case(
        "gaussians.posteriors", 1, 32**3, on_random_rows(posteriors)
    ),
    "Scan for a box, rank 64 (a cell)": Case(
        "bounds.mark", 1, 2 * 64, on_random_rows(scan, by_items=True)
    ),
    "Kernel ridge fits": Case("kernel_ridge.fit", 1, 0, refitting),
    "Kernel ridge scores": Case("kernel_ridge.score", 1, 0, refitting),
    "Diversifying (a list)": Case("topn.diversify", 1, 0, serving(diversify)),
    "Sparse product, width 32": Case(
        "products.multiply", 1, 2 * 32, product("multiply", 32)
    ),
    "Residuals and their product, rank 32": Case(
        "products.residuals", 1, 4 * 32, product("residual_product", 32)
    ),
    "Predicting pairs, rank 64": Case("pairs.score", 1, 2 * 64, serving(predict)),
    "Top 10, rank 64 (a cell, skipped or not)": Case(
        "topn.search", 1, 2 * 64, serving(recommend)
    ),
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
    return {"seconds": float(np.median(sweeps)), "entries": entries}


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
            extra_compile_args=[
                "-O3",
                "-fopenmp",
                "-ffp-contract=fast",
                *VECTOR_FLAGS[ISA],
            ],
            extra_link_args=["-fopenmp"],
        )
        modules = cythonize(
            [extension],
            include_path=[str(ROOT / "src")],
            compiler_directives={"cdivision": True},
        )
        setup(
            ext_modules=modules,
            script_args=["build_ext", "--build-lib", folder, "--build-temp", folder],
        )
        sys.path.insert(0, folder)
        flops = importlib.import_module("peak").flops
        return {"flops": max(flops(10**8, 0.999, THREADS)[0] for _ in range(3))}


@job
def kernel_rates() -> Iterator[Row]:
    """Nanoseconds an entry, and GFLOP/s against the measured peak."""
    most = Ours(peak, None).best_of()["flops"]
    results = Ours(time_kernel, data.large()).results(
        [{"name": name} for name in CASES]
    )
    for (name, case), result in zip(CASES.items(), results, strict=True):
        rate = case.flops * result["entries"] / result["seconds"]
        figure = f"{result['seconds'] / result['entries'] * 1e9:.4g} ns an entry"
        rates = {
            "mcfast_quality": f"{rate / 1e9:.0f} GFLOP/s",
            "ratio": f"{rate / most:.0%} of peak",
        }
        yield Row(name, mcfast=figure, **rates if rate else {})
    yield Row("The measured peak", mcfast=f"{most / 1e9:.0f} GFLOP/s")
