"""What multiple imputation promises: valid inference, possible values, and a record."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mcfast

DESIGNS = runpy.run_path(Path(__file__).parents[2] / "bench" / "designs.py")["DESIGNS"]


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def with_gaps(whole, rng, share=0.2):
    return whole.mask(rng.random(whole.shape) < share)


@pytest.mark.parametrize("name", DESIGNS)
def test_a_share_of_the_simulation_study(name):
    design = DESIGNS[name]
    n_samples = 12
    scores = []
    for seed in range(n_samples):
        table = design.make(np.random.default_rng(1000 + seed))
        draws = mcfast.multiple_impute(table, 5, n_jobs=1, random_state=seed)
        estimates, variances, freedoms = zip(*map(design.analyse, draws), strict=True)
        pooled = mcfast.pool(estimates, variances, df=freedoms[0])
        scores.append((pooled.estimate - design.truth) / pooled.error)
    # Valid errors make these standard normal. Both limits have a chance near 1 in
    # 1,000.
    assert (np.abs(np.mean(scores, axis=0)) < 3.3 / np.sqrt(n_samples)).all()
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.7


def test_exact_sums_and_products_hold(rng):
    whole = pd.DataFrame(rng.lognormal(size=(300, 3)), columns=["net", "tax", "rate"])
    whole["gross"] = whole.net + whole.tax
    whole["in_euros"] = whole.net * whole.rate
    for drawn in mcfast.multiple_impute(with_gaps(whole, rng, 0.12), 3):
        assert_allclose(drawn.gross, drawn.net + drawn.tax, rtol=1e-6)
        assert_allclose(drawn.in_euros, drawn.net * drawn.rate, rtol=1e-6)


@pytest.mark.parametrize(
    "formula", ["mass * speed**2 / 2", lambda t: t.mass * t.speed**2 / 2]
)
def test_a_derived_column_follows_its_formula(rng, formula):
    table = with_gaps(
        pd.DataFrame(rng.uniform(1, 3, (150, 2)), columns=["mass", "speed"]), rng
    )
    for drawn in mcfast.multiple_impute(table, 2, derived={"energy": formula}):
        assert_allclose(drawn.energy, drawn.mass * drawn.speed**2 / 2)
    with pytest.raises(ValueError, match="does not give that column's observed"):
        mcfast.multiple_impute(
            table.assign(energy=-table.mass), derived={"energy": formula}
        )


def test_a_skip_pattern_holds(rng):
    drives = rng.random(500) < 0.6
    table = pd.DataFrame({"drives": drives, "age": rng.uniform(18, 80, 500)})
    table["km"] = np.where(
        rng.random(500) < 0.3, np.nan, drives * rng.lognormal(9, 0.5, 500)
    )
    for drawn in mcfast.multiple_impute(table, 3):
        assert ((drawn.km > 0) == drives).mean() > 0.99


def test_what_is_constant_in_a_group_stays_so(rng):
    farms = np.arange(60).repeat(5)
    table = pd.DataFrame(
        {
            "farm_id": farms,
            "acres": rng.lognormal(size=60)[farms],
            "crop": rng.normal(size=300),
        }
    )
    table["acres"] = table.acres.mask((farms < 10) | (rng.random(300) < 0.3))
    first, second = mcfast.multiple_impute(table, 2)
    assert (first.groupby("farm_id").acres.nunique() == 1).all()
    assert (first.acres != second.acres)[farms < 10].any()


def test_delta_shifts_the_draws_of_its_column(rng):
    table = pd.DataFrame(rng.normal(0, 5, (400, 2)), columns=["dose", "pain"])
    table.loc[:99, "pain"] = np.nan
    plain, shifted = (
        pd.concat(mcfast.multiple_impute(table, 5, delta=delta)).pain[table.index[:100]]
        for delta in (None, {"pain": 3})
    )
    assert shifted.mean() - plain.mean() == pytest.approx(3, abs=0.3)
    with pytest.raises(ValueError, match="no column of numbers with gaps"):
        mcfast.multiple_impute(table, delta={"dose": 1})


def test_the_result_is_a_list_that_tells_what_was_done(rng):
    table = DESIGNS["A trial in long form, with dropout"].make(rng)
    draws = mcfast.multiple_impute(table, 8)
    assert isinstance(draws, list)
    assert (draws.structure.order, draws.structure.group) == (["visit"], ["id"])
    assert "random intercepts and slopes" in draws.methods.method["y"]
    assert "arm x time" in draws.methods.predictors["y"]
    assert 0.8 < draws.methods.r_hat["y"] < 1.5
    assert draws.traces.y.mean() == pytest.approx(
        pd.concat(draws).y[table.index[table.y.isna()]].mean(), abs=0.3
    )
    assert draws.summary().startswith("8 tables were drawn")


def test_one_seed_gives_the_same_draws_for_any_threads(rng, eager_threads):
    table = with_gaps(pd.DataFrame(rng.normal(size=(80, 3))), rng)
    np.testing.assert_array_equal(
        *(mcfast.multiple_impute(table, 6, n_jobs=n) for n in (1, 2))
    )


def test_a_code_for_a_gap_does_not_enter_a_formula(rng):
    table = pd.DataFrame(rng.uniform(1, 3, (100, 2)), columns=["mass", "volume"])
    table.loc[:9, "mass"] = 999
    (drawn,) = mcfast.multiple_impute(
        table, 1, missing={"mass": 999}, derived={"density": "mass / volume"}
    )
    assert drawn.mass.max() < 8
    assert_allclose(drawn.density, drawn.mass / drawn.volume)


def test_squares_logarithms_and_rounded_shares_hold(rng):
    shares = rng.dirichlet([3, 3, 3], 400).round(4)
    whole = pd.DataFrame(shares, columns=["food", "rent", "fun"])
    whole["tenure"] = rng.poisson(3, 400) * 1.0
    whole["squared"] = whole.tenure**2
    whole["pay"] = rng.lognormal(size=400)
    whole["log_pay"] = np.log(whole.pay)
    (drawn,) = mcfast.multiple_impute(with_gaps(whole, rng, 0.15), 1)
    assert_allclose(drawn.food + drawn.rent + drawn.fun, 1, atol=3e-4)
    assert_allclose(drawn.squared, drawn.tenure**2, atol=1e-6)
    assert_allclose(drawn.log_pay, np.log(drawn.pay), atol=1e-6)


def test_draws_are_on_their_columns_scale_and_below_its_ceiling(rng):
    x = rng.normal(size=1500)
    whole = pd.DataFrame(
        {
            "x": x,
            "grade": np.digitize(x + rng.normal(size=1500), [-1, 1, 3]),
            "count": rng.poisson(np.exp(4 + x / 2)),
        }
    )
    whole["mark"] = np.minimum(65 + 10 * x + rng.normal(0, 12, 1500), 100)
    drawn = pd.concat(mcfast.multiple_impute(with_gaps(whole, rng), 5))
    assert set(drawn.grade) == {0, 1, 2, 3}
    assert not (drawn["count"] % 1).any()
    assert drawn.mark.max() == 100
