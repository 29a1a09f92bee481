"""Gibbs samplers that alternate between a model's parameters and a table's gaps (Tanner
and Wong, 1987).

Their draws are joint within a row and carry the doubt about the parameters, as multiple
imputation needs. A gap that is known to lie between bounds is drawn between them, and
so informs the parameters, as in a Tobit model.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from mcfast.linalg.svd import randomized_svd
from mcfast.tables import posterior
from mcfast.tables.design import Layout, level_shares
from mcfast.tables.gaps import by_pattern
from mcfast.tables.mixtures import Gaussians, Prior, with_constant
from mcfast.tables.scales import moments

_WIDEST, _RANK = 320, 32
_DONORS, _FEW_VALUES, _SKEWED, _NEAR_END = 5, 10, 0.5, 0.05


def truncated_normal(
    means: np.ndarray,
    deviations: np.ndarray | float,
    lower: np.ndarray,
    upper: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from Gaussians between bounds, and their expected values there. Both hold
    far out in the tails.
    """
    low, high = (lower - means) / deviations, (upper - means) / deviations
    # Mirrored into the left tail, where the logarithms are exact.
    sign = np.where(low > -high, -1.0, 1.0)
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    top = log_ndtr(high)
    share = -np.expm1(log_ndtr(low) - top).clip(max=-1e-300)
    scores = ndtri_exp(
        top + np.log1p(-share * rng.uniform(1e-12, 1 - 1e-12, len(means)))
    )
    heights = [np.exp(-(end**2) / 2 - top) / np.sqrt(2 * np.pi) for end in (low, high)]
    draws, expected = (
        means + sign * deviations * z
        for z in (scores, (heights[0] - heights[1]) / share)
    )
    return draws.clip(lower, upper), expected.clip(lower, upper)


def _draw_levels(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dummies for levels drawn in proportion to the shares."""
    totals = np.cumsum(shares, axis=1)
    levels = np.count_nonzero(
        totals < rng.random((len(shares), 1)) * totals[:, -1:], axis=1
    )
    return levels[:, None] == np.arange(1, shares.shape[1])


class Sampler(ABC):
    """`state` is the table with the current draws in its gaps, and `expected` has the
    bounded gaps' means instead.
    """

    def __init__(
        self,
        table: np.ndarray,
        layout: Layout,
        bounds: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`table` has standardised numbers and dummies of 0 and 1. `bounds` are two
        such arrays, or infinite.
        """
        self.table, self.layout, self.bounds, self.rng = table, layout, bounds, rng
        self.missing = np.isnan(table)
        self.bounded = self.missing & np.isfinite(bounds).any(axis=0)
        self.state = np.where(self.missing, moments(table)[0], table)
        self.expected = self.state.copy()
        self._draw_bounded(np.nonzero(self.bounded), 0 * self.state[self.bounded], 1.0)

    @abstractmethod
    def step(self) -> None: ...

    def _draw_bounded(
        self, at: tuple[Any, ...], means: np.ndarray, deviations: np.ndarray | float
    ) -> None:
        lower, upper = self.bounds[0][at], self.bounds[1][at]
        self.state[at], self.expected[at] = truncated_normal(
            means, deviations, lower, upper, self.rng
        )


class CovarianceSampler(Sampler):
    """A full covariance, for tables of many more rows than columns.

    Categories are drawn by linear discriminant analysis. Numbers that are far from
    Gaussian (skewed, or with few or piled-up values) take the value of an observed row
    with a like prediction, which is predictive mean matching.
    """

    def __init__(
        self,
        table: np.ndarray,
        layout: Layout,
        bounds: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(table, layout, bounds, rng)
        self.prior = Prior(table, layout)
        self.precision = self.prior.precision
        censored = self.bounded.any(axis=0)
        self.matched = (
            ~layout.dummies
            & ~censored
            & np.array([_far_from_gaussian(column) for column in table.T])
        )
        # The gaps that are drawn together, within the rows and columns that have any.
        together = self.missing & ~self.bounded & ~layout.dummies
        rows, self.columns = (
            np.flatnonzero(together.any(axis=1)),
            np.flatnonzero(together.any(axis=0)),
        )
        self.rows = rows[by_pattern(together[rows])]
        self.together = together[np.ix_(self.rows, self.columns)]
        self.one_by_one = [
            block
            for block in layout.blocks
            if self.missing[:, block.start].any()
            and (layout.dummies | self.matched | censored)[block.start]
        ]

    def step(self) -> None:
        self._draw_parameters()
        if len(self.rows):
            self._draw_numbers()
        for block in self.one_by_one:
            if self.layout.dummies[block.start]:
                self._draw_category(block)
            elif self.matched[block.start]:
                self._match(block.start)
            else:
                rows = np.flatnonzero(self.bounded[:, block.start])
                deviation = self.precision[block.start, block.start] ** -0.5
                self._draw_bounded(
                    (rows, block.start), self._predicted(rows, block.start), deviation
                )

    def _draw_parameters(self) -> None:
        """From the normal-inverse-Wishart posterior, by Bartlett's decomposition."""
        (n, size), centre = self.state.shape, self.state.mean(axis=0)
        deviations = self.state - centre
        scatter = (
            deviations.T @ deviations
            + self.prior.scatter(self.precision, 1.0)
            + n * 1e-8 * np.eye(size)
        )
        bartlett = np.tril(self.rng.standard_normal((size, size)), -1)
        bartlett += np.diag(np.sqrt(self.rng.chisquare(n - np.arange(size))))
        self.root = np.linalg.solve(bartlett, np.linalg.cholesky(scatter).T).T
        inverse = np.linalg.inv(self.root)
        self.precision = inverse.T @ inverse
        self.mean = centre + self.root @ self.rng.standard_normal(size) / np.sqrt(n)

    def _draw_numbers(self) -> None:
        """The conditional mean of the difference from a simulated row, added back to
        it, is an exact draw.

        Only `columns` are simulated, given the others, which may be hundreds of
        dummies.
        """
        precision, state = (
            self.precision[np.ix_(self.columns, self.columns)],
            self.state.take(self.rows, axis=0),
        )
        root = np.linalg.inv(np.linalg.cholesky(precision))
        slopes = self.precision[:, self.columns] @ root.T
        differences = (
            state @ slopes
            - self.mean @ slopes
            - self.rng.standard_normal(self.together.shape)
        ) @ root
        given = with_constant(np.where(self.together, np.nan, differences))
        filled = Gaussians.alike(np.zeros(len(root)), precision).condition(given).means
        rows, columns = np.nonzero(self.together)
        self.state[self.rows[rows], self.columns[columns]] += (filled - differences)[
            rows, columns
        ]

    def _predicted(self, rows: np.ndarray | slice, column: int) -> np.ndarray:
        slopes = self.precision[column] / self.precision[column, column]
        return self.state[rows, column] - (
            self.state[rows] @ slopes - self.mean @ slopes
        )

    def _match(self, column: int) -> None:
        predicted, missing = (
            self._predicted(slice(None), column),
            self.missing[:, column],
        )
        # So that ties fall at random.
        donors = self.rng.permutation(np.flatnonzero(~missing))
        donors = donors[np.argsort(predicted[donors].round(9), kind="stable")]
        ranked, wanted = predicted[donors].round(9), predicted[missing].round(9)
        first, last = (
            np.searchsorted(ranked, wanted),
            np.searchsorted(ranked, wanted, "right"),
        )
        reach = np.where(last - first < _DONORS, (_DONORS + 1) // 2, 0)
        chosen = self.rng.integers(
            (first - reach).clip(0), (last + reach).clip(max=len(donors))
        )
        self.state[missing, column] = self.table[donors[chosen], column]

    def _draw_category(self, block: slice) -> None:
        """By Bayes' rule, from each level's share and the density of the row's other
        cells given that level.
        """
        rows = np.flatnonzero(self.missing[:, block.start])
        levels = np.eye(block.stop - block.start + 1)[:, 1:] - self.mean[block]
        others = self.state[rows] - self.mean
        others[:, block] = 0
        curvature = self.precision[block, block] - np.linalg.inv(
            self.root[block] @ self.root[block].T
        )
        shares = level_shares(self.mean[None, block]).clip(0.5 / len(self.state))
        scores = np.log(shares) - np.sum(levels @ curvature * levels, axis=1) / 2
        scores = scores - others @ self.precision[:, block] @ levels.T
        self.state[rows, block] = _draw_levels(
            np.exp(scores - scores.max(axis=1, keepdims=True)), self.rng
        )


def _far_from_gaussian(column: np.ndarray) -> bool:
    seen = column[~np.isnan(column)]
    values, counts = np.unique(seen, return_counts=True)
    if len(seen) < 4 * _DONORS or len(values) < 2:
        return False
    skewness = abs(np.mean((seen - seen.mean()) ** 3)) / seen.std() ** 3
    piled = max(counts[0], counts[-1]) > max(_NEAR_END * len(seen), 2)
    return bool(
        len(values) <= _FEW_VALUES
        or piled
        or skewness > _SKEWED + np.sqrt(6 / len(seen))
    )


class FactorSampler(Sampler):
    """Factor analysis, for wide tables. Each factor's loadings have a variance of their
    own, so idle ones fade.
    """

    def __init__(
        self,
        table: np.ndarray,
        layout: Layout,
        bounds: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(table, layout, bounds, rng)
        self.centres = self.state.mean(axis=0)
        svd = randomized_svd(
            self.state - self.centres,
            max(1, min(_RANK, min(table.shape) // 2)),
            seed=rng,
        )
        self.loadings = svd.right * svd.values / np.sqrt(len(table))
        self.noises = 0.3 * self.state.var(axis=0) + 1e-6
        self.free = self.missing & ~self.bounded & ~layout.dummies
        self.bounded |= self.free  # one rule then draws every number

    def step(self) -> None:
        rng, (n, width), rank = self.rng, self.state.shape, self.loadings.shape[1]
        # The factors are drawn without regard to the free gaps' last draws, which would
        # hold them back. Their mean for randomly moved cells and a randomly moved prior
        # is an exact draw.
        weights = ~self.free / self.noises
        moved = (
            self.state
            - self.centres
            + np.sqrt(self.noises) * rng.standard_normal((n, width))
        )
        pulls = (weights * moved) @ self.loadings + rng.standard_normal((n, rank))
        (factors,) = posterior.Gaussians(rank, None).means(
            weights @ posterior.packed_squares(self.loadings), 0.0, pulls[None]
        )

        self._draw_gaps(self.centres + factors @ self.loadings.T)

        spreads = np.sqrt(
            (np.sum(self.loadings**2, axis=0) + 1e-3) / rng.chisquare(width + 1, rank)
        )
        # So that the prior is standard.
        design = np.column_stack([np.ones(n), factors]) * np.append(3.0, spreads)
        values, vectors = np.linalg.eigh(design.T @ design)
        precisions = 1 + values.clip(0) / self.noises[:, None]
        turned = self.state.T @ (design @ vectors) / self.noises[:, None] / precisions
        slopes = (
            turned + rng.standard_normal(turned.shape) / np.sqrt(precisions)
        ) @ vectors.T
        self.centres, self.loadings, fitted = (
            3 * slopes[:, 0],
            slopes[:, 1:] * spreads,
            design @ slopes.T,
        )

        squares = np.sum((self.state - fitted) ** 2, axis=0) + n * 1e-8
        self.noises = (
            squares + 2 * np.exp(np.log(squares / n).mean())
        ) / rng.chisquare(n + 2, width)

    def _draw_gaps(self, fitted: np.ndarray) -> None:
        at = np.nonzero(self.bounded)
        self._draw_bounded(at, fitted[at], np.sqrt(self.noises)[at[1]])
        for block in self.layout.blocks if self.layout.dummies.any() else ():
            if (
                self.layout.dummies[block.start]
                and (rows := self.missing[:, block.start]).any()
            ):
                self.state[rows, block] = _draw_levels(
                    level_shares(fitted[rows, block]).clip(1e-9), self.rng
                )


def make_sampler(
    table: np.ndarray, layout: Layout, bounds: np.ndarray, rng: np.random.Generator
) -> Sampler:
    narrow = table.shape[1] <= min(_WIDEST, len(table) / 2)
    return (CovarianceSampler if narrow else FactorSampler)(table, layout, bounds, rng)
