"""The alternating direction method of multipliers, which also takes constraints on the
solution.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import layout
from mcfast._parameters import Rule, number, one_of
from mcfast.data.ratings import Ratings
from mcfast.linalg.operators import Operator, Pattern, Sum
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.models.spectral.constraints import NonNegative, SemiDefinite, shrink_to_psd
from mcfast.models.spectral.convex import NuclearNormModel
from mcfast.models.spectral.objective import Objective, Point, Step
from mcfast.solvers.problem import Problem

_OBJECTIVES = {None: Objective, "nonnegative": NonNegative, "psd": SemiDefinite}
# Once one residual is this many times the other, rho moves by this factor.
_IMBALANCE, _RHO_FACTOR = 3.0, 1.5


@dataclass(eq=False, repr=False)
class ADMM(NuclearNormModel):
    """`SoftImpute`'s problem, solved by ADMM, if wanted over non-negative or positive
    semi-definite matrices.

    It minimises ``1/2 |P(R - A)|^2 + reg |R|_*`` over the matrices R. A holds the
    values, P keeps the observed entries, and the nuclear norm ``|R|_*`` is the sum of
    R's singular values, so the penalty favours a low rank. Weights multiply the squared
    errors.

    In the alternating direction method of multipliers, R carries the nuclear norm and a
    copy Y the loss. A step sets ``R = D_(reg/rho)(Y + Z/rho)``, where D_t replaces each
    singular value s by ``max(s - t, 0)``. Then Y minimises the loss plus
    ``rho/2 |Y - R + Z/rho|^2``, and the multiplier moves: ``Z += step rho (Y - R)``.

    Parameters
    ----------
    reg : float or "auto", default="auto"
        The weight of the nuclear norm, above 0 and in the data's units. "auto" lowers
        it step by step until the error on held-out entries rises, and takes the best.
    constraint : {"nonnegative", "psd"} or None, default=None
        With "nonnegative", predictions are ``max(R, 0)``. "psd" needs a square matrix
        with the same ids on both sides, and rules out `update`. A constrained model has
        no biases.
    rho : float or "auto", default="auto"
        The weight of the augmented term. "auto" keeps adapting it, to balance the
        primal and dual residuals.
    step : float, default=1.6
        The length of the multiplier's step, above 0 and below 1.618.
    rank : int or None, default=None
        A cap on the rank. With None the penalty alone decides the rank.
    biases : bool or "auto", default="auto"
        Whether to fit the mean and a bias for each user and item beside R. A is then
        the values less those. "auto" fits them unless there is a constraint.
    bias_reg : float or "auto", default="auto"
        The ridge penalty on the biases, in ratings. "auto" estimates it as `Baseline`
        does.
    svd : {"auto", "arpack", "randomized", "full", "polar"}, default="auto"
        How singular values are found, which changes the time and not the solution.
        "full" and "polar" form the dense matrix. "auto" is "randomized", or "full"
        where that is cheaper.
    max_iter : int, default=5000
        The most steps.
    tol : float or "auto", default="auto"
        The size of a step's fixed-point residual, relative to the penalty's gradient,
        at which to stop. 0 makes exactly `max_iter` steps. "auto" is 1e-3, or 0.02 for
        ``reg="auto"`` on 50,000 entries or more.
    gap : float or None, default=None
        A relative duality gap at which to stop instead.
    validation_fraction : float, default=0.1
        The share of the entries that ``reg="auto"`` holds out.
    warm_start : bool, default=False
        Whether `fit` starts from the last solution. ``reg="auto"`` then keeps `reg_`.
    dtype : {"float32", "float64"}, default="float64"
        The precision of the fit and of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the choice of the held-out entries and the random vectors that singular
        vectors start from.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        R's singular vectors, each times the root of its singular value.
    rank_ : int
        The rank of R.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        The biases, or zeros without them.
    offset_ : float
        The mean, or 0 without biases.
    reg_ : float
        The penalty that was used.
    bias_reg_ : tuple of two floats or None
        The penalties on the users' biases and on the items'; None without biases.
    objective_ : float
        The objective at the solution, with the biases' penalty.
    gap_ : float
        The relative duality gap: no solution is below ``objective_ * (1 - gap_)``.
    capped_ : bool
        Whether `rank` cut the solution short.
    path_ : DataFrame
        The reg, rank and validation_rmse of each penalty that ``reg="auto"`` tried.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings or, with
        biases, the ends of an even scale such as stars.
    history_ : DataFrame
        One row for each step of the final fit, with the objective and the rank.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    S. Boyd, N. Parikh, E. Chu, B. Peleato and J. Eckstein, "Distributed Optimization
    and Statistical Learning via the Alternating Direction Method of Multipliers",
    Foundations and Trends in Machine Learning, 2011.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> covariance = np.outer([1.0, 2, 3, 4], [1, 2, 3, 4])
    >>> covariance[0, 1] = covariance[1, 0] = np.nan
    >>> mcfast.ADMM(reg=0.1, constraint="psd").fit(covariance).predict(
    ...     0, [0, 1, 2, 3]
    ... ).round()
    array([1., 2., 3., 4.])
    """

    reg: float | str = "auto"
    _: KW_ONLY
    constraint: str | None = None
    rho: float | str = "auto"
    step: float = 1.6
    rank: int | None = None
    biases: bool | str = "auto"
    bias_reg: float | str = "auto"
    svd: str = "auto"
    max_iter: int = 5000
    tol: float | str = "auto"
    gap: float | None = None
    validation_fraction: float = 0.1
    warm_start: bool = False
    dtype: DTypeLike = "float64"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rules: ClassVar[dict[str, Rule]] = NuclearNormModel._rules | {
        "constraint": one_of(*_OBJECTIVES),
        "biases": lambda name, value: (
            None
            if isinstance(value, np.bool_)
            else one_of("auto", True, False)(name, value)
        ),
        "rho": number(0, strict=True, also=["auto"]),
        "step": number(0, 1.618, strict=True),
    }

    @property
    def has_biases(self) -> bool:
        return self.constraint is None and bool(self.biases)

    def _problem(self, ratings: Ratings) -> Problem:
        if self.constraint and self.biases and self.biases != "auto":
            raise ValueError(
                f"biases would break constraint={self.constraint!r}: leave biases at "
                "'auto' or False"
            )
        if self.constraint == "psd":
            if ratings.n_users != ratings.n_items:
                raise ValueError(
                    "constraint='psd' needs a square matrix; this one is "
                    f"{ratings.n_users:,} x {ratings.n_items:,}"
                )
            if not np.array_equal(ratings.user_ids, ratings.item_ids):
                raise ValueError(
                    "constraint='psd' needs the same ids for the rows as for the "
                    "columns"
                )
        return super()._problem(ratings)

    def _objective(self, problem: Problem, seed: int) -> Objective:
        return (
            _OBJECTIVES[self.constraint](problem, None, seed)
            if self.constraint
            else super()._objective(problem, seed)
        )

    def _path_steps(
        self, point: Point, reg: float, shrink: Shrinkage
    ) -> Iterator[Step]:
        return (
            self._steps(point, reg, shrink)
            if self.constraint
            else super()._path_steps(point, reg, shrink)
        )

    def _steps(self, point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
        objective, entries = point.objective, point.objective.entries
        weights = 1.0 if entries.weights is None else entries.weights
        # Off the entries 1 / rho acts as a step length, so the sparser they are, the
        # smaller rho can be.
        usual = (
            math.sqrt(len(entries) / math.prod(entries.shape)) * objective.lipschitz / 4
        )
        rho = usual if isinstance(self.rho, str) else self.rho
        # `ahead` is Y - R and `dual` is Z, on the entries. Elsewhere both are zero,
        # unless a constraint acts there.
        dual = point.errors * (point.low_rank.rank > 0)
        outside = _Violations(objective) if isinstance(objective, NonNegative) else None
        moved, next_change = 0.0, 5
        for count in itertools.count(1):
            ahead = (point.errors - dual) / (weights + rho)
            if outside is not None:
                np.maximum(ahead, -objective.scores(point), out=ahead)
                outside.step(point, rho, self.step)
            dual = dual + self.step * rho * ahead
            stepped = objective.pattern.operator(ahead + dual / rho, *point.factors)
            if self.constraint == "psd":
                low_rank = shrink_to_psd(stepped, reg / rho, shrink, self.rank, moved)
            else:
                operator = (
                    stepped if outside is None else Sum(stepped, outside.pull(rho))
                )
                low_rank = shrink.track(operator, reg / rho, patience=moved)
            moved = low_rank.distance(*point.factors, objective.n_jobs)
            point = objective.with_best_biases(Point(objective, low_rank, point.biases))

            primal = float(np.linalg.norm((weights + rho) * ahead))
            if outside is not None:
                primal = math.hypot(primal, (objective.lipschitz + rho) * outside.size)
                on_entries = objective.pattern.operator(
                    np.maximum(dual - point.errors, 0)
                )
                point = point.with_multiplier(Sum(on_entries, outside.multiplier()))
            yield Step(point, point.value(reg), math.hypot(primal, rho * moved))
            unbalanced = max(primal, rho * moved) > _IMBALANCE * min(
                primal, rho * moved
            )
            if isinstance(self.rho, str) and unbalanced and count >= next_change:
                rho *= _RHO_FACTOR if primal > rho * moved else 1 / _RHO_FACTOR
                rho = min(max(rho, usual / 100), 100 * objective.lipschitz)
                # Ever more rarely, so that the steps can settle.
                next_change = count + 2 + count // 10


class _Violations:
    """Y - R and Z in the unobserved cells where R is negative or Z is not yet zero."""

    def __init__(self, objective: NonNegative) -> None:
        self.objective, self.box = objective, objective.box()
        self.dual = objective.entries.select(np.zeros(len(objective.entries), bool))

    def step(self, point: Point, rho: float, length: float) -> None:
        # Where the constraint no longer binds, Z falls geometrically and never reaches
        # zero.
        magnitudes = np.abs(self.dual.values)
        before = self.dual.select(magnitudes > 1e-9 * magnitudes.max(initial=0))
        cells = self.box.violations(
            *point.factors, self.objective.entries, before, self.objective.n_jobs
        )
        dual = np.zeros_like(cells.values)
        dual[
            layout.locate(cells.indptr, cells.indices, before.rows(), before.indices)[0]
        ] = before.values
        self.ahead = np.maximum(-dual / rho, -cells.values)
        self.dual = cells.with_values(dual + length * rho * self.ahead)
        self.pattern = Pattern(self.dual, self.objective.n_jobs)
        self.size = float(np.linalg.norm(self.ahead))

    def pull(self, rho: float) -> Operator:
        return self.pattern.operator(self.ahead + self.dual.values / rho)

    def multiplier(self) -> Operator:
        return self.pattern.operator(np.maximum(self.dual.values, 0))
