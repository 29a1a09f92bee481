"""The source that knows where in people's histories an item tends to come."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from mcfast.data.timeline import visits_ago
from mcfast.models.default.batch import Batch
from mcfast.models.default.sources.base import Log, Source, has_grown
from mcfast.scoring.factors import take_rows
from mcfast.scoring.scorer import Update

# An item's means are shrunk as if it had so many more users of the usual kind.
_PRIOR_USERS = 2


@dataclass(eq=False)
class Positions(Source, saved_as="position-source"):
    """How late an item comes in its users' histories, and how often last and first.

    An item that comes late is rising, or is a sequel. This needs no shared clock.
    """

    name = "positions"
    prior_weights = (0.0, 0.0, 0.0)
    uses_time = True
    means: Annotated[np.ndarray, "items, 3"]

    @classmethod
    def learn(cls, log: Log) -> Self:
        pairs = log.latest
        ago = visits_ago(pairs)
        lengths = pairs.counts[pairs.counts > 0]
        n_visits = 1 + np.maximum.reduceat(ago, lengths.cumsum() - lengths)
        n_visits = n_visits.repeat(lengths)
        means = []
        for position in (1 - (ago + 0.5) / n_visits, ago == 0, ago == n_visits - 1):
            sums = pairs.column_sums(position.astype(np.float32))
            sums += _PRIOR_USERS * position.mean()
            means.append(sums / (pairs.column_counts + _PRIOR_USERS))
        return cls(np.column_stack(means).astype(np.float32))

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        # They are squared, since the ranker gets a feature's square root.
        means = np.moveaxis(self.means[items], -1, 0)
        return np.ascontiguousarray(means**2 * (items >= 0), np.float32)

    def updated(self, update: Update, log: Log) -> Self:
        if has_grown(len(update.before), len(update.after)):
            return self.learn(log)
        return self.restricted(update.sources["item"], None)

    def with_more(self, side: str, n: int) -> Self:
        if side == "user":
            return self
        items = np.pad(np.arange(len(self.means)), (0, n), constant_values=-1)
        return self.restricted(items, None)

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        """Item -1 is a new one, which is taken to be average."""
        average = self.means.mean(axis=0) if len(self.means) else 0
        return type(self)(take_rows(self.means, items, average))
