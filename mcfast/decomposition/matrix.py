"""`Matrix`: the input of a decomposition."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mcfast._checks import check_memory
from mcfast.data.sparse import SparseRows
from mcfast.linalg.operators import DenseBlocks, Operator, SparsePlusLowRank

# An array with fewer cells that are not zero is multiplied faster as a sparse matrix.
_SPARSE_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Matrix:
    """An array with NaN in any gaps; or entries, beside which all is zero or a gap."""

    cells: np.ndarray | SparseRows
    absent_is_zero: bool = False

    @classmethod
    def of_scipy(cls, matrix: Any) -> Matrix:
        """From a CSR matrix, in which only a stored NaN is a gap."""
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        entries = SparseRows(
            matrix.indptr.astype(np.int64, copy=False),
            matrix.indices.astype(np.int32, copy=False),
            matrix.data,
            matrix.shape[1],
        )
        if np.isnan(entries.values).any():
            return cls(_densified(entries))
        return cls(entries, absent_is_zero=True)

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape[0], self.cells.shape[1]

    @property
    def values(self) -> np.ndarray:
        """All that is stored, which may include NaN."""
        return self.cells.values if isinstance(self.cells, SparseRows) else self.cells

    @cached_property
    def has_gaps(self) -> bool:
        if isinstance(self.cells, SparseRows):
            n_rows, n_columns = self.shape
            return not self.absent_is_zero and len(self.cells) < n_rows * n_columns
        return bool(np.isnan(self.cells.min()))

    @cached_property
    def observed(self) -> SparseRows:
        """An entry for each cell that is no gap, zeros too, in float64."""
        cells = self.cells
        if isinstance(cells, SparseRows):
            if not self.absent_is_zero:
                return cells.with_values(cells.values.astype(np.float64, copy=False))
            cells = _densified(cells)
        return SparseRows.from_dense(cells.astype(np.float64, copy=False))

    @cached_property
    def nonzeros(self) -> SparseRows:
        """An entry for each cell that is neither a gap nor zero."""
        cells = self.cells
        if isinstance(cells, SparseRows):
            return cells if cells.values.all() else cells.select(cells.values != 0)
        return SparseRows.from_dense(np.where(cells == 0, np.nan, cells))

    def empty_columns(self) -> np.ndarray:
        """The indices of the columns that are all gaps."""
        if not self.has_gaps:
            return np.zeros(0, int)
        return np.flatnonzero(self.observed.column_counts == 0)

    def take_rows(self, rows: np.ndarray) -> Matrix:
        cells = self.cells
        taken = cells.take_rows(rows) if isinstance(cells, SparseRows) else cells[rows]
        return replace(self, cells=taken)

    def operator(self, unit: float, dtype: DTypeLike, n_jobs: int | None) -> Operator:
        """A matrix that has no gaps, divided by `unit`."""
        cells = self.cells
        is_dense = isinstance(cells, np.ndarray)
        if (
            is_dense
            and np.count_nonzero(self.values) > _SPARSE_SHARE * self.values.size
        ):
            return DenseBlocks(np.divide(self.values, unit).astype(dtype), n_jobs)
        entries = self.nonzeros.standardized(0, unit, dtype, n_jobs)
        return SparsePlusLowRank.of(entries, n_jobs=n_jobs)


def _densified(entries: SparseRows) -> np.ndarray:
    n_rows, n_columns = entries.shape
    check_memory(
        40 * n_rows * n_columns,
        f"taking all cells of a sparse {n_rows:,} x {n_columns:,} matrix as observed",
    )
    return entries.to_scipy().toarray()
