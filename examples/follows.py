"""What to follow, for items and users with no history: `Inductive` with embeddings as
their features.

Any text or image vectors will do. Here products stand for blogs, embedded by their
descriptions, and a customer's profile is the embedding of their first order, which is
then left out of the data. A tenth of each side is new.

python examples/follows.py $MCFAST_DATA/online-retail/invoices.csv.gz
"""

from pathlib import Path

import numpy as np
import pandas as pd
from common import read_invoices, run
from matplotlib.figure import Figure
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

import mcfast
from mcfast.applications import net_purchases

LENGTHS = range(1, 21)


def embed(texts: pd.Series) -> pd.DataFrame:
    words = TfidfVectorizer(min_df=2).fit_transform(texts.fillna(""))
    vectors = TruncatedSVD(min(128, words.shape[1] - 1), random_state=0).fit_transform(
        words
    )
    return pd.DataFrame(normalize(vectors), texts.index)


def recalls(lists: pd.DataFrame, truth: pd.DataFrame) -> pd.Series:
    """For each length of list, the mean share of a user's true items that it holds."""
    ranks = truth.merge(lists, "left", ["user", "item"])
    return pd.Series(
        {n: (ranks["rank"] <= n).groupby(ranks["user"]).mean().mean() for n in LENGTHS}
    )


def main(path: Path, figure: Figure) -> pd.DataFrame:
    lines = read_invoices(path).dropna(subset="CustomerID")
    items = embed(lines.groupby("StockCode")["Description"].first())
    is_first = lines["InvoiceDate"] == lines.groupby("CustomerID")[
        "InvoiceDate"
    ].transform("min")
    pairs = net_purchases(lines[~is_first]).to_frame()
    new_users, new_items = (
        pairs[side].drop_duplicates().sample(frac=0.1, random_state=0)
        for side in ("user", "item")
    )
    first = lines[is_first]
    users = items.loc[first["StockCode"]].groupby(first["CustomerID"].to_numpy()).mean()

    of_new_user, of_new_item = (
        pairs["user"].isin(new_users),
        pairs["item"].isin(new_items),
    )
    train = mcfast.Ratings.from_frame(pairs[~of_new_user & ~of_new_item], kind="counts")
    model = mcfast.Inductive().fit(
        train,
        user_features=users.loc[train.user_ids],
        item_features=items.loc[train.item_ids],
    )

    truth = pairs[of_new_item & pairs["user"].isin(train.user_ids)]
    lists = model.recommend(
        truth["user"].unique(),
        LENGTHS[-1],
        item_features=items.loc[new_items],
        items=new_items,
    )
    curves = {
        "new items": {
            "random": np.minimum(pd.Series(LENGTHS, LENGTHS) / len(new_items), 1)
        }
    }
    curves["new items"]["Inductive"] = recalls(lists, truth)

    truth = pairs[of_new_user & pairs["item"].isin(train.item_ids)]
    curves["new users"] = {
        "random": np.minimum(pd.Series(LENGTHS, LENGTHS) / train.n_items, 1),
        "Inductive": recalls(
            model.recommend(new_users, LENGTHS[-1], user_features=users.loc[new_users]),
            truth,
        ),
        "popularity": recalls(
            mcfast.Popular().fit(train).recommend(new_users, LENGTHS[-1]), truth
        ),
    }
    for axes, (case, curve) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        pd.DataFrame(curve).plot(
            ax=axes,
            xlabel="length of the list",
            ylabel="recall",
            title=case,
            xticks=[1, 5, 10, 15, 20],
        )
    return pd.DataFrame(
        {case: pd.DataFrame(curve).loc[10] for case, curve in curves.items()}
    ).rename_axis("recall@10")


if __name__ == "__main__":
    run(main, __doc__, "follows.png")
