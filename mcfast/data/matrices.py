"""Matrices as users hand them over (arrays, masked arrays, SciPy sparse, wide frames), taken apart into entries."""

import sys
from typing import Any, NamedTuple

import numpy as np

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
    # Nobody holds a sparse matrix without having imported SciPy, and reading a file should not wait for that.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def as_float_matrix(matrix: Any) -> np.ndarray:
    """A dense array or a frame of numbers as a 2-D floating-point array, with NaN in the gaps."""
    if is_frame(matrix):
        frame = as_pandas(matrix)
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
            return np.column_stack([_column_numbers(column, name) for name, column in frame.items()])
        matrix = frame.to_numpy()
    array = np.asarray(matrix)
    if array.ndim != 2:
        raise ValueError(f"a matrix must have two dimensions; got {type(matrix).__name__} of shape {array.shape}")
    if np.ma.is_masked(matrix):
        array = np.where(matrix.mask, np.nan, array)
    if array.dtype.kind not in "biuf":
        return np.column_stack([_column_numbers(column, name) for name, column in enumerate(array.T)])
    array = array.astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)
    if (infinite := np.isinf(array)).any():
        row, column = np.argwhere(infinite)[0]
        raise RowError(row, f"the value in column {column} is infinite")
    return array


def _column_numbers(column: Any, name: Any) -> np.ndarray:
    try:
        return as_numbers(column, "value")
    except RowError as error:
        raise RowError(error.row, f"in column {name!r}, {error.problem}") from None


def _labelled_axis(labels: Any, name: str) -> tuple[IdIndex, np.ndarray]:
    index, positions = IdIndex.encode(labels)
    if (positions < 0).any():
        raise ValueError(f"{name} {positions.argmin()} (counting from 0) of the table has no label")
    if len(index) < len(positions):
        repeated = index.labels.tolist()[np.bincount(positions).argmax()]
        raise ValueError(f"the table has more than one {name} labelled {repeated!r}")
    return (IdIndex.positions(len(index)) if np.array_equal(index.labels, np.arange(len(index))) else index), positions


def _stored_cells(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if matrix.ndim != 2:
        raise ValueError(f"a matrix must have two dimensions; got shape {matrix.shape}")
    if matrix.format == "dia":  # SciPy's conversion would drop the zeros that this format stores
        numbered = type(matrix)((np.arange(1, matrix.data.size + 1).reshape(matrix.data.shape), matrix.offsets),
                                shape=matrix.shape).tocoo()  # fmt: skip
        return numbered.row, numbered.col, matrix.data.ravel()[numbered.data - 1]
    if hasattr(matrix, "indptr") and (np.diff(matrix.indptr) < 0).any():  # SciPy would write out of bounds
        raise ValueError("the sparse matrix is damaged: its indptr decreases")
    stored = matrix.tocoo(copy=False)
    return stored.row, stored.col, stored.data


def matrix_cells(matrix: Any) -> Cells:
    """The observed cells of a matrix. They may repeat or hold NaN where a sparse matrix stores them so."""
    if is_sparse(matrix):
        rows, columns, stored = _stored_cells(matrix)
        users, items = map(IdIndex.positions, matrix.shape)
        try:
            values = as_numbers(stored, "value")
        except RowError as error:
            raise RowError(rows[error.row], f"in column {columns[error.row]}, {error.problem}") from None
        return Cells(users, items, rows.astype(np.int32), columns.astype(np.int32), values)
    observed = SparseRows.from_dense(as_float_matrix(matrix))
    values = as_numbers(observed.values, "value")
    if not is_frame(matrix):
        users, items = map(IdIndex.positions, observed.shape)
        return Cells(users, items, observed.rows(), observed.indices, values)
    frame = as_pandas(matrix)
    (users, row_at), (items, column_at) = _labelled_axis(frame.index, "row"), _labelled_axis(frame.columns, "column")
    return Cells(users, items, row_at[observed.rows()], column_at[observed.indices], values)
