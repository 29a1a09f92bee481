"""SVD++: factors that also learn from which items a user has seen."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from mcfast._kernels.padding import padded, padded_zeros
from mcfast._parameters import Rule, number
from mcfast.data.inputs import as_pairs, as_ratings
from mcfast.data.matrices import is_sparse
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply
from mcfast.models.factor.grid import Grid
from mcfast.models.factor.penalised import Start
from mcfast.models.factor.sgd import SGD, Descent, SGDScorer
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.solvers.loop import Fit, Sweep
from mcfast.solvers.problem import Problem

# When its centre moves, a user's best vector moves about this share of the way: the
# ratings hold it back.
_FOLLOW = 0.5


@dataclass(eq=False)
class SVDppItems(Factors):
    implicit: Annotated[np.ndarray, "items, rank"]  # the p_j


@dataclass(eq=False, kw_only=True)
class SVDppScorer(SGDScorer, saved_as="svdpp"):
    items: SVDppItems

    @property
    def implicit_factors_(self) -> np.ndarray:
        return self.items.implicit.copy()

    def fold_in(
        self,
        entries: SparseRows,
        side: str,
        other: Any,
        n_jobs: int | None,
        start: Any = None,
    ) -> Factors:
        if side == "item":
            folded = super().fold_in(entries, side, other, n_jobs)
            return SVDppItems(**vars(folded), implicit=np.zeros_like(folded.factors))
        used, pattern = _pattern(
            entries.with_values(entries.values.astype(np.float64)), None
        ).used_columns()
        centres = multiply(pattern, other.implicit[used], n_jobs)
        explained = LowRank(Factors.of(centres, dtype=self.dtype), other)
        products = (
            explained.score(entries.rows(), entries.indices, n_jobs)
            - other.biases[entries.indices]
        )
        folded = super().fold_in(
            entries.with_values(entries.values - products), side, other, n_jobs
        )
        folded.factors[:] += centres
        return folded


@dataclass(eq=False, repr=False)
class SVDpp(SGD):
    """SVD++: matrix factorisation that also learns from which items a user has seen.

    It is `SGD` with ``z_u = x_u + sum p_j / sqrt(|N(u)|)`` as the user's vector. The
    sum is over the items N(u) that u has rated, and those given to `fit` as `implicit`.
    It lowers the squared error of ``mu + b_u + b_i + z_u . y_i`` plus L2 penalties on
    x, y, p and the biases.

    An epoch of SGD is followed by one gradient step on all p_j, so its cost is linear
    in the number of ratings.

    Parameters
    ----------
    rank : int, default=32
        The number of factors.
    reg : float or "auto", default="auto"
        The penalty on the factors. "auto" lowers it from epoch to epoch, so that the
        best epoch on held-out ratings also chooses the penalty; if none beats the
        biases alone, the factors are zero. With nothing held out, "auto" is set from
        the size and the noise of the data.
    learning_rate : float, default=0.06
        The first epoch's rate, which falls with the epochs and with a row's number of
        ratings. If the descent diverges, it restarts at half the rate.
    biases : bool, default=True
        Whether to fit mu and the biases.
    bias_reg : float or "auto", default="auto"
        The penalty on the biases, in ratings. "auto" estimates it as `Baseline` does.
    max_iter : int, default=3000
        The most epochs.
    tol : float, default=1e-4
        The least gain in held-out RMSE, in standard deviations, that counts; with
        nothing held out, the least change of the training RMSE. 0 makes exactly
        `max_iter` epochs.
    validation_fraction : float, default=0.1
        The share of the ratings held out to find the best number of epochs, which are
        then made on all ratings. From 2.5 million ratings, only the last is. At most
        100,000 are held out, and none if that would be under 30.
    warm_start : bool, default=False
        Whether `fit` starts from the factors of the last fit. It then holds nothing
        out, and ``reg="auto"`` keeps `reg_`.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the fit and of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting factors, the order of the ratings and the choice of the
        held-out ratings.
    verbose : bool or None, default=None
        Whether to show a progress bar. None shows one on a terminal, once a fit has
        taken two seconds.
    implicit_reg : float, default=2.0
        The penalty on each p_j, as a multiple of that on the factors of an average
        item.

    Attributes
    ----------
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        The whole vectors z, and y, scaled so that their product is in the data's units.
    rank_ : int
        The number of factors.
    implicit_factors_ : ndarray of shape (n_items, rank_)
        The p_j.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        b_u and b_i; zeros without biases.
    offset_ : float
        The mean, mu; 0 without biases.
    reg_ : float
        The penalty on the factors at the end of the fit.
    bias_reg_ : tuple of two floats or None
        The penalties on the users' biases and on the items'; None without biases.
    learning_rate_ : float
        The number that `learning_rate` stands for.
    unit_ : float
        The standard deviation by which the values were divided.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings or, with
        biases, the ends of an even scale such as stars.
    history_ : DataFrame
        One row for each epoch, with the training RMSE, the penalty, the rate and any
        held-out RMSE.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    Y. Koren, "Factorization Meets the Neighborhood: a Multifaceted Collaborative
    Filtering Model", KDD, 2008.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.SVDpp(rank=2).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    >>> model.implicit_factors_.shape
    (20, 2)
    """

    _: KW_ONLY
    implicit_reg: float = 2.0
    learning_rate: float = 0.06

    l1_ratio: ClassVar[float] = 0.0  # type: ignore[misc]  # not a parameter here
    compared_up_to = 2e7
    _rules: ClassVar[dict[str, Rule]] = {"implicit_reg": number(0, strict=True)}
    _schedule = SGD._schedule._replace(first=1.1)

    def fit(self, X: Any, y: Any = None, *, implicit: Any = None) -> Self:
        """Fit to ratings, and to pairs that were seen but not rated.

        Parameters
        ----------
        X : Ratings, DataFrame, matrix or array of shape (n, 2)
            The ratings: `Ratings`, a frame with one rating a row, a matrix with users
            as rows, or (user, item) pairs.
        y : array-like of shape (n,) or None, default=None
            The values, where `X` holds pairs.
        implicit : DataFrame, (n, 2) array, sparse matrix or Ratings, default=None
            More (user, item) pairs for N(u). Their users and items become known to the
            model, and lists do not leave these pairs out.

        Returns
        -------
        SVDpp
            This model, fitted.
        """
        if implicit is None:
            return self._fit(X, y)
        ratings, seen = as_ratings(X, y), _as_seen(implicit)
        if (ratings.item_index.look_up(seen.item_ids, "item") < 0).all():
            raise ValueError(
                "implicit holds none of the rated items: it must use the same ids as "
                "the ratings"
            )
        indexes = (
            ratings.user_index.union(seen.user_ids, "user"),
            ratings.item_index.union(seen.item_ids, "item"),
        )
        return self._fit(
            ratings.reindexed(*indexes), None, implicit=seen.reindexed(*indexes).by_user
        )

    def _solve(self, ratings: Ratings, implicit: SparseRows | None = None) -> Fit[Any]:
        warm = self._warm_start(ratings)

        def sweeps(problem: Problem, start: Start) -> Iterator[Sweep]:
            first = np.zeros((problem.shape[1], self.rank), problem.dtype)
            if start.n_done and isinstance(start.state.items, SVDppItems):
                first = start.state.items.implicit[:, : self.rank]
            elif warm is not None and isinstance(warm.items, SVDppItems):
                first[:, : warm.rank_] = warm.items.implicit[
                    :, : self.rank
                ] / math.sqrt(problem.unit)
            pattern = _pattern(problem.by_user, implicit)
            descent = partial(
                ImplicitDescent,
                pattern,
                pattern.transposed(self.n_jobs),
                first,
                self.implicit_reg,
            )
            return self._descend(descent, problem, start)

        fit, learned = self._solve_by(sweeps, ratings)
        # Where the biases alone did best, there are no p_j, and the factors supply the
        # zeros.
        items = fit.state.items
        found = getattr(items, "implicit", items.rows)[:, : self.rank] * math.sqrt(
            learned["unit_"]
        )
        fit.state.items = SVDppItems(**vars(items) | {"implicit": found})
        learned["held_out_error"] = fit.history[-1].get("validation_rmse", 0)
        return fit.of(SVDppScorer.extending(fit.state, **learned))


def _as_seen(implicit: Any) -> Ratings:
    if isinstance(implicit, Ratings):
        return implicit
    if is_sparse(implicit):
        return Ratings.from_matrix(implicit, kind="counts")
    return Ratings(*as_pairs(implicit)[:2])


def _pattern(rated: SparseRows, implicit: SparseRows | None) -> SparseRows:
    """N(u) for every user, with 1 / sqrt(|N(u)|) as the values. Pairs of weight 0 are
    left out.
    """
    seen = rated if rated.weights is None else rated.select(rated.weights > 0)
    if implicit is not None:
        positive = (
            implicit.values != 0
            if implicit.weights is None
            else (implicit.values != 0) & (implicit.weights > 0)
        )
        both = (
            seen.with_values(np.ones(len(seen), bool)).to_scipy()
            + implicit.with_values(positive).to_scipy()
        )
        seen = SparseRows(
            both.indptr.astype(np.int64),
            both.indices.astype(np.int32),
            both.data,
            rated.n_columns,
        )
    shares = (np.maximum(seen.counts, 1) ** -0.5).astype(rated.values.dtype)
    return SparseRows(
        seen.indptr, seen.indices, shares.repeat(seen.counts), rated.n_columns
    )


class ImplicitDescent(Descent):
    """The state holds each user's whole vector z = x + N p, where N is the pattern.

    In those terms the p_j appear only in the penalties, sum w_u |z_u - (N p)_u|^2 + m
    |p|^2. SGD shrinks z towards its centre N p, and then p takes a preconditioned step
    on that ridge regression, with an exact line search.
    """

    user_centres: np.ndarray

    def __init__(
        self,
        by_user: SparseRows,
        by_item: SparseRows,
        first: np.ndarray,
        implicit_reg: float,
        problem: Problem,
        grid: Grid,
        start: Start,
    ) -> None:
        super().__init__(problem, grid, start)
        self.by_user, self.by_item, self.n_jobs, dtype = (
            by_user,
            by_item,
            problem.n_jobs,
            problem.dtype,
        )
        self.weights = problem.user_weights.astype(dtype)
        diagonal = by_item.row_sums(
            None, problem.user_weights / np.maximum(by_user.counts, 1), self.n_jobs
        )
        self.penalty = float(implicit_reg * diagonal.sum() / np.count_nonzero(diagonal))
        self.preconditioner = (1 / (diagonal + self.penalty)).astype(dtype)[:, None]
        self.follow = np.where(self.weights > 0, _FOLLOW, 1).astype(dtype)[:, None]
        self.implicit = padded(first)
        fields: dict[str, Any] = vars(self.state.items) | {"implicit": self.implicit}
        self.state.items = SVDppItems(**fields)
        self.user_centres = padded(multiply(by_user, self.implicit, self.n_jobs))
        self.own = padded_zeros(problem.shape[0], self.state.rank_, dtype)

    def epoch(self, rate: float, l2: float, l1: float, first_shift: int) -> float:
        squared_errors = super().epoch(rate, l2, l1, first_shift)
        # The caller notices a divergence.
        with np.errstate(over="ignore", invalid="ignore"):
            self._step_implicit()
        return squared_errors

    def _step_implicit(self) -> None:
        users = self.state.users.rows
        np.subtract(users, self.user_centres, out=self.own)
        self.own *= self.weights[:, None]
        descent = multiply(self.by_item, self.own, self.n_jobs)
        descent -= self.penalty * self.implicit
        direction = self.preconditioner * descent
        moves = multiply(self.by_user, direction, self.n_jobs)
        curvature = self.weights @ np.square(moves, out=self.own)
        curvature += self.penalty * np.einsum("ij,ij->j", direction, direction)
        lengths = np.einsum("ij,ij->j", descent, direction) / np.where(
            curvature > 0, curvature, 1
        )
        self.implicit += lengths * direction
        moves *= lengths
        self.user_centres += moves
        moves *= self.follow
        users += moves
