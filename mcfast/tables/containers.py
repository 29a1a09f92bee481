"""A table taken out as a design matrix, and its gaps filled in a copy of the
same kind.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast._checks import check_memory
from mcfast.data.cells import as_pandas, is_frame
from mcfast.data.matrices import as_float_matrix, is_sparse
from mcfast.data.ratings import Ratings
from mcfast.tables.columns import (
    Column,
    describe,
    is_ranked,
    names_codes,
    share_dummies,
)
from mcfast.tables.design import Layout, likeliest_levels

_NUMBER, _EMPTY = Column("number", True), Column("empty")


class Table:
    """An array or a frame, with a `Column` for each of its columns and the design
    `matrix` that they make.
    """

    def __init__(
        self,
        source: Any,
        columns: list[Column] | None = None,
        codes: Collection[int] = (),
        least_rows: int = 2,
    ) -> None:
        """`columns` are given if they were decided on another table. Otherwise
        `describe` gets the other two.
        """
        self.source = source
        self.frame = as_pandas(source) if is_frame(source) else None
        if self.frame is None:
            self.array = (
                _dense(source) if is_sparse(source) else as_float_matrix(source)
            )
            self.shape, self.names = (
                self.array.shape,
                pd.RangeIndex(self.array.shape[1]),
            )
        else:
            self.shape, self.names = self.frame.shape, self.frame.columns
        self._set_columns(
            self._describe(codes, least_rows) if columns is None else columns
        )

    def _set_columns(self, columns: list[Column]) -> None:
        widths = np.array([column.width for column in columns], int)
        self.columns, self.starts = columns, np.cumsum(widths) - widths
        owners = np.repeat(np.arange(len(widths)), widths)
        dummies = np.array(
            [column.kind not in ("number", "rank", "date") for column in columns], bool
        )
        self.fills = np.array([column.fills for column in columns], bool)
        self.numeric = self.fills & np.array(
            [column.kind in ("number", "rank") for column in columns], bool
        )
        self.layout = Layout(owners, dummies[owners], self.fills[owners])
        self.matrix = self._design()

    def take_as_numbers(self, positions: set[int]) -> None:
        """Let these empty columns be filled after all."""
        self._set_columns(
            [
                _NUMBER if k in positions else column
                for k, column in enumerate(self.columns)
            ]
        )

    @cached_property
    def missing(self) -> np.ndarray:
        return (
            np.isnan(self.array)
            if self.frame is None
            else self.frame.isna().to_numpy(bool)
        )

    def _describe(self, codes: Collection[int], least_rows: int) -> list[Column]:
        empty = (self.missing.sum(axis=0) == self.shape[0]).tolist()
        columns = [_EMPTY if nothing else _NUMBER for nothing in empty]
        if self.frame is not None:
            for k, (name, dtype) in enumerate(self.frame.dtypes.items()):
                plain = isinstance(dtype, np.dtype) and dtype.kind == "f"
                if not plain or k in codes or names_codes(name):
                    columns[k] = describe(self.frame.iloc[:, k], k in codes, least_rows)
        share_dummies(columns)
        return columns

    def _design(self) -> np.ndarray:
        numbers = np.flatnonzero(self.numeric)
        if len(numbers) == self.shape[1]:
            return np.ascontiguousarray(
                self.array if self.frame is None else as_float_matrix(self.frame)
            )
        if self.frame is None:
            return self.array.take(numbers, axis=1)
        check_memory(
            32 * self.shape[0] * len(self.layout.owners),
            "this table, with its categories as dummies,",
        )
        matrix = np.empty((self.shape[0], len(self.layout.owners)))
        if len(numbers):
            matrix[:, self.starts[numbers]] = as_float_matrix(
                self.frame.iloc[:, numbers]
            )
        for k in np.flatnonzero(~self.numeric).tolist():
            if self.columns[k].width:
                matrix[:, self.block(k)] = self.columns[k].encode(self.frame.iloc[:, k])
        return matrix

    def block(self, position: int) -> slice:
        """A column's places in the design matrix."""
        return slice(
            self.starts[position], self.starts[position] + self.columns[position].width
        )

    def empty_columns(self) -> list[int]:
        return [k for k, column in enumerate(self.columns) if column.kind == "empty"]

    def listed(self, positions: Sequence[int]) -> str:
        names: list[Hashable] = self.names[list(positions[:10])].tolist()
        return ", ".join(map(repr, names)) + ", ..." * (len(positions) > 10)

    def check_learnable(self) -> None:
        if not self.shape[0]:
            raise ValueError("the table has no rows")
        if len(self.empty_columns()) == self.shape[1]:
            raise ValueError("the table has no values")
        if not self.fills.any():
            raise ValueError(
                "the table has no columns of numbers or categories, only ids, dates "
                "or free text"
            )

    def filled(self, values: np.ndarray, zeros: Sequence[int] = ()) -> Any:
        """A copy of the source with its gaps taken from this design matrix, or 0 in the
        columns `zeros`.
        """
        if self.frame is None:
            if self.fills.all() and values.dtype == self.array.dtype:
                return values
            result = self.array.copy()
            result[:, zeros] = np.nan_to_num(result[:, zeros])
            result[:, self.fills] = values
            return result
        if (
            self.numeric.all()
            and self.frame is self.source
            and (self.frame.dtypes == values.dtype).all()
        ):
            return pd.DataFrame(
                values, self.frame.index, self.frame.columns
            ).__finalize__(self.frame)
        gappy, columns = self.missing.sum(axis=0) > 0, {}
        for k in np.flatnonzero(gappy & self.fills).tolist():
            missing = self.missing[:, k]
            columns[k] = _filled_column(
                self.frame.iloc[:, k],
                self.columns[k],
                values[missing, self.block(k)],
                missing,
            )
        for k in zeros:
            if gappy[k] and self.frame.dtypes.iloc[k].kind in "iuf":
                columns[k] = self.frame.iloc[:, k].fillna(0).array
        if self.frame is not self.source:
            frame = nw.from_native(self.source, eager_only=True)
            replaced = (
                _like(frame[frame.columns[k]], column, self.missing[:, k])
                for k, column in columns.items()
            )
            return frame.with_columns(*replaced).to_native()
        result = self.frame.copy()
        for position, column in columns.items():
            # As a series, or pandas would infer a type for a column of objects.
            result.isetitem(
                position,
                pd.Series(column, result.index, self.frame.dtypes.iloc[position]),
            )
        return result

    def like_source(self, deviations: np.ndarray) -> Any:
        """Deviations of the design matrix in the source's shape: 0 for observed cells,
        NaN for gaps that have none.
        """
        values = np.where(self.missing, np.nan, 0.0).astype(
            self.matrix.dtype, copy=False
        )
        values[:, self.numeric] = deviations[:, self.starts[self.numeric]]
        if self.frame is None:
            return values
        if self.frame is self.source:
            return pd.DataFrame(values, self.frame.index, self.frame.columns)
        backend = nw.from_native(self.source, eager_only=True).implementation
        return nw.from_dict(
            dict(zip(self.names, values.T, strict=True)), backend=backend
        ).to_native()


def _dense(matrix: Any) -> np.ndarray:
    check_memory(
        32 * np.prod(matrix.shape, dtype=float),
        f"a dense {matrix.shape[0]:,} x {matrix.shape[1]:,} table",
    )
    entries, dense = Ratings.from_matrix(matrix).by_user, np.full(matrix.shape, np.nan)
    dense[entries.rows(), entries.indices] = entries.values
    return dense


def _filled_column(
    cells: pd.Series, column: Column, values: np.ndarray, missing: np.ndarray
) -> Any:
    """The cells, of the same type, with fills in their gaps. `values` are the gaps'
    rows of the design matrix.
    """
    if isinstance(cells.dtype, pd.SparseDtype):  # it cannot be assigned to
        return pd.array(
            _filled_column(cells.sparse.to_dense(), column, values, missing),
            dtype=cells.dtype,
        )
    fills: Any = values[:, 0] if column.width else None
    if column.kind == "category":
        codes = likeliest_levels(values, len(column.levels))
        fills = np.array(column.levels, object)[codes]
        if isinstance(cells.dtype, pd.CategoricalDtype) and len(
            new := set(fills) - set(cells.dtype.categories)
        ):
            raise ValueError(
                f"column {cells.name!r} lacks the category {new.pop()!r}, which it "
                "had in fit"
            )
    elif is_ranked(cells.dtype):
        categories = cells.dtype.categories
        ranks = (
            categories.to_numpy(np.float64)
            if categories.dtype.kind in "iuf"
            else 1 + np.arange(len(categories))
        )
        fills = categories[np.abs(fills[:, None] - ranks).argmin(axis=1)]
    elif cells.dtype.kind in "iu":
        limits = np.iinfo(cells.dtype.numpy_dtype)
        fills = (
            np.rint(fills)
            .clip(limits.min, np.nextafter(float(limits.max), 0) + 0.5)
            .astype(limits.dtype)
        )
    elif cells.dtype.kind != "f":
        fills = _like_objects(cells.dropna(), fills)
    else:
        floats = np.finfo(getattr(cells.dtype, "numpy_dtype", cells.dtype))
        fills = fills.clip(floats.min, floats.max).astype(floats.dtype)
    filled = cells.array.copy()
    filled[missing] = fills
    return filled


def _like_objects(seen: pd.Series, fills: np.ndarray) -> list[Any]:
    kind = pd.api.types.infer_dtype(seen.astype(object))
    if kind == "decimal":
        places = max(0, *(-value.as_tuple().exponent for value in seen))
        return [Decimal(f"{value:.{places}f}") for value in fills]
    return (
        [round(value) for value in fills.tolist()]
        if kind == "integer"
        else fills.tolist()
    )


def _like(series: nw.Series[Any], filled: Any, missing: np.ndarray) -> nw.Series[Any]:
    """The filled pandas column as a series of the same library and type as the one that
    it came from.
    """
    if series.implementation.is_pyarrow():
        cells = pa.chunked_array([pa.array(pd.Series(filled), from_pandas=True)]).cast(
            series.to_native().type
        )
        return nw.from_native(cells, series_only=True).alias(series.name)
    return series.scatter(
        np.flatnonzero(missing).tolist(), np.asarray(filled[missing], object).tolist()
    )
