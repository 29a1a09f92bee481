"""New users, updates, single lists, files and the command line.

Folding in and updates are measured on MovieLens 1M, whose test tenth stays out of every
fit. Its last 5% is taken in two ways: from the file, which is sorted by user, so that
they are new users; and from a random order, so that they touch nearly every user and
item. Both times include building `Ratings` from arrays. The default model, `Ensemble`,
predicts ratings by its `BayesianMF`, and so loses what that does.

Single lists are the top 10 of 100,000 items at rank 64, the median over 300 users. Both
sides score the same factors: fitted ones, and random ones, on which mcfast cannot skip
any item. implicit runs with one and with two BLAS threads, and the better counts; it
returns two arrays of positions where mcfast returns a frame of ids.

The CSV files hold the large matrix in random order. `read_ratings` checks the cells,
maps the ids, sorts the ratings and looks for repeats. `pandas.read_csv`, which only
parses, is there for scale.
"""

import copy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mcfast
from bench import data, tasks
from bench.contestants import Ours, Peer
from bench.jobs import job
from bench.rows import Row, at_most, duration, faster
from bench.worker import Entries, Result, Split, best_time, timed

MODELS = ("BayesianMF", "ALS")
FACTORS = data.CACHE / "catalogue-factors.npz"


def part(entries: Entries, rows: np.ndarray) -> Entries:
    return Entries(*(array[rows] for array in entries))


def fold_in_error(split: Split, model: str) -> Result:
    held_out = np.random.default_rng(0).choice(split.shape[0], 500, replace=False)
    theirs = np.isin(split.train.users, held_out)
    without = tasks.fit_arrays(part(split.train, ~theirs), model)
    test = pd.DataFrame(dict(zip(("user", "item", "value"), split.test, strict=True)))
    lists = without.recommend_for(
        mcfast.Ratings(*part(split.train, theirs)), split.shape[1], unknown="ignore"
    )
    test = test.merge(lists, on=["user", "item"])
    scored = split._replace(
        test=Entries(*(test[name].to_numpy() for name in ("user", "item", "value")))
    )
    included = tasks.fit_arrays(split.train, model).predict(test["user"], test["item"])
    return {
        "folded": scored.rmse(test["score"].to_numpy()),
        "included": scored.rmse(included),
    }


def update_and_refit(split: Split, model: str, by_user: bool) -> Result:
    n = len(split.train.values)
    order = np.argsort(split.train.users, kind="stable") if by_user else np.arange(n)
    first, last, whole = (
        part(split.train, rows) for rows in (*np.split(order, [n * 95 // 100]), order)
    )
    before = tasks.fit_arrays(first, model)
    runs = {
        "update": best_time(lambda: copy.copy(before).update(mcfast.Ratings(*last)), 5),
        "refit": best_time(lambda: tasks.fit_arrays(whole, model), 2),
    }
    return {
        name: {"seconds": seconds, "error": split.rmse(fitted.predict(*split.test[:2]))}
        for name, (fitted, seconds) in runs.items()
    }


@data.cached
def catalogue() -> Split:
    """Two million generated entries of 100,000 items."""
    from mcfast.data.synthetic import skewed_ratings

    users, items, values = skewed_ratings(
        n_users=30_000, n_items=100_000, n_ratings=2_000_000
    )
    return Split(
        Entries(users, items, values),
        Entries(users[:1], items[:1], values[:1]),
        (30_000, 100_000),
    )


def one_list(split: Split, model: str, random: bool) -> Result:
    matrix = split.matrix()
    fitted: Any = mcfast.fit(matrix, model, rank=64, max_iter=4, tol=0)
    if random:
        for factors in (
            fitted.fitted.scorer.users.factors,
            fitted.fitted.scorer.items.factors,
        ):
            factors[:] = 0.1 * np.random.default_rng(len(factors)).standard_normal(
                factors.shape
            )
        fitted.fitted.scorer.items.biases[:] = 0
    np.savez(FACTORS, users=fitted.user_factors_, items=fitted.item_factors_)
    histories = [
        dict(zip(row.indices.tolist(), row.data.tolist(), strict=True))
        for row in matrix[:300]
    ]
    return {
        "known": np.median(
            [timed(lambda user=user: fitted.recommend(user))[1] for user in range(300)]
        ),
        "new": np.median(
            [
                timed(lambda history=history: fitted.recommend_for(history))[1]
                for history in histories
            ]
        ),
    }


def read_csv(split: Split, with_times: bool) -> Result:
    users, items, values = map(
        np.concatenate, zip(split.train, split.test, strict=True)
    )
    frame = pd.DataFrame({"userId": users + 1, "movieId": items + 1, "rating": values})
    if with_times:
        frame["timestamp"] = np.random.default_rng(0).integers(
            8 * 10**8, 13 * 10**8, len(frame)
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ratings.csv")
        mcfast.write_table(frame, path)
        seconds = np.min(
            [
                [
                    timed(lambda r=r: r(path))[1]
                    for r in (mcfast.read_ratings, pd.read_csv)
                ]
                for _ in range(3)
            ],
            0,
        )
    return {
        "ours": {"seconds": seconds[0]},
        "pandas": {"seconds": seconds[1], "name": f"pandas {pd.__version__}"},
    }


@job
def fold_in() -> Iterator[Row]:
    """500 users folded in, against a fit that included them."""
    for model in MODELS:
        errors = Ours(fold_in_error, data.movielens_1m(), model=model).best_of()
        yield at_most(
            f"RMSE lost by folding in, `{model}`",
            errors["folded"] - errors["included"],
            0.01,
        )._replace(
            peer="a fit with them",
            peer_quality=f"RMSE {errors['included']:.4f}",
            mcfast_quality=f"RMSE {errors['folded']:.4f}",
        )


@job
def update() -> Iterator[Row]:
    """The last 5% of the ratings by `update`, against a refit."""
    for model in MODELS:
        for order, by_user in (("new users", True), ("scattered", False)):
            runs = Ours(
                update_and_refit, data.movielens_1m(), model=model, by_user=by_user
            ).best_of()
            yield faster(
                f"Update, {order}, `{model}`",
                runs["update"],
                runs["refit"] | {"name": "a refit"},
                times=10,
            )
            lost = runs["update"]["error"] - runs["refit"]["error"]
            yield at_most(f"RMSE lost by that update, {order}, `{model}`", lost, 0.005)


@job
def single_list() -> Iterator[Row]:
    """One known and one new user's list, against implicit."""
    for model, random in (
        ("ImplicitALS", False),
        ("ImplicitALS", True),
        ("BayesianMF", False),
    ):
        ours = Ours(one_list, catalogue(), model=model, random=random).best_of()
        peers = [
            Peer(
                "implicit.one_list", catalogue(), blas_threads=k, factors=FACTORS
            ).best_of()
            for k in (1, 2)
        ]
        for who in ("known", "new"):
            peer = (
                {"name": peers[0]["name"], "seconds": min(each[who] for each in peers)}
                if all(peers)
                else {}
            )
            what = f"A {who} user's list, `{model}`" + ", random factors" * random
            yield faster(what, {"seconds": ours[who]}, peer, times=1)


@job
def csv() -> Iterator[Row]:
    """Ten million rows from CSV to `Ratings`."""
    for what, with_times in (
        ("Ten million rows of CSV", False),
        ("Ten million rows of CSV, with times", True),
    ):
        runs = Ours(read_csv, data.large(), with_times=with_times).best_of()
        yield Row(
            what,
            runs["pandas"]["name"],
            duration(runs["pandas"]),
            duration(runs["ours"]),
        )


@job
def help_time() -> Iterator[Row]:
    """`mcfast --help`, in a new process."""
    command = [sys.executable, "-m", "mcfast", "--help"]
    _, seconds = best_time(
        lambda: subprocess.run(command, check=True, capture_output=True), 5
    )
    yield at_most("`mcfast --help`", seconds, 0.3, "{:.2f} s")
