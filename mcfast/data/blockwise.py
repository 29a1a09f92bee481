"""The interface through which solvers work on entries that may be spread over a
cluster.

A solver reaches entries through the methods of `SparseRows`, through NumPy's
element-wise functions and reductions, and through the functions here or marked
`@blockwise`. `mcfast.distributed` has stand-ins for `SparseRows` and for its arrays
that run each of these where the blocks of rows are, so the same solver fits both.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from mcfast._kernels import layout
from mcfast._kernels.padding import bits

P = ParamSpec("P")
T = TypeVar("T")


class Plan(NamedTuple):
    """How to run a function on each block. The fields are the arguments
    of `blockwise`.
    """

    combine: Callable[[list[Any]], Any] | None = None
    per_row: tuple[str, ...] = ()
    updates: str | None = None


class Sharded:
    """Entries, or an array with a value for each, that other processes hold."""

    def run(
        self, function: Callable[..., Any], arguments: dict[Any, Any], plan: Plan
    ) -> Any:
        raise NotImplementedError

    def look_up_in(self, table: np.ndarray) -> Any:
        raise NotImplementedError


def look_up(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`table[positions]`, with an int32 position for each entry."""
    if isinstance(positions, Sharded):
        return positions.look_up_in(table)
    found = np.empty(len(positions), table.dtype)
    layout.gather(bits(table), bits(positions), bits(found), 1)
    return found


def blockwise(
    combine: Callable[[list[Any]], Any] | None = None,
    *,
    per_row: tuple[str, ...] = (),
    updates: str | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a function of entries that can be called on each block of rows alone. In one
    process this changes nothing.

    combine : joins the blocks' results, as `sum` or `np.concatenate` do. Without it
        the result must be entries, or an array with a value for each, and stays with
        its block.
    per_row : the arguments that have a row for each row of the entries, of which a
        block gets its share. A dataclass of such arrays will do, and a scalar passes as
        it is.
    updates : the one among those whose arrays the function changes in place.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            for argument in args:
                if isinstance(argument, Sharded):
                    bound = inspect.signature(function).bind(*args, **kwargs)
                    bound.apply_defaults()
                    return argument.run(
                        call, bound.arguments, Plan(combine, per_row, updates)
                    )
            return function(*args, **kwargs)

        return call

    return decorate
