"""Folding in a few rows should cost what their entries do, however large the other side is."""

from dataclasses import replace

import numpy as np

from mcfast.data.sparse import SparseRows


def touched_columns(entries: SparseRows) -> tuple[np.ndarray, SparseRows]:
    """Return the columns that hold an entry, and the entries renumbered to those. Column 0 always stays."""
    touched = np.union1d(entries.indices, 0)
    indices = np.searchsorted(touched, entries.indices).astype(np.int32)
    return touched, replace(entries, indices=indices, n_columns=len(touched))
