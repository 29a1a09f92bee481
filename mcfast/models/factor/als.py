"""Alternating least squares."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Flag, Rule, flag, one_of
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg import dense
from mcfast.models.factor.penalised import (
    LARGE,
    PenalisedFactors,
    PenalisedScorer,
    Start,
)
from mcfast.scoring.factors import Factors
from mcfast.solvers.loop import Fit, Sweep, relative_change
from mcfast.solvers.problem import Problem
from mcfast.solvers.ridge import cg_steps, solve_rows
from mcfast.solvers.schedule import FallingPenalty

# Chosen on validation shares of MovieLens and of generated ratings, among 0.3 to 0.6.
_OVERSHOOT = 0.35


@dataclass(eq=False, kw_only=True)
class ALSScorer(PenalisedScorer, saved_as="als"):
    scale_reg: Flag
    solver: str

    def penalties(self, entries: SparseRows) -> np.ndarray | float:
        return super().penalties(entries) if self.scale_reg else self.reg_ * self.unit_

    def refine(
        self,
        entries: SparseRows,
        side: str,
        other: Factors,
        start: Factors,
        n_jobs: int | None,
    ) -> Factors | None:
        return (
            self.fold_in(entries, side, other, n_jobs, start)
            if cg_steps(self.solver, self.rank_)
            else None
        )


@dataclass(eq=False, repr=False)
class ALS(PenalisedFactors):
    """Matrix factorisation by alternating least squares.

    It predicts ``mu + b_u + b_i + x_u . y_i``: the mean, two biases, and the product of
    a user's and an item's factors. On values divided by their standard deviation, and
    with w each rating's weight, it minimises::

        sum w (A_ui - mu - b_u - b_i - x_u . y_i)^2 + sum lambda_u |x_u|^2
        + sum lambda_i |y_i|^2 + bias_reg |b|^2

    A sweep solves a ridge regression for each user's factors and bias with the items
    held fixed, and the same for each item.

    Parameters
    ----------
    rank : int, default=32
        The number of factors.
    reg : float or "auto", default="auto"
        The penalty on the factors. "auto" lowers it from sweep to sweep, so that the
        best sweep on held-out ratings also chooses the penalty; if none beats the
        biases alone, the factors are zero. With nothing held out, "auto" is set from
        the size and the noise of the data.
    scale_reg : bool, default=True
        Whether a row's lambda is `reg` times its number of ratings (their total
        weight), or just `reg`.
    biases : bool, default=True
        Whether to fit mu and the biases.
    bias_reg : float or "auto", default="auto"
        The penalty on the biases, in ratings. "auto" estimates it as `Baseline` does.
    solver : {"auto", "cg", "cholesky"}, default="auto"
        "cholesky" solves each row exactly. "cg" takes two steps of conjugate gradients
        from the last solution. "auto" is "cholesky" up to rank 16, and "cg" above it.
    max_iter : int, default=200
        The most sweeps.
    tol : float, default=1e-4
        The least gain in held-out RMSE, in standard deviations, that counts; with
        nothing held out, the least relative change of the objective. 0 makes exactly
        `max_iter` sweeps.
    validation_fraction : float, default=0.1
        The share of the ratings held out to find the best number of sweeps, which are
        then made on all ratings. From 2.5 million ratings, only the last is. At most
        100,000 are held out, and none if that would be under 30.
    warm_start : bool, default=False
        Whether `fit` starts from the factors of the last fit. It then holds nothing
        out, and ``reg="auto"`` keeps `reg_`.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the fit and of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting factors and the choice of the held-out ratings.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        x and y, scaled so that their product is in the data's units.
    rank_ : int
        The number of factors.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        b_u and b_i; zeros without biases.
    offset_ : float
        The mean, mu; 0 without biases.
    reg_ : float
        The penalty on the factors at the end of the fit.
    bias_reg_ : tuple of two floats or None
        The penalties on the users' biases and on the items'; None without biases.
    unit_ : float
        The standard deviation by which the values were divided.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings or, with
        biases, the ends of an even scale such as stars.
    history_ : DataFrame
        One row for each sweep, with the objective, the penalty and any held-out RMSE.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    Y. Zhou, D. Wilkinson, R. Schreiber and R. Pan, "Large-Scale Parallel Collaborative
    Filtering for the Netflix Prize", Algorithmic Aspects in Information and Management,
    2008.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.ALS(rank=2).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    >>> model.item_factors_.shape
    (20, 2)
    """

    rank: int = 32
    reg: float | str = "auto"
    _: KW_ONLY
    scale_reg: bool = True
    biases: bool = True
    bias_reg: float | str = "auto"
    solver: str = "auto"
    max_iter: int = 200
    tol: float = 1e-4
    validation_fraction: float = 0.1
    warm_start: bool = False
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rules: ClassVar[dict[str, Rule]] = {
        "solver": one_of("auto", "cg", "cholesky"),
        "scale_reg": flag,
    }
    _schedule = FallingPenalty(first=1.0, decay=0.92, first_stop=0.6, usual=0.6)
    # small, so that the first sweeps find the strong directions as a power iteration
    # would.
    _start_deviation = 0.07
    _path_deviation = 1.0
    _patience = 2

    def _solve(self, ratings: Ratings) -> Fit[ALSScorer]:
        fit, learned = self._solve_by(self._sweeps, ratings)
        return fit.of(
            ALSScorer.extending(
                fit.state, **learned, scale_reg=self.scale_reg, solver=self.solver
            )
        )

    def _penalty_unit(self, problem: Problem) -> float:
        if self.scale_reg:
            return 1.0
        n_cells = np.count_nonzero(problem.user_weights) * np.count_nonzero(
            problem.item_weights
        )
        return problem.user_weights.sum() / math.sqrt(n_cells)

    def _random_side(self, problem: Problem) -> str:
        # The side with the longer rows is solved first: they find more of the signal in
        # random factors.
        return "user" if problem.shape[0] > problem.shape[1] else "item"

    def _rotate(
        self, sides: tuple[Factors, ...], scales: tuple[np.ndarray, ...]
    ) -> None:
        """Make the Gram matrices nearly diagonal, as the preconditioner is. No score
        and no penalty changes.
        """
        grams = (
            dense.gram(side.rows, self.rank, self.n_jobs, scale.astype(side.rows.dtype))
            for side, scale in zip(sides, scales, strict=True)
        )
        axes = np.linalg.eigh(sum(grams))[1]
        for side in sides:
            dense.transform(side.rows, axes, self.n_jobs)

    def _sweeps(self, problem: Problem, start: Start) -> Iterator[Sweep]:
        state, steps = start.state, cg_steps(self.solver, self.rank)
        weights = problem.user_weights, problem.item_weights
        scales = weights if self.scale_reg else tuple(map(np.ones_like, weights))
        entries, sides = (problem.by_user, problem.by_item), (state.users, state.items)
        bias_penalties = start.bias_penalties or (None, None)
        first, second = (0, 1) if state.items.rows.any() else (1, 0)
        objective = math.inf
        # One over-relaxed step along the factors' principal axes does about as well as
        # two plain ones.
        may_hurry = steps and start.is_falling and len(problem.source) >= LARGE
        for number, (reg, may_stop) in enumerate(start.penalties):
            previous, overshoot = objective, 0.0
            if may_hurry and number:
                steps, overshoot = 1, _OVERSHOOT
                self._rotate(sides, scales)
            for own, other in ((first, second), (second, first)):
                objective = solve_rows(
                    entries[own],
                    sides[own],
                    sides[other],
                    self.rank,
                    reg * scales[own],
                    bias_penalty=bias_penalties[own],
                    cg_steps=steps,
                    overshoot=overshoot,
                    n_jobs=self.n_jobs,
                )
            # The second half sweep returns the objective without this side's penalties.
            fixed = sides[first]
            objective += reg * (
                scales[first] @ np.einsum("ij,ij->i", fixed.rows, fixed.rows)
            )
            objective += (bias_penalties[first] or 0) * float(
                fixed.biases @ fixed.biases
            )
            change = relative_change(
                previous, objective, floor=1e-4 * problem.user_weights.sum()
            )
            yield Sweep(state, change, {"objective": objective, "reg": reg}, may_stop)
