"""Functions of timed events, which limit the effect of busy users and wrong clocks.

A user's events at one time are one visit, as the items of a basket are.
"""

from __future__ import annotations

import numpy as np

from mcfast.data.repeats import find_repeats, merge_repeats
from mcfast.data.sparse import SparseRows

# It takes this many users to move the present, or the limit on a user's weight.
_CROWD = 5


def known_times(events: SparseRows) -> np.ndarray:
    """Each event's time. One with no time counts as the oldest."""
    if events.times is None:
        return np.zeros(len(events))
    return np.fmax(events.times, -np.finfo(np.float64).max)


def by_pair(events: SparseRows) -> SparseRows:
    """One entry for each pair, with the sum of its values and its latest time."""
    is_repeat = find_repeats(events)
    return merge_repeats(events, is_repeat, "sum") if is_repeat.any() else events


def with_repeats_in_order(events: SparseRows) -> SparseRows:
    """The events with those of each pair sorted by time, however they arrived."""
    is_repeat = find_repeats(events)
    if events.times is None or not is_repeat.any():
        return events
    pairs = np.cumsum(~is_repeat)
    places = np.flatnonzero(np.isin(pairs, pairs[is_repeat]))
    order = np.arange(len(events))
    order[places] = places[np.lexsort((events.times[places], pairs[places]))]
    return events.reordered(order)


def came_back(events: SparseRows) -> np.ndarray:
    """For each pair, whether its user had the item on more than one visit."""
    starts = np.flatnonzero(~find_repeats(events))
    times = known_times(events)
    return np.maximum.reduceat(times, starts) > np.minimum.reduceat(times, starts)


def time_order(events: SparseRows) -> np.ndarray:
    """The order that sorts each user's events by time.

    A hash breaks ties, since the items' positions would suggest an order of their own.
    """
    rows = events.rows()
    keys = events.indices.astype(np.uint32) + rows.astype(np.uint32) * np.uint32(40_503)
    keys *= np.uint32(2_654_435_761)
    return np.lexsort((keys ^ (keys >> 15), known_times(events), rows))


def visits_ago(events: SparseRows) -> np.ndarray:
    """For each event, how many later visits its user has made."""
    times = known_times(events)
    order = np.lexsort((times, events.rows()))
    times = times[order]
    # The visits are numbered across all users, since only differences count.
    visits = np.cumsum(np.append(0, times[1:] != times[:-1]))
    last_visits = visits[events.indptr[1:] - 1].repeat(events.counts)
    ago = np.empty(len(events), np.int32)
    ago[order] = last_visits - visits[: len(events)]
    return ago


def present(events: SparseRows) -> float:
    """The time that the log has reached, by the clocks of many users.

    The latest 1% of the users should end about as far apart as the 1% before them.
    Those who end over twice as far out have wrong clocks. Of the rest, the fifth latest
    gives the present.
    """
    starts = events.indptr[:-1][events.counts > 0]
    ends = -np.sort(-np.maximum.reduceat(known_times(events), starts))
    n_latest = max(_CROWD, len(ends) // 100)
    if len(ends) > 2 * n_latest:
        # In halves, since the oldest time is the largest negative float.
        spread = ends[n_latest] / 2 - ends[2 * n_latest] / 2
        ends = ends[(ends / 2 - ends[n_latest] / 2) / 2 <= spread]
    return float(ends[min(_CROWD - 1, len(ends) // 2)])


def bounded_scales(totals: np.ndarray) -> np.ndarray:
    """For each user, the factor that holds their total to that of the fifth largest."""
    positive = totals[totals > 0]
    if not len(positive):
        return np.ones(len(totals))
    rank = min(_CROWD, 1 + len(positive) // 2)
    limit = np.partition(positive, -rank)[-rank]
    return limit / np.maximum(totals, limit)


def recent_users(pairs: SparseRows, now: float, half_life: float) -> np.ndarray:
    """Each item's number of users, who count half as much with each half-life.

    `pairs` has one entry for each user and item, at its latest time.
    """
    times = known_times(pairs).clip(now - 100 * half_life, now)
    weights = np.exp2((times - now) / half_life)
    return pairs.column_sums(weights, bounded_scales(pairs.row_sums(weights)))
