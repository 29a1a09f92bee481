"""Columns of side features in which each cell is a vector, such as an embedding."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

# So many of its first values tell whether a column holds vectors.
_FIRST_CELLS = 20
# Fewer numbers in a text are more likely a date, a range or a list of sizes.
_LEAST_BARE_LENGTH = 4
# What stands between the numbers of a vector in a file: "[0.1, 2]", "0.1 2", or NumPy's
# "[np.float32(0.1), np.float32(2)]".
_PUNCTUATION = re.compile(r"np\.\w+|[][(){},;]")


def vector_length(column: pd.Series) -> int:
    """The length of the column's vectors, or 0 if most of its first cells are none.

    Lists of integers are no vectors but labels, such as the numbers of genres.
    """
    if column.dtype.kind != "O":
        return 0
    cells = list(islice((cell for cell in column if not _is_gap(cell)), _FIRST_CELLS))
    vectors = [vector for vector in map(_as_vector, cells) if vector is not None]
    if 2 * len(vectors) <= len(cells) or not any((it % 1).any() for it in vectors):
        return 0
    if any(isinstance(cell, str) and "..." in cell for cell in cells):
        raise ValueError(
            f"the vectors in the column {column.name!r} were cut short by NumPy when "
            "they were written as text: save them as lists, or in a Parquet file"
        )
    length = len(vectors[0])
    is_bare = isinstance(cells[0], str) and cells[0].lstrip()[0] not in "[({"
    return 0 if is_bare and length < _LEAST_BARE_LENGTH else length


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
        vector = _as_vector(cell)
        if vector is None or len(vector) != length:
            raise ValueError(
                f"the column {column.name!r} holds vectors of {length} numbers, but "
                f"not for {label!r}"
            )
        matrix[row] = vector
    names = [f"{column.name}[{k}]" for k in range(length)]
    return pd.DataFrame(matrix, column.index, names)


def _is_gap(cell: Any) -> bool:
    return not len(cell) if hasattr(cell, "__len__") else pd.isna(cell)


def _as_vector(cell: Any) -> np.ndarray | None:
    if isinstance(cell, str):
        cell = _PUNCTUATION.sub(" ", cell.replace("...", "")).split()
    if isinstance(cell, list | tuple | np.ndarray) and len(cell):
        with suppress(ValueError, TypeError):
            return np.asarray(cell, np.float32).ravel()
    return None
