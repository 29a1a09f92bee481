import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import low_rank

import mcfast
from mcfast import Ratings


def test_imputed_svd_is_the_svd_of_the_filled_matrix():
    observed = 3 + low_rank(noise=0.2)[1]
    model = mcfast.ImputedSVD(3, max_iter=60, tol=0, dtype="float64").fit(observed)
    user_means = np.nanmean(observed, axis=1, keepdims=True)
    left, values, right = np.linalg.svd(
        np.where(np.isnan(observed), np.nanmean(observed, axis=0), observed)
        - user_means
    )
    assert_allclose(model.singular_values_, values[:3])
    assert_allclose(
        model.to_dense(), user_means + left[:, :3] * values[:3] @ right[:3], atol=1e-8
    )
    scorer, ratings = model.fitted.scorer, model.fitted.ratings
    assert_allclose(
        model.fitted.scorer.fold_in(ratings.by_user, "user", scorer.items, 1).rows,
        scorer.users.rows,
        atol=1e-8,
    )
    assert_allclose(
        model.fitted.scorer.fold_in(ratings.by_item, "item", scorer.users, 1).rows,
        scorer.items.rows,
        atol=1e-8,
    )


def test_imputed_svd_finds_the_rank_and_refuses_weights():
    assert mcfast.ImputedSVD().fit(
        low_rank((200, 100), rank=5, density=0.7, noise=0.1)[1]
    ).rank_ in (5, 6, 7)
    with pytest.raises(ValueError, match="cannot use weights"):
        mcfast.ImputedSVD().fit(Ratings([1, 2], [1, 2], [3, 4], weight=[1, 2]))


def test_imputed_svd_updates_as_if_ratings_of_no_weight_were_absent():
    rng = np.random.default_rng(0)
    matrix, counted = rng.normal(size=(30, 20)), rng.random((30, 20)) < 0.7
    news = mcfast.Ratings([1, 30], [20, 2], [4.0, 2.0])
    masked = mcfast.ImputedSVD(3).fit(
        mcfast.Ratings.from_matrix(matrix, weight=counted)
    )
    plain = mcfast.ImputedSVD(3).fit(np.where(counted, matrix, np.nan))
    np.testing.assert_allclose(
        masked.update(news).to_dense(), plain.update(news).to_dense(), atol=1e-4
    )
