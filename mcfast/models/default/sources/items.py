"""The sources that weigh each item of a history for each candidate: two SLIM models."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from mcfast.linalg.sparse_products import as_rows, chosen_products
from mcfast.models.default.batch import Batch
from mcfast.models.default.sources.base import Log, Source
from mcfast.models.neighbours.scorer import NeighbourScorer, Recipe, moved_weights
from mcfast.models.neighbours.search import Regression
from mcfast.scoring.counts import as_pattern
from mcfast.scoring.scorer import Filter, Lists, Update
from mcfast.scoring.sharing import required

# These were chosen on validation shares of seven sets of clicks and three of ratings.
_SEARCH = Recipe(n_neighbours=200, user_damping=0.5, item_damping=0.5, longest_row=400)
_STRONG_PENALTY = Regression(30.0, 3.0, 0.0, n_passes=2)
_LIGHT_PENALTY = Regression(5.0, 0.3, 0.0, n_passes=3)
# So many of a user's best candidates lead on to their own neighbours.
_N_ONWARD = 30


@dataclass(eq=False)
class SparseWeights(Source):
    """The score of a SLIM model, which regresses each item on its nearest ones."""

    regression: ClassVar[Regression]
    model: NeighbourScorer

    @classmethod
    def learn(cls, log: Log) -> Self:
        return cls(cls.learn_together([cls], log)[0].model)

    @classmethod
    def learn_together(
        cls, kinds: list[type[SparseWeights]], log: Log
    ) -> list[SparseWeights]:
        """Fit several of these, which share their search for neighbours."""
        regressions = [kind.regression for kind in kinds]
        models = NeighbourScorer.learn_together(
            as_pattern(log.counts), _SEARCH, regressions, log.n_jobs
        )
        return [kind(model) for kind, model in zip(kinds, models, strict=True)]

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        weights = self.model.weights
        return chosen_products(batch.gains, weights, items, n_jobs=batch.n_jobs)

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        return self.model.weights_to(item, batch.gains.indices) * batch.gains.values

    def updated(self, update: Update, log: Log) -> Self:
        return replace(self, model=self.model.updated(update, log.n_jobs))

    def with_more(self, side: str, n: int) -> Self:
        if side == "user":
            return self
        model = self.model
        sources = np.pad(np.arange(model.weights.n_rows), (0, n), constant_values=-1)
        weights = moved_weights(model.weights, sources)
        popularity = np.pad(model.popularity, (0, n))
        return replace(
            self, model=replace(model, weights=weights, popularity=popularity)
        )

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        return replace(self, model=self.model.among(items, required(log).counts))


@dataclass(eq=False)
class Slim(SparseWeights, saved_as="slim-source"):
    """A lightly penalised SLIM, which tells direct neighbours from indirect ones."""

    name = "slim"
    prior_weights = (0.8,)
    regression = _LIGHT_PENALTY


@dataclass(eq=False)
class ItemNeighbours(SparseWeights, saved_as="neighbour-source"):
    """A strongly penalised SLIM, which is close to item-based nearest neighbours.

    Its features are its score, three summaries of that score's terms (see
    `chosen_products`), and the score that the best candidates give in their turn.
    """

    name = "neighbours"
    prior_weights = (1.0, 0.0, 0.3, 0.0, 0.0)
    signed_feature = 0
    n_candidates = 96
    regression = _STRONG_PENALTY

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        if skip is batch.unseen and n <= self.n_candidates:
            return self._best(batch)[0][:, :n]
        return self.model.best_for(batch.gains, n, skip, batch.n_jobs)[0]

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        weights = self.model.weights
        n_jobs = batch.n_jobs
        best, scores = self._best(batch)
        onward = as_rows(best[:, :_N_ONWARD], scores[:, :_N_ONWARD], weights.n_rows)
        first = chosen_products(
            batch.gains, weights, items, describe=True, n_jobs=n_jobs
        )
        second = chosen_products(onward, weights, items, n_jobs=n_jobs)
        return np.concatenate([first, second])

    def item_features(self, n_users: np.ndarray) -> list[np.ndarray]:
        """The sums of the item's weights from and to others, and the sums over all
        users of its score's terms and their squares, relative to its count.
        """
        weights = self.model.weights
        terms = weights.column_sums(weights.values, n_users)
        squares = weights.column_sums(weights.values**2, n_users)
        return [
            np.log(weights.column_sums(weights.values) + 0.01),
            np.log(weights.row_sums(weights.values) + 0.01),
            np.log((terms + 0.1) / n_users),
            np.log(squares / n_users + 1e-4) / 2,
        ]

    def _best(self, batch: Batch) -> Lists:
        if self not in batch.cache:
            batch.cache[self] = self.model.best_for(
                batch.gains, self.n_candidates, batch.unseen, batch.n_jobs
            )
        return batch.cache[self]
