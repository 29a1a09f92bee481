"""Matrices that are known by their products with blocks of vectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply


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
    """sparse + left @ right'. The sparse part is held both ways, so that no thread writes another's rows."""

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
        return SparsePlusLowRank(self.by_column, self.by_row, self.right, self.left, self.n_jobs)

    def __matmul__(self, block: np.ndarray) -> np.ndarray:
        product = multiply(self.by_row, block, self.n_jobs)
        if self.left is not None and self.right is not None:
            product += self.left @ (self.right.T @ block)
        return product

    def to_dense(self) -> np.ndarray:
        if self.left is None or self.right is None:
            dense = np.zeros(self.shape, self.dtype)
        else:
            dense = (self.left @ self.right.T).astype(self.dtype, copy=False)
        dense[self.by_row.rows(), self.by_row.indices] += self.by_row.values
        return dense
