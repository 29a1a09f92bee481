"""The exact principal axes of a matrix that has no gaps."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from mcfast.decomposition.matrix import Matrix
from mcfast.decomposition.pca.axes import (
    Axes,
    as_scales,
    column_moments,
    without_rounding,
)
from mcfast.linalg.lanczos import arpack_svd
from mcfast.linalg.operators import SparsePlusLowRank
from mcfast.linalg.svd import power_step
from mcfast.linalg.tall import SVD, gram

# Up to this many rows or columns, their Gram matrix is quicker than Lanczos' method.
_LARGEST_GRAM = 2000


def complete_axes(
    matrix: Matrix, rank: int, center: bool, scale: bool, seed: int, n_jobs: int | None
) -> Axes:
    n_rows = matrix.shape[0]
    cells = matrix.cells
    if isinstance(cells, np.ndarray):
        means = cells.mean(axis=0, dtype=np.float64)
        deviations = without_rounding(cells.std(axis=0, dtype=np.float64), means)
    else:
        means, deviations = column_moments(cells, n_rows - cells.column_counts)
    offsets = means * center
    scales = as_scales(deviations, scale)
    rng = np.random.default_rng(seed)
    if isinstance(cells, np.ndarray):
        svd = _dense_svd((cells - offsets) / scales, rank, rng, n_jobs)
    else:
        entries = cells.with_values(cells.values / scales[cells.indices])
        centring = np.full((n_rows, 1), -1.0), (offsets / scales)[:, None]
        svd = arpack_svd(SparsePlusLowRank.of(entries, *centring, n_jobs), rank, rng)
    n_dof = max(n_rows - 1, 1)
    squares = n_rows * np.sum((deviations**2 + (means - offsets) ** 2) / scales**2)
    return Axes(offsets, scales, svd.right, svd.values**2 / n_dof, squares / n_dof)


def _dense_svd(
    matrix: np.ndarray, rank: int, rng: np.random.Generator, n_jobs: int | None
) -> SVD:
    if len(matrix) < matrix.shape[1]:
        return _dense_svd(matrix.T, rank, rng, n_jobs).T
    size = matrix.shape[1]
    if size > max(_LARGEST_GRAM, 10 * rank):
        return arpack_svd(matrix, rank, rng)
    leading = size - rank, size - 1
    vectors = scipy.linalg.eigh(gram(matrix, n_jobs), subset_by_index=leading)[1]
    # The Gram matrix squares the condition number, which this step makes up for.
    return power_step(matrix, np.ascontiguousarray(vectors[:, ::-1]), n_jobs)
