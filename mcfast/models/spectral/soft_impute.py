"""Soft-Impute."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from mcfast._parameters import Rule, one_of
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.models.spectral.alternating import alternating_steps
from mcfast.models.spectral.convex import NuclearNormModel
from mcfast.models.spectral.objective import Point, Step
from mcfast.models.spectral.proximal import proximal_steps


@dataclass(eq=False, repr=False)
class SoftImpute(NuclearNormModel):
    """Low-rank completion of noisy values under a nuclear-norm penalty.

    It minimises ``1/2 |P(R - A)|^2 + reg |R|_*`` over the matrices R. A holds the
    values, P keeps the observed entries, and the nuclear norm ``|R|_*`` is the sum of
    R's singular values, so the penalty favours a low rank. Weights multiply the squared
    errors.

    The basic step fills the gaps with R and shrinks: ``R = D_reg(R + P(A - R))``, where
    D_t replaces each singular value s by ``max(s - t, 0)``. `PFBS`, `FPC`, `APG` and
    `ADMM` reach the same solution by other routes.

    Parameters
    ----------
    reg : float or "auto", default="auto"
        The weight of the nuclear norm, above 0 and in the data's units. "auto" lowers
        it step by step until the error on held-out entries rises, and takes the best.
    solver : {"auto", "als", "svd"}, default="auto"
        "svd" repeats the basic step alone. "als", which "auto" picks, puts ridge
        regressions on R's two factors between the steps, and needs far fewer of them.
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
    R. Mazumder, T. Hastie and R. Tibshirani, "Spectral Regularization Algorithms for
    Learning Large Incomplete Matrices", Journal of Machine Learning Research, 2010.

    T. Hastie, R. Mazumder, J. D. Lee and R. Zadeh, "Matrix Completion and Low-Rank SVD
    via Fast Alternating Least Squares", Journal of Machine Learning Research, 2015.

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
    >>> model = mcfast.SoftImpute(reg=2, biases=False).fit(observed)
    >>> model.rank_, round(model.objective_)
    (2, 126)
    >>> [step.rank_ for step in model.path(observed, regs=[100, 5])]
    [0, 2]
    """

    reg: float | str = "auto"
    _: KW_ONLY
    solver: str = "auto"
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

    compared_up_to = 2e6
    _rules: ClassVar[dict[str, Rule]] = NuclearNormModel._rules | {
        "solver": one_of("auto", "als", "svd")
    }

    def _steps(self, point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
        if self.solver == "svd":
            return proximal_steps(point, reg, shrink, itertools.repeat(1.0))
        return alternating_steps(point, reg, shrink)
