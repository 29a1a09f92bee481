"""Columns of times, as Unix time or as dates in their common spellings. The result is
seconds since 1970.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.cells import as_times, date_seconds, numbers_as_seconds
from mcfast.errors import RowError
from mcfast.io.cells import (
    convert_chunks,
    distinct_cells,
    first_row,
    gaps_among,
    is_text,
    mask,
    matches,
)
from mcfast.io.numbers import NotNumbers, NumberStyle, read_numbers

_YEAR_LAST = (
    r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}"
    r"|\d\d)(?P<rest>(?:[ T,].*)?)"
)
# The general parser would make up whatever a cell such as "12:30" or "May" lacks.
_WHOLE_DATE = (
    r"\d{4}\D\d\d?\D\d.*|\d{4}-\d\d|\d{8}T.*|.*\d.*[A-Za-z]{3}.*\d\d.*"
    r"|.*[A-Za-z]{3}.*\d\D+\d{4}.*"
)
_DAY_AND_CLOCK = r"[^ ]+ \d\d?:\d\d.*"
# The last is general, and slow.
_FORMS = ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "mixed")


def read_times(
    column: pa.ChunkedArray, style: NumberStyle, date_format: str | None, name: Any
) -> np.ndarray:
    if not is_text(column):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return numbers_as_seconds(read_numbers(column, style, "time"), name)
        return as_times(column.to_pandas(date_as_object=False))
    if date_format is not None:
        return _from_dates(column, style, date_format)
    if not column.null_count and not style.missing:
        with suppress(pa.ArrowInvalid):
            return numbers_as_seconds(
                convert_chunks(
                    column, lambda cells: cells.cast(pa.int64()).to_numpy(), float
                ),
                name,
            )
    if not style.missing:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return convert_chunks(
                    column, partial(_from_iso_dates, zone=zone), float
                )
        if matches(column[:100], _DAY_AND_CLOCK).any():
            # Whole cells are read below, and an error there names the cell.
            with suppress(RowError):
                return _from_days_and_clocks(column, style)
    try:
        return numbers_as_seconds(read_numbers(column, style, "time"), name)
    except NotNumbers as error:
        if error.share < 0.5:
            raise
    return _from_dates(column, style, None)


def _from_iso_dates(cells: pa.Array, zone: str | None) -> np.ndarray:
    return (
        cells.cast(pa.timestamp("us", zone))
        .view(pa.int64())
        .to_numpy(zero_copy_only=False)
        / 1e6
    )


def _from_days_and_clocks(column: pa.ChunkedArray, style: NumberStyle) -> np.ndarray:
    """Read the two parts of "31/01/2024 18:00" apart: nearly every cell is different,
    but few of the parts are.
    """
    parts = pc.split_pattern(
        pc.binary_join_element_wise(column.fill_null(""), "", " "), " ", max_splits=1
    )
    days = _from_dates(pc.list_element(parts, 0), style, None)
    clocks, codes = distinct_cells(pc.list_element(parts, 1))
    wrong = ~matches(clocks, r"(\d\d?:\d\d.*)?")[codes] | (
        np.isnan(days) & ~matches(clocks, "")[codes]
    )
    if wrong.any():
        raise RowError(int(wrong.argmax()), "the time is not a day and a time of day")
    on_first_day = pa.chunked_array(
        [pc.binary_join_element_wise("1970-01-01", clocks, " ")]
    )
    return days + _from_dates(on_first_day, style, None)[codes]


def _from_dates(
    column: pa.ChunkedArray, style: NumberStyle, date_format: str | None
) -> np.ndarray:
    cells, codes = distinct_cells(column)
    gaps = gaps_among(cells, style.missing)
    texts = cells if date_format else _year_first(cells, codes)
    left = ~gaps if date_format else matches(texts, _WHOLE_DATE)
    seconds = np.full(len(cells), np.nan)
    for form in [date_format] if date_format else _FORMS:
        if left.any():
            seconds[left] = date_seconds(texts.filter(left).to_pandas(), form)
            left &= np.isnan(seconds)
    if (wrong := np.isnan(seconds) & ~gaps).any():
        row = first_row(wrong, codes)
        advice = "give its form with date_format=, or read no times with time=False"
        raise RowError(
            row, f"the time {cells[codes[row]].as_py()[:60]!r} cannot be read: {advice}"
        )
    return seconds[codes]


def _year_first(cells: pa.Array, codes: np.ndarray) -> pa.Array:
    """Respell 31/01/2024 and 01/31/2024 as 2024-01-31. The whole column shows whether
    days or months come first.
    """
    # Not 24-01-31, which may begin with its year.
    found = matches(cells, _YEAR_LAST) & ~matches(cells, r"\d\d-\d\d?-\d\d(\D.*)?")
    if not found.any():
        return cells
    first, mark, second, year, rest = pc.extract_regex(
        cells.filter(found), f"^{_YEAR_LAST}$"
    ).flatten()
    a, b, years = (part.cast(pa.int64()).to_numpy() for part in (first, second, year))
    day_first, month_first = (
        (a > 12).any() or mask(pc.equal(mark, ".")).all(),
        (b > 12).any(),
    )
    if day_first == month_first and (a != b).any():
        place = np.flatnonzero(found)[(b > 12 if month_first else a != b).argmax()]
        advice = 'give the form with date_format=, as in date_format="%d/%m/%Y"'
        problem = f"in {cells[place].as_py()!r} day or month may come first: {advice}"
        raise RowError(int((codes == place).argmax()), problem)
    day, month = (
        pc.utf8_lpad(part, 2, "0")
        for part in ((first, second) if day_first else (second, first))
    )
    # As strptime reads %y.
    years = years + np.select([years >= 100, years >= 69], [0, 1900], 2000)
    dates = pc.binary_join_element_wise(
        pa.array(years).cast(pa.string()), month, day, "-"
    )
    return pc.replace_with_mask(
        cells, found, pc.binary_join_element_wise(dates, pc.utf8_ltrim(rest, ","), "")
    )
