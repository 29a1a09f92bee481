"""What the pipeline learns from side features."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from mcfast.data.features import Matrix
from mcfast.models.default.cold_start.lookalikes import Lookalikes
from mcfast.models.default.sources.base import Log
from mcfast.models.implicit.feature_space import Coordinates, learn_lift, lifted
from mcfast.models.implicit.inductive import FeatureMap
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.models.side_features import Described, Encodings


@dataclass
class UserMap(FeatureMap):
    """A ridge regression from a user's features to the pipeline's factors."""

    # Their number is not the rank of the model of ratings.
    weights: Annotated[np.ndarray, "curves+columns|directions, factors"]
    intercept: Annotated[np.ndarray, "factors"]

    @classmethod
    def learn(
        cls, features: Matrix, active: np.ndarray, model: ImplicitScorer, seed: int
    ) -> UserMap:
        """Fit it to the `active` users, who have a history."""
        lift = learn_lift(features, np.random.default_rng(seed))
        inputs = lifted(features[active], lift)
        targets = model.users.factors[active]
        space = Coordinates.learn(inputs, targets)
        to_factors = space.of(inputs, model.dtype).T @ targets
        return cls(lift, space.weights @ to_factors, space.intercept @ to_factors)


@dataclass(frozen=True, eq=False)
class SideFeatures:
    encodings_: Encodings
    lookalikes: Lookalikes | None  # with item features
    user_map: UserMap | None  # with user features

    @classmethod
    def learn(
        cls, features: dict[str, Described], log: Log, model: ImplicitScorer, seed: int
    ) -> Self:
        lookalikes = None
        if items := features.get("item"):
            lookalikes = Lookalikes.learn(
                items.matrix,
                items.encoding,
                log.gains.column_counts,
                model.items.factors,
                log.n_jobs,
            )
        user_map = None
        if users := features.get("user"):
            active = np.flatnonzero(log.gains.counts)
            user_map = UserMap.learn(users.matrix, active, model, seed)
        encodings = {side: described.encoding for side, described in features.items()}
        return cls(encodings, lookalikes, user_map)

    def without_users(self) -> Self:
        encodings = {side: it for side, it in self.encodings_.items() if side != "user"}
        return replace(self, encodings_=encodings, user_map=None)

    def suit(self, model: ImplicitScorer) -> bool:
        """Whether these agree with each other and with the pipeline's factors."""
        parts = {"item": self.lookalikes, "user": self.user_map}
        if {side for side, it in parts.items() if it} != self.encodings_.keys():
            return False
        if self.user_map and len(self.user_map.intercept) != model.rank_:
            return False
        return not self.lookalikes or self.lookalikes.is_consistent(
            self.encodings_["item"]
        )
