"""Low-rank approximation within a box."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mcfast._parameters import Rule, number, one_of
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.operators import Pattern
from mcfast.linalg.products import scores
from mcfast.linalg.shrinkage import METHODS, Shrinkage
from mcfast.linalg.violations import Box
from mcfast.models.spectral.box_bounds import check_delta, check_labels, read_bound
from mcfast.models.spectral.box_projection import Projection
from mcfast.models.spectral.box_scorer import BoxScorer
from mcfast.models.spectral.box_starts import STARTS, starting_factors
from mcfast.models.spectral.iterate import Iterate, norm_of, rough
from mcfast.models.spectral.recovery import RecoveryModel
from mcfast.solvers.loop import Fit, relative_change
from mcfast.solvers.problem import Problem

_SLACK = 0.01  # the SVD's error, as a share of the last step
# The first steps are long, and a fit may end among them, so they are plain. More
# momentum would predict worse.
_PLAIN_STEPS, _MOMENTUM = 8, 0.6
# A large problem's steps leave single precision once they gain less than this.
_SINGLE_CHANGE = 3e-4


@dataclass(eq=False, repr=False)
class BoxLowRank(RecoveryModel):
    """Low-rank approximation with a lower and an upper bound on every cell.

    It looks for a matrix Y within the bounds that is close both to the entries and to a
    low-rank matrix X. With w each entry's weight, it minimises
    ``|X - Y|^2 + reg sum w (Y_ui - A_ui)^2`` subject to ``rank(X) <= rank`` and
    ``lower <= Y <= upper``. Two steps alternate: X is Y's truncated SVD, and Y is X,
    drawn towards the entries and clipped. Predictions are Y. Where held-out entries
    show that the steps fit noise, it stops early.

    With entries held out, later SVDs are of Y carried on along its last move
    (momentum), which saves about half of the steps. ``validation_fraction=0`` gives the
    plain steps.

    Parameters
    ----------
    rank : int, default=10
        The highest rank of X.
    lower : float, array-like, "auto" or None, default="auto"
        The lower bound: a number, one for each item, or one for each cell, in the order
        of `user_ids_` and `item_ids_`. "auto" is the lowest value, and None is no
        bound.
    upper : float, array-like, "auto" or None, default="auto"
        The upper bound, given in the same way. "auto" is the highest value.
    delta : float or None, default=None
        How far an observed cell may be from its value. With None only the bounds limit
        it.
    reg : float, default=1.0
        The weight of the entries, against Y's distance from X.
    init : {"baseline", "imputed", "perturbed", "lowrank", "random"}, default="baseline"
        The start: `Baseline`'s result, `ImputedSVD`'s, the same from perturbed values,
        a random matrix of this rank, or a random matrix.
    svd : {"auto", "arpack", "randomized", "full", "polar"}, default="auto"
        How singular values are found, which changes the time and not the solution.
        "full" and "polar" form the dense matrix. "auto" is "randomized", or "full"
        where that is cheaper.
    max_iter : int, default=5000
        The most steps.
    tol : float, default=1e-4
        The objective's relative fall in a step at which to stop. It also stops once X's
        RMSE on the entries, in standard deviations, is below this.
    validation_fraction : float, default=0.1
        The share of the entries held out to see whether, and where, the steps begin to
        fit noise. 0 holds out nothing.
    dtype : {"float32", "float64"}, default="float64"
        The precision of the factors and of an exact fit. On 50,000 noisy entries or
        more, steps may be in float32.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the random starts, the choice of the held-out entries and the truncated
        SVD.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        Two factors whose product is X. A row or column with no entries has the average
        factors.
    rank_ : int
        The rank of X.
    objective_ : float
        The objective after the last step.
    residual_ : float
        ``|P(X - A)| / |P(A)|``.
    stopped_early_ : bool
        Whether held-out entries showed the data to be noisy, so that the fit ended
        before it met `tol`.
    fold_in_reg_ : tuple of two floats
        The ridge penalties with which new users and new items are folded in.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped, if the ratings were given a `scale`.
    history_ : DataFrame
        One row for each step, with the objective, the residual and the rank.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    M. Tatsukawa and M. Tanaka, "Box Constrained Low-rank Matrix Approximation with
    Missing Values", 2018.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.BoxLowRank(rank=2, lower=1, upper=5).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    """

    rank: int = 10
    _: KW_ONLY
    lower: ArrayLike | None = "auto"
    upper: ArrayLike | None = "auto"
    delta: float | None = None
    reg: float = 1.0
    init: str = "baseline"
    svd: str = "auto"
    max_iter: int = 5000
    tol: float = 1e-4
    validation_fraction: float = 0.1
    dtype: DTypeLike = "float64"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _starts_centred = True
    _takes_weights = True
    _rules: ClassVar[dict[str, Rule]] = {
        "reg": number(0, strict=True),
        "delta": number(0, also=[None]),
        "init": one_of(*STARTS),
        "svd": one_of(*METHODS),
    }

    def _bounds(self, entries: SparseRows) -> tuple[np.ndarray, np.ndarray]:
        """Return the checked lower and upper bounds, in the data's units."""
        lower = read_bound(
            "lower", self.lower, entries.shape, entries.values.min(), -np.inf
        )
        upper = read_bound(
            "upper", self.upper, entries.shape, entries.values.max(), np.inf
        )
        if (crossed := (lower > upper) | np.isposinf(lower) | np.isneginf(upper)).any():
            low, high = (
                np.broadcast_to(bound, crossed.shape)[crossed][0]
                for bound in (lower, upper)
            )
            raise ValueError(
                f"the box is empty: lower is {low:g} where upper is {high:g}"
            )
        return lower, upper

    def _box(self, problem: Problem) -> Box:
        lower, upper = self._bounds(problem.source)
        return Box(
            lower / problem.unit, upper / problem.unit, problem.shape[1], problem.dtype
        )

    def _solve(self, ratings: Ratings) -> Fit:
        for name in ("lower", "upper"):
            check_labels(name, getattr(self, name), ratings)
        lower, upper = self._bounds(ratings.by_user)
        check_delta(ratings.by_user, lower, upper, self.delta)
        fit = super()._solve(ratings)
        follows = [
            name for name in ("lower", "upper") if isinstance(getattr(self, name), str)
        ]
        box: dict[str, Any] = {
            "lower": lower,
            "upper": upper,
            "follows_data": follows,
            "delta": self.delta,
            "reg": self.reg,
        }
        return fit.of(
            BoxScorer(
                **vars(fit.state), **box, objective_=float(fit.history[-1]["objective"])
            )
        )

    def _held_out_errors(
        self, held_out: SparseRows, problem: Problem
    ) -> Callable[[Iterate], np.ndarray]:
        low, high = self._box(problem).at(held_out)
        root_weights = (
            1.0
            if held_out.weights is None
            else np.sqrt(held_out.weights / held_out.weights.mean())
        )

        def errors(iterate: Iterate) -> np.ndarray:
            fitted = scores(held_out, iterate.left, iterate.right, self.n_jobs)
            return root_weights * (held_out.values - np.clip(fitted, low, high))

        return errors

    def _iterates(
        self, problem: Problem, rank: int | None, seed: int, start: Iterate | None
    ) -> Iterator[Iterate]:
        if (single := rough(problem)) is not problem:
            for last in self._steps(single, seed, start and start.astype(single.dtype)):
                yield last
                if last.change < _SINGLE_CHANGE:
                    break
            start = last.astype(problem.dtype)
        yield from self._steps(problem, seed, start)

    def _steps(
        self, problem: Problem, seed: int, start: Iterate | None
    ) -> Iterator[Iterate]:
        entries, norm, n_jobs = problem.by_user, norm_of(problem.by_user), self.n_jobs
        pattern, shrink = (
            Pattern(entries, n_jobs),
            Shrinkage(self.svd, self.rank, seed, n_jobs),
        )
        delta = None if self.delta is None else self.delta / problem.unit
        project = Projection(pattern, self._box(problem), delta)
        if start is None:
            left, right = starting_factors(
                self.init, problem, pattern, self.rank, self.svd, shrink.rng
            )
        else:
            left, right = start.left, start.right
        shrink.suggest(right)
        answer = before = project(left, right, 0.0 if start is None else self.reg)
        value, moved, plain_steps = (
            math.inf,
            0.0,
            _PLAIN_STEPS if self.tol and self.validation_fraction else math.inf,
        )
        while True:
            if plain_steps:
                truncated = shrink(
                    answer.operator(), 0.0, _SLACK * (moved or norm / 100)
                )
                moved = truncated.distance(answer.left, answer.right, n_jobs)
            else:  # the subspace now changes so slowly that one power step follows it
                truncated = shrink.track(answer.beyond(before, _MOMENTUM), 0.0)
            found = project(*truncated.factors(), self.reg)
            if plain_steps:
                plain_steps -= 1
            elif found.value > value:  # it overshot
                plain_steps = 1
                continue
            # An exact fit's objective falls by the same share for ever, so a small
            # residual also counts as converged.
            change = min(
                relative_change(value, found.value),
                math.sqrt(found.squares / len(entries)),
            )
            before, answer, value = answer, found, found.value
            metrics = {"objective": value * problem.unit * problem.unit}
            yield Iterate(
                found.left,
                found.right,
                math.sqrt(found.squares) / norm,
                change,
                metrics,
            )
