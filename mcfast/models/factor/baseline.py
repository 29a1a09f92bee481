"""The mean plus a bias for each user and item."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from numpy.typing import DTypeLike

from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.biases import Biases, BiasSystem
from mcfast.solvers.loop import Fit, Sweep
from mcfast.solvers.problem import Problem
from mcfast.solvers.ridge import RidgeScorer


@dataclass(eq=False, repr=False)
class Baseline(Model):
    """The mean plus a bias for each user and item: the figure that any other model has
    to beat.

    It predicts ``mu + b_u + b_i``, where mu is the mean. With w each rating's weight,
    the biases are the exact minimiser of ``sum w (A_ui - mu - b_u - b_i)^2 + reg
    (|b_u|^2 + |b_i|^2)``, found by conjugate gradients.

    Parameters
    ----------
    reg : float or "auto", default="auto"
        The penalty, in ratings: a bias from `reg` ratings is shrunk by half. "auto"
        estimates one for users and one for items from the spread of their means.
    max_iter : int, default=500
        The most steps of conjugate gradients.
    tol : float, default=1e-7
        The relative residual of the normal equations at which to stop.
    dtype : {"float32", "float64"}, default="float32"
        The precision in which the values and the fitted biases are held.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        b_u and b_i.
    offset_ : float
        The mean, mu.
    bias_reg_ : tuple of two floats
        The penalties on the users' biases and on the items'.
    rank_ : int
        0: `user_factors_` and `item_factors_` have no columns.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings, or the
        ends of an even scale such as stars.
    history_ : DataFrame
        One row for each step, with the time and the relative residual (`change`).
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    Y. Koren, "Factorization Meets the Neighborhood: a Multifaceted Collaborative
    Filtering Model", KDD, 2008.

    Examples
    --------
    >>> import mcfast
    >>> ratings = mcfast.Ratings(
    ...     ["ann", "ann", "bob"], ["Alien", "Brazil", "Alien"], [4.5, 3, 3.5]
    ... )
    >>> mcfast.Baseline(reg=0).fit(ratings).predict("bob", ["Alien", "Brazil"]).round(1)
    array([3.5, 2. ])
    """

    reg: float | str = "auto"
    _: KW_ONLY
    max_iter: int = 500
    tol: float = 1e-7
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    verbose: bool | None = None

    has_biases = True
    compared_up_to = math.inf
    search_space: ClassVar[dict[str, Any]] = {"reg": (0.5, 50.0)}

    def _solve(self, ratings: Ratings) -> Fit:
        problem = Problem.standardized(ratings.by_user, True, self.dtype, self.n_jobs)
        system = BiasSystem(problem)
        biases = system.estimate(self.reg)
        fit = self._loop().run(
            _sweeps(system, biases, LowRank.zeros(problem.shape, 0, self.dtype))
        )
        state = fit.state.rescale(problem.unit, problem.offset)
        return fit.of(
            RidgeScorer.extending(
                state, bias_reg_=(biases.user_penalty, biases.item_penalty)
            )
        )


def _sweeps(system: BiasSystem, biases: Biases, state: LowRank) -> Iterator[Sweep]:
    for residual in system.refine(biases):
        state.users.biases[:], state.items.biases[:] = biases.users, biases.items
        yield Sweep(state, residual)
