"""What items with few or no users borrow from the items whose features are most like
their own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import scipy.sparse

from mcfast._kernels.padding import padded
from mcfast.data.features import Encoding, Matrix, feature_groups, with_rows
from mcfast.data.merging import combined
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import largest_products, picking
from mcfast.models.neighbours.scorer import moved_weights
from mcfast.scoring.catalogue import Catalogue
from mcfast.scoring.factors import take_rows
from mcfast.scoring.sharing import submatrix

# Chosen on products and films that were held out whole, apart from those of the
# benchmark. A weight is the cosine to this power, over the sum of those and the
# shrinkage: an item that is like no other then borrows little.
_N_LOOKALIKES = 50
_POWER = 3
_SHRINKAGE = 0.1
_ESTABLISHED = 5  # an item with so many users borrows nothing
# The items with the most users. This keeps the search linear in the size of the
# catalogue.
_MOST_LENDERS = 50_000
# Where very many items are new, each has fewer lookalikes.
_MOST_WEIGHTS = 5_000_000
_LEAST_LOOKALIKES = 5
_DENSE_SHARE = 1 / 16  # fuller features are searched as dense rows
_SAMPLE_ITEMS = 1500  # from which each feature's relevance is learned
_MOST_NUMBERS = 16  # more columns of numbers are taken for one embedding
_LEAST_RELEVANCE = 1e-4  # as a share of the largest, so that no feature is lost


@dataclass(frozen=True, eq=False)
class Lookalikes:
    # Of the encoded features, and last of a constant.
    column_scales: Annotated[np.ndarray, "*"]
    directions: SparseRows  # each item's scaled features, of length 1
    n_users: Annotated[np.ndarray, "index: items"]
    weights: SparseRows  # from the row's item to those from which it borrows

    @classmethod
    def learn(
        cls,
        features: Matrix,
        encoding: Encoding,
        n_users: np.ndarray,
        factors: np.ndarray,
        n_jobs: int | None,
    ) -> Self:
        n, scales = len(n_users), _column_scales(features, encoding, n_users, factors)
        blank = cls(
            scales,
            picking(np.full(n, -1), len(scales)),
            n_users,
            picking(np.full(n, -1), n),
        )
        return blank.described(np.arange(n), features, n_jobs)

    @cached_property
    def borrowed_shares(self) -> np.ndarray:
        """How far each item goes by its features: from 1 with no users to 0 once it is
        established.
        """
        return np.maximum(1 - self.n_users / _ESTABLISHED, 0) ** 2

    @cached_property
    def lent(self) -> SparseRows:
        """`weights`, transposed."""
        return self.weights.transposed()

    @cached_property
    def stand_ins(self) -> np.ndarray:
        """Each item itself or, if it has no users, its closest lookalike."""
        items, new = (
            np.arange(len(self.n_users), dtype=np.int32),
            np.flatnonzero(self.n_users == 0),
        )
        closest = largest_products(picking(new, len(items)), self.weights, 1)[0][:, 0]
        items[new[closest >= 0]] = closest[closest >= 0]
        return items

    def described(
        self, items: np.ndarray, features: Matrix, n_jobs: int | None
    ) -> Self:
        """With these features for these items, which ascend."""
        rows = with_rows(
            self.directions.to_scipy(), items, _directions(features, self.column_scales)
        )
        directions, young = _as_rows(rows), items[self.n_users[items] < _ESTABLISHED]
        kept = self.weights.select(~np.isin(self.weights.rows(), young))
        weights = combined(kept, _search(directions, young, self.n_users, n_jobs))
        return replace(self, directions=directions, weights=weights)

    def moved(self, sources: np.ndarray, n_users: np.ndarray) -> Self:
        """With new items, whose source is -1 and which have no features, among
        the old.
        """
        weights = moved_weights(self.weights, sources)
        weights = weights.select((n_users < _ESTABLISHED).repeat(weights.counts))
        return replace(
            self,
            directions=self.directions.take_rows(sources),
            n_users=n_users,
            weights=weights,
        )

    def with_more(self, features: Matrix) -> Self:
        n, n_more = len(self.n_users), features.shape[0]
        sources = np.pad(np.arange(n), (0, n_more), constant_values=-1)
        return self.moved(sources, take_rows(self.n_users, sources)).described(
            n + np.arange(n_more), features, -1
        )

    def restricted(self, items: np.ndarray) -> Self:
        """With only the items at these ascending positions."""
        return replace(
            self,
            directions=self.directions.take_rows(items),
            n_users=self.n_users[items],
            weights=submatrix(self.weights, items),
        )

    def is_consistent(self, encoding: Encoding) -> bool:
        n, width = len(self.n_users), len(feature_groups(encoding)) + 1
        return (self.directions.shape, self.weights.shape, len(self.column_scales)) == (
            (n, width),
            (n, n),
            width,
        )


def _as_rows(matrix: scipy.sparse.csr_array) -> SparseRows:
    matrix = matrix.sorted_indices()
    matrix.eliminate_zeros()
    return SparseRows(
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32),
        matrix.data,
        matrix.shape[1],
    )


def _directions(features: Matrix, scales: np.ndarray) -> scipy.sparse.csr_array:
    """With the constant, the angle between two rows tells how far apart their numbers
    are, and not just their signs.
    """
    from sklearn.preprocessing import normalize

    rows = scipy.sparse.csr_array(features)
    rows = scipy.sparse.hstack(
        [rows, (abs(rows).sum(axis=1) > 0)[:, None]], format="csr", dtype=np.float64
    )
    return normalize(rows @ scipy.sparse.diags_array(scales)).astype(np.float32)


def _column_scales(
    features: Matrix, encoding: Encoding, n_users: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """Each column of the table counts by the slope of two items' likeness in factors on
    their likeness in it.
    """
    from sklearn.preprocessing import KernelCenterer, normalize

    groups, n_numbers = feature_groups(encoding), len(encoding.get("numeric", ()))
    is_number = groups < n_numbers
    # An embedding, whose columns mean something only together.
    if n_numbers > _MOST_NUMBERS:
        groups = np.where(is_number, 0, groups)
    sample = np.flatnonzero(
        n_users >= min(_ESTABLISHED, np.median(n_users[n_users > 0]))
    )
    sample = sample[:: 1 + len(sample) // _SAMPLE_ITEMS]
    slopes = np.zeros(len(groups))
    if len(distinct := np.unique(groups)) > 1:
        rows, directions = (
            features[sample].astype(np.float64),
            normalize(factors[sample]),
        )
        targets = KernelCenterer().fit_transform(directions @ directions.T)
        for group in distinct:
            part = rows[:, groups == group]
            likeness = part @ part.T
            likeness = KernelCenterer().fit_transform(
                likeness.toarray() if scipy.sparse.issparse(part) else likeness
            )
            np.fill_diagonal(likeness, 0)
            slopes[groups == group] = np.vdot(likeness, targets) / (
                np.vdot(likeness, likeness) + 1e-6
            )
    largest = slopes.max(initial=0)
    scales = (
        np.sqrt(np.maximum(slopes / largest, _LEAST_RELEVANCE))
        if largest > 0
        else np.ones(len(groups))
    )
    return np.append(scales, scales[is_number].max(initial=0))


def _search(
    directions: SparseRows, items: np.ndarray, n_users: np.ndarray, n_jobs: int | None
) -> SparseRows:
    """The weights of these items."""
    lenders = np.sort(
        np.argsort(-n_users, kind="stable")[
            : min(np.count_nonzero(n_users), _MOST_LENDERS)
        ]
    )
    items = items[directions.counts[items] > 0]
    if not (len(items) and len(lenders)):
        return picking(np.full(len(n_users), -1), len(n_users))
    queries, offered = directions.take_rows(items), directions.take_rows(lenders)
    places = np.full(len(n_users), -1)
    places[lenders] = np.arange(len(lenders))
    itself, each = (
        picking(places[items], len(lenders)),
        np.arange(len(items), dtype=np.int32),
    )
    n = min(
        _N_LOOKALIKES, max(_MOST_WEIGHTS // len(items), _LEAST_LOOKALIKES), len(lenders)
    )
    if len(offered) > _DENSE_SHARE * np.prod(offered.shape):
        asked, rows = (it.to_scipy().toarray() for it in (queries, offered))
        catalogue = Catalogue(rows, np.zeros(len(rows), np.float32), asked)
        best, cosines = catalogue.search(padded(asked), n, itself, each, n_jobs=n_jobs)
    else:
        by_column = offered.transposed(n_jobs)
        best, cosines = largest_products(
            queries, by_column, n, seen=itself, seen_rows=each, n_jobs=n_jobs
        )
    weights = np.where(best >= 0, np.maximum(cosines, 0), 0) ** _POWER
    weights /= weights.sum(axis=1, keepdims=True) + _SHRINKAGE
    found = weights > 0
    rows = items.repeat(found.sum(axis=1))
    return SparseRows.from_entries(
        rows, lenders[best[found]], weights[found], 2 * n_users.shape
    )
