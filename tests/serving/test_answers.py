"""The mathematics and the odd inputs of `predict`, `recommend_for`, `explain` and
varied lists.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from samples import low_rank, plays, stars

import mcfast
from mcfast import Ratings


def test_every_spelling_of_a_history():
    model, history = mcfast.fit(stars(), "als"), {3: 5.0, 9: 1.0}
    row = pd.Series(history).reindex(range(60))
    frame = pd.DataFrame({"Movie": [9, 3], "Rating": [1, 5]})
    for spelling in (
        pd.Series(history),
        row.rename("ann"),
        list(history.items()),
        frame,
    ):
        assert_frame_equal(model.recommend_for(spelling), model.recommend_for(history))
    assert_frame_equal(
        model.recommend_for(row.to_numpy()[None]), model.recommend_for([history])
    )
    refused = {
        "needs values": [3],
        "row of a matrix": row.to_numpy(),
        "twice": [(3, 1), (3, 2)],
        "item 3 .*": {3: "x"},
    }
    for cause, spelling in refused.items():
        with pytest.raises(ValueError, match=cause):
            model.recommend_for(spelling)
    counts = mcfast.fit(plays(), rank=4)
    for spelling in (
        [3, 9, 3],
        pd.Series([3, 9, 3], index=[20, 21, 22], name="item_id"),
        {3: 2, 9: 1, 11: 0},
    ):
        assert_frame_equal(
            counts.recommend_for(spelling, 60), counts.recommend_for({3: 2, 9: 1}, 60)
        )


@pytest.mark.parametrize("n_items", [40, 700])
def test_contributions_are_those_of_the_ridge_regression(n_items):
    model = mcfast.fit(
        low_rank((30, n_items), noise=0.1)[1], "als", rank=3, reg=0.05, dtype="float64"
    )
    parts = model.explain(4, 7)[:-1]
    rated = parts["item"].to_numpy(int)
    design = np.column_stack([np.ones(n_items), model.item_factors_])
    penalties = np.diag([model.bias_reg_[0], *[0.05 * model.unit_ * len(rated)] * 3])
    slopes = design[rated] @ np.linalg.solve(
        design[rated].T @ design[rated] + penalties, design[7]
    )
    assert_allclose(
        parts["contribution"],
        slopes * (parts["value"] - model.offset_ - model.item_biases_[rated]),
        1e-6,
    )


def test_a_varied_list_is_the_documented_greedy_choice():
    model = mcfast.fit(stars(), "als", rank=4, dtype="float64")
    candidates = model.recommend(5, n=100)
    items = candidates["item"].to_numpy()
    score, novelty = (
        (x - x.min()) / np.ptp(x)
        for x in (candidates["score"], -np.log(np.bincount(stars().items)[items]))
    )
    directions = model.item_factors_[items] / np.linalg.norm(
        model.item_factors_[items], axis=1, keepdims=True
    )
    chosen = []
    for _ in range(8):
        worth = 0.6 * (0.7 * score.to_numpy() + 0.3 * novelty)
        worth -= 0.4 * (directions @ directions[chosen].T).max(axis=1, initial=-1)
        worth[chosen] = -np.inf
        chosen.append(worth.argmax())
    assert_array_equal(
        model.recommend(5, n=8, diversity=0.4, novelty=0.3)["item"], items[chosen]
    )


def test_predicting_ratings_looks_only_at_the_ids_that_they_use():
    model, matrix = mcfast.fit(stars(), "baseline"), np.full((200, 60), np.nan)
    matrix[[3, 5], [7, 2]] = 1
    assert_array_equal(
        model.predict(Ratings.from_matrix(matrix), unknown="raise"),
        model.predict([3, 5], [7, 2]),
    )
    with pytest.raises(ValueError, match="user 500 is unknown"):
        model.predict(Ratings([3, 500], [1, 1], [1, 1]), unknown="raise")


def test_two_columns_are_users_and_items_unless_a_name_says_otherwise():
    model = mcfast.fit(stars(), "baseline")
    for columns in (
        {"a": [3], "b": [7]},
        {"b": [7], "user": [3]},
        {"item": [7], "a": [3]},
    ):
        assert_array_equal(model.predict(pd.DataFrame(columns)), model.predict(3, 7))
    assert model.predict([]).shape == (0,)


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda model: model.predict([1, 2], [1, 2, 3]), "equally many"),
        (
            lambda model: model.predict(pd.DataFrame({"a": [1], "b": [1], "c": [1]})),
            "cannot tell the user and item",
        ),
        (lambda model: model.explain([1, 2], 3), "one user and one item"),
        (lambda model: model.recommend(items=model.item_ids_ > 5), "not a mask"),
        (
            lambda model: model.recommend_for({1: 5}, exclude={1: [2]}),
            "exclude is a list of items",
        ),
        (
            lambda model: model.score(Ratings([500], [1], [3]), unknown="nan"),
            "every pair",
        ),
    ],
)
def test_a_question_with_no_answer_names_its_fault(ask, cause):
    with pytest.raises(ValueError, match=cause):
        ask(mcfast.fit(stars(), "baseline"))
