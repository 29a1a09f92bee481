"""Runs of gaps in series: the observed steps on either side of them, and held-out runs
of the same shapes.
"""

from __future__ import annotations

import numpy as np

N_CLASSES, N_DISTANCES = 8, 8
_HELD_OUT_SHARE = 0.12


class Neighbourhood:
    """For each cell, the nearest observed rows of its column and series: `before` and
    `after`, or -1 for none.
    """

    def __init__(self, missing: np.ndarray, series: np.ndarray) -> None:
        self.missing, n = missing, len(missing)
        rows = np.arange(n, dtype=np.int32)[:, None]
        first, end = (
            np.searchsorted(series, series)[:, None],
            np.searchsorted(series, series, "right")[:, None],
        )
        before = np.maximum.accumulate(np.where(missing, -1, rows), axis=0)
        after = np.minimum.accumulate(np.where(missing, n, rows)[::-1], axis=0)[::-1]
        self.before, self.after = (
            np.where(before < first, -1, before),
            np.where(after >= end, -1, after),
        )

    def classes(
        self, rows: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gaps sorted by how hard they are: coarsely into `N_CLASSES`, and finely into
        4 * `N_DISTANCES` bins.

        Both go by the distance to the nearest observed step, by whether only one side
        has one, and by whether the whole row is blank. A bin's remainder by
        `N_DISTANCES` is the distance's logarithm.
        """
        before, after, far = (
            self.before[rows, columns],
            self.after[rows, columns],
            2 ** (N_DISTANCES - 1),
        )
        distances = np.minimum(
            np.where(before < 0, far, rows - before),
            np.where(after < 0, far, after - rows),
        )
        one_sided, blank = (
            (before < 0) | (after < 0),
            (np.count_nonzero(~self.missing, axis=1) == 0)[rows],
        )
        classes = 4 * blank + np.where(one_sided, 3, np.digitize(distances, [2, 5]))
        return classes, N_DISTANCES * (2 * blank + one_sided) + np.log2(
            distances.clip(1, far)
        ).astype(int)

    def lines(
        self, steps: np.ndarray, times: np.ndarray, otherwise: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """The steps with straight lines across their gaps, level past the ends, and
        `otherwise` in an empty series.
        """
        rows, columns = np.nonzero(self.missing)
        before, after = self.before[rows, columns], self.after[rows, columns]
        before, after = (
            np.where(before < 0, after, before),
            np.where(after < 0, before, after),
        )
        spans = times[after] - times[before]
        shares = (times[rows] - times[before]) / np.where(spans > 0, spans, np.inf)
        values = (1 - shares) * steps[before, columns] + shares * steps[after, columns]
        filled = steps.copy()
        filled[rows, columns] = np.where(
            before < 0, np.broadcast_to(otherwise, steps.shape[1])[columns], values
        )
        return filled


def hide_runs(
    missing: np.ndarray, series: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Observed cells to hide, as copies of the real runs of gaps at other times.

    Runs that begin and end together, such as a blank row or one station's outage, move
    together. A run at an end of its series is copied just inside itself, since such a
    gap has neighbours on one side only.
    """
    n, near = len(missing), Neighbourhood(missing, series)
    breaks = (np.diff(series, prepend=-1, append=-1) != 0)[:, None]
    columns, starts = np.nonzero(
        (missing & (breaks[:-1] | ~np.roll(missing, 1, axis=0))).T
    )
    lengths = (
        np.nonzero((missing & (breaks[1:] | ~np.roll(missing, -1, axis=0))).T)[1]
        + 1
        - starts
    )
    leading, trailing = (
        near.before[starts, columns] < 0,
        near.after[starts, columns] < 0,
    )
    room = np.bincount(series)[series[starts]] - lengths
    copied = np.clip(lengths, 1, np.maximum(room // 3, 1))

    inner = np.flatnonzero(~leading & ~trailing)
    groups = np.unique(starts[inner] * (n + 1) + lengths[inner], return_inverse=True)[1]
    wanted = (
        _HELD_OUT_SHARE
        * n
        * len(np.unique(columns[inner]))
        / max(copied[inner].sum(), 1)
    )
    n_copies = np.floor(wanted + rng.random(groups.max(initial=-1) + 1)).astype(int)
    runs = np.repeat(inner, n_copies[groups])
    copy = np.arange(len(runs)) - np.repeat(
        np.cumsum(n_copies[groups]) - n_copies[groups], n_copies[groups]
    )
    shares = rng.random(n_copies.sum())[
        np.repeat((np.cumsum(n_copies) - n_copies)[groups], n_copies[groups]) + copy
    ]
    new_starts = (1 + shares * (n - copied[runs] - 1)).astype(int)

    ends = np.flatnonzero((leading != trailing) & (rng.random(len(starts)) < 0.5))
    inside = np.where(
        leading[ends], starts[ends] + lengths[ends], starts[ends] - copied[ends]
    )
    runs, new_starts = np.append(runs, ends), np.append(new_starts, inside)
    changes = np.zeros((n + 1, missing.shape[1]), np.int32)
    np.add.at(changes, (new_starts, columns[runs]), 1)
    np.add.at(changes, (np.minimum(new_starts + copied[runs], n), columns[runs]), -1)
    hidden = (np.cumsum(changes[:-1], axis=0) > 0) & ~missing
    hidden[:, np.count_nonzero(~missing & ~hidden, axis=0) < 2] = False
    return hidden
