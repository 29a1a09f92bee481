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
# Commas and semicolons, the Chinese and Arabic ones too.
TAG_SEPARATORS = ",;\uff0c\uff1b\u3001\u060c"
# Scripts that put no spaces between words, and the Japanese mark of a long vowel.
_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}" "\u30fc"
)
_WORD = r"\S\S+"


def as_words(texts: pa.Array) -> pa.Array:
    """Each text's words in lower case, with only spaces between them.

    A word is a run of letters, their marks and digits. In a script without spaces, each
    two characters in a row stand for one, as is usual in search engines.
    """
    replace = pc.replace_substring_regex
    texts = pc.utf8_lower(texts)
    spaced = replace(texts, rf"[^\pL\pM\pN_]+|[{_UNSPACED}]+", " ")
    runs = replace(texts, f"[^{_UNSPACED}]+", " ")
    shifted_runs = replace(runs, r"\S(\S*)", r"\1")
    pairs = [replace(it, r"(\S\S)", r"\1 ") for it in (runs, shifted_runs)]
    return pc.binary_join_element_wise(spaced, *pairs, pa.scalar(" ", texts.type))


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
        return cls._of_lists(lists, np.arange(len(column)), len(column))

    @classmethod
    def _of_lists(cls, lists: pa.Array, rows: np.ndarray, n_rows: int) -> Labels:
        labels = pc.utf8_trim_whitespace(lists.flatten())
        filled = pc.not_equal(labels, "")
        parents = lists.value_parent_indices().filter(filled).to_numpy()
        return cls(labels.filter(filled), rows[parents], n_rows)

    def are_free_text(self) -> bool:
        """Whether most are phrases: three words or more, or two that no other
        row has.
        """
        coded = self.labels.dictionary_encode()
        counts = np.bincount(coded.indices.to_numpy(), minlength=len(coded.dictionary))
        # The start of a long text is enough to tell.
        starts = pc.utf8_slice_codeunits(coded.dictionary, 0, 100)
        n_words = pc.count_substring_regex(as_words(starts), _WORD).to_numpy()
        return bool(2 * counts[n_words + (counts == 1) > 2].sum() > len(self.labels))

    def split(self, separators: str) -> Labels:
        """The parts of each label between these characters."""
        parts = pc.split_pattern_regex(self.labels, f"[{separators}]")
        return Labels._of_lists(parts, self.rows, self.n_rows)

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
            token_pattern=_WORD,
            min_df=2,
            max_df=_COMMONEST,
            max_features=_MOST_WORDS,
            binary=True,
        )
        try:
            counts = counter.fit_transform(as_words(sample).to_pylist())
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
        counter = CountVectorizer(
            token_pattern=_WORD, vocabulary=words, dtype=np.float32
        )
        counts = counter.transform(as_words(distinct).to_pylist())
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
