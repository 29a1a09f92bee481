"""Features as a few well-conditioned coordinates, in which a ridge regression is one
matrix product.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike
from scipy.spatial.distance import cdist

from mcfast._parameters import Amount
from mcfast.data.features import Matrix
from mcfast.linalg.regression import gcv_penalty, principal_projection

# A table of up to this many columns is worth curves and interactions. Embeddings and
# word counts are used as they are.
_NARROW_COLUMNS = 128
_STEPS, _KERNEL_DECAY, _LINEAR_SHARE = 16, 0.7, 0.3
_LANDMARKS, _FEWEST_LANDMARKS, _KERNEL_CELLS = 768, 64, 30_000_000
_MOST_COORDINATES, _FEWEST_COORDINATES, _PROJECTION_CELLS = 1024, 64, 30_000_000
_BLOCK_ROWS = 4096


@dataclass
class Nystroem:
    """Features for the kernel exp(-distance in steps), which are followed by the
    columns themselves.
    """

    knots: list[Annotated[np.ndarray, "knots"]]
    landmarks: Annotated[np.ndarray, "marks, columns"]
    whitening: Annotated[np.ndarray, "marks, curves"]
    decay: Amount
    linear_scale: Amount


@dataclass
class Lift:
    """How to turn encoded features into those that the regressions use. With neither
    part, they stay as they are.
    """

    projection: Annotated[np.ndarray, "width, directions"] | None = None
    kernel: Nystroem | None = None


def _as_dense(matrix: Matrix) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def _in_steps(matrix: np.ndarray, knots: list[np.ndarray]) -> np.ndarray:
    """Each column on the scale of its quantiles, so that a yes/no column spans one step
    and a year up to `_STEPS`.
    """
    return np.column_stack(
        [
            np.interp(x, at, np.arange(len(at)))
            for x, at in zip(matrix.T, knots, strict=True)
        ]
    )


def learn_lift(matrix: Matrix, rng: np.random.Generator) -> Lift:
    n, width = matrix.shape
    if width > _MOST_COORDINATES:
        rank = int(
            np.clip(_PROJECTION_CELLS // width, _FEWEST_COORDINATES, _MOST_COORDINATES)
        )
        return Lift(projection=principal_projection(matrix, rank, rng))
    if not 0 < width <= _NARROW_COLUMNS:
        return Lift()
    sample = _as_dense(matrix[rng.permutation(n)[:10_000]]).astype(np.float64)
    knots = [
        np.unique(np.quantile(x, np.linspace(0, 1, _STEPS + 1), method="nearest"))
        for x in sample.T
    ]
    steps = _in_steps(sample, knots)
    firsts = np.sort(np.unique(steps, axis=0, return_index=True)[1])
    landmarks = steps[
        firsts[: np.clip(_KERNEL_CELLS // n, _FEWEST_LANDMARKS, _LANDMARKS)]
    ]
    distances = cdist(landmarks, landmarks, "cityblock")
    decay = _KERNEL_DECAY / (distances.mean() or 1)
    spectrum, basis = np.linalg.eigh(np.exp(-decay * distances))
    kept = spectrum > 1e-7 * spectrum[-1]
    whitening, linear_scale = (
        basis[:, kept] / np.sqrt(spectrum[kept]),
        _LINEAR_SHARE / (sample.var(0).sum() ** 0.5 or 1),
    )
    return Lift(kernel=Nystroem(knots, landmarks, whitening, decay, linear_scale))


def lifted(matrix: Matrix, lift: Lift) -> np.ndarray:
    if lift.projection is not None:
        return matrix @ lift.projection
    if (kernel := lift.kernel) is None:
        return _as_dense(matrix)
    n_curved = kernel.whitening.shape[1]
    out = np.empty((matrix.shape[0], n_curved + matrix.shape[1]), np.float32)
    for start in range(0, len(out), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        block = _as_dense(matrix[rows])
        distances = cdist(_in_steps(block, kernel.knots), kernel.landmarks, "cityblock")
        out[rows, :n_curved] = np.exp(-kernel.decay * distances) @ kernel.whitening
        out[rows, n_curved:] = kernel.linear_scale * block
    return out


@dataclass
class Coordinates:
    """z = features @ weights + intercept, such that z Z' targets is the ridge
    prediction from training rows Z.
    """

    weights: np.ndarray
    intercept: np.ndarray

    @classmethod
    def learn(cls, features: np.ndarray, targets: np.ndarray | None) -> Coordinates:
        """The penalty is the best for `targets` by generalised cross-validation, or
        with none the mean eigenvalue.
        """
        n, mean = len(features), features.mean(axis=0, dtype=np.float64)
        centred_targets = (
            np.zeros((n, 0))
            if targets is None
            else targets - targets.mean(axis=0, dtype=np.float64)
        )
        gram, moments = (
            np.zeros((len(mean), len(mean))),
            np.zeros((len(mean), centred_targets.shape[1])),
        )
        # Which spares a float64 copy of all the features.
        for start in range(0, n, _BLOCK_ROWS):
            centred = features[start : start + _BLOCK_ROWS] - mean
            gram += centred.T @ centred
            moments += centred.T @ centred_targets[start : start + _BLOCK_ROWS]
        spectrum, basis = np.linalg.eigh(gram)
        kept = spectrum > 1e-9 * spectrum.max(initial=0)
        spectrum, basis = spectrum[kept], basis[:, kept]
        penalty = spectrum.mean() if kept.any() else 1.0
        if targets is not None and kept.any():
            squared_moments = np.sum((basis.T @ moments) ** 2, axis=1)
            penalty = gcv_penalty(
                spectrum, squared_moments, np.vdot(centred_targets, centred_targets), n
            )
        weights = basis / np.sqrt(spectrum + penalty)
        return cls(
            np.column_stack([weights, np.zeros(len(mean))]),
            np.append(-mean @ weights, n**-0.5),
        )

    def of(self, features: np.ndarray, dtype: DTypeLike = np.float64) -> np.ndarray:
        coordinates = np.matmul(features, self.weights, dtype=dtype)
        coordinates += self.intercept.astype(dtype)
        return coordinates
