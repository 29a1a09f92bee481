"""`BoxLowRank`'s bounds. Each is held as a matrix with one row or all, and with one
column or all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows


def check_labels(name: str, given: Any, ratings: Ratings) -> None:
    """Bounds are read by position, so labels in another order than the sorted ids would
    go to the wrong cells.
    """
    for labels, index in zip(
        getattr(given, "axes", [])[::-1],
        (ratings.item_index, ratings.user_index),
        strict=False,
    ):
        if not index.positional and list(labels) != index.labels.tolist():
            raise ValueError(
                f"the labels of {name} must be the sorted ids: reindex it by user_ids "
                "and item_ids"
            )


def read_bound(
    name: str, given: Any, shape: tuple[int, int], auto: float, none: float
) -> np.ndarray:
    """`auto` and `none` are the numbers that "auto" and None stand for."""
    if given is None or (isinstance(given, str) and given == "auto"):
        return np.full((1, 1), none if given is None else auto, np.float64)
    bound = np.asarray(given)
    if (
        bound.dtype.kind not in "iuf"
        or bound.shape not in ((), shape[1:], shape)
        or np.isnan(bound).any()
    ):
        got = f"an array of shape {bound.shape}" if bound.ndim else repr(given)
        raise ValueError(
            f"{name} must be 'auto', None, a number or an array of shape {shape[1:]} "
            f"or {shape}, with no NaN; got {got}"
        )
    return np.array(bound, np.float64, ndmin=2)


def bound_at(
    bound: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    widest: Callable[..., Any] = np.min,
) -> Any:
    """A bound at these positions. An unknown id gets the widest bound of its row or
    column.
    """
    indices = []
    for axis, positions in enumerate((users, items)):
        size = bound.shape[axis]
        if size > 1 and (unknown := positions < 0).any():
            bound = np.concatenate(
                [bound, widest(bound, axis=axis, keepdims=True)], axis
            )
            positions = np.where(unknown, size, positions)
        indices.append(positions if size > 1 else 0)
    return bound[tuple(indices)]


def narrowed(
    low: Any, high: Any, values: np.ndarray, delta: float
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of observed cells, which also stay within `delta` of their values."""
    return np.clip(values - delta, low, high), np.clip(values + delta, low, high)


def check_delta(
    entries: SparseRows, lower: np.ndarray, upper: np.ndarray, delta: float | None
) -> None:
    if delta is not None:
        low, high = (
            bound_at(bound, entries.rows(), entries.indices) for bound in (lower, upper)
        )
        if (
            outside := (entries.values + delta < low) | (entries.values - delta > high)
        ).any():
            value = entries.values[outside][0]
            raise ValueError(
                f"the box is empty: the value {value:g} is more than delta={delta:g} "
                "outside it"
            )
