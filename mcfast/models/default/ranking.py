"""The last stage: from the ranker's logits to scores and lists.

A score is an item's softmax share among the user's shortlist. Any other item is scored
on the same scale, and no filter changes a score. Given a history, the other unseen
items are held below the 50 best of the shortlist. So a list is the top of all scores.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mcfast._kernels import distinct
from mcfast.linalg.sparse_products import as_rows, holds
from mcfast.models.default.candidates import LEAST_CANDIDATES
from mcfast.models.default.favourites import Favourites
from mcfast.models.default.features import FeatureExtractor, Features
from mcfast.models.default.feedback import ExplicitFeedback
from mcfast.models.default.ranker import Ranker
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.scorer import Filter, Lists, Scorer, Users, blocks

# An unfiltered list of up to so many items is the top of the shortlist.
_N_EXACT = 50
# For a longer or a filtered list, each source proposes its length and so many more.
MARGIN = 50
# Where a filter allows no more items than this, all of them are scored.
ALL_SCORED = 1000
# A candidate's features take about the memory of this many scores.
_SCORES_A_CANDIDATE = 8
# Times its position, this is taken from an item's logit, so that ties break one way.
_TIE_BREAK = 1e-13


@dataclass(frozen=True, eq=False)
class Ranking:
    """Scores and lists of the items, for users who have a history or factors."""

    extractor: FeatureExtractor
    rankers: list[Ranker]  # for each level of evidence
    shares: np.ndarray  # of each source in the order of the lists
    predictor: Scorer | None  # of ratings
    has_favourites: bool  # see favourites.py

    def log_liking(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray | float:
        """What the predicted ratings add to the logits, if there are any."""
        feedback = self.extractor.feedback
        if self.predictor is None or not isinstance(feedback, ExplicitFeedback):
            return 0.0
        return feedback.log_liking(self.predictor.score_chosen(users, items, n_jobs))

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        scores = np.empty(items.shape)
        for block in _blocks(users, items.shape[1]):
            scored = ScoredShortlist(self, users.take(block), n_jobs)
            scores[block] = scored.score(np.ascontiguousarray(items[block]))
        return scores

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        check_list_size(len(users), n)
        items = np.full((len(users), n), -1, np.int32)
        scores = np.zeros((len(users), n))
        n_allowed = users.n_items if skip.allowed is None else int(skip.allowed.sum())
        if not n_allowed:
            return items, scores
        # The usual list, of the unseen items, is the top of the shortlist.
        is_usual = (
            n <= _N_EXACT
            and skip.allowed is None
            and users.entries is not None
            and users.seen is skip.seen
            and not any(source.proposes_seen for source in self.extractor.sources)
        )
        n_more = n_allowed if n_allowed <= ALL_SCORED else 2 * (n + MARGIN)
        for block in _blocks(users, 0 if is_usual else int(n_more)):
            some = users.take(block)
            scored = ScoredShortlist(self, some, n_jobs)
            # An entry of weight 0 is seen, though the shortlist may hold it.
            if is_usual and len(scored.batch.gains) == len(some.histories):
                candidates = scored.shortlist.items
                found = scored.scores
            else:
                candidates = scored.more_candidates(n, skip.take(block))
                found = scored.score(candidates)
            # Every score is positive, so the empty places come last.
            order = np.argsort(-found * (candidates >= 0), axis=1)[:, :n]
            best = np.arange(len(order))[:, None], order
            items[block, : order.shape[1]] = candidates[best]
            scores[block, : order.shape[1]] = found[best]
        return items, scores

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """Share out the score by what each entry adds to the sources' own scores."""
        scored = ScoredShortlist(self, user, n_jobs)
        batch = scored.batch
        scales = scored.shortlist.features.scales[0]
        slices = self.extractor.slices(batch.evidence)
        terms = np.zeros(len(batch.gains))
        for source, share, own in zip(
            self.extractor.sources, self.shares, slices, strict=True
        ):
            if own.stop > own.start and scales[own.start] > 0:
                terms += share * source.contributions(batch, item) / scales[own.start]
        score = scored.score(np.array([[item]], np.int32)).item()
        result = np.zeros(len(user.histories))
        counted = np.isin(user.histories.indices, batch.gains.indices)
        result[counted] = terms * score / (np.abs(terms).sum() or 1)
        return result


def _blocks(users: Users, n_more: int) -> list[slice]:
    return blocks(len(users), _SCORES_A_CANDIDATE * (LEAST_CANDIDATES + n_more))


class ScoredShortlist:
    """Some users' shortlists with their `scores`, which fix the scale of all others."""

    def __init__(self, ranking: Ranking, users: Users, n_jobs: int | None) -> None:
        self.ranking = ranking
        self.batch = ranking.extractor.batch(users, n_jobs)
        self.shortlist = ranking.extractor.shortlist(self.batch)
        is_filled = self.shortlist.items >= 0
        logits = self._logits(self.shortlist.items, self.shortlist.features)
        lowest = logits.min(axis=1, keepdims=True)
        self.highest = np.where(is_filled, logits, lowest).max(axis=1, keepdims=True)
        weights = self._exponentials(logits) * is_filled
        self.total = np.maximum(weights.sum(axis=1, keepdims=True), 1)
        self.scores = weights / self.total

    def more_candidates(self, n: int, skip: Filter) -> np.ndarray:
        """The candidates for a list of `n` that the shortlist alone may not fill."""
        batch = self.batch
        n_items = batch.users.n_items
        allowed = np.ones(n_items, bool) if skip.allowed is None else skip.allowed
        if np.count_nonzero(allowed) <= ALL_SCORED:
            items = np.tile(np.flatnonzero(allowed).astype(np.int32), (len(batch), 1))
        else:
            proposals = [
                self.shortlist.items,
                self.ranking.extractor.candidates(batch, skip, n + MARGIN),
            ]
            if self.ranking.has_favourites and batch.evidence:
                proposals.append(Favourites(batch).candidates(n + MARGIN, skip))
            items = np.hstack(proposals)
            items[~allowed[items]] = -1
            distinct.drop_repeats(items, n_items)
        if skip.seen is not None:
            items[holds(skip.seen, skip.rows, items, batch.n_jobs)] = -1
        return items

    def score(self, items: np.ndarray) -> np.ndarray:
        """The scores of a row of any items for each user."""
        batch = self.batch
        scales = self.shortlist.features.scales
        features = self.ranking.extractor.features(batch, items, scales)
        scores = self._exponentials(self._logits(items, features)) / self.total
        if not batch.evidence:
            return scores
        listed = as_rows(self.shortlist.items, self.scores, batch.users.n_items)
        is_listed = holds(listed, batch.rows, items, batch.n_jobs)
        is_seen = holds(batch.owned, batch.rows, items, batch.n_jobs)
        places = self.scores.shape[1] - np.clip(listed.counts, 1, _N_EXACT)
        ceilings = np.take_along_axis(np.sort(self.scores, axis=1), places[:, None], 1)
        # A smooth minimum, (s^-4 + c^-4)^(-1/4), which keeps the order of the scores.
        capped = scores * ceilings / np.sqrt(np.hypot(scores**2, ceilings**2))
        scores = np.where(is_listed | is_seen, scores, capped)
        if self.ranking.has_favourites and is_seen.any():
            scores = np.where(is_seen, Favourites(batch).scores(items), scores)
        return scores

    def _logits(self, items: np.ndarray, features: Features) -> np.ndarray:
        batch = self.batch
        ranker = self.ranking.rankers[batch.evidence]
        logits = ranker.score(features.values, self.shortlist.context, batch.n_jobs)
        if batch.cold.size:
            popularity = self.ranking.extractor.statistics.popularity[items[batch.cold]]
            logits[batch.cold] = np.log(np.maximum(popularity, 0) + 0.01)
        liking = self.ranking.log_liking(batch.users, items, batch.n_jobs)
        return logits - _TIE_BREAK * items + features.penalties + liking

    def _exponentials(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(np.maximum(logits - self.highest, -80), 80))
