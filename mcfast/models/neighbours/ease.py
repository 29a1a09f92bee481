"""EASE: every item regressed on all the others, in closed form."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from mcfast._checks import check_memory
from mcfast._parameters import Positive, Rule, draw_seed, number
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.inverse import gram_inverse
from mcfast.models.counts import CountModel
from mcfast.scoring.counts import as_pattern, user_shares
from mcfast.scoring.item_item import ItemItem
from mcfast.scoring.scorer import Update
from mcfast.serving.ranking import held_out_ndcg
from mcfast.solvers.holdout import hold_out
from mcfast.solvers.loop import Fit
from mcfast.solvers.problem import Problem

# The NDCG is flat within a factor of two of the best penalty, so a coarse search does.
_STEP, _MOST_STEPS = 2.5, 6
# Or a third of a larger catalogue: the most popular ones, which decide the lists.
_SEARCHED_ITEMS = 1500
_COMPARED_ITEMS = 12_000  # about 10 s and 0.6 GB


def _check_catalogue(n: int) -> None:
    # Half as much again is workspace.
    check_memory(6 * n * n, f"EASE's dense matrix of {n:,} x {n:,} items")


def usual_reg(pattern: SparseRows) -> float:
    return math.sqrt(len(pattern)) / 2


@dataclass(eq=False)
class EASEScorer(ItemItem, saved_as="ease"):
    reg_: Positive

    @classmethod
    def solve(cls, pattern: SparseRows, reg: float, n_jobs: int | None) -> EASEScorer:
        weights = gram_inverse(pattern, reg, n_jobs)
        weights[:, : len(weights)] /= -weights.diagonal()
        np.fill_diagonal(weights, 0)
        return cls(weights, user_shares(pattern), reg)

    def updated(self, update: Update, n_jobs: int | None) -> EASEScorer:
        _check_catalogue(update.after.n_items)
        return self.solve(as_pattern(update.after.by_user), self.reg_, n_jobs)


@dataclass(eq=False, repr=False)
class EASE(CountModel):
    """A linear model of clicks that predicts each item from all the others.

    With X the 0/1 matrix of who has what, it minimises ``|X - X B|^2 + reg |B|^2`` over
    the item-item matrices B with a zero diagonal. With ``P = (X'X + reg I)^-1``, the
    solution is ``B = I - P / diag(P)``, column by column. A user's scores are that
    user's row of X times B; somebody with no history gets each item's share of the
    users.

    B is dense, at 4 bytes for each pair of items, and `update` solves for it again. So
    this suits catalogues of up to a few tens of thousands of items. One that would not
    fit in memory is refused at once.

    Parameters
    ----------
    reg : float or "auto", default="auto"
        The penalty. "auto" chooses it by the NDCG of held-out pairs.
    validation_fraction : float, default=0.1
        The share of the pairs that ``reg="auto"`` holds out.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the choice of the held-out pairs.

    Attributes
    ----------
    item_weights_ : ndarray of shape (n_items, n_items)
        B: what having the row's item adds to the score of the column's.
    reg_ : float
        The penalty that was used.
    user_ids_, item_ids_ : ndarray
        The sorted ids.
    history_ : DataFrame
        The penalties that were tried, with their held-out NDCG.

    References
    ----------
    H. Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", The Web Conference,
    2019.

    Examples
    --------
    >>> import mcfast
    >>> baskets = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "oil", "salt"]
    ... )
    >>> mcfast.EASE(reg=1).fit(baskets).recommend_for(["tea"], n=1)
      item     score  rank
    0  jam  0.666667     1
    """

    reg: float | str = "auto"
    _: KW_ONLY
    validation_fraction: float = 0.1
    n_jobs: int | None = -1
    random_state: Any = 0

    compared_up_to = 2e7
    _rules: ClassVar[dict[str, Rule]] = {"reg": number(0, strict=True, also=["auto"])}

    @classmethod
    def suits(cls, ratings: Ratings) -> bool:
        return super().suits(ratings) and ratings.n_items <= _COMPARED_ITEMS

    def _check_size(self, n_users: int, n_items: int) -> None:
        super()._check_size(n_users, n_items)
        _check_catalogue(n_items)

    def _solve(self, ratings: Ratings) -> Fit[EASEScorer]:
        pattern = as_pattern(self._counts(ratings))
        reg, tried = (
            self._search(pattern)
            if isinstance(self.reg, str)
            else (float(self.reg), {})
        )
        history = [
            {"reg": each, "validation_ndcg": ndcg} for each, ndcg in tried.items()
        ]
        return Fit(EASEScorer.solve(pattern, reg, self.n_jobs), history)

    def _search(self, pattern: SparseRows) -> tuple[float, dict[float, float]]:
        """Return the best penalty and the NDCG of each that was tried, walking from a
        guess while the lists improve.
        """
        guess = usual_reg(pattern)
        popular = np.argsort(-pattern.column_counts, kind="stable")[
            : max(_SEARCHED_ITEMS, pattern.n_columns // 3)
        ]
        pattern = pattern.take_columns(np.sort(popular))
        problem = Problem(pattern, 0.0, 1.0, np.dtype(np.float32), self.n_jobs)
        if (
            split := hold_out(
                problem, self.validation_fraction, draw_seed(self.random_state)
            )
        ) is None:
            return guess, {}
        ndcg, train = (
            held_out_ndcg(pattern).of(split.held_out, self.n_jobs),
            split.train.kept(),
        )
        tried = {guess: ndcg(EASEScorer.solve(train, guess, self.n_jobs))}
        best = guess
        for step in (1 / _STEP, _STEP):
            for reg in guess * step ** np.arange(1, 1 + _MOST_STEPS):
                tried[reg] = ndcg(EASEScorer.solve(train, reg, self.n_jobs))
                if tried[reg] <= tried[best]:
                    break
                best = float(reg)
            if best != guess:
                break
        return best, tried
