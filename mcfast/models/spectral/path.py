"""The choice of the nuclear norm's penalty, on held-out entries along a warm-started
path.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcfast.models.spectral.iterate import USELESS, excessive_rank
from mcfast.models.spectral.objective import Objective, Point
from mcfast.solvers.holdout import MAX_HELD_OUT, beyond_luck, held_out_rmse, hold_out
from mcfast.solvers.problem import Problem

# From one penalty to the next; the second while the error falls steeply.
_RATIO, _QUICK_RATIO = 0.8, 0.5
# The path ends at this share of the first penalty, or of the norm of noise with the
# data's deviation.
_LEAST_SHARE = 1e-4
# The penalty as a share of the first one, where nothing can be held out.
_USUAL_SHARE = 0.05
# A small problem takes more folds, to hold out this many entries in all.
_ENOUGH_HELD_OUT, _MAX_FOLDS = 150, 5


class Choice(NamedTuple):
    start: Point  # near the solution, perhaps for only some of the entries
    reg: float  # for all of them
    path: list[tuple[float, int, float]]  # each penalty's (reg, rank, held-out RMSE)
    # The path was left, because no penalty would do as well as the mean.
    hopeless: bool = False


def choose_reg(
    whole: Objective,
    objective_of: Callable[[Problem], Objective],
    solve: Callable[[Point, float], Point],
    share: float,
    seed: int,
) -> Choice:
    """Lower the penalty until the held-out error stops falling. `solve(start, reg)`
    need only be rough.
    """
    problem, n = whole.problem, len(whole.entries)
    share = min(share, MAX_HELD_OUT / n)
    points, errors_of, sizes = [], [], []
    for fold in range(
        min(math.ceil(_ENOUGH_HELD_OUT / (share * n)), _MAX_FOLDS)
        if share * n >= 1
        else 0
    ):
        if split := hold_out(
            problem,
            share,
            seed + fold,
            least=0,
            predictable=whole.bias_penalties is None,
        ):
            points.append(objective_of(split.train).origin())
            errors_of.append(held_out_rmse(split.held_out, problem.n_jobs))
            sizes.append(len(split.held_out))
    reg = max((point.objective.first.bound for point in points), default=0.0)
    if not reg > 0:
        return Choice(whole.origin(), _USUAL_SHARE * whole.first.bound or 1.0, [])

    def error() -> float:
        squares = [
            measure(point.as_low_rank()) ** 2
            for measure, point in zip(errors_of, points, strict=True)
        ]
        return math.sqrt(np.average(squares, weights=sizes))

    m, columns = problem.shape
    least = _LEAST_SHARE * min(
        reg, whole.lipschitz * (math.sqrt(n / m) + math.sqrt(n / columns))
    )
    regs, ranks, errors = [reg], [0], [error()]
    start, idle, ratio, hopeless = points[0], 0, _RATIO, False
    while (
        reg > least and idle < 2 and errors[-1] <= 1.0005 * min(errors) and not hopeless
    ):
        reg *= ratio
        points = [solve(point, reg) for point in points]
        regs.append(reg)
        ranks.append(points[0].low_rank.rank)
        errors.append(error())
        if errors[-1] < min(errors[:-1]):
            start = points[0]
        idle = 0 if errors[-1] < 0.9999 * min(errors[:-1]) else idle + 1
        # Once the error follows the penalty down in proportion, there is no minimum
        # close by to step over.
        ratio = _QUICK_RATIO if errors[-1] < ratio**0.4 * errors[-2] else _RATIO
        hopeless = (
            ranks[-1] > excessive_rank(problem)
            and _limit(errors) > USELESS
            and sum(sizes) >= _ENOUGH_HELD_OUT
        )
    # The norm of noise grows with the root of the number of entries.
    growth = 1 / math.sqrt(1 - share)
    path = [
        (reg * growth, rank, rmse)
        for reg, rank, rmse in zip(regs, ranks, errors, strict=True)
    ]
    if min(errors) > beyond_luck(errors[0], sum(sizes)):
        return Choice(whole.origin(), max(regs[0] * growth, whole.first.bound), path)
    return Choice(start, _lowest(regs, errors) * growth, path, hopeless)


def _limit(errors: list[float]) -> float:
    """Where the errors are heading, if their falls go on shrinking by the
    same share.
    """
    before, last = -np.diff(errors[-3:]) if len(errors) > 2 else (0, 0)
    return (
        errors[-1] - last * last / (before - last) if before > last > 0 else -math.inf
    )


def _lowest(regs: list[float], errors: list[float]) -> float:
    """The bottom of the parabola through the best penalty and its neighbours, on a
    logarithmic scale.
    """
    best = int(np.argmin(errors))
    if not 0 < best < len(regs) - 1:
        return regs[best]
    near = slice(best - 1, best + 2)
    logs = np.log(np.array(regs[near]) / regs[best])
    curvature, slope, _ = np.polyfit(
        logs, np.array(errors[near]) / errors[best - 1] - 1, 2
    )
    return (
        regs[best] * math.exp(np.clip(-slope / (2 * curvature), logs[2], logs[0]))
        if curvature > 0
        else regs[best]
    )
