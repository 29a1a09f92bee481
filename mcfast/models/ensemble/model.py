"""The default model."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import pandas as pd
from numpy.typing import DTypeLike

from mcfast._checks import check_choice
from mcfast._kernels import single_threaded_blas
from mcfast._parameters import Rule, draw_seed, number
from mcfast.base import with_entries, with_weight, without_zeros
from mcfast.data.blockwise import Sharded
from mcfast.data.inputs import as_ratings
from mcfast.data.ratings import Ratings
from mcfast.models.bayesian.model import BayesianMF
from mcfast.models.ensemble.blend import Blend
from mcfast.models.ensemble.described import DescribedBlend
from mcfast.models.ensemble.fitting import BlendFit
from mcfast.models.ensemble.rated import RatedBlend
from mcfast.models.ensemble.taste import Taste
from mcfast.models.ensemble.temporal.fitting import TimedFit
from mcfast.models.implicit.implicit_als import ImplicitALS
from mcfast.models.side_features import FeatureModel
from mcfast.scoring.scorer import Scorer
from mcfast.serving import explaining, lists
from mcfast.serving.features import with_described
from mcfast.serving.fitted import Fitted
from mcfast.serving.variety import Variety

M = TypeVar("M", BayesianMF, ImplicitALS)
_OWN = ("validation_fraction",)
# The confidence that an average rating adds. Chosen on validation shares of film
# ratings.
_LIKING_ALPHA = 2.0


@dataclass(eq=False, repr=False)
class Ensemble(FeatureModel):
    """The default model: lists from several scorers, combined as held-out pairs show to
    be best.

    Its parts are `ImplicitALS`, the closeness of its factors to single items of a
    history, two `SLIM` models with different penalties, `EASE` in a small catalogue, on
    sparse counts the most similar users, and on ratings a second `ImplicitALS` of all
    that was rated. They propose about 100 candidates for each user, and a small network
    orders those by what all the parts say of them.

    The network is learned on held-out pairs, parts that add nothing are dropped, and
    the rest are fitted to all the data. With too few pairs to learn from, the parts get
    fixed weights. A list's score is the item's share of the user's next picks, among
    those candidates.

    Where there are times, lists are of what comes next: parts for the latest items,
    transitions, trends and repeats join in as far as the data shows them, and the
    network is learned on the latest events.

    On counts, `predict` gives that score, and the parameters and attributes are those
    of the `ImplicitALS` part.

    On ratings, `predict`, the parameters and the attributes are exactly those of
    `BayesianMF`. Lists rank by what a user would pick and like: a high rating counts
    for an item's kind and a poor one against it, and the predicted rating takes part.
    ``recommend(by="rating")`` orders by that alone.

    With features, an item that has few or no users borrows from those that are
    described most like it, and a user with no history gets the factors that the
    features predict.

    Parameters
    ----------
    rank : int or "auto", default="auto"
        The number of factors. On counts, "auto" is at most 128.
    biases : bool, default=True
        On ratings, as in `BayesianMF`.
    link : {"auto", "identity", "log"}, default="auto"
        On ratings, as in `BayesianMF`.
    reg : float or "auto", default="auto"
        On counts, the penalty of `ImplicitALS`. "auto" follows from the data's shape.
    alpha : float, default=3.0
        On counts, as in `ImplicitALS`.
    confidence : {"damped", "log", "linear", "binary"}, default="damped"
        On counts, as in `ImplicitALS`.
    balance : float, default=0.4
        On counts, as in `ImplicitALS`.
    scale_reg : bool, default=True
        On counts, as in `ImplicitALS`.
    solver : {"auto", "cg", "cholesky"}, default="auto"
        On counts, as in `ImplicitALS`.
    warm_start : bool, default=False
        On counts, go on from the last fit's factors, and keep its choice of parts and
        its network.
    max_iter : int or None, default=None
        The most sweeps over all the data. None is `BayesianMF`'s default on ratings,
        and a few sweeps on counts.
    tol : float or None, default=None
        The change below which the sweeps stop. None is `BayesianMF`'s default on
        ratings, and 0 on counts.
    validation_fraction : float, default=0.15
        The share of the pairs, of up to 16,000 users, on which the network is learned.
        0 gives the fixed weights.
    dtype : {"float32", "float64"}, default="float32"
        The precision of the factors.
    n_jobs : int or None, default=-1
        The number of threads; -1 is all cores. It never changes a result.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the starting values and the choice of the held-out pairs.
    verbose : bool or None, default=None
        Whether to show progress. None shows it on a terminal, once the fit has proved
        long.

    Attributes
    ----------
    weights_ : dict
        The parts that were kept, each with its share in the order of the lists.
    half_life_ : float or None
        How long an item's popularity lasts, in the times' units (seconds, for dates).
        None if there is no trend.
    user_factors_, item_factors_ : ndarray of shape (n, rank_)
        With the other attributes of `BayesianMF` or `ImplicitALS`. A list's scores are
        not their products.
    user_ids_, item_ids_ : ndarray
        The sorted ids.

    References
    ----------
    Z. Cao et al., "Learning to Rank: From Pairwise Approach to Listwise Approach",
    ICML, 2007.

    Examples
    --------
    >>> import mcfast
    >>> baskets = mcfast.Ratings(
    ...     [1, 1, 2, 2, 3, 3], ["tea", "jam", "tea", "jam", "oil", "salt"]
    ... )
    >>> mcfast.Ensemble().fit(baskets).recommend_for(["tea"], n=1)["item"].tolist()
    ['jam']
    """

    rank: int | str = "auto"
    _: KW_ONLY
    biases: bool = True
    link: str = "auto"
    reg: float | str = "auto"
    alpha: float = 3.0
    confidence: str = "damped"
    balance: float = 0.4
    scale_reg: bool = True
    solver: str = "auto"
    warm_start: bool = False
    max_iter: int | None = None
    tol: float | None = None
    validation_fraction: float = 0.15
    dtype: DTypeLike = "float32"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

    compared_up_to = math.inf
    _takes_any_kind = True
    search_space: ClassVar[dict[str, Any]] = {"rank": 4, "reg": 3}
    _rules: ClassVar[dict[str, Rule]] = (
        BayesianMF._rules
        | ImplicitALS._rules
        | {
            "max_iter": number(1, integer=True, also=[None]),
            "tol": number(0, also=[None]),
        }
    )

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        user_features: Any = None,
        item_features: Any = None,
    ) -> Self:
        # Not an earlier fit's kind.
        ratings = as_ratings(X, y, kind=self.input_kind if self.warm_start else None)
        return super().fit(
            ratings, user_features=user_features, item_features=item_features
        )

    def predict(self, users: Any, items: Any = None, **options: Any) -> Any:
        """Predict each (user, item) pair: its rating or, on counts, its score in a
        list.

        Parameters
        ----------
        users : id, array-like, DataFrame or Ratings
            The users. Given alone, it holds the pairs: an (n, 2) array, a frame or
            `Ratings`.
        items : id or array-like, default=None
            The items. A single user or item goes with all of the others.
        **options
            Those of `BayesianMF.predict`, such as `return_std`; on counts, those of
            `Model.predict`.

        Returns
        -------
        ndarray of shape (n,)
            The predictions, as float64. With ``return_std=True``, a pair of such
            arrays.
        """
        if options.pop("return_std", False):
            values = BayesianMF(n_jobs=self.n_jobs)
            values.fitted = _of_values(self.fitted, "return_std")
            return values.predict(users, items, return_std=True, **options)
        return super().predict(users, items, **options)

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        user_features: Any = None,
        item_features: Any = None,
        items: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        by: str = "score",
        exclude_seen: bool = True,
        unknown: str = "baseline",
    ) -> pd.DataFrame:
        """List the best items for users that the model knows, or that features
        describe.

        Parameters
        ----------
        users : id or array-like, default=None
            Whose lists to make; by default everybody's.
        n : int, default=10
            The length of each list. It is shorter where there are fewer to choose from.
        user_features, item_features : DataFrame, array or sparse matrix, default=None
            Describe users that the model has not met, and items to add to the choice.
        items : array-like, dict or DataFrame, default=None
            Choose among these items alone; or for each user among their own, as {user:
            items} or a frame of pairs.
        exclude : array-like, dict or DataFrame, default=None
            Items to leave out of every list; or out of one user's, as {user: items} or
            a frame of pairs.
        diversity : float, default=0.0
            From 0 to 1, how much score to give up for items that are unlike each other.
        novelty : float, default=0.0
            From 0 to 1, how much score to give up for items that few users have.
        by : {"score", "rating"}, default="score"
            Order by what the user would pick and like or, on ratings, by the predicted
            rating alone.
        exclude_seen : bool, default=True
            Leave out the items that the user already has.
        unknown : {"baseline", "nan", "raise"}, default="baseline"
            A user whom the model has not met gets the list for no history, no list, or
            an error.

        Returns
        -------
        DataFrame
            The columns user, item, score and rank (from 1).
            On ratings, the column rating holds the predicted rating.
        """
        fitted = with_described(self._ordered(by), "user", user_features, users)
        fitted, variety = (
            with_described(fitted, "item", item_features, None),
            Variety(diversity, novelty),
        )
        found = lists.recommend(
            fitted, users, n, items, exclude, variety, exclude_seen, unknown
        )
        return _with_rating(found, fitted) if by == "rating" else found

    def recommend_for(
        self,
        history: Any,
        n: int = 10,
        *,
        items: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        by: str = "score",
        exclude_seen: bool = True,
        unknown: str = "warn",
    ) -> pd.DataFrame:
        """List the best items for somebody new. The model does not change.

        Parameters
        ----------
        history : dict, Series, DataFrame or list
            {item: value}, a series or frame of the same or, for counts, just the items.
            It may be empty. Several users come as {user: history}, a list of histories,
            or anything that `fit` takes.
        n : int, default=10
            The length of each list. It is shorter where there are fewer to choose from.
        items : array-like, dict or DataFrame, default=None
            Choose among these items alone; or for each user among their own, as {user:
            items} or a frame of pairs.
        exclude : array-like, dict or DataFrame, default=None
            Items to leave out of every list; or out of one user's, as {user: items} or
            a frame of pairs.
        diversity : float, default=0.0
            From 0 to 1, how much score to give up for items that are unlike each other.
        novelty : float, default=0.0
            From 0 to 1, how much score to give up for items that few users have.
        by : {"score", "rating"}, default="score"
            Order by what the user would pick and like or, on ratings, by the predicted
            rating alone.
        exclude_seen : bool, default=True
            Leave out the items that the user already has.
        unknown : {"warn", "ignore", "raise"}, default="warn"
            What to do about items that the model has not met. They play no part.

        Returns
        -------
        DataFrame
            The columns item, score and rank, and for several histories user.
            On ratings, the column rating holds the predicted rating.
        """
        fitted, variety = self._ordered(by), Variety(diversity, novelty)
        found = lists.recommend_for(
            fitted, history, n, items, exclude, variety, exclude_seen, unknown
        )
        return _with_rating(found, fitted) if by == "rating" else found

    def explain(self, user: Any, item: Any, *, by: str = "score") -> pd.DataFrame:
        """Show which of a user's items led to an item's score.

        The score is shared out by what each item adds to the parts' own scores, where a
        poor rating counts against.

        Parameters
        ----------
        user, item : id
            A user and an item that the model knows.
        by : {"score", "rating"}, default="score"
            Whether to explain the score in a list or, as `BayesianMF` does, the
            predicted rating.

        Returns
        -------
        DataFrame
            As in `Model.explain`: source, item, value and contribution, which adds up
            to the score.
        """
        return explaining.explain(self._ordered(by), user, item)

    def _ordered(self, by: str) -> Fitted:
        check_choice("by", by, ("score", "rating"))
        return _of_values(self.fitted, 'by="rating"') if by == "rating" else self.fitted

    def _fit(self, X: Any, y: Any, **context: Any) -> Self:
        self.check_parameters()
        ratings = as_ratings(X, y)
        with single_threaded_blas():
            self.fitted = (
                self._fit_counts if ratings.kind == "counts" else self._fit_ratings
            )(ratings, **context)
        return self

    def _fit_ratings(self, ratings: Ratings, **context: Any) -> Fitted:
        fitted = (
            self._member(BayesianMF, "ratings")._fit(ratings, None, **context).fitted
        )
        seed, ratings = draw_seed(self.random_state), with_weight(ratings)
        shared: dict[str, Any] = {
            "n_jobs": self.n_jobs,
            "random_state": seed,
            "verbose": self.verbose,
        }
        als = ImplicitALS(
            alpha=_LIKING_ALPHA,
            confidence="linear",
            validation_fraction=0,
            warm_start=True,
            **shared,
        )
        taste = Taste.of(ratings.by_user, fitted.attribute("link_") == "log")
        blend = _fit_for(ratings, ratings, taste, als, None, None, self.n_jobs).run(
            self.validation_fraction, seed
        )
        scorer = self._with_features(
            replace(blend, values=fitted.scorer), ratings, context.get("features"), seed
        )
        return replace(fitted, scorer=RatedBlend(scorer))

    def _fit_counts(self, ratings: Ratings, features: Any = None) -> Fitted:
        seed = draw_seed(self.random_state)
        als = self._member(ImplicitALS, "counts").set_params(
            validation_fraction=0, warm_start=True, random_state=seed
        )
        fit = _fit_for(
            ratings,
            with_entries(ratings, als._counts(ratings)),
            None,
            als,
            self.max_iter,
            self.tol,
            self.n_jobs,
        )
        earlier = (
            self.fitted.scorer
            if self.warm_start and self.__sklearn_is_fitted__()
            else None
        )
        if isinstance(
            earlier := earlier.blend
            if isinstance(earlier, DescribedBlend)
            else earlier,
            Blend,
        ):
            als.fitted = replace(self.fitted, scorer=earlier.factors.base)
            blend = fit.again(earlier)
        else:
            blend = fit.run(self.validation_fraction, seed)
        converged = als.converged_ or not self.tol
        scorer, ratings = (
            self._with_features(blend, ratings, features, seed),
            without_zeros(ratings),
        )
        matrices = {
            side: described.matrix for side, described in (features or {}).items()
        }
        return replace(
            als.fitted,
            scorer=scorer,
            ratings=ratings,
            converged_=converged,
            features=matrices,
        )

    def _with_features(
        self, blend: Blend, ratings: Ratings, features: Any, seed: int
    ) -> Scorer:
        return (
            DescribedBlend.learn(blend, ratings.by_user, features, seed, self.n_jobs)
            if features
            else blend
        )

    def _member(self, model: type[M], kind: str) -> M:
        """The model behind this kind of data, with this one's parameters."""
        given, defaults, its = (
            self.get_params(),
            type(self)().get_params(),
            model().get_params(),
        )
        for name in given.keys() - its.keys() - set(_OWN):
            if given[name] != defaults[name]:
                raise ValueError(
                    f"on {kind} the model has no parameter {name!r}; it takes "
                    f"{', '.join(its)}"
                )
        unset = {name for name in ("max_iter", "tol") if given[name] is None}
        return model(**{name: given[name] for name in its.keys() - unset})


def _fit_for(given: Ratings, *arguments: Any) -> BlendFit:
    """Times serve to list what comes next, which is not the question after a random
    split: its test lies in the past.

    On a cluster no process has all the events.
    """
    if (
        given.events.times is None
        or given.is_thinned
        or isinstance(given.events, Sharded)
    ):
        return BlendFit(*arguments)
    return TimedFit(*arguments, events=given.events)


def _of_values(fitted: Fitted, purpose: str) -> Fitted:
    """As `BayesianMF` was fitted."""
    if not isinstance(fitted.scorer, RatedBlend):
        raise ValueError(
            f"{purpose} needs a model of ratings, and this one was fitted to counts"
        )
    return replace(fitted, scorer=fitted.scorer.values)


def _with_rating(found: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    return found.assign(rating=found["score"].clip(*fitted.scale_ or ()))
