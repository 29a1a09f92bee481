"""PCA, NMF and robust PCA.

The tracked points and their best known errors are from Hong and Fitzgibbon (2015). The
gene tables have samples as rows, and Khan's has only the genes with no gap. Closeness
is the mean squared cosine of the principal angles to the whole table's five components.
missMDA fills the table at rank 5 or 15, and `prcomp` follows.

NMF is timed through `fit_transform`, with every library at its default settings and on
two threads. Its error is the Frobenius norm of the residual. The single-cell counts are
taken as log(1 + count). The robust matrices have rank 8, with gross errors in a tenth
of the cells, uniform up to ten deviations.
"""

import tempfile
import tracemalloc
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

import mcfast
from bench import data
from bench.contestants import Ours, Peer, instruction_sets
from bench.jobs import counts, job
from bench.rows import Row, at_least, at_most, duration
from bench.worker import THREADS, Result, Split, best_time, timed


def sped_up(
    what: str, ours: Result, peer: Result, times: float, is_as_good: bool
) -> Row:
    ratio = peer["seconds"] / ours["seconds"]
    checks = {"speed": ratio >= times, "quality": is_as_good}
    short = " and ".join(name for name, holds in checks.items() if not holds)
    return Row(
        what,
        peer["name"],
        duration(peer),
        duration(ours),
        peer["quality"],
        ours["quality"],
        f"{ratio:.1f}x",
        f"≥ {times:g}x",
        f"short ({short})" if short else "met",
    )


@job
def banded_gaps() -> Iterator[Row]:
    """`PCA(rank, center=False, reg=0)` on tracked points, from ten seeds."""
    for name, rank, best in (("dino_trimmed", 4, 1.084673), ("giraffe", 6, 0.322795)):
        points = np.load(data.data_file(f"structure-from-motion/{name}.npz"))["matrix"]
        errors = []
        times = []
        for seed in range(10):
            model = mcfast.PCA(rank, center=False, reg=0, random_state=seed)
            scores, seconds = timed(lambda: model.fit_transform(points))  # noqa: B023
            residuals = model.inverse_transform(scores) - points
            errors.append(np.sqrt(np.nanmean(residuals**2)))
            times.append(seconds)
        n_close = np.count_nonzero(np.array(errors) <= 1.001 * best)
        row = at_least(f"{name}: seeds within 0.1% of the best", n_close, 9, "{}")
        yield row._replace(
            mcfast_quality=f"RMSE {np.median(errors):.6f}",
            peer="The best known",
            peer_figure=f"{best}",
        )
        yield at_most(f"{name}: the longest fit", max(times), 10, "{:.1f} s")


def genes(name: str) -> np.ndarray:
    file = data.data_file(f"gene-expression/{name.lower()}.csv.gz")
    frame = pd.read_csv(file, skiprows=[1] if name == "Khan" else None)
    numbers = frame.drop(columns="rownames", errors="ignore").select_dtypes("number")
    return numbers.dropna().to_numpy().T if name == "Khan" else numbers.to_numpy()


def our_pca(_: None, file: str) -> Result:
    table = pd.read_csv(file, header=None).to_numpy()
    model, seconds = best_time(lambda: mcfast.PCA(5).fit(table), 3)
    return {
        "seconds": seconds,
        "components": model.components_.tolist(),
        "shares": model.explained_variance_ratio_.tolist(),
    }


def judged(result: Result, whole: mcfast.PCA) -> Result:
    closeness = np.sum((result["components"] @ whole.components_.T) ** 2) / 5
    bias = np.abs(result["shares"] / whole.explained_variance_ratio_ - 1).max()
    quality = f"closeness {closeness:.4f}"
    return result | {"closeness": closeness, "bias": bias, "quality": quality}


@job
def genes_with_gaps() -> Iterator[Row]:
    """Five components of two gene tables with 40% of the cells hidden."""
    for name in ("NCI60", "Khan"):
        table = genes(name)
        whole = mcfast.PCA(5).fit(table)
        is_hidden = np.random.default_rng(1).random(table.shape) < 0.4
        with tempfile.TemporaryDirectory() as folder:
            file = str(Path(folder, "table.csv"))
            pd.DataFrame(table).mask(is_hidden).to_csv(file, header=False, index=False)
            missmda = Peer("components.pca", None, file=file, blas_threads=THREADS)
            results = missmda.results([{"rank": 5}, {"rank": 15}])
            usual, higher = (judged(result, whole) for result in results)
            for isa in instruction_sets():
                ours = judged(Ours(our_pca, None, file=file).best_of(), whole)
                for peer, rank in ((usual, 5), (higher, 15)):
                    is_as_good = ours["closeness"] >= peer["closeness"]
                    what = f"{name}, against rank {rank}"
                    yield sped_up(what, ours, peer, 20, is_as_good).on(isa)
        row = at_most(
            f"{name}: the worst share of variance is off by",
            ours["bias"],
            0.1,
            "{:.1%}",
        )
        yield row._replace(peer=usual["name"], peer_figure=f"{usual['bias']:.1%}")


def any_nmf(_: None, file: str, rank: int, of_sklearn: bool = False) -> Result:
    import sklearn.decomposition

    matrix = scipy.sparse.csr_array(scipy.io.mmread(file)).astype(np.float64)
    model = (sklearn.decomposition if of_sklearn else mcfast).NMF(rank, random_state=0)
    if not of_sklearn:
        model.fit(matrix[:200])  # loads the kernels
    with warnings.catch_warnings(action="ignore"):
        left, seconds = timed(lambda: model.fit_transform(matrix))
    right = model.components_
    squares = matrix.data @ matrix.data - 2 * np.vdot(left, matrix @ right.T)
    squares += np.vdot(left.T @ left, right @ right.T)
    name = f"scikit-learn {sklearn.__version__}"
    return {"name": name, "seconds": seconds, "error": np.sqrt(squares)}


def with_error(result: Result, form: str) -> Result:
    return result | {"quality": f"error {result['error']:{form}}"}


@job
def nmf_speed() -> Iterator[Row]:
    """`NMF` against the faster of scikit-learn and RcppML."""
    cells = scipy.sparse.load_npz(data.data_file("pbmc/counts.npz")).astype(float)
    matrices = {
        "pbmc": cells.log1p(),
        "Gowalla": Split.load(counts.published("gowalla")).matrix(),
    }
    for name, matrix in matrices.items():
        with tempfile.TemporaryDirectory() as folder:
            file = str(Path(folder, "matrix.mtx"))
            scipy.io.mmwrite(file, matrix)
            for rank in (10, 50):
                options: dict[str, Any] = {"file": file, "rank": rank}
                peers = [
                    Ours(
                        any_nmf, None, **options, of_sklearn=True, blas_threads=THREADS
                    ),
                    Peer("components.nmf", None, **options),
                ]
                peer = min((it.best_of() for it in peers), key=lambda it: it["seconds"])
                for isa in instruction_sets():
                    ours = Ours(any_nmf, None, **options).best_of()
                    is_as_good = ours["error"] <= peer["error"]
                    results = (with_error(it, ".2f") for it in (ours, peer))
                    what = f"{name}, rank {rank}"
                    yield sped_up(what, *results, 5, is_as_good).on(isa)


def spoiled(shape: tuple[int, int], missing: float) -> tuple[np.ndarray, np.ndarray]:
    """A matrix with gross errors and gaps, and its low-rank part."""
    rng = np.random.default_rng(1)
    truth = rng.normal(size=(shape[0], 8)) @ rng.normal(size=(8, shape[1]))
    errors = (rng.random(shape) < 0.1) * rng.uniform(-10, 10, shape) * truth.std()
    return np.where(rng.random(shape) < missing, np.nan, truth + errors), truth


def our_pursuit(_: None, file: str) -> Result:
    matrix, truth = np.load(file)
    found, seconds = best_time(lambda: mcfast.RobustPCA().fit(matrix).low_rank_, 2)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    return {"seconds": seconds, "error": error}


@job
def robust_pca() -> Iterator[Row]:
    """`RobustPCA` on exact matrices."""
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "matrix.npy"))
        np.save(file, spoiled((500, 400), 0.3))
        error = our_pursuit(None, file)["error"]
        yield at_most(
            "500 x 400, 30% missing: the relative error", error, 1e-4, "{:.0e}"
        )
        for shape in ((300, 300), (1000, 1000), (10_000, 100)):
            np.save(file, spoiled(shape, 0))
            pursuit = Peer("pyrpca.pursuit", None, file=file, blas_threads=THREADS)
            peer = with_error(pursuit.best_of(), ".0e")
            for isa in instruction_sets():
                ours = with_error(Ours(our_pursuit, None, file=file).best_of(), ".0e")
                what = f"{shape[0]:,} x {shape[1]:,}, no gaps"
                yield sped_up(what, ours, peer, 5, ours["error"] <= peer["error"]).on(
                    isa
                )


def sparse_ratings(size: int) -> mcfast.Ratings:
    """A square matrix of rank 5 with noise, in which each row has about 100 entries."""
    rng = np.random.default_rng(0)
    rows, columns = np.divmod(np.unique(rng.integers(size**2, size=100 * size)), size)
    left, right = rng.exponential(size=(2, size, 5))
    values = np.einsum("ij,ij->i", left[rows], right[columns])
    return mcfast.Ratings(rows, columns, values + rng.random(len(rows)), kind="ratings")


@job
def component_scaling() -> Iterator[Row]:
    """Two million entries against 200,000, with ten times the rows and the columns."""
    inputs = [sparse_ratings(size) for size in (2000, 20_000)]
    for model in (
        mcfast.PCA(5),
        mcfast.NMF(5),
        mcfast.NMF(5, beta_loss="kullback-leibler"),
        mcfast.RobustPCA(),
    ):
        times = []
        peaks = []
        for ratings in inputs:
            times.append(timed(lambda: model.fit(ratings))[1])  # noqa: B023
            tracemalloc.start()
            model.fit(ratings)
            peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()
        for what, (small, large), unit in (
            ("time", times, "s"),
            ("memory", peaks, "MB"),
        ):
            row = at_most(f"`{model}`: {what}", large / small, 12, "{:.1f}x")
            yield row._replace(mcfast_quality=f"to {large:.3g} {unit}")
