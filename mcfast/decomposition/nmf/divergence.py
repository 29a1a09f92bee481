"""NMF for the Kullback-Leibler divergence, by multiplicative updates.

The cells are taken for Poisson counts with means W H'. The updates are the steps of EM,
whose pass over the positive cells is that of pLSA. Factors are padded rows throughout.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mcfast._kernels.padding import padded
from mcfast.data.sparse import SparseRows
from mcfast.decomposition.nmf.momentum import Momentum, Pair, Progress, rounding_floor
from mcfast.linalg.products import multiply
from mcfast.models.plsa.aspects import Pass
from mcfast.solvers.loop import Sweep

# It keeps a component with no exposure from dividing by zero.
_TINY = 1e-20
# No factor falls below this share of its component's mean, so that it can grow again.
_LEAST_SHARE = 1e-5
# The steps that give a row its scores. Their number is fixed, so that these depend on
# that row alone.
_SCORING_STEPS = 100


class Poisson:
    """`positive` has the cells above zero. `observed` has all, if there are gaps."""

    def __init__(
        self,
        positive: SparseRows,
        observed: SparseRows | None,
        rank: int,
        l1: float,
        n_jobs: int | None,
    ) -> None:
        self.positive = positive
        self.rank = rank
        self.l1 = l1
        self.n_jobs = n_jobs
        self.by_row = None
        if observed is not None:
            ones = np.ones(len(observed), positive.values.dtype)
            self.by_row = observed.with_values(ones)

    def sweeps(self, start: Pair) -> Iterator[Sweep[Pair]]:
        left, right = map(padded, start)
        by_column = self.by_row and self.by_row.transposed(self.n_jobs)
        step = self._pass(for_columns=True)
        values = self.positive.values.astype(np.float64)
        # The divergence is sum x log(x / mean) - x + mean.
        constant = float(values @ np.log(values) - values.sum())
        progress = Progress(rounding_floor(values.sum(), left.dtype))
        momentum = Momentum()
        last = left.copy(), right.copy()
        while True:
            exposures = self._exposures(self.by_row, right)
            sum_of_means = float(np.sum(left * exposures, dtype=np.float64))
            penalty = self.l1 and self.l1 * float(left.sum() + right.sum())
            typical = left.mean(axis=0)
            # The pass overwrites `left` with each row's expected counts.
            likelihood = step.run(left, right)
            loss = constant + sum_of_means + penalty - likelihood
            self._divide(left, exposures, typical, right)
            typical = right.mean(axis=0)
            right *= step.item_sums()
            self._divide(right, self._exposures(by_column, left), typical, left)
            has_fallen = progress.has_fallen(loss)
            yield progress.record((left, right), loss)
            momentum.adapt(has_fallen)
            for side, old in zip((left, right), last, strict=True):
                _extrapolate(side, old, momentum.value * has_fallen)
                np.maximum(side, _LEAST_SHARE * side.mean(axis=0), out=side)

    def scores(self, right: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """The rows' factors for these of the columns. They start at `typical` ones."""
        left = padded(np.tile(typical, (self.positive.n_rows, 1)), right.dtype)
        typical = left[0].copy()
        exposures = self._exposures(self.by_row, right)
        step = self._pass(for_columns=False)
        for _ in range(_SCORING_STEPS):
            step.run(left, right)
            self._divide(left, exposures, typical, right)
        return left

    def _pass(self, for_columns: bool) -> Pass:
        return Pass(
            self.positive,
            self.rank,
            gaussian=False,
            for_items=for_columns,
            n_jobs=self.n_jobs,
        )

    def _exposures(self, observed: SparseRows | None, other: np.ndarray) -> np.ndarray:
        """For each row, the sum of the other side's factors at its observed cells."""
        if observed is None:
            return other.sum(axis=0, dtype=np.float64).astype(other.dtype)
        return multiply(observed, other, self.n_jobs)

    def _divide(
        self,
        counts: np.ndarray,
        exposures: np.ndarray,
        typical: np.ndarray,
        other: np.ndarray,
    ) -> None:
        """Turn each row's expected counts of the components into its factors, in place.

        With gaps, a row may have hardly any exposure to a component. So each gets one
        more cell, which is average and shows `typical` factors, as far as it has gaps.
        """
        if self.by_row is not None:
            whole = self._exposures(None, other)
            extra = np.maximum(whole - exposures, 0) / len(other)
            counts += extra * typical
            exposures = exposures + extra
        counts /= exposures + (self.l1 + _TINY)


def _extrapolate(new: np.ndarray, old: np.ndarray, momentum: float) -> None:
    """Copy `new` to `old`, and move it further along the last step.

    No value loses over half, since a multiplicative update could not leave zero.
    """
    step = np.subtract(new, old)
    old[:] = new
    step *= momentum
    new += np.maximum(step, -0.5 * new, out=step)
