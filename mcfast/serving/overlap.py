"""Events of an update that the model has already."""

from __future__ import annotations

import numpy as np

from mcfast._kernels import layout
from mcfast.data.events import are_copies
from mcfast.data.merging import merged, moved
from mcfast.data.ratings import Ratings
from mcfast.data.splits import describe_time
from mcfast.serving.fitted import Fitted


def all_held(fitted: Fitted) -> Ratings:
    """The model's ratings, with the purchases that went back and their returns."""
    assert fitted.ratings is not None
    if fitted.cancelled is None:
        return fitted.ratings
    return merged(fitted.ratings, fitted.cancelled)[0]


def already_held(new: Ratings, old: Ratings) -> np.ndarray:
    """The mask of the new events that are among the old.

    In a log without times, that is any event of a known pair and type.
    """
    events = new.events
    entries = old.by_user
    if entries.times is not None and events.times is None:
        raise ValueError(
            'duplicates="skip" tells events apart by their times, and the new ones '
            "have none: name their column with time="
        )
    users = old.user_index.look_up(new.user_ids, "user")[events.rows()]
    items = old.item_index.look_up(new.item_ids, "item")[events.indices]
    places, is_known = layout.locate(entries.indptr, entries.indices, users, items)
    if events.types is not None and entries.types is not None:
        is_known[is_known] = entries.types[places[is_known]] & events.types[is_known]
    if events.times is None or entries.times is None:
        return is_known
    return np.where(np.isnan(events.times), is_known, _copies(new, old))


def refuse_second_copy(new: Ratings, old: Ratings) -> None:
    """Where the two overlap in time, most of the events of one must not be in the
    other.

    A few may be: an invoice can list a product twice, and times that are whole days
    make true repeats look alike.
    """
    times = new.events.times
    old_times = old.events.times
    if times is None or old_times is None:
        return
    early = times[times <= np.fmax.reduce(old_times, initial=-np.inf)]
    if not len(early):
        return
    n_held = np.count_nonzero((old_times >= early.min()) & (old_times <= early.max()))
    n_copies = np.count_nonzero(_copies(new, old) & ~np.isnan(times))
    if 2 * n_copies > min(len(early), int(n_held)):
        raise ValueError(
            f"these events were added before: the model already has {n_copies:,} of "
            f"the {len(times):,}, with the same user, item, count and time, from "
            f"{describe_time(early.min())} to {describe_time(early.max())}. It is "
            'unchanged; duplicates="skip" adds only the events that it has not had'
        )


def _copies(new: Ratings, old: Ratings) -> np.ndarray:
    theirs = old.events.take_rows(old.user_index.look_up(new.user_ids, "user"))
    columns = new.item_index.look_up(old.item_ids, "item")
    held = moved(theirs, np.arange(new.n_users), columns, new.shape)
    return are_copies(new.events, held)
