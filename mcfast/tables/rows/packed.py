"""Many small Gaussian posteriors at once, with matrices packed as triangles."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import gaussians, threads
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply


@cache
def _triangle(size: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(size)


def unpacked(packed: np.ndarray, size: int) -> np.ndarray:
    """The symmetric matrix of a packed triangle, or one for each row of them."""
    rows, columns = _triangle(size)
    matrix = np.empty((*packed.shape[:-1], size, size))
    matrix[..., rows, columns] = matrix[..., columns, rows] = packed
    return matrix


def transformed(packed: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """turn' B turn for each packed row B."""
    size = len(turn)
    result = np.empty_like(packed)
    for start in range(0, len(packed), 256):
        matrices = turn.T @ unpacked(packed[start : start + 256], size) @ turn
        result[start : start + 256] = matrices[:, *_triangle(size)]
    return result


def trace_form(matrix: np.ndarray) -> np.ndarray:
    """The vector whose dot product with any packed B is trace(matrix B)."""
    return (matrix * (2 - np.eye(len(matrix))))[_triangle(len(matrix))]


def packed_squares(rows: np.ndarray) -> np.ndarray:
    """Each row's x x', packed."""
    size = rows.shape[1]
    packed = np.empty((len(rows), size * (size + 1) // 2))
    for k, part in enumerate(
        np.split(packed, np.cumsum(np.arange(size, 1, -1)), axis=1)
    ):
        np.multiply(rows[:, k, None], rows[:, k:], out=part)
    return packed


class GaussianPrior:
    """The prior that the rows, or the columns, of a factor model share.

    Each one's likelihood is given by its normal equations: a packed Gram matrix, which
    is a row of `grams` plus `shared`, and a right side.
    """

    def __init__(self, size: int, n_jobs: int | None) -> None:
        self.size = size
        self.n_jobs = n_jobs
        self.mean = np.zeros(size)
        self.covariance = np.eye(size)
        self.precision = np.eye(size)

    def posteriors(
        self, grams: np.ndarray, shared: np.ndarray | float, right_sides: np.ndarray
    ) -> np.ndarray:
        """Return each E[x], and overwrite `grams` with the packed E[x x']."""
        return self._solve(gaussians.posteriors, grams, shared, right_sides)

    def posterior_means(
        self, grams: np.ndarray, shared: np.ndarray | float, right_sides: np.ndarray
    ) -> np.ndarray:
        """Each E[x], for several layers of right sides. `grams` stay as they are."""
        return self._solve(gaussians.means, grams, shared, right_sides)

    def covariance_about_mean(
        self, first: np.ndarray, second: np.ndarray
    ) -> np.ndarray:
        """E[(x - mean)(x - mean)'], from the average E[x] and packed E[x x']."""
        cross = np.outer(self.mean, first - self.mean / 2)
        return unpacked(second, self.size) - cross - cross.T

    def set_covariance(self, covariance: np.ndarray) -> None:
        self.covariance = covariance + 1e-12 * np.eye(self.size)
        self.precision = np.linalg.inv(self.covariance)

    def _solve(
        self,
        kernel: Callable[..., float],
        grams: np.ndarray,
        shared: np.ndarray | float,
        right_sides: np.ndarray,
    ) -> np.ndarray:
        means = np.add(
            right_sides, self.precision @ self.mean, dtype=grams.dtype, order="C"
        )
        shared = (shared + self.precision[_triangle(self.size)]).astype(grams.dtype)
        kernel(
            grams,
            shared,
            means,
            threads(self.n_jobs, len(grams) * (self.size + 16) ** 3 / 16),
        )
        return means


class Pattern:
    """Where a dense table's gaps are, for sums over the observed cells of each row.

    Each row's sum depends on that row alone, to the last bit.
    """

    def __init__(
        self, missing: np.ndarray, mostly_full: bool, n_jobs: int | None
    ) -> None:
        """In a `mostly_full` table, the gaps are subtracted from the total."""
        self.missing = missing
        self.mostly_full = mostly_full
        self.n_jobs = n_jobs

    @classmethod
    def of_entries(cls, entries: SparseRows, n_jobs: int | None) -> Pattern:
        """For a table too sparse to be held densely. It gives only the two sums."""
        pattern = cls(np.empty((0, 0), bool), False, n_jobs)
        pattern._observed = entries
        return pattern

    @cached_property
    def _gaps(self) -> SparseRows:
        return _marked(self.missing)

    @cached_property
    def _observed(self) -> SparseRows:
        return _marked(~self.missing)

    def gaps(self, dtype: DTypeLike) -> SparseRows:
        return self._gaps.with_values(np.zeros(len(self._gaps), dtype))

    def observed_values(self, table: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        return np.compress(~self.missing.ravel(), table).astype(dtype, copy=False)

    def sums(
        self, block: np.ndarray, total: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sums of the block's rows at each row's observed cells.

        They come as each row's own part, and a part that all share. `total` is the sum
        of all of the block's rows.
        """
        marked = self._gaps if self.mostly_full else self._observed
        signs = np.full(len(marked), -1 if self.mostly_full else 1, block.dtype)
        return multiply(
            marked.with_values(signs), block, self.n_jobs
        ), total * self.mostly_full

    def weighted_sums(self, values: np.ndarray, block: np.ndarray) -> np.ndarray:
        """The sums of the block's rows times each row's `observed_values`."""
        return multiply(self._observed.with_values(values), block, self.n_jobs)


def _marked(mask: np.ndarray) -> SparseRows:
    n_rows, n_columns = mask.shape
    flat = np.flatnonzero(mask)
    starts = n_columns * np.arange(n_rows + 1)
    indptr = np.searchsorted(flat, starts)
    columns = flat - np.repeat(starts[:-1], np.diff(indptr))
    return SparseRows(
        indptr, columns.astype(np.int32), np.empty(len(flat), np.float32), n_columns
    )
