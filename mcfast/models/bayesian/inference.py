"""Variational inference for `BayesianMF`, on values divided by their standard
deviation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from mcfast._kernels.padding import padded
from mcfast.linalg import dense
from mcfast.linalg.svd import randomized_svd
from mcfast.models.bayesian.likelihood import Likelihood
from mcfast.models.bayesian.pattern import PatternFeatures, pattern_sums
from mcfast.models.bayesian.posterior import Posterior
from mcfast.models.bayesian.prior import Prior
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import SIDES
from mcfast.solvers.loop import Sweep

_OVERSHOOT = 0.6
# Conjugate gradients take over from this many multiply-adds a half sweep, if the noise
# is this share of the variance.
_CG_WORK, _CG_NOISE = 3e8, 0.25
# entries, on average: the Gram matrices are then close to diagonal, and one step is
# enough.
_LONG_ROWS = 500
_PROBE_PAIRS = 4096
_PATTERN_VECTORS = {16: 48, 32: 96}  # by size
# Sizes (the rank plus one for the bias) are powers of two, which fill the kernels'
# padded rows.
_RATINGS_A_ROW_FOR_32, _LARGEST_SIZE = 45, 256
# The rank doubles if after this many sweeps even the weakest factors are this well
# determined by the data.
_GROWTH_SWEEP, _GROWTH_CERTAINTY = 4, 0.8


class Inference:
    """Alternates between the sides: a half sweep, then that side's noise levels and its
    prior.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        side_features: dict[str, tuple[np.ndarray, np.ndarray]],
        rank: int | None,
        biases: bool,
        seed: int,
    ) -> None:
        """`side_features` has a (matrix, each column's group) for the sides that have
        any. No `rank` means choose.
        """
        self.likelihood, self.biases, self.seed, self.may_grow = (
            likelihood,
            biases,
            seed,
            rank is None,
        )
        counts = likelihood.counts
        self.n_rated = {side: int(np.count_nonzero(counts[side])) for side in SIDES}
        self.n_entries = int(counts["user"].sum())
        usual_size = (
            32
            if self.n_entries > _RATINGS_A_ROW_FOR_32 * sum(self.n_rated.values())
            else 16
        )
        self.size = (
            min(usual_size, min(self.n_rated.values()) + 1)
            if rank is None
            else rank + 1
        )

        singular_values, sides = pattern_sums(
            likelihood, _PATTERN_VECTORS[usual_size], seed
        )
        self.patterns, self.bases, self.features = {}, {}, {}
        for side, (sums, self.bases[side]) in sides.items():
            self.patterns[side], features = PatternFeatures.learn(
                counts[side], sums, singular_values
            )
            groups = np.full(features.shape[1], -1)
            if side in side_features:
                features = np.hstack(
                    [features, side_features[side][0]], dtype=likelihood.dtype
                )
                groups = np.concatenate([groups, side_features[side][1]])
            self.features[side] = padded(features), groups
        self._start()

    def _start(self) -> None:
        """Item factors start as the leading singular vectors of what the
        biases leave.
        """
        likelihood, dtype, counts = (
            self.likelihood,
            self.likelihood.dtype,
            self.likelihood.counts,
        )
        self.posteriors = {
            side: Posterior.blank(len(counts[side]), self.size, dtype) for side in SIDES
        }
        self.priors = {
            side: Prior(
                *self.features[side], self.size, self.biases, likelihood.problem.n_jobs
            )
            for side in SIDES
        }
        users, items = self.posteriors.values()
        if biases := likelihood.start(self.biases):
            users.biases[:], items.biases[:] = biases.users, biases.items
        by_user, by_item = (
            (counts[side] + 10.0).astype(dtype) ** -0.5 for side in SIDES
        )
        residuals = likelihood.scaled(by_user, by_item, (users.biases, items.biases))
        svd = randomized_svd(
            residuals, self.size - 1, seed=self.seed, n_jobs=likelihood.problem.n_jobs
        )
        factors = svd.right * by_item[:, None] * svd.values
        spread = math.sqrt(np.mean(factors**2, dtype=np.float64)) or 1.0
        found = factors.shape[1]
        items.means[:, 1 : 1 + found] = factors * (
            np.sqrt(self.priors["item"].profile[:found]) / spread
        )

    def sweeps(self) -> Iterator[Sweep[LowRank]]:
        rng = np.random.default_rng(self.seed)
        probe = [
            rng.choice(len(counts), _PROBE_PAIRS, p=counts / counts.sum()).astype(
                np.int32
            )
            for counts in self.likelihood.counts.values()
        ]
        before, age = np.zeros(_PROBE_PAIRS), 0
        for number in itertools.count():
            if self.may_grow and age == _GROWTH_SWEEP and self._needs_more_factors():
                self.size, age = min(2 * self.size, min(self.n_rated.values()) + 1), 0
                self._start()
            strengths = self.factor_strengths() if age else None
            for side, other in (SIDES, SIDES[::-1]):
                self._half_sweep(
                    side, self.posteriors[other], _OVERSHOOT * (age > 1), strengths
                )
            age, state = age + 1, self.means()
            self.likelihood.revise(number, state)
            after = state.score(probe[0], probe[1], n_jobs=1)
            noise = self.likelihood.typical_noise
            change, before = math.sqrt(np.mean((after - before) ** 2) / noise), after
            yield Sweep(
                state,
                change,
                {"noise": math.sqrt(noise), "rank": self.size - 1},
                age > _GROWTH_SWEEP,
            )

    def _half_sweep(
        self,
        side: str,
        other: Posterior,
        overshoot: float,
        strengths: np.ndarray | None,
    ) -> None:
        own, prior = self.posteriors[side], self.priors[side]
        step = {"overshoot": overshoot, "cg_steps": self._cg_steps(side)}
        self.likelihood.learn_noise(
            side,
            own,
            self.likelihood.condition(side, own, other, 1 / prior.variances, **step),
        )
        prior.learn(own, strengths)

    def _cg_steps(self, side: str) -> int:
        """Or 0 for exact posteriors.

        A row's system is too ill-conditioned for a few steps if there is little noise,
        or if a factor carries the mean.
        """
        is_conditioned = self.biases and self.likelihood.typical_noise >= _CG_NOISE
        if (
            self.n_entries * self.size**2 < _CG_WORK
            or self.size < 32
            or not is_conditioned
        ):
            return 0
        return 1 if self.n_entries > _LONG_ROWS * self.n_rated[side] else 2

    def settle(self) -> None:
        """End with an exact half sweep for each side, so that no over-relaxed or
        approximate step stays.
        """
        for side, other in (SIDES[::-1], SIDES):
            precisions = 1 / self.priors[side].variances
            self.likelihood.condition(
                side, self.posteriors[side], self.posteriors[other], precisions
            )
            self.posteriors[side].biases *= self.biases

    def means(self) -> LowRank:
        """A view of the posterior means. The offset takes away the product of the two
        constant columns.
        """
        return LowRank(
            self.posteriors["user"].as_means(),
            self.posteriors["item"].as_means(),
            offset=-1.0,
        )

    def _shares(self, side: str) -> np.ndarray:
        return (self.likelihood.counts[side] / self.n_entries).astype(
            self.likelihood.dtype
        )

    def _mean_squares(self) -> np.ndarray:
        """For each side, the average over entries of each factor's squared mean."""
        n_jobs = self.likelihood.problem.n_jobs
        grams = (
            dense.gram(own.means, self.size, n_jobs, self._shares(side))
            for side, own in self.posteriors.items()
        )
        return np.array([gram.diagonal()[1:] for gram in grams])

    def factor_strengths(self) -> np.ndarray:
        """The variance that each factor adds to the predictions, over the noise's."""
        return np.prod(self._mean_squares(), axis=0) / self.likelihood.typical_noise

    def _needs_more_factors(self) -> bool:
        if self.size >= min(_LARGEST_SIZE, min(self.n_rated.values()) + 1):
            return False
        squares = self._mean_squares()
        variances = np.array(
            [
                self._shares(side) @ self.posteriors[side].variances[:, 1 : self.size]
                for side in SIDES
            ]
        )
        return bool(
            np.prod(squares / (squares + variances), axis=0).min() > _GROWTH_CERTAINTY
        )
