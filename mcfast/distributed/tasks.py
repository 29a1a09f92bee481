"""What a worker does to one block for the stand-ins in `sharded`, where no method of
`SparseRows` does just that.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mcfast.data.sparse import SparseRows


def nanmin(array: np.ndarray) -> float:
    return np.fmin.reduce(array, initial=np.nan)


def nanmax(array: np.ndarray) -> float:
    return np.fmax.reduce(array, initial=np.nan)


def outline(
    block: SparseRows | np.ndarray,
) -> tuple[Any, dict[str | None, np.dtype], int]:
    """Return (the rows' lengths, each array's type by name, the number of columns). A
    lone array's name is None.
    """
    if isinstance(block, np.ndarray):
        return len(block), {None: block.dtype}, 0
    return (
        block.counts,
        {name: array.dtype for name, array in block.per_entry().items()},
        block.n_columns,
    )


def block_moments(entries: SparseRows) -> np.ndarray:
    """A row of (total weight, mean, standard deviation), or no row for a block of no
    weight.
    """
    total = (
        len(entries)
        if entries.weights is None
        else entries.weights.sum(dtype=np.float64)
    )
    return np.array([[total, *entries.moments()]]) if total else np.empty((0, 3))


def into_copy(
    ufunc: np.ufunc, out: np.ndarray, *args: Any, **kwargs: Any
) -> np.ndarray:
    return ufunc(*args, out=out.copy(), **kwargs)


def rows_from(entries: SparseRows, first_row: int) -> np.ndarray:
    return entries.rows() + np.int32(first_row)
