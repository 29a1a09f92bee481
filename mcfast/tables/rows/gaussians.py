"""Several multivariate Gaussians at once, conditioned on the observed cells of rows.

The kernel works on one Gaussian in each lane of a vector. The lanes may be the
components of a mixture, or the models of several folds.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import mixtures, threads
from mcfast._kernels.padding import padded_zeros
from mcfast.tables.estimates import Estimate

N_LANES = 8  # a cache line of float64


def with_constant(matrix: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
    """The rows with a 1 before their first cell, as the kernel takes them."""
    rows = np.ones((len(matrix), 1 + matrix.shape[1]), dtype)
    rows[:, 1:] = matrix
    return rows


def precision_of(covariances: np.ndarray) -> np.ndarray:
    """The inverse of each covariance matrix, by way of its Cholesky factor.

    A general inverse of nearly collinear columns may be neither symmetric nor definite.
    """
    roots = np.linalg.inv(np.linalg.cholesky(covariances))
    return roots.mT @ roots


def by_pattern(missing: np.ndarray) -> np.ndarray:
    """An order of the rows in which those with the same gaps come together.

    The kernel factorises once for a run of such rows. They go by their number of gaps
    first, so that its loops keep their lengths from row to row.
    """
    bits = np.packbits(missing, axis=1).T.copy()
    return np.lexsort([*bits, np.bitwise_count(bits).sum(axis=0, dtype=np.uint16)])


@dataclass
class Gaussians:
    """Gaussians whose log densities are offset - x' form x / 2, for x `with_constant`.

    They are a mixture if they have `offsets`, which then include the log shares.
    """

    forms: np.ndarray  # with the Gaussians along the last axis
    offsets: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        means: np.ndarray,
        precisions: np.ndarray,
        dtype: DTypeLike,
        shares: np.ndarray | None = None,
    ) -> Gaussians:
        depth = len(means)
        size = means.shape[1] + 1
        forms = padded_zeros(size * size, depth, dtype).reshape(size, size, depth)
        # (x - m)' P (x - m) = x' P x - 2 x' P m + m' P m
        shifts = (precisions @ means[..., None])[..., 0]
        forms[1:, 1:] = precisions.transpose(1, 2, 0)
        forms[0, 1:] = forms[1:, 0] = -shifts.T
        forms[0, 0] = np.sum(shifts * means, axis=1)
        if shares is None:
            return cls(forms)
        offsets = np.log(shares) + np.linalg.slogdet(precisions)[1] / 2
        return cls(forms, offsets.astype(dtype))

    @classmethod
    def repeated(
        cls,
        mean: np.ndarray,
        precision: np.ndarray,
        dtype: DTypeLike = np.float64,
        depth: int = N_LANES,
    ) -> Gaussians:
        """One Gaussian in every lane."""
        return cls.of(
            np.tile(mean, (depth, 1)), np.tile(precision, (depth, 1, 1)), dtype
        )

    def condition(self, rows: np.ndarray, lanes: np.ndarray | int = 0) -> Estimate:
        """The rows filled, each by the Gaussian in its lane, without their constant."""
        cells = rows[:, 1:]
        weights = np.zeros((len(rows), self.forms.shape[2]))
        weights[np.arange(len(rows)), lanes] = 1
        means = np.where(np.isnan(cells), 0, cells)
        variances = np.zeros(cells.shape)
        mixtures.condition(rows, self.forms, None, 1.0, weights, means, variances)
        return Estimate(means, variances)

    def second_moments(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        n_jobs: int | None = 1,
    ) -> np.ndarray:
        """The E-step: for each Gaussian, the weighted sum of the rows' E[x x'].

        In a mixture, the weights are the responsibilities.
        """
        size, _, depth = self.forms.shape
        # The blocks of rows depend on the data alone, so threads do not change the
        # rounding.
        n_blocks = min(1 + len(rows) // max(400, 8 * size), 16)
        sums = padded_zeros(n_blocks * size * size, depth, rows.dtype)
        sums = sums.reshape(n_blocks, size, size, depth)
        if weights is None:
            weights = np.empty((len(rows), depth), rows.dtype)
        n_threads = threads(n_jobs, len(rows) * self.forms.size / 4)
        mixtures.accumulate(
            rows, self.forms, self.offsets, 1.0, weights, sums, n_threads
        )
        halves = sums.sum(axis=0, dtype=np.float64).transpose(2, 0, 1)
        return halves + halves.transpose(0, 2, 1)


def centred_moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `second_moments` to the counts, the means, and the scatter around them."""
    counts = sums[:, :1, :1]
    means = sums[:, 0, 1:] / counts[:, 0]
    scatter = sums[:, 1:, 1:] - counts * means[:, :, None] * means[:, None]
    return counts, means, scatter
