"""What is learned from held-out cells: the weights of several predictions, and the true
size of their errors.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

_PRIOR_CELLS = 10.0  # flat from 1 to 30 on sixteen of R's data sets
# Errors have heavier tails than a Gaussian's, so no deviation suits every level. This
# one is amid the usual levels.
_LEVEL = 0.9
_CALIBRATION_CELLS = 30.0


def blend_weights(
    errors: np.ndarray, prior: np.ndarray | None = None, n_cells: float | None = None
) -> np.ndarray:
    """The weights, positive and adding up to 1, with the least squared error. `errors`
    has a row for each prediction.

    They are drawn towards `prior` (by default equal) as if by a few more cells, beside
    `n_cells` independent ones.
    """
    size = len(errors)
    prior = np.full(size, 1 / size) if prior is None else prior
    gram = errors @ errors.T
    if not (least := gram.diagonal().min()) > 0:
        return np.eye(size)[gram.diagonal().argmin()] if errors.size else prior
    pull = _PRIOR_CELLS / (n_cells or errors.shape[1])
    # Among weights that add up to 1 the penalty is a quadratic form too, and minimising
    # one there is NNLS.
    away = np.eye(size) - prior[:, None]
    form = gram / least + pull * away.T @ away + 1
    units = np.sqrt(form.diagonal())
    root = np.linalg.cholesky(form / np.outer(units, units) + 1e-12 * np.eye(size))
    weights = nnls(root.T, np.linalg.solve(root, 1 / units))[0] / units
    return weights / weights.sum()


def calibration(scores: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """For each group, the factor on deviations that makes intervals cover its errors.
    `scores` are error / deviation.

    A group with few cells takes after the others.
    """
    if not len(scores):
        return np.ones(n_groups)
    sizes = np.abs(scores) / ndtri((1 + _LEVEL) / 2)
    overall = max(float(np.quantile(sizes, _LEVEL, method="higher")), 1e-9)
    counts = np.bincount(groups, minlength=n_groups)
    places = (
        np.cumsum(counts)
        - counts
        + np.minimum(_LEVEL * (counts + 1), counts).astype(int)
        - 1
    )
    own = sizes[np.lexsort((sizes, groups))][places.clip(0)].clip(overall / 100)
    trust = counts**2 / (counts**2 + _CALIBRATION_CELLS**2)
    return overall * (own / overall) ** trust
