"""The problem that the convex solvers share, and the certificate that bounds a point's
distance from its optimum.
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcfast.linalg.lanczos import Largest, largest_singular_value
from mcfast.linalg.operators import Operator, Pattern, SparsePlusLowRank
from mcfast.linalg.products import Biases, residuals, scores
from mcfast.linalg.tall import SVD
from mcfast.models.spectral.iterate import is_large
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.biases import BiasSystem
from mcfast.solvers.problem import Problem

# A norm this rough is taken in single precision, and raised by this share.
_ROUGH_TOL, _SINGLE_ROUNDING = 0.01, 1e-5


@dataclass(frozen=True, eq=False)
class Point:
    """A candidate solution. Its residuals are worked out when first asked for."""

    objective: Objective
    low_rank: SVD
    biases: Biases | None
    bias_gradient: float = 0.0  # its norm, before the biases were last refitted
    # A solver's estimate for a constraint on the cells.
    multiplier: Operator | None = None
    # The right vectors that a smaller penalty would probably add next.
    spare: np.ndarray | None = None

    @cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low_rank.factors()

    @cached_property
    def _residuals(self) -> tuple[np.ndarray, float]:
        entries = self.objective.entries
        if not self.low_rank.rank and self.biases is None and entries.weights is None:
            return entries.values, float(
                np.einsum("i,i", entries.values, entries.values, dtype=np.float64)
            )
        return residuals(entries, *self.factors, self.objective.n_jobs, self.biases)

    @property
    def errors(self) -> np.ndarray:
        """E = weights * (A - biases - R) on the entries."""
        return self._residuals[0]

    @property
    def squares(self) -> float:
        return self._residuals[1]

    def value(self, reg: float) -> float:
        """F at this point."""
        return (
            self.squares + self.objective.bias_penalty(self.biases)
        ) / 2 + reg * float(self.low_rank.values.sum())

    def within(self, objective: Objective) -> Point:
        """The same point, for another precision or other entries."""
        if objective is self.objective:
            return self
        dtype = objective.entries.values.dtype
        biases = self.biases and (
            self.biases[0].astype(dtype),
            self.biases[1].astype(dtype),
        )
        return Point(
            objective,
            self.low_rank.astype(dtype),
            biases,
            self.bias_gradient,
            spare=self.spare,
        )

    def with_multiplier(self, multiplier: Operator) -> Point:
        """A copy with this multiplier, which keeps the cached factors and residuals."""
        point = replace(self, multiplier=multiplier)
        vars(point).update(factors=self.factors, _residuals=self._residuals)
        return point

    def as_low_rank(self) -> LowRank:
        users, items = self.biases or (None, None)
        return LowRank(
            Factors.of(self.factors[0], users), Factors.of(self.factors[1], items)
        )


class Step(NamedTuple):
    """What a solver yields after each of its steps."""

    point: Point
    value: float  # of F
    # The norm of the step's fixed-point residual, which is zero only at the optimum.
    gradient: float
    # False while the solver still works on a larger penalty than the one asked for.
    final: bool = True


class Certificate(NamedTuple):
    value: float
    gap: float  # (value - a lower bound on the optimum) / value
    # The errors' top singular value: at the optimum, it does not exceed the penalty.
    largest: Largest


class Objective:
    """F(R, b) = 1/2 sum w (A - b_u - b_i - R)^2 + reg |R|_* + 1/2 (beta_u |b_users|^2 +
    beta_i |b_items|^2).

    `bias_reg` gives the betas, or is "auto", or None for a model with no biases.
    """

    def __init__(
        self, problem: Problem, bias_reg: float | str | None, seed: int
    ) -> None:
        self.problem, self.entries, self.n_jobs = (
            problem,
            problem.by_user,
            problem.n_jobs,
        )
        self.pattern = Pattern(self.entries, self.n_jobs)
        self.rng = np.random.default_rng(seed)
        weights = self.entries.weights
        # Of the loss's gradient.
        self.lipschitz = 1.0 if weights is None else float(weights.max()) or 1.0
        self.bias_penalties: tuple[float, float] | None = None
        biases = None
        if bias_reg is not None:
            start = BiasSystem(problem).estimate(bias_reg)
            self.bias_penalties = start.user_penalty, start.item_penalty
            biases = (
                start.users.astype(problem.dtype),
                start.items.astype(problem.dtype),
            )
        self._start_biases = biases

    @cached_property
    def rough(self) -> Objective:
        """The same in single precision, which takes half the time, if the entries are
        many enough for that to count.
        """
        if not is_large(self.problem):
            return self
        twin = copy.copy(self)
        twin.pattern = self.pattern.astype(np.float32)
        twin.entries = twin.pattern.entries
        return twin

    def origin(self) -> Point:
        return Point(
            self, SVD.zero(self.problem.shape, self.problem.dtype), self._start_biases
        )

    @cached_property
    def first(self) -> Largest:
        """The errors' top singular value and vector at R = 0. Below that penalty, R
        grows in that direction.
        """
        return self.largest(self.origin(), 0.03)

    def bias_penalty(self, biases: Biases | None) -> float:
        if biases is None or self.bias_penalties is None:
            return 0.0
        return sum(
            beta * float(np.vdot(b, b))
            for beta, b in zip(self.bias_penalties, biases, strict=True)
        )

    def weighted_squares(self, errors: np.ndarray) -> float:
        """The sum of w d^2, for errors w d."""
        weights = self.entries.weights
        return float(
            errors
            @ (
                errors
                if weights is None
                else errors / np.where(weights > 0, weights, 1)
            )
        )

    def scores(self, point: Point) -> np.ndarray:
        """R on the entries."""
        return scores(self.entries, *point.factors, self.n_jobs)

    def with_best_biases(self, point: Point) -> Point:
        """The point after a sweep of exact steps on the users' biases and
        the items'.
        """
        biases = point.biases
        if biases is None or self.bias_penalties is None:
            return point
        entries, problem, (user_penalty, item_penalty) = (
            self.entries,
            self.problem,
            self.bias_penalties,
        )
        user_gradient = (
            entries.row_sums(point.errors, n_jobs=self.n_jobs)
            - user_penalty * biases[0]
        )
        user_move = user_gradient / (problem.user_weights + user_penalty)
        item_gradient = (
            entries.column_sums(point.errors, n_jobs=self.n_jobs)
            - item_penalty * biases[1]
        )
        item_gradient -= entries.column_sums(entries.weights, user_move, self.n_jobs)
        moved = (
            biases[0] + user_move,
            biases[1] + item_gradient / (problem.item_weights + item_penalty),
        )
        gradient = math.hypot(
            np.linalg.norm(user_gradient), np.linalg.norm(item_gradient)
        )
        return replace(point, biases=self.balanced(moved), bias_gradient=gradient)

    def balanced(self, biases: Biases) -> Biases:
        """Pass the best constant from one side's biases to the other's, which
        alternating steps do only slowly.
        """
        assert self.bias_penalties is not None
        (user_penalty, item_penalty), dtype = (
            self.bias_penalties,
            self.entries.values.dtype,
        )
        users, items = self.problem.user_weights > 0, self.problem.item_weights > 0
        shift = (
            item_penalty * biases[1][items].sum()
            - user_penalty * biases[0][users].sum()
        )
        shift /= user_penalty * users.sum() + item_penalty * items.sum()
        return (biases[0] + shift * users).astype(dtype), (
            biases[1] - shift * items
        ).astype(dtype)

    def gradient_step(self, point: Point, length: float) -> Operator:
        """R + length * E, the operator that a proximal step shrinks."""
        return self.pattern.operator(length * point.errors, *point.factors)

    def largest(self, point: Point, tol: float) -> Largest:
        pattern = self.rough.pattern if tol >= _ROUGH_TOL else self.pattern
        if point.errors is self.entries.values:
            errors = SparsePlusLowRank(
                pattern.entries, pattern.by_column, n_jobs=self.n_jobs
            )
        else:
            errors = pattern.operator(
                point.errors.astype(pattern.entries.values.dtype, copy=False)
            )
        found = largest_singular_value(errors, point.low_rank, tol, self.rng)
        return (
            found
            if pattern is self.pattern
            else found._replace(bound=found.bound * (1 + _SINGLE_ROUNDING))
        )

    def feasible_value(self, point: Point, reg: float) -> float:
        """F at the matrix that is predicted, which a constraint may make differ
        from R.
        """
        return point.value(reg)

    def certify(self, point: Point, reg: float, tol: float) -> Certificate:
        """Scale E until it is feasible in the dual problem. The dual's value there is a
        lower bound on F.
        """
        largest, errors, entries = (
            self.largest(point, tol),
            point.errors.astype(np.float64, copy=False),
            self.entries,
        )
        quadratic = point.squares
        if self.bias_penalties is not None:
            sums = (
                entries.row_sums(errors, n_jobs=self.n_jobs),
                entries.column_sums(errors, n_jobs=self.n_jobs),
            )
            quadratic += sum(
                float(s @ s) / beta
                for s, beta in zip(sums, self.bias_penalties, strict=True)
            )
        scale = reg / max(largest.bound, reg)
        bound = max(
            scale * float(errors @ entries.values) - scale**2 * quadratic / 2, 0.0
        )
        value = self.feasible_value(point, reg)
        return Certificate(
            value, max(1 - bound / value, 0.0) if value else 0.0, largest
        )
