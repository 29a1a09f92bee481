"""One side's factors as ridge regressions on the other's: the half sweep of ALS, and
the way to fold in new rows.
"""

import copy
from dataclasses import dataclass

import numpy as np

from mcfast._checks import check_memory
from mcfast._kernels import als, threads
from mcfast._parameters import Amounts
from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import SparseRows
from mcfast.scoring.factors import Factors
from mcfast.scoring.fold_in import FactorScorer

CG_STEPS = 2  # with the preconditioner, a third changes the objective by under 0.1%
# Up to this rank an exact solve costs little more than CG.
_LARGEST_CHOLESKY_RANK = 16


def cg_steps(solver: str, rank: int) -> int:
    """The kernel's way to say which solver: 0 is Cholesky."""
    return (
        0
        if solver == "cholesky" or (solver == "auto" and rank <= _LARGEST_CHOLESKY_RANK)
        else CG_STEPS
    )


@blockwise(sum, per_row=("side", "row_penalties"), updates="side")
def solve_rows(
    entries: SparseRows,
    side: Factors,
    other: Factors,
    rank: int,
    row_penalties: np.ndarray | float,
    *,
    factor_penalties: np.ndarray | None = None,
    bias_penalty: float | None = None,
    cg_steps: int = 0,
    overshoot: float = 0.0,
    n_jobs: int | None = -1,
) -> float:
    """Update `side`, which has a row for each row of `entries`, and return the
    minimised objective (see als.pyx).

    The entries' values and weights must have the sides' dtype. With no `bias_penalty`,
    neither side's biases take part.
    """
    dtype, biased = side.rows.dtype, bias_penalty is not None
    work = len(entries) * rank * (8 if cg_steps else max(8, rank // 2)) / 4
    n_threads = threads(n_jobs, work)
    if not cg_steps:
        check_memory(
            2 * n_threads * rank**2 * dtype.itemsize,
            f"normal equations of rank {rank:,}",
        )
    losses = np.empty(entries.n_rows)
    als.half_sweep(
        entries.indptr,
        entries.indices,
        entries.values,
        entries.weights,
        other.rows,
        other.biases if biased else None,
        rank,
        np.full(entries.n_rows, row_penalties, dtype),
        None if factor_penalties is None else factor_penalties.astype(dtype),
        bias_penalty or 0.0,
        cg_steps,
        overshoot,
        side.rows,
        side.biases if biased else None,
        losses,
        n_threads,
    )
    return float(losses.sum())


@dataclass(eq=False, kw_only=True)
class RidgeScorer(FactorScorer, saved_as="baseline"):
    """Folds in by ridge regression. A subclass with factors adds their `penalties`."""

    bias_reg_: Amounts | None  # of users and of items; None without biases

    def penalties(self, entries: SparseRows) -> np.ndarray | float:
        """On each row's factors, in the data's units."""
        return 0.0

    def fold_in(
        self,
        entries: SparseRows,
        side: str,
        other: Factors,
        n_jobs: int | None,
        start: Factors | None = None,
    ) -> Factors:
        bias_penalty = self.bias_reg_[side == "item"] if self.bias_reg_ else None
        return regress(
            entries,
            other,
            self.offset,
            self.penalties(entries),
            bias_penalty,
            n_jobs,
            start,
        )


def ridge_regressions(
    entries: SparseRows, other: np.ndarray, penalties: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Each row's coefficients on `other`, with a penalty for each, in float64."""
    rank = len(penalties)
    rows = Factors.zeros(entries.n_rows, rank, np.float64)
    solve_rows(
        entries,
        rows,
        Factors.of(other),
        rank,
        0.0,
        factor_penalties=penalties,
        n_jobs=n_jobs,
    )
    return rows.factors


def regress(
    entries: SparseRows,
    other: Factors,
    offset: float,
    row_penalties: np.ndarray | float,
    bias_penalty: float | None,
    n_jobs: int | None,
    start: Factors | None = None,
) -> Factors:
    """New rows opposite `other`. Entries and penalties are in the data's units.

    They are exact, unless there is a `start`: conjugate gradients then move that in
    place.
    """
    rank, dtype = other.rank, other.rows.dtype
    side, steps = (
        (Factors.zeros(entries.n_rows, rank, dtype), 0)
        if start is None
        else (start, CG_STEPS)
    )
    unit = _safe_unit(entries, other, offset)
    if unit != 1:
        other = copy.deepcopy(other)
        other.rescale(1 / unit)
        side.rescale(1 / unit)
    centred, penalties = entries.standardized(offset, unit, dtype), row_penalties / unit
    solve_rows(
        centred,
        side,
        other,
        rank,
        penalties,
        bias_penalty=bias_penalty,
        cg_steps=steps,
        n_jobs=n_jobs,
    )
    side.rescale(unit)
    return side


def _safe_unit(entries: SparseRows, other: Factors, offset: float) -> float:
    """What to divide scores by, if not 1: the kernel squares its inputs, which float32
    survives only near 1.
    """
    sample = slice(None, None, 1 + len(other) // 1000)
    size = float(np.abs(other.rows[sample]).max()) ** 2
    if size < 1e-8:  # factors that have shrunk away do not tell the size of the data
        ends = (entries.values.min(), entries.values.max()) if len(entries) else ()
        size = max(
            size,
            float(np.abs(other.biases[sample]).max()),
            *(abs(float(end) - offset) for end in ends),
        )
    return 1.0 if size == 0 or 1e-8 < size < 1e8 else size
