"""Where a low-rank matrix leaves a box, found without forming the matrix."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from mcfast._checks import check_memory
from mcfast._kernels import bounds, masks, threads
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import empty_rows, scores

_PANEL, _TILE_ROWS = 32, 8
_MASK_WORDS = 1 << 18  # rows are scanned in blocks whose masks are this large
_BYTES_PER_CELL = 100  # what a solver goes on to hold for each violation


class Box:
    """Bounds on the cells of a matrix. Each is a number, a vector with one for each column, or a whole matrix."""

    def __init__(self, lower: ArrayLike, upper: ArrayLike, n_columns: int, dtype: np.dtype) -> None:
        def widened(bound: ArrayLike, beyond: float) -> np.ndarray:
            bound = np.atleast_2d(bound)
            rows = np.full((len(bound), -(-n_columns // _PANEL) * _PANEL), beyond, dtype)
            rows[:, :n_columns] = bound
            return rows

        self.lower, self.upper = widened(lower, -np.inf), widened(upper, np.inf)

    def at(self, cells: SparseRows) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of these cells."""
        lower, upper = (b[cells.rows() if len(b) > 1 else 0, cells.indices] for b in (self.lower, self.upper))
        return lower, upper

    def violations(
        self,
        left: np.ndarray,
        right: np.ndarray,
        without: SparseRows,
        also: SparseRows | None = None,
        n_jobs: int | None = -1,
    ) -> SparseRows:
        """The cells of left @ right' outside the box, with their values; less the cells `without`, plus `also`."""
        (n_rows, rank), dtype, n_panels = left.shape, self.lower.dtype, self.lower.shape[1] // _PANEL
        depth = max(rank, 1)
        tiles, columns = np.zeros((n_rows + _TILE_ROWS, depth), dtype), np.zeros((n_panels * _PANEL, depth), dtype)
        tiles[:n_rows, :rank], columns[: len(right), :rank] = left, right
        panels = empty_rows(n_panels * depth, _PANEL, dtype).reshape(n_panels, depth, _PANEL)
        panels[:] = columns.reshape(n_panels, _PANEL, depth).transpose(0, 2, 1)

        indptr, pieces, step = np.zeros(n_rows + 1, np.int64), [], max(64, _MASK_WORDS // n_panels)
        for first in range(0, n_rows, step):
            last = min(first + step, n_rows)
            mask = np.empty((last - first, n_panels), np.uint32)
            lower, upper = (b[first:last] if len(b) > 1 else b for b in (self.lower, self.upper))
            bounds.mark(tiles[first:], panels, lower, upper, mask, threads(n_jobs, 8 * mask.size * depth))
            for cells, value in ((also, True), (without, False)):
                if cells is not None:
                    masks.overwrite(mask, cells.indptr[first : last + 1], cells.indices, value)
            starts = np.concatenate(
                [[0], np.cumsum(np.bitwise_count(mask).sum(axis=1))], dtype=np.int64, casting="unsafe"
            )
            indptr[first : last + 1] = indptr[first] + starts
            check_memory(
                _BYTES_PER_CELL * int(indptr[last]), f"a constraint that {indptr[last]:,} cells or more violate"
            )
            pieces.append(np.empty(starts[-1], np.int32))
            masks.list_marked(mask, starts, pieces[-1], threads(n_jobs, mask.size + starts[-1]))
        cells = SparseRows(indptr, np.concatenate(pieces), np.zeros(indptr[-1], dtype), len(right))
        return cells.with_values(scores(cells, left, right, n_jobs))


def find(entries: SparseRows, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each cell's place among the entries, or -1. Positions are int32."""
    places = np.empty(len(rows), np.int64)
    masks.find(entries.indptr, entries.indices, np.ascontiguousarray(rows), np.ascontiguousarray(columns), places)
    return places
