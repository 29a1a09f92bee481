"""The rankers' training examples: candidates, with the hidden items as hits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcfast._kernels import distinct
from mcfast.data.events import pair_numbers
from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import bounded_scales, known_times
from mcfast.linalg.sparse_products import chosen_products, holds, picking
from mcfast.models.default.batch import Batch
from mcfast.models.default.features import FeatureExtractor
from mcfast.models.default.ranker import Examples
from mcfast.models.default.settings import Settings
from mcfast.scoring.scorer import Filter, Users

# Features are computed for so many users at a time, which bounds their memory.
_USERS_A_BLOCK = 2000


class Query(NamedTuple):
    """Some users as the pipeline would meet them, and what they went on to have."""

    batch: Batch
    hits: SparseRows
    # Items that the users have, though the batch does not show them. They are neither
    # hits nor misses.
    ignored: SparseRows | None = None


class ExampleMaker:
    def __init__(
        self,
        extractor: FeatureExtractor,
        users: Users,
        hits: SparseRows,
        settings: Settings,
        seed: int,
        n_jobs: int | None,
    ) -> None:
        """`hits` has a row for each of the users."""
        self.extractor = extractor
        self.settings = settings
        self.rng = np.random.default_rng(seed)
        self.n_jobs = n_jobs
        usable = np.flatnonzero((hits.counts > 0) & (users.histories.counts > 0))
        self.users = users.take(usable)
        hits = hits.take_rows(usable)
        scales = bounded_scales(hits.row_sums(hits.values)).astype(np.float32)
        self.hits = hits.with_values(hits.values * scales.repeat(hits.counts))

    def with_histories(self) -> Examples:
        """Examples of all the users, and of some again as newcomers."""
        rows = np.arange(len(self.users))
        short = self._users_to_shorten()
        queries = (
            make(part)
            for make, chosen in ((self._whole, rows), (self._shortened, short))
            for part in _parts(chosen)
        )
        return self._examples(queries, len(rows) + len(short))

    def without_histories(self) -> Examples:
        """Examples of some users, who are known by their factors alone."""
        step = 1 + len(self.users) // self.settings.users_without_history
        rows = np.arange(0, len(self.users), step)
        return self._examples(map(self._by_factors, _parts(rows)), len(rows))

    def _whole(self, rows: np.ndarray) -> Query:
        batch = self.extractor.batch(self.users.take(rows), self.n_jobs)
        return Query(batch, self.hits.take_rows(rows))

    def _by_factors(self, rows: np.ndarray) -> Query:
        users = self.users.take(rows)
        batch = self.extractor.batch(replace(users, entries=None), self.n_jobs)
        ignored = self.extractor.feedback.of_target(users.histories)
        return Query(batch, self.hits.take_rows(rows), ignored)

    def _users_to_shorten(self) -> np.ndarray:
        """As many users with long histories as the short ones lack in number."""
        is_long = self.users.histories.counts > self.settings.short_history
        n_wanted = int(self.settings.short_share * len(is_long)) - np.sum(~is_long)
        return np.sort(
            self.rng.permutation(np.flatnonzero(is_long))[: max(n_wanted, 0)]
        )

    def _shortened(self, rows: np.ndarray) -> Query:
        """These users as newcomers, with only a few items: their latest, or any."""
        whole = self._whole(rows)
        histories = whole.batch.users.histories
        uses_time = any(source.uses_time for source in self.extractor.sources)
        ages = -known_times(histories) if uses_time else np.zeros(len(histories))
        order = np.lexsort((self.rng.random(len(histories)), ages, histories.rows()))
        places = np.empty(len(histories), np.int64)
        places[order] = np.arange(len(order)) - histories.indptr[histories.rows()]
        # One item is the commonest case, and the hardest.
        longest = self.settings.short_history
        lengths = ((longest + 1) ** self.rng.random(len(rows))).astype(int)
        is_kept = places < lengths.repeat(histories.counts)
        kept = histories.select(is_kept)
        events = None
        if histories.types is not None:
            events = whole.batch.events.select(
                is_kept[pair_numbers(whole.batch.events)]
            )
        batch = replace(whole.batch, users=Users.new(kept, events), cache={})
        ignored = histories.select(~is_kept)
        return Query(batch, whole.hits, self.extractor.feedback.of_target(ignored))

    def _examples(self, queries: Iterator[Query], n_users: int) -> Examples:
        """The queries' examples, joined. The features are written in place."""
        features = np.empty(0, np.float32)
        others = []
        start = 0
        for query in queries:
            part = self._of_query(query)
            if not start:
                n_features, _, width = part.features.shape
                features = np.empty((n_features, n_users, width), np.float32)
            features[:, start : start + len(part)] = part.features
            others.append((part.context, part.offsets, part.targets))
            start += len(part)
        return Examples(features, *map(np.concatenate, zip(*others, strict=True)))

    def _of_query(self, query: Query) -> Examples:
        """Each user's shortlist, then a few of their hits, and then random items."""
        settings = self.settings
        batch, hits, ignored = query
        n_items = batch.users.n_items
        shortlist = self.extractor.shortlist(batch)
        # Without a history the shortlist holds mostly seen items, so others are found.
        n_ready = shortlist.items.shape[1] if batch.evidence else 0
        listed = shortlist.items
        if not batch.evidence:
            listed = self.extractor.candidates(batch, Filter(ignored, batch.rows), 100)
        random = self.rng.integers(n_items, size=(len(batch), settings.n_random))
        items = np.hstack([listed, self._some_of(hits), random], dtype=np.int32)
        missed = slice(listed.shape[1], -settings.n_random)
        sampled = slice(-settings.n_random, None)
        distinct.drop_repeats(items, n_items)
        rest = self.extractor.features(
            batch, items[:, n_ready:].copy(), shortlist.features.scales
        )
        ready = shortlist.features.values[:, :, :n_ready]
        features = np.concatenate([ready, rest.values], axis=2)

        each_user = picking(batch.rows, len(batch))
        targets = chosen_products(each_user, hits, items, n_jobs=self.n_jobs)[0]
        is_void = items < 0
        is_void[:, sampled] |= targets[:, sampled] > 0
        if batch.evidence:
            is_void[:, sampled] |= holds(batch.owned, batch.rows, items)[:, sampled]
        if ignored is not None:
            is_void |= holds(ignored, batch.rows, items, self.n_jobs)
        # Beyond the shortlist, hits and other items are thinned alike. That leaves
        # their odds as they are.
        thinning = settings.weight_of_rest * np.minimum(
            1, settings.n_missed / hits.counts
        )
        offsets = np.zeros_like(targets)
        offsets[:, missed] = np.log(settings.weight_of_rest)
        offsets[:, sampled] = np.log(thinning * n_items / settings.n_random)[:, None]
        offsets[is_void] = -np.inf
        targets[:, missed] *= settings.weight_of_rest
        targets[is_void] = 0
        return Examples(features, shortlist.context, offsets, targets)

    def _some_of(self, hits: SparseRows) -> np.ndarray:
        """A few evenly spaced hits of each user. Those of a short row repeat."""
        n = self.settings.n_missed
        shares = (self.rng.random((hits.n_rows, 1)) + np.arange(n)) / n
        places = (shares * hits.counts[:, None]).astype(np.int64)
        return hits.indices[hits.indptr[:-1, None] + places]


def _parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rows), _USERS_A_BLOCK):
        yield rows[start : start + _USERS_A_BLOCK]
