"""`SparseItemItem`: as `ItemItem`, with weights for a few neighbours of each item."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import chosen_products, largest_products, picking
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.counts import as_pattern
from mcfast.scoring.item_item import PatternScorer
from mcfast.scoring.scorer import Filter, Lists, Users
from mcfast.scoring.sharing import shared_links, submatrix

if TYPE_CHECKING:
    import scipy.sparse


@dataclass(eq=False)
class SparseItemItem(PatternScorer):
    """A list goes on with the most popular items, at a score of 0, where the history
    has too few neighbours.
    """

    weights: SparseRows  # positive, from the row's item to the column's
    # The share of users who have each item: the scores of an empty history.
    popularity: Annotated[np.ndarray, "items"]

    def is_consistent(self) -> bool:
        return self.weights.shape == 2 * self.popularity.shape

    def among(self, items: np.ndarray, counts: SparseRows) -> Self:
        weights = submatrix(self.weights, items)
        rows = weights.rows()
        keep = np.empty(len(weights), bool)
        for block, is_shared in shared_links(counts, items):
            own = slice(*rows.searchsorted([block.start, block.stop]))
            keep[own] = is_shared[rows[own] - block.start, weights.indices[own]]
        popularity = self.popularity[items]
        return replace(self, weights=weights.select(keep), popularity=popularity)

    @property
    def item_weights_(self) -> scipy.sparse.csr_array:
        return self.weights.to_scipy().copy()

    @cached_property
    def _by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable").astype(np.int32)

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        return self.score_chosen(
            users,
            np.tile(np.arange(users.n_items, dtype=np.int32), (len(users), 1)),
            n_jobs,
        )

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        histories = as_pattern(users.histories)
        scores = chosen_products(histories, self.weights, items, n_jobs=n_jobs)[
            0
        ].astype(np.float64)
        scores[histories.counts == 0] = self.popularity[items[histories.counts == 0]]
        return scores

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        check_list_size(len(users), n)
        histories = as_pattern(users.histories)
        items, scores = self.best_for(histories, n, skip, n_jobs)
        scores[histories.counts == 0] = self.popularity[items[histories.counts == 0]]
        return items, scores.astype(np.float64)

    def best_for(
        self, queries: SparseRows, n: int, skip: Filter, n_jobs: int | None
    ) -> Lists:
        """The lists of histories whose values say how much each item counts."""
        return self._search(queries, n, skip, self._by_popularity, n_jobs)

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        items = user.histories.indices
        return self.weights_to(item, items) * np.isin(
            items, as_pattern(user.histories).indices
        )

    def weights_to(self, item: int, sources: np.ndarray) -> np.ndarray:
        target = np.full((len(sources), 1), item, np.int32)
        return chosen_products(
            picking(sources, self.weights.n_rows), self.weights, target, n_jobs=1
        ).ravel()

    def similar_items(
        self, asked: np.ndarray, n: int, skip: Filter, n_jobs: int | None
    ) -> Lists:
        """An item's likeness to another is the weight that it gives the other."""
        check_list_size(len(asked), n)
        items, scores = self._search(
            picking(asked, self.weights.n_rows), n, skip, np.empty(0, np.int32), n_jobs
        )
        return items, scores.astype(np.float64)

    def _search(
        self,
        queries: SparseRows,
        n: int,
        skip: Filter,
        fillers: np.ndarray,
        n_jobs: int | None,
    ) -> Lists:
        seen, rows, allowed = skip
        if allowed is not None:
            fillers = fillers[allowed[fillers]]
        return largest_products(
            queries,
            self.weights,
            n,
            scales=allowed,
            seen=seen,
            seen_rows=rows,
            fillers=fillers,
            n_jobs=n_jobs,
        )
