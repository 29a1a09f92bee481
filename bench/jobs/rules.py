"""The default lists against simple rules.

Each rule is a line or two of pandas, and is hard to beat where it applies. Lists are of
ten among all items, and are judged by NDCG.

Buying again is tested on the first fortnight of November 2011 in [the retail
data](events.md), by a model that gets the earlier lines without their times. The
newcomers are 1,000 users of MovieLens 1M whom the model has not met. Each shows one
film that they gave four stars or more, and the other such films are to be found.
Deskdrop (Moreira, 2017) logs the reading of articles. It is cut at each of ten dates in
its second half, and the readers' new articles of the next two days are to be found.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import mcfast
from bench import data
from bench.jobs import job
from bench.jobs.events import PAIR, invoice_lines, list_quality, unseen
from bench.rows import Row, at_least

DAY = 86_400
LEAST_RATIO = 1.02


def ranked(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each user's first ten pairs, as lists."""
    ranks = pairs.groupby("user").cumcount() + 1
    return pairs[PAIR].assign(rank=ranks)[ranks <= 10]


def ndcg(lists: pd.DataFrame, wanted: pd.DataFrame) -> float:
    return list_quality(lists, wanted[PAIR].drop_duplicates())["ndcg"]


def buying_again(start: str = "2011-11-01", seed: int = 0) -> dict[str, float]:
    lines = invoice_lines()
    train = lines.loc[lines["time"] < start, PAIR]
    end = pd.Timestamp(start) + pd.Timedelta(days=14)
    test = lines[lines["time"].between(start, end) & lines["user"].isin(train["user"])]
    model = mcfast.fit(train, random_state=seed)
    lists = model.recommend(test["user"].unique(), exclude_seen=False)
    return {
        "mcfast": ndcg(lists, test),
        "The user's most bought": ndcg(
            ranked(train.value_counts().reset_index()), test
        ),
    }


def newcomers(sample: int = 0, seed: int = 0) -> dict[str, float]:
    ratings = mcfast.read_ratings(data.data_file("ml-1m/ratings.dat*")).to_frame()
    users = np.random.default_rng(sample).permutation(ratings["user"].unique())
    is_new = ratings["user"].isin(users[:1000])
    liked = ratings[is_new & (ratings["value"] >= 4)].sample(
        frac=1, random_state=sample
    )
    first = liked.groupby("user").head(1)
    rest = liked.drop(first.index)
    model = mcfast.fit(ratings[~is_new], random_state=seed)
    neighbours = mcfast.fit(
        ratings.loc[~is_new & (ratings["value"] >= 4), PAIR], "ItemKNN"
    )
    for_nobody = model.recommend_for({}, n=11)[["item"]]
    popular = unseen(first[["user"]].merge(for_nobody, how="cross"), first)
    return {
        "mcfast": ndcg(model.recommend_for(first, unknown="ignore"), rest),
        "The list for no history": ndcg(ranked(popular), rest),
        "`ItemKNN`": ndcg(
            neighbours.recommend_for(first[PAIR], unknown="ignore"), rest
        ),
    }


def news(offset_days: int = 0, seed: int = 0) -> dict[str, float]:
    log = pd.read_csv(data.data_file("deskdrop/events.csv*"))
    log = log.set_axis(["time", "event", "item", "user"], axis=1).drop(columns="event")
    results = []
    for share in np.linspace(0.5, 0.95, 10):
        cut = log["time"].quantile(share) + offset_days * DAY
        train = log[log["time"] < cut]
        test = log[log["time"].between(cut, cut + 2 * DAY)]
        # No list can hold an article that comes later.
        test = test[test["user"].isin(train["user"]) & test["item"].isin(train["item"])]
        test = unseen(test, train)
        readers = test[["user"]].drop_duplicates()
        lists = mcfast.fit(train, random_state=seed).recommend(readers["user"])
        last_day = train[train["time"] >= cut - DAY].drop_duplicates(PAIR)
        most_read = last_day["item"].value_counts().index.to_frame(index=False)
        rule = ranked(unseen(readers.merge(most_read, how="cross"), train))
        results.append((len(readers), ndcg(lists, test), ndcg(rule, test)))
    n_readers, *scores = np.transpose(results)
    means = np.average(scores, axis=1, weights=n_readers)
    return dict(zip(["mcfast", "The last day's most read"], means, strict=True))


@job
def simple_rules() -> Iterator[Row]:
    """Buying again, newcomers and news."""
    for what, case in {
        "Retail, buying again, with no times": buying_again,
        "MovieLens 1M, a newcomer with one liked film": newcomers,
        "Deskdrop, the next two days": news,
    }.items():
        scores = case()
        ours = scores.pop("mcfast")
        for rule, score in scores.items():
            row = at_least(what, ours, LEAST_RATIO * score)
            yield row._replace(
                peer=rule, peer_figure=f"{score:.4f}", ratio=f"{ours / score:.3f}x"
            )
