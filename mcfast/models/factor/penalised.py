"""What ALS and SGD share: the model mu + b_u + b_i + x_u . y_i, its starting point and
the choice of its penalty.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Amount, Positive, draw_seed
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.biases import Biases, BiasSystem
from mcfast.solvers.loop import Fit, Sweep
from mcfast.solvers.problem import Problem
from mcfast.solvers.ridge import RidgeScorer
from mcfast.solvers.schedule import FallingPenalty

_PROHIBITIVE = 100.0  # a penalty per rating so large that all factors are zero
_MOST_HELD_OUT = 100_000
# From here on, under 4% of the entries are held out, and it is enough to add them for
# one last sweep. With a tenth held out, that cost 0.1 to 0.3% in RMSE against a second
# run.
LARGE = 25 * _MOST_HELD_OUT


@dataclass
class Start:
    """All that a run of sweeps begins with, in the problem's units."""

    state: LowRank
    # Of users and of items; None without biases.
    bias_penalties: tuple[float, float] | None
    # Each sweep's penalty, and whether the fit may stop there.
    penalties: Iterator[tuple[float, bool]]
    seed: int
    # Whether the penalty falls, so that no sweep needs to solve for its own closely.
    is_falling: bool = False
    # The sweeps that led to `state`, in a fit that now goes on with its held-out
    # entries added.
    n_done: int = 0


@dataclass(eq=False, kw_only=True)
class PenalisedScorer(RidgeScorer):
    reg_: Amount
    unit_: Positive  # the standard deviation by which the values were divided

    def penalties(self, entries: SparseRows) -> np.ndarray | float:
        return self.reg_ * self.unit_ * entries.row_sums(entries.weights, n_jobs=1)


class PenalisedFactors(Model):
    """With `reg="auto"` the penalty falls from sweep to sweep, so that stopping early
    also chooses the penalty.
    """

    compared_up_to = math.inf
    _schedule: ClassVar[FallingPenalty]
    _start_deviation: ClassVar[float]  # of the random starting factors' rows
    # The same under a falling penalty, whose first values shrink them.
    _path_deviation: ClassVar[float]
    # The sweeps with no held-out gain after which validation ends.
    _patience: ClassVar[int]
    rank: int
    reg: float | str
    biases: bool
    bias_reg: float | str
    validation_fraction: float
    dtype: DTypeLike
    random_state: Any

    def _solve_by(
        self,
        sweeps: Callable[[Problem, Start], Iterator[Sweep[LowRank]]],
        ratings: Ratings,
    ) -> tuple[Fit[LowRank], dict[str, Any]]:
        """Return the fit, and the fields of a `PenalisedScorer`. Each sweep's metrics
        must hold its `reg`.
        """
        problem = Problem.standardized(
            ratings.by_user, self.biases, self.dtype, self.n_jobs
        )
        seed = draw_seed(self.random_state)
        warm = self._warm_start(ratings)
        estimates: dict[bool, Biases] = {}  # by whether they are of all entries

        def biases_of(part: Problem) -> Biases | None:
            if self.biases and (part is problem) not in estimates:
                estimates[part is problem] = BiasSystem(part).estimate(self.bias_reg)
            return estimates.get(part is problem)

        def bias_penalties() -> tuple[float, float] | None:
            latest = estimates.get(True) or estimates.get(False)
            return (
                None if latest is None else (latest.user_penalty, latest.item_penalty)
            )

        def solver(part: Problem, validated: bool) -> Iterator[Sweep]:
            return sweeps(
                part, self._start(part, biases_of(part), seed, validated, warm)
            )

        def resume(whole: Problem, best: Fit[LowRank]) -> Iterator[Sweep]:
            # It is the next sweep.
            reg = best.history[-1]["reg"] * (
                self._schedule.decay if self.reg == "auto" else 1
            )
            penalties = iter([(reg, True)])
            return sweeps(
                whole,
                Start(
                    best.state,
                    bias_penalties(),
                    penalties,
                    seed,
                    n_done=len(best.history),
                ),
            )

        def biases_alone(part: Problem) -> Sweep:
            """The answer under a penalty too large for any factor. On very sparse data,
            it is the one to beat.
            """
            state = self._zero_factors(part, biases_of(part))
            return Sweep(state, 0.0, {"reg": _PROHIBITIVE * self._penalty_unit(part)})

        # Warm factors have seen the entries that would be held out.
        share = (
            min(self.validation_fraction, _MOST_HELD_OUT / len(problem.source))
            if warm is None
            else 0
        )
        rival = biases_alone if self.biases and self.reg == "auto" else None
        is_large = len(problem.source) >= LARGE
        # Many held-out entries give a smooth curve.
        patience = self._patience // 2 if is_large else self._patience
        fit = self._loop().stop_early(
            solver,
            problem,
            share,
            seed,
            patience,
            rival=rival,
            resume=resume if is_large else None,
        )
        if not self.biases:
            fit.state.use_average_for_unknown(
                problem.user_weights, problem.item_weights
            )
        fit.state.rescale(problem.unit, problem.offset)
        return fit, {
            "reg_": fit.history[-1]["reg"],
            "bias_reg_": bias_penalties(),
            "unit_": problem.unit,
        }

    def _warm_start(self, ratings: Ratings) -> LowRank | None:
        """Start afresh if the last fit's item factors are all zero, since its penalty
        would keep them at zero.
        """
        warm = super()._warm_start(ratings)
        return warm if warm is not None and warm.items.factors.any() else None

    def _zero_factors(self, problem: Problem, biases: Biases | None) -> LowRank:
        state = LowRank.zeros(problem.shape, self.rank, problem.dtype)
        if biases:
            state.users.biases[:], state.items.biases[:] = biases.users, biases.items
        return state

    def _start(
        self,
        problem: Problem,
        biases: Biases | None,
        seed: int,
        validated: bool,
        warm: LowRank | None,
    ) -> Start:
        state, noise, bias_penalties = self._zero_factors(problem, biases), 1.0, None
        if biases:
            noise, bias_penalties = (
                biases.noise,
                (biases.user_penalty, biases.item_penalty),
            )
        side = self._random_side(problem) if warm is None else "item"
        weights = problem.user_weights if side == "user" else problem.item_weights
        random = np.random.default_rng(seed).standard_normal(
            (len(weights), self.rank), np.float32
        )
        random[weights == 0] = 0
        is_falling = validated and self.reg == "auto"
        deviation = self._path_deviation if is_falling else self._start_deviation
        np.multiply(
            random, deviation / math.sqrt(self.rank), out=state.side(side).factors
        )
        if warm is not None:
            state.resume(warm.rescale(1 / problem.unit))
            if self.biases and warm.items.biases.any():
                state.users.biases[:], state.items.biases[:] = (
                    warm.users.biases,
                    warm.items.biases,
                )
            reg = float(self.reg_ if self.reg == "auto" else self.reg)
            return Start(state, bias_penalties, itertools.repeat((reg, True)), seed)
        return Start(
            state,
            bias_penalties,
            self._penalties(problem, noise, validated),
            seed,
            is_falling,
        )

    def _random_side(self, problem: Problem) -> str:
        """Whose factors start at random. The others start at zero."""
        return "item"

    def _penalty_unit(self, problem: Problem) -> float:
        """What `reg` must be for a penalty of 1 per rating."""
        raise NotImplementedError

    def _penalties(
        self, problem: Problem, noise: float, validated: bool
    ) -> Iterator[tuple[float, bool]]:
        # The spectral norm of noise whose rows and columns are scaled by their counts,
        # as this penalty scales them.
        n_users, n_items = (
            np.count_nonzero(problem.user_weights),
            np.count_nonzero(problem.item_weights),
        )
        edge = math.sqrt(noise / len(problem.by_user)) * (
            math.sqrt(n_users) + math.sqrt(n_items)
        )
        return self._schedule.penalties(
            self.reg, edge * self._penalty_unit(problem), validated
        )
