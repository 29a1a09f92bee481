"""Fits on a Dask cluster.

A local cluster of worker processes shares the two cores with its scheduler and its client. Spark runs in local mode
with OpenBLAS, Kryo and two blocks a side, which were its quickest settings. A cold start includes starting the cluster
or Spark and, for mcfast, every import; a warm one is the best of the later fits in the same process.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import mcfast
from bench import data
from bench.contestants import Ours, Peer
from bench.environments import ROOT, interpreter
from bench.jobs import job
from bench.rows import Row, faster
from bench.worker import THREADS, Result, Split, timed

_SWEEPS = {"rank": 32, "max_iter": 10}


def _write(folder: str, number: int, users: np.ndarray, items: np.ndarray, values: np.ndarray) -> None:
    table = pa.table({"user": users, "item": items, "rating": values})
    pyarrow.parquet.write_table(table, Path(folder, f"part-{number}.parquet"))


def write_large(folder: str) -> None:
    for number, part in enumerate(zip(*(np.array_split(it, 8) for it in Split.load(data.large()).train), strict=True)):
        _write(folder, number, *part)


def _cluster(n_workers: int) -> Any:
    from mcfast.distributed.workers import local_cluster

    return local_cluster(n_workers=n_workers, threads_per_worker=1, memory_limit=None)


def fit_cold(split: Split, parts: str) -> Result:
    model, seconds = timed(lambda: mcfast.distributed.fit(parts, "als", tol=0, **_SWEEPS))
    return {"seconds": seconds, "rmse": split.rmse(model.predict(split.test.users, split.test.items))}


def fit_warm(split: Split, parts: str) -> Result:
    with _cluster(THREADS) as cluster, cluster.get_client():
        return min((fit_cold(split, parts) for _ in range(3)), key=lambda result: result["seconds"])


@job
def dask_spark() -> Iterator[Row]:
    """From Parquet to ten sweeps of ALS at rank 32, against Spark MLlib."""
    blas = interpreter(ROOT / "bench" / "peers" / "rsparse.R").parent.parent / "lib"  # conda-forge's OpenBLAS
    with tempfile.TemporaryDirectory(prefix="mcfast-") as folder:
        write_large(folder)
        spark = Peer("spark.als", data.large(), parts=folder, blas_folder=blas, reg=0.05, blocks=2, **_SWEEPS)
        cold, warm = spark.results([{}, {}]) or ({}, {})
        what = "Parquet to 10 sweeps of ALS, rank 32"
        yield faster(f"{what}, warm", Ours(fit_warm, data.large(), parts=folder).best_of(), warm, times=4)
        yield faster(f"{what}, cold start", Ours(fit_cold, data.large(), parts=folder).best_of(), cold, times=4)
