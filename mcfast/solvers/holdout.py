"""The one way in which a fit sets entries aside, and the measures by which it judges
itself on them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.problem import Problem

# Fewer held-out entries than this would only be noise to steer by, and more than that
# would add nothing.
MIN_HELD_OUT, MAX_HELD_OUT = 30, 250_000
# The best of many tries gains about this over the root of the held-out count, as a
# share, by chance.
_LUCK = 0.1


class Split(NamedTuple):
    train: Problem
    held_out: SparseRows  # in the problem's units, and in this process's memory


def hold_out(
    problem: Problem,
    share: float,
    seed: int,
    least: int = MIN_HELD_OUT,
    predictable: bool = False,
) -> Split | None:
    """Set aside about `share` of the entries, by a hash of their positions. None if
    that is under `least` of them.

    With `predictable`, entries that were their row's or column's last are not scored:
    no factors could predict those.
    """
    source = problem.source
    if share * len(source) < least:
        return None
    drawn = source.draw(
        min(share, MAX_HELD_OUT / len(source)), seed % 2**63, n_jobs=problem.n_jobs
    )
    train = replace(problem, keep=~drawn)
    held_out = (
        source.select(drawn, problem.n_jobs)
        .gathered()
        .standardized(problem.offset, problem.unit, problem.dtype)
    )
    if held_out.weights is not None and not (
        held_out.weights.any() and source.weights[~drawn].any()  # type: ignore[index]
    ):
        return None
    if predictable:
        known = (train.user_weights[held_out.rows()] > 0) & (
            train.item_weights[held_out.indices] > 0
        )
        held_out = held_out.select(known)
    return Split(train, held_out) if 0 < len(held_out) < len(source) else None


def beyond_luck(error: float, n_held_out: int) -> float:
    """The held-out error that the best of many tries must get below to have really
    beaten `error`.
    """
    return error * (1 - _LUCK / math.sqrt(n_held_out))


class Measure(NamedTuple):
    name: str  # `history_` has it as validation_<name>
    # From held-out entries to a function of the state.
    of: Callable[[SparseRows, int | None], Callable[[Any], float]]
    is_error: bool = True  # then it is in the problem's units, and lower is better


def held_out_rmse(
    held_out: SparseRows, n_jobs: int | None
) -> Callable[[LowRank], float]:
    rows = held_out.rows()

    def rmse(state: LowRank) -> float:
        residuals = state.score(rows, held_out.indices, n_jobs) - held_out.values
        return math.sqrt(np.average(residuals**2, weights=held_out.weights))

    return rmse


RMSE = Measure("rmse", held_out_rmse)
