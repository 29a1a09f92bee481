"""A column of side features that holds no numbers: labels, such as a town or
"Action|Comedy", or free text.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

# The vocabulary is learned from at most so many rows, and keeps the commonest words.
_SAMPLE_ROWS, _MOST_WORDS = 100_000, 30_000
_COMMONEST = 0.99  # a word in a larger share of the rows tells none from another


@dataclass(frozen=True)
class Labels:
    """The labels in a column's cells, one after another."""

    labels: pa.Array
    rows: np.ndarray  # the cell of each label
    n_rows: int

    @classmethod
    def of(cls, column: pd.Series) -> Labels:
        """A cell is one label, several with | between them, or a list."""
        if pd.api.types.infer_dtype(column) == "string":
            lists = pc.split_pattern(
                pa.array(column.to_numpy(object), pa.large_string(), from_pandas=True),
                "|",
            )
        else:
            lists = pa.array(
                list(map(_parts, column.tolist())), pa.list_(pa.large_string())
            )
        labels, rows = (
            pc.utf8_trim_whitespace(lists.flatten()),
            lists.value_parent_indices(),
        )
        filled = pc.not_equal(labels, "")
        return cls(labels.filter(filled), rows.filter(filled).to_numpy(), len(column))

    def are_free_text(self) -> bool:
        """Whether most are phrases: three words or more, or two that no other
        row has.
        """
        coded = self.labels.dictionary_encode()
        counts = np.bincount(coded.indices.to_numpy(), minlength=len(coded.dictionary))
        n_words = pc.list_value_length(
            pc.utf8_split_whitespace(coded.dictionary, max_splits=2)
        ).to_numpy()
        return bool(2 * counts[n_words + (counts == 1) > 2].sum() > len(self.labels))

    def shared(self) -> list[str]:
        """The sorted labels that several rows have. A label of one row says nothing
        about any other.
        """
        distinct = self.labels.unique()
        return sorted(
            distinct.filter(self._indicators(distinct).sum(axis=0) > 1).to_pylist()
        )

    def indicators(self, labels: list[str]) -> scipy.sparse.csr_array:
        return self._indicators(pa.array(labels, pa.large_string()))

    def _indicators(self, labels: pa.Array) -> scipy.sparse.csr_array:
        columns = pc.index_in(self.labels, labels).fill_null(-1).to_numpy()
        known = columns >= 0
        marks = scipy.sparse.csr_array(
            (known[known], (self.rows[known], columns[known])),
            (self.n_rows, len(labels)),
        )
        # A label may be given twice, and SciPy 1.13.0 keeps both.
        marks.sum_duplicates()
        return marks.astype(np.float32)

    def vocabulary(self) -> tuple[list[str], np.ndarray]:
        """Return the words that several rows have, and the inverse document frequency
        of each.
        """
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

        sample = self.labels
        # In sorted order, so that the order of the rows plays no part.
        if len(sample) > _SAMPLE_ROWS:
            sample = sample.take(
                pc.sort_indices(sample)[:: 1 + len(sample) // _SAMPLE_ROWS]
            )
        counter = CountVectorizer(
            min_df=2, max_df=_COMMONEST, max_features=_MOST_WORDS, binary=True
        )
        try:
            counts = counter.fit_transform(sample.to_pylist())
        except ValueError:  # no word is left
            return [], np.empty(0, np.float32)
        return counter.get_feature_names_out().tolist(), TfidfTransformer().fit(
            counts
        ).idf_.astype(np.float32)

    def tf_idf(self, words: list[str], weights: np.ndarray) -> scipy.sparse.csr_array:
        """A row of length 1 for each cell that has any of the words. A word counts once
        in a cell.
        """
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.preprocessing import normalize

        if not (words and len(self.labels)):
            return scipy.sparse.csr_array((self.n_rows, len(words)), dtype=np.float32)
        # No word spans a space, and there are far fewer distinct pieces between spaces
        # than there are pieces.
        split = pc.utf8_split_whitespace(self.labels)
        pieces = Labels(
            split.flatten(),
            self.rows[split.value_parent_indices().to_numpy()],
            self.n_rows,
        )
        distinct = pieces.labels.unique()
        counts = CountVectorizer(vocabulary=words, dtype=np.float32).transform(
            distinct.to_pylist()
        )
        marks = scipy.sparse.csr_array(
            pieces._indicators(distinct) @ counts
        ).sorted_indices()
        marks.data = weights[marks.indices].astype(np.float32)
        return normalize(marks, copy=False)


def _parts(cell: Any) -> list[str]:
    parts = (
        cell.split("|")
        if isinstance(cell, str)
        else cell
        if pd.api.types.is_list_like(cell)
        else [cell]
    )
    return [str(part) for part in parts if not pd.isna(part)]
