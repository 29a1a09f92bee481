"""From counts to the confidences of implicit ALS."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import SparseRows

# (c - 1) / alpha, from the counts and their users' typical counts.
CONFIDENCES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "damped": lambda counts, typical: np.sqrt(np.log2(1 + counts / typical)),
    "log": lambda counts, typical: np.log2(1 + counts / typical),
    "linear": lambda counts, _: counts,
    "binary": lambda counts, _: np.ones_like(counts),
}
# The regression divides by c - 1 and squares it.
_LEAST_EXCESS, _MOST_EXCESS = 1e-3, 1e12


@blockwise(np.concatenate)
def typical_counts(counts: SparseRows) -> np.ndarray:
    """Each row's geometric mean, or 0 for an empty row. Fifty plays are many for one
    listener and few for another.
    """
    means = counts.row_sums(np.log(counts.values, dtype=np.float64)) / np.maximum(
        counts.counts, 1
    )
    return np.exp(means) * (counts.counts > 0)


@blockwise(per_row=("of_rows",))
def excess_confidence(
    counts: SparseRows,
    of_rows: np.ndarray | None,
    of_columns: np.ndarray | None,
    kind: str,
    alpha: float,
    dtype: DTypeLike,
) -> SparseRows:
    """The same entries, with c - 1 as their values. The typical counts are given for
    the side that holds the users.
    """
    values = counts.values
    if of_rows is not None:
        typical = of_rows.astype(values.dtype).repeat(counts.counts)
    else:
        assert of_columns is not None
        typical = np.where(
            of_columns[counts.indices] > 0, of_columns[counts.indices], values
        )
    excess = alpha * CONFIDENCES[kind](values, typical)
    if not excess.max(initial=0) < _MOST_EXCESS:
        raise ValueError(
            f"a confidence of {excess.max():.0e} is too large: lower alpha or use "
            'confidence="log"'
        )
    return counts.with_values(
        np.maximum(excess, _LEAST_EXCESS, out=excess).astype(dtype, copy=False)
    )
