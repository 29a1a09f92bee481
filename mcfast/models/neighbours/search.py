"""Each item's nearest items by their common users, and its regression on them. R is the
0/1 matrix of the pairs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from mcfast._checks import check_memory
from mcfast._kernels import slim, threads
from mcfast._kernels.padding import padded_zeros
from mcfast._parameters import Amount, number
from mcfast.data.sparse import SparseRows, indptr_of
from mcfast.linalg.sparse_products import largest_products, picking

Count = Annotated[int, number(1, integer=True)]
# The most steps that the search takes for each pair, on average. Data of MovieLens
# 10M's shape needs about 720.
_SEARCH_STEPS = 1000
# The same for a pass of the regressions, for each weight.
_REGRESSION_STEPS = 400
# A Gram matrix of up to this many items (600 MB) is held whole, if that makes the
# regressions quicker.
_LARGEST_GRAM = 12_288
_TOLERANCE = 1e-3  # of an item's largest weight
_BYTES_A_NEIGHBOUR = 32  # at the peak, while the weights are sorted by source


def longest_affordable(lengths: np.ndarray, steps: float) -> int:
    """The largest c for which the sum of d min(d, c) over the lengths d is at most
    `steps` times their sum.
    """
    lengths = np.sort(lengths).astype(np.float64)
    total = lengths.sum()
    whole, rest = (
        np.cumsum(lengths**2) - lengths**2,
        total - np.cumsum(lengths) + lengths,
    )
    too_long = np.flatnonzero(whole + lengths * rest > steps * total)
    return int(
        (steps * total - whole[too_long[0]]) / rest[too_long[0]]
        if len(too_long)
        else lengths[-1]
    )


def power(counts: np.ndarray, exponent: float) -> np.ndarray:
    """counts^exponent in float32, with zero for a count of zero."""
    return np.power(
        counts, exponent, where=counts > 0, out=np.zeros(len(counts))
    ).astype(np.float32)


@dataclass(frozen=True)
class Regression:
    """The penalty on a neighbour's squared weight is `reg` plus `relative_reg` times
    its weighted number of users.
    """

    reg: Amount
    relative_reg: Amount
    l1: Amount
    n_passes: Count


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Each target's row holds its nearest items, the nearest first and then -1, and
    their cells of G = R' diag(w) R.
    """

    by_item: SparseRows  # R', with each user's weight w as the value
    user_weights: np.ndarray
    targets: np.ndarray
    items: np.ndarray
    products: np.ndarray
    gram: np.ndarray | None  # all of G, if it was worth keeping

    @classmethod
    def search(
        cls,
        pairs: SparseRows,
        n: int,
        user_damping: float,
        item_damping: float,
        n_jobs: int | None,
        for_regression: bool = False,
        targets: np.ndarray | None = None,
    ) -> Neighbours:
        """The `n` items a with the largest G_aj / d_a^item_damping, where w = 1 /
        d^user_damping and d counts pairs.

        Where the longest histories would make the search quadratic, each item sees a
        different sample of them. `targets` ascend, and are all the items by default.
        """
        n_items, n = pairs.n_columns, max(1, min(n, pairs.n_columns - 1))
        check_memory(
            _BYTES_A_NEIGHBOUR * n_items * n,
            f"{n:,} neighbours for each of {n_items:,} items",
        )
        user_weights = power(pairs.counts, -user_damping)
        by_item = SparseRows(
            pairs.indptr, pairs.indices, user_weights.repeat(pairs.counts), n_items
        ).transposed(n_jobs)
        scales, each = (
            power(by_item.counts, -item_damping),
            np.arange(n_items, dtype=np.int32),
        )
        # A catalogue that is mostly unsold.
        if targets is None and 0 < 2 * np.count_nonzero(by_item.counts) < n_items:
            targets = np.flatnonzero(by_item.counts)
        targets = each if targets is None else targets.astype(np.int32)
        # A row of G costs a step for each item, where a regression without it walks its
        # neighbours' users.
        is_dense = n_items <= min(_LARGEST_GRAM, 4 * n * len(pairs) / n_items)
        gram = (
            padded_zeros(n_items, n_items, np.float32)
            if for_regression and is_dense and len(targets) == n_items
            else None
        )
        items, scores = largest_products(
            by_item.take_rows(targets),
            pairs,
            n,
            binary=True,
            scales=scales,
            seen=picking(each, n_items),
            seen_rows=targets,
            longest=longest_affordable(pairs.counts, _SEARCH_STEPS),
            products=gram,
            n_jobs=n_jobs,
        )
        scores *= power(by_item.counts, item_damping)[items]
        return cls(by_item, user_weights, targets, items, scores, gram)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """G_aa for each item."""
        return self.by_item.row_sums(self.by_item.values).astype(np.float32)

    def regress(
        self, regressions: Sequence[Regression], n_jobs: int | None
    ) -> np.ndarray:
        """The non-negative weights with which each item's neighbours best predict its
        column of R, under each penalty.

        Where the neighbours have too many users, their products with each other come
        from a sample of the users.
        """
        columns, user_weights = self.by_item, self.user_weights
        steps = 1.0
        if self.gram is None:
            steps = (
                columns.counts
                @ np.bincount(self.items.ravel() + 1, minlength=columns.n_rows + 1)[1:]
            )
            steps /= self.items.size
            if (stride := int(np.ceil(steps / _REGRESSION_STEPS))) > 1:
                columns = columns.take_columns(np.arange(0, columns.n_columns, stride))
                user_weights = user_weights[::stride] * np.float32(stride)
        else:
            n = self.items.shape[1]
            check_memory(
                4 * threads(n_jobs) * n * n, f"regressions on {n:,} neighbours"
            )
        weights = np.zeros((len(regressions), *self.items.shape), np.float32)
        slim.regress(
            self.products,
            self.items,
            self.diagonal,
            np.array(
                [it.reg + it.relative_reg * self.diagonal for it in regressions],
                np.float32,
            ),
            np.array([it.l1 for it in regressions], np.float32),
            np.array([min(it.n_passes, 2**31 - 1) for it in regressions], np.int32),
            _TOLERANCE,
            self.gram,
            columns.indptr,
            columns.indices,
            user_weights,
            weights,
            threads(n_jobs, 10 * steps * weights.size),
        )
        return weights

    def by_source(self, weights: np.ndarray, n_jobs: int | None) -> SparseRows:
        """The item-item matrix with these positive weights: row a holds what having
        item a adds to the other items.
        """
        n_items, counts = self.by_item.n_rows, np.zeros(self.by_item.n_rows, np.int64)
        counts[self.targets] = self.items.shape[1]
        by_target = SparseRows(
            indptr_of(counts), self.items.ravel(), weights.ravel(), n_items
        )
        return by_target.select(by_target.values > 0).transposed(n_jobs)
