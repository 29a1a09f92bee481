"""The forms in which the models of a table pass their predictions on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """Predicted means and the variances of their errors, as two arrays of one shape."""

    means: np.ndarray
    variances: np.ndarray


class Cells(NamedTuple):
    """Positions in a matrix. `matrix[cells]` gives the values there."""

    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def where(cls, mask: np.ndarray) -> Cells:
        """The cells that a mask marks, row by row."""
        return cls(*np.divmod(np.flatnonzero(mask), mask.shape[1]))

    def select(self, chosen: np.ndarray) -> Cells:
        return Cells(self.rows[chosen], self.columns[chosen])


class HeldOut(NamedTuple):
    """Predictions of observed cells by a model that was not shown them."""

    cells: Cells
    means: np.ndarray

    def select(self, chosen: np.ndarray) -> HeldOut:
        return HeldOut(self.cells.select(chosen), self.means[chosen])

    def joined(self, other: HeldOut) -> HeldOut:
        cells = Cells(*np.hstack([self.cells, other.cells]))
        return HeldOut(cells, np.append(self.means, other.means))

    @classmethod
    def nothing(cls) -> HeldOut:
        return cls(Cells(np.empty(0, int), np.empty(0, int)), np.empty(0))


def stacked(estimates: list[Estimate]) -> Estimate:
    """Several candidates' estimates of the same cells, with a row for each."""
    means = np.array([estimate.means for estimate in estimates])
    variances = np.array([estimate.variances for estimate in estimates])
    return Estimate(means, variances)
