"""What one column of a table is, from its type, its cells and its name."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast.data.cells import holds_numbers
from mcfast.data.inference.codes import holds_codes
from mcfast.data.inference.dates import (
    Spelling,
    as_text,
    clock_seconds,
    day_comes_first,
    numbers_as_seconds,
    text_seconds,
    typed_seconds,
    without_offsets,
)
from mcfast.data.inference.names import suggested_role
from mcfast.data.levels import off_scale, sample_of
from mcfast.data.text import distinct_cells, matches

Kind = Literal["number", "angle", "ordinal", "category", "date", "id", "text", "empty"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_WHY_UNFILLED = {
    "date": "dates are never invented",
    "id": "ids and codes are never invented",
    "text": "free text is never invented",
    "empty": "it has no values",
}
# E-mail addresses, and phone numbers as people write them.
_CONTACT = (
    r"[^@\s]+@[^@\s]+\.\w+|[+(]\d[\d ()./-]{7,}|0\d+[ /-][\d /-]{6,}|\d{3}[ .-]\d{3}[ "
    r".-]\d{4}"
)


@dataclass(frozen=True)
class Column:
    """What a column was taken for."""

    kind: Kind
    why_unfilled: str = ""  # empty if its gaps are filled
    codes: tuple[float, ...] = ()  # values far off its scale, which the model ignores
    spelling: Spelling | None = None  # of dates as text

    @classmethod
    def of(cls, kind: Kind, spelling: Spelling | None = None) -> Column:
        return cls(kind, _WHY_UNFILLED.get(kind, ""), spelling=spelling)

    @property
    def fills(self) -> bool:
        return not self.why_unfilled


def is_ordered(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def infer_column(cells: pd.Series, date_format: str | None = None) -> Column:
    seen = cells.dropna()
    if not len(seen):
        return Column.of("empty")
    role = suggested_role(cells.name)
    if pd.api.types.infer_dtype(seen) == "boolean":
        return Column.of("category")
    if isinstance(seen.dtype, pd.CategoricalDtype):
        return _infer_declared(seen, role)
    if holds_numbers(seen):
        return Column.of(_kind_of_numbers(seen, role))
    if typed_seconds(seen[:100]) is not None:
        return Column.of("date")
    if pd.api.types.infer_dtype(seen) != "string":
        return Column.of("text")
    dates = None if role == "id" else infer_dates(seen, date_format)
    return dates or _infer_labels(seen, role)


def _infer_declared(seen: pd.Series, role: str | None) -> Column:
    """A categorical type is taken at its word, unless its labels identify somebody."""
    labels = pd.Series(seen.cat.categories)
    if len(labels) > 2 and (role in ("id", "person") or _are_contacts(labels)):
        return Column.of("id")
    if is_ordered(seen.dtype):
        return Column.of("ordinal")
    return Column.of("category")


def _kind_of_numbers(seen: pd.Series, role: str | None) -> Kind:
    numbers = seen.to_numpy(np.float64)
    low = numbers.min()
    high = numbers.max()
    whole = not (numbers % 1).any() if np.isfinite([low, high]).all() else False
    # A flag such as has_phone is no code.
    if role == "id" and whole and not (low >= 0 and high <= 1):
        return "id"
    if seen.dtype.kind in "iu" and low >= 10**7 and role != "stamp":
        return "id" if holds_codes(as_text(seen[:1000]), "") else "number"
    if role == "angle" and low >= 0 and 270 < high <= 360:
        return "angle"
    if role == "stamp" and _are_dates(numbers, seen.name):
        return "date"
    return "number"


def _are_dates(numbers: np.ndarray, name: Any) -> bool:
    """Whether numbers spell dates, or are Unix times from 1980 to 2100."""
    seconds = numbers_as_seconds(numbers, name)
    return seconds is not numbers or 3e8 < np.median(seconds) < 4.2e9


def _are_contacts(labels: pd.Series) -> bool:
    return bool(matches(as_text(labels[:100]), _CONTACT).mean() > 0.5)


def _infer_labels(seen: pd.Series, role: str | None) -> Column:
    if role in ("id", "person") or _are_contacts(seen):
        return Column.of("id")
    counts = seen.value_counts()
    if len(counts) < 2:
        return Column("text", "it has one label only, so a blank may well mean no")
    # Where many labels occur once, the right one for a gap is too often unknown.
    repeated = counts[counts > 1].sum() >= 0.8 * len(seen)
    wordy = counts.index.str.len().to_numpy().mean() > 50
    return Column.of(
        "category" if repeated and not wordy and role != "text" else "text"
    )


def infer_dates(seen: pd.Series, date_format: str | None) -> Column | None:
    """The column, if nine in ten of a sample of its text are dates or times of day."""
    sample = as_text(seen[:: 1 + len(seen) // 50])
    if matches(sample, r".*\d.*").mean() < 0.5:
        return None
    for spelling in [Spelling(date_format)] * bool(date_format) + [
        Spelling(day_first=True),
        Spelling(day_first=False),
    ]:
        if np.isnan(_text_seconds(sample, spelling)).mean() <= max(
            0.1, 1 / max(len(sample), 4)
        ):
            break
    else:
        return None
    if spelling.form:
        return Column.of("date", spelling)
    cells, _ = distinct_cells(as_text(seen))
    day_first = day_comes_first(cells)
    if day_first is None:
        day_first = _evenly_spaced_reading(pa.chunked_array([cells]))
    if day_first is None:
        problem = f"in {seen.iloc[-1]!r} day or month may come first"
        advice = "convert it with pandas.to_datetime, or in the shell give date_format="
        warnings.warn(
            f"column {seen.name!r} is not used, since {problem}: {advice}", stacklevel=2
        )
        return Column("text", problem)
    return Column.of("date", Spelling(day_first=day_first))


def _evenly_spaced_reading(cells: pa.ChunkedArray) -> bool | None:
    """Whether the day comes first, if only then do the dates follow at even steps.

    Where both readings do, as for the first days of one year's months, it does not
    matter which is taken.
    """
    for day_first in (True, False):
        days = np.unique(_text_seconds(cells, Spelling(day_first=day_first)) // 86_400)
        steps = np.diff(days[~np.isnan(days)])
        if not len(steps) or steps.max() <= 4 * np.median(steps):
            return day_first
    return None


def _text_seconds(text: pa.ChunkedArray, spelling: Spelling) -> np.ndarray:
    if matches(text[:100], r"\s*\d\d?:\d\d.*").any():
        return clock_seconds(text)
    return text_seconds(text, spelling, strict=False)


def column_seconds(cells: pd.Series, column: Column, local: bool = False) -> np.ndarray:
    """The seconds of a column of dates, with NaN where one cannot be read.

    With `local`, they are those of the clock on the wall.
    """
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = pd.Series(np.asarray(cells), name=cells.name)
    seconds = typed_seconds(cells, local)
    if seconds is not None:
        return seconds
    if holds_numbers(cells):
        return numbers_as_seconds(
            cells.to_numpy(np.float64, na_value=np.nan), cells.name
        )
    text = as_text(cells)
    return _text_seconds(
        without_offsets(text) if local else text, column.spelling or Spelling()
    )


def may_hold_codes(lowest: np.ndarray, highest: np.ndarray) -> np.ndarray:
    """Whether columns end in a value of the kind that stands for "no value".

    That is a negative whole number, or one like 9, 97, 99 or 9999.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        next_power = 10 ** np.ceil(np.log10(np.abs(highest)))
        nines = (
            (highest >= 9) & (next_power - highest >= 0.1) & (next_power - highest <= 3)
        )
        return nines | ((lowest < 0) & (lowest % 1 == 0))


def find_codes(numbers: np.ndarray) -> tuple[float, ...]:
    """The repeated values of a column that stand apart from the rest, and look like
    codes.
    """
    sample = sample_of(numbers[~np.isnan(numbers)])
    strays = off_scale(sample)
    if not len(strays) or not may_hold_codes(strays.min(), strays.max()):
        return ()
    return tuple(strays.tolist())
