"""From the lines of invoices to counts of what each customer bought and kept."""

from typing import Any

import numpy as np
import pandas as pd

from mcfast._checks import check_number
from mcfast.data.cells import as_numbers, as_pandas, is_frame
from mcfast.data.columns import find_columns
from mcfast.data.ids import IdIndex
from mcfast.data.inference.dates import as_times
from mcfast.data.ratings import Ratings
from mcfast.errors import RowError

_DAY = 86400


def net_purchases(
    lines: Any,
    start: Any = None,
    end: Any = None,
    *,
    half_life: float | None = None,
    **columns: Any,
) -> Ratings:
    """Count how many times each customer ordered each product, from the lines of
    invoices.

    A negative quantity is a return, and a product of which everything went back is left
    out. Returns after `end` play no part, so a split by time leaks nothing. Lines with
    no customer or product are left out too.

    Parameters
    ----------
    lines : DataFrame
        A customer, a product, a quantity and a date in each row. Times that are numbers
        are taken as seconds.
    start, end : date, str, number or None, default=None
        The period: from `start` to just before `end`. None leaves that side open.
    half_life : float or None, default=None
        The age in days, counted back from the last order, at which an order counts
        half. With None each counts 1.
    **columns : dict
        ``user=``, ``item=``, ``value=`` and ``time=`` name the columns, where their
        names are not the usual ones.

    Returns
    -------
    Ratings
        The counts, with customers as users and products as items. Lines of one moment
        are one order.

    Examples
    --------
    >>> import pandas as pd
    >>> from mcfast.applications import net_purchases
    >>> lines = pd.DataFrame(
    ...     {
    ...         "customer": "ann",
    ...         "product": ["tea", "jam", "tea", "jam"],
    ...         "quantity": [6, 2, 3, -2],
    ...     }
    ... )
    >>> lines["date"] = pd.date_range("2024-03-01", periods=4)
    >>> orders = net_purchases(lines)
    >>> orders.items.tolist(), orders.values.tolist()
    (['tea'], [2.0])
    """
    check_number("half_life", half_life, strict=True, also=[None])
    if not is_frame(lines):
        raise TypeError(
            "the invoices must be a data frame with one line a row, not "
            f"{type(lines).__name__}"
        )
    frame = as_pandas(lines)
    names = find_columns(list(frame.columns), **columns)
    if lacking := [
        role for role in ("user", "item", "value", "time") if role not in names
    ]:
        raise ValueError(
            f"cannot tell the {lacking[0]} column among {list(frame.columns)[:30]}: "
            f"give {lacking[0]}="
        )
    (customers, users), (products, items) = (
        IdIndex.encode(frame[names[role]]) for role in ("user", "item")
    )
    quantities, times = (
        as_numbers(frame[names["value"]], "quantity"),
        as_times(frame[names["time"]]),
    )
    used = (users >= 0) & (items >= 0)
    if (wrong := used & ~np.isfinite(quantities + times)).any():
        raise RowError(wrong.argmax(), "the quantity or the date is empty or infinite")
    if start is not None:
        used &= times >= as_times([start])[0]
    if end is not None:
        used &= times < as_times([end])[0]

    table = pd.DataFrame(
        {
            "pair": users.astype(np.int64) * len(products) + items,
            "time": times,
            "units": quantities,
        }
    )
    # Lines of one moment are one order.
    table = table[used].groupby(["pair", "time"], as_index=False).sum()
    balances = table.groupby("pair")["units"].cumsum().groupby(table["pair"])
    # A return can undo only what came before it.
    kept = balances.transform("last") > np.minimum(balances.transform("min"), 0)
    orders = table[kept & (table["units"] > 0)]
    if orders.empty:
        raise ValueError("no customer bought and kept anything in this period")
    ages = (orders["time"].max() - orders["time"].to_numpy()) / _DAY
    counts = (
        np.ones(len(ages))
        if half_life is None
        else 0.5 ** np.minimum(ages / half_life, 30)
    )
    users, items = np.divmod(orders["pair"].to_numpy(), len(products))
    return Ratings(
        customers.labels[users], products.labels[items], counts, kind="counts"
    )
