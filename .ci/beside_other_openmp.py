"""Threaded fits in a process where scikit-learn and LightGBM have already started
OpenMP runtimes of their own.

Copies of the runtime that do not get along end the process, or leave it waiting.
"""

import faulthandler

import lightgbm
import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

import mcfast  # lazy: its kernels load at the first fit, after the other two have run

faulthandler.dump_traceback_later(600, exit=True)
rng = np.random.default_rng(0)
table = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 60))
features, target = table[:, 1:], table[:, 0]

for _ in range(2):  # the second round wakes each runtime's sleeping threads
    for trees in (
        HistGradientBoostingRegressor(max_iter=30),
        lightgbm.LGBMRegressor(n_jobs=2, verbose=-1),
    ):
        assert trees.fit(features, target).score(features, target) > 0.9
    threaded, serial = (
        mcfast.ALS(rank=16, max_iter=5, tol=0, n_jobs=n, random_state=0).fit(table)
        for n in (2, 1)
    )
    np.testing.assert_allclose(threaded.to_dense(), serial.to_dense(), atol=1e-3)
print("scikit-learn, LightGBM and mcfast ran in one process")
