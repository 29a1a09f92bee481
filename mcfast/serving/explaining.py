"""A score, split among the ratings behind it."""

from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_column
from mcfast.scoring.protocols import NO_CONTRIBUTIONS, Explainable
from mcfast.serving.fitted import Fitted
from mcfast.serving.sessions import read_users


def explain(fitted: Fitted, user: Any, item: Any, session: Any) -> pd.DataFrame:
    items = fitted.positions("item", as_column(item, "item"), "raise")
    if session is None:
        users = fitted.users(fitted.positions("user", as_column(user, "user"), "raise"))
        fitted.training_ratings("explain needs")
    else:
        users = read_users(fitted, session, "warn", user)[1]
    if len(users) != 1 or len(items) != 1:
        raise ValueError(
            f"explain takes one user and one item; got {len(users):,} and "
            f"{len(items):,}"
        )
    scorer = fitted.scorer
    history = users.histories
    n_jobs = fitted.n_jobs
    score = (
        scorer.score_chosen(users, items[None], n_jobs)[0]
        if users.are_new
        else scorer.score_pairs(users, items, None, n_jobs)
    )
    parts = np.empty(0)
    if len(history):
        if not isinstance(scorer, Explainable):
            raise ValueError(NO_CONTRIBUTIONS)
        parts = scorer.contributions(users, int(items[0]), n_jobs).astype(np.float64)
    order = np.argsort(-np.abs(parts), kind="stable")
    return pd.DataFrame(
        {
            "source": ["history"] * len(order) + ["baseline"],
            "item": pd.Series(
                [*fitted.item_ids_[history.indices[order]].tolist(), None], dtype=object
            ),
            "value": np.append(history.values[order].astype(np.float64), np.nan),
            "contribution": np.append(parts[order], score - parts.sum()),
        }
    )
