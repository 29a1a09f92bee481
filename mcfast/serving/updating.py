"""New ratings, users and items for a fitted model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mcfast._kernels import layout
from mcfast.data.blockwise import Sharded
from mcfast.data.events import has_returns, pair_numbers, totals
from mcfast.data.features import Features, Matrix, with_rows
from mcfast.data.ids import IdIndex
from mcfast.data.inputs import as_more_of
from mcfast.data.levels import even_scale
from mcfast.data.merging import merged
from mcfast.data.ratings import Ratings
from mcfast.data.row_checks import check_new_values, counted_values
from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import present
from mcfast.scoring.protocols import Describable, Updatable
from mcfast.scoring.scorer import Update
from mcfast.serving.features import encoding_of
from mcfast.serving.fitted import Fitted
from mcfast.serving.histories import check_within_scale
from mcfast.serving.overlap import all_held, already_held, refuse_second_copy

# Updates keep the fit's penalties, priors and rank, which go stale. Fitting again once
# they have added this share costs, over all refits, three times a fit's work for each
# rating.
REFIT_SHARE = 0.5


def read_update(
    fitted: Fitted, X: Any, y: Any, options: dict[str, Any]
) -> tuple[Update | None, Ratings | None]:
    """Read the arguments of `Model.update`.

    It returns the update, or None if there is nothing to add, and what
    `Fitted.cancelled` is after it.
    """
    old = fitted.training_ratings("update needs")
    cancelled = fitted.cancelled
    skips_copies = options.get("duplicates") == "skip"
    if skips_copies:
        options = {name: it for name, it in options.items() if name != "duplicates"}
        if old.kind != "counts" and not isinstance(X, Ratings):
            options["duplicates"] = "last"
    if "target" in options:
        raise ValueError("an update keeps the model's target: fit again to change it")
    if options and isinstance(X, Ratings):
        raise ValueError(
            f"{', '.join(options)} must be given when the Ratings are built"
        )
    if (len(X) if isinstance(X, list) else getattr(X, "shape", (1,))[0]) == 0:
        return None, cancelled
    new = as_more_of(old.kind, fitted.is_timed, X, y, **options)
    _check_new_data(new, old, fitted)
    new = new.with_types(old.event_types)
    if old.kind == "counts" and skips_copies:
        is_held = already_held(new, all_held(fitted))
        if is_held.all():
            return None, cancelled
        new = _without_events(new, is_held)
    if old.kind == "counts" and old.by_user.times is not None:
        if not skips_copies:
            refuse_second_copy(new, all_held(fitted))
        if not np.isnan(old.by_user.times).all():
            # One wrong clock must not date all later events.
            new = _stamped(new, present(old.events))
    if fitted.input_kind != "counts" or old.kind != "counts":
        return _update(old, *merged(old, new)), cancelled

    # A count of zero is no interaction. But the events behind it are kept aside, since
    # a purchase may yet arrive that a return among them undoes.
    if cancelled is not None:
        new, _ = merged(cancelled, new)
    matters = (new.by_user.values != 0) | _returns_of_known_pairs(new, old)
    cancelled = None
    if not matters.all():
        cancelled = cancelled_pairs(new.select(~matters))
        if not matters.any():
            return None, cancelled
        new = new.select(matters)
    ratings, added = merged(old, new)
    if has_returns(new.events) or has_returns(old.events):
        if (more := cancelled_pairs(ratings)) is not None:
            cancelled = more if cancelled is None else merged(cancelled, more)[0]
        ratings = ratings.select(ratings.by_user.values != 0, keep_ids=True)
    return _update(old, ratings, added), cancelled


def cancelled_pairs(counts: Ratings) -> Ratings | None:
    """The pairs whose purchases all went back, with their timed events, if any."""
    events = counts.events
    if events.times is None or isinstance(events, Sharded) or not has_returns(events):
        return None
    has_return = np.bincount(pair_numbers(events), events.values < 0) > 0
    is_cancelled = has_return & (counts.by_user.values == 0)
    return counts.select(is_cancelled) if is_cancelled.any() else None


def _update(old: Ratings, ratings: Ratings, added: SparseRows) -> Update:
    sources = {
        "user": _sources(old.user_ids, ratings.user_index),
        "item": _sources(old.item_ids, ratings.item_index),
    }
    return Update(old, ratings, added, sources)


def _check_new_data(new: Ratings, old: Ratings, fitted: Fitted) -> None:
    values = new.by_user.values
    if new.kind == "counts" and old.kind != "counts":
        raise ValueError(
            "this model holds ratings, and the new data has counts or no values"
        )
    if old.kind == "counts" and values.min() < 0:
        raise ValueError(
            f"this model holds counts, which cannot be negative; got {values.min():g}"
        )
    if old.event_types is not None and new.event_types is None:
        raise ValueError(
            f"this model's events have the types {old.event_types.names}, and the new "
            "ones have none: name their column with event="
        )
    check_within_scale(values, fitted)
    if old.kind == "ratings" and old.scale is None and new.scale is None:
        check_new_values(
            counted_values(values, new.by_user.weights, None), old.by_user.values
        )


def _without_events(counts: Ratings, dropped: np.ndarray) -> Ratings:
    """Unlike `select_events`, this keeps a lone return, whose purchase came earlier."""
    events = counts.events.select(~dropped)
    indexes = counts.user_index, counts.item_index
    return Ratings.from_parts(
        *indexes,
        totals(events),
        "counts",
        events=events,
        event_types=counts.event_types,
    )


def _stamped(counts: Ratings, time: float) -> Ratings:
    """With this time for those that have none."""

    def stamped(entries: SparseRows) -> SparseRows:
        times = (
            np.full(len(entries), np.nan) if entries.times is None else entries.times
        )
        return replace(entries, times=np.where(np.isnan(times), time, times))

    indexes = counts.user_index, counts.item_index
    return Ratings.from_parts(
        *indexes,
        stamped(counts.by_user),
        counts.kind,
        events=stamped(counts.events),
        event_types=counts.event_types,
    )


def _returns_of_known_pairs(new: Ratings, old: Ratings) -> np.ndarray:
    """The mask of the new entries that hold a return of something in `old`."""
    returned = np.bincount(pair_numbers(new.events), new.events.values < 0) > 0
    users = np.repeat(old.user_index.look_up(new.user_ids, "user"), new.by_user.counts)
    items = old.item_index.look_up(new.item_ids, "item")[new.by_user.indices]
    return (
        returned
        & layout.locate(old.by_user.indptr, old.by_user.indices, users, items)[1]
    )


def updated(fitted: Fitted, update: Update) -> Fitted | None:
    """None if the model must be fitted again: because the data has outgrown the last
    fit, or it knows no other way.
    """
    left = (
        None if fitted.refit_after is None else fitted.refit_after - len(update.added)
    )
    if (left is not None and left < 0) or not isinstance(fitted.scorer, Updatable):
        return None
    scorer = fitted.scorer.updated(update, fitted.n_jobs)
    if scorer is None:
        return None
    ratings, scale, values = update.after, fitted.scale_, update.added.values
    if (
        scale is not None
        and len(values)
        and not scale[0] <= values.min() <= values.max() <= scale[1]
    ):
        scale = ratings.scale or even_scale(ratings.by_user.values)
    moved = replace(
        fitted,
        user_index=ratings.user_index,
        item_index=ratings.item_index,
        ratings=ratings,
        event_types=ratings.event_types,
    )
    return replace(
        moved,
        scorer=scorer,
        scale_=scale,
        features=moved_features(fitted, update),
        refit_after=left,
    )


def with_features(
    fitted: Fitted,
    side: str,
    given: Any,
    refit: Callable[[Ratings, dict[str, Matrix]], Fitted],
) -> Fitted:
    """From `Model.update`'s features. New ids are sorted in, and known ones take the
    new row in place of their old.
    """
    old, encoding = fitted.training_ratings("update needs"), encoding_of(fitted, side)
    table = Features.read(given, side, fitted.index(side).labels)
    if not len(table.ids):
        return fitted
    index = fitted.index(side).union(table.ids, side)
    positions = np.sort(index.look_up(table.ids, side))
    rows = table.encode(encoding, index.labels[positions])
    ratings = old.reindexed(
        *((index, old.item_index) if side == "user" else (old.user_index, index))
    )
    update = _update(old, ratings, ratings.by_user.select(np.zeros(len(ratings), bool)))
    features = moved_features(fitted, update)
    if side in features:
        features[side] = with_rows(features[side], positions, rows)
    if (larger := fitted if ratings is old else updated(fitted, update)) is None:
        return refit(ratings, features)
    assert isinstance(larger.scorer, Describable)
    scorer = larger.scorer.redescribed(
        side, positions, rows, ratings.by_user, fitted.n_jobs
    )
    return replace(larger, scorer=scorer, features=features)


def moved_features(fitted: Fitted, update: Update) -> dict[str, Matrix]:
    """The kept features at the new positions. A new id has zeros, as does one that a
    table of features lacks.
    """
    moved = dict(fitted.features)
    for side, matrix in fitted.features.items():
        if len(sources := update.sources[side]) > matrix.shape[0]:
            known, shape = np.flatnonzero(sources >= 0), (len(sources), matrix.shape[0])
            moved[side] = (
                csr_array(
                    (np.ones(len(known), np.float32), (known, sources[known])), shape
                )
                @ matrix
            )
    return moved


def _sources(old_ids: np.ndarray, index: IdIndex) -> np.ndarray:
    """The old position of each id, -1 for a new one."""
    if len(index) == len(old_ids):
        return np.arange(len(index), dtype=np.int32)
    sources = np.full(len(index), -1, np.int32)
    sources[index.look_up(old_ids)] = np.arange(len(old_ids))
    return sources
