"""Factorisations of tall blocks through their Gram matrices, several times faster than
Householder's method.

A Gram matrix squares the condition number, so each function turns to LAPACK where that
would cost accuracy.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpotrf, dtrtri

from mcfast._kernels.padding import padded_width
from mcfast.linalg import dense
from mcfast.linalg.products import empty_rows

# multiply-adds. A smaller product is left to BLAS, which is quicker to call.
_THREADED_WORK = 1e7
# Of rounding errors, in columns that are made orthonormal through their Gram matrix.
_MOST_GROWTH = 10


class SVD(NamedTuple):
    """left @ diag(values) @ right', with orthonormal columns on both sides and the
    largest value first.
    """

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray

    @classmethod
    def zero(cls, shape: tuple[int, ...], dtype: np.dtype) -> SVD:
        return cls(
            np.zeros((shape[0], 0), dtype),
            np.zeros(0, dtype),
            np.zeros((shape[1], 0), dtype),
        )

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def T(self) -> SVD:
        return SVD(self.right, self.values, self.left)

    def astype(self, dtype: np.dtype) -> SVD:
        return SVD(*(part.astype(dtype, copy=False) for part in self))

    def leading(self, rank: int) -> SVD:
        return SVD(self.left[:, :rank], self.values[:rank], self.right[:, :rank])

    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """The two factors of equal weight, whose squared norms each equal the nuclear
        norm.
        """
        roots = np.sqrt(self.values)
        return self.left * roots, self.right * roots

    def distance(
        self, left: np.ndarray, right: np.ndarray, n_jobs: int | None = None
    ) -> float:
        """The Frobenius distance to left @ right'. Taken in two orthogonal parts, it
        stays accurate when small.
        """
        overlap = cross(self.right, right, n_jobs)
        inside = self.left * self.values
        inside -= transform(left, overlap.T, n_jobs)
        outside = np.vdot(
            gram(left, n_jobs),
            gram(right - transform(self.right, overlap, n_jobs), n_jobs),
        )
        return math.sqrt(np.vdot(inside, inside) + max(outside, 0.0))


def dense_svd(matrix: np.ndarray) -> SVD:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return SVD(left, values, right.T)


def _suits_kernels(block: np.ndarray, width: int) -> bool:
    return block.size * width >= _THREADED_WORK and block.strides[1] == block.itemsize


def transform(
    block: np.ndarray, small: np.ndarray, n_jobs: int | None = None
) -> np.ndarray:
    """block @ small, in the block's precision and aligned for the kernels."""
    width, dtype = small.shape[1], block.dtype
    if not _suits_kernels(block, width):
        return np.matmul(
            block,
            small.astype(dtype, copy=False),
            out=empty_rows(len(block), width, dtype),
        )
    product = empty_rows(len(block), padded_width(width, dtype), dtype)
    dense.transform(block, small, n_jobs, product)
    return product[:, :width]


def cross(left: np.ndarray, right: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    """left' right, in float64."""
    if (
        left.dtype == right.dtype
        and _suits_kernels(left, right.shape[1])
        and _suits_kernels(right, left.shape[1])
    ):
        return dense.cross(left, right, (left.shape[1], right.shape[1]), n_jobs)
    return (left.T @ right).astype(np.float64, copy=False)


def gram(block: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    return cross(block, block, n_jobs)


def orthonormal(block: np.ndarray, n_jobs: int | None = None) -> np.ndarray:
    """Orthonormal columns whose first k span the block's first k, for every k."""
    for _ in range(2):
        products = gram(block, n_jobs)
        norms = np.sqrt(np.diagonal(products))
        if not norms.min() > 0:
            break
        factor, failed = dpotrf(products / norms / norms[:, None], clean=True)
        inverse = dtrtri(factor)[0]
        growth = np.inf if failed else np.abs(inverse).max()
        if not growth**2 * np.finfo(block.dtype).eps < 1e-3:
            break
        block = transform(block, inverse / norms[:, None], n_jobs)
        if growth < _MOST_GROWTH:
            return block
    return scipy.linalg.qr(block, mode="economic", check_finite=False)[0]


def tall_svd(block: np.ndarray, n_jobs: int | None = None) -> SVD:
    products, dtype = gram(block, n_jobs), block.dtype
    squares, right = np.linalg.eigh(products)
    squares, right = squares[::-1], np.ascontiguousarray(right[:, ::-1])
    if squares[-1] > squares[0] * np.finfo(np.float64).eps ** (1 / 3):
        values = np.sqrt(squares)
        # Rounding errors go by each column's own length, so columns that are nearly
        # orthogonal may differ widely in it.
        growth = np.abs(np.sqrt(np.diagonal(products))[:, None] * right / values).max()
        if growth < _MOST_GROWTH or squares[-1] > squares[0] * np.finfo(dtype).eps ** (
            1 / 3
        ):
            return SVD(
                transform(block, right / values, n_jobs),
                values.astype(dtype),
                right.astype(dtype),
            )
    basis = orthonormal(transform(block, right, n_jobs), n_jobs)
    small = dense_svd(cross(basis, block, n_jobs).astype(dtype))
    return SVD(transform(basis, small.left, n_jobs), small.values, small.right)


def product_svd(left: np.ndarray, right: np.ndarray) -> SVD:
    """The SVD of left @ right'."""
    if left.shape[1] == 0:
        return SVD.zero((len(left), len(right)), left.dtype)
    left_basis, right_basis = orthonormal(left), orthonormal(right)
    small = dense_svd((left_basis.T @ left) @ (right.T @ right_basis))
    return SVD(
        transform(left_basis, small.left),
        small.values,
        transform(right_basis, small.right),
    )
