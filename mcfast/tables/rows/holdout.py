"""Choosing cells to hide from a model of rows, in the shape of the real gaps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mcfast.tables.estimates import Cells
from mcfast.tables.rows.design import Layout
from mcfast.tables.settings import Settings


class Trial(NamedTuple):
    """Some rows of a design matrix with further gaps, to test a model on."""

    rows: np.ndarray  # where they are in the matrix
    masked: np.ndarray
    scored: Cells  # of `masked`: the hidden cells that are to be predicted

    @property
    def cells(self) -> Cells:
        """Where the scored cells are in the whole matrix."""
        return Cells(self.rows[self.scored.rows], self.scored.columns)

    def applied_to(self, matrix: np.ndarray) -> np.ndarray:
        """The whole matrix, without the cells that the trial hides."""
        rest = matrix.copy()
        rest[self.rows] = self.masked
        return rest


def companions(
    missing: np.ndarray, target: int, n_rows: int, rng: np.random.Generator
) -> np.ndarray:
    """For rows in which one variable is to be hidden, the others to hide with it.

    If height and weight are always missing together, a test that hides one and shows
    the other is too easy. So each row borrows the pattern of a real row that lacks the
    target, thinned so that every variable ends up missing as often as it is in such
    rows.
    """
    lacks = missing[:, target]
    patterns = missing[lacks]
    if not len(patterns) or lacks.all():
        return np.zeros((n_rows, missing.shape[1]), bool)
    wanted = patterns.mean(axis=0)
    present = (missing.sum(axis=0) - patterns.sum(axis=0)) / np.count_nonzero(~lacks)
    # Differences within two standard errors may be chance.
    excess = wanted - present - 2 * np.sqrt(wanted * (1 - wanted) / len(patterns))
    kept = excess / ((1 - present) * wanted + 1e-12)
    return patterns[rng.integers(len(patterns), size=n_rows)] & (
        rng.random((n_rows, 1)) < kept
    )


def hide_variables(
    matrix: np.ndarray,
    layout: Layout,
    targets: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> Trial:
    """A trial that hides these variables, counted as in `layout.starts`."""
    missing = np.isnan(matrix[:, layout.starts])
    order = rng.permutation(len(matrix))
    seen = ~missing[:, targets][order]
    needed = seen & (np.cumsum(seen, axis=0) <= settings.scored_rows)
    rows = np.sort(order[needed.any(axis=1)])
    scored = np.zeros((len(rows), len(layout.starts)), bool)
    scored[:, targets] = ~missing[rows][:, targets]
    hidden = scored.copy()
    for target in targets:
        hidden |= companions(missing, target, len(rows), rng)
    masked = np.where(np.repeat(hidden, layout.widths, axis=1), np.nan, matrix[rows])
    return Trial(rows, masked, Cells.where(np.repeat(scored, layout.widths, axis=1)))


def hide_cells(
    matrix: np.ndarray, layout: Layout, settings: Settings, rng: np.random.Generator
) -> Trial:
    """A trial that hides a share of the cells, for a model that is fitted without them.

    Some are scattered. Others come in blocks, where the real gaps do.
    """
    missing = np.isnan(matrix[:, layout.starts])
    share = settings.held_out_share
    cells_a_row = share * np.count_nonzero(~missing) / len(matrix)
    n_rows = max(100, int(settings.held_out_cells / max(cells_a_row, 1e-9)))
    rows = np.sort(rng.permutation(len(matrix))[:n_rows])
    hidden = rng.random((len(rows), missing.shape[1])) < share
    gaps = np.flatnonzero(missing)
    if len(gaps):
        # A fifth of the rows, in eight batches, lose the companions of a real gap.
        for batch in np.array_split(rng.permutation(len(rows))[: len(rows) // 5], 8):
            target = rng.choice(gaps) % missing.shape[1]
            hidden[batch] |= companions(missing, target, len(batch), rng)
    hidden &= ~missing[rows]
    # A column needs two values to have a spread.
    hidden[:, np.count_nonzero(~missing, axis=0) - hidden.sum(axis=0) < 2] = False
    hidden = np.repeat(hidden, layout.widths, axis=1)
    return Trial(rows, np.where(hidden, np.nan, matrix[rows]), Cells.where(hidden))
