"""`read_table`: wide tables with gaps, and tables of side features."""

import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.columns import find_column, is_label_name
from mcfast.data.files.cells import is_gap, is_number, is_text, matches, unguard_formulas
from mcfast.data.files.formats import open_file, open_sheet
from mcfast.data.files.ids import read_ids
from mcfast.data.files.layout import Expectation
from mcfast.data.files.numbers import NotNumbers, read_numbers
from mcfast.data.files.options import FileOptions, FilePath
from mcfast.data.files.sheet import Sheet
from mcfast.errors import RowError

# Digits that a float would spoil: a leading zero, or more of them than it holds.
_SPOILED_AS_FLOAT = r"\s*(0\d+|-?\d{16,})\s*"
_CODE = r"[A-Z\d]*([A-Z]\d|\d[A-Z])[A-Z\d]*"


def read_table(
    path: FilePath,
    *,
    index: str | int | bool | None = None,
    text: Sequence[str | int] = (),
    **options: Unpack[FileOptions],
) -> pd.DataFrame:
    """Read a table as a frame: numbers as floats with NaN in the gaps, and text, ids such as 007 too, as written.

    Rows of labels next to the header, such as units, become levels of the columns. A word among a column's numbers is
    an error, since it would otherwise turn the whole column into text.

    Parameters
    ----------
    index : the name or position of the column of row labels, or False for none. By default it is the first column,
        if that has no gaps or repeats, and holds text or is named like an id.
    text : columns to keep as text, whatever they hold.
    options : as for `read_ratings`.
    """
    text = [text] if isinstance(text, str | int) else text
    expected = Expectation(wide=True)
    with open_file(path, options) as data, open_sheet(data, options, expected) as sheet:
        columns = _used_columns(sheet)
        as_text = {_position(sheet, "text", name) for name in text}
        at = None if index is False else 0 if index is None or index is True else _position(sheet, "index", index)
        labels = None
        if at is not None and at in columns and (index is not None or _holds_labels(sheet)):
            ids = read_ids(columns[at], np.empty(0, object) if sheet.typed and is_text(columns[at]) else None)
            labels = pd.Index(np.asarray(ids), name=_column_labels(sheet, [at])[0] if sheet.header_rows else at)
            if index is None and (labels.hasnans or not labels.is_unique):
                labels = None
            else:
                del columns[at]
        if labels is None:
            _warn_of_empty_records(sheet)
        cells = [_text(column) if k in as_text else _numbers_or_text(sheet, k, column) for k, column in columns.items()]
        frame = pd.DataFrame(dict(enumerate(cells)), index=labels)
        frame.columns = _column_labels(sheet, list(columns))
        return frame


def read_matrix(sheet: Sheet, known_users: np.ndarray | None, known_items: np.ndarray | None) -> pd.DataFrame:
    """A sheet with one user a row and one item a column, as a frame of numbers labelled with their ids."""
    columns = _used_columns(sheet)
    users = None
    if 0 in columns and _holds_labels(sheet):
        users = pd.Index(np.asarray(read_ids(columns.pop(0), known_users)))
        if (wrong := users.isna() | users.duplicated()).any():
            problem = "is empty" if users.isna()[wrong.argmax()] else f"{users.tolist()[wrong.argmax()]!r} is repeated"
            raise RowError(int(wrong.argmax()), f"the row's label {problem}")
    else:
        _warn_of_empty_records(sheet)
    values = {}
    for k, column in columns.items():
        try:
            values[k] = _numbers(sheet, k, column)
        except NotNumbers as error:
            if values or error.share < 0.9:  # only descriptions next to the labels are passed over
                raise
    if not values:
        raise ValueError("the table has no column of numbers")
    frame = pd.DataFrame(np.column_stack(list(values.values())), index=users)
    if sheet.header_rows:
        names = pa.chunked_array([[str(sheet.names[k]) for k in values]])
        frame.columns = pd.Index(np.asarray(read_ids(names, known_items)))
    return frame


def _warn_of_empty_records(sheet: Sheet) -> None:
    """Rows with no labels are known by their places, which leaving one out changes."""
    if sheet.has_empty_record():
        message = "a wholly empty row was left out, so later rows have moved up; to keep such a row, write NA in it"
        warnings.warn(message, stacklevel=3)


def _position(sheet: Sheet, option: str, wanted: str | int) -> int:
    return sheet.names.index(find_column(sheet.names, option, wanted))


def _used_columns(sheet: Sheet) -> dict[int, pa.ChunkedArray]:
    """Every column by its position, but for the nameless empty one that trailing separators make."""
    columns = dict(enumerate(sheet.read(range(len(sheet.names)))))
    for k in reversed(range(len(columns))):
        if (sheet.header_rows and sheet.names[k]) or columns[k].null_count < len(columns[k]):
            break
        del columns[k]
    return columns


def _holds_labels(sheet: Sheet) -> bool:
    cells = [cell for cell in sheet.sampled(0) if not is_gap(cell)]
    if bool(sheet.header_rows) and is_label_name(sheet.names[0]):
        return True
    spoiled = matches(pa.array(cells, pa.string()), _SPOILED_AS_FLOAT)
    return 2 * sum(map(is_number, cells)) < len(cells) or bool(spoiled.any())


def _column_labels(sheet: Sheet, positions: list[int]) -> pd.Index:
    if len(sheet.header_rows) > 1:
        return pd.MultiIndex.from_arrays([[cells[k] for k in positions] for cells in sheet.header_rows])
    return pd.Index([sheet.names[k] for k in positions])


def _text(column: pa.ChunkedArray) -> Any:
    cells = unguard_formulas(pc.utf8_trim_whitespace(column.cast(pa.string())))
    return pc.if_else(pc.equal(cells, ""), None, cells).to_pandas().array


def _numbers(sheet: Sheet, position: int, column: pa.ChunkedArray) -> np.ndarray:
    what = f"{sheet.names[position]!r} value" if sheet.header_rows else f"column {position} value"
    values = read_numbers(column, sheet.style, what)
    if (infinite := np.isinf(values)).any():
        raise RowError(int(infinite.argmax()), f"the {what} is infinite")
    return values


def _numbers_or_text(sheet: Sheet, position: int, column: pa.ChunkedArray) -> Any:
    is_id = bool(sheet.header_rows) and is_label_name(sheet.names[position])
    if sheet.typed:
        countable = pa.types.is_floating(column.type) or (pa.types.is_integer(column.type) and sheet.style.missing)
        return _numbers(sheet, position, column).astype(float) if countable and not is_id else column.to_pandas().array
    if is_id or matches(column, _SPOILED_AS_FLOAT).any():
        return _text(column)
    try:
        return _numbers(sheet, position, column)
    except NotNumbers as error:
        if error.share > 0.5 or matches(error.strays, _CODE).sum() > 1:  # codes such as 85123A and C536379
            return _text(column)
        raise RowError(error.row, f"{error.problem}, or keep the column as it is with text=") from None
