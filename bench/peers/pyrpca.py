# requires: pyrpca
"""Principal component pursuit by the inexact augmented Lagrangian method."""

from importlib.metadata import version

import numpy as np

from bench.worker import Result, timed


def pursuit(_: None, file: str) -> Result:
    """The file holds the matrix and its true low-rank part."""
    from pyrpca import rpca_pcp_ialm

    matrix, truth = np.load(file)
    weight = max(matrix.shape) ** -0.5
    (found, _), seconds = timed(lambda: rpca_pcp_ialm(matrix, weight, verbose=False))
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    return {"name": f"pyrpca {version('pyrpca')}", "seconds": seconds, "error": error}
