"""Top-N lists."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mcfast._checks import check_number
from mcfast.data.cells import as_column
from mcfast.data.sparse import SparseRows
from mcfast.models.fitted import FittedAccess
from mcfast.models.form import Side

# How many scores a non-linear model holds at a time.
_BLOCK_SCORES = 1 << 21


class Recommending(FittedAccess):
    def recommend(
        self, users: Any = None, n: int = 10, *, exclude_seen: bool = True, unknown: str = "baseline"
    ) -> pd.DataFrame:
        """Each user's `n` best items, as a frame of user, item, score and rank (from 1). No `users` means all.

        Scores are not clipped. A user with fewer than `n` unseen items gets a shorter list. One whom the model has
        not met gets the baseline's list, none (`unknown="nan"`) or an error (`unknown="raise"`).
        """
        check_number("n", n, 1, integer=True)
        fitted = self.fitted
        seen = None
        if exclude_seen:
            seen = self._training_ratings("lists need to leave out seen items; exclude_seen=False does not").by_user
        if users is None:
            ids, positions = fitted.user_index.labels, np.arange(len(fitted.user_index), dtype=np.int32)
            queries = fitted.form.users
        else:
            ids = as_column(users, "users")
            positions = self._positions("user", ids, unknown)
            if unknown == "nan":
                ids, positions = ids[positions >= 0], positions[positions >= 0]
            queries = fitted.form.users.take(positions)
        items, scores = self._best_items(queries, positions, n, seen, positions)
        return list_frame({"user": ids}, "item", fitted.item_index.labels, items, scores)

    def _best_items(
        self, users: Side, positions: np.ndarray, n: int, seen: SparseRows | None, seen_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (item positions, scores), with a row for each of `users`; as in `Catalogue.search`."""
        form = self.fitted.form
        if self.is_linear:
            items, scores = form.catalogue.search(users.rows, n, seen, seen_rows, n_jobs=self.n_jobs)
            return items, scores + (users.biases.astype(np.float64) + form.offset)[:, None]
        n = min(n, len(form.items))
        items, scores = np.empty((len(users), n), np.int32), np.empty((len(users), n))
        step = 1 + _BLOCK_SCORES // len(form.items)
        for start in range(0, len(users), step):
            block = np.arange(start, min(start + step, len(users)))
            dense = self._score_all_items(users.take(block), positions[block])
            if seen is not None:
                with_history = np.flatnonzero(seen_rows[block] >= 0)
                history = seen.take_rows(seen_rows[block][with_history])
                dense[with_history[history.rows()], history.indices] = -np.inf
            items[block], scores[block] = _largest(dense, n)
        return items, scores


def _largest(scores: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    best = np.sort(np.argpartition(-scores, n - 1, axis=1)[:, :n], axis=1)
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)
    kept = np.take_along_axis(scores, best, 1)
    return np.where(kept > -np.inf, best, -1), kept


def list_frame(
    owners: dict[str, Any], name: str, labels: np.ndarray, positions: np.ndarray, scores: np.ndarray
) -> pd.DataFrame:
    """One row for each list entry: whose list it is, the entry's label under `name`, its score and its rank."""
    filled = positions >= 0
    owner, place = np.nonzero(filled)
    columns = {title: ids[owner] for title, ids in owners.items()}
    return pd.DataFrame(
        columns | {name: labels[positions[filled]], "score": scores[filled], "rank": place + 1}, copy=False
    )
