"""`ItemItem`: an item's score is the sum of what each item in the user's history says
about it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from mcfast._kernels import single_threaded_blas
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.errors import NoRatingsError
from mcfast.linalg.operators import Scaled, SparsePlusLowRank
from mcfast.linalg.products import as_padded, multiply
from mcfast.linalg.svd import randomized_svd
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.counts import as_pattern
from mcfast.scoring.scorer import (
    Filter,
    Lists,
    Scorer,
    Users,
    blocks,
    largest,
    row_groups,
)
from mcfast.scoring.sharing import required, shared_links

_EMBEDDING_RANK = 64
# Of picking one weight, in weights of a whole row that are added as vectors.
_GATHER_COST = 50


class PatternScorer(Scorer):
    """A scorer without factors, which takes the directions of users and items from who
    has what.
    """

    popularity: np.ndarray

    def without_ratings(self) -> Self:
        return self

    def without_users(self) -> Self:
        return self

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        return self.among(items, required(train).by_user)

    def among(self, items: np.ndarray, counts: SparseRows) -> Self:
        """A copy with only these items, and the links that enough users share."""
        raise NotImplementedError

    @cached_property
    def _embeddings(self) -> dict[str, CosineIndex | None]:
        return {}

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        if train is None:
            raise NoRatingsError("diversity and similar_users need")
        if not self._embeddings:
            self._embeddings.update(pattern_embeddings(train))
        return self._embeddings[side]


@dataclass(eq=False)
class ItemItem(PatternScorer):
    """Only whether a user has an item counts, and not how often."""

    # From the row's item to the column's.
    weights: Annotated[np.ndarray, "items, items"]
    # The share of users who have each item: the scores of an empty history.
    popularity: Annotated[np.ndarray, "items"]

    def __post_init__(self) -> None:
        # A solver's padded rows are taken as they are.
        self._padded = as_padded(self.weights, np.float32)
        self.weights = self._padded[:, : len(self.weights)]
        self.weights.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def among(self, items: np.ndarray, counts: SparseRows) -> Self:
        weights = self.weights[np.ix_(items, items)]
        for block, is_shared in shared_links(counts, items):
            weights[block] *= is_shared
        return replace(self, weights=weights, popularity=self.popularity[items])

    @property
    def item_weights_(self) -> np.ndarray:
        return self.weights

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        histories = as_pattern(users.histories)
        scores = self.products(histories, n_jobs)
        scores[histories.counts == 0] = self.popularity
        return scores

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        if _GATHER_COST * items.shape[1] > users.n_items:
            return super().score_chosen(users, items, n_jobs)
        histories, scores = (
            as_pattern(users.histories),
            self.popularity[items].astype(np.float64),
        )
        for rows, places in row_groups(histories.indptr):
            for block in blocks(len(rows), places.shape[1] * items.shape[1]):
                some = rows[block]
                terms = self.weights[
                    histories.indices[places[block], None], items[some, None]
                ]
                is_own = np.arange(places.shape[1]) < histories.counts[some, None]
                scores[some] = terms.sum(
                    axis=1, where=is_own[:, :, None], dtype=np.float64
                )
        return scores

    def products(self, queries: SparseRows, n_jobs: int | None) -> np.ndarray:
        """Every item's score for histories whose float32 values say how much each item
        counts.
        """
        return multiply(queries, self._padded, n_jobs)[:, : len(self.weights)]

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        items = user.histories.indices
        return self.weights[items, item] * np.isin(
            items, as_pattern(user.histories).indices
        )

    def similar_items(
        self, asked: np.ndarray, n: int, skip: Filter, n_jobs: int | None
    ) -> Lists:
        """Two items' likeness is the geometric mean of their weights for each other:
        their partial correlation.
        """
        items, scores, weights = (
            np.empty((len(asked), n), np.int32),
            np.empty((len(asked), n)),
            self.weights,
        )
        for block in blocks(len(asked), len(weights)):
            rows = weights[asked[block]]
            likeness = np.sign(rows) * np.sqrt(
                np.abs(rows * weights[:, asked[block]].T)
            )
            likeness[self.popularity[asked[block]] == 0] = -np.inf
            likeness[:, self.popularity == 0] = -np.inf
            items[block], scores[block] = largest(likeness, n, skip.take(block))
        return items, scores


def pattern_embeddings(train: SparseRows) -> dict[str, CosineIndex | None]:
    """For a model without factors: the leading singular coordinates of who has what,
    normalised by the counts.
    """
    pattern = as_pattern(train)
    scales = (
        np.maximum(counts, 1).astype(np.float32) ** -0.5
        for counts in (pattern.counts, pattern.column_counts)
    )
    with single_threaded_blas():
        svd = randomized_svd(
            Scaled(SparsePlusLowRank.of(pattern), *scales),
            _EMBEDDING_RANK,
            power_steps=4,
        )
    users, items = (
        svd.left * (pattern.counts > 0)[:, None],
        svd.right * (pattern.column_counts > 0)[:, None],
    )
    return {
        "user": CosineIndex.of(users * svd.values),
        "item": CosineIndex.of(items * svd.values),
    }
