"""The aspect model of ratings."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._kernels.padding import padded, padded_zeros
from mcfast._parameters import Amounts, Positive, Rule, draw_seed, number
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.plsa.aspects import ClassMixture, Pass, normalize_rows, temper
from mcfast.scoring.factors import Factors
from mcfast.scoring.fold_in import FactorScorer
from mcfast.solvers.biases import BiasSystem
from mcfast.solvers.loop import Fit, Sweep, relative_change
from mcfast.solvers.problem import Problem

# Priors, in ratings: of a user's variance, of a class's variance for an item, and of a
# user's mixture.
_USER_VARIANCE_PRIOR, _ITEM_VARIANCE_PRIOR, _MIXTURE_PRIOR = 20.0, 200.0, 2.0
# Of the classes' random starting means, in standard deviations of the noise.
_START_SPREAD = 0.1
# A floor under the classes' pooled variance, as a share of the variance that the biases
# leave. Stars are discrete, so a class could otherwise shrink to a point.
_LEAST_NOISE = 0.1
# The classes take this many plain steps to part, and half as many with momentum.
_FIRST_STOP = 40
# The most that a validated fit has, and the steps in which it grows to a half.
_MOMENTUM, _RAMP = 0.9, 7
_PATIENCE = 2  # the steps that validation waits for a gain
_FOLD_IN_STEPS = 40  # of EM, for a new row


@dataclass(eq=False)
class ClassItems(Factors):
    """The factors are each class's mean for the item. The other arrays stay in standard
    deviations.
    """

    prior_means: Annotated[np.ndarray, "items"]
    variances: Annotated[np.ndarray, "items, rank"]

    @classmethod
    def at_prior(
        cls, means: np.ndarray, noise: float, rank: int, dtype: DTypeLike
    ) -> ClassItems:
        variances = np.full((len(means), rank), noise, dtype)
        return cls.of(
            means[:, None].repeat(rank, 1),
            dtype=dtype,
            prior_means=means,
            variances=variances,
        )


@dataclass(eq=False, kw_only=True)
class GaussianPLSAScorer(FactorScorer, saved_as="gaussian-plsa"):
    """It holds the steps of EM, which the fit and folding in share."""

    items: ClassItems
    bias_reg_: Amounts
    noise_: Positive  # the variance within classes, in units of `unit_` squared
    spread_: Positive  # the variance left by the user biases alone
    unit_: Positive
    reg: Positive
    tempering: Positive

    def densities(
        self,
        items: ClassItems,
        root_unit: float,
        rows: Any = slice(None),
        dtype: Any = None,
    ) -> np.ndarray:
        """The kernel's three rows for each item: the means, and the tempered half
        precisions and log normalisers.
        """
        variances, rank = items.variances[rows], self.rank_
        packed = padded_zeros(3 * len(variances), rank, dtype or variances.dtype)
        packed[0::3, :rank] = items.rows[rows, :rank] / root_unit
        packed[1::3, :rank] = self.tempering / 2 / variances
        packed[2::3, :rank] = -self.tempering / 2 * np.log(2 * math.pi * variances)
        return packed

    def update_users(
        self, step: Pass, mixtures: np.ndarray, densities: np.ndarray
    ) -> float:
        objective = step.run(temper(mixtures, self.tempering), densities)
        mixtures[:, : self.rank_] += _MIXTURE_PRIOR / self.rank_
        normalize_rows(mixtures)
        return objective

    def update_items(self, items: ClassItems, sums: np.ndarray) -> float:
        """The items' M step, from moments about the present means. Return the sum of
        squares about the new means.
        """
        counts, gaps, squares = (sums[k::3, : self.rank_] for k in range(3))
        means = items.factors
        prior_gaps = items.prior_means.astype(means.dtype)[:, None] - means
        moves = (gaps + self.reg * prior_gaps) / (counts + self.reg)
        squares = np.maximum(
            squares + self.reg * prior_gaps**2 - (counts + self.reg) * moves**2, 0
        )
        items.variances[:] = (squares + _ITEM_VARIANCE_PRIOR * float(self.noise_)) / (
            counts + _ITEM_VARIANCE_PRIOR
        )
        means += moves
        return float(squares.sum(dtype=np.float64))

    def fold_in(
        self, entries: SparseRows, side: str, other: Factors, n_jobs: int | None
    ) -> Factors:
        entries = entries.standardized(self.offset, self.unit_, np.float64)
        folded = (self._fold_in_users if side == "user" else self._fold_in_items)(
            entries, other, n_jobs
        )
        folded.rescale(self.unit_)
        return folded.astype(self.dtype)

    def _fold_in_users(
        self, entries: SparseRows, items: Any, n_jobs: int | None
    ) -> Factors:
        biases = _biases(entries, items.prior_means, self.bias_reg_[0])
        touched, centred = _less(entries, biases).used_columns()
        deviations, mixtures = (
            _deviations(centred, self.spread_),
            _even(entries.n_rows, self.rank_, np.float64),
        )
        step = Pass(
            _over(centred, deviations),
            self.rank_,
            gaussian=True,
            for_items=False,
            n_jobs=n_jobs,
        )
        densities = self.densities(items, math.sqrt(self.unit_), touched, np.float64)
        for _ in range(_FOLD_IN_STEPS):
            self.update_users(step, mixtures, densities)
        return Factors.of(mixtures[:, : self.rank_] * deviations[:, None], biases)

    def _fold_in_items(
        self, entries: SparseRows, users: Factors, n_jobs: int | None
    ) -> Factors:
        user_biases = users.biases.astype(np.float64) / self.unit_
        mixtures = padded(users.factors, np.float64)
        deviations = mixtures.sum(axis=1) / math.sqrt(self.unit_)
        normalize_rows(mixtures)
        temper(mixtures, self.tempering)
        by_user = _over(_less(entries.transposed(n_jobs), user_biases), deviations)
        step = Pass(by_user, self.rank_, gaussian=True, for_items=True, n_jobs=n_jobs)
        items = ClassItems.at_prior(
            _biases(entries, user_biases, self.bias_reg_[1]),
            self.noise_,
            self.rank_,
            np.float64,
        )
        for _ in range(_FOLD_IN_STEPS):
            step.run(mixtures, self.densities(items, 1.0), update_users=False)
            self.update_items(items, step.item_sums())
        return items


@dataclass(eq=False, repr=False)
class GaussianPLSA(ClassMixture):
    """Probabilistic latent semantic analysis of ratings: each user is a mixture of
    classes of taste.

    Each user's ratings are standardised by a smoothed mean m_u and deviation s_u. Such
    a rating of item i is drawn from ``N(mean_ic, variance_ic)`` with chance P(c | u),
    so the prediction is ``m_u + s_u sum_c P(c | u) mean_ic``. EM finds the most
    probable parameters under priors on the means, the variances and the mixtures.
    `class_probabilities` gives P(c | u).

    Parameters
    ----------
    rank : int, default=16
        The number of classes.
    reg : float, default=4.0
        How strongly each class's mean for an item is drawn to that item's bias, in
        ratings.
    tempering : float, default=1.0
        The power, from 0.1 to 1, to which the E step raises each class's share. Below 1
        it smooths the classes.
    max_iter : int, default=1000
        The most steps of EM.
    tol : float, default=1e-4
        The least gain in held-out RMSE, in standard deviations, that counts; with
        nothing held out, the least relative change of the log-likelihood. 0 makes
        exactly `max_iter` steps.
    validation_fraction : float, default=0.1
        The share of the ratings held out to find the best number of steps, which are
        then made on all ratings. These steps have momentum, which saves most of them.
        Nothing is held out if that is fewer than 30 ratings.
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
        ``s_u P(c | u)`` and mean_ic, scaled so that their product is in the data's
        units.
    rank_ : int
        The number of classes.
    user_biases_, item_biases_ : ndarray of shape (n_users,) and (n_items,)
        m_u less `offset_`; and zeros, as the classes' means include the items' biases.
    offset_ : float
        The mean of all ratings.
    bias_reg_ : tuple of two floats
        The penalties on the users' biases and on the items', estimated as `Baseline`
        does.
    noise_ : float
        The pooled variance within the classes, as a share of ``unit_ ** 2``.
    spread_ : float
        The variance that the users' means leave, as a share of ``unit_ ** 2``.
    unit_ : float
        The standard deviation by which the values were divided.
    user_ids_, item_ids_ : ndarray
        The sorted ids, in the order of the rows of the other arrays.
    scale_ : tuple of two floats or None
        The range to which predictions are clipped: the `scale` of the ratings, or the
        ends of an even scale such as stars.
    history_ : DataFrame
        One row for each step, with the log-likelihood per rating and any held-out RMSE.
    n_iter_ : int
        The number of rows of `history_`.
    converged_ : bool
        Whether the fit met its stopping rule.

    References
    ----------
    T. Hofmann, "Latent Semantic Models for Collaborative Filtering", ACM Transactions
    on Information Systems, 2004.

    Examples
    --------
    >>> import numpy as np
    >>> import mcfast
    >>> users, films = np.indices((40, 20))
    >>> stars = np.where(
    ...     users % 2 == films % 2, 5.0, 1.0
    ... )  # even users like even films, and odd users odd ones
    >>> stars[0, :2] = np.nan
    >>> model = mcfast.GaussianPLSA(rank=2, reg=1).fit(stars)
    >>> model.predict(0, [0, 1]).round()
    array([5., 1.])
    >>> model.class_probabilities([0, 1, 2]).shape
    (3, 2)
    """

    rank: int = 16
    reg: float = 4.0
    _: KW_ONLY
    tempering: float = 1.0
    max_iter: int = 1000
    tol: float = 1e-4
    validation_fraction: float = 0.1
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    has_biases = True
    compared_up_to = 2e6
    _rules: ClassVar[dict[str, Rule]] = {
        "tempering": number(0.1, 1),
        "reg": number(0, strict=True),
    }

    def _solve(self, ratings: Ratings) -> Fit[GaussianPLSAScorer]:
        problem = Problem.standardized(ratings.by_user, True, self.dtype, self.n_jobs)
        seed, share = draw_seed(self.random_state), self.validation_fraction
        fit = self._loop().stop_early(
            lambda part, validated: self._steps(part, seed, validated),
            problem,
            share,
            seed,
            _PATIENCE,
        )
        fit.state.users.unknown[:] = fit.state.users.rows.mean(axis=0, dtype=np.float64)
        fit.state.rescale(problem.unit, problem.offset)
        return fit

    def _steps(
        self, problem: Problem, seed: int, validated: bool
    ) -> Iterator[Sweep[GaussianPLSAScorer]]:
        biases, rank, total = (
            BiasSystem(problem).estimate("auto"),
            self.rank,
            problem.user_weights.sum(),
        )
        centred = _less(problem.by_user, biases.users)
        spread = max(_squares(centred).sum() / total, 1e-6)
        deviations = _deviations(centred, spread)
        step = Pass(
            _over(centred, deviations),
            rank,
            gaussian=True,
            for_items=True,
            n_jobs=self.n_jobs,
        )
        problem.release()

        mixtures = _even(problem.shape[0], rank, problem.dtype)
        items = ClassItems.at_prior(biases.items, biases.noise, rank, problem.dtype)
        shake = np.random.default_rng(seed).standard_normal(
            items.factors.shape, np.float32
        )
        items.factors[:] += (
            _START_SPREAD
            * math.sqrt(biases.noise)
            * shake
            * (problem.item_weights > 0)[:, None]
        )
        state = GaussianPLSAScorer(
            users=Factors.of(mixtures[:, :rank], biases.users),
            items=items,
            bias_reg_=(biases.user_penalty, biases.item_penalty),
            noise_=biases.noise,
            spread_=spread,
            unit_=problem.unit,
            reg=self.reg,
            tempering=self.tempering,
        )
        name, objective = (
            "log_likelihood" if self.tempering == 1 else "tempered_log_likelihood",
            -math.inf,
        )
        before = mixtures.copy(), items.rows.copy()
        first_stop = _FIRST_STOP // 2 if validated else _FIRST_STOP
        for done in range(self.max_iter):
            previous, objective = (
                objective,
                state.update_users(step, mixtures, state.densities(items, 1.0)),
            )
            objective /= self.tempering * total
            state.noise_ = max(
                state.update_items(items, step.item_sums()) / total,
                _LEAST_NOISE * biases.noise,
            )
            if validated:
                before = _carry_on(
                    mixtures, items.rows, before, min(done / (done + _RAMP), _MOMENTUM)
                )
            np.multiply(mixtures, deviations[:, None], out=state.users.rows)
            yield Sweep(
                state,
                relative_change(previous, objective, floor=1),
                {name: objective},
                done >= first_stop,
            )


def _carry_on(
    mixtures: np.ndarray,
    means: np.ndarray,
    before: tuple[np.ndarray, np.ndarray],
    momentum: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Nesterov's momentum: add a share of the move from `before` again, in place.
    Return the next `before`.
    """
    reached = mixtures.copy(), means.copy()
    # A chance must stay positive.
    mixtures += np.maximum(momentum * (mixtures - before[0]), -0.5 * mixtures)
    normalize_rows(mixtures)
    means += momentum * (means - before[1])
    return reached


def _even(n_users: int, rank: int, dtype: DTypeLike) -> np.ndarray:
    return padded(np.broadcast_to(1 / rank, (n_users, rank)), dtype)


def _less(entries: SparseRows, per_row: np.ndarray) -> SparseRows:
    return replace(
        entries,
        values=entries.values
        - np.repeat(per_row.astype(entries.values.dtype), entries.counts),
    )


def _over(entries: SparseRows, per_row: np.ndarray) -> SparseRows:
    return replace(
        entries,
        values=entries.values
        / np.repeat(per_row.astype(entries.values.dtype), entries.counts),
    )


def _weighted(entries: SparseRows, values: np.ndarray) -> np.ndarray:
    return entries.row_sums(entries.with_values(values).weighted_values())


def _squares(entries: SparseRows) -> np.ndarray:
    return _weighted(entries, entries.values**2)


def _deviations(centred: SparseRows, spread: float) -> np.ndarray:
    """Each user's smoothed standard deviation, as a multiple of everybody's."""
    squares = _squares(centred) / spread + _USER_VARIANCE_PRIOR
    return np.sqrt(
        squares / (centred.row_sums(centred.weights) + _USER_VARIANCE_PRIOR)
    ).astype(centred.values.dtype)


def _biases(
    entries: SparseRows, other_biases: np.ndarray, penalty: float
) -> np.ndarray:
    residuals = entries.values - other_biases[entries.indices]
    return _weighted(entries, residuals) / (entries.row_sums(entries.weights) + penalty)
