"""The layout in which kernels take factors: each row starts on a cache line and is
padded with zeros to end on one.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from mcfast._checks import check_memory

LINE_BYTES = 64


def aligned_rows(
    allocate: Callable[..., np.ndarray], n_rows: int, width: int, dtype: DTypeLike
) -> np.ndarray:
    """A matrix that starts on a cache line, in memory from `np.zeros` or `np.empty`."""
    n_bytes = n_rows * width * np.dtype(dtype).itemsize
    memory = allocate(n_bytes + LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % LINE_BYTES
    return memory[start : start + n_bytes].view(dtype).reshape(n_rows, width)


def padded_width(rank: int, dtype: DTypeLike) -> int:
    line = LINE_BYTES // np.dtype(dtype).itemsize
    return max(1, -(-int(rank) // line)) * line


def padded_zeros(n_rows: int, rank: int, dtype: DTypeLike) -> np.ndarray:
    width = padded_width(rank, dtype)
    check_memory(
        n_rows * width * np.dtype(dtype).itemsize,
        f"{n_rows:,} rows of factors of rank {rank:,}",
    )
    return aligned_rows(np.zeros, n_rows, width, dtype)


def padded(factors: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A copy of a matrix in that layout."""
    rows = padded_zeros(
        len(factors), factors.shape[1], factors.dtype if dtype is None else dtype
    )
    rows[:, : factors.shape[1]] = factors
    return rows


def bits(array: np.ndarray) -> np.ndarray:
    """The array as unsigned integers, for kernels that only move its elements."""
    return array.view(f"u{array.itemsize}")
