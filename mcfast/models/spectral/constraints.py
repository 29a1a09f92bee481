"""The nuclear-norm problem over non-negative or positive semi-definite matrices."""

from __future__ import annotations

import numpy as np

from mcfast.linalg.lanczos import Largest, largest_eigenvalue, largest_singular_value
from mcfast.linalg.operators import Operator, SparsePlusLowRank, Sum
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.linalg.tall import SVD
from mcfast.linalg.violations import Box
from mcfast.models.spectral.objective import Objective, Point

# Up to here, the nuclear norm of the clipped matrix is worked out exactly.
_DENSE_CELLS = 1 << 16


class NonNegative(Objective):
    """R is feasible only in the limit, and the user gets max(R, 0)."""

    def box(self) -> Box:
        return Box(0.0, np.inf, self.problem.shape[1], self.problem.dtype)

    def largest(self, point: Point, tol: float) -> Largest:
        errors: Operator = self.pattern.operator(point.errors)
        dual = errors if point.multiplier is None else Sum(errors, point.multiplier)
        return largest_singular_value(dual, point.low_rank, tol, self.rng)

    def feasible_value(self, point: Point, reg: float) -> float:
        """F at max(R, 0), or for a large matrix a close upper bound on it."""
        entries, (left, right) = self.entries, point.factors
        nothing = entries.select(np.zeros(len(entries), bool))
        if len(left) * len(right) <= _DENSE_CELLS:
            nuclear_norm = np.linalg.norm(np.maximum(left @ right.T, 0), "nuc")
        else:  # a row's nuclear norm is its length
            below = self.box().violations(left, right, nothing, n_jobs=self.n_jobs)
            lengths = (
                np.sqrt(sums(below.values**2)).sum()
                for sums in (below.row_sums, below.column_sums)
            )
            nuclear_norm = point.low_rank.values.sum() + min(lengths)
        differences = entries.values - np.maximum(self.scores(point), 0)
        weighted = (
            differences if entries.weights is None else entries.weights * differences
        )
        return float(weighted @ differences / 2 + reg * nuclear_norm)


class SemiDefinite(Objective):
    def largest(self, point: Point, tol: float) -> Largest:
        errors = symmetric_part(self.pattern.operator(point.errors))
        found = largest_eigenvalue(
            errors.__matmul__, point.low_rank.right, tol, self.rng
        )
        return found._replace(bound=max(found.bound, 0.0))


def symmetric_part(operator: SparsePlusLowRank) -> Operator:
    """(M + M') / 2, for an operator M whose low-rank part is symmetric already."""
    by_row, by_column = (
        side.with_values(side.values / 2)
        for side in (operator.by_row, operator.by_column)
    )
    first = SparsePlusLowRank(
        by_row, by_column, operator.left, operator.right, operator.n_jobs
    )
    return Sum(first, SparsePlusLowRank(by_column, by_row, n_jobs=operator.n_jobs))


def shrink_to_psd(
    operator: SparsePlusLowRank,
    threshold: float,
    shrink: Shrinkage,
    rank: int | None,
    patience: float,
) -> SVD:
    """The projection of sym(operator) - threshold I on the PSD cone: the positive part
    of D_threshold's result.
    """
    # Negative eigenvalues take up places, so the cap comes after they are gone.
    shrink.rank = None
    shrunk = shrink.track(symmetric_part(operator), threshold, patience)
    small = (shrunk.right.T @ shrunk.left) * shrunk.values
    values, vectors = np.linalg.eigh((small + small.T) / 2)
    positive = np.flatnonzero(values > 0)[::-1]
    shrink.capped = rank is not None and len(positive) > rank
    basis = shrunk.right @ vectors[:, positive[:rank]]
    return SVD(basis, values[positive[:rank]], basis)
