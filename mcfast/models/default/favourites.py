"""The order of a user's own items, where counts have no times.

There is then no future from which a ranker could learn what people come back to. So
the items that a user has lead a list that allows them, the most frequent first, and the
factors' score settles what the counts leave open.
"""

from __future__ import annotations

import numpy as np

from mcfast.linalg.sparse_products import chosen_products, largest_products, picking
from mcfast.models.default.batch import Batch
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.scorer import Filter


class Favourites:
    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.each_user = picking(batch.rows, len(batch))
        counts = positive_counts(batch.users.histories)
        totals = counts.row_sums(counts.values).repeat(counts.counts)
        self.shares = counts.with_values(counts.values / totals)
        # The share of one event, or of the user's rarest item if that is less.
        self.units = np.zeros(len(batch))
        starts = counts.indptr[:-1][counts.counts > 0]
        units = np.minimum(counts.values, 1) / totals
        self.units[counts.counts > 0] = np.minimum.reduceat(units, starts)

    def candidates(self, n: int, skip: Filter) -> np.ndarray:
        return largest_products(
            self.each_user,
            self.shares,
            n,
            scales=skip.allowed,
            seen=skip.seen,
            seen_rows=skip.rows,
            n_jobs=self.batch.n_jobs,
        )[0]

    def scores(self, items: np.ndarray) -> np.ndarray:
        """1 + the item's share of the user's counts, plus up to one event's share."""
        batch = self.batch
        shares = chosen_products(
            self.each_user, self.shares, items, n_jobs=batch.n_jobs
        )
        dots = batch.embeddings.dots(batch.user_factors[None], items, batch.n_jobs)
        return 1 + self.units[:, None] * dots[0].clip(0, 1) + shares[0]
