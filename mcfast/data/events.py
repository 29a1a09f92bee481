"""Events: clicks or purchases as `SparseRows` in which a pair may repeat, and a
negative value is a return.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from mcfast.data.repeats import find_repeats, merge_repeats
from mcfast.data.sparse import SparseRows


def pair_numbers(events: SparseRows) -> np.ndarray:
    """For each event, the place of its pair among the distinct pairs."""
    return np.cumsum(~find_repeats(events)) - 1


def has_returns(events: SparseRows) -> bool:
    return bool(events.values.min(initial=0) < 0)


def events_differ(entries: SparseRows) -> bool:
    """Whether a pair's events have more to tell than their sum, and so are kept."""
    return entries.times is not None or entries.types is not None


def are_copies(some: SparseRows, others: SparseRows) -> np.ndarray:
    """The mask of the events that have the pair, value, time and type of one of the
    others. Each of those is matched at most once.
    """
    tables = []
    for events in (some, others):
        table = pd.DataFrame(events.per_entry()).assign(row=events.rows())
        table = table.drop(columns="weights", errors="ignore")
        table = table.astype({"values": np.float32})
        turns = table.groupby(list(table), dropna=False, sort=False).cumcount()
        tables.append(table.assign(turn=turns))
    matched = tables[0].merge(tables[1], how="left", indicator=True)
    return (matched["_merge"] == "both").to_numpy()


def in_time_order(events: SparseRows) -> SparseRows:
    """Each pair's events from the oldest on. At one time, or with no times, purchases
    come before returns.
    """
    times = () if events.times is None else (events.times,)
    order = np.lexsort((-events.values, *times, pair_numbers(events)))
    return events.reordered(order)


def totals(events: SparseRows) -> SparseRows:
    """One entry for each pair: the count that was kept, at the time of the last
    purchase.

    A return undoes only what came before it, so no count is below 0.
    """
    repeat = find_repeats(events)
    if not has_returns(events):
        return merge_repeats(events, repeat, "sum") if repeat.any() else events
    events, starts = in_time_order(events), np.flatnonzero(~repeat)
    summed = merge_repeats(events, repeat, "sum")
    running = np.cumsum(events.values, dtype=np.float64)
    before = running[starts] - events.values[starts]
    # The lowest that the balance fell is how much went back that had not been bought.
    unmatched = np.minimum(np.minimum.reduceat(running, starts) - before, 0)
    kept = summed.values - unmatched
    # Fractions do not cancel exactly.
    kept[kept < 1e-9 * np.add.reduceat(np.abs(events.values), starts)] = 0
    if events.times is None:
        return replace(summed, values=kept)
    bought = np.fmax.reduceat(np.where(events.values < 0, np.nan, events.times), starts)
    times = np.where(np.isnan(bought), summed.times, bought)  # type: ignore[arg-type]
    return replace(summed, values=kept, times=times)
