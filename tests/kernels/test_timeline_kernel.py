import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mcfast._kernels import timeline
from mcfast.data.blockwise import factorize


def test_period_keys():
    serials = np.array([1, 2, 2, 0, 1, 1, 1], np.int32)
    times = np.array([20, 39.9, 500, 25, np.nan, 19.9, -np.inf])
    keys = timeline.period_keys(serials, times, 55.0, 10.0, 2.0)
    assert keys.tolist() == [1 << 32, (2 << 32) + 1, (2 << 32) + 3, -1, -1, -1, -1]
    assert timeline.period_keys(serials[:1], np.array([1e300]), np.inf, 10.0, 2.0).tolist() == [-1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shrink_is_ridge_regression(dtype):
    rng = np.random.default_rng(0)
    sums, weights, old = rng.normal(size=9), np.arange(9, dtype=np.float32), rng.normal(size=9).astype(dtype)
    expected = (sums + weights * old) / (weights + 3) * (weights > 0)
    effects, steps = old.copy(), np.empty_like(old)
    for given, left in ((None, old), (steps, expected)):
        totals = timeline.shrink(sums, weights, effects, 3.0, given)
        assert_allclose(totals, [expected @ expected, np.sum(weights / (weights + 3))], rtol=1e-6)
        assert_allclose(effects, left, atol=1e-6)
    assert_allclose(steps, expected - old, atol=1e-6)


def test_moments_and_lateness_pass_over_unknown_times():
    times = 1e9 + np.array([1, np.nan, 5, 12, np.nan, 7])
    moments = timeline.row_moments(np.array([0, 4, 4, 5, 6]), times)
    assert_allclose(moments, [[1e9 + 6, np.std([1, 5, 12])], [0, 0], [0, 0], [1e9 + 7, 0]], rtol=1e-12)
    out = np.empty(6)
    timeline.lateness(np.array([[1e9 + 6, 0.5]]), np.array([0, 0, 0, 0, 0, -1], np.int32), times, 2.0, out)
    assert out.tolist() == [-2, 0, -0.5, 2, 0, 0]


def test_keys_that_stay_within_rows_get_one_code_each():
    counts = np.array([0, 40_000, 3, 0, *[700] * 50, 0])
    keys = np.repeat(np.arange(len(counts)) << 32, counts) + np.random.default_rng(0).integers(300, size=counts.sum())
    codes, distinct = factorize(keys, np.concatenate([[0], counts.cumsum()]))
    assert_array_equal(distinct[codes], keys)
    assert len(distinct) == len(set(keys))
