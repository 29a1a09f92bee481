"""Products of factors for a few chosen items of each user."""

import numpy as np

from mcfast._kernels import shortlist, threads


def chosen_dots(
    queries: np.ndarray, rows: np.ndarray, chosen: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """products[k, u, c] = queries[k, u] . rows[chosen[u, c]], or 0 where that is -1.
    All rows are padded.
    """
    products = np.empty((len(queries), *chosen.shape), rows.dtype)
    shortlist.dots(
        queries,
        rows,
        chosen,
        products,
        threads(n_jobs, products.size * rows.shape[1] / 4),
    )
    return products
