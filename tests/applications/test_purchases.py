import pandas as pd
import pytest

from mcfast.applications import net_purchases

LINES = pd.DataFrame(
    [
        ("ann", "kept", 5, "2011-01-01"),
        ("ann", "kept", 1, "2011-01-01"),
        ("ann", "kept", -2, "2011-01-02"),
        ("ann", "kept", 5, "2011-01-11"),
        ("ann", "returned", 5, "2011-01-01"),
        ("ann", "returned", -5, "2011-01-05"),
        ("bob", "bought after a return", -9, "2011-01-01"),
        ("bob", "bought after a return", 1, "2011-01-11"),
        (None, "anonymous", 3, "2011-01-01"),
    ],
    columns=["Customer ID", "StockCode", "Quantity", "InvoiceDate"],
)


def counts(**options):
    return (
        net_purchases(LINES[::-1], **options)
        .to_frame()
        .set_index("item")["value"]
        .to_dict()
    )


def test_returns_undo_earlier_purchases_of_the_period_alone():
    assert counts() == {"kept": 2, "bought after a return": 1}
    assert counts(end="2011-01-05") == {"kept": 1, "returned": 1}
    assert counts(start=pd.Timestamp("2011-01-05")) == {
        "kept": 1,
        "bought after a return": 1,
    }
    assert counts(half_life=10)["kept"] == 1.5


def test_bad_input():
    with pytest.raises(ValueError, match="give time="):
        net_purchases(LINES.iloc[:, :3])
    with pytest.raises(ValueError, match="this period"):
        counts(start="2012-01-01")
