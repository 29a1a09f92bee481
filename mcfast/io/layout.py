"""Where the table stands among the first rows of a sheet: below which titles, and under
which header.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from mcfast.data.columns import plain_name, role_of
from mcfast.data.text import is_gap, is_number

SAMPLE_ROWS = 200
SAMPLE_CELLS = 20_000
_MAX_ROWS_ABOVE = 100
_JUDGED_COLUMNS = 1000  # of a wider table, only the first so many are looked at
_YEAR = re.compile(r"(1[6-9]|2[01])\d\d(\.0)?")
_LABEL_HEADING = re.compile(
    r"(country|region|state|area|geo|series|indicator|entity|location|station"
    r"|gene)?(name|code|id)?"
)
_RULE = re.compile(r"[-=:+ ]*")


class NoRows(ValueError):
    """The file holds no data. Readers of a folder of parts, or of a user's history,
    accept that.
    """


class Row(NamedTuple):
    line: int  # where it begins, counting from 1
    cells: list[str]


class Expectation(NamedTuple):
    """What the caller knows of the table."""

    wide: bool | None  # one item a column, or one rating a row; None if either may be
    names: Sequence[str] = ()  # columns that were asked for by name
    # Whether it may be a single column of ids, with no header.
    may_be_list: bool = False
    # Whether each row has an id, so that one which begins with an empty cell is the
    # header.
    has_ids: bool = False


@dataclass(frozen=True)
class Layout:
    names: list[Hashable]  # positions, if there is no header
    # The names, with any rows of labels next to them, such as units or classes.
    header_rows: list[list[str]]
    body: list[Row]  # the first rows of data
    min_width: int  # a row may lack the cells that a trailing separator makes
    numeric: frozenset[int]  # the columns that hold mostly numbers


def common_width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def find_layout(rows: list[Row], header: bool | None, expected: Expectation) -> Layout:
    """`rows` are the first that are not blank, trimmed. Rows are passed over only as
    comments, or above a header.
    """
    if not rows:
        raise NoRows("the file is empty")
    sample = _Sample(rows, expected)
    at = None if header is False else sample.find_header(certain=bool(header))
    if at is None:
        body = rows[
            next((k for k, row in enumerate(rows) if not sample.is_comment(row)), 0) :
        ]
        width = max(_used_width(row.cells[: sample.width]) for row in body)
        return Layout(
            list(range(sample.width)), [], body, width, frozenset(sample.numeric)
        )

    end = at + 1
    labelled = (
        sample.wide
        and not sample.names_the_roles(rows[at].cells)
        and len(sample.numeric) > 1
    )
    while (
        labelled
        and end < len(rows) - 1
        and (sample.is_labels(rows[end]) or sample.is_years(end))
    ):
        end += 1
    if (
        end > at + 1
        and rows[end - 1].line > rows[end - 2].line + 1
        and sample.is_years(end - 1)
    ):
        at = end - 1  # the words above an empty line were a title
    body = rows[end + (end < len(rows) and sample.is_rule(rows[end])) :]
    if not body:
        raise NoRows("there are no rows below the header")
    header_rows = [row.cells for row in rows[at:end]]
    # As NumPy writes a header.
    header_rows[0] = [header_rows[0][0].removeprefix("# "), *header_rows[0][1:]]
    n_names = _used_width(header_rows[0])
    width = max(common_width(body), n_names)
    if n_names == width - 1 == len(header_rows[0]) and _has_row_names(
        body, sample.wide
    ):
        header_rows[0] = ["", *header_rows[0]]
    elif any(any(row.cells[len(header_rows[0]) :]) for row in body):
        width = len(header_rows[0])  # the longer rows will be refused
    header_rows = [(cells + [""] * width)[:width] for cells in header_rows]
    names = max(header_rows, key=lambda cells: len(set(cells) - {""}))
    return Layout(
        list(names), header_rows, body, _used_width(names), frozenset(sample.numeric)
    )


def _used_width(cells: list[str]) -> int:
    return next((k + 1 for k in reversed(range(len(cells))) if cells[k]), 0)


def _has_row_names(body: list[Row], wide: bool) -> bool:
    """R's write.table gives the column of row names no place in the header."""
    labels = [row.cells[0] for row in body]
    named = wide and len(set(labels)) == len(labels) and not any(map(is_number, labels))
    return (named or labels == [str(k + 1) for k in range(len(body))]) and any(
        row.cells[-1] for row in body
    )


class _Sample:
    """A sheet's first rows, with the tests that tell titles, headers and data apart."""

    def __init__(self, rows: list[Row], expected: Expectation) -> None:
        self.rows, self.wanted = rows, {plain_name(name) for name in expected.names}
        self.width = common_width(rows)
        self.full = [row.cells for row in rows if len(row.cells) == self.width]
        self.wide = self.width > 4 if expected.wide is None else expected.wide
        self.is_list = expected.may_be_list and self.width == 1
        self.may_be_wide, self.has_ids = expected.wide is not False, expected.has_ids

    @cached_property
    def numeric(self) -> list[int]:
        """The columns that hold mostly numbers, judged by the later rows, where no
        header is.
        """
        later = [cells[:_JUDGED_COLUMNS] for cells in self.full[len(self.full) // 2 :]]
        columns = (
            [cell for cell in column if not is_gap(cell)]
            for column in zip(*later, strict=True)
        )
        return [
            k
            for k, cells in enumerate(columns)
            if 2 * sum(map(is_number, cells)) > len(cells)
        ]

    def find_header(self, certain: bool) -> int | None:
        top = self.rows[:_MAX_ROWS_ABOVE]
        named = next(
            (k for k, row in enumerate(top) if self.names_the_roles(row.cells)), None
        )
        if named is not None:
            if data := [row for row in top[:named] if self._is_data(row)]:
                raise ValueError(
                    f"line {top[named].line} is a header, but line {data[0].line} "
                    "above it looks like data: "
                    "move the header up, or leave those lines out with "
                    f"skip_rows={top[named].line - 1}"
                )
            return named
        for k, row in enumerate(top):
            if self.is_comment(row):
                continue
            if self.width - 1 <= len(row.cells) and self._is_header(k, certain):
                return k
            if not self._is_title(row):
                break
        return 0 if certain else None

    def is_comment(self, row: Row) -> bool:
        return (
            row.cells[0].startswith(("#", "%", "```")) and len(row.cells) != self.width
        )

    def is_rule(self, row: Row) -> bool:
        """Whether the row only underlines the header. Among plain numbers, single
        dashes are a row of gaps.
        """
        may_be_gaps = self.wide and 0 in self.numeric and max(map(len, row.cells)) < 3
        return all(map(_RULE.fullmatch, row.cells)) and not may_be_gaps

    def is_years(self, k: int) -> bool:
        """Whether the row's numbers are years in order, after any labels, and the rows
        below hold other numbers.
        """
        years = _years(self.rows[k])
        in_order = len(set(years)) > 1 and (
            years in (sorted(years), sorted(years)[::-1]) or len(years) > 3
        )
        if not in_order or not self.may_be_wide or len(self.numeric) > 2 * len(years):
            return False
        in_place = [
            j
            for j, cell in enumerate(self.rows[k].cells[:_JUDGED_COLUMNS])
            if _YEAR.fullmatch(cell)
        ]
        below = [row.cells for row in self.rows[k + 1 :]]
        under = [
            cells[j]
            for cells in below
            for j in in_place
            if j < len(cells) and is_number(cells[j])
        ]
        if len(under) <= 2 * sum(_YEAR.fullmatch(cell) is not None for cell in under):
            return False
        return self.wide or len(years) > 2 or 0 not in self.numeric

    def is_labels(self, row: Row) -> bool:
        """Whether the row has words where the table has numbers."""
        cells = [row.cells[k] for k in self.numeric if k < len(row.cells)]
        n_words = sum(not is_gap(cell) and not is_number(cell) for cell in cells)
        return 2 * n_words > len(self.numeric) and not any(map(is_number, cells))

    def names_the_roles(self, cells: list[str]) -> bool:
        if self.wanted and self.wanted <= set(map(plain_name, cells)):
            return len(cells) >= self.width - 1 or len(self.wanted) > 1
        return len(cells) < 100 and {"user", "item"} <= set(map(role_of, cells))

    def _is_data(self, row: Row) -> bool:
        cells = row.cells
        filled = len(cells) == self.width and sum(map(bool, cells)) >= min(
            3, self.width
        )
        return (
            filled
            and bool(self.numeric)
            and all(is_number(cells[k]) or is_gap(cells[k]) for k in self.numeric)
        )

    def _is_title(self, row: Row) -> bool:
        filled = [cell for cell in row.cells if cell]
        sparse = len(row.cells) != self.width or len(filled) <= min(
            self.width - 1, max(2, self.width // 2)
        )
        return sparse and not all(is_number(cell) or is_gap(cell) for cell in filled)

    def _is_header(self, k: int, certain: bool) -> bool:
        row, below = self.rows[k], self.rows[k + 1 :]
        cells = row.cells
        if self.is_list:
            return certain or role_of(cells[0]) in ("user", "item")
        if (
            self.width > 1
            and sum(map(bool, cells)) < 2
            and (cells[0] or self.width > 2)
        ):
            return False
        has_numbers = any(map(is_number, cells[:_JUDGED_COLUMNS]))
        if has_numbers and (self.is_years(k) or self._heads_labels(row, below)):
            return True
        if not has_numbers and (
            self.is_labels(row) or (certain and not self._is_title(row))
        ):
            return True
        if self._is_title(row) and (cells[0] or not all(cells[1:])):
            return False
        if (
            certain
            or (self.has_ids and not cells[0])
            or role_of(cells[0]) in ("user", "item")
        ):
            return True
        if has_numbers:
            return self.may_be_wide and self._are_numbered_columns(row, below)
        if self.numeric:
            return any(not is_gap(cells[j]) for j in self.numeric if j < len(cells))
        if any(
            cell == other
            for row_below in below
            for cell, other in zip(cells, row_below.cells, strict=False)
        ):
            return False
        if self.wide or any(map(role_of, cells)):
            return True
        raise _unclear(row)

    def _heads_labels(self, row: Row, below: list[Row]) -> bool:
        """Whether it begins with a usual heading of labels, or counts upwards after
        several labels.
        """
        first, n_labels = row.cells[0], min(self.numeric, default=0)
        if not self.may_be_wide or any(other.cells[0] == first for other in below):
            return False
        if plain_name(first) and _LABEL_HEADING.fullmatch(plain_name(first)):
            return True
        counting = [
            _counts_upwards(other.cells[n_labels:]) for other in (row, *below[:3])
        ]
        return n_labels > 1 and counting[0] and not any(counting[1:])

    def _are_numbered_columns(self, row: Row, below: list[Row]) -> bool:
        """Whether a row of numbers is a header of item numbers or years. Raises if it
        could as well be data.
        """
        corner, *cells = row.cells[: _used_width(row.cells)]
        if (
            not cells
            or not all(cells)
            or len(set(cells)) < len(cells)
            or (len(cells) < 2 and not self.wide)
        ):
            return False
        labels = [other.cells[0] for other in below]
        counts_from_zero = len(cells) > 1 and cells == [
            str(j) for j in range(len(cells))
        ]
        if not corner:
            if not all(labels) or len(set(labels)) < len(labels):
                return False
            if 0 in self.numeric and not all(
                cell.isdecimal() for cell in cells + labels
            ):
                return any(not is_number(cell) and not is_gap(cell) for cell in cells)
            if (
                counts_from_zero
                or (self.wide and 0 not in self.numeric)
                or (len(cells) > 4 and _rises(row))
            ):
                return True
            raise _unclear(row)  # its first cell may just be missing
        words = [
            j
            for j in self.numeric
            if _has_word(row, j) and not any(_has_word(other, j) for other in below)
        ]
        if words:
            if not self.wide and words == [0]:
                raise _unclear(row)
            return self.wide
        if (
            not self.wide
            or len(cells) < 2
            or not _rises(row)
            or all(_rises(other) and all(other.cells) for other in below[:3])
        ):
            return False
        if is_number(corner):
            first = int(corner) if corner.isdecimal() else -1
            consecutive = cells == [str(first + 1 + j) for j in range(len(cells))]
            if not consecutive or (first in range(1, 1000) and len(cells) < 4):
                return False
        elif stem(corner) in map(stem, labels):
            return False
        seen = {cell.removesuffix(".0") for other in below for cell in other.cells[1:]}
        few = len(cells) < 5 and int(cells[0]) < 1000 and corner != "0"
        if few or 2 * len(seen.intersection(cells)) > len(cells):
            raise _unclear(row)
        return True


def _has_word(row: Row, position: int) -> bool:
    return (
        position < len(row.cells)
        and not is_number(row.cells[position])
        and not is_gap(row.cells[position])
    )


def _years(row: Row) -> list[str]:
    """The row's numbers if all are years, and otherwise none."""
    numbers = [cell for cell in row.cells[:_JUDGED_COLUMNS] if is_number(cell)]
    return numbers if all(map(_YEAR.fullmatch, numbers)) else []


def _counts_upwards(cells: list[str]) -> bool:
    cells = cells[: _used_width(cells)]
    return (
        len(cells) > 5
        and cells[0].isdecimal()
        and cells == [str(int(cells[0]) + j) for j in range(len(cells))]
    )


def stem(label: str) -> str:
    return label.rstrip("0123456789")


def _rises(row: Row) -> bool:
    cells = row.cells[1 : _used_width(row.cells)]
    return all(cell.isdecimal() for cell in cells) and all(
        int(a) < int(b) for a, b in pairwise(cells)
    )


def _unclear(row: Row) -> ValueError:
    return ValueError(
        f"line {row.line} may be a header or data: say which with header=True or "
        "header=False"
    )
