"""The source that knows what a user comes back to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from mcfast.data.events import pair_numbers
from mcfast.data.repeats import find_repeats
from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import came_back, visits_ago
from mcfast.models.default.batch import Batch
from mcfast.models.default.sources.base import Log
from mcfast.models.default.sources.own_items import OwnItemSource
from mcfast.scoring.scorer import Update

# How much of an event's weight is left one visit later.
_FADES = (1.0, 0.8, 0.4)
# An item's rate is shrunk as if it had so many more users of the usual kind.
_PRIOR_USERS = 5


@dataclass(eq=False)
class Repeats(OwnItemSource, saved_as="repeat-source"):
    """The user's own events of an item at each fade, and the item's rate of repeats.

    Its candidates are items that the user has, so they show only in lists with
    `exclude_seen=False`.
    """

    name = "repeats"
    prior_weights = (0.5,) * (len(_FADES) + 1)
    n_candidates = 60
    candidate_feature = 1
    proposes_seen = True
    uses_time = True
    # The share of each item's users who came back to it.
    rates: Annotated[np.ndarray, "items"]

    @classmethod
    def learn(cls, log: Log) -> Self:
        has_returned = came_back(log.events)
        n_returning = log.latest.column_sums(has_returned.astype(np.float32))
        prior = _PRIOR_USERS * has_returned.mean()
        rates = (n_returning + prior) / (log.latest.column_counts + _PRIOR_USERS)
        return cls(rates.astype(np.float32))

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        n_events = np.count_nonzero(batch.events.indices == item)
        return (batch.gains.indices == item) * float(n_events)

    def updated(self, update: Update, log: Log) -> Self:
        return self.learn(log)

    def with_more(self, side: str, n: int) -> Self:
        return self if side == "user" else type(self)(np.pad(self.rates, (0, n)))

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        return type(self)(self.rates[items])

    def _compute_features(self, batch: Batch) -> list[SparseRows]:
        events = batch.events
        own = events.select(~find_repeats(events))
        pairs = pair_numbers(events)
        ago = visits_ago(events)
        features = [np.bincount(pairs, fade**ago, len(own)) for fade in _FADES]
        features.append(self.rates[own.indices])
        return [own.with_values(it.astype(np.float32)) for it in features]
