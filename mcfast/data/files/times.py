"""Columns of times, as Unix time or as dates in their common spellings. The result is seconds since 1970."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast.data.cells import as_times
from mcfast.data.files.cells import convert_chunks, distinct_cells, first_row, gaps_among, is_text
from mcfast.data.files.numbers import NotNumbers, NumberStyle, read_numbers
from mcfast.errors import RowError

_YEAR_LAST = r"^(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)(?P<rest>(?:[ T,].*)?)$"
_HAS_DAY_AND_YEAR = r"^\d{4}\D\d\d?\D\d|\d.*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}.*\d\D+\d{4}"
_SPREADSHEET_DAY_OF_1970 = 25569


def read_times(column: pa.ChunkedArray, style: NumberStyle, date_format: str | None, name: Any) -> np.ndarray:
    if not is_text(column):
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return _from_numbers(read_numbers(column, style, "time"), name)
        return as_times(column.to_pandas(date_as_object=False))
    if date_format is None:
        if not column.null_count and not style.missing:
            with suppress(pa.ArrowInvalid):
                return _from_numbers(convert_chunks(column, lambda c: c.cast(pa.int64()).to_numpy(), float), name)
            for unit in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
                with suppress(pa.ArrowInvalid):
                    return convert_chunks(column, lambda c, t=unit: c.cast(t).view(pa.int64()).to_numpy() / 1e6, float)  # type: ignore[misc]
        try:
            return _from_numbers(read_numbers(column, style, "time"), name)
        except NotNumbers as error:
            if error.share < 0.5:
                raise
    return _from_dates(column, style, date_format)


def _from_numbers(times: np.ndarray, name: Any) -> np.ndarray:
    """Unix time in a finer unit, 20240131 and a spreadsheet's day numbers are told by their size. Others stay."""
    low, high = np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf)
    if 19000101 <= low <= high <= 21001231:
        dates = pd.to_datetime(
            pd.Series(times).astype("Float64").round().astype("Int64").astype("string"),
            format="%Y%m%d",
            errors="coerce",
        )
        return as_times(dates) if dates.isna().sum() == np.isnan(times).sum() else times
    if 20_000 <= low <= high <= 80_000 and "date" in str(name).lower():
        return np.round((times - _SPREADSHEET_DAY_OF_1970) * 86400, 3)
    return next((times / unit for unit in (1e9, 1e6, 1e3) if low > 1e8 * unit), times)


def _from_dates(column: pa.ChunkedArray, style: NumberStyle, date_format: str | None) -> np.ndarray:
    cells, codes = distinct_cells(column)
    gaps = gaps_among(cells, style.missing)
    texts = cells.to_pandas().mask(gaps)
    if date_format is None:
        texts = _year_first(texts, codes)
        texts = texts.where(texts.str.contains(_HAS_DAY_AND_YEAR + r"|^\d{4}-\d\d$", na=False))
    seconds = _parse(texts, date_format or "ISO8601")
    if date_format is None and (left := np.isnan(seconds) & texts.notna().to_numpy()).any():
        seconds[left] = _parse(texts[left], "mixed")  # month names, AM and PM: general, but one cell at a time
    if (wrong := np.isnan(seconds) & ~gaps).any():
        row = first_row(wrong, codes)
        advice = "give its form with date_format=, or read no times with time=False"
        raise RowError(row, f"the time {cells[codes[row]].as_py()[:60]!r} cannot be read: {advice}")
    return seconds[codes]


def _parse(texts: pd.Series, form: str) -> np.ndarray:
    return as_times(pd.to_datetime(texts, format=form, utc=True, errors="coerce")).copy()


def _year_first(texts: pd.Series, codes: np.ndarray) -> pd.Series:
    """Respell 31/01/2024 and 01/31/2024 as 2024-01-31. The whole column shows whether days or months come first."""
    parts = texts.str.extract(_YEAR_LAST).dropna(subset="year")
    parts = parts[(parts["mark"] != "-") | (parts["year"].str.len() == 4)]  # 24-01-31 may begin with its year
    if parts.empty:
        return texts
    first, second, year = (parts[name].astype(int) for name in ("first", "second", "year"))
    day_first, month_first = (first > 12).any() or (parts["mark"] == ".").all(), (second > 12).any()
    if day_first == month_first and (first != second).any():
        place = parts.index[(second > 12 if month_first else first != second).argmax()]
        advice = 'give the form with date_format=, as in date_format="%d/%m/%Y"'
        raise RowError(int((codes == place).argmax()), f"in {texts[place]!r} day or month may come first: {advice}")
    day, month = (parts["first"], parts["second"]) if day_first else (parts["second"], parts["first"])
    year = year.where(year >= 100, year + np.where(year < 69, 2000, 1900))  # as strptime reads %y
    respelled = year.astype(str) + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts["rest"].str.lstrip(",")
    return respelled.reindex(texts.index).fillna(texts)
