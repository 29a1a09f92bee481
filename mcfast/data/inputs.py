"""Whatever `fit` and `predict` are handed, recognised and turned into `Ratings` or pairs of ids."""

import os
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_pandas, is_frame
from mcfast.data.columns import find_columns
from mcfast.data.matrices import is_sparse
from mcfast.data.ratings import Ratings


def as_ratings(X: Any, y: Any = None, **options: Any) -> Ratings:
    """`options` are those of the `Ratings` constructor, and apply only to data that is not `Ratings` yet."""
    if isinstance(X, str | os.PathLike):
        raise TypeError(f"expected data but got the path {os.fspath(X)!r}: read it with mcfast.read_ratings")
    if y is not None:
        if isinstance(X, Ratings) or is_sparse(X):
            raise ValueError("this input holds its own values: pass no y")
        users, items, times = as_pairs(X)
        return Ratings(users, items, y, time=times, **options)
    if isinstance(X, Ratings):
        return X
    if is_frame(X):
        return Ratings.from_frame(X, **options)
    if not is_sparse(X) and _looks_like_triples(X):
        raise ValueError(
            "these three columns look like (user, item, value) rows. If they are, pass "
            "Ratings(X[:, 0], X[:, 1], X[:, 2]); if this is a matrix with three items, pass Ratings.from_matrix(X)"
        )
    return Ratings.from_matrix(X, **options)


def _looks_like_triples(data: Any) -> bool:
    if np.ndim(data) != 2 or np.shape(data)[1] != 3 or np.ma.is_masked(data):
        return False
    ids = pd.DataFrame(np.asarray(data)[:, :2]).infer_objects()
    numbers = ids.select_dtypes("number").to_numpy(np.float64)
    if ids.isna().any(axis=None) or np.any((numbers != np.rint(numbers)) | (numbers < 0)):
        return False
    # Pairs are seldom repeated, whereas two complete columns of ratings soon run out of combinations.
    return ids.duplicated().mean() <= 0.5 and (len(ids) > 3 or ids[0].duplicated().any() or ids[1].duplicated().any())


def as_pairs(pairs: Any) -> tuple[Any, Any, Any]:
    """Return (users, items, times or None) from a frame or an (n, 2) array."""
    if is_frame(pairs):
        frame = as_pandas(pairs)
        names = list(frame.columns)
        found = find_columns(names, value=False)
        if len(names) == 2 and ("user" in found) + ("item" in found) < 2:
            swapped = found.get("user") == names[1] or found.get("item") == names[0]
            return frame.iloc[:, int(swapped)], frame.iloc[:, int(not swapped)], None
        if "user" not in found or "item" not in found:
            raise ValueError(f"cannot tell the user and item columns among {names[:30]}: pass those two alone")
        return frame[found["user"]], frame[found["item"]], frame[found["time"]] if "time" in found else None
    array = pairs if isinstance(pairs, np.ndarray) else np.array(pairs, object)
    if array.shape == (0,):
        return array, array, None
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(f"expected (user, item) pairs of shape (n, 2), or users and items; got shape {array.shape}")
    users, items = np.asarray(array).T
    return (users.tolist(), items.tolist(), None) if array.dtype == object else (users, items, None)
