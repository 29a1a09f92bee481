"""Gaussians with full covariances for tables of few columns, fitted by EM several at a
time: folds, or a mixture.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import mixtures, threads
from mcfast._kernels.padding import padded_zeros
from mcfast.solvers.loop import Sweep
from mcfast.tables.design import LEAST_GROUP, Estimate, Layout

N_LANES = 8  # a cache line of float64
# These were chosen on sixteen of R's data sets, other than those of the benchmarks.
# None of them is critical.
_RIDGE = 0.7  # rows of prior for each column, in units of that column's own noise
# A mixture's components (in sixteens), their prior covariance as a share of the
# table's, and its sweeps. More sweeps make each mixture better and their average worse.
# Fine mixtures are for tables of tight clusters.
_COARSE, _FINE = (16, 0.4, 3), (32, 0.1, 4)
_SHARPNESS = 0.7  # softens the responsibilities in a prediction
_LEAST_VARIANCE, _LEAST_SINGLE_VARIANCE = 1e-8, 1e-3
_RARE, _RARE_SWEEP = 0.4, 3
# Sums go by fixed blocks of rows, so that threads do not change their rounding.
_BLOCK_ROWS, _MOST_BLOCKS = 400, 16


def with_constant(table: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    """Rows as the kernel takes them."""
    rows = np.ones((len(table), 1 + table.shape[1]), dtype)
    rows[:, 1:] = table
    return rows


@dataclass
class Gaussians:
    """Several Gaussians, as quadratic forms of rows `with_constant`. With `offsets`,
    they are a mixture.
    """

    forms: np.ndarray
    offsets: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        means: np.ndarray,
        precisions: np.ndarray,
        dtype: DTypeLike,
        shares: np.ndarray | None = None,
    ) -> Gaussians:
        depth, size = len(means), means.shape[1] + 1
        forms = padded_zeros(size * size, depth, dtype).reshape(size, size, depth)
        pulls = (precisions @ means[..., None])[..., 0]
        forms[1:, 1:] = precisions.transpose(1, 2, 0)
        forms[0, 1:] = forms[1:, 0] = -pulls.T
        forms[0, 0] = np.sum(pulls * means, axis=1)
        if shares is None:
            return cls(forms)
        return cls(
            forms, (np.log(shares) + np.linalg.slogdet(precisions)[1] / 2).astype(dtype)
        )

    @classmethod
    def alike(
        cls,
        mean: np.ndarray,
        precision: np.ndarray,
        dtype: DTypeLike = float,
        depth: int = N_LANES,
    ) -> Gaussians:
        return cls.of(
            np.tile(mean, (depth, 1)), np.tile(precision, (depth, 1, 1)), dtype
        )

    def condition(self, rows: np.ndarray, lanes: np.ndarray | int = 0) -> Estimate:
        """The rows filled, each by the Gaussian in its lane. The constant is
        left out.
        """
        cells, weights = rows[:, 1:], np.zeros((len(rows), self.forms.shape[2]))
        weights[np.arange(len(rows)), lanes] = 1
        means, variances = np.where(np.isnan(cells), 0, cells), np.zeros(cells.shape)
        mixtures.condition(rows, self.forms, None, 1.0, weights, means, variances)
        return Estimate(means, variances)

    def second_moments(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        n_jobs: int | None = 1,
    ) -> np.ndarray:
        """For each Gaussian, the sum of the rows' E[x x'] times their `weights`, or
        their responsibilities.
        """
        size, _, depth = self.forms.shape
        n_blocks = min(1 + len(rows) // max(_BLOCK_ROWS, 8 * size), _MOST_BLOCKS)
        sums = padded_zeros(n_blocks * size * size, depth, rows.dtype).reshape(
            n_blocks, size, size, depth
        )
        weights = (
            np.empty((len(rows), depth), rows.dtype) if weights is None else weights
        )
        mixtures.accumulate(
            rows,
            self.forms,
            self.offsets,
            1.0,
            weights,
            sums,
            threads(n_jobs, len(rows) * self.forms.size / 4),
        )
        halves = sums.sum(axis=0, dtype=np.float64).transpose(2, 0, 1)
        return halves + halves.transpose(0, 2, 1)


def predict_gaps(ensemble: list[Gaussians], rows: np.ndarray) -> Estimate:
    """The average of several mixtures of one size, for rows `with_constant`. The
    constant is left out.
    """
    size, _, depth = ensemble[0].forms.shape
    rows = rows.astype(ensemble[0].forms.dtype, copy=False)
    sums, weights = (
        np.zeros((2, len(rows), size - 1), rows.dtype),
        np.empty((len(rows), depth), rows.dtype),
    )
    for mixture in ensemble:
        mixtures.condition(
            rows, mixture.forms, mixture.offsets, _SHARPNESS, weights, *sums
        )
    sums /= len(ensemble)
    return Estimate(*sums)


def _centred(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From sums of x x' to the counts, the means, and the scatter around them."""
    counts = sums[:, :1, :1]
    means = sums[:, 0, 1:] / counts[:, 0]
    return counts, means, sums[:, 1:, 1:] - counts * means[:, :, None] * means[:, None]


class Prior:
    """Independent variables, each with a spread in proportion to what the others leave
    unexplained of it.

    This is ridge regression with the penalty that the noise calls for. An exact
    relation is not shrunk at all.
    """

    def __init__(self, table: np.ndarray, layout: Layout) -> None:
        """`table` has standardised numbers, and dummies of 0 and 1."""
        self.layout, counts = layout, np.count_nonzero(~np.isnan(table), axis=0)
        levels = np.repeat(layout.widths + 1, layout.widths)
        self.mean = np.where(
            layout.dummies,
            (np.nansum(table, axis=0) + 0.5) / (counts + 0.5 * levels),
            0,
        )
        together = layout.owners[:, None] == layout.owners
        self.covariance = np.diag(
            np.where(layout.dummies, self.mean, 1)
        ) - together * np.outer(self.mean, self.mean)
        self.precision = np.linalg.inv(self.covariance)

    def scatter(self, precisions: np.ndarray, strength: float = _RIDGE) -> np.ndarray:
        """What to add to the data's scatter, given the last estimates of
        the precision.
        """
        layout = self.layout
        unexplained = self.precision.diagonal() / np.einsum("...ii->...i", precisions)
        by_variable = (
            np.add.reduceat(unexplained, layout.starts, axis=-1) / layout.widths
        )
        roots = np.sqrt(
            strength
            * len(self.mean)
            * np.repeat(by_variable, layout.widths, axis=-1).clip(max=1)
        )
        return roots[..., :, None] * self.covariance * roots[..., None, :]

    def covariances(
        self, scatter: np.ndarray, counts: np.ndarray | float, precisions: np.ndarray
    ) -> np.ndarray:
        added = self.scatter(precisions)
        n_added = np.mean(
            np.einsum("...ii->...i", added) / self.covariance.diagonal(), axis=-1
        )[..., None, None]
        return (scatter + added) / (counts + n_added) + _LEAST_VARIANCE * np.eye(
            len(self.mean)
        )


class FoldedGaussian:
    """One Gaussian for the whole table in lane 0, and in lane k one that has not seen
    the rows of fold k.
    """

    def __init__(
        self, rows: np.ndarray, folds: np.ndarray, layout: Layout, n_jobs: int | None
    ) -> None:
        self.rows, self.folds, self.layout, self.n_jobs = rows, folds, layout, n_jobs
        self.prior = Prior(rows[:, 1:], layout)
        self._set(
            np.tile(self.prior.mean, (N_LANES, 1)),
            np.tile(self.prior.covariance, (N_LANES, 1, 1)),
        )

    def _set(self, means: np.ndarray, covariances: np.ndarray) -> None:
        self.means, self.covariances, self.precisions = (
            means,
            covariances,
            np.linalg.inv(covariances),
        )
        self.gaussians = Gaussians.of(means, self.precisions, np.float64)

    def sweeps(self) -> Iterator[Sweep]:
        weights, size = (
            (self.folds[:, None] != np.arange(N_LANES)).astype(np.float64),
            self.means.shape[1],
        )
        counts = np.count_nonzero(~np.isnan(self.rows[:, 1:]), axis=0)
        rare = [
            block
            for block in self.layout.blocks
            if counts[block.start] < _RARE * counts.max()
        ]
        age = 0
        while True:
            if (age := age + 1) == _RARE_SWEEP:
                for block in rare:
                    self._regress(block, weights)
            mean, covariance = self.means[0], self.covariances[0]
            totals, means, scatter = _centred(
                self.gaussians.second_moments(self.rows, weights, self.n_jobs)
            )
            self._set(means, self.prior.covariances(scatter, totals, self.precisions))
            # To second order, the Kullback-Leibler divergence from the Gaussian before.
            moved, turned = (
                means[0] - mean,
                self.precisions[0] @ (self.covariances[0] - covariance),
            )
            divergence = (
                moved @ self.precisions[0] @ moved / 2 + np.sum(turned * turned.T) / 4
            )
            yield Sweep(self, math.sqrt(abs(divergence) / size), {}, age >= _RARE_SWEEP)

    def _regress(self, block: slice, weights: np.ndarray) -> None:
        """Set a rarely observed variable from the rows that have it, since EM would
        take thousands of sweeps.
        """
        seen = ~np.isnan(self.rows[:, 1 + block.start])
        rows, others = self.rows[seen], np.delete(np.arange(self.means.shape[1]), block)
        targets = rows[:, 1:][:, block].copy()
        rows[:, 1:][:, block] = np.nan
        filled = self.gaussians.condition(rows).means
        filled[:, block] = targets
        filled = with_constant(filled)
        sums = np.array(
            [(filled * share[:, None]).T @ filled for share in weights[seen].T + 1e-9]
        )
        counts, centres, scatter = _centred(sums)
        means, covariances = self.means.copy(), self.covariances.copy()
        for lane in range(N_LANES):
            local = self.prior.precision
            for _ in range(4):  # the penalty and the noise settle each other
                joint = self.prior.covariances(scatter[lane], counts[lane], local)
                local = np.linalg.inv(joint)
            noise = np.linalg.inv(local[block, block])
            slopes = -noise @ local[block][:, others]
            means[lane, block] = (
                centres[lane, block] + slopes @ (means[lane] - centres[lane])[others]
            )
            cross = slopes @ covariances[lane][np.ix_(others, others)]
            covariances[lane, block][:, others], covariances[lane, :, block][others] = (
                cross,
                cross.T,
            )
            covariances[lane, block, block] = cross @ slopes.T + noise
        self._set(means, covariances)

    def whole(self) -> Gaussians:
        """The Gaussian of all the rows, without the folds."""
        return Gaussians.alike(self.means[0], self.precisions[0])


def fit_mixture(
    base: FoldedGaussian,
    fold: int,
    filled: np.ndarray,
    fine: bool,
    rng: np.random.Generator,
) -> Gaussians:
    """A mixture for the rows outside a fold, drawn towards their Gaussian. `filled`
    holds the fills of all rows.

    Its components start around randomly chosen rows. One mixture is rough, but the
    average of several is much better than any, as with the trees of a forest.
    """
    n_components, share, n_sweeps = _FINE if fine else _COARSE
    rows, size = base.rows[base.folds != fold].astype(np.float32), filled.shape[1]
    mean, covariance, least = (
        base.means[fold],
        base.covariances[fold],
        _LEAST_SINGLE_VARIANCE * np.eye(size),
    )
    points = filled[base.folds != fold] * np.sqrt(rng.exponential(size=size))
    seeds = points[rng.choice(len(points), n_components, replace=False)]
    nearest = (np.sum(seeds**2, axis=1) - 2 * points @ seeds.T).argmin(axis=1)
    start = Gaussians.alike(
        mean, np.linalg.inv(covariance + least), np.float32, n_components
    )
    sums = start.second_moments(rows, np.eye(n_components, dtype=np.float32)[nearest])
    centre, spread = np.append(1, mean), share * covariance + least
    for sweep in range(n_sweeps + 1):
        sums[sums[:, 0, 0] < LEAST_GROUP] = 0
        counts, means, scatter = _centred(sums + np.outer(centre, centre))
        covariances = (scatter + size * spread) / (counts + size)
        # The rounding of float32 sums grows with them, and must not leave a covariance
        # indefinite.
        covariances += (
            1e-5 * np.einsum("kii->ki", sums)[:, 1:, None] / counts * np.eye(size)
        )
        mixture = Gaussians.of(
            means, np.linalg.inv(covariances), np.float32, counts.ravel() - 0.5
        )
        if sweep < n_sweeps:
            sums = mixture.second_moments(rows)
    return mixture
