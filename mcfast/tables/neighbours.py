"""A correction from similar rows, for the clusters and curves that a linear model
cannot follow.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import nnls

from mcfast._kernels.padding import padded
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply
from mcfast.linalg.svd import randomized_svd
from mcfast.scoring.catalogue import Catalogue
from mcfast.tables.design import Settings
from mcfast.tables.gaps import MissingMask

# For each table, the expected values in a pattern's gaps, from its values in the other
# cells.
Predictor = Callable[[Sequence[np.ndarray], MissingMask], np.ndarray]

_SIZES = (4, 16, 64)  # in rows
# How much a cell that was only predicted counts, in a distance and in a group's mean.
_FILLED_WEIGHT = 0.3
# Rows are grouped by their leading components, from among their nearest.
_COMPONENTS, _CANDIDATES = 24, 16
_PENALTY_CELLS = 10.0


def _catalogue(points: np.ndarray) -> Catalogue:
    """Minus a weighted squared distance to a point is a dot product with its entry, up
    to a constant.
    """
    terms = np.hstack([points, points**2], dtype=np.float32)
    return Catalogue(terms, np.zeros(len(points), np.float32), np.zeros_like(terms[:1]))


def _nearest(
    catalogue: Catalogue,
    points: np.ndarray,
    weights: np.ndarray,
    n: int,
    n_jobs: int | None,
) -> np.ndarray:
    return catalogue.search(
        padded(np.hstack([2 * weights * points, -weights]), np.float32),
        n,
        n_jobs=n_jobs,
    )[0]


def _groups(filled: np.ndarray, size: int, seed: int, n_jobs: int | None) -> np.ndarray:
    """Disjoint groups of rows that lie close together, one in each row of the result.
    The tightest are formed first.
    """
    svd = randomized_svd(
        filled.astype(np.float32), _COMPONENTS, power_steps=1, seed=seed
    )
    points, free, groups = svd.left * svd.values, np.arange(len(filled)), []
    while len(free) >= size:
        left = points[free]
        nearest = _nearest(
            _catalogue(left), left, np.ones_like(left), _CANDIDATES, n_jobs
        ).clip(0)
        radii = np.sum((left - left[nearest[:, size - 1]]) ** 2, axis=1)
        taken: set[int] = set()
        for candidates in free[nearest[np.argsort(radii, kind="stable")]].tolist():
            if (
                candidates[0] not in taken
                and len(group := [k for k in candidates if k not in taken]) >= size
            ):
                groups.append(group[:size])
                taken.update(groups[-1])
        if not taken:  # all of the rest have the same few neighbours
            break
        free = np.setdiff1d(free, list(taken), assume_unique=True)
    return np.array(groups)


class Neighbours:
    """Holds the rows of a table or, in a model that is kept, only the means of small
    groups of them.

    For neighbourhoods of each size there are two terms, which enter with weights
    learned on held-out cells. One draws a prediction to the neighbours' mean. The other
    adds the error that the linear model makes on that mean when it sees the same cells
    as it does of the row itself.
    """

    def __init__(
        self, table: np.ndarray, predict: Predictor, settings: Settings
    ) -> None:
        self.settings, self.n_jobs = settings, settings.n_jobs
        # Among single rows, the nearest is the row itself.
        self.skipped = int(settings.least_group == 1)
        self.set_rows(table, predict)
        self.sizes = sorted(
            {
                min(round(size / settings.least_group), len(self.means) - 1) or 1
                for size in _SIZES
            }
        )
        self.weights = np.zeros(2 * len(self.sizes))

    def set_rows(self, table: np.ndarray, predict: Predictor) -> None:
        pattern = MissingMask(table)
        self.means = pattern.gaps.put(table, predict([table], pattern)[0])
        if self.settings.least_group > 1:
            groups = _groups(
                self.means, self.settings.least_group, self.settings.seed, self.n_jobs
            )
            shares = np.where(pattern.missing, _FILLED_WEIGHT, 1.0)
            self.means = (self.means * shares)[groups].sum(axis=1) / shares[groups].sum(
                axis=1
            )
        self.catalogue = _catalogue(self.means)

    def learn(self, table: np.ndarray, truth: np.ndarray, predict: Predictor) -> float:
        """Fit the weights to the gaps that `truth` holds. Returns the share of their
        squared error that is removed.
        """
        pattern = MissingMask(table)
        (linear,), known = predict([table], pattern), pattern.gaps.take(truth)
        scored = ~np.isnan(known)
        terms = self._terms(
            table, pattern, linear, predict, np.ones(len(self.weights), bool)
        )[:, scored].T
        errors = (known - linear)[scored]
        penalty = np.sqrt(_PENALTY_CELLS * np.mean(errors**2)) * np.eye(
            len(self.weights)
        )
        self.weights, _ = nnls(
            np.vstack([terms, penalty]), np.append(errors, np.zeros(len(penalty)))
        )
        # Akaike's criterion: each weight in use would explain one cell's worth of error
        # by chance.
        gain = np.sum(errors**2) - np.sum((errors - terms @ self.weights) ** 2)
        return float(
            gain / (np.sum(errors**2) or 1.0)
            - 2 * np.count_nonzero(self.weights) / len(errors)
        )

    def correction(
        self,
        table: np.ndarray,
        pattern: MissingMask,
        linear: np.ndarray,
        predict: Predictor,
    ) -> np.ndarray:
        """What to add to the `linear` predictions of the gaps."""
        terms = self._terms(table, pattern, linear, predict, self.weights > 0)
        return sum(
            (weight * term for weight, term in zip(self.weights, terms, strict=True)),
            np.zeros(len(linear)),
        )

    def _terms(
        self,
        table: np.ndarray,
        pattern: MissingMask,
        linear: np.ndarray,
        predict: Predictor,
        wanted: np.ndarray,
    ) -> np.ndarray:
        """A row for each weight, and a column for each gap. Only the `wanted` rows need
        be worked out.
        """
        gaps, largest = pattern.gaps, self.sizes[np.flatnonzero(wanted)[-1] // 2]
        weights = np.where(pattern.missing, _FILLED_WEIGHT, 1.0)
        nearest = _nearest(
            self.catalogue,
            gaps.put(table, linear),
            weights,
            largest + self.skipped,
            self.n_jobs,
        )
        nearest = nearest[:, self.skipped :]
        terms, means = np.zeros((len(wanted), len(gaps))), {}
        for k, size in enumerate(self.sizes):
            if wanted[2 * k : 2 * k + 2].any():
                members = nearest[:, np.arange(size) % nearest.shape[1]].ravel().clip(0)
                starts = size * np.arange(len(table) + 1)
                averages = SparseRows(
                    starts, members, np.full(len(members), 1 / size), len(self.means)
                )
                means[k] = np.ascontiguousarray(
                    multiply(averages, self.means, self.n_jobs)
                )
                terms[2 * k + 1] = gaps.take(means[k])
                terms[2 * k] = terms[2 * k + 1] - linear
        if len(with_errors := np.flatnonzero(wanted[1::2])):
            terms[2 * with_errors + 1] -= predict(
                [means[k] for k in with_errors.tolist()], pattern
            )
        return terms
