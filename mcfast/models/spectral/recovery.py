"""What the methods with no penalty to choose share. They fit ever more closely, so on noisy data they must stop."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import scores
from mcfast.linalg.tall import product_svd
from mcfast.models.base import Model
from mcfast.models.form import Form, Side
from mcfast.models.loop import Fit, Sweep
from mcfast.models.parameters import draw_seed
from mcfast.models.problem import MIN_HELD_OUT, Problem
from mcfast.models.ridge import fold_in

_NEARLY_EXACT = 0.6  # a held-out error below this share of the deviation may come from gaps and not from noise
_USELESS = 1.25  # a held-out error above this many deviations is clearly worse than the mean's
_CRAWL_STEPS = 100  # in which such an error must fall by a tenth
_FRUITLESS_FALL = 0.7  # the residual's fall, with no held-out gain, that also counts as noise
_STANDARD_ERRORS = 3.0
_LEAST_WAIT = 30  # steps in which the residual must halve
_TELLING_SHARE = 0.85  # of the entries, as parameters
_SMALL_PROBLEM = 2000
_LARGEST_RAISED_SHARE = 0.2  # a small problem holds out more than it is asked to, or it could hold out nothing


@dataclass(frozen=True, eq=False)
class Iterate:
    left: np.ndarray
    right: np.ndarray
    residual: float  # |P(left @ right' - A)| / |P(A)|
    change: float  # what is compared with `tol`
    metrics: dict[str, float] = field(default_factory=dict)

    def sweep(self, may_stop: bool, **metrics: float) -> Sweep:
        row = {"residual": self.residual, "rank": self.left.shape[1], **self.metrics, **metrics}
        return Sweep(NO_FORM, self.change, row, may_stop)


NO_FORM = Form.zeros((0, 0), 0, np.float64)  # for sweeps that the loop does not validate: only one is made a form


class Trial:
    """Follows a run that leaves some entries out, until it converges or begins to fit noise."""

    def __init__(self, errors_of: Callable[[Iterate], np.ndarray], tol: float, fruitless_fall: float) -> None:
        self.errors_of, self.tol, self.fruitless_fall = errors_of, tol, fruitless_fall
        self.best_error, self.best_count, self.ended, self.noisy = math.inf, 0, False, True

    def sweeps(self, iterates: Iterable[Iterate], unit: float) -> Iterator[Sweep]:
        bests = []
        for count, self.last in enumerate(iterates, 1):
            squares = self.errors_of(self.last) ** 2
            error = math.sqrt(squares.mean())
            if error < self.best_error:
                self.best, self.best_error, self.best_count, best_squares = self.last, error, count, squares
            bests.append(self.best_error)
            self.useless = self.best_error > _USELESS and len(squares) >= _SMALL_PROBLEM / 10
            if self.last.change < self.tol:
                self.ended, self.noisy = True, self.last.residual > 10 * self.tol and error > 1.001 * self.best_error
            elif self.useless and count > 2 * _CRAWL_STEPS and self.best_error > 0.9 * bests[-_CRAWL_STEPS]:
                self.ended = True
            elif count >= self.best_count + 5:
                excess = squares - best_squares
                worse = excess.mean() > _STANDARD_ERRORS * excess.std() / math.sqrt(len(excess))
                fall = self.last.residual / (self.best.residual or 1.0)
                self.ended = (worse and fall < 0.95) or fall < (
                    _FRUITLESS_FALL if self.useless else self.fruitless_fall
                )
            yield self.last.sweep(self.ended, validation_rmse=error * unit)


class Replay:
    """The run on all entries: to convergence, or as far as was best in a trial that met noise."""

    def __init__(self, tol: float, trial: Trial | None, problem: Problem) -> None:
        self.tol, self.trial, self.problem = tol, trial, problem
        self.stopped_at: int | None = None

    def sweeps(self, iterates: Iterable[Iterate]) -> Iterator[Sweep]:
        trial, halved_at, level = self.trial, 0, math.inf
        for count, iterate in enumerate(iterates, 1):
            done = iterate.change < self.tol
            if self.stopped_at is None or (done and iterate.residual < 10 * self.tol):
                self.result, self.stopped_at = iterate, None
            if trial is not None and not done:
                reached = iterate.residual <= trial.best.residual or count >= 1.25 * trial.best_count
                if self.stopped_at is None and reached:
                    self.stopped_at = count
                if iterate.residual < level / 2:
                    halved_at, level = count, iterate.residual
                done = self.stopped_at is not None and not self._hopeful(trial, iterate, count - halved_at)
            yield iterate.sweep(done)

    def _hopeful(self, trial: Trial, iterate: Iterate, since_halved: int) -> bool:
        """With the held-out entries back, an exact fit may be in reach. It counts only with fewer parameters than
        entries, which noise cannot bring about. A small problem's trial says little, and looking on costs little."""
        n = len(self.problem.by_user)
        if freedom(iterate.left.shape[1], self.problem) >= n:
            return False
        if n < _SMALL_PROBLEM:
            return since_halved < 10 * _LEAST_WAIT
        return trial.best_error < _NEARLY_EXACT and since_halved < max(_LEAST_WAIT, trial.best_count // 2)


def _hold_out(problem: Problem, share: float, seed: int) -> tuple[Problem, SparseRows] | None:
    """As `Problem.hold_out`, less the entries that took a row's or column's last: no fit could predict those."""
    least = min((MIN_HELD_OUT + 1) / len(problem.source), _LARGEST_RAISED_SHARE)
    if (parts := problem.hold_out(share and max(share, least), seed)) is None:
        return None
    rest, held_out = parts
    held_out = held_out.select((rest.user_weights[held_out.rows()] > 0) & (rest.item_weights[held_out.indices] > 0))
    usable = len(held_out) > 1 and (held_out.weights is None or held_out.weights.any())
    return (rest, held_out) if usable else None


def freedom(rank: int, problem: Problem) -> int:
    """The number of parameters in a matrix of this rank, over the rows and columns that have entries."""
    m, n = np.count_nonzero(problem.user_weights), np.count_nonzero(problem.item_weights)
    rank = min(rank, int(m), int(n))
    return rank * int(m + n - rank)


def highest_telling_rank(problem: Problem) -> int:
    """Above this rank nearly any values can be matched, so that a match says nothing about the gaps, if any."""
    n, size = len(problem.by_user), min(problem.shape)
    if n == freedom(size, problem):
        return size
    return max(bisect.bisect_left(range(size + 1), _TELLING_SHARE * n, key=lambda rank: freedom(rank, problem)) - 1, 1)


def norm_of(entries: SparseRows) -> float:
    return float(np.linalg.norm(entries.values)) or 1.0


class RecoveryModel(Model):
    """A subclass adds `_iterates`. After `fit`, `residual_` is |P(R - A)| / |P(A)|, and `stopped_early_` tells whether
    the data proved noisy, so that the fit ended before it met `tol`."""

    _rank_is_cap = True
    _resumes: ClassVar[bool] = True  # whether `_iterates` can go on from an iterate on other entries
    _fruitless_fall: ClassVar[float] = _FRUITLESS_FALL
    _takes_weights: ClassVar[bool] = False
    validation_fraction: Any
    dtype: DTypeLike
    random_state: Any
    residual_: float
    stopped_early_: bool
    fold_in_reg_: tuple[float, float]  # the ridge penalties for new users and for new items

    def _iterates(self, problem: Problem, seed: int, start: Iterate | None) -> Iterator[Iterate]:
        raise NotImplementedError

    def _held_out_share(self) -> float:
        return self.validation_fraction

    def _held_out_errors(self, held_out: SparseRows, problem: Problem) -> Callable[[Iterate], np.ndarray]:
        return lambda iterate: held_out.values - scores(held_out, iterate.left, iterate.right, self.n_jobs)

    def _problem(self, ratings: Ratings) -> Problem:
        if ratings.by_user.weights is not None and not self._takes_weights:
            name = type(self).__name__
            raise ValueError(f"{name} fits every entry alike and takes no weights; leave them out, or use SoftImpute")
        return Problem.standardized(ratings.by_user, False, self.dtype, self.n_jobs)

    def _solve(self, ratings: Ratings) -> Fit:
        problem, seed = self._problem(ratings), draw_seed(self.random_state)
        loop = replace(self._loop(), tol=math.inf)  # `Trial` and `Replay` decide where it may stop
        parts = _hold_out(problem, self._held_out_share() if self.tol else 0, seed)
        trial, start, earlier = None, None, []
        if parts is not None:
            trial = Trial(self._held_out_errors(parts[1], problem), self.tol, self._fruitless_fall)
            rows = loop.run(trial.sweeps(self._iterates(parts[0], seed, None), problem.unit)).history
            if not trial.noisy and self._resumes:
                start, earlier = trial.last, rows
            del parts
        replay = Replay(self.tol, trial if trial and trial.noisy else None, problem)
        fit = loop.run(replay.sweeps(self._iterates(problem, seed, start)))
        fit.history = earlier + fit.history[: replay.stopped_at]
        if replay.stopped_at is not None and trial is not None:
            fit.converged = (trial.ended or trial.best_count < 0.9 * self.max_iter) and not trial.useless
            if trial.useless:
                fit.shortfall = (
                    "it predicts held-out entries worse than their mean does. The rows have too few entries for a "
                    "model with no biases: use SoftImpute"
                )
        noise = trial.best_error if trial is not None and (replay.stopped_at or not trial.noisy) else 0.0
        return self._finish(fit, replay.result, problem, noise, replay.stopped_at is not None)

    def _finish(self, fit: Fit, result: Iterate, problem: Problem, noise: float, stopped_early: bool) -> Fit:
        low_rank, entries = product_svd(result.left, result.right), problem.by_user
        rounding = 10 * np.finfo(problem.dtype).eps * low_rank.values.max(initial=0)
        low_rank = low_rank.leading(int(np.count_nonzero(low_rank.values > rounding)))
        fit.form = Form.of(*low_rank.factors()).use_average_for_unknown(problem.user_weights, problem.item_weights)
        fit.form.rescale(problem.unit)
        # A new row's most probable factors, if they vary as the known rows' do and its entries are as noisy as theirs.
        mean_square = norm_of(entries) ** 2 / len(entries)
        variance = max(noise**2, (result.residual**2 + 100 * float(np.finfo(problem.dtype).eps)) * mean_square)
        typical = float(np.median(low_rank.values)) if low_rank.rank else 1.0
        fit.attributes = {
            "residual_": result.residual,
            "stopped_early_": stopped_early,
            "fold_in_reg_": tuple(variance * n / typical * problem.unit for n in problem.shape),
        }
        return fit

    def _fold_in(self, entries: SparseRows, side: str, other: Side) -> Side:
        # Drawn towards the average row: with no biases, a row drawn towards zero would predict zero.
        form = self.fitted.form
        average = (form.users if side == "user" else form.items).unknown
        gaps = entries.with_values(entries.values - np.einsum("ij,j", other.rows, average)[entries.indices])
        folded = fold_in(gaps, other, form, self.fold_in_reg_[side == "item"], None, self.n_jobs)
        folded.rows += average
        return folded
