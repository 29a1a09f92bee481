"""Ridge regression that chooses its own penalty."""

from __future__ import annotations

import numpy as np

_PENALTIES = np.geomspace(1e3, 1e-5, 17)  # for columns of unit length


def ridge_by_gcv(
    gram: np.ndarray,
    products: np.ndarray,
    squares: np.ndarray,
    n_rows: int,
    n_fitted: int,
) -> np.ndarray:
    """The slopes of several targets Y on predictors X, as a column for each target.

    The arguments are X'X, X'Y and the diagonal of Y'Y, after `n_fitted` other
    coefficients were fitted. Each target gets the penalty with the least generalised
    cross-validation error.
    """
    units = np.sqrt(gram.diagonal().clip(0)) + 1e-6
    values, vectors = np.linalg.eigh(gram / np.outer(units, units))
    values = values.clip(0)
    projected = vectors.T @ (products / units[:, None])
    gains = 1 / (values + _PENALTIES[:, None])
    errors = squares - (gains * (2 - gains * values)) @ projected**2
    # Counting each degree of freedom 1.4 times guards against the criterion's habit of
    # overfitting.
    freedom = 1 - 1.4 * (n_fitted + gains @ values)[:, None] / n_rows
    best = np.where(freedom > 0.2, errors / freedom.clip(0.2) ** 2, np.inf).argmin(
        axis=0
    )
    return vectors @ (gains[best].T * projected) / units[:, None]


def partly_penalised(gram: np.ndarray, n_rows: int, n_free: int) -> np.ndarray:
    """The slopes of the last column on the others, from the Gram matrix of all.

    The first `n_free` are all but unpenalised, and the rest are by `ridge_by_gcv`.
    """
    free = slice(n_free)
    rest = slice(n_free, None)
    projection = np.linalg.solve(
        gram[free, free] + 1e-3 * np.eye(n_free), gram[free, rest]
    )
    reduced = gram[rest, rest] - gram[rest, free] @ projection
    slopes = np.zeros(0)
    if len(reduced) > 1:
        slopes = ridge_by_gcv(
            reduced[:-1, :-1], reduced[:-1, -1:], reduced[-1, -1], n_rows, n_free
        )[:, 0]
    return np.append(projection[:, -1] - projection[:, :-1] @ slopes, slopes)
