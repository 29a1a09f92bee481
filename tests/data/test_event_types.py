"""Reading a log's event types and its time, and splitting it around a target."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import shop_log

import mcfast
from mcfast import Ratings

PAIR = ["user", "item"]


def rows_of(data):
    frame = data.to_frame() if isinstance(data, Ratings) else data
    columns = [name for name in [*PAIR, "event", "time"] if name in frame]
    return sorted(frame[columns].itertuples(index=False, name=None))


@pytest.mark.parametrize("timed", [False, True])
def test_every_container_and_spelling_gives_the_same_events(timed, tmp_path):
    log = shop_log(30, timed)
    untidy = log.sample(frac=1, random_state=0).assign(price=2.5)
    untidy["event"] = untidy["event"].where(
        log.index % 2 == 0, " " + log["event"].str.upper()
    )
    untidy = untidy.rename(columns={"event": "Action Type"})
    untidy.to_csv(tmp_path / "log.csv", index=False, sep=";")
    untidy.astype({"Action Type": "category"}).to_parquet(tmp_path / "log.parquet")
    for ratings in (
        Ratings.from_frame(untidy, target="Buy"),
        Ratings.from_frame(pl.from_pandas(untidy), target=["buy"]),
        mcfast.read_ratings(tmp_path / "log.csv", target="buy"),
        mcfast.read_ratings(tmp_path / "log.parquet", target="buy"),
    ):
        assert ratings.event_types.names == ["view", "cart", "buy"]
        assert rows_of(ratings) == rows_of(log)
        assert len(ratings.seen) == (log["event"] == "buy").sum()


def test_types_may_be_codes_in_a_column_of_any_name():
    log = pd.DataFrame({"user": [1, 1, 2], "item": 7, "what": [1.0, 4.0, 1.0]})
    assert Ratings.from_frame(log, event="what", target=4).event_types.targets == ["4"]


@pytest.mark.parametrize("quantity", [np.nan, 0])
def test_an_event_with_no_quantity_counts_one(quantity):
    log = pd.DataFrame({"user": 1, "item": [7, 8], "event": ["view", "buy"]})
    assert Ratings.from_frame(log.assign(qty=[quantity, 3])).values.tolist() == [1, 3]


def test_ratings_beside_an_action_stay_ratings():
    table = pd.DataFrame(
        {"user": 1, "item": [7, 8], "rating": [4, 2], "action": "rate"}
    )
    ratings = Ratings.from_frame(table)
    assert (ratings.kind, ratings.event_types) == ("ratings", None)


@pytest.mark.parametrize(
    ("events", "options", "cause"),
    [
        (["view", None], {}, "row 1.*type is empty"),
        (["view", "buy"], {"target": "purchase"}, "none of the event types"),
        (["view", "buy"], {"kind": "ratings"}, "are counts"),
        (list(range(40)), {}, "at most 32"),
        (None, {"target": "buy"}, "needs events with types"),
    ],
)
def test_bad_types_are_named(events, options, cause):
    ids = range(len(events or "ab"))
    with pytest.raises(ValueError, match=cause):
        Ratings(ids, ids, event=events, **options)


@pytest.mark.parametrize(
    ("by", "timed"),
    [
        ("random", False),
        ("user", False),
        ("random", True),
        ("last", True),
        ("time", True),
    ],
)
def test_a_split_keeps_what_led_up_to_a_target_and_nothing_after(by, timed):
    log = shop_log(60, timed)
    train, test = Ratings.from_frame(log, target="buy").split(0.3, by=by)
    assert sorted(rows_of(train) + rows_of(test)) == rows_of(log)
    bought = test.to_frame().query("event == 'buy'")
    known = bought.merge(train.to_frame(), on=PAIR, suffixes=("", "_before"))
    assert (known["event_before"] == "cart").sum() > 10
    assert (known["event_before"] != "buy").all()
    assert not timed or (known["time_before"] < known["time"]).all()


@pytest.fixture
def orders():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(20, size=(300, 2)), columns=PAIR)
    days = pd.date_range("2024-01-01", periods=300)
    return table.assign(
        placed=days, released=days[table["item"]], signed_up=days[table["user"]]
    )


@pytest.mark.parametrize("form", [None, "%Y-%m-%d", "%d/%m/%Y %H:%M"])
def test_the_dates_that_describe_no_id_are_the_time(orders, form, tmp_path):
    expected = Ratings(orders["user"], orders["item"], time=orders["placed"]).times
    if form:
        orders["placed"] = orders["placed"].dt.strftime(form)
    orders.to_csv(tmp_path / "orders.csv", index=False)
    for found in (
        Ratings.from_frame(orders),
        mcfast.read_ratings(tmp_path / "orders.csv"),
    ):
        np.testing.assert_array_equal(found.times, expected)
    assert Ratings.from_frame(orders.drop(columns="placed")).times is None


def test_two_columns_that_could_be_the_time_are_named(orders):
    with pytest.raises(ValueError, match=r"\['placed', 'sent'\] could be the time"):
        Ratings.from_frame(orders.assign(sent=orders["placed"]))


def test_a_days_batch_keeps_its_one_date(orders):
    model = mcfast.fit(orders[[*PAIR, "placed"]], "popular")
    model.update(pd.DataFrame({"user": [1, 1], "item": [2, 3], "placed": "2025-06-01"}))
    assert model.fitted.ratings.times.max() == pd.Timestamp("2025-06-01").timestamp()


def test_weights_of_events_are_counts_and_stars_are_not():
    rng = np.random.default_rng(0)
    ids = np.arange(500), rng.integers(50, size=500)
    weights = rng.choice([1, 2.5, 10], 500, p=[0.7, 0.2, 0.1])
    assert Ratings(*ids, weights).kind == "counts"
    assert Ratings(*ids, rng.choice([1, 3, 5], 500)).kind == "ratings"
