"""Top-N lists: for known users, for new ones, and of similar items or users."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcfast._checks import check_choice, check_number
from mcfast.data.cells import as_column
from mcfast.data.ids import IdIndex
from mcfast.data.merging import combined
from mcfast.data.sparse import SparseRows
from mcfast.scoring.protocols import ItemLinked, require_embedding
from mcfast.scoring.scorer import Filter, Lists, Users
from mcfast.serving.candidates import is_for_each_user, rows_for, users_and_items
from mcfast.serving.fitted import Fitted
from mcfast.serving.sessions import read_users
from mcfast.serving.unknown import report_unknown
from mcfast.serving.variety import Variety, best_items

try:
    from pandas.api.internals import create_dataframe_from_blocks as _from_blocks
except ImportError:  # before pandas 3
    _from_blocks = None


class _Pairs(NamedTuple):
    users: Any  # ids
    items: np.ndarray  # positions

    def rows(self, fitted: Fitted, ids: Any, name: str) -> SparseRows:
        if ids is None:
            raise ValueError(f"for a single history, {name} is a list of items")
        return rows_for(ids, self.users, self.items, len(fitted.item_index))


def recommend(
    fitted: Fitted,
    users: Any,
    n: int,
    items: Any,
    exclude: Any,
    variety: Variety,
    exclude_seen: bool,
    unknown: str,
) -> pd.DataFrame:
    check_number("n", n, 1, integer=True)
    check_choice("unknown", unknown, ("baseline", "nan", "raise"))
    if exclude_seen:
        fitted.training_ratings(
            "lists need to leave out seen items; exclude_seen=False does not"
        )
    ids, positions, choice = fitted.user_ids_, None, _choice(fitted, items)
    if users is None and isinstance(choice, _Pairs):
        users = IdIndex.encode(choice.users)[0].labels
    if users is not None:
        ids = as_column(users, "users")
        positions = fitted.positions("user", ids, unknown)
        if unknown == "nan":
            ids, positions = ids[positions >= 0], positions[positions >= 0]
    return _user_lists(
        fitted, ids, fitted.users(positions), n, choice, exclude, exclude_seen, variety
    )


def recommend_for(
    fitted: Fitted,
    history: Any,
    n: int,
    items: Any,
    exclude: Any,
    variety: Variety,
    exclude_seen: bool,
    unknown: str,
    user: Any,
) -> pd.DataFrame:
    check_number("n", n, 1, integer=True)
    ids, users = read_users(fitted, history, unknown, user)
    return _user_lists(
        fitted, ids, users, n, _choice(fitted, items), exclude, exclude_seen, variety
    )


def similar(
    fitted: Fitted, side: str, asked: Any, n: int, among: Any, exclude: Any
) -> pd.DataFrame:
    check_number("n", n, 1, integer=True)
    labels = fitted.index(side).labels
    ids = labels if asked is None else as_column(asked, f"{side}s")
    positions, each = (
        fitted.positions(side, ids, "raise"),
        np.arange(len(ids) + 1, dtype=np.int64),
    )
    itself = SparseRows(each, positions, np.ones(len(ids), np.float32), len(labels))
    skip = Filter(
        itself,
        each[:-1].astype(np.int32),
        allowed_ids(fitted, side, among, exclude),
    )
    n = min(n, len(labels))
    if side == "item" and isinstance(fitted.scorer, ItemLinked):
        found = fitted.scorer.similar_items(positions, n, skip, fitted.n_jobs)
    else:
        embedding = require_embedding(fitted.scorer, side, fitted.entries)
        found = embedding.nearest(positions, n, *skip, fitted.n_jobs)
    return list_frame({"similar_to": ids}, side, labels, *found)


def _user_lists(
    fitted: Fitted,
    ids: Any,
    users: Users,
    n: int,
    choice: Any,
    exclude: Any,
    exclude_seen: bool,
    variety: Variety,
) -> pd.DataFrame:
    """`ids` is None for a single history."""
    seen = users.seen if exclude_seen else None
    candidates, allowed = (
        (choice.rows(fitted, ids, "items"), None)
        if isinstance(choice, _Pairs)
        else (None, choice)
    )
    if is_for_each_user(exclude):
        owners, items = users_and_items(exclude)
        pairs = _Pairs(owners, fitted.positions("item", items)).rows(
            fitted, ids, "exclude"
        )
        seen = pairs if seen is None else combined(seen.take_rows(users.rows), pairs)
        skip = Filter(seen, np.arange(len(ids), dtype=np.int32), allowed)
    else:
        skip = Filter(seen, users.rows, _without(fitted, "item", allowed, exclude))
    return user_frame(
        fitted, ids, users, best_items(fitted, users, n, skip, variety, candidates)
    )


def user_frame(fitted: Fitted, ids: Any, users: Users, lists: Lists) -> pd.DataFrame:
    """Where lists have a score of their own, the predicted rating stands beside it."""
    ratings = None
    if fitted.predictor is not fitted.scorer:
        ratings = fitted.predictor.score_chosen(users, lists[0], fitted.n_jobs)
        ratings = ratings.clip(*fitted.scale_ or (-np.inf, np.inf))
    return list_frame(
        {} if ids is None else {"user": ids}, "item", fitted.item_ids_, *lists, ratings
    )


def _choice(fitted: Fitted, items: Any) -> _Pairs | np.ndarray | None:
    if not is_for_each_user(items):
        return _allowed(fitted, "item", items)
    users, ids = users_and_items(items)
    positions = fitted.positions("item", ids)
    report_unknown(pd.unique(ids[positions < 0]), "items", "warn", "item")
    return _Pairs(users, positions)


def allowed_ids(
    fitted: Fitted, side: str, among: Any, exclude: Any
) -> np.ndarray | None:
    """The mask of the ids in `among` and not in `exclude`, or None for no limit."""
    return _without(fitted, side, _allowed(fitted, side, among), exclude)


def _allowed(fitted: Fitted, side: str, among: Any) -> np.ndarray | None:
    """The mask of the ids in `among`, or None for no limit."""
    if among is None:
        return None
    if isinstance(among, Mapping):
        raise ValueError(f"here {side}s is one list of ids for all, not a dict")
    ids = as_column(among, f"{side}s")
    if ids.dtype.kind == "b":
        raise ValueError(f"{side}s holds ids, not a mask: pass model.{side}_ids_[mask]")
    positions = fitted.positions(side, ids)
    report_unknown(pd.unique(ids[positions < 0]), f"{side}s", "warn", side)
    return np.bincount(positions[positions >= 0], minlength=len(fitted.index(side))) > 0


def _without(
    fitted: Fitted, side: str, allowed: np.ndarray | None, exclude: Any
) -> np.ndarray | None:
    if exclude is not None:
        allowed = np.ones(len(fitted.index(side)), bool) if allowed is None else allowed
        positions = fitted.positions(side, exclude)
        allowed[positions[positions >= 0]] = False
    return allowed


def list_frame(
    owners: dict[str, Any],
    name: str,
    labels: np.ndarray,
    positions: np.ndarray,
    scores: np.ndarray,
    ratings: np.ndarray | None = None,
) -> pd.DataFrame:
    """One row for each list entry: whose list it is, the entry's label under `name`,
    its score and its rank.
    """
    filled = positions >= 0
    owner, place = filled.nonzero()
    columns = {title: ids[owner] for title, ids in owners.items()}
    columns |= {
        name: labels[positions[filled]],
        "score": scores[filled],
        "rank": place + 1,
    }
    if ratings is not None:
        columns["rating"] = ratings[filled]
    return _frame(list(columns.values()), _titles(*columns).view())


def _frame(columns: list[Any], titles: pd.Index) -> pd.DataFrame:
    """pandas' constructor takes longer than one user's search, mostly to infer what
    numbers do not need inferred.
    """
    if _from_blocks and all(
        isinstance(column, np.ndarray) and column.dtype.kind in "iuf"
        for column in columns
    ):
        blocks = [
            (column[None], np.array([place])) for place, column in enumerate(columns)
        ]
        return _from_blocks(
            blocks, pd.RangeIndex.from_range(range(len(columns[0]))), titles
        )
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = titles
    return frame


@functools.cache
def _titles(*names: str) -> pd.Index:
    titles = pd.Index(names)
    # Pandas fills its hash table on first use, which threads must not race for.
    titles.get_loc(names[0])
    return titles
