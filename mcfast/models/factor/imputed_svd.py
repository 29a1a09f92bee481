"""The SVD of a matrix whose gaps are filled with means."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Positive, Rule, draw_seed, number
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.mean_filled import less_item_means, mean_filled, row_means
from mcfast.linalg.products import multiply
from mcfast.linalg.svd import fill_block, power_step
from mcfast.scoring.factors import Factors
from mcfast.scoring.fold_in import FactorScorer
from mcfast.solvers.holdout import hold_out
from mcfast.solvers.loop import Fit, Sweep
from mcfast.solvers.problem import Problem

# Vectors beyond the rank, which make the power iteration converge sooner.
_OVERSAMPLING = 12
# For rank="auto": the highest rank where nothing can be held out, and the highest that
# validation tries.
_PAPERS_RANK, _LARGEST_AUTO_RANK = 14, 52
# That validation's share of the ratings, and its number of power steps.
_HELD_OUT_SHARE, _VALIDATION_STEPS = 0.1, 4


@dataclass(eq=False)
class MeanFilledItems(Factors):
    # What fills each item's gaps, in standard deviations.
    means: Annotated[np.ndarray, "items"]


@dataclass(eq=False, kw_only=True)
class ProjectionScorer(FactorScorer, saved_as="imputed-svd"):
    items: MeanFilledItems
    singular_values_: Annotated[np.ndarray, "rank"]
    unit_: Positive

    def fold_in(
        self, entries: SparseRows, side: str, other: Factors, n_jobs: int | None
    ) -> Factors:
        entries = _unweighted(entries).standardized(self.offset, self.unit_, np.float64)
        folded = _project(entries, side, other, self.unit_)
        folded.rescale(self.unit_)
        return folded.astype(self.dtype)


@dataclass(eq=False, repr=False)
class ImputedSVD(Model):
    """The truncated SVD of the matrix whose gaps are filled with means.

    It fills each gap with its item's mean, subtracts each user's mean rating, finds the
    nearest matrix of the given rank, and adds the users' means back. The filled matrix
    is sparse plus rank two, and is never formed. New users and items are folded in by
    projection.

    On sparse data the filled cells outnumber the ratings, so this is less accurate than
    the models that fit the ratings alone. It takes no weights other than 0 and 1.

    Parameters
    ----------
    rank : int or "auto", default="auto"
        The number of singular values kept. "auto" takes the best of 1 to 52 on a
        held-out tenth of the ratings; with ``tol=0`` or fewer than 300 ratings it is at
        most 14.
    max_iter : int, default=300
        The most steps of the power iteration.
    tol : float, default=1e-4
        The relative change of the singular values at which the power iteration stops.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the fit and of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the start of the power iteration and the choice of the held-out ratings.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        The singular vectors, each times the root of its singular value.
    rank_ : int
        The number of factors.
    singular_values_ : ndarray of shape (rank_,)
        In the data's units, the largest first.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        Each user's mean rating less `offset_`; and zeros.
    offset_ : float
        The mean of all ratings.
    unit_ : float
        The standard deviation by which the values were divided.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings, or the
        ends of an even scale such as stars.
    history_ : DataFrame
        One row for each step, with the time and the change of the singular values.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    B. Sarwar, G. Karypis, J. Konstan and J. Riedl, "Application of Dimensionality
    Reduction in Recommender System: A Case Study", WebKDD Workshop, 2000.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.ImputedSVD(rank=1).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    """

    rank: int | str = "auto"
    _: KW_ONLY
    max_iter: int = 300
    tol: float = 1e-4
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    has_biases = True
    compared_up_to = 2e7
    _rank_is_cap = True
    _rules: ClassVar[dict[str, Rule]] = {"rank": number(1, integer=True, also=["auto"])}

    def _solve(self, ratings: Ratings) -> Fit:
        problem = Problem.standardized(
            _unweighted(ratings.by_user), True, self.dtype, self.n_jobs
        )
        seed = draw_seed(self.random_state)
        rank = (
            self._best_rank(problem, seed) if isinstance(self.rank, str) else self.rank
        )
        fit = self._loop().run(self._steps(problem, rank, seed))
        state, nobody = (
            fit.state,
            SparseRows.from_dense(np.full((1, problem.shape[1]), np.nan)),
        )
        state.users.unknown[: state.rank_] = _project(
            nobody, "user", state.items, 1.0
        ).factors[0]
        state.singular_values_ *= problem.unit
        return fit.of(state.rescale(problem.unit, problem.offset))

    def _best_rank(self, problem: Problem, seed: int) -> int:
        parts = hold_out(problem, _HELD_OUT_SHARE, seed) if self.tol else None
        if parts is None:
            return min(_PAPERS_RANK, max(2, min(problem.shape) // 4))
        (part, held_out), users = parts, parts[1].rows()
        steps = self._steps(part, _LARGEST_AUTO_RANK, seed)
        state = [next(steps).state for _ in range(_VALIDATION_STEPS)][-1]
        terms = state.users.factors[users] * state.items.factors[held_out.indices]
        errors = (
            terms.cumsum(axis=1)
            - (held_out.values - state.users.biases[users])[:, None]
        )
        return 1 + int(np.einsum("ij,ij->j", errors, errors, dtype=np.float64).argmin())

    def _steps(self, problem: Problem, rank: int, seed: int) -> Iterator[Sweep]:
        (n_users, n_items), dtype = problem.shape, problem.dtype
        filled, user_means, item_means = mean_filled(
            problem.by_user, problem.by_item, 0.0, self.n_jobs
        )
        problem.release()
        rank, width = (
            min(rank, n_users, n_items),
            min(rank + _OVERSAMPLING, n_users, n_items),
        )
        users, items = (
            Factors.zeros(n_users, rank, dtype),
            MeanFilledItems.zeros(n_items, rank, dtype, means=item_means),
        )
        users.biases[:] = user_means
        state = ProjectionScorer(
            users=users,
            items=items,
            singular_values_=np.zeros(rank),
            unit_=problem.unit,
        )
        right, before = (
            fill_block(None, n_items, width, dtype, np.random.default_rng(seed)),
            np.zeros(rank),
        )
        while True:
            found = power_step(filled, right, self.n_jobs)
            right, (left, values, kept) = found.right, found.leading(rank)
            state.users.factors[:], state.items.factors[:] = (
                left * np.sqrt(values),
                kept * np.sqrt(values),
            )
            state.singular_values_ = values = values.astype(np.float64)
            # Small values carry the rounding errors of the largest.
            change = float(
                np.max(
                    np.abs(values - before)
                    / np.maximum(values, 0.02 * values[0] + 1e-3)
                )
            )
            before = values
            yield Sweep(state, change)


def _unweighted(entries: SparseRows) -> SparseRows:
    if entries.weights is None:
        return entries
    if not np.isin(entries.weights, (0, 1)).all():
        raise ValueError(
            "ImputedSVD cannot use weights, as an SVD counts all cells alike: drop "
            "them, or use ALS"
        )
    return entries.select(entries.weights > 0)


def _project(entries: SparseRows, side: str, other: Any, unit: float) -> Factors:
    """The least-squares factors of filled rows. Entries and result are standardised;
    `other` is in `unit`s.
    """
    factors, means = (
        other.factors.astype(np.float64) / math.sqrt(unit),
        row_means(entries),
    )
    if side == "user":
        item_means = other.means
        filling = item_means @ factors - np.outer(means, factors.sum(axis=0))
    else:
        item_means = means
        filling = (
            np.outer(means, factors.sum(axis=0))
            - other.biases.astype(np.float64) / unit @ factors
        )
    touched, gaps = less_item_means(entries, side, item_means).used_columns()
    inverse = np.linalg.pinv(factors.T @ factors, 1e-6, hermitian=True)
    rows = (multiply(gaps, factors[touched]) + filling) @ inverse
    return (
        Factors.of(rows, means)
        if side == "user"
        else MeanFilledItems.of(rows, means=means)
    )
