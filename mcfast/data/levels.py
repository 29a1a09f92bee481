"""Telling stars and other rating scales from continuous values."""

import numpy as np

from mcfast.data.blockwise import blockwise
from mcfast.data.sparse import CHUNK

_MAX_LEVELS = 21


def even_scale(values: np.ndarray) -> tuple[float, float] | None:
    """The lowest and highest value, if the values are a few evenly spaced levels such as stars."""
    levels = np.unique(_levels(values))
    steps = np.diff(levels.astype(np.float64))
    if 2 <= len(levels) <= _MAX_LEVELS and np.allclose(steps, steps.mean(), rtol=1e-4, atol=0):
        return float(levels[0]), float(levels[-1])
    return None


@blockwise(np.concatenate)
def _levels(values: np.ndarray) -> np.ndarray:
    """The distinct values, or else enough of them to show that they are too many."""
    levels = np.unique(values[:: 1 + len(values) // 2000])
    for start in range(0, len(values), CHUNK):
        if len(levels) > _MAX_LEVELS:
            break
        piece = values[start : start + CHUNK]
        other = np.ones(len(piece), bool)
        for level in levels:
            other &= piece != level
        levels = np.union1d(levels, piece[other]) if other.any() else levels
    return levels
