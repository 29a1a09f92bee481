"""Factorisations of tall blocks through their Gram matrices, several times faster than Householder's method.

A Gram matrix squares the condition number, so each function turns to LAPACK where that would cost accuracy.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpotrf, dtrtri

from mcfast.linalg.products import empty_rows


class SVD(NamedTuple):
    """left @ diag(values) @ right', with orthonormal columns on both sides and the largest value first."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def T(self) -> SVD:
        return SVD(self.right, self.values, self.left)

    def leading(self, rank: int) -> SVD:
        return SVD(self.left[:, :rank], self.values[:rank], self.right[:, :rank])


def dense_svd(matrix: np.ndarray) -> SVD:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return SVD(left, values, right.T)


def transform(block: np.ndarray, small: np.ndarray) -> np.ndarray:
    """block @ small, in the block's precision and aligned for the kernels."""
    return np.matmul(
        block, small.astype(block.dtype, copy=False), out=empty_rows(len(block), small.shape[1], block.dtype)
    )


def gram(block: np.ndarray) -> np.ndarray:
    return (block.T @ block).astype(np.float64, copy=False)


def orthonormal(block: np.ndarray) -> np.ndarray:
    """Orthonormal columns whose first k span the block's first k, for every k."""
    for _ in range(2):
        products = gram(block)
        norms = np.sqrt(np.diagonal(products))
        if not norms.min() > 0:
            break
        factor, failed = dpotrf(products / norms / norms[:, None], clean=True)
        inverse = dtrtri(factor)[0]
        growth = np.inf if failed else np.abs(inverse).max()
        if not growth**2 * np.finfo(block.dtype).eps < 1e-3:
            break
        block = transform(block, inverse / norms[:, None])
        if growth < 10:
            return block
    return scipy.linalg.qr(block, mode="economic", check_finite=False)[0]


def tall_svd(block: np.ndarray) -> SVD:
    squares, right = np.linalg.eigh(gram(block))
    if squares[0] > squares[-1] * np.finfo(block.dtype).eps ** (1 / 3):
        values, right = np.sqrt(squares[::-1]), np.ascontiguousarray(right[:, ::-1])
        return SVD(transform(block, right / values), values.astype(block.dtype), right.astype(block.dtype))
    basis = orthonormal(transform(block, right[:, ::-1]))
    small = dense_svd(basis.T @ block)
    return SVD(transform(basis, small.left), small.values, small.right)
