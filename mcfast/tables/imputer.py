"""`complete` and `Imputer`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mcfast._parameters import flag
from mcfast.base import Model
from mcfast.data.cells import as_pandas, is_frame
from mcfast.data.matrices import as_float_matrix
from mcfast.tables.columns import is_ranked
from mcfast.tables.containers import Table
from mcfast.tables.design import LEAST_GROUP


def complete(
    table: Any,
    model: str | Model | None = None,
    *,
    return_std: bool = False,
    bounds: tuple[Any, Any] | None = None,
    order: Hashable = None,
    **params: Any,
) -> Any:
    """Return a copy of an array or a frame with its gaps filled.

    Numbers, integers, booleans and categories predict each other and are filled, and
    each keeps its type. Dates only predict. Ids, codes, free text and columns with no
    values pass through. Observed cells come back bit for bit.

    Parameters
    ----------
    table : array, or pandas, Polars or Arrow frame
        Gaps are NaN, null or masked. Columns may be in any units.
    model : str or Model, default=None
        A model of ratings to use instead of the default, such as "softimpute". It gets
        standardised columns, unless it was given a parameter in the data's units, such
        as `reg`.
    return_std : bool, default=False
        Whether to return the standard deviation of each cell's error too.
    bounds : (lower, upper), default=None
        What is known of the gaps in columns of numbers, such as
        ``(0, detection_limit)``. Each side is None, a number, one for each column (a
        sequence, or a dict or Series by name), or one for each cell. NaN means no
        bound.
    order : {"rows", "columns", False} or column name, default=None
        Which axis runs in time, so that gaps are filled from their neighbours and from
        any cycle. By default it is found from dates, times or years among the labels,
        or in a column.
    **params
        The model's parameters. The default takes `n_jobs`, `random_state`, `verbose`,
        `max_iter`, `tol`, `dtype` and `rank`, which asks for the plain factor model of
        that rank.

    Returns
    -------
    filled : the same kind of container as `table`
        With the same labels and column types.
    deviations : the same kind of container, of floats
        Only with `return_std`. They are 0 at observed cells, and NaN in the gaps of
        columns that are not numbers.

    See Also
    --------
    Imputer : The same for scikit-learn's pipelines.
    multiple_impute : Several fills, for honest standard errors.

    Examples
    --------
    >>> import pandas as pd, mcfast
    >>> table = pd.DataFrame(
    ...     {"rooms": [1, 2, 3, 4, 5, 6], "rent": [310, None, 905, 1190, 1500, 1810]}
    ... )
    >>> float(mcfast.complete(table).rent[1].round(-2))
    600.0
    """
    # here, since listing the models imports this module.
    from mcfast.tables.filling import start_filling

    flag("return_std", return_std)
    cells = Table(table)
    filling = start_filling(
        cells, model, params, bounds=bounds, order=order, return_std=bool(return_std)
    )
    values, deviations = filling.fill(return_std)
    return (
        cells.filled(values)
        if deviations is None
        else (cells.filled(values), cells.like_source(deviations))
    )


@dataclass(eq=False, repr=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`complete` as a scikit-learn transformer.

    `transform` fills each row from its own cells and the fitted model, never from the
    rows around it, so that nothing leaks from one row of a test set to another. The
    fitted model holds parameters, and averages over five rows or more.

    Parameters
    ----------
    model : str or Model, default=None
        As in `complete`. ``BayesianMF(...)`` stands for the default with those
        parameters, such as `random_state`.
    add_indicator : bool, default=False
        Whether to append a column of 0 and 1 for each column that had gaps in `fit`,
        which marks its gaps.

    Attributes
    ----------
    report_ : DataFrame
        For each column: its `kind`, its number of `gaps`, the model's `error` on
        held-out cells, and the `mean_error` of the column's mean on the same cells.
        They are RMSEs in the column's units. For a category they are the share of wrong
        labels, the model's and the commonest label's.
    n_iter_ : int
        The number of sweeps that the linear model took.
    n_features_in_ : int
        The number of columns in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if they had any.

    Notes
    -----
    A column of numbers that had no values in `fit` is filled with 0, so that later
    steps of a pipeline can go on.

    Examples
    --------
    >>> import numpy as np, mcfast
    >>> imputer = mcfast.Imputer(add_indicator=True).fit(
    ...     [[1, 10], [2, 21], [3, np.nan], [4, 39], [5, 50]]
    ... )
    >>> imputer.transform([[3, np.nan]]).round()
    array([[ 3., 30.,  1.]])
    """

    model: str | Model | None = None
    add_indicator: bool = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table with or without gaps.

        Parameters
        ----------
        X : array, or pandas, Polars or Arrow frame
            As for `complete`.
        y : ignored, default=None
            It is here for pipelines.

        Returns
        -------
        self : Imputer
            The fitted imputer.
        """
        from mcfast.tables.filling import make_filler
        from mcfast.tables.model import TableModel
        from mcfast.tables.report import make_report

        flag("add_indicator", self.add_indicator)
        filler, cells = (
            make_filler(self.model),
            Table(self._validated(X, reset=True), least_rows=LEAST_GROUP),
        )
        cells.check_learnable()
        if isinstance(filler, TableModel):
            held_out = filler.fit(cells.matrix, cells.layout)
        else:
            held_out = filler.held_out(cells.matrix, cells.layout)
            filler.fit(cells.matrix, cells.layout)
        self.filler_, self.columns_, self.n_iter_ = (
            filler,
            cells.columns,
            filler.n_iter_,
        )
        self.report_ = make_report(cells, held_out)
        self.indicated_ = np.flatnonzero(cells.missing.any(axis=0) & self.add_indicator)
        return self

    def transform(self, X: Any) -> Any:
        """Fill the gaps of any rows.

        Parameters
        ----------
        X : array, or pandas, Polars or Arrow frame
            Rows with the columns that `fit` saw.

        Returns
        -------
        filled : array or frame
            A frame for a frame, and otherwise an array, with any indicators as its last
            columns.
        """
        check_is_fitted(self, "filler_")
        if not is_frame(X) and any(
            column.kind not in ("number", "rank", "empty") for column in self.columns_
        ):
            raise ValueError(
                "this Imputer was fitted to a frame with labels, text or dates: pass "
                "it such a frame"
            )
        X = self._validated(X, reset=False)
        for (name, dtype), column in (
            zip(as_pandas(X).dtypes.items(), self.columns_, strict=True)
            if is_frame(X)
            else ()
        ):
            if column.kind == "rank" and not (
                is_ranked(dtype) and dtype.categories.tolist() == column.levels
            ):
                raise ValueError(
                    f"column {name!r} must have the ordered categories that it had in "
                    f"fit: {column.levels}"
                )
        cells = Table(X, self.columns_)
        filled = cells.filled(
            self.filler_.predict(cells.matrix)[0], zeros=cells.empty_columns()
        )
        if not len(self.indicated_):
            return filled
        marks = cells.missing[:, self.indicated_]
        if cells.frame is None:
            return np.hstack([filled, marks])
        named = dict(
            zip(
                self.get_feature_names_out()[self.n_features_in_ :],
                marks.T.astype(np.int8),
                strict=True,
            )
        )
        if isinstance(filled, pd.DataFrame):
            return pd.concat([filled, pd.DataFrame(named, filled.index)], axis=1)
        frame = nw.from_native(filled, eager_only=True)
        marked = (
            nw.new_series(name, values, backend=frame.implementation)
            for name, values in named.items()
        )
        return frame.with_columns(*marked).to_native()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : sequence of str, default=None
            The input's names. By default they are those that `fit` saw, or x0, x1 and
            so on.

        Returns
        -------
        names : ndarray of str
            Those names, and then the indicators', as scikit-learn's imputers spell
            them.
        """
        names = super().get_feature_names_out(input_features)
        return np.append(
            names,
            np.array(
                [f"missingindicator_{name}" for name in names[self.indicated_]], object
            ),
        )

    def _validated(self, X: Any, reset: bool) -> Any:
        if is_frame(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        X = as_float_matrix(X) if np.ma.is_masked(X) else X
        return validate_data(
            self,
            X,
            reset=reset,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan",
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
