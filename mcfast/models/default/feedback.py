"""What an entry says about its user's taste: a click, or a rating on any scale."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from mcfast._parameters import Flag, Number, Positive, number
from mcfast.data.event_types import of_types
from mcfast.data.sparse import SparseRows
from mcfast.scoring.counts import as_pattern
from mcfast.scoring.saved import Saved

# On five stars, these put the neutral rating at about two. They and the liking curve
# were chosen on validation shares of three sets of film ratings.
_NEUTRAL_DEVIATIONS = 1.4
_NEUTRAL_SHARE = 0.65
_LIKING_SLOPE = 2.2
_LIKING_POWER = 0.5
# An item's mean gain is shrunk as if it had so many more average ratings.
_PRIOR_RATINGS = 5
_SAMPLE = 100_000


@dataclass(eq=False)
class Feedback(Saved):
    """Turns entries in the data's units into what the sources work on."""

    # The event types to predict, or 0 for any. See data/event_types.py.
    target_bits: Annotated[int, number(0, 2**32 - 1, integer=True)] = field(
        default=0, kw_only=True
    )

    def occurred(self, events: SparseRows) -> SparseRows:
        """The events in which the user met the item."""
        raise NotImplementedError

    def gains(self, entries: SparseRows) -> SparseRows:
        """How much each item that `occurred` counts for its kind, or against it."""
        raise NotImplementedError

    def counts(self, entries: SparseRows) -> SparseRows:
        """The entries as a model of counts is to see them."""
        raise NotImplementedError

    def relevance(self, entries: SparseRows) -> SparseRows:
        """The held-out entries that a list should find, each valued up to 1.

        They keep their times.
        """
        raise NotImplementedError

    def of_target(self, entries: SparseRows) -> SparseRows:
        """The entries, or events, of the type that lists predict."""
        return of_types(entries, self.target_bits)

    def item_features(self, gains: SparseRows) -> list[np.ndarray]:
        """What the values tell the ranker about each item."""
        return []


@dataclass(eq=False)
class ImplicitFeedback(Feedback, saved_as="implicit-feedback"):
    """Clicks, plays or purchases. Each item that a user has counts 1."""

    def occurred(self, events: SparseRows) -> SparseRows:
        keep = events.weighted_values() > 0
        return events if keep.all() else events.select(keep)

    def gains(self, entries: SparseRows) -> SparseRows:
        return as_pattern(entries)

    def counts(self, entries: SparseRows) -> SparseRows:
        return entries

    def relevance(self, entries: SparseRows) -> SparseRows:
        entries = self.of_target(self.occurred(entries))
        return replace(as_pattern(entries), times=entries.times)


@dataclass(eq=False)
class ExplicitFeedback(Feedback, saved_as="explicit-feedback"):
    """Ratings. An average one counts 1, a neutral one 0, and a poorer one against."""

    mean: Number
    deviation: Positive
    neutral: Positive  # how many deviations below the mean the neutral rating lies
    logarithmic: Flag  # whether the above are of logarithms, as for skewed amounts

    @classmethod
    def of(cls, ratings: SparseRows, logarithmic: bool) -> ExplicitFeedback:
        """Find the scale, from all but the highest and the lowest 1% of the ratings."""
        if len(ratings) > _SAMPLE:
            ratings = ratings.select(ratings.draw(_SAMPLE / len(ratings), 0))
        values = _on_scale(ratings.gathered().values, logarithmic).astype(np.float64)
        lowest = float(np.quantile(values, 0.01, method="higher"))
        highest = float(np.quantile(values, 0.99, method="lower"))
        if not lowest < highest:
            deviation = abs(highest) / 4 or 1.0
            return cls(highest, deviation, _NEUTRAL_DEVIATIONS, logarithmic)
        span = highest - lowest
        shares = (values.clip(lowest, highest) - lowest) / span
        mean = float(shares.mean())
        deviation = float(shares.std())
        # The neutral rating lies above the lowest, so that the lowest counts against.
        neutral = min(_NEUTRAL_DEVIATIONS, _NEUTRAL_SHARE * mean / deviation)
        return cls(lowest + span * mean, span * deviation, neutral, logarithmic)

    def occurred(self, events: SparseRows) -> SparseRows:
        if events.weights is None or events.weights.all():
            return events
        return events.select(events.weights > 0)

    def gains(self, entries: SparseRows) -> SparseRows:
        """(rating - neutral rating) / (mean - neutral rating), within -1 and 3."""
        entries = self.occurred(entries)
        values = _on_scale(entries.values, self.logarithmic)
        plain = replace(entries, values=values, weights=None, times=None)
        unit = self.neutral * self.deviation
        gains = plain.standardized(self.mean - unit, unit, np.float32).values
        return plain.with_values(np.maximum(np.minimum(gains, 3), -1))

    def counts(self, entries: SparseRows) -> SparseRows:
        return as_counts(self.gains(entries))

    def relevance(self, entries: SparseRows) -> SparseRows:
        """A half for an average rating, and 1 for one that is 0.4 deviations higher."""
        gains = replace(self.gains(entries), times=self.occurred(entries).times)
        relevance = np.clip(0.5 + 1.2 * self.neutral * (gains.values - 1), 0, 1)
        return gains.with_values(relevance).select(relevance > 0)

    def item_features(self, gains: SparseRows) -> list[np.ndarray]:
        """How far each item's mean gain lies above the average rating's."""
        counts = gains.column_counts
        excess = gains.column_sums(gains.values) - counts
        return [2 * excess / (counts + _PRIOR_RATINGS)]

    def log_liking(self, predictions: np.ndarray) -> np.ndarray:
        """A share of the log chance that the user likes items with these predictions.

        The chance is a logistic function of the standardised prediction.
        """
        scores = (_on_scale(predictions, self.logarithmic) - self.mean) / self.deviation
        return -_LIKING_POWER * np.log1p(
            np.exp(-_LIKING_SLOPE * np.maximum(scores, -4))
        )


def as_counts(gains: SparseRows) -> SparseRows:
    """The square of each positive gain, and zero for the others."""
    return gains.with_values(np.square(np.maximum(gains.values, 0)))


def _on_scale(values: np.ndarray, logarithmic: bool) -> np.ndarray:
    return np.log(np.maximum(values, 1e-30)) if logarithmic else values
