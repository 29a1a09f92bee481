"""Where the factors of NMF start."""

from __future__ import annotations

import numpy as np

from mcfast.decomposition.nmf.momentum import Pair
from mcfast.linalg.operators import Operator
from mcfast.linalg.svd import randomized_svd


def nndsvd(matrix: Operator, rank: int, seed: int, n_jobs: int | None) -> Pair:
    """The larger non-negative part of each singular pair (Boutsidis and Gallopoulos).

    A pair u v' is also (-u)(-v)', so it has two such parts.
    """
    svd = randomized_svd(matrix, rank, power_steps=1, seed=seed, n_jobs=n_jobs)
    sides = svd.factors()

    def sizes(sign: int) -> np.ndarray:
        norms = [np.linalg.norm(np.maximum(sign * side, 0), axis=0) for side in sides]
        return norms[0] * norms[1]

    signs = np.where(sizes(1) >= sizes(-1), 1, -1).astype(matrix.dtype)
    left, right = (np.maximum(signs * side, 0) for side in sides)
    return left, right


def jittered(start: Pair, seed: int) -> Pair:
    """Add small random values, since multiplicative updates cannot move a zero."""
    rng = np.random.default_rng(seed)
    left, right = (
        side + 0.1 * side.mean() * rng.random(side.shape, np.float32) for side in start
    )
    return left, right
