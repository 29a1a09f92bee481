import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcfast._kernels import kalman

# Level, covariance, slope; the variance and time scale of each process; noise.
TERMS = np.array([0.8, 0.1, 0.3, 0.5, 2.0, 0.7, 1.5, 0.2])


@pytest.fixture
def panel():
    """Three series at uneven times, one of a single row, and their covariance."""
    rng = np.random.default_rng(0)
    groups = np.repeat([0, 1, 2], [9, 1, 6])
    times = rng.choice([0, 0.5, 1, 1, 3], len(groups)).cumsum()
    trends = (times - times.mean()) / times.std()
    firsts = (np.diff(groups, prepend=-1) != 0).view(np.uint8)

    level, cross, slope, rough, rough_time, smooth, smooth_time, noise = TERMS
    lags = np.abs(times[:, None] - times)
    covariance = (
        level + cross * (trends[:, None] + trends) + slope * np.outer(trends, trends)
    )
    covariance += rough * np.exp(-lags / rough_time)
    covariance += smooth * (1 + lags / smooth_time) * np.exp(-lags / smooth_time)
    covariance += noise * np.eye(len(times))
    return (times, trends, firsts, TERMS), covariance * (groups[:, None] == groups)


def test_whitening_and_simulating_apply_the_cholesky_factor(panel):
    arguments, covariance = panel
    root = np.linalg.cholesky(covariance)
    values = np.random.default_rng(1).normal(size=(len(root), 3))

    innovations = values.copy()
    variances = np.empty(len(root))
    kalman.whiten(*arguments, innovations, variances)
    assert_allclose(variances, root.diagonal() ** 2)
    assert_allclose(
        innovations / root.diagonal()[:, None], np.linalg.solve(root, values)
    )

    simulated = values[:, 0].copy()
    kalman.simulate(*arguments, simulated)
    assert_allclose(simulated, root @ values[:, 0])


@pytest.mark.parametrize("hidden", [0, 0.4, 1])
def test_smoothing_conditions_each_value_on_all_the_others(panel, hidden):
    arguments, covariance = panel
    rng = np.random.default_rng(1)
    size = len(covariance)
    values = np.where(rng.random(size) < hidden, np.nan, rng.normal(size=size))
    means, variances = np.empty((2, size))
    kalman.smooth(*arguments, values, means, variances)
    for k in range(size):
        others = ~np.isnan(values) & (np.arange(size) != k)
        slopes = np.linalg.solve(covariance[others][:, others], covariance[others, k])
        assert means[k] == pytest.approx(slopes @ values[others])
        assert variances[k] == pytest.approx(
            covariance[k, k] - slopes @ covariance[others, k]
        )
