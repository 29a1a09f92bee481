"""The correction of predicted ratings."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mcfast
from mcfast._kernels import residuals
from mcfast.data.sparse import SparseRows
from mcfast.models.default.training.correction import _quadratic_ridge


@cache
def sequels():
    """Films come in pairs that a user rates alike: too many for the factors."""
    rng = np.random.default_rng(0)
    users, series = np.nonzero(rng.random((500, 300)) < 0.05)
    stars = rng.normal(3, 1, len(users)).repeat(2) + rng.normal(0, 0.3, 2 * len(users))
    items = 2 * series.repeat(2) + np.tile([0, 1], len(users))
    return mcfast.Ratings(users.repeat(2), items, stars.clip(1, 5).round()).split(0.1)


@cache
def fitted():
    return mcfast.fit(sequels()[0])


def rmse(model):
    return mcfast.evaluate(model, sequels()[1])["rmse"]


def test_close_neighbours_correct_what_factors_miss():
    assert rmse(fitted()) < 0.9 * rmse(mcfast.fit(sequels()[0], "BayesianMF"))


def test_the_intervals_still_hold():
    test = sequels()[1]
    means, deviations = fitted().predict(test, return_std=True)
    assert np.mean(np.abs(means - test.values) < 1.645 * deviations) == pytest.approx(
        0.9, abs=0.04
    )


def test_where_nothing_is_to_gain_the_predictions_are_the_plain_models():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((200, 100)) < 0.4)
    values = rng.normal(size=200)[users] + rng.normal(size=len(users))
    ratings = mcfast.Ratings(users, items, values, kind="ratings")
    assert_array_equal(
        mcfast.fit(ratings).predict(ratings),
        mcfast.fit(ratings, "BayesianMF").predict(ratings),
    )


def test_every_call_gives_the_same_prediction():
    model = fitted()
    dense = model.to_dense()
    users, items = np.random.default_rng(0).integers(400, size=(2, 300))
    found = model.predict(model.user_ids_[users], model.item_ids_[items])
    assert_allclose(found, dense[users, items], atol=1e-4)
    for by in ("score", "rating"):
        lists = model.recommend(range(20), by=by)
        assert_allclose(
            lists["rating"], model.predict(lists.user, lists.item), atol=1e-4
        )
    best = model.recommend(3, n=1, by="rating", exclude_seen=False)["rating"].item()
    assert best == pytest.approx(dense[3].max(), abs=1e-4)


def test_it_follows_updates_and_new_users_and_survives_a_file(tmp_path):
    model = copy.copy(fitted())
    history = dict.fromkeys(range(100, 160, 2), 3) | {0: 5, 2: 1}
    ratings = model.recommend_for(history, items=[1, 3]).set_index("item")["rating"]
    assert ratings[1] > ratings[3] + 1
    new = pd.DataFrame(
        {"user": -1, "item": [*history, -9], "rating": [*history.values(), 3]}
    )
    model.update(new).save(tmp_path / "model")
    liked, disliked = mcfast.load(tmp_path / "model").predict(-1, [1, 3])
    assert liked > disliked + 1
    assert_array_equal(model.predict(-1, [1, 3]), [liked, disliked])


def test_the_quadratic_is_recovered_and_noise_gives_none():
    rng = np.random.default_rng(0)
    terms = np.vstack([np.ones(4000), rng.uniform(-1, 0.5, (3, 4000))])
    truth = 0.5 + terms[1] * terms[2] - terms[3] ** 2
    noise = rng.normal(0, 0.1, 4000)
    quadratic, ratio = _quadratic_ridge(terms, truth + noise, rng)
    assert ratio == pytest.approx(
        0.1 / np.sqrt(np.mean((truth + noise) ** 2)), rel=0.05
    )
    assert_allclose(np.einsum("ij,ij->j", terms, quadratic @ terms), truth, atol=0.05)
    assert _quadratic_ridge(terms, noise, rng)[1] == 1


@pytest.mark.parametrize("n_threads", [1, 3])
def test_the_neighbours_sums_match_numpy(n_threads):
    rng = np.random.default_rng(0)
    errors, similarities = (
        np.where(rng.random(shape) < 0.4, rng.random(shape, np.float32), np.nan)
        for shape in ((9, 12), (12, 12))
    )
    users = np.sort(rng.integers(9, size=50, dtype=np.int32))
    items = rng.integers(-1, 12, size=50, dtype=np.int32)
    arrays = [
        array
        for matrix in map(SparseRows.from_dense, (errors, similarities))
        for array in (matrix.indptr, matrix.indices, matrix.values.astype(np.float32))
    ]
    found = residuals.neighbour_sums(*arrays, users, items, n_threads)
    weights = similarities[items] ** np.array([1, 2, 5])[:, None, None]
    terms = np.array([weights * errors[users], weights + 0 * errors[users]])
    assert_allclose(found, np.nansum(terms, axis=3) * (items >= 0), rtol=1e-5)
