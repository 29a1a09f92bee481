"""Columns that are constant within each group, such as a person's year of birth."""

from __future__ import annotations

import numpy as np

from mcfast.tables.series.panel import Panel
from mcfast.tables.statistics import group_sums


def constant_columns(matrix: np.ndarray, panel: Panel) -> np.ndarray:
    """Which columns never change within a group, though they had many chances to."""
    if panel.n_groups == 1:
        return np.zeros(matrix.shape[1], bool)
    starts = panel.starts[:-1]
    changes = np.fmax.reduceat(matrix, starts) > np.fmin.reduceat(matrix, starts)
    counts = np.add.reduceat(~np.isnan(matrix), starts)
    return ~changes.any(axis=0) & ((counts - 1).clip(0).sum(axis=0) >= 5)


def group_table(matrix: np.ndarray, panel: Panel, constant: np.ndarray) -> np.ndarray:
    """A row for each group, with its constants and its means of the other columns."""
    sums, counts = group_sums(matrix, panel.groups, panel.n_groups)
    table = sums / np.where(counts > 0, counts, np.nan)
    table[:, constant] = np.fmax.reduceat(matrix[:, constant], panel.starts[:-1])
    return table
