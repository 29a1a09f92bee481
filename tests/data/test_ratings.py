import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from samples import star_frame, stars

from mcfast import Ratings, fit
from mcfast.data.cells import as_column
from mcfast.data.inputs import as_ratings

ID_KINDS = [
    st.integers(-3, 3),
    st.integers(-(2**63), 2**63 - 1),
    st.text("07ab\xe9\uff21\U0001f600", min_size=1, max_size=2),
]


@given(st.data(), st.sampled_from(ID_KINDS), st.sampled_from(["last", "mean", "sum"]))
def test_matches_a_pandas_group_by(data, ids, how):
    rows = data.draw(
        st.lists(
            st.tuples(ids, ids, st.integers(-9, 9).map(lambda k: k / 10)),
            min_size=1,
            max_size=30,
        )
    )
    frame = pd.DataFrame(rows, columns=["user", "item", "value"])
    expected = frame.drop_duplicates(["user", "item"], keep="last").assign(
        value=frame.groupby(["user", "item"])["value"].transform(how)
    )
    ratings = Ratings(*zip(*rows, strict=True), duplicates=how)
    pd.testing.assert_frame_equal(ratings.to_frame(), expected.reset_index(drop=True))
    assert ratings.user_ids.tolist() == sorted(set(frame["user"]))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda data: pd.DataFrame(data).astype("category"),
    ],
)
def test_frames_of_any_library(convert):
    ratings = as_ratings(
        convert(
            {
                "Book-Rating": [0.1, None, 3.0],
                "ISBN": ["007", "8", "7"],
                "User-ID": [10**15, 5, 1],
            }
        )
    )
    assert ratings.to_frame().to_dict("list") == {
        "user": [10**15, 1],
        "item": ["007", "7"],
        "value": [0.1, 3.0],
    }
    assert (ratings.n_dropped, ratings.shape, ratings.kind) == (1, (2, 2), "ratings")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_sparse_keeps_stored_zeros_and_empty_rows(layout):
    matrix = scipy.sparse.dia_array(([[0.0, 2.0]], [0]), (3, 2))
    if layout != "dia":
        matrix = scipy.sparse.csr_array(
            ([0.0, 2.0], [0, 1], [0, 1, 2, 2]), (3, 2)
        ).asformat(layout)
    ratings = as_ratings(matrix)
    assert (ratings.shape, ratings.values.tolist()) == ((3, 2), [0, 2])


def test_arrays_masks_and_wide_frames():
    array = np.array([[0.0, np.nan], [np.nan, np.nan], [2.0, 3.0]])
    for matrix in (
        array,
        np.ma.masked_equal(np.nan_to_num(array, nan=9).astype(int), 9),
    ):
        assert as_ratings(matrix).to_frame().to_numpy().tolist() == [
            [0, 0, 0],
            [2, 0, 2],
            [2, 1, 3],
        ]
    wide = Ratings.from_matrix(
        pd.DataFrame(array, ["z", "y", "x"], ["b", "a"]), weight=array + 1
    )
    assert wide.to_frame().to_numpy().tolist() == [
        ["z", "b", 0, 1],
        ["x", "b", 2, 3],
        ["x", "a", 3, 4],
    ]


def test_counts_add_up_and_categories_are_ranks():
    clicks = as_ratings(pd.DataFrame({"user": [1, 1, 2], "item": [5, 5, 5]}))
    assert (clicks.kind, clicks.values.tolist()) == ("counts", [2, 1])
    levels, answers = ["disagree", "neutral", "agree"], ["agree", "disagree"]
    for column in (
        pd.Categorical(answers, levels, ordered=True),
        pl.Series(answers, dtype=pl.Enum(levels)),
    ):
        assert Ratings([1, 2], [1, 1], column).values.tolist() == [3, 1]


def test_weights_come_only_from_the_keyword():
    frame = pd.DataFrame(
        {"user": [1, 2], "item": [1, 1], "rating": [4, 5], "weight": [2, 3]}
    )
    assert as_ratings(frame).weights is None
    assert Ratings.from_frame(frame, weight="weight").weights.tolist() == [2, 3]
    assert Ratings.from_frame(frame, weight=[7, 8]).weights.tolist() == [7, 8]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: Ratings([2, 1, 2], ["a"] * 3, [1, 2, 3]),
            r"row 2.*user 2, item 'a'.*duplicates=",
        ),
        (
            lambda: as_ratings(scipy.sparse.coo_array(([1, 2], ([0, 0], [1, 1])))),
            "repeated",
        ),
        (lambda: Ratings([1, 2], [1, 1], [1, np.inf]), "row 1.*infinite"),
        (lambda: Ratings([1, 2], [1, 1], [1, "good"]), "row 1.*'good' is not a number"),
        (lambda: Ratings(["a", " "], [1, 1], [1, 2]), "row 1.*user id is empty"),
        (lambda: Ratings([1, 2], [1, np.nan], [1, 2]), "row 1.*item id is empty"),
        (lambda: Ratings([1, 2], [1, 1], [1, -2], kind="counts"), "row 1.*negative"),
        (lambda: Ratings([1, 2], [1, 1], [1, 2], weight=[1, -1]), "row 1.*weight"),
        (
            lambda: Ratings([1, 2], [1, 1], [1, 9], scale=(1, 5)),
            "row 1.*outside the scale",
        ),
        (
            lambda: Ratings([1, 2], [1, 1], [1, 2], time=["2020-01-02", "01/02/2020"]),
            "row 1.*day or month",
        ),
        (lambda: Ratings([1, 2], [1], [1, 2]), "differ in length"),
        (
            lambda: as_ratings(scipy.sparse.csr_array(([1, 2], [0, 1], [0, 2, 1, 2]))),
            "indptr decreases",
        ),
        (lambda: Ratings([1, 2], [1, 1], {0: 5, 1: 3}), "got a dict"),
        (lambda: Ratings([], [], []), "empty"),
        (lambda: Ratings(np.ones((2, 2)), [1, 2]), "one-dimensional"),
        (lambda: Ratings([1], [1], np.array([1j])), "real numbers"),
        (lambda: Ratings([1], [1], [1], scale=(5, 1)), "scale must be"),
        (lambda: Ratings.from_frame(star_frame(), user="who"), "user='who' names none"),
        (
            lambda: Ratings.from_frame(star_frame(), user="item", item="item"),
            "two roles",
        ),
        (
            lambda: Ratings.from_frame(star_frame().assign(movie=1)),
            "choose one with item=",
        ),
        (
            lambda: Ratings.from_matrix(pd.DataFrame({"a": [1, "x"]})),
            "row 1.*column 'a'",
        ),
        (
            lambda: Ratings.from_matrix(pd.DataFrame({"a": [1, 2]}, ["x", None])),
            "row 1 .* no label",
        ),
        (
            lambda: Ratings.from_matrix(pd.DataFrame({"a": [1, 2]}, ["x", "x"])),
            "more than one row labelled 'x'",
        ),
        (
            lambda: Ratings.from_matrix(np.ones((2, 2)), weight=np.ones(2)),
            "the matrix's shape",
        ),
        (lambda: as_ratings(stars(), [1]), "pass no y"),
        (lambda: as_ratings(np.ones((1, 4)), [1]), r"shape \(n, 2\)"),
        (
            lambda: as_ratings(pd.DataFrame({"a": [1], "b": [2]})),
            r"\['a', 'b'\].*from_frame.*from_matrix",
        ),
        (
            lambda: as_ratings(pd.DataFrame({"user": [1], "item": [2], "liking": [3]})),
            "value=",
        ),
        (
            lambda: as_ratings(np.array([[0, 0, 5], [0, 1, 3], [1, 0, 4]])),
            r"Ratings\(X.*from_matrix",
        ),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_dropped_ids_leave_the_others_their_type():
    ratings = Ratings(
        pd.Series([7, None, 9]), [2**60 + 1, 5, None], [1, 2, 3], missing_ids="drop"
    )
    assert (
        ratings.user_ids.tolist(),
        ratings.item_ids.tolist(),
        ratings.n_dropped,
    ) == ([7], [2**60 + 1], 2)
    assert ratings.user_ids.dtype == np.int64


def test_is_immutable_and_independent_of_its_input():
    users, values = np.array([1, 2]), np.array([1, 2], np.float32)
    ratings = Ratings(users, users, values)
    users[0] = values[0] = 9
    assert ratings.to_frame().to_numpy().tolist() == [[1, 1, 1], [2, 2, 2]]
    with pytest.raises(AttributeError):
        ratings.kind = "counts"


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32, np.float64])
def test_a_column_at_an_odd_address_is_aligned_for_the_kernels(dtype):
    odd = np.frombuffer(b"x" + np.arange(5, dtype=dtype).tobytes(), dtype, offset=1)
    column = as_column(pd.Series(odd, copy=False), "ids")
    assert not odd.flags.aligned and column.flags.aligned
    assert_array_equal(column, odd)


def test_errors_about_a_matrix_name_its_row_and_column():
    array = np.array([[1.0, 2.0], [3.0, 9.0]])
    for matrix, column in (
        (array, 1),
        (scipy.sparse.csc_array(array), 1),
        (pd.DataFrame(array, [8, 7], [6, 5]), 5),
    ):
        with pytest.raises(
            ValueError, match=f"row 1 .*in column {column}, the value 9 is outside"
        ):
            Ratings.from_matrix(matrix, scale=(1, 5))


def test_each_cell_of_a_matrix_gets_its_own_weight():
    array = np.array([[1.0, 2.0], [3.0, 4.0]])
    frame = pd.DataFrame(array, ["z", "a"], ["y", "b"])
    forms = [
        array,
        frame,
        pl.DataFrame(array),
        scipy.sparse.csr_matrix(array),
        scipy.sparse.coo_array(array),
    ]
    for matrix, weight in [
        *itertools.product(forms, forms),
        (frame, frame.iloc[::-1, ::-1]),
    ]:
        ratings = Ratings.from_matrix(matrix, weight=weight)
        assert_array_equal(ratings.weights, ratings.values)
    for weight in (frame.rename({"a": "other"}), np.array([[1, 1], [np.nan, 1]])):
        with pytest.raises(
            ValueError, match=r"row 1 .*'y', the weight is negative or missing"
        ):
            Ratings.from_matrix(frame, weight=weight)


def test_repeated_counts_keep_their_weighted_sum():
    ratings = Ratings(
        [1, 1, 2, 2], [1] * 4, [1, 3, 0, 0], weight=[1, 0, 1, 2], kind="counts"
    )
    assert (ratings.values.tolist(), ratings.weights.tolist()) == ([4, 0], [0.25, 1.5])


@pytest.mark.parametrize(
    ("users", "more"),
    [([10, 2, 2], ["a"]), ([10, 2, 2], [10, 2, "a"]), ([10, "b", 2], [5])],
)
def test_ids_of_several_types_keep_their_ratings_under_a_larger_index(users, more):
    ratings, other = (
        Ratings(users, [1, 1, 2], [5, 1, 2], time=[7, 8, 9]),
        Ratings(more, [1] * len(more)),
    )
    for index in (ratings.user_index.union(more), other.user_index.union(users)):
        assert (
            ratings.reindexed(index, ratings.item_index).to_frame().to_dict()
            == ratings.to_frame().to_dict()
        )


def test_numbers_in_categories_masks_and_objects():
    assert Ratings(
        [1, 2], [1, 1], [1, 2], time=pd.Categorical([5, 3])
    ).times.tolist() == [5, 3]
    assert Ratings.from_matrix(
        np.ma.masked_equal([["1", "x"]], "x")
    ).values.tolist() == [1]
    assert Ratings([1, 2, 3], [1, 1, 1], [1, pd.NA, 0.1]).values.tolist() == [1, 0.1]


def test_a_time_with_no_offset_is_in_utc_whatever_stands_before_it():
    times = ["1970-01-01T03:00+02:00", "1970-01-01T03:00", None, "1970-01-02"]
    assert_array_equal(
        Ratings([1, 2, 3, 4], [1] * 4, time=times).times, [3600, 10800, np.nan, 86400]
    )


def test_arrow_columns_keep_their_gaps_order_and_type():
    answers = pd.Categorical(
        ["agree", None, "disagree", "agree"], ["disagree", "agree"], ordered=True
    )
    table = pa.table(
        pd.DataFrame(
            {"user": pd.Categorical([7, 8, 9, None]), "item": "a", "rating": answers}
        )
    )
    ratings = Ratings.from_frame(table, missing_ids="drop")
    assert ratings.to_frame().to_numpy().tolist() == [[7, "a", 2], [9, "a", 1]]
    assert Ratings(
        pa.array([2**60 + 1, None]), [1, 1], missing_ids="drop"
    ).user_ids.tolist() == [2**60 + 1]


def test_a_path_is_not_taken_for_data():
    with pytest.raises(TypeError, match="read_ratings"):
        as_ratings("ratings.csv")


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (np.array(["b", "a"]), ["b", "a"]),
        (pd.MultiIndex.from_tuples([(1, "b"), (1, "a")]), [(1, "b"), (1, "a")]),
    ],
)
def test_ids_in_numpy_text_or_several_levels(ids, expected):
    assert Ratings(ids, [1, 1]).users.tolist() == expected


def test_fit_passes_the_columns_of_times_and_weights_on():
    frame = pd.DataFrame(
        {
            "user": [1, 1, 2],
            "item": [1, 2, 1],
            "rating": [5, 3, 4],
            "on": [7, 8, 9],
            "w": [1, 2, 3],
        }
    )
    kept = fit(frame, "Baseline", time="on", weight="w").fitted.ratings
    assert (kept.times.tolist(), kept.weights.tolist()) == ([7, 8, 9], [1, 2, 3])
