"""A step's result for the methods that match entries, and what its rank says about the
gaps.
"""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass, field, replace

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.solvers.loop import Sweep
from mcfast.solvers.problem import Problem

# A held-out error above this many deviations is clearly worse than the mean's.
USELESS = 1.25
# From here on, a step takes long enough to be worth making roughly where that will do.
_MANY_ENTRIES = 50_000
# With this many parameters per entry or more, a match no longer determines the gaps.
_TELLING_SHARE = 0.85


@dataclass(frozen=True, eq=False)
class Iterate:
    left: np.ndarray
    right: np.ndarray
    residual: float  # |P(left @ right' - A)| / |P(A)|
    change: float  # what is compared with `tol`
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def rank(self) -> int:
        return self.left.shape[1]

    def astype(self, dtype: np.dtype) -> Iterate:
        return replace(
            self,
            left=self.left.astype(dtype, copy=False),
            right=self.right.astype(dtype, copy=False),
        )

    def sweep(self, converged: bool, **metrics: float) -> Sweep[Iterate]:
        row = {"residual": self.residual, "rank": self.rank, **self.metrics, **metrics}
        return Sweep(self, self.change, row, converged=converged)


def is_large(problem: Problem) -> bool:
    return len(problem.source) >= _MANY_ENTRIES


def rough(problem: Problem) -> Problem:
    """A large problem in single precision, whose steps take half the time, unless its
    mean would take up the digits.
    """
    if (
        problem.dtype == np.float32
        or not is_large(problem)
        or dominance_of_mean(problem) > 1
    ):
        return problem
    return replace(problem, dtype=np.dtype(np.float32))


def norm_of(entries: SparseRows) -> float:
    """|P(A)|, or 1 if that is zero, so that it is safe to divide by."""
    return float(np.linalg.norm(entries.values)) or 1.0


def dominance_of_mean(problem: Problem) -> float:
    """Above 1 where the values' root mean square is more than ten deviations."""
    return norm_of(problem.by_user) / math.sqrt(len(problem.by_user)) / 10


def freedom(rank: int, problem: Problem) -> int:
    """The number of parameters in a matrix of this rank, over the rows and columns that
    have entries.
    """
    m, n = (
        np.count_nonzero(problem.user_weights),
        np.count_nonzero(problem.item_weights),
    )
    rank = min(rank, int(m), int(n))
    return rank * int(m + n - rank)


def highest_telling_rank(problem: Problem) -> int:
    """The highest rank at which a match says something about the gaps. Above it, nearly
    any values can be matched.
    """
    n, size = len(problem.by_user), min(problem.shape)
    if n == freedom(size, problem):
        return size
    return max(
        bisect.bisect_left(
            range(size + 1), _TELLING_SHARE * n, key=lambda rank: freedom(rank, problem)
        )
        - 1,
        1,
    )


def excessive_rank(problem: Problem) -> int:
    """A rank that signals noise. The least nuclear norm of exact data may pass
    `highest_telling_rank`.
    """
    return 2 * highest_telling_rank(problem) + 10
