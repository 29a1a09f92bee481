"""Business to business: new products for wholesale customers, and new buyers and
partners for a product's supplier.

The models see the invoices up to 60 days before the last one, and are judged on the
pairs that first occur after.

python examples/business.py $MCFAST_DATA/online-retail/invoices.csv.gz
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import read_invoices, run
from matplotlib.figure import Figure
from sklearn.metrics import ndcg_score

import mcfast
from mcfast.applications import net_purchases

TEST_DAYS = 60


def new_pairs(train: mcfast.Ratings, later: mcfast.Ratings) -> mcfast.Ratings:
    """The later purchases that join a known customer and a known product for the first
    time.
    """
    before, after = (
        pd.MultiIndex.from_arrays([part.users, part.items]) for part in (train, later)
    )
    pairs = after[
        ~after.isin(before)
        & after.isin(train.user_ids, level=0)
        & after.isin(train.item_ids, level=1)
    ]
    return mcfast.Ratings(pairs.get_level_values(0), pairs.get_level_values(1))


def cells(pairs: mcfast.Ratings, like: mcfast.Ratings) -> np.ndarray:
    """The pairs as a matrix of products x customers."""
    return pairs.reindexed(like.user_index, like.item_index).to_sparse().T.toarray() > 0


def main(path: Path, figure: Figure) -> pd.DataFrame:
    lines = read_invoices(path)
    cut = lines["InvoiceDate"].max().normalize() - pd.Timedelta(days=TEST_DAYS)
    train = net_purchases(lines, end=cut)
    test = new_pairs(train, net_purchases(lines, start=cut))
    models = {"popularity": mcfast.Popular().fit(train), "mcfast": mcfast.fit(train)}
    for_customers = {
        name: mcfast.evaluate(model, test, n=10)["ndcg"]
        for name, model in models.items()
    }

    # A product's next buyer must like it, and must be one who takes on many products.
    # The two constants suit the scores of ImplicitALS, and were chosen on the 60 days
    # before the test period.
    bought, truth = cells(train, train), cells(test, train)
    breadth, liking = (
        bought.sum(axis=0),
        np.maximum(mcfast.ImplicitALS().fit(train).to_dense().T, 0),
    )
    buyers = {"popularity": breadth, "mcfast": (liking + 0.3) * np.sqrt(breadth)}
    buyers = {name: np.where(bought, -1, scores) for name, scores in buyers.items()}
    sold = truth.any(axis=1)
    for_products = {
        name: ndcg_score(truth[sold], it[sold], k=10, ignore_ties=True)
        for name, it in buyers.items()
    }

    names, place = (
        lines.groupby("StockCode")["Description"].first(),
        bought.sum(axis=1).argmax(),
    )
    partners = models["mcfast"].similar_items(train.item_ids[place], n=3)["item"]
    print(f"For the supplier of {names[train.item_ids[place]]}")
    print(
        "  likely new buyers:",
        ", ".join(train.user_ids[np.argsort(-buyers["mcfast"][place])[:5]]),
    )
    print("  partners, who sell to the same buyers:", "; ".join(names[partners]))

    table = pd.DataFrame(
        {"products for a customer": for_customers, "buyers for a product": for_products}
    )
    table.T.plot.bar(
        ax=figure.subplots(),
        rot=0,
        ylabel="NDCG@10",
        title=f"First purchases from {cut:%d %B %Y} on",
    )
    return table.rename_axis("NDCG@10")


if __name__ == "__main__":
    run(main, __doc__, "business.png")
