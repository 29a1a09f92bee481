"""The likelihood: all that inference knows of the entries and their noise, wherever the
entries are kept.

Inference only ever conditions on Gaussian working values. Another kind of noise, or a
term such as time, is a likelihood that revises those values between sweeps.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from mcfast._kernels import sums, threads
from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import SparseRows
from mcfast.linalg.operators import Operator, SparsePlusLowRank
from mcfast.models.bayesian.posterior import Posterior
from mcfast.models.bayesian.tails import are_heavy_tailed, working_values
from mcfast.models.bayesian.trends import residuals_of
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.biases import Biases, BiasSystem
from mcfast.solvers.problem import Problem

LEAST_NOISE = 1e-6
# By this sweep the outliers are known, and entries at the limit would only keep the fit
# from ending.
_LAST_REVISION = 30
# A row's noise precision has a Gamma prior of mean 1, worth this many ratings.
_NOISE_PRIOR_RATINGS = {"user": 80.0, "item": 150.0}


@blockwise(per_row=("own",))
def _shifted_and_scaled(
    entries: SparseRows,
    own: np.ndarray,
    other: np.ndarray,
    as_ones: bool,
    n_jobs: int | None,
) -> SparseRows:
    values, out = (
        entries.values[:0] if as_ones else entries.values,
        np.empty_like(entries.values),
    )
    sums.shift_and_scale(
        entries.indptr,
        entries.indices,
        values,
        own,
        other,
        out,
        threads(n_jobs, 2 * len(out)),
    )
    return entries.with_values(out)


class Likelihood:
    """Gaussian noise, with a level for each user and each item, and heavy tails where
    the values call for them.
    """

    noise: float  # the variance of an entry of weight 1

    def __init__(
        self,
        problem: Problem,
        observed: SparseRows | None = None,
        sample: SparseRows | None = None,
    ) -> None:
        """If `problem` has its wild values clipped, `observed` has them in full.
        Otherwise the tails stay Gaussian, unless the residuals of a `sample` of the
        entries prove heavy.
        """
        self.problem, self.dtype, self.sample = problem, problem.dtype, sample
        self.observed, self.has_heavy_tails = (
            observed or problem.by_user,
            observed is not None,
        )
        # The working values.
        self.entries = {"user": problem.by_user, "item": problem.by_item}
        self.counts = {side: entries.counts for side, entries in self.entries.items()}
        self.weights = {"user": problem.user_weights, "item": problem.item_weights}
        self.mean_weight = float(problem.user_weights.sum() / len(problem.by_user))

    def start(self, biased: bool) -> Biases | None:
        """Guess the noise, and return the biases to start from."""
        biases = BiasSystem(self.problem).estimate("auto") if biased else None
        self.noise = self.mean_weight * (
            max(0.8 * biases.noise, LEAST_NOISE) if biases else 1
        )
        return biases

    @property
    def typical_noise(self) -> float:
        """The noise variance of an entry of average weight."""
        return self.noise / self.mean_weight

    def scaled(
        self,
        by_user: np.ndarray,
        by_item: np.ndarray,
        biases: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Operator:
        """The entries less these biases, or with none a 1 for each entry, times a scale
        for each user and each item.
        """
        shifts, n_jobs = biases or (0 * by_user, 0 * by_item), self.problem.n_jobs
        users, items = (
            np.stack(pair, 1, dtype=np.float64)
            for pair in zip(shifts, (by_user, by_item), strict=True)
        )
        return SparsePlusLowRank(
            _shifted_and_scaled(
                self.entries["user"], users, items, biases is None, n_jobs
            ),
            _shifted_and_scaled(
                self.entries["item"], items, users, biases is None, n_jobs
            ),
            n_jobs=n_jobs,
        )

    def column_totals(
        self, side: str, row_weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each row of the other side, its entries' total weight and weighted sum,
        with these weights on `side`.
        """
        entries, n_jobs = self.entries[side], self.problem.n_jobs
        totals = entries.column_sums(entries.weights, row_weights, n_jobs)
        return totals, entries.column_sums(
            entries.weighted_values(), row_weights, n_jobs
        )

    def condition(
        self,
        side: str,
        own: Posterior,
        other: Posterior,
        prior_precisions: np.ndarray,
        **step: Any,
    ) -> np.ndarray:
        """`Posterior.update` for all rows of a side. Returns their expected squared
        errors.
        """
        errors = own.update(
            self.entries[side],
            other,
            prior_precisions,
            self.noise,
            self.problem.n_jobs,
            **step,
        )
        return errors + self._offset_variance() * self.counts[side]

    def learn_noise(self, side: str, own: Posterior, errors: np.ndarray) -> None:
        self.noise = max(
            errors @ own.precisions / len(self.observed), LEAST_NOISE * self.mean_weight
        )
        own.precisions[:] = noise_precisions(
            side, self.counts[side], errors, self.noise
        )

    def revise(self, sweep: int, means: LowRank) -> None:
        """Renew the working values after a sweep."""
        if sweep >= _LAST_REVISION:
            return
        if self.sample is not None and not self.has_heavy_tails and sweep > 1:
            scores = means.score(
                self.sample.rows(), self.sample.indices, self.problem.n_jobs
            )
            self.has_heavy_tails = are_heavy_tailed(self.sample.values - scores)
        if self.has_heavy_tails:
            fitted = self.entries["user"].values - self._left_by(means)
            self._work_on(
                working_values(self.observed, fitted, self.noise, by_columns=True)
            )

    def _left_by(self, means: LowRank) -> np.ndarray:
        return residuals_of(
            self.entries["user"],
            means.users,
            means.items,
            means.offset,
            self.problem.n_jobs,
        )

    def _work_on(self, values: np.ndarray) -> None:
        by_user = self.observed.with_values(values)
        self.entries = {
            "user": by_user,
            "item": by_user.transposed(self.problem.n_jobs),
        }

    def _offset_variance(self) -> float:
        """The variance of whatever has been taken from each entry, which adds to its
        expected squared error.
        """
        return 0.0


def noise_precisions(
    side: str, counts: np.ndarray, errors: np.ndarray, noise: float
) -> np.ndarray:
    """Each row's multiple of the noise's precision, from its number of entries and
    their squared errors.
    """
    strength = _NOISE_PRIOR_RATINGS[side]
    return (strength + counts) / (strength + errors / noise)
