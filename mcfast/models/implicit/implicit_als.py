"""Alternating least squares for clicks, plays and purchases."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import repeat
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from mcfast._parameters import Rule, draw_seed, flag, number, one_of
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg import dense
from mcfast.models.counts import CountModel, use_average_user
from mcfast.models.implicit import one_class, penalty_search
from mcfast.models.implicit.confidence import (
    CONFIDENCES,
    excess_confidence,
    typical_counts,
)
from mcfast.models.implicit.scorer import ImplicitItems, ImplicitScorer, ImplicitUsers
from mcfast.scoring.catalogue import Catalogue
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank
from mcfast.serving.ranking import held_out_ndcg
from mcfast.solvers.holdout import Measure, hold_out
from mcfast.solvers.loop import Fit, Sweep, relative_change
from mcfast.solvers.problem import Problem
from mcfast.solvers.ridge import cg_steps
from mcfast.solvers.schedule import FallingPenalty

_SCHEDULE = FallingPenalty(first=1.5, decay=0.8, first_stop=0.7, usual=0.45, least=0.02)
_PATIENCE = 3
# A higher automatic rank changes the best penalty too little to be worth its time.
_SEARCH_RANK = 128
# (up to this many users and items together, this rank)
_AUTO_RANKS = ((12_000, 384), (30_000, 256), (300_000, 128), (math.inf, 64))

# The solver's state: the users' and the items' scaled factors.
Sides = tuple[ImplicitItems, ImplicitItems]


@dataclass(eq=False, repr=False)
class ImplicitALS(CountModel):
    """Matrix factorisation of counts, in which every cell takes part: an empty one as a
    weak "no".

    With p_ui 1 where the count is positive and 0 elsewhere, and a confidence c_ui that
    is 1 elsewhere, it minimises ::

        sum a_u b_i c_ui (p_ui - x_u . y_i)^2 + sum lambda_u a_u |x_u|^2
        + sum lambda_i b_i |y_i|^2

    where a_u and b_i are the row's number of positives over the mean number, to the
    power of -balance.

    Parameters
    ----------
    rank : int or "auto", default="auto"
        The number of factors. "auto" is from 384 for a few thousand users and items
        down to 64 for millions.
    reg : float or "auto", default="auto"
        The penalty lambda. "auto" chooses it on held-out counts, or from the data's
        shape where none are held out.
    alpha : float, default=3.0
        The confidence that a user's typical count adds.
    confidence : {"damped", "log", "linear", "binary"}, default="damped"
        How c grows with a count r. With m the geometric mean of the user's counts, c -
        1 is alpha times sqrt(log2(1 + r / m)), log2(1 + r / m), r or 1.
    balance : float, default=0.4
        How far to keep heavy users and popular items from ruling the loss. 0 weighs all
        alike, as the paper does.
    scale_reg : bool, default=True
        Multiply each row's lambda by the mean confidence of its cells.
    solver : {"auto", "cg", "cholesky"}, default="auto"
        "cholesky" solves each row exactly; "cg" takes two steps of conjugate gradients
        from the last solution. "auto" is Cholesky up to rank 16.
    max_iter : int, default=200
        The most sweeps.
    tol : float, default=1e-4
        The least gain in held-out NDCG that counts (the search for a penalty also wants
        0.5% in two sweeps); with none held out, the least relative fall of the
        objective. 0 makes exactly `max_iter` sweeps.
    validation_fraction : float, default=0.1
        The share held out to find the best penalty or, where that is given, the best
        number of sweeps.
    warm_start : bool, default=False
        Go on from the last fit's factors and penalty, with nothing held out.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting factors and the choice of the held-out pairs.
    verbose : bool or None, default=None
        Whether to show a progress bar. By default one appears on a terminal after two
        seconds.

    Attributes
    ----------
    user_ids_, item_ids_ : ndarray
        The sorted ids.
    user_factors_, item_factors_ : ndarray of shape (n_users or n_items, rank_)
        The factors, whose products are the scores.
    rank_ : int
        The number of factors.
    reg_ : float
        The penalty that was used.
    history_ : DataFrame
        A row for each sweep, with the objective, the penalty and the held-out NDCG.
    n_iter_ : int
        The number of sweeps.
    converged_ : bool
        Whether the fit ended before `max_iter`.

    References
    ----------
    Y. Hu, Y. Koren and C. Volinsky, "Collaborative Filtering for Implicit Feedback
    Datasets", ICDM, 2008.

    S. Rendle, W. Krichene, L. Zhang and Y. Koren, "Revisiting the Performance of iALS
    on Item Recommendation Benchmarks", RecSys, 2022, for `scale_reg`.

    Examples
    --------
    >>> import mcfast
    >>> clicks = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3, 4, 4, 5],
    ...     ["tea", "jam"] * 2 + ["oil", "salt"] * 2 + ["tea"],
    ... )
    >>> mcfast.ImplicitALS().fit(clicks).recommend(5, n=1)["item"].tolist()
    ['jam']
    """

    rank: int | str = "auto"
    reg: float | str = "auto"
    _: KW_ONLY
    alpha: float = 3.0
    confidence: str = "damped"
    balance: float = 0.4
    scale_reg: bool = True
    solver: str = "auto"
    max_iter: int = 200
    tol: float = 1e-4
    validation_fraction: float = 0.1
    warm_start: bool = False
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    compared_up_to = math.inf
    search_space: ClassVar[dict[str, Any]] = {
        "balance": (0, 1),
        "confidence": ["damped", "log", "binary"],
        "rank": 4,
        "reg": 3,
        "learning_rate": 3,
        "alpha": 5,
    }
    _rules: ClassVar[dict[str, Rule]] = {
        "rank": number(1, integer=True, also=["auto"]),
        "alpha": number(0, strict=True),
        "confidence": one_of(*CONFIDENCES),
        "balance": number(0, 1),
        "scale_reg": flag,
        "solver": one_of("auto", "cg", "cholesky"),
    }

    def _solve(self, ratings: Ratings) -> Fit[Any]:
        counts, seed = self._counts(ratings), draw_seed(self.random_state)
        typical, warm = typical_counts(counts), self._warm_start(ratings)
        excess = excess_confidence(
            counts, typical, None, self.confidence, self.alpha, self.dtype
        )
        reg = self.reg_ if warm is not None and self.reg == "auto" else self.reg

        problem = Problem(excess, 0.0, 1.0, np.dtype(self.dtype), self.n_jobs)
        # Warm factors have seen every count.
        share = self.validation_fraction if self.tol and warm is None else 0
        measure = held_out_ndcg(excess, partial(_for_ranking, n_jobs=self.n_jobs))
        if reg == "auto":
            fit = self._search_penalty(problem, share, seed, measure)
        else:
            sweeps = partial(self._sweeps, reg=reg, seed=seed, warm=warm)
            fit = self._loop().stop_early(
                sweeps, problem, share, seed, _PATIENCE, measure
            )
        users, items = fit.state
        spectrum, basis = one_class.eigenbasis(items.rows, items.rank, self.n_jobs)
        for side in (users, items):
            one_class.unscale(side, side.scales)
        use_average_user(users, counts)
        n_active = np.array([np.count_nonzero(side.scales) for side in (users, items)])
        scorer = ImplicitScorer(
            users=ImplicitUsers(**vars(users), typical=typical),
            items=items,
            reg_=fit.history[-1]["reg"],
            n_active=n_active,
            mean_lengths=len(counts) / n_active,
            item_spectrum=spectrum,
            item_basis=basis,
            **{
                name: getattr(self, name)
                for name in ("alpha", "confidence", "balance", "scale_reg")
            },
        )
        return fit.of(scorer)

    def _search_penalty(
        self, problem: Problem, share: float, seed: int, measure: Measure
    ) -> Fit[Sides]:
        """The history is the search's up to its best sweep, in whose place stands the
        last sweep on all counts.
        """
        loop = self._loop()
        if (split := hold_out(problem, share, seed)) is None:
            return loop.run(self._sweeps(problem, False, "auto", seed, None))
        ndcg = measure.of(split.held_out, self.n_jobs)
        search = loop.run(
            penalty_search.judged(
                self._sweeps(split.train, True, "auto", seed, None), ndcg, self.tol
            )
        )
        del split, ndcg  # before the full problem takes its memory
        at_full_rank = self.rank != "auto" or usual_rank(*problem.shape) <= _SEARCH_RANK
        best, reg = penalty_search.chosen(search.history, at_full_rank)
        for side in search.state:
            one_class.unscale(side, side.scales)
        sweeps_under = partial(
            self._sweeps, problem, False, seed=seed, warm=LowRank(*search.state)
        )
        final = loop.run(penalty_search.settling(sweeps_under, reg))
        history = [*search.history[:best], search.history[best] | final.history[-1]]
        return Fit(final.state, history, search.converged)

    def _sweeps(
        self,
        problem: Problem,
        validated: bool,
        reg: float | str | Iterator[float],
        seed: int,
        warm: LowRank | None,
    ) -> Iterator[Sweep[Sides]]:
        excesses, n_jobs = (problem.by_user, problem.by_item), self.n_jobs
        n_active = np.array([np.count_nonzero(excess.counts) for excess in excesses])
        rank = usual_rank(*n_active) if isinstance(self.rank, str) else self.rank
        if validated and reg == self.rank == "auto":
            rank = min(rank, _SEARCH_RANK)
        scales = [
            one_class.row_scales(excess.counts, len(excess) / n, self.balance)
            for excess, n in zip(excesses, n_active, strict=True)
        ]
        sides = users, items = tuple(
            ImplicitItems.zeros(len(it), rank, problem.dtype, scales=it)
            for it in scales
        )
        regressions = [
            one_class.as_regression(excesses[k], scales[k], scales[1 - k])
            for k in (0, 1)
        ]
        penalty_scales = [
            one_class.penalty_scales(excesses[k], n_active[1 - k], self.scale_reg)
            for k in (0, 1)
        ]
        edge = _start(items, regressions[0], n_active, seed, n_jobs)
        edge /= math.sqrt(penalty_scales[0].mean() * penalty_scales[1].mean())
        if warm is not None:
            warm.users.rows *= scales[0][:, None]
            warm.items.rows *= scales[1][:, None]
            LowRank(users, items).resume(warm)
        steps = cg_steps(self.solver, rank)
        surplus, objective = one_class.loss_surplus(regressions[0]), math.inf

        schedule = (
            zip(reg, repeat(True))
            if isinstance(reg, Iterator)
            else _SCHEDULE.penalties(reg, edge, validated)
        )
        for penalty, may_stop in schedule:
            for k in (0, 1):
                spectrum, basis = one_class.eigenbasis(sides[1 - k].rows, rank, n_jobs)
                for side in sides:
                    dense.transform(side.rows, basis, n_jobs)
                penalties = penalty * penalty_scales[k]
                loss = one_class.half_sweep(
                    regressions[k],
                    sides[k],
                    sides[1 - k],
                    spectrum,
                    penalties,
                    steps,
                    n_jobs,
                )
            user_penalty = penalty * (
                penalty_scales[0] @ np.einsum("ij,ij->i", users.rows, users.rows)
            )
            previous, objective = objective, loss - surplus + float(user_penalty)
            change = relative_change(previous, objective, floor=1e-2 * surplus)
            yield Sweep(
                (users, items),
                change,
                {"objective": objective, "reg": penalty},
                may_stop,
            )


def usual_rank(n_users: int, n_items: int) -> int:
    """The penalty, not the rank, limits the fit, so more factors cost only time and
    memory.
    """
    affordable = next(
        rank for most_rows, rank in _AUTO_RANKS if n_users + n_items <= most_rows
    )
    return int(max(1, min(affordable, n_users // 2, n_items // 2)))


def _start(
    items: Factors,
    regression: SparseRows,
    n_active: np.ndarray,
    seed: int,
    n_jobs: int | None,
) -> float:
    """Start the items at their popularity, plus noise. Returns the scale of penalties.

    That is the spectral norm that the matrix of c t would have if it were noise, but
    well below its true norm, at which all factors vanish.
    """
    assert regression.weights is not None
    pulls = regression.values * regression.weights
    popularity = regression.column_sums(pulls, n_jobs=n_jobs)
    popularity /= np.linalg.norm(popularity)
    top = float(np.linalg.norm(regression.row_sums(pulls, popularity, n_jobs)))
    noise = math.sqrt(np.einsum("i,i", pulls, pulls, dtype=np.float64)) * float(
        np.sum(n_active**-0.5)
    )
    words = np.random.default_rng(seed).bit_generator.random_raw(
        (len(items), items.rank // 8 + 1)
    )
    random = words.view(np.int8)[:, : items.rank]  # far quicker to draw than floats
    random[:, 0] = 127
    np.multiply(
        random,
        (math.sqrt(top) / 280 * popularity).astype(items.rows.dtype)[:, None],
        out=items.factors,
    )
    return min(noise, top / 2)


def _for_ranking(sides: Sides, n_jobs: int | None) -> LowRank:
    """A user's own scale does not change that user's list, so only the items' must be
    undone.
    """
    users, items = sides[0], Factors.of(sides[1].factors)
    one_class.unscale(items, sides[1].scales)
    scorer = LowRank(users, items)
    scorer.catalogue = Catalogue(items.factors, items.biases, users.factors, n_jobs)
    return scorer
