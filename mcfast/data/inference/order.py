"""Finding a table's order in time: in its columns, its index or its columns' labels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcfast.data.cells import holds_numbers
from mcfast.data.inference.dates import DAY
from mcfast.data.inference.kinds import Column, column_seconds, infer_column, is_ordered
from mcfast.data.inference.names import TIME_ROLES, suggested_role

_MONTH_NAMES = [
    "jan",
    "feb",
    "mar",
    "apr",
    "may",
    "jun",
    "jul",
    "aug",
    "sep",
    "oct",
    "nov",
    "dec",
]
_SECONDS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60}
# The step and the largest value of each part of a date. Loggers count half hours too.
_PARTS = {
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 366),
    "hour": (0.25, 24),
    "minute": (1, 60),
}
# 1990, X1990, gdp_1990, or the World Bank's "1990 [YR1990]".
_YEAR_LABEL = re.compile(r"(\D*)(1[5-9]\d\d|2[01]\d\d)(?:\.0| \[\w+\])?")
_STEP_LABEL = re.compile(
    r"((?:week|wk|day|month|visit|wave)[ _.]?)(\d+)", re.IGNORECASE
)


class Clock(NamedTuple):
    """The time of each row or column, with NaN where it is unknown."""

    times: np.ndarray
    local: np.ndarray | None = None  # for dates, the seconds by the clock on the wall


def read_clock(parts: Sequence[tuple[pd.Series, Column]]) -> Clock | None:
    """The times that some columns give together, such as a date and a time of day.

    It is None if they give none.
    """
    dates = [part for part in parts if part[1].kind == "date"]
    numbers = {
        suggested_role(cells.name): _time_numbers(cells)
        for cells, column in parts
        if column.kind != "date"
    }
    if len(dates) + len(numbers) < len(parts) or any(
        each is None for each in numbers.values()
    ):
        return None
    if len(parts) == 1 and not dates:
        times = np.ravel(list(numbers.values()))
        if _are_years(parts[0][0]) and (times % 1 > 0).any():
            # Decimal years. A few days more keep each month's start within that month.
            seconds = ((times - 1970) * 365.2425 + 4) * DAY
            return Clock(seconds, seconds)
        return Clock(times)
    offsets = _calendar_seconds(numbers, len(parts[0][0]))
    if offsets is None:
        return None
    times = offsets + sum(column_seconds(*part) for part in dates)
    local = offsets + sum(column_seconds(*part, local=True) for part in dates)
    return Clock(times, local)


def _time_numbers(cells: pd.Series) -> np.ndarray | None:
    """Numbers, the places of ordered labels, months' names, or the 2 of "visit 2"."""
    if holds_numbers(cells):
        return cells.to_numpy(np.float64, na_value=np.nan)
    codes, labels = pd.factorize(cells)
    texts = pd.Series(np.asarray(labels, object).astype(str)).str.strip().str.lower()
    months = pd.Index(_MONTH_NAMES).get_indexer(texts.str[:3]) + 1
    numbered = texts.str.extract(r"^(\D*?)(-?\d+(?:\.\d+)?)(\D*)$")
    if months.all():
        numbers = months
    elif numbered[1].notna().all() and (numbered[[0, 2]].nunique() == 1).all():
        numbers = numbered[1].str.lstrip("-" if numbered[0].any() else "").astype(float)
    elif is_ordered(cells.dtype):
        numbers = labels.codes
    else:
        return None
    return np.append(np.asarray(numbers, np.float64), np.nan)[codes]


def _calendar_seconds(numbers: dict, n_rows: int) -> np.ndarray | None:
    """The seconds that a year, a month, a day and so on add up to."""
    if not numbers.keys() <= {"year", "quarter", "month", *_SECONDS}:
        return None
    months = np.zeros(n_rows)
    if "year" in numbers:
        months += 12 * (numbers["year"] - 1970)
    if "month" in numbers:
        months += numbers["month"] - 1
    elif "quarter" in numbers:
        months += 3 * (numbers["quarter"] - 1)
    known = np.abs(months) < 12 * 10_000
    seconds = np.full(n_rows, np.nan)
    seconds[known] = (
        months[known]
        .astype(int)
        .astype("datetime64[M]")
        .astype("datetime64[s]")
        .astype(float)
    )
    for role in numbers.keys() & _SECONDS.keys():
        # Weeks and days count from 1.
        seconds += _SECONDS[role] * (numbers[role] - (role in ("week", "day")))
    return seconds


def order_candidates(
    fields: dict[int, tuple[pd.Series, Column]],
) -> Iterator[tuple[tuple[int, ...], bool]]:
    """Sets of these columns that might give the rows' times, the likeliest first.

    Each comes with whether it surely holds times. A column named "time" or "day" may be
    a duration instead.
    """
    dates: list[int] = []
    clocks: list[int] = []
    by_role: dict[str | None, int] = {}
    for position, (cells, column) in fields.items():
        if column.kind == "date":
            sample = column_seconds(cells.dropna()[:100], column)
            (clocks if ((sample >= 0) & (sample <= DAY)).all() else dates).append(
                position
            )
        elif _is_date_part(cells):
            by_role.setdefault(suggested_role(cells.name), position)

    def present(*roles: str) -> tuple[int, ...]:
        return tuple(by_role[role] for role in roles if role in by_role)

    hours = present("hour", "minute") if "hour" in by_role else ()
    time_of_day = tuple(clocks[:1]) or hours
    for position in dates:
        days = column_seconds(
            fields[position][0].dropna()[:100], fields[position][1], local=True
        )
        if time_of_day and not (days % DAY > 0).any():
            yield (position, *time_of_day), True
        yield (position,), True
    within_year = present("month", "day") or present("quarter") or present("week")
    if "month" not in by_role and present("quarter", "week"):
        within_year = present("quarter") or present("week")
    calendar = present("year") + within_year + time_of_day * ("day" in by_role)
    if len(calendar) > 1:
        yield calendar, "year" in by_role
    for position in clocks:
        yield (position,), False
    for position, (cells, column) in fields.items():
        role = suggested_role(cells.name)
        if column.kind != "date" and (role in TIME_ROLES or cells.name is None):
            years = role in ("year", None, "stamp") and _are_years(cells)
            if years or role is not None:
                yield (position,), years


def _is_date_part(cells: pd.Series) -> bool:
    """Whether a column is named as a part of a date, and holds what that part would.

    "MO" may be Missouri, and "HR" a heart rate.
    """
    role = suggested_role(cells.name)
    if role not in _PARTS:
        return role == "year"
    numbers = _time_numbers(cells.dropna())
    if numbers is None:
        return False
    step, largest = _PARTS[role]
    valid = (numbers >= 0) & (numbers <= largest) & (numbers % step == 0)
    return bool(valid.mean() > 0.9)


def _are_years(cells: pd.Series) -> bool:
    return holds_numbers(cells) and bool(
        cells.dropna().between(1500, 2200).mean() > 0.9
    )


def label_clock(labels: pd.Index) -> Clock | None:
    """The times that most of these columns' labels name, as dates, years or steps such
    as "week 3", or None.
    """
    cells = pd.Series(labels.to_flat_index())
    matches = [_YEAR_LABEL.fullmatch(str(label)) for label in labels]
    if not any(matches):
        matches = [_STEP_LABEL.fullmatch(str(label)) for label in labels]
    prefixes = pd.Series([match[1] for match in matches if match], dtype=object)
    if len(prefixes):
        clock = Clock(
            np.array([float(match[2]) if match else np.nan for match in matches])
        )
    else:
        dated = cells[
            cells.astype(str).str.contains(r"\d\D+\d|\D\d{4}")
        ].infer_objects()
        column = infer_column(dated) if 2 * len(dated) > len(cells) else None
        if column is None or column.kind != "date":
            return None
        seconds = np.full((2, len(cells)), np.nan)
        seconds[0, dated.index] = column_seconds(dated, column)
        seconds[1, dated.index] = column_seconds(dated, column, local=True)
        clock = Clock(*seconds)
    times = clock.times[~np.isnan(clock.times)]
    # Among thousands of numbered columns some look like years, so they must be most.
    distinct = len(np.unique(times)) == len(times) and prefixes.nunique() <= 1
    return clock if distinct and len(times) >= max(3, len(labels) / 2) else None
