"""Cutting weights between items down to those that describe enough users."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.errors import NoRatingsError
from mcfast.scoring.counts import as_pattern
from mcfast.scoring.scorer import blocks

T = TypeVar("T")
# A model that is shared holds nothing that was learned from fewer users.
LEAST_USERS = 5


def required(train: T | None) -> T:
    if train is None:
        raise NoRatingsError(
            "keep_users=False needs, to find what few users have in common"
        )
    return train


def submatrix(weights: SparseRows, items: np.ndarray) -> SparseRows:
    """The rows and the columns at these ascending positions."""
    if not len(weights):
        return replace(weights.take_rows(items), n_columns=len(items))
    return weights.take_rows(items).take_columns(items)


def shared_links(
    counts: SparseRows, items: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Which pairs of these items enough users have in common.

    It yields a run of the items, and a mask of their links to all the items.
    """
    by_user = as_pattern(counts).take_columns(items)
    by_item = by_user.transposed().to_scipy()
    for block in blocks(len(items), len(items)):
        yield block, (by_item[block] @ by_user.to_scipy()).toarray() >= LEAST_USERS
