"""Delimited text. Arrow parses it on all cores; Python's csv module reads what is too
untidy for Arrow.
"""

import csv
import importlib.util
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mcfast.data.text import in_parallel, is_gap, is_number, is_text, mask
from mcfast.io.footer import footer_start
from mcfast.io.layout import Expectation, Layout, Row, common_width
from mcfast.io.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS, MAX_LINE_BYTES, PastLimit
from mcfast.io.options import FileOptions
from mcfast.io.sheet import TextSheet, first_rows, is_blank, trimmed
from mcfast.io.source import Bytes, as_cell, as_utf8

# In order of preference, where several split the rows equally well.
_SEPARATORS = ("\t", "::", ";", ",", "|", " ")
# Both parsers split at one byte, so this one stands in for a longer separator.
_STAND_IN = "\x1f"
_HEAD_BYTES = 1 << 17
_TAIL_BYTES, _TAIL_LINES = 1 << 17, 100  # where a footer is looked for
_SCAN_BYTES = 1 << 19
# Setting up a column takes Arrow as long as the csv module takes over this much text
# (measured on tables of numbers).
_MIN_COLUMN_BYTES, _MANY_COLUMNS = 1000, 200
_MINUS_ZERO = re.compile(rb"-0(?!\.)")
_LINE_END = re.compile(rb"\r\n?|\n")


class DelimitedSheet(TextSheet):
    def __init__(
        self, data: Bytes, options: FileOptions, expected: Expectation
    ) -> None:
        _check_line_lengths(data)
        data = as_utf8(data, options.get("encoding"))
        skip, sep = options.get("skip_rows") or 0, options.get("sep")
        # A first line for Excel.
        if told := re.match(rb'"?sep=([^\r\n])"?[\r\n]', data[:10]):
            skip, sep = max(skip, 1), sep or told[1].decode()
        sep = sep or _find_separator(data, _offset_of_line(data, skip))
        if len(sep.encode()) > 1:
            if data.find(_STAND_IN.encode()) >= 0:
                raise ValueError(
                    "the file holds the control character 0x1F, and so is not plain "
                    "text"
                )
            data, sep = bytes(data).replace(sep.encode(), _STAND_IN.encode()), _STAND_IN
        self._data, self._sep = data, sep
        self.sep = sep if sep in ";\t|" else ","
        self._quoted = sep != _STAND_IN and data.find(b'"') >= 0
        self._tight = True  # no padding stands between a separator and a quote
        if self._quoted:
            self._check_quotes(skip)
        super().__init__(
            options | {"skip_rows": skip}, expected, points_may_group=sep == ";"
        )

    def rows(self, skip: int) -> Iterator[Row]:
        return _split(self._data, self._sep, skip, quoted=self._quoted)

    def end_before(self, line: int) -> None:
        self._data = self._data[: _offset_of_line(self._data, line - 1)]

    def drop_footer(self, layout: Layout) -> bool:
        start = _offset_of_line(self._data, layout.body[0].line - 1)
        cut = max(start, len(self._data) - _TAIL_BYTES)
        lines = self._data[cut:].splitlines(keepends=True)[cut > start :][-_TAIL_LINES:]
        n_quotes = np.cumsum(
            [line.count(b'"') * self._quoted for line in reversed(lines)]
        )[::-1]
        # Not from the middle of a quoted cell.
        lines = lines[int(np.argmin(n_quotes % 2)) :] if lines else []
        rows = _split(b"".join(lines), self._sep, 0, quoted=self._quoted)
        if (line := footer_start(list(map(trimmed, rows)), layout)) is not None:
            self._data = self._data[
                : len(self._data) - sum(map(len, lines[line - 1 :]))
            ]
        return line is not None

    def read(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        if self._suits_arrow:
            # Rows of another width: the slow reader accepts them or names the line.
            with suppress(pa.ArrowInvalid):
                return self._read_with_arrow(dict.fromkeys(positions, pa.string()))
        return super().read(positions)

    def read_as(
        self, positions: Sequence[int], types: Sequence[pa.DataType]
    ) -> list[pa.ChunkedArray]:
        if any(map(pa.types.is_integer, types)) and _may_hide_digits(
            self._data, self._start, self._sep
        ):
            types = [
                pa.string() if pa.types.is_integer(type_) else type_ for type_ in types
            ]
        if self._suits_arrow:
            with suppress(pa.ArrowInvalid):
                return self._read_with_arrow(dict(zip(positions, types, strict=True)))
        return self.read(positions)

    @cached_property
    def _start(self) -> int:
        return _offset_of_line(self._data, self.lines_above)

    @cached_property
    def _suits_arrow(self) -> bool:
        """Arrow takes a run of spaces for many separators, and a quote after padding
        for part of the cell.
        """
        if len(self.names) > max(_MANY_COLUMNS, len(self._data) // _MIN_COLUMN_BYTES):
            return False
        aligned = (
            self._sep == " "
            and pc.match_substring_regex(as_cell(self._data), r"(^|\s) | (\s|$)")[
                0
            ].as_py()
        )
        return self._tight and not aligned

    def has_empty_record(self) -> bool:
        sep = rf"\x{ord(self._sep):02x}"
        body = as_cell(self._data, self._start)
        return pc.match_substring_regex(
            body, rf"[\r\n]{sep}+[\r\n][\s{sep}]*[^\s{sep}]"
        )[0].as_py()

    def _check_quotes(self, skip: int) -> None:
        """Parsers let a stray quote swallow the rows up to the next one, so the quoting
        is checked beforehand.
        """
        start, last = _offset_of_line(self._data, skip), self._data.rfind(b'"', 0)
        end = _LINE_END.search(self._data, last)
        text = as_cell(
            self._data, start, max(start, end.end() if end else len(self._data))
        )
        if _is_well_quoted(text, self._sep, padding=""):
            return
        self._tight = False
        if _is_well_quoted(text, self._sep, padding=" *"):
            return
        if self._sep in ",; " or self._data[start : start + 1] == b'"':
            for _ in _split(self._data, self._sep, skip, quoted=True, strict=True):
                pass
        else:  # files with tabs or bars are often written with no quoting at all
            self._quoted, self._tight = False, True

    def _read_with_arrow(self, types: dict[int, pa.DataType]) -> list[pa.ChunkedArray]:
        columns = self._parse(types)
        blank = _blank_rows(columns)
        if blank is not None and len(types) < len(self.names):
            blank = _blank_rows(
                self._parse(dict.fromkeys(range(len(self.names)), pa.string()))
            )
        return (
            columns if blank is None else [column.filter(~blank) for column in columns]
        )

    def _parse(self, types: dict[int, pa.DataType]) -> list[pa.ChunkedArray]:
        names = [str(k) for k in range(len(self.names))]
        quoted = self._quoted and self._data.find(b'"', self._start) >= 0
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(self._data)[self._start :]),
            pyarrow.csv.ReadOptions(
                column_names=names,
                block_size=min(max(1 << 20, 4096 * len(names)), 1 << 30),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._sep,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                invalid_row_handler=lambda row: (
                    "skip" if is_blank(row.text.split(self._sep)) else "error"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                column_types={names[k]: type_ for k, type_ in types.items()},
                include_columns=[names[k] for k in types],
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return table.columns


def _offset_of_line(data: Bytes, line: int) -> int:
    """Where the text goes on after this many lines."""
    ends = [end.end() for end in islice(_LINE_END.finditer(data), line)]
    return len(data) if len(ends) < line else ends[-1] if ends else 0


def _check_line_lengths(data: Bytes) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = start + MAX_LINE_BYTES + 1
        if (last := data.rfind(b"\n", start, end)) < 0 and (
            last := data.rfind(b"\r", start, end)
        ) < 0:
            line = (
                sum(
                    data[k : min(k + _SCAN_BYTES, start)].count(b"\n")
                    for k in range(0, start, _SCAN_BYTES)
                )
                + 1
            )
            raise PastLimit(
                f"line {line} is longer than the limit of {MAX_LINE_BYTES // 10**6} MB"
            )
        start = last + 1


@cache
def _csv_parser() -> Any:
    """A private copy of the csv module's parser, so that raising its limit on a cell
    affects no other user of it.
    """
    spec: Any = importlib.util.find_spec(csv.reader.__module__)
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_CELL_CHARACTERS)
    return parser


def _narrow_enough(lines: Iterator[str], sep: str, skip: int) -> Iterator[str]:
    for number, line in enumerate(lines, skip + 1):
        if len(line) > MAX_COLUMNS and line.count(sep) >= MAX_COLUMNS:
            raise PastLimit(
                f"line {number} has more than the limit of {MAX_COLUMNS:,} columns: "
                "store one value a row"
            )
        yield line


def _split(
    data: Bytes, sep: str, skip: int, quoted: bool, strict: bool = False
) -> Iterator[Row]:
    # A sample may end in mid-character.
    text = io.TextIOWrapper(pa.BufferReader(data), "utf-8", "ignore", newline="")
    lines: Iterator[str] = _narrow_enough(islice(text, skip, None), sep, skip)
    if sep == " ":
        lines = (line.strip() + "\n" for line in lines)
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = _csv_parser().reader(
        lines, delimiter=sep, skipinitialspace=True, quoting=quoting, strict=strict
    )
    line = skip + 1
    try:
        for cells in reader:
            if not is_blank(cells):
                yield Row(line, cells)
            line = skip + reader.line_num + 1
    except _csv_parser().Error as error:
        if "field limit" in str(error):
            raise PastLimit(
                f"line {line} has a cell past the limit of {MAX_CELL_CHARACTERS:,} "
                "characters"
            ) from None
        raise ValueError(
            f"line {line} has a quote that does not close where its cell ends ({error})"
        ) from None


class _Merit(NamedTuple):
    """How well a separator splits the first rows. Earlier fields count for more."""

    usable: bool = False  # most rows get the same number of cells
    all_numbers: bool = False
    # False for spaces and bars, which are common in text, unless they split off a
    # number.
    likely: bool = False
    not_space: bool = False
    share: float = 0.0


def _find_separator(data: Bytes, start: int) -> str:
    end = _LINE_END.search(data, start + _HEAD_BYTES)
    head = data[start : end.end() if end else len(data)]
    merits = {sep: _merit(head, sep) for sep in _SEPARATORS if sep.encode() in head}
    best = max(merits, key=merits.__getitem__, default=",")
    return "," if best == " " and not merits[best].usable else best


def _merit(head: bytes, sep: str) -> _Merit:
    if sep == "::":
        head, sep = head.replace(b"::", _STAND_IN.encode()), _STAND_IN
    try:
        rows = first_rows(
            _split(head, sep, 0, quoted=sep in ",; " or head.lstrip().startswith(b'"'))
        )
    except ValueError as error:
        # A separator that only breaks a limit may still win, so that the limit is
        # reported.
        return _Merit(usable=isinstance(error, PastLimit))
    width = common_width(rows)
    later = rows[len(rows) // 2 :]  # titles and the header stand above them
    even = [row.cells[:20] for row in later if len(row.cells) == width]
    if width == 1:
        return _Merit()
    numbers = [
        is_number(cell) for cells in even[-10:] for cell in cells if not is_gap(cell)
    ]
    n_even = sum(len(row.cells) == width for row in rows)
    usable = 2 * len(even) >= len(later) and n_even >= min(2, len(rows))
    all_numbers = usable and len(even) == len(later) and all(numbers)
    return _Merit(
        usable,
        all_numbers,
        sep not in " |" or any(numbers),
        sep != " ",
        n_even / len(rows),
    )


def _is_well_quoted(text: pa.Array, sep: str, padding: str) -> bool:
    ends = rf"\x{ord(sep):02x}\r\n"
    cell = rf'{padding}"(?:[^"]|"")*"{padding}| *(?:[^" {ends}][^{ends}]*)?'
    return pc.match_substring_regex(text, rf"\A(?:(?:{cell})[{ends}])*(?:{cell})\z")[
        0
    ].as_py()


def _may_hide_digits(data: Bytes, start: int, sep: str) -> bool:
    """Whether any cell may be one of 007, 0x1F, +7 and -0, which Arrow must not take
    for plain integers.
    """
    if re.match(rb"0[0-9xX]", data[start : start + 2]) or data.find(b"+", start) >= 0:
        return True
    if (first_minus := data.find(b"-", start)) >= 0 and _MINUS_ZERO.search(
        data, first_minus
    ):
        return True
    characters = np.frombuffer(data, np.uint8)

    def scan(at: int) -> bool:
        """Whether a cell in this piece starts with a 0 that a digit or a letter
        follows.
        """
        piece = characters[at : at + _SCAN_BYTES + 2]
        # Line ends, padding, quotes and most separators.
        between_cells = piece < ord(".")
        if sep > "-":
            between_cells |= piece == ord(sep)
        leading_zero = (piece[1:-1] == ord("0")) & between_cells[:-2]
        leading_zero &= piece[2:] >= ord("0")
        return bool(
            (leading_zero & ~between_cells[2:] if sep > "-" else leading_zero).any()
        )

    return any(
        in_parallel(scan, range(start, len(data), _SCAN_BYTES), n_cells=len(data) // 8)
    )


def _blank_rows(columns: list[pa.ChunkedArray]) -> np.ndarray | None:
    """The rows in which all of these columns are empty, if there are any."""
    if any(not is_text(column) and not column.null_count for column in columns):
        return None
    blank = np.True_
    for column in columns:
        blank = blank & mask(
            pc.utf8_is_space(column).fill_null(True)
            if is_text(column)
            else column.is_null()
        )
        if not blank.any():
            return None
    return blank  # type: ignore[return-value]
