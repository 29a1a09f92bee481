"""What the readers of ids, numbers and times share: text cells in Arrow columns, and
their spreadsheet guard.
"""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

# How R, pandas, databases, spreadsheets, statistical offices and people write "no
# value", in lower case.
GAP_WORDS = (
    *(
        "",
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "<na>",
        "nan",
        "-nan",
        "nat",
        "null",
        "none",
        "\\n",
    ),
    *("?", "-", "--", ".", "..", "...", ":", "\u2013", "\u2014", "\u2026"),
)
_GAP_SET = frozenset(GAP_WORDS)
# Digits that a float would spoil: a leading zero, or more of them than it holds.
SPOILED_AS_FLOAT = r"\s*(0\d+|-?\d{16,})\s*"
_GROUP_MARKS = "'\u2019\xa0\u202f"  # beside points, commas and spaces
_SIGNED_NUMBER = rf"[-+][.,]?\d([.,{_GROUP_MARKS}]?\d| \d{{3}})*\.?([eE][-+]?\d+)?"
_ANY_NUMBER = re.compile(
    rf"[-+\u2212]?[.,]?\d([.,{_GROUP_MARKS}]?\d| \d{{3}})*\.?([eE][-+]?\d+)?"
    r"|[-+]?(?i:inf(inity)?)"
)
_FORMULA_STARTS = "-=+@\t\r"
_FORMULA = f"'*[{_FORMULA_STARTS}]"


def is_gap(cell: str) -> bool:
    return cell.lower() in _GAP_SET


def is_number(cell: str) -> bool:
    """Whether the cell is a number in some country's spelling."""
    return _ANY_NUMBER.fullmatch(cell) is not None


def is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def distinct_cells(column: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return (cells, codes): the column's different cells with padding removed, and
    which of them each row holds.

    Slow work is done once for each different cell. An empty cell is "". Cells may be
    equal once trimmed.
    """
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    if not len(encoded):
        return pa.array([], pa.string()), np.empty(0, np.int32)
    cells = pc.utf8_trim_whitespace(encoded.chunks[-1].dictionary.fill_null(""))
    return cells, np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])


def mask(truths: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return truths.fill_null(False).to_numpy(zero_copy_only=False)


def matches(cells: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def gaps_among(cells: pa.Array, codes: tuple[str, ...] = ()) -> np.ndarray:
    return mask(pc.is_in(pc.utf8_lower(cells), pa.array(GAP_WORDS + codes)))


def first_row(wrong: np.ndarray, codes: np.ndarray) -> int:
    """The first row whose cell is marked in `wrong`, for the result of
    `distinct_cells`.
    """
    return int(wrong[codes].argmax())


def in_parallel(
    function: Callable[[Any], Any], jobs: Iterable[Any], n_cells: int
) -> list[Any]:
    """Map on Arrow's number of threads, if there are enough cells to pay for them.
    Arrow and NumPy release the GIL.
    """
    if n_cells < 300_000:
        return list(map(function, jobs))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, jobs))


def as_array(column: pa.ChunkedArray, dtype: DTypeLike) -> np.ndarray:
    """A column of numbers in NumPy, with NaN for null."""
    return convert_chunks(
        column, lambda chunk: chunk.to_numpy(zero_copy_only=False), dtype
    )


def convert_chunks(
    column: pa.ChunkedArray, convert: Callable[[pa.Array], np.ndarray], dtype: DTypeLike
) -> np.ndarray:
    """Convert a column piece by piece, straight into one array."""
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    ends = np.cumsum([len(chunk) for chunk in chunks])
    out = np.empty(len(column), dtype)

    def fill(k: int) -> None:
        out[ends[k] - len(chunks[k]) : ends[k]] = convert(chunks[k])

    if chunks:
        fill(0)  # alone, so that a column of another type fails at once
    in_parallel(fill, range(1, len(chunks)), len(column))
    return out


def guard_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not pc.any(
        pc.is_in(
            pc.utf8_slice_codeunits(cells, 0, 1), pa.array(["'", *_FORMULA_STARTS])
        )
    ).as_py():
        return cells
    risky = matches(cells, f"(?s){_FORMULA}.*") & ~matches(
        cells, f"{_SIGNED_NUMBER}|-+"
    )
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unguard_formulas(cells: pa.Array) -> pa.Array:
    """The inverse of `guard_formulas`."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'({_FORMULA})", r"\1")
