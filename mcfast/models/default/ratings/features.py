"""The inputs of the correction, for pairs of a user and an item.

They are the factors' prediction, how the user uses the scale, how the item is rated,
and how far off the factors are on the user's ratings of similar items (Koren, 2008):
those with the same raters, and those that are as popular or as well rated.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from mcfast._kernels import residuals, threads
from mcfast._parameters import Number, Positive
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import as_rows
from mcfast.models.bayesian.scorer import BayesianScorer
from mcfast.models.default.sources.base import has_grown
from mcfast.models.neighbours.scorer import moved_weights
from mcfast.models.neighbours.search import Neighbours, power
from mcfast.scoring.counts import as_pattern
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Update, Users

N_FEATURES = 19
# The numbers below were chosen on validation shares of four sets of film ratings.
_N_NEIGHBOURS = 150
# The neighbours' mean residual is taken at three powers of their similarity, and each
# is shrunk by this much weight on a residual of zero.
_PRIOR_WEIGHTS = np.array([[0.05], [0.01], [0.0001]], np.float32)
# A mean is shrunk as if it had so many more average ratings.
_PRIOR_RATINGS = 4
# A user's slopes are shrunk as if they had so many more ratings with no residual.
_PRIOR_SLOPE_RATINGS = 12
# In standard deviations. A value beyond this counts as if it lay here.
_FARTHEST = 4.0


@dataclass(frozen=True)
class Scale:
    mean: Number
    deviation: Positive

    def standardised(self, ratings: np.ndarray) -> np.ndarray:
        return self.differences(ratings, self.mean)

    def differences(
        self, ratings: np.ndarray, others: np.ndarray | float
    ) -> np.ndarray:
        differences = (ratings - np.asarray(others, np.float64)) / self.deviation
        return differences.clip(-_FARTHEST, _FARTHEST).astype(np.float32)


@dataclass(frozen=True, eq=False)
class RatedItems:
    """What the features need to know of the items."""

    scale: Scale
    # Rows of: the rarity, which is 1 / sqrt(1 + the number of ratings), the ratings'
    # shrunk mean, their deviation, and their mean residual.
    summaries: Annotated[np.ndarray, "4, items"]
    # Each item's nearest, with the squared cosine between their sets of raters.
    neighbours: SparseRows

    @cached_property
    def traits(self) -> np.ndarray:
        """The `_traits` of all items."""
        return _traits(self.summaries)

    def are_rated(self, items: np.ndarray) -> np.ndarray:
        """False for an unknown item, and for one that was only described."""
        rarities = self.summaries[0]
        is_known = (items >= 0) & (items < len(rarities))
        return is_known & (rarities.take(items, mode="clip") < 1)

    @classmethod
    def of(
        cls,
        model: BayesianScorer,
        entries: SparseRows,
        scale: Scale,
        n_jobs: int | None,
    ) -> Self:
        summaries = _item_summaries(model, entries, scale, n_jobs)
        return cls(scale, summaries, _neighbours(entries, n_jobs))

    def updated(
        self, model: BayesianScorer, update: Update, n_jobs: int | None
    ) -> Self:
        entries = update.after.by_user
        if has_grown(len(update.before), len(update.after)):
            return self.of(model, entries, self.scale, n_jobs)
        return replace(
            self,
            summaries=_item_summaries(model, entries, self.scale, n_jobs),
            neighbours=moved_weights(self.neighbours, update.sources["item"]),
        )


class PairFeatures:
    """The features for some users, of whom all that is needed is worked out once."""

    def __init__(
        self, model: BayesianScorer, items: RatedItems, users: Users, n_jobs: int | None
    ) -> None:
        self.items = items
        self.n_jobs = n_jobs
        self.histories = histories = _counted(users.histories)
        factors = LowRank(model.user_rows(users, n_jobs), model.items, model.offset)
        fitted = factors.score(histories.rows(), histories.indices, n_jobs)
        self.residuals = items.scale.differences(histories.values, fitted)
        self.user_summaries = _user_summaries(histories, self.residuals, items)
        lines = [_lines(histories, self.residuals, trait) for trait in items.traits]
        self.centres, self.slopes = np.stack(lines, axis=1)

    def of_pairs(
        self, rows: np.ndarray, items: np.ndarray, predictions: np.ndarray
    ) -> np.ndarray:
        """An array of (features, pairs). `rows` ascend, and point into the users."""
        is_rated = self.items.are_rated(items)
        items = np.where(is_rated, items, -1).astype(np.int32)
        item_summaries = self.items.summaries.take(items, axis=1)
        item_summaries[:, ~is_rated] = [[1], [0], [0], [0]]
        neighbours = self.items.neighbours
        sums, weights = residuals.neighbour_sums(
            self.histories.indptr,
            self.histories.indices,
            self.residuals,
            neighbours.indptr,
            neighbours.indices,
            neighbours.values,
            rows.astype(np.int32),
            items,
            threads(self.n_jobs, len(items) * _N_NEIGHBOURS),
        )
        standardised = self.items.scale.standardised(predictions)
        distances = _traits(item_summaries) - self.centres.take(rows, axis=1)
        return np.vstack(
            [
                standardised,
                standardised**2,  # since a scale's ends bend the predictions
                self.slopes.take(rows, axis=1) * distances,
                self.user_summaries.take(rows, axis=1),
                item_summaries,
                sums / (weights + _PRIOR_WEIGHTS),
            ]
        )


def _counted(entries: SparseRows) -> SparseRows:
    return entries if entries.weights is None else entries.select(entries.weights > 0)


def _neighbours(entries: SparseRows, n_jobs: int | None) -> SparseRows:
    pattern = as_pattern(entries.with_values(np.ones(len(entries), np.float32)))
    found = Neighbours.search(pattern, _N_NEIGHBOURS, 0, 0.5, n_jobs)
    inverse_counts = power(pattern.column_counts, -1.0)
    squared_cosines = found.products**2 * inverse_counts[found.items]
    squared_cosines *= inverse_counts[found.targets, None]
    rows = as_rows(found.items, squared_cosines, entries.n_columns)
    shape = (entries.n_columns, entries.n_columns)
    targets = found.targets[rows.rows()]
    return SparseRows.from_entries(targets, rows.indices, rows.values, shape)


def _item_summaries(
    model: BayesianScorer, entries: SparseRows, scale: Scale, n_jobs: int | None
) -> np.ndarray:
    entries = _counted(entries)
    values = scale.standardised(entries.values)
    fitted = model.score(entries.rows(), entries.indices, n_jobs)
    errors = scale.differences(entries.values, fitted)
    # As in the factors, a user who gives every item the same rating has no say.
    is_constant = model.users.is_constant
    votes = None if is_constant is None else (~is_constant).astype(np.float64)
    counts = entries.column_sums(None, votes)
    sums = entries.column_sums(values, votes)
    squares = entries.column_sums(values**2, votes)
    summaries = [
        1 / np.sqrt(1 + counts),
        sums / (counts + _PRIOR_RATINGS),
        _deviations(counts, sums, squares),
        entries.column_sums(errors, votes) / (counts + 1),
    ]
    return np.array(summaries, np.float32)


def _user_summaries(
    histories: SparseRows, errors: np.ndarray, items: RatedItems
) -> np.ndarray:
    """How each user uses the scale, and on what kind of items."""
    values = items.scale.standardised(histories.values)
    counts = histories.counts
    sums = histories.row_sums(values)
    rarities, item_means = items.summaries[:2].astype(np.float64)
    above_items = sums - histories.row_sums(None, item_means)
    extremes = np.zeros((2, histories.n_rows))
    starts = histories.indptr[:-1][counts > 0]
    extremes[0, counts > 0] = np.minimum.reduceat(values, starts)
    extremes[1, counts > 0] = np.maximum.reduceat(values, starts)
    summaries = [
        1 / np.sqrt(1 + counts),
        sums / np.maximum(counts, 1),
        _deviations(counts, sums, histories.row_sums(values**2)),
        *extremes,
        above_items / (counts + _PRIOR_RATINGS),
        histories.row_sums(errors) / (counts + 1),
        histories.row_sums(None, rarities) / np.maximum(counts, 1),
    ]
    return np.array(summaries, np.float32)


def _traits(item_summaries: np.ndarray) -> np.ndarray:
    """How popular and how well rated items are. Each row varies by about 1."""
    rarities, means = item_summaries[:2]
    return np.array([-1.5 * np.log(rarities), 2 * means])


def _lines(histories: SparseRows, errors: np.ndarray, trait: np.ndarray) -> np.ndarray:
    """For each user, the mean trait of their items, and their errors' slope on it."""
    trait = trait.astype(np.float64)
    counts = histories.counts
    centres = histories.row_sums(None, trait) / np.maximum(counts, 1)
    scatter = histories.row_sums(None, trait**2) - counts * centres**2
    products = histories.row_sums(errors, trait) - histories.row_sums(errors) * centres
    return np.array([centres, products / (scatter + _PRIOR_SLOPE_RATINGS)], np.float32)


def _deviations(
    counts: np.ndarray, sums: np.ndarray, squares: np.ndarray
) -> np.ndarray:
    """Standard deviations from sums of values and of their squares."""
    scatter = np.maximum(squares - sums**2 / np.maximum(counts, 1), 0)
    return np.sqrt(scatter / np.maximum(counts - 1, 1))
