"""Boosted inductive matrix completion."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from mcfast._parameters import Rule, draw_seed, number
from mcfast.data.features import Matrix
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply, residuals
from mcfast.linalg.tall import dense_svd
from mcfast.models.implicit import one_class
from mcfast.models.implicit.confidence import excess_confidence
from mcfast.models.implicit.feature_space import Coordinates, Lift, learn_lift, lifted
from mcfast.models.implicit.implicit_als import ImplicitALS
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.models.side_features import Described, Encodings, FeatureModel
from mcfast.scoring.factors import Factors
from mcfast.scoring.scorer import SIDES
from mcfast.solvers.loop import Fit


@dataclass
class FeatureMap:
    """To a row of all factors: from its lifted features or, for a side that has none,
    from its ALS factors.
    """

    lift: Lift | None
    weights: Annotated[np.ndarray, "curves+columns|directions, rank"]
    intercept: Annotated[np.ndarray, "rank"]

    def rows(self, features: Matrix) -> np.ndarray:
        return lifted(features, self.lift or Lift()) @ self.weights + self.intercept


@dataclass(eq=False, kw_only=True)
class InductiveScorer(ImplicitScorer, saved_as="inductive"):
    encodings_: Encodings
    feature_maps: dict[str, FeatureMap]  # by side; empty without any features

    @property
    def has_context(self) -> bool:
        return bool(self.encodings_)

    def with_described(self, side: str, features: Matrix) -> Self:
        new = self.side(side).take(np.full(features.shape[0], -1))
        new.factors[:] = self.feature_maps[side].rows(features)
        return self.with_rows(side, new)

    def fold_in(
        self, entries: SparseRows, side: str, other: Any, n_jobs: int | None
    ) -> Factors:
        folded, own = super().fold_in(entries, side, other, n_jobs), self.side(side)
        rank, mapping = len(self.item_spectrum), self.feature_maps.get(side)
        if mapping and mapping.lift is None:
            folded.factors[:, rank:] = (
                folded.rows[:, :rank] @ mapping.weights[:, rank:]
                + mapping.intercept[rank:]
            )
        elif self.feature_maps:
            # This row's features are not known, so it takes the average.
            known = own.factors if len(own) else own.unknown[None, : own.rank]
            folded.factors[:, rank:] = known[:, rank:].mean(axis=0, dtype=np.float64)
        return folded

    def without_users(self) -> Self:
        """The landmarks of the users' lift are real users' features."""
        encodings = {
            side: encoding
            for side, encoding in self.encodings_.items()
            if side != "user"
        }
        maps = {
            side: mapping
            for side, mapping in self.feature_maps.items()
            if side != "user" or not mapping.lift
        }
        return replace(super().without_users(), encodings_=encodings, feature_maps=maps)


@dataclass(eq=False, repr=False)
class Inductive(FeatureModel, ImplicitALS):
    """A model of counts that also learns from features, and so can list items that
    nobody has yet.

    The score is ``x_u . y_i + f_u' W H' g_i``. The first term is `ImplicitALS`. The
    second is one step of gradient boosting on the same loss, with the features f and g;
    a side that has none uses its factors instead. A user or item with no history gets
    the x or y that a ridge regression predicts from its features. Without any features
    this is `ImplicitALS`.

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
        The least gain in held-out NDCG that counts; with none held out, the least
        relative fall of the objective. 0 makes exactly `max_iter` sweeps.
    validation_fraction : float, default=0.1
        The share held out to find the best number of sweeps, which are then made on all
        counts.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting factors and the choice of the held-out pairs.
    verbose : bool or None, default=None
        Whether to show a progress bar. By default one appears on a terminal after two
        seconds.
    feature_rank : int, default=32
        The number of columns of W and H.
    learning_rate : float, default=0.5
        The share of the best step that boosting takes.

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
    D. Shin, S. Cetintas, K.-C. Lee and I. S. Dhillon, "Tumblr Blog Recommendation with
    Boosted Inductive Matrix Completion", CIKM, 2015.

    Examples
    --------
    >>> import mcfast
    >>> import pandas as pd
    >>> clicks = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3, 4, 4, 5],
    ...     ["tea", "jam"] * 2 + ["oil", "salt"] * 2 + ["tea"],
    ... )
    >>> shelves = pd.DataFrame(
    ...     {"shelf": ["sweet"] * 3 + ["savoury"] * 3},
    ...     "tea jam honey oil salt mustard".split(),
    ... )
    >>> model = mcfast.Inductive().fit(clicks, item_features=shelves)
    >>> model.recommend(1, n=1, items=["honey", "mustard"])["item"].tolist()
    ['honey']
    """

    _: KW_ONLY
    feature_rank: int = 32
    learning_rate: float = 0.5

    warm_start: ClassVar[bool] = False  # type: ignore[misc]  # not a parameter here
    compared_up_to = 0
    _rules: ClassVar[dict[str, Rule]] = ImplicitALS._rules | {
        "feature_rank": number(1, integer=True)
    }

    def _solve(
        self, ratings: Ratings, features: dict[str, Described] | None = None
    ) -> Fit[Any]:
        fit = super()._solve(ratings)
        base, rng = fit.state, np.random.default_rng(draw_seed(self.random_state))
        encodings = {
            side: described.encoding for side, described in (features or {}).items()
        }
        scorer = InductiveScorer(**vars(base), encodings_=encodings, feature_maps={})
        if not features:
            return fit.of(scorer)
        lifts, spaces, coordinates = {}, {}, {}
        for name, side in zip(SIDES, (base.users, base.items), strict=True):
            active, inputs = side.scales > 0, side.factors
            if name in features:
                lifts[name] = learn_lift(features[name].matrix, rng)
                inputs = lifted(features[name].matrix, lifts[name])
            spaces[name] = Coordinates.learn(
                inputs[active], side.factors[active] if name in features else None
            )
            coordinates[name] = spaces[name].of(inputs, base.dtype)

        counts = self._counts(ratings)
        excess = excess_confidence(
            counts, base.users.typical, None, self.confidence, self.alpha, base.dtype
        )
        for name, boost in zip(
            SIDES, self._boost(excess, base, *coordinates.values()), strict=True
        ):
            side, space = base.side(name), spaces[name]
            active = side.scales > 0
            to_rows = np.hstack(
                [coordinates[name].T @ (side.factors * active[:, None]), boost]
            )
            scorer.feature_maps[name] = FeatureMap(
                lifts.get(name), space.weights @ to_rows, space.intercept @ to_rows
            )
            rows = coordinates[name] @ to_rows.astype(base.dtype)
            keeps_own = active if name in features else slice(None)
            rows[keeps_own, : side.rank] = side.factors[keeps_own]
            setattr(scorer, f"{name}s", replace(side, **vars(Factors.of(rows))))
            if name == "user":
                scorer.users.unknown[: rows.shape[1]] = rows[active].mean(
                    axis=0, dtype=np.float64
                )
        return fit.of(scorer)

    def _boost(
        self,
        excess: SparseRows,
        base: ImplicitScorer,
        users: np.ndarray,
        items: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """W and H for these coordinates: the leading part of the loss's gradient,
        scaled by an exact line search.
        """
        a, b = (side.scales.astype(base.dtype) for side in (base.users, base.items))
        x, users = base.users.factors * a[:, None], users * a[:, None]
        y, items = base.items.factors * b[:, None], items * b[:, None]
        regression = one_class.as_regression(excess, a, b)
        on_clicks = excess.with_values(residuals(regression, x, y, self.n_jobs)[0])
        gradient = users.T @ multiply(on_clicks, items, self.n_jobs) - (users.T @ x) @ (
            y.T @ items
        )
        leading = dense_svd(gradient.astype(np.float64)).leading(self.feature_rank)
        w, h = (
            leading.left * np.sqrt(leading.values),
            leading.right * np.sqrt(leading.values),
        )

        left, right = (
            (rows @ part.astype(base.dtype)).astype(np.float64)
            for rows, part in ((users, w), (items, h))
        )
        curvature = np.sum((left.T @ left) * (right.T @ right))
        curvature += residuals(
            regression.with_values(np.zeros_like(excess.values)),
            left,
            right,
            self.n_jobs,
        )[1]
        step = (
            self.learning_rate * np.sum(leading.values**2) / curvature
            if curvature > 0
            else 0.0
        )
        return w * np.sqrt(step), h * np.sqrt(step)
