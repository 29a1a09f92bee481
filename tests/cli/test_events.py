"""A log with event types, from the shell."""

import io
from pathlib import Path

import pandas as pd
import pytest
from samples import shop_log

import mcfast


@pytest.fixture
def shop(run):
    log = shop_log(120, timed=True).sort_values("time")
    log[:-200].to_csv("log.csv", index=False)
    log[-400:].to_csv("today.csv", index=False)
    status, _, messages = run("fit log.csv -o m --target buy")
    assert status == 0 and "view, cart, buy. Lists predict buy" in messages
    return lambda line: run(line)[1]


def table(output):
    return pd.read_csv(io.StringIO(output))


def test_sessions_audiences_and_evaluation_are_those_of_python(shop):
    model = mcfast.load("m")
    Path("now.csv").write_text("Item;Action\n13;cart\n19;buy\n")
    expected = model.recommend_for({13: "cart", 19: "buy"}, user=7)
    pd.testing.assert_frame_equal(
        table(shop("recommend m -u 7 --history now.csv")), expected
    )
    found = table(shop("audience m -i 12 -i 13 -n 5"))
    pd.testing.assert_frame_equal(found, model.recommend_users([12, 13], 5))

    newcomers = shop_log(20, seed=1).eval("user = user + 600")
    is_test = (newcomers["event"] == "buy") & (newcomers.index % 2 == 0)
    newcomers[is_test].to_csv("test.csv", index=False)
    newcomers[~is_test].to_csv("past.csv", index=False)
    assert table(shop("evaluate m test.csv --history past.csv"))["ndcg"][0] > 0.4
    assert (
        len(table(shop("compare log.csv --target buy --by new_users -m popular"))) == 1
    )


def test_an_overlapping_update_and_an_erasure(shop):
    shop("update m today.csv -o m --duplicates skip")
    assert len(mcfast.load("m").fitted.ratings.events) == len(shop_log(120))
    Path("leavers.csv").write_text("customer\n3\n4\n")
    shop("remove m -u 7 --users leavers.csv -i 12 --events today.csv -o m")
    model = mcfast.load("m")
    assert len(model.user_ids_) == 117 and 12 not in model.item_ids_
    assert model.fitted.ratings.times.max() < pd.read_csv("today.csv")["time"].min()


def test_an_erasure_does_not_guess_its_column(shop, run):
    Path("requests.csv").write_text("ticket,household\n3,1\n4,2\n")
    status, _, messages = run("remove m --users requests.csv -o m")
    assert status == 1 and "cannot tell the users" in messages
