"""What `recommend_for` is handed, turned into entries that point to a model's items."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcfast.data.cells import as_column, as_numbers, as_pandas, is_frame
from mcfast.data.columns import find_columns, role_of
from mcfast.data.event_types import EventTypes, type_name
from mcfast.data.inputs import as_more_of
from mcfast.data.log_columns import date_columns
from mcfast.data.matrices import is_sparse
from mcfast.data.merging import moved
from mcfast.data.ratings import Ratings
from mcfast.data.repeats import find_repeats, merge_repeats
from mcfast.data.row_checks import check_new_values
from mcfast.data.sparse import SparseRows
from mcfast.errors import RowError
from mcfast.serving.fitted import Fitted

_NO_VALUES = (
    "this model predicts ratings, so a history needs values, as in {item: rating, ...}"
)


class Histories(NamedTuple):
    users: Any  # None for a single history
    entries: SparseRows
    unknown: np.ndarray  # the distinct items that the model has not met
    # As `Ratings.events`. For a model that uses time, their order stands in for absent
    # times.
    events: SparseRows


def read_histories(given: Any, fitted: Fitted) -> Histories:
    of_counts = fitted.holds_counts
    given = _from_json(given, fitted)
    if (
        isinstance(given, Ratings)
        or is_frame(given)
        or is_sparse(given)
        or getattr(given, "ndim", 1) == 2
    ):
        histories = _from_table(given, fitted)
    elif isinstance(given, Mapping) and given and all(map(_is_history, given.values())):
        histories = _from_collections(
            as_column(list(given), "users"), given.values(), fitted
        )
    elif isinstance(given, list) and given and all(map(_is_history, given)):
        histories = _from_collections(np.arange(len(given)), given, fitted)
    else:
        histories = _from_collections(None, [given], fitted)
    check_within_scale(values := histories.entries.values, fitted)
    stars = fitted.scale_
    if (
        not of_counts
        and stars is not None
        and ((values < stars[0]) | (values > stars[1])).any()
    ):
        # A model without its ratings knows only the ends of their scale.
        check_new_values(
            values,
            np.linspace(*stars, 5).repeat(4)
            if fitted.ratings is None
            else fitted.ratings.by_user.values,
        )
    return histories


def check_within_scale(values: np.ndarray, fitted: Fitted) -> None:
    """Against the scale that the training ratings were given, if any."""
    scale = None if fitted.ratings is None else fitted.ratings.scale
    if scale is not None and len(
        outside := values[(values < scale[0]) | (values > scale[1])]
    ):
        raise ValueError(
            f"the value {outside[0]:g} is outside this model's scale {scale}"
        )


def _from_json(given: Any, fitted: Fitted) -> Any:
    """A list of records, or of [item, event type] and perhaps a time, as a frame.

    That is how JSON holds one history, which would otherwise pass for several.
    """
    if not (isinstance(given, list) and given):
        return given
    first = given[0]
    if isinstance(first, Mapping) and "item" in map(role_of, first):
        # Unless such a word is an item.
        is_record = fitted.item_index.look_up(list(first), "item").max() < 0
        return pd.DataFrame(given) if is_record else given
    has_type = (
        isinstance(first, list | tuple)
        and len(first) in (2, 3)
        and isinstance(first[1], str)
        and type_name(first[1]) in (fitted.event_types_ or ())
    )
    # Pairs in tuples are read without a frame, which is quicker.
    if has_type and (isinstance(first, list) or len(first) == 3):
        return pd.DataFrame(given, columns=["item", "event", "time"][: len(first)])
    return given


def _is_history(value: Any) -> bool:
    return isinstance(value, Mapping | list | set | np.ndarray | pd.Series)


def _from_table(table: Any, fitted: Fitted) -> Histories:
    of_counts = fitted.holds_counts
    single = False
    if is_frame(table):
        table = as_pandas(table)
        found = find_columns(list(table.columns))
        single = "item" in found and "user" not in found
        if table.empty:
            nobody = None if single else np.empty(0, np.int64)
            return _from_collections(nobody, [{}] * single, fitted)
        table = table.assign(user=0) if single else table
        needs_time = "item" in found and "time" not in found and fitted.scorer.uses_time
        if needs_time and not date_columns(table, list(found.values())):
            table = table.assign(time=np.arange(len(table)))
    kind = "counts" if of_counts else "ratings"
    ratings = as_more_of(kind, fitted.is_timed, table).with_types(fitted.event_types)
    if not of_counts and ratings.kind == "counts":
        raise ValueError(_NO_VALUES)
    columns = fitted.item_index.look_up(ratings.item_ids, "item")
    places = (
        np.arange(ratings.n_users),
        columns,
        (ratings.n_users, len(fitted.item_index)),
    )
    entries = moved(ratings.by_user, *places)
    events = (
        entries if ratings.events is ratings.by_user else moved(ratings.events, *places)
    )
    unknown = ratings.item_ids[(columns < 0) & (ratings.by_user.column_counts > 0)]
    if fitted.event_types is not None:
        _refuse_unknown_types(ratings.event_types, fitted.event_types)
        entries = _typed(entries)
        events = _typed(events)
    return Histories(None if single else ratings.user_ids, entries, unknown, events)


def _typed(entries: SparseRows) -> SparseRows:
    """Events that come with no type have the first, which was the fit's commonest."""
    if entries.types is not None:
        return entries
    return replace(entries, types=np.ones(len(entries), np.uint32))


def _refuse_unknown_types(given: EventTypes | None, known: EventTypes) -> None:
    if given and (unknown := [it for it in given.names if it not in known.names]):
        raise ValueError(
            f"the history has the event type {unknown[0]!r}, and the model knows only "
            f"{known.names}"
        )


def _values_and_types(cells: list[Any], known: EventTypes) -> tuple[list[Any], Any]:
    """Text in place of a value is the type of one event."""
    names = [cell if isinstance(cell, str) else known.names[0] for cell in cells]
    given, types = EventTypes.encode(names)
    _refuse_unknown_types(given, known)
    values = [1.0 if isinstance(cell, str) else cell for cell in cells]
    return values, known.translated(types, given)


def _items_and_values(history: Any, needs_values: bool) -> tuple[list[Any], list[Any]]:
    if isinstance(history, pd.Series) and (
        role_of(history.name) == "event"
        or (history.dtype.kind in "biuf" and role_of(history.name) != "item")
    ):
        return history.index.tolist(), history.tolist()
    if (
        isinstance(history, np.ndarray)
        and history.dtype.kind in "iuf"
        and _is_matrix_row(history)
    ):
        raise ValueError(
            "this history looks like a row of a matrix, not like a list of items: "
            "pass row[None, :]"
        )
    if isinstance(history, Mapping):
        return list(history), list(history.values())
    items = list(history) if pd.api.types.is_list_like(history) else [history]
    if items and all(isinstance(item, tuple) and len(item) == 2 for item in items):
        return [item for item, _ in items], [value for _, value in items]
    if items and needs_values:
        raise ValueError(_NO_VALUES)
    return items, [1.0] * len(items)


def _is_matrix_row(array: np.ndarray) -> bool:
    return bool(
        np.isnan(array).any() or np.count_nonzero(array == 0) > max(2, len(array) // 2)
    )


def _from_collections(users: Any, histories: Any, fitted: Fitted) -> Histories:
    """Without `Ratings`, whose set-up would take longer than one user's list."""
    of_counts = fitted.holds_counts
    parts = [_items_and_values(history, not of_counts) for history in histories]
    ids = as_column([item for items, _ in parts for item in items], "items")
    cells = [value for _, values in parts for value in values]
    types = None
    try:
        if fitted.event_types is not None:
            cells, types = _values_and_types(cells, fitted.event_types)
        values = as_numbers(cells, "value")
    except RowError as error:
        raise ValueError(
            f"item {ids[[error.row]].tolist()[0]!r} of the history: {error.problem}"
        ) from None
    n_items, valued = len(fitted.item_index), ~np.isnan(values)
    columns = (
        fitted.item_index.look_up(ids, "item") if len(ids) else np.empty(0, np.int32)
    )
    unknown = pd.unique(ids[columns < 0]) if columns.min(initial=0) < 0 else ids[:0]
    indptr = np.cumsum([0, *(len(items) for items, _ in parts)], dtype=np.int64)
    times = None
    # A set has no order, so its items are one visit.
    if fitted.scorer.uses_time:
        times = np.arange(len(ids)) * np.repeat(
            [float(not isinstance(it, set)) for it in histories], np.diff(indptr)
        )
    places = np.arange(len(ids), dtype=np.int32)
    as_given = SparseRows(indptr, places, values, len(ids), times=times, types=types)
    entries = events = moved(
        as_given,
        np.arange(len(parts)),
        np.where(valued, columns, -1),
        (len(parts), n_items),
    )
    if (repeat := find_repeats(entries)).any():
        if not of_counts:
            item = fitted.item_index.labels[entries.indices[repeat]].tolist()[0]
            raise ValueError(f"item {item!r} is rated twice in one history")
        entries = merge_repeats(entries, repeat, "sum")
    return Histories(users, entries, unknown, events)
