# requires: --no-cache-dir --no-binary libmf libmf==0.9.2 numpy
# built with: CFLAGS="-O3 -mavx2 -mfma -fopenmp -DUSEAVX -DUSEOMP"
# built with: CXXFLAGS="-O3 -mavx2 -mfma -fopenmp -DUSEAVX -DUSEOMP" LDFLAGS=-fopenmp
"""LIBMF, built with AVX, which makes it several times as fast as a plain install."""

import numpy as np
from libmf import mf

from bench.quality import dots
from bench.worker import THREADS, Result, Split, timed


def sgd(data: Split, rank: int, max_iter: int, reg: float) -> Result:
    penalties = {"lambda_p1": 0.0, "lambda_q1": 0.0, "lambda_p2": reg, "lambda_q2": reg}
    model = mf.MF(
        k=rank,
        nr_iters=max_iter,
        nr_threads=THREADS,
        nr_bins=20,
        quiet=True,
        **penalties,
    )
    rows = np.stack(data.train, axis=1, dtype=np.float32)
    _, seconds = timed(lambda: model.fit(rows))
    # LIBMF marks the factors of a user or item with no ratings as NaN, and predicts the
    # mean there.
    predictions = np.nan_to_num(
        dots(data.test, model.p_factors(), model.q_factors()), nan=model.model.b
    )
    return {
        "name": "LIBMF 0.9.2 with AVX",
        "seconds": seconds,
        "rmse": data.rmse(predictions),
    }
