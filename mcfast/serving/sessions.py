"""Users who come with a history: newcomers, and known users in a live session."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mcfast._checks import check_choice
from mcfast.data.cells import as_column
from mcfast.data.events import totals
from mcfast.data.ids import IdIndex
from mcfast.data.merging import all_events, combined
from mcfast.data.sparse import SparseRows
from mcfast.scoring.scorer import Users
from mcfast.serving.fitted import Fitted
from mcfast.serving.histories import Histories, read_histories
from mcfast.serving.unknown import report_unknown


def read_users(
    fitted: Fitted, history: Any, unknown: str, user: Any = None
) -> tuple[Any, Users]:
    """Return (the histories' ids, or None for a single one; the users).

    `user` names the known user behind each history.
    """
    check_choice("unknown", unknown, ("warn", "ignore", "raise"))
    histories = read_histories(history, fitted)
    report_unknown(histories.unknown, "the history", unknown, "item")
    if user is None:
        return histories.users, _as_users(fitted, histories.entries, histories.events)
    ids = as_column(user, "user")
    if len(ids) != histories.entries.n_rows:
        raise ValueError(
            f"user= has {len(ids):,} ids for {histories.entries.n_rows:,} histories"
        )
    # As in `recommend`, an unknown user is a newcomer.
    positions = fitted.positions("user", ids, "raise" if unknown == "raise" else "nan")
    users = _after_their_past(fitted, positions, histories.entries, histories.events)
    return None if histories.users is None else ids, users


def users_with_histories(
    fitted: Fitted, ids: np.ndarray, histories: Histories, may_be_known: bool
) -> Users:
    """These users, each with their own among the histories or else an empty one."""
    if histories.users is None:
        raise ValueError(
            "the history must say whose each row is: give it a user column"
        )
    rows = IdIndex(np.array(histories.users)).look_up(ids, "user")
    if rows.max() < 0:
        raise ValueError("the history has none of the test data's users")
    entries = histories.entries.take_rows(rows)
    events = histories.events.take_rows(rows)
    if not may_be_known:
        return _as_users(fitted, entries, events)
    return _after_their_past(fitted, fitted.positions("user", ids), entries, events)


def _as_users(fitted: Fitted, entries: SparseRows, events: SparseRows) -> Users:
    if fitted.input_kind == "counts" and not entries.values.all():
        entries = entries.select(entries.values != 0)
    return fitted.new_users(entries, events)


def _after_their_past(
    fitted: Fitted, positions: np.ndarray, entries: SparseRows, events: SparseRows
) -> Users:
    """The users at these positions, whose sessions follow what the model holds."""
    if positions.max(initial=-1) < 0:
        return _as_users(fitted, entries, events)
    ratings = fitted.training_ratings("a known user's session needs")
    if not len(events):
        return fitted.users(positions)
    past = ratings.events.take_rows(positions)
    events = _later_than(events, past)
    if not fitted.holds_counts:
        entries = combined(past, events)
        return _as_users(fitted, entries, entries)
    events = all_events(past, events)
    return _as_users(fitted, totals(events), events)


def _later_than(session: SparseRows, past: SparseRows) -> SparseRows:
    """Delay each session until after its user's past. Its times may be a mere order."""
    if session.times is None or past.times is None:
        return session
    ends = np.full(past.n_rows, -np.inf)
    np.fmax.at(ends, past.rows(), past.times)
    starts = np.full(past.n_rows, np.inf)
    np.fmin.at(starts, session.rows(), session.times)
    delays = np.where(starts > ends, 0, ends - starts + 1)
    return replace(session, times=session.times + delays[session.rows()])
