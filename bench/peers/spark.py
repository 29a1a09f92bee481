# requires: pyspark numpy pandas pyarrow
"""Spark MLlib's ALS in local mode, on loopback. It needs Java 17 or later."""

import os
import time
from pathlib import Path

import numpy as np
import pyspark
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession

from bench.quality import dots
from bench.worker import THREADS, Result, Split


def _session(blas_folder: str) -> SparkSession:
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    native = [
        f"-Ddev.ludovic.netlib.{name}.nativeLibPath={path}"
        for name in ("blas", "lapack")
        for path in Path(blas_folder).glob(f"lib{name}.so.3")
    ]
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "6g",
        "spark.driver.extraJavaOptions": " ".join(["-XX:+UseParallelGC", *native]),
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.shuffle.compress": "false",
    }
    return (
        SparkSession.builder.master(f"local[{THREADS}]")
        .config(map=settings)
        .getOrCreate()
    )


def als(
    data: Split,
    parts: str,
    blas_folder: str,
    rank: int,
    max_iter: int,
    reg: float,
    blocks: int,
) -> Result:
    """From Parquet to a fitted model. A process's first call also starts Spark, and the
    later ones find it warm.
    """
    start = time.perf_counter()
    spark = _session(blas_folder)
    solver = ALS(
        rank=rank,
        maxIter=max_iter,
        regParam=reg,
        numUserBlocks=blocks,
        numItemBlocks=blocks,
        seed=0,
    )
    ratings = spark.read.parquet(parts)
    # With no biases, it does better on centred values.
    (mean,) = ratings.selectExpr("avg(rating)").first()
    model = solver.fit(ratings.withColumn("rating", ratings.rating - mean))
    seconds = time.perf_counter() - start

    factors = [np.zeros((n, rank), np.float32) for n in data.shape]
    for array, frame in zip(
        factors, (model.userFactors, model.itemFactors), strict=True
    ):
        table = frame.toArrow()
        array[table["id"].to_numpy()] = np.stack(table["features"].to_numpy())
    predictions = mean + dots(data.test, *factors)
    is_native = (
        "JNI"
        in spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getName()
    )
    name = (
        f"Spark MLlib {pyspark.__version__} "
        f"({'OpenBLAS' if is_native else 'no native BLAS'})"
    )
    return {"name": name, "seconds": seconds, "rmse": data.rmse(predictions)}
