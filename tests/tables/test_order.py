import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mcfast
from mcfast.tables.series.autoregression import Autoregression
from mcfast.tables.settings import Settings

DAYS = pd.date_range("2021", periods=150)


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def walks(rng, n=150, width=3):
    return 100 + np.cumsum(
        rng.normal(size=(n, width)) + rng.normal(size=(n, 1)), axis=0
    )


FORMS = {
    "index": (lambda table: pd.DataFrame(table, DAYS), {}),
    "periods": (lambda table: pd.DataFrame(table, DAYS.to_period()), {}),
    "years": (lambda table: pd.DataFrame(table, np.arange(1850, 2000)), {}),
    "text column": (
        lambda table: pd.DataFrame(table).assign(day=DAYS.strftime("%Y-%m-%d")),
        {},
    ),
    "shuffled": (
        lambda table: pd.DataFrame(table, DAYS.tz_localize("CET")).sample(
            frac=1, random_state=0
        ),
        {},
    ),
    "named column": (
        lambda table: pd.DataFrame(table).assign(step=np.arange(150))[::-1],
        {"order": "step"},
    ),
    "rows": (lambda table: table, {"order": "rows"}),
    "year columns": (
        lambda table: pd.DataFrame(
            table.T, columns=[f"X{k}" for k in range(1850, 2000)]
        ),
        {},
    ),
    "date columns": (lambda table: pd.DataFrame(table.T, columns=DAYS), {}),
    "columns": (lambda table: table.T, {"order": "columns"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_blank_step_lies_between_its_neighbours(rng, form):
    table, (shape, options) = walks(rng), FORMS[form]
    table[100:] += 30 * np.sin(np.arange(50) / 8)[:, None]
    table[112] = np.nan
    filled = pd.DataFrame(mcfast.complete(shape(table), **options)).sort_index()
    step = (filled.T if "columns" in form else filled).iloc[112, :3].to_numpy(float)
    assert_allclose(step, (table[111] + table[113]) / 2, atol=1)


def test_no_order_is_used_unless_there_is_one(rng):
    table = walks(rng)
    table[rng.random(table.shape) < 0.1] = np.nan
    assert_array_equal(
        mcfast.complete(pd.DataFrame(table, DAYS), order=False), mcfast.complete(table)
    )
    assert_array_equal(
        mcfast.complete(shuffled := rng.permutation(table), order="rows"),
        mcfast.complete(shuffled),
    )


def test_a_long_gap_follows_the_other_series(rng):
    whole = 50 + np.cumsum(
        rng.normal(size=(600, 1)) + 0.2 * rng.normal(size=(600, 4)), axis=0
    )
    gappy = pd.DataFrame(whole.copy())
    gappy.iloc[200:240, 0] = gappy.iloc[400:440, 1] = np.nan
    errors = [
        np.std(filled.to_numpy() - whole)
        for filled in (mcfast.complete(gappy, order="rows"), gappy.interpolate())
    ]
    assert errors[0] < 0.4 * errors[1]


@pytest.mark.parametrize("dated", [True, False])
def test_a_missing_day_gets_the_daily_cycle(rng, dated):
    hours = pd.date_range("2021", periods=24 * 20, freq="h")
    whole = (
        20
        + np.outer(np.sin(np.arange(480) * np.pi / 12) ** 3, [5, 8, -3])
        + 0.2 * rng.normal(size=(480, 3))
    )
    gappy = whole.copy()
    gappy[240:264] = np.nan
    filled = (
        mcfast.complete(pd.DataFrame(gappy, hours))
        if dated
        else mcfast.complete(gappy, order="rows")
    )
    assert np.std(np.asarray(filled)[240:264] - whole[240:264]) < 0.5


def test_each_country_of_a_long_table_is_a_series_of_its_own(rng):
    whole = (walks(rng, 20, 12) + rng.normal(0, 20, 12)).ravel()
    frame = pd.DataFrame(
        {
            "country": list("abcdefghijkl") * 20,
            "year": np.repeat(np.arange(2000, 2020), 12),
            "y": whole,
        }
    )
    frame.loc[rng.random(240) < 0.15, "y"] = np.nan
    lines = frame.groupby("country").y.transform(
        lambda cells: cells.interpolate(limit_direction="both")
    )
    assert np.std(mcfast.complete(frame).y - whole) < 1.1 * np.std(lines - whole)


def test_deviations_and_draws_widen_inside_a_gap(rng):
    gappy = walks(rng, 500)
    gappy[50::100], gappy[300:330, 0] = np.nan, np.nan
    filled, deviations = mcfast.complete(gappy, order="rows", return_std=True)
    draws = np.array(mcfast.multiple_impute(gappy, 30, order="rows"))
    assert deviations[315, 0] > 1.5 * deviations[300, 0]
    assert_allclose(deviations[50], 1, atol=0.35)
    assert_allclose(
        draws.std(axis=0)[310:320, 0].mean(), deviations[310:320, 0].mean(), rtol=0.3
    )
    assert np.corrcoef(draws[:, 314, 0], draws[:, 315, 0])[0, 1] > 0.7
    assert np.abs(draws.mean(axis=0) - filled).max() < 3


def test_the_autoregression_gives_conditional_means_and_draws(rng):
    table = (walks(rng, 30, 2) - 100) / 5
    missing = rng.random(table.shape) < 0.4
    model = Autoregression(table, missing, Settings())
    means = model.fill(0, rng)

    def energy(gaps):
        values = table.copy()
        values[missing] = gaps
        values = np.vstack([table[0], table[0], values])
        predicted = values[1:-1] @ model.lag_one + values[:-2] @ model.lag_two
        errors = values[2:] - predicted - model.intercept
        return np.sum(errors @ model.precision * errors) / 2

    steps = np.eye(missing.sum())
    hessian = np.array(
        [
            [energy(a + b) - energy(a) - energy(b) + energy(0) for a in steps]
            for b in steps
        ]
    )
    assert_allclose(
        means[missing],
        np.linalg.solve(hessian, [(energy(-a) - energy(a)) / 2 for a in steps]),
        atol=0.02,
    )
    draws = [model.solve(rng)[2:][missing] for _ in range(300)]
    assert_allclose(
        np.std(draws, axis=0), np.sqrt(np.linalg.inv(hessian).diagonal()), rtol=0.2
    )


@pytest.mark.parametrize("order", ["diagonal", True, "label"])
def test_an_order_that_is_none_is_refused(order):
    with pytest.raises(ValueError, match="order"):
        mcfast.complete(
            pd.DataFrame({"x": [1, 2, np.nan], "label": ["a", "b", "c"]}), order=order
        )
