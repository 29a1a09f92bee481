"""The mathematics and the odd inputs of `recommend_for`, `update`, `explain` and varied lists."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from samples import count_triples, low_rank, star_triples, stars
from sklearn.exceptions import ConvergenceWarning

import mcfast
from mcfast import Ratings
from mcfast.data.merging import merged
from mcfast.models.serving import updating

rows = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 9), st.integers(1, 3)), min_size=1)


@given(rows, rows, st.sampled_from(["ratings", "counts"]))
def test_merging_agrees_with_a_dictionary(old, new, kind):
    old, new = ({(user, item): rest for user, item, *rest in part} for part in (old, new))
    expected = {pair: value for pair, (value, _) in old.items()}
    for pair, (value, weight) in new.items():
        expected[pair] = value * weight + (expected.get(pair, 0) if kind == "counts" else 0)
    (values, _), (more, weights) = (np.array(list(part.values())).T for part in (old, new))
    parts = Ratings(*zip(*old, strict=True), values, kind=kind), Ratings(*zip(*new, strict=True), more, weight=weights)
    both, _ = merged(*parts)
    pairs = zip(both.users, both.items, strict=True)
    assert dict(zip(pairs, both.values * both.weights, strict=True)) == pytest.approx(expected)


def test_every_spelling_of_a_history():
    model, history = mcfast.fit(stars(), "als"), {3: 5.0, 9: 1.0}
    row = pd.Series(history).reindex(range(60))
    frame = pd.DataFrame({"Movie": [9, 3], "Rating": [1, 5]})
    for spelling in (pd.Series(history), row.rename("ann"), list(history.items()), frame):
        assert_frame_equal(model.recommend_for(spelling), model.recommend_for(history))
    assert_frame_equal(model.recommend_for(row.to_numpy()[None]), model.recommend_for([history]))
    refused = {"needs values": [3], "row of a matrix": row.to_numpy(), "twice": [(3, 1), (3, 2)], "item 3 .*": {3: "x"}}
    for cause, spelling in refused.items():
        with pytest.raises(ValueError, match=cause):
            model.recommend_for(spelling)
    counts = mcfast.fit(Ratings(*count_triples(), kind="counts"), rank=4)
    for spelling in ([3, 9, 3], pd.Series([3, 9, 3], index=[20, 21, 22], name="item_id"), {3: 2, 9: 1, 11: 0}):
        assert_frame_equal(counts.recommend_for(spelling, 60), counts.recommend_for({3: 2, 9: 1}, 60))


def test_update_takes_ids_of_another_type_and_wider_values():
    model = mcfast.fit(stars(), "als")
    before = model.predict([9, 10, 100], 1)
    model.update([("ann", 0), (500, 0)], [7, 6]).update([("al", 0), (-1, 0)], [1, 2])
    assert_array_equal(model.predict([9, 10, 100], 1), before)
    assert (model.scale_, len(model.user_ids_)) == ((1, 7), 124)
    with pytest.raises(ValueError, match="counts or no values"):
        model.update(pd.DataFrame({"user": [1], "item": [1]}))
    with pytest.raises(ValueError, match="outside this model's scale"):
        mcfast.fit(Ratings(*star_triples(), scale=(1, 5)), "baseline").update([(1, 1)], [50])


@pytest.mark.parametrize("context", ["times", "features", "an early stop"])
def test_known_ratings_again_keep_what_only_the_fit_knew(context):
    users, items, values = star_triples()
    ratings = Ratings(users, items, values + (users + items) % 2, time=1e9 + 86_400 * ((users + items) % 2))
    if context == "times":
        model = mcfast.fit(ratings)
    else:
        ratings = stars()
        options = {"user_features": np.random.default_rng(0).normal(size=(120, 3))}
        model = mcfast.fit(ratings, **options) if context == "features" else mcfast.fit(ratings, "sgd")
    assert_allclose(copy.copy(model).update(ratings).predict(ratings), model.predict(ratings), atol=1e-4)


def test_settled_items_wait_but_not_for_long(monkeypatch):
    monkeypatch.setattr(updating, "_AFFORDABLE_RATINGS", 0)
    model = mcfast.fit(low_rank((120, 10), density=1)[1], "als", rank=2)
    moved = []
    for user in range(120, 180):
        before = model.item_biases_[0]
        moved.append(model.update([(user, 0)], [3.0]).item_biases_[0] != before)
    assert (120 + np.flatnonzero(moved) + 1).tolist() == [138, 165]  # just above 1.2 ** 27 and 1.2 ** 28
    before = model.item_biases_[0]
    assert model.update([(0, 0)], [9.0]).item_biases_[0] > before


@pytest.mark.parametrize("n_items", [40, 700])
def test_contributions_are_those_of_the_ridge_regression(n_items):
    model = mcfast.fit(low_rank((30, n_items), noise=0.1)[1], "als", rank=3, reg=0.05, dtype="float64")
    parts = model.explain(4, 7)[:-1]
    rated = parts["item"].to_numpy(int)
    design = np.column_stack([np.ones(n_items), model.item_factors_])
    penalties = np.diag([model.bias_reg_[0], *[0.05 * model.unit_ * len(rated)] * 3])
    slopes = design[rated] @ np.linalg.solve(design[rated].T @ design[rated] + penalties, design[7])
    assert_allclose(parts["contribution"], slopes * (parts["value"] - model.offset_ - model.item_biases_[rated]), 1e-6)


def test_a_varied_list_is_the_documented_greedy_choice():
    model = mcfast.fit(stars(), "als", rank=4, dtype="float64")
    candidates = model.recommend(5, n=100)
    items = candidates["item"].to_numpy()
    score, novelty = (
        (x - x.min()) / np.ptp(x) for x in (candidates["score"], -np.log(np.bincount(stars().items)[items]))
    )
    directions = model.item_factors_[items] / np.linalg.norm(model.item_factors_[items], axis=1, keepdims=True)
    chosen = []
    for _ in range(8):
        worth = 0.6 * (0.7 * score.to_numpy() + 0.3 * novelty)
        worth -= 0.4 * (directions @ directions[chosen].T).max(axis=1, initial=-1)
        worth[chosen] = -np.inf
        chosen.append(worth.argmax())
    assert_array_equal(model.recommend(5, n=8, diversity=0.4, novelty=0.3)["item"], items[chosen])


@pytest.mark.parametrize("unit", [1, 1e12])
def test_a_large_batch_refines_known_rows_and_solves_new_ones(unit, monkeypatch):
    users, items, values = star_triples(density=0.6)
    late = (np.arange(len(users)) % 20 == 0) | (users == 7)
    model = mcfast.fit(Ratings(users[~late], items[~late], unit * values[~late]), "als")
    batch, known = Ratings(users[late], items[late], unit * values[late]), np.arange(120) != 7
    exact = copy.copy(model).update(batch).to_dense() / unit
    monkeypatch.setattr(updating, "_AFFORDABLE_RATINGS", 0)
    refined = copy.copy(model).update(batch).to_dense() / unit
    assert 0 < np.std(refined - exact) < 0.2 * np.std(model.to_dense() / unit - exact[known])
    assert_allclose(refined[7], exact[7], atol=0.05)


def test_a_batch_that_reaches_nearly_everybody_leaves_the_rest_alone():
    model = mcfast.fit(stars(), "als")
    before = model.user_factors_
    after = model.update(Ratings(np.arange(1, 120), np.zeros(119, int), np.full(119, 5))).user_factors_
    assert (after != before).any(axis=1).tolist() == [False] + 119 * [True]


def test_popular_scores_stay_shares_of_the_users_after_an_update():
    users, items, values = count_triples()
    first, late = (Ratings(users[part], items[part], values[part], kind="counts") for part in (users < 9, users >= 9))
    whole = mcfast.fit(Ratings(users, items, values, kind="counts"), "popular")
    assert_allclose(mcfast.fit(first, "popular").update(late).to_dense(), whole.to_dense())


def test_a_warning_that_is_raised_leaves_no_scale_on_a_model_of_counts():
    model = mcfast.ImplicitALS(rank=2, max_iter=1)
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        model.fit(Ratings(*count_triples(), kind="counts", scale=(1, 1000)))
    assert model.scale_ is None


@pytest.mark.parametrize("name", ["NeuralSVD", "KernelRefit"])
@pytest.mark.parametrize("base", [mcfast.SVDpp(rank=4), mcfast.SGD(rank=4, reg=0), mcfast.ALS(rank=4)], ids=repr)
def test_a_second_stage_updates_its_base_as_the_base_would_itself(name, base):
    batch = Ratings([3, 3, 500, 500], [1, 900, 1, 2], [5, 4, 1, 2])
    staged, alone = mcfast.fit(stars(), name, base=base).update(batch), mcfast.fit(stars(), base).update(batch)
    assert_array_equal(staged.user_factors_, alone.user_factors_)
    assert_array_equal(staged.item_factors_, alone.item_factors_)


def test_predicting_ratings_looks_only_at_the_ids_that_they_use():
    model, matrix = mcfast.fit(stars(), "baseline"), np.full((200, 60), np.nan)
    matrix[[3, 5], [7, 2]] = 1
    assert_array_equal(model.predict(Ratings.from_matrix(matrix), unknown="raise"), model.predict([3, 5], [7, 2]))
    with pytest.raises(ValueError, match="user 500 is unknown"):
        model.predict(Ratings([3, 500], [1, 1], [1, 1]), unknown="raise")
