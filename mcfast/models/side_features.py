"""Models that also learn from features of users and items, and so can score those with
no ratings.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Self

import pandas as pd

from mcfast.base import Model
from mcfast.data.features import Encoding, Features, Matrix
from mcfast.data.inputs import as_pairs, as_ratings
from mcfast.data.ratings import Ratings
from mcfast.scoring.scorer import SIDES
from mcfast.serving import audiences
from mcfast.serving.features import with_described
from mcfast.serving.fitted import Fitted
from mcfast.serving.lists import recommend, similar
from mcfast.serving.prediction import predict, read_pairs
from mcfast.serving.variety import Variety

# How each described side's features were encoded, as a scorer keeps it.
Encodings = dict[
    str,
    Annotated[
        Encoding,
        {"means": "columns", "deviations": "bounds: columns", "with_gaps": "columns"},
    ],
]


@dataclass
class Described:
    """One side's features, with a row for each of its ids."""

    matrix: Matrix
    encoding: Encoding


class FeatureModel(Model):
    """A subclass implements `_solve` with `features`, and its scorer has `encodings_`
    and `with_described`.
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        user_features: Any = None,
        item_features: Any = None,
    ) -> Self:
        """Fit the model, with features of the users, the items or both.

        Parameters
        ----------
        X : Ratings, DataFrame, matrix or array of shape (n, 2)
            `Ratings`, a frame with one rating a row, a dense or sparse matrix of users
            by items, or (user, item) pairs.
        y : array-like of shape (n,), default=None
            The values, where `X` holds pairs.
        user_features, item_features : DataFrame, array or sparse matrix, default=None
            A frame indexed by id, of numbers, labels or free text; (ids, matrix); or a
            row for each sorted id. Ids with features and no ratings become known too.

        Returns
        -------
        self : Model
            The fitted model.
        """
        self.check_parameters()
        ratings = as_ratings(X, y, kind=self.input_kind)
        indexes = {"user": ratings.user_index, "item": ratings.item_index}
        features = {}
        for side, given in zip(SIDES, (user_features, item_features), strict=True):
            if given is not None:
                table = Features.read(given, side, indexes[side].labels)
                if (indexes[side].look_up(table.ids, side) < 0).all():
                    raise ValueError(
                        f"{side}_features has a row for none of the rated {side}s: "
                        f"index it by {side} id"
                    )
                indexes[side], encoding = (
                    indexes[side].union(table.ids, side),
                    table.learn_encoding(),
                )
                features[side] = Described(
                    table.encode(encoding, indexes[side].labels), encoding
                )
        return self._fit(
            ratings.reindexed(indexes["user"], indexes["item"]), None, features=features
        )

    def predict(
        self,
        users: Any,
        items: Any = None,
        *,
        times: Any = None,
        unknown: str = "baseline",
        user_features: Any = None,
        item_features: Any = None,
    ) -> Any:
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
        user_features, item_features : DataFrame, array or sparse matrix, default=None
            Describe ids that the model has not met. An array has a row for each pair.

        Returns
        -------
        ndarray of shape (n,)
            The predictions, as float64.
        """
        fitted = self._for_pairs(users, items, user_features, item_features)
        return predict(
            fitted, read_pairs(fitted, users, items, times, unknown), unknown
        )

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
        fitted = with_described(
            with_described(self.fitted, "user", user_features, users),
            "item",
            item_features,
            None,
        )
        return recommend(
            fitted,
            users,
            n,
            items,
            exclude,
            Variety(diversity, novelty),
            exclude_seen,
            unknown,
        )

    def recommend_users(
        self,
        items: Any,
        n: int = 100,
        *,
        item_features: Any = None,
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
        item_features : DataFrame, array or sparse matrix, default=None
            Describe items that the model has not met, which can then be asked about.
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
        fitted = with_described(self.fitted, "item", item_features, items)
        return audiences.recommend_users(fitted, items, n, users, exclude, exclude_seen)

    def similar_items(
        self,
        item: Any = None,
        n: int = 10,
        *,
        item_features: Any = None,
        items: Any = None,
        exclude: Any = None,
    ) -> pd.DataFrame:
        """List the items that are most like others, which the model knows or features
        describe.

        Parameters
        ----------
        item : id or array-like, default=None
            One item or several; by default all.
        n : int, default=10
            The length of each list. It is shorter where there are fewer to choose from.
        item_features : DataFrame, array or sparse matrix, default=None
            Describe items that the model has not met, which can then be asked about and
            listed.
        items : array-like, default=None
            Choose among these alone.
        exclude : array-like, default=None
            Leave these out.

        Returns
        -------
        DataFrame
            The columns similar_to, item, score and rank.
        """
        return similar(
            with_described(self.fitted, "item", item_features, item),
            "item",
            item,
            n,
            items,
            exclude,
        )

    def _refit(self, ratings: Ratings, features: dict[str, Matrix]) -> Self:
        described = {
            side: Described(matrix, self.encodings_[side])
            for side, matrix in features.items()
        }
        del self._fitted  # so that no warm start keeps anything of it
        return self._fit(ratings, None, features=described)

    def _for_pairs(
        self, users: Any, items: Any, user_features: Any, item_features: Any
    ) -> Fitted:
        if items is None and not (user_features is None and item_features is None):
            users, items = (
                (users.users, users.items)
                if isinstance(users, Ratings)
                else as_pairs(users)[:2]
            )
        return with_described(
            with_described(self.fitted, "user", user_features, users),
            "item",
            item_features,
            items,
        )
