"""The scorers of an ensemble, as sources of candidates and of signals about them.

A new kind of evidence is a new `Part`. The shortlist, the network and the choice of
parts follow from the list of them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mcfast._kernels import products, shortlist, threads
from mcfast.base import with_entries
from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import as_rows, chosen_products
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.models.neighbours.ease import EASEScorer
from mcfast.models.neighbours.scorer import NeighbourScorer, moved_weights
from mcfast.scoring.chosen import chosen_dots
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users

# A user's best items by the neighbours, whose own neighbours are a signal.
_SECOND_STEP = 30
_N_LEADING = 8  # factors, after which the others fade out of the broad score
_GROWTH = 1.02


def has_grown(before: int, after: int) -> bool:
    """Whether an update passes the next power of `_GROWTH`, and so should learn a
    costly part again.
    """
    return math.log(after) // math.log(_GROWTH) > math.log(before) // math.log(_GROWTH)


class Known(IntEnum):
    """What is known of a batch of users. There is a ranker for each."""

    FACTORS = 0  # their ratings were not kept
    HISTORIES = 1
    EVERYBODY = 2  # they come with the histories of all the other users too


@dataclass(frozen=True, eq=False)
class Batch:
    """Users as the parts see them."""

    users: Users  # the histories of new ones are counts
    # How much each item in a history counts, for or against. None if they were not
    # kept.
    gains: SparseRows | None
    factors: FactorPart  # which other parts build on
    n_jobs: int | None
    has_everybody: bool = False
    # What a part has worked out for these users.
    kept: dict[Part, Any] = field(default_factory=dict)

    @property
    def known(self) -> Known:
        return (
            Known.FACTORS
            if self.gains is None
            else Known.EVERYBODY
            if self.has_everybody
            else Known.HISTORIES
        )

    @cached_property
    def unseen(self) -> Filter:
        return Filter(self.gains, np.arange(len(self.users), dtype=np.int32))

    @cached_property
    def has_poor(self) -> np.ndarray | None:
        """The mask of the users with an item that counts against its kind, or None if
        there are none.
        """
        if self.gains is None or self.gains.values.min(initial=0) == 0:
            return None
        return self._has_any(self.gains.values < 0)

    @cached_property
    def cold(self) -> np.ndarray:
        """The places of the users of whom nothing is known that they like."""
        if self.gains is None:
            return np.flatnonzero(self.users.positions < 0)
        return np.flatnonzero(~self._has_any(self.gains.values > 0))

    def _has_any(self, marked: np.ndarray) -> np.ndarray:
        before = np.flatnonzero(marked).searchsorted(self.histories.indptr)
        return before[1:] > before[:-1]

    @property
    def histories(self) -> SparseRows:
        assert self.gains is not None
        return self.gains


@dataclass(eq=False)
class Part(Scorer):
    """Each signal grows with the user's interest in the item, and is zero or less where
    the part sees none.
    """

    name: ClassVar[str]
    # For each signal, its weight before any is learned, with and without the users'
    # histories. Rounded from linear fits to validation shares.
    usual_weights: ClassVar[tuple[float, ...]]
    usual_weights_alone: ClassVar[tuple[float, ...]] = ()
    # The signal that is negative for items like those that the user rated poorly.
    signed: ClassVar[int | None] = None
    n_proposed: ClassVar[int] = 0
    proposes_seen: ClassVar[bool] = False
    n_traits: ClassVar[int] = 0
    # An update that brings more fits the model again, without this part.
    most_items: ClassVar[float] = math.inf

    def weights(self, known: Known) -> tuple[float, ...]:
        """Empty where the part has nothing to say."""
        return self.usual_weights if known else self.usual_weights_alone

    def propose(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        """Each user's `n` best items by this part, if it has `n_proposed`."""
        raise NotImplementedError

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        """A new float32 array of shape (signals, users, items), with zeros for
        item -1.
        """
        raise NotImplementedError

    def traits(self, counts: np.ndarray) -> list[np.ndarray]:
        """Signals of the items alone, by which the ranker can tell whose scores run
        high. `counts` are at least 1.
        """
        return []

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        """For one user, what each item of the history adds to the first signal."""
        raise NotImplementedError

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        return self

    def with_more(self, side: str, n: int) -> Self:
        """A copy with `n` more users or items at the end, who have no history."""
        return self


@dataclass(eq=False)
class ModelPart(Part):
    """A part that draws its signals from the scorer of a whole model."""

    base: Scorer

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        return replace(self, base=self.base.updated(update, n_jobs))  # type: ignore[arg-type]

    def without_ratings(self) -> Self:
        return replace(self, base=self.base.without_ratings())

    def without_users(self) -> Self:
        return replace(self, base=self.base.without_users())

    def unlinked(self, is_rare: np.ndarray) -> Self:
        return replace(self, base=self.base.unlinked(is_rare))


@dataclass(eq=False)
class ImplicitPart(ModelPart):
    base: ImplicitScorer

    def with_more(self, side: str, n: int) -> Self:
        return replace(
            self,
            base=self.base.with_rows(side, self.base.side(side).take(np.full(n, -1))),
        )

    def is_finite(self) -> bool:
        return self.base.is_finite()


@dataclass(eq=False)
class FactorPart(ImplicitPart, saved_as="factor-part"):
    """The score of `ImplicitALS`; the same with the item's length left out; and its
    cosines with the history.
    """

    name = "factors"
    usual_weights, usual_weights_alone = (1.5, 0.5, 0.5), (3.0, 0.5)
    signed, n_proposed, n_traits = 2, 16, 2

    @cached_property
    def inverse_lengths(self) -> np.ndarray:
        lengths = np.linalg.norm(self.base.items.rows, axis=1)
        return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 1e-12)

    @cached_property
    def breadths(self) -> np.ndarray:
        """A padded weight for each factor, from 1 for those that tell broad tastes
        apart down to 0 for the finest.
        """
        energies, weights = (
            self.base.item_basis**2 @ self.base.item_spectrum,
            np.zeros_like(self.base.items.unknown),
        )
        weights[: len(energies)] = (
            np.minimum(energies / (np.sort(energies)[-_N_LEADING:][0] + 1e-30), 1) ** 2
        )
        return weights

    def queries(self, batch: Batch) -> np.ndarray:
        """Each user's factors, and the sum of the directions of the user's items."""
        if self not in batch.kept:
            items, gains, n = self.base.items.rows, batch.gains, len(batch.users)
            queries = np.empty(
                (1 if gains is None else 2, n, items.shape[1]), items.dtype
            )
            queries[0] = self.base.user_vectors(batch.users, batch.n_jobs)[0]
            if gains is not None:
                values = gains.values * self.inverse_lengths[gains.indices]
                n_threads = threads(
                    batch.n_jobs, len(values) * items.shape[1] / 2 if n > 1 else 0
                )
                products.multiply(
                    gains.indptr, gains.indices, values, items, queries[1], n_threads
                )
            batch.kept[self] = queries
        return batch.kept[self]

    def cosines(self, items: np.ndarray, item: int) -> np.ndarray:
        rows = self.base.items.rows
        return (
            rows[items]
            @ rows[item]
            * self.inverse_lengths[items]
            * self.inverse_lengths[item]
        )

    def propose(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        biases = None if skip.allowed is None else np.where(skip.allowed, 0, -np.inf)
        return self.base.catalogue.search(
            self.queries(batch)[0], n, skip.seen, skip.rows, biases, batch.n_jobs
        )[0]

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        dots = chosen_dots(
            self.queries(batch), self.base.items.rows, items, batch.n_jobs
        )
        return np.concatenate(
            [dots[:1], dots * self.inverse_lengths[items]], dtype=np.float32
        )

    def traits(self, counts: np.ndarray) -> list[np.ndarray]:
        """The length of the item's factors, and the sum of its scores over all users
        against its count.
        """
        items = self.base.items.rows
        totals = (
            np.einsum("ij,j->i", items, self.base.users.unknown) * self.base.n_active[0]
        )
        return [
            np.log(np.linalg.norm(items, axis=1) + 0.01),
            np.log(np.maximum(totals, 0.05) / counts),
        ]

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        return self.base.contributions(batch.users, item, batch.n_jobs)


@dataclass(eq=False)
class PicksPart(ImplicitPart, saved_as="picks-part"):
    """Of ratings: the score of `ImplicitALS` on all that was rated, liked or not. It
    tells what a user would pick.
    """

    name = "picks"
    usual_weights = (0.3,)

    @staticmethod
    def picks(entries: SparseRows) -> SparseRows:
        return entries.with_values(np.ones(len(entries), np.float32))

    @staticmethod
    def _as_new(gains: SparseRows) -> Users:
        """In a history of a few items, one that was rated poorly would draw the list
        towards its kind.
        """
        return Users.new(gains.with_values((gains.values >= 0).astype(np.float32)))

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        if self not in batch.kept:
            users = (
                self._as_new(batch.histories) if batch.users.are_new else batch.users
            )
            batch.kept[self] = self.base.user_vectors(users, batch.n_jobs)[0][None]
        return chosen_dots(
            batch.kept[self], self.base.items.rows, items, batch.n_jobs
        ).astype(np.float32, copy=False)

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        return self.base.contributions(
            self._as_new(batch.histories), item, batch.n_jobs
        )

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        before, after = (
            with_entries(it, self.picks(it.by_user))
            for it in (update.before, update.after)
        )
        return super().updated(
            replace(update, before=before, after=after, added=self.picks(update.added)),
            n_jobs,
        )


@dataclass(eq=False)
class ClosenessPart(Part, saved_as="closeness-part"):
    """The factors at other scales than their score's: how close an item lies to single
    items of the history, by two powers of their cosines; and the score by the leading
    factors alone.
    """

    name = "closeness"
    usual_weights = (0.1, 0.1, 0.1)

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        factors, gains, rows = (
            batch.factors,
            batch.histories,
            batch.factors.base.items.rows,
        )
        signals = np.empty((3, *items.shape), rows.dtype)
        shortlist.closeness(
            factors.queries(batch)[0] * factors.breadths,
            rows,
            factors.inverse_lengths,
            gains.indptr,
            gains.indices,
            gains.values.astype(rows.dtype, copy=False),
            items,
            signals,
            threads(
                batch.n_jobs, 2 * items.size * rows.shape[1] if len(items) > 16 else 0
            ),
        )
        return signals.astype(np.float32, copy=False)

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        return (
            np.maximum(batch.factors.cosines(batch.histories.indices, item), 0) ** 2
            * batch.histories.values
        )


@dataclass(eq=False)
class SlimPart(ModelPart, saved_as="slim-part"):
    """The score of a lightly penalised `SLIM`, which tells an item's direct neighbours
    from their other neighbours.
    """

    name = "slim"
    usual_weights: ClassVar[tuple[float, ...]] = (0.8,)
    base: NeighbourScorer

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        return chosen_products(
            batch.histories, self.base.weights, items, n_jobs=batch.n_jobs
        )

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        return (
            self.base.weights_to(item, batch.histories.indices) * batch.histories.values
        )

    def with_more(self, side: str, n: int) -> Self:
        if side == "user":
            return self
        weights, popularity = self.base.weights, np.pad(self.base.popularity, (0, n))
        sources = np.pad(np.arange(weights.n_rows), (0, n), constant_values=-1)
        return replace(
            self,
            base=replace(
                self.base,
                weights=moved_weights(weights, sources),
                popularity=popularity,
            ),
        )


@dataclass(eq=False)
class NeighbourPart(SlimPart, saved_as="neighbour-part"):
    """A heavily penalised `SLIM`: its score, the description of its terms, and the
    score of a second step.
    """

    name = "neighbours"
    usual_weights = (1.0, 0.0, 0.3, 0.0, 0.0)
    signed, n_proposed, n_traits = 0, 96, 4

    def _best(self, batch: Batch) -> Lists:
        if self not in batch.kept:
            batch.kept[self] = self.base.best_for(
                batch.histories, self.n_proposed, batch.unseen, batch.n_jobs
            )
        return batch.kept[self]

    def propose(self, batch: Batch, n: int, skip: Filter) -> np.ndarray:
        if skip is batch.unseen and n <= self.n_proposed:
            return self._best(batch)[0][:, :n]
        return self.base.best_for(batch.histories, n, skip, batch.n_jobs)[0]

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        weights, (best, scores) = self.base.weights, self._best(batch)
        onward = as_rows(
            best[:, :_SECOND_STEP], scores[:, :_SECOND_STEP], weights.n_rows
        )
        first = chosen_products(
            batch.histories, weights, items, describe=True, n_jobs=batch.n_jobs
        )
        return np.concatenate(
            [first, chosen_products(onward, weights, items, n_jobs=batch.n_jobs)]
        )

    def traits(self, counts: np.ndarray) -> list[np.ndarray]:
        """The item's weights from and to others, and the sums of its terms and their
        squares against its count.
        """
        weights, values = self.base.weights, self.base.weights.values
        totals, squares = (
            weights.column_sums(each, counts) for each in (values, values**2)
        )
        sums = (
            weights.column_sums(values) + 0.01,
            weights.row_sums(values) + 0.01,
            (totals + 0.1) / counts,
        )
        return [*map(np.log, sums), np.log(squares / counts + 1e-4) / 2]


@dataclass(eq=False)
class EasePart(ModelPart, saved_as="ease-part"):
    """The score of `EASE`, whose weights reach beyond the neighbours and may be
    negative.
    """

    name = "ease"
    usual_weights = (0.5,)
    most_items = 5000  # 100 MB
    base: EASEScorer

    def signals(self, batch: Batch, items: np.ndarray) -> np.ndarray:
        histories, n = batch.histories, len(self.base.weights)
        # Items that were described for one call come last, and have no weights.
        if histories.n_columns > n:
            histories, items = (
                histories.take_columns(np.arange(n)),
                np.where(items < n, items, -1),
            )
        if self not in batch.kept:
            batch.kept[self] = self.base.products(histories, batch.n_jobs)
        return (np.take_along_axis(batch.kept[self], items, 1) * (items >= 0))[None]

    def terms(self, batch: Batch, item: int) -> np.ndarray:
        return self.base.weights[batch.histories.indices, item] * batch.histories.values

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        is_due = (
            has_grown(len(update.before), len(update.after))
            or update.after.n_items > update.before.n_items
        )
        return super().updated(update, n_jobs) if is_due else self
