"""More ratings, added to those that there are in one pass over them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mcfast._kernels import layout
from mcfast._kernels.padding import bits
from mcfast.data.events import events_differ, has_returns, pair_numbers, totals
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows, indptr_of


def merged(old: Ratings, new: Ratings) -> tuple[Ratings, SparseRows]:
    """Return all the ratings, and the new ones at their positions among those.

    A new rating of a known pair replaces the old one, unless it is dated earlier.
    Counts add up, less any returns, and with times or types every event is kept.
    """
    new = new.with_types(old.event_types)
    users, items = (
        old.user_index.union(new.user_ids, "user"),
        old.item_index.union(new.item_ids, "item"),
    )
    rows, columns = (
        users.look_up(new.user_ids, "user"),
        items.look_up(new.item_ids, "item"),
    )
    added = moved(new.by_user, rows, columns, (len(users), len(items)))
    old = old.reindexed(users, items)
    if old.kind != "counts":
        added = _unless_outdated(added, old.by_user)
        entries = combined(old.by_user, added)
        return Ratings.from_parts(users, items, entries, old.kind, old.scale), added
    entries = combined(old.by_user, added, add=True)
    new_events = moved(new.events, rows, columns, entries.shape)
    events = None
    if not events_differ(entries):
        if has_returns(new_events):
            entries = _less_returns(entries, added, new_events)
    elif len(old.events) + len(new_events) > len(entries) or has_returns(new_events):
        events = all_events(old.events, new_events)
        if has_returns(events):
            # What a return undoes depends on its time, so these users are summed anew.
            is_touched = (added.counts > 0).repeat(events.counts)
            entries = combined(entries, totals(events.select(is_touched)))
    ratings = Ratings.from_parts(
        users,
        items,
        entries,
        old.kind,
        old.scale,
        events=events,
        event_types=new.event_types,
    )
    return ratings, added


def _unless_outdated(new: SparseRows, old: SparseRows) -> SparseRows:
    """The new ratings, without those of which a later one is known."""
    if new.times is None or old.times is None:
        return new
    places, found = layout.locate(old.indptr, old.indices, new.rows(), new.indices)
    is_outdated = found.copy()
    is_outdated[found] = new.times[found] < old.times[places[found]]
    return new.select(~is_outdated) if is_outdated.any() else new


def _less_returns(
    summed: SparseRows, added: SparseRows, new_events: SparseRows
) -> SparseRows:
    """Take off the old counts what went back beyond the new purchases."""
    unmatched = added.values - np.bincount(pair_numbers(new_events), new_events.values)
    places, _ = layout.locate(
        summed.indptr, summed.indices, added.rows(), added.indices
    )
    values = summed.values.astype(np.float64)
    values[places] = np.maximum(values[places] - unmatched, added.values)
    return summed.with_values(values)


def moved(
    entries: SparseRows, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> SparseRows:
    """The entries with row r at rows[r] and column c at columns[c], without those that
    go to -1.
    """
    rows, columns = np.repeat(rows, entries.counts), columns[entries.indices]
    kept = np.flatnonzero((rows | columns) >= 0)
    kept = kept[
        np.argsort(
            rows[kept].astype(np.int64) * shape[1] + columns[kept], kind="stable"
        )
    ]
    indptr = indptr_of(np.bincount(rows[kept], minlength=shape[0]))
    arrays = {name: array[kept] for name, array in entries.per_entry().items()}
    arrays["indices"] = columns[kept]
    return SparseRows(indptr, n_columns=shape[1], **arrays)


def combined(old: SparseRows, new: SparseRows, add: bool = False) -> SparseRows:
    """The entries of two matrices of one shape. Where both have one, the new replaces
    the old or is added to it.
    """
    places, found = layout.locate(old.indptr, old.indices, new.rows(), new.indices)
    if add and found.any():
        new = _with_earlier_counts(new, found, old, places[found])
    return _spliced(old, new, places, found)


def all_events(old: SparseRows, new: SparseRows) -> SparseRows:
    """The events of two logs of one shape, of which none replaces another."""
    places, _ = layout.locate(old.indptr, old.indices, new.rows(), new.indices)
    return _spliced(old, new, places, np.zeros(len(places), bool))


def _spliced(
    old: SparseRows, new: SparseRows, places: np.ndarray, found: np.ndarray
) -> SparseRows:
    """Each new entry put before the old one at its place, or over it where it is marked
    in `found`.
    """
    rows, fresh = new.rows(), ~found
    inserted, overwritten = places[fresh], (places + fresh.cumsum())[found]

    def join(before: np.ndarray, more: np.ndarray) -> np.ndarray:
        out = np.empty(len(before) + len(inserted), np.result_type(before, more))
        parts = (
            before.astype(out.dtype, copy=False),
            more[fresh].astype(out.dtype, copy=False),
        )
        layout.splice(bits(parts[0]), inserted, bits(parts[1]), bits(out))
        out[overwritten] = more[found]
        return out

    def join_optional(name: str, otherwise: float) -> np.ndarray | None:
        if getattr(old, name) is None and getattr(new, name) is None:
            return None
        return join(_filled(old, name, otherwise), _filled(new, name, otherwise))

    indptr = old.indptr.copy()
    indptr[1:] += np.bincount(rows[fresh], minlength=old.n_rows).cumsum()
    indices, values = join(old.indices, new.indices), join(old.values, new.values)
    weights, times = join_optional("weights", 1), join_optional("times", np.nan)
    types = None
    if old.types is not None and new.types is not None:
        types = join(old.types, new.types)
    return SparseRows(indptr, indices, values, old.n_columns, weights, times, types)


def _filled(entries: SparseRows, name: str, otherwise: float) -> np.ndarray:
    given = getattr(entries, name)
    return np.full(len(entries), otherwise, np.float32) if given is None else given


def _with_earlier_counts(
    new: SparseRows, found: np.ndarray, old: SparseRows, places: np.ndarray
) -> SparseRows:
    values, weights, times = new.values.astype(np.float64), None, None
    values[found] += old.values[places]
    if old.weights is not None or new.weights is not None:
        # Models use count x weight, so that is what must add up.
        weights = _filled(new, "weights", 1).astype(np.float64)
        total = (
            weights[found] * new.values[found]
            + _filled(old, "weights", 1)[places] * old.values[places]
        )
        weights[found] = np.divide(
            total, values[found], out=weights[found], where=values[found] > 0
        )
    if old.times is not None:
        times = _filled(new, "times", np.nan).astype(np.float64)
        times[found] = np.fmax(times[found], old.times[places])
    values = (
        values.astype(np.float32)
        if np.array_equal(values.astype(np.float32), values)
        else values
    )
    types = new.types
    if types is not None and old.types is not None:
        types = types.copy()
        types[found] |= old.types[places]
    times = new.times if times is None else times
    return replace(new, values=values, weights=weights, times=times, types=types)
