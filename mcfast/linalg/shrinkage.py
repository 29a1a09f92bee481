"""The shrinkage step D_t, which replaces each singular value s by max(s - t, 0)."""

from __future__ import annotations

import math

import numpy as np

from mcfast.linalg.lanczos import arpack_svd
from mcfast.linalg.operators import Operator, to_dense
from mcfast.linalg.polar import polar_triplets
from mcfast.linalg.svd import fill_block, power_step
from mcfast.linalg.tall import SVD, dense_svd, gram, transform

METHODS = ("auto", "arpack", "randomized", "full", "polar")
_STEP = 8  # blocks are whole cache lines wide
# Vectors beyond the rank: they show that it is large enough, and find the next
# directions.
_SPARE = 4
# Of min(m, n): a wider block costs more than the whole decomposition.
_FULL_SHARE = 1 / 3
# Here the whole decomposition costs less than several power steps.
_SMALL_SIZE, _SMALL_CELLS = 100, 1 << 16
_MAX_POWER_STEPS = 200


class Shrinkage:
    """D_t for a series of slowly changing operators. Each call starts from the subspace
    of the one before.

    `rank` caps the result, and `capped` tells whether it did. "arpack", "full" and
    "polar" are exact at every call. "randomized" makes block power steps, and "auto"
    does so until the block is wide enough for "full" to be cheaper.
    """

    def __init__(
        self,
        method: str = "auto",
        rank: int | None = None,
        seed: int | np.random.Generator = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method = method
        self.n_jobs = n_jobs
        self.rank = rank
        self.rng = np.random.default_rng(seed)
        # The last right vectors, spare ones included.
        self.block: np.ndarray | None = None
        self.width = _STEP
        self.capped = False
        # How far the largest value that the cap excludes is above the threshold, as a
        # share of it.
        self.cut_off = 0.0
        self._was_exact = False
        # False if the last result may lack values above the threshold that no cap
        # excludes.
        self.complete = True

    def __call__(self, operator: Operator, threshold: float, slack: float = 0.0) -> SVD:
        """The result to within about `slack` in the Frobenius norm; at best, to the
        square root of the precision.
        """
        if (
            self.method == "auto"
            and min(operator.shape) <= _SMALL_SIZE
            and math.prod(operator.shape) <= _SMALL_CELLS
        ):
            self.width = max(self.width, min(operator.shape))
        before = None
        for _ in range(_MAX_POWER_STEPS):
            shrunk = self.track(operator, threshold)
            if self._was_exact:
                break
            if self.complete and before is not None:
                rounding = math.sqrt(np.finfo(operator.dtype).eps) * float(
                    np.linalg.norm(shrunk.values)
                )
                if shrunk.distance(
                    before.left * before.values, before.right, self.n_jobs
                ) <= max(slack, rounding):
                    break
            before = shrunk
        return shrunk

    def track(self, operator: Operator, threshold: float, patience: float = 0.0) -> SVD:
        """One power step: enough for a fixed-point iteration, whose subspace converges
        along with it.

        A block that proves too narrow leaves `complete` false. It is widened for the
        next call if its last value exceeds the threshold by `patience`: until then the
        caller has more to gain within the block, and at less cost.
        """
        size = min(operator.shape)
        method = self.method
        if method == "auto":
            method = "full" if self.width >= _FULL_SHARE * size else "randomized"
        self._was_exact = method != "randomized"
        found = self._triplets(method, operator, threshold)
        above = int(np.count_nonzero(found.values > threshold))
        kept = min(above, self.rank or size)
        self.capped = kept < above
        self.cut_off = (
            float(found.values[kept]) / threshold - 1
            if self.capped and threshold
            else 0.0
        )
        self.complete = self._was_exact or kept < found.rank or found.rank == size
        if self.complete:
            self.width = _width_for(kept)
        elif found.values[-1] - threshold >= patience:
            self.width = self._wider(self.width, size)
        self.block = found.right
        return SVD(
            found.left[:, :kept], found.values[:kept] - threshold, found.right[:, :kept]
        )

    def suggest(self, vectors: np.ndarray, replacing: int = 0) -> None:
        """Put likely right vectors at the head of the block, in place of its first
        `replacing` ones.
        """
        vectors = vectors / np.maximum(
            np.linalg.norm(vectors, axis=0), np.finfo(vectors.dtype).tiny
        )
        rest = [] if self.block is None else [self.block[:, replacing:]]
        self.block = np.hstack([vectors, *rest])
        self.make_room(vectors.shape[1])

    def make_room(self, rank: int) -> None:
        """Let the next call find this many values."""
        self.width = max(self.width, _width_for(min(rank, self.rank or rank)))

    def add(self, vector: np.ndarray, position: int) -> None:
        """Put one more likely right vector into the block."""
        assert self.block is not None
        self.block = np.insert(
            self.block,
            min(position, self.block.shape[1]),
            vector / np.linalg.norm(vector),
            axis=1,
        )

    def _wider(self, width: int, size: int) -> int:
        return min(
            2 * width if width < 64 else _width_for(width + width // 4),
            _width_for(self.rank or size),
        )

    def _triplets(self, method: str, operator: Operator, threshold: float) -> SVD:
        size = min(operator.shape)
        if method == "randomized":
            block = fill_block(
                self.block,
                operator.shape[1],
                min(self.width, size),
                operator.dtype,
                self.rng,
            )
            return power_step(operator, block, self.n_jobs)
        if method == "arpack":
            width = self.width - _SPARE + 1
            while True:
                found = arpack_svd(operator, width, self.rng)
                if found.values[-1] <= threshold or found.rank >= min(
                    size, (self.rank or size) + 1
                ):
                    return found
                width = self._wider(width + _SPARE, size)
        dense, decompose = (
            to_dense(operator),
            polar_triplets if method == "polar" else _full_triplets,
        )
        return (
            decompose(dense, threshold)
            if len(dense) >= dense.shape[1]
            else decompose(dense.T, threshold).T
        )


def _width_for(rank: int) -> int:
    return -(-(rank + _SPARE + rank // 32) // _STEP) * _STEP


def _full_triplets(matrix: np.ndarray, threshold: float) -> SVD:
    """At least the triplets of a tall matrix above a threshold; from the Gram matrix,
    where that is accurate.
    """
    squares, right = np.linalg.eigh(gram(matrix))
    above = int(np.count_nonzero(squares > threshold**2))
    floor = squares[-1] * math.sqrt(np.finfo(matrix.dtype).eps)
    if threshold**2 <= floor and squares[0] <= floor:
        return dense_svd(matrix)
    count = min(_width_for(above), int(np.count_nonzero(squares > floor)))
    values, right = np.sqrt(squares[::-1][:count]), right[:, ::-1][:, :count]
    return SVD(
        transform(matrix, right / values),
        values.astype(matrix.dtype),
        right.astype(matrix.dtype),
    )
