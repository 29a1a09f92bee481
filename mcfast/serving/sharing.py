"""A fitted model with less of its data, to be saved and passed on."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from mcfast.data.ids import IdIndex
from mcfast.scoring.protocols import Describable, Shareable
from mcfast.scoring.scorer import Scorer
from mcfast.scoring.sharing import LEAST_USERS
from mcfast.serving.fitted import Fitted


def count_users(fitted: Fitted) -> np.ndarray | None:
    """Each item's number of users. A rating of weight 0 is nobody's."""
    entries = fitted.entries
    if entries is None:
        return fitted.item_counts
    if entries.weights is not None:
        entries = entries.select(entries.weights > 0)
    return entries.column_counts


def without_ratings(fitted: Fitted) -> Fitted:
    """It still holds each user's id and factors."""
    return replace(
        fitted,
        scorer=cast(Scorer, _shareable(fitted).without_ratings()),
        ratings=None,
        cancelled=None,
        features={},
        item_counts=count_users(fitted),
    )


def without_users(fitted: Fitted) -> Fitted:
    """It still holds all that was learned about each item."""
    bare = without_ratings(fitted)
    nobody = IdIndex(fitted.user_ids_[:0].copy())
    scorer = cast(Scorer, _shareable(bare).without_users())
    return replace(bare, scorer=scorer, user_index=nobody)


def anonymised(fitted: Fitted) -> Fitted:
    """It holds no user, and nothing that was learned from fewer than five of them.

    Items with fewer are forgotten. Those that have side features come back at the end,
    as items that nobody has.
    """
    counts = count_users(fitted)
    if counts is None:
        raise ValueError(
            "keep_users=False must know how many users each item has, and this model "
            "was saved without that: fit it again, or load a file that has its ratings"
        )
    if not len(fitted.user_index):
        return fitted
    is_common = counts >= LEAST_USERS
    if not is_common.any():
        raise ValueError(
            f"keep_users=False keeps the items with {LEAST_USERS} users or more, and "
            "this model has none"
        )
    bare = without_users(fitted)
    items = np.flatnonzero(is_common).astype(np.int32)
    scorer: Any = _shareable(bare).restricted(items, fitted.ratings)
    if "item" in fitted.features and isinstance(scorer, Describable):
        features = fitted.features["item"]
        has_features = np.ravel(abs(features).sum(axis=1)) > 0
        described = np.flatnonzero(has_features & ~is_common)
        if len(described):
            scorer = scorer.with_described("item", features[described])
            items = np.append(items, described)
    is_same = is_common.all()
    return replace(
        bare,
        scorer=scorer,
        item_index=fitted.item_index if is_same else IdIndex(fitted.item_ids_[items]),
        item_counts=(counts * is_common)[items],
    )


def _shareable(fitted: Fitted) -> Shareable:
    if not isinstance(fitted.scorer, Shareable):
        raise TypeError("this model cannot be parted from its users' data")
    return fitted.scorer
