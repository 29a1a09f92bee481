"""Damped variable projection, or Wiberg's method, for a low-rank fit to some entries.

It lowers |P(A - Z V')|^2 + reg (|Z|^2 + |V|^2). For any V the best Z is a regression
for each row, so the loss is a function of V alone, on which Levenberg-Marquardt steps
are made. Unlike alternating least squares, this does not stall where the gaps form
bands (Hong and Fitzgibbon, 2015).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mcfast._checks import check_memory
from mcfast._kernels.padding import padded_zeros
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply, residual_product
from mcfast.solvers.loop import Sweep

# The damping is relative to the mean curvature. It moves by this factor.
_FIRST_DAMPING = 1e-2
_LEAST_DAMPING = 1e-14
_MOST_DAMPING = 1e6
_DAMPING_FACTOR = 10
# Conjugate gradients stop after so many steps, or at this relative residual.
_CG_STEPS = 300
_CG_TOL = 0.003
# A share of a Gram matrix's trace, which decides the rows with too few entries.
_JITTER = 1e-13


class Point(NamedTuple):
    """A value of V, with the best Z for it."""

    left: np.ndarray  # Z
    right: np.ndarray  # V
    loss: float
    inverse_grams: np.ndarray  # of each row's regression


class VariableProjection:
    """It is quickest if the matrix has more rows than columns.

    With `means`, each of the "rows" or of the "columns" has a mean of its own. That is
    one more factor, the last, which is fixed at 1 on the other side.
    """

    def __init__(
        self,
        entries: SparseRows,
        rank: int,
        reg: float = 0.0,
        means: str | None = None,
        n_jobs: int | None = -1,
    ) -> None:
        width = rank + bool(means)
        check_memory(
            32 * sum(entries.shape) * width**2, f"an exact fit of rank {rank:,}"
        )
        self.by_row = entries
        self.by_column = entries.transposed(n_jobs)
        self.rank = rank
        self.reg = reg
        self.n_jobs = n_jobs
        is_factor = np.arange(width) < rank
        self.penalties = reg * is_factor
        self.left_is_free = is_factor | (means == "rows")
        self.right_is_free = is_factor | (means == "columns")

    def sweeps(self, right: np.ndarray) -> Iterator[Sweep[Point]]:
        """Steps from this V. A step's change is the share by which the loss fell."""
        point = self._point(right)
        damping = _FIRST_DAMPING
        # Below this loss the fit is exact, but for rounding errors.
        least_loss = np.finfo(float).eps ** 1.5 * np.vdot(*[self.by_row.values] * 2)
        while point.loss > least_loss and damping < _MOST_DAMPING:
            trial = self._point(point.right + self._step(point, damping))
            if not trial.loss < point.loss:
                damping *= _DAMPING_FACTOR
                continue
            damping = max(damping / _DAMPING_FACTOR, _LEAST_DAMPING)
            change = 1 - trial.loss / point.loss
            point = trial
            yield Sweep(point, change, {"loss": point.loss})
        yield Sweep(point, 0.0, {"loss": point.loss}, converged=True)

    def _point(self, right: np.ndarray) -> Point:
        right = np.where(self.right_is_free, right, 1)
        if not self.reg:
            # Only the span matters, and an orthonormal basis makes the damping even.
            right[:, : self.rank] = np.linalg.qr(right[:, : self.rank])[0]
        inverses = self._inverse_grams(self.by_row, right, self.left_is_free, 0)
        left = np.tile(1.0 * ~self.left_is_free, (self.by_row.n_rows, 1))
        moments, _ = residual_product(self.by_row, left, right, self.n_jobs)
        left += _times(inverses, moments)
        _, loss = residual_product(self.by_row, left, right, self.n_jobs)
        for factors in (left, right):
            loss += np.einsum("ik,ik,k", factors, factors, self.penalties)
        return Point(left, right, float(loss), inverses)

    def _inverse_grams(
        self, entries: SparseRows, other: np.ndarray, is_free: np.ndarray, ridge: float
    ) -> np.ndarray:
        """For each row, (sum y y' + penalties + ridge)^-1 over its entries' rows y.

        It is zero for a factor that is fixed.
        """
        other = other * is_free
        width = other.shape[1]
        squares = (other[:, :, None] * other[:, None, :]).reshape(len(other), -1)
        ones = entries.with_values(np.ones(len(entries)))
        grams = multiply(ones, squares, self.n_jobs).reshape(-1, width, width)
        diagonals = np.einsum("ikk->ik", grams)  # a view
        jitters = _JITTER * diagonals.sum(axis=1, keepdims=True) + 1e-100
        diagonals += self.penalties + ridge + jitters
        return np.linalg.inv(grams) * np.outer(is_free, is_free)

    def _step(self, point: Point, damping: float) -> np.ndarray:
        """Solve (J'J + penalties + damping) step = -gradient by conjugate gradients.

        J is the change of the residuals with V, once Z has followed it. The
        preconditioner is each column's own block of J'J where Z does not follow.
        """
        left, right = point.left, point.right
        ridge = damping * np.mean(self.by_row.counts @ left**2) / len(right)
        inverses = self._inverse_grams(self.by_column, left, self.right_is_free, ridge)
        curvature = _Curvature(self, point)
        residual, _ = residual_product(self.by_column, right, left, self.n_jobs)
        residual = residual - self.penalties * right
        step = np.zeros_like(right)
        direction = _times(inverses, residual)
        energy = first_energy = np.vdot(residual, direction)
        for _ in range(_CG_STEPS):
            if energy <= _CG_TOL**2 * first_energy:
                break
            product = curvature(direction) + (self.penalties + ridge) * direction
            bend = np.vdot(direction, product)
            if not bend > 0:
                break
            step += energy / bend * direction
            residual -= energy / bend * product
            scaled = _times(inverses, residual)
            previous, energy = energy, np.vdot(residual, scaled)
            direction = scaled + energy / previous * direction
        return step


class _Curvature:
    """The product of J'J with a change dV, in two passes over the entries.

    The fit changes by Z dV' + dZ V' = [Z, dZ] [dV, V]', where dZ undoes as much of the
    first term as each row's regression can.
    """

    def __init__(self, solver: VariableProjection, point: Point) -> None:
        self.n_jobs = solver.n_jobs
        self.inverse_grams = point.inverse_grams
        self.by_row = solver.by_row.with_values(np.zeros(len(solver.by_row)))
        self.by_column = solver.by_column.with_values(self.by_row.values)
        width = point.left.shape[1]
        self.first = np.s_[:, :width]
        self.second = np.s_[:, width : 2 * width]
        self.left = padded_zeros(len(point.left), 2 * width, np.float64)
        self.left[self.first] = point.left
        self.right = padded_zeros(len(point.right), 2 * width, np.float64)
        self.right[self.second] = point.right

    def __call__(self, change: np.ndarray) -> np.ndarray:
        self.right[self.first] = change
        self.left[self.second] = 0
        # Since the values are zero, the residuals are minus the fit's change.
        moments, _ = residual_product(self.by_row, self.left, self.right, self.n_jobs)
        self.left[self.second] = _times(self.inverse_grams, moments[self.second])
        product, _ = residual_product(
            self.by_column, self.right, self.left, self.n_jobs
        )
        return -product[self.first]


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("ijk,ik->ij", matrices, vectors)
