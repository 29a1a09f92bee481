"""Fits on a Dask cluster.

A local cluster of worker processes shares the two cores with its scheduler and its
client. Spark runs in local mode with OpenBLAS, Kryo and two blocks a side. A cold start
includes starting the cluster or Spark and, for mcfast, every import; a warm fit follows
another in the same process. Traffic is all that crosses the loopback interface in a
sweep.

The 100 million ratings, of a million users and 50,000 items, are fitted by 12 workers
with ALS at its defaults but for `max_iter=3`. Memory is the peak resident set,
libraries included. "Held" counts each copy of a rating, whether it is sorted by user,
by item or on its way, after every task. [Fitting on a cluster](../distributed.md) has
the formulas.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet

import mcfast
from bench import data
from bench.contestants import Ours, Peer
from bench.environments import ROOT, Unavailable, interpreter
from bench.jobs import job
from bench.rows import Row, at_most, duration, faster
from bench.tasks import peak_bytes
from bench.worker import THREADS, Result, Split, timed

_SWEEPS = {"rank": 32, "max_iter": 10}
_ROW_BYTES = 132  # 32 factors and a bias


def _write(
    folder: str, number: int, users: np.ndarray, items: np.ndarray, values: np.ndarray
) -> None:
    table = pa.table({"user": users, "item": items, "rating": values})
    pyarrow.parquet.write_table(table, Path(folder, f"part-{number}.parquet"))


def write_large(folder: str) -> None:
    for number, part in enumerate(
        zip(
            *(np.array_split(it, 8) for it in Split.load(data.large()).train),
            strict=True,
        )
    ):
        _write(folder, number, *part)


def _cluster(n_workers: int) -> Any:
    from mcfast.distributed.workers import local_cluster

    return local_cluster(n_workers=n_workers, threads_per_worker=1, memory_limit=None)


def fit_cold(split: Split, parts: str) -> Result:
    model, seconds = timed(
        lambda: mcfast.distributed.fit(parts, "als", tol=0, **_SWEEPS)
    )
    return {
        "seconds": seconds,
        "rmse": split.rmse(model.predict(split.test.users, split.test.items)),
    }


def fit_warm(split: Split, parts: str) -> Result:
    with _cluster(THREADS) as cluster, cluster.get_client():
        return min(
            (fit_cold(split, parts) for _ in range(3)),
            key=lambda result: result["seconds"],
        )


@job
def dask_spark() -> Iterator[Row]:
    """From Parquet to ten sweeps of ALS at rank 32, against Spark MLlib."""
    # conda-forge's OpenBLAS.
    blas = interpreter(ROOT / "bench" / "peers" / "rsparse.R").parent.parent / "lib"
    with tempfile.TemporaryDirectory(prefix="mcfast-") as folder:
        write_large(folder)
        spark = Peer(
            "spark.als",
            data.large(),
            parts=folder,
            blas_folder=blas,
            reg=0.05,
            blocks=2,
            **_SWEEPS,
        )
        cold, warm = spark.results([{}, {}]) or ({}, {})
        what = "Parquet to 10 sweeps of ALS, rank 32"
        yield faster(
            f"{what}, warm",
            Ours(fit_warm, data.large(), parts=folder).best_of(),
            warm,
            times=4,
        )
        yield faster(
            f"{what}, cold start",
            Ours(fit_cold, data.large(), parts=folder).best_of(),
            cold,
            times=4,
        )


def traffic(split: Split, parts: str, n_workers: int) -> Result:
    def sent(max_iter: int) -> int:
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        mcfast.distributed.fit(parts, "als", rank=32, tol=0, max_iter=max_iter)
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before

    with _cluster(n_workers) as cluster, cluster.get_client():
        return {
            "bytes": (sent(21) - sent(1)) / 20,
            "formula": (n_workers + 5) * sum(split.shape) * _ROW_BYTES,
        }


@job
def dask_traffic() -> Iterator[Row]:
    """The bytes that a sweep of ALS moves, beside the formula."""
    _need_linux()
    with tempfile.TemporaryDirectory(prefix="mcfast-") as folder:
        write_large(folder)
        for n_workers in (2, 6):
            found = Ours(
                traffic, data.large(), parts=folder, n_workers=n_workers
            ).best_of()
            what = f"Traffic a sweep, large matrix, rank 32, {n_workers} workers"
            yield Row(
                what,
                "The formula",
                _megabytes(found["formula"]),
                _megabytes(found["bytes"]),
            )


def write_generated(
    folder: str, n_ratings: int, n_users: int, n_items: int, n_parts: int = 50
) -> None:
    """Skewed half stars of rank 2. Each part has items of its own, and ratings by users
    from everywhere.
    """
    rng, size = np.random.default_rng(0), n_ratings // n_parts
    tastes, traits = (
        rng.normal(0, 0.6, (3, n)).astype(np.float32) for n in (n_users, n_items)
    )
    for part in range(n_parts):
        users, items = (
            (n * rng.random(size * 5 // 4) ** 2).astype(np.int64)
            for n in (n_users, n_items // n_parts)
        )
        cells = np.sort(users * n_items + items * n_parts + part)
        cells = rng.permutation(cells[np.diff(cells, prepend=-1) > 0])[:size]
        users, items = np.divmod(cells, n_items)
        x, y = tastes[:, users], traits[:, items]
        values = (
            3.3
            + x[0]
            + y[0]
            + x[1] * y[1]
            + x[2] * y[2]
            + 0.6 * rng.standard_normal(size, np.float32)
        )
        _write(folder, part, users, items, np.clip(np.rint(2 * values) / 2, 0.5, 5))


def _copies_of_ratings(value: Any) -> dict[int, int]:
    """The length of each array of columns in a task's result, by the
    array's identity.
    """
    columns = getattr(value, "indices", getattr(value, "columns", None))
    if isinstance(columns, np.ndarray):
        return {id(columns): len(columns)}
    inner = value if isinstance(value, list | tuple) else ()
    return {
        key: length
        for each in inner
        for key, length in _copies_of_ratings(each).items()
    }


def fit_generated(_: None, parts: str, n_workers: int) -> Result:
    from distributed import WorkerPlugin

    from mcfast.distributed import fit_with_summary

    class Census(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            self.worker, worker.most_held = worker, 0

        def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
            if finish == "memory":
                held = sum(_copies_of_ratings(list(self.worker.data.values())).values())
                self.worker.most_held = max(self.worker.most_held, held)

    with (
        _cluster(n_workers) as cluster,
        cluster.get_client() as client,
        warnings.catch_warnings(action="ignore"),
    ):
        client.register_plugin(Census())
        idle = max(client.run(peak_bytes).values())
        (model, ratings), seconds = timed(
            lambda: fit_with_summary(parts, "als", client, max_iter=3)
        )
        return {
            "seconds": seconds,
            "ratings": len(ratings),
            "validation": model.history_["validation_rmse"].iloc[-1],
            "held": max(client.run(lambda dask_worker: dask_worker.most_held).values()),
            "workers": sorted(client.run(peak_bytes).values()),
            "idle": idle,
            "client": peak_bytes(),
        }


@job
def dask_100m() -> Iterator[Row]:
    """A fit of 100 million ratings, with each process's peak memory. It needs 10 GB,
    and 1 GB of disk.
    """
    _need_linux()
    with tempfile.TemporaryDirectory(prefix="mcfast-") as folder:
        write_generated(folder, 100_000_000, 1_000_000, 50_000)
        found = Ours(fit_generated, None, parts=folder, n_workers=12).best_of()
    quality = f"held-out RMSE {found['validation']:.3f}"
    yield Row(
        f"Fit of {found['ratings']:,} ratings",
        mcfast=duration(found),
        mcfast_quality=quality,
    )
    yield at_most(
        "The largest share that a worker held",
        found["held"] / found["ratings"],
        0.5,
        "{:.0%}",
    )
    yield Row(
        "Peak memory of each worker",
        mcfast=", ".join(map(_megabytes, found["workers"])),
    )
    yield Row("Memory of an idle worker", mcfast=_megabytes(found["idle"]))
    yield Row(
        "Peak memory of the client and scheduler, which share a process",
        mcfast=_megabytes(found["client"]),
    )


def _megabytes(n_bytes: float) -> str:
    return f"{n_bytes / 1e6:,.0f} MB"


def _need_linux() -> None:
    if sys.platform != "linux":
        raise Unavailable("this job reads Linux's counters")
