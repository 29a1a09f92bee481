"""DRRS and BNNR. Both complete the block matrix of similarities and links, whose
non-zeros count as observed.
"""

import math

import numpy as np

from mcfast.applications.links.network import Network, eigh
from mcfast.linalg.tall import orthonormal

_STEPS = 100  # both methods owe part of their accuracy to stopping early
_BNNR_RHO = 10.0  # the weight of ADMM's augmented term
_SPARE = 8  # eigenvectors tracked beyond the rank


def drrs(network: Network) -> np.ndarray:
    """Luo et al. (2018): singular value thresholding, with a subspace that passes from
    step to step.
    """
    # The other methods start a second sooner without scikit-learn.
    from mcfast.models.spectral.svt import SVT

    block = network.block_matrix()
    step = math.sqrt(block.size / np.count_nonzero(block))
    model = SVT(
        step * float(np.linalg.norm(block)),
        step=step,
        max_iter=_STEPS,
        tol=0,
        dtype="float32",
    )
    model.fit(np.where(block > 0, block, np.nan))
    n_rows = len(network.links)
    return model.user_factors_[:n_rows] @ model.item_factors_[n_rows:].T


def bnnr(network: Network) -> np.ndarray:
    """Yang et al. (2019): ADMM on |X|_* + 1/2 |P(X - H)|^2 with 0 <= X <= 1, started at
    the block matrix H.
    """
    block = network.block_matrix()
    damping = np.where(
        block > 0, np.float32(_BNNR_RHO / (1 + _BNNR_RHO)), np.float32(1)
    )
    pull = block / _BNNR_RHO
    shrink = _SymmetricShrinkage(1 / _BNNR_RHO)
    low_rank, multiplier = block, pull.copy()  # the multiplier is kept divided by rho
    for _ in range(_STEPS):
        bounded = low_rank + multiplier
        bounded += pull
        bounded *= damping
        np.clip(bounded, 0, 1, out=bounded)
        multiplier -= bounded
        low_rank = shrink(-multiplier)
        multiplier += low_rank
    n_rows = len(network.links)
    return bounded[:n_rows, n_rows:].copy()


class _SymmetricShrinkage:
    """The shrinkage step for slowly changing symmetric matrices, whose rank starts
    nearly full.

    `linalg.Shrinkage` squares the spectrum, which float32 does not survive at so low a
    threshold. Symmetry avoids that, and needs just one product with the matrix a step.
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.basis: np.ndarray | None = None

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        if self.basis is None:
            values, vectors = eigh(matrix)
            images = vectors * values
        else:
            images = matrix @ self.basis
            values, rotation = eigh(self.basis.T @ images)
            vectors, images = self.basis @ rotation, images @ rotation
        order = np.argsort(-np.abs(values))
        rank = int(np.count_nonzero(np.abs(values) > self.threshold))
        # A power step for the next call, unless no spare vector shows that the subspace
        # is large enough.
        self.basis = (
            orthonormal(images.take(order[: rank + _SPARE], axis=1))
            if rank < len(values)
            else None
        )
        values, vectors, images = (
            array.take(order[:rank], axis=-1) for array in (values, vectors, images)
        )
        # Exact for true eigenvectors; otherwise the images correct the vectors to first
        # order.
        half = (
            (images - vectors * (values / 2)) * (1 - self.threshold / np.abs(values))
        ) @ vectors.T
        return half + half.T
