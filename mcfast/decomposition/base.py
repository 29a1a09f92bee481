"""`Decomposition`: the transformer that `PCA`, `NMF` and `RobustPCA` extend."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mcfast._checks import check_memory
from mcfast._kernels import single_threaded_blas
from mcfast._parameters import Rule, check_parameters, number
from mcfast.data.cells import is_frame
from mcfast.data.ids import IdIndex
from mcfast.data.matrices import as_float_matrix, is_sparse
from mcfast.data.merging import moved
from mcfast.data.ratings import Ratings
from mcfast.decomposition.matrix import Matrix
from mcfast.solvers.loop import Loop


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A subclass is a dataclass of its parameters, with `_fit` and `_scores`."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": number(1, integer=True, also=["auto"])
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Ratings of shape (n_samples, n_features)
            NaN is a gap. An entry that is absent from a sparse matrix is a zero, and
            one that is absent from `Ratings` is a gap.
        y : None, default=None
            It is not used.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_parameters(self, self._rules)
        matrix = self._read(X, reset=True)
        if matrix.has_gaps and not len(matrix.observed):
            raise ValueError("every cell is missing")
        if self.n_components != "auto" and self.n_components > min(matrix.shape):
            raise ValueError(
                f"n_components={self.n_components} is more than a matrix with "
                f"n_samples={matrix.shape[0]} and n_features={matrix.shape[1]} has"
            )
        self._empty_columns = matrix.empty_columns()
        with single_threaded_blas():
            self._fit(matrix)
        return self

    def transform(self, X: Any) -> np.ndarray | pd.DataFrame:
        """Give each row's scores on the components, from its observed cells.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Ratings of shape (n_samples, n_features)
            As for `fit`. The items of `Ratings` are matched by their ids.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_components_)
            A pandas frame gives a frame with its index, and `Ratings` one by user.
        """
        check_is_fitted(self, "components_")
        matrix = self._read(X, reset=False)
        with single_threaded_blas():
            scores = np.ascontiguousarray(self._scores(matrix), np.float64)
        if (labels := row_labels(X)) is None:
            return scores
        return pd.DataFrame(scores, labels, self.get_feature_names_out())

    def inverse_transform(self, X: Any) -> np.ndarray | pd.DataFrame:
        """Give the rows that these scores stand for.

        Parameters
        ----------
        X : array or DataFrame of shape (n_samples, n_components_)
            The scores.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features)
            A pandas frame gives a frame, with the columns that `fit` saw. One in which
            `fit` saw no value is NaN.
        """
        check_is_fitted(self, "components_")
        scores = check_array(X)
        n_columns = self.components_.shape[1]
        check_memory(8 * len(scores) * n_columns, f"{len(scores):,} whole rows")
        rows = self._in_data_units(scores @ self.components_)
        rows[:, self._empty_columns] = np.nan
        if not isinstance(X, pd.DataFrame):
            return rows
        return pd.DataFrame(rows, X.index, self._column_labels, copy=False)

    @property
    def loadings_(self) -> pd.DataFrame:
        names = self.get_feature_names_out()
        return pd.DataFrame(self.components_.T, self._column_labels, names)

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _fit(self, matrix: Matrix) -> None:
        """Set `components_`, and whatever `_scores` needs."""
        raise NotImplementedError

    def _scores(self, matrix: Matrix) -> np.ndarray:
        raise NotImplementedError

    def _in_data_units(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def _loop(self) -> Loop:
        return Loop(type(self).__name__, self.max_iter, self.tol, self.verbose)

    def _read(self, X: Any, reset: bool) -> Matrix:
        if isinstance(X, Ratings):
            return self._read_ratings(X, reset)
        labels = X.columns if isinstance(X, pd.DataFrame) else None
        options = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
        if is_frame(X) or np.ma.isMaskedArray(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            # This names a column that holds no numbers, and turns a mask into NaN.
            X = check_array(as_float_matrix(X), **options)
        else:
            X = validate_data(self, X, reset=reset, accept_sparse="csr", **options)
        if reset:
            self._was_labelled = labels is not None
            self._column_labels = labels if labels is not None else self._names(X)
        elif labels is not None and not self._has_labels(labels):
            raise ValueError("the frame's columns are not those that fit saw, in order")
        return Matrix.of_scipy(X) if is_sparse(X) else Matrix(X)

    def _names(self, X: Any) -> pd.Index:
        return pd.Index(getattr(self, "feature_names_in_", range(X.shape[1])))

    def _has_labels(self, labels: pd.Index) -> bool:
        """scikit-learn compares only labels that are text."""
        return not self._was_labelled or self._column_labels.equals(labels)

    def _read_ratings(self, ratings: Ratings, reset: bool) -> Matrix:
        entries = ratings.by_user
        if entries.weights is not None:
            raise ValueError(f"{type(self).__name__} takes no weights")
        if reset:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = ratings.n_items
            self._was_labelled = True
            self._column_labels = pd.Index(ratings.item_ids, name="item")
            return Matrix(entries)
        index = IdIndex(self._column_labels.to_numpy(copy=True))
        columns = index.look_up(ratings.item_ids, "item")
        if columns.max() < 0:
            raise ValueError("these ratings have none of the items that fit saw")
        shape = ratings.n_users, len(index)
        return Matrix(moved(entries, np.arange(ratings.n_users), columns, shape))


def row_labels(X: Any) -> pd.Index | None:
    if isinstance(X, Ratings):
        return pd.Index(X.user_ids, name="user")
    return X.index if isinstance(X, pd.DataFrame) else None


def with_fixed_signs(components: np.ndarray) -> np.ndarray:
    """Turn each row so that its largest element in size is positive."""
    largest = np.abs(components).argmax(axis=1)
    is_negative = components[np.arange(len(components)), largest] < 0
    return np.where(is_negative[:, None], -components, components)
