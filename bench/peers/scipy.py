"""SVT, APG and LMaFit, written plainly with SciPy. Each takes the same steps as
mcfast's version.
"""

import numpy as np
import scipy
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, svds

from bench.quality import dots
from bench.worker import Entries, Result, timed
from mcfast.data.synthetic import low_rank_sample

NAME = f"plain SciPy {scipy.__version__}"
SVDS_TOL = 1e-2  # svds squares it; these methods need no more


class Observed:
    def __init__(self, matrix: csr_array) -> None:
        self.matrix, self.values = matrix, matrix.data
        self.cells = Entries(*matrix.tocoo().coords, matrix.data)

    def errors(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.values - dots(
            self.cells, np.ascontiguousarray(left), np.ascontiguousarray(right)
        )

    def sparse(self, values: np.ndarray) -> csr_array:
        return csr_array(
            (values, self.matrix.indices, self.matrix.indptr), shape=self.matrix.shape
        )


def shrink(
    operator: csr_array | LinearOperator, threshold: float, count: int
) -> tuple[np.ndarray, np.ndarray]:
    left, values, right = svds(operator, count, tol=SVDS_TOL, random_state=0)
    kept = values > threshold
    return left[:, kept] * (values[kept] - threshold), right[kept].T


def plus_low_rank(
    sparse: csr_array, left: np.ndarray, right: np.ndarray
) -> LinearOperator:
    transposed = sparse.T

    def forward(block: np.ndarray) -> np.ndarray:
        return sparse @ block + left @ (right.T @ block)

    def backward(block: np.ndarray) -> np.ndarray:
        return transposed @ block + right @ (left.T @ block)

    return LinearOperator(sparse.shape, forward, backward, forward, float, backward)


def _svt(
    data: Observed, tau: float, step: float, tol: float
) -> tuple[np.ndarray, np.ndarray, int]:
    norm = svds(data.matrix, 1, return_singular_vectors=False)[0]
    dual, rank = np.ceil(tau / (step * norm)) * step * data.values, 0
    for count in range(1, 1000):
        wanted = rank + 1
        while (shrunk := shrink(data.sparse(dual), tau, wanted))[0].shape[1] == wanted:
            wanted += 5
        left, right = shrunk
        errors, rank = data.errors(left, right), left.shape[1]
        if np.linalg.norm(errors) < tol * np.linalg.norm(data.values):
            return left, right, count
        dual += step * errors
    raise RuntimeError("SVT did not converge")


def _apg(data: Observed, reg: float, tol: float) -> tuple[np.ndarray, np.ndarray, int]:
    def distance(
        new: tuple[np.ndarray, np.ndarray], left: np.ndarray, right: np.ndarray
    ) -> float:
        lefts, rights = np.hstack([new[0], -left]), np.hstack([new[1], right])
        return float(
            np.linalg.norm(np.linalg.qr(lefts, "r") @ np.linalg.qr(rights, "r").T)
        )

    def value(left: np.ndarray, errors: np.ndarray) -> float:
        return errors @ errors / 2 + stage * np.linalg.norm(left, axis=0).sum()

    now = before = (
        np.zeros((data.matrix.shape[0], 0)),
        np.zeros((data.matrix.shape[1], 0)),
        data.values,
    )
    stage, length, t_old, t = (
        0.7 * svds(data.matrix, 1, return_singular_vectors=False)[0],
        1.0,
        1.0,
        1.0,
    )
    wanted = 5
    for count in range(1, 1000):
        momentum = (t_old - 1) / t
        left, right = (
            np.hstack([(1 + momentum) * now[0], -momentum * before[0]]),
            np.hstack([now[1], before[1]]),
        )
        errors = now[2] + momentum * (now[2] - before[2])
        while True:
            new = shrink(
                plus_low_rank(data.sparse(length * errors), left, right),
                length * stage,
                wanted,
            )
            new_errors, moved = data.errors(*new), distance(new, left, right)
            curvature = np.sum((new_errors - errors) ** 2)
            if length <= 1 or length * curvature <= moved**2:
                break
            length = max(1.0, 0.6 * length)
        before, now, t_old, t = (
            now,
            (*new, new_errors),
            t,
            (1 + np.sqrt(1 + 4 * t * t)) / 2,
        )
        if value(now[0], now[2]) > value(before[0], before[2]):
            t_old = t = 1.0
        change = moved / length / (stage * np.sqrt(new[0].shape[1]))
        sizes = np.linalg.norm(new[0], axis=0)
        if len(sizes) < wanted:
            if stage == reg and change < tol:
                return *new, count
            wanted = len(sizes) + 1
        elif sizes.min() >= moved:
            # The rank grows only once that gains more than a step does.
            wanted += 5
        if 1.1 * length * curvature < moved**2 / 2:
            length *= 1.1
        if change < 0.25:
            stage = max(reg, 0.7 * stage)
    raise RuntimeError("APG did not converge")


def _lmafit(
    data: Observed, rank: int, tol: float
) -> tuple[np.ndarray, np.ndarray, int]:
    (m, n), norm = data.matrix.shape, np.linalg.norm(data.values)
    left, right = (
        np.zeros((m, rank)),
        np.random.default_rng(0).standard_normal((n, rank)),
    )
    errors, residual, weight, increment = data.values, norm, 1.0, 1.0
    for count in range(1, 1000):
        sparse = data.sparse(errors)
        new_left = np.linalg.qr(left @ (right.T @ right) + weight * (sparse @ right)).Q
        new_right = right @ (left.T @ new_left) + weight * (sparse.T @ new_left)
        new_errors = data.errors(new_left, new_right)
        ratio = np.linalg.norm(new_errors) / residual
        if ratio >= 1 and weight > 1:
            weight, increment = 1.0, 0.1 * max(weight - 1, increment)
            continue
        left, right, errors, residual = (
            new_left,
            new_right,
            new_errors,
            ratio * residual,
        )
        if residual < tol * norm:
            return left, right, count
        if ratio > 0.7:
            increment = max(increment, (weight - 1) / 4)
            weight += increment
    raise RuntimeError("LMaFit did not converge")


def recover(
    _: None,
    model: str,
    size: int,
    true_rank: int,
    oversampling: float,
    **parameters: float,
) -> Result:
    sample = low_rank_sample((size, size), true_rank, oversampling=oversampling)
    solve = {"svt": _svt, "apg": _apg, "lmafit": _lmafit}[model]
    (left, right, steps), seconds = timed(
        lambda: solve(Observed(sample.observed), **parameters)
    )
    return {
        "name": NAME,
        "seconds": seconds,
        "steps": steps,
        "error": sample.relative_error(left, right),
    }
