"""The source that asks what the most similar users have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import (
    as_rows,
    chosen_products,
    largest_products,
    picking,
)
from mcfast.models.default.batch import Batch, Evidence
from mcfast.models.default.sources.base import Source
from mcfast.models.neighbours.search import power
from mcfast.scoring.counts import as_pattern

_N_NEIGHBOURS = 64
# A search reads a sample of at most so many of an item's users.
_LONGEST_COLUMN = 2000


class _Index(NamedTuple):
    by_user: SparseRows
    by_item: SparseRows
    user_scales: np.ndarray  # 1 / sqrt(the user's number of items)
    item_scales: np.ndarray  # likewise


# The source holds no pairs itself. An index is made from the model's ratings, and goes
# when they do.
_indexes: WeakKeyDictionary[SparseRows, _Index] = WeakKeyDictionary()


@dataclass(eq=False)
class UserNeighbours(Source, saved_as="user-source"):
    """The sum of the squared similarities of the nearest users who have the item."""

    name = "users"
    prior_weights = (0.3,)

    @staticmethod
    def search_steps(counts: SparseRows) -> float:
        """How many entries the search for an average user's neighbours reads."""
        steps = np.sum(counts.column_counts.astype(float) ** 2)
        return float(steps / np.count_nonzero(counts.counts))

    def weights(self, evidence: Evidence) -> tuple[float, ...]:
        return self.prior_weights if evidence is Evidence.ALL_USERS else ()

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        by_user = _index(batch).by_user
        nearest = self._nearest(batch)
        return chosen_products(
            nearest, by_user, items, binary=True, n_jobs=batch.n_jobs
        )

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        """Each neighbour's vote is shared among the items that both users have."""
        index = _index(batch)
        nearest = self._nearest(batch)
        history = batch.gains.indices
        theirs = index.by_user.take_rows(nearest.indices).to_scipy()
        in_common = theirs[:, history].toarray() * index.item_scales[history]
        votes = nearest.values * theirs[:, [item]].toarray()[:, 0]
        return (votes / np.maximum(in_common.sum(axis=1), 1e-12)) @ in_common

    def _nearest(self, batch: Batch) -> SparseRows:
        if self not in batch.cache:
            assert batch.all_users is not None
            index = _index(batch)
            n_users = index.by_user.n_rows
            users, similarities = largest_products(
                batch.gains.with_values(index.item_scales[batch.gains.indices]),
                index.by_item,
                _N_NEIGHBOURS,
                binary=True,
                scales=index.user_scales,
                seen=picking(batch.all_users[1], n_users),  # not the user themselves
                seen_rows=batch.rows,
                longest=_LONGEST_COLUMN,
                n_jobs=batch.n_jobs,
            )
            batch.cache[self] = as_rows(users, similarities**2, n_users)
        return batch.cache[self]


def _index(batch: Batch) -> _Index:
    assert batch.all_users is not None
    counts = batch.all_users[0]
    index = _indexes.get(counts)
    if index is None:
        by_user = as_pattern(counts)
        by_item = by_user.transposed(batch.n_jobs)
        index = _indexes[counts] = _Index(
            by_user, by_item, power(by_user.counts, -0.5), power(by_item.counts, -0.5)
        )
    return index
