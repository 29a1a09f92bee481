"""Putting fills back into a copy of the user's own kind of table, in its own types."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast._checks import check_memory
from mcfast.data.matrices import is_sparse
from mcfast.data.ratings import Ratings
from mcfast.data.table import Table
from mcfast.tables.encoding import Angles, Encoding, Labels, Ranks


def open_table(source: Any, missing: Any = None) -> Table:
    """The user's table. What a sparse matrix does not store is a gap."""
    if is_sparse(source):
        n_rows, n_columns = source.shape
        check_memory(
            32.0 * n_rows * n_columns, f"a dense {n_rows:,} x {n_columns:,} table"
        )
        entries = Ratings.from_matrix(source).by_user
        source = np.full(source.shape, np.nan)
        source[entries.rows(), entries.indices] = entries.values
    return Table(source, missing)


def with_fills(
    table: Table, encoding: Encoding, values: np.ndarray, zeros: Sequence[int] = ()
) -> Any:
    """A copy of the table with its gaps taken from these encoded values.

    The gaps in the columns `zeros` get 0. The result may take over `values`' memory.
    """
    positions = np.unique(encoding.owners[encoding.fills])
    plain = len(encoding.numbers) == len(positions) == table.shape[1]
    if plain and table.frame is None:
        return _filled_array(table.array, table.missing, values, encoding)
    if (
        plain
        and isinstance(table.source, pd.DataFrame)
        and table.floats.all()
        and table.source.dtypes.nunique() == 1
    ):
        array = _filled_array(table.source.to_numpy(), table.missing, values, encoding)
        return pd.DataFrame(
            array, table.source.index, table.names, copy=False
        ).__finalize__(table.source)

    gappy = table.missing.sum(axis=0) > 0
    columns = {}
    for position in positions[gappy[positions]].tolist():
        missing = table.missing[:, position]
        fills = encoding.decode(values[missing, encoding.block(position)], position)
        coder = encoding.coders.get(position)
        columns[position] = _filled_column(
            table.field(position), fills, missing, isinstance(coder, Labels | Ranks)
        )
    for position in zeros:
        cells = table.field(position)
        if gappy[position] and cells.dtype.kind in "iuf":
            columns[position] = cells.fillna(0)
    return _with_columns(table, columns)


def deviations_like(table: Table, encoding: Encoding, variances: np.ndarray) -> Any:
    """The standard deviations of the fills, in the table's kind of container.

    They are 0 at observed cells, and NaN in gaps that get no number.
    """
    deviations = np.full(table.shape, np.nan)
    numbers = encoding.fills & (encoding.n_labels == 0)
    deviations[:, encoding.owners[numbers]] = (
        np.sqrt(variances[:, numbers]) * encoding.units[numbers]
    )
    for position, coder in encoding.coders.items():
        if isinstance(coder, Ranks) and position < table.shape[1]:
            deviations[:, position] = np.nan
        elif isinstance(coder, Angles):
            # The circular standard deviation, from the length of the mean direction.
            block = encoding.block(position)
            lengths = np.sqrt(np.clip(1 - variances[:, block].sum(axis=1), 0.01, 1))
            deviations[:, position] = np.degrees(np.sqrt(-2 * np.log(lengths)))
    deviations[~table.missing] = 0
    if table.frame is None:
        return deviations.astype(table.array.dtype, copy=False)
    if isinstance(table.container, pd.DataFrame):
        return _as_source(
            table, pd.DataFrame(deviations, table.frame.index, table.names)
        )
    backend = nw.from_native(table.container, eager_only=True).implementation
    columns = dict(zip(table.names, deviations.T, strict=True))
    return _as_source(table, nw.from_dict(columns, backend=backend).to_native())


def _filled_array(
    array: np.ndarray, missing: np.ndarray, values: np.ndarray, encoding: Encoding
) -> np.ndarray:
    fills = values[:, : array.shape[1]]
    if (encoding.units != 1).any() or array.dtype != np.float64:
        fills = _as_floats(fills * encoding.units[: array.shape[1]], array.dtype)
    np.copyto(fills, array, where=~missing)
    return np.ascontiguousarray(fills)


def _as_floats(fills: np.ndarray, dtype: Any) -> np.ndarray:
    limits = np.finfo(dtype)
    return fills.clip(limits.min, limits.max).astype(dtype)


def _with_columns(table: Table, columns: dict[int, pd.Series]) -> Any:
    if table.frame is None:
        array = table.array.copy()
        for position, cells in columns.items():
            array[:, position] = cells
        return array
    if isinstance(table.container, pd.DataFrame):
        result = table.frame.copy()
        for position, cells in columns.items():
            dtype = table.container.dtypes.iloc[position]
            # Arrow's dictionaries were read as categories, and `missing=` made integers
            # nullable.
            if isinstance(dtype, pd.ArrowDtype) and isinstance(
                cells.dtype, pd.CategoricalDtype
            ):
                cells = pd.Series(
                    pa.array(cells).cast(dtype.pyarrow_dtype), dtype=dtype
                )
            elif dtype.kind in "iu" and cells.dtype.kind in "iu":
                cells = cells.astype(dtype)
            # As a series, or pandas would infer a type for a column of objects.
            result.isetitem(position, pd.Series(cells.array, result.index, cells.dtype))
        return _as_source(table, result)
    frame = nw.from_native(table.container, eager_only=True)
    replaced = [
        _in_library(frame[frame.columns[k]], cells, table.missing[:, k])
        for k, cells in columns.items()
    ]
    return _as_source(table, frame.with_columns(*replaced).to_native())


def _as_source(table: Table, frame: Any) -> Any:
    """The frame, or its only column if the table was a Series."""
    if not table.is_series:
        return frame
    if isinstance(frame, pd.DataFrame):
        return frame.iloc[:, 0].rename(table.source.name)
    return nw.from_native(frame, eager_only=True)[:, 0].to_native()


def _filled_column(
    cells: pd.Series, fills: np.ndarray, missing: np.ndarray, are_labels: bool
) -> pd.Series:
    """The cells with these fills in their gaps, in their own type if possible."""
    if isinstance(cells.dtype, pd.SparseDtype):  # it cannot be assigned to
        return _filled_column(
            cells.sparse.to_dense(), fills, missing, are_labels
        ).astype(cells.dtype)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.cat.add_categories(
            pd.Index(pd.unique(fills)).difference(cells.cat.categories)
        )
    elif are_labels:
        # A batch's column of blanks is read as floats, which cannot hold labels.
        if missing.all():
            return pd.Series(fills).infer_objects()
    elif cells.dtype.kind in "iu":
        fills = _as_integers(fills, getattr(cells.dtype, "numpy_dtype", cells.dtype))
    elif cells.dtype.kind == "f":
        fills = _as_floats(fills, getattr(cells.dtype, "numpy_dtype", cells.dtype))
    else:
        fills = _like_objects(cells.dropna(), fills)
    filled = cells.array.copy()
    filled[missing] = fills
    return pd.Series(filled, dtype=cells.dtype)


def _as_integers(fills: np.ndarray, dtype: Any) -> np.ndarray:
    limits = np.iinfo(dtype)
    # The largest 64-bit integers round upwards as floats.
    highest = np.nextafter(float(limits.max), 0) + 0.5
    return np.rint(fills).clip(limits.min, highest).astype(dtype)


def _like_objects(seen: pd.Series, fills: np.ndarray) -> Any:
    kind = pd.api.types.infer_dtype(seen.astype(object))
    if kind == "decimal":
        places = max(0, *(-value.as_tuple().exponent for value in seen))
        return [Decimal(f"{value:.{places}f}") for value in fills]
    if kind == "string":
        return list(map(str, fills.tolist()))
    return (
        [round(value) for value in fills.tolist()]
        if kind == "integer"
        else fills.tolist()
    )


def _in_library(
    series: nw.Series[Any], filled: pd.Series, missing: np.ndarray
) -> nw.Series[Any]:
    """A filled pandas column as a series of the library and type that it came from."""
    cells = pa.chunked_array([pa.array(filled, from_pandas=True)])
    # A batch for an `Imputer` may have come in a type that cannot hold the fills.
    needs_floats = filled.dtype.kind == "f" and not series.dtype.is_float()
    if needs_floats or (missing.all() and filled.dtype.kind not in "iuf"):
        return nw.from_arrow(
            pa.table({series.name: cells}), backend=series.implementation
        )[series.name]
    if series.implementation.is_pyarrow():
        return nw.from_native(
            cells.cast(series.to_native().type), series_only=True
        ).alias(series.name)
    return series.scatter(
        np.flatnonzero(missing).tolist(), np.asarray(filled[missing], object).tolist()
    )
