"""`Sheet`: a table in a file, whatever the format. It hands out columns, and knows
where each row came from.
"""

import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice

import pyarrow as pa

from mcfast.data.text import unguard_formulas
from mcfast.io.layout import (
    SAMPLE_CELLS,
    SAMPLE_ROWS,
    Expectation,
    Layout,
    Row,
    find_layout,
)
from mcfast.io.numbers import NumberStyle
from mcfast.io.options import FileOptions

_BATCH_ROWS, _BATCH_CELLS = 50_000, 5_000_000
# The lines above a series matrix of the Gene Expression Omnibus.
_METADATA = re.compile(r"![A-Za-z]+_")


class Sheet(ABC):
    names: list[Hashable]  # positions, if there is no header
    header_rows: list[list[str]]
    sample: list[list[str]]  # the first rows of data as text
    style: NumberStyle
    sep = ","  # the separator to write the table back with
    typed = False  # whether the file states its columns' types, as Parquet does

    @abstractmethod
    def read(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        """These columns, without the rows that are wholly blank. Empty cells are null,
        or only padding.
        """

    @abstractmethod
    def place(self, row: int) -> str:
        """Where the user will find a row of the columns, as in "line 12"."""

    def read_as(
        self, positions: Sequence[int], types: Sequence[pa.DataType]
    ) -> list[pa.ChunkedArray]:
        """As `read`, but the columns may come as these types where that is quicker and
        loses nothing of a cell.
        """
        return self.read(positions)

    def has_empty_record(self) -> bool:
        """Whether a row of empty cells, as against an empty line, stands between the
        rows of data.
        """
        return False

    def sampled(self, position: int) -> list[str]:
        return [cells[position] for cells in self.sample]


def first_rows(rows: Iterable[Row]) -> list[Row]:
    """Enough trimmed rows to show the layout."""
    sample: list[Row] = []
    n_cells = 0
    for row in islice(
        dropwhile(lambda row: _METADATA.match(row.cells[0]), rows), SAMPLE_ROWS
    ):
        sample.append(trimmed(row))
        n_cells += len(row.cells)
        if n_cells > SAMPLE_CELLS and len(sample) >= 10:
            break
    return sample


def trimmed(row: Row) -> Row:
    return Row(row.line, list(map(str.strip, row.cells)))


def is_blank(cells: Iterable[str]) -> bool:
    return not "".join(cells).strip()


class TextSheet(Sheet):
    """A sheet whose rows are lists of text, with a layout that has to be found."""

    def __init__(
        self,
        options: FileOptions,
        expected: Expectation,
        points_may_group: bool = False,
    ) -> None:
        skip = options.get("skip_rows") or 0
        if n_footer := options.get("skip_footer"):
            last = deque(self.rows(skip), n_footer)
            self.end_before(last[0].line if last else 1)
        layout = find_layout(
            first_rows(self.rows(skip)), options.get("header"), expected
        )
        if n_footer is None and self.drop_footer(layout):
            layout = find_layout(
                first_rows(self.rows(skip)), options.get("header"), expected
            )
        self.header_rows = [_unguarded(cells) for cells in layout.header_rows]
        self.names = (
            list(_unguarded(layout.names)) if layout.header_rows else layout.names
        )
        self.lines_above, self._min_width = layout.body[0].line - 1, layout.min_width
        self.sample = [self._padded(row) for row in layout.body]
        cells = islice(chain.from_iterable(self.sample), 10 * SAMPLE_CELLS)
        self.style = NumberStyle.of(
            cells, options.get("decimal"), options.get("missing"), points_may_group
        )

    @abstractmethod
    def rows(self, skip: int) -> Iterator[Row]:
        """The rows that are not blank, after the first `skip` lines."""

    @abstractmethod
    def end_before(self, line: int) -> None:
        """Leave out this line and all later ones."""

    @abstractmethod
    def drop_footer(self, layout: Layout) -> bool:
        """Leave out the notes under the table, and say whether there were any."""

    def read(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        rows = map(self._padded, self.rows(self.lines_above))
        chunks: list[list[pa.Array]] = [[] for _ in positions]
        while batch := list(
            islice(rows, min(_BATCH_ROWS, _BATCH_CELLS // len(self.names)))
        ):
            cells = pa.array(
                [row[position] or None for position in positions for row in batch],
                pa.string(),
            )
            for k, column in enumerate(chunks):
                column.append(cells.slice(k * len(batch), len(batch)))
        return [pa.chunked_array(column, pa.string()) for column in chunks]

    def place(self, row: int) -> str:
        return f"line {next(islice(self.rows(self.lines_above), row, None)).line}"

    def _padded(self, row: Row) -> list[str]:
        """The row's cells at the table's width, or an error if it has too few or too
        many.
        """
        cells, width = row.cells, len(self.names)
        if len(cells) == width:
            return cells
        if len(cells) < self._min_width or not is_blank(cells[width:]):
            count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            shown = [cell[:30] for cell in cells[:8]]
            raise ValueError(
                f"line {row.line} has {count}, but the table has {width} columns: "
                f"{shown}. Notes above or below a "
                "table can be left out with skip_rows= or skip_footer="
            )
        return (cells + [""] * width)[:width]


def _unguarded(names: Sequence[Hashable]) -> list[str]:
    return unguard_formulas(pa.array(names, pa.string())).to_pylist()
