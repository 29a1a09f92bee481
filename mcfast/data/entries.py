"""`Ratings` with other entries under the same ids, as a fit needs them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mcfast.data.events import events_differ
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows


def with_weight(ratings: Ratings) -> Ratings:
    """Drop the ratings of weight 0, which must not affect a step size, a bound or a
    scale. The ids stay.
    """
    entries = ratings.by_user
    if entries.weights is None or entries.weights.all():
        return ratings
    kept = ratings.select(entries.weights > 0, keep_ids=True)
    # Then drop the weights, which some models do not take.
    is_mask = np.all(kept.by_user.weights == 1)
    return with_entries(kept, replace(kept.by_user, weights=None)) if is_mask else kept


def without_zeros(counts: Ratings) -> Ratings:
    """Drop the counts of zero, which mean that the user has not seen the item. The ids
    stay.
    """
    values = counts.by_user.values
    return counts if values.all() else counts.select(values != 0, keep_ids=True)


def with_entries(ratings: Ratings, entries: SparseRows) -> Ratings:
    """Other entries under the same ids. The events stay if the entries have the same
    pairs, and their times or types.
    """
    old, indexes = ratings.by_user, (ratings.user_index, ratings.item_index)
    is_same = (
        ratings.events is not old
        and events_differ(entries)
        and entries.indices is old.indices
    )
    return Ratings.from_parts(
        *indexes,
        entries,
        ratings.kind,
        ratings.scale,
        events=ratings.events if is_same else None,
        event_types=None if entries.types is None else ratings.event_types,
    )
