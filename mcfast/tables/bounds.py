"""What is known of a table's gaps, such as that they lie below a detection limit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_pandas, is_frame
from mcfast.data.table import Table
from mcfast.tables.encoding import Encoding


def encoded_bounds(table: Table, encoding: Encoding, bounds: Any) -> np.ndarray:
    """The lower and the upper bound of each encoded value, infinite where there is
    none.
    """
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(
            "bounds must be a pair (lower, upper), either of which may be None; "
            f"got {bounds!r}"
        )
    sides = np.empty((2, table.shape[0], len(encoding.owners)))
    columns = encoding.starts[encoding.numbers]
    gaps = table.missing[:, encoding.numbers]
    for side, given, unbounded in zip(sides, bounds, (-np.inf, np.inf), strict=True):
        side[:] = unbounded
        if given is not None:
            cells = _cells(table, given)[:, encoding.numbers]
            side[:, columns] = np.where(gaps & ~np.isnan(cells), cells, unbounded)
    lower, upper = sides
    crossed = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
    if crossed.any():
        row, column = np.argwhere(crossed)[0]
        name = table.listed([encoding.owners[column]])
        raise ValueError(
            f"the bounds leave no value for row {row} of column {name}: "
            f"{sides[:, row, column].tolist()}"
        )
    return sides / encoding.units


def _cells(table: Table, given: Any) -> np.ndarray:
    """One side in the table's shape."""
    if isinstance(given, Mapping):
        given = pd.Series(given)
    elif is_frame(given):
        given = as_pandas(given)
    if isinstance(given, pd.Series) and table.is_series:
        given = given.to_frame(table.names[0])
    if isinstance(given, pd.Series) or (
        isinstance(given, pd.DataFrame) and table.frame is not None
    ):
        given = _matched(table, given)
    try:
        if isinstance(given, pd.Series | pd.DataFrame):
            given = given.to_numpy(float, na_value=np.nan)
        return np.broadcast_to(np.asarray(given, float), table.shape)
    except (TypeError, ValueError):
        wanted = (
            f"None, a number, one for each of the {table.shape[1]} columns, or one "
            "for each cell"
        )
        raise ValueError(f"each side of bounds must be {wanted}") from None


def _matched(table: Table, given: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Labelled bounds in the order of the table's labels. They may leave some out."""
    names = given.index if isinstance(given, pd.Series) else given.columns
    if len(unknown := names.difference(table.names)):
        raise ValueError(
            f"bounds name the column {unknown[0]!r}, which the table does not have"
        )
    if isinstance(given, pd.Series):
        return given.reindex(table.names)
    assert table.frame is not None
    rows = table.frame.index
    if given.index.isin(rows).all():
        return given.reindex_like(table.frame)
    if given.index.equals(pd.RangeIndex(len(rows))):
        return given.reindex(columns=table.names)
    raise ValueError(
        f"bounds name the row {given.index[~given.index.isin(rows)][0]!r}, which "
        "the table does not have"
    )


def censored_cells(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The gaps whose bounds exclude a tenth or more of their column's observed values.

    Such bounds inform the fit. Looser ones, such as "not negative", only limit the
    fills.
    """
    censored = np.isfinite(bounds).any(axis=0)
    for column in np.flatnonzero(censored.any(axis=0)):
        rows = np.flatnonzero(censored[:, column])
        seen = np.sort(values[~np.isnan(values[:, column]), column])
        lower, upper = bounds[:, rows, column]
        admitted = np.searchsorted(seen, upper, "right") - np.searchsorted(seen, lower)
        censored[rows, column] = admitted < 0.9 * len(seen)
    return censored
