"""Labels that last, such as a machine's state, filled from the nearest in time."""

from __future__ import annotations

import numpy as np

from mcfast.tables.estimates import Cells, HeldOut
from mcfast.tables.series.gaps import N_CLASSES, Surroundings
from mcfast.tables.series.holdout import hide_runs
from mcfast.tables.series.panel import Panel
from mcfast.tables.settings import Settings


def _nearest(
    labels: np.ndarray, panel: Panel, cells: Cells
) -> tuple[np.ndarray, np.ndarray]:
    """The label that is nearest in time to each cell, or NaN, and the cell's class.

    The classes are the usual ones, split by whether the labels on both sides agree.
    """
    around = Surroundings(np.isnan(labels), panel, cells)
    before, after = (
        np.where(rows < 0, np.nan, labels[rows, 0])
        for rows in (around.before, around.after)
    )
    nearest = np.where(np.less_equal(*around.distances()), before, after)
    return nearest, around.classes(before == after)


def fill_lasting_labels(
    labels: np.ndarray, panel: Panel, rival_error: float, settings: Settings
) -> tuple[np.ndarray, HeldOut]:
    """One column of labels, filled in the classes of gaps where the nearest does
    better.

    `rival_error` is the share of labels that the model of rows gets wrong. The held-out
    cells are those of the same classes.
    """
    hidden = hide_runs(
        labels, panel, settings.held_out_share, np.random.default_rng(settings.seed)
    )
    cells = Cells.where(hidden)
    predicted, classes = _nearest(np.where(hidden, np.nan, labels), panel, cells)
    wrong = predicted != labels[cells]
    # A class with few cells takes after the others.
    usual = (wrong.sum() + rival_error) / (len(wrong) + 1)
    errors = (np.bincount(classes, wrong, N_CLASSES) + 5 * usual) / (
        np.bincount(classes, minlength=N_CLASSES) + 5
    )
    better = errors < rival_error
    gaps = Cells.where(np.isnan(labels))
    nearest, gap_classes = _nearest(labels, panel, gaps)
    filled = labels.copy()
    filled[gaps] = np.where(better[gap_classes], nearest, np.nan)
    return filled, HeldOut(cells, predicted).select(
        better[classes] & ~np.isnan(predicted)
    )
