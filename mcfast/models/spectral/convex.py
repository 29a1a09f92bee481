"""What the five solvers of the nuclear-norm problem share: the penalty's path, stopping
and the certificate.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from sklearn.base import clone

from mcfast._kernels import single_threaded_blas
from mcfast._parameters import Amount, Flag, Rule, draw_seed, number, one_of
from mcfast.base import Model
from mcfast.data.inputs import as_ratings
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.shrinkage import METHODS, Shrinkage
from mcfast.linalg.tall import product_svd
from mcfast.models.spectral.alternating import alternating_steps
from mcfast.models.spectral.clipped import Clipped
from mcfast.models.spectral.iterate import is_large
from mcfast.models.spectral.objective import Certificate, Objective, Point, Step
from mcfast.models.spectral.path import Choice, choose_reg
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Update
from mcfast.solvers.loop import Fit, Loop, Sweep
from mcfast.solvers.problem import Problem
from mcfast.solvers.ridge import RidgeScorer

# A penalty that held-out entries chose is itself only rough, and the further steps
# would hardly change a prediction.
# tol="auto", and the same for such a penalty on a large problem.
_AUTO_TOL, _CHOSEN_TOL = 1e-3, 0.02
# `tol` and `max_iter` for each penalty along the path.
_PATH_TOL, _ROUGH_STEPS = 0.04, 100
# The most by which the rank is multiplied from one penalty to the next.
_PATH_GROWTH = 4
# Under a cap on the rank that binds, `tol` is loosened by up to this factor.
_MOST_LEEWAY = 20


@dataclass(eq=False, kw_only=True)
class NuclearNormScorer(Clipped, RidgeScorer, saved_as="nuclear-norm"):
    reg_: Amount
    objective_: float
    gap_: float
    capped_: Flag
    path_: pd.DataFrame
    constraint: str | None = None  # as in `ADMM`

    @property
    def shared_range(self) -> tuple[float, float] | None:
        return (0.0, math.inf) if self.constraint == "nonnegative" else None

    def penalties(self, entries: SparseRows) -> float:
        return self.reg_

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        if self.constraint == "psd":
            raise ValueError(
                "refitting single rows would break constraint='psd': fit again, with "
                "warm_start=True"
            )
        return super().updated(update, n_jobs)


class NuclearNormModel(Model):
    """Minimises `Objective`. A subclass adds `_steps`."""

    _rank_is_cap = True
    _rules: ClassVar[dict[str, Rule]] = {
        "reg": number(0, strict=True, also=["auto"]),
        "rank": number(1, integer=True, also=[None]),
        "bias_reg": number(0, strict=True, also=["auto"]),
        "tol": number(0, also=["auto"]),
        "gap": number(0, 1, strict=True, also=[None]),
        "svd": one_of(*METHODS),
    }
    reg: float | str
    rank: int | None
    biases: Any
    bias_reg: float | str
    svd: str
    tol: float | str
    gap: float | None
    validation_fraction: float
    dtype: DTypeLike
    random_state: Any

    def path(
        self, X: Any, y: Any = None, regs: Iterable[float] | None = None
    ) -> Iterator[Self]:
        """Fit a copy of this model at each of a series of penalties, each from the
        solution before.

        Parameters
        ----------
        X : Ratings, DataFrame, matrix or array of shape (n, 2)
            The ratings: `Ratings`, a frame with one rating a row, a matrix with users
            as rows, or (user, item) pairs.
        y : array-like of shape (n,) or None, default=None
            The values, where `X` holds pairs.
        regs : iterable of float or None, default=None
            The penalties. None stands for ten, falling by a fifth each from the largest
            that leaves a low-rank part.

        Yields
        ------
        Model
            A fitted copy for each penalty. This model does not change.
        """
        self.check_parameters()
        ratings = as_ratings(X, y, kind=self.input_kind)
        if regs is None:
            with single_threaded_blas():
                objective = self._objective(
                    self._problem(ratings), draw_seed(self.random_state)
                )
                regs = (
                    (objective.first.bound or 1.0)
                    * objective.problem.unit
                    * 0.8 ** np.arange(1, 11)
                )
        model = clone(self)
        for reg in regs:
            model.set_params(reg=reg, warm_start=True).fit(ratings)
            yield copy.copy(model).set_params(
                warm_start=self.get_params()["warm_start"]
            )

    def _steps(self, point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
        """Yield the steps of the subclass's method, from a starting point."""
        raise NotImplementedError

    def _path_steps(
        self, point: Point, reg: float, shrink: Shrinkage
    ) -> Iterator[Step]:
        """The steps with which `reg="auto"` searches. All solvers reach the same
        optimum, so it uses the fastest.
        """
        return alternating_steps(point, reg, shrink)

    def _loop(self) -> Loop:
        return replace(
            super()._loop(), tol=_AUTO_TOL if isinstance(self.tol, str) else self.tol
        )

    def _problem(self, ratings: Ratings) -> Problem:
        return Problem.standardized(
            ratings.by_user, self.has_biases, self.dtype, self.n_jobs
        )

    def _objective(self, problem: Problem, seed: int) -> Objective:
        return Objective(problem, self.bias_reg if self.has_biases else None, seed)

    def _shrinkage(
        self, start: Point, method: str, most: int | None = None
    ) -> Shrinkage:
        shrink = Shrinkage(
            method,
            min(filter(None, (self.rank, most)), default=None),
            start.objective.rng,
            self.n_jobs,
        )
        first = (
            start.low_rank.right
            if start.low_rank.rank
            else start.objective.first.vector[:, None]
        )
        if start.spare is not None and start.low_rank.rank:
            first = np.hstack([first, start.spare])
        shrink.suggest(first.astype(start.objective.problem.dtype))
        return shrink

    def _solve(self, ratings: Ratings) -> Fit:
        problem, seed = self._problem(ratings), draw_seed(self.random_state)
        objective, unit = self._objective(problem, seed), problem.unit
        start, reg, path, hopeless = self._start(
            objective, self._warm_start(ratings), seed
        )
        shrink = self._shrinkage(start, self.svd)
        loop = self._loop()
        if self.tol == self.reg == "auto" and self.gap is None and is_large(problem):
            loop.tol = _CHOSEN_TOL
        rule = StoppingRule(reg, shrink, loop.tol, self.gap)
        # Hundreds of steps at a high rank would only polish a useless answer.
        if hopeless and loop.tol:
            loop.max_iter = 1
        fit = loop.run(rule.sweeps(self._steps(start, reg, shrink)))
        certificate = rule.certificate()
        if self.gap is not None and certificate.gap > self.gap:
            cause = (
                f"rank={self.rank} caps the solution"
                if shrink.capped
                else f"max_iter={self.max_iter} was reached"
            )
            fit.converged, fit.shortfall = (
                False,
                f"the gap is {certificate.gap:.2g}, because {cause}",
            )
        if hopeless:
            fit.converged = False
            fit.shortfall = (
                "without biases, no penalty predicts entries this sparse as well as "
                "their mean does, so the fit was "
                "left rough. Fit biases, or give reg"
            )
        state = rule.point.as_low_rank()
        if not self.has_biases:
            state.use_average_for_unknown(problem.user_weights, problem.item_weights)
        tried = [(reg * unit, rank, rmse * unit) for reg, rank, rmse in path]
        scorer = NuclearNormScorer.extending(
            state.rescale(unit, problem.offset),
            reg_=reg * unit if isinstance(self.reg, str) else float(self.reg),
            bias_reg_=objective.bias_penalties,
            objective_=float(certificate.value) * unit * unit,
            gap_=float(certificate.gap),
            capped_=shrink.capped,
            path_=pd.DataFrame(tried, columns=["reg", "rank", "validation_rmse"]),
            constraint=getattr(self, "constraint", None),
        )
        return fit.of(scorer)

    def _start(self, objective: Objective, warm: LowRank | None, seed: int) -> Choice:
        """The starting point and the penalty, in the problem's units."""
        origin, unit = objective.origin(), objective.problem.unit
        if warm is not None:
            warm.rescale(1 / unit)
            left, right = (
                factors.astype(self.dtype)
                for factors in (warm.users.factors, warm.items.factors)
            )
            biases = origin.biases
            if biases is not None and warm.items.biases.any():
                biases = (
                    warm.users.biases.astype(self.dtype),
                    warm.items.biases.astype(self.dtype),
                )
            reg = self.reg_ if isinstance(self.reg, str) else self.reg
            return Choice(
                Point(
                    objective,
                    product_svd(left, right).leading(self.rank or warm.rank_),
                    biases,
                ),
                reg / unit,
                [],
            )
        if not isinstance(self.reg, str):
            return Choice(origin, self.reg / unit, [])

        def next_on_path(point: Point, reg: float) -> Point:
            # A penalty just below the noise's norm lets in thousands of singular
            # values. Capping the rank keeps that fit cheap, and a few of them are
            # enough to raise the held-out error.
            return self._roughly(
                point, reg, _PATH_TOL, most=_PATH_GROWTH * (point.low_rank.rank + 8)
            )

        choice = choose_reg(
            objective,
            lambda part: self._objective(part, seed),
            next_on_path,
            self.validation_fraction,
            seed,
        )
        start = choice.start.within(objective)
        most = start.low_rank.rank if choice.hopeless else None
        return choice._replace(
            start=self._roughly(start, choice.reg, _CHOSEN_TOL, most)
        )

    def _roughly(self, start: Point, reg: float, tol: float, most: int | None) -> Point:
        shrink = self._shrinkage(start, "auto", most)
        for count, step in enumerate(
            itertools.islice(self._path_steps(start, reg, shrink), _ROUGH_STEPS)
        ):
            if (
                count
                and step.final
                and shrink.complete
                and relative_gradient(step, reg) < tol
            ):
                break
        return step.point


def relative_gradient(step: Step, reg: float) -> float:
    """The step's fixed-point residual, less rounding, over the norm of the penalty's
    gradient, reg U V'.

    The residual is divided by the step's length, so short steps do not pass for
    convergence.
    """
    point, values = step.point, step.point.low_rank.values
    size = float(np.linalg.norm(values)) + math.sqrt(len(point.objective.entries))
    rounding = 8 * float(np.finfo(values.dtype).eps) * point.objective.lipschitz * size
    return max(math.hypot(step.gradient, point.bias_gradient) - rounding, 0.0) / (
        reg * math.sqrt(len(values) or 1)
    )


class StoppingRule:
    """Turns a solver's steps into the loop's sweeps, and lets it stop only at a point
    that ARPACK has checked.
    """

    def __init__(
        self, reg: float, shrink: Shrinkage, tol: float, gap: float | None
    ) -> None:
        self.reg, self.shrink, self.tol, self.gap = reg, shrink, tol, gap
        self._checked: Certificate | None = None
        self._change = 1.0

    def certificate(self) -> Certificate:
        """The latest point's duality gap. Its spectral norm is estimated only as
        closely as the point has converged.
        """
        if self._checked is None:
            floor = 100 * float(np.finfo(self.point.objective.problem.dtype).eps)
            tol = 0.03 if self.shrink.capped else min(max(self._change, floor), 0.03)
            self._checked = self.point.objective.certify(self.point, self.reg, tol)
        return self._checked

    def sweeps(self, steps: Iterable[Step]) -> Iterator[Sweep]:
        check_below, next_check = (
            self.tol if self.gap is None else max(self.gap, self.tol),
            0,
        )
        for count, step in enumerate(steps, 1):
            self.point, self._checked, self._change = (
                step.point,
                None,
                relative_gradient(step, self.reg),
            )
            unit = step.point.objective.problem.unit
            metrics = {
                "objective": step.value * unit * unit,
                "rank": step.point.low_rank.rank,
            }
            # Under a cap, the last steps only trade near-equal directions for those
            # that it cuts off.
            leeway = (
                min(1 + 100 * self.shrink.cut_off, _MOST_LEEWAY)
                if self.gap is None
                else 1
            )
            settled, accepted = (
                step.final
                and self.shrink.complete
                and self._change <= leeway * check_below,
                False,
            )
            if settled and self.tol and count >= next_check:
                accepted, next_check = self._accepts(), count + 1 + count // 10
                metrics["gap"] = self.certificate().gap
            yield Sweep(step.point, self._change, metrics, converged=accepted)

    def _accepts(self) -> bool:
        certificate, rank = self.certificate(), self.point.low_rank.rank
        if self.gap is not None and certificate.gap <= self.gap:
            return True
        if self.shrink.capped:
            return self.gap is None or self._change <= min(self.tol, self.gap)
        # Power steps can overlook a value that has just crossed the threshold.
        excess = certificate.largest.beyond / self.reg - 1
        explained = (
            3 * max(self._change, min(self.tol, self.gap or 1.0)) * math.sqrt(rank + 1)
        )
        if rank != self.shrink.rank and excess > explained:
            self.shrink.add(certificate.largest.vector, rank)
            return False
        return self.gap is None
