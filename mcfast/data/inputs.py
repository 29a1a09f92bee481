"""Whatever `fit` and `predict` are handed, recognised and turned into `Ratings` or
pairs of ids.
"""

import os
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_pandas, is_frame
from mcfast.data.columns import find_columns, role_of
from mcfast.data.levels import MAX_LEVELS
from mcfast.data.log_columns import date_columns, event_time_columns
from mcfast.data.matrices import is_sparse
from mcfast.data.ratings import Ratings

_MAX_ID_COLUMNS = 6  # user, item, value, time and a little more


def as_ratings(X: Any, y: Any = None, **options: Any) -> Ratings:
    """`options` are those of the `Ratings` constructor. But for the target, they apply
    only to data that is not `Ratings` yet.
    """
    if isinstance(X, str | os.PathLike):
        raise TypeError(
            f"expected data but got the path {os.fspath(X)!r}: read it with "
            "mcfast.read_ratings"
        )
    if y is not None:
        if isinstance(X, Ratings) or is_sparse(X):
            raise ValueError("this input holds its own values: pass no y")
        users, items, times = as_pairs(X)
        return Ratings(users, items, y, time=times, **options)
    if isinstance(X, Ratings):
        return X.with_target(options.get("target"))
    if is_frame(X):
        return Ratings.from_frame(X, **options)
    if not is_sparse(X):
        _refuse_rows_of_ids(X)
    return Ratings.from_matrix(X, **options)


def as_more_of(
    kind: str, is_timed: bool, X: Any, y: Any = None, **options: Any
) -> Ratings:
    """As `as_ratings`, for data that is added to a model. Its values take the model's
    `kind`, however they look.

    For a model with times, a frame's only dates are its times, even if all are equal.
    """
    if is_timed and is_frame(X) and y is None and options.get("time") is None:
        X = as_pandas(X)
        found = find_columns(list(X.columns), value=False, event=False)
        dated = {} if "time" in found else date_columns(X, list(found.values()))
        if len(dated) == 1:
            options["time"] = next(iter(dated))
    if isinstance(X, Ratings):
        relabel = kind == "ratings" and X.may_be_ratings
        return (
            Ratings.from_parts(X.user_index, X.item_index, X.by_user, kind, X.scale)
            if relabel
            else X
        )
    has_values = (
        y is not None
        or not is_frame(X)
        or any(role_of(name) == "value" for name in as_pandas(X).columns)
    )
    has_values = (
        options["value"] is not False
        if options.get("value") is not None
        else has_values
    )
    return as_ratings(
        X,
        y,
        **options | {"kind": options.get("kind") or (kind if has_values else "counts")},
    )


def _refuse_rows_of_ids(data: Any) -> None:
    """Refuse rows of (user, item, value). Read as a matrix, they would give a few items
    whose ratings are ids.
    """
    shape = np.shape(data)
    if (
        len(shape) != 2
        or np.ma.is_masked(data)
        or (not 2 <= min(shape) <= _MAX_ID_COLUMNS and shape[1] != 3)
    ):
        return
    is_transposed = shape[1] > _MAX_ID_COLUMNS  # users, items and values as three rows
    array = np.asarray(data).T if is_transposed else np.asarray(data)
    if _look_like_ids(
        pd.DataFrame(array[:, :2]).infer_objects(), triples=shape[1] == 3
    ):
        parts = ", ".join(
            f"X[{k}]" if is_transposed else f"X[:, {k}]"
            for k in range(min(3, array.shape[1]))
        )
        raise ValueError(
            f"the first two {'rows' if is_transposed else 'columns'} look like the "
            "ids of users and items. If they "
            f"are, pass Ratings({parts}); if this is a matrix, pass "
            "Ratings.from_matrix(X)"
        )


def _look_like_ids(ids: pd.DataFrame, triples: bool) -> bool:
    numbers = ids.select_dtypes("number").to_numpy(np.float64)
    if ids.isna().any(axis=None) or np.any(
        (numbers != np.rint(numbers)) | (numbers < 0)
    ):
        return False
    n_distinct = ids.nunique()
    some_recur = n_distinct.min() < len(ids)
    # Pairs are seldom repeated, whereas two complete columns of ratings soon run out of
    # combinations.
    pairs_differ = ids.duplicated().mean() <= 0.5
    if triples and pairs_differ:
        return len(ids) > 3 or some_recur
    has_many_ids = n_distinct.max() > MAX_LEVELS
    return some_recur and (
        has_many_ids or (pairs_differ and ids.shape[0] > 3 and _are_grouped(ids[0]))
    )


def _are_grouped(ids: pd.Series) -> bool:
    return bool(ids.is_monotonic_increasing and 1 < ids.nunique() < len(ids) - 1)


def as_pairs(pairs: Any) -> tuple[Any, Any, Any]:
    """Return (users, items, times or None) from a frame or an (n, 2) array."""
    if is_frame(pairs):
        frame = as_pandas(pairs)
        names = list(frame.columns)
        found = find_columns(names, value=False, event=False)
        if len(names) == 2 and ("user" in found) + ("item" in found) < 2:
            swapped = found.get("user") == names[1] or found.get("item") == names[0]
            return frame.iloc[:, int(swapped)], frame.iloc[:, int(not swapped)], None
        if "user" not in found or "item" not in found:
            raise ValueError(
                f"cannot tell the user and item columns among {names[:30]}: pass "
                "those two alone"
            )
        users = frame[found["user"]]
        items = frame[found["item"]]
        if "time" in found:
            return users, items, frame[found["time"]]
        times = event_time_columns(
            date_columns(frame, list(found.values())), users, items
        )
        return users, items, times.popitem()[1] if len(times) == 1 else None
    array = pairs if isinstance(pairs, np.ndarray) else np.array(pairs, object)
    if array.shape == (0,):
        return array, array, None
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(
            "expected (user, item) pairs of shape (n, 2), or users and items; got "
            f"shape {array.shape}"
        )
    users, items = np.asarray(array).T
    return (
        (users.tolist(), items.tolist(), None)
        if array.dtype == object
        else (users, items, None)
    )
