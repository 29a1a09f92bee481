"""What the models of tables share. All work on a design matrix: floats, NaN in the
gaps, categories as dummies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import threads
from mcfast._progress import progress
from mcfast.solvers.loop import Loop

T = TypeVar("T")
LEAST_GROUP = 5  # a fitted model holds no average over fewer rows than this


@dataclass
class Layout:
    """How the design matrix's columns belong to the table's variables: one to a number,
    several to a category.
    """

    owners: np.ndarray  # each column's variable, in rising order
    # Whether it marks a level of a category. The commonest level has no column.
    dummies: np.ndarray
    wanted: np.ndarray  # whether its gaps are to be filled, or it only predicts

    @classmethod
    def of_numbers(cls, n_columns: int) -> Layout:
        return cls(
            np.arange(n_columns), np.zeros(n_columns, bool), np.ones(n_columns, bool)
        )

    @cached_property
    def starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    @cached_property
    def widths(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.owners))

    @cached_property
    def blocks(self) -> list[slice]:
        """Each variable's columns."""
        return [
            slice(at, at + width)
            for at, width in zip(
                self.starts.tolist(), self.widths.tolist(), strict=True
            )
        ]

    def select(self, columns: np.ndarray) -> Layout:
        return Layout(self.owners[columns], self.dummies[columns], self.wanted[columns])


class Estimate(NamedTuple):
    """Two arrays in the shape of a table, of which only the places of its gaps mean
    anything.
    """

    means: np.ndarray
    variances: np.ndarray


class HeldOut(NamedTuple):
    """Predictions of observed cells by a model that was not shown them."""

    rows: np.ndarray
    columns: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def at(cls, cells: np.ndarray, estimate: Estimate) -> HeldOut:
        rows, columns = np.nonzero(cells)
        return cls(
            rows,
            columns,
            estimate.means[rows, columns],
            estimate.variances[rows, columns],
        )

    @classmethod
    def nothing(cls) -> HeldOut:
        return cls(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0))

    def errors(self, table: np.ndarray) -> np.ndarray:
        return self.means - table[self.rows, self.columns]


@dataclass
class Settings:
    rank: int | None
    max_iter: int
    tol: float
    dtype: DTypeLike
    n_jobs: int | None
    seed: int
    verbose: bool | None
    # 1 for a model that is dropped after use, and so may hold rows.
    least_group: int = LEAST_GROUP

    def loop(self) -> Loop:
        return Loop("The table's model", self.max_iter, self.tol, self.verbose)

    def each(
        self, task: Callable[[Any], T], items: Sequence[Any], label: str
    ) -> list[T]:
        """Run independent tasks in threads, under a progress bar."""
        n_threads = min(threads(self.n_jobs), len(items))
        with ThreadPoolExecutor(max(n_threads, 1)) as pool:
            results = (pool.map if n_threads > 1 else map)(task, items)
            return list(progress(results, label, self.verbose, len(items)))


def level_shares(dummies: np.ndarray) -> np.ndarray:
    """From the expected values of one category's dummies to those of all its levels,
    the commonest first.
    """
    return np.column_stack([1 - dummies.sum(axis=1), dummies])


def likeliest_levels(dummies: np.ndarray, n_levels: int) -> np.ndarray:
    """Each row's likeliest among the first `n_levels`, which leaves out the dummy that
    rare labels share.
    """
    return level_shares(dummies)[:, :n_levels].argmax(axis=1)
