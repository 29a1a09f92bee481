"""The fastest route to the nuclear-norm optimum: ridge regressions on the factors, and a shrinkage step for the rank.

1/2 |P(XY' - A)|^2 + reg/2 (|X|^2 + |Y|^2) has F's optimum once the rank is large enough. Each row's regression has
that row's own curvature, where a gradient step must suit the fullest row. The shrinkage step then adds the directions
that the factors lack, drops those that they do not need, and measures how far the optimum is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import residuals
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.models.ridge import solve_rows
from mcfast.models.spectral.objective import Objective, Point, Step

_CG_STEPS = 2
_CONTINUATION = 0.5


def alternating_steps(point: Point, reg: float, shrink: Shrinkage) -> Iterator[Step]:
    objective = point.objective
    # From zero, a small penalty would let in far more directions than the optimum has.
    stage = reg if point.low_rank.rank else max(reg, _CONTINUATION * objective.first.bound)
    while True:
        step = alternating_step(point, stage, shrink, objective.entries, objective.pattern.by_column)
        point = step.point
        yield step._replace(final=stage == reg)
        if step.gradient < stage * math.sqrt(point.low_rank.rank + 1):
            stage = max(reg, _CONTINUATION * stage)


def alternating_step(point: Point, reg: float, shrink: Shrinkage, by_user: SparseRows, by_item: SparseRows) -> Step:
    """One step towards the values of `by_user` and `by_item`. Its `value` bounds the new point's F from above."""
    objective: Objective = point.objective
    form, biases, n_jobs = point.form(), point.biases, objective.n_jobs
    user_penalty, item_penalty = objective.bias_penalties or (None, None)
    if form.rank or biases is not None:
        options: dict[str, Any] = {"cg_steps": _CG_STEPS if form.rank else 0, "n_jobs": n_jobs}
        solve_rows(by_user, form.users, form.items, form.rank, reg, bias_penalty=user_penalty, **options)
        solve_rows(by_item, form.items, form.users, form.rank, reg, bias_penalty=item_penalty, **options)
    left, right, bias_gradient = form.user_factors, form.item_factors, 0.0
    if biases is not None:
        biases = objective.balanced((form.users.biases, form.items.biases))
    errors, squares = residuals(by_user, form.users.rows, form.items.rows, n_jobs, biases)
    if biases is not None:
        bias_gradient = float(np.linalg.norm(by_user.row_sums(errors, n_jobs=n_jobs) - user_penalty * biases[0]))
    norms = float(np.vdot(form.users.rows, form.users.rows) + np.vdot(form.items.rows, form.items.rows))
    value = (squares + reg * norms + objective.bias_penalty(biases)) / 2

    length = 1 / objective.lipschitz
    errors *= length
    if form.rank:
        shrink.suggest(right, replacing=form.rank)
    low_rank = shrink.track(objective.pattern.operator(errors, left, right), length * reg)
    return Step(Point(objective, low_rank, biases, bias_gradient), value, low_rank.distance(left, right) / length)
