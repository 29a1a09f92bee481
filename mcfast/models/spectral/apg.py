"""The accelerated proximal gradient method: a proximal step from an
extrapolated point.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Rule, number
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.models.spectral.convex import NuclearNormModel, relative_gradient
from mcfast.models.spectral.objective import Point, Step

_STAGE_TOL = 0.25  # how closely the problems before the last are solved
_CONTINUATION = 0.7  # the ratio of each penalty to the one before
# The factors by which the line search lengthens and shortens a step.
_GROWTH, _BACK_OFF = 1.1, 0.6


@dataclass(eq=False, repr=False)
class APG(NuclearNormModel):
    """`SoftImpute`'s problem, solved by the accelerated proximal gradient method.

    It minimises ``1/2 |P(R - A)|^2 + reg |R|_*`` over the matrices R. A holds the
    values, P keeps the observed entries, and the nuclear norm ``|R|_*`` is the sum of
    R's singular values, so the penalty favours a low rank. Weights multiply the squared
    errors.

    With ``Y = R + ((t_old - 1) / t) (R - R_old)``, each step is
    ``R = D_(s reg)(Y + s P(A - Y))``, where D_c replaces each singular value v by
    ``max(v - c, 0)``. The penalty falls to `reg` over the first steps, the rank grows
    only as it is needed, and the momentum restarts when the objective rises.

    Parameters
    ----------
    reg : float or "auto", default="auto"
        The weight of the nuclear norm, above 0 and in the data's units. "auto" lowers
        it step by step until the error on held-out entries rises, and takes the best.
    step : float or "auto", default="auto"
        The length s, up to 1. "auto" searches for longer ones, which sparse matrices
        allow.
    rank : int or None, default=None
        A cap on the rank. With None the penalty alone decides the rank.
    biases : bool, default=True
        Whether to fit the mean and a bias for each user and item beside R. A is then
        the values less those.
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
    K.-C. Toh and S. Yun, "An Accelerated Proximal Gradient Algorithm for Nuclear Norm
    Regularized Linear Least Squares Problems", Pacific Journal of Optimization, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> rng = np.random.default_rng(0)
    >>> whole = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30))
    >>> observed = np.where(
    ...     rng.random(whole.shape) < 0.6,
    ...     whole + rng.normal(0, 0.1, whole.shape),
    ...     np.nan,
    ... )
    >>> model = mcfast.APG(reg=2, biases=False).fit(observed)
    >>> model.rank_, round(model.objective_)
    (2, 126)
    """

    reg: float | str = "auto"
    _: KW_ONLY
    step: float | str = "auto"
    rank: int | None = None
    biases: bool = True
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
        "step": number(1e-12, 1, also=["auto"])
    }

    def _steps(self, point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
        objective, search = point.objective, isinstance(self.step, str)
        safe = (1.0 if search else float(self.step)) / objective.lipschitz
        stage = (
            reg
            if point.low_rank.rank
            else max(reg, _CONTINUATION * objective.first.bound)
        )
        previous, length, moved, t_old, t = point, safe, 0.0, 1.0, 1.0
        while True:
            momentum = (t_old - 1) / t
            left, right, errors, biases = _extrapolated(point, previous, momentum)
            while True:
                operator = objective.pattern.operator(length * errors, left, right)
                new = Point(
                    objective,
                    shrink.track(operator, length * stage, patience=moved),
                    biases,
                )
                moved = new.low_rank.distance(left, right, self.n_jobs)
                # The loss is quadratic, so this is the exact curvature along the step.
                curvature = objective.weighted_squares(new.errors - errors)
                if length <= safe or length * curvature <= moved**2:
                    break
                length = max(safe, _BACK_OFF * length)
            previous, point = point, objective.with_best_biases(new)
            t_old, t = t, (1 + math.sqrt(1 + 4 * t * t)) / 2
            if point.value(stage) > previous.value(stage):
                t_old = t = 1.0
            step = Step(point, point.value(reg), moved / length, final=stage == reg)
            yield step
            if search and _GROWTH * length * curvature < moved**2 / 2:
                length *= _GROWTH
            if relative_gradient(step, stage) < _STAGE_TOL:
                stage = max(reg, _CONTINUATION * stage)


def _extrapolated(
    point: Point, previous: Point, momentum: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
    """Return (left, right, errors, biases) at point + momentum * (point - previous)."""
    if momentum == 0:
        return *point.factors, point.errors, point.biases

    def ahead(now: np.ndarray, before: np.ndarray) -> np.ndarray:
        return now + momentum * (now - before)

    left = np.hstack(
        [(1 + momentum) * point.factors[0], -momentum * previous.factors[0]]
    )
    right = np.hstack([point.factors[1], previous.factors[1]])
    biases = (
        point.biases
        and previous.biases
        and tuple(map(ahead, point.biases, previous.biases))
    )
    return left, right, ahead(point.errors, previous.errors), biases
