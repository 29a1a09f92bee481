"""The loop around every solver: stopping, validation, history and progress.

A solver is a generator of `Sweep`s, each a short native call, so Ctrl-C takes effect
between two of them.
"""

from __future__ import annotations

import copy
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from sklearn.exceptions import ConvergenceWarning

from mcfast._progress import progress_bar
from mcfast.errors import DivergenceError
from mcfast.solvers.holdout import RMSE, Measure, beyond_luck, hold_out
from mcfast.solvers.problem import Problem

State = TypeVar("State")

# So few are quick to make again, and one more than the best would overfit badly.
_FEW_SWEEPS = 3


@dataclass
class Sweep(Generic[State]):
    state: State  # as it stands, in the problem's units; the next sweep may change it
    change: float  # the solver's measure of progress, which is compared with `tol`
    metrics: dict[str, float] = field(default_factory=dict)  # one row of `history_`
    may_stop: bool = True  # false while a schedule is still under way
    # False for a warm-up, which validation must not choose however well it scores.
    is_answer: bool = True
    # The verdict of a solver with a stopping rule of its own, in place of `tol`'s.
    converged: bool | None = None


@dataclass
class Fit(Generic[State]):
    """The loop's result. With a scorer as its state, it is what a model's `_solve`
    returns.
    """

    state: State
    history: list[dict[str, float]] = field(default_factory=list)
    converged: bool = True
    shortfall: str = ""  # why it did not converge, if not for `max_iter`

    def of(self, state: Any) -> Fit[Any]:
        """The same report, for another state."""
        return replace(self, state=state)


def relative_change(before: float, after: float, floor: float = 0.0) -> float:
    """|before - after| as a share of the larger, or of `floor` once both are
    below it.
    """
    return (
        abs(before - after) / (max(abs(before), abs(after), floor) or 1.0)
        if math.isfinite(before)
        else math.inf
    )


@dataclass
class Loop:
    name: str
    max_iter: int
    tol: float
    # None: a bar only on a terminal, and only once the fit has proved long.
    verbose: bool | None = None
    started: float = field(default_factory=time.perf_counter)

    def run(self, sweeps: Iterable[Sweep[State]]) -> Fit[State]:
        """Sweep until the change is below `tol`, or `max_iter` times."""
        history = []
        for sweep, row in self._watch(sweeps, self.max_iter, self.name):
            history.append(row)
            converged = (
                sweep.may_stop and sweep.change < self.tol
                if sweep.converged is None
                else sweep.converged
            )
            if converged:
                break
        else:
            converged = len(history) < self.max_iter  # the solver ended by itself
        return Fit(sweep.state, history, converged)

    def validate(
        self,
        sweeps: Iterable[Sweep[State]],
        error: Callable[[State], float],
        patience: int,
        on_gain: Callable[[Fit[State]], None] | None = None,
    ) -> tuple[list[float], bool]:
        """Sweep until `patience` sweeps in a row bring the error no more than `tol`
        down.

        Returns the errors up to the best sweep, and whether the search ended before
        `max_iter`. `on_gain` is shown the fit so far after each sweep that is the best
        yet.
        """
        errors: list[float] = []
        history, mark, idle, best = [], math.inf, 0, 0
        for sweep, row in self._watch(
            sweeps, self.max_iter, f"{self.name} (validating)"
        ):
            errors.append(error(sweep.state))
            history.append(row)
            if not sweep.is_answer:
                continue
            if errors[-1] < mark - self.tol:
                mark, idle, best = errors[-1], 0, len(errors)
                if on_gain:
                    on_gain(Fit(sweep.state, history))
            elif sweep.may_stop and (idle := idle + 1) >= patience:
                break
        return errors[: best or None], idle >= patience or len(errors) < self.max_iter

    def stop_early(
        self,
        solver: Callable[[Problem, bool], Iterator[Sweep[State]]],
        problem: Problem,
        share: float,
        seed: int,
        patience: int = 3,
        measure: Measure = RMSE,
        rival: Callable[[Problem], Sweep[State]] | None = None,
        resume: Callable[[Problem, Fit[State]], Iterable[Sweep[State]]] | None = None,
    ) -> Fit[State]:
        """Find the best number of sweeps on a held-out share, then make that many on
        all entries.

        The solver takes the problem, and whether validation decides when to stop. With
        `tol=0`, or too few entries to hold any out, this is `run`. A `rival` gives a
        simpler answer in one step, which stands unless it is beaten.

        `resume` saves the second run: from all entries and the best fit, it gives
        sweeps that replace the last one.
        """
        split = hold_out(problem, share, seed) if self.tol else None
        if split is None:
            return self.run(solver(problem, False))
        sign, measured = (
            1 if measure.is_error else -1,
            measure.of(split.held_out, problem.n_jobs),
        )
        rival_error = sign * measured(rival(split.train).state) if rival else math.inf
        to_beat = beyond_luck(rival_error, len(split.held_out))
        best: Fit[State] | None = None

        def remember(fit: Fit[State]) -> None:
            nonlocal best
            best = None  # so that two copies never exist at once
            best = Fit(copy.deepcopy(fit.state), list(fit.history))

        errors, converged = self.validate(
            solver(split.train, True),
            lambda state: sign * measured(state),
            patience,
            remember if resume else None,
        )
        del split  # before the full problem takes its memory
        if rival and converged and errors[-1] > to_beat:
            errors, final = [rival_error], self._make([rival(problem)], 1)
        elif resume and best and len(errors) > _FEW_SWEEPS:
            final = self._make(resume(problem, best), self.max_iter)
            final.history = best.history[:-1] + final.history[-1:]
        else:
            final = self._make(solver(problem, True), len(errors))
        name, unit = (
            f"validation_{measure.name}",
            problem.unit if measure.is_error else -1,
        )
        history = [
            row | {name: error * unit}
            for row, error in zip(final.history, errors, strict=False)
        ]
        return Fit(final.state, history, converged)

    def warn_unless_converged(self, result: Fit, stacklevel: int) -> None:
        """`stacklevel` counts from the caller, as in `warnings.warn`."""
        if not result.converged and self.tol > 0:
            reason = (
                result.shortfall
                or f"it stopped at max_iter={self.max_iter}; raise max_iter or tol"
            )
            warnings.warn(
                f"{self.name} did not converge: {reason}",
                ConvergenceWarning,
                stacklevel=stacklevel + 1,
            )

    def _make(self, sweeps: Iterable[Sweep[State]], limit: int) -> Fit[State]:
        """Make `limit` sweeps, or as many as there are."""
        history = []
        for sweep, row in self._watch(sweeps, limit, self.name):
            history.append(row)
            state = sweep.state
        return Fit(state, history)

    def _watch(
        self, sweeps: Iterable[Sweep], limit: int, label: str
    ) -> Iterator[tuple[Sweep, dict[str, float]]]:
        with progress_bar(label, self.verbose, total=limit, unit="sweep") as bar:
            for sweep in itertools.islice(sweeps, limit):
                if math.isnan(sweep.change):
                    raise DivergenceError(f"{self.name} diverged")
                if not bar.disable:
                    bar.set_postfix(sweep.metrics, refresh=False)
                    bar.update()
                yield (
                    sweep,
                    {
                        "seconds": time.perf_counter() - self.started,
                        **sweep.metrics,
                        "change": sweep.change,
                    },
                )
