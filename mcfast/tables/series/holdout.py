"""Choosing cells to hide from the models of series: copies of the real gaps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mcfast.tables.series.panel import Panel
from mcfast.tables.statistics import count_observed


class Runs(NamedTuple):
    """Stretches of consecutive gaps within a series."""

    columns: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


def find_runs(missing: np.ndarray, panel: Panel) -> Runs:
    edges = np.zeros((len(panel) + 1, 1), bool)
    edges[panel.starts] = True
    begins = missing & (edges[:-1] | ~np.roll(missing, 1, axis=0))
    ends = missing & (edges[1:] | ~np.roll(missing, -1, axis=0))
    columns, starts = np.nonzero(begins.T)
    return Runs(columns, starts, np.nonzero(ends.T)[1] + 1 - starts)


def hide_runs(
    matrix: np.ndarray, panel: Panel, share: float, rng: np.random.Generator
) -> np.ndarray:
    """A mask of about this share of the observed cells, in the columns that have gaps.

    Runs that begin and end together, such as a blank row, are copied together.
    """
    missing = np.isnan(matrix)
    runs = find_runs(missing, panel)
    _, firsts, bundles = np.unique(
        runs.starts * (len(panel) + 1) + runs.lengths,
        return_index=True,
        return_inverse=True,
    )
    # Each bundle is copied equally often on average, so that the copies cover the share
    # of the columns.
    mean_copies = (
        share * len(panel) * len(np.unique(runs.columns)) / max(runs.lengths.sum(), 1)
    )
    n_copies = (mean_copies + rng.random(len(firsts))).astype(int)
    if len(firsts) and not n_copies.any():
        n_copies[rng.integers(len(firsts))] = 1
    originals = firsts.repeat(n_copies)
    starts, lengths = _place(
        runs.starts[originals], runs.lengths[originals], panel, rng
    )

    # Every run of a bundle goes to each of that bundle's copies.
    counts = n_copies[bundles]
    offsets = (np.cumsum(n_copies) - n_copies)[bundles] - (np.cumsum(counts) - counts)
    copies = offsets.repeat(counts) + np.arange(counts.sum())
    columns = runs.columns.repeat(counts)
    changes = np.zeros((len(panel) + 1, matrix.shape[1]), np.int32)
    np.add.at(changes, (starts[copies], columns), 1)
    np.add.at(changes, (starts[copies] + lengths[copies], columns), -1)
    hidden = (np.cumsum(changes[:-1], axis=0, dtype=np.int32) > 0) & ~missing
    if panel.n_groups == 1:
        hidden |= _lend_ends(missing, share, rng) & ~missing
    # A column keeps half of its cells, and at least two.
    n_observed = count_observed(matrix)
    hidden[:, n_observed - hidden.sum(axis=0) < np.maximum(n_observed / 2, 2)] = False
    return hidden


def _lend_ends(
    missing: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """A mask of the gaps at the ends of some columns, moved to a share of the others.

    A single column can show only one such gap, which is too few to learn from.
    """
    ends = (
        np.logical_and.accumulate(missing)
        | np.logical_and.accumulate(missing[::-1])[::-1]
    )
    lenders = np.flatnonzero(ends.any(axis=0) & ~ends.all(axis=0))
    lent = np.zeros_like(missing)
    if len(lenders):
        borrowers = np.flatnonzero(rng.random(missing.shape[1]) < share)
        lent[:, borrowers] = ends[:, rng.choice(lenders, len(borrowers))]
    return lent


def _place(
    starts: np.ndarray, lengths: np.ndarray, panel: Panel, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The starts and lengths of copies of these runs, each in a random group.

    A run at the start or the end of its series goes to that end, and a whole series
    takes a whole series. Others go anywhere inside.
    """
    sources = panel.groups[starts]
    leading = starts == panel.starts[sources]
    trailing = starts + lengths == panel.starts[sources + 1]
    if panel.n_groups == 1:
        # The only series has lost this end already, so the copy lies just inside the
        # run.
        first = np.where(leading, lengths, 0)
        sizes = len(panel) - lengths * (leading | trailing)
        longest = sizes // 3
        lengths = np.where(
            leading | trailing, rng.integers(lengths // 2, lengths) + 1, lengths
        )
    else:
        targets = panel.groups[rng.integers(len(panel), size=len(starts))]
        first = panel.starts[targets]
        sizes = panel.starts[targets + 1] - first
        longest = np.where(leading | trailing, sizes - 1, sizes - 2).clip(1)
    lengths = np.where(leading & trailing, sizes, np.minimum(lengths, longest))
    room = sizes - lengths
    inside = np.minimum(1 + (rng.random(len(starts)) * (room - 1)).astype(int), room)
    return first + np.select([leading, trailing], [0, room], inside), lengths
