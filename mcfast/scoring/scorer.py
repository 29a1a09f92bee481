"""`Scorer`: the mathematics of a fitted model. Ids, filters, frames and files are
handled around it, once for all.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.errors import NoRatingsError
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.saved import Saved

SIDES = ("user", "item")
# (item positions, scores), with a row for each user and the best first. Position -1 is
# an empty place.
Lists = tuple[np.ndarray, np.ndarray]
_BLOCK_SCORES = 1 << 21  # held at a time: 16 MB, which stays in a last-level cache


@dataclass(frozen=True, eq=False)
class Users:
    """A batch of users to score: ones that the model knows, or new ones who come with
    their histories.
    """

    positions: np.ndarray  # int32; -1 for a user whom the model has not met
    # The training ratings, if they were kept, or the new users' histories.
    entries: SparseRows | None
    rows: np.ndarray  # each user's row of `entries`, or -1
    n_items: int
    are_new: bool = False
    # The rows of `entries` with every event, where a pair may repeat.
    events: SparseRows | None = None
    # Where one type of event is predicted, the rows of `entries` with only that type.
    of_target: SparseRows | None = None

    @classmethod
    def new(
        cls,
        histories: SparseRows,
        events: SparseRows | None = None,
        of_target: SparseRows | None = None,
    ) -> Users:
        rows = np.arange(histories.n_rows, dtype=np.int32)
        return cls(
            np.full_like(rows, -1),
            histories,
            rows,
            histories.n_columns,
            are_new=True,
            events=events,
            of_target=of_target,
        )

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, some: np.ndarray | slice) -> Users:
        if isinstance(some, slice) and some.indices(len(self)) == (0, len(self), 1):
            return self  # with what is cached
        return replace(self, positions=self.positions[some], rows=self.rows[some])

    @property
    def seen(self) -> SparseRows | None:
        """The `entries` that lists leave out."""
        return self.entries if self.of_target is None else self.of_target

    def all_items(self) -> np.ndarray:
        """Every item's position, in a row for each user."""
        items = np.arange(self.n_items, dtype=np.int32)
        return np.broadcast_to(items, (len(self), self.n_items))

    @property
    def has_histories(self) -> bool:
        """False for known users whose ratings were not kept."""
        return self.entries is not None or not (self.rows >= 0).any()

    @cached_property
    def folded(self) -> dict[Scorer, Any]:
        """What each scorer has made of new users' histories, so that one call folds
        them in once.
        """
        return {}

    @cached_property
    def histories(self) -> SparseRows:
        """What each user has rated, in the data's units. An unknown user's row is
        empty.
        """
        if (entries := self.entries) is not None:
            if len(self) != 1 or self.rows[0] < 0:
                return entries.take_rows(self.rows)
            # One list is much quicker with views.
            start, end = entries.indptr[self.rows[0] : self.rows[0] + 2]
            views = {
                name: array[start:end] for name, array in entries.per_entry().items()
            }
            return SparseRows(
                np.array([0, end - start], np.int64),
                n_columns=entries.n_columns,
                **views,
            )
        if not self.has_histories:
            raise NoRatingsError("it needs to score the users that it knows")
        return SparseRows(
            np.zeros(len(self) + 1, np.int64),
            np.empty(0, np.int32),
            np.empty(0),
            self.n_items,
        )


class Filter(NamedTuple):
    """What a list must leave out: each user's row of `seen`, and the items that the
    mask `allowed` does not mark.
    """

    seen: SparseRows | None
    rows: np.ndarray  # each user's row of `seen`, or -1
    allowed: np.ndarray | None = None

    def take(self, some: np.ndarray | slice) -> Filter:
        return self._replace(rows=self.rows[some])


@dataclass(frozen=True, eq=False)
class Update:
    """Ratings that are being added. New ids are sorted in among the old, so known ones
    may move.
    """

    before: Ratings
    after: Ratings
    added: SparseRows  # at the positions of `after`
    # For "user" and "item": each id's old position, or -1 for a new one.
    sources: dict[str, np.ndarray]


@dataclass(eq=False)
class Scorer(Saved):
    """A subclass is a dataclass that implements `score_items`.

    The other ways of scoring have defaults, which it may improve on. protocols.py has
    what else it may offer. Its fields whose names end in an underscore are the model's
    attributes.
    """

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        """A new array of every item's unclipped score, with a row for each user."""
        raise NotImplementedError

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        """The float64 score of each known user for the item at the same place. Item -1
        is unknown, and scores 0.
        """
        scores, known = np.zeros(len(items)), np.flatnonzero(items >= 0)
        order = known[np.argsort(users.positions[known], kind="stable")]
        starts = np.unique(users.positions[order], return_index=True)[1]
        for _, places in row_groups(np.append(starts, len(order))):
            pairs = order[places]
            scores[pairs] = self.score_chosen(
                users.take(pairs[:, 0]), items[pairs], n_jobs
            )
        return scores

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """The float64 scores of each user's row of `items`. Any finite number may stand
        for item -1.
        """
        scores = np.empty(items.shape)
        for block in blocks(len(users), users.n_items):
            scores[block] = np.take_along_axis(
                self.score_items(users.take(block), n_jobs), items[block], 1
            )
        return scores

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        """Each user's `n` best items, with float64 scores. `n` is at most the number of
        items.
        """
        check_list_size(len(users), n)
        items, scores = np.empty((len(users), n), np.int32), np.empty((len(users), n))
        for block in blocks(len(users), users.n_items):
            items[block], scores[block] = largest(
                self.score_items(users.take(block), n_jobs), n, skip.take(block)
            )
        return items, scores

    @property
    def uses_time(self) -> bool:
        return False

    @property
    def attribute_sources(self) -> tuple[Any, ...]:
        """Where the model's attributes are looked up, in order. A scorer that wraps
        another may add that.
        """
        return (self,)

    def is_finite(self) -> bool:
        return True


def blocks(n_users: int, scores_a_user: int) -> list[slice]:
    """Runs of users whose scores can be held at once."""
    step = 1 + _BLOCK_SCORES // scores_a_user
    return [slice(start, start + step) for start in range(0, n_users, step)]


def row_groups(indptr: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (rows, the places of their entries as a matrix), in which a short row
    repeats its last entry.

    Rows of about equal length go together, so that little is padding. Empty ones are
    left out.
    """
    counts = np.diff(indptr)
    sizes = np.ceil(np.log2(np.maximum(counts, 0.5)))
    for size in np.unique(sizes[counts > 0]):
        rows = np.flatnonzero(sizes == size)
        yield (
            rows,
            indptr[rows, None]
            + np.minimum(np.arange(counts[rows].max()), counts[rows, None] - 1),
        )


def largest(scores: np.ndarray, n: int, skip: Filter) -> Lists:
    """The `n` best of each row that pass the filter. It overwrites `scores`."""
    if skip.allowed is not None:
        scores[:, ~skip.allowed] = -np.inf
    if skip.seen is not None:
        seen = skip.seen.take_rows(skip.rows)
        scores[seen.rows(), seen.indices] = -np.inf
    best = np.sort(np.argpartition(scores, -n, axis=1)[:, -n:], axis=1)
    best = np.take_along_axis(
        best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1
    )
    kept = np.take_along_axis(scores, best, 1)
    return np.where(kept > -np.inf, best, -1), kept
