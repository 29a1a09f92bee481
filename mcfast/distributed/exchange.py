"""Entries on their way to the block that owns their row."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mcfast.data.sparse import SparseRows, gather, sorted_rows
from mcfast.distributed.serialisation import aligned


class Entries(NamedTuple):
    """Entries in coordinate form. They may be in any order, and a pair may repeat."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    times: np.ndarray | None

    @classmethod
    def joined(cls, pieces: Sequence[Entries]) -> Entries:
        if len(pieces) == 1:
            return cls._make(map(aligned, pieces[0]))
        return cls._make(
            None if same[0] is None else np.concatenate(same)
            for same in zip(*pieces, strict=True)
        )

    def cut(self, keys: np.ndarray, bounds: np.ndarray) -> list[Entries]:
        """A piece for each block, by where `keys` fall among the `bounds`. Each keeps
        its entries' order.
        """
        n_blocks = len(bounds) - 1
        owners = np.repeat(
            np.arange(n_blocks, dtype=np.min_scalar_type(n_blocks)), np.diff(bounds)
        ).take(keys)
        # A radix sort, for so narrow a type.
        order = np.argsort(owners, kind="stable").astype(np.uint32)
        starts = np.searchsorted(
            owners.take(order), np.arange(n_blocks + 1, dtype=owners.dtype)
        )
        return [
            Entries._make(
                None if array is None else gather(array, order[start:end])
                for array in self
            )
            for start, end in pairwise(starts)
        ]

    def sorted(self, shape: tuple[int, int]) -> tuple[SparseRows, np.ndarray | None]:
        return sorted_rows(
            self.rows,
            self.columns,
            shape,
            values=self.values,
            weights=self.weights,
            times=self.times,
        )


def cut_by_column(
    entries: SparseRows, first_row: int, bounds: np.ndarray
) -> list[Entries]:
    loose = Entries(
        entries.rows() + np.int32(first_row),
        entries.indices,
        entries.values,
        entries.weights,
        entries.times,
    )
    return loose.cut(entries.indices, bounds)


def transposed_block(
    pieces: list[Entries], n_rows: int, first_column: int, end_column: int
) -> SparseRows:
    """One block of columns as rows. The pieces come in the order of the rows, so joined
    they are sorted already.
    """
    rows, columns, values, weights, times = Entries.joined(pieces)
    indptr = np.searchsorted(rows, np.arange(n_rows + 1, dtype=np.int32)).astype(
        np.int64
    )
    by_row = SparseRows(
        indptr,
        columns - np.int32(first_column),
        values,
        end_column - first_column,
        weights,
        times,
    )
    return by_row.transposed(n_jobs=1)
