"""Each user's events in order. Events at one time are one visit, as the items of a
basket are.
"""

from __future__ import annotations

import numpy as np

from mcfast.data.sparse import SparseRows, indptr_of
from mcfast.linalg.sparse_products import as_rows, largest_products

# An item at distance k from another counts _DECAY ** (k - 1), up to the window. Set on
# validation shares of sequences.
_WINDOW, _DECAY = 7, 0.6
_SOURCE_DAMPING, _TARGET_DAMPING, _N_TARGETS = 0.5, 0.25, 100
_MOST_EVENTS = 3_000_000  # the latest. Their windows take 0.3 GB


def known_times(events: SparseRows) -> np.ndarray:
    """An event with no time counts as the oldest."""
    return (
        np.zeros(len(events))
        if events.times is None
        else np.fmax(events.times, -np.finfo(np.float64).max)
    )


def time_order(events: SparseRows) -> np.ndarray:
    """The order that sorts each row by time. A hash breaks ties, since the items'
    positions would suggest an order.
    """
    rows = events.rows()
    mixed = (
        events.indices.astype(np.uint32) + rows.astype(np.uint32) * np.uint32(40_503)
    ) * np.uint32(2_654_435_761)
    return np.lexsort((mixed ^ (mixed >> 15), known_times(events), rows))


def visits_ago(events: SparseRows) -> np.ndarray:
    """For each event, how many later visits its user has made."""
    times = known_times(events)
    order = np.lexsort((times, events.rows()))
    times, ago = times[order], np.empty(len(events), np.int32)
    # A row's end need not start a visit: only differences count.
    numbers = np.cumsum(np.append(0, times[1:] != times[:-1]))
    ago[order] = (
        numbers[events.indptr[1:] - 1].repeat(events.counts) - numbers[: len(events)]
    )
    return ago


def transitions(
    events: SparseRows, n_jobs: int | None
) -> tuple[SparseRows, SparseRows]:
    """Item-item matrices of (what follows an item, what is near it on either side),
    damped by popularity.
    """
    if len(events) > _MOST_EVENTS:
        times = known_times(events)
        events = events.select(
            times >= np.partition(times, -_MOST_EVENTS)[-_MOST_EVENTS]
        )
    n_items, items = events.n_columns, events.indices[time_order(events)]
    counts = np.maximum(events.column_counts, 1).astype(np.float32)
    places = np.arange(len(items), dtype=np.int32)
    by_item = SparseRows.from_entries(
        items, places, counts[items] ** -_SOURCE_DAMPING, (n_items, len(items))
    )
    itself = SparseRows(
        indptr_of(np.ones(n_items, int)),
        np.arange(n_items, dtype=np.int32),
        counts,
        n_items,
    )
    starts, ends = (
        bound.astype(np.int32).repeat(events.counts)
        for bound in (events.indptr[:-1], events.indptr[1:])
    )

    def summed(steps: np.ndarray) -> SparseRows:
        others = places[:, None] + steps
        inside = (others >= starts[:, None]) & (others < ends[:, None])
        weights = np.broadcast_to(
            _DECAY ** (np.abs(steps) - 1).astype(np.float32), inside.shape
        )[inside]
        windows = SparseRows(
            indptr_of(inside.sum(axis=1)), items[others[inside]], weights, n_items
        )
        skip = {
            "seen": itself,
            "seen_rows": itself.indices,
            "scales": counts**-_TARGET_DAMPING,
        }
        best, scores = largest_products(
            by_item, windows, min(_N_TARGETS, n_items), n_jobs=n_jobs, **skip
        )  # type: ignore[arg-type]
        found = as_rows(best, scores, n_items)
        return SparseRows.from_entries(
            found.rows(), found.indices, found.values, found.shape
        )

    ahead = np.arange(1, _WINDOW + 1, dtype=np.int32)
    return summed(ahead), summed(np.concatenate([-ahead, ahead]))
