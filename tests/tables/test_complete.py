from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from all_models import (
    every_model_of_ratings,
)
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import mcfast


def error(filled, whole, gappy):
    return np.sqrt(np.mean(((filled - whole) / whole.std(axis=0))[np.isnan(gappy)] ** 2))


def clusters():
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(40, 12))[rng.integers(40, size=1000)] + 0.1 * rng.normal(size=(1000, 12))
    return whole, np.where(rng.random(whole.shape) < 0.15, np.nan, whole)


@pytest.mark.parametrize(
    ("shape", "rank", "density"), [((500, 500), 5, 0.5), ((40, 25), 2, 0.7), ((300, 200), 40, 0.8)]
)
def test_recovers_an_exactly_low_rank_array(shape, rank, density):
    whole, gappy = low_rank(shape, rank, density)
    assert np.linalg.norm(mcfast.complete(gappy) - whole) < 1e-3 * np.linalg.norm(whole)


def test_comes_close_to_the_true_gaussian_in_any_units():
    rng = np.random.default_rng(0)
    loadings, noises = rng.normal(size=(10, 2)), np.geomspace(0.05, 2, 10)
    whole = rng.normal(size=(1500, 2)) @ loadings.T + noises * rng.normal(size=(1500, 10))
    gappy = np.where(rng.random(whole.shape) < 0.4, np.nan, whole)
    covariance, best = loadings @ loadings.T + np.diag(noises**2), gappy.copy()
    for row, seen in zip(best, ~np.isnan(gappy), strict=True):
        row[~seen] = covariance[~seen][:, seen] @ np.linalg.solve(covariance[seen][:, seen], row[seen])
    filled = mcfast.complete(gappy)
    assert error(filled, whole, gappy) < 1.02 * error(best, whole, gappy)
    units = np.geomspace(1e-30, 1e30, 10)
    assert_allclose(mcfast.complete((gappy + 7) * units) / units - 7, filled, atol=1e-3)


def test_matches_neighbours_on_clustered_data():
    whole, gappy = clusters()
    assert error(mcfast.complete(gappy), whole, gappy) < 1.1 * error(KNNImputer().fit_transform(gappy), whole, gappy)


def test_a_new_row_is_filled_the_same_alone_as_in_a_batch():
    _, gappy = clusters()
    imputer = mcfast.Imputer().fit(gappy[:900])
    assert imputer.filler_.neighbours is not None
    assert_array_equal(np.vstack([imputer.transform(row[None]) for row in gappy[900:]]), imputer.transform(gappy[900:]))
    assert_array_equal(imputer.transform(gappy[:900]), mcfast.complete(gappy[:900]))


def test_a_long_table_learns_its_rare_column():
    whole, gappy = low_rank((60_000, 5), 1, 0.9)
    gappy[40:, 0] = np.nan
    assert np.median(np.abs(mcfast.complete(gappy) - whole)[40:, 0]) < 0.02 * whole[:, 0].std()


def mixed_frame():
    _, gappy = low_rank((50, 3), 1, 0.8, noise=0.1)
    frame = pd.DataFrame(gappy, [f"r{k}" for k in range(50, 0, -1)], ["z", "a", "m"]).astype({"m": np.float32})
    answers = pd.Categorical.from_codes(
        np.where(np.isnan(gappy[:, 0]), -1, gappy[:, 0] > 0), ["no", "yes"], ordered=True
    )
    counts = pd.array([None, *range(49)], "Int64")
    return frame.assign(
        name=["x", None] * 25, answer=answers, count=counts, big=2**60 + np.arange(50), constant=[np.nan] + [0.1] * 49
    )


def test_frames_keep_labels_text_and_observed_cells():
    frame = mixed_frame()
    filled = mcfast.complete(frame)
    pd.testing.assert_frame_equal(frame, mixed_frame())
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame.astype({"count": "Float64"}), check_exact=True)
    assert filled.isna().sum().to_dict() == dict.fromkeys(frame, 0) | {"name": 25}
    assert filled["constant"].iloc[0] == 0.1


@pytest.mark.parametrize("convert", [pl.from_pandas, lambda frame: pa.Table.from_pandas(frame, preserve_index=False)])
def test_other_frames_come_back_as_they_came(convert):
    frame = mixed_frame().drop(columns="answer")
    filled = mcfast.complete(convert(frame))
    assert type(filled) is type(convert(frame))
    assert_array_equal(filled["a"].to_numpy(), mcfast.complete(frame)["a"])


def test_masked_and_float32_arrays():
    _, gappy = low_rank(noise=0.1)
    assert_array_equal(mcfast.complete(np.ma.masked_invalid(gappy)), mcfast.complete(gappy))
    assert mcfast.complete(gappy.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"a": [1.0, np.nan], "b": [None, None]}), "no values in column 'b'"),
        (np.array([[1.0, np.nan], [2.0, np.nan]]), "no values in column 1"),
        (pd.DataFrame({"a": ["x", None]}), "no columns of numbers"),
        (np.array([[1.0, np.inf], [np.nan, 1.0]]), "infinite"),
        (np.array([1.0, np.nan]), "two dimensions"),
    ],
)
def test_what_cannot_be_filled_is_named(table, message):
    with pytest.raises(ValueError, match=message):
        mcfast.complete(table)


@every_model_of_ratings
def test_any_model_fills_tables_and_new_rows(name):
    whole, gappy = low_rank((150, 30), 2, 0.7, noise=0.1)
    whole, gappy = whole + 5, gappy + 5
    filled = mcfast.complete(gappy, name)
    assert_array_equal(filled[~np.isnan(gappy)], gappy[~np.isnan(gappy)])
    limit = 1.3 if name == "Baseline" else 0.95
    assert error(filled, whole, gappy) < limit
    imputer = mcfast.Imputer(name).fit(gappy[:120])
    assert error(imputer.transform(gappy[120:]), whole[120:], gappy[120:]) < limit
    assert_allclose(imputer.transform(np.full((1, 30), np.nan)), 5, atol=1)


@parametrize_with_checks([mcfast.Imputer()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline():
    whole, gappy = low_rank((200, 6), 2, 0.8, noise=0.05)
    pipeline = make_pipeline(mcfast.Imputer(), Ridge()).set_output(transform="pandas").fit(gappy, whole[:, 0])
    assert pipeline.score(gappy, whole[:, 0]) > 0.9
    assert list(pipeline[0].transform(gappy).columns) == [f"x{k}" for k in range(6)]


def test_transform_refuses_categories_whose_ranks_have_moved():
    answers = pd.Categorical(["low", "mid", "high", "high"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"age": [20, 30, 40, np.nan], "answer": answers})
    imputer = mcfast.Imputer().fit(frame)
    assert imputer.transform(frame[2:]).notna().all(axis=None)
    with pytest.raises(ValueError, match="'answer' must have the ordered categories"):
        imputer.transform(frame[2:].assign(answer=answers[2:].remove_unused_categories()))


def test_a_sparse_column_is_filled():
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": pd.arrays.SparseArray([2, np.nan, 6, 8])})
    filled = mcfast.complete(frame)
    assert filled["b"].dtype == frame["b"].dtype
    assert filled["b"].tolist() == mcfast.complete(frame.to_numpy())[:, 1].tolist()


def test_a_sparse_matrix_keeps_its_stored_zeros():
    _, gappy = low_rank(noise=0.1)
    gappy[0, 0] = 0
    rows, columns = np.nonzero(~np.isnan(gappy))
    stored = scipy.sparse.coo_array((gappy[rows, columns], (rows, columns)), gappy.shape)
    assert_array_equal(mcfast.complete(stored), mcfast.complete(gappy))


@pytest.mark.parametrize("convert", [lambda frame: frame, lambda frame: pa.table(frame.to_pandas())])
def test_ordered_categories_of_other_frames_are_filled(convert):
    answers = pl.Series(["no"] * 9 + [None, None] + ["yes"] * 9, dtype=pl.Enum(["no", "yes"]))
    frame = convert(pl.DataFrame({"x": [0.0] * 10 + [1.0] * 10, "answer": answers}))
    filled = mcfast.complete(frame)
    assert filled.schema == frame.schema
    assert list(map(str, filled["answer"])) == ["no"] * 10 + ["yes"] * 10


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
def test_a_column_of_decimals_is_filled_as_floats(convert):
    filled = mcfast.complete(convert({"a": [1, 2, 3, 4], "b": [Decimal("1.5"), None, Decimal(3), Decimal(4)]}))
    assert_array_equal(filled["b"].to_numpy(), mcfast.complete(np.array([[1, 2, 3, 4], [1.5, np.nan, 3, 4]]).T)[:, 1])


def test_an_imputer_fitted_to_a_frame_with_text_takes_only_frames():
    imputer = mcfast.Imputer().fit(pd.DataFrame({0: ["a", "b", "c"], 1: [1.0, 2, np.nan]}))
    with pytest.raises(ValueError, match="pass it such a frame"):
        imputer.transform(np.ones((1, 2)))
