"""The default model uses time wherever there is any, and only there."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import mcfast
from mcfast import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.data.timeline import visits_ago
from mcfast.models.default.feedback import ImplicitFeedback
from mcfast.models.default.settings import Settings
from mcfast.models.default.sources.base import Log
from mcfast.models.default.sources.positions import Positions
from mcfast.models.default.sources.transitions import AHEAD, AROUND, Sequences
from mcfast.models.default.training.patterns import find_patterns

DAY, START = 86_400, 1.7e9


def episodes():
    """Each user watches eight episodes of a ring of 200 in order. The times only number
    them.
    """
    users, steps = np.divmod(np.arange(8 * 900), 8)
    return pd.DataFrame(
        {
            "user": users,
            "item": (np.random.default_rng(0).integers(200, size=900)[users] + steps)
            % 200,
            "time": steps,
        }
    )


def seasons():
    """Each of 300 items sells for a few of 100 days, to anybody."""
    rng = np.random.default_rng(0)
    day = rng.uniform(0, 100, 20_000)
    items = np.clip(np.rint(3 * day + rng.normal(0, 6, len(day))), 0, 300).astype(int)
    return pd.DataFrame(
        {
            "user": rng.integers(1000, size=len(day)),
            "item": items,
            "time": START + DAY * day,
        }
    )


def groceries():
    """Half of what each user buys is one of two staples of their own."""
    rng = np.random.default_rng(0)
    users = rng.integers(400, size=16_000)
    items = np.where(
        rng.random(len(users)) < 0.5,
        (users + 50 * rng.integers(2, size=len(users))) % 200,
        rng.integers(200, size=len(users)),
    )
    return pd.DataFrame(
        {
            "user": users,
            "item": items,
            "time": START + DAY * rng.integers(100, size=len(users)),
        }
    )


def rated(frame):
    frame = frame.drop_duplicates(["user", "item"])
    return frame.assign(
        rating=np.random.default_rng(0).choice([2, 3, 4, 4, 5], len(frame))
    )


DATA = {
    "episodes": episodes,
    "seasons": seasons,
    "groceries": groceries,
    "rated seasons": lambda: rated(seasons()),
}


def log_of(ratings):
    return Log(ratings.by_user, ratings.events, ImplicitFeedback(), None, 1)


@cache
def fitted(name):
    return mcfast.fit(DATA[name]())


def test_the_next_episode_follows_the_last_and_a_historys_order_counts():
    model, last = fitted("episodes"), episodes().groupby("user")["item"].last()
    assert (model.recommend(n=1)["item"] == (last + 1) % 200).mean() > 0.95
    assert model.half_life_ is None
    for history, expected in (([10, 11, 90, 91], 92), ([90, 91, 10, 11], 12)):
        as_frame = pd.DataFrame({"item": history})
        with_times = as_frame.assign(time=pd.date_range("2024", periods=4))[::-1]
        for given in (history, as_frame, with_times):
            assert model.recommend_for(given, n=1)["item"].tolist() == [expected]
    assert model.explain(0, (last[0] + 1) % 200)["item"][0] == last[0]


@pytest.mark.parametrize("name", ["seasons", "rated seasons"])
def test_lists_follow_what_sells_now_also_for_strangers(name):
    model = fitted(name)
    assert (model.recommend(n=5)["item"] > 270).mean() > 0.9
    assert model.recommend(-1, n=5)["item"].min() > 270
    assert 0.1 * DAY < model.half_life_ < 10 * DAY


def test_an_update_moves_the_trend_on():
    frame = seasons()
    is_late = frame["time"] > START + 80 * DAY
    model = mcfast.fit(frame[~is_late])
    assert model.recommend(n=5)["item"].between(210, 260).mean() > 0.9
    assert (model.update(frame[is_late]).recommend(n=5)["item"] > 270).mean() > 0.8


def test_staples_come_back_only_where_seen_items_may():
    model = fitted("groceries")
    again = model.recommend(n=2, exclude_seen=False)
    assert ((again["item"] - again["user"]) % 200).isin([0, 50]).mean() > 0.95
    assert model.recommend(n=5).merge(groceries(), on=["user", "item"]).empty
    assert model.recommend_for([3, 7, 7, 120, 7, 7, 9], n=1, exclude_seen=False)[
        "item"
    ].tolist() == [7]


def test_times_that_are_noise_change_nothing():
    frame = episodes()
    noise = START + np.random.default_rng(0).uniform(0, 100 * DAY, len(frame))
    assert_frame_equal(
        mcfast.fit(frame.assign(time=noise)).recommend(),
        mcfast.fit(frame.drop(columns="time")).recommend(),
    )


def test_after_a_random_split_lists_fill_in_the_past():
    train, test = Ratings.from_frame(episodes()).split(0.2)
    assert_array_equal(
        mcfast.fit(train).predict(test),
        mcfast.fit(Ratings(train.users, train.items)).predict(test),
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("episodes", (False, False, True, False)),
        ("groceries", (True, False, False, True)),
    ],
)
def test_the_patterns_are_what_the_times_hold(name, expected):
    found = find_patterns(log_of(Ratings.from_frame(DATA[name]())), Settings(), 0)
    assert (
        found.cutoff is not None,
        found.half_life is not None,
        found.has_order,
        found.has_repeats,
    ) == expected


@pytest.mark.parametrize("name", DATA)
def test_it_does_all_that_a_model_does(name, tmp_path, eager_threads):
    model, frame = fitted(name), DATA[name]()
    lists, history = model.recommend(n=5), {10: 4, 11: 5}
    assert_frame_equal(mcfast.fit(frame[::-1], n_jobs=3).recommend(n=5), lists)
    assert model.recommend(n=5, items=range(100), diversity=0.3)["item"].max() < 100
    assert model.explain(3, lists["item"][15])["contribution"].sum() == pytest.approx(
        lists["score"][15], rel=1e-4
    )
    model.save(path := tmp_path / "model")
    loaded = mcfast.load(path)
    assert_frame_equal(
        loaded.recommend(n=5, exclude_seen=False),
        model.recommend(n=5, exclude_seen=False),
    )
    new = frame[:2].assign(user=[5000, 3], item=[3, -7], time=frame["time"].max() + 1)
    assert len(loaded.update(new).recommend([5000, 3], n=5)) == 10
    for option in ("keep_ratings", "keep_users"):
        model.save(path, **{option: False})
        bare = mcfast.load(path)
        found, expected = (it.recommend_for(history)["item"] for it in (bare, model))
        assert found.isin(expected).mean() >= (1 if option == "keep_ratings" else 0.6)
        assert len(bare.recommend(3, n=5, exclude_seen=False)) == 5


def test_visits_count_back_from_each_users_last_and_share_a_time():
    events = Ratings(
        [1, 1, 1, 1, 3, 3], [1, 2, 3, 4, 1, 2], time=[5, 9, 5, np.nan, 9, 20]
    ).events
    assert visits_ago(events).tolist() == [1, 0, 1, 2, 1, 0]


def test_transitions_are_the_damped_sums_over_windows():
    rng = np.random.default_rng(0)
    times = np.where(rng.random((30, 20)) < 0.5, rng.random((30, 20)), np.nan)
    events = SparseRows.from_dense(times)
    events = SparseRows(
        events.indptr, events.indices, np.ones(len(events)), 20, times=events.values
    )
    counts, ahead = events.column_counts, np.zeros((20, 20))
    for row in times:
        sequence = np.argsort(row)[: np.count_nonzero(~np.isnan(row))]
        for k in range(1, 8):
            ahead[sequence[:-k], sequence[k:]] += 0.6 ** (k - 1)
    for steps, expected in ((AHEAD, ahead), (AROUND, ahead + ahead.T)):
        assert_allclose(
            Sequences(events, 1).transitions(steps).to_scipy().toarray(),
            expected * np.outer(counts**-0.5, counts**-0.25),
            rtol=1e-5,
        )


def test_positions_tell_the_items_that_open_a_history_from_those_that_close_it():
    users = np.arange(300).repeat(3)
    items = np.tile([0, 1, 2], 300)
    means = Positions.learn(log_of(Ratings(users, items, time=items))).means
    assert_allclose(means, [[1 / 6, 0, 1], [1 / 2, 0, 0], [5 / 6, 1, 0]], atol=0.01)
