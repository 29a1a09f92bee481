"""What the pipeline knows of each item, whoever the user."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from mcfast._parameters import number
from mcfast.models.default.feedback import as_counts
from mcfast.models.default.sources.base import Log, Source
from mcfast.models.default.sources.trend import Trend

# An item's rate of targets is shrunk as if it had so many more usual users.
_PRIOR_USERS = 5


@dataclass(frozen=True, eq=False)
class ItemStatistics:
    n_users: Annotated[np.ndarray, "index: items"]
    # What orders the list of a user with no history.
    popularity: Annotated[np.ndarray, "items"]
    # Inputs of the rankers: first the general ones, and then each source's.
    features: Annotated[np.ndarray, "*, items"]
    # The size of the data that the rankers learned from. Counts are scaled to it.
    n_pairs: Annotated[int, number(1, integer=True)]

    @classmethod
    def of(cls, log: Log, sources: Sequence[Source], n_pairs: int) -> ItemStatistics:
        gains = log.gains
        n_users = gains.column_counts
        scaled = n_users * (n_pairs / len(gains))
        lengths = np.maximum(gains.counts, 1).astype(np.float64)
        log_lengths = np.log(lengths)
        log_lengths -= np.average(log_lengths, weights=gains.counts)
        features = [
            np.log1p(scaled) / 2,
            4 / np.sqrt(1 + scaled),
            # How long the histories of the item's users are.
            gains.column_sums(None, log_lengths) / (n_users + 1),
            *log.feedback.item_features(gains),
        ]
        for source in sources:
            features += source.item_features(np.maximum(n_users, 1.0))

        # A newcomer is more like the users with short histories, so those count more.
        popularity = gains.column_sums(as_counts(gains).values, lengths**-0.5)
        if log.feedback.target_bits:
            # The share of the item's users who reach the target, shrunk to the usual.
            targets = log.feedback.of_target(gains)
            prior = _PRIOR_USERS * (len(targets) + 1) / len(gains)
            popularity *= (targets.column_counts + prior) / (n_users + _PRIOR_USERS)
        if log.half_life is not None:
            trends = [source for source in sources if isinstance(source, Trend)]
            recent = (trends[0] if trends else Trend.learn(log)).recent.sum(axis=0)
            popularity *= recent / np.maximum(n_users, 1)
        return cls(
            n_users,
            popularity.astype(np.float32),
            np.array(features, np.float32),
            n_pairs,
        )

    @cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable").astype(np.int32)

    def with_more(self, n: int) -> ItemStatistics:
        """With `n` more items that nobody has. Their features are the rarest item's."""
        rarest = np.full(n, self.n_users.argmin())
        return replace(
            self,
            n_users=np.pad(self.n_users, (0, n)),
            popularity=np.pad(self.popularity, (0, n)),
            features=np.hstack([self.features, self.features[:, rarest]]),
        )

    def restricted(self, items: np.ndarray) -> ItemStatistics:
        return replace(
            self,
            n_users=self.n_users[items],
            popularity=self.popularity[items],
            features=self.features[:, items],
        )
