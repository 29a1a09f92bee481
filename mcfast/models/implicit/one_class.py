"""Weighted least squares over every cell of a matrix of clicks, as ridge regressions on
the clicked cells alone.

The loss is the sum of a_u^2 b_i^2 c_ui (p_ui - x_u . y_i)^2, where p is 1 on clicks and
0 elsewhere, and c is 1 off them. Solvers work on the scaled factors a_u x_u and b_i
y_i, which turns the scales into targets t = a_u b_i.

A row's normal equations are then (Y'Y + sum (c - 1) y y' + lambda I) x = sum c t y. In
the eigenbasis of the Gram matrix Y'Y, which all rows share, that matrix is a penalty on
each factor, and what is left is a ridge regression with weights c - 1 and targets t c /
(c - 1). Scores do not change when both sides turn into that basis together.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import CHUNK, SparseRows
from mcfast.linalg import dense
from mcfast.scoring.factors import Factors
from mcfast.solvers.ridge import solve_rows


def row_scales(counts: np.ndarray, typical_count: float, balance: float) -> np.ndarray:
    """a_u or b_i, from each row's number of clicks. A row with none gets zero, and so
    takes no part.
    """
    return np.where(
        counts > 0, (np.maximum(counts, 1) / typical_count) ** (-balance / 2), 0
    )


@blockwise(per_row=("own_scales",))
def as_regression(
    excess: SparseRows, own_scales: np.ndarray, other_scales: np.ndarray
) -> SparseRows:
    """The regression's targets and weights, for entries whose values are c - 1."""
    targets = np.repeat(own_scales.astype(excess.values.dtype), excess.counts)
    other_scales = other_scales.astype(targets.dtype)
    for start in range(0, len(excess), CHUNK):
        piece = slice(start, start + CHUNK)
        targets[piece] *= other_scales.take(excess.indices[piece]) * (
            1 + 1 / excess.values[piece]
        )
    return replace(excess, values=targets, weights=excess.values)


@blockwise(sum)
def loss_surplus(regression: SparseRows) -> float:
    """The constant by which the regression's loss exceeds the loss over all cells."""
    assert regression.weights is not None
    total = 0.0
    for start in range(0, len(regression), CHUNK):
        targets, weights = (
            array[start : start + CHUNK]
            for array in (regression.values, regression.weights)
        )
        total += float(np.sum(targets * weights / (1 + weights) * targets))
    return total


def penalty_scales(excess: SparseRows, n_cells: float, scale_reg: bool) -> np.ndarray:
    """What each row's lambda is `reg` times: with `scale_reg`, the mean confidence of
    its `n_cells` cells.
    """
    return 1 + scale_reg * excess.row_sums(excess.values, n_jobs=1) / n_cells


def eigenbasis(
    rows: np.ndarray, rank: int, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (eigenvalues, eigenvectors as columns) of padded rows' Gram matrix, the
    largest first.
    """
    spectrum, basis = np.linalg.eigh(dense.gram(rows, rank, n_jobs))
    return np.maximum(spectrum[::-1], 0), basis[:, ::-1].copy()


def half_sweep(
    regression: SparseRows,
    side: Factors,
    other: Factors,
    spectrum: np.ndarray,
    row_penalties: np.ndarray | float,
    cg_steps: int = 0,
    n_jobs: int | None = -1,
) -> float:
    """Update any block of rows. Both sides are scaled, and in the eigenbasis of the
    Gram matrix of all of `other`.

    Returns the block's loss and penalty, plus `loss_surplus(regression)`.
    """
    rank = len(spectrum)
    return solve_rows(
        regression,
        side,
        other,
        rank,
        row_penalties,
        factor_penalties=spectrum,
        cg_steps=cg_steps,
        n_jobs=n_jobs,
    )


def unscale(side: Factors, scales: np.ndarray) -> None:
    """Turn scaled factors into the model's, in place."""
    side.rows *= np.divide(
        1, scales, out=np.zeros_like(scales), where=scales > 0
    ).astype(side.rows.dtype)[:, None]
