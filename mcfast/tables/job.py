"""`Job`: a user's table, checked, with its structure found and its cells encoded."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from mcfast._checks import check_memory
from mcfast.data.inference.structure import infer_structure
from mcfast.data.table import Table
from mcfast.tables.bounds import censored_cells, encoded_bounds
from mcfast.tables.encoding import Encoding
from mcfast.tables.series.arrangement import Arrangement, along_columns, along_rows

# The most that a fit was measured to hold for each cell, with some margin.
_BYTES_A_CELL = 160.0


class Job:
    """What filling, drawing and `Imputer.fit` all begin with.

    Attributes
    ----------
    values : the encoded values.
    gaps : which of them are to be filled.
    bounds : their lower and upper bounds, or None.
    censored : the gaps whose bounds inform the fit.
    """

    def __init__(
        self, table: Table, bounds: Any = None, least_rows: int = 1, **options: Any
    ) -> None:
        """`least_rows` goes to `Encoding`, and the options to `infer_structure`."""
        n_rows, width = table.shape
        if not n_rows:
            raise ValueError("the table has no rows")
        check_memory(
            _BYTES_A_CELL * n_rows * width, f"filling a table of {n_rows:,} x {width:,}"
        )
        if table.missing.all():
            raise ValueError("the table has no values")
        self.table = table
        self.structure, self.placement = infer_structure(table, **options)
        self.encoding = Encoding(table, self.structure, least_rows)
        fills = self.encoding.fills
        if not fills.any():
            raise ValueError(
                "the table has no columns of numbers or categories, only ids, "
                "dates or free text"
            )
        self.values = self.encoding.encode(table)
        self.gaps = np.zeros(self.values.shape, bool)
        self.gaps[:, fills] = table.missing[:, self.encoding.owners[fills]]
        self.bounds = None
        self.censored = np.zeros_like(self.gaps)
        if bounds is not None:
            self.bounds = encoded_bounds(table, self.encoding, bounds)
            self.censored = censored_cells(self.values, self.bounds)

    @cached_property
    def arrangement(self) -> Arrangement | None:
        """The encoded values as a panel, without the columns that place its rows."""
        structure = self.structure
        clock, groups = self.placement
        if clock is not None and structure.axis == "columns":
            return along_columns(clock, self.encoding.starts, self.table.shape[0])
        placing = [
            k for k, column in enumerate(structure.fields) if column.kind == "date"
        ]
        placing += structure.time_fields
        # Each of several keys also says something of its own, such as a store's size.
        if len(structure.key_fields) == 1:
            placing += structure.key_fields
        columns = np.flatnonzero(~np.isin(self.encoding.owners, placing))
        return along_rows(clock, groups, columns) if len(columns) else None

    def warn_of_empty_columns(self) -> None:
        if empty := self.structure.empty_columns():
            message = (
                f"there are no values in column {self.table.listed(empty)}, so it "
                "stays empty"
            )
            warnings.warn(message, stacklevel=4)
