"""`LowRank`: score = offset + user bias + item bias + user factors . item factors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels import pairs, threads
from mcfast._parameters import Number
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.scoring.catalogue import Catalogue
from mcfast.scoring.chosen import chosen_dots
from mcfast.scoring.cosines import CosineIndex
from mcfast.scoring.factors import Factors
from mcfast.scoring.scorer import Filter, Lists, Scorer, Users


@dataclass(eq=False)
class LowRank(Scorer):
    """Solvers change one in place, and then extend it into their model's own scorer,
    which nothing changes.
    """

    users: Factors
    items: Factors
    offset: Number = 0.0

    @staticmethod
    def zeros(shape: tuple[int, int], rank: int, dtype: DTypeLike) -> LowRank:
        return LowRank(
            Factors.zeros(shape[0], rank, dtype), Factors.zeros(shape[1], rank, dtype)
        )

    @staticmethod
    def of(
        user_factors: np.ndarray,
        item_factors: np.ndarray,
        dtype: DTypeLike | None = None,
    ) -> LowRank:
        return LowRank(
            Factors.of(user_factors, dtype=dtype), Factors.of(item_factors, dtype=dtype)
        )

    @classmethod
    def extending(cls, plain: LowRank, **more: Any) -> Self:
        """From a solver's result and a subclass's own fields."""
        return cls(users=plain.users, items=plain.items, offset=plain.offset, **more)

    def side(self, name: str) -> Factors:
        return self.users if name == "user" else self.items

    def with_rows(self, side: str, more: Factors) -> Self:
        return (
            replace(self, users=self.users + more)
            if side == "user"
            else replace(self, items=self.items + more)
        )

    @property
    def dtype(self) -> np.dtype:
        return self.items.rows.dtype

    @property
    def rank_(self) -> int:
        return self.items.rank

    @property
    def offset_(self) -> float:
        return self.offset

    user_factors_ = property(lambda self: _read_only(self.users.factors))
    item_factors_ = property(lambda self: _read_only(self.items.factors))
    user_biases_ = property(lambda self: _read_only(self.users.biases))
    item_biases_ = property(lambda self: _read_only(self.items.biases))

    def rescale(self, unit: float, offset: float = 0.0) -> Self:
        """Turn every score s into offset + unit * s, in place."""
        self.users.rescale(unit)
        self.items.rescale(unit)
        self.offset = offset + unit * self.offset
        return self

    def resume(self, earlier: LowRank) -> None:
        """Take an earlier fit's factors, whose rows match. New items and new factors
        keep their starting values.
        """
        rank, known = min(self.rank_, earlier.rank_), earlier.items.factors.any(axis=1)
        self.users.rows[:, :rank] = earlier.users.rows[:, :rank]
        self.items.rows[known, :rank] = earlier.items.rows[known, :rank]

    def use_average_for_unknown(
        self, user_counts: np.ndarray, item_counts: np.ndarray
    ) -> Self:
        """Let an unknown id stand for the average rating's. Without biases, zero
        factors would predict zero.
        """
        for side, counts in ((self.users, user_counts), (self.items, item_counts)):
            side.unknown[:] = (counts / counts.sum()).astype(self.dtype) @ side.rows
        return self

    def score(
        self, users: np.ndarray, items: np.ndarray, n_jobs: int | None = -1
    ) -> np.ndarray:
        """The float64 scores of pairs of int32 positions, in which -1 is an
        unknown id.
        """
        scores = np.empty(len(users))
        # The kernel wants a row.
        by_user = self.users if len(self.users) else self.users.take(np.array([-1]))
        of_users, of_items = (
            (side.rows, side.biases, side.unknown) for side in (by_user, self.items)
        )
        n_threads = threads(n_jobs, len(users) * by_user.rows.shape[1])
        pairs.score(users, *of_users, items, *of_items, self.offset, scores, n_threads)
        return scores

    def score_rows(self, users: Factors) -> np.ndarray:
        """A dense block of scores: one row for each of `users`."""
        # With the biases as two more factors, the block is written once.
        left = np.column_stack(
            [
                users.factors,
                users.biases.astype(np.float64) + self.offset,
                np.ones(len(users)),
            ]
        )
        return (
            left
            @ np.column_stack(
                [self.items.factors, np.ones(len(self.items)), self.items.biases]
            ).T
        )

    def user_rows(self, users: Users, n_jobs: int | None) -> Factors:
        everyone = len(users) == len(self.users) and np.array_equal(
            users.positions, np.arange(len(users))
        )
        return self.users if everyone else self.users.take(users.positions)

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        return self.score_rows(self.user_rows(users, n_jobs))

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        return self.score(users.positions, items, n_jobs)

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        rows, biases = self.user_vectors(users, n_jobs)
        products = chosen_dots(rows[None], self.items.rows, items, n_jobs)[0]
        return (
            products
            + (biases.astype(np.float64) + self.offset)[:, None]
            + self.items.biases[items]
        )

    def user_vectors(
        self, users: Users, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The padded factors and the biases of `user_rows`. One user's come much
        quicker without the rest.
        """
        if len(users) == 1 and (position := users.positions[0]) >= 0:
            return self.users.rows[position, None], self.users.biases[position, None]
        found = self.user_rows(users, n_jobs)
        return found.rows, found.biases

    @cached_property
    def catalogue(self) -> Catalogue:
        """The items, packed for top-N searches."""
        likely = (
            self.users.factors
            if len(self.users)
            else self.users.unknown[None, : self.rank_]
        )
        return Catalogue(self.items.factors, self.items.biases, likely)

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        rows, user_biases = self.user_vectors(users, n_jobs)
        biases = (
            None
            if skip.allowed is None
            else np.where(skip.allowed, self.items.biases, -np.inf)
        )
        items, scores = self.catalogue.search(
            rows, n, skip.seen, skip.rows, biases, n_jobs
        )
        return items, scores + (user_biases.astype(np.float64) + self.offset)[:, None]

    @cached_property
    def _embeddings(self) -> dict[str, CosineIndex | None]:
        return {}

    def embedding(self, side: str, train: SparseRows | None) -> CosineIndex | None:
        if side not in self._embeddings:
            self._embeddings[side] = CosineIndex.of(self.side(side).factors)
        return self._embeddings[side]

    def without_ratings(self) -> Self:
        blank: dict[str, Any] = {
            name: np.zeros_like(getattr(self.users, name))
            for name in self.users.only_for_updates
        }
        return replace(self, users=replace(self.users, **blank))

    def without_users(self) -> Self:
        return replace(self, users=self.users.take(np.empty(0, np.int32)))

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        return replace(self, items=self.items.take(items))

    def is_finite(self) -> bool:
        return self.users.is_finite() and self.items.is_finite()

    def is_consistent(self) -> bool:
        return self.users.rows.dtype == self.items.rows.dtype


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
