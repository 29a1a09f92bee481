"""Parquet files, whose columns come with names and types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from mcfast._checks import check_memory
from mcfast.io.numbers import NumberStyle
from mcfast.io.options import FileOptions
from mcfast.io.sheet import Sheet
from mcfast.io.source import Bytes

_UNNAMED = ("__index_level_", "__null_dask_index__")


class ParquetSheet(Sheet):
    typed = True
    row_groups: range | None = None  # to read only these

    def __init__(self, data: Bytes, options: FileOptions) -> None:
        with _damage_named():
            self._file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        schema = self._file.schema_arrow
        # pandas and Dask store an index after the columns, and under a made-up name if
        # it has none.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        stored = [name for name in index if isinstance(name, str)]
        self._stored = stored + [name for name in schema.names if name not in stored]
        self._range = _range_of_ids(index, self._file.metadata.num_rows)
        names = ["" if name.startswith(_UNNAMED) else name for name in self._stored]
        self.header_rows = [
            names if self._range is None else [str(index[0]["name"] or ""), *names]
        ]
        self.names = list(self.header_rows[0])
        self.style = NumberStyle.of(
            [], options.get("decimal"), options.get("missing"), points_may_group=False
        )

    @cached_property
    def sample(self) -> list[list[str]]:  # type: ignore[override]
        with _damage_named():
            rows: list[dict] = next(
                (batch.to_pylist() for batch in self._file.iter_batches(50)), []
            )
        cells = [
            ["" if row[name] is None else str(row[name]) for name in self._stored]
            for row in rows
        ]
        return (
            cells
            if self._range is None
            else [[str(self._range[k]), *row] for k, row in enumerate(cells)]
        )

    def read(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        names = [None, *self._stored] if self._range is not None else self._stored
        wanted = [names[k] for k in positions if names[k] is not None]
        groups = self.row_groups or range(self._file.num_row_groups)
        start, end = self._rows_above(groups.start), self._rows_above(groups.stop)
        check_memory(8 * (end - start) * len(positions), f"{end - start:,} rows")
        with _damage_named():
            table = self._file.read_row_groups(groups, wanted)
        ids = (self._range or range(0))[start:end]
        made = pa.chunked_array([np.arange(ids.start, ids.stop, ids.step)])
        return [
            made if names[k] is None else _simplified(table[names[k]])
            for k in positions
        ]

    def _rows_above(self, group: int) -> int:
        return sum(self._file.metadata.row_group(k).num_rows for k in range(group))

    def place(self, row: int) -> str:
        first_group = self.row_groups.start if self.row_groups else 0
        return f"row {self._rows_above(first_group) + row + 1}"


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"the Parquet file is damaged or cut off: {error}") from None


def _range_of_ids(index: list[Any], n_rows: int) -> range | None:
    """pandas stores evenly spaced ids as only their start, stop and step. Unnamed ones
    from 0 are just positions.
    """
    if len(index) != 1 or not isinstance(index[0], dict):
        return None
    ids = range(index[0]["start"], index[0]["stop"], index[0]["step"])
    return (
        ids
        if len(ids) == n_rows and (index[0]["name"] or ids != range(n_rows))
        else None
    )


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type) and not column.type.ordered:
        column = column.cast(column.type.value_type)
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    return column
