"""The proximal gradient methods: a step along the residual, and then the shrinkage
step.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._checks import check_number
from mcfast._parameters import Rule, number
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.models.spectral.convex import NuclearNormModel, relative_gradient
from mcfast.models.spectral.objective import Point, Step

_FPC_STAGE_TOL = 0.02  # how closely FPC solves the problems before the last


def proximal_steps(
    point: Point, reg: float, shrink: Shrinkage, lengths: Iterable[float]
) -> Iterator[Step]:
    """R = D_{d reg}(R + d E) for each d of `lengths`, taken as a share of 1 / the
    largest weight.
    """
    objective, moved = point.objective, 0.0
    for share in lengths:
        length = share / objective.lipschitz
        low_rank = shrink.track(
            objective.gradient_step(point, length), length * reg, patience=moved
        )
        moved = low_rank.distance(*point.factors, point.objective.n_jobs)
        point = objective.with_best_biases(Point(objective, low_rank, point.biases))
        yield Step(point, point.value(reg), moved / length)


def _lengths(name: str, value: Any) -> None:
    for length in (
        value
        if isinstance(value, list | tuple | np.ndarray) and len(value)
        else [value]
    ):
        check_number(name, length, 0, 2, strict=True)


@dataclass(eq=False, repr=False)
class PFBS(NuclearNormModel):
    """`SoftImpute`'s problem, solved by proximal forward-backward splitting.

    It minimises ``1/2 |P(R - A)|^2 + reg |R|_*`` over the matrices R. A holds the
    values, P keeps the observed entries, and the nuclear norm ``|R|_*`` is the sum of
    R's singular values, so the penalty favours a low rank. Weights multiply the squared
    errors.

    Each step is ``R = D_(d reg)(R + d P(A - R))``, where D_t replaces each singular
    value s by ``max(s - t, 0)``.

    Parameters
    ----------
    reg : float or "auto", default="auto"
        The weight of the nuclear norm, above 0 and in the data's units. "auto" lowers
        it step by step until the error on held-out entries rises, and takes the best.
    step : float or sequence of float, default=1.9
        The length d, above 0 and below 2. A list of lengths is taken in turn, over and
        over.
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
    P. L. Combettes and V. R. Wajs, "Signal Recovery by Proximal Forward-Backward
    Splitting", Multiscale Modeling and Simulation, 2005.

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
    >>> model = mcfast.PFBS(reg=2, biases=False).fit(observed)
    >>> model.rank_, round(model.objective_)
    (2, 126)
    """

    reg: float | str = "auto"
    _: KW_ONLY
    step: float | Sequence[float] = 1.9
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

    _rules: ClassVar[dict[str, Rule]] = NuclearNormModel._rules | {"step": _lengths}

    def _steps(self, point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
        return proximal_steps(
            point, reg, shrink, itertools.cycle(np.ravel(self.step).tolist())
        )


@dataclass(eq=False, repr=False)
class FPC(NuclearNormModel):
    """`SoftImpute`'s problem, solved by fixed-point continuation.

    It minimises ``1/2 |P(R - A)|^2 + reg |R|_*`` over the matrices R. A holds the
    values, P keeps the observed entries, and the nuclear norm ``|R|_*`` is the sum of
    R's singular values, so the penalty favours a low rank. Weights multiply the squared
    errors.

    The step of `PFBS` runs until it nearly converges at each of a falling series of
    penalties, from ``eta |P(A)|_2`` down to `reg`.

    Parameters
    ----------
    reg : float or "auto", default="auto"
        The weight of the nuclear norm, above 0 and in the data's units. "auto" lowers
        it step by step until the error on held-out entries rises, and takes the best.
    step : float, default=1.9
        The step's length, above 0 and below 2.
    eta : float, default=0.25
        The ratio of each penalty to the one before, above 0 and below 1.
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
    S. Ma, D. Goldfarb and L. Chen, "Fixed Point and Bregman Iterative Methods for
    Matrix Rank Minimization", Mathematical Programming, 2011.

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
    >>> model = mcfast.FPC(reg=2, biases=False).fit(observed)
    >>> model.rank_, round(model.objective_)
    (2, 126)
    """

    reg: float | str = "auto"
    _: KW_ONLY
    step: float = 1.9
    eta: float = 0.25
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
        "step": number(0, 2, strict=True),
        "eta": number(0, 1, strict=True),
    }

    def _steps(self, point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
        stage = reg if point.low_rank.rank else point.objective.first.bound
        while True:
            stage = max(self.eta * stage, reg)
            for step in proximal_steps(
                point, stage, shrink, itertools.repeat(self.step)
            ):
                point = step.point
                yield step._replace(value=point.value(reg), final=stage == reg)
                if (
                    stage > reg
                    and shrink.complete
                    and relative_gradient(step, stage) < _FPC_STAGE_TOL
                ):
                    break
