"""The three files of a network: the links, as a matrix or a list of pairs, and the two
similarities.
"""

import warnings
from typing import Unpack

import numpy as np
import pandas as pd

from mcfast.applications.links.network import match_labels
from mcfast.io.formats import open_file, open_sheet
from mcfast.io.layout import Expectation
from mcfast.io.options import FileOptions, FilePath
from mcfast.io.tables import read_matrix, read_table


def read_network(
    links: FilePath,
    row_similarity: FilePath,
    column_similarity: FilePath,
    **options: Unpack[FileOptions],
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The frames for `predict_links`. A file of links with just two columns lists the
    linked pairs.
    """
    similarities = _matrix(row_similarity, options), _matrix(column_similarity, options)
    headed: FileOptions = {**options, "header": True}
    with (
        open_file(links, headed) as data,
        open_sheet(data, headed, Expectation(wide=False)) as sheet,
    ):
        n_columns = sum(
            bool(name or any(sheet.sampled(k))) or k < 2
            for k, name in enumerate(sheet.names)
        )
    if n_columns <= 2 < len(similarities[1]):
        return _from_pairs(links, similarities, headed), *similarities
    try:
        return _matrix(links, options), *similarities
    except ValueError as error:
        if n_columns >= len(similarities[1]):
            raise
        raise ValueError(
            f"{error}. If it lists linked pairs, it must have just two columns, not "
            f"{n_columns}"
        ) from None


def _from_pairs(
    links: FilePath, similarities: tuple[pd.DataFrame, ...], options: FileOptions
) -> pd.DataFrame:
    """The first line is read as a header, and counts as a pair if the similarities know
    it.
    """
    table = read_table(links, index=False, text=[0, 1], **options)
    labels = [
        it.columns if isinstance(it.index, pd.RangeIndex) else it.index
        for it in similarities
    ]
    pairs = [
        [str(name), *cells]
        for name, cells in zip(
            table.columns.get_level_values(0), table.T.to_numpy(), strict=True
        )
    ]
    places = np.array(
        [match_labels(cells, axis) for axis, cells in zip(labels, pairs, strict=True)]
    )
    # A header names nothing that the similarities know.
    start = int((places[:, 0] < 0).all())
    for side, cells, found in zip(("row", "column"), pairs, places, strict=True):
        if (found[start:] < 0).any():
            raise ValueError(
                f"{links}: the {side} similarity lacks "
                f"{cells[start + found[start:].argmin()]!r}"
            )
    matrix = np.zeros((len(labels[0]), len(labels[1])))
    matrix[*places[:, start:]] = 1
    return pd.DataFrame(matrix, *labels)


def _matrix(path: FilePath, options: FileOptions) -> pd.DataFrame:
    with (
        open_file(path, options) as data,
        open_sheet(data, options, Expectation(wide=True)) as sheet,
    ):
        try:
            # With a column of labels or an empty row left out, rows would be matched by
            # the wrong positions.
            with warnings.catch_warnings(action="error", category=UserWarning):
                return read_matrix(sheet, None, None)
        except UserWarning as warning:
            raise ValueError(
                "a matrix must have its labels in the first column, and only numbers "
                f"after: {warning}"
            ) from None
