"""`Model`: the scikit-learn estimator that every method extends. It checks, fits, and
hands the rest to `serving`.
"""

from __future__ import annotations

import copy
import numbers
import os
import threading
import time
import weakref
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from mcfast._checks import check_memory
from mcfast._kernels import single_threaded_blas
from mcfast._kernels.padding import LINE_BYTES
from mcfast._parameters import Rule, check_parameters
from mcfast.data.entries import with_weight, without_zeros
from mcfast.data.features import Matrix
from mcfast.data.inputs import as_ratings
from mcfast.data.kinds import KINDS
from mcfast.data.levels import even_scale
from mcfast.data.ratings import Ratings
from mcfast.errors import DivergenceError
from mcfast.persistence.model_file import write_model
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import SIDES
from mcfast.serving import (
    audiences,
    explaining,
    lists,
    prediction,
    removal,
    sharing,
    updating,
    vectors,
)
from mcfast.serving.fitted import Fitted
from mcfast.serving.leaks import refuse_training_pairs
from mcfast.serving.ranking import as_test, list_quality
from mcfast.serving.variety import Variety
from mcfast.solvers.loop import Fit, Loop

# Kept outside the models, because a lock cannot be pickled.
_update_locks: weakref.WeakKeyDictionary[Model, threading.Lock] = (
    weakref.WeakKeyDictionary()
)


class Model(BaseEstimator):
    """The base of every model: a scikit-learn estimator of a matrix of users by items.

    A subclass is a dataclass of its parameters and implements `_solve`, which returns a
    scorer. docs/architecture.md shows how.

    Attributes
    ----------
    user_ids_, item_ids_ : ndarray
        The sorted ids, which the model's other arrays follow.
    scale_ : tuple of float or None
        The range to which predictions are clipped, if any.
    history_ : DataFrame
        A row for each sweep of the fit.
    n_iter_ : int
        The number of those rows.
    converged_ : bool
        Whether the fit ended before `max_iter`.
    event_types_, target_ : list of str or None
        The types of the events, and those that lists predict.
    conversion_rates_ : dict or None
        For each other type, the share of its pairs that have the target too.

    Examples
    --------
    >>> import mcfast
    >>> isinstance(mcfast.ALS(rank=8), mcfast.Model)
    True
    """

    input_kind: str | None = None  # "counts" in a model that ranks items from counts
    # By default `compare` tries the model on up to this many ratings, which it should
    # fit in well under a minute. Leave it at 0 for a variant of another model, so that
    # each idea is tried once.
    compared_up_to: ClassVar[float] = 0
    # What `tune` searches for each parameter: a (lowest, highest) range, a list of
    # choices, or a number k, which means from 1/k to k times the untuned fit's value.
    # Parameters that the model lacks are ignored.
    search_space: ClassVar[dict[str, Any]] = {"rank": 4, "reg": 3, "learning_rate": 3}
    _rules: ClassVar[dict[str, Rule]] = {}
    # True where `input_kind` is that of the data, once it is fitted.
    _takes_any_kind: ClassVar[bool] = False
    # True where a fit may use fewer factors than `rank`.
    _rank_is_cap: ClassVar[bool] = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model, afresh unless it has ``warm_start=True``.

        Parameters
        ----------
        X : Ratings, DataFrame, matrix or array of shape (n, 2)
            `Ratings`, a frame with one rating a row, a dense or sparse matrix of users
            by items, or (user, item) pairs.
        y : array-like of shape (n,), default=None
            The values, where `X` holds pairs.

        Returns
        -------
        self : Model
            The fitted model.
        """
        return self._fit(X, y)

    def predict(
        self,
        users: Any,
        items: Any = None,
        *,
        times: Any = None,
        unknown: str = "baseline",
    ) -> np.ndarray:
        """Predict each (user, item) pair.

        Parameters
        ----------
        users : id, array-like, DataFrame or Ratings
            The users. Given alone, it holds the pairs: an (n, 2) array, a frame or
            `Ratings`.
        items : id or array-like, default=None
            The items. A single user or item goes with all of the others.
        times : array-like, default=None
            When each rating is given, for a model that was fitted with times. By
            default, the pairs' own times.
        unknown : {"baseline", "nan", "raise"}, default="baseline"
            For an id that the model has not met: fall back on what is known, give NaN,
            or raise an error.

        Returns
        -------
        ndarray of shape (n,)
            The predictions, as float64.
        """
        fitted = self.fitted
        return prediction.predict(
            fitted, prediction.read_pairs(fitted, users, items, times, unknown), unknown
        )

    def to_dense(self) -> np.ndarray:
        """Predict every pair.

        Returns
        -------
        ndarray of shape (n_users, n_items)
            In the order of `user_ids_` and `item_ids_`.
        """
        fitted = self.fitted
        return prediction.predict_rows(fitted, fitted.users())

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        unknown: str | None = None,
        allow_training_pairs: bool = False,
    ) -> float:
        """Measure the model on test data, so that higher is better.

        The very `X` and `y` that were fitted give the training score, which
        scikit-learn's `learning_curve` asks for.

        Parameters
        ----------
        X : Ratings, DataFrame, matrix or array of shape (n, 2)
            `Ratings`, a frame with one rating a row, a dense or sparse matrix of users
            by items, or (user, item) pairs.
        y : array-like of shape (n,), default=None
            The values, where `X` holds pairs.
        unknown : {"baseline", "nan", "raise"}, default=None
            Pairs with a user or item that the model has not met are scored by its
            fallback, unless they are the majority: that is refused. "baseline" scores
            them regardless and "raise" refuses any.
            "nan" leaves them out of the errors; an unknown user then gets no list, and
            counts as a miss.
        allow_training_pairs : bool, default=False
            Score pairs that the model was fitted to, which is otherwise an error.

        Returns
        -------
        float
            Minus the RMSE or, for a model of counts, NDCG@10.
        """
        fitted = self.fitted
        test = as_test(fitted, X, y)
        if not allow_training_pairs:
            refuse_training_pairs(fitted, test, unless_all=y is not None)
        if fitted.input_kind == "counts":
            return list_quality(fitted, test, unknown=unknown)["ndcg"]
        return -prediction.prediction_errors(fitted, test, unknown)["rmse"]

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        *,
        items: Any = None,
        exclude: Any = None,
        diversity: float = 0.0,
        novelty: float = 0.0,
        exclude_seen: bool = True,
        unknown: str = "baseline",
    ) -> pd.DataFrame:
        """List the best items for users that the model knows.

        Parameters
        ----------
        users : id or array-like, default=None
            Whose lists to make; by default everybody's.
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
        exclude_seen : bool, default=True
            Leave out the items that the user already has.
        unknown : {"baseline", "nan", "raise"}, default="baseline"
            A user whom the model has not met gets the list for no history, no list, or
            an error.

        Returns
        -------
        DataFrame
            The columns user, item, score (not clipped) and rank (from 1).
        """
        variety = Variety(diversity, novelty)
        return lists.recommend(
            self.fitted, users, n, items, exclude, variety, exclude_seen, unknown
        )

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
        exclude_seen : bool, default=True
            Leave out the items that the user already has.
        unknown : {"warn", "ignore", "raise"}, default="warn"
            What to do about ids that the model has not met. They play no part.

        Returns
        -------
        DataFrame
            The columns item, score and rank, and for several histories user.
        """
        variety = Variety(diversity, novelty)
        return lists.recommend_for(
            self.fitted,
            history,
            n,
            items,
            exclude,
            variety,
            exclude_seen,
            unknown,
            user,
        )

    def recommend_users(
        self,
        items: Any,
        n: int = 100,
        *,
        users: Any = None,
        exclude: Any = None,
        exclude_seen: bool = True,
    ) -> pd.DataFrame:
        """List each item's audience: the users who are most likely to take it.

        The score is the item's in the user's list, times how active the user is (of
        late, where there are times) beside the average one. In a model that lists by
        predicted ratings, it is that rating.

        Parameters
        ----------
        items : id or array-like
            One item or many.
        n : int, default=100
            The size of each audience. It is smaller where there are fewer users.
        users : array-like, default=None
            Choose among these users alone.
        exclude : array-like, default=None
            Leave these users out.
        exclude_seen : bool, default=True
            Leave out the users who already have the item.

        Returns
        -------
        DataFrame
            The columns item, user, score and rank.
        """
        fitted = self.fitted
        return audiences.recommend_users(fitted, items, n, users, exclude, exclude_seen)

    def user_vectors(self, history: Any, *, unknown: str = "warn") -> np.ndarray:
        """Fit factors to histories, to search an outside nearest-neighbour index of
        `item_factors_` with.

        For a vector v, ``item_factors_ @ v + item_biases_`` is the score of
        `recommend_for`, less a constant for that user; the biases are zero in a model
        of counts. In a model that transforms or combines such scores, it is only the
        factors' part: `Ensemble` on counts gives its `ImplicitALS` part, and on ratings
        the order of ``by="rating"``. Pass what the index finds to `recommend_for` as
        `items` to get the model's own order.

        Parameters
        ----------
        history : dict, Series, DataFrame or list
            One user's or several users', as for `recommend_for`.
        unknown : {"warn", "ignore", "raise"}, default="warn"
            What to do about items that the model has not met. They play no part.

        Returns
        -------
        ndarray of shape (n_histories, rank_)
            In the order of a dict or list of histories, or of a table's sorted users.
            One history gives one row.
        """
        return vectors.user_vectors(self.fitted, history, unknown)

    def similar_items(
        self, item: Any = None, n: int = 10, *, items: Any = None, exclude: Any = None
    ) -> pd.DataFrame:
        """List the items that are most like others: in a factor model, by the cosine of
        their factors.

        Parameters
        ----------
        item : id or array-like, default=None
            One item or several; by default all.
        n : int, default=10
            The length of each list. It is shorter where there are fewer to choose from.
        items : array-like, default=None
            Choose among these alone.
        exclude : array-like, default=None
            Leave these out.

        Returns
        -------
        DataFrame
            The columns similar_to, item, score and rank.
        """
        return lists.similar(self.fitted, "item", item, n, items, exclude)

    def similar_users(
        self, user: Any = None, n: int = 10, *, users: Any = None, exclude: Any = None
    ) -> pd.DataFrame:
        """List the users that are most like others: in a factor model, by the cosine of
        their factors.

        Parameters
        ----------
        user : id or array-like, default=None
            One user or several; by default all.
        n : int, default=10
            The length of each list. It is shorter where there are fewer to choose from.
        users : array-like, default=None
            Choose among these alone.
        exclude : array-like, default=None
            Leave these out.

        Returns
        -------
        DataFrame
            The columns similar_to, user, score and rank.
        """
        return lists.similar(self.fitted, "user", user, n, users, exclude)

    def explain(self, user: Any, item: Any, *, history: Any = None) -> pd.DataFrame:
        """Show what each of a user's ratings adds to the unclipped score of an item.

        Parameters
        ----------
        user, item : id
            A user and an item that the model knows.
        history : dict, Series, DataFrame or list, default=None
            The user's live session, as for `recommend_for`. With it, `user` may be None
            for somebody new.

        Returns
        -------
        DataFrame
            The columns source, item, value and contribution, with the largest in size
            first. The last row, whose source is "baseline" and not "history", holds
            what is left, so the contributions add up to the score.
        """
        return explaining.explain(self.fitted, user, item, history)

    def update(self, X: Any = None, y: Any = None, **options: Any) -> Self:
        """Add ratings, and with them users and items.

        Only the rows that they touch are fitted again, until updates have added half as
        many ratings as the last fit had: then the whole model is.

        A new rating of a known pair replaces the old one, unless it is dated earlier.
        Counts add up, but events with times that the model already has are refused. If
        this fails, the model stays as it was. Calls in other threads see either the old
        model or the new one.

        Parameters
        ----------
        X : Ratings, DataFrame, matrix or array of shape (n, 2), default=None
            `Ratings`, a frame with one rating a row, a dense or sparse matrix of users
            by items, or (user, item) pairs.
        y : array-like of shape (n,), default=None
            The values, where `X` holds pairs.
        **options
            Those of `Ratings`. ``duplicates="skip"`` takes a batch that overlaps an
            earlier one, and adds only what is new. For a model that was fitted with
            them, also `user_features` and `item_features`, with or without `X`: new ids
            join the model, and known ones have their features replaced.

        Returns
        -------
        self : Model
            The model, changed in place.
        """
        features = {
            side: it
            for side in SIDES
            if (it := options.pop(f"{side}_features", None)) is not None
        }
        if X is None and not features:
            raise ValueError("there is nothing to add: pass ratings, features or both")

        refit = self._refitted
        with _update_locks.setdefault(self, threading.Lock()), single_threaded_blas():
            fitted = self.fitted
            for side, given in features.items():
                fitted = updating.with_features(fitted, side, given, refit)
            update = None
            cancelled = fitted.cancelled
            if X is not None:
                update, cancelled = updating.read_update(fitted, X, y, options)
            if update is not None:
                if self._has_array_parameters():
                    fitted = replace(fitted, refit_after=None)
                fitted = updating.updated(fitted, update) or refit(
                    update.after, updating.moved_features(fitted, update)
                )
            elif not features and cancelled is fitted.cancelled:
                return self
            self.fitted = replace(fitted, cancelled=cancelled)
        return self

    def remove(
        self, *, users: Any = None, items: Any = None, events: Any = None
    ) -> Self:
        """Erase users, items or events, and fit the model again to what is left.

        So nothing that it learned from them remains, and a call takes as long as a fit:
        erase many at once. What the model does not hold gives a warning. If this fails,
        the model stays as it was. Files that were saved earlier do not change.

        Parameters
        ----------
        users, items : id or array-like, default=None
            These go, with their events and their features.
        events : DataFrame, Ratings or array of shape (n, 2), default=None
            Each row erases its user's events of its item. If it has a time or a type,
            it erases only the events that have the same.

        Returns
        -------
        self : Model
            The model, changed in place.
        """
        if users is None and items is None and events is None:
            raise ValueError("there is nothing to remove: pass users, items or events")
        with _update_locks.setdefault(self, threading.Lock()):
            left = removal.remainder(self.fitted, users, items, events)
            if left is None:
                return self
            if self.fitted.refit_after is None or self._has_array_parameters():
                raise ValueError(
                    "this model's fit had input that it cannot erase from, such as "
                    "implicit= or an array of bounds: fit it again without that data"
                )
            self.fitted = self._refitted(left.ratings, left.features)
        return self

    def save(
        self,
        path: str | os.PathLike[str],
        keep_ratings: bool = True,
        *,
        keep_users: bool = True,
    ) -> None:
        """Write the model to one file, which `mcfast.load` reads. By default it
        INCLUDES THE TRAINING RATINGS.

        Parameters
        ----------
        path : str or path
            The file. A save that fails leaves an earlier one whole.
        keep_ratings : bool, default=True
            Without the ratings the file still holds each user's id and factors. Calls
            that need them raise, and the default's ratings lose their correction.
        keep_users : bool, default=True
            False gives a file to share, which holds no user and nothing learned
            from fewer than five. It serves `recommend_for` and `similar_items`.
        """
        # `load` checks them, so do not write a file that it would refuse.
        self.check_parameters()
        fitted = self.fitted
        description = _describe(self)
        if not keep_users:
            fitted = sharing.anonymised(fitted)
        elif not keep_ratings:
            fitted = sharing.without_ratings(fitted)
        write_model(path, description, fitted)

    @property
    def fitted(self) -> Fitted:
        """All that the model has learned. It is replaced in one step, and never
        changed.
        """
        fitted, n_jobs = self._fitted, getattr(self, "n_jobs", -1)
        return fitted if fitted.n_jobs == n_jobs else replace(fitted, n_jobs=n_jobs)

    @fitted.setter
    def fitted(self, fitted: Fitted) -> None:
        self._fitted = replace(fitted, n_jobs=getattr(self, "n_jobs", -1))
        if self._takes_any_kind:
            self.input_kind = fitted.input_kind

    def __getattr__(self, name: str) -> Any:
        """Attributes that end in an underscore are those of the fitted state."""
        is_learned = name.endswith("_") and not name.startswith("_")
        if not self.__sklearn_is_fitted__() and (
            is_learned or name in ("fitted", "_fitted")
        ):
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted yet: call fit first"
            )
        if is_learned and (found := self._fitted.attribute(name, ...)) is not ...:
            return found
        raise AttributeError(
            f"{type(self).__name__!r} object has no attribute {name!r}"
        )

    def __dir__(self) -> list[str]:
        return [
            *super().__dir__(),
            *(self._fitted.attribute_names() if self.__sklearn_is_fitted__() else ()),
        ]

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def check_parameters(self) -> None:
        """Raise a `ValueError` that names the first parameter with a value that it may
        not have.
        """
        check_parameters(self, self._rules)

    @classmethod
    def suits(cls, ratings: Ratings) -> bool:
        """Tell whether `compare` tries this model by default.

        Parameters
        ----------
        ratings : Ratings
            The data.

        Returns
        -------
        bool
            True if it is of this model's kind, and small enough for a quick fit.
        """
        return ratings.kind in cls.kinds() and len(ratings) <= cls.compared_up_to

    @classmethod
    def kinds(cls) -> tuple[str, ...]:
        """Name the kinds of data that this model was made for.

        Returns
        -------
        tuple of str
            "ratings", "counts" or both.
        """
        return (
            (cls.input_kind,)
            if cls.input_kind
            else KINDS
            if cls._takes_any_kind
            else ("ratings",)
        )

    @property
    def has_biases(self) -> bool:
        """Whether it fits a mean and biases. Only such a model clips its predictions to
        a scale that it infers.
        """
        return getattr(self, "biases", False)

    def _solve(self, ratings: Ratings) -> Fit[Any]:
        """Return a `Fit` of a scorer in the data's units. It must not change `self`: a
        failed fit keeps the old one.
        """
        raise NotImplementedError

    def _fit(self, X: Any, y: Any, **context: Any) -> Self:
        """The work of `fit`. A subclass passes its extra arguments as `context`, and
        gets them back in `_solve`.
        """
        self.check_parameters()
        ratings, started = as_ratings(X, y, kind=self.input_kind), time.perf_counter()
        self._check_size(ratings.n_users, ratings.n_items)
        weighted = with_weight(ratings)
        with single_threaded_blas():
            fit = self._solve(weighted, **context)
        if not fit.state.is_finite():
            raise DivergenceError(
                f"{type(self).__name__} diverged: its factors are not finite"
            )
        scale = ratings.scale
        cancelled = None
        if self.input_kind == "counts":
            cancelled = updating.cancelled_pairs(ratings)
            scale = None  # scores are not on the scale of the values
            ratings = without_zeros(ratings)
        elif scale is None and ratings.kind != "counts" and self.has_biases:
            scale = even_scale(weighted.by_user.values)
        history = pd.DataFrame(
            fit.history or [{"seconds": time.perf_counter() - started}]
        )
        indexes = ratings.user_index, ratings.item_index
        fitted = Fitted(
            fit.state,
            *indexes,
            ratings,
            self.input_kind,
            scale,
            history,
            bool(fit.converged),
            event_types=ratings.event_types,
        )
        features = {
            side: described.matrix
            for side, described in context.pop("features", {}).items()
        }
        refit_after = None if context else int(updating.REFIT_SHARE * len(ratings))
        self.fitted = replace(
            fitted, features=features, refit_after=refit_after, cancelled=cancelled
        )
        self._loop().warn_unless_converged(fit, stacklevel=3)
        return self

    def _has_array_parameters(self) -> bool:
        """An array, such as of bounds, fits only the ids of the first fit."""
        return any(map(np.ndim, self.get_params().values()))

    def _refitted(self, ratings: Ratings, features: dict[str, Matrix]) -> Fitted:
        """A fresh fit, which leaves this model as it is."""
        fitted = copy.copy(self)._refit(ratings, features).fitted
        return replace(fitted, tuning=self.fitted.tuning)

    def _refit(self, ratings: Ratings, features: dict[str, Matrix]) -> Self:
        """Fit afresh to all that the model now holds. Only a `FeatureModel` has
        `features`.
        """
        del self._fitted  # so that no warm start keeps the stale penalty
        return self._fit(ratings, None)

    def _check_size(self, n_users: int, n_items: int) -> None:
        """Refuse a fit before it starts, by the least that any solver holds: the
        factors twice, and a Gram matrix.
        """
        rank = getattr(self, "rank", None)
        what = f"{type(self).__name__} for {n_users:,} users and {n_items:,} items"
        if self._rank_is_cap or not isinstance(rank, numbers.Integral):
            rank = 0
        else:
            rank, what = int(rank), f"{what} at rank {rank:,}"
        row_bytes = max(
            LINE_BYTES, rank * np.dtype(getattr(self, "dtype", "float32")).itemsize
        )
        check_memory(2 * (n_users + n_items) * row_bytes + 8 * rank**2, what)

    def _loop(self) -> Loop:
        """The loop for this model's `max_iter` and `tol`. A model that has neither
        makes one sweep.
        """
        settings = vars(self)
        return Loop(
            type(self).__name__,
            settings.get("max_iter", 1),
            settings.get("tol", 0),
            settings.get("verbose"),
        )

    def _warm_start(self, ratings: Ratings) -> LowRank | None:
        """Under `warm_start`, a copy of the last fit's factors with their rows matched
        to these ratings' ids.
        """
        if not (getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()):
            return None
        fitted = self.fitted
        assert isinstance(fitted.scorer, LowRank)
        users = fitted.scorer.users.take(fitted.positions("user", ratings.user_ids))
        return LowRank(
            users, fitted.scorer.items.take(fitted.positions("item", ratings.item_ids))
        )


def _describe(model: Model) -> dict[str, Any]:
    """The class and parameters, as a file holds them."""
    if not type(model).__module__.startswith("mcfast."):
        raise TypeError(
            f"only mcfast's own models can be saved, and {type(model).__name__} is "
            "not one"
        )
    params = model.get_params(deep=False)
    if "dtype" in params:
        params["dtype"] = np.dtype(params["dtype"]).name
    if isinstance(
        params.get("random_state"), np.random.RandomState | np.random.Generator
    ):
        params["random_state"] = None
    nested = {
        name: _describe(params.pop(name))
        for name in list(params)
        if isinstance(params[name], Model)
    }
    return {"class": type(model).__name__, "params": params, "nested": nested}
