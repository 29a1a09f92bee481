"""What the models of clicks, plays and purchases share."""

from __future__ import annotations

from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.factors import Factors


class CountModel(Model):
    """A model that ranks items from counts. A zero is no interaction, whether it is
    stored or not.
    """

    input_kind = "counts"

    def _counts(self, ratings: Ratings) -> SparseRows:
        counts = positive_counts(ratings.by_user)
        if not len(counts):
            raise ValueError("every count is zero, so there is nothing to learn from")
        return counts


def use_average_user(users: Factors, counts: SparseRows) -> None:
    """Give users with no history, known or not, the mean of the others' factors, which
    ranks by popularity.
    """
    active = counts.counts > 0
    users.unknown[:] = (active / active.sum()).astype(users.rows.dtype) @ users.rows
    users.rows[~active] = users.unknown
