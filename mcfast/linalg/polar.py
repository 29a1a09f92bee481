"""Singular value thresholding with no SVD of the matrix (Cai and Osher, 2013)."""

import math

import numpy as np
import scipy.linalg

from mcfast.linalg.tall import SVD


def polar_factor(matrix: np.ndarray, least: float) -> np.ndarray:
    """U V' of a tall matrix U S V', accurate in the directions whose singular value is
    at least `least`.

    This is Halley's iteration with the dynamic weights of Nakatsukasa, Bai and Gygi
    (2010). It needs at most six steps and no inverse, so that singular and rectangular
    matrices need no special care.
    """
    norm = np.linalg.norm(matrix)
    if norm == 0:
        return matrix
    factor, identity = matrix / norm, np.eye(matrix.shape[1])
    # The wanted singular values of `factor` lie between this and 1.
    low = min(max(least / norm, 1e-17), 0.9)
    while low < 1 - 1e-15:
        gamma = (4 * (1 - low**2) / low**4) ** (1 / 3)
        root = math.sqrt(1 + gamma)
        a = root + math.sqrt(8 - 4 * gamma + 8 * (2 - low**2) / (low**2 * root)) / 2
        b = (a - 1) ** 2 / 4
        c = a + b - 1
        basis = np.linalg.qr(np.vstack([math.sqrt(c) * factor, identity]))[0]
        factor = (
            b / c * factor
            + (a - b / c) / math.sqrt(c) * basis[: len(matrix)] @ basis[len(matrix) :].T
        )
        low *= (a + b * low**2) / (1 + c * low**2)
    return factor


def polar_triplets(matrix: np.ndarray, threshold: float) -> SVD:
    """The triplets of a tall matrix above a threshold.

    With matrix = W Z, thresholding takes from Z its projection on the 2-norm ball, and
    what is left lives on the range of I + sign(Z - threshold I). Only that small part
    is diagonalised, to give the factors.
    """
    precise = matrix.astype(np.float64, copy=False)
    rotation = polar_factor(precise, threshold / 2)
    stretch, identity = rotation.T @ precise, np.eye(matrix.shape[1])
    stretch = (stretch + stretch.T) / 2
    projector = (identity + polar_factor(stretch - threshold * identity, 0.0)) / 2
    basis, triangle, _ = scipy.linalg.qr(projector, pivoting=True)
    basis = basis[:, np.abs(np.diagonal(triangle)) > 1e-6]
    values, vectors = np.linalg.eigh(basis.T @ stretch @ basis)
    right = basis @ vectors[:, ::-1]
    return SVD(
        *(part.astype(matrix.dtype) for part in (rotation @ right, values[::-1], right))
    )
