"""An item's audience, and the activity behind it."""

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal

import mcfast
from mcfast.scoring import scorer


def churning_log():
    """Users keep to one kind of item. Those below 300 were busy, but left halfway."""
    rng = np.random.default_rng(0)
    users = np.append(np.arange(300).repeat(30), np.arange(300, 600).repeat(15))
    items = users % 3 + 3 * rng.integers(80, size=len(users))
    times = rng.uniform(0, np.where(users < 300, 500, 1000))
    return pd.DataFrame({"user": users, "item": items, "time": times})


def test_an_audience_likes_the_kind_and_is_still_active():
    log = churning_log()
    found = mcfast.fit(log).recommend_users([0, 1, 2], n=40)
    assert (found["user"] % 3 == found["item"]).mean() > 0.9
    assert (found["user"] >= 300).mean() > 0.9
    assert found.merge(log, on=["user", "item"]).empty


def test_blocks_and_filters_give_the_best_of_what_is_left(monkeypatch):
    model = mcfast.fit(churning_log(), "ImplicitALS", rank=4)
    everybody = model.recommend_users([5, 4], n=1000, exclude_seen=False)
    assert len(everybody) == 1200
    monkeypatch.setattr(scorer, "_BLOCK_SCORES", 20)
    found = model.recommend_users(
        [5, 4], n=30, users=range(0, 600, 2), exclude=[302, 304], exclude_seen=False
    )
    left = everybody.query("user % 2 == 0 and user not in (302, 304)")
    expected = left.groupby("item").head(30).reset_index(drop=True)
    assert_frame_equal(
        found.drop(columns="rank"), expected.drop(columns="rank"), rtol=1e-5
    )


def test_a_new_item_has_the_audience_of_its_lookalikes():
    log = churning_log().drop(columns="time")
    kinds = pd.DataFrame({"kind": list("abc") * 80})
    new = pd.DataFrame({"kind": ["b"]}, index=[999])
    model = mcfast.fit(log, item_features=kinds)
    assert (model.recommend_users(999, 50, item_features=new)["user"] % 3 == 1).all()
