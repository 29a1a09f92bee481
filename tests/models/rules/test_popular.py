"""The rules of `Popular`, against pandas."""

import numpy as np
import pytest
from samples import shop_log

import mcfast


def test_recent_best_sellers_count_the_targets_users_by_age():
    log = shop_log(100, timed=True)
    model = mcfast.fit(log, "popular", target="buy", half_life=200)
    bought = log[log["event"] == "buy"]
    votes = (2 ** (bought["time"] / 200)).groupby(bought["item"]).sum()
    assert np.corrcoef(model.predict(-1, votes.index), votes)[0, 1] > 0.99
    with pytest.raises(ValueError, match="needs times"):
        mcfast.fit(shop_log(10), "popular", half_life=200)


def test_the_users_own_items_lead_by_their_counts():
    clicks = mcfast.Ratings([1, 1, 1, 1, 2, 2, 3, 3, 4], list("aabcdcdcd"))
    model = mcfast.Popular(personal=True).fit(clicks)
    lists = model.recommend(1, exclude_seen=False)
    assert lists["item"].tolist() == list("acbd")
    np.testing.assert_allclose(lists["score"], model.predict(1, lists["item"]))
    np.testing.assert_allclose(model.to_dense()[0], model.predict(1, list("abcd")))
    assert model.recommend_for(["b"], exclude=["c"])["item"].tolist() == list("da")
