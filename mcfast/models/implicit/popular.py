"""The same list for everybody."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np

from mcfast._parameters import number
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.counts import CountModel
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Users
from mcfast.solvers.loop import Fit


def _votes(entries: SparseRows) -> np.ndarray:
    return np.where(
        entries.values > 0, 1.0 if entries.weights is None else entries.weights, 0.0
    )


@dataclass(eq=False, kw_only=True)
class PopularScorer(LowRank, saved_as="popular"):
    """It has no update of its own: a new user changes every item's share, and a fit is
    one pass.
    """

    n_active_users_: Annotated[int, number(1, integer=True)]

    def user_rows(self, users: Users, n_jobs: int | None) -> Factors:
        if users.are_new:
            positive_counts(users.histories)  # refuses negative ones
        return super().user_rows(users, n_jobs)


@dataclass(eq=False, repr=False)
class Popular(CountModel):
    """Scores an item by the share of users who have it: the list that any other model
    of counts has to beat.

    The size of a count plays no part, so that one heavy user cannot lift an item. A
    row's weight is its vote's.

    Parameters
    ----------
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores.

    Attributes
    ----------
    user_ids_, item_ids_ : ndarray
        The sorted ids.
    item_factors_ : ndarray of shape (n_items, 1)
        The shares.
    n_active_users_ : int
        The number of users who have any item, of whom the shares are.

    Examples
    --------
    >>> import mcfast
    >>> clicks = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3, 4, 4, 5],
    ...     ["tea", "jam"] * 2 + ["oil", "salt"] * 2 + ["tea"],
    ... )
    >>> mcfast.Popular().fit(clicks).recommend(3, n=1)["item"].tolist()
    ['tea']
    """

    _: KW_ONLY
    n_jobs: int | None = -1

    compared_up_to = math.inf

    def _solve(self, ratings: Ratings) -> Fit[PopularScorer]:
        n_active = int(np.count_nonzero(self._counts(ratings).counts))
        shares = (
            ratings.by_user.column_sums(_votes(ratings.by_user), n_jobs=self.n_jobs)
            / n_active
        )
        state = LowRank.of(np.ones((ratings.n_users, 1)), shares[:, None], np.float32)
        state.users.unknown[0] = 1
        return Fit(PopularScorer.extending(state, n_active_users_=n_active))
