"""Matrices that are known by their products with blocks of vectors."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from mcfast._checks import check_memory
from mcfast._kernels import layout, threads
from mcfast._kernels.padding import bits
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import empty_rows, multiply
from mcfast.linalg.tall import cross, transform

# The multiply-adds in a part of a dense product, and the most parts.
_PART_WORK = 50_000_000
_MOST_PARTS = 16


class Operator(Protocol):
    """What the partial SVDs need of a matrix. A NumPy array will do."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def T(self) -> Operator: ...

    def __matmul__(self, block: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class SparsePlusLowRank:
    """sparse + left @ right'. The sparse part is held both ways, so that no thread
    writes another's rows.
    """

    by_row: SparseRows
    by_column: SparseRows
    left: np.ndarray | None = None
    right: np.ndarray | None = None
    n_jobs: int | None = -1

    @classmethod
    def of(
        cls,
        entries: SparseRows,
        left: np.ndarray | None = None,
        right: np.ndarray | None = None,
        n_jobs: int | None = -1,
    ) -> SparsePlusLowRank:
        return cls(entries, entries.transposed(n_jobs), left, right, n_jobs)

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.shape

    @property
    def dtype(self) -> np.dtype:
        return self.by_row.values.dtype

    @property
    def T(self) -> SparsePlusLowRank:
        return SparsePlusLowRank(
            self.by_column, self.by_row, self.right, self.left, self.n_jobs
        )

    def times(self, factor: float) -> SparsePlusLowRank:
        by_row, by_column = (
            side.with_values(factor * side.values)
            for side in (self.by_row, self.by_column)
        )
        return replace(
            self,
            by_row=by_row,
            by_column=by_column,
            left=None if self.left is None else factor * self.left,
        )

    def __matmul__(self, block: np.ndarray) -> np.ndarray:
        product = multiply(self.by_row, block, self.n_jobs)
        if self.left is not None and self.right is not None:
            weights = cross(self.right, block.reshape(len(block), -1), self.n_jobs)
            product += transform(self.left, weights, self.n_jobs).reshape(product.shape)
        return product

    def to_dense(self) -> np.ndarray:
        m, n = self.shape
        check_memory(
            4 * m * n * self.dtype.itemsize, f"factorising a dense {m:,} x {n:,} matrix"
        )
        if self.left is None or self.right is None:
            dense = np.zeros(self.shape, self.dtype)
        else:
            dense = (self.left @ self.right.T).astype(self.dtype, copy=False)
        dense[self.by_row.rows(), self.by_row.indices] += self.by_row.values
        return dense


@dataclass(frozen=True, eq=False)
class DenseBlocks:
    """An array whose products are shared among threads, in fixed blocks of its rows."""

    array: np.ndarray
    n_jobs: int | None = -1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def T(self) -> DenseBlocks:
        return DenseBlocks(self.array.T, self.n_jobs)

    def __matmul__(self, block: np.ndarray) -> np.ndarray:
        n_rows = len(self.array)
        product = empty_rows(n_rows, block.shape[1], self.dtype)
        n_parts = min(1 + self.array.size * block.shape[1] // _PART_WORK, _MOST_PARTS)
        ends = np.linspace(0, n_rows, n_parts + 1).astype(int)

        def fill(start: int, end: int) -> None:
            np.matmul(self.array[start:end], block, out=product[start:end])

        if n_parts == 1:
            fill(0, n_rows)
            return product
        with ThreadPoolExecutor(threads(self.n_jobs)) as pool:
            list(pool.map(fill, ends[:-1], ends[1:]))
        return product


@dataclass(frozen=True, eq=False)
class Sum:
    first: Operator
    second: Operator

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape

    @property
    def dtype(self) -> np.dtype:
        return self.first.dtype

    @property
    def T(self) -> Sum:
        return Sum(self.first.T, self.second.T)

    def __matmul__(self, block: np.ndarray) -> np.ndarray:
        return self.first @ block + self.second @ block

    def to_dense(self) -> np.ndarray:
        return to_dense(self.first) + to_dense(self.second)


def to_dense(operator: Operator) -> np.ndarray:
    return (
        operator.to_dense()
        if isinstance(operator, SparsePlusLowRank | Sum)
        else np.asarray(operator)
    )


@dataclass(frozen=True, eq=False)
class Pattern:
    """The positions of some entries, for a solver that puts new values on them at every
    step.
    """

    entries: SparseRows
    n_jobs: int | None = -1

    @cached_property
    def _places(self) -> SparseRows:
        """By column, with each entry's place in the row order as its value."""
        entries = self.entries
        places = np.arange(len(entries), dtype=np.uint32)
        return SparseRows(
            entries.indptr, entries.indices, places, entries.n_columns
        ).transposed(self.n_jobs)

    @cached_property
    def by_column(self) -> SparseRows:
        """The entries themselves, with their values and weights."""
        weights = (
            None
            if self.entries.weights is None
            else self.transpose(self.entries.weights).values
        )
        return replace(self.transpose(self.entries.values), weights=weights)

    def astype(self, dtype: DTypeLike) -> Pattern:
        if self.entries.values.dtype == dtype:
            return self
        pattern = Pattern(self.entries.standardized(0.0, 1.0, dtype), self.n_jobs)
        vars(pattern)["_places"] = self._places
        return pattern

    def transpose(self, values: np.ndarray) -> SparseRows:
        moved = np.empty_like(values)
        layout.gather(
            bits(values),
            self._places.values,
            bits(moved),
            threads(self.n_jobs, 4 * len(values)),
        )
        return self._places.with_values(moved)

    def operator(
        self,
        values: np.ndarray,
        left: np.ndarray | None = None,
        right: np.ndarray | None = None,
    ) -> SparsePlusLowRank:
        return SparsePlusLowRank(
            self.entries.with_values(values),
            self.transpose(values),
            left,
            right,
            self.n_jobs,
        )


@dataclass(frozen=True, eq=False)
class Scaled:
    """diag(row_scales) @ operator @ diag(column_scales)."""

    operator: Operator
    row_scales: np.ndarray
    column_scales: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operator.shape

    @property
    def dtype(self) -> np.dtype:
        return self.operator.dtype

    @property
    def T(self) -> Scaled:
        return Scaled(self.operator.T, self.column_scales, self.row_scales)

    def __matmul__(self, block: np.ndarray) -> np.ndarray:
        scaled = empty_rows(len(block), block.shape[1], self.dtype)
        product = self.operator @ np.multiply(
            block, self.column_scales[:, None], out=scaled
        )
        product *= self.row_scales[:, None]
        return product
