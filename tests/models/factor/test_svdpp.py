import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import star_triples, stars

import mcfast
from mcfast import Ratings
from mcfast.models.factor import sgd


def telling_choices(seed=0):
    """(users, items, values), in which users mostly see the items that they like."""
    rng = np.random.default_rng(seed)
    taste = np.outer(rng.choice([-1, 1], 400), rng.choice([-1, 1], 80))
    users, items = np.nonzero(rng.random(taste.shape) < np.where(taste > 0, 0.5, 0.15))
    return users, items, 3 + taste[users, items] + 0.7 * rng.standard_normal(len(users))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rank", [3, 16])
def test_ends_near_a_stationary_point_of_korens_objective(weighted, rank, monkeypatch):
    # The usual schedule ends long before the optimum.
    monkeypatch.setattr(sgd, "_HALF_RATE_EPOCH", 100)
    users, items, values = star_triples()
    weights = 1.0 + weighted * ((users + items) % 2)
    extra = np.random.default_rng(0).integers(60, size=(300, 2))
    model = mcfast.SVDpp(
        rank,
        0.1,
        implicit_reg=0.5,
        learning_rate=0.04,
        biases=False,
        max_iter=3000,
        tol=0,
        dtype="float64",
    )
    model.fit(
        Ratings(users, items, values - 3, weight=weights if weighted else None),
        implicit=extra,
    )

    seen, weight, rating = np.zeros((3, 120, 60))
    seen[users, items], seen[*extra.T], weight[users, items], rating[users, items] = (
        1,
        1,
        weights,
        values - 3,
    )
    pattern, reg = seen / np.sqrt(seen.sum(axis=1, keepdims=True)), 0.1 * model.unit_
    z, y, p = model.user_factors_, model.item_factors_, model.implicit_factors_
    errors = weight * (rating - z @ y.T)
    for pull, penalty in (
        (errors @ y, reg * weight.sum(axis=1)[:, None] * (z - pattern @ p)),
        (errors.T @ z, reg * weight.sum(axis=0)[:, None] * y),
        (pattern.T @ errors @ y, 0.5 * reg * weight.sum() / 60 * p),
    ):
        # What the noise of the steps leaves.
        assert np.linalg.norm(pull - penalty) < 0.1 * np.linalg.norm(penalty)


def test_what_a_user_has_seen_predicts_ratings_never_given():
    users, items, values = telling_choices()
    rated = users < 300
    train, test = (
        Ratings(users[part], items[part], values[part]) for part in (rated, ~rated)
    )
    model = mcfast.SVDpp(4).fit(
        train, implicit=np.column_stack([users[~rated], items[~rated]])
    )
    assert len(model.user_ids_) == 400
    assert -model.score(test) < -0.8 * mcfast.SVDpp(4).fit(train).score(
        test, unknown="baseline"
    )


def test_implicit_pairs_in_any_form():
    ratings, pairs = stars(), np.array([[0, 1], [5, 7], [5, 7], [119, 59]])
    matrix = scipy.sparse.coo_array(([1, 2, 1, 1, 0], np.vstack([pairs, [[3, 3]]]).T))
    expected = mcfast.fit(ratings, "svd++", implicit=pairs).to_dense()
    for implicit in (
        pd.DataFrame(pairs[:, ::-1], columns=["item", "user"]),
        matrix,
        Ratings(*pairs.T),
    ):
        assert_array_equal(
            mcfast.SVDpp().fit(ratings, implicit=implicit).to_dense(), expected
        )
    assert_allclose(mcfast.SVDpp().fit(ratings).to_dense(), expected, atol=0.5)
    with pytest.raises(ValueError, match="same ids"):
        mcfast.SVDpp().fit(ratings, implicit=[(1, 1000)])


def test_a_rate_that_is_too_high_backs_off():
    train, test = stars().split(0.2)
    assert -mcfast.SVDpp(learning_rate=50).fit(train).score(test) < 0.8
