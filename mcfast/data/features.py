"""Side features of users or items, in whatever form they come, as a numeric matrix.

An encoding is a plain dictionary, so that it is saved with a model and applies to new
users and items later.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from mcfast.data.cells import as_pandas, holds_numbers, is_frame
from mcfast.data.columns import plain_name, role_of
from mcfast.data.ids import IdIndex
from mcfast.data.inference.dates import as_times
from mcfast.data.matrices import as_float_matrix
from mcfast.data.vector_columns import vector_length, with_vectors_spread
from mcfast.data.words import TAG_SEPARATORS, Labels

Encoding = dict[str, Any]
Matrix = Any  # a float32 array, or a CSR array where that is much smaller

_LIMIT = 5.0  # in standard deviations: one wild value must not decide a prediction
_DENSE_CELLS = 1 << 22


@dataclass
class Features:
    ids: np.ndarray  # one for each row of the table
    table: Any  # a pandas frame or a sparse matrix

    @classmethod
    def read(cls, features: Any, side: str, ids: np.ndarray) -> Features:
        """A frame names its rows by its index or an id column, and a matrix as in (ids,
        matrix).

        A bare matrix's rows follow `ids`, or their numbers are the ids.
        """
        name = f"{side}_features"
        if isinstance(features, pd.Series):
            features = features.to_frame()
        if is_frame(features):
            table = _indexed_by_id(as_pandas(features), side, ids)
            return cls(_distinct(table.index, name), table)
        if names_its_rows(features):
            labels, table = _distinct(features[0], name), _as_table(features[1])
            if len(labels) != table.shape[0]:
                raise ValueError(
                    f"{name} has {table.shape[0]:,} rows for {len(labels):,} ids"
                )
            return cls(labels, table)
        table = _as_table(features)
        n = table.shape[0]
        if n == len(ids):
            return cls(ids, table)
        if ids.dtype.kind == "i" and len(ids) and ids.min() == 0 and ids.max() < n:
            return cls(np.arange(n), table)
        raise ValueError(
            f"{name} has {n:,} rows for {len(ids):,} {side}s: pass (ids, matrix), or "
            "a frame indexed by id"
        )

    def take(self, rows: np.ndarray) -> Features:
        table = self.table
        return Features(
            self.ids[rows],
            table.iloc[rows]
            if isinstance(table, pd.DataFrame)
            else table.tocsr()[rows],
        )

    def learn_encoding(self) -> Encoding:
        """Numbers, dates and the elements of vectors are standardised. Anything else is
        free text or labels: see `Labels`.
        """
        if scipy.sparse.issparse(self.table) or _is_sparse_frame(self.table):
            return {"width": self.table.shape[1]}
        lengths = {name: vector_length(column) for name, column in self.table.items()}
        vectors = {name: length for name, length in lengths.items() if length}
        table = with_vectors_spread(self.table, vectors)
        numeric = [name for name, column in table.items() if _is_numeric(column)]
        numbers = pd.DataFrame(_numbers(table[numeric]))
        labels = {}
        texts = {}
        for name, column in table.drop(columns=numeric).items():
            cells = Labels.of(column)
            if cells.are_free_text():
                texts[name] = cells.vocabulary()
            else:
                labels[name] = cells.split(TAG_SEPARATORS).shared()
        weights = [np.empty(0, np.float32), *(own for _, own in texts.values())]
        encoding = {
            "vectors": list(vectors.items()),
            "numeric": numeric,
            "means": numbers.mean().fillna(0).to_numpy(),
            "deviations": numbers.std(ddof=0)
            .replace(0, np.inf)
            .fillna(np.inf)
            .to_numpy(),
            "with_gaps": numbers.isna().any().to_numpy(bool),
            "labels": list(labels.items()),
            "separators": TAG_SEPARATORS,
            "texts": [(name, words) for name, (words, _) in texts.items()],
            "word_weights": np.concatenate(weights),
        }
        _refuse_barren_columns(table, encoding)
        return encoding

    def encode(self, encoding: Encoding, ids: np.ndarray) -> Matrix:
        """A row for each of `ids`: zeros for one that the table lacks."""
        matrix = self._encoded(encoding)
        rows = IdIndex(self.ids.copy()).look_up(ids)
        present = np.flatnonzero(rows >= 0)
        shape = (len(ids), matrix.shape[0])
        return (
            scipy.sparse.csr_array(
                (np.ones(len(present), np.float32), (present, rows[present])), shape
            )
            @ matrix
        )

    def _encoded(self, encoding: Encoding) -> Matrix:
        if "width" in encoding:
            table = (
                self.table.sparse.to_coo()
                if _is_sparse_frame(self.table)
                else self.table
            )
            matrix = scipy.sparse.csr_array(table, dtype=np.float32)
            if (
                matrix.shape[1] != encoding["width"]
                or not np.isfinite(matrix.data).all()
            ):
                raise ValueError(
                    f"the features must be {encoding['width']} columns of finite "
                    "numbers"
                )
            return matrix
        table = self.table
        if not isinstance(table, pd.DataFrame):
            raise ValueError("the features must be a table, as they were in the fit")
        table = with_vectors_spread(table, dict(encoding.get("vectors", ())))
        names = [*encoding["numeric"], *worded_columns(encoding)]
        if absent := [name for name in names if name not in table.columns]:
            raise ValueError(
                "the features lack columns that the model was fitted with: "
                f"{absent[:10]}"
            )
        numbers = _numbers(table[encoding["numeric"]])
        scores = np.nan_to_num((numbers - encoding["means"]) / encoding["deviations"])
        gaps = np.isnan(numbers[:, encoding["with_gaps"]])
        dense = np.hstack([scores.clip(-_LIMIT, _LIMIT), gaps], dtype=np.float32)
        # The encodings of older files split labels at | alone.
        separators = encoding.get("separators", "|")
        blocks = [
            Labels.of(table[name]).split(separators).indicators(labels)
            for name, labels in encoding["labels"]
        ]
        weights = encoding.get("word_weights", np.empty(0))
        for name, words in encoding.get("texts", ()):
            blocks.append(Labels.of(table[name]).tf_idf(words, weights[: len(words)]))
            weights = weights[len(words) :]
        if not blocks:
            return dense
        matrix = scipy.sparse.hstack(
            [scipy.sparse.csr_array(dense), *blocks], format="csr", dtype=np.float32
        )
        return (
            matrix.toarray()
            if np.prod(matrix.shape) < max(_DENSE_CELLS, 4 * matrix.nnz)
            else matrix
        )


def _numbers(table: pd.DataFrame) -> np.ndarray:
    table = table.copy(deep=False)
    for name in table.select_dtypes(["datetime", "datetimetz"]):
        table[name] = as_times(table[name])
    return as_float_matrix(table).astype(np.float64, copy=False)


def _refuse_barren_columns(table: pd.DataFrame, encoding: Encoding) -> None:
    problems = dict.fromkeys(table.columns[table.isna().all()], "is empty")
    for name, words in worded_columns(encoding).items():
        if not words:
            problem = "has no label or word that some rows share and others lack"
            problems.setdefault(name, problem)
    for name, problem in problems.items():
        raise ValueError(
            f"the column {name!r} of the features {problem}, so nothing can be learned "
            "from it: leave it out"
        )


def names_its_rows(features: Any) -> bool:
    """Whether features come with their ids, as opposed to being a bare matrix."""
    is_pair = (
        isinstance(features, tuple) and len(features) == 2 and np.ndim(features[1]) == 2
    )
    return is_pair or is_frame(features) or isinstance(features, pd.Series)


def _is_sparse_frame(table: Any) -> bool:
    dtypes = list(table.dtypes) if isinstance(table, pd.DataFrame) else []
    return bool(dtypes) and all(
        isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf" for dtype in dtypes
    )


def _as_table(matrix: Any) -> Any:
    if is_frame(matrix):
        return as_pandas(matrix)
    return (
        matrix
        if scipy.sparse.issparse(matrix)
        else pd.DataFrame(as_float_matrix(matrix))
    )


def _distinct(ids: Any, name: str) -> np.ndarray:
    index, positions = IdIndex.encode(ids)
    if positions.min(initial=0) < 0:
        raise ValueError(
            f"{name} must have one row for each id, but some ids are empty"
        )
    if len(index) < len(positions):
        repeated = index.labels[np.bincount(positions) > 1].tolist()[0]
        raise ValueError(
            f"{name} must have one row for each id, but {repeated!r} is repeated"
        )
    return index.labels[positions]


def _indexed_by_id(frame: pd.DataFrame, side: str, ids: np.ndarray) -> pd.DataFrame:
    """An index with no name may be only row numbers, so a column that holds the ids
    takes its place.
    """
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        return frame
    known = pd.Index(ids, tupleize_cols=False)

    def coverage(labels: Any) -> float:
        return known.isin(labels).mean() if len(known) else 0.0

    def is_named(name: Any) -> bool:
        return (role_of(name) == side and plain_name(name) != "title") or plain_name(
            name
        ) == "id"

    by_index, numbered = coverage(frame.index), isinstance(frame.index, pd.RangeIndex)
    found = {}
    for name, column in frame.items():
        if is_named(name):
            if (share := coverage(column)) >= by_index or numbered:
                found[name] = (share > 0, True, share)
        elif _may_be_ids(column) and (share := coverage(column)) > max(by_index, 0.5):
            found[name] = (True, False, share)
    if found:
        return frame.set_index(max(found, key=found.__getitem__))
    adds_ids = (
        frame.index.equals(pd.RangeIndex(len(frame)))
        and not frame.index.isin(known).all()
    )
    if adds_ids and 0 < by_index < 1 and (by_index < 0.5 or len(frame) == len(known)):
        raise ValueError(
            f"{side}_features has only row numbers, and they are not the {side}s' "
            "ids: index it by id, or give it a "
            f"column named {side}_id"
        )
    return frame


def _may_be_ids(column: pd.Series) -> bool:
    return (
        pd.api.types.infer_dtype(column) in ("integer", "string") and column.is_unique
    )


def with_rows(matrix: Matrix, positions: np.ndarray, rows: Matrix) -> Matrix:
    """A copy with these rows at these positions, dense or sparse as it was."""
    n, order = matrix.shape[0], np.arange(matrix.shape[0])
    order[positions] = n + np.arange(len(positions))
    if scipy.sparse.issparse(matrix):
        return scipy.sparse.vstack(
            [matrix, scipy.sparse.csr_array(rows)], format="csr"
        )[order]
    return np.vstack([matrix, rows.toarray() if scipy.sparse.issparse(rows) else rows])[
        order
    ]


def worded_columns(encoding: Encoding) -> dict[Any, list[str]]:
    """The labels or words of each column that has any. Models of format 1 have no
    texts.
    """
    return dict([*encoding.get("labels", ()), *encoding.get("texts", ())])


def feature_groups(encoding: Encoding) -> np.ndarray:
    """For each encoded column, the number of the table's column that it came from."""
    if "width" in encoding:
        return np.zeros(encoding["width"], np.int64)
    numeric, sizes = (
        np.arange(len(encoding["numeric"])),
        list(map(len, worded_columns(encoding).values())),
    )
    labelled = len(numeric) + np.repeat(np.arange(len(sizes)), sizes)
    return np.concatenate([numeric, numeric[encoding["with_gaps"]], labelled]).astype(
        np.int64
    )


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "bM" or holds_numbers(column)
