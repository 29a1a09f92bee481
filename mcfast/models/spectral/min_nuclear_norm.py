"""The matrix of least nuclear norm that matches the entries."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Rule, number, one_of
from mcfast.data.ratings import Ratings
from mcfast.linalg.shrinkage import METHODS, Shrinkage
from mcfast.linalg.tall import product_svd
from mcfast.models.spectral.alternating import alternating_step
from mcfast.models.spectral.convex import relative_gradient
from mcfast.models.spectral.iterate import Iterate, norm_of
from mcfast.models.spectral.objective import Objective, Point
from mcfast.models.spectral.recovery import RecoveryModel, RecoveryScorer
from mcfast.solvers.loop import Fit
from mcfast.solvers.problem import Problem

# The penalty moves by this ratio once the violations or the gradient are this many
# times the other.
_CONTINUATION, _IMBALANCE = 0.7, 3.0


@dataclass(eq=False, kw_only=True)
class MinNuclearNormScorer(RecoveryScorer, saved_as="min-nuclear-norm"):
    objective_: float


@dataclass(eq=False, repr=False)
class MinNuclearNorm(RecoveryModel):
    """The matrix of least nuclear norm that matches the entries.

    It minimises ``|R|_*``, the sum of R's singular values, subject to
    ``|R_ui - A_ui| <= delta`` on the entries. This is the convex relaxation of finding
    the lowest rank. The method is an augmented Lagrangian on the factored form
    ``(|X|^2 + |Y|^2) / 2``: each step is one sweep of `SoftImpute` towards shifted
    values, and then an update of the shift.

    It has no biases, and takes no weights other than 0 and 1.

    Parameters
    ----------
    delta : float or "auto", default="auto"
        How far a fitted entry may be from its value, in the data's units; 0 is exact.
        "auto" is exact too, unless held-out entries show that to be overfitting. It
        then stops where they are predicted best, and may work on what `Baseline`
        leaves.
    rank : int or None, default=None
        A cap on the rank.
    svd : {"auto", "arpack", "randomized", "full", "polar"}, default="auto"
        How singular values are found, which changes the time and not the solution.
        "full" and "polar" form the dense matrix. "auto" is "randomized", or "full"
        where that is cheaper.
    max_iter : int, default=10000
        The most steps.
    tol : float, default=1e-5
        The accuracy at which to stop. It bounds each entry's excess over `delta`, as a
        share of the values' root mean square.
    validation_fraction : float, default=0.1
        The share of the entries that ``delta="auto"`` holds out.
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
    objective_ : float
        The nuclear norm of R, over the rows and columns that have entries.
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
    E. J. Candes and B. Recht, "Exact Matrix Completion via Convex Optimization",
    Foundations of Computational Mathematics, 2009.

    B. Recht, M. Fazel and P. A. Parrilo, "Guaranteed Minimum-Rank Solutions of Linear
    Matrix Equations via Nuclear Norm Minimization", SIAM Review, 2010.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> rng = np.random.default_rng(0)
    >>> whole = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30))
    >>> observed = np.where(rng.random(whole.shape) < 0.7, whole, np.nan)
    >>> model = mcfast.MinNuclearNorm().fit(observed)
    >>> np.allclose(model.to_dense(), whole, atol=0.05)
    True
    """

    delta: float | str = "auto"
    _: KW_ONLY
    rank: int | None = None
    svd: str = "auto"
    max_iter: int = 10_000
    tol: float = 1e-5
    validation_fraction: float = 0.1
    dtype: DTypeLike = "float64"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _minimises_norm = True
    _is_steady = False
    _rules: ClassVar[dict[str, Rule]] = {
        "delta": number(0, also=["auto"]),
        "rank": number(1, integer=True, also=[None]),
        "svd": one_of(*METHODS),
    }

    def _held_out_share(self) -> float:
        return self.validation_fraction if isinstance(self.delta, str) else 0.0

    def _solve(self, ratings: Ratings) -> Fit:
        fit = super()._solve(ratings)
        if not (fit.converged or fit.shortfall) and fit.state.rank_ == self.rank:
            fit.shortfall = (
                "no matrix was found that matches the entries within the cap of "
                f"rank={self.rank}"
            )
        # Empty rows and columns were given the average factors, which are no part of
        # the minimum.
        state, entries = fit.state, ratings.by_user
        solution = product_svd(
            state.users.factors[entries.counts > 0],
            state.items.factors[entries.column_counts > 0],
        )
        return fit.of(
            MinNuclearNormScorer(
                **vars(state), objective_=float(solution.values.sum(dtype=np.float64))
            )
        )

    def _iterates(
        self, problem: Problem, rank: int | None, seed: int, start: Iterate | None
    ) -> Iterator[Iterate]:
        objective = Objective(problem, None, seed)
        entries, norm = objective.entries, norm_of(objective.entries)
        typical = norm / math.sqrt(len(entries))
        delta = 0.0 if isinstance(self.delta, str) else self.delta / problem.unit
        shrink = Shrinkage(self.svd, rank, objective.rng, self.n_jobs)
        shrink.suggest(objective.first.vector[:, None].astype(problem.dtype))
        point, reg = objective.origin(), _CONTINUATION * objective.first.bound or 1.0
        if start is not None and start.rank:
            point, reg = (
                Point(objective, product_svd(start.left, start.right), None),
                start.metrics["reg"],
            )
        # The fitted values that the constraint allows, and reg times the multiplier.
        allowed, shift, next_change = entries.values, np.zeros_like(entries.values), 0
        for count in itertools.count(1):
            target = allowed + shift
            step = alternating_step(
                point,
                reg,
                shrink,
                entries.with_values(target),
                objective.pattern.transpose(target),
            )
            point, before = step.point, allowed
            fitted = entries.values - point.errors
            if delta:
                allowed = np.clip(
                    fitted - shift, entries.values - delta, entries.values + delta
                )
            violation = allowed - fitted
            shift = shift + violation
            root_rank = math.sqrt(point.low_rank.rank or 1)
            stationarity = relative_gradient(step, reg) + float(
                np.linalg.norm(allowed - before)
            ) / (reg * root_rank)
            # The nuclear norm's error is of second order in the gradient, but of first
            # order in the violations.
            feasibility = float(np.abs(violation).max()) / typical
            change = (
                max(feasibility, stationarity / 30)
                if shrink.complete
                else max(feasibility, 1.0)
            )
            yield Iterate(
                *point.factors, math.sqrt(point.squares) / norm, change, {"reg": reg}
            )

            # A smaller penalty pulls harder at the violations, and makes the sweeps
            # slower.
            pull = float(np.linalg.norm(violation)) / (reg * root_rank)
            if count >= next_change and max(pull, stationarity) > _IMBALANCE * min(
                pull, stationarity
            ):
                factor = _CONTINUATION if pull > stationarity else 1 / _CONTINUATION
                if 1e-6 < reg * factor / (objective.first.bound or 1.0) < 1:
                    reg, shift, next_change = (
                        reg * factor,
                        shift * factor,
                        count + 1 + count // 10,
                    )
