"""The far side of a measurement: `python -m bench.worker MODULE REQUEST REPLY`, and the helpers that tasks share.

This file runs in the peers' environments too, so it may import nothing but NumPy.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

THREADS = 2
Result = dict[str, Any]
T = TypeVar("T")


class Entries(NamedTuple):
    """Observed cells: int32 positions and float32 values."""

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray


class Split(NamedTuple):
    """A data set, as every task receives it."""

    train: Entries
    test: Entries
    shape: tuple[int, int]

    def save(self, folder: Path) -> None:
        """Write one .npy file an array, a form that R reads as easily as Python."""
        np.save(folder / "shape.npy", np.array(self.shape, np.int32))
        for part, entries in (("train", self.train), ("test", self.test)):
            for name, array, dtype in zip(Entries._fields, entries, (np.int32, np.int32, np.float32), strict=True):
                np.save(folder / f"{part}_{name}.npy", np.asarray(array, dtype))

    @classmethod
    def load(cls, folder: Path) -> "Split":
        train, test = (
            Entries(*(np.load(folder / f"{part}_{name}.npy") for name in Entries._fields)) for part in ("train", "test")
        )
        n_users, n_items = np.load(folder / "shape.npy").tolist()
        return cls(train, test, (n_users, n_items))

    def matrix(self) -> Any:
        """The training part as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        return csr_matrix((self.train.values, (self.train.users, self.train.items)), shape=self.shape)

    def rmse(self, predictions: np.ndarray) -> float:
        """Test error, with predictions clipped to the rating scale, so that nobody gains by clipping."""
        clipped = np.clip(predictions, self.train.values.min(), self.train.values.max())
        return float(np.sqrt(np.mean(np.square(clipped - self.test.values, dtype=np.float64))))


def timed(action: Callable[[], T]) -> tuple[T, float]:
    """What `action` returns, and its wall time in seconds."""
    start = time.perf_counter()
    value = action()
    return value, time.perf_counter() - start


def best_time(action: Callable[[], T], repeats: int) -> tuple[T, float]:
    """`timed`, for the quickest of several calls."""
    return min((timed(action) for _ in range(repeats)), key=lambda outcome: outcome[1])


def dots(entries: Entries, user_factors: np.ndarray, item_factors: np.ndarray) -> np.ndarray:
    """The product of the factors at the given cells."""
    blocks = (slice(start, start + 4096) for start in range(0, len(entries.users), 4096))
    return np.concatenate(
        [np.einsum("ij,ij->i", user_factors[entries.users[b]], item_factors[entries.items[b]]) for b in blocks]
    )


def list_agreement(data: Split, user_factors: np.ndarray, item_factors: np.ndarray, lists: np.ndarray) -> float:
    """The share of the exact lists of unseen items, in float64, that `lists` holds, over 500 of the users."""
    users = np.linspace(0, len(lists) - 1, 500).astype(int)
    scores = user_factors[users].astype(np.float64) @ item_factors.T.astype(np.float64)
    scores[data.matrix()[users].nonzero()] = -np.inf
    exact = np.argpartition(-scores, lists.shape[1], axis=1)[:, : lists.shape[1]]
    return float((exact[:, :, None] == lists[users][:, None, :]).any(axis=2).mean())


def recall(data: Split, user_factors: np.ndarray, item_factors: np.ndarray) -> float:
    """The share of the first 1,000 users' test items that are among their top 10 unseen items."""
    scores = user_factors[:1000] @ item_factors.T
    scores[data.matrix()[:1000].nonzero()] = -np.inf
    tenth = np.partition(scores, -10, axis=1)[:, -10]
    users, items = (ids[data.test.users < 1000] for ids in (data.test.users, data.test.items))
    return float(np.mean(scores[users, items] >= tenth[users]))


def log_likelihood(data: Split, user_factors: np.ndarray, item_factors: np.ndarray) -> float:
    """Mean log P(item | user) of the training counts, under non-negative factors of any scale."""
    totals = user_factors @ item_factors.sum(axis=0)
    chances = dots(data.train, user_factors, item_factors) / totals[data.train.users]
    return float(np.average(np.log(chances, dtype=np.float64), weights=data.train.values))


def main(module: str, request_file: str, reply_file: str) -> None:
    request = json.loads(Path(request_file).read_text())
    task = getattr(importlib.import_module(module), request["task"])
    data = request["data"] and Split.load(Path(request["data"]))
    Path(reply_file).write_text(json.dumps([task(data, **options) for options in request["calls"]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
