"""What is left of a model's data once users, items or events are erased."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcfast.data.cells import as_column, is_frame
from mcfast.data.event_types import EventTypes
from mcfast.data.features import Matrix
from mcfast.data.ids import IdIndex
from mcfast.data.inputs import as_more_of, as_pairs
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import picking
from mcfast.serving.fitted import Fitted
from mcfast.serving.overlap import all_held
from mcfast.serving.unknown import report_unknown


class Remainder(NamedTuple):
    """The data to fit again."""

    ratings: Ratings
    features: dict[str, Matrix]


class Erasure(NamedTuple):
    users: Any  # ids
    items: Any
    rows: pd.DataFrame  # as `_as_table` gives them

    def matches(self, ratings: Ratings) -> tuple[np.ndarray, np.ndarray]:
        """The mask of the `events` to erase, and that of the `rows` that match any."""
        events = ratings.events
        is_erased = _among(ratings.user_index, self.users, "user")[events.rows()]
        is_erased |= _among(ratings.item_index, self.items, "item")[events.indices]
        asked = self.rows.assign(
            user=ratings.user_index.look_up(self.rows["user"], "user"),
            item=ratings.item_index.look_up(self.rows["item"], "item"),
        )
        places = np.flatnonzero(np.isin(events.rows(), asked["user"]))
        held = _as_table(events, ratings.event_types, places)
        pairs = held.assign(place=places).merge(
            asked.reset_index(names="row"), on=["user", "item"], suffixes=("", " asked")
        )
        # A time or a type narrows the match only where both sides have one.
        for name in ("time", "event"):
            own, wanted = pairs[name], pairs[f"{name} asked"]
            pairs = pairs[own.isna() | wanted.isna() | (own == wanted)]
        is_erased[pairs["place"]] = True
        return is_erased, np.isin(self.rows.index, pairs["row"])


def remainder(fitted: Fitted, users: Any, items: Any, events: Any) -> Remainder | None:
    """None if the model holds nothing of what is to be erased."""
    fitted.training_ratings("remove needs, to fit again without the data")
    ratings = all_held(fitted)
    erasure = Erasure(
        as_column([] if users is None else users, "users"),
        as_column([] if items is None else items, "items"),
        _read_rows(events, fitted),
    )
    is_erased, is_matched = erasure.matches(ratings)
    has_changed = is_erased.any()
    unmatched = erasure.rows[~is_matched].dropna(axis=1, how="all")
    shown = pd.Series(list(unmatched.itertuples(False, None)), dtype=object)
    report_unknown(shown, f"events, as ({', '.join(unmatched)})", "warn", "event")
    if is_erased.all():
        raise ValueError("nothing would be left of the model: delete it instead")

    left = ratings.select_events(~is_erased, keep_ids=True)
    kept = {}
    for side, ids in (("user", erasure.users), ("item", erasure.items)):
        index = getattr(ratings, f"{side}_index")
        report_unknown(ids[index.look_up(ids, side) < 0], f"{side}s", "warn", side)
        # An id goes with its last event, unless it is a position or has features.
        stays = (_counts(left, side) > 0) | (_counts(ratings, side) == 0)
        stays |= index.positional or side in fitted.features
        is_named = _among(index, ids, side)
        has_changed |= is_named.any()
        kept[side] = np.flatnonzero(stays & ~is_named).astype(np.int32)
    if not has_changed:
        return None
    left = left.among(kept["user"], kept["item"])
    features = {}
    for side, matrix in fitted.features.items():
        rows = fitted.positions(side, getattr(left, f"{side}_ids"))
        features[side] = picking(rows, matrix.shape[0]).to_scipy() @ matrix
    return Remainder(left, features)


def _counts(ratings: Ratings, side: str) -> np.ndarray:
    return ratings.by_user.counts if side == "user" else ratings.by_user.column_counts


def _among(index: IdIndex, ids: Any, side: str) -> np.ndarray:
    """The mask of the index's ids that are among these."""
    return np.isin(np.arange(len(index)), index.look_up(ids, side))


def _read_rows(rows: Any, fitted: Fitted) -> pd.DataFrame:
    if rows is None or not len(rows):
        return pd.DataFrame(columns=["user", "item", "time", "event"])
    if is_frame(rows):
        rows = as_more_of("counts", fitted.is_timed, rows, value=False)
    elif not isinstance(rows, Ratings):
        rows = Ratings(*as_pairs(rows)[:2])
    table = _as_table(rows.events, rows.event_types, np.arange(len(rows.events)))
    return table.assign(
        user=rows.user_ids[table["user"]], item=rows.item_ids[table["item"]]
    )


def _as_table(
    events: SparseRows, types: EventTypes | None, places: np.ndarray
) -> pd.DataFrame:
    """The positions of these events' users and items, and their times and types."""
    table = pd.DataFrame(
        {"user": events.rows()[places], "item": events.indices[places]}
    )
    table["time"] = np.nan if events.times is None else events.times[places]
    table["event"] = None
    if types is not None and events.types is not None:
        table["event"] = types.named(events.types[places]).astype(object)
    return table
