"""`Source`: what the pipeline asks of each model in it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import by_pair, with_repeats_in_order
from mcfast.models.default.batch import Batch, Evidence
from mcfast.models.default.feedback import Feedback
from mcfast.scoring.saved import Saved
from mcfast.scoring.scorer import Filter, Update

_GROWTH = 1.02


def has_grown(before: int, after: int) -> bool:
    """Whether a size has passed the next of a series of marks, which are 2% apart.

    A costly source is learned again only then.
    """
    step = math.log(_GROWTH)
    return math.log(after) // step > math.log(before) // step


@dataclass(frozen=True, eq=False)
class Log:
    """The data that a source learns from, in each form that one may need."""

    entries: SparseRows  # one for each pair, in the data's units
    all_events: SparseRows  # the same, with a pair as often as it was logged
    feedback: Feedback
    half_life: float | None  # of an item's popularity
    n_jobs: int | None
    # In a fit, the bits of the event types that get features of their own.
    types: tuple[int, ...] = ()
    # What one source has worked out and another needs too. `replace` empties it.
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def gains(self) -> SparseRows:
        return self.feedback.gains(self.entries)

    @cached_property
    def counts(self) -> SparseRows:
        return self.feedback.counts(self.entries)

    @cached_property
    def events(self) -> SparseRows:
        return with_repeats_in_order(self.feedback.occurred(self.all_events))

    @cached_property
    def latest(self) -> SparseRows:
        """One of the `events` for each pair, at its latest time."""
        return by_pair(self.events)


@dataclass(eq=False)
class Source(Saved):
    """A model that gives features of candidates, and may propose candidates too.

    A feature grows with the user's interest in the item. It is zero or less where the
    source sees none.
    """

    name: ClassVar[str]  # in `Ensemble.weights_`
    # Each feature's weight until a ranker is learned. They are rounded from linear fits
    # to validation shares.
    prior_weights: ClassVar[tuple[float, ...]]
    # The same for the features that it has without a history.
    prior_weights_without_history: ClassVar[tuple[float, ...]] = ()
    # The feature that is negative for items like those that the user rated poorly.
    signed_feature: ClassVar[int | None] = None
    n_candidates: ClassVar[int] = 0
    proposes_seen: ClassVar[bool] = False
    uses_time: ClassVar[bool] = False

    @classmethod
    def learn(cls, log: Log) -> Self:
        """Fit the source. By default there is nothing to learn."""
        return cls()

    def weights(self, evidence: Evidence) -> tuple[float, ...]:
        """The prior weights of the features that it has for this evidence, if any."""
        return self.prior_weights if evidence else self.prior_weights_without_history

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        """Each user's `n` best items by this source, if it has `n_candidates`."""
        raise NotImplementedError

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        """A new float32 array of (features, users, items), with zeros for item -1."""
        raise NotImplementedError

    def item_features(self, n_users: np.ndarray) -> list[np.ndarray]:
        """Features of the items alone, which tell the ranker whose scores run high.

        `n_users` is at least 1 for each item.
        """
        return []

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        """For one user, what each of the `gains` adds to the item's main feature."""
        return np.zeros(len(batch.gains))

    def updated(self, update: Update, log: Log) -> Self:
        """The source after an update of the `counts`, which has led to this log."""
        return self

    def with_more(self, side: str, n: int) -> Self:
        """A copy with `n` more users or items at the end, who have no history."""
        return self

    # The rest are as in `Shareable`.

    def without_ratings(self) -> Self:
        return self

    def without_users(self) -> Self:
        return self

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        return self
