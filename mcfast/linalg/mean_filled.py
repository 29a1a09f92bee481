"""A matrix whose gaps hold their column's mean, less its rows' means (Sarwar et al.,
2000). It is never formed.
"""

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.linalg.operators import SparsePlusLowRank


def row_means(entries: SparseRows, otherwise: float = 0.0) -> np.ndarray:
    weights = entries.row_sums(entries.weights)
    sums = entries.row_sums(entries.weighted_values())
    return np.divide(
        sums, weights, out=np.full(len(sums), otherwise, np.float64), where=weights > 0
    )


def less_item_means(
    entries: SparseRows, side: str, item_means: np.ndarray
) -> SparseRows:
    """For entries by "user" or by "item"."""
    means = item_means.astype(entries.values.dtype)
    return entries.with_values(
        entries.values
        - (means[entries.indices] if side == "user" else means.repeat(entries.counts))
    )


def mean_filled(
    by_user: SparseRows, by_item: SparseRows, otherwise: float, n_jobs: int | None
) -> tuple[SparsePlusLowRank, np.ndarray, np.ndarray]:
    """Return (that matrix, the users' means, the items' means). A row with no entries
    has the mean `otherwise`.
    """
    users, items, dtype = (
        row_means(by_user, otherwise),
        row_means(by_item, otherwise),
        by_user.values.dtype,
    )
    filled = SparsePlusLowRank(
        less_item_means(by_user, "user", items),
        less_item_means(by_item, "item", items),
        np.column_stack([np.ones_like(users), -users]).astype(dtype),
        np.column_stack([items, np.ones_like(items)]).astype(dtype),
        n_jobs,
    )
    return filled, users, items
