"""`BoxLowRank`'s starting points, each as the factors of a matrix that is then clipped
into the box.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mcfast._checks import check_memory
from mcfast.linalg.mean_filled import mean_filled
from mcfast.linalg.operators import Pattern
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.linalg.svd import randomized_svd
from mcfast.models.spectral.centre import Centre
from mcfast.solvers.problem import Problem

STARTS = ("baseline", "imputed", "perturbed", "lowrank", "random")
_PERTURBATION = 0.5  # in standard deviations of the values
_BLOCK_CELLS = 1 << 18  # of the random start, drawn at a time


def starting_factors(
    init: str,
    problem: Problem,
    pattern: Pattern,
    rank: int,
    svd: str,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The entries are in units of their standard deviation. Random starts span the
    range of their values.
    """
    entries = pattern.entries
    values, (m, n), dtype = entries.values, entries.shape, entries.values.dtype
    check_memory(
        4 * (m + n) * min(rank, m, n) * dtype.itemsize,
        f"a {m:,} x {n:,} matrix of rank {min(rank, m, n):,}",
    )
    if init == "baseline":
        centre = Centre(problem).alone
        return centre.left, centre.right
    low, width = float(values.min()), float(np.ptp(values))
    if init == "random":  # the first step keeps only this much of it
        return randomized_svd(
            _Uniform((m, n), dtype, low, width, int(rng.integers(2**32))),
            rank,
            seed=rng,
        ).factors()
    if init == "lowrank":  # each row is a random mixture of `rank` random rows
        rank = min(rank, m, n)
        return rng.dirichlet(np.ones(rank), m).astype(dtype), (
            low + width * rng.random((n, rank))
        ).astype(dtype)
    if init == "perturbed":
        values = values + rng.normal(0, _PERTURBATION, len(values)).astype(dtype)
    return _imputed(pattern, values, Shrinkage(svd, rank, rng))


def _imputed(
    pattern: Pattern, values: np.ndarray, truncate: Shrinkage
) -> tuple[np.ndarray, np.ndarray]:
    """Fill the gaps with item means, take away user means, truncate, and put the means
    back.
    """
    by_user = pattern.entries.with_values(values)
    by_item = pattern.by_column.with_values(pattern.transpose(values).values)
    filled, users, items = mean_filled(
        by_user, by_item, np.average(values, weights=by_user.weights), pattern.n_jobs
    )
    left, right = truncate(filled, 0.0, slack=1e-3 * len(values) ** 0.5).factors()
    return np.column_stack([left, users.astype(left.dtype)]), np.column_stack(
        [right, np.ones(len(items), right.dtype)]
    )


@dataclass(frozen=True)
class _Uniform:
    """A matrix of uniform random numbers, drawn afresh for each product so that it is
    never held.
    """

    size: tuple[int, int]
    dtype: np.dtype
    low: float
    width: float
    seed: int
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[::-1] if self.transposed else self.size

    @property
    def T(self) -> _Uniform:
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, block: np.ndarray) -> np.ndarray:
        product = np.zeros((self.shape[0], block.shape[1]), self.dtype)
        for rows, band in self._bands():
            if self.transposed:
                product += band.T @ block[rows]
            else:
                product[rows] = band @ block
        return self.width * product + self.low * block.sum(axis=0)

    def _bands(self) -> Iterator[tuple[slice, np.ndarray]]:
        (m, n), rng = self.size, np.random.default_rng(self.seed)
        step = 1 + _BLOCK_CELLS // n
        for first in range(0, m, step):
            yield (
                slice(first, first + step),
                rng.random((min(step, m - first), n), np.float32),
            )
