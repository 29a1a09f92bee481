"""Dense products and sums on the kernels' threads, since BLAS has only one during a
fit.

The values within a block's row must be adjacent. Padded rows are quickest.
"""

from typing import NamedTuple

import numpy as np

from mcfast._kernels import dense, threads
from mcfast._kernels.padding import padded, padded_width, padded_zeros

# The rows alone fix the blocks whose sums are added up, so that threads do not change
# the rounding.
_BLOCK_ROWS, _MAX_BLOCKS = 2000, 32
_BLOCK_VALUES = 1 << 12


def cross(
    left: np.ndarray,
    right: np.ndarray,
    shape: tuple[int, int],
    n_jobs: int | None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The top left corner of left' diag(weights) right, in float64."""
    n_blocks, symmetric = (
        min(1 + len(left) // _BLOCK_ROWS, _MAX_BLOCKS),
        left is right and shape[0] == shape[1],
    )
    height = padded_width(left.shape[1], left.dtype)
    parts = padded_zeros(n_blocks * height, right.shape[1], left.dtype).reshape(
        n_blocks, height, -1
    )
    n_threads = threads(n_jobs, right.size * shape[0] / 16)
    dense.cross(left, shape[0], right, shape[1], weights, symmetric, parts, n_threads)
    product = parts[:, : shape[0], : shape[1]].sum(axis=0, dtype=np.float64)
    return np.triu(product) + np.triu(product, 1).T if symmetric else product


def gram(
    rows: np.ndarray, rank: int, n_jobs: int | None, weights: np.ndarray | None = None
) -> np.ndarray:
    return cross(rows, rows, (rank, rank), n_jobs, weights)


def transform(
    rows: np.ndarray,
    small: np.ndarray,
    n_jobs: int | None,
    out: np.ndarray | None = None,
) -> None:
    """Write rows @ small into the padded rows `out`, or over `rows` themselves."""
    out = rows if out is None else out
    dense.transform(
        rows, padded(small, rows.dtype), out, threads(n_jobs, out.size * len(small) / 8)
    )


class Combination(NamedTuple):
    values: np.ndarray
    squares: float  # values . values
    overlap: float  # values . x


def combine(
    a: float,
    x: np.ndarray,
    b: float,
    y: np.ndarray,
    n_jobs: int | None,
    out: np.ndarray | None = None,
) -> Combination:
    """a x + b y, for contiguous arrays of one shape and precision. `out` may be x
    or y.
    """
    out, dots = (
        np.empty_like(x) if out is None else out,
        np.empty((-(-x.size // _BLOCK_VALUES), 2)),
    )
    dense.combine(
        a, x.ravel(), b, y.ravel(), out.ravel(), dots, threads(n_jobs, 2 * x.size)
    )
    return Combination(out, *dots.sum(axis=0).tolist())
