"""The quality of top-N lists. docs/evaluation.md defines the measures."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mcfast.data.inputs import as_ratings
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import holds
from mcfast.scoring.scorer import Filter, Scorer, Users
from mcfast.serving.fitted import Fitted
from mcfast.serving.leaks import refuse_test_of_the_past
from mcfast.serving.prediction import pairs_to_score
from mcfast.serving.variety import Variety, best_items, variety_measures
from mcfast.solvers.holdout import Measure

DEFAULT_LENGTH = 10
# More users than this would make validation dearer than the sweep that it judges.
_VALIDATION_USERS = 4000
# A longer list holds more hits, so its NDCG is steadier to steer by.
_VALIDATION_LENGTH = 30


def _keys(entries: SparseRows) -> np.ndarray:
    """One sorted number for each cell."""
    return entries.rows().astype(np.int64) * entries.n_columns + entries.indices


def _hits(lists: np.ndarray, relevant: SparseRows) -> np.ndarray:
    return holds(
        relevant, np.arange(len(lists)), np.ascontiguousarray(lists, np.int32), 1
    )


def user_measures(
    lists: np.ndarray, relevant: SparseRows, n: int
) -> dict[str, np.ndarray]:
    """Each user's measures at `n`. `lists` holds columns of `relevant`, which has no
    empty row, and -1 for a miss.
    """
    hits = _hits(lists, relevant)
    found, reachable = (
        hits.sum(axis=1),
        np.minimum(relevant.counts, min(n, len(relevant))),
    )
    places = np.arange(1, 1 + max(lists.shape[1], reachable.max()))
    discounts = 1 / np.log2(1 + places)
    return {
        "precision": found / n,
        "recall": found / relevant.counts,
        "ndcg": (hits * discounts[: hits.shape[1]]).sum(axis=1)
        / discounts.cumsum()[reachable - 1],
        "map": (hits * hits.cumsum(axis=1) / places[: hits.shape[1]]).sum(axis=1)
        / reachable,
        "hit_rate": found > 0,
    }


def as_test(fitted: Fitted, X: Any, y: Any = None) -> Ratings:
    """The test data. If the model has a target, events of other types are left out."""
    test = as_ratings(X, y, kind=fitted.input_kind)
    if not (fitted.target_bits and test.event_types):
        return test
    test = test.with_types(fitted.event_types)
    if not len(test.seen):
        raise ValueError(f"the test data has no event of the target {fitted.target_}")
    return test.only_targets()


def _relevant_entries(
    fitted: Fitted, test: Ratings, threshold: float | None
) -> SparseRows:
    entries = test.by_user
    if threshold is not None:
        keep = entries.values >= entries.values.dtype.type(threshold)
    else:
        keep = (
            entries.values > 0
            if "counts" in (test.kind, fitted.input_kind)
            else np.ones(len(entries), bool)
        )
    if entries.weights is not None:
        keep &= entries.weights > 0
    if not keep.any():
        wanted = (
            "above zero" if threshold is None else f"at least threshold={threshold}"
        )
        raise ValueError(f"the test data holds nothing to find: no value is {wanted}")
    return entries.select(keep)


def list_quality(
    fitted: Fitted,
    test: Ratings,
    n: int = DEFAULT_LENGTH,
    unknown: str | None = None,
    threshold: float | None = None,
    exclude_seen: bool = True,
    variety: Variety | None = None,
    served: Users | None = None,
) -> dict[str, float]:
    """The measures of the model's lists, averaged over the users who have a relevant
    item in `test`. If they come with histories, `served` has all the test's users.
    """
    if served is None:
        pairs_to_score(fitted, test, unknown)  # refuses what is mostly unknown
        if exclude_seen:
            fitted.training_ratings("lists need to leave out seen items")
        served = fitted.users(fitted.positions("user", test.user_ids))
    refuse_test_of_the_past(fitted, test)
    relevant = _relevant_entries(fitted, test, threshold)
    judged = np.flatnonzero(relevant.counts)
    relevant = relevant.take_rows(judged)
    users = served.take(judged)
    skip = Filter(users.seen if exclude_seen else None, users.rows)
    lists, _ = best_items(fitted, users, n, skip, variety)
    if unknown == "nan":
        lists[users.rows < 0] = -1

    n_items = len(fitted.item_index)
    in_test = np.full(n_items + 1, -1)
    in_test[fitted.item_index.look_up(test.item_ids, "item")] = np.arange(test.n_items)
    # Where unknown items land, and what an empty place in a list reads.
    in_test[-1] = -1
    weights = (
        None
        if relevant.weights is None
        else relevant.row_sums(relevant.weights) / relevant.counts
    )
    measures = user_measures(in_test[lists], relevant, n)
    coverage = (
        int(np.count_nonzero(np.bincount(lists[lists >= 0], minlength=1))) / n_items
    )
    averages = {
        name: float(np.average(each, weights=weights))
        for name, each in measures.items()
    }
    return averages | {"coverage": coverage} | variety_measures(fitted, lists)


def held_out_ndcg(
    everything: SparseRows, as_scorer: Callable[[Any], Scorer] = lambda state: state
) -> Measure:
    """The NDCG of a solver's state on entries that were held out of `everything`."""

    def of(held_out: SparseRows, n_jobs: int | None) -> Callable[[Any], float]:
        positions = np.flatnonzero(held_out.counts).astype(np.int32)
        positions = positions[:: 1 + len(positions) // _VALIDATION_USERS]
        relevant, seen = held_out.take_rows(positions), everything.take_rows(positions)
        seen = seen.select(~np.isin(_keys(seen), _keys(relevant), assume_unique=True))
        users = Users(
            positions, seen, np.arange(len(positions), dtype=np.int32), seen.n_columns
        )
        n = min(_VALIDATION_LENGTH, users.n_items)

        def ndcg(state: Any) -> float:
            lists, _ = as_scorer(state).top_n(
                users, n, Filter(seen, users.rows), n_jobs
            )
            return float(
                user_measures(lists, relevant, _VALIDATION_LENGTH)["ndcg"].mean()
            )

        return ndcg

    return Measure("ndcg", of, is_error=False)
