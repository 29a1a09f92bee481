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
    start: np.ndarray | None = None,
    power_steps: int = 2,
    oversampling: int = 8,
    tol: float = 0.0,
    seed: int | np.random.Generator = 0,
) -> SVD:
    """The leading min(rank, *shape) triplets by block power iteration, at 2 + 2 * `power_steps` products or fewer.

    `start` holds guesses at the right vectors, in any number. With a `tol`, the steps end once no value moves by
    more than that share of the largest. Products are squared, so float32 needs entries between about 1e-15 and 1e15.
    """
    width = min(rank + oversampling, *operator.shape)
    right = fill_block(start, operator.shape[1], width, operator.dtype, np.random.default_rng(seed))
    found = power_step(operator, right)
    for _ in range(power_steps):
        before, found = found.values, power_step(operator, found.right)
        if np.abs(found.values - before)[:rank].max() <= tol * found.values[0]:
            break
    return found.leading(rank)


def power_step(operator: Operator, right: np.ndarray) -> SVD:
    """The SVD of the operator's projection on the span of operator @ right."""
    basis = orthonormal(operator @ right)
    small = tall_svd(operator.T @ basis)
    return SVD(transform(basis, small.right), small.values, small.left)


def fill_block(
    start: np.ndarray | None, length: int, width: int, dtype: np.dtype, rng: np.random.Generator
) -> np.ndarray:
    """`width` columns: those of `start`, and then random ones."""
    check_memory(4 * length * width * np.dtype(dtype).itemsize, f"{width:,} singular vectors of length {length:,}")
    known = np.empty((length, 0), dtype) if start is None else start[:, :width]
    if known.shape[1] == width:
        return known.astype(dtype, copy=False)
    fresh = rng.random((length, width - known.shape[1]), np.float32) - 0.5
    return np.hstack([known, fresh], dtype=dtype)
