"""The sources that build on the factors of implicit ALS."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mcfast._kernels import shortlist, threads
from mcfast.data.entries import with_entries
from mcfast.data.sparse import SparseRows
from mcfast.models.default.batch import FADES, Batch
from mcfast.models.default.sources.base import Log, Source
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.scoring.chosen import chosen_dots
from mcfast.scoring.scorer import Filter, Update, Users


def as_biases(skip: Filter) -> np.ndarray | None:
    """Item biases that keep a search of factors to the allowed items."""
    return None if skip.allowed is None else np.where(skip.allowed, 0, -np.inf)


@dataclass(eq=False)
class ALSSource(Source):
    """A source that holds a fit of `ImplicitALS`."""

    model: ImplicitScorer

    def updated(self, update: Update, log: Log) -> Self:
        return replace(self, model=self.model.updated(update, log.n_jobs))

    def with_more(self, side: str, n: int) -> Self:
        unknown = self.model.side(side).take(np.full(n, -1))
        return replace(self, model=self.model.with_rows(side, unknown))

    def without_ratings(self) -> Self:
        return replace(self, model=self.model.without_ratings())

    def without_users(self) -> Self:
        return replace(self, model=self.model.without_users())

    def restricted(self, items: np.ndarray, log: Log | None) -> Self:
        return replace(self, model=self.model.restricted(items, None))


@dataclass(eq=False)
class MatrixFactorization(ALSSource, saved_as="factor-source"):
    """Implicit ALS. Every pipeline has it, as its first source.

    The features are its score, the score for the item's unit vector, and the sum of the
    item's cosines with the history.
    """

    name = "factors"
    prior_weights = (1.5, 0.5, 0.5)
    prior_weights_without_history = (3.0, 0.5)
    signed_feature = 2
    n_candidates = 16

    def candidates(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        return self.model.catalogue.search(
            batch.user_factors, n, skip.seen, skip.rows, as_biases(skip), batch.n_jobs
        )[0]

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        embeddings = batch.embeddings
        if self not in batch.cache:
            queries = [batch.user_factors]
            if batch.evidence:
                queries.append(embeddings.summed_directions(batch.gains, batch.n_jobs))
            batch.cache[self] = np.array(queries)
        dots = embeddings.dots(batch.cache[self], items, batch.n_jobs)
        for_unit_vectors = dots * embeddings.inverse_lengths[items]
        return np.concatenate([dots[:1], for_unit_vectors], dtype=np.float32)

    def item_features(self, n_users: np.ndarray) -> list[np.ndarray]:
        """The length of the item's factors, and its scores' sum over its true count."""
        rows = self.model.items.rows
        # An unknown user's factors are the mean of all users'.
        mean_scores = np.einsum("ij,j->i", rows, self.model.users.unknown)
        sums = mean_scores * self.model.n_active[0]
        return [
            np.log(np.linalg.norm(rows, axis=1) + 0.01),
            np.log(np.maximum(sums, 0.05) / n_users),
        ]

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        counts = batch.feedback.counts(batch.feedback.occurred(batch.users.histories))
        return self.model.contributions(Users.new(counts), item, batch.n_jobs)


@dataclass(eq=False)
class Picks(ALSSource, saved_as="picks-source"):
    """Implicit ALS of all that was rated, liked or not: what a user would pick."""

    name = "picks"
    prior_weights = (0.3,)

    @staticmethod
    def as_ones(entries: SparseRows) -> SparseRows:
        return entries.with_values(np.ones(len(entries), np.float32))

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        if self not in batch.cache:
            users = _without_dislikes(batch) if batch.users.are_new else batch.users
            batch.cache[self] = self.model.user_vectors(users, batch.n_jobs)[0][None]
        rows = self.model.items.rows
        scores = chosen_dots(batch.cache[self], rows, items, batch.n_jobs)
        return scores.astype(np.float32, copy=False)

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        return self.model.contributions(_without_dislikes(batch), item, batch.n_jobs)

    def updated(self, update: Update, log: Log) -> Self:
        of_picks = Update(
            with_entries(update.before, self.as_ones(update.before.by_user)),
            with_entries(update.after, self.as_ones(update.after.by_user)),
            self.as_ones(update.added),
            update.sources,
        )
        return super().updated(of_picks, log)


def _without_dislikes(batch: Batch) -> Users:
    """In a short history, a poorly rated pick would draw the list towards its kind."""
    gains = batch.gains
    return Users.new(gains.with_values((gains.values >= 0).astype(np.float32)))


@dataclass(eq=False)
class Closeness(Source, saved_as="closeness-source"):
    """The factors at a finer and at a coarser scale than their score's.

    Two features sum powers of the item's cosines with single items of the history. The
    third is the score by the leading factors alone.
    """

    name = "closeness"
    prior_weights = (0.1, 0.1, 0.1)

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        embeddings = batch.embeddings
        rows = embeddings.rows
        features = np.empty((3, *items.shape), rows.dtype)
        work = 2 * items.size * rows.shape[1] if len(items) > 16 else 0
        shortlist.closeness(
            batch.user_factors * embeddings.leading_weights,
            rows,
            embeddings.inverse_lengths,
            batch.gains.indptr,
            batch.gains.indices,
            batch.gains.values.astype(rows.dtype, copy=False),
            items,
            features,
            threads(batch.n_jobs, work),
        )
        return features.astype(np.float32, copy=False)

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        cosines = batch.embeddings.cosines(batch.gains.indices, item)
        return np.maximum(cosines, 0) ** 2 * batch.gains.values


@dataclass(eq=False)
class RecentItems(Source, saved_as="recent-source"):
    """The sum of an item's cosines with the user's latest items, at each fade."""

    name = "recent items"
    prior_weights = (0.3,) * len(FADES)
    uses_time = True

    def features(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        embeddings = batch.embeddings
        if self not in batch.cache:
            batch.cache[self] = np.array(
                [embeddings.summed_directions(it, batch.n_jobs) for it in batch.faded]
            )
        dots = embeddings.dots(batch.cache[self], items, batch.n_jobs)
        return (dots * embeddings.inverse_lengths[items]).astype(np.float32)

    def contributions(self, batch: Batch, item: int) -> np.ndarray:
        cosines = batch.embeddings.cosines(batch.gains.indices, item)
        return cosines * batch.gains.values * (batch.visits_ago == 0)
