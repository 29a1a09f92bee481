"""ARPACK's answers: singular triplets, and upper bounds on a largest eigenvalue or
singular value.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from mcfast.linalg.operators import Operator, to_dense
from mcfast.linalg.svd import power_step
from mcfast.linalg.tall import SVD, dense_svd, gram

# ARPACK needs room for its basis; and so few products give the whole matrix.
_DENSE_SIZE = 24
Product = Callable[[np.ndarray], np.ndarray]


class Largest(NamedTuple):
    bound: float  # from above
    beyond: float  # the largest value outside the given subspace, from below
    vector: np.ndarray  # that value's (right) vector


def arpack_svd(operator: Operator, rank: int, rng: np.random.Generator) -> SVD:
    """The leading min(rank, *shape) triplets, to working precision."""
    if operator.shape[0] < operator.shape[1]:
        return arpack_svd(operator.T, rank, rng).T
    size, transposed = operator.shape[1], operator.T
    if size <= max(_DENSE_SIZE, 2 * rank + 1):
        return dense_svd(to_dense(operator)).leading(rank)
    right = _eigenpairs(
        lambda x: transposed @ (operator @ x),
        size,
        rank,
        np.finfo(operator.dtype).eps ** 0.75,
        rng,
    )[1]
    return power_step(operator, right.astype(operator.dtype))


def largest_singular_value(
    operator: Operator, near: SVD, tol: float, rng: np.random.Generator
) -> Largest:
    """See `largest_eigenvalue`; `near` holds singular vectors."""
    transposed = operator.T
    if operator.shape[0] < operator.shape[1]:
        found = largest_singular_value(transposed, near.T, tol, rng)
        return found._replace(vector=transposed @ found.vector)
    found = largest_eigenvalue(
        lambda x: transposed @ (operator @ x), near.right, tol, rng
    )
    return Largest(
        math.sqrt(max(found.bound, 0)), math.sqrt(max(found.beyond, 0)), found.vector
    )


def largest_eigenvalue(
    product: Product, near: np.ndarray, tol: float, rng: np.random.Generator
) -> Largest:
    """Bound the largest eigenvalue of a symmetric matrix, given orthonormal columns
    `near` its leading vectors.

    At a nuclear-norm optimum the leading values form a tight cluster, which Lanczos
    resolves slowly and from below. So the matrix is split into blocks: those that touch
    `near` are measured exactly, and only the rest by Lanczos, to a relative `tol` and
    with its residual added.
    """
    size, n_near = near.shape

    def outside(block: np.ndarray) -> np.ndarray:
        return block - near @ (near.T @ block)

    def deflated(block: np.ndarray) -> np.ndarray:
        return outside(product(outside(block)))

    values, vectors = _eigenpairs(deflated, size, 1, tol, rng)
    beyond, vector = float(values[0]), vectors[:, 0]
    bound = beyond + float(np.linalg.norm(deflated(vector) - beyond * vector))
    if size <= _DENSE_SIZE:
        bound = float(np.linalg.eigvalsh(product(np.eye(size)))[-1])
    elif n_near:
        image = product(near)
        inside = np.linalg.eigvalsh((near.T @ image).astype(np.float64))[-1]
        coupling = math.sqrt(max(np.linalg.eigvalsh(gram(outside(image)))[-1], 0))
        bound = (inside + bound) / 2 + math.hypot((inside - bound) / 2, coupling)
    return Largest(float(bound), beyond, vector)


def _eigenpairs(
    product: Product, size: int, count: int, tol: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The largest first."""
    if size <= _DENSE_SIZE:
        values, vectors = np.linalg.eigh(product(np.eye(size)))
        return values[::-1][:count], vectors[:, ::-1][:, :count]
    start = rng.standard_normal(size)
    scale = np.linalg.norm(product(start)) / np.linalg.norm(start)
    if scale == 0:
        return np.zeros(count), np.eye(size, count)
    # ARPACK's test is relative to each eigenvalue, and it loses the null space: a shift
    # keeps both in order.
    matrix = LinearOperator(
        (size, size), lambda x: product(x) / scale + x, dtype=np.float64
    )
    values, vectors = eigsh(
        matrix, count, which="LA", v0=start, ncv=min(size, 2 * count + 10), tol=tol
    )
    return (values[::-1] - 1) * scale, vectors[:, ::-1]
