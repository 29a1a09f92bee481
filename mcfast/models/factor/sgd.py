"""Stochastic gradient descent."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import sgd, threads
from mcfast.errors import DivergenceError
from mcfast.models.factor.grid import Grid
from mcfast.models.factor.penalised import PenalisedFactors, Start
from mcfast.models.form import Form, Side
from mcfast.models.loop import Sweep, relative_change
from mcfast.models.parameters import Rule, number
from mcfast.models.problem import Problem

_HALF_RATE_EPOCH = 10
_BIAS_RATE_SHARE = 0.25
_MAX_BACK_OFFS = 30


class SGD(PenalisedFactors):
    """Matrix factorisation by stochastic gradient descent (Funk, 2006), with an L2, L1 or elastic-net penalty.

    For each rating of the values divided by their standard deviation, with e its error under mu + b_u + b_i + x . y:

        x += rate (e y - reg ((1 - l1_ratio) x + l1_ratio sign(x) / 2))

    and the same for y. Both penalties are taken as proximal steps, so L1 gives exact zeros.

    Parameters
    ----------
    rank : the number of factors.
    reg : the penalty. "auto" chooses it on held-out ratings (`reg_`), or from the data's shape where none are held out.
    l1_ratio : 0 is L2, 1 is L1, and between them lies the elastic net.
    learning_rate : the first epoch's rate, which then falls. If the descent diverges, it restarts at half the rate.
    biases, bias_reg : whether to fit mu and the biases, and their penalty, as in `Baseline`.
    validation_fraction : the share held out to find the best number of epochs, which are then made on all ratings.
    tol : the least gain in held-out RMSE, in standard deviations, that counts; with none held out, the least change
        of the training RMSE. 0 makes exactly `max_iter` epochs.
    """

    _rules: ClassVar[dict[str, Rule]] = {"l1_ratio": number(0, 1)}
    _penalty_decay = 0.95
    _start_deviation = 0.3
    _patience = 4

    def __init__(
        self,
        rank: int = 32,
        reg: float | str = "auto",
        *,
        l1_ratio: float = 0.0,
        learning_rate: float = 0.05,
        biases: bool = True,
        bias_reg: float | str = "auto",
        max_iter: int = 500,
        tol: float = 1e-4,
        validation_fraction: float = 0.1,
        warm_start: bool = False,
        dtype: DTypeLike = "float32",
        n_jobs: int | None = -1,
        random_state: Any = 0,
        verbose: bool | None = None,
    ) -> None:
        self.rank = rank
        self.reg = reg
        self.l1_ratio = l1_ratio
        self.learning_rate = learning_rate
        self.biases = biases
        self.bias_reg = bias_reg
        self.max_iter = max_iter
        self.tol = tol
        self.validation_fraction = validation_fraction
        self.warm_start = warm_start
        self.dtype = dtype
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _sweeps(self, problem: Problem, start: Start) -> Iterator[Sweep]:
        total_weight = problem.user_weights.sum()
        problem.release()
        grid = Grid(problem, start.seed)
        mean_square = float(np.einsum("i,i", grid.values, grid.values, dtype=np.float64)) / len(grid)
        # Factors grow with the root of the values, which are large where they are not centred.
        first_rate = self.learning_rate * len(grid) / total_weight / math.sqrt(max(mean_square, 1))
        n_threads = min(grid.n_bands, threads(self.n_jobs, len(grid) * self.rank / 2))
        rng = np.random.default_rng(start.seed)
        squared_errors = np.zeros(grid.n_bands**2)
        epoch = back_offs = 0
        rmse = math.inf

        for reg, may_stop in start.penalties:
            while True:
                if epoch == 0:
                    form, user_biases, item_biases = _descent_state(problem, start)
                rate = first_rate / 2**back_offs / (1 + epoch / _HALF_RATE_EPOCH)
                sgd.epoch(
                    *(
                        grid.cell_starts,
                        grid.users,
                        grid.items,
                        grid.values,
                        grid.weights,
                        rng.permutation(grid.n_bands),
                    ),
                    rate,
                    _BIAS_RATE_SHARE * rate * self.biases,
                    reg * (1 - self.l1_ratio),
                    reg * self.l1_ratio / 2,
                    form.users.rows,
                    form.items.rows,
                    user_biases,
                    item_biases,
                    squared_errors,
                    n_threads,
                )
                mean_error = squared_errors.sum() / total_weight
                if mean_error < 2 * max(mean_square, 1):
                    break
                epoch, back_offs = 0, back_offs + 1
                if back_offs > _MAX_BACK_OFFS:
                    raise DivergenceError("SGD diverged at every rate that it tried: lower learning_rate")
            epoch += 1
            form.users.biases[:], form.items.biases[:] = user_biases[:, 0], item_biases[:, 0]
            previous, rmse = rmse, math.sqrt(mean_error)
            metrics = {"train_rmse": rmse * problem.unit, "reg": reg, "learning_rate": rate}
            yield Sweep(form, relative_change(previous, rmse, floor=1), metrics, may_stop and epoch >= _HALF_RATE_EPOCH)


def _descent_state(problem: Problem, start: Start) -> tuple[Form, np.ndarray, np.ndarray]:
    """A copy of the starting form, and each side's (bias, its penalty for one rating) as the kernel takes them."""

    def paired(side: Side, weights: np.ndarray, penalty: float) -> np.ndarray:
        shares = np.divide(penalty, weights, out=np.zeros_like(weights), where=weights > 0)
        return np.column_stack([side.biases, shares]).astype(problem.dtype)

    form = copy.deepcopy(start.form)
    user_penalty, item_penalty = start.bias_penalties or (0.0, 0.0)
    return (
        form,
        paired(form.users, problem.user_weights, user_penalty),
        paired(form.items, problem.item_weights, item_penalty),
    )
