"""Arguments on their way to the workers, and the arrays of rows inside them."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

import cloudpickle
import numpy as np

from mcfast._kernels.padding import LINE_BYTES
from mcfast.linalg.products import as_padded
from mcfast.scoring.factors import Factors


def pack(value: Any) -> np.ndarray:
    """A snapshot as plain bytes, which the solver's next step cannot change and the
    scheduler need not open.
    """
    return np.frombuffer(cloudpickle.dumps(value, protocol=5), np.uint8)


def unpack(payload: np.ndarray) -> Any:
    """A copy of the value that is the caller's own."""
    return aligned(pickle.loads(payload.data))


class Shared:
    """A value that many tasks read. Each worker unpacks it once."""

    def __init__(self, value: Any, n_bytes: int) -> None:
        self.value, self.n_bytes = aligned(value), n_bytes

    @staticmethod
    def open(payload: np.ndarray) -> Shared:
        return Shared(pickle.loads(payload.data), payload.nbytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.value, self.n_bytes)

    def __sizeof__(self) -> int:
        return self.n_bytes


def row_arrays(rows: Any) -> dict[str, np.ndarray]:
    """The arrays of a dataclass, such as `Factors`, that hold a row for each id."""
    if isinstance(rows, Factors):  # only these change on the workers
        return {"rows": rows.rows, "biases": rows.biases}
    return {
        name: field
        for name, field in vars(rows).items()
        if isinstance(field, np.ndarray)
    }


def some_rows(rows: Any, start: int, end: int) -> Any:
    """A view of these rows of an array or a dataclass. A scalar stands for
    every row.
    """
    if isinstance(rows, Factors):
        return Factors(
            rows.rows[start:end], rows.biases[start:end], rows.unknown, rows.rank
        )
    return _with_arrays(rows, lambda array: array[start:end])


def _with_arrays(value: Any, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        return change(value)
    if isinstance(value, dict):
        return {name: _with_arrays(inner, change) for name, inner in value.items()}
    # Factors look after their own alignment.
    if is_dataclass(value) and not isinstance(value, Factors | type):
        value = copy.copy(value)
        vars(value).update(
            {name: change(array) for name, array in row_arrays(value).items()}
        )
    return value


def aligned(value: Any) -> Any:
    """Arrays must start at a multiple of their item size, and padded rows on a cache
    line. Transport keeps neither.
    """

    def align(array: np.ndarray) -> np.ndarray:
        is_padded = (
            array.ndim == 2
            and array.size
            and array.shape[1] * array.itemsize % LINE_BYTES == 0
        )
        return (
            as_padded(array, array.dtype)
            if is_padded and array.dtype.kind == "f"
            else np.require(array, None, "A")
        )

    return _with_arrays(value, align)
