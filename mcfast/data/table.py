"""`Table`: an array, a Series or any library's frame, behind one way of reading it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast.data.cells import as_pandas, is_frame
from mcfast.data.columns import plain_name
from mcfast.data.matrices import as_float_matrix


class Table:
    """The cells of a table, as a pandas `frame` or else as an `array` of floats.

    Its fields are its columns, followed by the levels of a pandas index.
    """

    def __init__(self, source: Any, missing: Any = None) -> None:
        """`missing` gives the values that stand for gaps, as in `mcfast.describe`."""
        self.source = source
        self.is_series = isinstance(source, pd.Series) or (
            not isinstance(source, np.ndarray | list)
            and nw.dependencies.is_into_series(source)
        )
        self.container = source
        if isinstance(source, pd.Series):
            self.container = source.to_frame()
        elif self.is_series:
            self.container = (
                nw.from_native(source, series_only=True).to_frame().to_native()
            )
        self.frame = as_pandas(self.container) if is_frame(self.container) else None
        if self.frame is None:
            self.array = as_float_matrix(source)
            self.shape = self.array.shape
            self.names = pd.RangeIndex(self.shape[1])
        else:
            self.shape = self.frame.shape
            self.names = self.frame.columns
        self.with_codes: set[int] = set()  # the columns whose codes were given
        if missing is not None:
            self._blank_out(missing)

    @cached_property
    def missing(self) -> np.ndarray:
        if self.frame is None:
            return np.isnan(self.array)
        return self.frame.isna().to_numpy(bool)

    @cached_property
    def floats(self) -> np.ndarray:
        """Which columns have one of NumPy's floating-point types."""
        if self.frame is None:
            return np.ones(self.shape[1], bool)
        dtypes = self.frame.dtypes
        return np.array(
            [isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in dtypes],
            bool,
        )

    @cached_property
    def field_names(self) -> list[Hashable]:
        if self.frame is None:
            return self.names.tolist()
        index = self.frame.index
        # An unnamed range only numbers the rows, unless it counts years.
        numbers_rows = (
            isinstance(index, pd.RangeIndex)
            and index.name is None
            and index.start < 1500
        )
        return [*self.names.tolist(), *([] if numbers_rows else index.names)]

    def field(self, position: int) -> pd.Series:
        """The cells of a column or of an index level, with their rows numbered."""
        if self.frame is None:
            cells = self.array[:, position]
        elif position < self.shape[1]:
            cells = self.frame.iloc[:, position].array
        else:
            cells = self.frame.index.get_level_values(position - self.shape[1]).array
        if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_dictionary(
            cells.dtype.pyarrow_dtype
        ):
            cells = pa.array(cells).to_pandas().array
        return pd.Series(
            cells, dtype=cells.dtype, name=self.field_names[position], copy=False
        )

    def numbers(self, positions: Sequence[int]) -> np.ndarray:
        """These columns as a matrix of floats, which may share the table's memory."""
        whole = list(positions) == list(range(self.shape[1]))
        if self.frame is None:
            return _with_quiet_nans(self.array if whole else self.array[:, positions])
        if not len(positions):
            return np.empty((self.shape[0], 0))
        frame = self.frame if whole else self.frame.iloc[:, positions]
        return _with_quiet_nans(as_float_matrix(frame))

    def positions(self, wanted: Any, option: str) -> tuple[int, ...]:
        """The places of the fields that an option names: one name, or a list."""
        names = self.field_names
        several = isinstance(wanted, list) or (
            isinstance(wanted, tuple) and wanted not in names
        )
        found = []
        for name in wanted if several else [wanted]:
            places = [
                k
                for k, own in enumerate(names)
                if own == name and not isinstance(name, bool)
            ]
            places = places or [
                k
                for k, own in enumerate(names)
                if own is not None and plain_name(own) == plain_name(name)
            ]
            if len(places) != 1:
                raise ValueError(
                    f"{option} names {name!r}, which is "
                    f"{'more than one' if places else 'none'} of the columns "
                    f"{names[:30]}"
                )
            found += places
        return tuple(found)

    def listed(self, positions: Sequence[int]) -> str:
        """The names of some columns, for a message."""
        names = [repr(self.field_names[k]) for k in positions[:10]]
        return ", ".join(names) + ", ..." * (len(positions) > 10)

    def _blank_out(self, missing: Any) -> None:
        if isinstance(missing, Mapping):
            codes = dict(
                zip(
                    self.positions(list(missing), "missing"),
                    missing.values(),
                    strict=True,
                )
            )
        else:
            codes = dict.fromkeys(range(self.shape[1]), missing)
        if levels := [k for k in codes if k >= self.shape[1]]:
            raise ValueError(
                f"missing names {self.field_names[levels[0]]!r}, which is in the "
                "index: make it a column"
            )
        self.with_codes = set(codes)
        if self.frame is None:
            self.array = self.array.copy()
        else:
            self.frame = self.frame.copy()
        for position, own in codes.items():
            cells = self.field(position)
            own = list(own) if pd.api.types.is_list_like(own) else [own]
            coded = cells.isin(own).to_numpy(bool)
            if not coded.any() or cells.dtype.kind == "b":
                continue
            if self.frame is None:
                self.array[coded, position] = np.nan
                continue
            if isinstance(cells.dtype, pd.CategoricalDtype):
                cells = cells.cat.remove_categories(cells[coded].unique())
            elif isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iu":
                cells = cells.convert_dtypes()
            self.frame.isetitem(position, cells.mask(coded).array)


def _with_quiet_nans(matrix: np.ndarray) -> np.ndarray:
    """The matrix, or a copy if it has signalling NaNs, which R uses for its gaps.

    On some processors, `np.fmin` and its like do not skip those.
    """
    try:
        with np.errstate(invalid="raise", over="ignore"):
            matrix.sum()
    except FloatingPointError:
        return np.where(np.isnan(matrix), np.nan, matrix)
    return matrix
