"""Stand-ins for `SparseRows` and its arrays, whose entries stay on the workers. See
`mcfast.data.blockwise`.

The client holds whatever has one element for each row or column. Anything else that
would bring the entries to it is an error, so a solver cannot gather them by accident.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import getitem
from types import SimpleNamespace
from typing import Any

import numpy as np
from distributed import Future
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from mcfast.data.blockwise import Plan, Sharded, look_up
from mcfast.data.sparse import SparseRows, indptr_of, standardize
from mcfast.distributed import tasks
from mcfast.distributed.blocks import Blocks, Held, HeldRows
from mcfast.distributed.exchange import cut_by_column, transposed_block
from mcfast.distributed.serialisation import row_arrays, some_rows

_ELEMENTWISE = {
    np.ones_like,
    np.zeros_like,
    np.where,
    np.nan_to_num,
    np.clip,
    np.astype,
}
# For each reduction, how the blocks' results combine.
_REDUCTIONS: dict[Any, Any] = {
    np.sum: sum,
    np.count_nonzero: sum,
    np.einsum: sum,
    np.any: any,
    np.all: all,
}
_REDUCTIONS |= {
    np.min: np.min,
    np.max: np.max,
    np.nanmin: np.nanmin,
    np.nanmax: np.nanmax,
}
# NumPy's own would warn or raise on a block that holds no number.
_ON_A_BLOCK = {np.nanmin: tasks.nanmin, np.nanmax: tasks.nanmax}


class _OnBlocks(Sharded):
    blocks: Blocks

    def held(self) -> Held | HeldRows:
        raise NotImplementedError

    def run(
        self, function: Callable[..., Any], arguments: dict[Any, Any], plan: Plan
    ) -> Any:
        spans, workers = self.blocks.spans, self.blocks.workers
        each = {
            name: [some_rows(arguments[name], *span) for span in spans]
            for name in plan.per_row
        }
        futures = self._start(function, arguments, each, plan.updates)
        if plan.combine is None:
            return sharded(self.blocks, futures)
        results = workers.gather(futures)
        if plan.updates is not None:
            for share, (_, arrays) in zip(each[plan.updates], results, strict=True):
                for name, array in row_arrays(share).items():
                    array[:] = arrays[name]
            results = [result for result, _ in results]
        return plan.combine(results)

    def _start(
        self,
        function: Callable[..., Any],
        arguments: dict[Any, Any],
        each: Any = None,
        updates: str | None = None,
    ) -> list[Future]:
        common = {
            name: argument.held() if isinstance(argument, _OnBlocks) else argument
            for name, argument in arguments.items()
            if name not in (each or ())
        }
        return self.blocks.start(function, common, each, updates)

    def _call(
        self,
        function: Callable[..., Any],
        *args: Any,
        combine: Any = None,
        **kwargs: Any,
    ) -> Any:
        return self.run(function, dict(enumerate(args)) | kwargs, Plan(combine))


class ShardedArray(_OnBlocks, NDArrayOperatorsMixin):
    """One value for each entry. NumPy's element-wise functions give another such array;
    reductions give numbers.
    """

    def __init__(
        self, blocks: Blocks, source: Held, lengths: Sequence[int], dtype: np.dtype
    ) -> None:
        self.blocks, self.source, self.lengths, self.dtype = (
            blocks,
            source,
            lengths,
            dtype,
        )
        self.flags = SimpleNamespace(writeable=False)

    def held(self) -> Held:
        return self.source

    def __len__(self) -> int:
        return sum(self.lengths)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError(
            "these entries are spread over a cluster: only a function marked "
            "@blockwise may read them"
        )

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **kwargs: Any
    ) -> Any:  # type: ignore[override]
        if method != "__call__":
            return NotImplemented
        if out is None:
            return self._call(ufunc, *args, **kwargs)
        # A task's result never changes, so `out` comes to stand for a new one.
        out[0].source = self._call(
            tasks.into_copy, ufunc, out[0], *args, **kwargs
        ).source
        return out[0]

    def __array_function__(
        self, function: Any, types: Any, args: Any, kwargs: Any
    ) -> Any:
        if function not in _ELEMENTWISE and function not in _REDUCTIONS:
            return NotImplemented
        return self._call(
            _ON_A_BLOCK.get(function, function),
            *args,
            combine=_REDUCTIONS.get(function),
            **kwargs,
        )

    def __getitem__(self, mask: ShardedArray) -> Any:
        """A mask selects on the workers. Any other key is refused, as reading the array
        is.
        """
        return (
            self._call(getitem, self, mask)
            if isinstance(mask, ShardedArray)
            else self.__array__()
        )

    def astype(self, dtype: DTypeLike, copy: bool = True) -> ShardedArray:
        if np.dtype(dtype) == self.dtype:
            return ShardedArray(self.blocks, self.source, self.lengths, self.dtype)
        return self._call(np.astype, self, dtype)

    def look_up_in(self, table: np.ndarray) -> ShardedArray:
        return self._call(look_up, table, self)

    def any(self) -> bool:
        return bool(np.any(self))

    def all(self) -> bool:
        return bool(np.all(self))

    def min(self, initial: float) -> Any:
        return np.min(self, initial=initial)


@dataclass(frozen=True, eq=False)
class ShardedRows(_OnBlocks, SparseRows):
    """`indptr` is here, and the other arrays are `ShardedArray`s."""

    blocks: Blocks = field(kw_only=True)
    block_indptr: Held = field(kw_only=True)

    def held(self) -> HeldRows:
        arrays: dict[str, Any] = self.per_entry()
        return HeldRows(
            {name: array.held() for name, array in arrays.items()}
            | {"indptr": self.block_indptr},
            self.n_columns,
        )

    def row_sums(
        self, entries: Any, vector: np.ndarray | None = None, n_jobs: int | None = -1
    ) -> np.ndarray:
        if entries is None and vector is None:
            return super().row_sums(None)
        return self._call(
            SparseRows.row_sums, self, entries, vector, 1, combine=np.concatenate
        )

    def column_sums(
        self, entries: Any, vector: np.ndarray | None = None, n_jobs: int | None = -1
    ) -> np.ndarray:
        shares = [some_rows(vector, *span) for span in self.blocks.spans]
        futures = self._start(
            SparseRows.column_sums, {0: self, 1: entries, 3: 1}, {2: shares}
        )
        return self.blocks.workers.reduce(sum, futures)

    def rows(self) -> Any:
        return sharded(
            self.blocks,
            self._start(tasks.rows_from, {0: self}, {1: self.blocks.bounds[:-1]}),
        )

    def moments(self, n_jobs: int | None = None) -> tuple[float, float]:
        totals, means, deviations = self._call(
            tasks.block_moments, self, combine=np.concatenate
        ).T
        shares, unit = (
            totals / totals.sum(),
            max(np.abs(means).max(), deviations.max()) or 1.0,
        )
        shifts = means / unit - means[0] / unit  # exactly zero for constant values
        shift = shares @ shifts
        variance = shares @ ((deviations / unit) ** 2 + (shifts - shift) ** 2)
        return float(means[0] + unit * shift), float(unit * np.sqrt(variance))

    def standardized(
        self, offset: float, unit: float, dtype: DTypeLike, n_jobs: int | None = None
    ) -> ShardedRows:
        values = self._call(standardize, self.values, offset, unit, dtype)
        return replace(
            self,
            values=values,
            weights=None if self.weights is None else self.weights.astype(dtype),
        )

    def select(self, keep: Any, n_jobs: int | None = None) -> ShardedRows:
        return self._call(SparseRows.select, self, keep)

    def draw(
        self, share: float, seed: int, first_row: int = 0, n_jobs: int | None = None
    ) -> Any:
        first_rows = [first_row + start for start, _ in self.blocks.spans]
        return sharded(
            self.blocks,
            self._start(SparseRows.draw, {0: self, 1: share, 2: seed}, {3: first_rows}),
        )

    def transposed(self, n_jobs: int | None = -1) -> ShardedRows:
        workers = self.blocks.workers
        blocks = Blocks.balanced(workers, self.column_counts)
        cuts = self._start(
            cut_by_column, {0: self, 2: blocks.bounds}, {1: self.blocks.bounds[:-1]}
        )
        futures = [
            workers.submit(k, transposed_block, pieces, self.n_rows, *blocks.spans[k])
            for k, pieces in enumerate(workers.exchange(cuts, len(blocks)))
        ]
        del cuts  # or the workers would keep them until the end of the exchange
        return sharded(blocks, futures)

    def gathered(self) -> SparseRows:
        """For a sample, such as the held-out entries."""
        return self.take_rows(np.arange(self.n_rows))

    def take_rows(self, rows: np.ndarray) -> SparseRows:
        """A few rows, which come here."""
        wanted, places = np.unique(rows, return_inverse=True)
        shares = [
            wanted[slice(*np.searchsorted(wanted, span))] - span[0]
            for span in self.blocks.spans
        ]
        pieces = self.blocks.workers.gather(
            self._start(SparseRows.take_rows, {0: self}, {1: shares})
        )
        arrays = {
            name: np.concatenate([getattr(piece, name) for piece in pieces])
            for name in self.per_entry()
        }
        indptr = indptr_of(np.concatenate([piece.counts for piece in pieces]))
        return SparseRows(indptr, n_columns=self.n_columns, **arrays).take_rows(places)


def sharded(blocks: Blocks, futures: list[Future]) -> Any:
    """Wait for each block's entries or array, and return the stand-in for them all."""
    counts, dtypes, n_columns = zip(
        *blocks.workers.ask(tasks.outline, futures), strict=True
    )
    lengths = [int(np.sum(count)) for count in counts]

    def array(name: str | None) -> ShardedArray:
        found = {each[name] for each in dtypes}
        whole = ShardedArray(
            blocks,
            Held(futures, name),
            lengths,
            functools.reduce(np.promote_types, found),
        )
        # Merging repeats widens the values, but only in the blocks that have any.
        return whole if len(found) == 1 else np.astype(whole, whole.dtype)  # type: ignore[call-overload]

    if None in dtypes[0]:
        return array(None)
    arrays: dict[str, Any] = {name: array(name) for name in dtypes[0]}
    indptr, held = indptr_of(np.concatenate(counts)), Held(futures, "indptr")
    return ShardedRows(
        indptr, n_columns=n_columns[0], blocks=blocks, block_indptr=held, **arrays
    )
