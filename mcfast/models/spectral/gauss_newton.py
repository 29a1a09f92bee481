"""Gauss-Newton steps on the factors of a low-rank matrix."""

from __future__ import annotations

import numpy as np

from mcfast.linalg.operators import Pattern
from mcfast.linalg.products import multiply, residual_product, residuals
from mcfast.linalg.tall import SVD, product_svd
from mcfast.scoring.factors import Factors
from mcfast.solvers.ridge import solve_rows

# Conjugate gradients stop after this many steps, or at this relative residual.
_CG_STEPS, _CG_TOL = 100, 0.03
_HALVINGS = 8  # the most lengths that the line search tries, each half the one before


class GaussNewton:
    """Lowers |P(XY' - A)|^2 + sum over k of penalties_k (|X_k|^2 + |Y_k|^2)."""

    def __init__(self, pattern: Pattern) -> None:
        self.sides, self.n_jobs = (pattern.entries, pattern.by_column), pattern.n_jobs
        self.ones, self.zeros = (
            [side.with_values(values) for side in self.sides]
            for values in (
                np.ones_like(pattern.entries.values),
                np.zeros_like(pattern.entries.values),
            )
        )
        self.m = pattern.entries.n_rows

    def step(self, low_rank: SVD, penalties: np.ndarray) -> SVD:
        """A step on both factors at once, which alternating steps cannot imitate where
        the entries are few.

        Exact ridge regressions follow, for the rows that conjugate gradients leave
        behind: those with barely enough entries.
        """
        factors, penalties = (
            np.vstack(low_rank.factors()),
            penalties.astype(low_rank.values.dtype),
        )
        direction, value = (
            self._direction(factors, penalties),
            self._value(factors, penalties),
        )
        for _ in range(_HALVINGS):
            if self._value(factors + direction, penalties) < value:
                factors += direction
                break
            direction /= 2
        return self.alternate(factors[: self.m], factors[self.m :], penalties)

    def alternate(
        self, left: np.ndarray, right: np.ndarray, penalties: np.ndarray
    ) -> SVD:
        """Ridge regressions for the users, and then for the items."""
        users, items, rank = Factors.of(left), Factors.of(right), len(penalties)
        for entries, side, other in zip(
            self.sides, (users, items), (items, users), strict=True
        ):
            solve_rows(
                entries,
                side,
                other,
                rank,
                0.0,
                factor_penalties=penalties,
                n_jobs=self.n_jobs,
            )
        return product_svd(users.rows[:, :rank], items.rows[:, :rank])

    def _value(self, factors: np.ndarray, penalties: np.ndarray) -> float:
        squares = residuals(
            self.sides[0], factors[: self.m], factors[self.m :], self.n_jobs
        )[1]
        return squares + float(np.einsum("ik,ik,k", factors, factors, penalties))

    def _direction(self, factors: np.ndarray, penalties: np.ndarray) -> np.ndarray:
        """Solve (J'J + penalties) direction = -gradient, roughly, by diagonally
        preconditioned conjugate gradients.
        """
        m, rank, n_jobs = self.m, len(penalties), self.n_jobs
        left, right = factors[:m], factors[m:]
        gradients = (
            residual_product(self.sides[0], left, right, n_jobs),
            residual_product(self.sides[1], right, left, n_jobs),
        )
        residual = (
            np.vstack([gradient for gradient, _ in gradients]) - penalties * factors
        )
        diagonal = np.vstack(
            [
                multiply(self.ones[0], right**2, n_jobs),
                multiply(self.ones[1], left**2, n_jobs),
            ]
        )
        diagonal += penalties
        # J direction = P([dX, X] [Y, dY]'), and the fused product with [Y, dY] or with
        # [dX, X] holds J' of it.
        users, items = (
            Factors.of(np.hstack([left, left])).rows,
            Factors.of(np.hstack([right, right])).rows,
        )
        solution, direction = np.zeros_like(factors), residual / diagonal
        energy = first_energy = float(np.vdot(residual, direction))
        for _ in range(_CG_STEPS):
            if energy <= _CG_TOL**2 * first_energy:
                break
            users[:, :rank], items[:, rank : 2 * rank] = direction[:m], direction[m:]
            product = penalties * direction
            product[:m] -= residual_product(self.zeros[0], users, items, n_jobs)[0][
                :, :rank
            ]
            product[m:] -= residual_product(self.zeros[1], items, users, n_jobs)[0][
                :, rank : 2 * rank
            ]
            curvature = float(np.vdot(direction, product))
            if not curvature > 0:
                break
            solution += energy / curvature * direction
            residual -= energy / curvature * product
            scaled = residual / diagonal
            previous, energy = energy, float(np.vdot(residual, scaled))
            direction = scaled + energy / previous * direction
        return solution
