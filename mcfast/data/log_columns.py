"""What the cells of a log decide about its columns, where names alone cannot.

Frames and files both come here: for a time under an unusual name, and for whether a
column that is named like event types is used.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast.data.cells import as_column, as_numbers, name_of, without_codes
from mcfast.data.columns import find_columns, rating_columns
from mcfast.data.inference.dates import Spelling, as_times, text_seconds
from mcfast.data.inference.names import suggested_role
from mcfast.data.kinds import infer_kind
from mcfast.data.levels import sample_of
from mcfast.data.text import is_gap

Columns = dict[Any, Any]
# So many of its first cells tell whether a column holds dates.
_FIRST_ROWS = 200
# Columns are compared with the ids on an even sample of at most so many rows.
_SAMPLE_ROWS = 100_000
# A date such as 20240131, or Unix time from 1973 on.
_NUMERIC_TIME = re.compile(r"((19|20)\d{6}|[1-9]\d{8,})(\.\d+)?")
_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)")


def holds_dates(name: Hashable, first_cells: Sequence[str]) -> bool:
    """Whether most cells are dates. Bare numbers and short years also need the name."""
    cells = [cell for cell in first_cells if not is_gap(cell)]
    if suggested_role(name) != "stamp":
        readable = list(filter(_YEAR.search, cells))
    elif 2 * len(list(filter(_NUMERIC_TIME.fullmatch, cells))) > len(cells):
        return True
    else:
        readable = cells
    if 2 * len(readable) <= len(cells):
        return False
    column = pa.chunked_array([readable], pa.string())
    seconds = text_seconds(column, Spelling(day_first=True), strict=False)
    if np.isnan(seconds).any():
        seconds = np.fmax(seconds, text_seconds(column, Spelling(None, False), False))
    return 2 * int(np.count_nonzero(~np.isnan(seconds))) > len(cells)


def frame_columns(
    frame: pd.DataFrame, given: dict[str, Any]
) -> tuple[Columns, Columns]:
    """The column for each role that is given or named so, and any others with dates."""
    arrays = {
        role: choice
        for role, choice in given.items()
        if role in ("time", "weight", "event")
        and not isinstance(choice, tuple)
        and np.ndim(choice) == 1
    }
    choices = given | dict.fromkeys(arrays, False)
    names = list(frame.columns)
    named = find_columns(names, **choices)
    dated = {}
    if {"user", "item"} <= named.keys():
        dated = date_columns(frame, list(named.values()))
    found = rating_columns(names, dated, **choices)
    return {role: frame[name] for role, name in found.items()} | arrays, dated


def date_columns(frame: pd.DataFrame, used: list[Hashable]) -> Columns:
    """Those of the other columns that hold dates, by their names."""
    return {
        name: column
        for name, column in frame.items()
        if name not in used
        and holds_dates(name, list(map(str, column.iloc[:_FIRST_ROWS].tolist())))
    }


def resolve_columns(
    columns: Columns, dated: Columns, given: dict[str, Any], options: dict[str, Any]
) -> Columns:
    """The columns to use, by their roles. `options` are those of `Ratings`."""
    columns = dict(columns)
    may_drop_types = "event" in columns and given.get("event") is None
    if may_drop_types and not _are_counts(columns.get("value"), options):
        del columns["event"]
    if "time" in columns or given.get("time") is not None:
        return columns
    times = event_time_columns(dated, columns["user"], columns["item"])
    if len(times) == 1:
        columns["time"] = next(iter(times.values()))
    elif times and _are_counts(columns.get("value"), options):
        # Ratings lose little without their times, but lists lose up to half their NDCG.
        raise ValueError(
            f"each of the columns {list(times)} could be the time: choose one with "
            "time=, or pass time=False"
        )
    return columns


def event_time_columns(dated: Columns, users: Any, items: Any) -> Columns:
    """The times in these columns, but for those that describe the users or the items.

    Such a date, as of a birth or a release, is the same in all the rows of an id.
    """
    if not dated:
        return {}
    step = 1 + len(users) // _SAMPLE_ROWS
    sides = [pd.factorize(as_column(ids, "ids")[::step])[0] for ids in (users, items)]
    sides = [ids for ids in sides if ids.max(initial=0) + 1 < len(ids)]
    return {
        name: as_times(column)
        for name, column in dated.items()
        if all(_varies_within(ids, as_column(column, "times")[::step]) for ids in sides)
    }


def _varies_within(groups: np.ndarray, cells: Any) -> bool:
    return bool(pd.Series(cells).groupby(groups).nunique().max() > 1)


def _are_counts(values: Any, options: dict[str, Any]) -> bool:
    """Whether the rows will be counts that add up."""
    if options.get("target") is not None:
        return True
    if options.get("duplicates") in ("last", "mean"):
        return False
    if values is None or options.get("kind"):
        return options.get("kind") != "ratings"
    numbers = as_numbers(without_codes(values, options.get("missing")), "value")
    sample = sample_of(numbers[np.nan_to_num(numbers) != 0])
    return not len(sample) or infer_kind(sample, name_of(values), 0).kind == "counts"
