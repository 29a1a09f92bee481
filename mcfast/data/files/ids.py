"""Columns of ids: integers only if every cell is a plain integer, and otherwise text as it was written."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.files.cells import (
    as_array,
    convert_chunks,
    distinct_cells,
    gaps_among,
    is_text,
    mask,
    matches,
    unguard_formulas,
)

_PLAIN_INTEGER = "0|-?[1-9][0-9]*"


def read_ids(column: pa.ChunkedArray, known: np.ndarray | None = None) -> Any:
    """An integer array or a Categorical, in which empty ids are NaN. With `known`, ids take the type of those."""
    if not is_text(column):
        if known is None or (pa.types.is_integer(column.type) and known.dtype.kind == "i"):
            if column.type in (pa.int32(), pa.int64()) and not column.null_count:
                return as_array(column, column.type.to_pandas_dtype())
            exact = pd.ArrowDtype if column.null_count and pa.types.is_integer(column.type) else None
            return column.to_pandas(types_mapper=exact)
        column = column.cast(pa.string())
    if known is None or known.dtype.kind == "i":
        for dtype in (np.int32, np.int64) if not column.null_count else ():
            with suppress(ValueError):
                return convert_chunks(column, partial(_plain_integers, dtype=dtype), dtype)
    cells, codes = distinct_cells(column)
    cells = unguard_formulas(cells)
    labels, empty = _own_type(cells) if known is None else _type_of(known, cells)
    kept, distinct = pd.factorize(labels[~empty])
    new_codes = np.full(len(cells), -1, np.int32)
    new_codes[~empty] = kept
    codes = codes if np.array_equal(new_codes, np.arange(len(cells))) else new_codes[codes]
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=distinct.dtype), validate=False)


def likely_type(sample: list[str], known: np.ndarray | None) -> pa.DataType:
    """The type in which to try a column of ids whose first cells are these."""
    if not all(cell.isdecimal() for cell in sample) or (known is not None and known.dtype.kind != "i"):
        return pa.string()
    return pa.int32() if max(map(len, sample), default=0) < 9 else pa.int64()


def read_text_ids(column: pa.ChunkedArray) -> Any:
    return read_ids(column, np.empty(0, object))


def ids_like(texts: list[str], known: np.ndarray) -> np.ndarray:
    """Ids that someone typed, in the type of the `known` ones."""
    if not all(text.strip() for text in texts):
        raise ValueError("an id is empty")
    return np.asarray(read_ids(pa.chunked_array([texts], pa.string()), known))


def _plain_integers(chunk: pa.Array, dtype: type) -> np.ndarray:
    numbers = chunk.cast(pa.from_numpy_dtype(dtype)).to_numpy()
    # Arrow also accepts 007, -0, +7 and 0x1F. All begin with a character below "1", which a plain 0 alone may do.
    _, offsets, characters = chunk.buffers()
    starts = np.frombuffer(offsets, np.int32, len(chunk), 4 * chunk.offset)
    suspect = np.frombuffer(characters, np.uint8).take(starts) < ord("1")
    if suspect.any() and not matches(chunk.take(np.flatnonzero(suspect)), _PLAIN_INTEGER).all():
        raise ValueError("not plain integers")
    return numbers


def _own_type(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return (labels, which are empty). Among integers NA is a gap; among text it may be Namibia."""
    gaps = gaps_among(cells)
    if (matches(cells, _PLAIN_INTEGER) | gaps).all() and not gaps.all():
        with suppress(pa.ArrowInvalid):  # too large for 64 bits
            return pc.if_else(gaps, "0", cells).cast(pa.int64()).to_numpy(), gaps
    return cells.to_numpy(zero_copy_only=False), mask(pc.equal(cells, ""))


def _type_of(known: np.ndarray, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return (labels, which are empty). Text that can be no id of the known type stays text, and so is unknown."""
    labels, empty = cells.to_numpy(zero_copy_only=False), mask(pc.equal(cells, ""))
    if known.dtype.kind in "iu":
        whole = matches(cells, r"[-+]?[0-9]{1,20}(\.0*)?")
        labels[whole] = [int(text.partition(".")[0]) for text in labels[whole]]
        return labels, gaps_among(cells)
    if pd.api.types.infer_dtype(known) not in ("string", "empty"):  # floats, dates, or several types
        by_spelling = {text: label for label in pd.Index(known) for text in _spellings(label)}
        labels = np.fromiter((by_spelling.get(text, text) for text in labels), object, len(labels))
    return labels, empty


def _spellings(label: Any) -> set[str]:
    return {str(label), str(label).removesuffix(" 00:00:00")} if isinstance(label, pd.Timestamp) else {str(label)}
