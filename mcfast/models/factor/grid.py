"""The order in which stochastic gradient descent visits the ratings."""

from __future__ import annotations

import math

import numpy as np

from mcfast._kernels import grid, threads
from mcfast._kernels.padding import bits
from mcfast.data.sparse import standardize
from mcfast.solvers.problem import Problem

# As many threads can take part as there are bands, but in a smaller cell each user's
# row serves fewer steps.
_CELL_ENTRIES, _MAX_BANDS = 32_000, 256
# Shuffling only this many groups of four keeps their few users in the first-level
# cache, and the steps independent.
_WINDOW = 64


def _bands(counts: np.ndarray, n_bands: int) -> np.ndarray:
    """The band of each row, for runs of rows with about equally many entries."""
    return ((np.cumsum(counts) - counts / 2) * (n_bands / (counts.sum() + 1))).astype(
        np.uint8
    )


class Grid:
    """Ratings in cells of user bands x item bands. It does not depend on the threads,
    so results do not either.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        source, keep = problem.source, problem.keep
        n = len(source) if keep is None else int(np.count_nonzero(keep))
        self.n_bands = min(
            _MAX_BANDS, 2 ** max(1, round(math.log2(math.sqrt(n / _CELL_ENTRIES))))
        )
        first_users = np.searchsorted(
            _bands(source.counts, self.n_bands), np.arange(self.n_bands + 1)
        )
        item_bands = _bands(
            source.column_sums(None, n_jobs=problem.n_jobs), self.n_bands
        )
        self.users, self.items = np.empty(n, np.int32), np.empty(n, np.int32)

        def deal(payload: np.ndarray) -> np.ndarray:
            dealt = np.empty(n, payload.dtype)
            self.cell_starts = grid.deal(
                source.indptr,
                source.indices,
                bits(payload),
                None if keep is None else keep.view(np.uint8),
                first_users,
                item_bands,
                _WINDOW,
                seed,
                self.users,
                self.items,
                bits(dealt),
                threads(problem.n_jobs, 8 * n),
            )
            return dealt

        self.values = standardize(
            deal(source.values),
            problem.offset,
            problem.unit,
            problem.dtype,
            problem.n_jobs,
            overwrite=True,
        )
        self.weights = (
            None
            if source.weights is None
            else deal(source.weights).astype(problem.dtype)
        )

    def __len__(self) -> int:
        return len(self.values)
