"""Quick tests of what a log's times tell. They count people, not events.

Times that tell nothing give no patterns, and so the very model that no times would.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import (
    bounded_scales,
    by_pair,
    came_back,
    known_times,
    present,
    time_order,
    visits_ago,
)
from mcfast.models.default.settings import Settings
from mcfast.models.default.sources.base import Log


class TimePatterns(NamedTuple):
    has_order: bool
    has_repeats: bool
    # Of an item's popularity. None if that is steady, or users share no clock.
    half_life: float | None
    # Where known users keep coming back, the start of the period to hold out.
    cutoff: float | None


def find_patterns(log: Log, settings: Settings, seed: int) -> TimePatterns | None:
    if log.events.times is None or np.isnan(log.events.times).mean() > 0.5:
        return None
    events = _moderated(log.events, seed)
    cutoff = _cutoff(events, settings)
    if cutoff is None:
        return None
    sample = _sample_of_users(events, settings.tested_events, seed)
    has_order = _has_order(sample, settings, seed)
    targets = log.feedback.of_target(sample)
    has_repeats = len(targets) and came_back(targets).mean() > settings.least_repeats
    has_clock = not _are_only_positions(sample)
    half_life = _half_life(events, cutoff, settings) if has_clock else None
    if not (has_order or has_repeats or half_life):
        return None
    is_shop = has_clock and _users_come_back(events, cutoff, settings)
    return TimePatterns(
        has_order, bool(has_repeats), half_life, cutoff if is_shop else None
    )


def _moderated(events: SparseRows, seed: int) -> SparseRows:
    """The events up to the present, with the busiest users' thinned at random."""
    chances = bounded_scales(events.counts).repeat(events.counts)
    kept = chances == 1
    thinned = np.flatnonzero(~kept)
    kept[thinned] = np.random.default_rng(seed).random(len(thinned)) < chances[thinned]
    events = events.select(kept)
    return events.select(known_times(events) <= present(events))


def _cutoff(events: SparseRows, settings: Settings) -> float | None:
    """The first time of the latest events, or None if all are at one time."""
    times = known_times(events)
    n_latest = math.ceil(settings.future_share * len(times))
    n_latest = min(n_latest, settings.most_future_events)
    later = times[times > times.min()]
    if not len(later):
        return None
    return float(max(np.partition(times, -n_latest)[-n_latest], later.min()))


def _sample_of_users(events: SparseRows, n_events: int, seed: int) -> SparseRows:
    users = np.random.default_rng(seed).permutation(events.n_rows)
    n_users = 1 + np.searchsorted(events.counts[users].cumsum(), n_events)
    return events.take_rows(np.sort(users[:n_users]))


def _users_come_back(events: SparseRows, cutoff: float, settings: Settings) -> bool:
    """Whether half of the events from the cutoff on are by users from before it."""
    n_later = events.row_sums((known_times(events) >= cutoff).astype(np.float32))
    of_returning = n_later[(n_later > 0) & (n_later < events.counts)]
    return bool(
        len(of_returning) >= settings.least_returning_users
        and 2 * of_returning.sum() >= n_later.sum()
    )


def _are_only_positions(events: SparseRows) -> bool:
    """Whether the times only number each user's events.

    Nearly all users then begin at one time, or end at one. In a panel they do too, but
    with several events a day.
    """
    times = known_times(events)
    starts = events.indptr[:-1][events.counts > 0]
    is_aligned = any(
        np.mean(ends == np.quantile(ends, 0.5, method="lower")) > 0.9
        for ends in (
            np.minimum.reduceat(times, starts),
            np.maximum.reduceat(times, starts),
        )
    )
    n_in_last_visits = np.count_nonzero(visits_ago(events) == 0)
    return is_aligned and bool(n_in_last_visits < 1.5 * len(starts))


def _has_order(events: SparseRows, settings: Settings, seed: int) -> bool:
    """Whether different users take the same steps more often than when shuffled."""
    users = events.rows()
    order = time_order(events)
    times = known_times(events)[order]
    is_step = (users[1:] == users[:-1]) & (times[1:] > times[:-1])

    def share_recurring(items: np.ndarray) -> tuple[float, int]:
        moves = is_step & (items[1:] != items[:-1])
        lower = np.minimum(items[1:], items[:-1])[moves].astype(np.int64)
        higher = np.maximum(items[1:], items[:-1])[moves]
        distinct, steps = np.unique(
            lower * events.n_columns + higher, return_inverse=True
        )
        # Each user's step counts once.
        n_steps = len(np.unique(steps * events.n_rows + users[1:][moves]))
        return 1 - len(distinct) / max(n_steps, 1), n_steps

    found, n_steps = share_recurring(events.indices[order])
    shuffled = np.argsort(users + np.random.default_rng(seed).random(len(users)))
    by_chance, _ = share_recurring(events.indices[shuffled])
    # Among few items nearly every step recurs, and what tells is how few do not.
    room = min(by_chance, 1 - by_chance) * n_steps
    least = settings.least_order * room + settings.standard_errors * math.sqrt(room + 1)
    return (found - by_chance) * n_steps > least


def _half_life(events: SparseRows, cutoff: float, settings: Settings) -> float | None:
    """The half-life at which popularity so far best predicts the events just ahead.

    The time from the cutoff on is cut into short periods, and each is predicted from
    all before it. So the result does not grow with the length of the log. It is None
    unless it clearly beats all-time popularity.
    """
    pairs = by_pair(events)
    assert pairs.times is not None
    is_dated = ~np.isnan(pairs.times)
    order = np.argsort(pairs.times[is_dated], kind="stable")
    times = pairs.times[is_dated][order][-settings.trend_events :]
    items = pairs.indices[is_dated][order][-settings.trend_events :]
    items = np.unique(items, return_inverse=True)[1]
    n_items = items.max() + 1
    span = times[-1] - np.quantile(times, 0.01)
    later = times[times >= max(cutoff, np.median(times))]
    if not (span > 0 and len(later)):
        return None
    shares = np.arange(settings.trend_periods) / settings.trend_periods
    starts = times.searchsorted(np.quantile(later, shares, method="lower"))
    edges = np.unique([0, *starts, len(times)])
    # The last stands for all-time popularity.
    half_lives = np.append(span / 2.0 ** np.arange(3, 13), np.inf)[:, None]

    counts = np.zeros((len(half_lives), n_items))
    of_periods = [np.empty((len(half_lives), 0))]
    now = times[0]
    for start, stop in pairwise(edges):
        # Only an item that came before can be predicted.
        wanted = items[start:stop][counts[-1, items[start:stop]] > 0]
        chances = counts[:, wanted] / counts.sum(axis=1, keepdims=True)
        # The gain in log-likelihood over all-time popularity. A tenth of that is mixed
        # in, so that one surprise has a bounded cost.
        of_periods.append(np.log(0.9 * chances / chances[-1] + 0.1))
        counts *= np.exp2((now - times[stop - 1]) / half_lives)
        now = times[stop - 1]
        for own, half_life in zip(counts, half_lives, strict=True):
            weights = np.exp2((times[start:stop] - now) / half_life)
            own += np.bincount(items[start:stop], weights, n_items)
    gains = np.hstack(of_periods)
    if gains.shape[1] < 2:
        return None
    best = gains.mean(axis=1).argmax()
    error = gains[best].std() / math.sqrt(gains.shape[1])
    least = max(settings.least_trend, settings.standard_errors * error)
    return half_lives[best].item() if gains[best].mean() > least else None
