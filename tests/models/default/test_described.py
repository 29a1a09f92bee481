"""The default model with features: new items and users, in every call."""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import mcfast
from mcfast.models.default.cold_start import lookalikes, young_items

GOODS = ["cake tin", "garden parasol", "desk lamp", "wool scarf"]
NEW_ITEMS, NEW_USERS = range(160, 200), range(300, 320)


def products(ids):
    return pd.DataFrame(
        {"name": [f"{GOODS[k % 4].upper()} model {k}" for k in ids]},
        pd.Index(ids, name="item"),
    )


def people(ids):
    return pd.DataFrame(
        {"town": [f"town{k % 4}" for k in ids]}, pd.Index(ids, name="user")
    )


def clicks():
    """Each user buys one kind of goods."""
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=5000)
    return pd.DataFrame(
        {"user": users, "item": users % 4 + 4 * rng.integers(40, size=5000)}
    )


@cache
def _fitted(n_items):
    return mcfast.fit(
        clicks(),
        item_features=products(range(n_items)),
        user_features=people(range(320)),
        rank=8,
    )


def fitted(n_items=200):
    return copy.copy(_fitted(n_items))


def share_of_own_kind(lists, owner="user"):
    assert len(lists)
    return (lists["item"] % 4 == lists[owner] % 4).mean()


@pytest.mark.parametrize("form", ["text", "numbers", "sparse", "text and noise"])
def test_new_items_go_to_those_who_have_their_like(form):
    kinds, rng = np.arange(200) % 4, np.random.default_rng(0)
    features = {
        "text": products(range(200)),
        "numbers": pd.DataFrame({"price": kinds + 0.1 * rng.random(200)}),
        "sparse": scipy.sparse.csr_array((np.ones(200), (np.arange(200), 50 * kinds))),
        "text and noise": products(range(200)).assign(
            x=rng.random(200), y=rng.choice(list("abc"), 200)
        ),
    }[form]
    assert (
        share_of_own_kind(
            mcfast.fit(clicks(), item_features=features, rank=8).recommend(
                n=3, items=NEW_ITEMS
            )
        )
        > 0.95
    )


def test_weights_are_the_cubed_cosines_of_the_nearest_items_with_users():
    features = np.random.default_rng(0).random((200, 40)) ** 8
    # Searched as sparse rows, and as dense ones.
    for matrix in (features * (features > 0.7), features):
        scorer = mcfast.fit(
            clicks(), item_features=scipy.sparse.csr_array(matrix), rank=2
        ).fitted.scorer
        units = matrix / np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-9)
        cosines = units[160:] @ units[:160].T
        weights = (
            cosines * (cosines >= np.sort(cosines)[:, [-lookalikes._N_LOOKALIKES]])
        ) ** 3
        weights /= weights.sum(axis=1, keepdims=True) + lookalikes._SHRINKAGE
        assert_allclose(
            scorer.lookalikes.weights.to_scipy().toarray()[160:, :160],
            weights,
            atol=1e-6,
        )


@pytest.mark.parametrize("all_scored", [1000, 0])
def test_lists_are_the_top_of_the_scores_and_hold_new_items(all_scored, monkeypatch):
    monkeypatch.setattr(young_items, "ALL_SCORED", all_scored)
    monkeypatch.setattr(young_items, "MARGIN", 8)
    model = fitted().update(pd.DataFrame({"user": [0, 4, 1], "item": [160, 160, 161]}))
    scores, lists = model.to_dense(), model.recommend(n=10, exclude=[3])
    assert_allclose(model.predict(lists.user, lists.item), lists.score, rtol=1e-4)
    scores[:, 3] = scores[model.fitted.ratings.users, model.fitted.ratings.items] = 0
    assert_allclose(
        lists.score.to_numpy().reshape(-1, 10), -np.sort(-scores)[:, :10], rtol=1e-4
    )
    assert not lists.duplicated(["user", "item"]).any()
    assert (
        0 < lists.item.isin(NEW_ITEMS).mean() < 0.9
        and share_of_own_kind(lists[lists.item >= 160]) > 0.95
    )


def test_features_at_the_fit_in_a_call_and_in_an_update_give_the_same():
    late, more = fitted(160), products([-4, *range(160, 170)])
    in_call = late.recommend([0, 1], n=12, item_features=more, items=more.index)
    alike = late.similar_items(161, item_features=more)
    late.update(item_features=more)
    assert late.item_ids_[0] == -4 and late.fitted.features["item"].shape[0] == 171
    assert_allclose(late.predict(in_call.user, in_call.item), in_call.score, rtol=1e-4)
    assert_allclose(late.similar_items(161).score, alike.score, rtol=1e-4)
    assert share_of_own_kind(alike, "similar_to") == 1
    assert (
        late.update(item_features=products([162]).set_axis([161]))
        .similar_items(161, 1)
        .item.item()
        % 4
        == 2
    )


def test_a_first_sale_does_not_hide_a_new_item():
    model = fitted(160).update(
        pd.DataFrame({"user": [1], "item": [900]}), item_features=products([900, 901])
    )
    assert (
        share_of_own_kind(model.recommend(range(8, 200, 4), n=1, items=[900, 901])) == 1
    )
    assert model.explain(8, 900).contribution.sum() == pytest.approx(
        model.predict(8, 900)[0]
    )
    assert (model.explain(8, 900).contribution[:3] > 0).all()


def test_a_basket_may_hold_a_new_item():
    model = fitted()
    assert (
        share_of_own_kind(model.recommend_for({k: [k] for k in NEW_ITEMS}, n=5)) > 0.95
    )
    best = (
        model.item_factors_ @ model.user_vectors([[k] for k in range(160, 164)]).T
    ).argmax(axis=0)
    assert_array_equal(best % 4, range(4))


def test_new_users_go_by_their_features():
    model = fitted()
    assert share_of_own_kind(model.recommend(NEW_USERS)) > 0.95
    assert (
        share_of_own_kind(model.recommend([901, 902], user_features=people([901, 902])))
        > 0.95
    )
    assert (
        share_of_own_kind(
            model.update(user_features=people([-1, 902])).recommend([-1, 902, 5])
        )
        > 0.95
    )


def test_a_refit_and_a_warm_start_keep_the_features():
    model = fitted().update(clicks())
    assert (
        model.fitted.refit_after > 0
        and share_of_own_kind(model.recommend(n=3, items=NEW_ITEMS)) > 0.95
    )
    model.set_params(warm_start=True).fit(clicks(), item_features=products(range(200)))
    assert share_of_own_kind(model.recommend(n=3, items=NEW_ITEMS)) > 0.95


def test_files(tmp_path):
    model, path, more = fitted(), tmp_path / "model", products([901])
    model.save(path)
    assert_frame_equal(
        mcfast.load(path).recommend(item_features=more),
        model.recommend(item_features=more),
    )
    model.save(path, keep_ratings=False)
    assert (
        share_of_own_kind(
            mcfast.load(path).recommend(n=3, items=NEW_ITEMS, exclude_seen=False)
        )
        > 0.95
    )
    model.save(path, keep_users=False)
    shared, whole = (it.recommend_for([1, 161]) for it in (mcfast.load(path), model))
    assert shared["item"].isin(whole["item"]).mean() >= 0.8
    assert_frame_equal(
        *(
            it.similar_items(901, item_features=more)
            for it in (mcfast.load(path), model)
        )
    )
    assert b"town" not in path.read_bytes()


def test_tiny_data_and_features_that_say_little():
    model = mcfast.fit(
        mcfast.Ratings([1, 2, 2], list("aab")),
        item_features=pd.Series(["red tin", "red cup", "blue jam"], list("abc")),
    )
    assert (
        sorted(model.recommend(1).item) == ["b", "c"]
        and np.isfinite(model.to_dense()).all()
    )


def test_on_ratings_new_items_follow_what_a_user_watches_and_likes(tmp_path):
    seen = clicks().drop_duplicates()
    seen = pd.concat(
        [
            seen.assign(rating=4 + seen.item // 4 % 2),
            seen[::3].assign(item=(seen.item + 1) % 160, rating=1),
        ]
    )
    mcfast.fit(
        seen, item_features=products(range(200)), user_features=people(range(320))
    ).save(tmp_path / "model")
    model = mcfast.load(tmp_path / "model").update(item_features=products([-1]))
    lists = model.recommend(range(300), n=10)
    assert share_of_own_kind(lists[lists.item >= 160]) > 0.95
    assert share_of_own_kind(model.recommend(NEW_USERS)) > 0.95
    assert share_of_own_kind(model.similar_items([-1, *NEW_ITEMS]), "similar_to") > 0.95
    assert (
        share_of_own_kind(model.recommend_for({k: {k: 5} for k in NEW_ITEMS}, n=3))
        > 0.95
    )
    parts = model.explain(0, 161)[:-1]
    assert (parts.contribution[parts.value == 1] < 0).all()


def test_a_catalogue_may_grow_far_beyond_the_items_with_users():
    model = mcfast.fit(
        clicks(), item_features=products(range(160)), rank=8, validation_fraction=0
    )
    many = products(range(6000))
    assert share_of_own_kind(model.recommend(range(20), item_features=many)) > 0.95
    model.update(item_features=many)
    assert share_of_own_kind(model.recommend(range(20))) > 0.95


def test_new_items_join_lists_that_follow_a_trend(tmp_path):
    rng = np.random.default_rng(0)
    users, day = rng.integers(300, size=12_000), rng.uniform(0, 100, 12_000)
    items = users % 4 + 4 * np.clip(
        np.rint(0.4 * day + rng.normal(0, 3, len(day))), 0, 39
    ).astype(int)
    events = pd.DataFrame({"user": users, "item": items, "time": 1.7e9 + 86400 * day})
    mcfast.fit(events, item_features=products(range(180)), rank=8).save(
        tmp_path / "model"
    )
    model = mcfast.load(tmp_path / "model").update(
        item_features=products([-3, *NEW_ITEMS])
    )
    assert model.half_life_ is not None
    assert share_of_own_kind(model.recommend(n=3, items=[-3, *NEW_ITEMS])) > 0.95
    assert (
        share_of_own_kind(
            model.recommend_for({k: [k, 140 + k % 4, k] for k in NEW_ITEMS}, n=2)
        )
        > 0.95
    )
