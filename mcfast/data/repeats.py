"""Pairs that occur more than once."""

import numpy as np

from mcfast.data.sparse import SparseRows


def find_repeats(entries: SparseRows) -> np.ndarray:
    """A mask of the sorted entries that have the same pair as the one before."""
    repeat = np.zeros(len(entries) + 1, bool)
    np.equal(entries.indices[1:], entries.indices[:-1], out=repeat[1:-1])
    repeat[entries.indptr] = False
    return repeat[:-1]


def merge_repeats(entries: SparseRows, repeat: np.ndarray, how: str) -> tuple[SparseRows, np.ndarray]:
    """Return one entry for each pair, and the mask of the entries (each pair's last) whose places they take."""
    last = np.append(~repeat[1:], True)
    merged = entries.select(last)
    if how == "last":
        return merged, last
    starts = np.flatnonzero(~repeat)

    def total(array: np.ndarray) -> np.ndarray:
        return np.add.reduceat(array, starts, dtype=np.float64)

    sizes = np.diff(starts, append=len(entries))
    weights = None if entries.weights is None else total(entries.weights)
    if how == "sum":
        values = total(entries.values)
        weights = None if weights is None else weights / sizes
    elif weights is None or entries.weights is None:
        values = total(entries.values) / sizes
    else:
        # The weighted mean with the summed weight gives the same squared error as the entries that it replaces.
        weighted = total(np.multiply(entries.values, entries.weights, dtype=np.float64))
        values = np.divide(weighted, weights, out=total(entries.values) / sizes, where=weights > 0)
    times = None if entries.times is None else np.fmax.reduceat(entries.times, starts)
    return SparseRows(merged.indptr, merged.indices, values, merged.n_columns, weights, times), last
