# requires: enstop==0.2.6 numpy<1.24 scikit-learn<1.3
"""enstop's pLSA, which takes the values as counts."""

import numpy as np
from enstop.plsa import plsa_fit

from bench.quality import log_likelihood
from bench.worker import Result, Split, timed


def plsa(data: Split, rank: int, max_iter: int) -> Result:
    def fit(matrix: object, n_users: int) -> tuple[np.ndarray, np.ndarray]:
        weights = np.ones(n_users, np.float32)
        return plsa_fit(
            matrix,
            rank,
            weights,
            n_iter=max_iter,
            n_iter_per_test=max_iter,
            tolerance=0.0,
            random_state=0,
        )

    matrix = data.matrix()
    fit(matrix[:100], 100)  # Numba compiles on the first call.
    (users, items), seconds = timed(lambda: fit(matrix, data.shape[0]))
    return {
        "name": "enstop 0.2.6",
        "seconds": seconds,
        "log_likelihood": log_likelihood(data, users, items.T.copy()),
    }
