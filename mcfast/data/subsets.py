"""The parts of `Ratings` cut down to some entries or events, or moved under larger
indexes.
"""

from dataclasses import replace

import numpy as np

from mcfast.data.building import Parts, sort_cells
from mcfast.data.events import pair_numbers, totals
from mcfast.data.ids import IdIndex
from mcfast.data.matrices import Cells
from mcfast.data.sparse import SparseRows, compress, gather


def selected(parts: Parts, keep: np.ndarray, keep_ids: bool = False) -> Parts:
    """The entries marked in `keep`, and their events. Ids left with none go, unless
    they are positions.
    """
    entries = parts.by_user.select(keep)
    events = (
        None
        if parts.events is None
        else parts.events.select(keep[pair_numbers(parts.events)])
    )
    order = None if parts.order is None else compress(parts.order, keep)
    if keep_ids:
        return parts._replace(by_user=entries, order=order, events=events)
    used = entries.counts > 0
    users, _ = parts.user_index.restricted(used)
    items, new_column = parts.item_index.restricted(entries.column_counts > 0)

    def narrowed(some: SparseRows) -> SparseRows:
        indptr = (
            some.indptr
            if users is parts.user_index
            else some.indptr[np.append(True, used)]
        )
        indices = (
            some.indices
            if items is parts.item_index
            else gather(new_column, some.indices.view(np.uint32))
        )
        return replace(some, indptr=indptr, indices=indices, n_columns=len(items))

    return Parts(
        users,
        items,
        narrowed(entries),
        order,
        None if events is None else narrowed(events),
    )


def selected_events(parts: Parts, keep: np.ndarray, keep_ids: bool = False) -> Parts:
    """The events marked in `keep`, merged anew. A pair of which only returns are left
    goes.
    """
    if parts.events is None:
        return selected(parts, keep, keep_ids)
    pairs, kept_pairs = pair_numbers(parts.events), np.zeros(len(parts.by_user), bool)
    kept_pairs[pairs[keep & (parts.events.values >= 0)]] = True
    some = selected(parts, kept_pairs, keep_ids)
    assert some.events is not None
    events = some.events.select(keep[kept_pairs[pairs]])
    return some._replace(by_user=totals(events), events=events)


def among(parts: Parts, users: np.ndarray, items: np.ndarray) -> Parts:
    """The users and items at these ascending positions, and their entries."""

    def narrowed(index: IdIndex, kept: np.ndarray) -> IdIndex:
        return index if len(kept) == len(index) else IdIndex(index.labels[kept])

    entries, events = (
        None if it is None else it.take_rows(users).take_columns(items)
        for it in (parts.by_user, parts.events)
    )
    assert entries is not None
    indexes = narrowed(parts.user_index, users), narrowed(parts.item_index, items)
    return Parts(*indexes, entries, None, events)


def reindexed(parts: Parts, users: IdIndex, items: IdIndex) -> Parts:
    rows, columns = (
        users.look_up(parts.user_index.labels),
        items.look_up(parts.item_index.labels),
    )

    def moved(old: SparseRows) -> Parts:
        # Ids of several types have no common order.
        if (np.diff(rows) < 0).any() or (np.diff(columns) < 0).any():
            return sort_cells(
                Cells(users, items, rows[old.rows()], columns[old.indices], old.values),
                {"weights": old.weights, "times": old.times, "types": old.types},
            )
        counts = np.zeros(len(users) + 1, np.int64)
        counts[rows + 1] = old.counts
        indices = (
            old.indices
            if columns[-1] == old.n_columns - 1
            else gather(columns, old.indices.view(np.uint32))
        )
        return Parts(
            users,
            items,
            replace(old, indptr=counts.cumsum(), indices=indices, n_columns=len(items)),
            None,
        )

    new = moved(parts.by_user)
    order = (
        parts.order
        if new.order is None
        else new.order
        if parts.order is None
        else gather(parts.order, new.order)
    )
    return new._replace(
        order=order,
        events=None if parts.events is None else moved(parts.events).by_user,
    )
