"""The default's lists on validation data: shares of each benchmark's training data.

A case is a function from a seed to an NDCG or, for sessions, a mean reciprocal rank.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import mcfast
from bench import data
from bench.jobs import counts, events, logs, rules
from bench.lists import measures, validation_split
from bench.worker import Entries, Split

Case = Callable[[int], float]
Frames = tuple[pd.DataFrame, pd.DataFrame]


def of_matrix(folder: Callable[[], Path], kind: str = "counts") -> Case:
    def ndcg(seed: int) -> float:
        train, test, shape = validation_split(Split.load(folder()))
        if kind == "ratings":
            test = Entries(*(array[test.values >= 4] for array in test))
        split = Split(train, test, shape)
        lists = mcfast.fit(split.matrix(), kind=kind, random_state=seed).recommend()
        table = np.full((shape[0], 10), -1)
        table[lists["user"], lists["rank"] - 1] = lists["item"]
        return measures(split, table)["ndcg"]

    return ndcg


def of_events(frames: Callable[[], Frames], repeats: bool = False) -> Case:
    def ndcg(seed: int) -> float:
        train, test = frames()
        model = mcfast.fit(train, random_state=seed)
        return events.measured(model, train, test, repeats)["ndcg"]

    return ndcg


@cache
def taobao() -> Frames:
    log = pd.read_csv(data.data_file("taobao/events.csv*"))
    purchases = log.loc[log["event"] == "buy", events.PAIR]
    is_held = np.random.default_rng(0).random(len(purchases)) < 1 / 8
    return purchases[~is_held], purchases[is_held]


@cache
def beauty() -> Frames:
    train, _ = events.beauty()
    is_last = train["time"] == train.groupby("user")["time"].transform("max")
    return train[~is_last], train[is_last]


@cache
def october() -> Frames:
    train, _ = events.retail()
    is_late = train["time"] >= "2011-10-01"
    return train[~is_late], train[is_late]


@cache
def movietweetings() -> Frames:
    train, _ = events.movietweetings()
    is_late = train["time"] >= train["time"].quantile(0.9)
    return train[~is_late], train[is_late]


def sessions(seed: int) -> float:
    """On the latest third of Diginetica's training sessions."""
    latest = events.sessions()[0][-66_000:]
    train, held = latest[:-6000], latest[-6000:]
    steps = [(session, k) for session in held for k in range(1, len(session))]
    prefixes = [session[:k] for session, k in steps]
    targets = [session[k] for session, k in steps]
    return events.next_click(train, prefixes, targets, seed)["mrr"]


WITHOUT_TIMES: dict[str, Case] = {
    "Gowalla": of_matrix(partial(counts.published, "gowalla")),
    "Amazon-CDs": of_matrix(partial(counts.published, "amazon-cds")),
    "Last.fm": of_matrix(counts.lastfm),
    "retail": of_matrix(counts.retail),
    "Taobao": of_events(taobao),
    "MovieTweetings": of_matrix(partial(counts.films, "movietweetings-100k", "counts")),
    "MovieLens 1M": of_matrix(partial(counts.films, "ml-1m", "counts")),
    "latest-small's ratings": of_matrix(
        partial(counts.films, "ml-latest-small", "ratings"), "ratings"
    ),
    "newcomers": lambda seed: rules.newcomers(1, seed)["mcfast"],
}
OF_RATINGS: dict[str, Case] = {
    "MovieLens 100K": of_matrix(partial(data.movielens_100k, 1), "ratings"),
    "latest-small": WITHOUT_TIMES["latest-small's ratings"],
    "MovieLens 1M": of_matrix(partial(counts.films, "ml-1m", "ratings"), "ratings"),
}
WITH_TIMES: dict[str, Case] = {
    "Beauty": of_events(beauty),
    "Diginetica": sessions,
    "retail": of_events(october),
    "retail with repeats": of_events(october, repeats=True),
    "MovieTweetings": of_events(movietweetings),
    "Deskdrop": lambda seed: rules.news(-4, seed)["mcfast"],
}


def taobao_with_carts(seed: int) -> float:
    """One purchase is held out for three tenths of the users."""
    log = pd.read_csv(data.data_file("taobao/events.csv*"))
    purchases = log[log["event"] == "buy"].sample(frac=1, random_state=1)
    held = purchases.groupby("user").head(1).sample(frac=0.3, random_state=0)
    model = mcfast.fit(log.drop(held.index), target="buy", random_state=seed)
    return rules.ndcg(model.recommend(held["user"]), held)


WITH_TYPES: dict[str, Case] = {
    "Taobao": taobao_with_carts,
    "Deskdrop": lambda seed: logs.deskdrop_likes(
        partial(logs.with_types, seed=seed), np.linspace(0.3, 0.7, 12)
    ),
}
