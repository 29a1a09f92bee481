"""A shop: new products, and lists for each customer's own candidates.

The invoices are from Chen, Sain and Guo (2012). An event is one customer, product and
day, from the lines with a customer, a positive quantity and a code that starts with
five digits. All events of 400 products, drawn at random, are held out, and the model
knows those products only by their descriptions. NDCG@10 is among the 400, over the
customers with a history who bought any of them. The model's settings were chosen
without the first draw's products.

Candidates and exclusions are a million random pairs, for `ImplicitALS` at rank 64 on
the large matrix.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import mcfast
from bench import data
from bench.contestants import Ours
from bench.jobs import job
from bench.jobs.events import list_quality, purchases
from bench.rows import Row, at_least, duration
from bench.worker import Result, Split, best_time


@job
def new_products() -> Iterator[Row]:
    """Products with no sales, from their descriptions."""
    events, products = purchases()

    def ndcg(model: str | None, seed: int) -> float:
        new = np.random.default_rng(seed).permutation(products.index.to_numpy())[:400]
        train = events[~events["item"].isin(new)]
        bought = events.loc[
            events["item"].isin(new) & events["user"].isin(train["user"]),
            ["user", "item"],
        ]
        fitted = mcfast.fit(train, model, item_features=products)
        return list_quality(
            fitted.recommend(bought["user"].unique(), items=new),
            bought.drop_duplicates(),
        )["ndcg"]

    first, *others = (ndcg(None, seed) for seed in range(4))
    yield at_least("NDCG@10 of the default model among 400 new products", first, 0.31)
    yield at_least("The lowest of three more draws", min(others), 0.31)
    yield Row(
        "NDCG@10 of `Inductive`, first draw", mcfast=f"{ndcg('Inductive', 0):.4f}"
    )


def own_items(split: Split, keyword: str, form: str) -> Result:
    model, rng = (
        mcfast.ImplicitALS(rank=64, max_iter=2, tol=0).fit(split.matrix()),
        np.random.default_rng(0),
    )
    items = rng.integers(split.shape[1], size=(10_000, 100))
    pairs = pd.DataFrame(
        {"user": np.arange(len(items)).repeat(items.shape[1]), "item": items.ravel()}
    )
    given = {keyword: pairs if form == "frame" else dict(enumerate(items.tolist()))}
    return {
        "seconds": best_time(partial(model.recommend, range(len(items)), **given), 3)[1]
    }


@job
def candidates() -> Iterator[Row]:
    """Lists of 10 for 10,000 users, each with 100 candidates or exclusions."""
    cases = [
        {"keyword": keyword, "form": form}
        for keyword in ("items", "exclude")
        for form in ("frame", "dict")
    ]
    for case, result in zip(
        cases, Ours(own_items, data.large()).results(cases), strict=True
    ):
        yield Row(
            "Lists for 10,000 users, with `{keyword}=` as a {form}".format(**case),
            mcfast=duration(result),
        )
