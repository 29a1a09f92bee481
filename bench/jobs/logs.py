"""Event logs: types, audiences and erasure.

Lists are of ten among all items. Taobao (Alibaba, as prepared by Chen et al., 2020) has
carts and purchases with no times, and tests one purchase of each user. Deskdrop
(Moreira, 2017) is cut at ten dates in its last quarter, and the likes of the next week
are to be found among the articles known at the cut. Choices were made on a share of
Taobao's training purchases, and on earlier dates of Deskdrop.

Audiences are for 100 random products of [the retail data](events.md) that at least 30
known customers bought for the first time after October 2011. Precision is the share of
an audience of 100 that did. Erasure removes a random 5% of its customers and products.
"""

import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

import mcfast
from bench import data
from bench.jobs import job
from bench.jobs.events import PAIR, invoice_lines, list_quality, measured, unseen
from bench.jobs.rules import DAY, ndcg, ranked
from bench.rows import Row, at_least, at_most
from bench.worker import best_time

# From training events and the users to test, to their lists.
Lister = Callable[[pd.DataFrame, np.ndarray], pd.DataFrame]


def deskdrop_likes(lister: Lister, shares: Iterable[float]) -> float:
    """The NDCG over the cuts at these shares of the log."""
    log = pd.read_csv(data.data_file("deskdrop/events.csv*"))
    log = log.set_axis(["time", "event", "item", "user"], axis=1)
    results = []
    for share in shares:
        cut = log["time"].quantile(share)
        train = log[log["time"] < cut]
        test = log[log["time"].between(cut, cut + 7 * DAY) & (log["event"] == "LIKE")]
        test = test[test["user"].isin(train["user"]) & test["item"].isin(train["item"])]
        test = unseen(test, train[train["event"] == "LIKE"])
        users = test["user"].unique()
        results.append((len(users), ndcg(lister(train, users), test)))
    n_users, scores = np.transpose(results)
    return float(np.average(scores, weights=n_users))


def with_types(train: pd.DataFrame, users: np.ndarray, seed: int = 0) -> pd.DataFrame:
    return mcfast.fit(train, target="like", random_state=seed).recommend(users)


def without_types(train: pd.DataFrame, users: np.ndarray) -> pd.DataFrame:
    return mcfast.fit(train, event=False).recommend(users)


def hiding_only_likes(train: pd.DataFrame, users: np.ndarray) -> pd.DataFrame:
    liked = train.loc[train["event"] == "LIKE", PAIR]
    model = mcfast.fit(train, event=False)
    return model.recommend(users, exclude=liked, exclude_seen=False)


def beside(row: Row, peer: str, ours: float, theirs: float) -> Row:
    return row._replace(
        peer=peer, peer_figure=f"{theirs:.4f}", ratio=f"{ours / theirs:.2f}x"
    )


@job
def event_types() -> Iterator[Row]:
    """Predicting one type of event from all of them."""
    log = pd.read_csv(data.data_file("taobao/events.csv*"))
    test = pd.read_csv(data.data_file("taobao/test.csv*"))
    model, seconds = best_time(lambda: mcfast.fit(log, target="buy"), 2)
    ours = list_quality(model.recommend(), test)["ndcg"]
    carts = unseen(log[log["event"] == "cart"], log[log["event"] == "buy"])
    row = at_least("NDCG@10, Taobao's purchases", ours, 0.135)
    yield beside(row, "The user's own cart", ours, ndcg(ranked(carts), test))
    _, plain_seconds = best_time(lambda: mcfast.fit(log, event=False), 2)
    yield Row("Its fit", "Without types", f"{plain_seconds:.2f} s", f"{seconds:.2f} s")

    shares = np.linspace(0.75, 0.97, 10)
    what = "NDCG@10, Deskdrop's likes"
    ours = deskdrop_likes(with_types, shares)
    plain = deskdrop_likes(without_types, shares)
    yield beside(at_least(what, ours, 1.05 * plain), "Without types", ours, plain)
    peer = "Without types, but hiding only what was liked"
    theirs = deskdrop_likes(hiding_only_likes, shares)
    yield beside(Row(what, mcfast=f"{ours:.4f}"), peer, ours, theirs)


def retail_lines() -> tuple[pd.DataFrame, pd.DataFrame]:
    lines = invoice_lines()[[*PAIR, "Quantity", "time"]]
    is_past = lines["time"] < "2011-11-01"
    return lines[is_past], lines[~is_past]


@job
def audiences() -> Iterator[Row]:
    """The customers for each of 100 products."""
    past, future = retail_lines()
    future = future[future["user"].isin(past["user"])]
    firsts = unseen(future[future["item"].isin(past["item"])], past)[PAIR]
    firsts = firsts.drop_duplicates()
    n_buyers = firsts["item"].value_counts().sort_index()
    items = n_buyers[n_buyers >= 30].sample(100, random_state=0).index
    model = mcfast.fit(past)
    _, of_lists = best_time(model.recommend, 2)
    # The first call also learns how active the users are.
    started = time.perf_counter()
    found = model.recommend_users(items, n=100)
    seconds = time.perf_counter() - started

    busiest = past.loc[past["time"] > "2011-08-01", "user"].value_counts().index
    rule = pd.MultiIndex.from_product([busiest, items], names=PAIR).to_frame(False)
    rule = unseen(rule, past).groupby("item").head(100)
    ours, theirs = (len(it.merge(firsts)) / len(it) for it in (found, rule))
    row = at_least("Precision@100", ours, 0.05)
    yield beside(row, "The most active customers", ours, theirs)
    row = at_most("Their time over that of all lists", seconds / of_lists, 2, "{:.2f}x")
    yield row._replace(peer="Everybody's lists", peer_figure=f"{of_lists:.2f} s")


@job
def erasure() -> Iterator[Row]:
    """`remove`, against a fit without the same data."""
    past, future = retail_lines()
    users, items = (
        past[side].drop_duplicates().sample(frac=0.05, random_state=0) for side in PAIR
    )
    left = past[~past["user"].isin(users) & ~past["item"].isin(items)]
    model = mcfast.fit(past)
    _, seconds = best_time(lambda: model.remove(users=users, items=items), 1)
    fresh, of_fit = best_time(lambda: mcfast.fit(left), 1)
    ours, theirs = (measured(it, left, future)["ndcg"] for it in (model, fresh))
    yield beside(at_least("NDCG@10", ours, 0.99 * theirs), "That fit", ours, theirs)
    yield Row("Time", "That fit", f"{of_fit:.2f} s", f"{seconds:.2f} s")
