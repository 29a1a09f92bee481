"""`BoxLowRank`'s second step: from a low-rank X to the best Y in the box, which is X
plus two sparse parts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mcfast._kernels import bounds, threads
from mcfast.linalg.dense import combine
from mcfast.linalg.operators import Operator, Pattern, SparsePlusLowRank, Sum
from mcfast.linalg.products import residuals
from mcfast.linalg.violations import Box
from mcfast.models.spectral.box_bounds import narrowed

_BLOCK = 1 << 12  # entries whose costs are added up together


@dataclass(frozen=True, eq=False)
class Projected:
    """Y, and the X that it came from."""

    pattern: Pattern
    left: np.ndarray  # X's factors
    right: np.ndarray
    moves: np.ndarray  # Y - X on the entries
    clips: SparsePlusLowRank  # Y - X in the other cells, where it is not zero
    value: float  # of the objective
    squares: float  # |P(X - A)|^2

    def operator(self) -> Operator:
        return Sum(self.pattern.operator(self.moves, self.left, self.right), self.clips)

    def beyond(self, before: Projected, momentum: float) -> Operator:
        """Y + momentum * (Y - the Y before)."""
        moves = combine(
            1 + momentum, self.moves, -momentum, before.moves, self.pattern.n_jobs
        ).values
        left = np.hstack([(1 + momentum) * self.left, -momentum * before.left])
        carried = self.pattern.operator(
            moves, left, np.hstack([self.right, before.right])
        )
        return Sum(
            carried, Sum(self.clips.times(1 + momentum), before.clips.times(-momentum))
        )


class Projection:
    def __init__(self, pattern: Pattern, box: Box, delta: float | None) -> None:
        self.pattern, self.box, entries = pattern, box, pattern.entries
        low, high = box.at(entries)
        if delta is not None:
            low, high = narrowed(low, high, entries.values, delta)
        self.least, self.most = entries.values - high, entries.values - low  # of A - Y

    def __call__(self, left: np.ndarray, right: np.ndarray, reg: float) -> Projected:
        entries, n_jobs = self.pattern.entries, self.pattern.n_jobs
        moves, squares = residuals(replace(entries, weights=None), left, right, n_jobs)
        costs = np.empty(-(-len(entries) // _BLOCK))
        bounds.draw(
            moves,
            entries.weights,
            reg,
            self.least,
            self.most,
            costs,
            threads(n_jobs, 4 * len(entries)),
        )
        outside = self.box.violations(left, right, entries, n_jobs=n_jobs)
        clips = np.clip(outside.values, *self.box.at(outside)) - outside.values
        value = float(costs.sum() + np.einsum("i,i", clips, clips, dtype=np.float64))
        return Projected(
            self.pattern,
            left,
            right,
            moves,
            SparsePlusLowRank.of(outside.with_values(clips), n_jobs=n_jobs),
            value,
            squares,
        )
