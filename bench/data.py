"""The data sets of the benchmarks, each prepared once and cached as a folder that
`Split.load` reads.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from bench.environments import ROOT, Unavailable
from bench.worker import Entries, Split

CACHE = Path(os.environ.get("MCFAST_BENCH_CACHE", ROOT / "bench" / ".cache")).resolve()


def cached(build: Callable[..., Split]) -> Callable[..., Path]:
    """Turn a function that builds a `Split` into one that returns its folder, named by
    the function and arguments.
    """

    @functools.wraps(build)
    def folder(*arguments: object) -> Path:
        path = CACHE / "-".join([build.__name__, *map(str, arguments)])
        if not path.exists():
            split = build(*arguments)
            CACHE.mkdir(parents=True, exist_ok=True)
            unfinished = Path(tempfile.mkdtemp(dir=CACHE))
            split.save(unfinished)
            unfinished.rename(path)
        return path

    return folder


def data_file(pattern: str) -> Path:
    """The file under MCFAST_DATA that matches a glob pattern."""
    if "MCFAST_DATA" not in os.environ:
        raise Unavailable(f"set MCFAST_DATA to a folder that holds {pattern}")
    found = sorted(Path(os.environ["MCFAST_DATA"]).glob(pattern))
    if not found:
        raise Unavailable(f"{os.environ['MCFAST_DATA']} holds no {pattern}")
    return found[0]


def split_at(
    n_train: int, users: np.ndarray, items: np.ndarray, values: np.ndarray
) -> Split:
    """The first `n_train` entries and the rest, with ids replaced by their positions in
    sorted order.
    """
    (user_ids, users), (item_ids, items) = (
        np.unique(ids, return_inverse=True) for ids in (users, items)
    )
    train, test = (
        Entries(users[part], items[part], values[part])
        for part in (slice(n_train), slice(n_train, None))
    )
    return Split(train, test, (len(user_ids), len(item_ids)))


def _random_split(pattern: str) -> Split:
    # The separator is "::", so that every other field is empty.
    rows = pd.read_csv(
        data_file(pattern), sep=":", header=None, usecols=[0, 2, 4]
    ).to_numpy()
    return split_at(len(rows) * 9 // 10, *np.random.default_rng(0).permutation(rows).T)


def _generated(n_users: int, n_ratings: int) -> Split:
    from mcfast.data.synthetic import skewed_ratings

    users, items, values = skewed_ratings(n_users, n_ratings=n_ratings)
    return split_at(len(values) * 9 // 10, users, items, values)


@cached
def large() -> Split:
    """Ten million generated ratings of MovieLens 10M's shape, split 90/10."""
    return _generated(69_878, 10_000_000)


@cached
def medium() -> Split:
    """The same with an eleventh of the users."""
    return _generated(69_878 // 11, 10_000_000 // 11)


@cached
def huge() -> Split:
    """The large matrix with eleven times the users, so that 99 million ratings are for
    training.
    """
    return _generated(11 * 69_878, 110_000_000)


@cached
def movielens_100k(fold: int) -> Split:
    """One of the published folds u1 to u5."""
    train, test = (
        np.loadtxt(data_file(f"ml-100k/u{fold}.{part}"), usecols=(0, 1, 2))
        for part in ("base", "test")
    )
    return split_at(len(train), *np.vstack([train, test]).T)


@cached
def movielens_1m() -> Split:
    """Split 90/10 at random."""
    return _random_split("ml-1m/ratings.dat*")


@cached
def movietweetings() -> Split:
    """The 100K snapshot, split 90/10 at random."""
    return _random_split("movietweetings-100k/ratings.dat*")
