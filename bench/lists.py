"""The quality of lists, and the tuning of peers, in the same way for every contestant.
It imports only NumPy.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from bench.worker import Entries, Result, Split

# From users to a row of every item's scores for each.
Scores = Callable[[np.ndarray], np.ndarray]
_LEAST_GAIN = 1e-3  # in NDCG, which ends a walk along a plateau


def measures(data: Split, lists: np.ndarray) -> Result:
    """Recall and NDCG of a list for each user, at the lists' length, over the users who
    have test items.
    """
    n_items, n = data.shape[1], lists.shape[1]
    wanted = np.bincount(data.test.users, minlength=len(lists))
    users = np.flatnonzero(wanted)
    hits = np.isin(
        users[:, None] * n_items + lists[users],
        data.test.users.astype(np.int64) * n_items + data.test.items,
    )
    hits &= lists[users] >= 0
    discounts = 1 / np.log2(2 + np.arange(n))
    ndcg = hits @ discounts / discounts.cumsum()[np.minimum(wanted[users], n) - 1]
    return {
        "recall": float(np.mean(hits.sum(axis=1) / wanted[users])),
        "ndcg": float(ndcg.mean()),
    }


def ndcg_of(data: Split, scores: Scores) -> float:
    """NDCG@10 among all unseen items. A user with no history gets the most popular
    ones.
    """
    seen, lists = data.matrix(), np.full((data.shape[0], 10), -1)
    tested = np.unique(data.test.users)
    for users in np.array_split(tested, 1 + len(tested) // 500):
        losses = -np.array(scores(users), np.float32)
        losses[seen[users].getnnz(axis=1) == 0] = -seen.getnnz(axis=0)
        losses[seen[users].nonzero()] = np.inf
        best = np.argpartition(losses, 10, axis=1)[:, :10]
        lists[users] = np.take_along_axis(
            best, np.argsort(np.take_along_axis(losses, best, 1), axis=1), 1
        )
    return measures(data, lists)["ndcg"]


def validation_split(data: Split) -> Split:
    """The training pairs, with a random eighth of them as the test."""
    held = np.random.default_rng(0).random(len(data.train.users)) < 1 / 8
    return Split(
        *(Entries(*(array[part] for array in data.train)) for part in (~held, held)),
        data.shape,
    )


def search(
    data: Split,
    fit: Callable[..., Scores],
    start: dict[str, float],
    steps: dict[str, float],
) -> Result:
    """The settings that do best on validation pairs. No grid limits them: each moves by
    its factor while that helps.
    """
    inner = validation_split(data)
    ndcg = cache(lambda **settings: ndcg_of(inner, fit(inner, **settings)))
    best, before = start, None
    while best != before:
        before = best
        for name, step in steps.items():
            for factor in (step, 1 / step):
                while (
                    ndcg(**(moved := best | {name: _rounded(best[name] * factor)}))
                    > ndcg(**best) + _LEAST_GAIN
                ):
                    best = moved
    return best


def _rounded(value: float) -> float:
    """To four digits, so that a step there and back finds the setting that
    was tried.
    """
    return float(f"{value:.4g}")
