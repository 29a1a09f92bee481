"""A file's column of times, as Unix time or as dates. The result is seconds."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from mcfast.data.inference.dates import (
    Spelling,
    as_times,
    numbers_as_seconds,
    text_seconds,
)
from mcfast.data.text import convert_chunks, is_text, matches
from mcfast.io.numbers import NotNumbers, NumberStyle, read_numbers


def read_times(
    column: pa.ChunkedArray, style: NumberStyle, date_format: str | None, name: Any
) -> np.ndarray:
    if not is_text(column):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return numbers_as_seconds(read_numbers(column, style, "time"), name)
        return as_times(column.to_pandas(date_as_object=False))
    # Cells that begin like dates are spared the attempt to read them as numbers.
    if (
        date_format is None
        and not matches(column[:100], r"\d+[-/]\d+[-/]\d.*|.*\d:\d\d.*").any()
    ):
        if not column.null_count and not style.missing:
            with suppress(pa.ArrowInvalid):
                return numbers_as_seconds(
                    convert_chunks(column, _integers, float), name
                )
        try:
            return numbers_as_seconds(read_numbers(column, style, "time"), name)
        except NotNumbers as error:
            if error.share < 0.5:
                raise
    return text_seconds(column, Spelling(date_format, gaps=style.missing))


def _integers(cells: pa.Array) -> np.ndarray:
    return cells.cast(pa.int64()).to_numpy()
