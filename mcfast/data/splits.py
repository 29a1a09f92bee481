"""Ways to choose test entries. Each returns a mask over sorted entries, so the order of
the input does not matter.
"""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mcfast._checks import check_number
from mcfast.data.event_types import has_types
from mcfast.data.events import pair_numbers
from mcfast.data.inference.dates import as_times
from mcfast.data.sparse import SparseRows


def _check_splittable(n: int) -> None:
    if n < 2:
        raise ValueError("a split needs at least two ratings")


def _test_count(test_size: float, n: int) -> int:
    _check_splittable(n)
    if isinstance(test_size, numbers.Integral):
        check_number("test_size", test_size, 1, n - 1, integer=True)
        return int(test_size)
    check_number("test_size", test_size, 0, 1, strict=True)
    return min(max(round(test_size * n), 1), n - 1)


def at_random(
    entries: SparseRows, test_size: float, random_state: int | None
) -> np.ndarray:
    n = len(entries)
    test = np.zeros(n, bool)
    test[
        np.random.default_rng(random_state).choice(
            n, _test_count(test_size, n), replace=False, shuffle=False
        )
    ] = True
    return test


def of_each_user(
    entries: SparseRows, test_size: float, random_state: int | None
) -> np.ndarray:
    return _last_of_each_user(entries, test_size, random_state, None)


def latest_of_each_user(
    entries: SparseRows, test_size: float, random_state: int | None
) -> np.ndarray:
    return _last_of_each_user(entries, test_size, random_state, _times(entries))


def whole_users(
    entries: SparseRows, test_size: float, random_state: int | None
) -> np.ndarray:
    active = np.flatnonzero(entries.counts)
    if len(active) < 2:
        raise ValueError("holding out whole users needs at least two users")
    held_out = np.zeros(entries.n_rows, bool)
    held_out[
        np.random.default_rng(random_state).choice(
            active, _test_count(test_size, len(active)), False
        )
    ] = True
    return np.repeat(held_out, entries.counts)


def latest(
    entries: SparseRows, test_size: float, random_state: int | None
) -> np.ndarray:
    """Everything from one moment on. Ratings made at the same time stay together, so
    the size may differ.
    """
    times, wanted = _times(entries), _test_count(test_size, len(entries))
    moment = np.partition(times, -wanted)[-wanted]
    cuts = [
        test
        for test in (times >= moment, times > moment)
        if test.any() and not test.all()
    ]
    if not cuts:
        raise ValueError(
            "all ratings have the same time, so none is later than another"
        )
    return min(cuts, key=lambda test: abs(np.count_nonzero(test) - wanted))


def describe_time(time: float) -> str:
    """As a date, if it looks like seconds since 1970."""
    return (
        f"{pd.Timestamp(time, unit='s'):%Y-%m-%d %H:%M}"
        if 1e8 < time < 9e9
        else f"{time:g}"
    )


def from_moment(entries: SparseRows, at: Any) -> np.ndarray:
    times, (moment,) = _times(entries), as_times([at])
    test = times >= moment
    if test.all() or not test.any():
        span = [describe_time(time) for time in np.sort(times)[[0, -1]]]
        raise ValueError(
            f"at={at!r} leaves nothing on one side: the times run from {span[0]} to "
            f"{span[1]}"
        )
    return test


def later_events(
    events: SparseRows,
    counted: np.ndarray,
    by: str,
    test_size: float,
    random_state: int | None,
) -> np.ndarray:
    """A split of the `counted` events by "time" or "last".

    Any other, such as a return or a view, goes to test if it comes at or after the
    first test event: of its user for "last", and of all for "time".
    """
    if counted.all():
        return WAYS[by](events, test_size, random_state)
    times = _times(events)
    test = np.zeros(len(events), bool)
    test[counted] = WAYS[by](events.select(counted), test_size, random_state)
    groups = events.rows() if by == "last" else np.zeros(len(events), np.int32)
    return test | (~counted & from_first_marked(test, times, groups))


def targets_of_pairs(
    events: SparseRows, is_chosen: np.ndarray, target_bits: int
) -> np.ndarray:
    """The mask of the chosen pairs' target events, and of all their later events.

    What led up to a purchase may be known, but what followed would give it away.
    """
    chosen = is_chosen[pair_numbers(events)] & has_types(events, target_bits)
    if events.times is None:
        return chosen
    times = np.nan_to_num(events.times, nan=-np.inf)
    return chosen | from_first_marked(chosen, times, pair_numbers(events))


def from_first_marked(
    marked: np.ndarray, times: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """The mask of the events that are no earlier than a marked one of their group."""
    cuts = np.full(groups.max() + 1, np.inf)
    np.minimum.at(cuts, groups[marked], times[marked])
    return times >= cuts[groups]


def fold_numbers(entries: SparseRows, k: int, random_state: int | None) -> np.ndarray:
    """Each entry's fold. The folds' sizes differ by one at most."""
    check_number("k", k, 2, max(2, len(entries)), integer=True)
    _check_splittable(len(entries))
    return np.random.default_rng(random_state).permutation(
        np.arange(len(entries), dtype=np.uint32) % np.uint32(k)
    )


def _times(entries: SparseRows) -> np.ndarray:
    if entries.times is None:
        raise ValueError(
            "this split needs times, and these ratings have none: give them with time="
        )
    if n_untimed := np.count_nonzero(np.isnan(entries.times)):
        raise ValueError(
            f"this split needs the time of every rating, and {n_untimed:,} have none"
        )
    return entries.times


def _last_of_each_user(
    entries: SparseRows,
    test_size: float,
    random_state: int | None,
    times: np.ndarray | None,
) -> np.ndarray:
    """Each user keeps at least one rating for training. Ties in `times`, or all if it
    is None, are random.
    """
    random, counts = np.random.default_rng(random_state), entries.counts
    if isinstance(test_size, numbers.Integral):
        check_number("test_size", test_size, 1, integer=True)
        wanted = np.full(len(counts), min(test_size, len(entries)))
    else:
        check_number("test_size", test_size, 0, 1, strict=True)
        # Rounded at random, or users with a few ratings would never be tested.
        wanted = (test_size * counts + random.random(len(counts))).astype(np.int64)
    wanted = np.minimum(wanted, counts - 1)
    if wanted.max() < 1:
        raise ValueError("no user has enough ratings to spare any for this split")
    order = random.permutation(len(entries))
    if times is not None:
        order = order[np.argsort(times[order], kind="stable")]
    turns = np.empty(len(entries), np.int64)
    turns[order] = np.arange(len(entries))
    keys = np.repeat(
        np.arange(len(counts), dtype=np.uint64) << np.uint64(32), counts
    ) | turns.view(np.uint64)
    last_kept = np.sort(keys)[(entries.indptr[1:] - wanted - 1).clip(0, len(keys) - 1)]
    return keys > np.repeat(last_kept, counts)


WAYS: dict[str, Callable[[SparseRows, float, int | None], np.ndarray]] = {
    "random": at_random,
    "user": of_each_user,
    "new_users": whole_users,
    "time": latest,
    "last": latest_of_each_user,
}
