import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mcfast._kernels import timeline


def test_period_keys():
    serials = np.array([1, 2, 2, 0, 1, 1, 1], np.int32)
    times = np.array([20, 39.9, 500, 25, np.nan, 19.9, -np.inf])
    keys = timeline.period_keys(serials, times, 55.0, 10.0, 2.0)
    assert keys.tolist() == [1 << 32, (2 << 32) + 1, (2 << 32) + 3, -1, -1, -1, -1]
    assert timeline.period_keys(
        serials[:1], np.array([1e300]), np.inf, 10.0, 2.0
    ).tolist() == [-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shrink_is_ridge_regression_on_each_users_periods(dtype):
    rng = np.random.default_rng(0)
    counts = np.array([0, 300, 1, 0, 7, *[20] * 200])
    indptr, n = np.concatenate([[0], counts.cumsum()]), counts.sum()
    times = np.where(rng.random(n) < 0.1, np.nan, rng.integers(-50, 50, n))
    table = pd.DataFrame(
        {
            "user": np.repeat(np.arange(len(counts)), counts),
            "period": times // 10,
            "time": times,
        }
    )
    order = timeline.time_order(indptr, times, 300, 3)
    assert_array_equal(order, table.sort_values(["user", "time"], kind="stable").index)

    residuals, weights = rng.normal(size=n).astype(dtype), rng.random(n).astype(dtype)
    old, steps = np.nan_to_num(table["period"].to_numpy(dtype) / 7), np.zeros(n, dtype)
    periods = table.assign(sum=weights * (residuals + old), weight=weights).groupby(
        ["user", "period"]
    )
    each, by_entry = (
        periods[["sum", "weight"]].sum(),
        periods[["sum", "weight"]].transform("sum"),
    )
    marks = timeline.mark_periods(indptr, order, times, 10.0, 3)
    totals = timeline.shrink(
        indptr, order, marks, residuals, weights, old, 3.0, steps, 3
    )
    assert_allclose(
        totals,
        [
            each.eval("(sum / (weight + 3)) ** 2").sum(),
            each.eval("weight / (weight + 3)").sum(),
        ],
        1e-5,
    )
    assert_allclose(
        old + steps, by_entry.eval("sum / (weight + 3)").fillna(0), atol=1e-5
    )


def test_moments_and_lateness_pass_over_unknown_times():
    times = 1e9 + np.array([1, np.nan, 5, 12, np.nan, 7])
    moments = timeline.row_moments(np.array([0, 4, 4, 5, 6]), times)
    assert_allclose(
        moments,
        [[1e9 + 6, np.std([1, 5, 12])], [0, 0], [0, 0], [1e9 + 7, 0]],
        rtol=1e-12,
    )
    out = np.empty(6)
    timeline.lateness(
        np.array([[1e9 + 6, 0.5]]),
        np.array([0, 0, 0, 0, 0, -1], np.int32),
        times,
        2.0,
        out,
    )
    assert out.tolist() == [-2, 0, -0.5, 2, 0, 0]
