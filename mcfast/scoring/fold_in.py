"""`FactorScorer`: low-rank factors that can fit a new row with the other side held
fixed.

That one step serves new users, updates and explanations.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np

from mcfast.data.features import Matrix
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.errors import DivergenceError
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.protocols import NO_CONTRIBUTIONS, Describable
from mcfast.scoring.scorer import Update, Users

# What a row's features or times told the fit counts for about this many ratings more
# than the row has.
_CONTEXT_RATINGS = 10
# Rows with up to this many ratings between them are all fitted afresh. Beyond, see
# `_items_due` and `_solved`.
_AFFORDABLE_RATINGS, _SETTLED_RATINGS, _GROWTH = 200_000, 100, 1.2
_NEARLY_ALL = 0.9
# Up to this many ratings are nudged one by one, at a cost of their number squared.
_MOST_SINGLE_NUDGES = 300
_NUDGE = 0.25  # of the typical distance between the user's ratings and the baseline


class FactorScorer(LowRank):
    """A subclass implements `fold_in`."""

    # True where a row's number of entries shapes its factors.
    learns_from_counts: ClassVar[bool] = False

    def fold_in(
        self, entries: SparseRows, side: str, other: Factors, n_jobs: int | None
    ) -> Factors:
        """Fit new rows of one side ("user" or "item") to their entries, with the other
        side held as it is.

        The entries are in the data's units and point into `other`: the fitted side, or
        that with rows added. Each row's result depends on that row alone, and a row may
        be empty.
        """
        raise NotImplementedError

    def refine(
        self,
        entries: SparseRows,
        side: str,
        other: Factors,
        start: Factors,
        n_jobs: int | None,
    ) -> Factors | None:
        """A quicker `fold_in` from rows that are nearly right, which it may change.
        None if there is no such way.
        """
        return None

    @property
    def is_linear(self) -> bool:
        """Whether the scores are the factors' own, with no clipping or transform on
        top.
        """
        return True

    @property
    def has_context(self) -> bool:
        """Whether more than the values shaped the fit: features, times or an early
        stop. Folding in sees none.
        """
        return False

    def time_effects(
        self, users: np.ndarray, items: np.ndarray, times: np.ndarray | None
    ) -> np.ndarray | float:
        """What each pair's time adds to its score."""
        return 0.0

    def user_rows(self, users: Users, n_jobs: int | None) -> Factors:
        """An empty history gets the row of an unknown user."""
        if not (users.are_new and len(entries := users.histories)):
            return super().user_rows(users, n_jobs)
        if self not in users.folded:
            users.folded[self] = self._new_users(entries, n_jobs)
        return users.folded[self]

    def _new_users(self, entries: SparseRows, n_jobs: int | None) -> Factors:
        folded = self.fold_in(entries, "user", self.items, n_jobs)
        if not folded.is_finite():
            raise ValueError("the history's values are too large for this model")
        if entries.counts.all():
            return folded
        folded.unknown = self.users.unknown
        return folded.take(np.where(entries.counts > 0, np.arange(entries.n_rows), -1))

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """Each entry's distance from the baseline, times the slope of the score in its
        value.

        Folding in is a ridge regression, or close to one, so the score is a straight
        line in the values.
        """
        if not self.is_linear:
            raise ValueError(NO_CONTRIBUTIONS)
        history, n = user.histories, len(user.histories)
        distances = history.values - self.score(
            np.full(n, -1, np.int32), history.indices, 1
        )
        directions = (
            np.eye(n)
            if n <= max(_MOST_SINGLE_NUDGES, self.rank_ + 1)
            else self._design_basis(history)
        )
        steps = _NUDGE * np.sqrt(np.mean(distances**2)) / np.abs(directions).max(axis=1)
        if not steps.all():
            return np.zeros(n)
        nudges = directions * steps[:, None]
        nudged = history.take_rows(np.zeros(2 * len(nudges), np.int32))
        nudged = nudged.with_values(
            (history.values + np.concatenate([nudges, -nudges])).ravel()
        )
        folded = self.fold_in(nudged, "user", self.items, n_jobs)
        up, down = np.split(
            folded.rows @ self.items.rows[item].astype(np.float64) + folded.biases, 2
        )
        return distances * (((up - down) / (2 * steps)) @ directions)

    def _design_basis(self, history: SparseRows) -> np.ndarray:
        """Orthonormal changes of the values. A regression sees only their products with
        its design, so these do.
        """
        design = np.column_stack(
            [np.ones(len(history)), self.items.factors[history.indices]]
        )
        return np.linalg.qr(
            design if history.weights is None else design * history.weights[:, None]
        )[0].T

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        """The rows that the new ratings touch are fitted again, and no others."""
        ratings, sources = update.after, update.sources
        touched_users = np.flatnonzero(
            (update.added.counts > 0) | (sources["user"] < 0)
        )
        if ratings.by_user.counts[touched_users].sum() > _NEARLY_ALL * len(ratings):
            # Solving the rest in vain is quicker than copying these.
            touched_users = np.arange(ratings.n_users)
        touched_items = np.flatnonzero(self._items_due(update))
        of_items = entries_of("item", ratings, touched_items, n_jobs)

        # New items start from the users that are known, so that everybody who rated
        # them has something to go by.
        items = self.items
        if (is_new := sources["item"] < 0).any():
            known_users = np.flatnonzero(sources["user"] >= 0)
            first = of_items.take_rows(
                np.flatnonzero(is_new[touched_items])
            ).take_columns(known_users)
            started = self.fold_in(first, "item", self.users, n_jobs)
            items = items.placed(sources["item"], np.flatnonzero(is_new), started)
        of_users = entries_of("user", ratings, touched_users, n_jobs)
        users = self._refitted("user", update, touched_users, of_users, items, n_jobs)
        return replace(
            self,
            users=users,
            items=self._refitted(
                "item", update, touched_items, of_items, users, n_jobs
            ),
        )

    def redescribed(
        self,
        side: str,
        positions: np.ndarray,
        features: Matrix,
        train: SparseRows,
        n_jobs: int | None,
    ) -> Self:
        """Rows that have ratings keep their factors until the next fit."""
        unrated = np.flatnonzero(
            (train.counts if side == "user" else train.column_counts)[positions] == 0
        )
        if not len(unrated):
            return self
        larger = cast(
            Self, cast(Describable, self).with_described(side, features[unrated])
        )
        order = np.arange(len(self.side(side)))
        order[positions[unrated]] = len(order) + np.arange(len(unrated))
        rows: dict[str, Any] = {f"{side}s": larger.side(side).take(order)}
        return replace(self, **rows)

    def _items_due(self, update: Update) -> np.ndarray:
        """The mask of the items to fit again.

        A large batch reaches nearly every item, and barely moves those with many
        ratings. They wait until their number of ratings passes the next of a series of
        marks, so none falls further behind than one step.
        """
        n_added, sources = update.added.column_counts, update.sources["item"]
        touched, counts = (
            (n_added > 0) | (sources < 0),
            update.after.by_user.column_counts,
        )
        if self.learns_from_counts or counts[touched].sum() <= _AFFORDABLE_RATINGS:
            return touched
        before = np.where(sources < 0, 0, update.before.by_user.column_counts[sources])
        marks_before, marks = (
            np.log(np.maximum(each, 1)) // np.log(_GROWTH) for each in (before, counts)
        )
        has_replaced = before + n_added > counts
        return touched & (
            (before < _SETTLED_RATINGS) | (marks > marks_before) | has_replaced
        )

    def _refitted(
        self,
        side: str,
        update: Update,
        rows: np.ndarray,
        entries: SparseRows,
        other: Factors,
        n_jobs: int | None,
    ) -> Factors:
        """One side at its new positions. Those of `rows` that are new or got ratings
        are fitted to their `entries`.
        """
        own, before = self.side(side), update.sources[side][rows]
        if not len(rows):
            return own
        n_added = (
            update.added.counts if side == "user" else update.added.column_counts
        )[rows]
        folded = self._solved(side, entries, other, before, n_added, n_jobs)
        if self.has_context and (known := np.flatnonzero(before >= 0)).size:
            old = entries_of(side, update.before, before[known], n_jobs)
            again = self.fold_in(
                old, side, self.items if side == "user" else self.users, n_jobs
            )
            share = (old.counts + _CONTEXT_RATINGS) / (
                entries.counts[known] + _CONTEXT_RATINGS
            )
            _keep_context(folded, known, own.take(before[known]), again, share)
        if own.kept_by_updates:
            kept = own.take(before)
            folded = replace(
                folded, **{name: getattr(kept, name) for name in own.kept_by_updates}
            )
        if not folded.is_finite():
            raise DivergenceError(
                "the new values are too large for this model; it is unchanged"
            )
        changed = np.flatnonzero((n_added > 0) | (before < 0))
        return own.placed(update.sources[side], rows[changed], folded.take(changed))

    def _solved(
        self,
        side: str,
        entries: SparseRows,
        other: Factors,
        before: np.ndarray,
        n_new: np.ndarray,
        n_jobs: int | None,
    ) -> Factors:
        """As `fold_in`. In a large batch, rows whose ratings are mostly old are refined
        from where they were.
        """
        is_far = (before < 0) | (entries.counts > _GROWTH * (entries.counts - n_new))
        if entries.counts[~is_far].sum() > _AFFORDABLE_RATINGS and not self.has_context:
            refined = self.refine(
                entries, side, other, self.side(side).take(before), n_jobs
            )
            if refined is not None:
                if (far := np.flatnonzero(is_far)).size:
                    refined.put(
                        far, self.fold_in(entries.take_rows(far), side, other, n_jobs)
                    )
                return refined
        return self.fold_in(entries, side, other, n_jobs)


def entries_of(
    side: str, ratings: Ratings, positions: np.ndarray, n_jobs: int | None
) -> SparseRows:
    """A row for each of these users or items, which must ascend."""
    if side == "user":
        return ratings.by_user.take_rows(positions)
    return ratings.by_user.take_columns(positions).transposed(n_jobs)


def _keep_context(
    folded: Factors,
    rows: np.ndarray,
    fitted: Factors,
    again: Factors,
    share: np.ndarray,
) -> None:
    """Give `rows` of `folded` a `share` of what only the fit knew: how `fitted` differs
    from `again`, a fold-in of the same old entries.

    Whatever comes out of both fold-ins alike does not depend on the entries at all (a
    row's trend in time, a part made from its features), and stays as it was.
    """
    for name, array in folded.per_row().items():
        new, old, refolded = array[rows], getattr(fitted, name), getattr(again, name)
        moved = (
            new + ((old - refolded).T * share).T if name in ("rows", "biases") else new
        )
        array[rows] = np.where(new == refolded, old, moved)
