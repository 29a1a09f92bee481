import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank

import mcfast
from mcfast import BoxLowRank, Ratings
from mcfast.data.synthetic import skewed_ratings

TABLE = np.clip(np.rint(3 + 1.5 * low_rank((70, 90), 3, 0.4, noise=0.2)[1]), 1, 5)
SEEN = ~np.isnan(TABLE)
CELLS = np.argwhere(np.ones(TABLE.shape))
RNG = np.random.default_rng(0)
BOXES = {
    "numbers": {"lower": 1.5, "upper": 4.5},
    "one side": {"lower": None, "upper": 4},
    "by item": {"lower": RNG.uniform(1, 2, 90), "upper": 5},
    "by cell": {
        "lower": RNG.uniform(1, 3, TABLE.shape),
        "upper": RNG.uniform(3, 5, TABLE.shape),
    },
    "delta": {"lower": 1, "upper": 5, "delta": 0.1},
}


def truncated(matrix, rank):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left[:, :rank] * values[:rank] @ right[:rank]


def dense_limits(lower, upper, delta=np.inf):
    lower = -np.inf if lower is None else lower
    return np.fmax(lower, TABLE - delta), np.fmin(upper, TABLE + delta)


def dense_version(rank, reg, steps, limits):
    user_means = np.nanmean(TABLE, axis=1, keepdims=True)
    answer = np.clip(
        user_means
        + truncated(
            np.where(SEEN, TABLE, np.nanmean(TABLE, axis=0)) - user_means, rank
        ),
        *limits,
    )
    for _ in range(steps):
        low = truncated(answer, rank)
        answer = np.clip(np.where(SEEN, (low + reg * TABLE) / (1 + reg), low), *limits)
    return answer, np.sum((low - answer) ** 2) + np.nansum(reg * (answer - TABLE) ** 2)


@pytest.mark.parametrize("box", BOXES)
@pytest.mark.parametrize("svd", ["auto", "arpack", "randomized", "polar"])
def test_matches_a_dense_version(box, svd):
    limits = dense_limits(**BOXES[box])
    expected, objective = dense_version(4, 2.0, 12, limits)
    model = BoxLowRank(
        4, reg=2.0, init="imputed", svd=svd, max_iter=12, tol=0, **BOXES[box]
    ).fit(TABLE)
    found = model.to_dense()
    assert_allclose(found, expected, atol=2e-2 if svd == "randomized" else 1e-6)
    assert model.objective_ == pytest.approx(
        objective, rel=1e-3 if svd == "randomized" else 1e-8
    )
    assert_allclose(model.predict(CELLS), found.ravel(), atol=1e-12)
    assert (found >= limits[0]).all() and (found <= limits[1]).all()
    lists = model.recommend(n=90, exclude_seen=False)
    assert_allclose(lists["score"], found[lists["user"], lists["item"]], atol=1e-12)


def test_weights_scale_the_pull_of_each_entry():
    doubled = Ratings(*np.nonzero(SEEN), TABLE[SEEN], weight=np.full(SEEN.sum(), 2.0))
    options = {"rank": 3, "max_iter": 5, "tol": 0}
    assert_allclose(
        BoxLowRank(**options).fit(doubled).to_dense(),
        BoxLowRank(reg=2, **options).fit(TABLE).to_dense(),
    )


@pytest.mark.parametrize(
    "init", ["baseline", "imputed", "perturbed", "lowrank", "random"]
)
def test_the_objective_never_rises(init):
    first, second = (
        BoxLowRank(8, init=init, max_iter=60, tol=0, random_state=seed).fit(TABLE)
        for seed in (0, 1)
    )
    assert (np.diff(first.history_["objective"]) <= 0).all()
    assert (first.objective_ == pytest.approx(second.objective_, rel=1e-3)) == (
        init in ("baseline", "imputed")
    )


@pytest.mark.parametrize("init", ["imputed", "random"])
def test_no_array_of_the_whole_matrix(init):
    ratings = Ratings(*skewed_ratings(3000, 4000, 70_000))
    tracemalloc.start()
    BoxLowRank(2, init=init, max_iter=2, tol=0).fit(ratings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * ratings.n_users * ratings.n_items


def test_unknown_ids_stay_in_the_widest_box():
    model = BoxLowRank(3, lower=np.full(TABLE.shape, 4.0), max_iter=1, tol=0).fit(TABLE)
    assert model.predict([999, 0, 999], [0, 999, 999]).min() >= 4


def test_a_file_without_ratings_does_not_give_them_away(tmp_path):
    model = BoxLowRank(3).fit(TABLE)
    model.save(tmp_path / "model", keep_ratings=False)
    found = mcfast.load(tmp_path / "model").to_dense()
    assert_array_equal(found[~SEEN], model.to_dense()[~SEEN])
    assert_allclose(found, np.clip(model.user_factors_ @ model.item_factors_.T, 1, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lower": 4, "upper": 2}, "lower is 4 where upper is 2"),
        ({"lower": 2, "delta": 0.5}, "the value 1 is more than delta=0.5 outside"),
        ({"lower": np.ones(70)}, r"shape \(90,\) or \(70, 90\)"),
        ({"upper": np.nan}, "no NaN"),
        ({"upper": "five"}, "upper must be"),
    ],
)
def test_impossible_boxes(options, message):
    with pytest.raises(ValueError, match=message):
        BoxLowRank(**options).fit(TABLE)


def test_bounds_follow_their_cells_through_an_update():
    rows, columns = np.nonzero(SEEN)
    model = BoxLowRank(3, max_iter=3, tol=0, **BOXES["by cell"]).fit(
        Ratings(2 * rows, 2 * columns, TABLE[SEEN])
    )
    found = model.update(Ratings([1, 1, 4], [0, 3, 3], [5.0, 1.0, 2.0])).to_dense()
    old = found[np.ix_(model.user_ids_ % 2 == 0, model.item_ids_ % 2 == 0)]
    assert (old >= BOXES["by cell"]["lower"]).all() and (
        old <= BOXES["by cell"]["upper"]
    ).all()
    model = BoxLowRank(3, max_iter=3, tol=0, **BOXES["delta"]).fit(TABLE)
    with pytest.raises(ValueError, match="the value 7 is more than delta"):
        model.update(Ratings([0], [0], [7.0]))


def test_labelled_bounds_in_another_order_are_refused():
    frame = pd.DataFrame([[1.0, 20.0], [2.0, np.nan], [3.0, 30.0]], columns=["z", "a"])
    ratings = mcfast.Ratings.from_matrix(frame)
    with pytest.raises(ValueError, match="labels of lower"):
        mcfast.BoxLowRank(1, lower=frame.min()).fit(ratings)
    assert (
        mcfast.BoxLowRank(1, lower=frame.min().sort_index())
        .fit(ratings)
        .predict(1, "a")
        >= 20
    )


def test_momentum_reaches_the_same_objective_sooner():
    table = low_rank((120, 100), 3, 0.2)[1]
    carried, plain = (
        BoxLowRank(3, lower=-2, upper=2, validation_fraction=share).fit(
            table.clip(-2, 2)
        )
        for share in (0.1, 0)
    )
    assert carried.n_iter_ < 0.7 * plain.n_iter_
    assert carried.objective_ == pytest.approx(plain.objective_, rel=0.05)
