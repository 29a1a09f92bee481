"""`Ensemble` on data large enough to learn from. The contract suites hold it to the
rest, on ratings.
"""

import copy
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from samples import is_disliked, plays, stars, tastes

import mcfast
from mcfast import Ratings
from mcfast.models.default import ranking
from mcfast.models.default.feedback import ExplicitFeedback
from mcfast.models.default.sources.items import Slim

TASTES = tastes()
both_kinds = pytest.mark.parametrize("kind", ["ratings", "counts"])


@cache
def baskets():
    """Clicks with broad genres, which suit factors, and with pairs of items that go
    together, which suit neighbours.
    """
    rng = np.random.default_rng(0)
    users = rng.integers(1200, size=16_000)
    items = 2 * (users % 6 + 6 * (100 * rng.random(len(users)) ** 1.5).astype(int))
    has_partner = rng.random(len(users)) < 0.5
    return Ratings(
        np.r_[users, users[has_partner]], np.r_[items, items[has_partner] + 1]
    ).split(0.2)


@cache
def _fitted(kind):
    return mcfast.fit(TASTES if kind == "ratings" else baskets()[0], rank=8)


def fitted(kind):
    return copy.copy(_fitted(kind))


def is_of_genre(lists):
    return (lists.item < 400) & (lists.item % 4 == lists.user % 4)


def test_it_is_the_default_and_has_the_parameters_of_both_models():
    assert type(fitted("counts")) is type(fitted("ratings")) is mcfast.Ensemble
    own = mcfast.Ensemble().get_params()
    for member in (mcfast.BayesianMF(), mcfast.ImplicitALS()):
        differ = {
            name
            for name, default in member.get_params().items()
            if own[name] != default
        }
        assert differ <= {"max_iter", "tol", "validation_fraction"}
    with pytest.raises(
        ValueError, match="on ratings the model has no parameter 'alpha'"
    ):
        mcfast.fit(stars(), alpha=2)
    with pytest.raises(
        ValueError, match="on counts the model has no parameter 'biases'"
    ):
        mcfast.fit(plays(), biases=False)


def test_learned_weights_beat_the_usual_ones_and_each_part():
    train, test = baskets()
    others = [
        mcfast.fit(train, rank=8, validation_fraction=0),
        mcfast.fit(train, "SLIM"),
        mcfast.fit(train, "ImplicitALS", rank=8),
    ]
    assert fitted("counts").score(test) > max(model.score(test) for model in others)
    assert sum(fitted("counts").weights_.values()) == pytest.approx(1)


def test_a_source_that_is_only_noise_gets_little_weight(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(
        Slim,
        "features",
        lambda _, batch, items: rng.random((1, *items.shape), np.float32),
    )
    shares = mcfast.fit(baskets()[0], rank=8).weights_
    assert shares["slim"] < shares["neighbours"] / 4


def test_the_nearest_users_vote_and_survive_updates_and_files(tmp_path):
    model = fitted("counts")
    assert model.weights_["users"] > 0
    source = model.fitted.scorer.sources[-1]
    users = model.fitted.users(np.array([7], np.int32))
    batch = model.fitted.scorer.extractor.batch(users, 1)
    pattern = 1.0 * (baskets()[0].to_sparse().toarray() > 0)
    likeness = (
        pattern
        / np.sqrt(pattern.sum(axis=0))
        @ pattern[7]
        / np.sqrt(pattern.sum(axis=1))
    )
    likeness[7] = 0
    expected = (likeness**2 * (likeness >= np.sort(likeness)[-64])) @ pattern
    assert_allclose(
        source.features(batch, np.arange(len(expected), dtype=np.int32)[None]).ravel(),
        expected,
        rtol=1e-4,
    )
    assert source.contributions(batch, expected.argmax()).sum() == pytest.approx(
        expected.max(), rel=1e-4
    )

    model.update(Ratings([5000, 7], [0, -1])).save(tmp_path / "model")
    assert_frame_equal(
        mcfast.load(tmp_path / "model").recommend([7, 5000]), model.recommend([7, 5000])
    )


@both_kinds
def test_lists_are_the_top_of_all_scores_and_no_filter_changes_a_score(
    kind, monkeypatch
):
    model, users = fitted(kind), [3, 4, -5]
    whole = model.recommend(users, n=5000)
    assert whole.groupby("user")["score"].is_monotonic_decreasing.all()
    among = model.item_ids_[::3]
    expected = whole[whole.item.isin(among)].groupby("user").head(5)
    for all_scored in (5000, 10):
        monkeypatch.setattr(ranking, "ALL_SCORED", all_scored)
        assert_frame_equal(
            model.recommend(users, n=50),
            whole[whole["rank"] <= 50].reset_index(drop=True),
        )
        assert_allclose(
            model.recommend(users, n=5, items=among)["score"],
            expected["score"],
            rtol=1e-5,
        )
        assert (
            len(model.recommend(users, n=200).drop_duplicates(["user", "item"])) == 600
        )
    assert_allclose(
        whole["rating" if kind == "ratings" else "score"],
        model.predict(whole.user, whole.item),
        rtol=1e-5,
    )


def test_seen_items_lead_a_list_that_allows_them():
    lists = fitted("counts").recommend(range(50), exclude_seen=False)
    assert len(lists.merge(baskets()[0].to_frame())) > 0.4 * len(lists)


@both_kinds
def test_the_same_bits_for_any_threads_and_any_batch(kind, eager_threads):
    again = mcfast.fit(TASTES if kind == "ratings" else baskets()[0], rank=8, n_jobs=3)
    lists = fitted(kind).recommend()
    assert_frame_equal(again.recommend(), lists, check_exact=True)
    assert_allclose(
        again.recommend(77)["score"], lists["score"][lists.user == 77], rtol=1e-5
    )


@both_kinds
def test_a_saved_model_serves_with_less_and_less_of_its_data(kind, tmp_path):
    model, history = fitted(kind), {0: 5, 12: 4, 24: 5}
    lists = model.recommend_for(history).drop(columns="rating", errors="ignore")
    model.save(tmp_path / "model", keep_users=False)
    shared = mcfast.load(tmp_path / "model").recommend_for(history)
    if kind == "ratings":
        # A genre's films nearly tie, so the two lists need share only their genre.
        assert (shared["item"] % 4 == 0).mean() >= 0.9
    else:
        assert shared["item"].isin(lists["item"]).mean() >= 0.6
    for options in ({}, {"keep_ratings": False}):
        model.save(tmp_path / "model", **options)
        loaded = mcfast.load(tmp_path / "model")
        assert_frame_equal(loaded.recommend_for(history)[lists.columns], lists)
        assert_frame_equal(loaded.similar_items(12), model.similar_items(12))
    lists = loaded.recommend(exclude_seen=False)
    assert (
        is_of_genre(lists)
        if kind == "ratings"
        else lists.item // 2 % 6 == lists.user % 6
    ).mean() > 0.7


def test_an_update_of_counts_brings_a_new_item_to_its_neighbours_users():
    model, owners = (
        fitted("counts"),
        baskets()[0].to_frame().query("item == 24")["user"].to_numpy(),
    )
    model.update(
        Ratings(np.r_[owners[5:], 5000], np.r_[np.full(len(owners) - 5, -1), 24])
    )
    assert (model.recommend([*owners[:5], 5000], n=3).item == -1).sum() >= 5


def test_the_partner_in_the_history_explains_an_item():
    model, seen = fitted("counts"), baskets()[0].to_frame()
    lists = model.recommend(range(30), n=1)
    led = lists.merge(seen.assign(item=seen.item ^ 1))
    assert len(led) > 10
    for user, item, score in zip(led.user, led.item, led.score, strict=True):
        parts = model.explain(user, item)
        assert parts["item"][0] == item ^ 1
        assert parts["contribution"].sum() == pytest.approx(score)


def test_on_counts_the_parameters_reach_the_factors():
    model = mcfast.fit(plays(), rank=3, reg=2.0, alpha=5, max_iter=4, warm_start=True)
    assert (model.item_factors_.shape, model.reg_, model.n_iter_) == ((60, 3), 2.0, 4)
    before = model.to_dense()
    assert (
        np.corrcoef(model.fit(plays()).to_dense().ravel(), before.ravel())[0, 1] > 0.95
    )
    for call in (
        lambda: model.recommend(by="rating"),
        lambda: model.predict(1, 1, return_std=True),
    ):
        with pytest.raises(ValueError, match="needs a model of ratings"):
            call()
    assert mcfast.Ensemble().fit(plays()).fit(stars().to_sparse()).input_kind is None


def test_a_user_with_no_history_gets_popular_items():
    counts = baskets()[0].to_frame()["item"].value_counts()
    assert counts[fitted("counts").recommend_for([], n=5).item].min() >= counts.iloc[10]


@pytest.mark.parametrize("values", [None, [3.0] * 4, [5, 5, 1, 4]])
def test_four_pairs_are_enough(values):
    model = mcfast.fit(Ratings([1, 1, 2, 3], ["tea", "jam", "oil", "tea"], values))
    assert model.recommend(3).item.tolist() == ["jam", "oil"]


def test_with_nothing_held_out_all_but_the_lists_are_those_of_bayesian_mf():
    model = mcfast.fit(TASTES, rank=8, validation_fraction=0)
    alone = mcfast.fit(TASTES, "BayesianMF", rank=8)
    assert_array_equal(
        model.predict(TASTES, return_std=True), alone.predict(TASTES, return_std=True)
    )
    assert_array_equal(model.item_factors_, alone.item_factors_)
    assert alone.fitted.attribute_names() <= set(dir(model))
    by_rating = model.recommend(by="rating")
    assert_frame_equal(by_rating.drop(columns="rating"), alone.recommend())
    assert_allclose(
        by_rating["rating"], alone.predict(by_rating.user, by_rating.item), rtol=1e-5
    )
    assert_frame_equal(
        model.recommend_for({0: 5}, by="rating").drop(columns="rating"),
        alone.recommend_for({0: 5}),
    )
    assert_frame_equal(model.explain(3, 7, by="rating"), alone.explain(3, 7))


def test_lists_from_ratings_follow_what_a_user_watches_and_likes():
    lists = mcfast.fit(TASTES).recommend(n=10)
    assert is_of_genre(lists).mean() > 0.7
    assert is_disliked(lists).mean() < 0.05


def test_one_star_steers_away_from_its_kind():
    model, genre = fitted("ratings"), [0, 8, 16, 24]
    liked, disliked = (
        model.recommend_for(dict.fromkeys(genre, value)).query("item < 400")
        for value in (5, 1)
    )
    assert (liked.item % 4 == 0).sum() >= 8
    assert not (disliked.item % 4 == 0).any()
    user, item = TASTES[is_disliked(TASTES) & (TASTES.rating == 1)].iloc[0, :2]
    parts = model.explain(user, item % 4 + 4 * 98)
    assert (
        parts["contribution"][parts["value"] == 1].sum()
        < 0
        < parts["contribution"][parts["value"] == 5].sum()
    )


def test_similar_items_where_the_stars_hold_no_taste():
    watched = TASTES.query("item < 400")
    watched = watched.assign(
        rating=np.random.default_rng(0).integers(1, 6, len(watched))
    )
    # Each has one rating.
    rare = pd.DataFrame({"user": range(200), "item": range(1000, 1200), "rating": 5})
    lists = mcfast.fit(pd.concat([watched, rare])).similar_items(range(400), n=5)
    assert ((lists.item < 400) & (lists.item % 4 == lists.similar_to % 4)).mean() > 0.9


def test_items_known_by_their_features_follow_taste():
    kinds = pd.DataFrame({"kind": [f"kind {item % 8}" for item in range(500)]})
    model = mcfast.fit(TASTES, item_features=kinds[:450], rank=8)
    lists = model.recommend([4, 5], n=100, items=range(420, 500), item_features=kinds)
    assert len(lists) == 160
    best = lists[lists["rank"] <= 10]
    assert (best.item % 4 == best.user % 4).all() and (best.rating > 4).all()


@pytest.mark.parametrize(
    "levels", [[1, 2, 3, 4, 5], [0, 1], [-10, -3, 8, 9, 10], [1, 5, 5, 5, 5, 5]]
)
def test_on_any_scale_the_lowest_rating_counts_against_and_an_outlier_has_no_say(
    levels,
):
    values = np.resize(np.array(levels, float), 600)
    entries = Ratings(
        np.arange(600), np.zeros(600, int), values, kind="ratings"
    ).by_user
    gains = ExplicitFeedback.of(entries, logarithmic=False).gains(entries).values
    assert gains[0] < 0 and gains.max() > 1
    spoiled = entries.with_values(np.r_[values[:-1], 1e9])
    assert_allclose(
        ExplicitFeedback.of(spoiled, logarithmic=False).gains(entries).values,
        gains,
        atol=0.02,
    )
