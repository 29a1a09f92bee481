"""Side features in every form, as a matrix."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from mcfast.data.features import Features, feature_groups, worded_columns

NAMES = [
    "RED CAKE TIN",
    "Blue cake tin, large",
    None,
    "red garden parasol",
    "garden lamp",
    "a a a",
]


def encoded(given, ids=None):
    table = Features.read(given, "item", np.arange(3) if ids is None else ids)
    encoding = table.learn_encoding()
    matrix = table.encode(encoding, table.ids)
    assert matrix.shape == (len(table.ids), len(feature_groups(encoding)))
    return (
        table.ids,
        encoding,
        matrix.toarray() if scipy.sparse.issparse(matrix) else matrix,
    )


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_free_text_is_the_tf_idf_of_its_shared_words(dtype):
    _, encoding, matrix = encoded(pd.DataFrame({"name": pd.Series(NAMES, dtype=dtype)}))
    assert encoding["texts"] == [("name", ["cake", "garden", "red", "tin"])]
    expected = (
        TfidfVectorizer(min_df=2, binary=True)
        .fit(filter(None, NAMES))
        .transform([it or "" for it in NAMES])
    )
    np.testing.assert_allclose(matrix, expected.toarray(), rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (
            ["New York", "San Jose", "Rio de Janeiro"] * 2,
            ["New York", "Rio de Janeiro", "San Jose"],
        ),
        (
            [
                "Action|Science Fiction",
                "Comedy | Action",
                "Science Fiction|Drama|Drama",
            ],
            ["Action", "Science Fiction"],
        ),
        ([["a", 1], ("a", None), 1, None], ["1", "a"]),
        (["A1", "B2", "C3", ""], []),
    ],
)
def test_labels_stay_labels(cells, labels):
    _, encoding, matrix = encoded(pd.DataFrame({"tags": cells}))
    assert (encoding["labels"], encoding["texts"]) == ([("tags", labels)], [])
    assert set(matrix.ravel()) <= {0, 1}


def test_later_rows_use_the_first_vocabulary():
    _, encoding, matrix = encoded(
        pd.DataFrame({"name": NAMES, "town": list("aabbcc"), "note": list("uvwxyz")})
    )
    later = pd.DataFrame(
        {"name": ["tin of red cake (new)", np.nan], "town": ["a", "z"], "note": np.nan},
        [7, 8],
    )
    rows = Features.read(later, "item", np.arange(3)).encode(
        encoding, np.array([7, 8, 9])
    )
    np.testing.assert_array_equal(rows, [matrix[0], 0 * matrix[0], 0 * matrix[0]])


def test_text_with_no_shared_word_says_nothing():
    _, encoding, matrix = encoded(
        pd.DataFrame({"name": ["aa bb cc", "dd ee ff", "- - -"]})
    )
    assert worded_columns(encoding) == {"name": []} and matrix.size == 0


def test_sparse_matrices_may_have_rows_for_new_ids():
    rows, names = scipy.sparse.csr_array(np.arange(10.0).reshape(5, 2)), list("edcba")
    for given, known, expected in [
        (rows, np.array([0, 1, 3]), range(5)),
        ((names, rows), np.array(["a", "b"], object), names),
        (
            pd.DataFrame.sparse.from_spmatrix(rows, names),
            np.array(["a", "b"], object),
            names,
        ),
    ]:
        ids, _, matrix = encoded(given, known)
        assert (ids.tolist(), matrix.tolist()) == (
            list(expected),
            rows.toarray().tolist(),
        )
    for given, message in [
        (rows, r"pass \(ids, matrix\)"),
        (([1, 2], rows), "5 rows for 2 ids"),
        (([1] * 5, rows), "1 is"),
    ]:
        with pytest.raises(ValueError, match=message):
            encoded(given, np.array([1, 2, 3]))
