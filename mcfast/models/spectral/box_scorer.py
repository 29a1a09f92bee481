"""`BoxLowRank`'s answer Y: the low-rank X, drawn towards the entries and clipped into
the box.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from mcfast._kernels import layout
from mcfast._parameters import Amount, Positive
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.errors import NoRatingsError
from mcfast.models.spectral.box_bounds import bound_at, check_delta, narrowed
from mcfast.models.spectral.clipped import Clipped
from mcfast.models.spectral.recovery import RecoveryScorer
from mcfast.scoring.scorer import Filter, Lists, Scorer, Update, Users

_Bound = Annotated[np.ndarray, "bounds: 1|users, 1|items"]


@dataclass(eq=False, kw_only=True)
class BoxScorer(Clipped, RecoveryScorer, saved_as="box"):
    """Y on the entries would give their values away, so it is not stored: without them,
    Y is the clipped X.
    """

    lower: _Bound
    upper: _Bound
    # Those of "lower" and "upper" that are the extreme values, and move with an update.
    follows_data: list[str]
    delta: Amount | None
    reg: Positive
    objective_: float

    is_linear = False

    @property
    def shared_range(self) -> tuple[float, float] | None:
        return (
            (self.lower.item(), self.upper.item())
            if self.lower.size == self.upper.size == 1
            else None
        )

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        # Y differs from the clipped X on the entries, so only lists without them can
        # take the short cut.
        if self.shared_range and (
            users.positions.max(initial=-1) < 0 or skip.seen is self._entries(users)
        ):
            return super().top_n(users, n, skip, n_jobs)
        return Scorer.top_n(self, users, n, skip, n_jobs)

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        rows, items = np.ascontiguousarray(users.positions), np.ascontiguousarray(items)
        fitted = self.score(rows, items, n_jobs)
        answer = np.clip(fitted, *self._limits(rows, items))
        if (entries := self._entries(users)) is not None:
            places, seen = layout.locate(entries.indptr, entries.indices, rows, items)
            answer[seen] = self._on_entries(
                fitted[seen], entries, places[seen], rows[seen], items[seen]
            )
        return answer

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        if not users.are_new:
            return Scorer.score_chosen(self, users, items, n_jobs)
        return np.clip(
            super().score_chosen(users, items, n_jobs),
            *self._limits(users.positions[:, None], items),
        )

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        answer, positions = (
            self.score_rows(self.user_rows(users, n_jobs)),
            users.positions,
        )
        if (entries := self._entries(users)) is not None:
            own = entries.take_rows(positions)
            cells = own.rows(), own.indices
            observed = self._on_entries(
                answer[cells], own, slice(None), positions[cells[0]], own.indices
            )
        np.clip(
            answer,
            *self._limits(positions[:, None], np.arange(answer.shape[1])),
            out=answer,
        )
        if entries is not None:
            answer[cells] = observed
        return answer

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        bounds, entries = [], update.after.by_user
        for name, bound, widest in (
            ("lower", self.lower, np.min),
            ("upper", self.upper, np.max),
        ):
            if name in self.follows_data:
                bound = np.full((1, 1), widest(entries.values), np.float64)
            bounds.append(
                np.atleast_2d(
                    bound_at(
                        bound,
                        update.sources["user"][:, None],
                        update.sources["item"],
                        widest,
                    )
                )
            )
        check_delta(entries, bounds[0], bounds[1], self.delta)
        return replace(
            super().updated(update, n_jobs), lower=bounds[0], upper=bounds[1]
        )

    def without_users(self) -> Self:
        return replace(
            super().without_users(),
            lower=self.lower.min(0)[None],
            upper=self.upper.max(0)[None],
        )

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        lower, upper = (
            bound if bound.shape[1] == 1 else bound[:, items]
            for bound in (self.lower, self.upper)
        )
        return replace(super().restricted(items, train), lower=lower, upper=upper)

    def _entries(self, users: Users) -> SparseRows | None:
        """The training ratings, if they concern these users."""
        if (
            users.entries is None
            and self.delta is not None
            and users.positions.max(initial=-1) >= 0
        ):
            raise NoRatingsError("it needs to keep its answer within delta of them")
        return None if users.are_new else users.entries

    def _limits(self, users: np.ndarray, items: np.ndarray) -> tuple[Any, Any]:
        return bound_at(self.lower, users, items, np.min), bound_at(
            self.upper, users, items, np.max
        )

    def _on_entries(
        self,
        fitted: np.ndarray,
        entries: SparseRows,
        places: Any,
        users: np.ndarray,
        items: np.ndarray,
    ) -> np.ndarray:
        values, (low, high) = (
            entries.values[places].astype(np.float64),
            self._limits(users, items),
        )
        if self.delta is not None:
            low, high = narrowed(low, high, values, self.delta)
        pull = (
            self.reg
            if entries.weights is None
            else self.reg * entries.weights[places].astype(np.float64)
        )
        return np.clip((fitted + pull * values) / (1 + pull), low, high)
