"""Pairs that occur more than once."""

from dataclasses import replace

import numpy as np

from mcfast.data.sparse import SparseRows


def find_repeats(entries: SparseRows) -> np.ndarray:
    """A mask of the sorted entries that have the same pair as the one before."""
    repeat = np.zeros(len(entries) + 1, bool)
    np.equal(entries.indices[1:], entries.indices[:-1], out=repeat[1:-1])
    repeat[entries.indptr] = False
    return repeat[:-1]


def latest_of_pairs(entries: SparseRows, repeat: np.ndarray) -> np.ndarray:
    """The mask of each pair's latest entry. Of equally late ones it is the last.

    An entry with no time counts as the oldest.
    """
    is_last = np.append(~repeat[1:], True)
    if entries.times is None:
        return is_last
    times = np.nan_to_num(entries.times, nan=-np.inf)
    order = np.lexsort((times, np.cumsum(~repeat)))
    is_latest = np.zeros(len(entries), bool)
    is_latest[order[is_last]] = True
    return is_latest


def merge_repeats(entries: SparseRows, repeat: np.ndarray, how: str) -> SparseRows:
    """One entry for each pair: the "last" in time, the "sum" or the "mean"."""
    if how == "last":
        return entries.select(latest_of_pairs(entries, repeat))
    merged = entries.select(~repeat)
    starts = np.flatnonzero(~repeat)

    def total(array: np.ndarray) -> np.ndarray:
        return np.add.reduceat(array, starts, dtype=np.float64)

    def mean(array: np.ndarray, shares: np.ndarray | None = None) -> np.ndarray:
        plain = total(array) / np.diff(starts, append=len(entries))
        if shares is None:
            return plain
        whole = total(shares)
        return np.divide(
            total(np.multiply(array, shares, dtype=np.float64)),
            whole,
            out=plain,
            where=whole > 0,
        )

    values, weights = entries.values, entries.weights
    if how == "sum":  # models use count x weight, so that is what must add up
        values, weights = (
            total(values),
            None if weights is None else mean(weights, np.abs(values)),
        )
    else:
        # The weighted mean with the summed weight gives the same squared error as the
        # entries that it replaces.
        values, weights = (
            mean(values, weights),
            None if weights is None else total(weights),
        )
    times = None if entries.times is None else np.fmax.reduceat(entries.times, starts)
    types = entries.types
    if types is not None:
        types = np.bitwise_or.reduceat(types, starts)
    return replace(merged, values=values, weights=weights, times=times, types=types)
