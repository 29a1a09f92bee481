"""Series with a strong cycle, as a low-rank tensor of repeats x phases x series."""

from __future__ import annotations

import numpy as np

from mcfast.solvers.tensors import TensorSolver
from mcfast.tables.estimates import Cells
from mcfast.tables.scales import Scale
from mcfast.tables.series.panel import Cycle, Panel
from mcfast.tables.statistics import column_range


def suits_tensor(panel: Panel, seasonal: np.ndarray) -> bool:
    """Whether there are several series, of which a cycle explains a fifth or more."""
    if not panel.cycles:
        return False
    cycle = panel.cycles[0]
    n_repeats = cycle.repeats.max() + 1
    full = 2 * len(cycle.phases) >= n_repeats * (cycle.phases.max() + 1)
    return bool(
        seasonal.shape[1] >= 4
        and n_repeats >= 4
        and full
        and np.mean(seasonal**2) > 0.2
    )


def fill_tensor(
    matrix: np.ndarray, powers: np.ndarray, cycle: Cycle, solver: TensorSolver
) -> np.ndarray:
    """The matrix filled, but for repeats of the cycle that have no value at all."""
    # Series that seem to be in one unit, such as counts at stations, keep their sizes:
    # the large ones show the cycle best.
    negative = (matrix < 0).any()
    scale = Scale(
        matrix,
        np.full(len(powers), 1.0 if negative else np.sort(powers)[len(powers) // 2]),
    )
    sizes = scale.units / np.sqrt(np.mean(scale.units**2))
    if sizes.max() > 20 * sizes.min():
        scale = Scale(matrix, powers)
        sizes = np.ones(len(sizes))
    tensor = np.full(
        (cycle.repeats.max() + 1, cycle.phases.max() + 1, len(sizes)),
        np.nan,
        np.float32,
    )
    tensor[cycle.repeats, cycle.phases] = scale.forward(matrix) * sizes
    scaled = solver.fill(tensor)[0][cycle.repeats, cycle.phases] / sizes
    placed = np.count_nonzero(~np.isnan(tensor), axis=(1, 2))[cycle.repeats] > 0
    gaps = Cells.where(np.isnan(matrix) & placed[:, None])
    filled = matrix.copy()
    filled[gaps] = scale.inverse(scaled[gaps], gaps.columns)
    return np.maximum(filled, column_range(matrix)[0])
