"""Measures of quality, worked out from factors in the same way for every contestant. It
imports only NumPy.
"""

import numpy as np

from bench.worker import Entries, Split


def dots(
    entries: Entries, user_factors: np.ndarray, item_factors: np.ndarray
) -> np.ndarray:
    """The product of the factors at the given cells."""
    blocks = (
        slice(start, start + 4096) for start in range(0, len(entries.users), 4096)
    )
    return np.concatenate(
        [
            np.einsum(
                "ij,ij->i",
                user_factors[entries.users[b]],
                item_factors[entries.items[b]],
            )
            for b in blocks
        ]
    )


def list_agreement(
    data: Split, user_factors: np.ndarray, item_factors: np.ndarray, lists: np.ndarray
) -> float:
    """The share of the exact lists of unseen items, in float64, that `lists` holds,
    over 500 of the users.
    """
    users = np.linspace(0, len(lists) - 1, 500).astype(int)
    scores = user_factors[users].astype(np.float64) @ item_factors.T.astype(np.float64)
    scores[data.matrix()[users].nonzero()] = -np.inf
    exact = np.argpartition(-scores, lists.shape[1], axis=1)[:, : lists.shape[1]]
    return float((exact[:, :, None] == lists[users][:, None, :]).any(axis=2).mean())


def recall(data: Split, user_factors: np.ndarray, item_factors: np.ndarray) -> float:
    """The share of the first 1,000 users' test items that are among their top 10 unseen
    items.
    """
    scores = user_factors[:1000] @ item_factors.T
    scores[data.matrix()[:1000].nonzero()] = -np.inf
    tenth = np.partition(scores, -10, axis=1)[:, -10]
    users, items = (
        ids[data.test.users < 1000] for ids in (data.test.users, data.test.items)
    )
    return float(np.mean(scores[users, items] >= tenth[users]))


def log_likelihood(
    data: Split, user_factors: np.ndarray, item_factors: np.ndarray
) -> float:
    """Mean log P(item | user) of the training counts, under non-negative factors of any
    scale.
    """
    totals = user_factors @ item_factors.sum(axis=0)
    chances = dots(data.train, user_factors, item_factors) / totals[data.train.users]
    return float(
        np.average(np.log(chances, dtype=np.float64), weights=data.train.values)
    )


def dense(entries: Entries, shape: tuple[int, int]) -> np.ndarray:
    marks = np.zeros(shape, bool)
    marks[entries.users, entries.items] = True
    return marks


def ndcg(data: Split, user_factors: np.ndarray, item_factors: np.ndarray) -> float:
    """NDCG@10 among all unseen items, over the users who have test items."""
    relevant = dense(data.test, data.shape)
    users = np.flatnonzero(relevant.any(axis=1))
    losses = -user_factors[users] @ item_factors.T
    losses[dense(data.train, data.shape)[users]] = np.inf
    best = np.argpartition(losses, 10, axis=1)[:, :10]
    best = np.take_along_axis(
        best, np.argsort(np.take_along_axis(losses, best, 1), axis=1), 1
    )
    discounts = 1 / np.log2(np.arange(2, 12))
    ideal = discounts.cumsum()[np.minimum(relevant[users].sum(axis=1), 10) - 1]
    return float(np.mean(relevant[users[:, None], best] @ discounts / ideal))
