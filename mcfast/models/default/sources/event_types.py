"""The sources that tell one type of event from another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from mcfast.data.entries import with_entries
from mcfast.data.event_types import conversion_rates, has_types, of_types
from mcfast.data.events import pair_numbers
from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import by_pair, visits_ago
from mcfast.linalg.sparse_products import chosen_products
from mcfast.models.default.batch import Batch, Evidence
from mcfast.models.default.sources.base import Log, Source
from mcfast.models.default.sources.items import ItemNeighbours
from mcfast.models.default.sources.own_items import OwnItemSource
from mcfast.scoring.scorer import Filter, Update
from mcfast.scoring.sharing import required

# An item's mix of types is shrunk as if it had so many more users of the usual kind.
_PRIOR_USERS = 3


@dataclass(eq=False)
class OwnEvents(OwnItemSource, saved_as="own-event-source"):
    """The user's events of items that they lack the target of, such as their cart.

    The first feature sums those events' conversion rates, the latest counting most. The
    others count the events of each type, at each fade.
    """

    name = "own events"
    n_candidates = 40
    candidate_feature = 0
    # How much of an event's weight is left one visit later.
    fades: ClassVar[tuple[float, ...]] = (1.0,)
    bits: Annotated[np.ndarray, "index: own_types"]  # of the types
    rates: Annotated[np.ndarray, "own_types"]

    @classmethod
    def learn(cls, log: Log) -> Self:
        target_bits = log.feedback.target_bits
        types = [bit for bit in log.types if not bit & target_bits]
        rates = conversion_rates(log.gains, types, target_bits)
        return cls(np.array(types, np.int64), rates)

    def weights(self, evidence: Evidence) -> tuple[float, ...]:
        if not evidence:
            return ()
        return (1.0,) + (0.0,) * len(self.bits) * len(self.fades)

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        worth = self._own_features(batch)[0]
        return (batch.gains.indices == item) * worth.values[worth.indices == item].sum()

    def _compute_features(self, batch: Batch) -> list[SparseRows]:
        events = batch.events
        own = by_pair(events)
        pairs = pair_numbers(events)
        ago = visits_ago(events) if self.uses_time else np.zeros(len(events))
        masks = np.array([has_types(events, bit) for bit in self.bits])
        terms = [self.rates @ masks / (1 + ago)]
        terms += [mask * fade**ago for mask in masks for fade in self.fades]
        lacks_target = ~has_types(own, batch.feedback.target_bits)
        sums = [np.bincount(pairs, term, len(own)) for term in terms]
        return [
            own.with_values(it.astype(np.float32)).select(lacks_target) for it in sums
        ]


@dataclass(eq=False)
class TimedOwnEvents(OwnEvents, saved_as="timed-own-event-source"):
    fades = (1.0, 0.5)
    uses_time = True


@dataclass(eq=False)
class TypedNeighbours(Source, saved_as="typed-neighbour-source"):
    """For each type, the score of an item-item model of that type's events alone.

    So what is bought together is told from what is only viewed together. The ranker
    also gets each item's mix of types.
    """

    name = "event types"
    n_candidates = 24
    bits: Annotated[np.ndarray, "index: types"]  # of the types, the target's first
    members: list[ItemNeighbours]
    n_users: Annotated[np.ndarray, "index: types, items"]

    @classmethod
    def learn(cls, log: Log) -> Self:
        types = sorted(log.types, key=lambda bit: not bit & log.feedback.target_bits)
        members = [ItemNeighbours.learn(_of_type(log, bit)) for bit in types]
        return cls(np.array(types, np.int64), members, _count_users(log, types))

    def weights(self, evidence: Evidence) -> tuple[float, ...]:
        return (0.5,) + (0.1,) * (len(self.bits) - 1) if evidence else ()

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        history = of_types(batch.gains, self.bits[0])
        return self.members[0].model.best_for(history, n, skip, batch.n_jobs)[0]

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                chosen_products(
                    of_types(batch.gains, bit),
                    member.model.weights,
                    items,
                    n_jobs=batch.n_jobs,
                )
                for bit, member in zip(self.bits, self.members, strict=True)
            ]
        )

    def item_features(self, n_users: np.ndarray) -> list[np.ndarray]:
        """The logarithm of each type's share of the item's users, over the usual."""
        usual = (self.n_users.sum(axis=1, keepdims=True) + 1) / n_users.sum()
        shares = (self.n_users + _PRIOR_USERS * usual) / (n_users + _PRIOR_USERS)
        return list(np.log(shares / usual))

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        terms = self.members[0].contributions(batch, item)
        return terms * has_types(batch.gains, self.bits[0])

    def updated(self, update: Update, log: Log) -> Self:
        members = []
        for bit, member in zip(self.bits, self.members, strict=True):
            before = with_entries(update.before, of_types(update.before.by_user, bit))
            after = with_entries(update.after, of_types(update.after.by_user, bit))
            own = Update(before, after, of_types(update.added, bit), update.sources)
            members.append(member.updated(own, log))
        return type(self)(self.bits, members, _count_users(log, self.bits.tolist()))

    def with_more(self, side: str, n: int) -> Self:
        if side == "user":
            return self
        members = [member.with_more(side, n) for member in self.members]
        return type(self)(self.bits, members, np.pad(self.n_users, ((0, 0), (0, n))))

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        members = [
            member.restricted(items, _of_type(required(log), bit))
            for bit, member in zip(self.bits, self.members, strict=True)
        ]
        return type(self)(self.bits, members, self.n_users[:, items])

    def is_consistent(self) -> bool:
        return len(self.members) == len(self.bits) > 0


def _of_type(log: Log, bit: int) -> Log:
    return replace(log, entries=of_types(log.entries, bit))


def _count_users(log: Log, types: list[int]) -> np.ndarray:
    return np.array([of_types(log.gains, bit).column_counts for bit in types])
