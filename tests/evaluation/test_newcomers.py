"""Evaluation from histories that the model has not seen."""

import numpy as np
import pandas as pd
import pytest
from samples import shop_log, star_triples

import mcfast

PAIR = ["user", "item"]


def parts(frame, first_newcomer):
    is_new = frame["user"] >= first_newcomer
    return frame[~is_new], frame[is_new][::2], frame[is_new][1::2]


def clicks():
    return shop_log(300).query("event == 'cart'")[PAIR]


def test_lists_are_those_of_recommend_for():
    train, history, test = parts(clicks(), 250)
    model = mcfast.fit(train, "ItemKNN")
    n_hits = len(model.recommend_for(history).merge(test, on=PAIR))
    as_lists = history.groupby("user")["item"].agg(list)
    found = mcfast.evaluate(model, test, history=history)
    assert found["precision"] == pytest.approx(n_hits / 500) and n_hits > 50
    assert mcfast.evaluate(model, test, history=as_lists.to_dict()) == found
    # A list's numbers are not those of the model's users.
    numbered = test.assign(user=test["user"] - 250)
    assert mcfast.evaluate(model, numbered, history=as_lists.tolist()) == found


def test_errors_are_those_of_the_users_folded_in():
    stars = mcfast.Ratings(*star_triples(density=0.5)).to_frame()
    train, history, test = parts(stars, stars["user"].max() - 10)
    model = mcfast.fit(train, "als")
    both = model.recommend_for(history, items=test[PAIR], n=1000).merge(test, on=PAIR)
    errors = both["score"].clip(*model.scale_ or (None, None)) - both["value"]
    found = mcfast.evaluate(model, test, history=history)
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-4)


def test_a_history_that_holds_the_test_or_other_users_is_refused():
    train, history, test = parts(clicks(), 250)
    model = mcfast.fit(train, "popular")
    with pytest.raises(ValueError, match="are in the history"):
        mcfast.evaluate(model, test, history=pd.concat([history, test]))
    with pytest.raises(ValueError, match="none of the test data's users"):
        mcfast.evaluate(model, test, history=train)


def test_a_split_by_new_users_tells_models_apart():
    table = mcfast.compare(clicks(), ["popular", "ItemKNN"], by="new_users")
    assert table["model"][0] == "ItemKNN" and table["ndcg"][0] > 2 * table["ndcg"][1]
