"""Models of counts.

Sweeps are timed on the large matrix, whose ratings stand in for counts. All three libraries' implicit ALS minimises the
same objective, with a confidence of 1 + the count and a penalty of 50, so its value after the same number of sweeps is
their quality. The recall of the top 10 is shown and not judged: this matrix's pattern holds little but popularity, so
recall falls as a solver converges. pLSA's quality is the training log-likelihood.

Lists are judged by NDCG@10 among all unseen items, on a random fifth of the pairs. `implicit` is tuned on an eighth of
the training pairs: its confidence, alpha, penalty and rank, one at a time. Last.fm is from Cantador, Brusilovsky and
Kuflik (2011). The invoices are from Chen, Sain and Guo (2012), without returns and lines that name no customer.

For `Inductive`, every MovieLens 100K rating is a click, and the features are the films' genres and years. Each fifth of
the films is held out in turn; the AUC ranks those films for each user. Known items are judged on the folds u1 to u5.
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
from bench.contestants import Ours, Peer
from bench.jobs import job
from bench.quality import dense, dots, log_likelihood, ndcg, recall
from bench.rows import Row, at_least, faster
from bench.worker import Entries, Result, Split, timed

REG = 50.0  # weak enough that all factors stay in use
PAPERS_OBJECTIVE = {"reg": REG, "confidence": "linear", "alpha": 1.0, "balance": 0.0, "scale_reg": False}


def _split_pairs(pairs: pd.DataFrame) -> Split:
    shuffled = np.random.default_rng(0).permutation(pairs.to_numpy())
    return data.split_at(len(pairs) * 4 // 5, *shuffled.T)


@data.cached
def large_confidences() -> Split:
    """The peers take confidences where mcfast takes counts."""
    large = Split.load(data.large())
    return large._replace(train=large.train._replace(values=1 + large.train.values))


@data.cached
def lastfm() -> Split:
    return _split_pairs(pd.read_csv(data.data_file("lastfm-2k/user_artists.dat"), sep="\t"))


@data.cached
def retail() -> Split:
    lines = pd.read_csv(data.data_file("online-retail/invoices.csv*"), usecols=["CustomerID", "StockCode", "Quantity"])
    lines["StockCode"] = pd.factorize(lines["StockCode"], sort=True)[0]
    bought = lines[lines["Quantity"] > 0].groupby(["CustomerID", "StockCode"], as_index=False)["Quantity"].sum()
    return _split_pairs(bought)


def fit_counts(split: Split, model: str, measure: str, factors: str | None = None, **parameters: Any) -> Result:
    tasks.warm_up(split, model, **parameters)
    matrix = split.matrix()
    fitted, seconds = timed(lambda: mcfast.fit(matrix, model, **parameters))
    if factors:
        np.vstack([fitted.user_factors_, fitted.item_factors_]).tofile(factors)
    quality = {"recall": recall, "log_likelihood": log_likelihood, "ndcg": ndcg}[measure]
    return {"seconds": seconds, measure: quality(split, fitted.user_factors_, fitted.item_factors_)}


def judged_by_objective(result: Result, factors: Path) -> Result:
    """The result with the objective of the factors in that file as its quality, and its recall set aside."""
    if not result:
        return result
    split = Split.load(large_confidences())
    users, items = np.split(np.fromfile(factors, np.float32).reshape(sum(split.shape), -1), [split.shape[0]])
    scores, grams = dots(split.train, users, items), [side.T.astype(np.float64) @ side for side in (users, items)]
    on_counts = np.sum(split.train.values * (1 - scores) ** 2 - scores**2, dtype=np.float64)
    objective = on_counts + np.sum(grams[0] * grams[1]) + REG * np.trace(sum(grams))
    judged = result | {"objective": objective}
    judged["top_10"] = f"{judged.pop('recall'):.4f}"
    return judged


def implicit_sweep(rank: int, sweeps: int) -> Iterator[Row]:
    files = {name: data.CACHE / f"implicit-factors-{name}-{rank}" for name in ("mcfast", "rsparse", "implicit")}
    options = {"model": "ImplicitALS", "measure": "recall", "rank": rank, "tol": 0} | PAPERS_OBJECTIVE
    ours = Ours(fit_counts, data.large(), factors=files["mcfast"], **options).sweep(1, sweeps, repeats=3)
    ours = judged_by_objective(ours, files["mcfast"])
    for name, times in (("rsparse", 2), ("implicit", 5)):
        peer = Peer(f"{name}.implicit_als", large_confidences(), rank=rank, reg=REG, factors=files[name])
        theirs = judged_by_objective(peer.sweep(1, sweeps), files[name])
        row = faster(f"`ImplicitALS` sweep, rank {rank} ({sweeps} sweeps)", ours, theirs, times)
        yield row._replace(
            mcfast_quality=f"{row.mcfast_quality} (recall {ours['top_10']})",
            peer_quality=f"{row.peer_quality} (recall {theirs['top_10']})" if theirs else "",
        )


def untuned(name: str, split: Path) -> Iterator[Row]:
    peer = Peer("implicit.tuned", split).best_of()
    models = ("ImplicitALS", "PLSA", "Popular")
    ours, *others = Ours(fit_counts, split, measure="ndcg").results([{"model": model} for model in models])
    row = at_least(f"NDCG@10 of `ImplicitALS`, {name}", ours["ndcg"], peer.get("ndcg", 0))
    yield row._replace(peer=peer["name"], peer_figure=f"{peer['ndcg']:.4f}") if peer else row
    for model, result in zip(models[1:], others, strict=True):
        yield Row(f"NDCG@10 of `{model}`, {name}", mcfast=f"{result['ndcg']:.4f}")


def film_features(path: str) -> pd.DataFrame:
    """Indexed by position, as the splits are."""
    films = pd.read_csv(path, sep="|", header=None, encoding="latin-1")
    return films.iloc[:, 5:].add_prefix("genre ").assign(year=pd.to_numeric(films[2].str[-4:]))


def new_items(split: Split, films: str, fifth: int) -> Result:
    everything = Entries(*map(np.concatenate, zip(split.train, split.test, strict=True)))
    new = np.random.default_rng(0).permutation(split.shape[1]) % 5 == fifth
    old = ~new[everything.items]
    clicks = mcfast.Ratings(everything.users[old], everything.items[old])
    model = mcfast.Inductive().fit(clicks, item_features=film_features(films))
    clicked = dense(everything, split.shape)[model.user_ids_][:, new]
    n_clicked, places = clicked.sum(axis=1), rankdata(model.to_dense()[:, new], axis=1)
    wins = (places * clicked).sum(axis=1) - n_clicked * (n_clicked + 1) / 2
    return {"auc": float(np.mean(wins[n_clicked > 0] / (n_clicked * (new.sum() - n_clicked))[n_clicked > 0]))}


def known_items(split: Split, films: str) -> Result:
    train, test = (mcfast.Ratings(part.users, part.items) for part in (split.train, split.test))
    features = film_features(films).loc[train.item_ids]
    return {
        "Inductive": mcfast.Inductive().fit(train, item_features=features).score(test),
        "ImplicitALS": mcfast.ImplicitALS().fit(train).score(test),
    }


@job
def implicit_64() -> Iterator[Row]:
    """An ImplicitALS sweep at rank 64, against rsparse and implicit."""
    yield from implicit_sweep(64, sweeps=8)


@job
def implicit_128() -> Iterator[Row]:
    """An ImplicitALS sweep at rank 128, against rsparse and implicit."""
    yield from implicit_sweep(128, sweeps=6)


@job
def plsa() -> Iterator[Row]:
    """A step of PLSA with 32 classes, against scikit-learn's KL NMF and enstop."""
    options = {"model": "PLSA", "measure": "log_likelihood", "rank": 32, "tol": 0}
    ours = Ours(fit_counts, data.large(), **options).sweep(1, 9, repeats=4)
    for name, times in (("sklearn.kl_nmf", 50), ("enstop.plsa", 20)):
        yield faster("`PLSA` step, 32 classes (9 steps)", ours, Peer(name, data.large(), rank=32).sweep(1, 9), times)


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
    films = data.data_file("ml-100k/u.item")
    fifths = Ours(new_items, data.movielens_100k(1), films=films).results([{"fifth": fifth} for fifth in range(5)])
    aucs = [result["auc"] for result in fifths]
    yield at_least(f"`Inductive`, mean AUC on new films (fifths: {min(aucs):.3f} to {max(aucs):.3f})", mean(aucs), 0.80)
    folds = [Ours(known_items, data.movielens_100k(fold), films=films).best_of() for fold in range(1, 6)]
    ours, plain = (mean(fold[name] for fold in folds) for name in ("Inductive", "ImplicitALS"))
    row = at_least("`Inductive`, NDCG@10 on known films", ours, plain)
    yield row._replace(peer="`ImplicitALS`", peer_figure=f"{plain:.4f}")
