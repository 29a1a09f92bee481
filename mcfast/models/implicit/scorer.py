"""The fitted state of `ImplicitALS`, and how it folds in."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from mcfast._kernels.padding import padded
from mcfast._parameters import Amount, Flag, Positive, one_of
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg import dense
from mcfast.models.implicit import one_class
from mcfast.models.implicit.confidence import (
    CONFIDENCES,
    excess_confidence,
    typical_counts,
)
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.factors import Factors
from mcfast.scoring.fold_in import FactorScorer
from mcfast.scoring.scorer import Update, Users


@dataclass(eq=False)
class ImplicitItems(Factors):
    # See `one_class`; 0 for a row with no history.
    scales: Annotated[np.ndarray, "rows"]

    def scaled(self, rank: int) -> np.ndarray:
        """The first `rank` factors as the solver has them, padded."""
        rows = padded(self.rows[:, :rank])
        rows *= self.scales.astype(rows.dtype)[:, None]
        return rows


@dataclass(eq=False)
class ImplicitUsers(ImplicitItems):
    only_for_updates = ("scales", "typical")
    typical: Annotated[np.ndarray, "rows"]  # the geometric mean of the user's counts


@dataclass(eq=False, kw_only=True)
class ImplicitScorer(FactorScorer, saved_as="implicit-als"):
    """A subclass may put more factors after the `base` ones that ALS fitted."""

    users: ImplicitUsers
    items: ImplicitItems
    reg_: Amount
    # The numbers of users and of items that have a history.
    n_active: Annotated[np.ndarray, "index: 2"]
    mean_lengths: Annotated[np.ndarray, "2"]  # their mean numbers of entries
    # With `item_basis`, the Gram matrix of all scaled items.
    item_spectrum: Annotated[np.ndarray, "base"]
    item_basis: Annotated[np.ndarray, "base, base"]
    alpha: Positive
    confidence: Annotated[str, one_of(*CONFIDENCES)]
    balance: Amount
    scale_reg: Flag

    learns_from_counts = True

    def _excess(
        self, counts: SparseRows, typical: np.ndarray, side: str
    ) -> tuple[SparseRows, np.ndarray]:
        """Return the entries with c - 1 as their values, and each row's penalty.
        `typical` is for each user.
        """
        of_rows, of_columns = (typical, None) if side == "user" else (None, typical)
        excess = excess_confidence(
            counts, of_rows, of_columns, self.confidence, self.alpha, np.float64
        )
        return excess, self.reg_ * one_class.penalty_scales(
            excess, self.n_active[int(side == "user")], self.scale_reg
        )

    def fold_in(
        self, entries: SparseRows, side: str, other: Any, n_jobs: int | None
    ) -> Factors:
        rank, counts = len(self.item_spectrum), positive_counts(entries)
        typical = typical_counts(counts) if side == "user" else other.typical
        excess, penalties = self._excess(counts, typical, side)
        scales = one_class.row_scales(
            excess.counts, self.mean_lengths[int(side == "item")], self.balance
        )
        if other is self.items:
            spectrum, basis = self.item_spectrum, self.item_basis
        else:
            spectrum, basis = one_class.eigenbasis(other.scaled(rank), rank, n_jobs)
        used, excess = excess.used_columns()
        near_scales = other.scales[used]
        # A row with no history may still have factors, from its features.
        near_scales[near_scales == 0] = 1
        near = Factors.of(
            other.rows[used, :rank] * near_scales[:, None], dtype=np.float64
        )
        dense.transform(near.rows, basis, n_jobs)
        regression, folded = (
            one_class.as_regression(excess, scales, near_scales),
            Factors.zeros(len(scales), rank, "f8"),
        )
        one_class.half_sweep(
            regression, folded, near, spectrum, penalties, n_jobs=n_jobs
        )
        dense.transform(folded.rows, basis.T, n_jobs)
        one_class.unscale(folded, scales)
        new = ImplicitItems.zeros(entries.n_rows, self.rank_, self.dtype, scales=scales)
        new.rows[:, :rank] = folded.factors
        new.rows[~new.rows.any(axis=1)] = self.side(side).unknown
        return ImplicitUsers(**vars(new), typical=typical) if side == "user" else new

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        new, rank = super().updated(update, n_jobs), len(self.item_spectrum)
        spectrum, basis = one_class.eigenbasis(new.items.scaled(rank), rank, n_jobs)
        n_active = np.array(
            [np.count_nonzero(side.scales) for side in (new.users, new.items)]
        )
        return replace(new, item_spectrum=spectrum, item_basis=basis, n_active=n_active)

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        """The Gram matrix is found again, since it holds the other items' factors."""
        new = super().restricted(items, train)
        if len(items) == len(self.items):
            return new
        rank = len(self.item_spectrum)
        spectrum, basis = one_class.eigenbasis(new.items.scaled(rank), rank, -1)
        return replace(new, item_spectrum=spectrum, item_basis=basis)

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """The user's normal equations make x a sum of one term for each item in the
        history.
        """
        spectrum, basis, counts = (
            self.item_spectrum,
            self.item_basis,
            positive_counts(user.histories),
        )
        excess, penalty = self._excess(counts, typical_counts(counts), "user")
        scales = self.items.scales[excess.indices]
        rows = (
            scales[:, None] * self.items.rows[excess.indices, : len(spectrum)] @ basis
        )
        normal = np.diag(spectrum + penalty) + (rows.T * excess.values) @ rows
        response = np.linalg.lstsq(
            normal, self.items.rows[item, : len(spectrum)] @ basis, rcond=None
        )[0]
        parts = np.zeros(len(user.histories))
        parts[np.isin(user.histories.indices, excess.indices)] = (
            (1 + excess.values) * scales * (rows @ response)
        )
        return parts
