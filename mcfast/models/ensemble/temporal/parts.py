"""The parts of an ensemble that use time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from mcfast._parameters import Positive
from mcfast.data.events import pair_numbers
from mcfast.data.repeats import find_repeats
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply
from mcfast.linalg.sparse_products import (
    chosen_products,
    first_in_order,
    largest_products,
    picking,
)
from mcfast.models.ensemble.parts import Batch, FactorPart, Part, has_grown
from mcfast.models.ensemble.temporal.plan import decayed_counts
from mcfast.models.ensemble.temporal.sequences import (
    known_times,
    transitions,
    visits_ago,
)
from mcfast.models.neighbours.scorer import moved_weights
from mcfast.scoring.catalogue import Catalogue
from mcfast.scoring.chosen import chosen_dots
from mcfast.scoring.scorer import Filter, Update
from mcfast.scoring.sparse_item_item import without_links

# How much of a visit's weight is left one visit later. The ranker mixes them, and so
# learns how fast a history fades.
_FADES = (0.0, 0.5, 0.85)
_FADED = 0.01  # a smaller weight is dropped
_HABIT_FADES = (1.0, 0.8, 0.4)
# In half-lives: the top of the charts changes faster than the whole catalogue.
_TREND_LIVES = (1 / 12, 1 / 2)
_TREND_PRIOR = 1.0  # events, which keep a rare item's trend near 1
_TRENDING = 20  # of a trend's candidates are the same for everybody


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedBatch(Batch):
    entries: SparseRows | None  # those of `gains`, with their times
    events: SparseRows | None  # the same, with a pair as often as it happened

    @cached_property
    def faded(self) -> list[SparseRows]:
        """The histories at each of `_FADES`."""
        assert self.entries is not None
        ago, gains = visits_ago(self.entries), self.histories
        weights = [np.float32(fade) ** ago.astype(np.float32) for fade in _FADES]
        return [
            gains.with_values(gains.values * each).select(each > _FADED)
            for each in weights
        ]


@dataclass(eq=False)
class TimePart(Part):
    """It knows nothing about any user. An update reaches it through `moved_on`, which
    has the times.
    """

    def learned_again(self, events: SparseRows, n_jobs: int | None) -> Self:
        """With the same settings, from other events."""
        return self

    def moved_on(self, update: Update, events: SparseRows, n_jobs: int | None) -> Self:
        """After an update, which has made these all the events."""
        return self.learned_again(events, n_jobs)

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        return np.zeros(len(batch.histories))


@dataclass(eq=False)
class RecentPart(TimePart, saved_as="recent-part"):
    """The cosines of an item's factors with those of the user's latest items."""

    name = "recent items"
    usual_weights = (0.3,) * len(_FADES)

    def signals(self, batch: Any, items: np.ndarray) -> np.ndarray:
        rows, inverse_lengths = (
            batch.factors.base.items.rows,
            batch.factors.inverse_lengths,
        )
        if self not in batch.kept:
            weighted = (
                faded.with_values(faded.values * inverse_lengths[faded.indices])
                for faded in batch.faded
            )
            batch.kept[self] = np.array(
                [multiply(each, rows, batch.n_jobs) for each in weighted], rows.dtype
            )
        return (
            chosen_dots(batch.kept[self], rows, items, batch.n_jobs)
            * inverse_lengths[items]
        ).astype(np.float32)

    def terms(self, batch: Any, item: int) -> np.ndarray:
        history = batch.histories
        return (
            batch.factors.cosines(history.indices, item)
            * history.values
            * (visits_ago(batch.entries) == 0)
        )


@dataclass(eq=False)
class TransitionPart(TimePart, saved_as="transition-part"):
    """What other users had after the user's latest items, and around them."""

    name = "transitions"
    usual_weights, n_proposed = (0.5, 0.3, 0.3) * 2, 50
    following: SparseRows
    near: SparseRows

    @classmethod
    def of(cls, events: SparseRows, n_jobs: int | None) -> Self:
        return cls(*transitions(events, n_jobs))

    def learned_again(self, events: SparseRows, n_jobs: int | None) -> Self:
        return self.of(events, n_jobs)

    def moved_on(self, update: Update, events: SparseRows, n_jobs: int | None) -> Self:
        is_due = has_grown(len(update.before.events), len(update.after.events))
        return (
            self.of(events, n_jobs) if is_due else self._moved(update.sources["item"])
        )

    def with_more(self, side: str, n: int) -> Self:
        return (
            self
            if side == "user"
            else self._moved(
                np.pad(np.arange(self.near.n_rows), (0, n), constant_values=-1)
            )
        )

    def unlinked(self, is_rare: np.ndarray) -> Self:
        return type(self)(
            without_links(self.following, is_rare), without_links(self.near, is_rare)
        )

    def _moved(self, sources: np.ndarray) -> Self:
        return type(self)(
            moved_weights(self.following, sources), moved_weights(self.near, sources)
        )

    def propose(self, batch: Any, n: int, skip: Filter) -> np.ndarray:
        options: dict[str, Any] = {
            "seen": skip.seen,
            "seen_rows": skip.rows,
            "scales": skip.allowed,
        }
        return largest_products(
            batch.faded[1], self.near, n, n_jobs=batch.n_jobs, **options
        )[0]

    def signals(self, batch: Any, items: np.ndarray) -> np.ndarray:
        pairs = (
            (faded, matrix)
            for matrix in (self.following, self.near)
            for faded in batch.faded
        )
        return np.concatenate(
            [chosen_products(*pair, items, n_jobs=batch.n_jobs) for pair in pairs]
        )

    def terms(self, batch: Any, item: int) -> np.ndarray:
        history = batch.histories
        weights = chosen_products(
            picking(history.indices, history.n_columns),
            self.following,
            np.full((len(history), 1), item, np.int32),
        )
        return weights.ravel() * history.values * _FADES[1] ** visits_ago(batch.entries)

    def fits(self, n_items: int) -> bool:
        return self.following.shape == self.near.shape == (n_items, n_items)


@dataclass(eq=False)
class TrendPart(TimePart, saved_as="trend-part"):
    """What sells now: each item's recent events, and their ratio to what its all-time
    share would give; and the factors' score times that ratio.
    """

    name = "trend"
    usual_weights = usual_weights_alone = (0.5, 0.5, 0.5, 0.5, 1.5)
    n_proposed = 70
    half_life: Positive
    # The recent events at each of `_TREND_LIVES`, and then their ratios.
    facts: Annotated[np.ndarray, "4, items"]

    @classmethod
    def of(cls, events: SparseRows, half_life: float) -> Self:
        times = known_times(events)
        ages = np.minimum(times.max() / 2 - times / 2, 50 * half_life) * 2
        recent = np.array(
            [
                decayed_counts(events.indices, ages, half_life * k, events.n_columns)
                for k in _TREND_LIVES
            ]
        )
        expected = np.outer(recent.sum(axis=1), events.column_counts / len(events))
        return cls(
            half_life,
            np.vstack(
                [recent, (recent + _TREND_PRIOR) / (expected + _TREND_PRIOR)]
            ).astype(np.float32),
        )

    def learned_again(self, events: SparseRows, n_jobs: int | None) -> Self:
        return self.of(events, self.half_life)

    def with_more(self, side: str, n: int) -> Self:
        more = np.repeat(
            np.array([[0], [0], [1], [1]], np.float32), n * (side == "item"), axis=1
        )
        return replace(self, facts=np.hstack([self.facts, more]))

    @cached_property
    def _catalogues(self) -> dict[FactorPart, Catalogue]:
        return {}

    @cached_property
    def _trending(self) -> np.ndarray:
        return np.argsort(-self.facts[0], kind="stable").astype(np.int32)

    def propose(self, batch: Any, n: int, skip: Filter) -> np.ndarray:
        """The best-sellers, and the best by the factors times the trend."""
        factors, n_trending = batch.factors, n * _TRENDING // self.n_proposed
        if factors not in self._catalogues:
            items = factors.base.items
            scaled = items.factors * np.sqrt(self.facts[2] * self.facts[3])[
                :, None
            ].astype(items.rows.dtype)
            self._catalogues[factors] = Catalogue(
                scaled, items.biases, factors.base.users.unknown[None, : items.rank]
            )
        biases = None if skip.allowed is None else np.where(skip.allowed, 0, -np.inf)
        search = self._catalogues[factors].search
        own = search(
            factors.queries(batch)[0],
            n - n_trending,
            skip.seen,
            skip.rows,
            biases,
            batch.n_jobs,
        )[0]
        return np.hstack([own, first_in_order(self._trending, n_trending, *skip)])

    def signals(self, batch: Any, items: np.ndarray) -> np.ndarray:
        facts, factors = self.facts.take(items, axis=1) * (items >= 0), batch.factors
        scores = chosen_dots(
            factors.queries(batch)[:1], factors.base.items.rows, items, batch.n_jobs
        )
        return np.concatenate(
            [facts, scores * np.sqrt(facts[2] * facts[3])], dtype=np.float32
        )


@dataclass(eq=False)
class RepeatPart(TimePart, saved_as="repeat-part"):
    """What the user has again: how often and how lately each item came, and how often
    others come back to it.

    Its candidates are items that the user has, so they show only in lists with
    `exclude_seen=False`.
    """

    name = "repeats"
    usual_weights, n_proposed, proposes_seen = (
        (0.5,) * (len(_HABIT_FADES) + 1),
        60,
        True,
    )
    # The repeats of each item, for each user who has it.
    rates: Annotated[np.ndarray, "items"]

    @classmethod
    def of(cls, events: SparseRows) -> Self:
        repeat = find_repeats(events)
        again, users = (
            np.bincount(events.indices[part], minlength=events.n_columns)
            for part in (repeat, ~repeat)
        )
        return cls(
            ((again + 5 * repeat.sum() / users.sum()) / (users + 5)).astype(np.float32)
        )

    def learned_again(self, events: SparseRows, n_jobs: int | None) -> Self:
        return self.of(events)

    def with_more(self, side: str, n: int) -> Self:
        return type(self)(np.pad(self.rates, (0, n * (side == "item"))))

    def _habits(self, batch: Any) -> list[SparseRows]:
        """The user's events of each item, added up at each of `_HABIT_FADES`; and the
        item's rate.
        """
        if self not in batch.kept:
            events = batch.events
            pairs, ago, own = (
                pair_numbers(events),
                visits_ago(events),
                events.select(~find_repeats(events)),
            )
            sums = [np.bincount(pairs, fade**ago, len(own)) for fade in _HABIT_FADES]
            batch.kept[self] = [
                own.with_values(each.astype(np.float32))
                for each in (*sums, self.rates[own.indices])
            ]
        return batch.kept[self]

    def propose(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        rows, habits = batch.unseen.rows, self._habits(batch)[1]
        return largest_products(
            picking(rows, len(rows)),
            habits,
            n,
            scales=skip.allowed,
            n_jobs=batch.n_jobs,
        )[0]

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        own = picking(batch.unseen.rows, len(items))
        return np.concatenate(
            [
                chosen_products(own, habit, items, n_jobs=batch.n_jobs)
                for habit in self._habits(batch)
            ]
        )

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        events = self._habits(batch)[0]
        return (batch.histories.indices == item) * events.values[
            events.indices == item
        ].sum()
