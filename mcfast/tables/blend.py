"""Stacking: the weights of several predictions, learned on held-out cells."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri

from mcfast.tables.estimates import Estimate


def stacking_weights(errors: np.ndarray, prior: np.ndarray, pull: float) -> np.ndarray:
    """The weights, not negative and adding up to 1, with the least squared error.

    `errors` has a row for each candidate. The weights w minimise

        |w' errors|^2 / (the best candidate's squared error) + pull |w - prior|^2.
    """
    size = len(errors)
    gram = errors @ errors.T
    least = gram.diagonal().min()
    if not least > 0:
        return np.eye(size)[gram.diagonal().argmin()] if errors.size else prior
    # Where the weights add up to 1, w - prior = (I - prior 1') w. So the objective is a
    # form w' F w, and a constant added to F does not move its minimum.
    away = np.eye(size) - prior[:, None]
    form = gram / least + pull * away.T @ away + 1
    # That minimum lies along the minimum of w' F w / 2 - sum(w) over w >= 0, which is a
    # non-negative least squares problem in the Cholesky factor of F.
    units = np.sqrt(form.diagonal())
    root = np.linalg.cholesky(form / np.outer(units, units) + 1e-12 * np.eye(size))
    weights = nnls(root.T, np.linalg.solve(root, 1 / units))[0] / units
    return weights / weights.sum()


def members(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each group that occurs, with the positions at which it does."""
    order = np.argsort(groups, kind="stable")
    labels, starts = np.unique(groups[order], return_index=True)
    return zip(labels.tolist(), np.split(order, starts[1:]), strict=False)


def grouped_weights(
    errors: np.ndarray,
    groups: np.ndarray,
    priors: np.ndarray,
    prior_cells: float,
    shares: np.ndarray,
    least_cells: float,
) -> np.ndarray:
    """Stacking weights for each group of cells, as a column for each group.

    They are drawn towards the group's column of `priors`, as if by `prior_cells` more
    cells. Cells that err together count only for their `shares`. A group with no more
    than `least_cells` keeps its prior.
    """
    weights = priors.copy()
    sizes = np.bincount(groups, shares, priors.shape[1])
    counted = np.flatnonzero(sizes[groups] > least_cells)
    for group, cells in members(groups[counted]):
        own = errors[:, counted[cells]]
        weights[:, group] = stacking_weights(
            own, priors[:, group], prior_cells / sizes[group]
        )
    return weights


def weighted_sum(weights: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The sum over the first axis, with the same rounding for one cell as for many."""
    total = weights[0] * terms[0]
    for weight, term in zip(weights[1:], terms[1:], strict=True):
        total += weight * term
    return total


def blended(weights: np.ndarray, candidates: Estimate) -> Estimate:
    """The candidates' weighted mean. Their errors are taken to move together."""
    deviations = weighted_sum(weights, np.sqrt(candidates.variances))
    return Estimate(weighted_sum(weights, candidates.means), deviations**2)


def error_removed(before: np.ndarray, after: np.ndarray) -> float:
    """The share of the squared error that is gone."""
    return float(1 - np.sum(after**2) / np.sum(before**2)) if before.any() else 0.0


def calibration(
    scores: np.ndarray,
    groups: np.ndarray,
    n_groups: int,
    shares: np.ndarray | None = None,
) -> np.ndarray:
    """For each group, the factor on deviations with which 90% intervals cover 90%.

    `scores` are held-out errors over their deviations. Errors have heavier tails than a
    Gaussian's, so no factor suits every level, and 90% lies amid the usual ones.
    `shares` are as in `grouped_weights`.
    """
    if not len(scores):
        return np.ones(n_groups)
    level = 0.9
    sizes = np.abs(scores) / ndtri((1 + level) / 2)
    overall = max(float(np.quantile(sizes, level, method="higher")), 1e-9)
    counts = np.bincount(groups, minlength=n_groups)
    ranks = np.minimum(level * (counts + 1), counts).astype(int)
    places = np.cumsum(counts) - counts + ranks - 1
    own = sizes[np.lexsort((sizes, groups))][places.clip(0)].clip(overall / 100)
    # It takes about 30 cells to place that quantile. With fewer, a group takes after
    # the others.
    evidence = np.bincount(groups, shares, n_groups) ** 2
    return overall * (own / overall) ** (evidence / (evidence + 30**2))
