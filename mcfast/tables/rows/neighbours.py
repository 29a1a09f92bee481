"""The means of each row's nearest rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mcfast._kernels.padding import padded
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply
from mcfast.scoring.catalogue import Catalogue
from mcfast.tables.settings import Settings

# How much a cell that was only predicted counts, in a distance and in a mean.
_FILLED_WEIGHT = 0.3


class Neighbours:
    """It holds a table's filled rows or, if it may not, the means of small groups."""

    def __init__(
        self, filled: np.ndarray, missing: np.ndarray, settings: Settings
    ) -> None:
        self.n_jobs = settings.n_jobs
        self.group_size = settings.least_rows
        self.points = filled
        if self.group_size > 1:
            weights = np.where(missing, _FILLED_WEIGHT, 1.0)
            groups = _tight_groups(filled, np.arange(len(filled)), self.group_size)
            self.points = np.array(
                [np.average(filled[rows], 0, weights[rows]) for rows in groups]
            )
        # -sum w (q - p)^2 = 2 (w q) . p - w . p^2 + a constant, so the nearest points
        # are those with the largest dot products.
        terms = np.hstack([self.points, self.points**2], dtype=np.float32)
        self.catalogue = Catalogue(
            terms, np.zeros(len(terms), np.float32), np.zeros_like(terms[:1])
        )

    def means(
        self, filled: np.ndarray, missing: np.ndarray, sizes: Sequence[int]
    ) -> list[np.ndarray]:
        """For each of these sizes, the mean of so many rows nearest to each row."""
        counts = [
            min(round(size / self.group_size), len(self.points) - 1) or 1
            for size in sizes
        ]
        # Among single rows, the nearest is the row itself.
        skipped = int(self.group_size == 1)
        weights = np.where(missing, _FILLED_WEIGHT, 1.0)
        queries = padded(np.hstack([2 * weights * filled, -weights]), np.float32)
        nearest, _ = self.catalogue.search(
            queries, max(counts) + skipped, n_jobs=self.n_jobs
        )
        means = []
        for count in counts:
            chosen = nearest[:, skipped : skipped + count].ravel().clip(0)
            starts = count * np.arange(len(filled) + 1)
            averaging = SparseRows(
                starts, chosen, np.full(len(chosen), 1 / count), len(self.points)
            )
            means.append(
                np.ascontiguousarray(multiply(averaging, self.points, self.n_jobs))
            )
        return means


def _tight_groups(points: np.ndarray, rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Groups of at least `size` of these rows, by splitting them as 2-means would."""
    if len(rows) < 2 * size:
        return [rows]
    centred = points[rows] - points[rows].mean(axis=0)
    direction = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    # A few steps of the power method find the first principal component.
    for _ in range(3):
        direction = centred.T @ (centred @ direction)
        direction /= np.linalg.norm(direction) or 1
    positions = centred @ direction
    order = np.argsort(positions, kind="stable")
    # Cutting after k of n centred values removes (their sum)^2 n / (k (n - k)) of the
    # variance. No part gets under a tenth, which bounds the depth.
    least = max(size, len(rows) // 10)
    cuts = np.arange(least, len(rows) - least + 1)
    removed = np.cumsum(positions[order])[cuts - 1] ** 2 / (cuts * (len(rows) - cuts))
    parts = np.split(rows[order], [cuts[removed.argmax()]])
    return [group for part in parts for group in _tight_groups(points, part, size)]
