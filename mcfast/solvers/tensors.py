"""Completion of arrays with three or more axes, through their unfoldings: the matrices
with one axis as rows.
"""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcfast._kernels import single_threaded_blas, threads
from mcfast._progress import progress
from mcfast.linalg.shrinkage import Shrinkage
from mcfast.linalg.svd import fill_block
from mcfast.linalg.tall import orthonormal

# `map`, perhaps in threads: the axes are independent within a step.
Each = Callable[..., Iterator[Any]]

_SPARE = 8  # vectors beyond an unfolding's rank, from which it can grow
# An axis shorter than this weighs less in proportion. Its unfolding drops a weak
# direction, such as a picture's green, everywhere at once, even where the long axes see
# it clearly.
_LONG_AXIS = 32
_MOMENTUM = 0.8
_FIRST_NOISE = 0.5  # of the entries' spread
_DECAY = 0.85  # of the noise level, at each step that has settled
# A step has, if it moves the entries by less than this share of the noise level.
_SETTLED = 0.5
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 5000
_PATIENCE = 3  # noise levels
_LEAST_GAIN = 0.002
_IMBALANCE, _RHO_FACTOR = 3.0, 1.5


@dataclass
class TensorSolver:
    """The parameters are those of `mcfast.complete_tensor`."""

    rng: np.random.Generator
    n_jobs: int | None = None
    method: str = "factor"
    max_iter: int = 2000
    tol: float = 1e-4
    verbose: bool | None = False
    _found: "tuple[_Alternation, float, float] | None" = None

    def fill(self, tensor: np.ndarray) -> tuple[np.ndarray, bool]:
        """An estimate of every entry of a standardised tensor with NaN in its gaps, and
        whether it had settled.

        A second call, for the same tensor with a few more entries, goes on from the
        first one's factorisations.
        """
        # With short axes first, unfolding copies long runs. An axis of length 1 says
        # nothing.
        axes = np.argsort(tensor.shape, kind="stable")
        turned = tensor.transpose(axes)
        values, n_threads = (
            np.ascontiguousarray(turned.squeeze()),
            threads(self.n_jobs, 4 * tensor.size),
        )
        with single_threaded_blas(), ThreadPoolExecutor(n_threads) as pool:
            each: Each = pool.map if n_threads > 1 else map
            if self.method == "factor":
                steps = self._factorise(values, each)
            else:
                steps = _minimise_norms(values, self.tol, self.rng, each)
            for estimate in progress(  # noqa: B007
                itertools.islice(steps, self.max_iter),
                "Completing the tensor",
                self.verbose,
            ):
                pass
            settled = not self.tol or next(steps, None) is None
        return estimate.reshape(turned.shape).transpose(np.argsort(axes)), settled

    def _factorise(self, tensor: np.ndarray, each: Each) -> Iterator[np.ndarray]:
        """Find the noise level, and then settle on all entries."""
        if self._found is None:
            self._found = yield from _find_noise(tensor, self.tol, self.rng, each)
        solver, noise, error = self._found
        solver.each = each
        solver.observe(tensor)
        for count in itertools.count(1):
            change = solver.step(noise)
            yield solver.estimate
            if count >= 5 and change < max(self.tol, 0.02 * error) and self.tol:
                return


def _unfold(tensor: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1)


def _fold_product(
    left: np.ndarray, right: np.ndarray, shape: tuple[int, ...], axis: int
) -> np.ndarray:
    """The tensor whose unfolding is left @ right."""
    if axis == len(shape) - 1:
        return (right.T @ left.T).reshape(shape)  # spares a transposition in memory
    return np.moveaxis(
        (left @ right).reshape(-1, *shape[:axis], *shape[axis + 1 :]), 0, axis
    )


def _rms(tensor: np.ndarray) -> float:
    return float(np.linalg.norm(tensor)) / math.sqrt(tensor.size)


class _Factorisation:
    """One unfolding as basis @ coefficients, improved by one round of alternating least
    squares at each call.
    """

    def __init__(self, axis: int, weight: float, rng: np.random.Generator) -> None:
        self.axis, self.weight, self.rng = axis, weight, rng
        self.basis: np.ndarray | None = None
        self.width = 2 * _SPARE

    def share(self, tensor: np.ndarray, noise: float) -> np.ndarray:
        """The part of the tensor that stands out of noise of this size, times this
        unfolding's weight.
        """
        matrix = _unfold(tensor, self.axis)
        width = min(self.width, *matrix.shape)
        # A short axis, such as a picture's colours, is spanned whole.
        if width == len(matrix):
            basis, coefficients = np.eye(width, dtype=matrix.dtype), matrix
        else:
            basis = orthonormal(
                fill_block(self.basis, len(matrix), width, matrix.dtype, self.rng)
            )
            coefficients = basis.T @ matrix
        images = matrix @ coefficients.T
        squares, rotation = (
            part[..., ::-1] for part in np.linalg.eigh((basis.T @ images).astype(float))
        )
        rotation = rotation.astype(np.float32)
        # The square of the largest singular value that noise alone would have.
        # Directions fade in above it.
        floor = (noise * (math.sqrt(matrix.shape[0]) + math.sqrt(matrix.shape[1]))) ** 2
        squares = np.maximum(squares, floor).astype(np.float32)
        gains = (1 - np.float32(floor) / squares) * self.weight
        self.basis = images @ (rotation / squares)
        self.width = int(np.count_nonzero(gains)) + _SPARE
        return _fold_product(
            self.basis @ (rotation * gains).T, coefficients, tensor.shape, self.axis
        )


class _Alternation:
    """Between the factorisations and their weighted mean, which fills the gaps; with
    momentum.
    """

    def __init__(
        self, tensor: np.ndarray, rng: np.random.Generator, each: Each
    ) -> None:
        self.estimate = np.zeros(tensor.shape, np.float32)
        lengths = [min(length, _LONG_AXIS) for length in tensor.shape]
        self.factorisations = [
            _Factorisation(axis, lengths[axis] / sum(lengths), own)
            for axis, own in enumerate(rng.spawn(tensor.ndim))
        ]
        self.each = each
        self.observe(tensor)

    def observe(self, tensor: np.ndarray) -> None:
        missing = np.isnan(tensor)
        self.known, self.missing = (
            np.where(missing, 0, tensor).astype(np.float32),
            missing.astype(np.float32),
        )
        self.velocity = np.zeros_like(self.known)

    def step(self, noise: float) -> float:
        """Return how far the entries moved."""
        filled = self.velocity
        filled *= _MOMENTUM
        filled += self.estimate
        filled *= self.missing
        filled += self.known
        estimate, *others = self.each(
            lambda one: one.share(filled, noise), self.factorisations
        )
        for share in others:
            estimate += share
        self.velocity = np.subtract(estimate, self.estimate, out=filled)
        self.estimate = estimate
        return _rms(self.velocity)


def _find_noise(
    tensor: np.ndarray, tol: float, rng: np.random.Generator, each: Each
) -> Generator[np.ndarray, None, tuple[_Alternation, float, float]]:
    """Lower the noise level, and so raise the ranks, while held-out entries gain.

    Returns the solver at its best estimate, that noise level, and the held-out error.
    """
    cells = np.flatnonzero(~np.isnan(tensor))
    held_out = rng.choice(
        cells,
        min(math.ceil(_HELD_OUT_SHARE * len(cells)), _MOST_HELD_OUT),
        replace=False,
    )
    truth = tensor.flat[held_out]
    solver = _Alternation(tensor, rng, each)
    solver.known.flat[held_out], solver.missing.flat[held_out] = 0, 1

    noise, waited = _FIRST_NOISE, 0
    least_error, best_noise, best = math.inf, noise, solver.estimate
    while waited < _PATIENCE and noise > 1e-4:
        change = solver.step(noise)
        yield solver.estimate
        if change > _SETTLED * noise * min(1.0, 10 * noise):
            continue
        error = _rms(solver.estimate.flat[held_out] - truth)
        # A level that keeps nothing yet, or the same few directions, is no sign that
        # the end has come.
        waited = (
            0
            if error < (1 - _LEAST_GAIN) * least_error or noise > 0.2 * least_error
            else waited + 1
        )
        if error < least_error:
            least_error, best_noise, best = error, noise, solver.estimate
        noise *= _DECAY
        if error < tol:
            break
    solver.estimate = best
    return solver, best_noise, least_error


def _minimise_norms(
    tensor: np.ndarray, tol: float, rng: np.random.Generator, each: Each
) -> Iterator[np.ndarray]:
    """ADMM, with a copy of the tensor for each norm. A short axis, which cannot be of
    low rank, weighs less.
    """
    missing, estimate = np.isnan(tensor), np.nan_to_num(tensor)
    weights = np.sqrt([min(length, tensor.size // length) for length in tensor.shape])
    # The weights over rho.
    thresholds = weights / weights.max() * math.sqrt(tensor.size) * 0.05
    shrinkages = [Shrinkage(seed=own) for own in rng.spawn(tensor.ndim)]
    multipliers = np.zeros((tensor.ndim, *tensor.shape))  # divided by rho
    copies = np.empty_like(multipliers)

    def shrink(axis: int) -> None:
        left, values, right = shrinkages[axis].track(
            _unfold(estimate + multipliers[axis], axis), thresholds[axis]
        )
        copies[axis] = _fold_product(left * values, right.T, tensor.shape, axis)

    while True:
        list(each(shrink, range(tensor.ndim)))
        # The multipliers' sum stays 0 in the missing cells, so it drops out of their
        # update.
        before, estimate = estimate, np.where(missing, copies.mean(axis=0), estimate)
        copies -= estimate
        multipliers -= copies
        yield estimate
        disagreement, change = _rms(copies), _rms(estimate - before)
        if max(disagreement, change) < tol:
            return
        if max(disagreement, change) > _IMBALANCE * min(disagreement, change):
            factor = _RHO_FACTOR if change > disagreement else 1 / _RHO_FACTOR
            thresholds *= factor
            multipliers *= factor
