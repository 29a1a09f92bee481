"""Where a dense table's gaps are, and sums over the observed cells of each of
its rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply


class Places:
    """The cells that a mask marks, row by row. Finding them once is much quicker than
    indexing by the mask.
    """

    def __init__(self, mask: np.ndarray) -> None:
        n_rows, self.n_columns = mask.shape
        self.flat, starts = np.flatnonzero(mask), self.n_columns * np.arange(n_rows + 1)
        self.indptr = np.searchsorted(self.flat, starts)
        self.columns = (
            self.flat - np.repeat(starts[:-1], np.diff(self.indptr))
        ).astype(np.int32)

    def __len__(self) -> int:
        return len(self.flat)

    def take(self, table: np.ndarray) -> np.ndarray:
        return table.take(self.flat)

    def put(self, table: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A copy of the table with these values in these cells."""
        result = table.copy()
        result.ravel()[self.flat] = values
        return result

    def holding(self, values: np.ndarray) -> SparseRows:
        return SparseRows(self.indptr, self.columns, values, self.n_columns)


def by_pattern(missing: np.ndarray) -> np.ndarray:
    """An order of the rows in which those with the same gaps come together.

    They go by their number of gaps first, so that a kernel's loops keep their lengths
    from row to row.
    """
    marks = np.packbits(missing, axis=1).T.copy()
    return np.lexsort([*marks, np.bitwise_count(marks).sum(axis=0, dtype=np.uint16)])


class MissingMask:
    """A table's cells that hold NaN, and the others."""

    def __init__(self, table: np.ndarray) -> None:
        self.missing = np.isnan(table)

    @cached_property
    def gaps(self) -> Places:
        return Places(self.missing)

    @cached_property
    def observed(self) -> Places:
        return Places(~self.missing)


@dataclass
class Observed:
    """Each row's result depends on that row alone, to the last bit."""

    cells: SparseRows
    # 1 at the observed cells or, in a mostly full table, -1 at the gaps.
    marks: SparseRows
    mostly_full: bool
    n_jobs: int | None

    @classmethod
    def of(
        cls,
        table: np.ndarray,
        pattern: MissingMask,
        mostly_full: bool,
        dtype: DTypeLike,
        n_jobs: int | None,
    ) -> Observed:
        cells = pattern.observed.holding(
            pattern.observed.take(table).astype(dtype, copy=False)
        )
        marked, mark = (pattern.gaps, -1) if mostly_full else (pattern.observed, 1)
        return cls(
            cells,
            marked.holding(np.full(len(marked), mark, dtype)),
            mostly_full,
            n_jobs,
        )

    def sums(
        self, block: np.ndarray, total: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's sum of the block's rows at its observed cells, as (its own part, a
        part that all share).

        `total` is the sum of all of the block's rows.
        """
        return multiply(self.marks, block, self.n_jobs), total * self.mostly_full

    def weighted_sums(self, block: np.ndarray) -> np.ndarray:
        """Each row's sum of the block's rows times the values of its cells."""
        return multiply(self.cells, block, self.n_jobs)
