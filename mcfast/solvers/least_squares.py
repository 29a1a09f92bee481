"""The best fit of a given rank to some entries, from several random starts."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.solvers.loop import Fit, Loop
from mcfast.solvers.projection import Point, VariableProjection

# Each start goes through these penalties, as shares of the entries' norm. Under a large
# one there are few local minima. On tracked points this found the optimum from seven
# starts of eight, against five without it.
_PATH = (1e-2, 1e-3, 1e-4, 1e-5)
_PATH_TOL = 1e-3
# The starts end once two have reached the best loss, to within this share.
_MOST_STARTS = 5
_SAME_LOSS = 1e-4


class LowRankFit(NamedTuple):
    """means + left @ right'."""

    left: np.ndarray
    right: np.ndarray
    means: np.ndarray  # of the columns


def fit_low_rank(
    entries: SparseRows,
    rank: int,
    reg: float,
    center: bool,
    loop: Loop,
    seed: int,
    n_jobs: int | None,
) -> Fit[LowRankFit]:
    """Minimise |P(A - means - left right')|^2 + reg (|left|^2 + |right|^2).

    Unless `center`, the means are zero.
    """
    unit = math.sqrt(np.mean(np.square(entries.values, dtype=np.float64))) or 1.0
    entries = entries.standardized(0, unit, np.float64)
    is_wide = entries.n_rows < entries.n_columns
    tall = entries.transposed(n_jobs) if is_wide else entries
    means = None if not center else "rows" if is_wide else "columns"
    rng = np.random.default_rng(seed)
    fits: list[Fit[Point]] = []
    while len(fits) < _MOST_STARTS and not _is_confirmed(fits, len(entries)):
        fits.append(
            _from_random_start(tall, rank, reg / unit, means, loop, rng, n_jobs)
        )
        fits.sort(key=lambda fit: fit.state.loss)
    left, right, *_ = fits[0].state
    if is_wide:
        left, right = right, left
    offsets = unit * right[:, rank] if center else np.zeros(len(right))
    return fits[0].of(LowRankFit(unit * left[:, :rank], right[:, :rank], offsets))


def _is_confirmed(fits: list[Fit[Point]], n_entries: int) -> bool:
    losses = [fit.state.loss / n_entries for fit in fits]
    if losses and losses[0] < np.finfo(float).eps:
        return True
    return len(losses) > 1 and losses[1] <= (1 + _SAME_LOSS) * losses[0]


def _from_random_start(
    entries: SparseRows,
    rank: int,
    reg: float,
    means: str | None,
    loop: Loop,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> Fit[Point]:
    norm = math.sqrt(len(entries))
    right = rng.standard_normal((entries.n_columns, rank + bool(means)))
    # Two factors of equal weight have about this squared norm each.
    right *= math.sqrt(norm / right.size)
    for penalty in [share * norm for share in _PATH if share * norm > reg]:
        solver = VariableProjection(entries, rank, penalty, means, n_jobs)
        right = replace(loop, tol=_PATH_TOL).run(solver.sweeps(right)).state.right
        # A factor that the penalty has driven to zero could not grow again.
        right = right + 1e-3 * right.std() * rng.standard_normal(right.shape)
    return loop.run(VariableProjection(entries, rank, reg, means, n_jobs).sweeps(right))
