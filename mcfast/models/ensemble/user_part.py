"""The part of an ensemble that asks what the most similar users have."""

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
from mcfast.models.ensemble.parts import Batch, Known, Part
from mcfast.models.neighbours.search import power
from mcfast.scoring.counts import as_pattern

_N_USERS = 64
_LONGEST = 2000  # of a more popular item's users, each search reads a sample
# The part is for data in which the average user's search takes up to this many steps: a
# fifth of a list's time.
_AFFORDABLE_STEPS = 6000


class _Index(NamedTuple):
    by_user: SparseRows
    by_item: SparseRows
    user_scales: np.ndarray
    item_scales: np.ndarray


# The part holds no pairs itself. This is made from the model's own, and goes when they
# do.
_indexes: WeakKeyDictionary[SparseRows, _Index] = WeakKeyDictionary()


@dataclass(eq=False)
class UserPart(Part, saved_as="user-part"):
    """Of counts: the sum of the squared likenesses of those of the nearest users who
    have the item.
    """

    name = "users"
    usual_weights = (0.3,)

    @staticmethod
    def is_affordable(counts: SparseRows) -> bool:
        return bool(
            np.sum(counts.column_counts.astype(float) ** 2)
            <= _AFFORDABLE_STEPS * np.count_nonzero(counts.counts)
        )

    def weights(self, known: Known) -> tuple[float, ...]:
        return self.usual_weights if known is Known.EVERYBODY else ()

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        index = _index(batch)
        return chosen_products(
            self._nearest(batch), index.by_user, items, binary=True, n_jobs=batch.n_jobs
        )

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        """Each near user's term is shared among the items that the two have in common,
        as their likeness is.
        """
        index, nearest, history = (
            _index(batch),
            self._nearest(batch),
            batch.histories.indices,
        )
        theirs = index.by_user.take_rows(nearest.indices).to_scipy()
        common = theirs[:, history].toarray() * index.item_scales[history]
        totals = np.maximum(common.sum(axis=1), 1e-12)
        return (nearest.values * theirs[:, [item]].toarray()[:, 0] / totals) @ common

    def _nearest(self, batch: Batch) -> SparseRows:
        if self not in batch.kept:
            index, own, rows = _index(batch), batch.histories, batch.users.rows
            users, likeness = largest_products(
                SparseRows(
                    own.indptr,
                    own.indices,
                    index.item_scales[own.indices],
                    own.n_columns,
                ),
                index.by_item,
                _N_USERS,
                binary=True,
                scales=index.user_scales,
                seen=picking(rows, index.by_user.n_rows),
                seen_rows=batch.unseen.rows,
                longest=_LONGEST,
                n_jobs=batch.n_jobs,
            )
            batch.kept[self] = as_rows(users, likeness**2, index.by_user.n_rows)
        return batch.kept[self]


def _index(batch: Batch) -> _Index:
    counts = batch.users.entries
    assert counts is not None
    if (index := _indexes.get(counts)) is None:
        by_user = as_pattern(counts)
        by_item = by_user.transposed(batch.n_jobs)
        index = _indexes[counts] = _Index(
            by_user, by_item, power(by_user.counts, -0.5), power(by_item.counts, -0.5)
        )
    return index
