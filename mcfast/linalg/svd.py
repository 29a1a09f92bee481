"""The leading singular triplets of an operator."""

from __future__ import annotations

import numpy as np

from mcfast._checks import check_memory
from mcfast.linalg.operators import Operator
from mcfast.linalg.tall import SVD, orthonormal, tall_svd, transform


def randomized_svd(
    operator: Operator,
    rank: int,
    *,
    power_steps: int = 2,
    oversampling: int = 8,
    tol: float = 0.0,
    seed: int | np.random.Generator = 0,
    n_jobs: int | None = None,
) -> SVD:
    """The leading min(rank, *shape) triplets by block power iteration, at 2 + 2 *
    `power_steps` products or fewer.

    Each step is shifted by half of the block's least squared value, which centres the
    unwanted ones on zero and so about halves the steps needed. With a `tol`, they end
    once no value moves by more than that share of the largest. Products are squared, so
    float32 needs entries between about 1e-15 and 1e15.
    """
    # Between products, only the shorter side is made orthonormal.
    wide = operator.shape[0] < operator.shape[1]
    tall, width = (
        operator.T if wide else operator,
        min(rank + oversampling, *operator.shape),
    )
    right = fill_block(
        None, tall.shape[1], width, tall.dtype, np.random.default_rng(seed)
    )
    # So that the first step too estimates the values.
    right /= np.sqrt(np.einsum("ij,ij->j", right, right))
    before, shift = np.full(min(rank, width), np.inf), 0.0
    for _ in range(power_steps):
        block = tall.T @ (tall @ right)
        if shift:
            block -= shift * right
        # Or the Gram matrix would hold fourth powers.
        unit = float(np.abs(block[:, 0]).max()) or 1.0
        block /= unit
        right, squares, _ = tall_svd(block, n_jobs)
        squares = squares.astype(np.float64) * unit + shift
        values, shift = np.sqrt(squares[:rank]), float(squares[-1]) / 2
        if np.abs(values - before).max() <= tol * values[0]:
            break
        before = values
    found = power_step(tall, right, n_jobs).leading(rank)
    return found.T if wide else found


def power_step(operator: Operator, right: np.ndarray, n_jobs: int | None = None) -> SVD:
    """The SVD of the operator's projection on the span of operator @ right."""
    basis = orthonormal(operator @ right, n_jobs)
    small = tall_svd(operator.T @ basis, n_jobs)
    return SVD(transform(basis, small.right, n_jobs), small.values, small.left)


def fill_block(
    start: np.ndarray | None,
    length: int,
    width: int,
    dtype: np.dtype,
    rng: np.random.Generator,
) -> np.ndarray:
    """`width` columns: those of `start`, and then random ones."""
    check_memory(
        4 * length * width * np.dtype(dtype).itemsize,
        f"{width:,} singular vectors of length {length:,}",
    )
    known = np.empty((length, 0), dtype) if start is None else start[:, :width]
    if known.shape[1] == width:
        return known.astype(dtype, copy=False)
    fresh = rng.random((length, width - known.shape[1]), np.float32) - 0.5
    return np.hstack([known, fresh], dtype=dtype)
