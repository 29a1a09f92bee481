"""The default model."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from sklearn.base import clone

from mcfast._checks import check_choice
from mcfast._kernels import single_threaded_blas
from mcfast._parameters import Rule, draw_seed, number
from mcfast.data.entries import with_entries, with_weight, without_zeros
from mcfast.data.inputs import as_ratings
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.bayesian.model import BayesianMF
from mcfast.models.bayesian.scorer import BayesianScorer
from mcfast.models.default.cold_start.side_features import SideFeatures
from mcfast.models.default.feedback import ExplicitFeedback, ImplicitFeedback
from mcfast.models.default.pipeline import Pipeline
from mcfast.models.default.ratings.features import Scale
from mcfast.models.default.ratings.predictor import RatingPredictor
from mcfast.models.default.settings import Settings
from mcfast.models.default.training.correction import learn_correction
from mcfast.models.default.training.trainer import Trainer
from mcfast.models.implicit.implicit_als import ImplicitALS
from mcfast.models.side_features import Described, FeatureModel
from mcfast.serving import explaining, lists, prediction, updating
from mcfast.serving.features import with_described
from mcfast.serving.fitted import Fitted
from mcfast.serving.variety import Variety

M = TypeVar("M", BayesianMF, ImplicitALS)
_ENSEMBLE_ONLY_PARAMETERS = ("validation_fraction",)
# The confidence that an average rating adds. Chosen on validation shares of film
# ratings.
_LIKING_ALPHA = 2.0


@dataclass(eq=False, repr=False)
class Ensemble(FeatureModel):
    """The default model: a pipeline of candidates, their features, and a ranker.

    Several sources propose a hundred or so candidates for each user: `ImplicitALS`,
    one `SLIM` and the most popular items. They and others, such as the most similar
    users, give features of each candidate. A small network ranks by those. It is
    learned on held-out pairs, and the sources are then fitted to all the data. With too
    few pairs to learn from, the features get fixed weights. A list's score is the
    item's share of the user's next picks, among the candidates.

    Where there are times, lists are of what comes next. Sources for the latest items,
    transitions, trends and repeats join in as far as the data shows them, and the
    ranker is learned on the latest events.

    Where events have types, each type adds features. With a target, the ranker learns
    to find its events, and the user's other events of an item, such as a cart, count.

    On counts, `predict` gives that score, and the parameters and attributes are those
    of the `ImplicitALS` source.

    On ratings, the parameters and attributes are those of `BayesianMF`. `predict` adds
    a correction to its ratings, from the user's ratings of the closest items and their
    own use of the scale, where held-out ratings show that this helps. Lists rank by
    what a user would pick and like: a high rating counts for an item's kind and a poor
    one against it. ``recommend(by="rating")`` orders by the predicted rating alone.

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
        On counts, go on from the last fit's factors, and keep its ranker.
    max_iter : int or None, default=None
        The most sweeps over all the data. None is `BayesianMF`'s default on ratings,
        and a few sweeps on counts.
    tol : float or None, default=None
        The change below which the sweeps stop. None is `BayesianMF`'s default on
        ratings, and 0 on counts.
    validation_fraction : float, default=0.15
        The share of the pairs, of up to 16,000 users, on which the ranker is learned.
        Where times tell something, the latest events are held out instead. 0 gives the
        fixed weights and, on ratings, no correction.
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
        The sources, each with its share in the order of the lists.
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

    compared_up_to = math.inf  # `compare` tries it on data of any size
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
        # Whether these are ratings or counts is inferred afresh, but for a warm start.
        ratings = as_ratings(X, y, kind=self.input_kind if self.warm_start else None)
        return super().fit(
            ratings, user_features=user_features, item_features=item_features
        )

    def predict(
        self,
        users: Any,
        items: Any = None,
        *,
        user_features: Any = None,
        item_features: Any = None,
        return_std: bool = False,
        times: Any = None,
        unknown: str = "baseline",
    ) -> Any:
        """Predict each (user, item) pair: its rating or, on counts, its score in a
        list.

        Parameters
        ----------
        users : id, array-like, DataFrame or Ratings
            The users. Given alone, it holds the pairs: an (n, 2) array, a frame or
            `Ratings`.
        items : id or array-like, default=None
            The items. A single user or item goes with all of the others.
        user_features, item_features : DataFrame, array or sparse matrix, default=None
            Describe ids that the model has not met. An array has a row for each pair.
        return_std : bool, default=False
            On ratings, also return each rating's standard deviation, noise included.
        times : array-like, default=None
            When each rating is given. By default, the pairs' own times.
        unknown : {"baseline", "nan", "raise"}, default="baseline"
            For an id that the model has not met: fall back on what is known, give NaN,
            or raise an error.

        Returns
        -------
        ndarray of shape (n,)
            The predictions, as float64. With ``return_std=True``, a pair of such
            arrays.
        """
        fitted = self._for_pairs(users, items, user_features, item_features)
        pairs = prediction.read_pairs(fitted, users, items, times, unknown)
        predictions = prediction.predict(fitted, pairs, unknown)
        if not return_std:
            return predictions
        predictor = _predictor(fitted, "return_std")
        if not len(predictions):
            return predictions, predictions
        deviations = predictor.deviations(
            fitted.users(pairs.users), pairs.items, pairs.times, fitted.n_jobs
        )
        return predictions, np.where(np.isnan(predictions), np.nan, deviations)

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
        fitted = with_described(fitted, "item", item_features, None)
        variety = Variety(diversity, novelty)
        found = lists.recommend(
            fitted, users, n, items, exclude, variety, exclude_seen, unknown
        )
        return _with_rating(found, fitted) if by == "rating" else found

    def recommend_for(
        self,
        history: Any,
        n: int = 10,
        *,
        user: Any = None,
        items: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        by: str = "score",
        exclude_seen: bool = True,
        unknown: str = "warn",
    ) -> pd.DataFrame:
        """List the best items for somebody new, or for a known user's live session.

        The model does not change.

        Parameters
        ----------
        history : dict, Series, DataFrame or list
            {item: value}, a series or frame of the same or, for counts, just the items.
            It may be empty. Several users come as {user: history}, a list of histories,
            or anything that `fit` takes. An event type may stand in place of a value;
            an event with none has the commonest.
        n : int, default=10
            The length of each list. It is shorter where there are fewer to choose from.
        user : id or array-like, default=None
            The known user behind each history, which then follows what the model holds
            of them.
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
            What to do about ids that the model has not met. They play no part.

        Returns
        -------
        DataFrame
            The columns item, score and rank, and for several histories user.
            On ratings, the column rating holds the predicted rating.
        """
        fitted, variety = self._ordered(by), Variety(diversity, novelty)
        found = lists.recommend_for(
            fitted, history, n, items, exclude, variety, exclude_seen, unknown, user
        )
        return _with_rating(found, fitted) if by == "rating" else found

    def explain(
        self, user: Any, item: Any, *, history: Any = None, by: str = "score"
    ) -> pd.DataFrame:
        """Show which of a user's items led to an item's score.

        The score is shared out by what each item adds to the sources' own scores, where
        a poor rating counts against.

        Parameters
        ----------
        user, item : id
            A user and an item that the model knows.
        history : dict, Series, DataFrame or list, default=None
            The user's live session, as for `recommend_for`. With it, `user` may be None
            for somebody new.
        by : {"score", "rating"}, default="score"
            Whether to explain the score in a list or, as `BayesianMF` does, the
            predicted rating.

        Returns
        -------
        DataFrame
            As in `Model.explain`: source, item, value and contribution, which adds up
            to the score.
        """
        return explaining.explain(self._ordered(by), user, item, history)

    def _ordered(self, by: str) -> Fitted:
        check_choice("by", by, ("score", "rating"))
        fitted = self.fitted
        if by == "score":
            return fitted
        return replace(fitted, scorer=_predictor(fitted, 'by="rating"'))

    def _fit(self, X: Any, y: Any, **context: Any) -> Self:
        self.check_parameters()
        ratings = as_ratings(X, y)
        fit = self._fit_counts if ratings.kind == "counts" else self._fit_ratings
        with single_threaded_blas():
            self.fitted = fit(ratings, context.get("features") or {})
        return self

    def _fit_ratings(self, ratings: Ratings, features: dict[str, Described]) -> Fitted:
        model = self._member(BayesianMF, "ratings")
        fitted = model._fit(ratings, None, features=features).fitted
        assert isinstance(fitted.scorer, BayesianScorer)
        ratings = with_weight(ratings)
        feedback = ExplicitFeedback.of(ratings.by_user, fitted.scorer.link is not None)
        als = ImplicitALS(
            alpha=_LIKING_ALPHA,
            confidence="linear",
            n_jobs=self.n_jobs,
            random_state=draw_seed(self.random_state),
            verbose=self.verbose,
        )
        settings = Settings()
        trainer = Trainer(ratings, feedback, als, self.validation_fraction, settings)

        def refit(entries: SparseRows) -> BayesianScorer:
            quick = clone(model).set_params(
                link="identity", tol=settings.fold_tolerance
            )
            scorer = quick._fit(
                with_entries(ratings, entries), None, features=features
            ).fitted.scorer
            assert isinstance(scorer, BayesianScorer)
            return scorer

        correction = None
        if self.validation_fraction:
            scale = Scale(feedback.mean, feedback.deviation)
            correction = learn_correction(
                fitted.scorer,
                ratings.by_user,
                scale,
                refit,
                settings,
                trainer.seed,
                self.n_jobs,
            )
        predictor = RatingPredictor(fitted.scorer, correction)
        pipeline = replace(trainer.fit(), predictor=predictor)
        return replace(fitted, scorer=_with_side_features(pipeline, features, trainer))

    def _fit_counts(self, counts: Ratings, features: dict[str, Described]) -> Fitted:
        als = self._member(ImplicitALS, "counts")
        als.set_params(random_state=draw_seed(self.random_state))
        als._counts(counts)  # refuses counts that hold nothing to learn from
        positive = without_zeros(counts)
        trainer = Trainer(
            with_weight(positive),
            ImplicitFeedback(target_bits=counts.target_bits),
            als,
            self.validation_fraction,
            Settings(),
        )
        goes_on = self.warm_start and self.__sklearn_is_fitted__()
        pipeline = trainer.fit(
            self.max_iter, self.tol, self.fitted if goes_on else None
        )
        of_factors = trainer.factors.latest
        assert of_factors is not None
        return replace(
            of_factors,
            scorer=_with_side_features(pipeline, features, trainer),
            ratings=positive,
            event_types=positive.event_types,
            cancelled=updating.cancelled_pairs(counts),
            converged_=of_factors.converged_ or not self.tol,
            features={side: described.matrix for side, described in features.items()},
        )

    def _member(self, model: type[M], kind: str) -> M:
        """The model behind this kind of data, with this one's parameters."""
        given, defaults, its = (
            self.get_params(),
            type(self)().get_params(),
            model().get_params(),
        )
        for name in given.keys() - its.keys() - set(_ENSEMBLE_ONLY_PARAMETERS):
            if given[name] != defaults[name]:
                raise ValueError(
                    f"on {kind} the model has no parameter {name!r}; it takes "
                    f"{', '.join(its)}"
                )
        unset = {name for name in ("max_iter", "tol") if given[name] is None}
        return model(**{name: given[name] for name in its.keys() - unset})


def _with_side_features(
    pipeline: Pipeline, features: dict[str, Described], trainer: Trainer
) -> Pipeline:
    if not features:
        return pipeline
    learned = SideFeatures.learn(features, trainer.log, pipeline.factors, trainer.seed)
    pipeline = replace(pipeline, side_features=learned)
    if "user" not in features:
        return pipeline
    unrated = np.flatnonzero(trainer.log.gains.counts == 0)
    return pipeline.with_predicted_factors(unrated, features["user"].matrix[unrated])


def _predictor(fitted: Fitted, purpose: str) -> RatingPredictor:
    if not isinstance(fitted.predictor, RatingPredictor):
        raise ValueError(
            f"{purpose} needs a model of ratings, and this one was fitted to counts"
        )
    return fitted.predictor


def _with_rating(found: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    return found.assign(rating=found["score"].clip(*fitted.scale_ or ()))
