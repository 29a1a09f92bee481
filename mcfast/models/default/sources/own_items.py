"""What the sources share whose features come from a user's own events of an item."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import chosen_products, largest_products, picking
from mcfast.models.default.batch import Batch
from mcfast.models.default.sources.base import Source
from mcfast.scoring.scorer import Filter


@dataclass(eq=False)
class OwnItemSource(Source):
    """A source whose features are zero but at items that the user has events of."""

    # The candidates are the items for which this feature is largest.
    candidate_feature: ClassVar[int]

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        each_user = picking(batch.rows, len(batch))
        feature = self._own_features(batch)[self.candidate_feature]
        return largest_products(
            each_user, feature, n, scales=skip.allowed, n_jobs=batch.n_jobs
        )[0]

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        each_user = picking(batch.rows, len(batch))
        return np.concatenate(
            [
                chosen_products(each_user, feature, items, n_jobs=batch.n_jobs)
                for feature in self._own_features(batch)
            ]
        )

    def _own_features(self, batch: Batch) -> list[SparseRows]:
        if self not in batch.cache:
            batch.cache[self] = self._compute_features(batch)
        return batch.cache[self]

    def _compute_features(self, batch: Batch) -> list[SparseRows]:
        """Each feature, as a row of entries for each user."""
        raise NotImplementedError
