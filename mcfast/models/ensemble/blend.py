"""`Blend`: lists from several parts, in two stages.

The parts propose a shortlist of each user's unseen items. Each signal is divided by its
typical size on that shortlist, and a `Ranker` turns the signals into logits. A score is
an item's softmax share among the shortlist.

Any other item is scored in the same way, but held below the `_EXACT` best of the
shortlist. So a list of up to that many is exactly the top of all scores, and no filter
changes a score.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Any, NamedTuple, Self, cast

import numpy as np

from mcfast._kernels import distinct, shortlist, threads
from mcfast._parameters import Positive
from mcfast.base import with_entries
from mcfast.data.features import Matrix
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import as_rows, first_in_order, holds
from mcfast.models.ensemble.facts import ItemFacts
from mcfast.models.ensemble.parts import Batch, FactorPart, Known, Part
from mcfast.models.ensemble.ranker import Ranker
from mcfast.models.ensemble.taste import Taste
from mcfast.scoring.catalogue import check_list_size
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.counts import as_pattern, rare_items
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users, blocks

_SHORTLIST, _EXACT = 112, 50
# Beyond the length of a longer or filtered list, each part proposes so many more.
_MARGIN = 50
_ALL_SCORED = 1000  # where a filter allows no more items than this, all are scored
# Of a candidate, in scores held, since it has about that many pairs of float32 signals.
_COST = 8
# For each position, so that of equal items the first comes first in every list.
_TIE = 1e-13
_POPULARITY_WEIGHT = 0.2  # before any weight is learned
# Chosen by how far the genres of similar films agree, in MovieLens and MovieTweetings.
_VALUES_LENGTH, _TRUSTED_COUNT = 0.45, 10


class Shortlist(NamedTuple):
    batch: Batch
    items: np.ndarray
    signals: np.ndarray
    scales: np.ndarray  # of each of the parts' signals, for each user
    context: np.ndarray
    against: np.ndarray | float  # what poor ratings take from the logits


def gains_of(entries: SparseRows, taste: Taste | None) -> SparseRows:
    """How much each item of a history counts. Entries of weight 0 are left out."""
    if taste is None:
        return as_pattern(entries)
    return taste.gains(
        entries if entries.weights is None else entries.select(entries.weights > 0)
    )


@dataclass(eq=False)
class Blend(Scorer, saved_as="blend"):
    members: list[Scorer]  # the parts, of which the first is the factors
    facts: ItemFacts
    rankers: list[Ranker]  # for each case of `Known` that differs from the one before
    shares: Annotated[np.ndarray, "*"]  # of each part in the variation of the logits
    taste: Taste | None = None  # on ratings
    values: Scorer | None = None  # what predicts those ratings
    # Of an item's popularity, in a blend that follows a trend.
    half_life_: Positive | None = None

    @property
    def parts(self) -> list[Part]:
        return cast(list[Part], self.members)

    @property
    def factors(self) -> FactorPart:
        return cast(FactorPart, self.members[0])

    @property
    def weights_(self) -> dict[str, float]:
        return {
            part.name: float(share)
            for part, share in zip(self.parts, self.shares, strict=True)
        }

    @property
    def attribute_sources(self) -> tuple[Scorer, ...]:
        return self, self.factors.base

    @property
    def cases(self) -> list[Known]:
        needs_everybody = any(
            part.weights(Known.EVERYBODY) != part.weights(Known.HISTORIES)
            for part in self.parts
        )
        return list(Known)[: 2 + needs_everybody]

    def usual_ranker(self, known: Known) -> Ranker:
        """The weighted sum that stands where there is too little to learn from."""
        weights = [weight for part in self.parts for weight in part.weights(known)]
        of_items = [_POPULARITY_WEIGHT] + [0] * (len(self.facts.traits) - 1)
        return Ranker.linear(np.array(weights + of_items), len(weights) + bool(known))

    def rows_of(self, known: Known) -> list[slice]:
        """Where each part's signals stand among all."""
        return _spans(len(part.weights(known)) for part in self.parts)

    def without_part(self, k: int) -> tuple[Blend, np.ndarray]:
        """Return a blend, still with these rankers, and the mask of the signals that it
        no longer has.
        """
        later = sum(part.n_traits for part in self.parts[k + 1 :])
        traits = slice(
            len(self.facts.traits) - later - self.parts[k].n_traits,
            len(self.facts.traits) - later,
        )
        rows = self.rows_of(Known.EVERYBODY)
        is_gone = np.zeros(rows[-1].stop + len(self.facts.traits), bool)
        is_gone[rows[k]] = is_gone[rows[-1].stop :][traits] = True
        facts = replace(self.facts, traits=np.delete(self.facts.traits, traits, 0))
        members, shares = (
            self.members[:k] + self.members[k + 1 :],
            np.delete(self.shares, k),
        )
        return replace(self, members=members, facts=facts, shares=shares), is_gone

    def batch(self, users: Users, n_jobs: int | None) -> Batch:
        if not users.has_histories:
            return Batch(users, None, self.factors, n_jobs)
        gains = gains_of(users.histories, self.taste)
        if self.taste is not None and users.are_new:
            users = Users.new(self.taste.counts(gains))
        has_everybody = (
            len(self.rankers) > Known.EVERYBODY
            and users.entries is not None
            and not users.are_new
        )
        return Batch(users, gains, self.factors, n_jobs, has_everybody)

    def shortlist(self, batch: Batch) -> Shortlist:
        items = self.propose(batch, None, batch.unseen)
        signals, scales, against = self.signals(batch, items)
        sizes = scales
        if batch.gains is not None:
            sizes = np.concatenate(
                [scales, batch.gains.counts[:, None]], axis=1, dtype=np.float32
            )
        return Shortlist(
            batch, items, signals, scales, np.log(sizes + np.float32(1e-6)), against
        )

    def propose(self, batch: Batch, n: int | None, skip: Filter) -> np.ndarray:
        """The distinct items that pass the filter, among each part's best `n` or its
        usual number. -1 is none.
        """
        parts = [part for part in self._usable(batch) if part.n_proposed]
        sizes, n_items = [part.n_proposed for part in parts], batch.users.n_items
        # The factors make up for parts that are absent.
        sizes[0] += max(0, _SHORTLIST - sum(sizes))
        items = np.concatenate(
            [
                part.propose(batch, min(n or size, n_items), skip)
                for part, size in zip(parts, sizes, strict=True)
            ],
            axis=1,
        )
        if (cold := batch.cold).size:
            items[cold] = first_in_order(
                self.facts.by_popularity, items.shape[1], *skip.take(cold)
            )
        distinct.drop_repeats(items, n_items)
        return items

    def signals(
        self, batch: Batch, items: np.ndarray, scales: Any = None
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return (the ranker's signals, the scales of the parts' own, what poor ratings
        take from the logits).
        """
        parts, is_first = self._usable(batch), scales is None
        raw = [part.signals(batch, items) for part in parts]
        signals = np.concatenate([*raw, self.facts.traits.take(items, axis=1)])
        n_own = len(signals) - len(self.facts.traits)
        scales = np.empty((len(items), n_own), np.float32) if is_first else scales
        shortlist.rescale(
            signals[:n_own], scales, is_first, threads(batch.n_jobs, signals.size)
        )
        against: Any = 0.0
        if batch.has_poor is not None:
            for part, own, rows in zip(parts, raw, _spans(map(len, raw)), strict=True):
                if part.signed is not None:
                    multiple = batch.has_poor / np.maximum(
                        scales[:, rows.start + part.signed], 1e-12
                    )
                    against = (
                        against + np.minimum(own[part.signed], 0) * multiple[:, None]
                    )
        return signals, scales, against

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        everything = np.broadcast_to(
            np.arange(users.n_items, dtype=np.int32), (len(users), users.n_items)
        )
        return self.score_chosen(users, everything, n_jobs)

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        scores = np.empty(items.shape)
        for block in self._blocks(users, items.shape[1]):
            scores[block] = _Scored(self, users.take(block), n_jobs).others(
                np.ascontiguousarray(items[block])
            )
        return scores

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        check_list_size(len(users), n)
        items, scores = (
            np.full((len(users), n), -1, np.int32),
            np.zeros((len(users), n)),
        )
        n_allowed = (
            users.n_items
            if skip.allowed is None
            else int(np.count_nonzero(skip.allowed))
        )
        is_plain = (
            n <= _EXACT
            and skip.allowed is None
            and users.entries is skip.seen is not None
        )
        is_plain = is_plain and not any(part.proposes_seen for part in self.parts)
        width = (
            0
            if is_plain
            else n_allowed
            if n_allowed <= _ALL_SCORED
            else 2 * (n + _MARGIN)
        )
        for block in self._blocks(users, width) if n_allowed else ():
            scored = _Scored(self, users.take(block), n_jobs)
            if is_plain and len(scored.short.batch.histories) == len(
                scored.users.histories
            ):
                candidates, found = scored.short.items, scored.scores
            else:
                candidates = self._candidates(scored.short, n, skip.take(block))
                found = scored.others(candidates)
            # Every score is positive.
            order = np.argsort(-found * (candidates >= 0), axis=1)[:, :n]
            best = np.arange(len(order))[:, None], order
            items[block, : order.shape[1]], scores[block, : order.shape[1]] = (
                candidates[best],
                found[best],
            )
        return items, scores

    def _candidates(self, short: Shortlist, n: int, skip: Filter) -> np.ndarray:
        """For a list that the shortlist alone may not fill."""
        batch = short.batch
        allowed = (
            np.ones(batch.users.n_items, bool) if skip.allowed is None else skip.allowed
        )
        if np.count_nonzero(allowed) <= _ALL_SCORED:
            items = np.tile(
                np.flatnonzero(allowed).astype(np.int32), (len(batch.users), 1)
            )
        else:
            items = np.hstack([short.items, self.propose(batch, n + _MARGIN, skip)])
            items[~allowed[items]] = -1
            distinct.drop_repeats(items, len(allowed))
        if skip.seen is not None:
            items[holds(skip.seen, skip.rows, items, batch.n_jobs)] = -1
        return items

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """The score, shared out by what each item adds to the parts' own scores,
        weighted by the parts' shares.
        """
        scored = _Scored(self, user, n_jobs)
        batch, scales = scored.short.batch, scored.short.scales[0]
        if self.taste is not None:
            batch = replace(batch, users=Users.new(self.taste.counts(batch.histories)))
        terms, places = (
            np.zeros(len(user.histories)),
            np.isin(user.histories.indices, batch.histories.indices),
        )
        for part, share, rows in zip(
            self.parts, self.shares, self.rows_of(batch.known), strict=True
        ):
            if rows.stop > rows.start and scales[rows.start] > 0:
                own = part.terms(batch, item)
                terms[slice(None) if len(own) == len(terms) else places] += (
                    share * own / scales[rows.start]
                )
        return (
            terms
            * scored.others(np.array([[item]], np.int32))[0]
            / (np.abs(terms).sum() or 1)
        )

    @cached_property
    def _embeddings(self) -> dict[str, CosineIndex | None]:
        return {}

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        """The directions of the factors and, on ratings, of those that predict them."""
        if side not in self._embeddings:
            vectors = CosineIndex(self.factors.base.side(side).factors).directions
            if self.values is not None and (
                of_values := self.values.embedding(side, train)
            ):
                vectors = np.hstack(
                    [vectors, _VALUES_LENGTH * of_values.directions],
                    dtype=vectors.dtype,
                )
            self._embeddings[side] = CosineIndex.of(
                vectors, trust_in(self.facts.counts) if side == "item" else None
            )
        return self._embeddings[side]

    def updated(self, update: Update, n_jobs: int | None) -> Self | None:
        values, taste, of_counts = self.values, self.taste, update
        if any(update.after.n_items > part.most_items for part in self.parts):
            return None
        if values is not None and (values := values.updated(update, n_jobs)) is None:
            return None
        if taste is not None:
            before, after = (
                with_entries(it, taste.counts(gains_of(it.by_user, taste)))
                for it in (update.before, update.after)
            )
            of_counts = replace(
                update,
                before=before,
                after=after,
                added=taste.counts(taste.gains(update.added)),
            )
        parts = [part.updated(of_counts, n_jobs) for part in self.parts]
        facts = ItemFacts.of(
            gains_of(update.after.by_user, taste),
            taste is not None,
            parts,
            self.facts.n_pairs,
        )
        return replace(self, members=[*parts], facts=facts, values=values)

    def with_described(self, side: str, features: Matrix) -> Self:
        n = features.shape[0]
        facts = self.facts.with_more(n) if side == "item" else self.facts
        members: list[Scorer] = [part.with_more(side, n) for part in self.parts]
        return replace(
            self,
            members=members,
            facts=facts,
            values=self.values and self.values.with_described(side, features),
        )

    def redescribed(
        self,
        side: str,
        positions: np.ndarray,
        features: Matrix,
        train: SparseRows,
        n_jobs: int | None,
    ) -> Self:
        return replace(
            self,
            values=self.values
            and self.values.redescribed(side, positions, features, train, n_jobs),
        )

    def without_ratings(self) -> Self:
        members = [part.without_ratings() for part in self.members]
        return replace(
            self, members=members, values=self.values and self.values.without_ratings()
        )

    def without_users(self) -> Self:
        members = [
            part.without_users().unlinked(rare_items(self.facts.counts))
            for part in self.members
        ]
        return replace(
            self, members=members, values=self.values and self.values.without_users()
        )

    def is_finite(self) -> bool:
        return self.factors.is_finite() and all(
            np.isfinite(ranker.layers).all() for ranker in self.rankers
        )

    def is_consistent(self) -> bool:
        if not (self.members and isinstance(self.factors, FactorPart)):
            return False
        if not all(isinstance(part, Part) for part in self.members) or len(
            self.shares
        ) != len(self.members):
            return False
        if len(usual := [self.usual_ranker(known) for known in self.cases]) != len(
            self.rankers
        ):
            return False
        fit = (
            it.takes(len(to.centres), to.context_range.shape[1])
            for it, to in zip(self.rankers, usual, strict=True)
        )
        return (
            all(fit)
            and self.facts.traits.dtype == np.float32
            and (self.taste is None) == (self.values is None)
        )

    def _usable(self, batch: Batch) -> list[Part]:
        return [part for part in self.parts if part.weights(batch.known)]

    def _blocks(self, users: Users, n_more: int) -> list[slice]:
        return blocks(len(users), _COST * (n_more + _SHORTLIST))


def _spans(lengths: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]


def trust_in(counts: np.ndarray) -> np.ndarray:
    """A rare item's factors point to whatever its few users have, and would come first
    among the like of that.
    """
    return (1 + counts) / (1 + _TRUSTED_COUNT + counts)


class _Scored:
    """A block of users with the `scores` of their shortlists, which fix the scale of
    all their other scores.
    """

    def __init__(self, blend: Blend, users: Users, n_jobs: int | None) -> None:
        self.blend, self.users = blend, users
        self.short = short = blend.shortlist(blend.batch(users, n_jobs))
        logits = self._logits(short.items, short.signals, short.against)
        self.top = np.where(
            short.items >= 0, logits, logits.min(axis=1, keepdims=True)
        ).max(axis=1, keepdims=True)
        shares = self._shares(logits) * (short.items >= 0)
        self.total = np.maximum(shares.sum(axis=1, keepdims=True), 1)
        self.scores = shares / self.total

    def others(self, items: np.ndarray) -> np.ndarray:
        """The scores of any items."""
        short, batch = self.short, self.short.batch
        signals, _, against = self.blend.signals(batch, items, short.scales)
        scores = self._shares(self._logits(items, signals, against)) / self.total
        if batch.gains is None:
            return scores
        rows, listed = (
            batch.unseen.rows,
            as_rows(short.items, self.scores, batch.users.n_items),
        )
        is_free = holds(listed, rows, items, batch.n_jobs) | holds(
            batch.gains, rows, items, batch.n_jobs
        )
        places = self.scores.shape[1] - np.clip(listed.counts, 1, _EXACT)
        ceilings = np.take_along_axis(np.sort(self.scores, axis=1), places[:, None], 1)
        # A smooth minimum, which keeps the order of the scores.
        return np.where(
            is_free,
            scores,
            scores * ceilings / np.sqrt(np.hypot(scores**2, ceilings**2)),
        )

    def _logits(
        self, items: np.ndarray, signals: np.ndarray, against: Any
    ) -> np.ndarray:
        blend, batch = self.blend, self.short.batch
        logits = blend.rankers[batch.known].score(
            signals, self.short.context, batch.n_jobs
        )
        if (cold := batch.cold).size:
            logits[cold] = np.log(
                np.maximum(blend.facts.popularity[items[cold]], 0) + 0.01
            )
        logits = logits - _TIE * items
        if blend.taste is None or blend.values is None:
            return logits
        return (
            logits
            + against
            + blend.taste.log_liking(
                blend.values.score_chosen(self.users, items, batch.n_jobs)
            )
        )

    def _shares(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(np.maximum(logits - self.top, -80), 80))
