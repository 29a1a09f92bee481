"""What time adds to a rating, by `periods` and `trends`: how a fit learns it, and how a
prediction uses it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mcfast._kernels import timeline
from mcfast.data.sparse import CHUNK, SparseRows
from mcfast.models.bayesian.likelihood import Likelihood
from mcfast.models.bayesian.periods import PeriodEffects, Periods, periods_to_learn
from mcfast.models.bayesian.trends import Trend, as_regression, fit_trend, lateness_of
from mcfast.scoring.factors import Factors, take_rows
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.problem import Problem

_LEARNING_SWEEPS = (1, 2, 4, 6, 9, 13)
_TYPICAL_PENALTY = 10.0


class TimedLikelihood(Likelihood):
    """The entries less the periods' effects, which are learned between sweeps from what
    the factors leave.
    """

    def __init__(
        self, times: np.ndarray, problem: Problem, *tails: SparseRows | None
    ) -> None:
        super().__init__(problem, *tails)
        self.times = times
        self.periods: list[Periods] = []
        # Each row's sum.
        self.explained = {
            side: np.zeros(len(counts)) for side, counts in self.counts.items()
        }

    def _offset_variance(self) -> float:
        return sum(periods.posterior_variance for periods in self.periods)

    def revise(self, sweep: int, means: LowRank) -> None:
        # Not before, since the start needs much memory too.
        if sweep == _LEARNING_SWEEPS[0]:
            self.periods = periods_to_learn(
                self.entries["user"], self.times, self.problem.n_jobs
            )
        if sweep in _LEARNING_SWEEPS and self.periods:
            self._learn_periods(means)
        super().revise(sweep, means)

    def _learn_periods(self, means: LowRank) -> None:
        self._keep_only_user_order()
        left, n_jobs = (
            self.entries["user"].with_values(self._left_by(means)),
            self.problem.n_jobs,
        )
        step = left.values + 0
        for periods in reversed(self.periods):
            periods.learn(left, self.noise)
        step -= left.values
        del left
        self.explained["user"] += self.observed.row_sums(step, n_jobs=n_jobs)
        self.explained["item"] += self.observed.column_sums(step, n_jobs=n_jobs)
        self.observed = self.observed.with_values(self.observed.values - step)
        working = (
            self.entries["user"].values - step
            if self.has_heavy_tails
            else self.observed.values
        )
        del step
        self._work_on(working)

    def _keep_only_user_order(self) -> None:
        """Free the other copies of the entries."""
        self.problem.release()
        del self.entries["item"]

    def typical_effects(self) -> dict[str, np.ndarray]:
        """The average effect on each user's and each item's ratings, for predictions
        that come with no time.
        """
        by_user = self.explained["user"] / self.counts["user"].clip(1)
        by_item = self.explained["item"] - self.observed.column_sums(
            None, by_user, self.problem.n_jobs
        )
        return {
            "user": by_user,
            "item": by_item / (self.counts["item"] + _TYPICAL_PENALTY),
        }

    def finish_periods(self) -> list[PeriodEffects]:
        """What a model keeps of the periods. The rest, which is most of a fit's memory,
        is let go.
        """
        self._keep_only_user_order()
        saved: list[PeriodEffects] = []
        while self.periods:
            saved.insert(0, self.periods.pop().saved())
        return saved

    def trends(
        self, state: LowRank, factors: Mapping[str, Factors], rank: int, seed: int
    ) -> dict[str, Trend]:
        """Fit each side's trend to what is left: users' biases and factors, and items'
        biases.
        """
        left = replace(
            self.entries["user"], values=self._left_by(state), times=self.times
        )
        n_jobs = self.problem.n_jobs
        user = fit_trend(*as_regression(left), factors["item"], rank, seed, n_jobs)
        left = left.transposed(n_jobs)
        regression = as_regression(left)
        del left
        return {
            "user": user,
            "item": fit_trend(*regression, factors["user"], 0, seed, n_jobs),
        }


def time_effects(
    terms: list[PeriodEffects],
    state: LowRank,
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """What each pair's time adds to its timeless score, and the variance of that, in
    standard deviations.
    """
    effects, variances = np.empty(len(times)), np.empty(len(times))
    for start in range(0, len(times), CHUNK):
        part = slice(start, start + CHUNK)
        effects[part], variances[part] = _time_effects(
            terms, state, users[part], items[part], times[part]
        )
    return effects, variances


def _time_effects(
    terms: list[PeriodEffects],
    state: LowRank,
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    sides = {"user": (state.users, users), "item": (state.items, items)}

    def field(side: str, name: str) -> np.ndarray:
        rows, positions = sides[side]
        return take_rows(getattr(rows, name), positions)

    effects, variances = np.zeros(len(times)), np.zeros(len(times))
    for side in sides:
        slopes = field(side, "slopes")
        rates = slopes[:, 0]
        if slopes.shape[1] > 1:
            rates = rates + np.einsum(
                "ij,ij->i", slopes[:, 1:], state.items.factors[items]
            ) * (items >= 0)
        lateness = lateness_of(
            field(side, "spans"), np.arange(len(times), dtype=np.int32), times
        )
        effects += rates * lateness - field(side, "typical")
    for term in terms:
        serials = (
            np.ones(len(times), np.int32)
            if term.owner == "all"
            else field(term.owner, "serial")
        )
        keys = timeline.period_keys(
            serials, times, term.lasts_until, term.width, term.first_period
        )
        places = np.searchsorted(term.keys, keys).clip(max=len(term.keys) - 1)
        found = (term.keys[places] == keys) & (keys >= 0)
        effects += np.where(found, term.effects[places], 0)
        variances += np.where(found, term.posterior_variance, term.variance)
    timeless = np.isnan(times)
    return np.where(timeless, 0, effects), np.where(
        timeless, sum(term.variance for term in terms), variances
    )
