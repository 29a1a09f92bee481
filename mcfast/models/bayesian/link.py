"""The logarithmic scale on which skewed amounts are fitted, and the way back to the
data's units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mcfast._parameters import Number, Positive
from mcfast.data.sparse import SparseRows

# Of the sizes of the values: below it, the scale is close to linear.
_KNEE_QUANTILE = 0.02
# A value counts towards the smearing up to this many times its prediction or a usual
# value, so that none decides it.
_LARGEST_RATIO = 20.0
# The largest scores are the least certain, and the exponential magnifies their errors.
# On customers' spend, any cut from 0.0001 to 0.001 did about as well, and with none the
# RMSE could be twice the mean's.
_FARTHEST_QUANTILE = 0.0005
_POWERS = np.linspace(0.2, 1, 17)
_LARGEST_EXPONENT = 300.0


@dataclass
class LogLink:
    """asinh(value / knee): the logarithm for large values, which also takes zero and
    negative ones.
    """

    knee: Positive
    lowest: Number  # the range of the predictions
    highest: Number
    # From a typical value t, in knees, to the mean: smearing * t ** power. The long
    # tail puts the mean above a typical value (Duan, 1983), and the more so for small
    # ones.
    smearing: Positive = 1.0
    power: Positive = 1.0

    @classmethod
    def suiting(cls, sample: np.ndarray) -> LogLink:
        sizes = np.abs(sample[sample != 0]).astype(np.float64)
        knee = float(np.quantile(sizes, _KNEE_QUANTILE)) / 2 if len(sizes) else 1.0
        return cls(
            knee,
            *np.quantile(
                sample.astype(np.float64), [_FARTHEST_QUANTILE, 1 - _FARTHEST_QUANTILE]
            ).tolist(),
        )

    def forward(self, entries: SparseRows) -> SparseRows:
        return entries.with_values(
            np.arcsinh(entries.values.astype(np.float64) / self.knee)
        )

    def mean(self, scores: np.ndarray) -> np.ndarray:
        """It keeps the order of the scores."""
        typical = np.sinh(scores.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        return (
            self.knee * self.smearing * np.sign(typical) * np.abs(typical) ** self.power
        ).clip(self.lowest, self.highest)

    def deviation(self, scores: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Of a value around `mean`, if on this scale it is Gaussian with these means
        and deviations.
        """
        scores, growth = (
            scores.clip(-_LARGEST_EXPONENT / 2, _LARGEST_EXPONENT / 2),
            np.exp(deviations.clip(0, 10) ** 2),
        )
        first, second = (
            np.sinh(scores) * np.sqrt(growth),
            (np.cosh(2 * scores) * growth**2 - 1) / 2,
        )
        return self.knee * np.sqrt(
            np.maximum(second - first**2, 0)
            + (first - self.mean(scores) / self.knee) ** 2
        )

    def smeared(self, scores: np.ndarray, values: np.ndarray) -> LogLink:
        """With the smearing and power of a Poisson regression of held-out values' sizes
        on these predictions'.
        """
        typical, sizes = (
            np.abs(self.mean(scores)) / self.knee + 1e-12,
            np.abs(values) / self.knee,
        )
        if not sizes.any():
            return self
        sizes = np.minimum(
            sizes, _LARGEST_RATIO * np.maximum(typical, np.median(sizes[sizes > 0]))
        )
        totals = np.array([np.sum(typical**power) for power in _POWERS])
        best = np.argmax(
            _POWERS * (sizes @ np.log(typical)) - sizes.sum() * np.log(totals)
        )
        return replace(
            self, smearing=float(sizes.sum() / totals[best]), power=float(_POWERS[best])
        )
