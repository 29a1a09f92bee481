"""Side features in every form, as a matrix."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from mcfast.data.features import Features, feature_groups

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
        (["wool,red", "red; XL", "wool", "wool,red", "red"], ["red", "wool"]),
    ],
)
def test_labels_stay_labels(cells, labels):
    _, encoding, matrix = encoded(pd.DataFrame({"tags": cells}))
    assert (encoding["labels"], encoding["texts"]) == ([("tags", labels)], [])
    assert set(matrix.ravel()) <= {0, 1}


def test_later_rows_use_the_first_vocabulary():
    _, encoding, matrix = encoded(
        pd.DataFrame({"name": NAMES, "town": list("aabbcc"), "note": list("uuwxyz")})
    )
    later = pd.DataFrame(
        {
            "name": ["tin of red cake (new)", np.nan],
            "town": ["a", "z"],
            "note": ["u", np.nan],
        },
        [7, 8],
    )
    rows = Features.read(later, "item", np.arange(3)).encode(
        encoding, np.array([7, 8, 9])
    )
    np.testing.assert_array_equal(rows, [matrix[0], 0 * matrix[0], 0 * matrix[0]])


@pytest.mark.parametrize(
    "cells",
    [["aa bb cc", "dd ee ff", "- - -"], ["A1", "B2", ""], [None] * 3, [np.nan] * 3],
)
def test_a_column_that_yields_nothing_is_named(cells):
    with pytest.raises(ValueError, match=r"column 'name'.*nothing can be learned"):
        encoded(pd.DataFrame({"size": [1, 2, 3], "name": cells}))


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["红色连衣裙", "夏季连衣裙", "无线鼠标"], ["衣裙", "连衣"]),
        (["नीली सूती कमीज़", "लाल सूती साड़ी", "लाल रेशमी दुपट्टा"], ["लाल", "सूती"]),
        (["wool,red,long", "silk,red,short", "wool,blue,wide"], ["red", "wool"]),
    ],
)
def test_words_are_found_in_any_script(cells, words):
    _, encoding, matrix = encoded(pd.DataFrame({"name": cells}))
    assert encoding["texts"] == [("name", words)]
    assert matrix[0] @ matrix[1] > 0 or matrix[1] @ matrix[2] > 0


@pytest.mark.parametrize(
    "spell",
    [
        np.array,
        list,
        str,
        lambda it: str(np.array(it)),
        lambda it: str(list(np.array(it))),
    ],
)
def test_a_column_of_vectors_is_so_many_numbers(spell):
    vectors = [[0, 0], [2.0, 0.75], [1.5, 3.0]]
    expected = encoded(np.array([*vectors, [np.nan] * 2]), np.arange(4))[2]
    column = pd.Series([*map(spell, vectors), None], dtype=object)
    np.testing.assert_allclose(encoded(column.to_frame("about"))[2], expected)
    with pytest.raises(ValueError, match="vectors of 2 numbers, but not for 1"):
        encoded(pd.DataFrame({"about": [spell(vectors[0]), spell([1.5]), None]}))


def test_vectors_in_text_need_no_brackets_but_all_their_numbers():
    bare = pd.DataFrame({"about": ["0.5,1,2,3", "1e-3,2,3,4", ""]})
    assert encoded(bare)[1]["vectors"] == [("about", 4)]
    with pytest.raises(ValueError, match="cut short"):
        encoded(pd.DataFrame({"about": [str(np.linspace(0.1, 1, 1024))] * 3}))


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
