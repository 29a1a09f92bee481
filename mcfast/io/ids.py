"""Columns of ids: integers only if every cell is a plain integer, and otherwise text as
it was written.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.text import (
    as_array,
    convert_chunks,
    distinct_cells,
    gaps_among,
    is_text,
    matches,
    unguard_formulas,
)

_PLAIN_INTEGER = "0|-?[1-9][0-9]*"
# As pandas writes a column of integers that has ever had a gap.
_WHOLE_FLOAT = rf"({_PLAIN_INTEGER})\.0"
# As numpy.savetxt writes integers, with no digit lost.
FULL_EXPONENT = r"\d\.\d{18}e\+(0\d|1[0-4])"


def read_ids(column: pa.ChunkedArray, known: np.ndarray | None = None) -> Any:
    """An integer array or a Categorical, in which empty ids are NaN. With `known`, ids
    take the type of those.
    """
    if not is_text(column):
        if known is None or _is_of_type(column, known):
            if column.type in (pa.int32(), pa.int64()) and not column.null_count:
                return as_array(column, column.type.to_pandas_dtype())
            exact = (
                pd.ArrowDtype
                if column.null_count and pa.types.is_integer(column.type)
                else None
            )
            return column.to_pandas(types_mapper=exact)
        column = _as_text(column)
    if (known is None or known.dtype.kind == "i") and not column.null_count:
        for dtype in (np.int32, np.int64):
            with suppress(ValueError):
                return convert_chunks(
                    column, partial(_plain_integers, dtype=dtype), dtype
                )
    cells, codes = distinct_cells(column)
    cells = unguard_formulas(cells)
    typed = _own_type(cells) if known is None else _type_of(known, cells)
    new_codes, labels = (
        _distinct_texts(cells) if typed is None else _distinct_labels(*typed)
    )
    categories = pd.Index(labels, dtype=labels.dtype)
    # Once known to be sorted, they are not hashed to find repeats.
    categories.is_monotonic_increasing  # noqa: B018
    return pd.Categorical.from_codes(new_codes[codes], categories, validate=False)


def _is_of_type(column: pa.ChunkedArray, known: np.ndarray) -> bool:
    """Whether a typed column's ids can be compared with the known ones as they are, or
    only by their spelling.
    """
    if pa.types.is_integer(column.type):
        return known.dtype.kind == "i"
    first = column.drop_null()[:1].to_pandas().to_numpy()
    return pd.api.types.infer_dtype(first) == pd.api.types.infer_dtype(known)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # Such as UUIDs, which a cast would spell as raw bytes.
    if isinstance(column.type, pa.BaseExtensionType):
        return pa.chunked_array(
            [[cell and str(cell) for cell in column.to_pylist()]], pa.string()
        )
    return column.cast(pa.string())


def _distinct_texts(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return (codes, sorted labels), with -1 for an empty cell. Arrow's sort lets both
    id columns be read at once.
    """
    ranks = pc.rank(cells, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    places = np.empty(ranks.max(initial=-1) + 1, np.int32)
    places[ranks] = np.arange(len(cells))
    n_empty = int(len(cells) > 0 and cells[places[0]].as_py() == "")
    return ranks - n_empty, cells.take(places[n_empty:]).to_numpy(zero_copy_only=False)


def _distinct_labels(
    labels: np.ndarray, empty: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    codes = np.full(len(labels), -1, np.int32)
    codes[~empty], distinct = pd.factorize(labels[~empty])
    return codes, distinct


def likely_type(sample: list[str], known: np.ndarray | None) -> pa.DataType:
    """The type in which to try a column of ids whose first cells are these."""
    if not all(cell.isdecimal() for cell in sample) or (
        known is not None and known.dtype.kind != "i"
    ):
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
    # Arrow also accepts 007, -0, +7 and 0x1F. All begin with a character below "1",
    # which a plain 0 alone may do.
    _, offsets, characters = chunk.buffers()
    starts = np.frombuffer(offsets, np.int32, len(chunk), 4 * chunk.offset)
    suspect = np.frombuffer(characters, np.uint8).take(starts) < ord("1")
    if (
        suspect.any()
        and not matches(chunk.take(np.flatnonzero(suspect)), _PLAIN_INTEGER).all()
    ):
        raise ValueError("not plain integers")
    return numbers


def _own_type(cells: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    """(integers, which are empty), or None for text. Among integers NA is a gap; among
    text it may be Namibia.
    """
    if _all_match(cells, _WHOLE_FLOAT):
        cells = pc.replace_substring_regex(cells, r"\.0$", "")
    elif _all_match(cells, FULL_EXPONENT):
        gaps = gaps_among(cells)
        numbers = pc.if_else(gaps, "0", cells).cast(pa.float64()).to_numpy()
        return (
            (numbers.astype(np.int64), gaps)
            if not gaps.all() and (numbers % 1 == 0).all()
            else None
        )
    elif not _all_match(cells, _PLAIN_INTEGER):
        return None
    gaps = gaps_among(cells)
    with suppress(pa.ArrowInvalid):  # too large for 64 bits
        return (
            None
            if gaps.all()
            else (pc.if_else(gaps, "0", cells).cast(pa.int64()).to_numpy(), gaps)
        )
    return None


def _all_match(cells: pa.Array, pattern: str) -> bool:
    """Whether every cell matches or is a gap. The first cells are tried first, as a
    mismatch usually shows there.
    """
    return all(
        (matches(part, pattern) | gaps_among(part)).all()
        for part in (cells[:100], cells)
    )


def _type_of(
    known: np.ndarray, cells: pa.Array
) -> tuple[np.ndarray, np.ndarray] | None:
    """As `_own_type`, in the type of the `known` ids. A cell that cannot have that type
    stays text, and is unknown.
    """
    if known.dtype.kind not in "iu" and pd.api.types.infer_dtype(known) in (
        "string",
        "empty",
    ):
        return None
    labels = cells.to_numpy(zero_copy_only=False)
    if known.dtype.kind in "iu":
        whole = matches(cells, r"[-+]?[0-9]{1,20}(\.0*)?")
        labels[whole] = [int(text.partition(".")[0]) for text in labels[whole]]
        saved = matches(cells, FULL_EXPONENT)
        labels[saved] = [
            int(float(text)) if float(text).is_integer() else text
            for text in labels[saved]
        ]
        return labels, gaps_among(cells)
    # floats, dates, or a mix.
    by_spelling = {
        text: label for label in pd.Index(known) for text in _spellings(label)
    }
    return np.fromiter(
        (by_spelling.get(text, text) for text in labels), object, len(labels)
    ), labels == ""


def _spellings(label: Any) -> set[str]:
    return (
        {str(label), str(label).removesuffix(" 00:00:00")}
        if isinstance(label, pd.Timestamp)
        else {str(label)}
    )
