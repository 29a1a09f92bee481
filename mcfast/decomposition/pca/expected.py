"""The principal axes that a matrix with gaps would have if it were whole.

Factor analysis gives each gap an expected value and a variance. Filling in the expected
values alone would leave out that variance, and so overstate the leading components. So
the axes are the eigenvectors of the expected Gram matrix, on the shorter side:

    E[X'X] = A'A + N'N + D

A is the filled matrix. N is zero but in the gaps, where it holds what one draw of the
longer side's factors changes. D is diagonal, and sums the variances of the gaps' noise.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.decomposition.pca.axes import Axes, as_scales, column_moments
from mcfast.linalg.operators import Operator, Scaled, SparsePlusLowRank
from mcfast.linalg.products import scores
from mcfast.linalg.svd import randomized_svd
from mcfast.linalg.tall import orthonormal
from mcfast.solvers.loop import Loop
from mcfast.tables.rows.factors import FactorAnalysis
from mcfast.tables.rows.packed import unpacked
from mcfast.tables.settings import Settings

# Covariances are unpacked for so many rows at a time, which bounds their memory.
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Patched:
    """left @ right' in the gaps, and the entries' own values elsewhere."""

    entries: SparseRows
    left: np.ndarray
    right: np.ndarray
    n_jobs: int | None

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's sum, and its sum of squares."""
        entries = self.entries
        fitted = self._fitted()
        sums = self.right @ self.left.sum(axis=0)
        squares = np.sum(self.right @ (self.left.T @ self.left) * self.right, axis=1)
        sums += entries.column_sums(entries.values - fitted)
        squares += entries.column_sums(entries.values**2 - fitted**2)
        return sums, np.maximum(squares, 0)

    def operator(self, shifts: np.ndarray, scales: np.ndarray) -> Operator:
        """The matrix with these shifts added to its columns, which are then scaled."""
        residuals = self.entries.with_values(self.entries.values - self._fitted())
        ones = np.ones(len(self.left))
        left = np.column_stack([self.left, ones])
        right = np.column_stack([self.right, shifts])
        whole = SparsePlusLowRank.of(residuals, left, right, self.n_jobs)
        return Scaled(whole, ones, scales)

    def _fitted(self) -> np.ndarray:
        return scores(self.entries, self.left, self.right, self.n_jobs)


@dataclass(frozen=True, eq=False)
class _ExpectedGram:
    """The sum of M'M over the parts M, plus a diagonal."""

    parts: list[Operator]
    diagonal: np.ndarray
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.diagonal), len(self.diagonal)

    @property
    def T(self) -> _ExpectedGram:
        return self

    def __matmul__(self, block: np.ndarray) -> np.ndarray:
        product = self.diagonal[:, None] * block
        for part in self.parts:
            product += part.T @ (part @ block)
        return product


def expected_axes(
    entries: SparseRows,
    rank: int,
    center: bool,
    scale: bool,
    settings: Settings,
    loop: Loop,
) -> Axes:
    n_rows, n_columns = entries.shape
    is_wide = n_rows < n_columns
    # Everything below is in the units of the observed cells' standard scores.
    centres, units = column_moments(entries)
    columns = entries.indices
    values = (entries.values - centres[columns]) / as_scales(units, True)[columns]
    entries = entries.with_values(values)
    filled, drawn, noises, n_iter = _posterior(
        entries, units > 0, is_wide, settings, loop
    )

    sums, squares = filled.moments()
    n_gaps = n_rows - entries.column_counts
    squares += drawn.moments()[1] + n_gaps * noises
    deviations = units * np.sqrt(np.maximum(squares / n_rows - (sums / n_rows) ** 2, 0))
    means = centres + units * sums / n_rows
    offsets = means * center
    scales = as_scales(deviations, scale)

    # A constant column has the standard score 0, and keeps its own unit.
    units = as_scales(units, True)
    noises = noises * (units / scales) ** 2
    parts = [
        filled.operator((centres - offsets) / units, units / scales),
        drawn.operator(np.zeros(n_columns), units / scales),
    ]
    if is_wide:
        diagonal = noises.sum() - entries.row_sums(None, noises)
        gram = _ExpectedGram([part.T for part in parts], diagonal)
    else:
        gram = _ExpectedGram(parts, n_gaps * noises)
    eigenvalues, vectors = _leading_pairs(gram, rank, entries, settings.seed)
    directions = orthonormal(parts[0].T @ vectors) if is_wide else vectors
    n_dof = max(n_rows - 1, 1)
    total = n_rows * np.sum((deviations**2 + (means - offsets) ** 2) / scales**2)
    variances = np.maximum(eigenvalues, 0) / n_dof
    return Axes(offsets, scales, directions, variances, total / n_dof, n_iter=n_iter)


def _posterior(
    entries: SparseRows,
    varies: np.ndarray,
    is_wide: bool,
    settings: Settings,
    loop: Loop,
) -> tuple[Patched, Patched, np.ndarray, int]:
    """Return A, N, each column's variance of noise, and the number of sweeps."""
    n_rows, n_columns = entries.shape
    n_jobs = settings.n_jobs
    nothing = entries.with_values(np.zeros(len(entries)))
    noises = np.zeros(n_columns)
    if not varies.any():
        zero = Patched(nothing, np.zeros((n_rows, 1)), np.zeros((n_columns, 1)), n_jobs)
        return zero, zero, noises, 1
    table = entries.take_columns(np.flatnonzero(varies))
    model = FactorAnalysis(settings)
    fit = loop.run(model.sweeps(table))
    loop.warn_unless_converged(fit, stacklevel=5)
    noises[varies] = model.noises

    def of_all_columns(loadings: np.ndarray) -> np.ndarray:
        whole = np.zeros((n_columns, loadings.shape[1]))
        whole[varies] = loadings
        return whole

    # A row's packed E[x x'] starts with E[x], since x holds a constant 1.
    moments = model.row_moments(table)
    left = moments[:, : model.rank + 1].astype(np.float64)
    right = of_all_columns(model.loadings)
    rng = np.random.default_rng(settings.seed)
    if is_wide:
        changes = _deviates(model.loadings, model.second_moments, rng)
        drawn = Patched(nothing, left, of_all_columns(changes), n_jobs)
    else:
        drawn = Patched(nothing, _deviates(left, moments, rng), right, n_jobs)
    return Patched(entries, left, right, n_jobs), drawn, noises, len(fit.history)


def _deviates(
    means: np.ndarray, second_moments: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A draw of x - E[x] for each Gaussian with this E[x] and packed E[x x']."""
    size = means.shape[1]
    deviates = rng.standard_normal(means.shape)
    for start in range(0, len(means), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        covariances = unpacked(second_moments[block], size)
        diagonals = np.einsum("ikk->ik", covariances)  # a view
        # This covers the rounding errors of the subtraction.
        diagonals *= 1 + 4 * size * np.finfo(second_moments.dtype).eps
        diagonals += 1e-30
        covariances -= means[block, :, None] * means[block, None, :]
        roots = np.linalg.cholesky(covariances)
        deviates[block] = np.einsum("ijk,ik->ij", roots, deviates[block])
    return deviates


def _leading_pairs(
    gram: _ExpectedGram, rank: int, entries: SparseRows, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues, and their vectors."""
    size = gram.shape[0]
    # Forming the matrix takes as long as a few power steps, and a dense copy's memory.
    if size <= 10 * rank and np.prod(entries.shape) <= 10 * len(entries):
        values, vectors = np.linalg.eigh(gram @ np.eye(size))
        return values[::-1][:rank], np.ascontiguousarray(vectors[:, ::-1][:, :rank])
    svd = randomized_svd(gram, rank, power_steps=20, tol=1e-5, seed=seed)
    return svd.values, svd.right
