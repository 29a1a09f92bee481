"""`SparseRows`: observed entries in CSR layout, by position. This is all that solvers
and kernels see of the data.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import layout, sums, threads
from mcfast._kernels.padding import bits

if TYPE_CHECKING:
    import scipy.sparse

# Work over all entries goes in pieces of this size, so that its float64 temporaries
# stay in the cache.
CHUNK = 1 << 16
_ONES = np.empty(0)  # how the `sums` kernels are told that every entry is 1


def _bucket(
    keys: np.ndarray,
    n_keys: int,
    label_indptr: np.ndarray | None,
    payload: np.ndarray,
    n_jobs: int | None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    labels_out, payload_out = np.empty(len(keys), np.int32), np.empty_like(payload)
    n_threads = threads(n_jobs, 4 * len(keys))
    indptr = layout.bucket(
        keys,
        n_keys,
        label_indptr,
        bits(payload),
        labels_out,
        bits(payload_out),
        n_threads,
    )
    return indptr, labels_out, payload_out


def indptr_of(counts: np.ndarray) -> np.ndarray:
    """The row pointers of rows with these numbers of entries."""
    return np.concatenate([[0], np.cumsum(counts)], dtype=np.int64)


def sort_entries(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return (indptr, indices, order): the CSR layout, and each entry's place in the
    input (None if unmoved).
    """
    if layout.in_order(rows, columns):
        return (
            np.searchsorted(rows, np.arange(shape[0] + 1, dtype=np.int32)).astype(
                np.int64
            ),
            columns,
            None,
        )
    by_column, order, rows = _bucket(columns, shape[1], None, rows, -1)
    return _bucket(rows, shape[0], by_column, bits(order), -1)


def gather(source: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    """A copy of `source[order]`, for the order that `sort_entries` gave."""
    if order is None:
        return source.copy()
    out = np.empty(len(order), source.dtype)
    layout.gather(
        bits(np.require(source, requirements="A")),
        order,
        bits(out),
        threads(work=4 * len(order)),
    )
    return out


def compress(
    source: np.ndarray, keep: np.ndarray, n_jobs: int | None = None
) -> np.ndarray:
    """`source[keep]` for a boolean mask."""
    out = np.empty(np.count_nonzero(keep), source.dtype)
    layout.compress(
        bits(source), keep.view(np.uint8), bits(out), threads(n_jobs, len(keep))
    )
    return out


def standardize(
    values: np.ndarray,
    offset: float,
    unit: float,
    dtype: DTypeLike,
    n_jobs: int | None = None,
    overwrite: bool = False,
) -> np.ndarray:
    """(values - offset) / unit, worked out in float64 and stored as `dtype`.
    `overwrite` lets it reuse their memory.
    """
    out = (
        values if overwrite and values.dtype == dtype else np.empty(len(values), dtype)
    )
    sums.standardize(values, offset, 1 / unit, out, threads(n_jobs, len(out)))
    return out


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Entries sorted by row and then column, with no pair repeated. Treat the arrays as
    read-only.
    """

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    values: np.ndarray
    n_columns: int
    weights: np.ndarray | None = None
    times: np.ndarray | None = None  # float64; NaN where unknown
    types: np.ndarray | None = None  # uint32: see event_types.py

    @classmethod
    def from_entries(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        values: np.ndarray,
        shape: tuple[int, int],
    ) -> SparseRows:
        """From distinct (row, column) positions, in any order."""
        rows, columns = (
            np.ascontiguousarray(rows, np.int32),
            np.ascontiguousarray(columns, np.int32),
        )
        return sorted_rows(rows, columns, shape, values=values)[0]

    @classmethod
    def from_dense(cls, matrix: np.ndarray) -> SparseRows:
        """From a floating-point array in which NaN marks the gaps."""
        observed = ~np.isnan(matrix)
        indptr = indptr_of(np.count_nonzero(observed, axis=1))
        columns = np.broadcast_to(
            np.arange(matrix.shape[1], dtype=np.int32), matrix.shape
        )
        keep = observed.ravel()
        return cls(
            indptr,
            compress(columns.ravel(), keep),
            compress(matrix.ravel(), keep),
            matrix.shape[1],
        )

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def n_rows(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_columns

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of entries in each row."""
        return np.diff(self.indptr)

    @cached_property
    def column_counts(self) -> np.ndarray:
        return self.column_sums(None, n_jobs=1).astype(np.int64)

    def per_entry(self) -> dict[str, np.ndarray]:
        """The arrays that have an element for each entry, by name."""
        arrays = {
            "indices": self.indices,
            "values": self.values,
            "weights": self.weights,
            "times": self.times,
            "types": self.types,
        }
        return {name: array for name, array in arrays.items() if array is not None}

    def row_sums(
        self,
        entries: np.ndarray | None,
        vector: np.ndarray | None = None,
        n_jobs: int | None = -1,
    ) -> np.ndarray:
        """Each row's sum of entries[k] * vector[column of k], in float64. None stands
        for ones.
        """
        if entries is None and vector is None:
            return self.counts.astype(np.float64)
        vector = np.ones(self.n_columns) if vector is None else vector
        entries = _ONES if entries is None else entries
        return sums.row_sums(
            self.indptr, self.indices, entries, vector, threads(n_jobs, 2 * len(self))
        )

    def column_sums(
        self,
        entries: np.ndarray | None,
        vector: np.ndarray | None = None,
        n_jobs: int | None = -1,
    ) -> np.ndarray:
        """Each column's sum of entries[k] * vector[row of k], as in `row_sums`."""
        vector = np.ones(self.n_rows) if vector is None else vector
        entries = _ONES if entries is None else entries
        n_threads = threads(n_jobs, 2 * len(self))
        return sums.column_sums(
            self.indptr, self.indices, entries, vector, self.n_columns, n_threads
        )

    def weighted_values(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """Each value times its weight, worked out in `dtype`. With no weights, the
        values themselves.
        """
        return (
            self.values
            if self.weights is None
            else np.multiply(self.values, self.weights, dtype=dtype)
        )

    def rows(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.n_rows, dtype=np.int32), self.counts)

    def moments(self, n_jobs: int | None = None) -> tuple[float, float]:
        """The values' weighted mean and standard deviation, in float64 and safe from
        overflow.
        """
        unit = float(max(-self.values.min(), self.values.max())) or 1.0
        centre = float(self.values[0]) / unit
        weights = _ONES if self.weights is None else self.weights
        total, first, second = sums.moments(
            self.values, weights, centre, unit, threads(n_jobs, 2 * len(self))
        )
        shift = first / total
        return float(unit * (centre + shift)), float(
            unit * np.sqrt(max(second / total - shift**2, 0.0))
        )

    def standardized(
        self, offset: float, unit: float, dtype: DTypeLike, n_jobs: int | None = None
    ) -> SparseRows:
        """The same entries with (values - offset) / unit, and values and weights in
        `dtype`.
        """
        weights = (
            None if self.weights is None else self.weights.astype(dtype, copy=False)
        )
        return replace(
            self,
            values=standardize(self.values, offset, unit, dtype, n_jobs),
            weights=weights,
        )

    def with_values(self, values: np.ndarray) -> SparseRows:
        return replace(self, values=values)

    def transposed(self, n_jobs: int | None = -1) -> SparseRows:
        """The same entries by column, without their types."""

        def move(payload: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            return _bucket(self.indices, self.n_columns, self.indptr, payload, n_jobs)

        weights, times = (
            None if extra is None else move(extra)[2]
            for extra in (self.weights, self.times)
        )
        return SparseRows(*move(self.values), self.n_rows, weights, times)

    def select(self, keep: np.ndarray, n_jobs: int | None = None) -> SparseRows:
        """The entries marked in a boolean mask, in a matrix of the same shape."""
        indptr = layout.kept_indptr(
            self.indptr, keep.view(np.uint8), threads(n_jobs, len(self))
        )
        return self._rearranged(indptr, lambda array: compress(array, keep, n_jobs))

    def reordered(self, order: np.ndarray) -> SparseRows:
        """The entries in this order, which moves them only within their rows."""
        return self._rearranged(self.indptr, lambda array: array[order])

    def take_rows(self, rows: np.ndarray) -> SparseRows:
        """A matrix of these rows, in this order. Row -1 is an empty one."""
        counts = np.where(rows < 0, 0, self.indptr[rows + 1] - self.indptr[rows])
        indptr = indptr_of(counts)
        # Then a mask is quicker.
        if 8 * indptr[-1] > len(self) and rows[0] >= 0 and (rows[1:] > rows[:-1]).all():
            if len(rows) == self.n_rows:
                return self
            taken = np.zeros(self.n_rows, bool)
            taken[rows] = True
            keep = taken.repeat(self.counts)
            return self._rearranged(indptr, lambda array: compress(array, keep))
        entries = np.repeat(self.indptr[rows] - indptr[:-1], counts) + np.arange(
            indptr[-1]
        )
        return self._rearranged(indptr, lambda array: array[entries])

    def take_columns(self, columns: np.ndarray) -> SparseRows:
        """A matrix of these columns, which must ascend."""
        new_column = np.full(self.n_columns, -1, np.int32)
        new_column[columns] = np.arange(len(columns))
        indptr, places = layout.in_columns(self.indptr, self.indices, new_column)
        taken = self._rearranged(indptr, lambda array: gather(array, places))
        return replace(
            taken,
            indices=gather(new_column, bits(taken.indices)),
            n_columns=len(columns),
        )

    def used_columns(self) -> tuple[np.ndarray, SparseRows]:
        """Return the columns that hold an entry, and the entries renumbered to those.
        Column 0 always stays.

        Work on a few rows then costs what their entries do, however many columns there
        are.
        """
        used = np.union1d(self.indices, 0)
        return used, replace(
            self,
            indices=np.searchsorted(used, self.indices).astype(np.int32),
            n_columns=len(used),
        )

    def draw(
        self, share: float, seed: int, first_row: int = 0, n_jobs: int | None = None
    ) -> np.ndarray:
        """A mask that marks each entry with chance `share`, and depends only on the
        seed and the entry's place.
        """
        drawn = np.empty(len(self), np.uint8)
        layout.draw_entries(
            self.indptr,
            self.indices,
            first_row,
            share,
            seed,
            drawn,
            threads(n_jobs, 2 * len(self)),
        )
        return drawn.view(bool)

    def gathered(self) -> SparseRows:
        """The entries in this process's memory, where they already are unless a cluster
        holds them.
        """
        return self

    def to_scipy(self) -> scipy.sparse.csr_array:
        import scipy.sparse

        narrow = len(self) < 2**31  # SciPy widens the indices to match a 64-bit indptr
        indptr = self.indptr.astype(np.int32) if narrow else self.indptr
        return scipy.sparse.csr_array(
            (self.values, self.indices, indptr), shape=self.shape
        )

    def _rearranged(
        self, indptr: np.ndarray, move: Callable[[np.ndarray], np.ndarray]
    ) -> SparseRows:
        moved = {name: move(array) for name, array in self.per_entry().items()}
        return SparseRows(indptr, n_columns=self.n_columns, **moved)


def sorted_rows(
    rows: np.ndarray,
    columns: np.ndarray,
    shape: tuple[int, int],
    **per_entry: np.ndarray | None,
) -> tuple[SparseRows, np.ndarray | None]:
    """Return the entries in order, with any repeats, and each one's place in the input
    as `sort_entries` gives it. `per_entry` has the values, and any other such fields.
    """
    indptr, indices, order = sort_entries(rows, columns, shape)
    arrays = {
        name: gather(array, order)
        for name, array in per_entry.items()
        if array is not None
    }
    return SparseRows(indptr, indices, n_columns=shape[1], **arrays), order
