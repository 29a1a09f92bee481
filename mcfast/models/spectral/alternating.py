"""The fastest route to the nuclear-norm optimum: ridge regressions on the factors, and
a shrinkage step for the rank.

1/2 |P(XY' - A)|^2 + reg/2 (|X|^2 + |Y|^2) has F's optimum once the rank is large
enough. Each row's regression has that row's own curvature, where a gradient step must
suit the fullest row. The shrinkage step then adds the directions that the factors lack,
drops those that they do not need, and measures how far the optimum is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.linalg.dense import combine
from mcfast.linalg.products import residuals
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.models.spectral.objective import Point, Step
from mcfast.solvers.ridge import solve_rows

_CG_STEPS = 2  # of conjugate gradients, for each regression
# Spare vectors while the rank grows, so that a step can add many directions at once.
_ROOM = 20
# Each regression overshoots by a factor; any below 2 still descends. A large one helps
# the slow directions and makes the quick ones swing, so it grows from the first value
# to the last, by this share of the way at each step.
_FIRST_RELAXATION, _LAST_RELAXATION, _RELAXATION_RATE = 1.2, 1.7, 0.25
_CONTINUATION = 0.5  # from zero, the penalty falls to `reg` in stages, by this ratio
# Steps leave single precision once their residual is below this share of the penalty's
# gradient, or this of R's norm.
_SINGLE_TOL, _SINGLE_ROUNDING = 1.5e-3, 2e-5


def alternating_steps(point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
    objective = point.objective
    # From zero, a small penalty would let in far more directions than the optimum has.
    stage = (
        reg if point.low_rank.rank else max(reg, _CONTINUATION * objective.first.bound)
    )
    # While the steps are far longer than its rounding errors, single precision makes
    # them in half the time.
    current = objective.rough
    shrink.make_room(_ROOM if stage > reg else 0)
    relaxation = _FIRST_RELAXATION
    while True:
        by_user, by_item = current.entries, current.pattern.by_column
        step = alternating_step(
            point.within(current), stage, shrink, by_user, by_item, relaxation
        )
        relaxation += _RELAXATION_RATE * (_LAST_RELAXATION - relaxation)
        point, values = step.point, step.point.low_rank.values
        yield step._replace(point=point.within(objective), final=stage == reg)
        gradient_size = stage * math.sqrt(len(values) + 1)
        if step.gradient < gradient_size:
            stage = max(reg, _CONTINUATION * stage)
        rounding = (
            _SINGLE_ROUNDING * objective.lipschitz * float(np.linalg.norm(values))
        )
        if step.gradient < max(rounding, _SINGLE_TOL * gradient_size) and (
            len(values) or stage == reg
        ):
            current = objective


def alternating_step(
    point: Point,
    reg: float,
    shrink: Shrinkage,
    by_user: SparseRows,
    by_item: SparseRows,
    relaxation: float = 1.0,
) -> Step:
    """One step towards the values of `by_user` and `by_item`. Its `value` bounds the
    new point's F from above.
    """
    objective = point.objective
    state, biases, n_jobs = point.as_low_rank(), point.biases, objective.n_jobs
    user_penalty, item_penalty = objective.bias_penalties or (None, None)
    norms = 0.0
    if state.rank_ or biases is not None:
        options: dict[str, Any] = {
            "cg_steps": _CG_STEPS if state.rank_ else 0,
            "n_jobs": n_jobs,
        }
        halves = (
            (by_user, state.users, state.items, user_penalty),
            (by_item, state.items, state.users, item_penalty),
        )
        for entries, side, other, penalty in halves:
            rows_before, biases_before = side.rows.copy(), side.biases.copy()
            solve_rows(
                entries, side, other, state.rank_, reg, bias_penalty=penalty, **options
            )
            norms += combine(
                relaxation, side.rows, 1 - relaxation, rows_before, n_jobs, side.rows
            ).squares
            side.biases += (relaxation - 1) * (side.biases - biases_before)
    left, right, bias_gradient = state.users.factors, state.items.factors, 0.0
    if biases is not None:
        biases = objective.balanced((state.users.biases, state.items.biases))
    errors, squares = residuals(
        by_user, state.users.rows, state.items.rows, n_jobs, biases
    )
    if biases is not None:
        bias_gradient = float(
            np.linalg.norm(
                by_user.row_sums(errors, n_jobs=n_jobs) - user_penalty * biases[0]
            )
        )
    value = (squares + reg * norms + objective.bias_penalty(biases)) / 2

    length = 1 / objective.lipschitz
    errors *= length
    if state.rank_:
        shrink.suggest(right, replacing=state.rank_)
    low_rank = shrink.track(
        objective.pattern.operator(errors, left, right), length * reg
    )
    moved = low_rank.distance(left, right, n_jobs)
    if low_rank.rank > state.rank_:
        shrink.make_room(low_rank.rank + _ROOM)
    spare = None if shrink.block is None else shrink.block[:, low_rank.rank :]
    return Step(
        Point(objective, low_rank, biases, bias_gradient, spare=spare),
        value,
        moved / length,
    )
