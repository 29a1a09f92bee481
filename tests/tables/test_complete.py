import pickle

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
from sklearn.datasets import load_wine
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import mcfast


def error(filled, whole, gappy):
    return np.sqrt(
        np.mean(((filled - whole) / whole.std(axis=0))[np.isnan(gappy)] ** 2)
    )


def clusters(width=12, n_rows=1000):
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(40, width))[
        rng.integers(40, size=n_rows)
    ] + 0.1 * rng.normal(size=(n_rows, width))
    return whole, np.where(rng.random(whole.shape) < 0.15, np.nan, whole)


@pytest.mark.parametrize(
    ("shape", "rank", "density"),
    [((500, 500), 5, 0.5), ((40, 25), 2, 0.7), ((300, 200), 40, 0.8)],
)
def test_recovers_an_exactly_low_rank_array(shape, rank, density):
    whole, gappy = low_rank(shape, rank, density)
    assert np.linalg.norm(mcfast.complete(gappy) - whole) < 1e-3 * np.linalg.norm(whole)


def test_comes_close_to_the_true_gaussian_in_any_units():
    rng = np.random.default_rng(0)
    loadings, noises = rng.normal(size=(10, 2)), np.geomspace(0.05, 2, 10)
    whole = rng.normal(size=(1500, 2)) @ loadings.T + noises * rng.normal(
        size=(1500, 10)
    )
    gappy = np.where(rng.random(whole.shape) < 0.4, np.nan, whole)
    covariance, best = loadings @ loadings.T + np.diag(noises**2), gappy.copy()
    for row, seen in zip(best, ~np.isnan(gappy), strict=True):
        row[~seen] = covariance[~seen][:, seen] @ np.linalg.solve(
            covariance[seen][:, seen], row[seen]
        )
    filled = mcfast.complete(gappy)
    assert error(filled, whole, gappy) < 1.02 * error(best, whole, gappy)
    units = np.geomspace(1e-30, 1e30, 10)
    assert_allclose(mcfast.complete((gappy + 7) * units) / units - 7, filled, atol=1e-3)


def test_matches_neighbours_on_clustered_data():
    whole, gappy = clusters()
    assert error(mcfast.complete(gappy), whole, gappy) < 1.1 * error(
        KNNImputer().fit_transform(gappy), whole, gappy
    )


@pytest.mark.parametrize("width", [6, 50])
def test_a_new_row_is_filled_the_same_alone_as_in_a_batch(width):
    whole, gappy = clusters(width, 930)
    imputer = mcfast.Imputer().fit(gappy[:900])
    assert_array_equal(
        np.vstack([imputer.transform(row[None]) for row in gappy[900:]]),
        imputer.transform(gappy[900:]),
    )
    assert error(imputer.transform(gappy), whole, gappy) < 1.15 * error(
        mcfast.complete(gappy), whole, gappy
    )


def test_a_long_table_learns_its_rare_column():
    whole, gappy = low_rank((60_000, 5), 1, 0.9)
    gappy[40:, 0] = np.nan
    assert (
        np.median(np.abs(mcfast.complete(gappy) - whole)[40:, 0])
        < 0.02 * whole[:, 0].std()
    )


def mixed_frame():
    _, gappy = low_rank((50, 3), 1, 0.8, noise=0.1)
    frame = pd.DataFrame(
        gappy, [f"r{k}" for k in range(50, 0, -1)], ["z", "a", "m"]
    ).astype({"m": np.float32})
    answers = pd.Categorical.from_codes(
        np.where(np.isnan(gappy[:, 0]), -1, gappy[:, 0] > 0),
        ["no", "yes"],
        ordered=True,
    )
    counts = pd.array([None, *range(49)], "Int64")
    return frame.assign(
        name=["x", None] * 25,
        answer=answers,
        count=counts,
        big=2**60 + np.arange(50),
        constant=[np.nan] + [0.1] * 49,
    )


def test_frames_keep_labels_text_and_observed_cells():
    frame = mixed_frame()
    filled = mcfast.complete(frame)
    pd.testing.assert_frame_equal(frame, mixed_frame())
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame, check_exact=True)
    assert filled.isna().sum().to_dict() == dict.fromkeys(frame, 0) | {"name": 25}
    assert filled["constant"].iloc[0] == 0.1


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda frame: pa.Table.from_pandas(frame, preserve_index=False)],
)
def test_other_frames_come_back_as_they_came(convert):
    frame = mixed_frame().drop(columns="answer")
    filled = mcfast.complete(convert(frame))
    assert type(filled) is type(convert(frame))
    assert_array_equal(filled["a"].to_numpy(), mcfast.complete(frame)["a"])


def test_masked_and_float32_arrays():
    _, gappy = low_rank(noise=0.1)
    assert_array_equal(
        mcfast.complete(np.ma.masked_invalid(gappy)), mcfast.complete(gappy)
    )
    assert mcfast.complete(gappy.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.full((2, 2), np.nan), "no values"),
        (np.empty((0, 2)), "no rows"),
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
    pipeline = (
        make_pipeline(mcfast.Imputer(), Ridge())
        .set_output(transform="pandas")
        .fit(gappy, whole[:, 0])
    )
    assert pipeline.score(gappy, whole[:, 0]) > 0.9
    assert list(pipeline[0].transform(gappy).columns) == [f"x{k}" for k in range(6)]


def test_transform_keeps_the_ranks_of_a_batch_with_fewer_categories():
    answers = pd.Categorical(
        ["low", "mid", "high", "high"], ["low", "mid", "high"], ordered=True
    )
    frame = pd.DataFrame({"age": [20, 30, 40, np.nan], "answer": answers})
    imputer = mcfast.Imputer().fit(frame)
    batch = frame[2:].assign(answer=answers[2:].remove_unused_categories())
    assert imputer.transform(batch).age.equals(imputer.transform(frame[2:]).age)


def test_a_sparse_column_is_filled():
    frame = pd.DataFrame(
        {"a": [1.0, 2, 3, 4], "b": pd.arrays.SparseArray([2, np.nan, 6, 8])}
    )
    filled = mcfast.complete(frame)
    assert filled["b"].dtype == frame["b"].dtype
    assert filled["b"].tolist() == mcfast.complete(frame.to_numpy())[:, 1].tolist()


def test_a_sparse_matrix_keeps_its_stored_zeros():
    _, gappy = low_rank(noise=0.1)
    gappy[0, 0] = 0
    rows, columns = np.nonzero(~np.isnan(gappy))
    stored = scipy.sparse.coo_array(
        (gappy[rows, columns], (rows, columns)), gappy.shape
    )
    assert_array_equal(mcfast.complete(stored), mcfast.complete(gappy))


@pytest.mark.parametrize(
    "convert", [lambda frame: frame, lambda frame: pa.table(frame.to_pandas())]
)
def test_ordered_categories_of_other_frames_are_filled(convert):
    answers = pl.Series(
        ["no"] * 9 + [None, None] + ["yes"] * 9, dtype=pl.Enum(["no", "yes"])
    )
    frame = convert(pl.DataFrame({"x": [0.0] * 10 + [1.0] * 10, "answer": answers}))
    filled = mcfast.complete(frame)
    assert filled.schema == frame.schema
    assert list(map(str, filled["answer"])) == ["no"] * 10 + ["yes"] * 10


def test_an_imputer_fitted_to_a_frame_with_text_takes_only_frames():
    imputer = mcfast.Imputer().fit(
        pd.DataFrame({0: ["a", "b", "c"], 1: [1.0, 2, np.nan]})
    )
    with pytest.raises(ValueError, match="pass it such a frame"):
        imputer.transform(np.ones((1, 2)))


def test_a_column_with_no_values_passes_through():
    _, gappy = low_rank((100, 5), 1, 0.9, noise=0.1)
    gappy[3:, 4] = np.nan
    with pytest.warns(UserWarning, match="no values in column 4"):
        filled = mcfast.complete(gappy[3:])
    assert_array_equal(np.isnan(filled).sum(axis=0), [0, 0, 0, 0, 97])
    scores = cross_val_score(
        make_pipeline(mcfast.Imputer(), Ridge()), gappy, np.arange(100.0), cv=2
    )
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame.copy, pl.from_pandas])
def test_indicators_mark_the_columns_that_had_gaps(convert):
    frame = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [2, np.nan, 6, 8]})
    imputer = mcfast.Imputer(add_indicator=True).fit(convert(frame))
    assert_array_equal(
        np.asarray(imputer.transform(convert(frame)))[:, 2:], [[0], [1], [0], [0]]
    )
    assert list(imputer.get_feature_names_out(["a", "b"])) == [
        "a",
        "b",
        "missingindicator_b",
    ]


@pytest.mark.parametrize("model", [None, "als"])
def test_the_report_foretells_each_columns_error(model):
    rng = np.random.default_rng(0)
    whole = rng.normal(size=(600, 1)) + np.geomspace(0.2, 2, 6) * rng.normal(
        size=(600, 6)
    )
    gappy = np.where(rng.random(whole.shape) < 0.2, np.nan, whole)
    imputer = mcfast.Imputer(model).fit(gappy)
    actual = np.sqrt(
        np.sum((imputer.transform(gappy) - whole) ** 2, axis=0)
        / np.isnan(gappy).sum(axis=0)
    )
    assert_allclose(imputer.report_.error, actual, rtol=0.35)
    assert_allclose(imputer.report_.mean_error, whole.std(axis=0), rtol=0.35)
    assert imputer.report_.gaps.tolist() == np.isnan(gappy).sum(axis=0).tolist()


@pytest.mark.parametrize("width", [5, 50])
def test_a_fitted_imputer_holds_no_row(width):
    _, gappy = clusters(width, 400)
    gappy[:20] = np.random.default_rng(1).uniform(-1, 1, (20, width))
    model = mcfast.Imputer().fit(gappy)
    saved = pickle.dumps(model)
    scaled = (gappy[:20] - np.nanmean(gappy, axis=0)) / np.nanstd(gappy, axis=0)
    for dtype in (np.float32, np.float64):
        with np.errstate(invalid="ignore"):
            floats = (
                np.frombuffer(
                    saved, dtype, len(saved) // np.dtype(dtype).itemsize - 2, k
                )
                for k in range(8)
            )
            pairs = np.vstack(
                [np.column_stack([values[:-1], values[1:]]) for values in floats]
            ).astype(float)
        pairs = pairs[(np.abs(pairs) < 2).all(axis=1)]
        for start in np.vstack([gappy[:20], scaled])[:, :2]:
            assert not (
                np.abs(pairs[np.abs(pairs[:, 0] - start[0]) < 1e-6, 1] - start[1])
                < 1e-6
            ).any()


@pytest.mark.parametrize("width", [6, 50])
def test_the_same_bits_for_any_threads(width, eager_threads):
    _, gappy = clusters(width, 500)
    assert_array_equal(
        *(mcfast.complete(gappy, return_std=True, n_jobs=n) for n in (1, 2))
    )


def test_progress_is_shown_when_asked(capsys):
    _, gappy = low_rank((60, 4), 1, 0.8, noise=0.3)
    imputer = mcfast.Imputer(verbose=True).fit(gappy)
    assert "Growing trees" in capsys.readouterr().err
    imputer.transform(gappy)
    assert "Filling" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["softimpute", "als", "sgd", "svt", "lmafit", "boxlowrank"]
)
def test_a_named_model_gets_columns_on_one_scale(name):
    whole = load_wine().data
    gappy = np.where(np.random.default_rng(1).random(whole.shape) < 0.2, np.nan, whole)
    filled = mcfast.complete(gappy, name)
    assert error(filled, whole, gappy) < 0.97
    assert filled.min() > 0


def test_a_penalty_in_the_datas_units_turns_the_scaling_off():
    _, gappy = low_rank((40, 12), 2, 0.8, noise=0.1)
    gappy *= np.geomspace(1, 30, 12)
    expected = mcfast.SoftImpute(reg=5).fit(gappy).to_dense()
    assert_allclose(
        mcfast.complete(gappy, "softimpute", reg=5)[np.isnan(gappy)],
        expected[np.isnan(gappy)],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    "option", [{"return_std": True}, {"bounds": (0, 1)}, {"order": "rows"}]
)
def test_a_named_model_refuses_what_it_would_ignore(option):
    with pytest.raises(
        ValueError, match=f"{next(iter(option))} needs the default model"
    ):
        mcfast.complete(low_rank()[1], "als", **option)


@pytest.mark.parametrize("model", [None, "softimpute"])
def test_a_fitted_imputer_holds_no_names_or_contact_details(model):
    people = np.arange(20).repeat(8)
    frame = pd.DataFrame(
        {
            "customer_name": [f"Person {k}" for k in people],
            "reach": [f"p{k}@example.org" for k in people],
            "spent": np.where(np.arange(160) % 9, people, np.nan),
            "visits": people % 7,
        }
    )
    saved = pickle.dumps(mcfast.Imputer(model).fit(frame))
    assert b"Person" not in saved
    assert b"example.org" not in saved


def test_one_new_row_with_a_blank_label_is_filled():
    sizes = np.arange(60.0)
    imputer = mcfast.Imputer().fit(
        pd.DataFrame({"size": sizes, "fit": np.where(sizes < 30, "tight", "loose")})
    )
    row = pd.DataFrame({"size": [55], "fit": [np.nan]})
    assert imputer.transform(row).fit[0] == "loose"
    assert imputer.structure_.columns.kind.tolist() == ["number", "category"]


def test_many_sweeps_do_not_upset_the_factor_model():
    whole, gappy = low_rank((60, 80), 2, 0.8, noise=0.2)
    long = mcfast.complete(gappy, rank=30, tol=0, max_iter=150)
    assert error(long, whole, gappy) < 1.1 * error(mcfast.complete(gappy), whole, gappy)
