import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import plays

import mcfast
from mcfast import Ratings


def closed_form(clicks, reg):
    inverse = np.linalg.inv(clicks.T @ clicks + reg * np.eye(clicks.shape[1]))
    return np.eye(len(inverse)) - inverse / inverse.diagonal()


@pytest.mark.parametrize("reg", [1e-3, 1, 50])
@pytest.mark.parametrize("shape", [(700, 600), (40, 300), (280, 600), (3, 1)], ids=str)
def test_it_is_the_papers_formula_on_the_pattern(shape, reg, eager_threads):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.3 * rng.random(shape[1]), shape) + (np.arange(shape[1]) == 0)
    # Two equal columns, which only the penalty tells apart.
    counts[:, -1] = counts[:, 0]
    model = mcfast.EASE(reg, n_jobs=1).fit(scipy.sparse.csr_array(counts))
    weights = closed_form(1.0 * (counts > 0), reg)
    assert_allclose(model.item_weights_, weights, atol=1e-4)
    assert_allclose(model.to_dense(), (counts > 0) @ weights, atol=1e-3)
    assert_array_equal(
        mcfast.EASE(reg, n_jobs=3).fit(scipy.sparse.csr_array(counts)).to_dense(),
        model.to_dense(),
    )


def test_an_update_is_a_fit_to_everything_at_the_same_penalty():
    first, more = plays().split(0.3)
    model = mcfast.EASE().fit(first).update(more).update([(900, 901)], [1])
    assert_array_equal(
        model.to_dense(), mcfast.EASE(model.reg_).fit(model.fitted.ratings).to_dense()
    )


def test_the_penalty_is_the_best_that_was_tried():
    model = mcfast.EASE().fit(plays(shape=(400, 200)))
    assert len(model.history_) >= 3
    assert (
        model.reg_ == model.history_["reg"][model.history_["validation_ndcg"].idxmax()]
    )


def test_similar_items_are_partial_correlations_and_users_keep_to_their_group():
    ratings = plays()
    model, clicks = (
        mcfast.EASE(5).fit(ratings),
        1.0 * (ratings.to_sparse().toarray() > 0),
    )
    inverse = np.linalg.inv(clicks.T @ clicks + 5 * np.eye(60))
    partial = -inverse / np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
    assert_allclose(
        model.similar_items(n=3)["score"], -np.sort(-partial)[:, :3].ravel(), atol=1e-5
    )
    alike = model.similar_users(n=3)
    assert (alike["user"] % 4 == alike["similar_to"] % 4).mean() > 0.9


def test_scores_sum_the_historys_weights_and_no_history_gets_the_popular_items():
    model = mcfast.EASE(5).fit(plays())
    parts = model.explain(7, 11)[:-1]
    assert_allclose(
        parts["contribution"], model.item_weights_[parts["item"].astype(int), 11]
    )
    assert_allclose(
        model.recommend_for([])["score"],
        mcfast.Popular().fit(plays()).recommend_for([])["score"],
    )


def test_a_catalogue_that_cannot_fit_is_refused_with_its_size():
    ids = np.arange(1_000_000)
    with pytest.raises(
        MemoryError, match=r"1,000,000 x 1,000,000 items would need 6,000\.0 GB"
    ):
        mcfast.EASE().fit(Ratings(ids % 7, ids))
