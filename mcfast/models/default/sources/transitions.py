"""The source that knows which items follow each other in people's histories."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mcfast.data.events import pair_numbers
from mcfast.data.repeats import find_repeats
from mcfast.data.sparse import SparseRows, indptr_of
from mcfast.data.timeline import known_times, time_order
from mcfast.linalg.sparse_products import (
    as_rows,
    chosen_products,
    largest_products,
    picking,
)
from mcfast.models.default.batch import FADES, Batch
from mcfast.models.default.sources.base import Log, Source, has_grown
from mcfast.models.neighbours.scorer import moved_weights
from mcfast.scoring.scorer import Filter, Update
from mcfast.scoring.sharing import LEAST_USERS, required, submatrix

# An item k steps from another counts _DECAY ** (k - 1), up to the window. The sums are
# divided by powers of the two items' numbers of users. All were chosen on validation
# shares of sequences.
_WINDOW = 7
_DECAY = 0.6
_SOURCE_DAMPING = 0.5
_TARGET_DAMPING = 0.25
_N_TARGETS = 100
# The latest are used. Their windows take 0.3 GB.
_MOST_EVENTS = 3_000_000

AHEAD = np.arange(1, _WINDOW + 1, dtype=np.int32)
AROUND = np.concatenate([-AHEAD, AHEAD])


class Sequences:
    """All users' items in the order of time, one user after another."""

    def __init__(self, events: SparseRows, n_jobs: int | None) -> None:
        if len(events) > _MOST_EVENTS:
            times = known_times(events)
            earliest = np.partition(times, -_MOST_EVENTS)[-_MOST_EVENTS]
            events = events.select(times >= earliest)
        self.events = events
        self.n_jobs = n_jobs
        self.order = time_order(events)
        self.items = events.indices[self.order]

    @classmethod
    def of(cls, log: Log) -> Sequences:
        """Those of a log, which several sources share."""
        if cls not in log.cache:
            log.cache[cls] = cls(log.events, log.n_jobs)
        return log.cache[cls]

    @cached_property
    def near(self) -> SparseRows:
        return self.transitions(AROUND)

    def windows(self, steps: np.ndarray) -> SparseRows:
        """For each place in a sequence, the items at these steps from it, weighted."""
        events = self.events
        starts = events.indptr[:-1].astype(np.int32).repeat(events.counts)
        ends = events.indptr[1:].astype(np.int32).repeat(events.counts)
        others = np.arange(len(events), dtype=np.int32)[:, None] + steps
        inside = (others >= starts[:, None]) & (others < ends[:, None])
        weights = _DECAY ** (np.abs(steps) - 1).astype(np.float32)
        return SparseRows(
            indptr_of(inside.sum(axis=1)),
            self.items[others[inside]],
            np.broadcast_to(weights, inside.shape)[inside],
            events.n_columns,
        )

    def transitions(self, steps: np.ndarray) -> SparseRows:
        """For each item, the items that most often lie at these steps from it."""
        n_items = self.events.n_columns
        pairs = pair_numbers(self.events)
        n_users = self.events.select(~find_repeats(self.events)).column_counts
        n_users = np.maximum(n_users, 1).astype(np.float32)
        # A user has one vote for an item, which their events of it share.
        votes = 1 / np.bincount(pairs).astype(np.float32)[pairs[self.order]]
        places = SparseRows.from_entries(
            self.items,
            np.arange(len(self.items)),
            votes * n_users[self.items] ** -_SOURCE_DAMPING,
            (n_items, len(self.items)),
        )
        each_item = np.arange(n_items, dtype=np.int32)
        best, scores = largest_products(
            places,
            self.windows(steps),
            min(_N_TARGETS, n_items),
            scales=n_users**-_TARGET_DAMPING,
            seen=picking(each_item, n_items),  # not the item itself
            seen_rows=each_item,
            n_jobs=self.n_jobs,
        )
        found = as_rows(best, scores, n_items)
        return SparseRows.from_entries(
            found.rows(), found.indices, found.values, found.shape
        )

    def shared(self, transitions: SparseRows, steps: np.ndarray) -> SparseRows:
        """Those of the transitions that enough users made to hide each one."""
        n_items = transitions.n_columns
        windows = self.windows(steps)
        sources = self.items.repeat(windows.counts).astype(np.int64)
        keys = sources * n_items + windows.indices
        users = self.events.rows().repeat(windows.counts)
        # The users ascend, so a stable sort puts each one's repeats side by side.
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        is_new = (np.diff(keys, prepend=-1) != 0) | (
            np.diff(users[order], prepend=-1) != 0
        )
        made, n_users = np.unique(keys[is_new], return_counts=True)
        own = transitions.rows().astype(np.int64) * n_items + transitions.indices
        return transitions.select(np.isin(own, made[n_users >= LEAST_USERS]))


@dataclass(eq=False)
class Transitions(Source, saved_as="transition-source"):
    """What others had after the user's latest items, and around them, at each fade."""

    name = "transitions"
    prior_weights = (0.5, 0.3, 0.3) * 2
    n_candidates = 50
    uses_time = True
    following: SparseRows  # from the row's item to the column's
    near: SparseRows

    @classmethod
    def learn(cls, log: Log) -> Self:
        sequences = Sequences.of(log)
        return cls(sequences.transitions(AHEAD), sequences.near)

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        return largest_products(
            batch.faded[1],
            self.near,
            n,
            scales=skip.allowed,
            seen=skip.seen,
            seen_rows=skip.rows,
            n_jobs=batch.n_jobs,
        )[0]

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [
                chosen_products(faded, matrix, items, n_jobs=batch.n_jobs)
                for matrix in (self.following, self.near)
                for faded in batch.faded
            ]
        )

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        gains = batch.gains
        targets = np.full((len(gains), 1), item, np.int32)
        sources = picking(gains.indices, gains.n_columns)
        weights = chosen_products(sources, self.following, targets).ravel()
        return weights * gains.values * FADES[1] ** batch.visits_ago

    def updated(self, update: Update, log: Log) -> Self:
        if has_grown(len(update.before), len(update.after)):
            return self.learn(log)
        return self._moved(update.sources["item"])

    def with_more(self, side: str, n: int) -> Self:
        if side == "user":
            return self
        return self._moved(
            np.pad(np.arange(self.near.n_rows), (0, n), constant_values=-1)
        )

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        sequences = Sequences.of(required(log))
        return type(self)(
            submatrix(sequences.shared(self.following, AHEAD), items),
            submatrix(sequences.shared(self.near, AROUND), items),
        )

    def has_items(self, n_items: int) -> bool:
        return self.following.shape == self.near.shape == (n_items, n_items)

    def _moved(self, sources: np.ndarray) -> Self:
        return type(self)(
            moved_weights(self.following, sources), moved_weights(self.near, sources)
        )
