"""Rows in the layout from which kernels multiply them fastest. See panels.pyx."""

import numpy as np

from mcfast._kernels import panels, threads
from mcfast._kernels.padding import LINE_BYTES, padded_zeros


def packed(
    rows: np.ndarray, order: np.ndarray, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return (the panels of the rows in this order, the row in each column). Row 0
    fills up the last panel.
    """
    width = 2 * LINE_BYTES // rows.itemsize
    n_panels, depth = -(-len(order) // width), max(rows.shape[1], 1)
    filled = np.zeros(n_panels * width, np.int32)
    filled[: len(order)] = order
    out = padded_zeros(n_panels * depth, width, rows.dtype).reshape(
        n_panels, depth, width
    )
    panels.pack(rows, filled, out, threads(n_jobs, 4 * out.size))
    return out, filled
