"""The far side of a measurement: `python -m bench.worker MODULE REQUEST REPLY`, and the
helpers that tasks share.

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
            for name, array, dtype in zip(
                Entries._fields, entries, (np.int32, np.int32, np.float32), strict=True
            ):
                np.save(folder / f"{part}_{name}.npy", np.asarray(array, dtype))

    @classmethod
    def load(cls, folder: Path) -> "Split":
        train, test = (
            Entries(
                *(np.load(folder / f"{part}_{name}.npy") for name in Entries._fields)
            )
            for part in ("train", "test")
        )
        n_users, n_items = np.load(folder / "shape.npy").tolist()
        return cls(train, test, (n_users, n_items))

    def matrix(self) -> Any:
        """The training part as a SciPy CSR matrix."""
        from scipy.sparse import csr_matrix

        return csr_matrix(
            (self.train.values, (self.train.users, self.train.items)), shape=self.shape
        )

    def rmse(self, predictions: np.ndarray) -> float:
        """Test error, with predictions clipped to the rating scale, so that nobody
        gains by clipping.
        """
        clipped = np.clip(predictions, self.train.values.min(), self.train.values.max())
        return float(
            np.sqrt(np.mean(np.square(clipped - self.test.values, dtype=np.float64)))
        )


def timed(action: Callable[[], T]) -> tuple[T, float]:
    """What `action` returns, and its wall time in seconds."""
    start = time.perf_counter()
    value = action()
    return value, time.perf_counter() - start


def best_time(action: Callable[[], T], repeats: int) -> tuple[T, float]:
    """`timed`, for the quickest of several calls."""
    return min((timed(action) for _ in range(repeats)), key=lambda outcome: outcome[1])


def main(module: str, request_file: str, reply_file: str) -> None:
    request = json.loads(Path(request_file).read_text())
    task = getattr(importlib.import_module(module), request["task"])
    data = request["data"] and Split.load(Path(request["data"]))
    Path(reply_file).write_text(
        json.dumps([task(data, **options) for options in request["calls"]])
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
