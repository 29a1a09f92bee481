"""Ridge regression on side features: the choice of its penalty, and fewer columns for
very wide features.
"""

from typing import Any

import numpy as np

from mcfast.linalg.svd import randomized_svd

# Counting each degree of freedom a little over keeps the criterion from choosing to
# interpolate.
_FREEDOM_FACTOR = 1.1


def gcv_penalty(
    spectrum: np.ndarray, squared_moments: np.ndarray, squares: Any, n: float
) -> Any:
    """The penalty that generalised cross-validation prefers, for `n` centred rows X and
    a target y.

    `spectrum` holds the eigenvalues of X'X, `squared_moments` the squares of X'y in its
    eigenbasis, and `squares` y'y. With a column of moments for each of several targets,
    each gets its own penalty.
    """
    candidates = (spectrum.max() or 1.0) * np.logspace(-6, 2, 49)
    inverses = 1 / (spectrum + candidates[:, None])
    errors = np.maximum(
        squares - (inverses * (2 - spectrum * inverses)) @ squared_moments,
        1e-12 * squares,
    )
    spare = np.maximum(n - 1 - _FREEDOM_FACTOR * inverses @ spectrum, 1e-9)
    return candidates[np.argmin(errors.T / spare**2, axis=-1)]


def principal_projection(
    matrix: Any, rank: int, seed: int | np.random.Generator
) -> np.ndarray:
    """From a dense or sparse matrix's columns to its leading singular coordinates. The
    first has mean square 1.
    """
    # float32 would overflow in the squares of large counts.
    unit = matrix.dtype.type(abs(matrix).max() or 1)
    svd = randomized_svd(matrix / unit, rank, seed=seed)
    return svd.right * (
        np.sqrt(matrix.shape[0]) / (svd.values[0] or 1.0) / unit
    ).astype(svd.right.dtype)
