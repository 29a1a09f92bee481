"""What only some scorers can do. A scorer has an ability if it has its methods."""

from __future__ import annotations

from typing import Protocol, Self, runtime_checkable

import numpy as np

from mcfast.data.features import Matrix
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users

NO_CONTRIBUTIONS = (
    "this model's score is no sum over the user's history, so it has no parts"
)


@runtime_checkable
class Embedded(Protocol):
    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        """Directions for the users or items, whose cosines say how alike they are."""


@runtime_checkable
class ItemLinked(Protocol):
    def similar_items(
        self, asked: np.ndarray, n: int, skip: Filter, n_jobs: int | None
    ) -> Lists:
        """The `n` items most like each of `asked`, by the weights between items."""


@runtime_checkable
class Explainable(Protocol):
    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """What each entry of one known user's history adds to an item's score."""


@runtime_checkable
class Updatable(Protocol):
    def updated(self, update: Update, n_jobs: int | None) -> Scorer | None:
        """A scorer that also knows the added ratings, or None to be fitted again."""


@runtime_checkable
class Describable(Protocol):
    """A scorer that takes side features if it was fitted with them (`encodings_`)."""

    def with_described(self, side: str, features: Matrix) -> Scorer:
        """A copy with more users or items, who have these features and no ratings."""

    def redescribed(
        self,
        side: str,
        positions: np.ndarray,
        features: Matrix,
        train: SparseRows,
        n_jobs: int | None,
    ) -> Scorer:
        """A copy in which the ids at these ascending positions have these features."""


@runtime_checkable
class Shareable(Protocol):
    """A scorer that can be saved with less of its data. See `serving/sharing.py`."""

    def without_ratings(self) -> Self:
        """A copy with nothing about a user beyond what prediction needs."""

    def without_users(self) -> Self:
        """A copy of `without_ratings()` that knows no user, but scores new ones."""

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        """A copy of `without_users()` that knows only the items at these positions.

        It also drops whatever else describes too few of the users in `train`.
        """


def embedding_of(
    scorer: Scorer, side: str, train: SparseRows | None
) -> CosineIndex | None:
    return scorer.embedding(side, train) if isinstance(scorer, Embedded) else None


def require_embedding(
    scorer: Scorer, side: str, train: SparseRows | None
) -> CosineIndex:
    embedding = embedding_of(scorer, side, train)
    if embedding is None:
        raise ValueError(f"this model has no factors that tell one {side} from another")
    return embedding
