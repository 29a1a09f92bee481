"""A table's numbers taken out as one matrix, and its gaps filled in a copy of the same kind."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast._checks import check_memory
from mcfast.data.cells import as_pandas, holds_numbers, is_frame
from mcfast.data.matrices import as_float_matrix, is_sparse
from mcfast.data.ratings import Ratings


def _is_ranked(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def _takes_part(column: pd.Series) -> bool:
    return holds_numbers(column) or _is_ranked(column.dtype) or (column.dtype == object and bool(column.isna().all()))


class Table:
    """Columns of numbers and of ordered categories take part. Text, dates and the like pass through."""

    def __init__(self, source: Any, positions: Sequence[int] | None = None) -> None:
        """`positions` are the columns that take part, if that has been decided on another table."""
        self.source = source
        self.frame = as_pandas(source) if is_frame(source) else None
        if self.frame is None:
            self.matrix = _dense(source) if is_sparse(source) else as_float_matrix(source)
            self.positions: Sequence[int] = range(self.matrix.shape[1])
            self.names: Sequence[Hashable] = self.positions
            return
        if positions is None:
            plain = [isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in self.frame.dtypes]
            positions = [k for k, yes in enumerate(plain) if yes or _takes_part(self.frame.iloc[:, k])]
        numbers = self.frame if len(positions) == self.frame.shape[1] else self.frame.iloc[:, list(positions)]
        self.positions, self.names, self.matrix = (
            positions,
            numbers.columns,
            np.ascontiguousarray(as_float_matrix(numbers)),
        )

    def ranked_columns(self) -> dict[Hashable, list[Any]]:
        """The categories of each column that takes part by their ranks."""
        dtypes = [] if self.frame is None else self.frame.dtypes.items()
        return {
            name: dtype.categories.tolist()
            for name, dtype in dtypes
            if _is_ranked(dtype) and dtype.categories.dtype.kind not in "iuf"
        }

    def check_learnable(self) -> None:
        if self.matrix.size == 0:
            raise ValueError("the table has no rows" if not len(self.matrix) else "the table has no columns of numbers")
        if len(empty := np.flatnonzero(np.isnan(self.matrix).all(axis=0))):
            names = ", ".join(repr(self.names[k]) for k in empty[:10]) + ", ..." * (len(empty) > 10)
            raise ValueError(f"there are no values in column {names}, so nothing to fill it from: leave it out")

    def filled(self, gaps: np.ndarray) -> Any:
        """A copy of the source with these values in the matrix's gaps, row by row."""
        missing, matrix = np.isnan(self.matrix), self.matrix.copy()
        matrix[missing] = gaps
        if self.frame is None:
            return matrix
        if (
            len(self.positions) == self.frame.shape[1]
            and self.frame is self.source
            and (self.frame.dtypes == matrix.dtype).all()
        ):
            return pd.DataFrame(matrix, self.frame.index, self.frame.columns, copy=False).__finalize__(self.frame)
        columns = {
            self.positions[k]: _filled_column(self.frame.iloc[:, self.positions[k]], matrix[:, k], missing[:, k])
            for k in np.flatnonzero(missing.any(axis=0)).tolist()
        }
        if self.frame is not self.source:
            return _with_columns(nw.from_native(self.source, eager_only=True), columns).to_native()
        result = self.frame.copy()
        for position, column in columns.items():
            result.isetitem(position, column)
        return result


def _dense(matrix: Any) -> np.ndarray:
    check_memory(32 * np.prod(matrix.shape, dtype=float), f"a dense {matrix.shape[0]:,} x {matrix.shape[1]:,} table")
    entries, dense = Ratings.from_matrix(matrix).by_user, np.full(matrix.shape, np.nan)
    dense[entries.rows(), entries.indices] = entries.values
    return dense


def _filled_column(column: pd.Series, values: np.ndarray, missing: np.ndarray) -> Any:
    if _is_ranked(column.dtype):
        categories = column.dtype.categories
        levels = (
            categories.to_numpy(np.float64) if categories.dtype.kind in "iuf" else np.arange(1, len(categories) + 1)
        )
        return pd.Categorical.from_codes(np.abs(values[:, None] - levels).argmin(axis=1), dtype=column.dtype)
    if isinstance(column.dtype, pd.SparseDtype):  # it cannot be assigned to
        return pd.array(values, dtype=column.dtype)
    if column.dtype.kind in "iu":
        if np.abs(values).max() < 2**53:
            return pd.array(values, dtype="Float64")
        values = np.rint(values)  # as floats, the observed integers would change
    filled = column.array.copy()
    filled[missing] = pd.array(values[missing]).astype(column.dtype)
    return filled


def _with_columns(frame: nw.DataFrame[Any], columns: dict[int, Any]) -> nw.DataFrame[Any]:
    def series(name: str, column: Any) -> nw.Series[Any]:
        if isinstance(column, pd.Categorical) and frame.implementation.is_pyarrow():
            cells = pa.chunked_array([pa.array(column)]).cast(frame[name].to_native().type)
            return nw.from_native(cells, series_only=True).alias(name)
        if isinstance(column, pd.Categorical):  # each category, as the frame itself types it
            return frame[name].scatter(range(len(frame)), column.tolist())
        values = np.asarray(column, np.float64 if column.dtype.kind == "O" else None)  # decimals, and floats between
        return nw.new_series(name, values, backend=frame.implementation)

    return frame.with_columns(*(series(frame.columns[position], column) for position, column in columns.items()))
