"""Candidates for each user, and vectors for an outside index, in every model."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from all_models import (
    FOR_COUNTS,
    NAMES,
    WITH_FACTORS,
    every_model,
    taken_by,
    triples_for,
)
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import mcfast
from mcfast.errors import UnknownIdWarning
from mcfast.scoring import item_item
from mcfast.scoring.scorer import Scorer

CANDIDATES = {3: list(range(40)), 0: [5, 1, 5, 9], 7: [], 2: [11], 999: [1, 2]}
HISTORIES = {3: {1: 5, 2: 1, 30: 4}, 0: {9: 2}, 7: {4: 4}, 2: {}, 999: {6: 3, 8: 5}}


@cache
def fitted(name):
    ratings = mcfast.Ratings(
        *triples_for(name), kind="counts" if name in FOR_COUNTS else None
    )
    return mcfast.fit(ratings, name, **taken_by(name, max_iter=5, tol=0))


@every_model
@pytest.mark.parametrize(
    "options",
    [{}, {"exclude_seen": False, "exclude": [1]}, {"exclude": {3: range(20)}}],
)
def test_own_candidates_give_what_one_call_for_each_user_gives(
    name, options, monkeypatch
):
    monkeypatch.setattr(item_item, "_GATHER_COST", 0)
    model = fitted(name)
    for lists_of, whom in (
        (model.recommend, list),
        (model.recommend_for, lambda users: {u: HISTORIES[u] for u in users}),
    ):
        alone = pd.concat(
            [
                lists_of(whom([user]), 40, items=items, **options)
                for user, items in CANDIDATES.items()
            ]
        )
        with monkeypatch.context() as patch:
            for cls in Scorer.types.values():  # the cost must follow the candidates
                patch.setattr(cls, "score_items", None, raising=False)
            together = lists_of(whom(CANDIDATES), 40, items=CANDIDATES, **options)
        assert_array_equal(together[["user", "rank"]], alone[["user", "rank"]])
        assert_allclose(together.score, alone.score, rtol=1e-3, atol=1e-5)
        assert set(zip(together.user, together.item, strict=True)) == set(
            zip(alone.user, alone.item, strict=True)
        )


def test_every_form_of_pairs():
    model = fitted("ALS")
    frame = pd.DataFrame(
        [(user, item) for user, items in CANDIDATES.items() for item in items],
        columns=["user", "item"],
    )
    arrays = {user: np.array(items, int) for user, items in CANDIDATES.items()}
    expected = model.recommend([0, 2, 3, 999], 3, items=CANDIDATES)
    for pairs in (
        CANDIDATES,
        arrays,
        frame,
        frame.groupby("user").item.agg(list),
        mcfast.Ratings.from_frame(frame),
    ):
        assert_frame_equal(model.recommend(n=3, items=pairs), expected)
        assert model.recommend(n=3, items=frame, exclude=pairs).empty
    assert model.recommend([0, 1], items={}).empty and model.recommend(items={}).empty
    with pytest.warns(UnknownIdWarning, match="777") as caught:
        assert model.recommend(
            [1, 0, 0], items={0: {777, 5}}, exclude_seen=False
        ).item.tolist() == [5, 5]
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="single history"):
        model.recommend_for({1: 5}, items={0: [1]})


def test_variety_stays_among_the_candidates():
    model, options = fitted("ALS"), {"diversity": 0.5, "novelty": 0.3}
    expected = pd.concat(
        [model.recommend(user, 5, items=CANDIDATES[user], **options) for user in (3, 0)]
    )
    assert_array_equal(
        model.recommend([3, 0], 5, items=CANDIDATES, **options).item, expected.item
    )


@pytest.mark.parametrize(
    "name",
    ["ALS", "BayesianMF", "SVDpp", "SoftImpute", "ImplicitALS", "PLSA", "Ensemble"],
)
def test_vectors_give_the_scores_less_a_constant(name):
    model = fitted(name)
    vectors, options = (
        model.user_vectors(HISTORIES),
        {"by": "rating"} if name == "Ensemble" else {},
    )
    lists = model.recommend_for(
        HISTORIES, len(model.item_ids_), exclude_seen=False, **options
    )
    scores = (
        lists.pivot(index="user", columns="item", values="score")
        .loc[list(HISTORIES)]
        .to_numpy()
    )
    assert (
        np.ptp(
            scores - vectors @ model.item_factors_.T - model.item_biases_, axis=1
        ).max()
        < 1e-4
    )
    assert_allclose(model.user_vectors(HISTORIES[0]), vectors[1:2], atol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["Baseline", "Popular", *(name for name in NAMES if name not in WITH_FACTORS)],
)
def test_a_model_without_factors_has_no_vectors(name):
    with pytest.raises(ValueError, match="no factors"):
        fitted(name).user_vectors({1: 5})
