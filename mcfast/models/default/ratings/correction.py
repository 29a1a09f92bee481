"""`Correction`: a quadratic function of a pair's features, added to its prediction."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcfast._parameters import Positive, number
from mcfast.models.bayesian.scorer import BayesianScorer
from mcfast.models.default.ratings.features import N_FEATURES, PairFeatures, RatedItems
from mcfast.scoring.scorer import Users

# Their features stay in a cache.
_PAIRS_A_BLOCK = 50_000


@dataclass(frozen=True, eq=False)
class Correction:
    """It is z' Q z in standard deviations, where z is 1 and the mapped features."""

    items: RatedItems
    # Each feature's range in training. It is held to that, and mapped to -1 .. 1.
    ranges: Annotated[np.ndarray, "2, *"]
    quadratic: Annotated[np.ndarray, "*, *"]  # Q
    # Training saw too few shorter histories to correct their predictions.
    shortest_history: Annotated[int, number(0, integer=True)]
    # The held-out RMSE with the correction over that without it.
    error_ratio: Positive

    def of_pairs(
        self,
        model: BayesianScorer,
        users: Users,
        rows: np.ndarray,
        items: np.ndarray,
        predictions: np.ndarray,
        n_jobs: int | None,
    ) -> np.ndarray:
        """What to add to the model's predictions. `rows` ascend, and are of `users`."""
        features = PairFeatures(model, self.items, users, n_jobs)
        corrections = np.empty(len(rows))
        for start in range(0, len(rows), _PAIRS_A_BLOCK):
            block = slice(start, start + _PAIRS_A_BLOCK)
            values = features.of_pairs(rows[block], items[block], predictions[block])
            terms = mapped(values, self.ranges)
            corrections[block] = np.einsum("ij,ij->j", terms, self.quadratic @ terms)
        # The errors that it learned from tell nothing of an item that is new.
        is_covered = self.items.are_rated(items)
        is_covered &= features.histories.counts[rows] >= self.shortest_history
        return self.items.scale.deviation * corrections * is_covered

    def is_consistent(self) -> bool:
        n_items = self.items.summaries.shape[1]
        return (
            self.ranges.shape == (2, N_FEATURES)
            and self.quadratic.shape == (1 + N_FEATURES, 1 + N_FEATURES)
            and self.items.neighbours.shape == (n_items, n_items)
            and self.items.neighbours.values.dtype == np.float32
        )


def mapped(features: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """A row of ones, and then each row of features with its range mapped to -1 .. 1."""
    lowest, highest = ranges[:, :, None]
    terms = np.ones((1 + len(features), features.shape[1]))
    terms[1:] = features.clip(lowest, highest) - (lowest + highest) / 2
    terms[1:] *= 2 / np.maximum(highest - lowest, 1e-3)
    return terms
