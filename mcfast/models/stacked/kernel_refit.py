"""A kernel ridge regression for each user, on another model's item factors."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from mcfast._checks import check_memory
from mcfast._kernels import kernel_ridge, threads
from mcfast._kernels.padding import padded
from mcfast._parameters import Amount, Positive, Rule, number
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows, indptr_of
from mcfast.errors import NoRatingsError
from mcfast.linalg.products import multiply
from mcfast.models.stacked.second_stage import SecondStage, SecondStageScorer
from mcfast.scoring.factors import Factors, Rows, take_rows
from mcfast.scoring.fold_in import FactorScorer
from mcfast.scoring.scorer import Update, Users
from mcfast.solvers.loop import Fit

_ROW_MULTIPLE = 16  # the kernel reads a user's support in whole cache lines
# Lists work out the kernel for a multiple of this many items at a time.
_STRIP_ITEMS = 64


@dataclass(eq=False)
class Regressions(Rows):
    """Each user's support (the rated items that take part, as `places`), and its
    coefficients in the data's units.
    """

    supports: Annotated[np.ndarray, "index<places: users, support"]
    coefficients: Annotated[np.ndarray, "users, support"]
    lengths: Annotated[np.ndarray, "index<support+1: users"]

    @classmethod
    def blank(cls, n_users: int, dtype: np.dtype, room: int = 0) -> Regressions:
        return cls(
            np.zeros((n_users, room), np.int32),
            np.zeros((n_users, room), dtype),
            np.zeros(n_users, np.int32),
        )


@dataclass(eq=False, kw_only=True)
class KernelScorer(SecondStageScorer, saved_as="kernel-refit"):
    """Supports name items by their place in the order of popularity, which stays true
    when items are added.
    """

    # The items' unit factors at the time of the fit, by place.
    directions: Annotated[np.ndarray, "places, rank"]
    # From 1; 0 for an item that came later.
    places: Annotated[np.ndarray, "index<places: items"]
    level: Annotated[np.ndarray, ""]  # the mean of what the biases leave
    regressions: Regressions
    reg: Positive
    gamma: Positive
    max_items: Annotated[int, number(1, integer=True)]
    blend: Amount

    def is_consistent(self) -> bool:
        return self.regressions.supports.shape[1] % _ROW_MULTIPLE == 0

    def regress(
        self, entries: SparseRows, users: Factors, n_jobs: int | None
    ) -> Regressions:
        """Fit a regression to each row of `entries`. `users` holds the same users' rows
        of the base.
        """
        limit, dtype = min(self.max_items, len(self.directions) - 1), self.base.dtype
        targets, places = (
            _less_biases(entries, users, self.base) - self.level,
            self.places[entries.indices],
        )
        usable = (
            places > 0
            if entries.weights is None
            else (places > 0) & (entries.weights > 0)
        )
        entries = replace(entries, indices=places, values=targets, times=None).select(
            usable
        )
        keep = np.ones(len(entries), bool)
        for user in np.flatnonzero(entries.counts > limit):
            row = slice(*entries.indptr[user : user + 2])
            keep[row] = (
                entries.indices[row]
                <= np.partition(entries.indices[row], limit - 1)[limit - 1]
            )
        entries = entries.select(keep)

        room = math.ceil(limit / _ROW_MULTIPLE) * _ROW_MULTIPLE
        n_threads = threads(n_jobs, float(np.sum(entries.counts**2.0)) * users.rank / 8)
        check_memory(
            (4 + dtype.itemsize) * room * (entries.n_rows + n_threads * room),
            f"max_items={limit}",
        )
        found = Regressions.blank(entries.n_rows, dtype, room)
        found.supports[np.arange(room) < entries.counts[:, None]], found.lengths[:] = (
            entries.indices,
            entries.counts,
        )
        ridges = (
            np.full(len(entries), self.reg)
            if entries.weights is None
            else self.reg / entries.weights
        )
        system = (
            entries.indptr,
            entries.indices,
            entries.values.astype(dtype),
            ridges.astype(dtype),
        )
        kernel_ridge.fit(
            *system,
            padded(self.directions),
            users.rank,
            self.gamma,
            found.coefficients,
            n_threads,
        )
        return found

    def _known(self, users: np.ndarray) -> Regressions:
        if not self.regressions.supports.size and (users >= 0).any():
            raise NoRatingsError("KernelRefit needs to score the users that it knows")
        return self.regressions

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        base, known = self.base, self._known(users.positions)
        scores, effects = (
            base.score(users.positions, items, n_jobs),
            base.time_effects(users.positions, items, times),
        )
        refitted = np.flatnonzero(
            (items >= 0) & (take_rows(known.lengths, users.positions) > 0)
        )
        rows, items, own = (
            users.positions[refitted],
            items[refitted],
            np.empty(len(refitted)),
        )
        asked, places = np.unique(items, return_inverse=True)
        kernel_ridge.score(
            rows,
            places.astype(np.int32),
            known.lengths,
            known.supports,
            known.coefficients,
            padded(self.directions),
            padded(_unit_rows(base.items.factors[asked]), base.dtype),
            self.gamma,
            own,
            threads(n_jobs, 100 * len(rows) * base.rank_),
        )
        own += (
            base.offset
            + self.level
            + base.users.biases[rows]
            + base.items.biases[items]
        )
        scores[refitted] += self.blend * (own - scores[refitted])
        return scores + effects

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        scorer, owners = self, np.arange(len(users)).repeat(items.shape[1])
        if users.are_new:  # they take the place of the known ones
            rows = self.base.user_rows(users, n_jobs)
            scorer = replace(
                self,
                base=replace(self.base, users=rows),
                regressions=self.regress(users.histories, rows, n_jobs),
            )
            users = replace(users, positions=np.arange(len(users), dtype=np.int32))
        return scorer.score_pairs(
            users.take(owners), items.ravel(), None, n_jobs
        ).reshape(items.shape)

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        """Users share most of their items, so the kernel is worked out once for all of
        them, a strip at a time.
        """
        base, rows = self.base, self.base.user_rows(users, n_jobs)
        if users.are_new:
            own = self.regress(users.histories, rows, n_jobs)
        else:
            own = self._known(users.positions).take(users.positions)
        filled = np.arange(own.supports.shape[1]) < own.lengths[:, None]
        entries = SparseRows(
            indptr_of(own.lengths),
            own.supports[filled],
            own.coefficients[filled],
            users.n_items,
        )
        used, entries = entries.used_columns()
        directions, queries = (
            self.directions[used],
            _unit_rows(base.items.factors).astype(base.dtype),
        )
        scores, blends = (
            base.score_rows(rows),
            (self.blend * (own.lengths > 0))[:, None],
        )
        levels, step = (
            (base.offset + self.level + rows.biases)[:, None],
            _STRIP_ITEMS * (1 + 2048 // len(used)),
        )
        for start in range(0, len(queries), step):
            strip = slice(start, start + step)
            kernel = directions @ (queries[strip].T * float(self.gamma))
            kernel -= self.gamma
            refitted = (
                multiply(entries, np.exp(kernel, out=kernel), n_jobs)
                + levels
                + base.items.biases[strip]
            )
            scores[:, strip] += blends * (refitted - scores[:, strip])
        return scores

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        new, touched = (
            super().updated(update, n_jobs),
            np.flatnonzero(update.added.counts).astype(np.int32),
        )
        new.places = take_rows(self.places, update.sources["item"])
        histories = _less_time_effects(
            new.base, update.after.by_user.take_rows(touched), touched
        )
        refitted = new.regress(histories, new.base.users.take(touched), n_jobs)
        new.regressions = self.regressions.placed(
            update.sources["user"], touched, refitted
        )
        return new

    def without_ratings(self) -> Self:
        """A support lists what a user rated, and the coefficients can be turned back
        into the values.
        """
        return replace(
            super().without_ratings(),
            regressions=Regressions.blank(len(self.base.users), self.base.dtype),
        )

    def without_users(self) -> Self:
        return replace(
            super().without_users(), regressions=Regressions.blank(0, self.base.dtype)
        )

    def restricted(self, items: np.ndarray, train: Ratings | None) -> Self:
        # Place 0 stays, for the items that came later.
        used, places = np.unique(np.append(0, self.places[items]), return_inverse=True)
        return replace(
            super().restricted(items, train),
            directions=self.directions[used],
            places=places[1:].astype(self.places.dtype),
        )


@dataclass(eq=False, repr=False)
class KernelRefit(SecondStage):
    """A kernel ridge regression for each user, on the item factors of a base model.

    With the item factors scaled to length 1, the kernel is
    ``K_ij = exp(gamma (y_i . y_j - 1))``. A user's coefficients solve
    ``(K + reg / w) a = r``, where r holds the user's ratings less the base's mean and
    biases, and w their weights. A prediction mixes that regression with the base's own.

    Parameters
    ----------
    base : str or Model, default="ALS"
        A linear model of ratings that has factors, or its name. A copy of it is fitted
        afresh.
    reg : float, default=2.0
        The ridge penalty.
    gamma : float, default=2.0
        How quickly the kernel falls as two items differ; above 0 and below 40.
    max_items : int, default=500
        The most ratings of one user that take part; those of the most rated items are
        kept.
    blend : float, default=0.5
        The kernel regression's share of a prediction. 1 is the paper's method alone.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds a base that is given by name.
    verbose : bool or None, default=None
        Whether a base that is given by name shows a progress bar. None shows one on a
        terminal, once a fit has taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        The base's factors. Its other fitted attributes can be read from this model too.
    rank_ : int
        The base's number of factors.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        The base's biases.
    offset_ : float
        The base's mean.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings or, with
        biases, the ends of an even scale such as stars.
    history_ : DataFrame
        The history of the base's fit to all ratings.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the base's fit met its stopping rule.

    References
    ----------
    A. Paterek, "Improving Regularized Singular Value Decomposition for Collaborative
    Filtering", KDD Cup and Workshop, 2007.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.KernelRefit(mcfast.ALS(rank=2)).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    """

    base: str | Model = "ALS"
    reg: float = 2.0
    _: KW_ONLY
    gamma: float = 2.0
    max_items: int = 500
    blend: float = 0.5
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    _rules: ClassVar[dict[str, Rule]] = SecondStage._rules | {
        "reg": number(0, strict=True),
        "gamma": number(0, 40, strict=True),
        "max_items": number(1, integer=True),
        "blend": number(0, 1),
    }

    def _solve(self, ratings: Ratings) -> Fit[KernelScorer]:
        fit, entries = self._fit_base(ratings), ratings.by_user
        base, by_popularity = (
            fit.state,
            np.argsort(-entries.column_counts, kind="stable"),
        )
        timeless = _less_time_effects(
            base, entries, np.arange(ratings.n_users, dtype=np.int32)
        )
        scorer = KernelScorer(
            base=base,
            directions=np.vstack(
                [np.zeros(base.rank_), _unit_rows(base.items.factors)[by_popularity]]
            ).astype(base.dtype),
            places=1 + np.argsort(by_popularity).astype(np.int32),
            level=np.array(
                np.average(
                    _less_biases(timeless, base.users, base), weights=entries.weights
                )
            ),
            regressions=Regressions.blank(0, base.dtype),
            **{
                name: getattr(self, name)
                for name in ("reg", "gamma", "max_items", "blend")
            },
        )
        scorer.regressions = scorer.regress(timeless, base.users, self.n_jobs)
        return fit.of(scorer)


def _unit_rows(factors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(factors.astype(np.float64), axis=1, keepdims=True)
    return factors / np.where(norms > 0, norms, 1)


def _less_biases(entries: SparseRows, users: Factors, base: FactorScorer) -> np.ndarray:
    biases = (
        users.biases.astype(np.float64).repeat(entries.counts)
        + base.items.biases[entries.indices]
    )
    return entries.values - (base.offset + biases)


def _less_time_effects(
    base: FactorScorer, entries: SparseRows, users: np.ndarray
) -> SparseRows:
    if not base.uses_time:
        return entries
    return entries.with_values(
        entries.values
        - base.time_effects(users[entries.rows()], entries.indices, entries.times)
    )
