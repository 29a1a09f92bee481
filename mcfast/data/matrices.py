"""Matrices as users hand them over (arrays, masked arrays, SciPy sparse, wide frames),
taken apart into entries.
"""

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcfast.data.cells import as_numbers, as_pandas, is_frame
from mcfast.data.ids import IdIndex
from mcfast.data.sparse import SparseRows
from mcfast.errors import RowError


class Cells(NamedTuple):
    users: IdIndex
    items: IdIndex
    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray


def is_sparse(data: Any) -> bool:
    # Nobody holds a sparse matrix without having imported SciPy, and reading a file
    # should not wait for that.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def as_float_matrix(matrix: Any) -> np.ndarray:
    """A dense array or a frame of numbers as a 2-D floating-point array, with NaN in
    the gaps.
    """
    if is_frame(matrix):
        frame = as_pandas(matrix)
        if not all(
            isinstance(dtype, np.dtype) and dtype.kind in "iuf"
            for dtype in frame.dtypes
        ):
            return _from_columns(frame.items())
        matrix = frame.to_numpy()
    array = np.asarray(matrix)
    if array.ndim != 2:
        raise ValueError(
            f"a matrix must have two dimensions; got {type(matrix).__name__} of shape "
            f"{array.shape}"
        )
    if np.ma.is_masked(matrix):
        array = np.where(
            matrix.mask,
            np.nan,
            array if array.dtype.kind in "biuf" else array.astype(object),
        )
    if array.dtype.kind not in "biuf":
        return _from_columns(enumerate(array.T))
    array = array.astype(
        np.float32 if array.dtype == np.float32 else np.float64, copy=False
    )
    if (infinite := np.isinf(array)).any():
        row, column = np.argwhere(infinite)[0]
        raise RowError(row, f"the value in column {column} is infinite")
    return array


def _from_columns(columns: Iterable[tuple[Any, Any]]) -> np.ndarray:
    numbers = []
    for name, column in columns:
        try:
            numbers.append(as_numbers(column, "value"))
        except RowError as error:
            raise RowError(error.row, f"in column {name!r}, {error.problem}") from None
        except (TypeError, ValueError) as error:
            raise type(error)(f"in column {name!r}, {error}") from None
    # Values that fill the gaps may need more digits than these.
    return np.stack(numbers, axis=1, dtype=np.float64)


def _labelled_axis(labels: Any, name: str) -> tuple[IdIndex, np.ndarray]:
    index, positions = IdIndex.encode(labels)
    if (positions < 0).any():
        raise ValueError(
            f"{name} {positions.argmin()} (counting from 0) of the table has no label"
        )
    if len(index) < len(positions):
        repeated = index.labels.tolist()[np.bincount(positions).argmax()]
        raise ValueError(f"the table has more than one {name} labelled {repeated!r}")
    return (
        IdIndex.positions(len(index))
        if np.array_equal(index.labels, np.arange(len(index)))
        else index
    ), positions


def _stored_cells(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if matrix.ndim != 2:
        raise ValueError(f"a matrix must have two dimensions; got shape {matrix.shape}")
    # SciPy's conversion would drop the zeros that this format stores.
    if matrix.format == "dia":
        numbered = type(matrix)(
            (
                np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape),
                matrix.offsets,
            ),
            shape=matrix.shape,
        ).tocoo()
        return numbered.row, numbered.col, matrix.data.ravel()[numbered.data - 1]
    # SciPy would write out of bounds.
    if hasattr(matrix, "indptr") and (np.diff(matrix.indptr) < 0).any():
        raise ValueError("the sparse matrix is damaged: its indptr decreases")
    stored = matrix.tocoo(copy=False)
    return stored.row, stored.col, stored.data


def _observed(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (rows, columns, values) of the observed cells, by their places in
    the matrix.
    """
    if is_sparse(matrix):
        return _stored_cells(matrix)
    entries = SparseRows.from_dense(as_float_matrix(matrix))
    return entries.rows(), entries.indices, entries.values


def matrix_cells(matrix: Any) -> Cells:
    """The observed cells of a matrix. They may repeat or hold NaN where a sparse matrix
    stores them so.
    """
    matrix = as_pandas(matrix) if is_frame(matrix) else matrix
    rows, columns, stored = _observed(matrix)
    try:
        values = as_numbers(stored, "value")
    except RowError as error:
        raise cell_error(matrix, error) from None
    if not is_frame(matrix):
        users, items = map(IdIndex.positions, np.shape(matrix))
        shared = is_sparse(matrix)  # its arrays are the caller's
        return Cells(
            users,
            items,
            rows.astype(np.int32, copy=False),
            columns.astype(np.int32, copy=shared),
            values,
        )
    (users, row_at), (items, column_at) = (
        _labelled_axis(matrix.index, "row"),
        _labelled_axis(matrix.columns, "column"),
    )
    return Cells(users, items, row_at[rows], column_at[columns], values)


def cell_weights(matrix: Any, weight: Any) -> np.ndarray:
    """The weight of each of `matrix_cells`. Two pandas frames are matched by their
    labels, and others by place.
    """
    if np.shape(weight) != np.shape(matrix):
        raise ValueError(
            f"weight must have the matrix's shape {np.shape(matrix)}; got "
            f"{np.shape(weight)}"
        )
    if isinstance(matrix, pd.DataFrame) and isinstance(weight, pd.DataFrame):
        weight = weight.reindex_like(matrix)
    rows, columns, _ = _observed(matrix)
    return np.ravel(
        (weight.tocsr() if is_sparse(weight) else as_float_matrix(weight))[
            rows, columns
        ]
    )


def cell_error(matrix: Any, error: RowError) -> RowError:
    """Restate an error about one of `matrix_cells` with that cell's row and column."""
    rows, columns, _ = _observed(matrix)
    column = int(columns[error.row])
    name = as_pandas(matrix).columns.tolist()[column] if is_frame(matrix) else column
    return RowError(rows[error.row], f"in column {name!r}, {error.problem}")
