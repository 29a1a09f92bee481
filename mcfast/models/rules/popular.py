"""Best-sellers: of all time or of late, and after the user's own items or alone."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar

import numpy as np

from mcfast._parameters import Positive, Rule, flag, number
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import present, recent_users
from mcfast.models.counts import CountModel
from mcfast.models.default.feedback import ImplicitFeedback
from mcfast.models.default.settings import Settings
from mcfast.models.default.sources.base import Log
from mcfast.models.default.training.patterns import find_patterns
from mcfast.models.rules.personal import PersonalScorer
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Scorer, Users
from mcfast.solvers.loop import Fit


def _votes(entries: SparseRows) -> np.ndarray:
    return np.where(
        entries.values > 0, 1.0 if entries.weights is None else entries.weights, 0.0
    )


@dataclass(eq=False, kw_only=True)
class PopularScorer(LowRank, saved_as="popular"):
    """Each item's share of the users, as factors of rank 1.

    It has no update of its own: a new user changes every share, and a fit is one pass.
    """

    n_active_users_: Annotated[int, number(1, integer=True)]
    half_life_: Positive | None = None

    def user_rows(self, users: Users, n_jobs: int | None) -> Factors:
        if users.are_new:
            positive_counts(users.histories)  # refuses negative ones
        return super().user_rows(users, n_jobs)


@dataclass(eq=False, repr=False)
class Popular(CountModel):
    """Scores an item by the share of users who have it: the list that any other model
    of counts has to beat.

    The size of a count plays no part, so that one heavy user cannot lift an item. A
    row's weight is its vote's. With a target, only its events are votes.

    Parameters
    ----------
    half_life : float, "auto" or None, default=None
        List recent best-sellers: a vote counts half after this time, in the times'
        units (seconds, for dates). "auto" finds it as the default model does.
    personal : bool, default=False
        Put the user's own items first, the most frequent on top. They show where lists
        may hold them: with ``exclude_seen=False``, or with a target that they lack.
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
    half_life_ : float or None
        The half-life that was used. None if popularity is steady.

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
    half_life: float | str | None = None
    personal: bool = False
    n_jobs: int | None = -1

    compared_up_to = math.inf
    _rules: ClassVar[dict[str, Rule]] = {
        "half_life": number(0, strict=True, also=["auto", None]),
        "personal": flag,
    }

    def _solve(self, ratings: Ratings) -> Fit[Scorer]:
        n_active = int(np.count_nonzero(self._counts(ratings).counts))
        wanted = ratings.only_targets()
        pairs = wanted.by_user
        half_life = self._half_life(wanted)
        if half_life is None:
            shares = pairs.column_sums(_votes(pairs), n_jobs=self.n_jobs) / n_active
        else:
            pairs = pairs.select(pairs.values > 0)
            shares = recent_users(pairs, present(pairs), half_life) / n_active
        if self.personal:
            return Fit(PersonalScorer(shares.astype(np.float32), half_life))
        state = LowRank.of(np.ones((ratings.n_users, 1)), shares[:, None], np.float32)
        state.users.unknown[0] = 1
        return Fit(
            PopularScorer.extending(
                state, n_active_users_=n_active, half_life_=half_life
            )
        )

    def _half_life(self, ratings: Ratings) -> float | None:
        if self.half_life is None:
            return None
        if ratings.by_user.times is None:
            raise ValueError("half_life needs times, and these counts have none")
        if not isinstance(self.half_life, str):
            return float(self.half_life)
        # After a random split the test is not the future.
        if ratings.is_thinned:
            return None
        log = Log(
            ratings.by_user, ratings.events, ImplicitFeedback(), None, self.n_jobs
        )
        patterns = find_patterns(log, Settings(), 0)
        return patterns and patterns.half_life
