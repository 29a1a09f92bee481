"""Probabilistic latent semantic analysis of counts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels.padding import padded
from mcfast._parameters import Positive, Rule, draw_seed, number
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.counts import CountModel, use_average_user
from mcfast.models.plsa.aspects import ClassMixture, Pass, normalize_rows, temper
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.factors import Factors
from mcfast.scoring.fold_in import FactorScorer, entries_of
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import Update, Users
from mcfast.serving.ranking import held_out_ndcg
from mcfast.solvers.loop import Fit, Sweep, relative_change
from mcfast.solvers.problem import Problem

# EM multiplies, so a chance that underflowed to zero would never come back.
_LEAST_CHANCE = 1e-15
# EM is slow to leave its start, where all classes are alike. So it may not stop for
# this many steps, and validation then waits this many for a gain.
_FIRST_STOP, _PATIENCE = 20, 10
_FOLD_IN_STEPS = 50  # of EM, for a new row


@dataclass(eq=False, kw_only=True)
class PLSAScorer(FactorScorer, saved_as="plsa"):
    class_sizes_: Annotated[np.ndarray, "rank"]
    tempering: Positive

    learns_from_counts = True

    def fold_in(
        self, entries: SparseRows, side: str, other: Factors, n_jobs: int | None
    ) -> Factors:
        """Both sides are the same EM on rows, as the likelihood is symmetric; they
        differ in what adds up to 1.
        """
        used, counts = (
            positive_counts(entries).standardized(0.0, 1.0, np.float64).used_columns()
        )
        folded = Factors.of(np.ones((entries.n_rows, self.rank_)))
        fixed = temper(padded(other.factors[used], np.float64), self.tempering)
        step = Pass(counts, self.rank_, gaussian=False, for_items=False, n_jobs=n_jobs)
        for _ in range(_FOLD_IN_STEPS):
            step.run(temper(folded.rows, self.tempering), fixed)
            if side == "user":
                normalize_rows(folded.rows)
            else:
                folded.factors[:] /= np.maximum(self.class_sizes_, 1e-300)
        folded = folded.astype(self.dtype)
        if side == "user":
            folded.rows[~folded.rows.any(axis=1)] = self.users.unknown
        return folded

    def updated(self, update: Update, n_jobs: int | None) -> Self:
        """P(item | c) is an item's share of a class's counts, so it is worked out again
        once the classes have grown.
        """
        new, counts = (
            super().updated(update, n_jobs),
            positive_counts(update.after.by_user),
        )
        new.class_sizes_ = (
            counts.row_sums(counts.values, n_jobs=n_jobs) @ new.users.factors
        )
        touched = np.flatnonzero(update.added.column_counts)
        folded = new.fold_in(
            entries_of("item", update.after, touched, n_jobs), "item", new.users, n_jobs
        )
        new.items = items = new.items.take(np.arange(len(new.items)))
        items.factors[:] *= self.class_sizes_ / np.maximum(new.class_sizes_, 1e-300)
        items.rows[touched] = folded.rows
        items.rows /= np.maximum(items.rows.sum(axis=0, dtype=np.float64), 1e-30)
        return new

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """P(c | u) is the mean of the posteriors of the user's counts, so each brings
        its share of P(item | c).
        """
        history, items, counts = (
            user.histories,
            self.items.factors,
            positive_counts(user.histories),
        )
        mixture = self.fold_in(history, "user", self.items, n_jobs).factors.astype(
            np.float64
        )
        posteriors = temper(mixture * items[counts.indices], self.tempering)
        normalize_rows(posteriors)
        parts, shares = np.zeros(len(history)), counts.values / counts.values.sum()
        parts[np.isin(history.indices, counts.indices)] = shares * (
            posteriors @ items[item]
        )
        return parts


@dataclass(eq=False, repr=False)
class PLSA(ClassMixture, CountModel):
    """Probabilistic latent semantic analysis of counts: each user is a mixture of
    classes of taste.

    A user picks a class c, and the class picks an item, so
    ``P(i | u) = sum_c P(i | c) P(c | u)``. EM maximises the log-likelihood
    ``sum n_ui log P(i | u)`` of the counts n. Predictions are P(i | u).

    Parameters
    ----------
    rank : int, default=32
        The number of classes.
    tempering : float, default=1.0
        The power, from 0.1 to 1, to which the E step raises ``P(i | c) P(c | u)``.
        Below 1 it smooths the classes, and EM then raises the tempered likelihood
        instead.
    max_iter : int, default=1000
        The most steps of EM.
    tol : float, default=1e-4
        The least gain in held-out NDCG that counts; with nothing held out, the least
        relative change of the log-likelihood. 0 makes exactly `max_iter` steps.
    validation_fraction : float, default=0.1
        The share of the pairs held out to find the best number of steps, which are then
        made on all counts. Nothing is held out if that is fewer than 30 pairs.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the fit and of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting classes and the choice of the held-out entries.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        P(c | u) and P(i | c). The model has no biases.
    rank_ : int
        The number of classes.
    class_sizes_ : ndarray of shape (rank_,)
        The total count that each class accounts for.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    history_ : DataFrame
        One row for each step, with the log-likelihood per count and any held-out NDCG.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    T. Hofmann, "Probabilistic Latent Semantic Analysis", Uncertainty in Artificial
    Intelligence, 1999.

    Examples
    --------
    >>> import mcfast
    >>> baskets = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "oil", "salt"]
    ... )
    >>> model = mcfast.PLSA(rank=2).fit(baskets)
    >>> model.recommend_for(["tea"], n=1).round(2)
      item  score  rank
    0  jam    0.5     1
    """

    rank: int = 32
    _: KW_ONLY
    tempering: float = 1.0
    max_iter: int = 1000
    tol: float = 1e-4
    validation_fraction: float = 0.1
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    compared_up_to = 2e7
    _rules: ClassVar[dict[str, Rule]] = {"tempering": number(0.1, 1)}

    def _solve(self, ratings: Ratings) -> Fit:
        counts, seed = self._counts(ratings), draw_seed(self.random_state)
        problem = Problem(
            counts, 0.0, float(counts.values.max()), np.dtype(self.dtype), self.n_jobs
        )
        share, ndcg = self.validation_fraction, held_out_ndcg(counts)
        fit = self._loop().stop_early(
            lambda part, _: self._steps(part, seed),
            problem,
            share,
            seed,
            _PATIENCE,
            ndcg,
        )
        use_average_user(fit.state.users, counts)
        return fit

    def _steps(self, problem: Problem, seed: int) -> Iterator[Sweep]:
        counts, rank, rng = problem.by_user, self.rank, np.random.default_rng(seed)
        state = LowRank.zeros(problem.shape, rank, problem.dtype)
        item_totals = counts.column_sums(counts.values, n_jobs=self.n_jobs)
        state.users.factors[:] = 1 / rank
        state.items.factors[:] = item_totals[:, None] * rng.exponential(
            size=state.items.factors.shape
        )
        state.items.factors[:] /= state.items.factors.sum(axis=0, dtype=np.float64)
        floors = (_LEAST_CHANCE * (item_totals > 0)).astype(problem.dtype)[:, None]
        step = Pass(counts, rank, gaussian=False, for_items=True, n_jobs=self.n_jobs)
        name, objective = (
            "log_likelihood" if self.tempering == 1 else "tempered_log_likelihood",
            -math.inf,
        )

        for done in range(self.max_iter):
            users, items = (
                temper(side.rows, self.tempering) for side in (state.users, state.items)
            )
            previous, objective = (
                objective,
                step.run(users, items) / self.tempering / item_totals.sum(),
            )
            normalize_rows(users)
            items *= step.item_sums()
            sizes = state.items.factors.sum(axis=0, dtype=np.float64)
            state.items.factors[:] /= np.maximum(sizes, 1e-30).astype(problem.dtype)
            np.maximum(state.items.factors, floors, out=state.items.factors)
            scorer = PLSAScorer.extending(
                state, class_sizes_=sizes * problem.unit, tempering=self.tempering
            )
            yield Sweep(
                scorer,
                relative_change(previous, objective, floor=1),
                {name: objective},
                done >= _FIRST_STOP,
            )
