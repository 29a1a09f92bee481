"""`Pipeline`: the fitted state of the default recommender, as a scorer."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from mcfast._parameters import Flag, Positive
from mcfast.data.entries import with_entries
from mcfast.data.features import Matrix
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.default import similarity
from mcfast.models.default.cold_start.lookalikes import Lookalikes
from mcfast.models.default.cold_start.ranking import ColdStartRanking
from mcfast.models.default.cold_start.side_features import SideFeatures
from mcfast.models.default.features import FeatureExtractor
from mcfast.models.default.feedback import ExplicitFeedback, Feedback
from mcfast.models.default.ranker import Ranker
from mcfast.models.default.ranking import Ranking
from mcfast.models.default.ratings.predictor import RatingPredictor
from mcfast.models.default.sources.base import Log, Source
from mcfast.models.default.sources.factors import MatrixFactorization
from mcfast.models.default.sources.transitions import Transitions
from mcfast.models.default.sources.trend import Trend
from mcfast.models.default.statistics import ItemStatistics
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users


@dataclass(eq=False)
class Pipeline(Scorer, saved_as="pipeline"):
    """Its scores order the lists. On ratings, its `predictor` gives the values."""

    feedback: Feedback
    sources: list[Source]
    statistics: ItemStatistics
    rankers: list[Ranker]  # for each of the extractor's levels of evidence
    shares: Annotated[np.ndarray, "*"]  # of each source in the order of the lists
    half_life_: Positive | None = None  # of an item's popularity
    has_favourites: Flag = False  # see favourites.py
    predictor: RatingPredictor | None = None
    side_features: SideFeatures | None = None

    @cached_property
    def extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self.sources, self.statistics, self.feedback)

    @cached_property
    def _ranking(self) -> Ranking | ColdStartRanking:
        # The correction of a rating is too small to matter to the order.
        ratings = self.predictor and self.predictor.model
        ranking = Ranking(
            self.extractor, self.rankers, self.shares, ratings, self.has_favourites
        )
        if self.side_features is None:
            return ranking
        return ColdStartRanking(ranking, self.side_features)

    @property
    def factors(self) -> ImplicitScorer:
        return self.extractor.embeddings.model

    @property
    def lookalikes(self) -> Lookalikes | None:
        return self.side_features.lookalikes if self.side_features else None

    @property
    def weights_(self) -> dict[str, float]:
        # A migrated file may have two sources of one kind.
        weights = dict.fromkeys((source.name for source in self.sources), 0.0)
        for source, share in zip(self.sources, self.shares.tolist(), strict=True):
            weights[source.name] += share
        return weights

    @property
    def uses_time(self) -> bool:
        return any(source.uses_time for source in self.sources)

    @property
    def attribute_sources(self) -> tuple[Any, ...]:
        if self.predictor is not None:
            return self, self.predictor.model
        if not isinstance(self._ranking, ColdStartRanking):
            return self, self.factors
        young = self._ranking.young
        return (
            self,
            self.side_features,
            young.completed_model if young else self.factors,
        )

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        return self.score_chosen(users, users.all_items(), n_jobs)

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        return self._ranking.score_chosen(users, items, n_jobs)

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        return self._ranking.top_n(users, n, skip, n_jobs)

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        return self._ranking.contributions(user, item, n_jobs)

    @cached_property
    def _embeddings(self) -> dict[str, CosineIndex | None]:
        return {}

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        if side not in self._embeddings:
            of_ratings = (
                self.predictor.embedding(side, train) if self.predictor else None
            )
            vectors = similarity.directions(self.factors.side(side).factors, of_ratings)
            self._embeddings[side] = (
                CosineIndex.of(vectors)
                if side == "user"
                else similarity.item_index(
                    vectors, self.statistics.n_users, self.lookalikes
                )
            )
        return self._embeddings[side]

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        """Update each source as its own model would. The rankers stay."""
        log = self._log(update.after, n_jobs)
        of_counts = Update(
            with_entries(update.before, self.feedback.counts(update.before.by_user)),
            with_entries(update.after, log.counts),
            self.feedback.counts(update.added),
            update.sources,
        )
        sources = [source.updated(of_counts, log) for source in self.sources]
        statistics = ItemStatistics.of(log, sources, self.statistics.n_pairs)
        predictor = self.predictor and self.predictor.updated(update, n_jobs)
        lookalikes = self.lookalikes and self.lookalikes.moved(
            update.sources["item"], statistics.n_users
        )
        new = replace(self, sources=sources, statistics=statistics, predictor=predictor)
        return new._with_lookalikes(lookalikes)

    def with_described(self, side: str, features: Matrix) -> Self:
        n_more = features.shape[0]
        larger = replace(
            self,
            sources=[source.with_more(side, n_more) for source in self.sources],
            predictor=self.predictor and self.predictor.with_described(side, features),
        )
        if side == "user":
            positions = len(self.factors.users) + np.arange(n_more)
            return larger.with_predicted_factors(positions, features)
        assert self.lookalikes is not None
        larger = replace(larger, statistics=self.statistics.with_more(n_more))
        return larger._with_lookalikes(self.lookalikes.with_more(features))

    def redescribed(
        self,
        side: str,
        positions: np.ndarray,
        features: Matrix,
        train: SparseRows,
        n_jobs: int | None,
    ) -> Self:
        predictor = self.predictor and self.predictor.redescribed(
            side, positions, features, train, n_jobs
        )
        new = replace(self, predictor=predictor)
        if side == "user":
            unrated = np.flatnonzero(train.counts[positions] == 0)
            return new.with_predicted_factors(positions[unrated], features[unrated])
        assert self.lookalikes is not None
        return new._with_lookalikes(
            self.lookalikes.described(positions, features, n_jobs)
        )

    def with_predicted_factors(self, users: np.ndarray, features: Matrix) -> Self:
        """A copy in which these users have the factors that their features predict."""
        assert self.side_features and self.side_features.user_map
        rows = self.factors.users.take(np.arange(len(self.factors.users)))
        rows.factors[users] = self.side_features.user_map.rows(features)
        factors = MatrixFactorization(replace(self.factors, users=rows))
        return replace(self, sources=[factors, *self.sources[1:]])

    def without_ratings(self) -> Self:
        return replace(
            self,
            sources=[source.without_ratings() for source in self.sources],
            predictor=self.predictor and self.predictor.without_ratings(),
        )

    def without_users(self) -> Self:
        return replace(
            self,
            sources=[source.without_users() for source in self.sources],
            predictor=self.predictor and self.predictor.without_users(),
            side_features=self.side_features and self.side_features.without_users(),
        )

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        log = None if train is None else self._log(train, -1)
        new = replace(
            self,
            sources=[source.restricted(items, log) for source in self.sources],
            statistics=self.statistics.restricted(items),
            predictor=self.predictor and self.predictor.restricted(items, train),
        )
        return new._with_lookalikes(
            self.lookalikes and self.lookalikes.restricted(items)
        )

    def is_finite(self) -> bool:
        layers = [np.isfinite(ranker.layers).all() for ranker in self.rankers]
        return self.factors.is_finite() and all(layers)

    def is_consistent(self) -> bool:
        if not self.sources or not isinstance(self.sources[0], MatrixFactorization):
            return False
        priors = [self.extractor.prior_ranker(level) for level in self.extractor.levels]
        n_items = len(self.statistics.n_users)
        has_trend = any(isinstance(source, Trend) for source in self.sources)
        return (
            len(self.shares) == len(self.sources)
            and len(self.rankers) == len(priors)
            and all(map(Ranker.has_layout_of, self.rankers, priors))
            and self.statistics.features.dtype == np.float32
            and isinstance(self.feedback, ExplicitFeedback) == bool(self.predictor)
            and (self.half_life_ is not None or not has_trend)
            and (self.side_features is None or self.side_features.suit(self.factors))
            and all(
                source.has_items(n_items)
                for source in self.sources
                if isinstance(source, Transitions)
            )
        )

    def _log(self, ratings: Ratings, n_jobs: int | None) -> Log:
        return Log(
            ratings.by_user, ratings.events, self.feedback, self.half_life_, n_jobs
        )

    def _with_lookalikes(self, lookalikes: Lookalikes | None) -> Self:
        if self.side_features is None:
            return self
        side_features = replace(self.side_features, lookalikes=lookalikes)
        return replace(self, side_features=side_features)
