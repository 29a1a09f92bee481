"""Sums over the observed cells of each row of a dense table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply


def gaps_of(table: np.ndarray) -> SparseRows:
    """The cells that hold NaN, each with the value 0."""
    return SparseRows.from_dense(np.where(np.isnan(table), 0.0, np.nan))


@dataclass
class Observed:
    """Each row's result depends on that row alone, to the last bit."""

    cells: SparseRows
    marks: SparseRows  # 1 at the observed cells or, in a mostly full table, -1 at the gaps
    mostly_full: bool
    n_jobs: int | None

    @classmethod
    def of(cls, table: np.ndarray, mostly_full: bool, dtype: DTypeLike, n_jobs: int | None) -> Observed:
        cells = SparseRows.from_dense(table.astype(dtype, copy=False))
        marks, mark = (gaps_of(table), -1) if mostly_full else (cells, 1)
        return cls(cells, marks.with_values(np.full(len(marks), mark, dtype)), mostly_full, n_jobs)

    def sums(self, block: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's sum of the block's rows at its observed cells, as (its own part, a part that all share).

        `total` is the sum of all of the block's rows.
        """
        return multiply(self.marks, block, self.n_jobs), total * self.mostly_full

    def weighted_sums(self, block: np.ndarray) -> np.ndarray:
        """Each row's sum of the block's rows times the values of its cells."""
        return multiply(self.cells, block, self.n_jobs)
