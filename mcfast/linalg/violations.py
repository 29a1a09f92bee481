"""Where a low-rank matrix leaves a box, found without forming the matrix."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from mcfast._checks import check_memory
from mcfast._kernels import bounds, layout, masks, threads
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import empty_rows, scores

_PANEL, _TILE_ROWS = 32, 8
_MASK_WORDS = 1 << 18  # rows are scanned in blocks whose masks are this large
_BYTES_PER_CELL = 100  # what a solver goes on to hold for each violation
# Past both, looking at every cell is most of a solver's step.
_MANY_CELLS, _CELLS_PER_ENTRY = 1 << 24, 100
_BANDS = 32

Block = tuple[np.ndarray, np.ndarray]  # rows and columns


class Box:
    """Bounds on the cells of a matrix. Each is a number, a vector with one for each
    column, or a whole matrix.
    """

    def __init__(
        self, lower: ArrayLike, upper: ArrayLike, n_columns: int, dtype: np.dtype
    ) -> None:
        def widened(bound: ArrayLike, beyond: float) -> np.ndarray:
            bound = np.atleast_2d(bound)
            rows = np.full(
                (len(bound), -(-n_columns // _PANEL) * _PANEL), beyond, dtype
            )
            rows[:, :n_columns] = bound
            return rows

        self.lower, self.upper = widened(lower, -np.inf), widened(upper, np.inf)

    def at(self, cells: SparseRows) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of these cells."""
        lower, upper = (
            b[cells.rows(), cells.indices] if len(b) > 1 else b[0].take(cells.indices)
            for b in (self.lower, self.upper)
        )
        return lower, upper

    def violations(
        self,
        left: np.ndarray,
        right: np.ndarray,
        without: SparseRows,
        also: SparseRows | None = None,
        n_jobs: int | None = -1,
    ) -> SparseRows:
        """The cells of left @ right' outside the box, with their values; less the cells
        `without`, plus `also`.
        """
        is_vast = len(left) * len(right) > max(
            _CELLS_PER_ENTRY * len(without), _MANY_CELLS
        )
        blocks = (
            self._suspect_blocks(left, right)
            if is_vast and len(self.lower) == len(self.upper) == 1
            else []
        )
        if (
            blocks
            and sum(len(rows) * len(columns) for rows, columns in blocks)
            < len(left) * len(right) / 3
        ):
            cells = self._scan_blocks(blocks, left, right, without, also, n_jobs)
        else:
            cells = self._scan(left, right, without, also, n_jobs)
        return cells.with_values(scores(cells, left, right, n_jobs))

    def _suspect_blocks(self, left: np.ndarray, right: np.ndarray) -> list[Block]:
        """Bands of similar rows, each with the only columns in which it can leave the
        box.

        Around the mean factors, a cell is its row's level plus its column's effect plus
        the product of the two departures from the means, which is at most the product
        of their lengths.
        """
        mean_left, mean_right = left.mean(axis=0), right.mean(axis=0)
        levels, effects = left @ mean_right, (right - mean_right) @ mean_left
        row_lengths, column_lengths = (
            np.linalg.norm(it, axis=1) for it in (left - mean_left, right - mean_right)
        )
        rounding = (
            1e-4 * np.linalg.norm(left, axis=1).max() * np.linalg.norm(right, axis=1)
        )
        # These share a band, and spoil no other.
        unusual = row_lengths > np.quantile(row_lengths, 1 - 1 / _BANDS)
        lower, upper, blocks = (
            self.lower[0, : len(right)],
            self.upper[0, : len(right)],
            [],
        )
        for rows in np.array_split(
            np.lexsort((levels, unusual)), min(_BANDS, len(left))
        ):
            reach = row_lengths[rows].max() * column_lengths + rounding
            suspect = (levels[rows].min() + effects - reach < lower) | (
                levels[rows].max() + effects + reach > upper
            )
            blocks.append((rows, np.flatnonzero(suspect)))
        return blocks

    def _scan_blocks(
        self,
        blocks: list[Block],
        left: np.ndarray,
        right: np.ndarray,
        without: SparseRows,
        also: SparseRows | None,
        n_jobs: int | None,
    ) -> SparseRows:
        n_columns, count = len(right), 0
        places = [
            np.empty(0, np.int64)
            if also is None
            else also.rows().astype(np.int64) * n_columns + also.indices
        ]
        for rows, columns in blocks:
            if len(columns):
                box = Box(
                    self.lower[0, columns],
                    self.upper[0, columns],
                    len(columns),
                    self.lower.dtype,
                )
                found = box._scan(left[rows], right[columns], None, None, n_jobs)
                _check_room(count := count + len(found))
                places.append(rows[found.rows()] * n_columns + columns[found.indices])
        rows, columns = (
            part.astype(np.int32)
            for part in np.divmod(np.unique(np.concatenate(places)), n_columns)
        )
        kept = ~layout.locate(without.indptr, without.indices, rows, columns)[1]
        indptr = np.searchsorted(rows[kept], np.arange(len(left) + 1)).astype(np.int64)
        return SparseRows(
            indptr, columns[kept], np.zeros(indptr[-1], self.lower.dtype), n_columns
        )

    def _scan(
        self,
        left: np.ndarray,
        right: np.ndarray,
        without: SparseRows | None,
        also: SparseRows | None,
        n_jobs: int | None,
    ) -> SparseRows:
        """Look at every cell. The result's values are zero."""
        (n_rows, rank), dtype, n_panels = (
            left.shape,
            self.lower.dtype,
            self.lower.shape[1] // _PANEL,
        )
        depth = max(rank, 1)
        tiles, columns = (
            np.zeros((n_rows + _TILE_ROWS, depth), dtype),
            np.zeros((n_panels * _PANEL, depth), dtype),
        )
        tiles[:n_rows, :rank], columns[: len(right), :rank] = left, right
        panels = empty_rows(n_panels * depth, _PANEL, dtype).reshape(
            n_panels, depth, _PANEL
        )
        panels[:] = columns.reshape(n_panels, _PANEL, depth).transpose(0, 2, 1)

        indptr, pieces, step = (
            np.zeros(n_rows + 1, np.int64),
            [],
            max(64, _MASK_WORDS // n_panels),
        )
        for first in range(0, n_rows, step):
            last = min(first + step, n_rows)
            mask = np.empty((last - first, n_panels), np.uint32)
            lower, upper = (
                b[first:last] if len(b) > 1 else b for b in (self.lower, self.upper)
            )
            n_threads = threads(n_jobs, 8 * mask.size * depth)
            bounds.mark(tiles[first:], panels, lower, upper, mask, n_threads)
            for cells, value in ((also, True), (without, False)):
                if cells is not None:
                    masks.overwrite(
                        mask,
                        cells.indptr[first : last + 1],
                        cells.indices,
                        value,
                        n_threads,
                    )
            starts = np.concatenate(
                [[0], np.cumsum(np.bitwise_count(mask).sum(axis=1))],
                dtype=np.int64,
                casting="unsafe",
            )
            indptr[first : last + 1] = indptr[first] + starts
            _check_room(int(indptr[last]))
            pieces.append(np.empty(starts[-1], np.int32))
            masks.list_marked(
                mask, starts, pieces[-1], threads(n_jobs, mask.size + starts[-1])
            )
        return SparseRows(
            indptr, np.concatenate(pieces), np.zeros(indptr[-1], dtype), len(right)
        )


def _check_room(n_cells: int) -> None:
    check_memory(
        _BYTES_PER_CELL * n_cells,
        f"a constraint that {n_cells:,} cells or more violate",
    )
