"""`read_table`: wide tables with gaps, and tables of side features."""

import math
import re
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.columns import find_position, is_label_name, plain_name, role_of
from mcfast.data.inference.codes import MAY_BE_CODE, holds_codes, is_code_name
from mcfast.data.text import is_text, matches, unguard_formulas
from mcfast.errors import RowError
from mcfast.io.formats import open_file, open_sheet
from mcfast.io.ids import read_ids
from mcfast.io.layout import Expectation
from mcfast.io.numbers import NotNumbers, read_numbers
from mcfast.io.options import FileOptions, FilePath
from mcfast.io.roles import label_column
from mcfast.io.sheet import Sheet

_CODE = r"[A-Z\d]*([A-Z]\d|\d[A-Z])[A-Z\d]*"
_CELLS_AT_ONCE = 50_000


def read_table(
    path: FilePath,
    *,
    index: str | int | bool | None = None,
    text: Sequence[str | int] = (),
    **options: Unpack[FileOptions],
) -> pd.DataFrame:
    """Read a table as a frame: numbers as floats with NaN in the gaps, and text, ids
    such as 007 too, as written.

    Rows of labels next to the header, such as units, become levels of the columns. A
    word among a column's numbers is an error, since it would otherwise turn the whole
    column into text.

    Parameters
    ----------
    path : str or path-like
        Delimited text, .xlsx or Parquet, plain or compressed.
    index : str, int or False, default=None
        The name or position of the column of row labels, or False for none. By default
        it is the first column, if that has no gaps or repeats, and holds text, numbers
        the rows or is named like an id.
    text : list of str or int, default=()
        Columns to keep as text, whatever they hold.
    **options
        As for `read_ratings`.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import mcfast
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "output.csv")
    ...     _ = path.write_text(
    ...         "Output\\nLand,2022,2023\\nPeru,1.5,..\\nChad,2,3\\nSource: a survey\\n"
    ...     )
    ...     mcfast.read_table(path)["2023"].to_dict()
    {'Peru': nan, 'Chad': 3.0}
    """
    with (
        open_file(path, options) as data,
        open_sheet(data, options, Expectation(wide=True)) as sheet,
    ):
        return _parse(sheet, _used_columns(sheet), index, text).frame


def read_features(
    path: FilePath,
    side: str,
    known: np.ndarray,
    text: Collection[Any] = (),
    **options: Unpack[FileOptions],
) -> pd.DataFrame:
    """Read a table of one side's features, indexed by ids of the type of the `known`
    ones.

    The ids are in the column that is named like them, or else in the first. Those of
    the columns `text` that the table has stay text, whatever they hold.
    """
    with (
        open_file(path, options) as data,
        open_sheet(data, options, Expectation(True, has_ids=True)) as sheet,
    ):
        columns, names = _used_columns(sheet), sheet.names
        named = (
            k for k in columns if is_label_name(names[k]) and role_of(names[k]) == side
        )
        at = next(named, next((k for k in columns if plain_name(names[k]) == "id"), 0))
        ids = pd.Index(_as_array(read_ids(columns[at], known)), name=names[at])
        _require_distinct(ids, f"features need one row for each {side}, and the id")
        if len(columns) == 1:
            raise ValueError(f"the table has no features beside its {side}s")
        return _parse(
            sheet, columns, at, [k for k in columns if names[k] in text]
        ).frame.set_axis(ids)


@dataclass(frozen=True)
class TypedTable:
    """A table together with its cells as they were typed, so that it can be written
    back with only its gaps changed.

    Attributes
    ----------
    frame : DataFrame
        What `read_table` gives.
    cells : DataFrame
        The text of each cell, with the shape and labels of `frame`. Empty cells are
        missing; a word or code for "no value" is as typed. Padding is removed. For
        Parquet, which holds no typed text, this is `frame` itself.
    codes : list of int
        The positions among `frame`'s columns of ids, phone numbers, barcodes and other
        codes. They are text in `frame`, and no gap in them may be filled.
    sep, decimal : str
        The separator and decimal mark to write the table with.
    row_labels : (int, Series) or None
        The place in the file and the typed text of the column that became `frame`'s
        index.
    """

    frame: pd.DataFrame
    cells: pd.DataFrame
    codes: list[int]
    sep: str
    decimal: str
    row_labels: tuple[int, pd.Series] | None

    def as_typed(self, filled: pd.DataFrame) -> pd.DataFrame:
        """The file's cells as text, with the values of `filled` in the gaps of `frame`.

        `filled` has the shape of `frame`. Its floats are spelled with every digit and
        the file's decimal mark, and whole ones with no mark; round them first for fewer
        digits. A gap that it leaves stays as typed. The row labels are a column again,
        in their old place. Write the result with
        ``write_table(result, path, sep=table.sep)``.
        """
        if self.cells is self.frame:
            return filled
        cells = self.cells.to_numpy(object, copy=True)
        wanted = self.frame.isna().to_numpy(bool) & filled.notna().to_numpy(bool)
        cells[wanted] = [
            self._spelled(value) for value in filled.to_numpy(object)[wanted]
        ]
        typed = pd.DataFrame(cells, columns=self.cells.columns, dtype=object)
        if self.row_labels is not None:
            place, labels = self.row_labels
            typed.insert(place, labels.name, labels, allow_duplicates=True)
        return typed

    def _spelled(self, value: Any) -> str:
        # A union would be built anew for every cell.
        if isinstance(value, (float, np.floating)):
            return str(value).removesuffix(".0").replace(".", self.decimal)
        return str(value)


def read_typed_table(
    path: FilePath,
    *,
    index: str | int | bool | None = None,
    text: Sequence[str | int] = (),
    **options: Unpack[FileOptions],
) -> TypedTable:
    """Read a table as `read_table` does, and keep the text of each cell and the style
    of the file.

    Parameters
    ----------
    path, index, text, **options
        As for `read_table`.

    Returns
    -------
    TypedTable
        Fill its `frame`, and pass the result to its `as_typed`.
    """
    with (
        open_file(path, options) as data,
        open_sheet(data, options, Expectation(wide=True)) as sheet,
    ):
        columns = _used_columns(sheet)
        frame, at, codes = _parse(sheet, columns, index, text)
        if sheet.typed:
            return TypedTable(frame, frame, codes, ",", ".", None)
        typed = _text(
            pa.chunked_array(
                [chunk for column in columns.values() for chunk in column.chunks]
            )
        )
        grid = np.asarray(typed, object).reshape(len(columns), -1).T
        labels = (
            None
            if at is None
            else (at, pd.Series(grid[:, at], name=frame.index.name, dtype=object))
        )
        cells = pd.DataFrame(
            grid if at is None else np.delete(grid, at, 1),
            frame.index,
            frame.columns,
            dtype=object,
        )
        return TypedTable(
            frame, cells, codes, sheet.sep, sheet.style.decimal or ".", labels
        )


class _Parsed(NamedTuple):
    frame: pd.DataFrame
    label_position: int | None  # in the file
    codes: list[int]  # as `TypedTable.codes`


def _parse(
    sheet: Sheet, columns: dict[int, pa.ChunkedArray], index: Any, text: Any
) -> _Parsed:
    as_text = {
        find_position(sheet.names, "text", name)
        for name in ([text] if isinstance(text, str | int) else text)
    }
    at, labels = _row_labels(sheet, columns, index)
    if labels is None:
        _warn_of_empty_records(sheet)
    columns = {k: column for k, column in columns.items() if k != at}
    plain = {
        k: column
        for k, column in columns.items()
        if k not in as_text and not _has_code_name(sheet, k)
    }
    numbers = _numbers_at_once(sheet, plain, MAY_BE_CODE)
    codes = {
        k
        for k, column in columns.items()
        if k not in numbers and _holds_ids_or_codes(sheet, k, column)
    }
    others = {
        k: _text(column)
        if k in as_text
        else _numbers_or_text(sheet, k, column, k in codes)
        for k, column in columns.items()
        if k not in numbers
    }
    frame = pd.DataFrame(others)
    if numbers:  # as one block, since pandas is slow to take columns one by one
        block = pd.DataFrame(
            np.array(list(numbers.values())).T, columns=list(numbers), copy=False
        )
        frame = pd.concat([frame, block], axis=1)[list(columns)] if others else block
    if labels is not None:
        frame = frame.set_axis(labels) if columns else pd.DataFrame(index=labels)
    frame.columns = _column_labels(sheet, list(columns))
    if labels is not None:
        refuse_totals(labels, frame.select_dtypes(float).to_numpy(), "row")
    return _Parsed(frame, at, [place for place, k in enumerate(columns) if k in codes])


def _row_labels(
    sheet: Sheet, columns: dict[int, pa.ChunkedArray], index: Any
) -> tuple[int | None, pd.Index | None]:
    if index is None:
        at = label_column(sheet)
    else:
        at = None if index is False else find_position(sheet.names, "index", index)
    if at is None or at not in columns:
        return None, None
    ids = read_ids(
        columns[at],
        np.empty(0, object) if sheet.typed and is_text(columns[at]) else None,
    )
    labels = pd.Index(
        _as_array(ids), name=_column_labels(sheet, [at])[0] if sheet.header_rows else at
    )
    return (
        (None, None)
        if index is None and (labels.hasnans or not labels.is_unique)
        else (at, labels)
    )


def _has_code_name(sheet: Sheet, position: int) -> bool:
    return bool(sheet.header_rows) and (
        is_label_name(sheet.names[position]) or is_code_name(sheet.names[position])
    )


def _numbers_at_once(
    sheet: Sheet, columns: dict[int, pa.ChunkedArray], unless: str | None
) -> dict[int, np.ndarray]:
    """Those of the columns that hold only numbers, none of which matches `unless`.
    Others need a closer look.

    Short columns are joined and read together, since the calls for each would take far
    longer than its cells.
    """
    if sheet.typed or not columns:
        return {}
    found: dict[int, np.ndarray] = {}

    def read(group: list[int]) -> None:
        cells = pa.chunked_array(
            [pa.concat_arrays([chunk for k in group for chunk in columns[k].chunks])]
        )
        with suppress(RowError):
            values = read_numbers(cells, sheet.style)
            if not np.isinf(values).any() and not (
                unless and matches(cells, unless).any()
            ):
                return found.update(
                    zip(group, values.reshape(len(group), -1), strict=True)
                )
        for part in _groups(group, math.ceil(len(group) / 8)) if len(group) > 8 else []:
            read(part)

    if (n_rows := len(next(iter(columns.values())))) < _CELLS_AT_ONCE // 2:
        for group in _groups(list(columns), _CELLS_AT_ONCE // n_rows):
            read(group)
    return found


def _groups(positions: list[int], size: int) -> list[list[int]]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _holds_ids_or_codes(sheet: Sheet, position: int, column: pa.ChunkedArray) -> bool:
    name = sheet.names[position]
    if sheet.header_rows and is_label_name(name):
        return True
    suspect = is_text(column) and (
        is_code_name(name) or bool(matches(column, MAY_BE_CODE).any())
    )
    return suspect and holds_codes(column, name)


def read_matrix(
    sheet: Sheet, known_users: np.ndarray | None, known_items: np.ndarray | None
) -> pd.DataFrame:
    """A sheet with one user a row and one item a column, as a frame of numbers labelled
    with their ids.
    """
    columns = _used_columns(sheet)
    users = None
    if (at := label_column(sheet)) is not None and at in columns:
        users = pd.Index(_as_array(read_ids(columns.pop(at), known_users)))
        _require_distinct(users, "the row's label")
    else:
        _warn_of_empty_records(sheet)
    numbers, values = _numbers_at_once(sheet, columns, None), {}
    for k, column in columns.items():
        try:
            values[k] = numbers[k] if k in numbers else _numbers(sheet, k, column)
        except NotNumbers as error:
            if error.share < 0.9:
                raise
            warnings.warn(
                f"the column {sheet.names[k]!r} holds text, and was left out",
                stacklevel=2,
            )
    if not values:
        raise ValueError("the table has no column of numbers")
    frame = pd.DataFrame(np.array(list(values.values())).T, index=users)
    if sheet.header_rows:
        names = pa.chunked_array([[str(sheet.names[k]) for k in values]])
        frame.columns = pd.Index(np.asarray(read_ids(names, known_items)))
    refuse_totals(frame.index, frame.to_numpy(), "row")
    refuse_totals(frame.columns, frame.to_numpy().T, "column")
    return frame


def _require_distinct(ids: pd.Index, subject: str) -> None:
    """Refuse the first empty or repeated id, in a message that begins
    with `subject`.
    """
    if (wrong := ids.isna() | ids.duplicated()).any():
        row = int(wrong.argmax())
        problem = (
            "is empty" if ids.isna()[row] else f"{ids.tolist()[row]!r} is repeated"
        )
        raise RowError(row, f"{subject} {problem}")


def _warn_of_empty_records(sheet: Sheet) -> None:
    """Rows with no labels are identified by position, so dropping an empty one
    renumbers those below it.
    """
    if sheet.has_empty_record():
        message = (
            "a wholly empty row was left out, so later rows have moved up; to keep "
            "such a row, write NA in it"
        )
        warnings.warn(message, stacklevel=3)


def _as_array(ids: Any) -> np.ndarray:
    if isinstance(ids, pd.Categorical) and ids.isna().any():
        return ids.astype(object)  # as floats, large integers would lose digits
    labels = np.asarray(ids)
    return labels.astype(np.int64) if labels.dtype == np.int32 else labels


def _used_columns(sheet: Sheet) -> dict[int, pa.ChunkedArray]:
    """Every column by its position, but for the nameless empty one that trailing
    separators make.
    """
    columns = dict(enumerate(sheet.read(range(len(sheet.names)))))
    for k in reversed(range(len(columns))):
        if (sheet.header_rows and sheet.names[k]) or columns[k].null_count < len(
            columns[k]
        ):
            break
        del columns[k]
    return columns


def refuse_totals(labels: pd.Index, values: np.ndarray, what: str) -> None:
    """A last row that is called a total and adds up is a spreadsheet's summary, which
    would pass for data.
    """
    if len(labels) < 3 or not re.fullmatch(
        r"(grand)?totals?|sum|mean|average|avg", plain_name(labels[-1])
    ):
        return
    sums, counts = (
        np.nansum(values[:-1], axis=0),
        np.maximum(np.sum(~np.isnan(values[:-1]), axis=0), 1),
    )
    if any(
        np.isclose(values[-1], summary, rtol=0.02).sum() * 2 > len(sums)
        for summary in (sums, sums / counts)
    ):
        raise ValueError(
            f"the last {what}, {labels[-1]!r}, sums up the others and is no data: "
            "take it out"
        )


def _column_labels(sheet: Sheet, positions: list[int]) -> pd.Index:
    if len(sheet.header_rows) > 1:
        return pd.MultiIndex.from_arrays(
            [[cells[k] for k in positions] for cells in sheet.header_rows]
        )
    return pd.Index([sheet.names[k] for k in positions])


def _text(column: pa.ChunkedArray) -> Any:
    cells = unguard_formulas(pc.utf8_trim_whitespace(column.cast(pa.string())))
    return pc.if_else(pc.equal(cells, ""), None, cells).to_pandas().array


def _numbers(sheet: Sheet, position: int, column: pa.ChunkedArray) -> np.ndarray:
    what = (
        f"{sheet.names[position]!r} value"
        if sheet.header_rows
        else f"column {position} value"
    )
    values = read_numbers(column, sheet.style, what)
    if (infinite := np.isinf(values)).any():
        raise RowError(int(infinite.argmax()), f"the {what} is infinite")
    return values


def _numbers_or_text(
    sheet: Sheet, position: int, column: pa.ChunkedArray, is_id: bool
) -> Any:
    if sheet.typed:
        countable = pa.types.is_floating(column.type) or (
            pa.types.is_integer(column.type) and sheet.style.missing
        )
        return (
            _numbers(sheet, position, column).astype(float)
            if countable and not is_id
            else column.to_pandas().array
        )
    if is_id:
        return _text(column)
    try:
        return _numbers(sheet, position, column)
    except NotNumbers as error:
        # Codes such as 85123A and C536379.
        if error.share > 0.5 or matches(error.strays, _CODE).sum() > 1:
            return _text(column)
        raise RowError(
            error.row, f"{error.problem}, or keep the column as it is with text="
        ) from None
