"""What a data set's times can tell, found by quick tests, and which events to hold out
to learn its use.

Times that tell nothing give no plan, and so the very model that no times would.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mcfast.data.repeats import find_repeats
from mcfast.data.sparse import SparseRows
from mcfast.models.ensemble.temporal.sequences import (
    known_times,
    time_order,
    visits_ago,
)

_FUTURE_SHARE, _MOST_FUTURE = 0.15, 1_000_000  # of the events
# The calendar's future can be learned from if this share of it comes from known users,
# and from so many of them.
_RETURNING_SHARE, _RETURNING_USERS = 0.5, 50
# With few users, each one's last several visits are held out.
_WANTED_HITS, _MOST_VISITS = 10_000, 8
_TESTED_EVENTS = 200_000
_STANDARD_ERRORS = 4.0
# The gain in log-likelihood an event, of recent popularity over all-time popularity.
_LEAST_TREND = 0.02
# How much more often neighbouring items recur together than in shuffled histories.
_LEAST_ORDER = 1.1
_LEAST_REPEATS = 0.02  # of the events


class Plan(NamedTuple):
    future: np.ndarray  # the mask of the events to hold out
    # Whether that is everything from one moment on, or each user's last visits.
    by_calendar: bool
    # Of an item's popularity; None if it does not change, or there is no shared clock.
    half_life: float | None
    has_order: bool
    has_repeats: bool


def make_plan(events: SparseRows, seed: int) -> Plan | None:
    """`events` have times, and hold no returns."""
    if np.isnan(events.times).mean() > 0.5:  # type: ignore[arg-type]
        return None
    times = known_times(events)
    n_future = min(math.ceil(_FUTURE_SHARE * len(times)), _MOST_FUTURE)
    moment = np.partition(times, -n_future)[-n_future]
    future = times >= moment if moment > times.min() else times > moment
    if not future.any():
        return None
    users = np.random.default_rng(seed).permutation(events.n_rows)
    sample = events.take_rows(
        np.sort(
            users[: 1 + np.searchsorted(events.counts[users].cumsum(), _TESTED_EVENTS)]
        )
    )
    has_order, has_repeats = (
        _has_order(sample, seed),
        find_repeats(sample).mean() > _LEAST_REPEATS,
    )
    has_clock = not _are_places(sample)
    half_life = _half_life(events, future) if has_clock else None
    if not (has_order or has_repeats or half_life):
        return None
    n_later = events.row_sums(future.astype(np.float32))
    returning = n_later[(n_later > 0) & (n_later < events.counts)]
    by_calendar = bool(
        has_clock
        and len(returning) >= _RETURNING_USERS
        and returning.sum() >= _RETURNING_SHARE * future.sum()
    )
    return Plan(
        future if by_calendar else _last_visits(events),
        by_calendar,
        half_life,
        has_order,
        bool(has_repeats),
    )


def _are_places(events: SparseRows) -> bool:
    """Whether the times only number each user's events: nearly all users begin at one
    time, or end at one.
    """
    times, starts = known_times(events), events.indptr[:-1][events.counts > 0]
    ends = (np.minimum.reduceat(times, starts), np.maximum.reduceat(times, starts))
    is_aligned = any(
        np.mean(end == np.quantile(end, 0.5, method="lower")) > 0.9 for end in ends
    )
    # In a panel everybody is there from the first day too, but with several events a
    # day.
    return is_aligned and bool(
        np.count_nonzero(visits_ago(events) == 0) < 1.5 * len(starts)
    )


def _has_order(events: SparseRows, seed: int) -> bool:
    """Whether the same two items follow each other more often than they would in
    shuffled histories.
    """
    rows, order = events.rows(), time_order(events)
    times = known_times(events)[order]
    is_step = (rows[1:] == rows[:-1]) & (times[1:] > times[:-1])

    def recurring(items: np.ndarray) -> int:
        first, second = items[:-1][is_step], items[1:][is_step]
        pairs = (
            np.minimum(first, second).astype(np.int64) * events.n_columns
            + np.maximum(first, second)
        )[first != second]
        return len(pairs) - len(np.unique(pairs))

    found = recurring(events.indices[order])
    by_chance = recurring(
        events.indices[np.argsort(rows + np.random.default_rng(seed).random(len(rows)))]
    )
    # Among few items nearly every pair recurs, and what tells is how few are left that
    # do not.
    room = min(by_chance, is_step.sum() - by_chance)
    return bool(
        found - by_chance
        > (_LEAST_ORDER - 1) * room + _STANDARD_ERRORS * math.sqrt(room + 1)
    )


def decayed_counts(
    items: np.ndarray, ages: np.ndarray, half_life: float, n_items: int
) -> np.ndarray:
    return np.bincount(
        items, np.exp2(-np.minimum(ages, 100 * half_life) / half_life), n_items
    )


def _half_life(events: SparseRows, future: np.ndarray) -> float | None:
    """The one under which the past's popularity best foretells the future's, if that
    beats not forgetting.
    """
    some = slice(None, None, 1 + len(events) // (5 * _TESTED_EVENTS))
    items, times, future = events.indices[some], events.times[some], future[some]  # type: ignore[index]
    past = ~future & ~np.isnan(times)
    overall = np.bincount(items[past], minlength=events.n_columns) / max(past.sum(), 1)
    wanted = items[future][overall[items[future]] > 0]
    if len(wanted) < 2 or not (span := float(np.ptp(times[past]))) > 0:
        return None
    ages, gains = times[past].max() - times[past], {}
    for half_life in span / 2.0 ** np.arange(2, 11):
        recent = decayed_counts(items[past], ages, half_life, events.n_columns)
        gains[float(half_life)] = np.log(
            0.9 * recent[wanted] / recent.sum() / overall[wanted] + 0.1
        )
    best = max(gains, key=lambda half_life: gains[half_life].mean())
    least = max(
        _LEAST_TREND, _STANDARD_ERRORS * gains[best].std() / math.sqrt(len(wanted))
    )
    return best if gains[best].mean() > least else None


def _last_visits(events: SparseRows) -> np.ndarray:
    """At least one of each user who has two, and at most a fifth."""
    ago, active = visits_ago(events), events.counts > 0
    n_visits = np.ones(events.n_rows, np.int32)
    n_visits[active] += np.maximum.reduceat(ago, events.indptr[:-1][active])
    wanted = min(math.ceil(_WANTED_HITS / np.count_nonzero(ago == 0)), _MOST_VISITS)
    return ago < (np.clip(n_visits // 5, 1, wanted) * (n_visits > 1)).repeat(
        events.counts
    )
