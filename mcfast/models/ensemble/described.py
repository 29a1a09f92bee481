"""A `Blend` with features, which serve those about whom the pairs say too little.

A user with no history gets the factors that a ridge regression predicts. An item with
no users is scored from its `Lookalikes`, and one with very few gets the higher of that
score, reduced, and the blend's. All other scores are the blend's own.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from mcfast._kernels import distinct
from mcfast.data.features import Matrix
from mcfast.data.merging import moved
from mcfast.data.repeats import find_repeats, merge_repeats
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply
from mcfast.linalg.sparse_products import chosen_products, holds, largest_products
from mcfast.models.ensemble.blend import Blend, gains_of, trust_in
from mcfast.models.ensemble.lookalikes import Lookalikes
from mcfast.models.implicit.feature_space import Coordinates, learn_lift, lifted
from mcfast.models.implicit.inductive import FeatureMap
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.models.side_features import Described, Encodings
from mcfast.scoring.catalogue import Catalogue, check_list_size
from mcfast.scoring.chosen import chosen_dots
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users, blocks, largest

# An item that a user has with chance p gets the share _SHARE p / (the user's items +
# _MORE_ITEMS) of their next picks. Chosen on validation shares in which a tenth of the
# items were new. A blend that uses time gives much of its shares to repeats, so the
# number is lower there: chosen on a shop's September and October.
_SHARE, _TIMED_SHARE, _MORE_ITEMS = 2.5, 1.0, 10
# Of the positive part of that chance, which keeps the order of those below zero.
_SMOOTHING = 0.01
# Among more young items, each of two searches proposes a list's length and the margin.
_ALL_SCORED, _MARGIN = 1000, 50


@dataclass
class UserMap(FeatureMap):
    """To the blend's own factors, whose number is not the rank of the model
    of ratings.
    """

    weights: Annotated[np.ndarray, "curves+columns|directions, factors"]
    intercept: Annotated[np.ndarray, "factors"]


@dataclass(eq=False)
class DescribedBlend(Scorer, saved_as="described-blend"):
    blend: Blend
    encodings_: Encodings
    lookalikes: Lookalikes | None = None  # with item features
    user_map: UserMap | None = None  # with user features

    @classmethod
    def learn(
        cls,
        blend: Blend,
        train: SparseRows,
        features: dict[str, Described],
        seed: int,
        n_jobs: int | None,
    ) -> Self:
        scorer = cls(
            blend, {side: described.encoding for side, described in features.items()}
        )
        gains, base = gains_of(train, blend.taste), blend.factors.base
        if items := features.get("item"):
            scorer.lookalikes = Lookalikes.learn(
                items.matrix,
                items.encoding,
                gains.column_counts,
                base.items.factors,
                n_jobs,
            )
        if users := features.get("user"):
            lift, active = (
                learn_lift(users.matrix, np.random.default_rng(seed)),
                np.flatnonzero(gains.counts),
            )
            inputs, targets = (
                lifted(users.matrix[active], lift),
                base.users.factors[active],
            )
            space = Coordinates.learn(inputs, targets)
            to_rows = space.of(inputs, base.dtype).T @ targets
            scorer.user_map = UserMap(
                lift, space.weights @ to_rows, space.intercept @ to_rows
            )
            new = np.flatnonzero(gains.counts == 0)
            scorer = scorer._with_user_factors(new, users.matrix[new])
        return scorer

    @property
    def attribute_sources(self) -> tuple[Scorer, ...]:
        return self, self._factors, *self.blend.attribute_sources

    @property
    def values(self) -> Scorer | None:
        return self.blend.values

    @property
    def weights_(self) -> dict[str, float]:
        return self.blend.weights_

    @property
    def half_life_(self) -> float | None:
        return self.blend.half_life_

    @property
    def uses_time(self) -> bool:
        return self.blend.uses_time

    @cached_property
    def _young(self) -> np.ndarray:
        return (
            np.empty(0, np.intp)
            if self.lookalikes is None
            else np.flatnonzero(self.lookalikes.novelty)
        )

    @cached_property
    def _borrowed(self) -> LowRank:
        """A row for each young item: the weighted sum of its lookalikes' factors."""
        assert self.lookalikes is not None
        base = self.blend.factors.base
        weights = self.lookalikes.weights.take_rows(self._young)
        rows = multiply(
            weights.with_values(weights.values.astype(base.dtype)), base.items.rows, 1
        )
        return LowRank(base.users, Factors.of(rows[:, : base.rank_]))

    @cached_property
    def _places(self) -> np.ndarray:
        """Each item's row of `_borrowed`, or -1. The last stands for item -1."""
        places = np.full(len(self.blend.factors.base.items) + 1, -1, np.int32)
        places[self._young] = np.arange(len(self._young))
        return places

    @cached_property
    def _factors(self) -> ImplicitScorer:
        """The blend's, with borrowed ones for the items that have no users."""
        base = self.blend.factors.base
        if self.lookalikes is None or not len(
            new := np.flatnonzero(self.lookalikes.n_users == 0)
        ):
            return base
        items = base.items.take(np.arange(len(base.items)))
        items.rows[new] = self._borrowed.items.rows[self._places[new]]
        return replace(base, items=items)

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        everything = np.broadcast_to(
            np.arange(users.n_items, dtype=np.int32), (len(users), users.n_items)
        )
        return self.score_chosen(users, everything, n_jobs)

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        scores = np.empty(items.shape)
        for rows, some in self._groups(users):
            for block in blocks(len(rows), 4 * items.shape[1] + 1):
                scores[rows[block]] = self._scores(
                    some.take(block), items[rows[block]], n_jobs
                )
        return scores

    def _scores(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        if self.lookalikes is None or not len(self._young):
            return self.blend.score_chosen(users, items, n_jobs)
        scores, has_users = (
            self._from_features(users, items, n_jobs),
            self.lookalikes.n_users[items] > 0,
        )
        return (
            np.maximum(
                scores, self.blend.score_chosen(users, items, n_jobs) * has_users
            )
            if has_users.any()
            else scores
        )

    def _from_features(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """The chance of having an item is the mean of two guesses: by the factors, and
        by having its lookalikes.
        """
        assert self.lookalikes is not None
        blend, batch, lengths = (
            self.blend,
            self.blend.batch(users, n_jobs),
            np.zeros(len(users)),
        )
        rows = blend.factors.base.user_rows(batch.users, n_jobs).rows
        chances = chosen_dots(
            rows[None], self._borrowed.items.rows, self._places[items], n_jobs
        )[0].astype(np.float64)
        if batch.gains is not None:
            had = chosen_products(
                batch.gains, self.lookalikes.lent, items, n_jobs=n_jobs
            )[0]
            chances, lengths = (chances + had) / 2, batch.gains.counts
        shares = (_TIMED_SHARE if blend.uses_time else _SHARE) / (
            np.where(lengths > 0, lengths, blend.factors.base.mean_lengths[0])
            + _MORE_ITEMS
        )
        scores = (
            (chances + np.hypot(chances, _SMOOTHING))
            / 2
            * shares[:, None]
            * self.lookalikes.novelty[items]
        )
        if blend.taste is None or blend.values is None:
            return scores
        return scores * np.exp(
            blend.taste.log_liking(blend.values.score_chosen(users, items, n_jobs))
        )

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        check_list_size(len(users), n)
        items, scores = np.empty((len(users), n), np.int32), np.empty((len(users), n))
        for rows, some in self._groups(users):
            lists = self._blend_lists(some, n, skip.take(rows), n_jobs)
            items[rows], scores[rows] = self._with_young(
                lists, some, skip.take(rows), n_jobs
            )
        return items, scores

    def _blend_lists(
        self, users: Users, n: int, skip: Filter, n_jobs: int | None
    ) -> Lists:
        """Of items that have users. A filter slows the blend, so it gets one only where
        it lists any other.
        """
        if self.lookalikes is None:
            return self.blend.top_n(users, n, skip, n_jobs)
        has_users = self.lookalikes.n_users > 0
        if skip.allowed is not None:
            return self.blend.top_n(
                users, n, skip._replace(allowed=skip.allowed & has_users), n_jobs
            )
        items, scores = self.blend.top_n(users, n, skip, n_jobs)
        if len(again := np.flatnonzero(((items >= 0) & ~has_users[items]).any(axis=1))):
            stricter = skip.take(again)._replace(allowed=has_users)
            items[again], scores[again] = self.blend.top_n(
                users.take(again), n, stricter, n_jobs
            )
        return items, scores

    def _with_young(
        self, lists: Lists, users: Users, skip: Filter, n_jobs: int | None
    ) -> Lists:
        """The lists with the young items merged in, in place."""
        (items, scores), n = lists, lists[0].shape[1]
        young = (
            self._young
            if skip.allowed is None
            else self._young[skip.allowed[self._young]]
        )
        for block in blocks(len(users), 8 * (n + _ALL_SCORED)) if len(young) else ():
            some = users.take(block)
            candidates = self._candidates(some, young, n, skip.take(block), n_jobs)
            found = np.where(
                candidates >= 0, self._from_features(some, candidates, n_jobs), -np.inf
            )
            best, found = largest(
                found, min(n, found.shape[1]), Filter(None, skip.rows)
            )
            both = np.hstack(
                [
                    items[block],
                    np.where(best >= 0, np.take_along_axis(candidates, best, 1), -1),
                ]
            )
            found = np.hstack([scores[block], found])
            order = np.argsort(-found, axis=1, kind="stable")
            both, found = (
                np.take_along_axis(both, order, 1),
                np.take_along_axis(found, order, 1),
            )
            # Which leaves each item's higher score.
            distinct.drop_repeats(both, users.n_items)
            order = np.argsort(both < 0, axis=1, kind="stable")[:, :n]
            items[block], scores[block] = (
                np.take_along_axis(both, order, 1),
                np.take_along_axis(found, order, 1),
            )
        return items, np.where(items >= 0, scores, 0)

    def _candidates(
        self, users: Users, young: np.ndarray, n: int, skip: Filter, n_jobs: int | None
    ) -> np.ndarray:
        assert self.lookalikes is not None
        if len(young) <= max(_ALL_SCORED, 2 * (n + _MARGIN)):
            items = np.tile(young.astype(np.int32), (len(users), 1))
        else:
            batch, scales = (
                self.blend.batch(users, n_jobs),
                np.bincount(young, self.lookalikes.novelty[young], users.n_items),
            )
            rows, biases = (
                self.blend.factors.base.user_rows(batch.users, n_jobs).rows,
                np.where(scales > 0, 0, -np.inf),
            )
            seen = (
                None
                if skip.seen is None
                else skip.seen.take_rows(skip.rows).take_columns(self._young)
            )
            each = np.arange(len(users), dtype=np.int32)
            best, _ = self._catalogue.search(
                rows, n + _MARGIN, seen, each, biases[self._young], n_jobs
            )
            items = np.where(best >= 0, self._young[best], -1).astype(np.int32)
            if batch.gains is not None:
                options: dict[str, Any] = {
                    "scales": scales,
                    "seen": skip.seen,
                    "seen_rows": skip.rows,
                    "n_jobs": n_jobs,
                }
                items = np.hstack(
                    [
                        items,
                        largest_products(
                            batch.gains, self.lookalikes.lent, n + _MARGIN, **options
                        )[0],
                    ]
                )
                distinct.drop_repeats(items, users.n_items)
        if skip.seen is not None:
            items[holds(skip.seen, skip.rows, items, n_jobs)] = -1
        return items

    @cached_property
    def _catalogue(self) -> Catalogue:
        assert self.lookalikes is not None
        factors = (
            self._borrowed.items.factors * self.lookalikes.novelty[self._young, None]
        )
        return LowRank(
            self._borrowed.users, Factors.of(factors, dtype=self._borrowed.dtype)
        ).catalogue

    def _groups(self, users: Users) -> Iterator[tuple[np.ndarray, Users]]:
        """The users as the blend should see them, with their places among all."""
        entries, is_described = users.entries, np.zeros(len(users), bool)
        if entries is not None and users.are_new and self.lookalikes is not None:
            # The blend can make nothing of a new item.
            if not self.lookalikes.n_users[entries.indices].all():
                places = (
                    np.arange(entries.n_rows),
                    self.lookalikes.stand_ins,
                    entries.shape,
                )
                entries, how = (
                    moved(entries, *places),
                    "sum" if self.blend.taste is None else "mean",
                )
                events = None if users.events is None else moved(users.events, *places)
                users = replace(
                    users,
                    entries=merge_repeats(entries, find_repeats(entries), how)[0],
                    events=events,
                )
        elif entries is not None and self.user_map is not None:
            is_described = (users.positions >= 0) & (entries.counts[users.rows] == 0)
        if len(
            rows := np.flatnonzero(is_described)
        ):  # these go by their factors, like users whose counts were not kept
            yield rows, replace(users.take(rows), entries=None)
        if len(rows := np.flatnonzero(~is_described)):
            yield rows, users if len(rows) == len(users) else users.take(rows)

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        asked = np.array([[item]], np.int32)
        score = self._scores(user, asked, n_jobs).item()
        if (
            self.lookalikes is None
            or self._places[item] < 0
            or self._from_features(user, asked, n_jobs).item() < score
        ):
            return self.blend.contributions(user, item, n_jobs)
        taste, items = self.blend.taste, user.histories.indices
        gains, weights = (
            gains_of(user.histories, taste),
            self.lookalikes.weights.take_rows(asked[0]).to_scipy(),
        )
        counts, terms = (
            user if taste is None else Users.new(taste.counts(gains)),
            np.zeros(len(items)),
        )
        terms[np.isin(items, counts.histories.indices)] = self._factors.contributions(
            counts, item, n_jobs
        )
        terms[np.isin(items, gains.indices)] += (
            gains.values * weights.toarray()[0, gains.indices]
        )
        return terms * score / (np.abs(terms).sum() or 1)

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        return (
            self._item_embedding
            if side == "item" and len(self._young)
            else self.blend.embedding(side, train)
        )

    @cached_property
    def _item_embedding(self) -> CosineIndex | None:
        """A young item's direction turns from its lookalikes' to its own."""
        if (
            self.lookalikes is None
            or (own := self.blend.embedding("item", None)) is None
        ):
            return None
        weights, counts, novelty = (
            self.lookalikes.weights,
            self.lookalikes.n_users,
            self.lookalikes.novelty,
        )
        vectors, young = own.directions.copy(), self._young
        borrowed = CosineIndex(weights.take_rows(young).to_scipy() @ vectors)
        vectors[young] += (np.sqrt(novelty[young]) * borrowed.has_direction)[
            :, None
        ] * (borrowed.directions - vectors[young])
        return CosineIndex.of(
            vectors, trust_in(counts + novelty * (weights.to_scipy() @ counts))
        )

    def updated(self, update: Update, n_jobs: int | None) -> Self | None:
        if (blend := self.blend.updated(update, n_jobs)) is None:
            return None
        n_users = gains_of(update.after.by_user, self.blend.taste).column_counts
        return replace(
            self,
            blend=blend,
            lookalikes=self.lookalikes
            and self.lookalikes.moved(update.sources["item"], n_users),
        )

    def with_described(self, side: str, features: Matrix) -> Self:
        n, larger = (
            len(self.blend.factors.base.users),
            replace(self, blend=self.blend.with_described(side, features)),
        )
        if side == "user":
            return larger._with_user_factors(n + np.arange(features.shape[0]), features)
        assert self.lookalikes is not None
        return replace(larger, lookalikes=self.lookalikes.with_more(features))

    def redescribed(
        self,
        side: str,
        positions: np.ndarray,
        features: Matrix,
        train: SparseRows,
        n_jobs: int | None,
    ) -> Self:
        scorer = replace(
            self, blend=self.blend.redescribed(side, positions, features, train, n_jobs)
        )
        if side == "user":
            unrated = np.flatnonzero(train.counts[positions] == 0)
            return scorer._with_user_factors(positions[unrated], features[unrated])
        assert self.lookalikes is not None
        return replace(
            scorer, lookalikes=self.lookalikes.described(positions, features, n_jobs)
        )

    def _with_user_factors(self, positions: np.ndarray, features: Matrix) -> Self:
        assert self.user_map is not None
        part = self.blend.factors
        users = part.base.users.take(np.arange(len(part.base.users)))
        users.factors[positions] = self.user_map.rows(features)
        members = [
            replace(part, base=replace(part.base, users=users)),
            *self.blend.members[1:],
        ]
        return replace(self, blend=replace(self.blend, members=members))

    def without_ratings(self) -> Self:
        return replace(self, blend=self.blend.without_ratings())

    def without_users(self) -> Self:
        encodings = {
            side: encoding
            for side, encoding in self.encodings_.items()
            if side != "user"
        }
        return replace(
            self, blend=self.blend.without_users(), encodings_=encodings, user_map=None
        )

    def is_finite(self) -> bool:
        return self.blend.is_finite()

    def is_consistent(self) -> bool:
        described = {
            side
            for side, it in (("item", self.lookalikes), ("user", self.user_map))
            if it is not None
        }
        if described != self.encodings_.keys():
            return False
        if (
            self.user_map is not None
            and len(self.user_map.intercept) != self.blend.factors.base.rank_
        ):
            return False
        return self.lookalikes is None or self.lookalikes.is_consistent(
            self.encodings_["item"]
        )
