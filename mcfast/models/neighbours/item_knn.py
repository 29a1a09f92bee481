"""Item-based nearest neighbours."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from mcfast._parameters import Rule, number
from mcfast.data.ratings import Ratings
from mcfast.models.counts import CountModel
from mcfast.models.neighbours.scorer import NeighbourScorer, Recipe
from mcfast.scoring.counts import as_pattern
from mcfast.solvers.loop import Fit


@dataclass(eq=False, repr=False)
class ItemKNN(CountModel):
    """Scores an item by how many users it shares with the items in a history.

    Only who has what counts, and not how often. With d the number of pairs that a user
    or an item has, let G_aj be the sum of ``d_u^-user_damping`` over the users who have
    both a and j. Having item a adds
    ``G_aj / (d_a^item_damping d_j^target_damping)`` to the score of item j, if a is
    among the `n_neighbours` that add most to it. The dampings (0, 0.5, 0.5) give the
    cosine. Somebody with no history gets each item's share of users.

    Memory is linear in the items, and time in the pairs: where the longest histories
    would need more than 1,000 steps a pair, each item's search reads a different sample
    of them.

    Parameters
    ----------
    n_neighbours : int, default=200
        The most items that take part in an item's score.
    user_damping : float, default=0.5
        From 0 to 1, how much less a user with a long history counts.
    item_damping : float, default=0.5
        From 0 to 1, how much less a popular item in a history counts.
    target_damping : float, default=0.25
        From 0 to 1, how far popular items are held back in lists.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.

    Attributes
    ----------
    item_weights_ : scipy.sparse.csr_array of shape (n_items, n_items)
        What having the row's item adds to the score of the column's.
    user_ids_, item_ids_ : ndarray
        The sorted ids.

    References
    ----------
    M. Deshpande and G. Karypis, "Item-Based Top-N Recommendation Algorithms", ACM TOIS,
    2004.

    Examples
    --------
    >>> import mcfast
    >>> baskets = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "oil", "salt"]
    ... )
    >>> mcfast.ItemKNN().fit(baskets).recommend_for(["tea"], n=1).round(2)
      item  score  rank
    0  jam   0.84     1
    """

    n_neighbours: int = 200
    _: KW_ONLY
    user_damping: float = 0.5
    item_damping: float = 0.5
    target_damping: float = 0.25
    n_jobs: int | None = -1

    compared_up_to = math.inf
    search_space: ClassVar[dict[str, Any]] = {
        "n_neighbours": (20, 800),
        "user_damping": (0, 1),
        "item_damping": (0, 1),
        "target_damping": (0, 1),
    }
    _rules: ClassVar[dict[str, Rule]] = {
        "n_neighbours": number(1, integer=True),
        "user_damping": number(0, 1),
        "item_damping": number(0, 1),
        "target_damping": number(0, 1),
    }

    def _solve(self, ratings: Ratings) -> Fit[NeighbourScorer]:
        dampings = (
            float(self.user_damping),
            float(self.item_damping),
            float(self.target_damping),
        )
        recipe = Recipe(int(self.n_neighbours), *dampings)
        return Fit(
            NeighbourScorer.learn(
                as_pattern(self._counts(ratings)), recipe, self.n_jobs
            )
        )
