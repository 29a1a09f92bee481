"""What each column of a frame is, and how it enters the design matrix."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from mcfast.data.cells import date_seconds, holds_numbers

Kind = Literal["number", "rank", "category", "date", "code", "text", "empty"]

MOST_DUMMIES = 256  # for all categories together
# Labels are a category if so many of them repeat; otherwise the right one is too often
# unknown.
_COVERED = 0.8
_LONGEST_LABEL = 50  # characters, on average
_ID_NAME = re.compile(
    r"(^|[\W_]|(?<=[a-z])(?=I))(?i:id|uuid|guid)$|^(?i:id|key)[\W_]|[\W_](?i:key)$"
)
_TEXT_NAME = re.compile(
    r"(?i)(^|[\W_])(name|notes?|remarks?|comments?|description|address|e?mail|url)$"
)
_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([ T]\d.*)?)?")
DAY = 86_400.0
_YEAR = 365.2425 * DAY


def is_ranked(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


def names_codes(name: Hashable) -> bool:
    """Whether a column's name says that it holds ids or codes."""
    from mcfast.io.codes import is_code_name

    return isinstance(name, str) and bool(_ID_NAME.search(name) or is_code_name(name))


def clock_seconds(
    values: pd.Series | pd.Index, local: bool = True
) -> np.ndarray | None:
    """Dates, times or ISO text as seconds, by the clock on the wall or else in UTC.
    None for anything else.
    """
    cells = pd.Series(values.array)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if cells.dtype.kind == "M":
        zoned = isinstance(cells.dtype, pd.DatetimeTZDtype)
        return date_seconds(
            cells.dt.tz_localize(None) if zoned and local else cells, "ISO8601"
        )
    if cells.dtype.kind not in "OUT" or not len(seen := cells.dropna()):
        return None
    kind = pd.api.types.infer_dtype(seen)
    if kind == "time":
        return clock_seconds(pd.to_timedelta(cells.map(str, na_action="ignore")))
    if kind not in ("date", "datetime") and not (
        kind == "string" and _ISO_DATE.fullmatch(seen.iloc[0])
    ):
        return None
    seconds = date_seconds(cells, "ISO8601")
    return seconds if np.count_nonzero(~np.isnan(seconds)) == len(seen) else None


@dataclass
class Column:
    """One column's part in the model."""

    kind: Kind
    fills: bool = False  # whether its gaps are filled. Some that are not still predict
    # Of a category, the commonest first; of ranks, in their order.
    levels: list[Any] = field(default_factory=list)
    # Whether there are labels too rare for a level, which share the last dummy.
    has_others: bool = False
    # The cycles that a column of dates spans, in seconds.
    periods: list[float] = field(default_factory=list)

    @property
    def width(self) -> int:
        if self.kind == "date":
            return 1 + 2 * len(self.periods)
        if self.kind in ("number", "rank"):
            return 1
        return max(len(self.levels) - 1 + self.has_others, 0)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """The design matrix's columns for dates or labels."""
        if self.kind == "date":
            seconds = (
                clock_seconds(cells)
                if cells.notna().any()
                else np.full(len(cells), np.nan)
            )
            if seconds is None:
                raise ValueError(
                    f"column {cells.name!r} must hold dates, as it did in fit"
                )
            angles = 2 * np.pi * (seconds[:, None] % self.periods) / self.periods
            return np.column_stack(
                [seconds, np.sin(angles).round(9), np.cos(angles).round(9)]
            )
        codes = pd.Index(self.levels, dtype=object).get_indexer(cells.astype(object))
        if self.has_others:
            codes[(codes < 0) & cells.notna().to_numpy()] = len(self.levels)
        return np.where(
            codes[:, None] < 0, np.nan, codes[:, None] == np.arange(1, self.width + 1)
        )


def describe(cells: pd.Series, is_code: bool, least_rows: int) -> Column:
    """What a column is, from its type, its name and its values. A label needs
    `least_rows` to be a level of its own.
    """
    if not len(seen := cells.dropna()):
        return Column("empty")
    is_code = is_code or names_codes(cells.name)
    if is_ranked(cells.dtype) and not is_code:
        return Column("rank", True, cells.dtype.categories.tolist())
    declared = (
        isinstance(cells.dtype, pd.CategoricalDtype)
        or pd.api.types.infer_dtype(seen) == "boolean"
    )
    if not declared and holds_numbers(seen):
        if not _are_codes(seen, is_code):
            return Column("number", True)
        is_code = True
    elif not declared and not is_code and (seconds := clock_seconds(seen)) is not None:
        span = np.ptp(seconds)
        step = np.diff(np.unique(seconds)).min(initial=np.inf)
        periods = [
            period for period in (DAY, 7 * DAY, _YEAR) if 2 * step < period < span
        ]
        return Column(
            "date",
            periods=[period for period in periods if np.ptp(seconds % period) > 0],
        )
    return _describe_labels(seen, declared, is_code, least_rows)


def _are_codes(numbers: pd.Series, named: bool) -> bool:
    from mcfast.io.codes import holds_codes

    if named:
        return bool((np.asarray(numbers, float) % 1 == 0).all())
    if numbers.dtype.kind not in "iu" or numbers.min() < 10**7:
        return False
    return holds_codes(pa.chunked_array([numbers.iloc[:1000].astype(str).tolist()]), "")


def _describe_labels(
    seen: pd.Series, declared: bool, is_code: bool, least_rows: int
) -> Column:
    passed: Kind = "code" if is_code else "text"
    if not declared and pd.api.types.infer_dtype(seen) not in (
        "string",
        "integer",
        "floating",
    ):
        return Column(passed)
    codes, labels = pd.factorize(seen)
    counts = np.bincount(codes)
    order = np.argsort(-counts, kind="stable")
    least_rows = min(least_rows, 1 + len(seen) // 20)  # in a tiny table, all are rare
    common = order[counts[order] >= least_rows][:MOST_DUMMIES]
    levels = np.asarray(labels, object)[common].tolist()
    if not declared:
        # With one label only, such as a tick, a blank most likely means "no".
        wordy = np.mean([len(str(label)) for label in levels] or [0]) > _LONGEST_LABEL
        if wordy or len(labels) < 2 or counts[counts > 1].sum() < _COVERED * len(seen):
            return Column(passed)
    if not levels:
        return Column(passed)
    fills = not is_code and counts[common].sum() >= (
        0.5 if declared else _COVERED
    ) * len(seen)
    fills &= declared or not _TEXT_NAME.search(str(seen.name))
    return Column(
        "category" if fills else passed, bool(fills), levels, len(levels) < len(labels)
    )


def share_dummies(columns: list[Column]) -> None:
    """Take levels from the columns with the most, until all of them together have no
    more than `MOST_DUMMIES`.

    Every column keeps its eight commonest. One that loses half of its levels no longer
    knows enough to be filled.
    """
    labelled = [column for column in columns if column.levels and column.kind != "rank"]
    sizes, most = np.array([len(column.levels) for column in labelled]), MOST_DUMMIES
    while most > 8 and np.minimum(sizes, most).sum() - len(sizes) > MOST_DUMMIES:
        most -= 1
    for column in labelled:
        if len(column.levels) > most:
            if len(column.levels) > 2 * most and column.fills:
                column.kind, column.fills = "text", False
            column.levels, column.has_others = column.levels[:most], True
