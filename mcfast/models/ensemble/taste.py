"""What a rating says about taste, on any scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mcfast._parameters import Flag, Number, Positive
from mcfast.data.sparse import SparseRows

# On five stars, these put the neutral rating at about two. Chosen on validation shares
# of three sets of film ratings.
_NEUTRAL_DEVIATIONS, _NEUTRAL_SHARE = 1.4, 0.65
_LIKING_SLOPE, _LIKING_POWER = 2.2, 0.5
_SAMPLE = 100_000


@dataclass(frozen=True)
class Taste:
    mean: Number
    deviation: Positive
    # How many deviations below the mean a rating says nothing for its kind, and nothing
    # against.
    neutral: Positive
    # Whether those are on the scale of the logarithm, as for skewed amounts.
    logarithmic: Flag

    @classmethod
    def of(cls, ratings: SparseRows, logarithmic: bool) -> Taste:
        """The neutral rating is above the lowest, which so counts against its kind. No
        outlier has a say.
        """
        sample = (
            ratings.select(ratings.draw(_SAMPLE / len(ratings), 0))
            if len(ratings) > _SAMPLE
            else ratings
        )
        values = (
            cls(0, 1, 1, logarithmic)
            ._on_scale(sample.gathered().values)
            .astype(np.float64)
        )
        lowest, highest = (
            np.quantile(values, 0.01, method="higher"),
            np.quantile(values, 0.99, method="lower"),
        )
        if not lowest < highest:
            return cls(
                float(highest),
                abs(float(highest)) / 4 or 1.0,
                _NEUTRAL_DEVIATIONS,
                logarithmic,
            )
        shares = (values.clip(lowest, highest) - lowest) / (highest - lowest)
        neutral = min(
            _NEUTRAL_DEVIATIONS, float(_NEUTRAL_SHARE * shares.mean() / shares.std())
        )
        mean, deviation = (
            lowest + (highest - lowest) * shares.mean(),
            (highest - lowest) * shares.std(),
        )
        return cls(float(mean), float(deviation), neutral, logarithmic)

    def gains(self, ratings: SparseRows) -> SparseRows:
        """1 for an average rating and 0 for a neutral one, within -1 and 3. A rating of
        weight 0 gains nothing.
        """
        unit = self.neutral * self.deviation
        plain = replace(
            ratings, values=self._on_scale(ratings.values), weights=None, times=None
        )
        gains = np.maximum(
            np.minimum(
                plain.standardized(self.mean - unit, unit, np.float32).values, 3
            ),
            -1,
        )
        return plain.with_values(
            gains if ratings.weights is None else gains * (ratings.weights > 0)
        )

    @staticmethod
    def counts(gains: SparseRows) -> SparseRows:
        """What the models of counts learn from: the more for a higher rating, and zero
        for a poor one.
        """
        return gains.with_values(np.square(np.maximum(gains.values, 0)))

    def hits(self, gains: np.ndarray) -> np.ndarray:
        """From 0 to 1, how far a held-out rating is one that a list should
        have found.
        """
        return np.clip(0.5 + 1.2 * self.neutral * (gains - 1), 0, 1)

    def log_liking(self, predictions: np.ndarray) -> np.ndarray:
        """What a predicted rating adds to a logit: a share of the log chance that the
        user likes the item.
        """
        standard = np.maximum(
            (self._on_scale(predictions) - self.mean) / self.deviation, -4
        )
        return -_LIKING_POWER * np.log1p(np.exp(-_LIKING_SLOPE * standard))

    def _on_scale(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(values, 1e-30)) if self.logarithmic else values
