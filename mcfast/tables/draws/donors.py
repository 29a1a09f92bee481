"""Finding the observed rows that are most like a gap's, and choosing one of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.tree import DecisionTreeRegressor

from mcfast.tables.rows.trees import grow_tree
from mcfast.tables.settings import Settings


def grow_strata(
    features: np.ndarray,
    residuals: np.ndarray,
    settings: Settings,
    rng: np.random.Generator,
) -> Any:
    """A tree whose leaves differ in the mean or the size of a regression's residuals.

    Donors come from a gap's own leaf, so draws follow what the regression missed. The
    tree is None if no split is clearly better than chance.
    """
    rows = rng.permutation(len(features))[:4000]
    scores = residuals[rows] / (residuals[rows].std(axis=0) + 1e-12)
    targets = scores
    if scores.shape[1] == 1:
        # Sizes count half as much as means, in the squared error.
        sizes = np.abs(scores).clip(max=4)
        targets = np.hstack([scores, 0.7 * sizes / (sizes.std() + 1e-12)])
    # The criterion averages over the targets and the rows.
    gain = (settings.split_gain + targets.shape[1]) / targets.size
    random = np.random.RandomState(rng.integers(2**32))
    tree = grow_tree(
        features[rows],
        targets,
        random,
        DecisionTreeRegressor,
        min_samples_leaf=settings.leaf_rows,
        min_impurity_decrease=gain,
    )
    return tree if tree.node_count > 1 else None


def nearest_donors(
    donors: np.ndarray,
    wanted: np.ndarray,
    strata: tuple[np.ndarray, np.ndarray] | None,
    size: int,
    reach: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """For each `wanted` prediction, `size` of the `donors` whose predictions are
    nearest.

    Predictions have a row each. `strata` has the leaf of each donor and of each wanted
    row. With one-dimensional predictions, the donors are spread over at least the share
    `reach` of their leaf.
    """
    # A little noise lets ties fall at random.
    spread = donors.std() + 1e-12
    donors = donors + 1e-7 * spread * rng.random(donors.shape)
    wanted = wanted + 1e-7 * spread * rng.random(wanted.shape)
    if donors.shape[1] > 1:
        if strata is not None:
            donors = np.column_stack([donors, 100 * spread * strata[0]])
            wanted = np.column_stack([wanted, 100 * spread * strata[1]])
        return KDTree(donors, balanced_tree=False).query(
            wanted, [*range(1, min(size, len(donors)) + 1)]
        )[1]
    keys = donors[:, 0]
    queries = wanted[:, 0]
    first = np.zeros(1, int)
    last = first + len(keys)
    if strata is not None:
        lowest = keys.min()
        width = 1.01 * np.ptp(keys)
        keys = keys + width * strata[0]
        queries = queries.clip(lowest, lowest + width / 1.01) + width * strata[1]
        counts = np.bincount(strata[0], minlength=strata[1].max(initial=0) + 1)
        ends = np.cumsum(counts)
        # A leaf that has lost its donors borrows from all.
        found = counts[strata[1]] > 0
        first = np.where(found, (ends - counts)[strata[1]], 0)
        last = np.where(found, ends[strata[1]], len(keys))
    order = np.argsort(keys)
    span = np.minimum(np.maximum(size, reach * (last - first)), last - first)
    starts = (np.searchsorted(keys[order], queries) - span / 2).clip(first, last - span)
    offsets = (np.arange(size) + rng.random((len(queries), 1))) / size
    return order[
        np.minimum(
            (starts[:, None] + span[:, None] * offsets).astype(int), last[:, None] - 1
        )
    ]


def choose_donors(
    candidates: np.ndarray, weights: np.ndarray, quantiles: np.ndarray
) -> np.ndarray:
    """One of each row's candidates, by these quantiles of their weights."""
    totals = np.cumsum(weights[candidates], axis=1)
    places = np.count_nonzero(
        totals[:, :-1] < (quantiles * totals[:, -1])[:, None], axis=1
    )
    return candidates[np.arange(len(candidates)), places]
