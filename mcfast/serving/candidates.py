"""Items that differ from user to user: those to choose among, and those to
leave out.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mcfast._kernels import layout
from mcfast.data.cells import as_column, is_frame
from mcfast.data.ids import IdIndex
from mcfast.data.inputs import as_pairs
from mcfast.data.ratings import Ratings
from mcfast.data.repeats import find_repeats
from mcfast.data.sparse import SparseRows
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.scorer import (
    Filter,
    Lists,
    Scorer,
    Users,
    blocks,
    largest,
    row_groups,
)


def is_for_each_user(items: Any) -> bool:
    if isinstance(items, pd.Series):  # as `groupby(...).agg(list)` makes
        return (
            items.dtype == object
            and len(items) > 0
            and isinstance(items.iloc[0], list | set | np.ndarray)
        )
    return isinstance(items, Mapping | Ratings) or is_frame(items)


def users_and_items(pairs: Any) -> tuple[Any, Any]:
    """Two columns, from {user: items} or a table of pairs."""
    if isinstance(pairs, Ratings):
        return pairs.users, pairs.items
    if is_frame(pairs):
        users, items, _ = as_pairs(pairs)
        return as_column(users, "users"), as_column(items, "items")
    lists = [
        it if isinstance(it, list | np.ndarray) else as_column(it, "items")
        for _, it in pairs.items()
    ]
    users = as_column(list(pairs.keys()), "users").repeat(list(map(len, lists)))
    if lists and all(
        isinstance(it, np.ndarray) and it.dtype == getattr(lists[0], "dtype", None)
        for it in lists
    ):
        return users, as_column(np.concatenate(lists), "items")
    return users, as_column(list(chain.from_iterable(lists)), "items")


def rows_for(ids: Any, users: Any, columns: np.ndarray, n_items: int) -> SparseRows:
    """A row for each of `ids`, with that user's columns among the pairs. Column -1 is
    left out.
    """
    asked, lists = IdIndex.encode(ids)
    owners = asked.look_up(users, "user")
    kept = (owners | columns) >= 0
    ones = np.ones(np.count_nonzero(kept), np.float32)
    pairs = SparseRows.from_entries(
        owners[kept], columns[kept], ones, (len(asked), n_items)
    )
    return pairs.select(~find_repeats(pairs)).take_rows(lists)


def best_among(
    scorer: Scorer,
    users: Users,
    n: int,
    candidates: SparseRows,
    skip: Filter,
    n_jobs: int | None,
) -> Lists:
    """Each user's `n` best of their row of `candidates` that pass the filter. No other
    item is scored.
    """
    check_list_size(len(users), n)
    if skip.allowed is not None:
        candidates = candidates.select(skip.allowed[candidates.indices])
    if skip.seen is not None:
        owners = skip.rows.repeat(candidates.counts)
        candidates = candidates.select(
            ~layout.locate(
                skip.seen.indptr, skip.seen.indices, owners, candidates.indices
            )[1]
        )
    items, scores = np.full((len(users), n), -1, np.int32), np.zeros((len(users), n))
    known = (
        None
        if users.are_new
        else scorer.score_pairs(
            users.take(candidates.rows()), candidates.indices, None, n_jobs
        )
    )
    for group, padded in row_groups(candidates.indptr):
        for block in blocks(len(group), padded.shape[1]):
            rows, places = group[block], padded[block]
            chosen = candidates.indices[places]
            found = (
                scorer.score_chosen(users.take(rows), chosen, n_jobs)
                if known is None
                else known[places]
            )
            found[np.arange(places.shape[1]) >= candidates.counts[rows, None]] = -np.inf
            best, found = largest(
                found, width := min(n, places.shape[1]), Filter(None, rows)
            )
            items[rows, :width] = np.where(
                best >= 0, np.take_along_axis(chosen, best, 1), -1
            )
            scores[rows, :width] = np.where(best >= 0, found, 0)
    return items, scores
