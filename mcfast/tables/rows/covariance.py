"""The mean and covariance of rows with gaps, by the EM algorithm with a ridge prior."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from mcfast.solvers.loop import Sweep
from mcfast.tables.rows.design import Layout
from mcfast.tables.rows.gaussians import (
    N_LANES,
    Gaussians,
    centred_moments,
    precision_of,
    with_constant,
)
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import count_observed


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("...ii->...i", matrices)


class RidgePrior:
    """An inverse-Wishart prior under which the variables are independent.

    Each variable's prior variance is in proportion to what the others leave unexplained
    of it. So noisy relations are shrunk as in ridge regression, and exact ones are not.
    """

    def __init__(self, scaled: np.ndarray, layout: Layout, strength: float) -> None:
        """`scaled` has standardised numbers, and dummies of 0 and 1."""
        self.layout = layout
        self.n_rows = strength * scaled.shape[1]
        n_labels = np.repeat(layout.widths + 1, layout.widths)
        shares = (np.nansum(scaled, axis=0) + 0.5) / (
            count_observed(scaled) + 0.5 * n_labels
        )
        self.mean = np.where(layout.dummies, shares, 0)
        # The dummies of one category have the multinomial's covariance, diag(p) - p p'.
        together = layout.owners[:, None] == layout.owners
        self.covariance = np.diag(np.where(layout.dummies, shares, 1))
        self.covariance -= together * np.outer(self.mean, self.mean)
        self.precision = np.linalg.inv(self.covariance)

    def posterior(
        self, scatter: np.ndarray, counts: np.ndarray | float, precisions: np.ndarray
    ) -> np.ndarray:
        """The covariances for this scatter, given the last precisions."""
        starts, widths = self.layout.starts, self.layout.widths
        unexplained = self.precision.diagonal() / _diagonals(precisions)
        by_variable = np.add.reduceat(unexplained, starts, axis=-1) / widths
        prior_rows = self.n_rows * np.repeat(by_variable, widths, axis=-1).clip(max=1)
        roots = np.sqrt(prior_rows)
        added = roots[..., :, None] * self.covariance * roots[..., None, :]
        total = counts + prior_rows.mean(axis=-1)[..., None, None]
        return (scatter + added) / total + 1e-8 * np.eye(len(self.mean))


class FoldedGaussian:
    """A Gaussian for all rows in lane 0, and in lane k + 1 one without fold k."""

    def __init__(
        self, scaled: np.ndarray, folds: np.ndarray, layout: Layout, settings: Settings
    ) -> None:
        self.rows = with_constant(scaled)
        self.layout = layout
        self.n_jobs = settings.n_jobs
        self.weights = (folds[:, None] + 1 != np.arange(N_LANES)).astype(np.float64)
        self.prior = RidgePrior(scaled, layout, settings.ridge)
        self._set(
            np.tile(self.prior.mean, (N_LANES, 1)),
            np.tile(self.prior.covariance, (N_LANES, 1, 1)),
        )

    def sweeps(self) -> Iterator[Sweep]:
        """Steps of EM. A step's change is sqrt(KL divergence / number of columns)."""
        for sweep in count():
            # By now the common variables predict each other roughly.
            if sweep == 2:
                for block in self._rare_blocks():
                    self._regress(block)
            mean = self.means[0]
            covariance = self.covariances[0]
            sums = self.gaussians.second_moments(self.rows, self.weights, self.n_jobs)
            counts, means, scatter = centred_moments(sums)
            self._set(means, self.prior.posterior(scatter, counts, self.precisions))
            # The Kullback-Leibler divergence from the Gaussian before, to second order.
            shift = means[0] - mean
            stretch = self.precisions[0] @ (self.covariances[0] - covariance)
            divergence = (
                shift @ self.precisions[0] @ shift / 2 + np.sum(stretch * stretch.T) / 4
            )
            yield Sweep(
                self, math.sqrt(abs(divergence) / len(mean)), {}, may_stop=sweep >= 2
            )

    def _set(self, means: np.ndarray, covariances: np.ndarray) -> None:
        self.means = means
        self.covariances = covariances
        self.precisions = precision_of(covariances)
        self.gaussians = Gaussians.of(means, self.precisions, np.float64)

    def _rare_blocks(self) -> list[slice]:
        """The variables that most rows lack, for which EM takes only short steps."""
        counts = count_observed(self.rows[:, 1:])[self.layout.starts]
        rare = self.layout.starts[counts < 0.4 * counts.max()]
        return [self.layout.block(variable) for variable in self.layout.owners[rare]]

    def _regress(self, block: slice) -> None:
        """Jump to one variable's regression on the others, in the rows that have it."""
        slopes, centres, noises = self._regression(block)
        others = np.delete(np.arange(self.means.shape[1]), block)
        means = self.means.copy()
        covariances = self.covariances.copy()
        offsets = (means - centres)[:, others, None]
        means[:, block] = centres[:, block] + (slopes @ offsets)[..., 0]
        cross = slopes @ covariances[:, others][:, :, others]
        covariances[:, block, others] = cross
        covariances[:, others, block] = cross.mT
        covariances[:, block, block] = cross @ slopes.mT + noises
        self._set(means, covariances)

    def _regression(self, block: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each lane's slopes, the means that they apply around, and its residual
        covariance.
        """
        seen = ~np.isnan(self.rows[:, 1 + block.start])
        rows = self.rows[seen]
        targets = rows[:, 1:][:, block].copy()
        rows[:, 1:][:, block] = np.nan
        filled = self.gaussians.condition(rows).means
        filled[:, block] = targets
        filled = with_constant(filled)
        sums = np.array(
            [(filled.T * weights) @ filled for weights in self.weights[seen].T + 1e-9]
        )
        counts, centres, scatter = centred_moments(sums)
        precisions = self.prior.precision
        # The prior depends on the noise, and the noise on the prior.
        for _ in range(4):
            precisions = np.linalg.inv(
                self.prior.posterior(scatter, counts, precisions)
            )
        noises = np.linalg.inv(precisions[:, block, block])
        slopes = -noises @ np.delete(precisions[:, block], block, axis=2)
        return slopes, centres, noises
