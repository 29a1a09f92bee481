"""The mathematics and the odd inputs of `update`."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from all_models import (
    every_model,
    every_model_of_ratings,
    triples_for,
)
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank, plays, star_triples, stars, very_sparse_stars

import mcfast
from mcfast import Ratings
from mcfast.data.synthetic import skewed_ratings
from mcfast.scoring import fold_in


def test_update_takes_ids_of_another_type_and_wider_values():
    model = mcfast.fit(stars(), "als")
    before = model.predict([9, 10, 100], 1)
    model.update([("ann", 0), (500, 0)], [7, 6]).update([("al", 0), (-1, 0)], [1, 2])
    assert_array_equal(model.predict([9, 10, 100], 1), before)
    assert (model.scale_, len(model.user_ids_)) == ((1, 7), 124)
    with pytest.raises(ValueError, match="counts or no values"):
        model.update(pd.DataFrame({"user": [1], "item": [1]}))
    with pytest.raises(ValueError, match="outside this model's scale"):
        mcfast.fit(Ratings(*star_triples(), scale=(1, 5)), "baseline").update(
            [(1, 1)], [50]
        )


@pytest.mark.parametrize("context", ["times", "features", "an early stop"])
def test_known_ratings_again_keep_what_only_the_fit_knew(context):
    users, items, values = star_triples()
    ratings = Ratings(
        users,
        items,
        values + (users + items) % 2,
        time=1e9 + 86_400 * ((users + items) % 2),
    )
    if context == "times":
        model = mcfast.fit(ratings)
    else:
        ratings = stars()
        options = {"user_features": np.random.default_rng(0).normal(size=(120, 3))}
        model = (
            mcfast.fit(ratings, **options)
            if context == "features"
            else mcfast.fit(ratings, "sgd")
        )
    assert_allclose(
        copy.copy(model).update(ratings).predict(ratings),
        model.predict(ratings),
        atol=1e-4,
    )


def test_settled_items_wait_but_not_for_long(monkeypatch):
    monkeypatch.setattr(fold_in, "_AFFORDABLE_RATINGS", 0)
    model = mcfast.fit(low_rank((120, 10), density=1)[1], "als", rank=2)
    moved = []
    for user in range(120, 180):
        before = model.item_biases_[0]
        moved.append(model.update([(user, 0)], [3.0]).item_biases_[0] != before)
    # Just above 1.2 ** 27 and 1.2 ** 28.
    assert (120 + np.flatnonzero(moved) + 1).tolist() == [138, 165]
    before = model.item_biases_[0]
    assert model.update([(0, 0)], [9.0]).item_biases_[0] > before


@pytest.mark.parametrize(
    ("name", "unit"), [("ALS", 1), ("ALS", 1e12), ("BayesianMF", 1)]
)
def test_a_large_batch_refines_known_rows_and_solves_new_ones(name, unit, monkeypatch):
    users, items, values = star_triples(density=0.6)
    late = (np.arange(len(users)) % 20 == 0) | (users == 7)
    model = mcfast.fit(Ratings(users[~late], items[~late], unit * values[~late]), name)
    batch, known = (
        Ratings(users[late], items[late], unit * values[late]),
        np.arange(120) != 7,
    )
    exact = copy.copy(model).update(batch).to_dense() / unit
    monkeypatch.setattr(fold_in, "_AFFORDABLE_RATINGS", 0)
    refined = copy.copy(model).update(batch).to_dense() / unit
    assert (
        0
        < np.std(refined - exact)
        < 0.2 * np.std(model.to_dense() / unit - exact[known])
    )
    assert_allclose(refined[7], exact[7], atol=0.05)


def test_a_batch_that_reaches_nearly_everybody_leaves_the_rest_alone():
    model = mcfast.fit(stars(), "als")
    before = model.user_factors_
    after = model.update(
        Ratings(np.arange(1, 120), np.zeros(119, int), np.full(119, 5))
    ).user_factors_
    assert (after != before).any(axis=1).tolist() == [False] + 119 * [True]


@every_model_of_ratings
def test_newcomers_with_one_rating_get_plausible_predictions(name):
    users, items, values = star_triples(shape=(40, 24))
    model = mcfast.fit(Ratings(users, items, values + 5), name)
    model.update(Ratings([77, 78], [88, 0], [8.0, 8.0]))
    assert_allclose(model.predict([77, 78], [0, 88]), 8, atol=2)


@pytest.mark.parametrize("name", ["SGD", "SVDpp"])
def test_an_update_does_no_harm_where_stopping_early_stood_in_for_the_penalty(name):
    cells = very_sparse_stars((500, 600), 3000, skew=3)
    train, rest = Ratings(cells.row, cells.col, cells.data).split(0.3)
    (new, test), model = rest.split(0.5), mcfast.fit(train, name, biases=False)
    before = mcfast.evaluate(model, test)["rmse"]
    assert mcfast.evaluate(model.update(new), test)["rmse"] < 1.15 * before


@every_model
def test_many_small_updates_end_near_one_large_one(name, monkeypatch):
    monkeypatch.setattr("mcfast.serving.updating.REFIT_SHARE", 100)
    triples = np.column_stack(triples_for(name, shape=(90, 30)))
    first, *batches = np.split(
        triples[np.argsort(triples[:, 0], kind="stable")], range(250, len(triples), 20)
    )
    model = mcfast.fit(Ratings(*first.T), name)
    at_once = copy.copy(model).update(Ratings(*np.vstack(batches).T)).to_dense()
    for batch in batches:
        model.update(Ratings(*batch.T))
    assert np.sqrt(np.mean((model.to_dense() - at_once) ** 2)) < 0.6 * at_once.std()
    if name == "PLSA":
        assert_allclose(model.to_dense().sum(axis=1), 1, rtol=1e-4)


@pytest.mark.parametrize("name", ["ALS", "SGD", "SVDpp"])
def test_factors_that_have_shrunk_away_still_take_new_users(name):
    model = mcfast.fit(
        np.random.default_rng(0).integers(1, 6, (30, 20)),
        name,
        rank=2,
        max_iter=2,
        tol=0,
    )
    for side in (model.fitted.scorer.users, model.fitted.scorer.items):
        side.rows *= 1e-22
    assert np.isfinite(model.update(Ratings([99], [0], [5.0])).to_dense()).all()


def test_no_ratings_and_counts_of_zero_change_nothing():
    model = mcfast.fit(plays(), rank=4)
    state = model.fitted
    assert model.update([]).update([(500, 1)], [0]).fitted is state
    with pytest.raises(ValueError, match="negative"):
        model.update([(500, 1)], [-1])


@pytest.mark.parametrize("name", ["BayesianMF", "ALS"])
def test_a_model_grown_tenfold_keeps_up_with_a_fresh_fit_at_a_bounded_cost(
    name, monkeypatch
):
    frame = pd.DataFrame(
        dict(
            zip(
                ["user", "item", "rating"],
                skewed_ratings(300, 300, 20_000),
                strict=True,
            )
        )
    )
    test, train = frame[::10], frame[frame.index % 10 > 0]
    fresh = mcfast.fit(train, name)
    model, sizes, solve = mcfast.fit(train[::10], name), [], type(fresh)._solve
    monkeypatch.setattr(
        type(model),
        "_solve",
        lambda *args, **more: sizes.append(len(args[1])) or solve(*args, **more),
    )
    for part in range(1, 10):
        model.update(train[part::10])
    assert model.score(test) > fresh.score(test) - 0.01
    assert 0 < sum(sizes) <= 3 * len(train)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_refit_keeps_the_features_also_after_load(sparse, tmp_path):
    users, items, values = star_triples()
    tastes = np.column_stack([np.arange(60) % 3, np.arange(60) % 5]).astype(float)
    features = scipy.sparse.csr_array(tastes) if sparse else tastes
    first, rest = (
        Ratings(users[part], items[part], values[part])
        for part in (users >= 80, users < 80)
    )
    mcfast.BayesianMF().fit(first, item_features=features).save(tmp_path / "model")
    whole = mcfast.BayesianMF().fit(
        Ratings(users, items, values), item_features=features
    )
    model = mcfast.load(tmp_path / "model").update(rest)
    assert_allclose(model.to_dense(), whole.to_dense())
    assert model.update([(0, -1)], [3]).fitted.features["item"][[0]].sum() == 0


def test_bounds_for_each_item_survive_an_update_that_would_otherwise_refit():
    users, items, values = star_triples()
    first, rest = (
        Ratings(users[part], items[part], values[part])
        for part in (items < 20, items >= 20)
    )
    assert (
        mcfast.BoxLowRank(2, lower=np.full(20, 2.0))
        .fit(first)
        .update(rest)
        .to_dense()
        .min()
        == 2
    )


@pytest.mark.parametrize("name", ["BayesianMF", "Inductive", "Ensemble"])
def test_an_update_takes_features(name):
    rng = np.random.default_rng(0)
    tastes, traits = rng.normal(size=(80, 2)), rng.normal(size=(60, 2))
    scores = tastes @ traits.T
    users, items = np.nonzero(
        scores[:, :50] > 0.5 if name == "Inductive" else rng.random((80, 50)) < 0.5
    )
    ratings = Ratings(
        users, 2 * items, None if name == "Inductive" else scores[users, items]
    )
    # The new ones sort among the old.
    ids = np.append(2 * np.arange(50), 2 * np.arange(10) + 1)
    model = mcfast.fit(ratings, name, rank=4, item_features=(ids[:50], traits[:50]))
    expected, old = (
        model.predict(3, ids[50:], item_features=(ids, traits)),
        model.predict(3, ids[:50]),
    )
    model.update(item_features=(ids[50:], -traits[50:])).update(
        item_features=(ids[::-1], traits[::-1])
    )
    np.testing.assert_allclose(
        model.predict(3, ids), np.append(old, expected), atol=1e-4
    )
    np.testing.assert_array_equal(model.item_ids_, np.sort(ids))

    model.update([(0, 777)], [1], item_features=([777], traits[:1]))
    kept = model.fitted.features["item"]
    assert kept.shape == (61, 2) and (kept[-1] == kept[0]).all() and kept[1].any()
    before = model.fitted
    with pytest.raises(ValueError, match="infinite"):
        model.update([(0, 778)], [np.inf], item_features=([778], traits[:1]))
    with pytest.raises(ValueError, match="without user_features"):
        model.update(user_features=tastes)
    assert model.fitted is before


def test_an_older_rating_never_replaces_a_newer_one():
    rows = pd.DataFrame(
        {"user": [1, 1, 2], "item": [5, 6, 5], "rating": [5, 2, 4], "time": 1.7e9}
    )
    older = rows[:1].assign(rating=1, time=1.6e9)
    updated = mcfast.fit(rows, "Baseline").update(older).fitted.ratings
    at_once = mcfast.Ratings.from_frame(pd.concat([rows, older]), duplicates="last")
    for ratings in (updated, at_once):
        assert ratings.by_user.values.tolist() == [5, 2, 4]


def test_a_return_cancels_a_purchase_that_arrives_after_it():
    base = pd.DataFrame({"user": [1, 2, 3], "item": [5, 6, 5], "quantity": [2, 1, 3]})
    bought = pd.DataFrame({"user": [3], "item": [6], "quantity": [3]})
    base, bought = base.assign(time=1.6e9), bought.assign(time=1.7e9)
    returned = bought.assign(quantity=-3, time=1.8e9)
    model = mcfast.fit(base).update(returned).update(bought)
    assert model.recommend(3)["item"].tolist() == [6]
