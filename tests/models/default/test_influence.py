"""No one user, whatever their events and dates, spoils the others' lists."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mcfast

DAY, START = 86_400, 1.7e9
N_USERS, N_ITEMS, LAST_DAY = 1200, 400, 90


def events(n, first_day, last_day):
    """Each user keeps to one of four genres, whose items come and go."""
    rng = np.random.default_rng(first_day)
    users = rng.integers(N_USERS, size=n)
    days = rng.uniform(first_day, last_day, n)
    seasons = np.rint(days + rng.normal(0, 6, n)).astype(int) % 100
    return pd.DataFrame(
        {"user": users, "item": 4 * seasons + users % 4, "time": START + DAY * days}
    )


@cache
def shop():
    """The past, and so many events of the next days that NDCG has little noise."""
    return events(22_000, 0, LAST_DAY), events(15_000, LAST_DAY, LAST_DAY + 4)


def ndcg(model):
    return mcfast.evaluate(model, shop()[1], n=10)["ndcg"]


@cache
def clean_ndcg():
    return ndcg(mcfast.fit(shop()[0]))


def stray_user(seed):
    """From one event to as many as all others, of few items or all, at any dates."""
    rng = np.random.default_rng(seed)
    n_events = [1, 300, 20_000][seed % 3]
    items = rng.choice(N_ITEMS, rng.choice([1, 5, N_ITEMS]), replace=False)
    day = rng.choice([-15_000, 0, LAST_DAY - 1, LAST_DAY, LAST_DAY + 60, 30_000])
    days = day + rng.choice([0.001, 1, 400]) * rng.random(n_events)
    return pd.DataFrame(
        {
            "user": rng.choice([7, N_USERS]),
            "item": rng.choice(items, n_events),
            "time": START + DAY * days,
        }
    )


@pytest.mark.parametrize(
    "seed",
    [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 9))],
)
def test_one_user_in_the_fit_costs_the_others_under_two_percent(seed):
    model = mcfast.fit(pd.concat([shop()[0], stray_user(seed)]))
    assert ndcg(model) > 0.98 * clean_ndcg()


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 24), marks=pytest.mark.slow)]
)
def test_one_user_in_an_update_costs_the_others_under_two_percent(seeds, tmp_path):
    mcfast.fit(shop()[0]).save(tmp_path / "model")
    for seed in seeds:
        model = mcfast.load(tmp_path / "model").update(stray_user(seed))
        assert ndcg(model) > 0.98 * clean_ndcg(), seed


def test_the_order_of_the_rows_of_an_update_does_not_matter(tmp_path):
    past, future = shop()
    mcfast.fit(past).save(tmp_path / "model")
    forwards, backwards = (
        mcfast.load(tmp_path / "model").update(rows).recommend()
        for rows in (future, future[::-1])
    )
    assert_frame_equal(forwards, backwards)
