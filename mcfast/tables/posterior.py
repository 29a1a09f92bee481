"""Factor analysis by variational Bayes, with a noise level for each column, and
posteriors in full.

A cell is mu_j + x_i . y_j plus its column's noise. Rows of a table have few cells and
those are strongly correlated, so the diagonal covariances that serve ratings would
mistake much of the signal for noise. Symmetric matrices are packed as upper triangles,
which turns each row's Gram matrix into a plain sum of rows (see `Observed`).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from mcfast._checks import check_memory
from mcfast._kernels import gaussians, threads
from mcfast._kernels.padding import padded_zeros
from mcfast.linalg.products import scores
from mcfast.linalg.svd import randomized_svd
from mcfast.solvers.loop import Sweep
from mcfast.tables.gaps import MissingMask, Observed

_FIRST_RANK, _LARGEST_RANK = 32, 128
_REVIEW_SWEEP, _CERTAIN, _ALIVE, _LOW_NOISE = 5, 0.8, 0.3, 0.1
# A fit whose noise falls faster than this is on its way to an exact answer.
_SETTLED_NOISE = 0.95
_FIRST_NOISE, _LEAST_NOISE = 0.3, 1e-9
# Each column's noise is drawn towards the typical one by this many cells.
_NOISE_PRIOR_CELLS = 2.0
_MEAN_PRIOR_COLUMNS = 10.0  # and the columns' mean loading towards zero
_ROW_PRIOR_CELLS = 10.0  # and a row's noise towards that of its columns
_LEAST_SINGLE_NOISE = 2e-4
_PROBE = 128
# Tables reach their best accuracy while predictions still move this much more than
# ratings do.
_SLACK = 2.5


@cache
def _triangle(size: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(size)


def _unpacked(packed: np.ndarray, size: int) -> np.ndarray:
    matrix = np.empty((size, size))
    matrix[_triangle(size)] = matrix.T[_triangle(size)] = packed
    return matrix


def packed_squares(rows: np.ndarray) -> np.ndarray:
    """Each row's x x', packed."""
    size = rows.shape[1]
    packed = np.empty((len(rows), size * (size + 1) // 2))
    for k, part in enumerate(
        np.split(packed, np.cumsum(np.arange(size, 1, -1)), axis=1)
    ):
        np.multiply(rows[:, k, None], rows[:, k:], out=part)
    return packed


class Gaussians:
    """One side's rows, with a shared prior. Learning its covariance in full also turns
    and scales the factors.
    """

    def __init__(self, size: int, n_jobs: int | None) -> None:
        self.size, self.n_jobs = size, n_jobs
        self.mean, self.covariance, self.precision = (
            np.zeros(size),
            np.eye(size),
            np.eye(size),
        )

    def condition(
        self, grams: np.ndarray, shared: np.ndarray | float, moments: np.ndarray
    ) -> np.ndarray:
        """From packed Gram matrices (less `shared`) and right-hand sides to E[x].
        `grams` become the packed E[x x'].
        """
        return self._solve(gaussians.posteriors, grams, shared, moments)

    def means(
        self, grams: np.ndarray, shared: np.ndarray | float, moments: np.ndarray
    ) -> np.ndarray:
        """As `condition`, for a stack of right-hand sides. `grams` stay as they are."""
        return self._solve(gaussians.means, grams, shared, moments)

    def _solve(
        self,
        kernel: Callable[..., float],
        grams: np.ndarray,
        shared: np.ndarray | float,
        moments: np.ndarray,
    ) -> np.ndarray:
        means = np.add(
            moments, self.precision @ self.mean, dtype=grams.dtype, order="C"
        )
        shared = (shared + self.precision[_triangle(self.size)]).astype(grams.dtype)
        kernel(
            grams,
            shared,
            means,
            threads(self.n_jobs, len(grams) * (self.size + 16) ** 3 / 16),
        )
        return means

    def spread(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The expected covariance around the prior mean, from the rows' average E[x]
        and packed E[x x'].
        """
        cross = np.outer(self.mean, first - self.mean / 2)
        return _unpacked(second, self.size) - cross - cross.T

    def set_covariance(self, covariance: np.ndarray) -> None:
        self.covariance = covariance + 1e-12 * np.eye(self.size)
        self.precision = np.linalg.inv(self.covariance)


class TablePosterior:
    """Fitted by `sweeps` to a table of standardised columns, after which it predicts
    any rows' gaps.
    """

    def __init__(
        self, rank: int | None, dtype: DTypeLike, seed: int, n_jobs: int | None
    ) -> None:
        """The rows are worked on in `dtype`, until the noise proves too small for
        float32.
        """
        self.fixed_rank, self.dtype, self.seed, self.n_jobs = (
            rank,
            np.dtype(dtype),
            seed,
            n_jobs,
        )

    def sweeps(self, table: np.ndarray, resume: bool = False) -> Iterator[Sweep]:
        """With `resume`, go on from the last fit, to a table that has gained a few
        cells.
        """
        self.mostly_full = bool(np.isnan(table).mean() < 0.5)
        squares, counts = (
            np.nansum(table**2, axis=0),
            np.count_nonzero(~np.isnan(table), axis=0),
        )
        most = max(1, min(table.shape[1], len(table) - 1))
        if not resume:
            self._start(table, min(self.fixed_rank or _FIRST_RANK, most))
        age, sides = _REVIEW_SWEEP * resume, None
        noise = float(self.noises.mean()) if resume else math.inf
        before: np.ndarray | float | None = None if resume else 0.0
        while True:
            if self.noises.min() < _LEAST_SINGLE_NOISE and self.dtype != np.float64:
                self.dtype, sides = np.dtype(np.float64), None
            sides = sides or [
                self._observed(side, MissingMask(side)) for side in (table, table.T)
            ]
            loadings = self.loadings
            factors, doubt = self._update(sides[0], sides[1], squares, counts)
            age += 1
            some_rows, some_columns = (
                factors[:: 1 + len(table) // _PROBE],
                slice(None, None, 1 + len(counts) // _PROBE),
            )
            after = some_rows @ self.loadings[some_columns].T
            before = some_rows @ loadings[some_columns].T if before is None else before
            change, before = (
                math.sqrt(
                    np.mean((after - before) ** 2) / (self.noises.mean() + doubt)
                ),
                after,
            )
            if (
                age == _REVIEW_SWEEP
                and not self.fixed_rank
                and (rank := self._better_rank(factors, most)) != self.rank
            ):
                self._start(table, rank)
                age, most = 0, rank if rank < factors.shape[1] else most
                continue
            previous, noise = noise, float(self.noises.mean())
            may_stop = age > _REVIEW_SWEEP and noise > _SETTLED_NOISE * previous
            yield Sweep(self, change / _SLACK, {"noise": math.sqrt(noise)}, may_stop)

    def predict(self, tables: Sequence[np.ndarray], pattern: MissingMask) -> np.ndarray:
        """A row for each table: the expected values in the pattern's gaps, given its
        values in the other cells.
        """
        size, n_packed = self.rank + 1, self.second_moments.shape[1]
        sums, shared, moments = self._row_sums(
            [self._observed(table, pattern) for table in tables]
        )
        factors = np.ones((*moments.shape[:2], size), self.dtype)
        factors[..., 1:] = self.rows.means(
            sums[:, size:n_packed], shared[size:n_packed], moments
        )
        gaps = pattern.gaps.holding(np.zeros(len(pattern.gaps), self.dtype))
        return np.array(
            [scores(gaps, layer, self.loadings, self.n_jobs) for layer in factors],
            np.float64,
        )

    def variances(self, table: np.ndarray, pattern: MissingMask) -> np.ndarray:
        """The variance of each gap around its prediction, for a row that is as noisy as
        its other cells show.
        """
        size, n_packed = self.rank + 1, self.second_moments.shape[1]
        moments = self._infer_rows(self._observed(table, pattern))
        fitted = moments[:, :size] @ self.loadings.T
        gaps = pattern.gaps.holding(np.zeros(len(pattern.gaps), self.dtype))
        folded = self.second_moments * (2 - np.eye(size))[_triangle(size)]
        unsure = (
            scores(gaps, moments[:, :n_packed], folded, self.n_jobs)
            - pattern.gaps.take(fitted) ** 2
        )
        squares = np.nansum((table - fitted) ** 2 / self.noises, axis=1)
        counts = np.count_nonzero(~pattern.missing, axis=1)
        noisiness = (squares + _ROW_PRIOR_CELLS * self.residual_share) / (
            counts + _ROW_PRIOR_CELLS
        )
        variances = unsure.clip(0) + self.noises[pattern.gaps.columns]
        return variances * np.repeat(
            noisiness / self.residual_share, np.diff(pattern.gaps.indptr)
        )

    def _observed(self, table: np.ndarray, pattern: MissingMask) -> Observed:
        return Observed.of(table, pattern, self.mostly_full, self.dtype, self.n_jobs)

    def _start(self, table: np.ndarray, rank: int) -> None:
        check_memory(
            16 * sum(table.shape) * rank**2,
            f"a rank-{rank} model of a table of {table.shape[1]:,} columns",
        )
        self.rank = rank
        self.rows, self.columns = (
            Gaussians(rank, self.n_jobs),
            Gaussians(rank + 1, self.n_jobs),
        )
        svd = randomized_svd(np.nan_to_num(table), rank, seed=self.seed)
        scales = svd.values / math.sqrt(
            np.count_nonzero(~np.isnan(table)) / table.shape[1]
        )
        # (mu, y).
        self.loadings = np.column_stack([np.zeros(table.shape[1]), svd.right * scales])
        self.second_moments = packed_squares(self.loadings)
        self.noises = np.full(table.shape[1], _FIRST_NOISE)
        self.columns.set_covariance(
            np.diag([1.0, *(scales**2 / table.shape[1] + 1e-3)])
        )

    def _row_sums(
        self, tables: list[Observed]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For tables of one pattern: `Observed.sums` of the columns' packed moments,
        and each one's right sides.
        """
        n_columns, n_packed = self.second_moments.shape
        block = padded_zeros(n_columns, n_packed, self.dtype)
        np.divide(self.second_moments, self.noises[:, None], out=block[:, :n_packed])
        sums, shared = tables[0].sums(block, block.sum(axis=0, dtype=np.float64))
        weighted, size = self.loadings[:, 1:] / self.noises[:, None], self.rank + 1
        moments = np.array([table.weighted_sums(weighted) for table in tables])
        moments -= sums[:, 1:size]
        moments -= shared[1:size].astype(self.dtype)
        return sums, shared, moments

    def _infer_rows(self, by_row: Observed) -> np.ndarray:
        """Each row's packed E[(1, x)(1, x)'], padded. That is 1, then E[x], then the
        packed E[x x'].

        A column's moments are laid out likewise, so the rows' are worked out in the
        very place of their sums.
        """
        size, n_packed = self.rank + 1, self.second_moments.shape[1]
        sums, shared, (moments,) = self._row_sums([by_row])
        sums[:, 1:size] = self.rows.condition(
            sums[:, size:n_packed], shared[size:n_packed], moments
        )
        sums[:, 0] = 1
        return sums

    def _update(
        self,
        by_row: Observed,
        by_column: Observed,
        squares: np.ndarray,
        counts: np.ndarray,
    ) -> tuple[np.ndarray, float]:
        """One sweep. Returns the rows' (1, x), and the variance that their uncertainty
        adds to a prediction.
        """
        rows, columns, size, n_packed = (
            self.rows,
            self.columns,
            self.rank + 1,
            self.second_moments.shape[1],
        )
        row_moments = self._infer_rows(by_row)
        n, factors = len(row_moments), row_moments[:, :size].astype(np.float64)
        total = (np.ones(n, self.dtype) @ row_moments).astype(np.float64)
        rows.mean = total[1:size] / n
        rows.set_covariance(rows.spread(rows.mean, total[size:n_packed] / n))
        uncertain = _unpacked(total[:n_packed], size) - factors.T @ factors
        doubt = max(float(np.sum(self.loadings @ uncertain * self.loadings)), 0) / (
            n * len(counts)
        )

        sums, shared = by_column.sums(row_moments, total)
        moments = by_column.weighted_sums(row_moments[:, :size])
        # In place: for a wide table, these are most of the memory.
        np.add(sums[:, :n_packed], shared[:n_packed], out=self.second_moments)
        self.second_moments /= self.noises[:, None]
        self.loadings = columns.condition(
            self.second_moments, 0.0, moments / self.noises[:, None]
        )
        # The normal equations give E[y' G y] without the Gram matrices G, which are
        # gone.
        folded = (2 - np.eye(size)) * columns.precision
        from_prior = (
            self.loadings @ (columns.precision @ columns.mean)
            - self.second_moments @ folded[_triangle(size)]
        )
        errors = (
            squares
            - np.einsum("ij,ij->i", moments, self.loadings)
            + self.noises * (size + from_prior)
        )
        errors = np.maximum(errors, _LEAST_NOISE * counts)
        typical = np.exp(np.log(errors / counts).mean())
        self.noises = (errors + _NOISE_PRIOR_CELLS * typical) / (
            counts + _NOISE_PRIOR_CELLS
        )
        # The factors absorb the rest of the noise: one cell's worth for each that a
        # row's cells decide.
        decided = np.sum(rows.precision * np.cov(factors[:, 1:].T, bias=True))
        self.residual_share = max(1 - decided * n / counts.sum(), 0.1)

        columns.mean = self.loadings.sum(axis=0) / (len(counts) + _MEAN_PRIOR_COLUMNS)
        spread = columns.spread(
            self.loadings.mean(axis=0), self.second_moments.mean(axis=0)
        )
        spread[0, 1:] = spread[1:, 0] = 0
        spread[0, 0] += 1e-4
        # One more column's worth of variance in every direction keeps weak factors from
        # being pruned too soon.
        spread[1:, 1:] += (
            rows.precision
            * np.sum(spread[1:, 1:] * rows.covariance)
            / (self.rank * len(counts))
        )
        columns.set_covariance(spread)
        return factors, doubt

    def _better_rank(self, factors: np.ndarray, most: int) -> int:
        """Twice the rank if the data decide even the weakest factor.

        With little noise, a rank that is far too large is cut: the doubt in idle
        factors would pass for noise.
        """

        def decided(deviations: np.ndarray, precision: np.ndarray) -> np.ndarray:
            return np.linalg.eigvals(
                precision @ (deviations.T @ deviations)
            ).real / len(deviations)

        of_rows = decided(factors[:, 1:] - self.rows.mean, self.rows.precision)
        of_columns = decided(
            (self.loadings - self.columns.mean)[:, 1:], self.columns.precision[1:, 1:]
        )
        if of_rows.min() * of_columns.min() > _CERTAIN:
            return min(2 * self.rank, most, _LARGEST_RANK)
        needed = 1 + int(np.count_nonzero(of_rows > _ALIVE))
        return (
            needed
            if self.noises.mean() < _LOW_NOISE and 3 * needed <= self.rank
            else self.rank
        )
