"""The source that proposes what most people have."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from mcfast.linalg.sparse_products import first_in_order
from mcfast.models.default.batch import Batch
from mcfast.models.default.feedback import as_counts
from mcfast.models.default.sources.base import Log, Source
from mcfast.scoring.scorer import Filter, Update


@dataclass(eq=False)
class Popularity(Source, saved_as="popularity-source"):
    """How many users like each item, which is the best guess for a newcomer."""

    name = "popularity"
    prior_weights = (0.0,)
    n_candidates = 16
    votes: Annotated[np.ndarray, "items"]

    @classmethod
    def learn(cls, log: Log) -> Self:
        return cls(
            log.gains.column_sums(as_counts(log.gains).values).astype(np.float32)
        )

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        return first_in_order(self._order, n, *skip)

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return (self.votes[items] * (items >= 0))[None]

    def updated(self, update: Update, log: Log) -> Self:
        return self.learn(log)

    def with_more(self, side: str, n: int) -> Self:
        return self if side == "user" else type(self)(np.pad(self.votes, (0, n)))

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        return type(self)(self.votes[items])

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(-self.votes, kind="stable").astype(np.int32)
