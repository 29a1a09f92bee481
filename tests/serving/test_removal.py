"""Erasing users, items and events, and skipping those that a model has had."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from samples import shop_log, star_triples

import mcfast
from mcfast.errors import NoRatingsError, UnknownIdWarning

PAIR = ["user", "item"]


def named_log():
    log = shop_log(60, timed=True)
    return log.assign(user="user-" + log["user"].astype(str) + "!")


def events_of(model):
    frame = model.fitted.ratings.to_frame()
    return sorted(frame.itertuples(index=False, name=None))


def test_what_is_left_is_a_fit_without_the_data(tmp_path):
    log = named_log()
    towns = pd.Series(["Oslo", "Rome"] * 30, log["user"].unique())
    is_gone = (log["user"] == "user-7!") | (log["item"] == 12) | (log.index % 50 == 0)
    model = mcfast.fit(log, target="buy", user_features=towns, warm_start=True)
    model.remove(users="user-7!", items=[12], events=log[::50])
    fresh = mcfast.fit(log[~is_gone], target="buy", user_features=towns.drop("user-7!"))
    assert events_of(model) == events_of(fresh)
    assert_frame_equal(model.recommend(), fresh.recommend())
    model.save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert b"user-7!" not in content and b"user-8!" in content


def test_a_row_erases_as_much_as_it_names():
    log = pd.DataFrame({"user": 1, "item": [7, 7, 7, 8], "time": [1, 2, 2, 3]})
    log["event"] = ["view", "view", "buy", "view"]
    for columns, n_left in (([], 1), (["time"], 2), (["time", "event"], 3)):
        model = mcfast.fit(log, "popular").remove(events=log.loc[[1], PAIR + columns])
        assert len(model.fitted.ratings.events) == n_left
    assert model.remove(events=[(1, 7)]).item_ids_.tolist() == [8]


def test_purchases_that_went_back_are_erased_too():
    lines = pd.DataFrame(
        {"user": [1, 1, 2], "item": 7, "qty": [1, -1, 1], "time": [1, 2, 3]}
    )
    model = mcfast.fit(lines, "popular")
    assert model.fitted.cancelled is not None
    with pytest.raises(ValueError, match="added before"):
        model.update(lines[:1])
    assert model.remove(users=1).fitted.cancelled is None
    assert model.user_ids_.tolist() == [2]
    without_return = mcfast.fit(lines, "popular").remove(events=lines[1:2])
    assert without_return.fitted.ratings.values.tolist() == [1, 1]


def test_a_matrix_loses_the_row_and_the_others_keep_their_numbers():
    matrix = np.random.default_rng(0).random((6, 9))
    model = mcfast.fit(matrix, "baseline").remove(users=2, items=0)
    assert model.user_ids_.tolist() == [0, 1, 3, 4, 5] and 0 not in model.item_ids_


def test_what_cannot_be_erased_is_reported_and_changes_nothing(tmp_path):
    model = mcfast.fit(mcfast.Ratings(*star_triples()), "baseline")
    before = model.fitted
    with pytest.warns(UnknownIdWarning, match="1 user.*9999"):
        model.remove(users=9999)
    with pytest.warns(UnknownIdWarning, match=r"1 event.*\(0, 9999\)"):
        model.remove(events=[(0, 9999)])
    with pytest.raises(ValueError, match="nothing would be left"):
        model.remove(users=model.user_ids_)
    assert model.fitted is before
    model.save(tmp_path / "model", keep_ratings=False)
    with pytest.raises(NoRatingsError):
        mcfast.load(tmp_path / "model").remove(users=0)


@pytest.mark.parametrize("as_ratings", [False, True])
def test_overlapping_batches_give_the_whole_log_once(as_ratings):
    log = shop_log(30, timed=True).round({"time": -2}).sort_values("time")
    # Equal rows are true repeats, also where a batch ends between them.
    log = log.iloc[np.arange(len(log)).repeat(2)]
    model = mcfast.fit(log[:601], "popular")
    for batch in (log[400:1001], log[900:], log[900:]):
        batch = mcfast.Ratings.from_frame(batch) if as_ratings else batch
        model.update(batch, duplicates="skip")
    assert events_of(model) == events_of(mcfast.fit(log, "popular"))


def test_without_times_a_known_pair_and_type_is_skipped():
    log = shop_log(30).drop_duplicates()
    model = mcfast.fit(log[::2], "popular").update(log, duplicates="skip")
    assert events_of(model) == events_of(mcfast.fit(log, "popular"))


def test_a_return_is_taken_off_once():
    lines = pd.DataFrame({"user": 1, "item": 7, "qty": [5, -2], "time": [1, 2]})
    model = mcfast.fit(lines[:1], "popular")
    model.update(lines, duplicates="skip").update(lines, duplicates="skip")
    assert model.fitted.ratings.values.tolist() == [3]
    with pytest.raises(ValueError, match="the new ones have none"):
        model.update(lines.drop(columns="time"), duplicates="skip")
