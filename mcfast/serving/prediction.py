"""Predictions for pairs and for whole rows, and their errors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mcfast._checks import check_memory
from mcfast.data.cells import as_column
from mcfast.data.inference.dates import as_times
from mcfast.data.inputs import as_pairs
from mcfast.data.ratings import Ratings
from mcfast.scoring.scorer import Users, row_groups
from mcfast.serving.fitted import Fitted


class Pairs(NamedTuple):
    """Positions in a fitted model, -1 for an unknown id."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray | None

    @property
    def unknown(self) -> np.ndarray:
        return (self.users | self.items) < 0


def read_pairs(
    fitted: Fitted, users: Any, items: Any, times: Any, unknown: str
) -> Pairs:
    """From the arguments of `Model.predict`."""
    uses_time = fitted.predictor.uses_time
    if items is None and isinstance(users, Ratings):
        columns = [
            users.in_given_order(positions)
            for positions in _entry_positions(fitted, users, unknown)
        ]
        own_times = users.times if uses_time else None
    else:
        users, items, own_times = (
            as_pairs(users) if items is None else (users, items, None)
        )
        columns = [
            fitted.positions("user", as_column(users, "users"), unknown),
            fitted.positions("item", as_column(items, "items"), unknown),
        ]
    times = own_times if times is None else times
    if times is not None and uses_time:
        columns.append(as_times(times))
    if len(lengths := {len(column) for column in columns} - {1}) > 1:
        raise ValueError(
            "users, items and times must be equally many; got "
            f"{[len(column) for column in columns]}"
        )
    n = lengths.pop() if lengths else 1
    columns = [
        column if len(column) == n else np.repeat(column, n) for column in columns
    ]
    return Pairs(columns[0], columns[1], columns[2] if len(columns) > 2 else None)


def _entry_positions(
    fitted: Fitted, ratings: Ratings, unknown: str
) -> tuple[np.ndarray, np.ndarray]:
    """The user and the item of each entry of `ratings.by_user`. Each id is looked up
    once.
    """
    entries = ratings.by_user
    # A matrix's empty rows and columns have ids too, which are not asked about.
    if unknown == "raise":
        fitted.positions("user", ratings.user_ids[entries.counts > 0], unknown)
        fitted.positions("item", ratings.item_ids[entries.column_counts > 0], unknown)
        unknown = "baseline"
    users = fitted.positions("user", ratings.user_ids, unknown).repeat(entries.counts)
    return users, fitted.positions("item", ratings.item_ids, unknown)[entries.indices]


def predict(fitted: Fitted, pairs: Pairs, unknown: str) -> np.ndarray:
    scores = fitted.predictor.score_pairs(
        fitted.users(pairs.users), pairs.items, pairs.times, fitted.n_jobs
    )
    if unknown == "nan":
        scores[pairs.unknown] = np.nan
    return _clipped(fitted, scores)


def predict_rows(fitted: Fitted, users: Users) -> np.ndarray:
    """Every item's prediction for these users."""
    check_memory(
        8 * len(users) * users.n_items,
        f"a dense {len(users):,} x {users.n_items:,} matrix",
    )
    return _clipped(
        fitted,
        fitted.predictor.score_items(users, fitted.n_jobs).astype(
            np.float64, copy=False
        ),
    )


def _clipped(fitted: Fitted, scores: np.ndarray) -> np.ndarray:
    return (
        scores if fitted.scale_ is None else np.clip(scores, *fitted.scale_, out=scores)
    )


def pairs_to_score(fitted: Fitted, test: Ratings, unknown: str | None) -> Pairs:
    """The pairs of `test.by_user`. Unless `unknown` is given, most must be known."""
    pairs = Pairs(
        *_entry_positions(fitted, test, unknown or "baseline"), test.by_user.times
    )
    if unknown is None and (share := pairs.unknown.mean()) > 0.5:
        raise ValueError(
            f"{share:.0%} of these pairs have a user or item unknown to the model, so "
            "a score would measure "
            'its fallback. Shuffle before splitting, or pass unknown="baseline" '
            '(score them) or "nan" (skip them). For newcomers, give history='
        )
    return pairs


def _predict_served(
    fitted: Fitted, test: Ratings, users: Users, unknown: str
) -> np.ndarray:
    """The predictions for `test.by_user`, whose users come with histories."""
    entries = test.by_user
    items = fitted.positions("item", test.item_ids, unknown)[entries.indices]
    nobody = np.full(len(items), -1, np.int32)
    # An item that the model has not met keeps this fallback.
    scores = predict(fitted, Pairs(nobody, items, None), "baseline")
    is_known = items >= 0
    known = np.flatnonzero(is_known)
    for rows, places in row_groups(entries.select(is_known).indptr):
        pairs = known[places]
        scores[pairs] = fitted.predictor.score_chosen(
            users.take(rows), items[pairs], fitted.n_jobs
        )
    if unknown == "nan":
        scores[~is_known] = np.nan
    return _clipped(fitted, scores)


def prediction_errors(
    fitted: Fitted, test: Ratings, unknown: str | None, served: Users | None = None
) -> dict[str, float]:
    """If the users come with histories, `served` has all of the test's."""
    if served is None:
        pairs = pairs_to_score(fitted, test, unknown)
        predictions = predict(fitted, pairs, unknown or "baseline")
    else:
        predictions = _predict_served(fitted, test, served, unknown or "baseline")
    errors = np.abs(predictions - test.by_user.values)
    scored = ~np.isnan(errors)
    if not scored.any():
        raise ValueError("every pair has a user or item that is unknown to the model")
    errors, weights = (
        errors[scored],
        None if test.by_user.weights is None else test.by_user.weights[scored],
    )
    largest = errors.max() or 1.0  # keeps the squares in range
    return {
        "rmse": float(
            largest * np.sqrt(np.average((errors / largest) ** 2, weights=weights))
        ),
        "mae": float(np.average(errors, weights=weights)),
    }
