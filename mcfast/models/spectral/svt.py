"""Singular value thresholding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Rule, number, one_of
from mcfast.linalg.dense import Combination, combine
from mcfast.linalg.lanczos import largest_singular_value
from mcfast.linalg.operators import Pattern
from mcfast.linalg.products import residuals
from mcfast.linalg.shrinkage import METHODS, Shrinkage
from mcfast.linalg.tall import SVD
from mcfast.models.spectral.iterate import Iterate, dominance_of_mean, norm_of
from mcfast.models.spectral.recovery import RecoveryModel
from mcfast.solvers.problem import Problem

_SAFE_STEP = 1.9  # any step below 2 converges
# tau="auto", as a multiple of the whole matrix's estimated Frobenius norm.
_TAU_SHARE = 4.0
_SLACK = 0.1  # the shrinkage step's error, as a share of R's own
# A long step is undone if the residual exceeds this multiple of its lowest value so
# far.
_TOLERATED_RISE = 1.2


@dataclass(eq=False, repr=False)
class SVT(RecoveryModel):
    """Singular value thresholding, which recovers a low-rank matrix from some of its
    entries.

    It minimises ``tau |R|_* + 1/2 |R|^2`` among the matrices R that match the entries:
    ``P(R) = P(A)``. The nuclear norm ``|R|_*`` is the sum of R's singular values. Each
    step is ``R = D_tau(Y)``, ``Y += step P(A - R)``, where D_t replaces each singular
    value s by ``max(s - t, 0)``. A step longer than 1.9 that takes the residual a fifth
    above its lowest is undone and shortened.

    It has no biases, and takes no weights other than 0 and 1. Where held-out entries
    show that a match would fit noise, it stops early, and may then work on what
    `Baseline` leaves.

    Parameters
    ----------
    tau : float or "auto", default="auto"
        The threshold, in the data's units. The larger it is, the closer R comes to the
        least nuclear norm. "auto" is 4 times the Frobenius norm of the whole matrix, as
        estimated from the entries.
    step : float or "auto", default="auto"
        The length of the steps on Y. "auto" starts from 1.2 / density and then follows
        the curvature.
    rank : int or None, default=None
        A cap on the rank.
    svd : {"auto", "arpack", "randomized", "full", "polar"}, default="auto"
        How singular values are found, which changes the time and not the solution.
        "full" and "polar" form the dense matrix. "auto" is "randomized", or "full"
        where that is cheaper.
    max_iter : int, default=5000
        The most steps.
    tol : float, default=1e-4
        The relative residual ``|P(R - A)| / |P(A)|`` at which to stop.
    validation_fraction : float or "auto", default="auto"
        The share of the entries held out to see whether, and where, the steps begin to
        fit noise. "auto" is 0.1, or 0 once `tau` or `step` is given.
    dtype : {"float32", "float64"}, default="float64"
        The precision of the factors and of an exact fit. On 50,000 noisy entries or
        more, steps may be in float32.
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
        Two factors whose product is R. A row or column with no entries has the average
        factors.
    rank_ : int
        The rank of R.
    residual_ : float
        ``|P(R - A)| / |P(A)|``.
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
        One row for each step, with the residual and the rank.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    J.-F. Cai, E. J. Candes and Z. Shen, "A Singular Value Thresholding Algorithm for
    Matrix Completion", SIAM Journal on Optimization, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> rng = np.random.default_rng(0)
    >>> whole = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30))
    >>> observed = np.where(rng.random(whole.shape) < 0.7, whole, np.nan)
    >>> model = mcfast.SVT().fit(observed)
    >>> np.allclose(model.to_dense(), whole, atol=0.05)
    True
    """

    tau: float | str = "auto"
    _: KW_ONLY
    step: float | str = "auto"
    rank: int | None = None
    svd: str = "auto"
    max_iter: int = 5000
    tol: float = 1e-4
    validation_fraction: float | str = "auto"
    dtype: DTypeLike = "float64"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _resumes = False
    _minimises_norm = True
    _rules: ClassVar[dict[str, Rule]] = {
        "tau": number(0, strict=True, also=["auto"]),
        "step": number(0, strict=True, also=["auto"]),
        "rank": number(1, integer=True, also=[None]),
        "svd": one_of(*METHODS),
        "validation_fraction": number(0, 0.5, also=["auto"]),
    }

    def _held_out_share(self) -> float:
        if isinstance(self.validation_fraction, str):
            return 0.1 if self.tau == self.step == "auto" else 0.0
        return self.validation_fraction

    def _iterates(
        self, problem: Problem, rank: int | None, seed: int, start: Iterate | None
    ) -> Iterator[Iterate]:
        if not (
            self.tau == "auto" and self.rank is None and dominance_of_mean(problem) > 1
        ):
            yield from self._thresholded(problem, rank, seed)
            return
        # The steps needed grow with the largest singular value over the least, so such
        # a mean is held as a factor.
        mean = problem.by_user.moments()[0]
        rest = replace(problem, offset=mean * problem.unit)
        level, ones = (
            np.full((n, 1), value, problem.dtype)
            for n, value in zip(problem.shape, (mean, 1), strict=True)
        )
        share = norm_of(rest.by_user) / norm_of(problem.by_user)
        for found in self._thresholded(rest, rank, seed):
            left, right = np.hstack([level, found.left]), np.hstack([ones, found.right])
            yield Iterate(
                left, right, share * found.residual, share * found.change, found.metrics
            )

    def _thresholded(
        self, problem: Problem, rank: int | None, seed: int
    ) -> Iterator[Iterate]:
        entries, norm = problem.by_user, norm_of(problem.by_user)
        pattern, shrink = (
            Pattern(entries, self.n_jobs),
            Shrinkage(self.svd, rank, seed, self.n_jobs),
        )
        density = len(entries) / math.prod(problem.shape)
        tau = (
            _TAU_SHARE * norm / math.sqrt(density)
            if isinstance(self.tau, str)
            else self.tau / problem.unit
        )
        step = 1.2 / density if isinstance(self.step, str) else self.step

        # R is zero until Y's largest singular value passes tau, so those steps are
        # skipped.
        zero = SVD.zero(problem.shape, problem.dtype)
        first = largest_singular_value(
            pattern.operator(entries.values), zero, 1e-4, shrink.rng
        )
        shrink.suggest(first.vector[:, None].astype(problem.dtype))
        dual = (
            (math.ceil(tau / (step * (first.beyond or 1.0))) - 1)
            * step
            * entries.values
        )
        errors, residual, lowest = entries.values, 1.0, 1.0
        while True:
            proposal = combine(1, dual, step, errors, self.n_jobs).values
            slack = _SLACK * residual * norm / math.sqrt(density)
            left, right = shrink(pattern.operator(proposal), tau, slack).factors()
            new_errors, squares = residuals(entries, left, right, self.n_jobs)
            if (
                math.sqrt(squares) / norm > _TOLERATED_RISE * lowest
                and step > _SAFE_STEP
            ):
                step = max(step / 2, _SAFE_STEP)
                continue
            before, residual = residual, math.sqrt(squares) / norm
            # Under a cap that binds, the entries cannot be matched: the fit is over
            # when the residual stands still.
            stalled = shrink.capped and abs(before - residual) < self.tol * residual
            yield Iterate(
                left, right, residual, 0.0 if stalled else residual, {"step": step}
            )
            if isinstance(self.step, str):
                step = _next_step(step, combine(1, errors, -1, new_errors, self.n_jobs))
            dual, errors, lowest = proposal, new_errors, min(lowest, residual)


def _next_step(step: float, fall: Combination) -> float:
    """The shorter step of Barzilai and Borwein, from the errors' fall. It may at most
    double, and is at least 1.
    """
    return (
        step * min(max(fall.overlap / fall.squares, 1 / step), 2.0)
        if fall.squares
        else step
    )
