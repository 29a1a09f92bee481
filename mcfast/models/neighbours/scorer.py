"""The fitted state of `ItemKNN` and `SLIM`, and how it is learned and updated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcfast._parameters import Amount
from mcfast.data.merging import combined
from mcfast.data.sparse import SparseRows, indptr_of
from mcfast.linalg.sparse_products import largest_products, picking
from mcfast.models.neighbours.search import Count, Neighbours, Regression, power
from mcfast.scoring.counts import as_pattern, user_shares
from mcfast.scoring.factors import take_rows
from mcfast.scoring.scorer import Update
from mcfast.scoring.sparse_item_item import SparseItemItem

# Up to this many pairs, an update learns all the weights again, in about a fifth of a
# second.
_AFFORDABLE_PAIRS = 200_000
# Beyond, an item waits until its number of users has grown by about this factor.
_GROWTH = 1.2
# Of a new item's neighbours, so many are learned again with it, so that it leads to
# them too.
_NEAREST_DUE = 20


@dataclass(frozen=True)
class Recipe:
    """How the weights follow from the pairs. See `ItemKNN` and `SLIM`."""

    n_neighbours: Count
    user_damping: Amount
    item_damping: Amount
    target_damping: Amount = 0.0  # where there is no regression
    regression: Regression | None = None
    # A popular item is the neighbour of very many; it keeps so many of its weights.
    longest_row: Count | None = None

    def search(
        self, pairs: SparseRows, n_jobs: int | None, targets: np.ndarray | None = None
    ) -> Neighbours:
        dampings = self.user_damping, self.item_damping
        return Neighbours.search(
            pairs,
            self.n_neighbours,
            *dampings,
            n_jobs,
            self.regression is not None,
            targets,
        )

    def weights(self, found: Neighbours, n_jobs: int | None) -> SparseRows:
        if self.regression is None:
            counts = found.by_item.counts
            weights = found.products * power(counts, -self.item_damping)[found.items]
            weights *= power(counts[found.targets], -self.target_damping)[:, None]
        else:
            weights = found.regress([self.regression], n_jobs)[0]
        return found.by_source(weights, n_jobs)

    def pruned(self, weights: SparseRows, n_jobs: int | None) -> SparseRows:
        if self.longest_row is None or not len(
            long := np.flatnonzero(weights.counts > self.longest_row)
        ):
            return weights
        floors = np.zeros(weights.n_rows, np.float32)
        floors[long] = largest_products(
            picking(long, weights.n_rows), weights, self.longest_row, n_jobs=n_jobs
        )[1][:, -1]
        return weights.select(weights.values >= floors.repeat(weights.counts))


@dataclass(eq=False)
class NeighbourScorer(SparseItemItem, saved_as="neighbours"):
    recipe: Recipe

    @classmethod
    def learn(cls, pairs: SparseRows, recipe: Recipe, n_jobs: int | None) -> Self:
        weights = recipe.weights(recipe.search(pairs, n_jobs), n_jobs)
        return cls(recipe.pruned(weights, n_jobs), user_shares(pairs), recipe)

    @classmethod
    def learn_together(
        cls,
        pairs: SparseRows,
        recipe: Recipe,
        regressions: Sequence[Regression],
        n_jobs: int | None,
    ) -> list[Self]:
        """A scorer for the recipe with each of these regressions, which share most of
        the work.
        """
        recipes = [replace(recipe, regression=regression) for regression in regressions]
        found = recipes[0].search(pairs, n_jobs)
        matrices = (
            recipe.pruned(found.by_source(each, n_jobs), n_jobs)
            for each in found.regress(regressions, n_jobs)
        )
        return [
            cls(weights, user_shares(pairs), own)
            for weights, own in zip(matrices, recipes, strict=True)
        ]

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        """The items that are new or have gained many users get new neighbours. The
        others keep theirs.
        """
        pairs, sources, recipe = (
            as_pattern(update.after.by_user),
            update.sources["item"],
            self.recipe,
        )
        if len(pairs) <= _AFFORDABLE_PAIRS:
            return self.learn(pairs, recipe, n_jobs)
        before = take_rows(as_pattern(update.before.by_user).column_counts, sources)
        marks_before, marks = (
            np.log(0.5 + counts) // np.log(_GROWTH)
            for counts in (before, pairs.column_counts)
        )
        is_due, weights = marks != marks_before, moved_weights(self.weights, sources)
        if (is_new := is_due & (before == 0)).any():
            nearest = (
                replace(recipe, n_neighbours=_NEAREST_DUE)
                .search(pairs, n_jobs, np.flatnonzero(is_new))
                .items
            )
            is_due[nearest[nearest >= 0]] = True
        if is_due.any():
            fresh = recipe.weights(
                recipe.search(pairs, n_jobs, np.flatnonzero(is_due)), n_jobs
            )
            weights = recipe.pruned(
                combined(weights.select(~is_due[weights.indices]), fresh), n_jobs
            )
        return replace(self, weights=weights, popularity=user_shares(pairs))


def moved_weights(weights: SparseRows, sources: np.ndarray) -> SparseRows:
    """The matrix with new items, whose source is -1, among the old. Those keep their
    order.
    """
    if len(sources) == weights.n_rows:
        return weights
    columns = np.flatnonzero(sources >= 0).astype(np.int32)[weights.indices]
    return SparseRows(
        indptr_of(take_rows(weights.counts, sources)),
        columns,
        weights.values,
        len(sources),
    )
