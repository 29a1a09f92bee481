from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mcfast

N = 200


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def typed_columns(x):
    side = np.where(x > 0, "right", "left")
    return {
        "category": pd.Categorical(side),
        "numbered": pd.Categorical(np.where(x > 0, 7, 3)),
        "text": pd.array(side, "string"),
        "objects": pd.Series(side, dtype=object),
        "boolean": pd.array(x > 0, "boolean"),
        "truths": pd.Series(x > 0, dtype=object),
        "small": pd.array(np.where(x > 0, 255, 0), "UInt8"),
        "arrow": pd.array(np.where(x > 0, 4, -4), "int32[pyarrow]"),
        "ranked": pd.Categorical(side, ["left", "right"], ordered=True),
    }


@pytest.mark.parametrize("name", typed_columns(np.zeros(1)))
def test_each_type_is_filled_and_kept(rng, name):
    x = rng.choice([-1, 1], 30) + 0.01 * rng.normal(size=30)
    whole = pd.DataFrame({"x": x, "y": typed_columns(x)[name]})
    gappy = whole.copy()
    gappy.loc[:3, "y"] = None
    filled = mcfast.complete(gappy)
    if name == "small":
        assert (filled.y.astype(float) - whole.y.astype(float)).abs().max() <= 4
        filled.loc[:3, "y"] = whole.y[:4]
    pd.testing.assert_frame_equal(filled, whole)


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
def test_other_frames_keep_their_types(convert):
    columns = {
        "x": [1.0] * 3 + [5.0] * 3,
        "count": [2] * 3 + [9] * 3,
        "flag": [True] * 3 + [False] * 3,
        "label": ["a"] * 3 + ["b"] * 3,
        "price": [Decimal("1.50")] * 3 + [Decimal("7.25")] * 3,
    }
    columns = {name: cells * 3 for name, cells in columns.items()}
    gappy = {
        name: [None if k == 2 * j else c for k, c in enumerate(cells)]
        for j, (name, cells) in enumerate(columns.items())
    }
    filled, deviations = mcfast.complete(convert(gappy), return_std=True)
    assert filled.schema == convert(columns).schema
    assert type(deviations) is type(filled)
    result = pa.table(filled).to_pydict()
    assert all(result[name] == columns[name] for name in ("count", "flag", "label"))
    assert abs(result["price"][8] - Decimal("1.5")) < 0.2


@pytest.mark.parametrize("n_levels", [3, 40])
def test_labels_predict_numbers(rng, n_levels):
    groups = rng.integers(n_levels, size=20 * n_levels + 100)
    y = rng.normal(0, 10, n_levels)[groups] + rng.normal(size=len(groups))
    frame = pd.DataFrame({"y": y, "group": [f"g{k}" for k in groups]})
    frame.loc[:39, "y"] = np.nan
    assert np.std(mcfast.complete(frame).y[:40] - y[:40]) < 1.4


@pytest.mark.parametrize(
    "convert",
    [lambda days: days, lambda days: days.strftime("%Y-%m-%d"), lambda days: days.date],
)
def test_dates_predict_and_are_not_filled(rng, convert):
    days = pd.to_datetime("2020") + pd.to_timedelta(rng.integers(1500, size=N), "D")
    y = (
        days.year + days.day_of_year / 365 + np.cos(days.day_of_year / 58.1)
    ).to_numpy()
    frame = pd.DataFrame({"day": convert(days), "y": y})
    frame.loc[:19, "y"], frame.loc[N - 1, "day"] = np.nan, None
    filled = mcfast.complete(frame, order=False)
    assert np.abs(filled.y - y).max() < 0.1
    pd.testing.assert_series_equal(filled.day, frame.day)


def test_ids_codes_and_free_text_are_never_invented(rng):
    kept = {
        "customer_id": rng.integers(10**5, size=N).astype(float),
        "storeID": pd.array(rng.integers(5, size=N), "Int64"),
        "zip": rng.choice(["02134", "90210"], N),
        "huge": pd.array(2**60 + rng.integers(10**6, size=N), "Int64"),
        "story": [f"word {k}" for k in range(N)],
        "notes": rng.choice(["late", "damaged"], N),
        "tick": ["x"] * N,
        "lists": [[k] for k in range(N)],
    }
    frame = pd.DataFrame(
        kept
        | {"paid": rng.integers(9, size=N).astype(float), "grid": rng.normal(size=N)}
    )
    frame.loc[0] = None
    assert mcfast.complete(frame).isna().sum().to_dict() == dict.fromkeys(kept, 1) | {
        "paid": 0,
        "grid": 0,
    }


def test_a_label_that_fit_never_saw_is_kept(rng):
    frame = pd.DataFrame(
        {
            "x": np.repeat([0.0, 9], 15) + rng.normal(size=30),
            "kind": np.repeat(["a", "b"], 15),
        }
    )
    new = pd.DataFrame({"x": [np.nan, 9, np.nan], "kind": ["c", None, "b"]})
    filled = mcfast.Imputer().fit(frame).transform(new)
    assert filled.kind.tolist() == ["c", "b", "b"]
    assert filled.x.tolist() == pytest.approx([4.5, 9, 9], abs=1)
