"""`Batch`: the users who are being served, as the sources see them."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import visits_ago
from mcfast.models.default.embeddings import Embeddings
from mcfast.models.default.feedback import Feedback
from mcfast.scoring.scorer import Filter, Users

# How much of a visit's weight is left one visit later. The ranker gets features at each
# of these rates, and so learns how fast a history fades.
FADES = (0.0, 0.5, 0.85)
_LEAST_WEIGHT = 0.01


class Evidence(IntEnum):
    """How much is known about a batch. Each level has its own ranker."""

    FACTORS = 0  # only the users' factors, since the model lacks its ratings
    HISTORY = 1
    ALL_USERS = 2  # the histories of all the other users too


@dataclass(frozen=True, eq=False)
class Batch:
    """Some users, with what several sources need of them. It is worked out once."""

    users: Users
    feedback: Feedback
    embeddings: Embeddings
    n_jobs: int | None
    # The training entries of all users, and each of these users' row there.
    all_users: tuple[SparseRows, np.ndarray] | None = None
    # What each source has worked out for itself.
    cache: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def evidence(self) -> Evidence:
        if not self.users.has_histories:
            return Evidence.FACTORS
        return Evidence.HISTORY if self.all_users is None else Evidence.ALL_USERS

    @cached_property
    def rows(self) -> np.ndarray:
        return np.arange(len(self), dtype=np.int32)

    @cached_property
    def gains(self) -> SparseRows:
        """How much each item of each history counts, for its kind or against it."""
        return self.feedback.gains(self.users.histories)

    @cached_property
    def as_counts(self) -> Users:
        """The users for a model of counts, which folds in those who are new."""
        if not self.users.are_new:
            return self.users
        return Users.new(self.feedback.counts(self.users.histories))

    @cached_property
    def owned(self) -> SparseRows:
        """The `gains` that lists leave out. With a target, they are of its type."""
        return self.feedback.of_target(self.gains)

    @cached_property
    def unseen(self) -> Filter:
        """It passes the items of which the user has no event at all."""
        return Filter(self.gains if self.evidence else None, self.rows)

    @cached_property
    def user_factors(self) -> np.ndarray:
        return self.embeddings.model.user_vectors(self.as_counts, self.n_jobs)[0]

    @cached_property
    def has_dislikes(self) -> np.ndarray | None:
        """The mask of the users with a poor rating, or None if there are none."""
        if not self.evidence or self.gains.values.min(initial=0) == 0:
            return None
        return self._has_any(self.gains.values < 0)

    @cached_property
    def cold(self) -> np.ndarray:
        """The rows of the users who are not known to like anything."""
        if not self.evidence:
            return np.flatnonzero(self.users.positions < 0)
        return np.flatnonzero(~self._has_any(self.gains.values > 0))

    @cached_property
    def events(self) -> SparseRows:
        """The histories with their times, and with a pair as often as it occurred."""
        users = self.users
        if users.events is None:
            return self.feedback.occurred(users.histories)
        return self.feedback.occurred(users.events.take_rows(users.rows))

    @cached_property
    def visits_ago(self) -> np.ndarray:
        """For each of the `gains`, how many visits its user has made since."""
        return visits_ago(self.feedback.occurred(self.users.histories))

    @cached_property
    def faded(self) -> list[SparseRows]:
        """The `gains` at each of the `FADES`."""
        ago = self.visits_ago.astype(np.float32)
        histories = []
        for fade in FADES:
            weights = np.float32(fade) ** ago
            weighted = self.gains.with_values(self.gains.values * weights)
            histories.append(weighted.select(weights > _LEAST_WEIGHT))
        return histories

    def _has_any(self, marked: np.ndarray) -> np.ndarray:
        """Whether each user has one of the marked `gains`."""
        n_before = np.flatnonzero(marked).searchsorted(self.gains.indptr)
        return n_before[1:] > n_before[:-1]
