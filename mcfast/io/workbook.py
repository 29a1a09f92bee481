"""Excel workbooks (.xlsx). Cells are turned into the text that they stand for, and then
read as any other sheet's.
"""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa

from mcfast._checks import check_memory
from mcfast.io.footer import footer_start
from mcfast.io.layout import SAMPLE_ROWS, Expectation, Layout, Row
from mcfast.io.options import FileOptions
from mcfast.io.sheet import TextSheet, is_blank, trimmed
from mcfast.io.source import Bytes

# The text of the cells in use, by line and column, both counted from 1.
Grid = dict[int, dict[int, str]]
Place = tuple[int, int]

_USUAL_WIDTH = 500
_MAX_ROWS = 1 << 20  # as in Excel
_STRICT_NAMESPACE = re.compile(rb'="http://purl\.oclc\.org/ooxml/(\w+)/')
_USUAL_NAMESPACE = rb'="http://schemas.openxmlformats.org/\1/2006/'


class WorkbookSheet(TextSheet):
    def __init__(
        self, data: Bytes, options: FileOptions, expected: Expectation
    ) -> None:
        grid, self._unsaved = _read_table(data, options.get("sheet"))
        used = set().union(*grid.values())
        self._columns = range(min(used, default=1), max(used, default=1) + 1)
        check_memory(
            32 * len(grid) * len(self._columns),
            f"{len(grid):,} rows of {len(self._columns):,} columns",
        )
        self._rows = [Row(line, self._dense(cells)) for line, cells in grid.items()]
        super().__init__(options, expected)

    def rows(self, skip: int) -> Iterator[Row]:
        return (row for row in self._rows if row.line > skip)

    def end_before(self, line: int) -> None:
        self._rows = [row for row in self._rows if row.line < line]

    def drop_footer(self, layout: Layout) -> bool:
        last_rows = [
            trimmed(row)
            for row in self._rows[-SAMPLE_ROWS:]
            if row.line >= layout.body[0].line
        ]
        if (line := footer_start(last_rows, layout)) is not None:
            self.end_before(line)
        return line is not None

    def read(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        from openpyxl.utils import get_column_letter

        wanted = {self._columns[position] for position in positions}
        for line, column in self._unsaved:
            if column in wanted and self.lines_above < line <= self._rows[-1].line:
                raise ValueError(
                    f"the cell {get_column_letter(column)}{line} holds a formula with "
                    "no saved value: open the "
                    "workbook in a spreadsheet program, recalculate it and save it"
                )
        return super().read(positions)

    def has_empty_record(self) -> bool:
        return any(
            below.line > row.line + 1
            for row, below in pairwise(self.rows(self.lines_above))
        )

    def _dense(self, cells: dict[int, str]) -> list[str]:
        row = [""] * len(self._columns)
        for column, text in cells.items():
            row[column - self._columns.start] = text
        return row


def _read_table(data: Bytes, name: str | None) -> tuple[Grid, list[Place]]:
    """The cells of the sheet that holds the table, and the places of its formulas that
    have no saved value.
    """
    try:
        # About styles that it cannot keep.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            data = _as_transitional(data)
            book = _open(data, saved_values=False)
            sheets = {
                sheet.title: _read_sheet(sheet)
                for sheet in book.worksheets
                if name in (None, sheet.title)
            }
            tables = [
                title for title, (grid, _) in sheets.items() if _is_table(grid)
            ] or list(sheets)
            if len(tables) == 1:
                grid, formulas = sheets[tables[0]]
                unsaved = (
                    _put_saved_values(data, tables[0], grid, formulas)
                    if formulas
                    else []
                )
                return {
                    line: cells
                    for line, cells in grid.items()
                    if not is_blank(cells.values())
                }, unsaved
    except MemoryError:
        raise
    except Exception as error:
        # Openpyxl lets the errors of zipfile, zlib and its XML parser through, and
        # more.
        raise ValueError(f"the workbook is damaged: {error}") from None
    raise ValueError(
        f"choose one of the workbook's sheets with sheet=: {book.sheetnames}"
    )


def _as_transitional(data: Bytes) -> Bytes:
    """Give a workbook in Strict Open XML the usual namespaces, which openpyxl needs."""
    archive = zipfile.ZipFile(pa.BufferReader(data))
    if _STRICT_NAMESPACE.search(archive.read("xl/workbook.xml")) is None:
        return data
    usual = io.BytesIO()
    with zipfile.ZipFile(usual, "w") as copy:
        for name in archive.namelist():
            content = _STRICT_NAMESPACE.sub(_USUAL_NAMESPACE, archive.read(name))
            copy.writestr(name, content)
    return usual.getvalue()


def _open(data: Bytes, saved_values: bool) -> Any:
    import openpyxl

    return openpyxl.load_workbook(
        pa.BufferReader(data), read_only=True, data_only=saved_values, keep_links=False
    )


def _is_table(grid: Grid) -> bool:
    return len(grid) > 1 and len(set().union(*grid.values())) > 1


def _rows(sheet: Any, **options: Any) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # the stated size may be wrong, and would cut rows off
    for line, row in enumerate(sheet.iter_rows(**options), 1):
        if line > _MAX_ROWS:
            raise ValueError(f"it has more than {_MAX_ROWS:,} rows")
        yield row


def _used_width(sheet: Any) -> int:
    width = 1
    for values in _rows(sheet, values_only=True):
        if (beyond := values[width:]).count(None) < len(beyond):
            width = max(k for k, value in enumerate(values, 1) if value is not None)
    return width


def _read_sheet(sheet: Any, width: int | None = None) -> tuple[Grid, set[Place]]:
    """The text of the cells, and the places of the formulas."""
    grid: Grid = {}
    formulas = set()
    for row in _rows(sheet, max_col=width):
        # A row is padded up to its last formatted cell, perhaps in XFD.
        if width is None and len(row) > _USUAL_WIDTH:
            return _read_sheet(sheet, _used_width(sheet))
        for cell in row:
            if cell.value is not None and (text := _text(cell)):
                grid.setdefault(cell.row, {})[cell.column] = text
                if cell.data_type == "f":
                    formulas.add((cell.row, cell.column))
    return grid, formulas


def _put_saved_values(
    data: Bytes, title: str, grid: Grid, formulas: set[Place]
) -> list[Place]:
    """Replace formulas by their saved values, and return the places of those that have
    none.

    Libraries that write formulas cannot work them out. They save no value, or a 0 and a
    request to recalculate.
    """
    rows = _rows(
        _open(data, saved_values=True)[title],
        max_col=max(column for _, column in formulas),
    )
    cells = [
        cell
        for line, row in enumerate(rows, 1)
        for k, cell in enumerate(row, 1)
        if (line, k) in formulas
    ]
    settings = zipfile.ZipFile(pa.BufferReader(data)).read("xl/workbook.xml")
    stale = re.search(rb'fullCalcOnLoad="(1|true)"', settings) and not any(
        cell.value for cell in cells
    )
    unsaved = []
    for cell in cells:
        if stale or (cell.value is None and cell.data_type == "n"):
            unsaved.append((cell.row, cell.column))
            # Holds the place while the layout is found, and is never read.
            grid[cell.row][cell.column] = "0"
        else:
            grid[cell.row][cell.column] = _text(cell)
    return unsaved


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, str) and "_x" in value:
        from openpyxl.utils.escape import unescape

        # Excel spells a carriage return _x000D_.
        return unescape(value)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    # 7, shown as 007.
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else str(value)
