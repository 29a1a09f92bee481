"""What is known of a table's gaps, such as that they lie below a detection limit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_pandas, is_frame
from mcfast.tables.containers import Table

# Bounds tell something of a gap if they admit less than this share of its column's
# observed values.
_TELLING = 0.9


def design_bounds(table: Table, bounds: Any) -> np.ndarray:
    """The lower and the upper bound of each cell of the design matrix, infinite where
    there is none.
    """
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(
            "bounds must be a pair (lower, upper), either of which may be None; got "
            f"{bounds!r}"
        )
    sides = np.tile(
        np.array([-np.inf, np.inf])[:, None, None], (1, *table.matrix.shape)
    )
    numbers = np.array([column.kind == "number" for column in table.columns])
    for side, given, default in zip(sides, bounds, (-np.inf, np.inf), strict=True):
        if given is not None:
            cells = _cells(table, given)[:, numbers]
            side[:, table.starts[numbers]] = np.where(np.isnan(cells), default, cells)
    if (
        crossed := np.isnan(table.matrix)
        & ~((sides[0] <= sides[1]) & (sides[0] < np.inf) & (sides[1] > -np.inf))
    ).any():
        row, column = np.argwhere(crossed)[0]
        name = table.listed([table.layout.owners[column]])
        raise ValueError(
            f"the bounds leave no value for row {row} of column {name}: "
            f"{sides[:, row, column].tolist()}"
        )
    return sides


def _cells(table: Table, given: Any) -> np.ndarray:
    """One side in the table's shape. Labelled bounds are matched by their labels, and
    may leave columns out.
    """
    given = (
        pd.Series(given)
        if isinstance(given, Mapping)
        else as_pandas(given)
        if is_frame(given)
        else given
    )
    if isinstance(given, pd.Series | pd.DataFrame) and (
        table.frame is not None or isinstance(given, pd.Series)
    ):
        names = given.index if isinstance(given, pd.Series) else given.columns
        if len(unknown := names.difference(table.names)):
            raise ValueError(
                f"bounds name the column {unknown[0]!r}, which the table does not have"
            )
        given = (
            given.reindex(table.names)
            if isinstance(given, pd.Series)
            else given.reindex_like(table.frame)
        )
    try:
        cells = (
            given.to_numpy(float, na_value=np.nan)
            if isinstance(given, pd.Series | pd.DataFrame)
            else given
        )
        return np.broadcast_to(np.asarray(cells, float), table.shape)
    except (TypeError, ValueError):
        wanted = (
            f"None, a number, one for each of the {table.shape[1]} columns, or one "
            "for each cell"
        )
        raise ValueError(f"each side of bounds must be {wanted}") from None


def censored_cells(matrix: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The gaps whose bounds should inform the fit. Looser ones, such as "not negative",
    only limit the fills.
    """
    censored = np.isnan(matrix) & np.isfinite(bounds).any(axis=0)
    for column in np.flatnonzero(censored.any(axis=0)):
        rows, seen = (
            np.flatnonzero(censored[:, column]),
            np.sort(matrix[~np.isnan(matrix[:, column]), column]),
        )
        admitted = np.searchsorted(
            seen, bounds[1, rows, column], "right"
        ) - np.searchsorted(seen, bounds[0, rows, column])
        censored[rows, column] = admitted < _TELLING * len(seen)
    return censored
