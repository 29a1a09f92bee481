import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank
from scipy import stats

import mcfast
from mcfast.tables.truncated import truncated_normal


@pytest.fixture
def rng():
    return np.random.default_rng(6)


@pytest.mark.parametrize("shape", [(600, 8), (150, 60)])
def test_intervals_cover_their_level(rng, shape):
    whole = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1]))
    whole += np.geomspace(0.1, 2, shape[1]) * rng.normal(size=shape)
    gaps = rng.random(shape) < 0.3
    filled, deviations = mcfast.complete(np.where(gaps, np.nan, whole), return_std=True)
    scores = np.abs(filled - whole)[gaps] / deviations[gaps]
    assert_allclose(
        [np.mean(scores < z) for z in (0.674, 1.96)], [0.5, 0.95], atol=0.035
    )
    assert not deviations[~gaps].any()
    assert_array_equal(filled, mcfast.complete(np.where(gaps, np.nan, whole)))


def test_pooled_intervals_cover_when_gaps_depend_on_the_outcome(rng):
    scores = []
    for _ in range(40):
        x = rng.normal(size=(100, 2)) + rng.normal(size=(100, 1))
        y = x[:, 0] + rng.normal(size=100)
        x[rng.random(x.shape) < np.where(y > 0, 0.5, 0.1)[:, None]] = np.nan
        fits = [
            np.column_stack([np.ones(100), table[:, :2]])
            for table in mcfast.multiple_impute(np.c_[x, y], 6)
        ]
        slopes, squares = zip(
            *(np.linalg.lstsq(rows, y)[:2] for rows in fits), strict=True
        )
        covariances = [
            np.linalg.inv(rows.T @ rows) * sums / 97
            for rows, sums in zip(fits, squares, strict=True)
        ]
        pooled = mcfast.pool(slopes, covariances)
        scores.append((pooled.estimate - [0, 1, 0]) / pooled.error)
    assert np.abs(np.mean(scores, axis=0)).max() < 0.45
    assert 0.8 < np.std(scores) < 1.25


@pytest.mark.parametrize("width", [2, 120])
def test_draws_are_joint_within_a_row(rng, width):
    table = rng.normal(size=(200, width))
    alike = 2 + width // 10
    table[:, :alike] = rng.normal(size=(200, 1)) + 0.1 * table[:, :alike]
    table[:50, :alike] = np.nan
    drawn = np.array(mcfast.multiple_impute(table, 10))[-4:, :50, :2].reshape(-1, 2)
    assert np.corrcoef(drawn.T)[0, 1] > 0.9
    assert 0.7 < drawn.std() < 1.3


def test_draws_are_values_that_the_column_could_hold(rng):
    x = rng.normal(size=300)
    whole = pd.DataFrame(
        {
            "x": x,
            "spent": np.exp(x) * (x > 0),
            "visits": pd.array(rng.poisson(np.exp(x)), "Int64"),
        }
    )
    whole["kind"] = pd.Categorical(
        np.where(x + rng.normal(size=300) > 1, "rare", "common")
    )
    gappy = whole.mask(rng.random(whole.shape) < [0, 0.3, 0.3, 0.3])
    tables = mcfast.multiple_impute(gappy, 5)
    for table in tables:
        pd.testing.assert_frame_equal(table.mask(gappy.isna()), gappy)
    drawn = pd.concat(tables)
    assert drawn.notna().all(axis=None)
    assert min(drawn.spent.min(), drawn.visits.min()) == 0
    assert_allclose(
        [np.mean(drawn.spent == 0), np.mean(drawn.kind == "rare")],
        [np.mean(x <= 0), np.mean(whole.kind == "rare")],
        atol=0.03,
    )
    pd.testing.assert_frame_equal(mcfast.multiple_impute(gappy, 1)[0], tables[0])


def test_rubins_rules():
    estimates = [pd.Series({"a": value, "b": 5.0}) for value in (1.0, 2, 3)]
    pooled = mcfast.pool(estimates, [pd.Series({"b": 4.0, "a": 2 / 3})] * 3, level=0.9)
    assert pooled.pop("p")["a"] == pytest.approx(2 * stats.t(4.5).sf(2 / 2**0.5))
    assert_allclose(
        pooled.loc["a"],
        [2, 2**0.5, *stats.t(4.5, 2, 2**0.5).interval(0.9), 4.5, (2 + 2 / 7.5) / 3],
    )
    assert_allclose(pooled.loc["b"], [5, 2, *stats.norm(5, 2).interval(0.9), np.inf, 0])
    assert mcfast.pool([1, 2, 3], [2 / 3] * 3, df=9).df[0] == pytest.approx(
        1 / (1 / 4.5 + 1 / 2.5)
    )


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        ([1], [1], "at least 2"),
        ([1, 2], [1], "for each"),
        ([1, 2], [1, -1], "negative"),
        ([1, np.nan], [1, 1], "finite"),
    ],
)
def test_what_cannot_be_pooled(estimates, variances, message):
    with pytest.raises(ValueError, match=message):
        mcfast.pool(estimates, variances)


@pytest.mark.parametrize(
    ("lower", "upper"),
    [(-np.inf, -40), (-1, 2), (30, 31), (0, np.inf), (-np.inf, np.inf)],
)
def test_truncated_quantiles(lower, upper):
    quantiles = np.linspace(0.01, 0.99, 9)
    found = truncated_normal(
        np.zeros(9), 1.0, np.full(9, lower), np.full(9, upper), quantiles
    )
    # The order is reversed in the right tail.
    assert_allclose(
        np.sort(found), stats.truncnorm(lower, upper).ppf(quantiles), atol=1e-9
    )


@pytest.mark.parametrize("shape", [(300, 8), (60, 80)])
@pytest.mark.parametrize("logarithmic", [False, True])
def test_values_below_a_limit_are_found(rng, shape, logarithmic):
    whole = rng.normal(size=(shape[0], 2)) @ rng.normal(
        0, 0.7, (2, shape[1])
    ) + 0.2 * rng.normal(size=shape)
    limits = np.quantile(whole, 0.25, axis=0)
    to, back = (np.exp, np.log) if logarithmic else (np.asarray, np.asarray)
    low = whole < limits
    filled = back(
        mcfast.complete(
            np.where(low, np.nan, to(whole)), bounds=(to(-np.inf), to(limits))
        )
    )
    assert (filled < limits)[low].all()
    assert np.sqrt(np.mean((filled - whole)[low] ** 2)) < 0.7 * np.std(
        (whole - limits)[low]
    )


def test_bounds_by_name_and_by_cell():
    _, gappy = low_rank((30, 3), 1, 0.7, noise=0.5)
    frame = pd.DataFrame(gappy, columns=["a", "b", "c"])
    filled = mcfast.complete(frame, bounds=({"b": 9}, None))
    assert filled.b[frame.b.isna()].min() >= 9 > filled.a.max()
    exact = pd.DataFrame({"c": np.arange(30.0)})[::-1]
    for table in (
        mcfast.complete(frame, bounds=(exact, exact)),
        *mcfast.multiple_impute(frame, 2, bounds=(exact, exact)),
    ):
        assert_allclose(table.c[frame.c.isna()], np.flatnonzero(frame.c.isna()))


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (0, "a pair"),
        ((2, 1), "no value for row 1 of column 'b'"),
        (([1, 2, 3], None), "2 columns"),
        (({"z": 0}, 1), "'z'"),
    ],
)
def test_bad_bounds(bounds, message):
    with pytest.raises(ValueError, match=message):
        mcfast.complete(
            pd.DataFrame({"a": [1.0, 2, 3], "b": [1, np.nan, 2]}), bounds=bounds
        )
