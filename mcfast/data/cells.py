"""Columns as users hand them over (lists, arrays, any library's series), turned into
checked NumPy arrays.
"""

from collections.abc import Hashable, Iterable, Mapping, Set
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast.errors import RowError

Column = Any  # a NumPy array or a pandas extension array

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
# Narwhals is slow to rule these out.
_PLAIN = {type(None), int, str, list, tuple, set, dict, np.ndarray}


def is_frame(data: Any) -> bool:
    if type(data) in _PLAIN:
        return False
    return isinstance(data, pd.DataFrame) or nw.dependencies.is_into_dataframe(data)


def as_pandas(frame: Any) -> pd.DataFrame:
    """Any eager data frame as a pandas one."""
    if isinstance(frame, pd.DataFrame):
        return frame
    other = nw.from_native(frame, eager_only=True)
    return pd.DataFrame(
        {name: _from_narwhals(other[name]) for name in other.columns}, copy=False
    )


def _from_narwhals(series: nw.Series[Any]) -> Column:
    if series.dtype == nw.Categorical and series.implementation.is_pyarrow():
        # narwhals' own conversion puts a category in the place of null.
        return series.to_native().to_pandas().array
    if nw.is_ordered_categorical(series):
        return series.to_pandas().array
    # NumPy would make an object of each cell.
    if series.dtype in (nw.String, nw.Categorical):
        return series.cast(nw.String).to_arrow().to_pandas().values
    # As floats, large ids would lose digits.
    if series.dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(
            series.fill_null(0).to_numpy(), series.is_null().to_numpy()
        )
    if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone:
        return series.to_arrow().to_pandas().array  # NumPy would drop the zone
    return series.to_numpy()


def as_column(data: Any, name: str) -> Column:
    """One-dimensional data, without a copy where possible. A single value becomes a
    column of one.
    """
    if isinstance(data, pd.MultiIndex):
        data = data.to_flat_index()
    elif isinstance(data, pa.Array):
        data = pa.chunked_array([data])  # the form that narwhals knows
    if isinstance(data, pd.Series | pd.Index):
        data = data.to_numpy() if isinstance(data.dtype, np.dtype) else data.array
    elif isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), None, data.data.astype(object))  # type: ignore[call-overload]
    elif not isinstance(data, np.ndarray | pd.api.extensions.ExtensionArray):
        if type(data) not in _PLAIN and nw.dependencies.is_into_series(data):
            data = _from_narwhals(nw.from_native(data, series_only=True))
        elif hasattr(data, "__array__"):
            data = np.asarray(data)
        else:
            data = _from_elements(
                list(data) if pd.api.types.is_list_like(data) else [data]
            )
    if isinstance(data, np.ndarray):
        data = np.atleast_1d(data)
        if data.ndim != 1:
            raise ValueError(f"{name} must be one-dimensional; got shape {data.shape}")
        if data.dtype.kind in "UST":
            return data.astype(object)
        # A view of a message or a file may start anywhere.
        if not (data.dtype.isnative and data.flags.aligned):
            return data.astype(data.dtype.newbyteorder("="))
    return data


def _from_elements(elements: list[Any]) -> np.ndarray:
    # Left to itself, NumPy would turn [7, "a"] into text, and [2**60, None] into
    # floats.
    objects = np.fromiter(elements, object, len(elements))
    kind = pd.api.types.infer_dtype(objects, skipna=False)
    if kind == "integer":
        with suppress(OverflowError):
            return objects.astype(np.int64)
    return objects.astype(np.float64) if kind == "floating" else objects


def holds_numbers(column: Column) -> bool:
    """Whether the cells are numbers, by the column's type or, if it holds objects, by
    their own.
    """
    return column.dtype.kind in "iuf" or pd.api.types.infer_dtype(column) in _NUMBERS


def as_numbers(data: Any, name: str) -> np.ndarray:
    """Floats with NaN for empty cells: float32 where that loses nothing. Ordered
    categories count from 1.
    """
    numbers = _finite(_real_numbers(data, name), name)
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32, copy=False)
    lossless = (
        narrow is numbers
        or (same := narrow == numbers).all()
        or (same | np.isnan(narrow)).all()
    )
    return narrow if lossless else numbers.astype(np.float64, copy=False)


def as_floats(data: Any, name: str) -> np.ndarray:
    """As `as_numbers`, but always in float64."""
    return np.ascontiguousarray(_finite(_real_numbers(data, name), name), np.float64)


def _real_numbers(data: Any, name: str) -> np.ndarray:
    # One would give its keys, and the other has no order.
    if isinstance(data, Mapping | Set):
        raise ValueError(
            f"{name}s must be a sequence with one number a row; got a "
            f"{type(data).__name__}"
        )
    column = as_column(data, f"{name}s")
    if (
        isinstance(column, pd.Categorical)
        and column.ordered
        and column.categories.dtype.kind not in "iuf"
    ):
        return np.where(column.codes < 0, np.nan, column.codes + 1.0)
    if column.dtype.kind in "cmM":
        raise ValueError(f"{name}s must be real numbers; got {column.dtype}")
    if column.dtype.kind not in "biuf":
        return _parse_numbers(np.asarray(column, object), name)
    return (
        column
        if isinstance(column, np.ndarray)
        else column.to_numpy(np.float64, na_value=np.nan)
    )


def _finite(numbers: np.ndarray, name: str) -> np.ndarray:
    if (infinite := np.isinf(numbers)).any():
        raise RowError(int(infinite.argmax()), f"the {name} is infinite")
    return numbers


def _parse_numbers(cells: np.ndarray, name: str) -> np.ndarray:
    if holds_numbers(cells):
        with suppress(TypeError):  # pandas' NA
            return cells.astype(np.float64)
    codes, distinct = pd.factorize(cells)
    numbers = np.full(len(distinct) + 1, np.nan)  # the last one serves the code -1
    for code, cell in enumerate(distinct):
        try:
            numbers[code] = (
                np.nan if isinstance(cell, str) and not cell.strip() else float(cell)
            )
        except (TypeError, ValueError):
            raise RowError(
                int(np.argmax(codes == code)), f"the {name} {cell!r} is not a number"
            ) from None
    return numbers[codes]


def name_of(column: Any) -> Hashable:
    """The name of a pandas or Polars series, and otherwise None."""
    return getattr(column, "name", None)


def without_codes(data: Any, missing: Any) -> Any:
    """A column of values, with gaps in place of the codes for "no value": a number, a
    word or several.
    """
    if missing is None:
        return data
    codes = list(missing) if pd.api.types.is_list_like(missing) else [missing]
    numbers = (
        pd.to_numeric(pd.Series(codes, dtype=object), errors="coerce").dropna().tolist()
    )
    column = as_column(data, "values")
    # removed, so that the ranks of the others have no gap.
    if isinstance(column, pd.Categorical):
        column = column.remove_categories(
            [code for code in column.categories if code in codes]
        )
    elif column.dtype.kind not in "biuf":
        column = np.where(
            pd.Series(column).isin(codes), None, np.asarray(column, object)
        )  # type: ignore[call-overload]
    if isinstance(column, pd.Categorical) and column.ordered:
        return column
    return without_numbers(as_numbers(column, "value"), numbers)


def without_numbers(values: np.ndarray, numbers: Iterable[float]) -> np.ndarray:
    for number in numbers:
        values = np.where(values == number, np.nan, values)
    return values
