"""The pipeline's scores and lists, with those who are known by their side features.

A user with no history goes by the factors that their features predict. An item with no
users is scored from its lookalikes, and one with very few gets the higher of that
score, reduced, and its own. All other scores stay as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mcfast._kernels import distinct
from mcfast.data.merging import moved
from mcfast.data.repeats import find_repeats, merge_repeats
from mcfast.models.default.cold_start.side_features import SideFeatures
from mcfast.models.default.cold_start.young_items import YoungItems
from mcfast.models.default.ranking import ALL_SCORED, Ranking
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.scorer import Filter, Lists, Users, blocks, largest


class ColdStartRanking:
    """It has the methods of `Ranking`."""

    def __init__(self, ranking: Ranking, side_features: SideFeatures) -> None:
        self.ranking = ranking
        self.describes_users = side_features.user_map is not None
        lookalikes = side_features.lookalikes
        has_young = lookalikes is not None and lookalikes.borrowed_shares.any()
        self.young = (
            YoungItems(ranking, lookalikes) if lookalikes and has_young else None
        )

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        scores = np.empty(items.shape)
        for rows, group in self._groups(users):
            for block in blocks(len(rows), 4 * items.shape[1] + 1):
                some = rows[block]
                scores[some] = self._scores(group.take(block), items[some], n_jobs)
        return scores

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        check_list_size(len(users), n)
        items = np.empty((len(users), n), np.int32)
        scores = np.empty((len(users), n))
        for rows, group in self._groups(users):
            items[rows], scores[rows] = self._lists(group, n, skip.take(rows), n_jobs)
        return items, scores

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """Those of the ranking or of the lookalikes, whichever gave the score."""
        if self.young is None or self.young.places[item] < 0:
            return self.ranking.contributions(user, item, n_jobs)
        asked = np.array([[item]], np.int32)
        batch = self.ranking.extractor.batch(user, n_jobs)
        score = self._scores(user, asked, n_jobs).item()
        if self.young.score(batch, asked).item() < score:
            return self.ranking.contributions(user, item, n_jobs)
        terms = np.zeros(len(user.histories))
        counted = np.isin(user.histories.indices, batch.gains.indices)
        terms[counted] = self.young.contributions(batch, item)
        return terms * score / (np.abs(terms).sum() or 1)

    def _groups(self, users: Users) -> Iterator[tuple[np.ndarray, Users]]:
        """The users as the ranking should see them, with their rows among all."""
        is_described = np.zeros(len(users), bool)
        if users.are_new:
            users = self._with_stand_ins(users)
        elif users.entries is not None and self.describes_users:
            is_described = (users.positions >= 0) & (
                users.entries.counts[users.rows] == 0
            )
        described = np.flatnonzero(is_described)
        if len(described):
            # These go by their factors, as do users whose ratings were not kept.
            yield described, replace(users.take(described), entries=None)
        others = np.flatnonzero(~is_described)
        if len(others):
            yield others, users.take(others) if len(described) else users

    def _with_stand_ins(self, users: Users) -> Users:
        """In a history, replace each item with no users by its closest lookalike."""
        entries = users.entries
        if self.young is None or entries is None:
            return users
        lookalikes = self.young.lookalikes
        if lookalikes.n_users[entries.indices].all():
            return users
        places = np.arange(entries.n_rows), lookalikes.stand_ins, entries.shape
        entries = moved(entries, *places)
        how = "sum" if self.ranking.predictor is None else "mean"
        entries = merge_repeats(entries, find_repeats(entries), how)
        events = None if users.events is None else moved(users.events, *places)
        return replace(users, entries=entries, events=events, of_target=None)

    def _scores(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        if self.young is None:
            return self.ranking.score_chosen(users, items, n_jobs)
        scores = self.young.score(self.ranking.extractor.batch(users, n_jobs), items)
        has_users = self.young.lookalikes.n_users[items] > 0
        if not has_users.any():
            return scores
        own = self.ranking.score_chosen(users, items, n_jobs)
        return np.maximum(scores, own * has_users)

    def _lists(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        young = self.young
        if young is None:
            return self.ranking.top_n(users, n, skip, n_jobs)
        has_users = young.lookalikes.n_users > 0
        items, scores = self._lists_among(has_users, users, n, skip, n_jobs)
        allowed = young.items
        if skip.allowed is not None:
            allowed = allowed[skip.allowed[allowed]]
        if not len(allowed):
            return items, scores
        for block in blocks(len(users), 8 * (n + ALL_SCORED)):
            batch = self.ranking.extractor.batch(users.take(block), n_jobs)
            candidates = young.candidates(batch, allowed, n, skip.take(block))
            found = np.where(candidates >= 0, young.score(batch, candidates), -np.inf)
            best, found = largest(
                found, min(n, found.shape[1]), Filter(None, batch.rows)
            )
            best = np.where(best >= 0, np.take_along_axis(candidates, best, 1), -1)
            items[block], scores[block] = _merged(
                (items[block], scores[block]), (best, found), users.n_items
            )
        return items, np.where(items >= 0, scores, 0)

    def _lists_among(
        self,
        allowed: np.ndarray,
        users: Users,
        n: int,
        skip: Filter,
        n_jobs: int | None,
    ) -> Lists:
        """The ranking's lists of these items.

        A filter slows it, so only the users whose lists hold another item get one.
        """
        if skip.allowed is not None:
            stricter = skip._replace(allowed=skip.allowed & allowed)
            return self.ranking.top_n(users, n, stricter, n_jobs)
        items, scores = self.ranking.top_n(users, n, skip, n_jobs)
        again = np.flatnonzero(((items >= 0) & ~allowed[items]).any(axis=1))
        if len(again):
            stricter = skip.take(again)._replace(allowed=allowed)
            items[again], scores[again] = self.ranking.top_n(
                users.take(again), n, stricter, n_jobs
            )
        return items, scores


def _merged(first: Lists, second: Lists, n_items: int) -> Lists:
    """The best of two lists, at the first's length. An item keeps its higher score."""
    items = np.hstack([first[0], second[0]])
    scores = np.hstack([first[1], second[1]])
    order = np.argsort(-scores, axis=1, kind="stable")
    items = np.take_along_axis(items, order, 1)
    scores = np.take_along_axis(scores, order, 1)
    distinct.drop_repeats(items, n_items)
    order = np.argsort(items < 0, axis=1, kind="stable")[:, : first[0].shape[1]]
    return np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1)
