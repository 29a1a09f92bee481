"""A score, split among the ratings behind it."""

from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_column
from mcfast.scoring.protocols import NO_CONTRIBUTIONS, Explainable
from mcfast.serving.fitted import Fitted


def explain(fitted: Fitted, user: Any, item: Any) -> pd.DataFrame:
    users, items = as_column(user, "user"), as_column(item, "item")
    if len(users) != 1 or len(items) != 1:
        raise ValueError(
            f"explain takes one user and one item; got {len(users):,} and "
            f"{len(items):,}"
        )
    users, items = (
        fitted.users(fitted.positions("user", users, "raise")),
        fitted.positions("item", items, "raise"),
    )
    fitted.training_ratings("explain needs")
    scorer = fitted.scorer
    history = users.histories
    n_jobs = fitted.n_jobs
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
            "contribution": np.append(
                parts[order],
                scorer.score_pairs(users, items, None, n_jobs) - parts.sum(),
            ),
        }
    )
