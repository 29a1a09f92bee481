import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from samples import star_triples, stars

from mcfast import Ratings

WAYS = ["random", "user", "new_users", "time", "last"]


def timed(reverse=False):
    users, items, values = star_triples()
    rows = pd.DataFrame(
        {
            "user": users,
            "item": items,
            "value": values,
            "time": np.arange(len(users)) // 7,
        }
    )
    return Ratings.from_frame(rows[::-1] if reverse else rows)


def rows_of(*parts):
    return sorted(map(tuple, pd.concat(part.to_frame() for part in parts).to_numpy()))


@pytest.mark.parametrize("by", WAYS)
def test_a_split_loses_nothing_and_ignores_the_order_of_rows(by):
    train, test = timed().split(by=by)
    assert rows_of(train, test) == rows_of(timed())
    assert rows_of(test) == rows_of(timed(reverse=True).split(by=by)[1])
    assert len(test) == pytest.approx(
        120 if by == "last" else 0.1 * len(timed()), rel=0.1
    )


def test_each_way_tests_what_it_says():
    counts = timed().to_frame()["user"].value_counts()
    train, test = timed().split(0.25, by="user")
    assert (test.to_frame()["user"].value_counts() - 0.25 * counts).abs().max() < 1
    train, test = timed().split(30, by="new_users")
    assert (test.n_users, set(train.users) & set(test.users)) == (30, set())
    train, test = timed().split(0.2, by="time")
    assert train.times.max() < test.times.min()
    train, test = (
        part.to_frame().groupby("user")["time"] for part in timed().split(2, by="last")
    )
    assert (test.size() == 2).all()
    assert (train.max() <= test.min()).all()


def test_a_user_keeps_a_rating_to_train_on():
    ratings = Ratings(
        [1, 2, 2, 3, 3, 3], [1, 1, 2, 1, 2, 3], [1] * 6, time=[9, 2, 1, 3, 1, 2]
    )
    assert ratings.split(5, by="last")[0].to_frame()[
        ["user", "item"]
    ].to_numpy().tolist() == [[1, 1], [2, 2], [3, 2]]


@pytest.mark.parametrize(
    ("time", "cause"),
    [(None, "have none"), ([1, 2, None], "1 have none"), ([4] * 3, "same time")],
)
def test_a_split_by_time_needs_times(time, cause):
    with pytest.raises(ValueError, match=cause):
        Ratings([1, 1, 2], [1, 2, 1], [1, 2, 3], time=time).split(by="time")


def test_folds_test_each_rating_once():
    folds = list(timed().folds(7))
    assert (
        rows_of(*(test for _, test in folds)) == rows_of(timed()) == rows_of(*folds[3])
    )
    assert np.ptp([len(test) for _, test in folds]) <= 1


def test_split_is_a_partition_whatever_the_order_of_the_rows():
    ratings = stars()
    train, test = ratings.split(0.25, random_state=3)
    assert len(test) == round(0.25 * len(ratings))
    frame = ratings.to_frame().merge(test.to_frame(), how="left", indicator=True)
    assert_array_equal(frame[frame.pop("_merge") == "left_only"], train.to_frame())
    backwards = Ratings.from_frame(ratings.to_frame()[::-1])
    assert_array_equal(
        backwards.split(0.25, random_state=3)[1].to_frame()[::-1], test.to_frame()
    )


@pytest.mark.parametrize(
    ("users", "by", "cause"),
    [
        ([1], "random", "two ratings"),
        ([1, 1], "new_users", "two users"),
        ([1, 2], "user", "spare"),
    ],
)
def test_too_little_to_split(users, by, cause):
    with pytest.raises(ValueError, match=cause):
        Ratings(users, range(len(users))).split(by=by)
