"""Exact relations between columns, such as a total and its parts, kept in the draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcfast.tables.statistics import moments

# From some rows of the encoded values, and which rows those are, to a value for each.
Function = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass
class Identity:
    """One encoded column as a function of some others."""

    column: int
    sources: list[int]
    function: Function
    formula: str  # the kind of function, in words
    # Whether it can be solved for a source. A label or a threshold cannot.
    smooth: bool = True


class Identities:
    """Makes drawn values satisfy some identities, by moving only the cells that are
    `free`.
    """

    def __init__(self, identities: list[Identity], values: np.ndarray) -> None:
        self.identities = identities
        self.smooth = [identity for identity in identities if identity.smooth]
        self.free = np.isnan(values)
        self.members = sorted(
            {k for identity in identities for k in (identity.column, *identity.sources)}
        )
        deviations = moments(values)[1]
        self.units = np.where(deviations > 0, deviations, 1)
        self.nonnegative: Any = ~(values < 0).any(axis=0)
        self.whole = ~(values % 1 > 0).any(axis=0)

    def enforce(self, values: np.ndarray, exactly: bool) -> None:
        """Change the values in place. Unless `exactly`, a few steps are enough.

        With it, columns of whole numbers also stay whole.
        """
        # Twice, since one identity's column may be the next one's source.
        for identity in self.identities * min(2, len(self.identities)):
            rows = np.flatnonzero(self.free[:, identity.column])
            result = identity.function(values[rows], rows)
            floor = 0 if self.nonnegative[identity.column] else -np.inf
            finite = np.isfinite(result)
            values[rows[finite], identity.column] = np.maximum(result[finite], floor)
        if not self.smooth:
            return
        free = self.free.copy()
        self._project(values, free, 30 if exactly else 3)
        for column in self.members if exactly else ():
            if self.whole[column] and (values[:, column] % 1).any():
                values[:, column] = np.rint(values[:, column])
                free[:, column] = False
                self._project(values, free, 30)

    def _project(self, values: np.ndarray, free: np.ndarray, n_steps: int) -> None:
        """Move to the nearest point at which the identities hold, by Gauss-Newton
        steps.
        """
        # An identity whose cells are all fixed is left as it is.
        movable = np.column_stack(
            [
                free[:, [identity.column, *identity.sources]].any(axis=1)
                for identity in self.smooth
            ]
        )
        rows = np.flatnonzero(movable.any(axis=1))
        for _ in range(n_steps):
            misfits = (
                np.column_stack(
                    [
                        self._misfit(identity, values[rows], rows)
                        for identity in self.smooth
                    ]
                )
                * movable[rows]
            )
            unsettled = (np.abs(misfits) > 1e-10).any(axis=1)
            rows = rows[unsettled]
            if not len(rows):
                return
            cells = np.ix_(rows, self.members)
            slopes = self._slopes(values[rows], rows) * movable[rows, :, None]
            moves = self._step(values[cells], free[cells], slopes, misfits[unsettled])
            values[cells] += moves
            # A row that no longer moves has no solution.
            rows = rows[(np.abs(moves) > 1e-11 * self.units[self.members]).any(axis=1)]

    def _step(
        self,
        cells: np.ndarray,
        free: np.ndarray,
        slopes: np.ndarray,
        misfits: np.ndarray,
    ) -> np.ndarray:
        """The least move W J' (J W J')^-1 r that removes the misfits r, to first order.

        The weights W of parts that cannot be negative are their sizes, so they are
        rescaled to their total. Those of others are their variances.
        """
        units = self.units[self.members]
        nonnegative = self.nonnegative[self.members]
        weights = free * np.where(
            nonnegative, (cells + 1e-3 * units) * units.mean(), units**2
        )
        weighted = slopes * weights[:, None]
        gram = weighted @ slopes.mT
        gram += (1e-10 * gram + 1e-30) * np.eye(len(self.smooth))
        moves = -(np.linalg.solve(gram, misfits[..., None]).mT @ weighted)[:, 0]
        # No step takes away over nine tenths of a cell that cannot be negative.
        return moves.clip(np.where(nonnegative, -0.9 * cells, -10 * units), 10 * units)

    def _misfit(
        self, identity: Identity, values: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """How far an identity is from holding, in its column's standard deviations."""
        misfit = (
            identity.function(values, rows) - values[:, identity.column]
        ) / self.units[identity.column]
        return np.where(np.isfinite(misfit), misfit, 0)

    def _slopes(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The misfits' derivatives, as rows x identities x members, by finite
        differences.
        """
        slopes = np.zeros((len(rows), len(self.smooth), len(self.members)))
        for k, identity in enumerate(self.smooth):
            before = self._misfit(identity, values, rows)
            slopes[:, k, self.members.index(identity.column)] = (
                -1 / self.units[identity.column]
            )
            for column in identity.sources:
                cells = values[:, column].copy()
                step = 1e-6 * (np.abs(cells) + 0.1 * self.units[column])
                values[:, column] += step
                slopes[:, k, self.members.index(column)] = np.nan_to_num(
                    (self._misfit(identity, values, rows) - before) / step
                )
                values[:, column] = cells
        return slopes
