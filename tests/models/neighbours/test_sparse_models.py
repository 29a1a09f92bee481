import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import count_triples, plays
from sklearn.linear_model import ElasticNet
from sklearn.metrics.pairwise import cosine_similarity

import mcfast
from mcfast import Ratings
from mcfast.models.neighbours import scorer

COUNTS = plays()
PATTERN = (COUNTS.to_sparse().toarray() > 0).astype(float)
both = pytest.mark.parametrize("name", ["ItemKNN", "SLIM"])


def test_item_knn_keeps_the_largest_cosines():
    weights = (
        mcfast.ItemKNN(7, user_damping=0, target_damping=0.5)
        .fit(COUNTS)
        .item_weights_.toarray()
    )
    cosines = cosine_similarity(PATTERN.T) - np.eye(60)
    assert_array_equal(np.count_nonzero(weights, axis=0), 7)
    assert_allclose(weights[weights > 0], cosines[weights > 0], rtol=1e-5)
    assert_allclose(
        np.sort(weights, axis=0)[-7:], np.sort(cosines, axis=0)[-7:], rtol=1e-5
    )


def test_slim_is_a_positive_elastic_net():
    weights = (
        mcfast.SLIM(3, 1, relative_reg=0, user_damping=0, n_passes=200)
        .fit(COUNTS)
        .item_weights_.toarray()
    )
    net = ElasticNet(
        4 / len(PATTERN), l1_ratio=1 / 4, fit_intercept=False, positive=True, tol=1e-8
    )
    for item in (0, 17, 59):
        assert_allclose(
            weights[:, item],
            net.fit(PATTERN * (np.arange(60) != item), PATTERN[:, item]).coef_,
            atol=2e-3,
        )


@both
def test_scores_and_their_parts_follow_the_weights(name):
    model = mcfast.fit(COUNTS, name, n_neighbours=10)
    weights = model.item_weights_.toarray()
    assert_allclose(model.to_dense(), PATTERN @ weights, rtol=1e-5)
    parts = model.explain(5, 9)[:-1]
    assert_allclose(parts["contribution"], weights[parts["item"].astype(int), 9])
    assert_allclose(model.similar_items(9, n=3)["score"], np.sort(weights[9])[:-4:-1])


@both
def test_a_list_goes_on_with_popular_items(name):
    model = mcfast.fit(
        Ratings([1, 1, 2, 3, 3, 4], ["tea", "jam", "oil", "oil", "salt", "oil"]), name
    )
    assert model.recommend_for(["tea"])["item"].tolist() == ["jam", "oil", "salt"]


@both
def test_a_large_update_learns_the_items_that_changed_most(name, monkeypatch):
    monkeypatch.setattr(scorer, "_AFFORDABLE_PAIRS", 0)
    users, items, _ = count_triples(shape=(200, 120))
    is_late = items == 30
    model = mcfast.fit(Ratings(users[~is_late], items[~is_late]), name, n_neighbours=25)
    before = model.item_weights_.toarray()
    after = model.update(
        Ratings(users[is_late], items[is_late])
    ).item_weights_.toarray()
    whole = mcfast.fit(
        Ratings(users, items), name, n_neighbours=25
    ).item_weights_.toarray()
    assert_allclose(after[:, 30], whole[:, 30], atol=1e-4)
    assert np.all(model.recommend_for([30], n=5)["item"] % 4 == 30 % 4)
    others = np.flatnonzero(np.arange(120) % 4 != 30 % 4)
    assert_array_equal(
        np.delete(after, 30, axis=0)[:, others], before[:, others - (others > 30)]
    )
