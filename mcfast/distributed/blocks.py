"""`Blocks`: runs of consecutive rows, each held by a worker, and one function call on
every one of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from distributed import Future

from mcfast.data.sparse import SparseRows
from mcfast.distributed.serialisation import Shared, aligned, pack, row_arrays, unpack
from mcfast.distributed.workers import Workers

# Up to this size, an argument is cheaper to repeat in every task than to pass from
# worker to worker.
_INLINE_BYTES = 1 << 18
# Small blocks keep temporaries small, but an exchange takes a task for each pair of
# blocks.
_ENTRIES_A_BLOCK, _MANY_BLOCKS = 5_000_000, 256


@sizeof.register(SparseRows)
def _size_of_entries(entries: SparseRows) -> int:
    """Dask places and spills data by its size."""
    return entries.indptr.nbytes + sum(
        array.nbytes for array in entries.per_entry().values()
    )


class Held(NamedTuple):
    """An array on the workers: for each block, a future's value or one field of it."""

    futures: Sequence[Future]
    field: str | None = None


class HeldRows(NamedTuple):
    """What makes each block's `SparseRows`."""

    arrays: dict[str, Held]
    n_columns: int


@dataclass(frozen=True, eq=False)
class Blocks:
    workers: Workers
    bounds: np.ndarray  # block k is the rows from bounds[k] up to bounds[k + 1]

    @classmethod
    def balanced(cls, workers: Workers, counts: np.ndarray) -> Blocks:
        """Blocks of about equal work for rows with these numbers of entries, the same
        number for every thread.
        """
        n_seats = len(workers.seats)
        rounds = max(
            1,
            min(
                math.ceil(counts.sum() / (n_seats * _ENTRIES_A_BLOCK)),
                _MANY_BLOCKS // n_seats,
            ),
        )
        work = np.cumsum(counts + 1)
        inner = np.searchsorted(
            work, np.arange(1, rounds * n_seats) * (work[-1] / (rounds * n_seats))
        )
        return cls(workers, np.unique(np.concatenate([[0], inner, [len(counts)]])))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self.bounds.tolist()))

    def start(
        self,
        function: Callable[..., Any],
        common: dict[Any, Any],
        each: dict[Any, Sequence[Any]] | None = None,
        updates: str | None = None,
    ) -> list[Future]:
        """Call `function` on every block, with arguments by position or name: `common`
        ones, and a list of `each`.

        A `Held` or `HeldRows` arrives as the block's share. With `updates`, that
        argument's arrays are returned too.
        """
        sources: dict[int, Sequence[Future]] = {}

        def address(held: Held) -> tuple[int, str | None]:
            sources.setdefault(id(held.futures), held.futures)
            return list(sources).index(id(held.futures)), held.field

        arrays = {
            name: address(it) for name, it in common.items() if isinstance(it, Held)
        }
        rows = {
            name: (
                {field: address(held) for field, held in it.arrays.items()},
                it.n_columns,
            )
            for name, it in common.items()
            if isinstance(it, HeldRows)
        }
        plain = {
            name: it
            for name, it in common.items()
            if name not in arrays and name not in rows
        }
        shared: Any = pack(
            {"call": _Call(function, arrays, rows, updates), "plain": plain}
        )
        if shared.nbytes > _INLINE_BYTES:
            shared = self.workers.submit(None, Shared.open, shared, name="share")
        return [
            self.workers.submit(
                k,
                _call_on_block,
                shared,
                pack({name: shares[k] for name, shares in (each or {}).items()}),
                *(futures[k] for futures in sources.values()),
                name=function.__name__,
            )
            for k in range(len(self))
        ]


class _Call(NamedTuple):
    function: Callable[..., Any]
    arrays: dict[Any, tuple[int, str | None]]
    rows: dict[Any, tuple[dict[str, tuple[int, str | None]], int]]
    updates: str | None


def _call_on_block(shared: Shared | np.ndarray, own: np.ndarray, *sources: Any) -> Any:
    def find(source: int, field: str | None) -> np.ndarray:
        return aligned(
            sources[source] if field is None else getattr(sources[source], field)
        )

    common = shared.value if isinstance(shared, Shared) else unpack(shared)
    call: _Call = common["call"]
    arguments = (
        common["plain"]
        | unpack(own)
        | {name: find(*at) for name, at in call.arrays.items()}
    )
    for name, (arrays, n_columns) in call.rows.items():
        arguments[name] = SparseRows(
            n_columns=n_columns, **{field: find(*at) for field, at in arrays.items()}
        )
    if "n_jobs" in arguments:
        arguments["n_jobs"] = 1  # Dask gives each of its threads a block
    positional = [
        arguments.pop(k)
        for k in sorted(name for name in arguments if isinstance(name, int))
    ]
    result = call.function(*positional, **arguments)
    return (
        result
        if call.updates is None
        else (result, row_arrays(arguments[call.updates]))
    )
