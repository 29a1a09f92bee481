"""What every model of counts promises."""

import warnings

import numpy as np
import pytest
from all_models import (
    FOR_COUNTS,
    every_model_of_counts,
)
from numpy.testing import assert_allclose, assert_array_equal
from samples import count_triples, plays
from sklearn.exceptions import ConvergenceWarning

import mcfast
from mcfast import Ratings

PERSONAL = [name for name in FOR_COUNTS if name != "Popular"]
COUNTS = plays()


@pytest.mark.parametrize("name", PERSONAL)
def test_beats_popularity_even_with_wild_counts(name):
    users, items, _ = count_triples()
    wild = np.rint(
        np.exp(np.random.default_rng(0).uniform(0, np.log(350_000), len(users)))
    )
    for counts in (COUNTS, Ratings(users, items, wild, kind="counts")):
        train, test = counts.split(0.2)
        assert mcfast.fit(train, name).score(test) > 2 * mcfast.fit(
            train, "popular"
        ).score(test)


@every_model_of_counts
def test_a_stored_zero_is_neither_a_positive_nor_seen(name):
    sparse, dense = (
        mcfast.fit(matrix, name)
        for matrix in (COUNTS.to_sparse(), COUNTS.to_sparse().toarray())
    )
    assert_allclose(dense.to_dense(), sparse.to_dense(), atol=1e-6)
    assert dense.recommend().equals(sparse.recommend())


@every_model_of_counts
def test_a_weight_of_zero_takes_a_row_out(name):
    matrix = COUNTS.to_sparse().toarray()
    weight = np.random.default_rng(0).random(matrix.shape) < 0.7
    weighted = mcfast.fit(
        Ratings.from_matrix(matrix, weight=weight * 1.0, kind="counts"), name
    )
    assert_allclose(
        weighted.to_dense(), mcfast.fit(matrix * weight, name).to_dense(), atol=1e-4
    )


@every_model_of_counts
def test_negative_and_empty_counts_are_refused(name):
    with pytest.raises(ValueError, match="leave out returns"):
        mcfast.fit(Ratings([1, 2], [1, 2], [3, -1]), name)
    with pytest.raises(ValueError, match="every count is zero"):
        mcfast.fit(np.zeros((4, 4)), name)


@every_model_of_counts
def test_users_with_no_history_get_the_popular_items_unclipped(name):
    matrix = COUNTS.to_sparse().toarray().clip(max=3)
    matrix[:, 9], matrix[0] = 3, 0
    model = mcfast.fit(Ratings.from_matrix(matrix, scale=(0, 3)), name)
    assert_array_equal(model.recommend([0, 999], n=1)["item"], [9, 9])
    assert model.scale_ is None


@pytest.mark.parametrize("name", ["ImplicitALS", "PLSA"])
def test_a_history_explains_the_whole_score(name):
    model = mcfast.fit(COUNTS, name, rank=4, max_iter=300, tol=0)
    parts = model.explain(5, 9)["contribution"]
    assert parts.iloc[:-1].sum() == pytest.approx(model.predict(5, 9)[0], rel=1e-3)


def test_a_warning_that_is_raised_leaves_no_scale_on_a_model_of_counts():
    model = mcfast.ImplicitALS(rank=2, max_iter=1)
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        model.fit(Ratings(*count_triples(), kind="counts", scale=(1, 1000)))
    assert model.scale_ is None
