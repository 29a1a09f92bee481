"""NMF for squared error, by hierarchical alternating least squares (HALS).

Each side in turn lowers |P(X - W H')|^2 / 2 + l1 (sum W + sum H) by coordinate descent.
Factors are padded rows throughout.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from mcfast._kernels import nonnegative, threads
from mcfast._kernels.padding import padded
from mcfast.data.sparse import SparseRows
from mcfast.decomposition.nmf.momentum import Momentum, Pair, Progress, rounding_floor
from mcfast.linalg import dense
from mcfast.linalg.operators import Operator
from mcfast.solvers.loop import Sweep

# A row's most sweeps, and its share of the first sweep's squared steps at which it
# stops: within a fit, where the other side is about to move again, and for good.
ROUGH = (4, 1e-2)
EXACT = (300, 1e-9)


def solve_complete(
    targets: np.ndarray,
    gram: np.ndarray,
    rows: np.ndarray,
    l1: float,
    effort: tuple[int, float],
    n_jobs: int | None,
    momentum: float = 0.0,
    ahead: np.ndarray | None = None,
) -> float:
    """Update the rows in place, and return the sum of (targets - l1) * rows.

    `targets` is X H and `gram` is H'H. See src/nonnegative.pyx.
    """
    overlaps = np.empty(len(rows))
    n_threads = threads(n_jobs, rows.size * (16 + len(gram)) / 2)
    gram = gram.astype(rows.dtype)
    nonnegative.with_shared_gram(
        gram, targets, l1, *effort, rows, momentum, ahead, overlaps, n_threads
    )
    return float(overlaps.sum())


def solve_gappy(
    entries: SparseRows,
    other: np.ndarray,
    rows: np.ndarray,
    ridges: np.ndarray,
    l1: float,
    effort: tuple[int, float],
    n_jobs: int | None,
) -> float:
    """Update the rows in place, and return the sum of the squared errors."""
    squares = np.empty(len(rows))
    nonnegative.with_own_grams(
        entries.indptr,
        entries.indices,
        entries.values,
        other,
        ridges.astype(rows.dtype),
        l1,
        *effort,
        rows,
        squares,
        threads(n_jobs, len(entries) * rows.shape[1] * 4),
    )
    return max(float(squares.sum()), 0.0)


def complete_sweeps(
    matrix: Operator, squares: float, start: Pair, l1: float, n_jobs: int | None
) -> Iterator[Sweep[Pair]]:
    """Sweeps over a matrix with no gaps, whose cells' squares add up to `squares`.

    Each side is fitted to where the other is heading, rather than to where it is.
    """
    rank = start[0].shape[1]
    left, right, left_ahead, right_ahead = map(padded, (*start, *start))
    momentum = Momentum()
    progress = Progress(rounding_floor(squares, left.dtype))
    while True:
        gram = dense.gram(right_ahead, rank, n_jobs)
        targets = matrix @ right_ahead
        solve_complete(
            targets, gram, left, l1, ROUGH, n_jobs, momentum.value, left_ahead
        )
        gram = dense.gram(left_ahead, rank, n_jobs)
        targets = matrix.T @ left_ahead
        overlap = solve_complete(
            targets, gram, right, l1, ROUGH, n_jobs, momentum.value, right_ahead
        )
        # |X - W H'|^2 = |X|^2 - 2 <X'W, H> + <W'W, H'H>
        loss = (squares + np.vdot(gram, dense.gram(right, rank, n_jobs))) / 2 - overlap
        loss += l1 and l1 * left_ahead.sum(dtype=np.float64)
        has_fallen = progress.has_fallen(loss)
        yield progress.record((left_ahead, right), loss)
        momentum.adapt(has_fallen)
        if not has_fallen:
            right_ahead[:] = right


class GappySweeps:
    """Sweeps over the observed entries, with a ridge penalty on each factor.

    Without one, a row with few entries could have any value in its gaps. The penalty is
    the noise's variance over the factor's mean square, so it vanishes on exact data.
    """

    def __init__(self, entries: SparseRows, l1: float, n_jobs: int | None) -> None:
        self.by_row = entries
        self.by_column = entries.transposed(n_jobs)
        self.l1 = l1
        self.n_jobs = n_jobs
        self.noise = entries.moments(n_jobs)[1] ** 2 / 100

    def ridges(self, factors: np.ndarray, rank: int) -> np.ndarray:
        mean_squares = np.einsum("ik,ik->k", factors, factors)[:rank] / len(factors)
        return self.noise / np.maximum(mean_squares, 1e-12)

    def sweeps(self, start: Pair) -> Iterator[Sweep[Pair]]:
        rank = start[0].shape[1]
        left, right = map(padded, start)
        total = float(np.square(self.by_row.values, dtype=np.float64).sum())
        progress = Progress(rounding_floor(total, left.dtype))
        while True:
            for entries, rows, other in (
                (self.by_row, left, right),
                (self.by_column, right, left),
            ):
                ridges = self.ridges(rows, rank)
                squares = solve_gappy(
                    entries, other, rows, ridges, self.l1, ROUGH, self.n_jobs
                )
            self.noise = squares / len(self.by_row)
            loss = squares / 2
            yield progress.record((left, right), loss)
