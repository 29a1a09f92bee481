"""SLIM: every item regressed on its nearest neighbours, with weights that are not
negative.
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from mcfast._parameters import Rule, number
from mcfast.data.ratings import Ratings
from mcfast.models.counts import CountModel
from mcfast.models.neighbours.scorer import NeighbourScorer, Recipe
from mcfast.models.neighbours.search import Regression
from mcfast.scoring.counts import as_pattern
from mcfast.solvers.loop import Fit

_ITEM_DAMPING = 0.5  # the neighbours are those of the largest cosine


@dataclass(eq=False, repr=False)
class SLIM(CountModel):
    """A sparse linear model of clicks that predicts each item from its nearest
    neighbours.

    With X the 0/1 matrix of who has what, each item j gets the weights w >= 0 on its
    `n_neighbours` nearest items by cosine that minimise

        sum_u c_u (X_uj - X_u w)^2 / 2 + sum_a (reg + relative_reg n_a) w_a^2 / 2
        + l1 sum_a w_a

    where c_u is the user's number of items to the power of -user_damping, and n_a is
    the sum of c_u over the users of item a. With ``user_damping=0, relative_reg=0``
    this is the paper's objective, in its variant with feature selection. A user's
    scores are X_u w; somebody with no history gets each item's share of the users.

    Memory is linear in the items, and time in the pairs. To keep that so, very long
    histories are sampled as in `ItemKNN`, and in a large catalogue with very popular
    items the neighbours' overlaps come from a sample of users.

    Parameters
    ----------
    reg : float, default=5.0
        The penalty on the squared weights.
    l1 : float, default=0.0
        The penalty on the weights' sum, which sets more of them to zero.
    relative_reg : float, default=0.3
        A further penalty on the squared weights, in proportion to the neighbour's
        popularity.
    n_neighbours : int, default=200
        The most items that take part in an item's score.
    user_damping : float, default=0.5
        From 0 to 1, how much less a user with a long history counts.
    n_passes : int, default=20
        The most passes of coordinate descent. An item stops sooner once its weights
        have settled.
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
    X. Ning and G. Karypis, "SLIM: Sparse Linear Methods for Top-N Recommender Systems",
    ICDM, 2011.

    Examples
    --------
    >>> import mcfast
    >>> baskets = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "oil", "salt"]
    ... )
    >>> mcfast.SLIM(reg=1).fit(baskets).recommend_for(["tea"], n=1).round(2)
      item  score  rank
    0  jam    0.5     1
    """

    reg: float = 5.0
    l1: float = 0.0
    _: KW_ONLY
    relative_reg: float = 0.3
    n_neighbours: int = 200
    user_damping: float = 0.5
    n_passes: int = 20
    n_jobs: int | None = -1

    compared_up_to = math.inf
    search_space: ClassVar[dict[str, Any]] = {
        "reg": 10,
        "relative_reg": (0.01, 3.0),
        "n_neighbours": (50, 500),
        "user_damping": (0, 1),
    }
    _rules: ClassVar[dict[str, Rule]] = {
        "reg": number(0, strict=True),
        "l1": number(0),
        "relative_reg": number(0),
        "n_neighbours": number(1, integer=True),
        "user_damping": number(0, 1),
        "n_passes": number(1, integer=True),
    }

    def _solve(self, ratings: Ratings) -> Fit[NeighbourScorer]:
        regression = Regression(
            float(self.reg),
            float(self.relative_reg),
            float(self.l1),
            int(self.n_passes),
        )
        recipe = Recipe(
            int(self.n_neighbours),
            float(self.user_damping),
            _ITEM_DAMPING,
            regression=regression,
        )
        return Fit(
            NeighbourScorer.learn(
                as_pattern(self._counts(ratings)), recipe, self.n_jobs
            )
        )
