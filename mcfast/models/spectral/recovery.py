"""What the methods with no penalty to choose share. They fit ever more closely, so on
noisy data they must stop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Amounts, Flag, draw_seed
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import scores
from mcfast.linalg.tall import product_svd
from mcfast.models.spectral.centre import Centre
from mcfast.models.spectral.early_stopping import (
    NEARLY_EXACT,
    NEGLIGIBLE_ERROR,
    Replay,
    ValidationRun,
    validation_split,
)
from mcfast.models.spectral.iterate import (
    Iterate,
    dominance_of_mean,
    excessive_rank,
    is_large,
    norm_of,
    rough,
)
from mcfast.scoring.factors import Factors
from mcfast.scoring.fold_in import FactorScorer
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.loop import Fit, Loop
from mcfast.solvers.problem import Problem
from mcfast.solvers.ridge import regress

_SAMPLED_ROWS = 10_000  # about this many rows estimate how much each factor varies
_DOMINANT_CENTRE = 0.5  # `Centre` leaves less than this share of the values' norm


@dataclass(eq=False, kw_only=True)
class RecoveryScorer(FactorScorer, saved_as="recovery"):
    residual_: float
    stopped_early_: Flag
    fold_in_reg_: Amounts  # the ridge penalties for new users and for new items
    # `_spreads` of the users, where they were left out.
    user_spreads: Annotated[np.ndarray, "rank"] | None = None

    def _spreads(self, own: Factors, other: Factors) -> np.ndarray:
        """How much each factor varies among a side's rows, relative to a typical
        factor's size.
        """
        sample = own.factors[:: 1 + len(own) // _SAMPLED_ROWS].astype(np.float64)
        # As own's would be.
        squares = np.einsum(
            "ij,ij->j", other.factors, other.factors, dtype=np.float64
        ) / len(own)
        # What `fold_in_reg_` is meant for.
        typical = float(np.median(squares)) if self.rank_ else 0.0
        return np.sqrt(
            (sample.var(axis=0) + squares / len(own)) / (typical or 1.0)
        ).astype(self.dtype)

    def fold_in(
        self, entries: SparseRows, side: str, other: Factors, n_jobs: int | None
    ) -> Factors:
        """Draw each factor towards the average row's, the harder the less it varies
        among the known rows.
        """
        own = self.side(side)
        spreads = (
            self._spreads(own, other)
            if self.user_spreads is None
            else self.user_spreads
        )
        gaps = entries.with_values(
            entries.values - np.einsum("ij,j", other.rows, own.unknown)[entries.indices]
        )
        penalty = self.fold_in_reg_[side == "item"]
        folded = regress(
            gaps,
            Factors.of(other.factors * spreads),
            self.offset,
            penalty,
            None,
            n_jobs,
        )
        folded.factors[:] *= spreads
        folded.rows += own.unknown
        return folded

    def without_users(self) -> Self:
        spreads = (
            self._spreads(self.users, self.items)
            if len(self.users)
            else self.user_spreads
        )
        return replace(super().without_users(), user_spreads=spreads)


class RecoveryModel(Model):
    """Runs a method with some entries held out, to look for noise, and then on all. A
    subclass adds `_iterates`.
    """

    _rank_is_cap = True
    # Whether `_iterates` can go on from an iterate on other entries.
    _resumes: ClassVar[bool] = True
    # Then the method sets no rank of its own, so validation caps it.
    _minimises_norm: ClassVar[bool] = False
    _is_steady: ClassVar[bool] = True  # see `ValidationRun`
    # Then there is no need for a second validation run.
    _starts_centred: ClassVar[bool] = False
    _takes_weights: ClassVar[bool] = False
    rank: Any
    validation_fraction: Any
    dtype: DTypeLike
    random_state: Any

    def _iterates(
        self, problem: Problem, rank: int | None, seed: int, start: Iterate | None
    ) -> Iterator[Iterate]:
        """Yield the steps of the subclass's method, from `start` if there is one.

        `rank` replaces the parameter, and is None where no number was given. A `start`
        of rank 0 asks for the rank to grow from nothing, which suits noisy data.
        """
        raise NotImplementedError

    def _held_out_share(self) -> float:
        return self.validation_fraction

    def _held_out_errors(
        self, held_out: SparseRows, problem: Problem
    ) -> Callable[[Iterate], np.ndarray]:
        return lambda iterate: (
            held_out.values - scores(held_out, iterate.left, iterate.right, self.n_jobs)
        )

    def _problem(self, ratings: Ratings) -> Problem:
        if ratings.by_user.weights is not None and not self._takes_weights:
            name = type(self).__name__
            raise ValueError(
                f"{name} fits every entry alike and takes no weights; leave them out, "
                "or use SoftImpute"
            )
        return Problem.standardized(ratings.by_user, False, self.dtype, self.n_jobs)

    def _solve(self, ratings: Ratings) -> Fit:
        problem, seed = self._problem(ratings), draw_seed(self.random_state)
        loop = self._loop()
        plain, centred = self._validate(problem, seed, loop)
        if plain is None or not (plain.noisy or centred):
            start = (
                plain.last.astype(problem.dtype) if plain and self._resumes else None
            )
            replay = Replay(problem, self._tol_for(problem))
            fit = loop.run(
                replay.sweeps(
                    self._iterates(problem, self._rank_within(math.inf), seed, start)
                )
            )
            if plain and start:
                fit.history = plain.history + fit.history
            return self._finish(
                fit, replay.result, problem, plain.best_error if plain else 0.0, False
            )
        rank, wait = (
            self._rank_within(plain.rank_limit),
            plain.wait_for_exact_fit(problem),
        )
        if centred is None or wait:
            fit = self._replay(
                problem, loop, plain, self._iterates(problem, rank, seed, None), wait
            )
            is_exact = (
                not fit.state.stopped_early_
                and fit.state.residual_ < 10 * self._tol_for(problem)
            )
            if centred is None or is_exact:
                return fit
        return self._replay(
            problem, loop, centred, self._around(Centre(problem, rank), seed), 0
        )

    def _tol_for(self, problem: Problem) -> float:
        """Residuals are relative to the values' size, so a large mean would let them
        pass with the spread unfitted.
        """
        tightest = min(self.tol, 100 * float(np.finfo(problem.dtype).eps))
        return max(self.tol / max(1, dominance_of_mean(problem)), tightest)

    def _rank_within(self, most: float) -> int | None:
        rank = (
            most
            if self.rank is None or isinstance(self.rank, str)
            else min(self.rank, most)
        )
        return None if math.isinf(rank) else int(rank)

    def _validate(
        self, problem: Problem, seed: int, loop: Loop
    ) -> tuple[ValidationRun | None, ValidationRun | None]:
        """Return two validation runs: on the values, and on what `Centre` leaves of
        them.

        The first is None if nothing can be held out. The second is None unless it did
        better than the first.
        """
        if (
            parts := validation_split(
                problem, self._held_out_share() if self.tol else 0, seed
            )
        ) is None:
            return None, None
        part, errors_of = parts[0], self._held_out_errors(parts[1], problem)
        # On sparse noise, thousands of singular values would pass a threshold together.
        rank_limit = excessive_rank(problem) if self._minimises_norm else math.inf
        rank = self._rank_within(rank_limit)

        def follow(
            iterates: Iterator[Iterate], seek_exact: bool, **ends: Any
        ) -> ValidationRun:
            run = ValidationRun(
                errors_of,
                self._tol_for(problem),
                rank_limit,
                self._is_steady,
                seek_exact,
                **ends,
            )
            fit = loop.run(run.sweeps(iterates, problem.unit))
            run.history, run.ended = fit.history, run.ended or fit.converged
            return run

        if self._starts_centred:
            return follow(
                self._iterates(part, rank, seed, None), seek_exact=False
            ), None
        centre, centred = Centre(part, rank), None
        nearly_exact = max(
            NEARLY_EXACT * math.sqrt(np.mean(errors_of(centre.alone) ** 2)),
            NEGLIGIBLE_ERROR,
        )
        # From zero, it may take hundreds of steps only to catch up with such a centre.
        # So the centred run goes first.
        if is_large(problem) and centre.alone.residual < _DOMINANT_CENTRE:
            first = follow(
                self._around(centre, seed), seek_exact=False, enough=nearly_exact
            )
            centred = first if first.best_error >= nearly_exact else None
        plain = follow(
            self._iterates(rough(part) if centred else part, rank, seed, None),
            seek_exact=True,
            rival=centred,
        )
        if plain.best_error < nearly_exact:
            return plain, None
        centred = centred or follow(self._around(centre, seed), seek_exact=False)
        return plain, centred if centred.beats(plain) else None

    def _replay(
        self,
        problem: Problem,
        loop: Loop,
        run: ValidationRun,
        iterates: Iterator[Iterate],
        wait: int,
    ) -> Fit:
        replay = Replay(problem, self._tol_for(problem), run, wait)
        fit = loop.run(replay.sweeps(iterates))
        fit.history = fit.history[: replay.n_steps]
        if not replay.stopped_early:
            return self._finish(fit, replay.result, problem, 0.0, False)
        fit.converged = (
            run.ended or run.best_count < 0.9 * self.max_iter
        ) and not run.useless
        if run.useless:
            fit.shortfall = (
                "from this start it predicts held-out entries worse than their mean "
                "does"
            )
        return self._finish(fit, replay.result, problem, run.best_error, True)

    def _around(self, centre: Centre, seed: int) -> Iterator[Iterate]:
        """The centre alone, and then with each of the method's steps on what
        it leaves.
        """
        yield centre.alone
        if centre.rest_rank != 0:
            yield from map(
                centre.plus,
                self._iterates(centre.rest, centre.rest_rank, seed, centre.zero),
            )

    def _finish(
        self,
        fit: Fit,
        result: Iterate,
        problem: Problem,
        noise: float,
        stopped_early: bool,
    ) -> Fit:
        result, entries = result.astype(problem.dtype), problem.by_user
        low_rank = product_svd(result.left, result.right)
        rounding = 10 * np.finfo(problem.dtype).eps * low_rank.values.max(initial=0)
        low_rank = low_rank.leading(int(np.count_nonzero(low_rank.values > rounding)))
        state = LowRank.of(*low_rank.factors()).use_average_for_unknown(
            problem.user_weights, problem.item_weights
        )
        for side, weights in (
            (state.users, problem.user_weights),
            (state.items, problem.item_weights),
        ):
            # The least norm would leave an empty row at zero, a poor guess.
            side.rows[weights == 0] = side.unknown
        state.rescale(problem.unit)
        # The ridge penalty for a new row is the noise's variance over that of a typical
        # factor of the known rows.
        mean_square = norm_of(entries) ** 2 / len(entries)
        variance = max(
            noise**2,
            (result.residual**2 + 100 * float(np.finfo(problem.dtype).eps))
            * mean_square,
        )
        typical = float(np.median(low_rank.values)) if low_rank.rank else 1.0
        penalties = tuple(variance * n / typical * problem.unit for n in problem.shape)
        learned = {
            "residual_": float(result.residual),
            "stopped_early_": stopped_early,
            "fold_in_reg_": penalties,
        }
        return fit.of(RecoveryScorer.extending(state, **learned))
