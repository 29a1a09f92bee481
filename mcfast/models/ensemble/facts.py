"""What an ensemble knows of each item, whoever the user."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from mcfast._parameters import number
from mcfast.data.sparse import SparseRows
from mcfast.models.ensemble.parts import Part
from mcfast.models.ensemble.taste import Taste

# An item's mean gain is shrunk as if it had so many more average ratings.
_PRIOR_RATINGS = 5


@dataclass(frozen=True, eq=False)
class ItemFacts:
    counts: Annotated[np.ndarray, "index: items"]
    # What orders the list of a user with no history.
    popularity: Annotated[np.ndarray, "items"]
    # Signals for the rankers: first the general ones, then each part's.
    traits: Annotated[np.ndarray, "*, items"]
    # Counts are scaled to this total, which the rankers knew.
    n_pairs: Annotated[int, number(1, integer=True)]

    @classmethod
    def of(
        cls, gains: SparseRows, of_ratings: bool, parts: Sequence[Part], n_pairs: int
    ) -> ItemFacts:
        """The general traits are the item's count, in two forms; how long its users'
        histories are; its mean gain.
        """
        counts, lengths = (
            gains.column_counts,
            np.maximum(gains.counts, 1).astype(np.float64),
        )
        scaled, log_lengths = counts * (n_pairs / len(gains)), np.log(lengths)
        log_lengths -= np.average(log_lengths, weights=gains.counts)
        traits = [
            np.log1p(scaled) / 2,
            4 / np.sqrt(1 + scaled),
            gains.column_sums(None, log_lengths) / (counts + 1),
        ]
        if of_ratings:
            traits.append(
                2
                * (gains.column_sums(gains.values) - counts)
                / (counts + _PRIOR_RATINGS)
            )
        traits += [
            trait for part in parts for trait in part.traits(np.maximum(counts, 1.0))
        ]
        # Somebody new is more like the users with short histories, so those count for
        # more.
        popularity = gains.column_sums(
            Taste.counts(gains).values if of_ratings else None, lengths**-0.5
        )
        return cls(
            counts, popularity.astype(np.float32), np.array(traits, np.float32), n_pairs
        )

    @cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable").astype(np.int32)

    def with_more(self, n: int) -> ItemFacts:
        """With `n` more items that nobody has, which are like the rarest one."""
        traits = np.hstack(
            [self.traits, self.traits[:, np.full(n, self.counts.argmin())]]
        )
        return ItemFacts(
            np.pad(self.counts, (0, n)),
            np.pad(self.popularity, (0, n)),
            traits,
            self.n_pairs,
        )
