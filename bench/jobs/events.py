"""Events in time.

`mcfast.fit` with no arguments. Its settings were chosen on the periods before those
that are tested here. Lists are of ten among all items, only users with a history are
scored, and an item that the model has not met is a miss.

Amazon Beauty (McAuley et al., 2015, as prepared for S3-Rec) tests each user's last
item. The retail events (Chen, Sain and Guo, 2012) are one for each customer, product
and day, from lines with a customer, a positive quantity and a code that starts with
five digits; November 2011 is tested. MovieTweetings (Dooms, De Pessemier and Martens,
2013) is read as clicks, and its last tenth is tested. The cost of times is the best of
two fits with them over the best of two without.

Diginetica (CIKM Cup 2016) has the split of SR-GNN, and repeats count. The best results
that we found published are RESTC's there, and WPGRec's on Beauty: a recall of 0.1197
and an NDCG of 0.0742. Both are from notes on those papers.
"""

import gzip
import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

import mcfast
from bench import data
from bench.contestants import Ours
from bench.jobs import job
from bench.rows import Row, at_least, at_most
from bench.worker import Result, best_time

PAIR = ["user", "item"]


def beauty() -> tuple[pd.DataFrame, pd.DataFrame]:
    events = pd.read_csv(data.data_file("amazon-beauty/events.csv*"))
    is_last = events["time"] == events.groupby("user")["time"].transform("max")
    return events[~is_last], events[is_last]


def invoice_lines() -> pd.DataFrame:
    """The retail purchases, with each product's description."""
    file = data.data_file("online-retail/invoices.csv*")
    lines = pd.read_csv(
        file, dtype={"InvoiceNo": str, "StockCode": str}, parse_dates=["InvoiceDate"]
    )
    lines = lines[
        lines["CustomerID"].notna()
        & (lines["Quantity"] > 0)
        & lines["StockCode"].str.match(r"\d{5}")
    ]
    names = {"CustomerID": "user", "StockCode": "item", "InvoiceDate": "time"}
    return lines.rename(columns=names).astype({"user": int})


def purchases() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The retail events, and each product's description."""
    lines = invoice_lines()
    events = lines[PAIR].assign(time=lines["time"].dt.floor("D"))
    return events.drop_duplicates(), lines.groupby("item")[["Description"]].first()


def retail() -> tuple[pd.DataFrame, pd.DataFrame]:
    events, _ = purchases()
    return events[events["time"] < "2011-11-01"], events[
        events["time"].between("2011-11-01", "2011-11-30")
    ]


def movietweetings() -> tuple[pd.DataFrame, pd.DataFrame]:
    events = (
        mcfast.read_ratings(data.data_file("movietweetings-100k/ratings.dat*"))
        .to_frame()
        .drop(columns="value")
    )
    is_late = events["time"] >= events["time"].quantile(0.9)
    return events[~is_late], events[is_late]


def sessions() -> tuple[list[list[int]], list[list[int]], list[int]]:
    """Diginetica's training sessions, its test prefixes, and their next clicks."""
    with gzip.open(data.data_file("diginetica/sessions.json.gz")) as file:
        parts = json.load(file)
    return parts["train"], parts["test_prefix"], parts["test_next"]


def next_click(
    train: list[list[int]], prefixes: list[list[int]], targets: list[int], seed: int = 0
) -> Result:
    """The hit rate and the mean reciprocal rank, in lists of 20."""
    items = pd.Series(train).explode().astype(int)
    steps = items.groupby(level=0).cumcount()
    events = pd.DataFrame({"user": items.index, "item": items, "time": steps})
    model = mcfast.fit(events, random_state=seed)
    lists = model.recommend_for(prefixes, n=20, exclude_seen=False, unknown="ignore")
    ranks = lists["rank"][lists["item"] == np.take(targets, lists["user"])]
    return {
        "hit rate": len(ranks) / len(targets),
        "mrr": (1 / ranks).sum() / len(targets),
    }


def unseen(pairs: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
    known = pd.MultiIndex.from_frame(seen[PAIR])
    return pairs[~pd.MultiIndex.from_frame(pairs[PAIR]).isin(known)]


def measured(
    model: mcfast.Model, train: pd.DataFrame, test: pd.DataFrame, repeats: bool = False
) -> dict[str, float]:
    wanted = test.loc[test["user"].isin(train["user"]), PAIR].drop_duplicates()
    if not repeats:
        wanted = unseen(wanted, train)
    return list_quality(
        model.recommend(np.unique(wanted["user"]), exclude_seen=not repeats), wanted
    )


def list_quality(lists: pd.DataFrame, wanted: pd.DataFrame) -> dict[str, float]:
    """Recall and NDCG of lists of ten, over the users of the distinct
    `wanted` pairs.
    """
    hits, sizes = lists.merge(wanted, on=PAIR), wanted.groupby("user").size()
    found = (
        hits.assign(gain=1 / np.log2(1 + hits["rank"]))
        .groupby("user")["gain"]
        .agg(["size", "sum"])
    )
    found, ideal = (
        found.reindex(sizes.index, fill_value=0),
        np.cumsum(1 / np.log2(np.arange(2, 12))),
    )
    return {
        "recall": (found["size"] / sizes).mean(),
        "ndcg": (found["sum"] / ideal[sizes.clip(upper=10) - 1]).mean(),
    }


def with_and_without(_: None, name: str) -> Result:
    train, test = {
        "beauty": beauty,
        "retail": retail,
        "movietweetings": movietweetings,
    }[name]()
    mcfast.fit(train[:2000])
    (timed, seconds), (plain, plain_seconds) = (
        best_time(lambda it=it: mcfast.fit(it), 2) for it in (train, train[PAIR])
    )
    noise = train.assign(time=1.5e9 + 3e7 * np.random.default_rng(0).random(len(train)))
    with_noise, without = (
        measured(it, train, test)["ndcg"] for it in (mcfast.fit(noise), plain)
    )
    return {
        "new": measured(timed, train, test),
        "repeats": measured(timed, train, test, repeats=True)
        if name == "retail"
        else None,
        "plain": measured(plain, train, test),
        "times": [seconds, plain_seconds],
        "cost_of_noise": 1 - with_noise / without,
    }


def rows_for(name: str, what: str, **targets: float) -> Iterator[Row]:
    result = Ours(with_and_without, None, name=name).best_of()
    for measure, label in (("recall", "Recall@10"), ("ndcg", "NDCG@10")):
        if measure in targets:
            row = at_least(f"{label}, {what}", result["new"][measure], targets[measure])
            yield row._replace(
                peer="Without times", peer_figure=f"{result['plain'][measure]:.4f}"
            )
    if "repeats" in targets:
        yield at_least(
            "NDCG@10 with repeats", result["repeats"]["ndcg"], targets["repeats"]
        )
    seconds, plain = result["times"]
    row = at_most("A fit with times over one without", seconds / plain, 1.5, "{:.2f}x")
    yield row._replace(peer="Without times", peer_figure=f"{plain:.2f} s")
    yield at_most(
        "NDCG lost to times that are noise", result["cost_of_noise"], 0.01, "{:.1%}"
    )


@job
def time_next_item() -> Iterator[Row]:
    """The next item on Amazon Beauty."""
    yield from rows_for("beauty", "Amazon Beauty", recall=0.120, ndcg=0.075)


@job
def time_sessions() -> Iterator[Row]:
    """The next click in Diginetica's sessions."""
    result = next_click(*sessions())
    for label, measure, target, record in (
        ("Hit rate@20", "hit rate", 0.560, "0.559"),
        ("MRR@20", "mrr", 0.197, "0.197"),
    ):
        row = at_least(label, result[measure], target)
        yield row._replace(peer="RESTC, as published", peer_figure=record)


@job
def time_retail() -> Iterator[Row]:
    """A shop's next month."""
    yield from rows_for(
        "retail", "retail, products new to the customer", ndcg=0.145, repeats=0.340
    )


@job
def time_movietweetings() -> Iterator[Row]:
    """The last tenth of MovieTweetings."""
    yield from rows_for("movietweetings", "MovieTweetings", ndcg=0.135)
