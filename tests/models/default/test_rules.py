"""The default does not lose to simple rules, and is not judged on its past."""

import numpy as np
import pandas as pd
import pytest

import mcfast


def test_without_times_a_users_most_bought_items_lead_a_list_that_allows_them():
    rng = np.random.default_rng(0)
    users = rng.integers(200, size=12_000)
    is_staple = rng.random(len(users)) < 0.3
    items = np.where(is_staple, 100 + users, rng.integers(100, size=len(users)))
    model = mcfast.fit(pd.DataFrame({"user": users, "item": items}))
    first = model.recommend(n=1, exclude_seen=False)
    assert (first["item"] == 100 + first["user"]).all()


def test_a_newcomer_with_one_item_does_as_well_as_by_popularity_or_neighbours():
    rng = np.random.default_rng(0)
    users = np.arange(1500).repeat(40)
    places = (300 * rng.random(len(users)) ** 3).astype(int)
    genres = np.where(
        rng.random(len(users)) < 0.5, users, rng.integers(3, size=len(users))
    )
    pairs = pd.DataFrame(
        {"user": users, "item": 3 * places + genres % 3}
    ).drop_duplicates()
    train, new = pairs[pairs["user"] < 1000], pairs[pairs["user"] >= 1000]
    first = new.groupby("user").head(1)
    rest = new.drop(first.index)
    default, *rules = (
        len(mcfast.fit(train, name).recommend_for(first, unknown="ignore").merge(rest))
        for name in (None, "Popular", "ItemKNN")
    )
    assert default >= 0.99 * max(rules)


def test_a_callers_random_split_of_a_sequence_is_refused_with_its_remedy():
    users, steps = np.divmod(np.arange(8 * 600), 8)
    events = pd.DataFrame({"user": users, "item": (users + steps) % 100, "time": steps})
    is_held = np.random.default_rng(0).random(len(events)) < 0.2
    train, test = events[~is_held], events[is_held]
    with pytest.raises(ValueError, match=r"random split.*time=False"):
        mcfast.evaluate(mcfast.fit(train), test)
    assert mcfast.evaluate(mcfast.fit(train, time=False), test)["ndcg"] > 0.3
