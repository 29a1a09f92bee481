"""Finding a table's order in time: which axis has it, where its separate series begin,
and its cycles.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mcfast.tables.columns import DAY, clock_seconds
from mcfast.tables.containers import Table

_LEAST_STEPS = 4
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(year|yr|date|time|timestamp)$")
_YEAR_LABEL = re.compile(
    r"(?i)(?:x|y|yr|year|fy)?[ _]?(1[5-9]\d\d|2[01]\d\d)(?: \[\w+\])?"
)
_DATE_LABEL = re.compile(r"\d{4}-\d\d")
_MOST_KEYS = 20  # columns to try as the name of a series
_MONTH = 30.436875 * DAY
_MONDAY = 4 * DAY  # 1970 began on a Thursday


@dataclass
class Timeline:
    """Arrays with an element for each step, in the order of series and then of time."""

    # Whether the steps are the design matrix's columns, and not its rows.
    by_columns: bool
    places: np.ndarray  # along that axis
    times: np.ndarray
    # A rising number; a long table may hold one series for each country, say.
    series: np.ndarray
    cycles: list[np.ndarray] = field(default_factory=list)  # the step's phase in each
    turns: np.ndarray | None = None  # which turn of the first cycle it falls in

    def take(self, matrix: np.ndarray) -> np.ndarray:
        """The steps as rows."""
        return np.ascontiguousarray(
            (matrix.T if self.by_columns else matrix)[self.places]
        )

    def put(self, matrix: np.ndarray, steps: np.ndarray) -> None:
        (matrix.T if self.by_columns else matrix)[self.places] = steps


def find_timeline(table: Table, order: Any) -> Timeline | None:
    """`order` is as in `mcfast.complete`."""
    if order is False:
        return None
    if order not in (None, "rows", "columns"):
        if (
            isinstance(order, bool)
            or table.frame is None
            or list(table.names).count(order) != 1
        ):
            raise ValueError(
                "order must be 'rows', 'columns', False or the name of a column; got "
                f"{order!r}"
            )
        if (
            named := _row_timeline(table.frame, table.frame[order], any_numbers=True)
        ) is None:
            raise ValueError(
                f"column {order!r} gives no order: it must hold dates or numbers, "
                "once in each series"
            )
        return named
    if order != "columns" and table.frame is not None:
        for values in _candidates(table):
            if (
                found := _row_timeline(
                    table.frame, values, bool(_TIME_NAME.search(str(values.name)))
                )
            ) is not None:
                return found
    if order == "rows":
        return _plain(False, np.arange(table.shape[0]))
    return _column_timeline(table, assumed=order == "columns")


def _plain(by_columns: bool, places: np.ndarray) -> Timeline:
    return Timeline(
        by_columns,
        places,
        np.arange(len(places), dtype=float),
        np.zeros(len(places), int),
    )


def _index_levels(frame: pd.DataFrame) -> list[pd.Index]:
    return [frame.index.get_level_values(k) for k in range(frame.index.nlevels)]


def _candidates(table: Table) -> Iterator[pd.Index | pd.Series]:
    assert table.frame is not None
    yield from _index_levels(table.frame)
    dates = [k for k, column in enumerate(table.columns) if column.kind == "date"]
    named = [
        k
        for k, name in enumerate(table.names)
        if isinstance(name, str) and _TIME_NAME.search(name)
    ]
    # A column named "time" may be a duration, so only years are taken on trust.
    years = [k for k in named if _are_years(table.frame.iloc[:, k])]
    yield from (table.frame.iloc[:, k] for k in dates + years)


def _are_years(values: pd.Index | pd.Series) -> bool:
    if values.dtype.kind not in "iuf" or not len(years := values.dropna()):
        return False
    return bool(years.min() >= 1500 and years.max() < 2200)


def _row_timeline(
    frame: pd.DataFrame, values: pd.Index | pd.Series, any_numbers: bool
) -> Timeline | None:
    times, clock = clock_seconds(values, local=False), clock_seconds(values)
    if times is None:
        if not (_are_years(values) or (any_numbers and values.dtype.kind in "iuf")):
            return None
        times = values.to_numpy(np.float64, na_value=np.nan)
    if (series := _series(frame, times)) is None:
        return None
    # Undated rows stand alone.
    series = np.where(np.isnan(times), series.max() + 1 + np.arange(len(times)), series)
    places = np.lexsort((times, series))
    timeline = Timeline(False, places, np.nan_to_num(times[places]), series[places])
    return (
        timeline
        if clock is None
        else _with_calendar(timeline, np.nan_to_num(clock[places]))
    )


def _series(frame: pd.DataFrame, times: np.ndarray) -> np.ndarray | None:
    """A number for each row's series, such that no series has a time twice."""
    dated = ~np.isnan(times)
    steps, distinct = pd.factorize(times[dated])
    if len(distinct) < _LEAST_STEPS:
        return None
    if len(distinct) >= 0.98 * len(steps):  # a change of the clocks repeats an hour
        return np.zeros(len(times), int)
    labelled = [k for k, dtype in enumerate(frame.dtypes) if dtype.kind != "f"][
        :_MOST_KEYS
    ]
    for key in (*_index_levels(frame), *(frame.iloc[:, k] for k in labelled)):
        if (
            pd.api.types.infer_dtype(key) not in ("string", "integer", "categorical")
            or key.hasnans
        ):
            continue
        series, names = pd.factorize(key)
        pairs = series[dated] * len(distinct) + steps
        if len(steps) >= _LEAST_STEPS * len(names) and len(
            pd.unique(pairs)
        ) >= 0.98 * len(pairs):
            return series
    return None


def _column_timeline(table: Table, assumed: bool) -> Timeline | None:
    """By the labels or, if the order is `assumed`, by place. An empty column between
    others becomes one of numbers.
    """
    floats = (
        True
        if table.frame is None
        else np.array([dtype.kind == "f" for dtype in table.frame.dtypes])
    )
    positions = np.flatnonzero(table.numeric | (table.missing.all(axis=0) & floats))
    found = None if table.frame is None else _label_times(table.names[positions])
    if not table.numeric.any() or (found is None and not assumed):
        return None
    dated, times, is_clock = found or (
        slice(None),
        np.arange(len(positions), dtype=float),
        False,
    )
    positions, times = positions[dated][np.argsort(times)], np.sort(times)
    if not len(held := np.flatnonzero(table.numeric[positions])):
        return None
    positions, times = positions[held[0] : held[-1] + 1], times[held[0] : held[-1] + 1]
    if len(held) < _LEAST_STEPS:
        return None
    if len(held) < len(positions):
        table.take_as_numbers(set(positions[~table.numeric[positions]].tolist()))
    timeline = Timeline(True, table.starts[positions], times, np.zeros(len(times), int))
    return _with_calendar(timeline, times) if is_clock else timeline


def _label_times(labels: pd.Index) -> tuple[np.ndarray, np.ndarray, bool] | None:
    """If most labels are dates or years: which they are, their times, and whether those
    are in seconds.
    """
    texts = [str(label) for label in labels]
    dated = np.array([bool(_DATE_LABEL.match(text)) for text in texts], bool)
    if is_clock := bool(2 * dated.sum() > len(texts)):
        times = clock_seconds(labels[dated])
    else:
        years = [_YEAR_LABEL.fullmatch(text) for text in texts]
        dated, times = (
            np.array([year is not None for year in years], bool),
            np.array([float(y[1]) for y in years if y]),
        )
    # Among thousands of numbered columns some look like years, so they must be most.
    if times is None or len(np.unique(times)) < max(
        _LEAST_STEPS, len(times), len(texts) / 2
    ):
        return None
    return dated, times, is_clock


def _with_calendar(timeline: Timeline, clock: np.ndarray) -> Timeline:
    """Add the cycles that steps of this length can show: of the day and the week, or
    else of the year.
    """
    step = float(np.median(np.abs(np.diff(clock))))
    days = (clock - _MONDAY) // DAY
    if step <= 0:
        return timeline
    if step < DAY / 2:
        slots = (
            np.round((clock - clock.min()) % DAY / step)
            if step > 60
            else clock % DAY // 60
        )
        cycles, turns = [slots, 2 * slots + (days % 7 >= 5), days % 7], days
    elif step < 2 * DAY:
        cycles, turns = [days % 7], days // 7
        if (days % 7 < 5).all():  # working days, where Monday follows Friday
            timeline.times = 5 * (days // 7) + days % 7
    elif 0.9 * _MONTH < step < 4 * _MONTH:
        months = clock.astype("datetime64[s]").astype("datetime64[M]").astype(int)
        cycles, turns = [months % 12], months // 12
    else:
        return timeline
    timeline.cycles = [np.unique(phases, return_inverse=True)[1] for phases in cycles]
    timeline.turns = np.unique(
        np.column_stack([timeline.series, turns]), axis=0, return_inverse=True
    )[1].ravel()
    return timeline
