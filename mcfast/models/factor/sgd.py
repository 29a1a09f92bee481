"""Stochastic gradient descent."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import sgd, threads
from mcfast._parameters import Amount, Rule, number
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.errors import DivergenceError
from mcfast.models.factor.grid import Grid
from mcfast.models.factor.penalised import PenalisedFactors, PenalisedScorer, Start
from mcfast.scoring.factors import Factors
from mcfast.solvers.loop import Fit, Sweep, relative_change
from mcfast.solvers.problem import Problem
from mcfast.solvers.schedule import FallingPenalty

_USUAL_RATE = 0.06  # what learning_rate="auto" stands for
_HALF_RATE_EPOCH = 20  # by this epoch the rate has about halved, and the fit may stop
# With a fixed number of epochs, fewer than this raise the rate, and over this last
# share of them it falls to zero.
_UNHURRIED_EPOCHS, _SLOWING_SHARE = 36, 0.3
# Of the rate, in a last epoch that adds the held-out entries: a lower rate leaves less
# noise.
_CLOSING_SHARE = 0.5
_BIAS_RATE_SHARE = 0.25  # the biases' rate, as a share of the factors'
_L1_EPOCH = 10  # the epoch by which L1 has its full share of the penalty
_MAX_BACK_OFFS = 30  # restarts at half the rate, before a divergence is an error
# A row with n ratings learns at (1 + n / _PACE_COUNT) ** -_PACE_POWER times the rate.
_PACE_COUNT, _PACE_POWER = 200, 0.6
_LEAST_FOLD_IN_PENALTY = 0.1  # as a share of the noise's variance


@dataclass(eq=False, kw_only=True)
class SGDScorer(PenalisedScorer, saved_as="sgd"):
    held_out_error: Amount = 0.0

    # The descent stops early, whereas folding in solves a row exactly.
    has_context = True

    def penalties(self, entries: SparseRows) -> np.ndarray | float:
        # Stopping early regularised the fit. Folding in solves exactly, so it needs a
        # floor under the penalty instead.
        least = (
            _LEAST_FOLD_IN_PENALTY
            * (self.held_out_error / self.unit_) ** 2
            * self.unit_
        )
        return np.maximum(super().penalties(entries), least)


@dataclass(eq=False, repr=False)
class SGD(PenalisedFactors):
    """Matrix factorisation by stochastic gradient descent, with an L2, L1 or
    elastic-net penalty.

    It predicts ``mu + b_u + b_i + x_u . y_i``, and lowers the squared error plus the
    penalty one rating at a time. On values divided by their standard deviation, with e
    the rating's error, a step is::

        x += rate (e y - reg ((1 - l1_ratio) x + l1_ratio sign(x) / 2))

    and the same for y. Both penalties are taken as proximal steps, so L1 gives exact
    zeros.

    Parameters
    ----------
    rank : int, default=32
        The number of factors.
    reg : float or "auto", default="auto"
        The penalty on the factors. "auto" lowers it from epoch to epoch, so that the
        best epoch on held-out ratings also chooses the penalty; if none beats the
        biases alone, the factors are zero. With nothing held out, "auto" is set from
        the size and the noise of the data.
    l1_ratio : float, default=0.0
        0 is L2, 1 is L1, and between them lies the elastic net.
    learning_rate : float or "auto", default="auto"
        The first epoch's rate, which falls with the epochs and with a row's number of
        ratings. If the descent diverges, it restarts at half the rate. "auto" is 0.06;
        with ``tol=0`` its schedule is fitted to `max_iter`.
    biases : bool, default=True
        Whether to fit mu and the biases.
    bias_reg : float or "auto", default="auto"
        The penalty on the biases, in ratings. "auto" estimates it as `Baseline` does.
    max_iter : int, default=3000
        The most epochs.
    tol : float, default=1e-4
        The least gain in held-out RMSE, in standard deviations, that counts; with
        nothing held out, the least change of the training RMSE. 0 makes exactly
        `max_iter` epochs.
    validation_fraction : float, default=0.1
        The share of the ratings held out to find the best number of epochs, which are
        then made on all ratings. From 2.5 million ratings, only the last is. At most
        100,000 are held out, and none if that would be under 30.
    warm_start : bool, default=False
        Whether `fit` starts from the factors of the last fit. It then holds nothing
        out, and ``reg="auto"`` keeps `reg_`.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the fit and of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting factors, the order of the ratings and the choice of the
        held-out ratings.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        x and y, scaled so that their product is in the data's units.
    rank_ : int
        The number of factors.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        b_u and b_i; zeros without biases.
    offset_ : float
        The mean, mu; 0 without biases.
    reg_ : float
        The penalty on the factors at the end of the fit.
    bias_reg_ : tuple of two floats or None
        The penalties on the users' biases and on the items'; None without biases.
    learning_rate_ : float
        The number that `learning_rate` stands for.
    unit_ : float
        The standard deviation by which the values were divided.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings or, with
        biases, the ends of an even scale such as stars.
    history_ : DataFrame
        One row for each epoch, with the training RMSE, the penalty, the rate and any
        held-out RMSE.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    S. Funk, "Netflix Update: Try This at Home", blog post, 2006.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.SGD(rank=2).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    """

    rank: int = 32
    reg: float | str = "auto"
    _: KW_ONLY
    l1_ratio: float = 0.0
    learning_rate: float | str = "auto"
    biases: bool = True
    bias_reg: float | str = "auto"
    max_iter: int = 3000
    tol: float = 1e-4
    validation_fraction: float = 0.1
    warm_start: bool = False
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rules: ClassVar[dict[str, Rule]] = {
        "l1_ratio": number(0, 1),
        "learning_rate": number(0, strict=True, also=["auto"]),
    }
    _schedule = FallingPenalty(first=0.7, decay=0.93, first_stop=0.45, usual=0.45)
    _start_deviation = _path_deviation = 0.15
    _patience = 4

    def _penalty_unit(self, problem: Problem) -> float:
        # L1 shrinks factors well below 1 more than L2 at the same `reg`.
        return 1 / (1 + 2.5 * self.l1_ratio)

    @property
    def learning_rate_(self) -> float:
        """The number that `learning_rate` stands for."""
        return (
            _USUAL_RATE if isinstance(self.learning_rate, str) else self.learning_rate
        )

    def _rate(self, epoch: int) -> float:
        rate = self.learning_rate_ / math.hypot(1, 1.5 * epoch / _HALF_RATE_EPOCH)
        if self.learning_rate != "auto" or self.tol or self.warm_start:
            return rate
        # The number of epochs is fixed. A short run needs a higher rate, and a low rate
        # at the end leaves less noise.
        haste = min(max(1, math.sqrt(_UNHURRIED_EPOCHS / self.max_iter)), 2)
        return rate * haste * min(1, (1 - epoch / self.max_iter) / _SLOWING_SHARE)

    def _solve(self, ratings: Ratings) -> Fit[Any]:
        fit, learned = self._solve_by(partial(self._descend, Descent), ratings)
        return fit.of(
            SGDScorer.extending(
                fit.state,
                **learned,
                held_out_error=fit.history[-1].get("validation_rmse", 0),
            )
        )

    def _descend(
        self,
        begin: Callable[[Problem, Grid, Start], Descent],
        problem: Problem,
        start: Start,
    ) -> Iterator[Sweep]:
        total_weight = problem.user_weights.sum()
        problem.release()
        grid = Grid(problem, start.seed)
        mean_square = max(
            1.0,
            float(
                np.mean(
                    np.square(grid.values[:: 1 + len(grid) // 10_000], dtype=np.float64)
                )
            ),
        )
        # Factors grow with the root of the values, which are large where they are not
        # centred.
        rate_unit = (
            len(grid)
            / total_weight
            / math.sqrt(mean_square)
            * (_CLOSING_SHARE if start.n_done else 1)
        )
        rng = np.random.default_rng(start.seed)
        descent = begin(problem, grid, start)
        epoch, back_offs = start.n_done, 0
        rmse = math.inf
        # At a low rate, small factors take longer to grow, and until they do the
        # held-out error stands still.
        first_stop = _HALF_RATE_EPOCH * max(1, _USUAL_RATE / self.learning_rate_)
        for reg, may_stop in start.penalties:
            while True:
                rate = rate_unit * self._rate(epoch) / 2**back_offs
                shift = int(rng.integers(grid.n_bands))
                # Zero is a local minimum under L1, so L1 takes over from L2 only once
                # the factors have grown.
                l1_ratio = (
                    self.l1_ratio
                    * min(1, (epoch + 1) / min(_L1_EPOCH, self.max_iter / 2)) ** 2
                )
                mean_error = (
                    descent.epoch(rate, reg * (1 - l1_ratio), reg * l1_ratio / 2, shift)
                    / total_weight
                )
                if mean_error < 2 * mean_square:
                    break
                descent, epoch, back_offs = (
                    begin(problem, grid, start),
                    start.n_done,
                    back_offs + 1,
                )
                if back_offs > _MAX_BACK_OFFS:
                    raise DivergenceError(
                        "SGD diverged at every rate that it tried: lower learning_rate"
                    )
            epoch += 1
            previous, rmse = rmse, math.sqrt(mean_error)
            metrics = {
                "train_rmse": rmse * problem.unit,
                "reg": reg,
                "learning_rate": rate,
            }
            change = relative_change(previous, rmse, floor=1)
            yield Sweep(
                descent.state,
                change,
                metrics,
                may_stop and epoch >= first_stop,
                l1_ratio == self.l1_ratio,
            )


class _Pacing:
    """One side's biases, rates and penalties, laid out as the kernel's `Scalars`."""

    def __init__(
        self,
        side: Factors,
        weights: np.ndarray,
        mean_weight: float,
        bias_penalty: float,
    ) -> None:
        self.scalars = np.zeros((len(side), 4), side.rows.dtype)
        self.scalars[:, 0] = side.biases
        # A row with many ratings takes many steps an epoch, and at the full rate would
        # mostly follow their noise.
        self.paces = ((1 + weights / mean_weight / _PACE_COUNT) ** -_PACE_POWER).astype(
            side.rows.dtype
        )
        self.bias_penalties = (bias_penalty / np.where(weights > 0, weights, 1)).astype(
            side.rows.dtype
        )

    def set_rate(self, rate: float, bias_share: float, l2: float) -> None:
        self.scalars[:, 1] = rates = np.float32(rate) * self.paces
        for column, decay in (
            (2, bias_share * rates * self.bias_penalties),
            (3, rates * np.float32(l2)),
        ):
            # A proximal step, which no penalty can overshoot.
            self.scalars[:, column] = decay / (1 + decay)


class Descent:
    """One attempt at a descent, on a copy of the starting factors."""

    # Where the L2 penalty draws the users' factors, if not to zero.
    user_centres: np.ndarray | None = None

    def __init__(self, problem: Problem, grid: Grid, start: Start) -> None:
        self.grid, self.state = grid, copy.deepcopy(start.state)
        mean_weight = problem.user_weights.sum() / len(grid)
        user_penalty, item_penalty = start.bias_penalties or (0.0, 0.0)
        self.users = _Pacing(
            self.state.users, problem.user_weights, mean_weight, user_penalty
        )
        self.items = _Pacing(
            self.state.items, problem.item_weights, mean_weight, item_penalty
        )
        self.bias_share = _BIAS_RATE_SHARE if start.bias_penalties else 0.0
        self.n_threads = min(
            grid.n_bands,
            threads(problem.n_jobs, len(grid) * max(self.state.rank_, 16) / 2),
        )

    def epoch(self, rate: float, l2: float, l1: float, first_shift: int) -> float:
        """Visit every rating once. Return the sum of the squared errors, each taken
        just before its step.
        """
        grid, state = self.grid, self.state
        squared_errors = np.zeros(grid.n_bands**2)
        for pacing in (self.users, self.items):
            pacing.set_rate(rate, self.bias_share, l2)
        sgd.epoch(
            grid.cell_starts,
            grid.users,
            grid.items,
            grid.values,
            grid.weights,
            grid.n_bands,
            first_shift,
            self.bias_share,
            l1,
            state.users.rows,
            state.items.rows,
            self.users.scalars,
            self.items.scalars,
            squared_errors,
            self.n_threads,
            self.user_centres,
        )
        state.users.biases[:], state.items.biases[:] = (
            self.users.scalars[:, 0],
            self.items.scalars[:, 0],
        )
        return float(squared_errors.sum())
