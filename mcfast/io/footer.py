"""Telling the notes under a table, such as its source, from its last rows."""

import re

from mcfast.data.text import is_number
from mcfast.io.layout import Layout, Row, stem

_NOTE = re.compile(
    r"(?i)©|!\w+_end$|(data )?(sources?|(foot)?notes?|copyright|(last )?updated?"
    r"|quelle)\b[^:]{0,12}:"
)
_PROSE = re.compile(r"\W|_|\S+\s")


def footer_start(last_rows: list[Row], layout: Layout) -> int | None:
    """The line on which a footer begins among a sheet's last rows, which must reach
    into the data.

    A footer has no number where the table has numbers. Its first row is a phrase that
    is set apart from the data: by an empty line, by having fewer cells, or by a word
    such as "Source:". A label with only gaps after it is data.
    """
    width = len(layout.names)

    def may_be_note(row: Row) -> bool:
        filled = [k for k, cell in enumerate(row.cells) if cell]
        is_sparse = len(filled) <= max(1, min(width - 1, 2), width // 4)
        return is_sparse and not any(
            is_number(row.cells[k]) for k in filled if k in layout.numeric
        )

    last_data = next(
        (k for k in reversed(range(len(last_rows))) if not may_be_note(last_rows[k])),
        None,
    )
    if last_data is None or width < 2:
        return None
    labels = {stem(row.cells[0]) for row in last_rows[: last_data + 1]}
    double_spaced = (
        last_data > 0 and last_rows[last_data].line > last_rows[last_data - 1].line + 1
    )
    for k in range(last_data + 1, len(last_rows)):
        line, (first, *others) = last_rows[k]
        is_phrase = (
            not any(others)
            and _PROSE.match(first)
            and not is_number(first)
            and stem(first) not in labels
        )
        after_gap = line > last_rows[k - 1].line + 1 and not double_spaced
        is_no_name = not first[:1].isalnum() or ":" in first or len(first.split()) > 2
        if _NOTE.match(first) or (
            is_phrase and (not others or (after_gap and is_no_name))
        ):
            return line
    return None
