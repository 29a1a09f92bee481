"""`Imputer`: the model of rows as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mcfast._kernels import single_threaded_blas
from mcfast._parameters import flag
from mcfast.base import Model
from mcfast.data.cells import as_floats, is_frame
from mcfast.data.matrices import as_float_matrix
from mcfast.data.table import Table
from mcfast.tables.containers import with_fills
from mcfast.tables.estimates import HeldOut
from mcfast.tables.job import Job
from mcfast.tables.named import NamedModel
from mcfast.tables.outliers import Screen
from mcfast.tables.report import make_report
from mcfast.tables.rows.model import RowModel
from mcfast.tables.settings import PRIVATE_ROWS, Settings


@dataclass(eq=False, repr=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """`complete` as a scikit-learn transformer, without time or groups.

    `transform` fills each row from its own cells and the fitted model, never from the
    rows around it, so that nothing leaks from one row of a test set to another. The
    fitted model holds parameters and averages over five rows or more, and no ids, names
    or contact details.

    Parameters
    ----------
    model : str or Model, default=None
        As in `complete`.
    add_indicator : bool, default=False
        Whether to append a column of 0 and 1 for each column that had gaps in `fit`,
        which marks its gaps.
    kinds : dict, default=None
        As for `describe`.
    missing : value, list or dict, default=None
        As for `describe`.
    rank : int or "auto", default="auto"
        A number asks for the plain factor model of that rank, which is quicker.
    n_jobs : int, default=-1
        The number of threads; -1 is all cores.
    random_state : int, Generator or None, default=0
        The seed.
    verbose : bool, default=None
        Whether to show progress. By default it shows on a terminal, once the work has
        proved long.

    Attributes
    ----------
    structure_ : Structure
        What each column was taken for, as `describe` shows it.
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
    kinds: Mapping[Hashable, str] | None = None
    missing: Any = None
    rank: int | str = "auto"
    n_jobs: int | None = -1
    random_state: Any = 0
    verbose: bool | None = None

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
        flag("add_indicator", self.add_indicator)
        table = Table(self._validated(X, reset=True), self.missing)
        job = Job(table, least_rows=PRIVATE_ROWS, kinds=self.kinds, shared=True)
        self.structure_ = job.structure
        self.encoding_ = job.encoding
        with single_threaded_blas():
            held_out = (
                self._fit_default(job)
                if self.model is None
                else self._fit_named(self.model, job)
            )
        self.n_iter_ = self.filler_.n_iter
        self.report_ = make_report(job.structure, job.encoding, job.values, held_out)
        self.indicated_ = np.flatnonzero(table.missing.any(axis=0) & self.add_indicator)
        self.integers_ = [
            k
            for k in job.encoding.numbers
            if not table.floats[k] and table.field(k).dtype.kind in "iu"
        ]
        numeric = set(self.report_["kind"]) <= {"number", "angle", "ordinal", "empty"}
        self.needs_frame_ = is_frame(X) and not numeric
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
        if self.needs_frame_ and not is_frame(X):
            raise ValueError(
                "this Imputer was fitted to a frame with labels, text or dates: "
                "pass it such a frame"
            )
        table = Table(self._validated(X, reset=False), self.missing)
        if table.frame is not None:
            table.frame = self._in_fitted_types(table.frame)
        values = self.encoding_.encode(table)
        with single_threaded_blas():
            if self.screen_ is not None:
                values = self.screen_.cleaned(values, learn=False)
            values = self.filler_.predict(values).means
        whole = self.encoding_.starts[self.integers_]
        values[:, whole] = np.rint(values[:, whole])
        filled = with_fills(
            table, self.encoding_, values, zeros=self.structure_.empty_columns()
        )
        return self._with_indicators(filled, table) if len(self.indicated_) else filled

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

    def _fit_default(self, job: Job) -> HeldOut:
        settings = Settings.from_parameters(self._fit_parameters(), PRIVATE_ROWS)
        n_labels = job.encoding.n_labels
        self.screen_: Screen | None = Screen(job.values, n_labels, settings)
        self.screen_.learn(job.values)
        self.filler_: RowModel | NamedModel = RowModel(
            n_labels, job.encoding.fills, settings
        )
        return self.filler_.fit(self.screen_.cleaned(job.values, learn=False))

    def _fit_named(self, model: str | Model, job: Job) -> HeldOut:
        defaults = Imputer()._fit_parameters()
        given = {
            name: value
            for name, value in self._fit_parameters().items()
            if value != defaults[name]
        }
        self.screen_ = None
        self.filler_ = NamedModel(model, given, job.encoding.n_labels)
        held_out = self.filler_.held_out(job.values)
        self.filler_.fill(job.values)
        self.filler_.forget_rows()
        return held_out

    def _fit_parameters(self) -> dict[str, Any]:
        return {
            name: getattr(self, name)
            for name in ("rank", "n_jobs", "random_state", "verbose")
        }

    def _in_fitted_types(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A batch in the types that `fit` saw, where its few cells suggest others."""
        frame = frame.copy(deep=False)
        for position, dtype in enumerate(frame.dtypes):
            kind = self.structure_.fields[position].kind
            if kind == "ordinal" and isinstance(dtype, pd.CategoricalDtype):
                labels = self.encoding_.coders[position].labels
                if dtype.categories.isin(labels).all():
                    frame.isetitem(
                        position, frame.iloc[:, position].cat.set_categories(labels)
                    )
            elif kind in ("number", "angle") and dtype.kind != "f":
                cells = frame.iloc[:, position]
                if dtype.kind in "iu":
                    unfit = cells.hasnans and position not in self.integers_
                else:
                    unfit = cells.isna().all()
                if unfit:
                    frame.isetitem(position, as_floats(cells, "value"))
        return frame

    def _with_indicators(self, filled: Any, table: Table) -> Any:
        marks = table.missing[:, self.indicated_]
        if table.frame is None:
            return np.hstack([filled, marks])
        if hasattr(self, "feature_names_in_"):
            names = self.get_feature_names_out()[self.n_features_in_ :]
        else:
            # scikit-learn refuses a frame whose names are partly text.
            first = 1 + max(
                (name for name in table.names if isinstance(name, int)), default=-1
            )
            names = np.arange(first, first + marks.shape[1])
        columns = dict(zip(names, marks.T.astype(np.int8), strict=True))
        if isinstance(filled, pd.DataFrame):
            return pd.concat([filled, pd.DataFrame(columns, filled.index)], axis=1)
        frame = nw.from_native(filled, eager_only=True)
        added = [
            nw.new_series(name, values, backend=frame.implementation)
            for name, values in columns.items()
        ]
        return frame.with_columns(*added).to_native()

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
