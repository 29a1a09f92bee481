"""A shop's day from the shell: features, files to share, and updates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcfast

GOODS = ["cake tin", "garden parasol", "desk lamp", "wool scarf"]


@pytest.fixture
def shop(run):
    """Each customer buys one kind of goods. Products 160 to 199 are new, and one code
    is text.
    """
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=5000)
    items = np.append("POST", (users % 4 + 4 * rng.integers(40, size=5000))[1:])
    lines = pd.DataFrame({"CustomerID": users, "StockCode": items, "Quantity": 2})
    lines["InvoiceDate"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.arange(5000) * 20, "min"
    )
    lines[:4900].to_csv("invoices.csv", index=False)
    lines[4900:].to_csv("today.csv", index=False)
    names = [f"{GOODS[k % 4]} model {k}" for k in range(200)]
    products = pd.DataFrame(
        {
            "Description": names,
            "StockCode": range(200),
            "size": ["38", "XL", "S"] * 66 + ["M"] * 2,
        }
    )
    products.to_csv("products.csv", index=False)
    Path("new.csv").write_text(
        "StockCode,Description,size\n900,Large garden parasol,38\n"
    )
    return run


def test_features_describe_new_items(shop):
    status, _, messages = shop("fit invoices.csv -o m --item-features products.csv")
    assert status == 0 and "describe 160 of those items, and 40 new ones" in messages
    _, output, messages = shop(
        "predict m -u 0 -u 1 -u 2 -i 900 --item-features new.csv"
    )
    assert (
        np.argmax([float(line.split(",")[2]) for line in output.split()[1:]]) == 1
        and not messages
    )


def test_lists_and_updates_take_new_items(shop):
    shop("fit invoices.csv -o m --item-features products.csv")
    similar = shop("similar m -i 900 -n 5 --item-features new.csv")[1]
    assert {int(line.split(",")[1]) % 4 for line in similar.split()[1:]} == {1}
    assert (
        "1,900," in shop("recommend m -u 1 --among new.csv --item-features new.csv")[1]
    )
    assert (
        "Added the features of 1 items"
        in shop("update m -o m --item-features new.csv")[2]
    )
    assert shop("update m today.csv -o m --item-features products.csv")[0] == 0
    assert "1,900," in shop("recommend m -u 1 --among new.csv")[1]
    assert shop("update m -o m")[0] == 2


def test_a_comparison_splits_at_a_date(shop):
    train, test = mcfast.read_ratings("invoices.csv").split(by="time", at="2024-03-01")
    expected = mcfast.evaluate(mcfast.Popular().fit(train), test)["ndcg"]
    for at in ("2024-03-01", "1709251200", "20240301 --by time"):
        shop(f"compare invoices.csv -m popular --at {at} -o result.csv")
        assert pd.read_csv("result.csv").ndcg.item() == pytest.approx(expected)
    assert (
        "--at goes with --by time"
        in shop("compare invoices.csv --at 2024-03-01 --by last")[2]
    )


def test_a_table_of_features_has_each_id_once(shop):
    _, _, messages = shop("fit invoices.csv -o m --item-features invoices.csv")
    assert "invoices.csv: line" in messages and "is repeated" in messages
    assert (
        "Popular takes no --item-features"
        in shop("fit invoices.csv -o m -m popular --item-features new.csv")[2]
    )
    shop("fit invoices.csv -o m -m popular")
    assert (
        "fitted without --item-features"
        in shop("predict m -u 0 -i 900 --item-features new.csv")[2]
    )


def test_a_model_to_share_has_no_users(shop):
    assert "nothing about any user" in shop("fit invoices.csv -o m --no-users")[2]
    assert len(mcfast.load("m").user_ids_) == 0
    assert shop("similar m -i 4 -n 3")[0] == 0


def test_a_day_is_added_once(shop):
    shop("fit invoices.csv -o m")
    assert shop("update m today.csv -o m")[0] == 0
    saved = Path("m").read_bytes()
    status, _, messages = shop("update m today.csv -o m")
    assert (
        status == 1
        and "already has 100 of the 100" in messages
        and Path("m").read_bytes() == saved
    )
