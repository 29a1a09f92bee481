"""Groups whose series are in units of their own, such as a country's indicators."""

from __future__ import annotations

import numpy as np

from mcfast.tables.estimates import Cells
from mcfast.tables.scales import Scale
from mcfast.tables.series.dependence import steady_powers
from mcfast.tables.series.panel import Panel
from mcfast.tables.statistics import group_sums

# Groups share a model's variances. Where their spreads differ by more than this factor,
# the large ones would swamp the small.
_MOST_RATIO = 20


class GroupUnits:
    """Standardises each group of the `uneven` columns by itself, and undoes that."""

    def __init__(self, matrix: np.ndarray, panel: Panel) -> None:
        self.groups = panel.groups
        self.uneven = np.zeros(matrix.shape[1], bool)
        self.centres = np.zeros((panel.n_groups, matrix.shape[1]))
        self.units = np.ones_like(self.centres)
        self.floors = np.full_like(self.centres, -np.inf)
        if panel.n_groups == 1:
            return
        powers = steady_powers(matrix, panel)
        for column in range(matrix.shape[1]):
            cells = matrix[:, column, None].copy()
            # A logarithm may already make the groups alike.
            scaled = Scale(cells, powers[[column]]).forward(cells)
            if _differ(*_group_moments(scaled, panel)[1:]):
                self._learn(column, cells, panel)

    def forward(self, matrix: np.ndarray) -> np.ndarray:
        if not self.uneven.any():
            return matrix
        return (matrix - self.centres[self.groups]) / self.units[self.groups]

    def backward(self, values: np.ndarray, cells: Cells) -> np.ndarray:
        """The values of these cells in their groups' own units."""
        places = self.groups[cells.rows], cells.columns
        return np.maximum(
            values * self.units[places] + self.centres[places], self.floors[places]
        )

    def _learn(self, column: int, cells: np.ndarray, panel: Panel) -> None:
        centres, deviations, counts = _group_moments(cells, panel)
        varies = deviations > 0
        centres[counts == 0] = np.median(centres[counts > 0])
        # A group that shows no spread gets the usual one for its size.
        variation = np.median(
            deviations[varies] / np.maximum(np.abs(centres), deviations)[varies]
        )
        usual = np.maximum(variation * np.abs(centres), deviations[varies].min())
        negative = np.bincount(panel.groups, cells[:, 0] < 0, panel.n_groups) > 0
        self.uneven[column] = True
        self.centres[:, column] = centres
        self.units[:, column] = np.where(varies, deviations, usual)
        self.floors[~negative, column] = 0


def _group_moments(
    cells: np.ndarray, panel: Panel
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's mean, mean absolute deviation and count, for one column."""
    sums, counts = group_sums(cells, panel.groups, panel.n_groups)
    centres = sums / counts.clip(1)
    distances = np.abs(cells - centres[panel.groups])
    deviations = group_sums(distances, panel.groups, panel.n_groups)[0] / counts.clip(1)
    # Less than this is only the rounding of the mean.
    deviations[deviations <= 1e-14 * np.abs(centres)] = 0
    return centres[:, 0], deviations[:, 0], counts[:, 0]


def _differ(deviations: np.ndarray, counts: np.ndarray) -> bool:
    """Whether some groups spread far more, or far less, than the usual one."""
    # It takes four cells to tell a spread within that factor.
    known = deviations[(counts >= 4) & (deviations > 0)]
    if len(known) < 2:
        return False
    low, usual, high = np.quantile(known, [0.1, 0.5, 0.99], method="nearest")
    return bool(max(high / usual, usual / low) > _MOST_RATIO)
