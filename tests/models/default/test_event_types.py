"""The default model on logs of views, carts and purchases."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from samples import shop_log

import mcfast
from mcfast import Ratings

PAIR = ["user", "item"]
with_and_without_times = pytest.mark.parametrize("timed", [False, True])


@cache
def split(timed):
    log = Ratings.from_frame(shop_log(timed=timed), target="buy")
    return log.split(0.2, by="time" if timed else "random")


@cache
def fitted(timed):
    return mcfast.fit(split(timed)[0])


@with_and_without_times
def test_types_beat_all_events_as_one_and_purchases_alone(timed):
    train, test = split(timed)
    events = train.to_frame()
    wanted = test.to_frame().query("event == 'buy'").drop(columns="event")
    ours = fitted(timed).score(test)
    assert ours == fitted(timed).score(wanted)
    for rival in (events, events.query("event == 'buy'")):
        model = mcfast.fit(rival, event=False)
        assert ours > 1.3 * model.score(wanted, allow_training_pairs=True)
    assert ours > mcfast.fit(train, "popular", personal=True).score(test)


@with_and_without_times
def test_lists_hide_only_the_target_and_are_the_top_of_all_scores(timed):
    model = fitted(timed)
    lists = model.recommend(range(50))
    known = lists.merge(split(timed)[0].to_frame(), on=PAIR)["event"]
    assert (known == "cart").sum() > 100 and not (known == "buy").any()
    longer = model.recommend(range(50), items=model.item_ids_)
    assert_frame_equal(lists, longer, rtol=1e-4)
    rates = model.conversion_rates_
    assert 0.4 < rates["cart"] < 0.7 and rates["view"] < 0.1


def test_without_a_target_every_event_is_seen_and_types_still_help():
    log = shop_log().query("event != 'buy'")
    train, test = Ratings.from_frame(log).split(0.2)
    model = mcfast.fit(train)
    assert model.recommend().merge(train.to_frame(), on=PAIR).empty
    assert model.score(test) > mcfast.fit(train.with_types(None)).score(test)


@with_and_without_times
def test_a_historys_types_count_in_every_form(timed):
    model = fitted(timed)
    events = [(7, "view"), (12, "Cart"), (18, "buy")]
    lists = model.recommend_for(events)
    assert lists["item"][0] == 12 and 18 not in set(lists["item"])
    assert (lists["item"] % 6 == 0).mean() >= 0.8
    frame = pd.DataFrame(events, columns=["item", "action"])
    for same in (
        dict(events),
        frame,
        frame.to_dict("records"),
        list(map(list, events)),
    ):
        assert_frame_equal(model.recommend_for(same), lists)
    assert_frame_equal(model.recommend_for([7]), model.recommend_for({7: "view"}))
    assert model.explain(None, 12, history=events)["item"][0] == 12
    with pytest.raises(ValueError, match="event type 'purchase'"):
        model.recommend_for({7: "purchase"})


@with_and_without_times
def test_an_update_moves_an_item_from_the_list_once_it_is_bought(timed):
    model = copy.copy(fitted(timed))
    row = pd.DataFrame({"user": ["new"], "item": 12, "time": 1100})
    row = row if timed else row.drop(columns="time")
    assert model.update(row.assign(event="cart")).recommend("new")["item"][0] == 12
    model.update(row.assign(event="wish", item=-1))
    assert model.event_types_ == ["view", "cart", "buy", "wish"]
    model.update(row.assign(event="BUY"))
    assert 12 not in set(model.recommend("new", n=200)["item"])
    with pytest.raises(ValueError, match="name their column with event="):
        model.update(row)


@with_and_without_times
def test_files_keep_the_types_and_the_target(timed, tmp_path):
    model = fitted(timed)
    history = {12: "cart", 18: "buy"}
    model.save(tmp_path / "whole")
    assert_frame_equal(mcfast.load(tmp_path / "whole").recommend(), model.recommend())
    model.save(tmp_path / "shared", keep_users=False)
    items = mcfast.load(tmp_path / "shared").recommend_for(history)["item"]
    assert items[0] == 12 and 18 not in set(items)


@pytest.mark.parametrize("seed", range(12))
def test_tiny_logs_with_rare_targets_give_finite_scores(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([3, 30, 1500])
    log = pd.DataFrame(rng.integers(2 + n // 20, size=(n, 2)), columns=PAIR)
    log["event"] = ["buy", *rng.choice(list("abcdefghijk")[: 1 + seed], n - 1)]
    if seed % 2:
        log["time"] = rng.integers(50, size=n)
    model = mcfast.fit(log, target="buy")
    model.update(log[:1].assign(user=-1, item=-1))
    model.remove(events=log[log["event"] == "buy"].assign(user=[log["user"][0]]))
    assert np.isfinite(model.to_dense()).all()
    assert np.isfinite(model.recommend_users(-1, exclude_seen=False)["score"]).all()


def test_compare_judges_the_target_beside_the_rules():
    log = shop_log(200, timed=True)
    table = mcfast.compare(log, target="buy", by="time").set_index("model")["ndcg"]
    own = table["Popular(half_life='auto', personal=True)"]
    assert table["Ensemble"] > own > 2 * table["Popular(half_life='auto')"]


def test_training_targets_are_refused_as_a_test():
    with pytest.raises(ValueError, match="training data"):
        mcfast.evaluate(fitted(False), split(False)[0])
