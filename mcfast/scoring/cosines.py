"""Likeness between users or between items: the cosine of their vectors."""

from functools import cached_property

import numpy as np

from mcfast._kernels.padding import padded
from mcfast.data.sparse import SparseRows
from mcfast.scoring.catalogue import Catalogue


class CosineIndex:
    """With `trust`, `nearest` multiplies each cosine by that of the one that
    it finds.
    """

    def __init__(self, vectors: np.ndarray, trust: np.ndarray | None = None) -> None:
        self.rank, self.trust = vectors.shape[1], trust
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
        self.has_direction = lengths > 0
        self.directions = padded(
            vectors / np.where(self.has_direction, lengths, 1)[:, None], vectors.dtype
        )

    @staticmethod
    def of(
        vectors: np.ndarray, trust: np.ndarray | None = None
    ) -> "CosineIndex | None":
        """None where there are no vectors, or they all point the same way."""
        index = CosineIndex(vectors, trust)
        differ = (
            index.has_direction.any()
            and np.ptp(index.directions[index.has_direction], axis=0).any()
        )
        return index if differ else None

    @cached_property
    def _catalogue(self) -> Catalogue:
        directions = self.directions[:, : self.rank]
        found = (
            directions
            if self.trust is None
            else directions * self.trust.astype(directions.dtype)[:, None]
        )
        return Catalogue(found, np.where(self.has_direction, 0, -np.inf), directions)

    def nearest(
        self,
        positions: np.ndarray,
        n: int,
        seen: SparseRows | None,
        seen_rows: np.ndarray,
        allowed: np.ndarray | None,
        n_jobs: int | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (positions, cosines), as `Catalogue.search` does."""
        biases = (
            None
            if allowed is None
            else np.where(allowed & self.has_direction, 0, -np.inf)
        )
        best, cosines = self._catalogue.search(
            padded(self.directions[positions]), n, seen, seen_rows, biases, n_jobs
        )
        best[~self.has_direction[positions]] = -1
        return best, cosines.astype(np.float64).clip(-1, 1)
