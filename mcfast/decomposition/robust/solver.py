"""A low-rank fit under Cauchy's loss, whose rank and scale are found on the way.

Each sweep weighs the cells by 1 / (1 + (error / (c scale))^2) and refits both sides by
weighted ridge regressions. The scale follows the median error. So on exact data it
falls to zero, and the gross errors lose all their weight. Once a rank stalls, it grows
by the directions in which the clipped errors are larger than noise could be.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mcfast.data.sparse import SparseRows
from mcfast.decomposition.selection import lowest_sufficient
from mcfast.linalg.operators import Pattern, Scaled
from mcfast.linalg.products import residuals
from mcfast.linalg.svd import randomized_svd
from mcfast.linalg.tall import SVD, product_svd
from mcfast.solvers.loop import Sweep
from mcfast.solvers.ridge import ridge_regressions

# This c gives 95% of the efficiency of least squares, where the noise is normal.
_WIDTH = 2.385
# The least scale, for columns whose own spread is about 1.
LEAST_SCALE = 1e-7
# A rank stalls when the scale falls by less than this share in a sweep.
_STALL = 0.1
# Directions are sought again once the scale has fallen by this share.
_LEAST_FALL = 0.025
# At a given rank, the penalty takes about this share of a component at the most.
_MOST_SHRINKAGE = 0.1
# A new direction must pass the largest singular value of noise by this factor.
_MARGIN = 1.1
_LEAST_TRIED = 12  # directions at a time
# With more parameters for each cell, errors could no longer be told from the fit.
_MOST_PARAMETERS = 0.45
_SAMPLE = 20_000  # errors, from which the scale is taken
_COLUMN_SAMPLE = 100
_HELD_OUT_SHARE = 0.07
_MOST_HELD_OUT = 10_000


def cauchy_weights(errors: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    weights = errors / (_WIDTH * scales)
    np.square(weights, out=weights)
    weights += 1
    return np.reciprocal(weights, out=weights)


class RobustSolver:
    """`low_rank` is the fit so far, and `errors` its residuals at the entries."""

    def __init__(
        self, entries: SparseRows, rank: int | None, seed: int, n_jobs: int | None
    ) -> None:
        self.entries = entries
        self.pattern = Pattern(entries, n_jobs)
        self.fixed_rank = rank
        self.n_jobs = n_jobs
        self.rng = np.random.default_rng(seed)
        n_entries = len(entries)
        self.sample = (
            self.rng.integers(n_entries, size=_SAMPLE)
            if n_entries > _SAMPLE
            else slice(None)
        )
        # How much noisier each column is than the usual one: always at least 1.
        self.ratios = np.ones(entries.n_columns)
        # While the rank is sought, these entries have no weight.
        n_held = 0 if rank else min(int(_HELD_OUT_SHARE * n_entries), _MOST_HELD_OUT)
        self.held_out = self.rng.choice(n_entries, n_held, replace=False, shuffle=False)
        self._move_to(SVD.zero(entries.shape, entries.values.dtype))

    @property
    def column_scales(self) -> np.ndarray:
        return self.scale * self.ratios

    def sweeps(self) -> Iterator[Sweep[RobustSolver]]:
        """A sweep's change is how far the fit moved, in scales."""
        stalled_at = math.inf  # the scale at which more directions were last sought
        is_stalled = not self.low_rank.rank
        while True:
            before = self.low_rank
            last_scale = self.scale
            if is_stalled and self.scale < (1 - _LEAST_FALL) * stalled_at:
                stalled_at = self.scale
                self._measure_columns()
                self._grow()
            has_grown = self.low_rank.rank > before.rank
            self._refit()
            is_stalled = self.scale > (1 - _STALL) * last_scale
            moved = (
                self.low_rank.distance(*before.factors()) if before.rank else math.inf
            )
            change = moved / math.sqrt(math.prod(self.entries.shape)) / self.scale
            metrics = {"scale": self.scale, "rank": self.low_rank.rank}
            yield Sweep(self, change, metrics, may_stop=not has_grown)

    def settle_rank(self) -> None:
        """Keep the fewest components that predict the held-out cells as well as any.

        Further sweeps then use all the cells, at that rank.
        """
        places = self.held_out
        rows = self.entries.indptr.searchsorted(places, "right") - 1
        columns = self.entries.indices[places]
        left, right = self.low_rank.factors()
        predictions = np.cumsum(left[rows] * right[columns], axis=1).T
        errors = self.entries.values[places] - predictions
        losses = -np.log(cauchy_weights(errors, self.column_scales[columns]))
        self.fixed_rank = self.low_rank.rank
        if len(places) > 1:
            self.fixed_rank = lowest_sufficient(dict(enumerate(losses, 1)))
        self.held_out = places[:0]
        self._move_to(self.low_rank.leading(self.fixed_rank))

    def penalties(self) -> np.ndarray:
        """On each factor: the noise's variance over the factor's own."""
        root_of_size = math.sqrt(math.prod(self.entries.shape))
        values = np.maximum(self.low_rank.values, 1e-100)
        penalties = self.scale**2 * root_of_size / values
        if self.fixed_rank is None:
            return penalties
        # Those would drive a weak component to zero, and so lower the rank.
        density = len(self.entries) / root_of_size**2
        return np.minimum(penalties, _MOST_SHRINKAGE * density * values)

    def _parameters_per_cell(self, rank: Any) -> Any:
        """The number of parameters at a rank, or at many, for each observed cell."""
        return rank * (sum(self.entries.shape) - rank) / len(self.entries)

    def _move_to(self, low_rank: SVD) -> None:
        self.low_rank = low_rank
        self.errors = self.entries.values
        if low_rank.rank:
            self.errors = residuals(self.entries, *low_rank.factors(), self.n_jobs)[0]
        # The fit could match the share `used` of the cells exactly. So the scale comes
        # from the median of the other cells' errors.
        used = min(self._parameters_per_cell(low_rank.rank), _MOST_PARAMETERS)
        share = (1 + used) / 2
        columns = self.entries.indices[self.sample]
        sizes = np.abs(self.errors[self.sample]) / self.ratios[columns]
        normal_size = ndtri((1 + share) / 2) * math.sqrt(1 - used)
        self.scale = max(float(np.quantile(sizes, share)) / normal_size, LEAST_SCALE)

    def column_noises(self) -> np.ndarray:
        """Each column's standard deviation of noise, from its own errors alone."""
        columns, medians, _ = self._median_errors()
        used = min(self._parameters_per_cell(self.low_rank.rank), _MOST_PARAMETERS)
        noises = self.column_scales
        noises[columns] = medians / (ndtri(0.75) * math.sqrt(1 - used))
        return noises

    def _median_errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The columns of a sample of rows, with their median errors and their sizes."""
        entries = self.entries.with_values(np.abs(self.errors))
        step = 1 + len(entries) // (_COLUMN_SAMPLE * entries.n_columns)
        entries = entries.take_rows(np.arange(0, entries.n_rows, step))
        medians = pd.Series(entries.values).groupby(entries.indices).median()
        columns = medians.index.to_numpy()
        return columns, medians.to_numpy(), entries.column_counts[columns]

    def _measure_columns(self) -> None:
        """Set `ratios` from the median errors, less what chance could add to them."""
        columns, medians, counts = self._median_errors()
        sure_medians = medians / (1 + 3 / np.sqrt(counts))
        self.ratios[columns] = np.maximum(sure_medians / (ndtri(0.75) * self.scale), 1)

    def _grow(self) -> None:
        """Add the clipped errors' leading directions that noise cannot explain."""
        entries = self.entries
        rank = self.low_rank.rank
        room = (self.fixed_rank or min(entries.shape)) - rank
        if not room:
            return
        limits = self.column_scales[entries.indices]
        clipped = np.clip(self.errors, -limits, limits)
        # Rows and columns are evened out, or the vectors would cling to the heaviest.
        squares = clipped**2 + (1e-3 * LEAST_SCALE) ** 2
        column_scales = (entries.column_sums(squares) + 1e-100) ** -0.5
        row_scales = (entries.row_sums(squares, column_scales**2) + 1e-100) ** -0.5
        operator = self.pattern.operator(clipped)
        n_tried = room if self.fixed_rank else min(max(_LEAST_TRIED, rank), room)
        found = randomized_svd(
            Scaled(operator, row_scales, column_scales), n_tried, seed=self.rng
        )
        # With independent signs, the largest singular value is about the longest row's
        # norm, here 1, plus the longest column's.
        column_squares = entries.column_sums(squares, row_scales**2) * column_scales**2
        edge = 1 + math.sqrt(column_squares.max())
        # The errors are confined to the directions that the fit leaves.
        edge /= math.sqrt(1 - min(self._parameters_per_cell(rank), _MOST_PARAMETERS))
        ranks = rank + 1 + np.arange(n_tried)
        is_real = (found.values > _MARGIN * edge) & (
            self._parameters_per_cell(ranks) <= _MOST_PARAMETERS
        )
        n_new = n_tried if self.fixed_rank else int(is_real.sum())
        if not rank:
            n_new = max(n_new, 1)
        if not n_new:
            return
        found = found.leading(n_new)
        density = len(entries) / math.prod(entries.shape)
        left = (
            found.left
            * found.values
            / density
            * ((entries.counts > 0) / row_scales)[:, None]
        )
        right = found.right * ((entries.column_counts > 0) / column_scales)[:, None]
        old_left, old_right = self.low_rank.factors()
        self.low_rank = product_svd(
            np.hstack([old_left, left]), np.hstack([old_right, right])
        )

    def _refit(self) -> None:
        entries = self.entries
        ratios = self.ratios[entries.indices] if self.ratios.max() > 1 else 1.0
        weights = cauchy_weights(self.errors, self.scale * ratios)
        weights /= ratios**2
        weights[self.held_out] = 0
        by_row = replace(entries, weights=weights)
        by_column = replace(
            self.pattern.by_column, weights=self.pattern.transpose(weights).values
        )
        penalties = self.penalties()
        left = ridge_regressions(
            by_row, self.low_rank.factors()[1], penalties, self.n_jobs
        )
        right = ridge_regressions(by_column, left, penalties, self.n_jobs)
        low_rank = product_svd(left, right)
        if self.fixed_rank is None:
            # A component that has shrunk far below the noise was none.
            is_kept = low_rank.values > self.scale * math.sqrt(max(entries.shape)) / 2
            low_rank = low_rank.leading(max(int(is_kept.sum()), 1))
        self._move_to(low_rank)
