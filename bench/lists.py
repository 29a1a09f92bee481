"""The quality of lists, worked out from factors in the same way for every contestant. It imports only NumPy."""

import numpy as np

from bench.worker import Entries, Split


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
    best = np.take_along_axis(best, np.argsort(np.take_along_axis(losses, best, 1), axis=1), 1)
    discounts = 1 / np.log2(np.arange(2, 12))
    ideal = discounts.cumsum()[np.minimum(relevant[users].sum(axis=1), 10) - 1]
    return float(np.mean(relevant[users[:, None], best] @ discounts / ideal))
