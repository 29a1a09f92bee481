"""The scorer of the rule "what the user had most often, and then the best-sellers"."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from mcfast._parameters import Positive
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import chosen_products, largest_products, picking
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.scorer import Filter, Lists, Scorer, Users


@dataclass(eq=False)
class PersonalScorer(Scorer, saved_as="personal-popular"):
    """An item's score is its share of users, plus 1 + the count if the user has it."""

    shares: Annotated[np.ndarray, "items"]
    half_life_: Positive | None = None

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        return _bonuses(users).to_scipy().toarray() + self.shares

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        items = np.ascontiguousarray(items, np.int32)
        each_user = picking(np.arange(len(users)), len(users))
        bonuses = chosen_products(each_user, _bonuses(users), items, n_jobs=n_jobs)[0]
        return bonuses.astype(np.float64) + self.shares[items]

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        check_list_size(len(users), n)
        bonuses = _bonuses(users)
        items, _ = largest_products(
            picking(np.arange(len(users)), len(users)),
            bonuses.with_values(bonuses.values + self.shares[bonuses.indices]),
            n,
            scales=skip.allowed,
            seen=skip.seen,
            seen_rows=skip.rows,
            fillers=np.argsort(-self.shares, kind="stable").astype(np.int32),
            n_jobs=n_jobs,
        )
        return items, self.score_chosen(users, items, n_jobs)

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        history = user.histories
        return (1 + history.weighted_values()) * (history.indices == item)

    def without_ratings(self) -> Self:
        return self

    def without_users(self) -> Self:
        return self

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        return replace(self, shares=self.shares[items])


def _bonuses(users: Users) -> SparseRows:
    counts = positive_counts(users.histories)
    return counts.with_values(1 + counts.values)
