"""Early stopping for the methods that fit ever more closely: a validation run, and its
replay on all entries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mcfast.models.spectral.iterate import USELESS, Iterate, freedom
from mcfast.solvers.holdout import MIN_HELD_OUT, Split, hold_out
from mcfast.solvers.loop import Sweep
from mcfast.solvers.problem import Problem

# A held-out error below this share of a simple guess's may come from gaps and not from
# noise.
NEARLY_EXACT = 0.6
# A held-out error worse than the mean's must fall by a tenth in this many steps.
_CRAWL_STEPS = 100
# On held-out entries, in deviations: such a fit is on its way to being exact.
NEGLIGIBLE_ERROR = 0.05
# A run that seeks no exact fit ends when this many steps lower the held-out error by
# less than this share.
_IDLE_STEPS, _LEAST_GAIN = 10, 3e-4
_PATIENCE = 5  # steps past the best one, before the tests for noise apply
# A residual that falls to this share with no held-out gain is fitting noise.
_FRUITLESS_FALL = 0.7
# Of the residual, as when multipliers grow against a cap on the rank that rules out a
# match.
_RUNAWAY_RISE = 1.5
# By which the held-out error must exceed its best to count as rising.
_STANDARD_ERRORS = 3.0
# Behind a rival's held-out error, after as many steps as it took; at half, four times
# this.
_TOLERATED_LAG = 0.05
_LEAST_WAIT = 30  # steps in which the residual must halve
# With fewer entries, validation is too noisy to rule out an exact fit.
_SMALL_PROBLEM = 2000
# A small problem's held-out share is raised up to this, to reach MIN_HELD_OUT.
_LARGEST_RAISED_SHARE = 0.2


def validation_split(problem: Problem, share: float, seed: int) -> Split | None:
    least = min((MIN_HELD_OUT + 1) / len(problem.source), _LARGEST_RAISED_SHARE)
    split = hold_out(problem, share and max(share, least), seed, predictable=True)
    return split if split and len(split.held_out) > 1 else None


def _exceeds(squares: np.ndarray, others: np.ndarray, standard_errors: float) -> bool:
    excess = squares - others
    return bool(excess.mean() > standard_errors * excess.std() / math.sqrt(len(excess)))


class ValidationRun:
    """Follows a run that leaves some entries out, until it converges or begins to fit
    noise.

    A run that reaches `rank_limit` is fitting noise. `is_steady` says that the held-out
    error of an exact fit never stands still while its residual falls. One that does not
    `seek_exact` fits also ends once its gains are slight. Any run ends at a held-out
    error below `enough`, or if it is too far behind a finished `rival` to catch up.
    """

    def __init__(
        self,
        errors_of: Callable[[Iterate], np.ndarray],
        tol: float,
        rank_limit: float,
        is_steady: bool,
        seek_exact: bool,
        enough: float = 0.0,
        rival: ValidationRun | None = None,
    ) -> None:
        self.errors_of, self.tol, self.rank_limit, self.is_steady = (
            errors_of,
            tol,
            rank_limit,
            is_steady,
        )
        self.seek_exact, self.enough, self.rival = seek_exact, enough, rival
        self.history: list[dict[str, float]] = []
        self.best_error, self.best_count, self.ended, self.noisy = (
            math.inf,
            0,
            False,
            True,
        )

    def sweeps(self, iterates: Iterable[Iterate], unit: float) -> Iterator[Sweep]:
        best_errors = []
        for count, self.last in enumerate(iterates, 1):
            squares = self.errors_of(self.last) ** 2
            error = math.sqrt(squares.mean())
            if error < self.best_error:
                self.best, self.best_error, self.best_count, self.best_squares = (
                    self.last,
                    error,
                    count,
                    squares,
                )
            best_errors.append(self.best_error)
            if self.last.rank >= self.rank_limit or error < self.enough:
                self.ended = True
            elif self.last.change < self.tol:
                self.ended, self.noisy = (
                    True,
                    self.last.residual > 10 * self.tol
                    and error > 1.001 * self.best_error,
                )
            elif self._crawls(best_errors) or self._is_outrun(count):
                self.ended = True
            elif count >= self.best_count + _PATIENCE:
                fall = self.last.residual / (self.best.residual or 1.0)
                rising = fall < 0.95 and _exceeds(
                    squares, self.best_squares, _STANDARD_ERRORS
                )
                is_lost = (
                    count >= self.best_count + _CRAWL_STEPS
                    and self.best_error > NEGLIGIBLE_ERROR
                )
                runs_away = is_lost and fall > _RUNAWAY_RISE
                self.ended = (
                    rising
                    or runs_away
                    or (fall < _FRUITLESS_FALL and (self.is_steady or self.useless))
                )
            yield self.last.sweep(self.ended, validation_rmse=error * unit)

    def _crawls(self, best_errors: list[float]) -> bool:
        if not self.seek_exact:
            return (
                len(best_errors) > _IDLE_STEPS
                and self.best_error > (1 - _LEAST_GAIN) * best_errors[-_IDLE_STEPS]
            )
        is_late = self.useless and len(best_errors) > 2 * _CRAWL_STEPS
        return is_late and self.best_error > 0.9 * best_errors[-_CRAWL_STEPS]

    def _is_outrun(self, count: int) -> bool:
        if self.rival is None:
            return False
        earliness = max(len(self.rival.history), _LEAST_WAIT, count) / count
        return (
            self.best_error
            > (1 + _TOLERATED_LAG * earliness**2) * self.rival.best_error
        )

    def is_reached(self, iterate: Iterate, count: int) -> bool:
        """Whether the run on all entries now fits as closely as this one did at its
        best step.

        It may take a quarter more steps for that, since from a start at zero it is
        slower to get going.
        """
        most_steps = int(1.25 * self.best_count) if self.seek_exact else self.best_count
        return iterate.residual <= self.best.residual or count >= most_steps

    @property
    def useless(self) -> bool:
        return (
            self.best_error > USELESS and len(self.best_squares) >= _SMALL_PROBLEM / 10
        )

    def beats(self, other: ValidationRun) -> bool:
        return _exceeds(other.best_squares, self.best_squares, 1.0)

    def wait_for_exact_fit(self, problem: Problem) -> int:
        """The `wait` for `Replay`: with the held-out entries back, an exact fit may be
        possible after all.

        It is long for a small problem, whose validation is unreliable and whose steps
        are cheap.
        """
        if len(problem.by_user) < _SMALL_PROBLEM:
            return 10 * _LEAST_WAIT
        return (
            max(_LEAST_WAIT, self.best_count // 2)
            if self.best_error < NEARLY_EXACT
            else 0
        )


class Replay:
    """The run on all entries. Given a validation run that met noise, it stops where
    that run was best.

    It first tries further steps while the residual halves every `wait` steps, and keeps
    them if the fit proves exact. It gives that up once there are as many parameters as
    entries, since those can match noise too.
    """

    result: Iterate
    n_steps: int  # that led to the result

    def __init__(
        self,
        problem: Problem,
        tol: float,
        run: ValidationRun | None = None,
        wait: int = 0,
    ) -> None:
        self.problem, self.tol, self.run, self.wait = problem, tol, run, wait
        self.stopped_early = False

    def sweeps(self, iterates: Iterable[Iterate]) -> Iterator[Sweep]:
        run, halved_at, level = self.run, 0, math.inf
        for count, iterate in enumerate(iterates, 1):
            done = iterate.change < self.tol
            if done and (not self.stopped_early or iterate.residual < 10 * self.tol):
                self.result, self.n_steps, self.stopped_early = iterate, count, False
            elif not self.stopped_early and (
                run is None or count == 1 or iterate.residual < self.result.residual
            ):
                # A step that overshot is no place to stop.
                self.result, self.n_steps = iterate, count
            if run is not None and not done:
                self.stopped_early |= run.is_reached(iterate, count)
                if iterate.residual < level / 2:
                    halved_at, level = count, iterate.residual
                done = self.stopped_early and (
                    count - halved_at >= self.wait
                    or freedom(iterate.rank, self.problem) >= len(self.problem.by_user)
                )
            yield iterate.sweep(done)
