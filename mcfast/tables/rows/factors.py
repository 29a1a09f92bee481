"""Factor analysis by variational Bayes.

A cell is mu_j + x_i . y_j plus noise, whose variance is its column's own. The
posteriors of the rows' factors x and of the columns' loadings (mu, y) have full
covariances: a row's few cells are strongly correlated, and diagonal ones would mistake
much of the signal for noise.

Symmetric matrices are packed as their upper triangles. The Gram matrix of a row is then
a plain sum over its observed cells, and all of them are one sparse product.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import block_diag

from mcfast._checks import check_memory
from mcfast._kernels.padding import padded_zeros
from mcfast.data.sparse import SparseRows
from mcfast.linalg.operators import Operator, SparsePlusLowRank
from mcfast.linalg.products import scores
from mcfast.linalg.svd import randomized_svd
from mcfast.solvers.loop import Sweep
from mcfast.tables.rows.packed import (
    GaussianPrior,
    Pattern,
    packed_squares,
    trace_form,
    transformed,
    unpacked,
)
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import count_observed

# An array with NaN in its gaps, or just the observed entries.
Table = np.ndarray | SparseRows
# After so many sweeps, the posterior shows whether the rank suits the table.
_REVIEW_SWEEP = 5


class FactorAnalysis:
    """It is fitted to standardised columns, and then predicts the gaps of any rows."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.dtype = np.dtype(settings.dtype)

    def sweeps(self, scaled: Table, resume: bool = False) -> Iterator[Sweep]:
        """Update the rows and then the columns, again and again.

        With `resume`, go on from the last fit, to a table that has gained a few cells.
        A sweep's change is how far predictions move, relative to their error.
        """
        cells = _Cells(scaled, self.dtype, self.settings.n_jobs)
        self.mostly_full = cells.by_row.mostly_full
        n_rows, n_columns = scaled.shape
        fixed = self.settings.rank is not None
        largest_rank = max(1, min(n_columns, n_rows - 1))
        if not resume:
            first_rank = self.settings.rank or self.settings.first_rank
            self._start(cells, min(first_rank, largest_rank))
        # The change is measured on a grid of about 128 x 128 cells.
        some_rows = slice(None, None, 1 + n_rows // 128)
        some_columns = slice(None, None, 1 + n_columns // 128)
        age = _REVIEW_SWEEP if resume else 0
        before = None
        while True:
            # The errors of a nearly exact fit would drown in float32's rounding.
            if self.noises.min() < 2e-4 and self.dtype != np.float64:
                self.dtype = np.dtype(np.float64)
                cells = _Cells(scaled, self.dtype, self.settings.n_jobs)
            if np.linalg.cond(self.row_prior.covariance) > 1e3:
                self._whiten_factors()
            last_loadings = self.loadings[some_columns]
            last_noise = self.noises.mean()
            factors, uncertainty = self._update(cells)
            age += 1
            if age == _REVIEW_SWEEP and not fixed:
                rank = self._better_rank(factors, largest_rank)
                if rank != self.rank:
                    # A rank that was cut must not grow again.
                    largest_rank = rank if rank < self.rank else largest_rank
                    self._start(cells, rank)
                    age = 0
                    continue
            if before is None:
                before = factors[some_rows] @ last_loadings.T
            after = factors[some_rows] @ self.loadings[some_columns].T
            noise = self.noises.mean()
            change = math.sqrt(np.mean((after - before) ** 2) / (noise + uncertainty))
            before = after
            # A noise that still falls quickly is on its way to an exact answer.
            settled = age > _REVIEW_SWEEP and noise > 0.95 * last_noise
            # With this divisor, one `tol` suits both this model and the Gaussian's EM.
            yield Sweep(self, change / 2.5, {"noise": math.sqrt(noise)}, settled)

    def row_moments(self, scaled: Table) -> np.ndarray:
        """Each row's E[(1, x)(1, x)'], packed."""
        cells = _Cells(scaled, self.dtype, self.settings.n_jobs)
        moments = self._infer_rows(cells.by_row, cells.row_values)
        return moments[:, : self.second_moments.shape[1]]

    def pattern(self, scaled: np.ndarray) -> Pattern:
        return Pattern(np.isnan(scaled), self.mostly_full, self.settings.n_jobs)

    def predict(self, tables: Sequence[np.ndarray], pattern: Pattern) -> np.ndarray:
        """The expected values in the pattern's gaps, as a row for each table.

        Each table gives the values of the pattern's other cells.
        """
        size = self.rank + 1
        n_packed = self.second_moments.shape[1]
        values = [pattern.observed_values(table, self.dtype) for table in tables]
        sums, shared, right_sides = self._normal_equations(pattern, values)
        factors = np.ones((*right_sides.shape[:2], size), self.dtype)
        factors[..., 1:] = self.row_prior.posterior_means(
            sums[:, size:n_packed], shared[size:n_packed], right_sides
        )
        gaps = pattern.gaps(self.dtype)
        n_jobs = self.settings.n_jobs
        return np.array(
            [scores(gaps, layer, self.loadings, n_jobs) for layer in factors],
            np.float64,
        )

    def variances(self, scaled: np.ndarray, pattern: Pattern) -> np.ndarray:
        """The variance of each gap, scaled by the noise that its row shows."""
        size = self.rank + 1
        n_packed = self.second_moments.shape[1]
        moments = self._infer_rows(pattern, pattern.observed_values(scaled, self.dtype))
        fitted = moments[:, :size] @ self.loadings.T
        gaps = pattern.gaps(self.dtype)
        # Var(x . y) = trace(E[x x'] E[y y']) - (E[x] . E[y])^2
        squares = scores(
            gaps,
            moments[:, :n_packed],
            self.second_moments * trace_form(np.ones((size, size))),
            self.settings.n_jobs,
        )
        variances = (squares - fitted[pattern.missing] ** 2).clip(0) + self.noises[
            gaps.indices
        ]
        # Each row's noise is drawn towards the usual one by ten cells.
        misfit = (
            np.nansum((scaled - fitted) ** 2 / self.noises, axis=1)
            / self.residual_share
        )
        noisiness = (misfit + 10) / (count_observed(scaled, axis=1) + 10)
        return variances * np.repeat(noisiness, gaps.counts)

    def drawn_signal(self, scaled: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """mu + x . y for every cell of a table with no gaps, for one draw of each x."""
        intercepts = self.loadings[:, 0]
        loadings = self.loadings[:, 1:]
        prior = self.row_prior
        gram = unpacked((1 / self.noises) @ self.second_moments, self.rank + 1)
        right_sides = scaled / self.noises @ loadings
        right_sides += prior.precision @ prior.mean - gram[0, 1:]
        # With the precision V D V', x = V D^-1/2 (D^-1/2 V' right side + noise).
        values, vectors = np.linalg.eigh(prior.precision + gram[1:, 1:])
        root = vectors / np.sqrt(values)
        factors = (right_sides @ root + rng.standard_normal(right_sides.shape)) @ root.T
        return intercepts + factors @ loadings.T

    def _start(self, cells: _Cells, rank: int) -> None:
        """Start from the leading singular vectors, with zeros in the gaps."""
        scaled = cells.zero_filled()
        width = scaled.shape[1]
        check_memory(
            16 * sum(scaled.shape) * rank**2,
            f"a rank-{rank} model of a table of {width:,} columns",
        )
        self.rank = rank
        self.row_prior = GaussianPrior(rank, self.settings.n_jobs)
        self.column_prior = GaussianPrior(rank + 1, self.settings.n_jobs)
        svd = randomized_svd(scaled, rank, seed=self.settings.seed)
        deviations = svd.values / math.sqrt(cells.counts.mean())
        self.loadings = np.column_stack([np.zeros(width), svd.right * deviations])
        self.second_moments = packed_squares(self.loadings)
        self.noises = np.full(width, 0.3)
        self.column_prior.set_covariance(
            np.diag([1.0, *(deviations**2 / width + 1e-3)])
        )

    def _whiten_factors(self) -> None:
        """Give the rows' prior unit covariance, which changes no prediction.

        An unused factor shrinks with every sweep while its loadings grow, until
        rounding would take over. So x becomes L^-1 x, and y becomes L' y.
        """
        root = np.linalg.cholesky(self.row_prior.covariance)
        self.row_prior.mean = np.linalg.solve(root, self.row_prior.mean)
        self.row_prior.set_covariance(np.eye(self.rank))
        turn = block_diag(1, root)
        self.loadings = self.loadings @ turn
        self.second_moments = transformed(self.second_moments, turn)
        self.column_prior.mean = self.column_prior.mean @ turn
        self.column_prior.set_covariance(turn.T @ self.column_prior.covariance @ turn)

    def _normal_equations(
        self, pattern: Pattern, values: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows' `Pattern.sums` of E[(mu, y)(mu, y)'] / noise, and their right
        sides.

        There is a layer of right sides, sum (cell E[y] - E[mu y]) / noise, for each set
        of observed values.
        """
        size = self.rank + 1
        n_columns, n_packed = self.second_moments.shape
        block = padded_zeros(n_columns, n_packed, self.dtype)
        np.divide(self.second_moments, self.noises[:, None], out=block[:, :n_packed])
        sums, shared = pattern.sums(block, block.sum(axis=0, dtype=np.float64))
        weighted = self.loadings[:, 1:] / self.noises[:, None]
        right_sides = np.array([pattern.weighted_sums(own, weighted) for own in values])
        right_sides -= sums[:, 1:size]
        right_sides -= shared[1:size].astype(self.dtype)
        return sums, shared, right_sides

    def _infer_rows(self, pattern: Pattern, values: np.ndarray) -> np.ndarray:
        """Each row's packed E[(1, x)(1, x)']: that is 1, then E[x], then E[x x'].

        The sums over the columns are laid out likewise, so they are overwritten in
        place.
        """
        size = self.rank + 1
        n_packed = self.second_moments.shape[1]
        sums, shared, (right_sides,) = self._normal_equations(pattern, [values])
        sums[:, 1:size] = self.row_prior.posteriors(
            sums[:, size:n_packed], shared[size:n_packed], right_sides
        )
        sums[:, 0] = 1
        return sums

    def _update(self, cells: _Cells) -> tuple[np.ndarray, float]:
        """One sweep. Returns the rows' (1, x), and the mean variance that x adds to a
        cell.
        """
        size = self.rank + 1
        n_packed = self.second_moments.shape[1]
        row_moments = self._infer_rows(cells.by_row, cells.row_values)
        n_rows = len(row_moments)
        factors = row_moments[:, :size].astype(np.float64)
        total = (np.ones(n_rows, self.dtype) @ row_moments).astype(np.float64)
        # Learning the prior's covariance in full also turns and scales the factors,
        # which speeds up the fit.
        prior = self.row_prior
        prior.mean = total[1:size] / n_rows
        prior.set_covariance(
            prior.covariance_about_mean(prior.mean, total[size:n_packed] / n_rows)
        )
        covariance = (unpacked(total[:n_packed], size) - factors.T @ factors) / n_rows
        uncertainty = np.sum(self.loadings @ covariance * self.loadings) / len(
            self.loadings
        )

        self._update_columns(cells, row_moments, total)
        self._update_column_prior()
        # Each factor that a row's cells determine absorbs one cell's worth of its
        # noise.
        determined = np.sum(prior.precision * np.cov(factors[:, 1:].T, bias=True))
        self.residual_share = max(1 - determined * n_rows / cells.counts.sum(), 0.1)
        return factors, max(float(uncertainty), 0)

    def _update_columns(
        self, cells: _Cells, row_moments: np.ndarray, total: np.ndarray
    ) -> None:
        """Set the columns' posteriors and then their noises."""
        size = self.rank + 1
        n_packed = self.second_moments.shape[1]
        prior = self.column_prior
        sums, shared = cells.by_column.sums(row_moments, total)
        right_sides = cells.by_column.weighted_sums(
            cells.column_values, row_moments[:, :size]
        )
        # In place, since these are most of a wide table's memory.
        np.add(sums[:, :n_packed], shared[:n_packed], out=self.second_moments)
        self.second_moments /= self.noises[:, None]
        self.loadings = prior.posteriors(
            self.second_moments, 0.0, right_sides / self.noises[:, None]
        )
        # The expected squared error needs E[y' G y], but the Gram matrices G are gone.
        # The normal equations give it from the prior's terms.
        prior_terms = self.loadings @ (
            prior.precision @ prior.mean
        ) - self.second_moments @ trace_form(prior.precision)
        errors = cells.squares - np.einsum("ij,ij->i", right_sides, self.loadings)
        errors += self.noises * (size + prior_terms)
        errors = np.maximum(errors, 1e-9 * cells.counts)
        # Two cells' worth of prior draw each noise towards the typical one.
        typical = np.exp(np.log(errors / cells.counts).mean())
        self.noises = (errors + 2 * typical) / (cells.counts + 2)

    def _update_column_prior(self) -> None:
        prior = self.column_prior
        n_columns = len(self.loadings)
        # Ten columns' worth of prior draw the mean loading towards zero.
        prior.mean = self.loadings.sum(axis=0) / (n_columns + 10)
        spread = prior.covariance_about_mean(
            self.loadings.mean(axis=0), self.second_moments.mean(axis=0)
        )
        spread[0, 1:] = spread[1:, 0] = 0
        spread[0, 0] += 1e-4
        # One more column's worth of variance in every direction keeps weak factors from
        # being pruned too soon.
        signal = np.sum(spread[1:, 1:] * self.row_prior.covariance)
        spread[1:, 1:] += self.row_prior.precision * signal / (self.rank * n_columns)
        prior.set_covariance(spread)

    def _better_rank(self, factors: np.ndarray, largest_rank: int) -> int:
        """Twice the rank if even the weakest factor is well determined, or a lower one.

        With little noise, a rank that is far too large is cut. The posterior variance
        of the unused factors would otherwise keep the estimate of the noise up.
        """
        rows = self.row_prior
        columns = self.column_prior
        of_rows = _determination(factors[:, 1:] - rows.mean, rows.precision)
        of_columns = _determination(
            (self.loadings - columns.mean)[:, 1:], columns.precision[1:, 1:]
        )
        if of_rows.min() * of_columns.min() > 0.8:
            return min(2 * self.rank, largest_rank, self.settings.largest_rank)
        needed = 1 + int(np.count_nonzero(of_rows > 0.3))
        return (
            needed
            if self.noises.mean() < 0.1 and 3 * needed <= self.rank
            else self.rank
        )


def _determination(deviations: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """In each direction, the variance of the posterior means over that of the prior.

    It is 1 where the data fix the factors, and 0 where they say nothing.
    """
    return np.linalg.eigvals(precision @ (deviations.T @ deviations)).real / len(
        deviations
    )


class _Cells:
    """The observed cells of the table that is being fitted, by row and by column."""

    def __init__(self, scaled: Table, dtype: np.dtype, n_jobs: int | None) -> None:
        self.scaled = scaled
        self.n_jobs = n_jobs
        if isinstance(scaled, SparseRows):
            by_column = scaled.transposed(n_jobs)
            self.by_row = Pattern.of_entries(scaled, n_jobs)
            self.by_column = Pattern.of_entries(by_column, n_jobs)
            self.row_values = scaled.values.astype(dtype)
            self.column_values = by_column.values.astype(dtype)
            self.squares = scaled.column_sums(scaled.values**2)
            self.counts = scaled.column_counts
            return
        missing = np.isnan(scaled)
        mostly_full = bool(missing.mean() < 0.5)
        self.by_row = Pattern(missing, mostly_full, n_jobs)
        self.by_column = Pattern(missing.T, mostly_full, n_jobs)
        self.row_values = self.by_row.observed_values(scaled, dtype)
        self.column_values = self.by_column.observed_values(scaled.T, dtype)
        self.squares = np.nansum(scaled**2, axis=0)
        self.counts = count_observed(scaled)

    def zero_filled(self) -> Operator:
        if isinstance(self.scaled, SparseRows):
            return SparsePlusLowRank.of(self.scaled, n_jobs=self.n_jobs)
        return np.nan_to_num(self.scaled)
