"""The first stage: the items that are worth scoring for each user."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mcfast._kernels import distinct
from mcfast.linalg.sparse_products import first_in_order
from mcfast.models.default.batch import Batch
from mcfast.models.default.sources.base import Source
from mcfast.models.default.statistics import ItemStatistics
from mcfast.scoring.scorer import Filter

# The factors propose more where the other sources would leave a shortlist shorter.
LEAST_CANDIDATES = 112


def propose(
    sources: Sequence[Source],
    statistics: ItemStatistics,
    batch: Batch,
    skip: Filter,
    n_each: int | None = None,
) -> np.ndarray:
    """A row of distinct candidates for each user, in which -1 is an empty place.

    Each source proposes its `n_each` best that pass the filter, or its usual number. A
    user who is not known to like anything gets the most popular items.
    """
    sources = [it for it in sources if it.n_candidates and it.weights(batch.evidence)]
    sizes = [source.n_candidates for source in sources]
    sizes[0] += max(0, LEAST_CANDIDATES - sum(sizes))
    n_items = batch.users.n_items
    proposals = [
        source.candidates(batch, min(n_each or size, n_items), skip)
        for source, size in zip(sources, sizes, strict=True)
    ]
    items = np.concatenate(proposals, axis=1)
    if batch.cold.size:
        items[batch.cold] = first_in_order(
            statistics.by_popularity, items.shape[1], *skip.take(batch.cold)
        )
    distinct.drop_repeats(items, n_items)
    return items
