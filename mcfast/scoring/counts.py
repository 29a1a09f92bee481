"""Entries as the models of counts see them."""

from dataclasses import replace

import numpy as np

from mcfast.data.sparse import SparseRows


def positive_counts(entries: SparseRows) -> SparseRows:
    """The counts times their weights, without those that come to zero."""
    if entries.values.min(initial=0) < 0:
        raise ValueError(
            f"a count cannot be negative, and {entries.values.min():g} is: leave out "
            "returns and refunds, or subtract "
            "them beforehand. For ratings that can be negative, use a model of ratings"
        )
    values = entries.weighted_values(np.float64)
    counts = replace(entries, values=values, weights=None, times=None)
    return counts if counts.values.all() else counts.select(counts.values != 0)


def as_pattern(entries: SparseRows) -> SparseRows:
    """A float32 one for each positive count."""
    is_plain = (
        entries.weights is None
        and entries.times is None
        and entries.values.min(initial=1) > 0
    )
    counts = entries if is_plain else positive_counts(entries)
    return counts.with_values(np.ones_like(counts.values, np.float32))


def user_shares(pattern: SparseRows) -> np.ndarray:
    """Each item's share of the users who have any."""
    return (pattern.column_counts / max(np.count_nonzero(pattern.counts), 1)).astype(
        np.float32
    )
