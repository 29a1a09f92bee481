"""What a table is taken for, and that fills follow it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mcfast


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def gauges(rng, n_gauges=8, n_days=45):
    """River levels in long form, whole and with a seventh of them hidden."""
    levels = rng.normal(0, 20, (n_gauges, 1)) + rng.normal(
        size=(n_gauges, n_days)
    ).cumsum(axis=1)
    whole = pd.DataFrame(
        {
            "gauge": np.repeat([f"G{k}" for k in range(n_gauges)], n_days),
            "when": np.tile(pd.date_range("2023-01-05", periods=n_days), n_gauges),
            "level": levels.ravel(),
        }
    )
    return whole, whole.assign(level=whole.level.mask(rng.random(len(whole)) < 1 / 7))


def rmse(filled, whole, gappy, name="level"):
    return np.sqrt(np.mean((filled[name] - whole[name])[gappy[name].isna()] ** 2))


def test_describe_tells_kinds_gaps_and_what_stays_unfilled(rng):
    table = gauges(rng)[1]
    table["state"] = rng.choice(["ice", "open", None], len(table))
    table["remarks"] = [
        f"seen by crew {k}" if k % 9 else None for k in range(len(table))
    ]
    table["unused"] = np.nan
    structure = mcfast.describe(table)
    columns = structure.columns
    assert (structure.order, structure.group) == (["when"], ["gauge"])
    assert columns.kind.tolist() == [
        "id",
        "date",
        "number",
        "category",
        "text",
        "empty",
    ]
    assert columns.gaps.tolist() == table.isna().sum().tolist()
    assert columns.index[columns.filled].tolist() == ["level", "state"]
    assert "Groups: gauge" in repr(structure)
    assert "free text is never invented" in repr(structure)


def test_every_guess_can_be_overridden(rng):
    table = gauges(rng)[0].assign(grade=rng.choice([1, 2, 7, 99], 360))
    structure = mcfast.describe(
        table,
        kinds={"grade": "category"},
        order=False,
        group=False,
        missing={"grade": 99},
    )
    assert (structure.order, structure.group) == (None, [])
    assert structure.columns.loc["grade", ["kind", "gaps"]].tolist() == [
        "category",
        (table.grade == 99).sum(),
    ]
    filled = mcfast.complete(table, kinds={"grade": "category"}, missing=99)
    assert set(filled.grade) == {1, 2, 7}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kinds": {"level": "metres"}}, "metres"),
        ({"kinds": {"height": "number"}}, "height"),
        ({"kinds": {"gauge": "date"}}, "cannot be read as dates"),
        ({"group": "river"}, "river"),
        ({"missing": {"height": 9}}, "height"),
    ],
)
def test_a_wrong_override_is_named(rng, options, message):
    with pytest.raises(ValueError, match=message):
        mcfast.complete(gauges(rng)[1], **options)


SPELLINGS = {
    "day first": lambda t: t.assign(when=t.when.dt.strftime("%d.%m.%Y")),
    "month first": lambda t: t.assign(when=t.when.dt.strftime("%m/%d/%y")),
    "month's name": lambda t: t.assign(when=t.when.dt.strftime("%d %b %Y")),
    "zone": lambda t: t.assign(when=t.when.dt.tz_localize("Asia/Tokyo")),
    "objects": lambda t: t.assign(when=t.when.dt.date),
    "parts": lambda t: t.assign(
        year=t.when.dt.year, month=t.when.dt.month, day=t.when.dt.day
    ).drop(columns="when"),
    "index": lambda t: t.set_index(["gauge", "when"]),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_spelling_of_dates_does_not_change_the_fills(rng, spelling):
    gappy = gauges(rng)[1]
    filled = mcfast.complete(SPELLINGS[spelling](gappy))
    assert_allclose(filled.level, mcfast.complete(gappy).level, atol=1e-6)


@pytest.mark.parametrize("blemish", ["blank key", "bad date", "repeated stamp"])
def test_a_blemish_costs_only_its_own_row(rng, blemish):
    whole, gappy = gauges(rng)
    spoiled = gappy.assign(when=gappy.when.dt.strftime("%Y-%m-%d"))
    row = gappy.level.first_valid_index() + 45
    column, value = {
        "blank key": ("gauge", None),
        "bad date": ("when", "2023-13-45"),
        "repeated stamp": ("when", spoiled.when[row + 1]),
    }[blemish]
    spoiled.loc[row, column] = value
    others = gappy.assign(level=gappy.level.mask(gappy.index == row, 0))
    clean = rmse(mcfast.complete(gappy), whole, others)
    assert rmse(mcfast.complete(spoiled), whole, others) < 1.1 * clean


def test_two_keys_make_one_series_for_each_pair(rng):
    whole, gappy = gauges(rng, 12)
    numbers = gappy.pop("gauge").str[1:].astype(int)
    gappy["river"] = np.array(["Elbe", "Oder", "Ems"])[numbers % 3]
    gappy["reach"] = np.array(["source", "upper", "lower", "mouth"])[numbers // 3]
    assert mcfast.describe(gappy).group == ["river", "reach"]
    assert rmse(mcfast.complete(gappy), whole, gappy) < 1.2


def test_a_series_is_a_table(rng):
    series = gauges(rng, 1)[1].set_index("when").level
    filled = mcfast.complete(series)
    assert filled.name == "level"
    assert_allclose(filled, mcfast.complete(series.to_frame()).level)


def test_a_transposed_table_gives_the_same_answer(rng):
    wide = gauges(rng)[1].pivot(index="when", columns="gauge", values="level")
    assert_allclose(mcfast.complete(wide.T).T, mcfast.complete(wide), atol=1e-6)


def test_clusters_with_no_time_are_shrunk_towards_the_common_mean(rng):
    herds = np.arange(600).repeat(4)
    whole = pd.DataFrame(
        {"herd_id": herds, "milk": rng.normal(size=600)[herds] + rng.normal(size=2400)}
    )
    gappy = whole.assign(milk=whole.milk.mask(rng.random(2400) < 0.3))
    by_herd = gappy.groupby("herd_id").milk
    # The best prediction, for equal variances between and within the herds.
    best = gappy.assign(
        milk=by_herd.transform("sum") / (by_herd.transform("count") + 1)
    )
    assert rmse(mcfast.complete(gappy), whole, gappy, "milk") < 1.02 * rmse(
        best, whole, gappy, "milk"
    )


def test_what_is_constant_in_a_group_is_copied(rng):
    whole, gappy = gauges(rng)
    whole["altitude"] = rng.uniform(0, 900, 8).repeat(45)
    gappy["altitude"] = whole.altitude.mask(rng.random(360) < 0.5)
    assert_allclose(mcfast.complete(gappy).altitude, whole.altitude)


def test_a_unit_with_no_values_stays_among_the_others(rng):
    gappy = gauges(rng)[1]
    gappy.loc[gappy.gauge == "G3", "level"] = np.nan
    filled = mcfast.complete(gappy).level[gappy.gauge == "G3"]
    assert filled.between(*gappy.level.quantile([0.1, 0.9])).all()


def test_a_final_block_follows_the_common_trend(rng):
    trend = np.append(np.zeros(20), np.arange(1, 6))[:, None]
    values = trend + rng.normal(0, 3, 25) + rng.normal(0, 0.2, (25, 25))
    whole = pd.DataFrame(values, pd.RangeIndex(1990, 2015, name="year")).add_prefix(
        "town "
    )
    gappy = whole.copy()
    gappy.iloc[20:, :3] = np.nan
    assert_allclose(mcfast.complete(gappy), whole, atol=0.8)


def test_a_rare_kind_of_row_is_data_and_not_outliers(rng):
    lengths = np.append(rng.normal(4, 0.4, 500), rng.normal(90, 9, 15))
    whole = pd.DataFrame(lengths[:, None] * rng.normal(1, 0.03, (515, 3)) * [1, 7, 0.2])
    gappy = whole.copy()
    gappy.iloc[::5, 1] = np.nan
    assert_allclose(mcfast.complete(gappy)[500:], whole[500:], rtol=0.25)


def test_a_surge_in_a_series_is_data_too(rng):
    flow = pd.Series(rng.normal(5, 0.3, 400), pd.date_range("2022", periods=400))
    flow.iloc[200:208] += 300
    flow.iloc[204] = np.nan
    assert mcfast.complete(flow).iloc[204] > 200


def test_a_category_of_hundreds_of_labels_is_filled(rng):
    towns = rng.integers(300, size=3000)
    table = pd.DataFrame(rng.normal(size=(300, 2))[towns], columns=["east", "north"])
    labels = pd.Series(towns).map("town {}".format)
    table["town"] = labels.mask(rng.random(3000) < 0.1).astype("category")
    filled = mcfast.complete(table)
    assert (filled.town == labels)[table.town.isna()].mean() > 0.8


def test_a_request_that_cannot_fit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("mcfast._checks.memory_limit", lambda: 1e8)
    with pytest.raises(MemoryError, match="filling a table of 1,000,000 x 2"):
        mcfast.complete(np.tile([1.0, np.nan], (10**6, 1)))
    with pytest.raises(MemoryError, match="tables of 3 x 2"):
        mcfast.multiple_impute([[1, 2], [2, np.nan], [3, 5]], m=10**6)


def test_the_signalling_nans_of_r_are_gaps(rng):
    quiet = np.where(rng.random((99, 3)) < 0.3, np.nan, rng.normal(size=(99, 3)))
    signalling = quiet.copy()
    signalling.view(np.uint64)[np.isnan(quiet)] = 0x7FF00000000007A2
    assert_allclose(mcfast.complete(signalling), mcfast.complete(quiet))


@pytest.mark.parametrize("form", ["wide", "long"])
def test_series_in_their_own_units_do_not_swamp_each_other(rng, form):
    walks = rng.normal(size=(15, 25)).cumsum(axis=0) + rng.normal(0, 10, 25)
    units = 10.0 ** rng.integers(-2, 7, 25)
    years = pd.RangeIndex(2000, 2015, name="year")
    whole = pd.DataFrame(walks * units, years).add_prefix("indicator ")
    gappy = whole.mask(rng.random(whole.shape) < 0.2)

    def error(filled):
        values = (
            filled
            if filled.shape == whole.shape
            else filled.value.to_numpy().reshape(25, 15).T
        )
        return np.sqrt(np.mean((np.asarray(values) / units - walks) ** 2))

    table = gappy if form == "wide" else gappy.melt(ignore_index=False)
    lines = error(gappy.interpolate(limit_direction="both"))
    assert error(mcfast.complete(table)) < 1.1 * lines
    assert error(mcfast.multiple_impute(table, 1)[0]) < 2.5 * lines


def test_a_declared_number_is_filled_and_not_taken_for_the_time():
    table = pd.DataFrame({"age": [*range(30), None], "height": np.arange(31.0) * 3})
    assert mcfast.complete(table, kinds={"age": "number"}).age.notna().all()


def test_a_panel_is_found_with_gaps_in_every_column(rng):
    whole = gauges(rng)[0]
    whole = whole.assign(gauge=whole.gauge.str[1:].astype(int), when=whole.index % 45)
    gappy = whole.rename(columns={"when": "visit"}).mask(rng.random(whole.shape) < 0.2)
    structure = mcfast.describe(gappy)
    assert (structure.order, structure.group) == (["visit"], ["gauge"])
    assert mcfast.complete(gappy).gauge.equals(gappy.gauge)


def test_numbered_clusters_are_found_by_their_constants_and_not_invented(rng):
    schools = np.arange(30).repeat(6)
    whole = pd.DataFrame(
        {"school": 7.0 * schools, "funds": rng.normal(size=30)[schools]}
    )
    gappy = whole.copy()
    gappy.iloc[8, 0] = gappy.iloc[20, 1] = np.nan
    filled = mcfast.complete(gappy)
    assert filled.funds.equals(whole.funds)
    assert np.isnan(filled.school[8])


@pytest.mark.parametrize(
    "time, name, values",
    [
        ("year", "MO", np.linspace(2, 3, 30)),
        ("date", "HR", np.arange(60.0, 90)),
        ("date", "min", np.arange(30.0) % 9),
    ],
)
def test_a_measure_that_is_named_like_a_part_of_a_date_is_filled(time, name, values):
    times = {"year": range(1990, 2020), "date": pd.date_range("2024", periods=30)}
    table = pd.DataFrame({time: times[time], name: values})
    table.loc[7, name] = np.nan
    assert mcfast.describe(table).order == [time]
    assert mcfast.complete(table)[name].notna().all()


def test_decimal_years_have_the_cycle_of_their_months(rng):
    months = np.arange(120)
    sales = np.exp(months / 50 + rng.normal(0, 0.1, 12)[months % 12])
    table = pd.DataFrame(
        {
            "time": 1990 + months / 12,
            "sales": np.where(months // 12 == 6, np.nan, sales),
        }
    )
    assert_allclose(mcfast.complete(table).sales, sales, rtol=0.05)


def test_numbered_weeks_as_columns_are_times_and_no_keys(rng):
    ranks = np.array([rng.permutation(40)[:10] for _ in range(20)]).reshape(-1, 1)
    table = pd.DataFrame(
        ranks + rng.integers(5, size=(200, 6)) * np.arange(6)
    ).add_prefix("wk")
    table["entered"] = pd.date_range("2000", periods=20, freq="W").repeat(10)
    assert mcfast.describe(table).order == "columns"
