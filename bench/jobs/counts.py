"""Models of counts.

Sweeps are timed on the large matrix, whose ratings stand in for counts. All three
libraries' implicit ALS minimises the same objective, with a confidence of 1 + the count
and a penalty of 50. That matrix's pattern holds little but popularity, so quality is
judged on MovieLens 1M as clicks: each library makes the fewest sweeps, of 1 to 12, with
which the recall of its top 10 comes within 0.002 of the peer's best. pLSA's quality is
the training log-likelihood.

Lists are judged by NDCG@10 among all unseen items, on a random fifth of the pairs.
`implicit` is tuned on an eighth of the training pairs: its confidence, alpha, penalty
and rank, one at a time. Last.fm is from Cantador, Brusilovsky and Kuflik (2011). The
invoices are from Chen, Sain and Guo (2012), without returns and lines that name no
customer.

For `Inductive`, every MovieLens 100K rating is a click, and the features are the films'
genres and years. Each fifth of the films is held out in turn; the AUC ranks those films
for each user. Known items are judged on the folds u1 to u5.
"""

from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

import mcfast
from bench import data, tasks
from bench.contestants import Ours, Peer, Released, instruction_sets
from bench.jobs import job
from bench.quality import dense, log_likelihood, ndcg, recall
from bench.rows import QUALITY, Row, at_least, faster
from bench.worker import Entries, Result, Split, timed

REG = 50.0  # weak enough that all factors stay in use
PAPERS_OBJECTIVE = {
    "reg": REG,
    "confidence": "linear",
    "alpha": 1.0,
    "balance": 0.0,
    "scale_reg": False,
}
PAPERS_ALS = {"model": "ImplicitALS", "tol": 0} | PAPERS_OBJECTIVE
SWEEP_TARGETS = {"rsparse": 2, "implicit": 5}


def _split_pairs(pairs: pd.DataFrame) -> Split:
    shuffled = np.random.default_rng(0).permutation(pairs.to_numpy())
    return data.split_at(len(pairs) * 4 // 5, *shuffled.T)


@data.cached
def published(folder: str) -> Split:
    train, test = (
        pd.read_csv(data.data_file(f"{folder}/{part}.csv*"))
        for part in ("train", "test")
    )
    users, items = pd.concat([train, test]).to_numpy().T
    return data.split_at(len(train), users, items, np.ones(len(users)))


@data.cached
def films(folder: str, kind: str) -> Split:
    path = data.data_file(f"{folder}/ratings.*")
    options = (
        {"usecols": [0, 1, 2]}
        if ".csv" in path.name
        else {"sep": ":", "header": None, "usecols": [0, 2, 4]}
    )
    rows = np.random.default_rng(0).permutation(
        pd.read_csv(path, **options).to_numpy(float)
    )
    if kind == "counts":
        rows[:, 2] = 1
    split = data.split_at(len(rows) * 4 // 5, *rows.T)
    return (
        split
        if kind == "counts"
        else split._replace(
            test=Entries(*(it[split.test.values >= 4] for it in split.test))
        )
    )


def _as_confidences(folder: Path) -> Split:
    """The peers take confidences where mcfast takes counts."""
    split = Split.load(folder)
    return split._replace(train=split.train._replace(values=1 + split.train.values))


@data.cached
def large_confidences() -> Split:
    return _as_confidences(data.large())


@data.cached
def film_confidences() -> Split:
    return _as_confidences(films("ml-1m", "counts"))


@data.cached
def lastfm() -> Split:
    return _split_pairs(
        pd.read_csv(data.data_file("lastfm-2k/user_artists.dat"), sep="\t")
    )


@data.cached
def retail() -> Split:
    lines = pd.read_csv(
        data.data_file("online-retail/invoices.csv*"),
        usecols=["CustomerID", "StockCode", "Quantity"],
    )
    lines["StockCode"] = pd.factorize(lines["StockCode"], sort=True)[0]
    bought = (
        lines[lines["Quantity"] > 0]
        .groupby(["CustomerID", "StockCode"], as_index=False)["Quantity"]
        .sum()
    )
    return _split_pairs(bought)


def fit_counts(
    split: Split, model: str, measure: str | None = None, **parameters: Any
) -> Result:
    tasks.warm_up(split, model, **parameters)
    matrix = split.matrix()
    fitted, seconds = timed(lambda: mcfast.fit(matrix, model, **parameters))
    if measure is None:
        return {"seconds": seconds}
    quality = {"recall": recall, "log_likelihood": log_likelihood, "ndcg": ndcg}[
        measure
    ]
    return {
        "seconds": seconds,
        measure: quality(split, fitted.user_factors_, fitted.item_factors_),
    }


def implicit_sweep(rank: int) -> Iterator[Row]:
    peers = {
        name: Peer(f"{name}.implicit_als", large_confidences(), rank=rank, reg=REG)
        for name in SWEEP_TARGETS
    }
    theirs = {name: peer.sweep(1, 7) for name, peer in peers.items()}
    for isa in instruction_sets():
        ours = Ours(fit_counts, data.large(), rank=rank, **PAPERS_ALS).sweep(
            1, 7, repeats=2
        )
        for name, times in SWEEP_TARGETS.items():
            yield (
                faster(f"`ImplicitALS` sweep, rank {rank}", ours, theirs[name], times)
                ._replace(peer_quality="")
                .on(isa)
            )


def first_to_reach(results: list[Result], wanted: float) -> Result:
    """The first result whose recall ties with `wanted` or beats it, or else
    the last.
    """
    return next(
        (it for it in results if QUALITY["recall"].no_worse(it["recall"], wanted)),
        results[-1],
    )


def untuned(name: str, split: Path) -> Iterator[Row]:
    peer = Peer("implicit.tuned", split).best_of()
    models = ("ImplicitALS", "PLSA", "Popular")
    ours, *others = Ours(fit_counts, split, measure="ndcg").results(
        [{"model": model} for model in models]
    )
    row = at_least(
        f"NDCG@10 of `ImplicitALS`, {name}", ours["ndcg"], peer.get("ndcg", 0)
    )
    yield (
        row._replace(peer=peer["name"], peer_figure=f"{peer['ndcg']:.4f}")
        if peer
        else row
    )
    for model, result in zip(models[1:], others, strict=True):
        yield Row(f"NDCG@10 of `{model}`, {name}", mcfast=f"{result['ndcg']:.4f}")


def film_features(path: str) -> pd.DataFrame:
    """Indexed by position, as the splits are."""
    table = pd.read_csv(path, sep="|", header=None, encoding="latin-1")
    return (
        table.iloc[:, 5:]
        .add_prefix("genre ")
        .assign(year=pd.to_numeric(table[2].str[-4:]))
    )


def new_items(split: Split, path: str, fifth: int) -> Result:
    everything = Entries(
        *map(np.concatenate, zip(split.train, split.test, strict=True))
    )
    new = np.random.default_rng(0).permutation(split.shape[1]) % 5 == fifth
    old = ~new[everything.items]
    clicks = mcfast.Ratings(everything.users[old], everything.items[old])
    model = mcfast.Inductive().fit(clicks, item_features=film_features(path))
    clicked = dense(everything, split.shape)[model.user_ids_][:, new]
    n_clicked, places = clicked.sum(axis=1), rankdata(model.to_dense()[:, new], axis=1)
    wins = (places * clicked).sum(axis=1) - n_clicked * (n_clicked + 1) / 2
    return {
        "auc": float(
            np.mean(
                wins[n_clicked > 0]
                / (n_clicked * (new.sum() - n_clicked))[n_clicked > 0]
            )
        )
    }


def known_items(split: Split, path: str) -> Result:
    train, test = (
        mcfast.Ratings(part.users, part.items) for part in (split.train, split.test)
    )
    features = film_features(path).loc[train.item_ids]
    return {
        "Inductive": mcfast.Inductive().fit(train, item_features=features).score(test),
        "ImplicitALS": mcfast.ImplicitALS().fit(train).score(test),
    }


@job
def implicit_64() -> Iterator[Row]:
    """An ImplicitALS sweep at rank 64, against rsparse and implicit."""
    yield from implicit_sweep(64)


@job
def implicit_128() -> Iterator[Row]:
    """An ImplicitALS sweep at rank 128, against rsparse and implicit."""
    yield from implicit_sweep(128)


@job
def implicit_recall() -> Iterator[Row]:
    """The time that ImplicitALS takes to reach the recall of rsparse and of implicit,
    on MovieLens 1M as clicks.
    """
    calls = [{"max_iter": n} for n in (1, 2, 3, 4, 6, 8, 12)]
    peers = [
        Peer(f"{it}.implicit_als", film_confidences(), rank=64, reg=REG).results(calls)
        for it in SWEEP_TARGETS
    ]
    for isa in instruction_sets():
        ours = Ours(
            fit_counts,
            films("ml-1m", "counts"),
            measure="recall",
            rank=64,
            **PAPERS_ALS,
        ).results(calls)
        for theirs in filter(None, peers):
            best = max(result["recall"] for result in theirs)
            pair = first_to_reach(ours, best), first_to_reach(theirs, best)
            yield faster(
                "`ImplicitALS` to the peer's best recall, rank 64", *pair, 2
            ).on(isa)


@job
def implicit_default() -> Iterator[Row]:
    """The default ImplicitALS against release 0.1.0's."""
    options = {"model": "ImplicitALS", "measure": "ndcg"}
    for isa in instruction_sets():
        ours, old = (
            who(fit_counts, films("ml-1m", "counts"), **options).best_of()
            for who in (Ours, Released)
        )
        yield faster("Default `ImplicitALS`, MovieLens 1M as clicks", ours, old, 3).on(
            isa
        )
    if old:
        row = at_least("Its NDCG@10 on MovieLens 1M", ours["ndcg"], 0.999 * old["ndcg"])
        yield row._replace(peer=old["name"], peer_figure=f"{old['ndcg']:.4f}")


@job
def plsa() -> Iterator[Row]:
    """A step of PLSA with 32 classes, against scikit-learn's KL NMF and enstop."""
    options = {"model": "PLSA", "measure": "log_likelihood", "rank": 32, "tol": 0}
    ours = Ours(fit_counts, data.large(), **options).sweep(1, 9, repeats=4)
    for name, times in (("sklearn.kl_nmf", 50), ("enstop.plsa", 20)):
        yield faster(
            "`PLSA` step, 32 classes (9 steps)",
            ours,
            Peer(name, data.large(), rank=32).sweep(1, 9),
            times,
        )


@job
def lists_lastfm() -> Iterator[Row]:
    """Untuned lists against a tuned implicit, on Last.fm's play counts."""
    yield from untuned("Last.fm", lastfm())


@job
def lists_retail() -> Iterator[Row]:
    """Untuned lists against a tuned implicit, on a shop's invoices."""
    yield from untuned("retail invoices", retail())


@job
def inductive() -> Iterator[Row]:
    """Inductive on films with no history, and on known ones."""
    path = data.data_file("ml-100k/u.item")
    fifths = Ours(new_items, data.movielens_100k(1), path=path).results(
        [{"fifth": fifth} for fifth in range(5)]
    )
    aucs = [result["auc"] for result in fifths]
    yield at_least(
        f"`Inductive`, mean AUC on new films (fifths: {min(aucs):.3f} to "
        f"{max(aucs):.3f})",
        mean(aucs),
        0.80,
    )
    folds = [
        Ours(known_items, data.movielens_100k(fold), path=path).best_of()
        for fold in range(1, 6)
    ]
    ours, plain = (
        mean(fold[name] for fold in folds) for name in ("Inductive", "ImplicitALS")
    )
    row = at_least("`Inductive`, NDCG@10 on known films", ours, plain)
    yield row._replace(peer="`ImplicitALS`", peer_figure=f"{plain:.4f}")
