"""An item's audience: the users who are most likely to take it."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mcfast._checks import check_number
from mcfast.data.cells import as_column
from mcfast.linalg.sparse_products import holds
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.scorer import Filter, blocks, largest
from mcfast.serving.fitted import Fitted
from mcfast.serving.lists import allowed_ids, list_frame


def recommend_users(
    fitted: Fitted, asked: Any, n: int, among: Any, exclude: Any, exclude_seen: bool
) -> pd.DataFrame:
    """Score the items for one block of users after another, and keep the best."""
    check_number("n", n, 1, integer=True)
    ratings = fitted.training_ratings("audiences need")
    ids = as_column(asked, "items")
    items = fitted.positions("item", ids, "raise")
    allowed = allowed_ids(fitted, "user", among, exclude)
    users = np.arange(ratings.n_users, dtype=np.int32)
    if allowed is not None:
        users = users[allowed]
    n = min(n, len(users))
    check_list_size(len(items), n)
    # A list's score tells what a user would pick, but not how often they pick at all.
    weights = fitted.activity if fitted.only_ranks else None

    best = np.empty((len(items), 0), np.int32)
    best_scores = np.empty((len(items), 0))
    for block in blocks(len(users), len(items)) if len(items) else []:
        some = users[block]
        chosen = np.tile(items, (len(some), 1))
        scores = fitted.scorer.score_chosen(fitted.users(some), chosen, fitted.n_jobs)
        if weights is not None:
            scores *= weights[some, None]
        if exclude_seen:
            scores[holds(ratings.seen, some, chosen, fitted.n_jobs)] = -np.inf
        rivals = np.hstack([best, np.tile(some, (len(items), 1))])
        places, best_scores = largest(
            np.hstack([best_scores, scores.T]),
            min(n, rivals.shape[1]),
            Filter(None, items),
        )
        best = np.where(places >= 0, np.take_along_axis(rivals, places, 1), -1)
    return list_frame({"item": ids}, "user", fitted.user_ids_, best, best_scores)
