"""Small generated data sets that several test modules share."""

import numpy as np
import pandas as pd
import scipy.sparse

from mcfast import Ratings


def low_rank(shape=(60, 40), rank=3, density=0.5, noise=0.0, seed=0):
    """Return (the whole matrix, the same with noise and NaN in the gaps)."""
    rng = np.random.default_rng(seed)
    whole = (
        rng.standard_normal((shape[0], rank))
        @ rng.standard_normal((rank, shape[1]))
        / np.sqrt(rank)
    )
    return whole, np.where(
        rng.random(shape) < density, whole + noise * rng.standard_normal(shape), np.nan
    )


def star_triples(shape=(120, 60), density=0.4, seed=0):
    """(users, items, stars from 1 to 5) with biases and two factors, in
    random order.
    """
    rng = np.random.default_rng(seed)
    _, observed = low_rank(shape, 2, density, noise=0.3, seed=seed)
    observed += (
        3
        + 0.4 * rng.standard_normal((shape[0], 1))
        + 0.4 * rng.standard_normal(shape[1])
    )
    users, items = rng.permutation(np.argwhere(~np.isnan(observed))).T
    return users, items, np.clip(np.rint(observed[users, items]), 1, 5)


def count_triples(shape=(120, 60), seed=0):
    """(users, items, counts): each user keeps mostly to one of four groups of items."""
    rng = np.random.default_rng(seed)
    same_group = np.arange(shape[0])[:, None] % 4 == np.arange(shape[1]) % 4
    users, items = rng.permutation(
        np.argwhere(rng.random(shape) < np.where(same_group, 0.7, 0.02))
    ).T
    return users, items, rng.geometric(0.3, len(users)).astype(float)


def stars(**options):
    return Ratings(*star_triples(**options))


def plays(**options):
    return Ratings(*count_triples(**options), kind="counts")


def star_frame(**options):
    return pd.DataFrame(
        dict(zip(("user", "item", "rating"), star_triples(**options), strict=True))
    )


def play_frame():
    return pd.DataFrame(
        dict(zip(("user", "item", "plays"), count_triples(), strict=True))
    )


def very_sparse_stars(shape, n_draws, skew):
    """A sparse matrix of biases and noise alone, with a few ratings in most rows and
    columns, and none in many.
    """
    rng = np.random.default_rng(0)
    users, items = np.unique(
        (rng.random((n_draws, 2)) ** skew * shape).astype(int), axis=0
    ).T
    values = (
        7
        + rng.normal(size=shape[0])[users]
        + rng.normal(size=shape[1])[items]
        + rng.normal(size=len(users))
    )
    return scipy.sparse.coo_array((values, (users, items)), shape=shape)


def tastes():
    """Each user rates one of four genres, and a few acclaimed films; half of a genre's
    fans dislike half of it.
    """
    rng = np.random.default_rng(0)
    users = rng.integers(600, size=14_000)
    acclaimed, of_genre = (
        400 + rng.integers(20, size=len(users)),
        users % 4 + 4 * rng.integers(100, size=len(users)),
    )
    items = np.where(rng.random(len(users)) < 0.05, acclaimed, of_genre)
    frame = pd.DataFrame({"user": users, "item": items}).drop_duplicates()
    stars = np.where(is_disliked(frame), 1, 4) + rng.integers(2, size=len(frame))
    return frame.assign(rating=np.where(frame.item >= 400, 5, stars))


def is_disliked(pairs):
    """Which of these pairs get one or two stars in `tastes`."""
    return (pairs.item < 400) & (pairs.user // 4 % 2 == 1) & (pairs.item // 4 % 2 == 1)


def shop_log(n_users=600, timed=False, seed=0):
    """Views of any items, and carts and purchases of the user's own kind of item.

    User u likes the items i with i % 6 == u % 6, and buys two thirds of their cart.
    """
    rng = np.random.default_rng(seed)
    users = np.arange(n_users).repeat(9)
    kinds = rng.permuted(np.tile(np.arange(30), (n_users, 1)), axis=1)[:, :9]
    carts = pd.DataFrame({"user": users, "item": users % 6 + 6 * kinds.ravel()})
    carts = carts.assign(event="cart", time=rng.uniform(0, 1000, len(carts)))
    buys = carts[rng.random(len(carts)) < 2 / 3].assign(event="buy")
    buys["time"] += rng.uniform(1, 100, len(buys))
    users = np.arange(n_users).repeat(15)
    views = pd.DataFrame({"user": users, "item": rng.integers(180, size=len(users))})
    views = views.assign(event="view", time=rng.uniform(0, 1100, len(views)))
    log = pd.concat([views, carts, buys], ignore_index=True)
    return log if timed else log.drop(columns="time")


def with_gaps(matrix, share, seed=0):
    """A copy with NaN in this share of the cells, at random."""
    is_gap = np.random.default_rng(seed).random(matrix.shape) < share
    return np.where(is_gap, np.nan, matrix)


def topics(n_rows, n_columns, rank, noise=0.0, seed=0):
    """The product of two non-negative factors, with noise that keeps it so."""
    rng = np.random.default_rng(seed)
    left = rng.gamma(0.5, size=(n_rows, rank))
    product = left @ rng.gamma(0.5, size=(rank, n_columns))
    return np.abs(product + noise * rng.normal(size=product.shape))


def tracks(seed=0):
    """A matrix of rank 4, and a noisy band along its diagonal with gaps elsewhere."""
    rng = np.random.default_rng(seed)
    whole = rng.normal(size=(120, 4)) * [30, 10, 3, 1] @ rng.normal(size=(4, 40))
    starts = np.linspace(0, 30, len(whole)).astype(int)[:, None]
    is_seen = (np.arange(40) >= starts) & (np.arange(40) < starts + 10)
    noisy = whole + rng.normal(0, 0.01, whole.shape)
    return whole, np.where(is_seen, noisy, np.nan)
