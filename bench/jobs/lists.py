"""The default lists, and the sparse item-item models.

Lists are judged among all unseen items, and every choice of mcfast's was made on
validation shares. Gowalla (Cho, Myers and Leskovec, 2011) and Amazon-CDs (He and
McAuley, 2016) have their published splits. The other data sets are tested on a random
fifth of their pairs; those of ratings count 4 stars or more as relevant.

irspack's models are tuned on an eighth of the training pairs, where each setting moves
by a factor for as long as that helps. They give the most popular items to a user with
no history. `EASE` is mcfast's, which chooses its own penalty. Times of the default are
set against those of release 0.1.0's default: `ImplicitALS` on counts, `BayesianMF` on
ratings. The time of one list is the median over 200 users, in the quickest of three
rounds.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import pandas as pd

import mcfast
from bench import data, tasks
from bench.contestants import Ours, Peer, Released, instruction_sets
from bench.jobs import counts, job
from bench.jobs.counts import films, published
from bench.lists import measures
from bench.rows import Row, at_least, at_most, faster, slower
from bench.worker import Result, Split, best_time, timed

# What `python -m bench.jobs.lists` finds for irspack on validation pairs: iALS's reg,
# alpha0 and n_components, and SLIM's alpha and l1_ratio. It takes a quarter of an hour,
# so the jobs start from its results.
TUNED = {
    "Last.fm": (counts.lastfm, (0.01414, 0.05, 128), (0.015, 0.01)),
    "retail": (counts.retail, (0.007071, 0.2, 512), (0.001875, 0.001)),
    "MovieLens 1M as clicks": (
        partial(films, "ml-1m", "counts"),
        (0.007071, 0.4, 128),
        (0.05, 0.01),
    ),
    "MovieTweetings as clicks": (
        partial(films, "movietweetings-100k", "counts"),
        (0.04, 0.1, 8),
        (0.03, 0.001),
    ),
}


def irspack(task: str, name: str, model: str) -> Peer:
    split, ials, slim = TUNED[name]
    names, values = (
        (("reg", "alpha0", "n_components"), ials)
        if model == "iALS"
        else (("alpha", "l1_ratio"), slim)
    )
    return Peer(
        f"irspack_lists.{task}",
        split(),
        model=model,
        **dict(zip(names, values, strict=True)),
    )


def _fit(split: Split, model: str | None, kind: str) -> tuple[mcfast.Model, float]:
    tasks.warm_up(split, model)
    matrix = split.matrix()
    return timed(lambda: mcfast.fit(matrix, model, kind=kind))


def _measured(split: Split, lists: pd.DataFrame, n: int) -> Result:
    table = np.full((split.shape[0], n), -1)
    table[lists["user"], lists["rank"] - 1] = lists["item"]
    return measures(split, table)


def quality(
    split: Split, model: str = "Ensemble", kind: str = "counts", n: int = 10
) -> Result:
    fitted, seconds = _fit(split, model, kind)
    return {"name": f"`{model}`", "seconds": seconds} | _measured(
        split, fitted.recommend(n=n), n
    )


def on_a_cluster(split: Split) -> Result:
    import dask.dataframe as dd

    frame = dd.from_pandas(
        pd.DataFrame(dict(zip(("user", "item", "rating"), split.train, strict=True))), 2
    )
    model = mcfast.distributed.fit(frame)
    lists = mcfast.distributed.recommend(model, frame).compute()
    newcomers = np.setdiff1d(split.test.users, model.user_ids_)
    return _measured(
        split, pd.concat([lists, model.recommend(newcomers, exclude_seen=False)]), 10
    )


def _typical_time(call: Callable[[Any], Any], arguments: Sequence[Any]) -> float:
    return min(
        median(timed(partial(call, each))[1] for each in arguments) for _ in range(3)
    )


def times(split: Split, kind: str, serve: bool = False) -> Result:
    """Of the default model."""
    fitted, seconds = _fit(split, None, kind)
    if seconds < 3:  # so short a time is too noisy alone
        seconds = min(seconds, *(_fit(split, None, kind)[1] for _ in range(2)))
    found = {"fit": seconds, "peak": tasks.peak_bytes()}
    if serve:
        rows = split.matrix()[:200]
        histories = [
            dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))
            for row in rows
        ]
        found["all lists"] = best_time(fitted.recommend, 2)[1]
        found["one list"] = _typical_time(
            fitted.recommend, [[user] for user in range(200)]
        )
        found["a new user's list"] = _typical_time(fitted.recommend_for, histories)
    return found


def nearest(split: Split, cosines: str) -> Result:
    clicks = mcfast.Ratings.from_matrix(split.matrix(), kind="counts")
    model, seconds = best_time(
        lambda: mcfast.ItemKNN(200, user_damping=0, target_damping=0.5).fit(clicks), 2
    )
    np.save(cosines, model.item_weights_.sum(axis=0, dtype=np.float64))
    return {"seconds": seconds}


def beside_records(name: str, folder: str, recall: float, ndcg: float) -> Iterator[Row]:
    ours = Ours(quality, published(folder), n=20).best_of()
    yield at_least(f"Recall@20, {name}", ours["recall"], recall)
    yield at_least(f"NDCG@20, {name}", ours["ndcg"], ndcg)


def beside_release(
    name: str, split: Path, kind: str, limits: dict[str, float]
) -> Iterator[Row]:
    for isa in instruction_sets():
        ours, old = (
            who(times, split, kind=kind, serve=len(limits) > 1).best_of()
            for who in (Ours, Released)
        )
        for what, limit in limits.items() if old else ():
            reference = {"name": old["name"], "seconds": old[what]}
            yield slower(
                f"{what.capitalize()}, {name}",
                {"seconds": ours[what]},
                reference,
                limit,
            ).on(isa)


@job
def records() -> Iterator[Row]:
    """The default on the published splits of Gowalla and Amazon-CDs."""
    yield from beside_records("Gowalla", "gowalla", 0.196, 0.162)
    yield from beside_records("Amazon-CDs", "amazon-cds", 0.195, 0.130)


@job
def tuned_peers() -> Iterator[Row]:
    """The default against tuned iALS, SLIM and EASE, on four sets of clicks."""
    gains = []
    for name, (split, *_) in TUNED.items():
        ours, ease = Ours(quality, split()).results([{}, {"model": "EASE"}])
        peers = [
            it
            for it in (
                *(irspack("fit", name, model).best_of() for model in ("iALS", "SLIM")),
                ease,
            )
            if it
        ]
        for peer in peers:
            yield at_least(f"NDCG@10, {name}", ours["ndcg"], peer["ndcg"])._replace(
                peer=peer["name"],
                peer_figure=f"{peer['ndcg']:.4f}",
                ratio=f"{ours['ndcg'] / peer['ndcg']:.3f}x",
            )
        gains.append(ours["ndcg"] / max(peer["ndcg"] for peer in peers) - 1)
    yield at_least(
        "The mean gain over each data set's best peer", mean(gains), 0.02, "{:.1%}"
    )


@job
def from_ratings() -> Iterator[Row]:
    """The default's lists from ratings, in one process and on Dask."""
    for name, folder, target in (
        ("latest-small", "ml-latest-small", 0.315),
        ("MovieLens 1M", "ml-1m", 0.405),
    ):
        split = films(folder, "ratings")
        ours, *others = Ours(quality, split, kind="ratings").results(
            [{}, {"model": "Popular"}, {"model": "BayesianMF"}]
        )
        yield at_least(f"NDCG@10, {name}", ours["ndcg"], target)
        yield at_least(
            "The same on Dask",
            Ours(on_a_cluster, split).best_of()["ndcg"],
            0.95 * target,
        )
        yield from (
            Row(f"The same for {other['name']}", mcfast=f"{other['ndcg']:.4f}")
            for other in others
        )


@job
def times_gowalla() -> Iterator[Row]:
    """The time of the default's fit and lists on Gowalla, and of its fit to MovieLens
    1M.
    """
    limits = {"fit": 2, "all lists": 8, "one list": 3, "a new user's list": 3}
    yield from beside_release("Gowalla", published("gowalla"), "counts", limits)
    yield from beside_release(
        "MovieLens 1M", data.movielens_1m(), "ratings", {"fit": 3}
    )


@job
def times_large() -> Iterator[Row]:
    """The time of the default's fit to the large matrix."""
    for kind in ("counts", "ratings"):
        yield from beside_release(
            f"the large matrix as {kind}", data.large(), kind, {"fit": 2}
        )


@job
def times_huge() -> Iterator[Row]:
    """The default on 99 million clicks."""
    ours = Ours(times, data.huge(), kind="counts").best_of()
    yield Row("Fit, 99 million clicks", mcfast=f"{ours['fit']:.0f} s")
    yield at_most("The process's peak memory", ours["peak"] / 1e9, 24, "{:.1f} GB")


@job
def item_knn() -> Iterator[Row]:
    """Each item's 200 nearest by cosine, against similaripy."""
    our_file, their_file = (
        data.CACHE / f"cosines-{who}.npy" for who in ("mcfast", "similaripy")
    )
    for name, split in (
        ("Gowalla", published("gowalla")),
        ("the large matrix", data.large()),
    ):
        peer = Peer("similaripy.nearest", split, n=200, cosines=their_file).best_of()
        for isa in instruction_sets():
            ours = Ours(nearest, split, cosines=our_file).best_of()
            yield faster(
                f"`ItemKNN`: each item's 200 nearest, {name}", ours, peer, 2
            ).on(isa)
        if peer:
            difference = np.abs(np.load(our_file) - np.load(their_file)).max() / 200
            yield at_most(
                "The largest difference in an item's mean cosine",
                difference,
                1e-4,
                "{:.0e}",
            )


@job
def slim() -> Iterator[Row]:
    """SLIM with its defaults, against irspack's with its tuned settings."""
    for name in ("retail", "MovieLens 1M as clicks"):
        peer = irspack("fit", name, "SLIM").best_of()
        for isa in instruction_sets():
            ours = Ours(quality, TUNED[name][0](), model="SLIM").best_of(2)
            yield faster(f"`SLIM`, {name}", {"seconds": ours["seconds"]}, peer, 5).on(
                isa
            )
        if peer:
            yield at_least("Its NDCG@10", ours["ndcg"], peer["ndcg"])._replace(
                peer_figure=f"{peer['ndcg']:.4f}"
            )


if __name__ == "__main__":
    for data_set in TUNED:
        print(
            data_set,
            *(irspack("tune", data_set, model).best_of() for model in ("iALS", "SLIM")),
        )
