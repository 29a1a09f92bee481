"""The fitted state of `Ensemble` on ratings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self, cast

import numpy as np

from mcfast.data.features import Matrix
from mcfast.data.sparse import SparseRows
from mcfast.models.ensemble.blend import Blend
from mcfast.models.ensemble.described import DescribedBlend
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users


@dataclass(eq=False)
class RatedBlend(Scorer, saved_as="rated-blend"):
    """Its scores are the predicted ratings. The blend orders its lists, and says what
    is alike.
    """

    blend: Scorer  # a `Blend` or, with features, a `DescribedBlend`

    @property
    def values(self) -> Scorer:
        return cast(Scorer, cast(Blend, self.blend).values)

    @property
    def for_lists(self) -> Scorer:
        return self.blend

    @property
    def weights_(self) -> dict[str, float]:
        return cast(Blend, self.blend).weights_

    @property
    def half_life_(self) -> float | None:
        return cast(Blend, self.blend).half_life_

    @property
    def attribute_sources(self) -> tuple[Scorer, ...]:
        return self, *self.values.attribute_sources

    @property
    def uses_time(self) -> bool:
        return self.values.uses_time

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        return self.values.score_items(users, n_jobs)

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        return self.values.score_pairs(users, items, times, n_jobs)

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        return self.values.score_chosen(users, items, n_jobs)

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        return self.values.top_n(users, n, skip, n_jobs)

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        return self.values.contributions(user, item, n_jobs)

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        return self.blend.embedding(side, train)

    def similar(
        self,
        side: str,
        asked: np.ndarray,
        n: int,
        skip: Filter,
        train: SparseRows | None,
        n_jobs: int | None,
    ) -> Lists:
        return self.blend.similar(side, asked, n, skip, train, n_jobs)

    def updated(self, update: Update, n_jobs: int | None) -> Self | None:
        blend = self.blend.updated(update, n_jobs)
        return None if blend is None else type(self)(blend)

    def with_described(self, side: str, features: Matrix) -> Self:
        return type(self)(self.blend.with_described(side, features))

    def redescribed(
        self,
        side: str,
        positions: np.ndarray,
        features: Matrix,
        train: SparseRows,
        n_jobs: int | None,
    ) -> Self:
        return type(self)(
            self.blend.redescribed(side, positions, features, train, n_jobs)
        )

    def without_ratings(self) -> Self:
        return type(self)(self.blend.without_ratings())

    def without_users(self) -> Self:
        return type(self)(self.blend.without_users())

    def is_consistent(self) -> bool:
        return (
            isinstance(self.blend, Blend | DescribedBlend)
            and self.blend.values is not None
        )
