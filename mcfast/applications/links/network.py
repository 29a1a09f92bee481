"""`Network`: the links and both similarities, checked and put in one order."""

from __future__ import annotations

import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse

from mcfast._checks import check_memory

# Every method decomposes dense matrices of this side, in time that grows with its cube.
MAX_NODES = 20_000


class Network(NamedTuple):
    """Float32 arrays. Links are 0 or 1; similarities are symmetric, from 0 to 1, and 1
    on the diagonal.
    """

    links: np.ndarray
    row_similarity: np.ndarray
    column_similarity: np.ndarray

    @classmethod
    def of(cls, links: Any, row_similarity: Any, column_similarity: Any) -> Network:
        shape = np.shape(links)
        if len(shape) != 2:
            raise ValueError(f"the links must be a matrix; got shape {shape}")
        if sum(shape) > MAX_NODES:
            raise ValueError(
                f"the links have {sum(shape):,} rows and columns together, and the "
                f"limit is {MAX_NODES:,}: "
                "for a larger network use mcfast.Inductive"
            )
        check_memory(
            48 * sum(shape) ** 2, f"predicting {shape[0]:,} x {shape[1]:,} links"
        )
        values = _numbers(links, "links")
        if (other := (values != 0) & (values != 1)).any():
            raise ValueError(
                f"a link must be 1, or else 0 or empty; {_cell(links, other)} holds "
                f"{values[other][0]:g}"
            )
        if not values.any():
            raise ValueError("there is no known link to learn from")
        labels = links.axes if isinstance(links, pd.DataFrame) else (None, None)
        return cls(
            values.astype(np.float32),
            _similarity(row_similarity, "row", shape[0], labels[0]),
            _similarity(column_similarity, "column", shape[1], labels[1]),
        )

    def block_matrix(self) -> np.ndarray:
        return np.block(
            [[self.row_similarity, self.links], [self.links.T, self.column_similarity]]
        )


def eigh(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the matrix's own precision. NumPy's would work in float64, which takes twice
    as long.
    """
    return scipy.linalg.eigh(matrix, driver="evd", check_finite=False)


def _numbers(matrix: Any, name: str) -> np.ndarray:
    """A copy in which gaps are 0, which every method reads as "not known"."""
    if scipy.sparse.issparse(matrix):
        matrix = matrix.toarray()
    try:
        if isinstance(matrix, pd.DataFrame):
            matrix = matrix.to_numpy(float, na_value=np.nan)
        values: np.ndarray = np.ma.filled(np.ma.asarray(matrix, float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the {name} must hold only numbers, with any labels as the index: {error}"
        ) from None
    if np.isinf(values).any():
        raise ValueError(
            f"the {name} must be finite, but {_cell(values, np.isinf(values))} is not"
        )
    return np.nan_to_num(values)


def _cell(matrix: Any, marked: np.ndarray) -> str:
    row, column = np.argwhere(marked)[0].tolist()
    if isinstance(matrix, pd.DataFrame):
        return (
            f"row {matrix.index.tolist()[row]!r}, column "
            f"{matrix.columns.tolist()[column]!r}"
        )
    return f"row {row}, column {column}"


def _similarity(
    matrix: Any, side: str, size: int, labels: pd.Index | None
) -> np.ndarray:
    if matrix is None:
        return np.eye(size, dtype=np.float32)
    name = f"{side} similarity"
    if isinstance(matrix, pd.DataFrame):
        matrix = _in_order(matrix, labels, side)
    if np.shape(matrix) != (size, size):
        raise ValueError(
            f"the links have {size} {side}s, so the {name} must be {size} x {size}, "
            f"not {np.shape(matrix)}: "
            "are the two similarities swapped, or the links transposed?"
        )
    values = _numbers(matrix, name)
    # A file may hold just one triangle.
    one_sided = not np.triu(values, 1).any() or not np.tril(values, -1).any()
    diagonal = np.diagonal(values)
    values = np.maximum(values + values.T, 0) / (1 if one_sided else 2)
    np.fill_diagonal(values, diagonal)
    if (
        size > 2
        and not diagonal.any()
        and np.count_nonzero(values) > 0.9 * size * (size - 1)
    ):
        raise ValueError(
            f"the {name} has zeros on its diagonal and hardly elsewhere, as distances "
            "do: "
            "turn distances into similarities, or set the diagonal of similarities to "
            "their largest value"
        )
    values /= max(values.max(), 1.0)
    np.fill_diagonal(values, 1)
    return values.astype(np.float32)


def _in_order(
    similarity: pd.DataFrame, labels: pd.Index | None, side: str
) -> pd.DataFrame:
    """The similarity's rows and columns that `labels` names. An axis with no labels
    follows the other one.
    """
    axes = [None if _is_positions(axis) else axis for axis in similarity.axes]
    own = next((axis for axis in axes if axis is not None), None)
    if (
        own is None
        and labels is not None
        and labels.dtype.kind == "i"
        and labels.isin(similarity.index).all()
    ):
        # Both are labelled by position, and the links may have been reordered.
        own = similarity.index
    if own is None or any(
        axis is None and n != len(own)
        for axis, n in zip(axes, similarity.shape, strict=True)
    ):
        return similarity
    if labels is None or (_is_positions(labels) and not labels.isin(own).all()):
        labels = own
    rows, columns = (
        _find(labels, own if axis is None else axis, side) for axis in axes
    )
    return similarity.iloc[rows, columns]


def _is_positions(axis: pd.Index) -> bool:
    return axis.dtype.kind == "i" and axis.equals(pd.RangeIndex(len(axis)))


def match_labels(wanted: Any, offered: Any) -> np.ndarray:
    """Each wanted label's place among the offered ones, or -1. Case counts only where
    it tells two apart.

    Labels are compared as text, since a file's header makes text of the very numbers
    that its first column keeps.
    """

    def loosely(label: Any) -> str:
        return unicodedata.normalize("NFC", str(label)).casefold()

    exact = {str(label): place for place, label in enumerate(offered)}
    keys = pd.Index([loosely(label) for label in offered])
    loose = {
        keys[place]: place for place in np.flatnonzero(~keys.duplicated(keep=False))
    }
    return np.array(
        [exact.get(str(label), loose.get(loosely(label), -1)) for label in wanted], int
    )


def _find(labels: pd.Index, axis: pd.Index, side: str) -> np.ndarray:
    wanted, offered = labels.map(str), axis.map(str)
    for names, owner in (
        (wanted, f"{side}s of the links"),
        (offered, f"labels of the {side} similarity"),
    ):
        if not names.is_unique:
            raise ValueError(
                f"{names[names.duplicated()][0]!r} is repeated among the {owner}"
            )
    places = match_labels(wanted, offered)
    if (lacking := wanted[places < 0]).size:
        advice = (
            ": are the two similarities swapped, or the links transposed?"
            if len(lacking) == len(wanted)
            else ""
        )
        raise ValueError(
            f"the {side} similarity lacks {len(lacking)} of the links' {side}s, such "
            f"as {lacking[0]!r}{advice}"
        )
    return places
