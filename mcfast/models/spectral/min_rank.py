"""The matrix of lowest rank that matches the entries, as far as a heuristic can find it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast.data.ratings import Ratings
from mcfast.linalg.operators import Pattern
from mcfast.linalg.products import residuals
from mcfast.linalg.svd import randomized_svd
from mcfast.linalg.tall import SVD
from mcfast.models.loop import Fit, Sweep
from mcfast.models.parameters import Rule, draw_seed, number
from mcfast.models.problem import Problem
from mcfast.models.spectral.gauss_newton import GaussNewton
from mcfast.models.spectral.recovery import Iterate, RecoveryModel, freedom, norm_of

_STALL = 0.01  # a residual that falls by less than this share in a step asks for a higher rank
_PRIOR_WEIGHT, _LEAST_WEIGHT = 0.5, 1e-6  # of the ridge penalties
_NEGLIGIBLE = 1e-3  # a singular value, as a share of the norm of the errors
_FEW_ENTRIES = 300  # too few to tell noise from rank


class MinRank(RecoveryModel):
    """Looks for the lowest rank that fits the entries. The problem is NP-hard, so this is a heuristic.

    The rank grows by one whenever Gauss-Newton steps stall. What is not fitted yet counts as noise, and each factor
    bears the ridge penalty that a Gaussian prior of its own size would give it. That keeps the factors of sparse rows
    from running away, and it vanishes with the residual.

    Parameters
    ----------
    rank : a cap on the rank.
    tol : the relative residual |P(R - A)| / |P(A)| that counts as a fit.
    patience : how many higher ranks to try, once they explain no more than they would of noise. The best rank by
        generalised cross-validation is then the answer. None goes on until the entries are matched.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "rank": number(1, integer=True, also=[None]),
        "patience": number(1, integer=True, also=[None]),
    }

    def __init__(
        self,
        rank: int | None = None,
        *,
        max_iter: int = 2000,
        tol: float = 1e-6,
        patience: int | None = 5,
        dtype: DTypeLike = "float64",
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        self.rank = rank
        self.max_iter = max_iter
        self.tol = tol
        self.patience = patience
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _solve(self, ratings: Ratings) -> Fit:
        problem = self._problem(ratings)
        search = _Search(problem, self.rank, self.tol, self.patience, draw_seed(self.random_state))
        fit = replace(self._loop(), tol=math.inf).run(search.sweeps())
        return self._finish(fit, search.result, problem, 0.0, search.gave_up)


class _Search:
    def __init__(self, problem: Problem, cap: int | None, tol: float, patience: int | None, seed: int) -> None:
        self.problem, self.entries, self.norm = problem, problem.by_user, norm_of(problem.by_user)
        self.pattern = Pattern(self.entries, problem.n_jobs)
        self.solver, self.rng = GaussNewton(self.pattern), np.random.default_rng(seed)
        self.most = min(cap or math.inf, *problem.shape)
        self.floor = 30 * float(np.finfo(problem.dtype).eps)
        self.tol = tol and max(tol, self.floor)
        self.patience = math.inf if patience is None or len(self.entries) < _FEW_ENTRIES else patience
        self.gave_up = False

    def sweeps(self) -> Iterator[Sweep]:
        """`result` is the answer after each."""
        low_rank = SVD.zero(self.problem.shape, self.problem.dtype)
        errors, best = self._measure(low_rank)
        self.result, best_score, idle, weight, grow = best, math.inf, 0, _PRIOR_WEIGHT, True
        if not errors.any():
            yield best.sweep(True)
        while True:
            before, rank = self.result.residual, low_rank.rank
            if grow:
                low_rank = self._grown(low_rank, errors)
            low_rank = self._pruned(self.solver.step(low_rank, self._penalties(low_rank.values, weight)))
            errors, self.result = self._measure(low_rank)
            if self.result.residual < self.tol:
                # A row with barely enough entries is still far off here. The last steps are few, and mend it.
                fitted = not self.floor < self.result.residual < 0.9 * before
                if fitted:
                    self.result = self._simplest(low_rank)
                grow, weight = False, max(weight / 10, _LEAST_WEIGHT)
                yield self.result.sweep(fitted)
                continue
            stalled = self.result.residual > (1 - _STALL) * before and (not grow or low_rank.rank <= rank)
            grow = low_rank.rank == 0 or (stalled and low_rank.rank < self.most)
            if stalled:
                spare = 1 - freedom(low_rank.rank, self.problem) / len(self.entries)
                score = self.result.residual / spare if spare > 0 else math.inf
                idle += 1
                if score < (1 - _STALL / 10) * best_score:
                    best, best_score, idle = self.result, score, 0
                elif self.patience == math.inf:
                    weight /= 2
                capped = low_rank.rank == self.most and weight < _LEAST_WEIGHT
                if self.tol and (idle >= self.patience or capped):
                    self.result, self.gave_up = self.result if capped else best, True
            yield self.result.sweep(self.gave_up)

    def _measure(self, low_rank: SVD) -> tuple[np.ndarray, Iterate]:
        left, right = low_rank.factors()
        errors, squares = residuals(self.entries, left, right, self.problem.n_jobs)
        residual = math.sqrt(squares) / self.norm
        return errors, Iterate(left, right, residual, residual)

    def _penalties(self, values: np.ndarray, weight: float) -> np.ndarray:
        """The noise's variance over the variance of each factor."""
        spare = max(len(self.entries) - freedom(len(values), self.problem), len(self.entries) / 4)
        noise = (max(self.result.residual, np.finfo(self.problem.dtype).eps) * self.norm) ** 2 / spare
        return weight * noise * math.sqrt(math.prod(self.problem.shape)) / values

    def _grown(self, low_rank: SVD, errors: np.ndarray) -> SVD:
        """With the leading direction of the errors added.

        A very sparse matrix's singular vectors cling to its heaviest rows and columns, so these are evened out first.
        """
        entries, squares = self.entries, errors**2
        by_row, by_column = (
            (sums + (sums.mean() or 1.0)) ** -0.5 for sums in (entries.row_sums(squares), entries.column_sums(squares))
        )
        evened = (errors * np.repeat(by_row, entries.counts) * by_column[entries.indices]).astype(errors.dtype)
        found = randomized_svd(
            self.pattern.operator(evened), 1, power_steps=30, oversampling=7, tol=1e-4, seed=self.rng
        )
        shape = -residuals(self.solver.zeros[0], found.left, found.right, self.problem.n_jobs)[0]
        size = abs(float(errors @ shape)) / (float(shape @ shape) or 1.0) or 1.0
        return SVD(
            np.hstack([low_rank.left, found.left]),
            np.append(low_rank.values, errors.dtype.type(size)),
            np.hstack([low_rank.right, found.right]),
        )

    def _pruned(self, low_rank: SVD) -> SVD:
        """Without the factors that their penalty has driven far below the noise."""
        floor = _NEGLIGIBLE * max(self.result.residual, self.floor) * self.norm
        return low_rank.leading(int(np.count_nonzero(low_rank.values > floor)))

    def _simplest(self, low_rank: SVD) -> Iterate:
        """The fit without any last factors that it does not need."""
        result = self.result
        while low_rank.rank > 1:
            low_rank = low_rank.leading(low_rank.rank - 1)
            lower = self._measure(self.solver.step(low_rank, self._penalties(low_rank.values, _PRIOR_WEIGHT)))[1]
            if lower.residual >= self.tol:
                break
            result = lower
        return result
