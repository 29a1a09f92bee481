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


def n_in_common(some: SparseRows, others: SparseRows) -> int:
    """How many events have the pair, time and value of one of the others. Each of those
    is matched at most once.
    """
    tallies = [
        pd.DataFrame(
            {
                "row": it.rows(),
                "column": it.indices,
                "time": it.times,
                "value": it.values.astype(np.float32),
            }
        )
        .value_counts(sort=False)
        .reset_index()
        for it in (some, others)
    ]
    both = tallies[0].merge(tallies[1], on=["row", "column", "time", "value"])
    return int(np.minimum(both["count_x"], both["count_y"]).sum())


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
