"""Counts with times keep every event, and returns are netted, against a plain loop over
the rows.
"""

import numpy as np
import pandas as pd
import pytest

import mcfast
from mcfast import Ratings
from mcfast.data.merging import merged


def invoices(seed=0, n=400, returns=True):
    rng = np.random.default_rng(seed)
    quantities = rng.integers(1, 4, n) * rng.choice([1, 1, -1 if returns else 1], n)
    ids = {
        "user": rng.integers(12, size=n) * 3,
        "item": rng.choice(list("abcdefghijklmnop"), n),
    }
    return pd.DataFrame(ids | {"quantity": quantities, "time": rng.permutation(n)})


def kept(lines):
    counts = {}
    for user, item, quantity, _ in lines.sort_values("time").itertuples(index=False):
        counts[user, item] = max(0, counts.get((user, item), 0) + quantity)
    return {pair: count for pair, count in counts.items() if count}


def counts_of(ratings):
    return {
        (u, i): v
        for u, i, v in zip(ratings.users, ratings.items, ratings.values, strict=True)
        if v
    }


def events_of(ratings):
    events = ratings.events
    ids = ratings.user_ids[events.rows()], ratings.item_ids[events.indices]
    return sorted(zip(*ids, events.values, events.times, strict=True))


def rows_of(lines):
    return sorted(lines.itertuples(index=False, name=None))


def test_a_split_by_time_keeps_earlier_purchases():
    train, test = Ratings(
        list("aaab"), ["tea", "jam", "tea", "jam"], time=[1, 2, 9, 3]
    ).split(1, by="time")
    assert train.to_frame().to_numpy().tolist() == [
        ["a", "jam", 1, 2],
        ["a", "tea", 1, 1],
        ["b", "jam", 1, 3],
    ]
    assert test.to_frame().to_numpy().tolist() == [["a", "tea", 1, 9]]


@pytest.mark.parametrize("returns", [False, True])
def test_each_side_of_a_cut_is_what_its_own_rows_give(returns):
    ratings = Ratings.from_frame(lines := invoices(returns=returns))
    assert (counts_of(ratings), events_of(ratings)) == (kept(lines), rows_of(lines))
    purchases = lines[lines.quantity > 0]
    for options, cut in [
        ({"by": "time", "at": 250}, 250),
        ({"by": "time", "test_size": 30}, purchases.time.nlargest(30).min()),
        ({"by": "last"}, lines.user.map(purchases.groupby("user").time.max())),
    ]:
        train, test = ratings.split(**options)
        assert (counts_of(train), counts_of(test)) == (
            kept(lines[lines.time < cut]),
            kept(lines[lines.time >= cut]),
        )
        last = (
            purchases[(lines.time < cut)[purchases.index]]
            .groupby(["user", "item"])
            .time.max()
        )
        assert (
            train.to_frame().set_index(["user", "item"]).time.to_dict()
            == last.to_dict()
        )


def test_the_order_of_the_rows_does_not_matter():
    lines = invoices().assign(time=lambda frame: frame.time // 100)
    one, other = (
        Ratings.from_frame(rows).split(3, by="last")[1] for rows in (lines, lines[::-1])
    )
    assert events_of(one) == events_of(other)


def test_events_follow_their_pairs():
    ratings = Ratings.from_frame(lines := invoices())
    _, test = ratings.split(by="user")
    assert events_of(test) == rows_of(lines.merge(test.to_frame()[["user", "item"]]))
    for more in ([1, 100], ["z"]):
        wider = ratings.reindexed(
            ratings.user_index.union(more), ratings.item_index.union(["A"])
        )
        assert events_of(wider) == rows_of(lines)


@pytest.mark.parametrize("returns", [False, True])
def test_adding_later_events_equals_reading_them_all(returns):
    lines = invoices(returns=returns)
    both, _ = merged(
        *(Ratings.from_frame(part) for _, part in lines.groupby(lines.time >= 150))
    )
    assert (counts_of(both), events_of(both)) == (kept(lines), rows_of(lines))


def test_an_update_takes_returns_off():
    lines = invoices()
    model = mcfast.ImplicitALS(rank=2, max_iter=2, tol=0).fit(lines[lines.time < 300])
    after = model.update(lines[lines.time >= 300]).fitted.ratings
    assert counts_of(after) == kept(lines) and after.values.all()
    (user, item), count = next(iter(kept(lines).items()))
    model.update(
        pd.DataFrame(
            {"user": [user, 999], "item": item, "quantity": -count, "time": 500}
        )
    )
    assert (
        item in model.recommend(user, n=16).item.tolist() and 999 not in model.user_ids_
    )


def test_returns_with_no_times_are_subtracted():
    lines = pd.DataFrame(
        {"user": 1, "item": list("aabbc"), "Qty": [-1, 3, 0.3, -0.3, -2]}
    )
    assert counts_of(Ratings.from_frame(lines)) == {(1, "a"): 2}


def test_a_cut_at_a_date():
    ratings = Ratings(
        [1, 1, 2], [1, 2, 1], [4, 3, 5], time=["2024-01-05", "2024-02-01", "2024-03-01"]
    )
    for at in (
        "2024-02-01",
        pd.Timestamp("2024-02-01"),
        np.datetime64("2024-02-01"),
        1706745600000,
    ):
        assert ratings.split(by="time", at=at)[1].values.tolist() == [3, 5]
    with pytest.raises(ValueError, match="from 2024-01-05 00:00 to 2024-03-01"):
        ratings.split(by="time", at="2025-01-01")
    with pytest.raises(ValueError, match='by="time"'):
        ratings.split(at="2024-02-01")


def small_model(lines):
    return mcfast.ImplicitALS(rank=2, max_iter=2, tol=0).fit(lines)


def test_a_saved_model_keeps_its_events(tmp_path):
    small_model(lines := invoices()).save(tmp_path / "model")
    not_all_returned = pd.DataFrame(list(kept(lines)), columns=["user", "item"])
    assert events_of(mcfast.load(tmp_path / "model").fitted.ratings) == rows_of(
        lines.merge(not_all_returned)
    )


@pytest.mark.parametrize(
    "again",
    ["time >= 300", "time < 50", "280 <= time < 350", "time == 399", "time >= 0"],
)
def test_events_are_not_added_twice(again, tmp_path):
    lines = invoices(n=500, returns=False)
    small_model(lines.query("time < 300")).update(
        lines.query("300 <= time < 400")
    ).save(tmp_path / "model")
    model = mcfast.load(tmp_path / "model")
    before = model.fitted
    with pytest.raises(ValueError, match="added before"):
        model.update(lines.query(again))
    assert model.fitted is before


def test_true_repeats_and_late_events_add_up():
    # Whole days: some rows are alike.
    lines = invoices(returns=False).assign(time=lambda frame: frame.time // 100)
    model = (
        small_model(lines[:300])
        .update(lines[300:])
        .update(later := lines[:20].assign(time=9))
    )
    assert len(lines[:300].merge(lines[300:])) > 0
    assert events_of(model.fitted.ratings) == rows_of(pd.concat([lines, later]))


def test_counts_with_no_times_happen_at_the_present():
    model, more = (
        small_model(lines := invoices(returns=False)),
        pd.DataFrame({"user": [0, 77], "item": "a"}),
    )
    # It takes five users to move the present.
    present = lines.groupby("user")["time"].max().nlargest(5).min()
    assert events_of(model.update(more).fitted.ratings) == rows_of(
        pd.concat([lines, more.assign(quantity=1, time=present)])
    )
    assert len(model.update(more).fitted.ratings.events) == len(lines) + 4
