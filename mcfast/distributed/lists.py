"""Top-N lists for ratings that stay on the workers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

from mcfast._checks import check_number
from mcfast.base import Model
from mcfast.data.building import Rules
from mcfast.data.ids import IdIndex
from mcfast.data.repeats import find_repeats
from mcfast.data.sparse import SparseRows
from mcfast.distributed.fitting import split_options
from mcfast.distributed.parts import FilePart, FramePart, check_columns, find_parts
from mcfast.errors import RowError
from mcfast.scoring.scorer import Filter
from mcfast.serving.lists import user_frame
from mcfast.serving.variety import best_items

_USERS_A_PARTITION = 1_000_000


def recommend(model: Model, ratings: Any, n: int = 10, **options: Any) -> dd.DataFrame:
    """For each user in `ratings`, the `n` best items that the user has not rated there
    or in the model's own ratings.

    Parameters
    ----------
    model : fitted model
        Each worker gets a copy.
    ratings : Dask DataFrame, str or path-like
        All that the users have seen, as for `fit`.
    n : int, default=10
        The length of each list.
    **options
        Those of `read_ratings`.

    Returns
    -------
    Dask DataFrame
        Lazy, with the columns of `Model.recommend`. A user's list is in one partition,
        and users are in no set order.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> import pandas as pd
    >>> import mcfast
    >>> frame = pd.DataFrame(
    ...     {"user": [1, 2, 2], "item": [7, 7, 9], "rating": [4, 5, 2]}
    ... )
    >>> lists = mcfast.distributed.recommend(
    ...     mcfast.Baseline().fit(frame), dd.from_pandas(frame, 1), n=1
    ... )
    >>> lists.compute(scheduler="sync")[["user", "item"]].to_numpy().tolist()
    [[1, 9]]
    """
    check_number("n", n, 1, integer=True)
    users, items = model.fitted.user_index, model.fitted.item_index
    reading, rules = split_options(options)
    if options:
        raise TypeError(f"recommend has no option {min(options)!r}")
    rules = replace(rules, kind=rules.kind or model.input_kind)
    parts = find_parts(ratings, reading)
    # Ids in a file take the model's type, which a few of its ids show.
    if isinstance(parts[0], FilePart):
        known = {"user": _examples(users.labels), "item": _examples(items.labels)}
        parts = [
            dask.delayed(replace(part, known_ids=known), traverse=False)
            for part in parts
        ]

    shared, checks = (
        dask.delayed(it, traverse=False, pure=False) for it in (model, rules)
    )
    seen_parts = [
        dask.delayed(_seen)(part, k, shared, checks) for k, part in enumerate(parts)
    ]
    # Or ids such as dates and UUIDs would become text.
    with dask.config.set({"dataframe.convert-string": False}):
        seen = dd.from_delayed(seen_parts, meta=_nothing_seen(model), verify_meta=False)
    groups = seen.shuffle(
        "group",
        ignore_index=True,
        npartitions=max(len(parts), len(users) // _USERS_A_PARTITION),
    )
    return groups.map_partitions(
        _lists, shared, n, meta=_no_lists(model), enforce_metadata=False
    )


def _examples(labels: np.ndarray) -> np.ndarray:
    """Enough ids to show their type: one integer or text, but all of any other type,
    which match by spelling.
    """
    is_plain = labels.dtype.kind == "i" or pd.api.types.infer_dtype(labels) == "string"
    return labels[:1] if is_plain else labels


def _seen_frame(
    users: np.ndarray, positions: np.ndarray, items: np.ndarray
) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "user": pd.Series(users, dtype=users.dtype),
            "group": positions,
            "item": items,
        },
        copy=False,
    )


def _nothing_seen(model: Model) -> pd.DataFrame:
    return _seen_frame(
        model.user_ids_[:0], np.empty(0, np.int32), np.empty(0, np.int32)
    )


def _no_lists(model: Model) -> pd.DataFrame:
    """An empty frame of lists. It is made from one row, since pandas infers a column's
    type from its cells.
    """
    first, fitted = np.zeros((1, 1), np.int32), model.fitted
    return user_frame(
        fitted, model.user_ids_, fitted.users(first[0]), (first, np.zeros((1, 1)))
    ).iloc[:0]


def _seen(
    part: FilePart | FramePart, number: int, model: Model, rules: Rules
) -> pd.DataFrame:
    """Each row's user, the user's position and the position of the item that it rules
    out, or else -1.
    """
    users, items = model.fitted.user_index, model.fitted.item_index
    try:
        with part.opened() as columns:
            if not columns.by_role:
                return _nothing_seen(model)
            cells, _, _, usable = check_columns(columns.by_role, rules)
    except RowError as error:
        raise ValueError(f"partition {number}, {error}") from None
    rows = cells.rows[usable]
    seen = items.look_up(cells.items.labels, "item")[cells.columns[usable]]
    if model.input_kind == "counts":
        seen[cells.values[usable] <= 0] = -1
    return _seen_frame(
        cells.users.labels[rows], users.look_up(cells.users.labels, "user")[rows], seen
    )


def _lists(frame: pd.DataFrame, model: Model, n: int) -> pd.DataFrame:
    if frame.empty:
        return _no_lists(model)
    fitted = model.fitted
    users, rows = IdIndex.encode(frame["user"])
    ids = users.labels
    positions, items = fitted.user_index.look_up(ids, "user"), frame["item"].to_numpy()
    rows, items = rows[items >= 0], items[items >= 0]
    if fitted.ratings is not None:
        known = np.flatnonzero(positions >= 0)
        trained = fitted.ratings.by_user.take_rows(positions[known])
        rows, items = (
            np.concatenate([rows, known[trained.rows()]]),
            np.concatenate([items, trained.indices]),
        )
    seen = SparseRows.from_entries(
        rows, items, np.zeros(len(rows), np.float32), (len(ids), len(fitted.item_index))
    )
    seen = seen.select(~find_repeats(seen))
    listed, skip = (
        fitted.users(positions),
        Filter(seen, np.arange(len(ids), dtype=np.int32)),
    )
    return user_frame(fitted, ids, listed, best_items(fitted, listed, n, skip))
