"""Factorisations of tall blocks through their Gram matrices, several times faster than Householder's method.

A Gram matrix squares the condition number, so each function turns to LAPACK where that would cost accuracy.
"""

from __future__ import annotations

import math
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

    @classmethod
    def zero(cls, shape: tuple[int, ...], dtype: np.dtype) -> SVD:
        return cls(np.zeros((shape[0], 0), dtype), np.zeros(0, dtype), np.zeros((shape[1], 0), dtype))

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def T(self) -> SVD:
        return SVD(self.right, self.values, self.left)

    def leading(self, rank: int) -> SVD:
        return SVD(self.left[:, :rank], self.values[:rank], self.right[:, :rank])

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """The two factors of equal weight, whose squared norms each equal the nuclear norm."""
        roots = np.sqrt(self.values)
        return self.left * roots, self.right * roots

    def distance(self, left: np.ndarray, right: np.ndarray) -> float:
        """The Frobenius distance to left @ right'. Taken in two orthogonal parts, it stays accurate when small."""
        overlap = self.right.T @ right
        inside = left @ overlap.T
        inside -= self.left * self.values
        outside = np.vdot(gram(left), gram(right - self.right @ overlap))
        return math.sqrt(np.vdot(inside, inside) + max(outside, 0.0))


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


def product_svd(left: np.ndarray, right: np.ndarray) -> SVD:
    """The SVD of left @ right'."""
    if left.shape[1] == 0:
        return SVD.zero((len(left), len(right)), left.dtype)
    left_basis, right_basis = orthonormal(left), orthonormal(right)
    small = dense_svd((left_basis.T @ left) @ (right.T @ right_basis))
    return SVD(transform(left_basis, small.left), small.values, transform(right_basis, small.right))
