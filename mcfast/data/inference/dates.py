"""The one reader of dates, in any container and any usual spelling.

The result is seconds since 1970. A time with no zone is taken as UTC.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcfast.data.cells import as_column, as_floats, holds_numbers, name_of
from mcfast.data.text import (
    convert_chunks,
    distinct_cells,
    first_row,
    gaps_among,
    matches,
)
from mcfast.errors import RowError

DAY = 86_400.0
_SPREADSHEET_DAY_OF_1970 = 25569
_YEAR_LAST = (
    r"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)[-/.] ?"
    r"(?P<year>\d{4}|\d\d)(?P<rest>(?:[ T,].*)?)"
)
# The general parser would make up whatever a cell such as "12:30" or "May" lacks.
_WHOLE_DATE = (
    r"\d{4}\D\d\d?\D\d.*|\d{4}-\d\d|\d{8}T.*"
    r"|.*\d.*[A-Za-z]{3}.*\d\d.*|.*[A-Za-z]{3}.*\d\D+\d{4}.*|[A-Za-z]{3,9}[ -]\d{4}"
)
# Spellings that pandas does not read, or reads wrongly, and what they stand for.
_RESPELLINGS = {
    r"^(\d{4})[ -]?[Qq]([1-4])$": r"\1Q\2",
    r"^[Qq]([1-4])[ /-]?(\d{4})$": r"\2Q\1",
    **{rf"^(\d{{4}})Q{k + 1}$": rf"\1-{3 * k + 1:02}" for k in range(4)},
    r"^(\d{4})[Mm/](\d\d)$": r"\1-\2",
    r"^(\d\d)[/.-](\d{4})$": r"\2-\1",
    # It would take GMT+0100 for an hour to the west, as POSIX does.
    r" ?(?:GMT|UTC)([-+]\d\d:?\d\d)(?: \(.*\))?$": r"\1",
}
# The last is general, and slow.
_FORMS = ("ISO8601", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p", "%G-W%V-%u", "mixed")
_OFFSET = r"(\d:\d\d(?::[\d.]+)?) ?[-+]\d\d(?::?\d\d)?$"


class Spelling(NamedTuple):
    """What must be known to read dates as text."""

    form: str | None = None  # as for strptime
    day_first: bool | None = None  # in 01/02/2024. None if the cells are to show it
    gaps: tuple[str, ...] = ()  # words for "no value", beside the usual ones


class AmbiguousDates(RowError):
    """The cells do not show whether the day or the month comes first."""


def as_times(data: Any) -> np.ndarray:
    """Times as float64, with NaN where unknown. A cell that is no time is an error.

    Dates, and numbers that can only be dates, become seconds. Other numbers stay.
    """
    column = as_column(data, "times")
    column = np.asarray(column) if isinstance(column, pd.Categorical) else column
    if holds_numbers(column):
        return numbers_as_seconds(as_floats(column, "time"), name_of(data))
    cells = pd.Series(column)
    seconds = typed_seconds(cells)
    return text_seconds(as_text(cells), Spelling()) if seconds is None else seconds


def as_text(cells: pd.Series) -> pa.ChunkedArray:
    """Any cells as Arrow text."""
    return pa.chunked_array([pa.array(cells.astype("string"))]).cast(pa.string())


def typed_seconds(cells: pd.Series, local: bool = False) -> np.ndarray | None:
    """The seconds of cells whose type is for dates, times of day or durations, or None.

    With `local`, they are those of the clock on the wall.
    """
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    kind = pd.api.types.infer_dtype(cells) if cells.dtype.kind == "O" else None
    if kind == "time":
        cells = pd.to_timedelta(cells.astype(object).map(str, na_action="ignore"))
    elif kind in ("date", "datetime"):
        if local:
            cells = cells.map(lambda cell: pd.Timestamp(cell).tz_localize(None))
        cells = pd.to_datetime(cells, utc=True, errors="coerce")
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind != "M":
        return None
    if isinstance(cells.dtype, pd.ArrowDtype):
        cells = pa.array(cells).to_pandas(date_as_object=False)
    return _parse(cells.dt.tz_localize(None) if local else cells, "ISO8601")


def numbers_as_seconds(times: np.ndarray, name: Hashable = None) -> np.ndarray:
    """Convert the numbers that spell dates to seconds. Others stay as they are.

    Those are dates like 20240131(1200(00)), a spreadsheet's day numbers, and Unix times
    in finer units. Each is recognised by its size.
    """
    low = np.fmin.reduce(times, initial=np.inf)
    high = np.fmax.reduce(times, initial=-np.inf)
    for day, form in ((1, "%Y%m%d"), (1e4, "%Y%m%d%H%M"), (1e6, "%Y%m%d%H%M%S")):
        if 19000101 * day <= low <= high < 21010000 * day:
            codes, distinct = pd.factorize(times)
            seconds = _parse(
                pd.Series(np.rint(distinct).astype(np.int64).astype(str)), form
            )
            if not np.isnan(seconds).any():
                return np.append(seconds, np.nan)[codes]
    if 20_000 <= low <= high <= 80_000 and "date" in str(name).lower():
        return np.round((times - _SPREADSHEET_DAY_OF_1970) * DAY, 3)
    # Not the lowest, since 0 often stands for an unknown time.
    typical = np.nanmedian(times[times != 0]) if low <= 1e11 < high else low
    return next(
        (times / unit for unit in (1e9, 1e6, 1e3) if typical > 1e8 * unit), times
    )


def text_seconds(
    column: pa.ChunkedArray, spelling: Spelling, strict: bool = True
) -> np.ndarray:
    """The seconds of dates as text. An unreadable one is an error, or else NaN."""
    if spelling.form is None and not spelling.gaps:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return convert_chunks(column, partial(_from_iso, zone=zone), float)
        if matches(column[:100], r"[^ ]+ \d\d?:\d\d.*").any():
            # Whole cells are read below, and an error there names the cell.
            with suppress(RowError):
                return _from_days_and_clocks(column, spelling)
    return _from_dates(column, spelling, strict)


def without_offsets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Dates as text, as the clock on the wall showed them."""
    return pc.replace_substring_regex(column, _OFFSET, r"\1")


def clock_seconds(column: pa.ChunkedArray) -> np.ndarray:
    """The seconds after midnight of times of day as text, and NaN for other cells."""
    clocks, codes = distinct_cells(column)
    clocks = pc.if_else(matches(clocks, r"\d\d?:\d\d.*"), clocks, None)
    # Loggers end a day with 24:00.
    late = matches(clocks, "24:.*")
    clocks = pc.replace_substring_regex(clocks, "^24:", "00:")
    on_first_day = pa.chunked_array(
        [pc.binary_join_element_wise("1970-01-01", clocks, " ")]
    )
    return (_from_dates(on_first_day, Spelling(), strict=False) + DAY * late)[codes]


def day_comes_first(cells: pa.Array) -> bool | None:
    """What most dates like 31/01/2024 show about their order, or None if none does."""
    found, first, second = _day_and_month(cells)
    votes = np.count_nonzero(first > 12) - np.count_nonzero(second > 12)
    if votes:
        return bool(votes > 0)
    # Only those who put the day first write dots.
    if (first == second).all() or matches(cells.filter(found), r"\d+\..*").all():
        return True
    return None


def _from_iso(cells: pa.Array, zone: str | None) -> np.ndarray:
    microseconds = cells.cast(pa.timestamp("us", zone)).view(pa.int64())
    return microseconds.to_numpy(zero_copy_only=False) / 1e6


def _from_days_and_clocks(column: pa.ChunkedArray, spelling: Spelling) -> np.ndarray:
    """Read the date and the time apart, since each has few distinct values."""
    padded = pc.binary_join_element_wise(column.fill_null(""), "", " ")
    parts = pc.split_pattern(padded, " ", max_splits=1)
    days = _from_dates(pc.list_element(parts, 0), spelling, strict=True)
    clocks = pc.list_element(parts, 1)
    seconds = days + clock_seconds(clocks)
    unread = np.flatnonzero(np.isnan(seconds))
    if len(unread) and not matches(clocks.take(unread), r"\s*").all():
        raise RowError(int(unread[0]), "the time is not a day and a time of day")
    seconds[unread] = days[unread]
    return seconds


def _from_dates(
    column: pa.ChunkedArray, spelling: Spelling, strict: bool
) -> np.ndarray:
    cells, codes = distinct_cells(column)
    gaps = gaps_among(cells, spelling.gaps)
    if spelling.form:
        texts = cells
        left = ~gaps
    else:
        texts = _year_first(cells, codes, spelling.day_first)
        for pattern, standard in _RESPELLINGS.items():
            texts = pc.replace_substring_regex(texts, pattern, standard)
        texts = pc.replace_substring_regex(texts, r"^(\d{4})-?W(\d\d)$", r"\1-W\2-1")
        left = matches(texts, rf"{_WHOLE_DATE}|\d{{4}}-W\d\d-\d")
    seconds = np.full(len(cells), np.nan)
    for form in [spelling.form] if spelling.form else _FORMS:
        if left.any():
            seconds[left] = _parse(texts.filter(left).to_pandas(), form)
            left &= np.isnan(seconds)
    wrong = np.isnan(seconds) & ~gaps
    if strict and wrong.any():
        row = first_row(wrong, codes)
        advice = "give its form with date_format=, or read no times with time=False"
        raise RowError(
            row, f"the time {cells[codes[row]].as_py()[:60]!r} cannot be read: {advice}"
        )
    return seconds[codes]


def _parse(cells: pd.Series, form: str) -> np.ndarray:
    """The seconds of dates, or of text in this form. They are NaN for other text."""
    zoned = np.zeros(len(cells), bool)
    # Cells with a time zone are parsed apart, since pandas 2 would apply their offset
    # to later cells that have none.
    if pd.api.types.infer_dtype(cells) == "string":
        zoned = cells.str.contains(r"[ T]\d[\d:.]* ?[-+]\d", na=False).to_numpy(bool)
    seconds = np.empty(len(cells))
    for part in (zoned, ~zoned) if zoned.any() else (slice(None),):
        dates = pd.to_datetime(cells[part], utc=True, format=form, errors="coerce")
        seconds[part] = (dates - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds()
    return seconds


def _day_and_month(cells: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which cells end with their year, and the first and second number of those."""
    # Not 24-01-31, which may begin with its year.
    found = matches(cells, _YEAR_LAST) & ~matches(cells, r"\d\d-\d\d?-\d\d(\D.*)?")
    parts = pc.extract_regex(cells.filter(found), f"^{_YEAR_LAST}$")
    first = parts.field("first").cast(pa.int64()).to_numpy()
    second = parts.field("second").cast(pa.int64()).to_numpy()
    return found, first, second


def _year_first(cells: pa.Array, codes: np.ndarray, day_first: bool | None) -> pa.Array:
    """Respell 31/01/2024 and 01/31/2024 as 2024-01-31."""
    found, firsts, seconds = _day_and_month(cells)
    if not found.any():
        return cells
    if day_first is None:
        day_first = day_comes_first(cells)
        conflict = (firsts > 12).any() and (seconds > 12).any()
        if day_first is None or conflict:
            doubtful = seconds > 12 if conflict else firsts != seconds
            place = np.flatnonzero(found)[doubtful.argmax()]
            advice = 'give the form with date_format=, as in date_format="%d/%m/%Y"'
            problem = (
                f"in {cells[place].as_py()!r} day or month may come first: {advice}"
            )
            raise AmbiguousDates(int((codes == place).argmax()), problem)
    first, _, second, year, rest = pc.extract_regex(
        cells.filter(found), f"^{_YEAR_LAST}$"
    ).flatten()
    day, month = (first, second) if day_first else (second, first)
    years = year.cast(pa.int64()).to_numpy()
    # As strptime reads %y.
    years = years + np.select([years >= 100, years >= 69], [0, 1900], 2000)
    dates = pc.binary_join_element_wise(
        pa.array(years).cast(pa.string()),
        pc.utf8_lpad(month, 2, "0"),
        pc.utf8_lpad(day, 2, "0"),
        "-",
    )
    return pc.replace_with_mask(
        cells, found, pc.binary_join_element_wise(dates, pc.utf8_ltrim(rest, ","), "")
    )
