"""The matrix of lowest rank that matches the entries, as far as a heuristic can find
it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Rule, draw_seed, number
from mcfast.data.ratings import Ratings
from mcfast.linalg.operators import Pattern, Scaled
from mcfast.linalg.products import residuals, scores
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.linalg.svd import randomized_svd
from mcfast.linalg.tall import SVD
from mcfast.models.spectral.centre import Centre
from mcfast.models.spectral.early_stopping import NEARLY_EXACT, validation_split
from mcfast.models.spectral.gauss_newton import GaussNewton
from mcfast.models.spectral.iterate import (
    Iterate,
    freedom,
    highest_telling_rank,
    is_large,
    norm_of,
    rough,
)
from mcfast.models.spectral.recovery import RecoveryModel
from mcfast.solvers.loop import Fit, Loop, Sweep
from mcfast.solvers.problem import Problem

# A residual that falls by less than this share in a step asks for a higher rank.
_STALL = 0.01
# The first and the least factor on the ridge penalties.
_PRIOR_WEIGHT, _LEAST_WEIGHT = 0.5, 1e-6
_NEGLIGIBLE = 1e-3  # a singular value below this share of the errors' norm is dropped
# With a smaller share of the entries to spare, cross-validation is too hopeful to pick
# a rank.
_TRUSTED_SPARE = 0.5
# Below this share to spare, its pick is checked on held-out entries, and dropped at
# this multiple of the best error.
_DOUBTFUL_SPARE, _HELD_OUT_SHARE, _CLEARLY_WORSE = 0.85, 0.1, 1.02
# held-out errors this many times what cross-validation expects rule out a match at a
# higher rank.
_HOPELESS = 2.0
_FEW_ENTRIES = 50  # fewer entries than this are matched, with no cross-validation
# A large problem takes rough steps while its residual, and the share of its entries to
# spare, are above these.
_ROUGH_RESIDUAL, _ROUGH_SPARE = 0.01, 0.75
# At rank 1. With shorter rows, a rough start halves the chance of finding a match.
_FIRST_ROUGH_SPARE = 0.95
_ROUGH_POWER_STEPS = 3  # to find each new direction


@dataclass(eq=False, repr=False)
class MinRank(RecoveryModel):
    """The matrix of lowest rank that matches the entries, as far as a heuristic can
    find it.

    It looks for the R of least rank with ``P(R) = P(A)``, where P keeps the observed
    entries. That problem is NP-hard. The rank grows by one whenever Gauss-Newton steps
    stall. What is not fitted yet counts as noise, and each factor bears the ridge
    penalty that a Gaussian prior of its own size would give it. That keeps the factors
    of sparse rows from running away, and it vanishes with the residual.

    On 50,000 entries or more, the first ranks take cheaper steps of alternating least
    squares, unless rows are short. If most cells are known, the slow high ranks are
    left out once held-out entries show that none will match.

    It has no biases, and takes no weights other than 0 and 1. On noisy data it may work
    on what `Baseline` leaves.

    Parameters
    ----------
    rank : int or None, default=None
        A cap on the rank.
    max_iter : int, default=2000
        The most steps, over all ranks.
    tol : float, default=1e-6
        The relative residual ``|P(R - A)| / |P(A)|`` that counts as a match.
    patience : int or None, default=5
        How many higher ranks to try, once they explain no more than they would of
        noise. The best rank by generalised cross-validation is then the answer, unless
        held-out entries show that it is too high. None goes on until the entries are
        matched.
    dtype : {"float32", "float64"}, default="float64"
        The precision of the factors and of an exact fit. On 50,000 noisy entries or
        more, steps may be in float32.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the search for each new factor and the choice of any held-out entries.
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
        Whether the search ended with no rank that matches the entries.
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

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> rng = np.random.default_rng(0)
    >>> whole = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30))
    >>> observed = np.where(rng.random(whole.shape) < 0.7, whole, np.nan)
    >>> model = mcfast.MinRank().fit(observed)
    >>> np.allclose(model.to_dense(), whole, atol=0.05)
    True
    >>> model.rank_
    2
    """

    rank: int | None = None
    _: KW_ONLY
    max_iter: int = 2000
    tol: float = 1e-6
    patience: int | None = 5
    dtype: DTypeLike = "float64"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rules: ClassVar[dict[str, Rule]] = {
        "rank": number(1, integer=True, also=[None]),
        "patience": number(1, integer=True, also=[None]),
    }

    def _solve(self, ratings: Ratings) -> Fit:
        problem, seed = self._problem(ratings), draw_seed(self.random_state)
        loop = self._loop()
        search = _Search(problem, self.rank, self.tol, self.patience, seed)
        search, fit = self._run(search, loop)
        result = search.result
        # The data is noisy, and may be better fitted around its centre.
        if search.gave_up and search.patience:
            centre, error = Centre(problem, self.rank), search.expected_error(result)
            rest = _Search(
                centre.rest,
                centre.rest_rank,
                self.tol,
                self.patience,
                seed,
                centre.used_share,
            )
            if error > NEARLY_EXACT * rest.expected_error(centre.zero):
                rest, rest_fit = self._run(rest, loop)
                best = min(centre.zero, rest.result, key=rest.expected_error)
                if rest.expected_error(best) < (1 - _STALL / 10) * error:
                    fit, result = rest_fit, centre.plus(best)
                    for row in fit.history:
                        row["rank"] += centre.alone.rank
                        row["residual"] *= centre.alone.residual
        return self._finish(fit, result, problem, 0.0, search.gave_up)

    def _run(self, search: _Search, loop: Loop) -> tuple[_Search, Fit]:
        """Make the search, and again under a lower cap if held-out entries show its
        rank to be too high.
        """
        errors: dict[int, float] = {}

        def is_hopeless(result: Iterate) -> bool:
            errors.update(self._errors_by_rank(search, result.rank))
            least = min(errors.values(), default=0)
            return errors.get(result.rank, 0) > max(
                _HOPELESS * search.expected_error(result), _CLEARLY_WORSE * least
            )

        # A sparse matrix may predict wildly right up to the rank that matches, so only
        # a table can be judged early.
        is_table = 2 * len(search.entries) > math.prod(search.problem.shape)
        fit = loop.run(
            search.sweeps(
                is_hopeless if is_table and is_large(search.problem) else None
            )
        )
        if not (
            search.is_doubtful
            and (errors := errors or self._errors_by_rank(search, search.result.rank))
        ):
            return search, fit
        errors = {
            rank: error for rank, error in errors.items() if rank <= search.result.rank
        }
        best = min(errors, key=errors.__getitem__)
        if errors[max(errors)] <= _CLEARLY_WORSE * errors[best]:
            return search, fit
        lower = search.again(search.problem, max(best, 1))
        return lower, loop.run(lower.sweeps())

    def _errors_by_rank(self, search: _Search, cap: int) -> dict[int, float]:
        """The RMSE on entries that are held out of another such search. It is empty if
        there are too few.
        """
        if not (
            split := validation_split(search.problem, _HELD_OUT_SHARE, search.seed)
        ):
            return {}
        errors_of, trial = (
            self._held_out_errors(split.held_out, search.problem),
            search.again(split.train, cap),
        )
        steps = (
            sweep.state for sweep in itertools.islice(trial.sweeps(), self.max_iter)
        )
        return {step.rank: math.sqrt(np.mean(errors_of(step) ** 2)) for step in steps}


class _Search:
    result: Iterate  # the answer, after each of the sweeps
    low_rank: SVD
    errors: np.ndarray

    def __init__(
        self,
        problem: Problem,
        cap: int | None,
        tol: float,
        patience: int | None,
        seed: int,
        used_share: float = 0.0,
    ) -> None:
        self.problem, self.norm, self.rng = (
            problem,
            norm_of(problem.by_user),
            np.random.default_rng(seed),
        )
        self.seed, self.directions = seed, Shrinkage("randomized", 1, self.rng)
        # Of the entries, as parameters that were fitted beforehand.
        self.used_share = used_share
        self.is_rough = is_large(problem) and self._spare(1) >= _FIRST_ROUGH_SPARE
        self._work_on(rough(problem) if self.is_rough else problem)
        self.floor = 30 * float(np.finfo(problem.dtype).eps)
        self.tol = tol and max(tol, self.floor)
        # A table with no gaps, or with very few entries, has nothing to generalise to
        # or from.
        must_match = len(self.entries) < _FEW_ENTRIES or len(self.entries) == math.prod(
            problem.shape
        )
        self.patience = None if must_match else patience
        self.most = min(
            math.inf if cap is None else cap,
            highest_telling_rank(problem) if self.patience else min(problem.shape),
        )
        self.weight, self.gave_up = _PRIOR_WEIGHT, False
        self.root_mean_square = self.norm / math.sqrt(len(self.entries))

    def again(self, problem: Problem, cap: int) -> _Search:
        return _Search(
            problem, cap, self.tol, self.patience, self.seed, self.used_share
        )

    @property
    def is_doubtful(self) -> bool:
        """Whether cross-validation chose a high rank. It overlooks factors that fit
        only a few rows or columns.
        """
        rank = self.result.rank
        return (
            bool(self.gave_up and self.patience)
            and rank > 2
            and self._spare(rank) < _DOUBTFUL_SPARE
        )

    def _work_on(self, problem: Problem) -> None:
        self.entries, self.pattern = (
            problem.by_user,
            Pattern(problem.by_user, problem.n_jobs),
        )
        self.solver = GaussNewton(self.pattern)

    def expected_error(self, iterate: Iterate) -> float:
        """The RMSE to expect in the gaps, by generalised cross-validation."""
        spare = self._spare(iterate.rank)
        return (
            iterate.residual * self.root_mean_square / spare if spare > 0 else math.inf
        )

    def _spare(self, rank: int) -> float:
        """The share of the entries that the parameters do not use up."""
        return (
            1
            - self.used_share
            - freedom(rank, self.problem) / len(self.problem.by_user)
        )

    def sweeps(
        self, is_hopeless: Callable[[Iterate], bool] | None = None
    ) -> Iterator[Sweep]:
        """`is_hopeless` is asked once, at the rank from which only a match could change
        the answer.
        """
        self._move_to(SVD.zero(self.problem.shape, self.entries.values.dtype))
        if not (self.most and self.errors.any()):
            yield self.result.sweep(True)
            return
        best, best_score, idle = None, math.inf, 0
        while True:
            rank = self.low_rank.rank
            yield from self._descend(
                self._grown() if rank < self.most else self.low_rank
            )
            if self.result.residual < self.tol:
                yield from self._polish()
                return
            score, idle = self.expected_error(self.result), idle + 1
            if score < (1 - _STALL / 10) * best_score or best is None:
                best_score, idle = score, 0
                if (
                    self._spare(self.low_rank.rank) > _TRUSTED_SPARE
                    or best is None
                    or not best.rank
                ):
                    best = self.result
            # The penalty has left no room for the new factor.
            if self.low_rank.rank <= rank and not self.patience:
                self.weight = max(self.weight / 2, _LEAST_WEIGHT)
            exhausted = self.low_rank.rank == self.most and self.weight == _LEAST_WEIGHT
            if (
                is_hopeless
                and self.tol
                and self.patience
                and self._spare(self.low_rank.rank) <= _TRUSTED_SPARE
            ):
                exhausted, is_hopeless = exhausted or is_hopeless(self.result), None
            if self.tol and (exhausted or idle == self.patience):
                self.result, self.gave_up = best if self.patience else self.result, True
                yield self.result.sweep(True)
                return

    def _descend(self, start: SVD) -> Iterator[Sweep]:
        """Steps at one rank, until they fit the entries or stall."""
        self._step(start)
        while True:
            yield self.result.sweep(False)
            before = self.result.residual
            if before < self.tol or not self.low_rank.rank:
                return
            self._step(self.low_rank)
            if self.result.residual > (1 - _STALL) * before:
                yield self.result.sweep(False)
                return

    def _polish(self) -> Iterator[Sweep]:
        """A row with barely enough entries is still far off when the residual meets
        `tol`. A few more steps mend it.
        """
        while True:
            before, self.weight = (
                self.result.residual,
                max(self.weight / 10, _LEAST_WEIGHT),
            )
            self._step(self.low_rank)
            if not self.floor < self.result.residual < 0.9 * before:
                break
            yield self.result.sweep(False)
        fitted = self.result
        while self.result.residual < self.tol:  # is the last factor needed?
            fitted = self.result
            if self.low_rank.rank <= 1:
                break
            self._step(self.low_rank.leading(self.low_rank.rank - 1))
        self.result = fitted
        yield fitted.sweep(True)

    def _step(self, start: SVD) -> None:
        """Each factor's penalty is the noise's variance over its own. Those that it
        drives far below the noise go.
        """
        if self.is_rough and (
            self.result.residual < _ROUGH_RESIDUAL
            or self._spare(start.rank) < _ROUGH_SPARE
        ):
            self.is_rough, start = False, start.astype(self.problem.dtype)
            self._work_on(self.problem)
        spare = max(self._spare(start.rank), 0.25) * len(self.entries)
        error_norm = max(self.result.residual, self.floor) * self.norm
        penalties = (
            self.weight
            * error_norm**2
            / spare
            * math.sqrt(math.prod(self.problem.shape))
            / start.values
        )
        # With many entries to spare, alternating gains as much as Gauss-Newton does, in
        # a fifth of the time.
        found = (
            self.solver.alternate(*start.factors(), penalties)
            if self.is_rough
            else self.solver.step(start, penalties)
        )
        self._move_to(
            found.leading(
                int(np.count_nonzero(found.values > _NEGLIGIBLE * error_norm))
            )
        )

    def _move_to(self, low_rank: SVD) -> None:
        left, right = low_rank.factors()
        self.errors, squares = residuals(self.entries, left, right, self.problem.n_jobs)
        residual = math.sqrt(squares) / self.norm
        self.low_rank, self.result = low_rank, Iterate(left, right, residual, residual)

    def _grown(self) -> SVD:
        """The current solution with the leading direction of the errors added.

        A very sparse matrix's singular vectors cling to its heaviest rows and columns,
        so these are evened out first.
        """
        entries, errors = self.entries, self.errors
        squares, n_jobs = errors**2, self.problem.n_jobs
        by_row, by_column = (
            ((sums + (sums.mean() or 1.0)) ** -0.5).astype(errors.dtype)
            for sums in (
                entries.row_sums(squares, n_jobs=n_jobs),
                entries.column_sums(squares, n_jobs=n_jobs),
            )
        )
        evened = Scaled(self.pattern.operator(errors), by_row, by_column)
        if self.is_rough:  # the directions that came second last time are a good start
            for _ in range(_ROUGH_POWER_STEPS):
                new = self.directions.track(evened, 0.0)
        else:
            new = randomized_svd(
                evened, 1, power_steps=30, oversampling=7, tol=1e-4, seed=self.rng
            )
        shape = scores(entries, new.left, new.right, n_jobs)
        size = abs(float(errors @ shape)) / (float(shape @ shape) or 1.0) or 1.0
        new = new._replace(values=np.array([size], errors.dtype))
        return SVD(
            *(
                np.concatenate(pair, axis=-1)
                for pair in zip(self.low_rank, new, strict=True)
            )
        )
