"""Columns of side features in which each cell is a vector, such as an embedding."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

# A vector of floats as a file holds it, such as "[0.12, -1.5]" or "[0.12 -1.5]".
_AS_TEXT = re.compile(r"[\[({](?=.*\.)[-+\deE.,\s]+[\])}]", re.DOTALL)
_FLOATS = ("floating", "mixed-integer-float")


def vector_length(column: pd.Series) -> int:
    """The length of the column's vectors, or 0 if it has none.

    Lists of integers are no vectors but labels, such as the numbers of genres.
    """
    if column.dtype.kind != "O":
        return 0
    first = next((cell for cell in column if not _is_gap(cell)), None)
    if isinstance(first, str):
        return len(_as_vector(first)) if _AS_TEXT.fullmatch(first) else 0
    if not isinstance(first, list | tuple | np.ndarray):
        return 0
    return len(first) if pd.api.types.infer_dtype(first) in _FLOATS else 0


def with_vectors_spread(frame: pd.DataFrame, lengths: dict[Any, int]) -> pd.DataFrame:
    """The frame with a column for each element of these columns' vectors."""
    lengths = {name: length for name, length in lengths.items() if name in frame}
    if not lengths:
        return frame
    spread = [_spread(frame[name], length) for name, length in lengths.items()]
    return pd.concat([frame.drop(columns=list(lengths)), *spread], axis=1)


def _spread(column: pd.Series, length: int) -> pd.DataFrame:
    matrix = np.full((len(column), length), np.nan, np.float32)
    for row, (label, cell) in enumerate(column.items()):
        if _is_gap(cell):
            continue
        try:
            matrix[row] = _as_vector(cell).reshape(length)
        except ValueError:
            raise ValueError(
                f"the column {column.name!r} holds vectors of {length} numbers, but "
                f"not for {label!r}"
            ) from None
    names = [f"{column.name}[{k}]" for k in range(length)]
    return pd.DataFrame(matrix, column.index, names)


def _is_gap(cell: Any) -> bool:
    return not len(cell) if pd.api.types.is_list_like(cell) else pd.isna(cell)


def _as_vector(cell: Any) -> np.ndarray:
    if isinstance(cell, str):
        cell = cell[1:-1].replace(",", " ").split()
    return np.asarray(cell, np.float32)
