"""The directions by which the pipeline finds similar users and items."""

from __future__ import annotations

import numpy as np

from mcfast.models.default.cold_start.lookalikes import Lookalikes
from mcfast.scoring.cosines import CosineIndex

# These were chosen by how far the genres of similar films agree, in MovieLens and
# MovieTweetings.
_LENGTH_OF_RATINGS = 0.45
_TRUSTED_USERS = 10


def directions(factors: np.ndarray, of_ratings: CosineIndex | None) -> np.ndarray:
    """The unit vectors of the factors, beside those of a model of ratings."""
    vectors = CosineIndex(factors).directions
    if of_ratings is None:
        return vectors
    shorter = _LENGTH_OF_RATINGS * of_ratings.directions
    return np.hstack([vectors, shorter], dtype=vectors.dtype)


def item_index(
    vectors: np.ndarray, n_users: np.ndarray, lookalikes: Lookalikes | None
) -> CosineIndex | None:
    """The items' cosines. A young item's direction is partly that of its lookalikes."""
    index = CosineIndex.of(vectors, _trust(n_users))
    if index is None or lookalikes is None or not lookalikes.borrowed_shares.any():
        return index
    borrowed_shares = lookalikes.borrowed_shares
    young = np.flatnonzero(borrowed_shares)
    weights = lookalikes.weights.to_scipy()
    vectors = index.directions.copy()
    borrowed = CosineIndex(weights[young] @ vectors)
    shares = np.sqrt(borrowed_shares[young]) * borrowed.has_direction
    vectors[young] += shares[:, None] * (borrowed.directions - vectors[young])
    return CosineIndex.of(
        vectors, _trust(n_users + borrowed_shares * (weights @ n_users))
    )


def _trust(n_users: np.ndarray) -> np.ndarray:
    """The factor on an item's cosines.

    A rare item's factors point to whatever its few users have. Without this it would
    come first among the items like those.
    """
    return (1 + n_users) / (1 + _TRUSTED_USERS + n_users)
