"""What every model of counts promises, and the mathematics of Popular and ImplicitALS."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import count_triples

import mcfast
from mcfast import Ratings
from mcfast.models import model_class, model_names

FOR_COUNTS = [name for name in model_names() if model_class(name).input_kind == "counts"]
PERSONAL = [name for name in FOR_COUNTS if name != "Popular"]
COUNTS = Ratings(*count_triples(), kind="counts")


def test_counts_get_implicit_als():
    assert isinstance(mcfast.fit(COUNTS), mcfast.ImplicitALS)


@pytest.mark.parametrize("name", PERSONAL)
def test_beats_popularity_even_with_wild_counts(name):
    users, items, _ = count_triples()
    wild = np.rint(np.exp(np.random.default_rng(0).uniform(0, np.log(350_000), len(users))))
    for counts in (COUNTS, Ratings(users, items, wild, kind="counts")):
        train, test = counts.split(0.2)
        assert mcfast.fit(train, name).score(test) > 2 * mcfast.fit(train, "popular").score(test)


@pytest.mark.parametrize("name", FOR_COUNTS)
def test_a_stored_zero_is_neither_a_positive_nor_seen(name):
    sparse, dense = (mcfast.fit(matrix, name) for matrix in (COUNTS.to_sparse(), COUNTS.to_sparse().toarray()))
    assert_allclose(dense.to_dense(), sparse.to_dense(), atol=1e-6)
    assert dense.recommend().equals(sparse.recommend())


@pytest.mark.parametrize("name", FOR_COUNTS)
def test_a_weight_of_zero_takes_a_row_out(name):
    matrix = COUNTS.to_sparse().toarray()
    weight = np.random.default_rng(0).random(matrix.shape) < 0.7
    weighted = mcfast.fit(Ratings.from_matrix(matrix, weight=weight * 1.0, kind="counts"), name)
    assert_allclose(weighted.to_dense(), mcfast.fit(matrix * weight, name).to_dense(), atol=1e-4)


@pytest.mark.parametrize("name", FOR_COUNTS)
def test_negative_and_empty_counts_are_refused(name):
    with pytest.raises(ValueError, match="leave out returns"):
        mcfast.fit(Ratings([1, 2], [1, 2], [3, -1]), name)
    with pytest.raises(ValueError, match="every count is zero"):
        mcfast.fit(np.zeros((4, 4)), name)


@pytest.mark.parametrize("name", FOR_COUNTS)
def test_users_with_no_history_get_the_popular_items_unclipped(name):
    matrix = COUNTS.to_sparse().toarray().clip(max=3)
    matrix[:, 9], matrix[0] = 3, 0
    model = mcfast.fit(Ratings.from_matrix(matrix, scale=(0, 3)), name)
    assert_array_equal(model.recommend([0, 999], n=1)["item"], [9, 9])
    assert model.scale_ is None


def test_popular_counts_users_and_not_plays():
    model = mcfast.fit(Ratings([1, 2, 3, 3], ["a", "a", "a", "b"], [1, 1, 1, 1000], kind="counts"), "popular")
    assert_allclose(model.predict(1, ["a", "b", "new"]), [1, 1 / 3, 0])


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
@pytest.mark.parametrize(("confidence", "balance", "scale_reg"), [("linear", 0, False), ("damped", 0.4, True)])
def test_implicit_als_reaches_a_stationary_point_of_its_objective(solver, confidence, balance, scale_reg):
    options = {"confidence": confidence, "balance": balance, "scale_reg": scale_reg, "solver": solver}
    model = mcfast.ImplicitALS(4, 3.0, alpha=2, max_iter=400, tol=0, dtype="float64", **options).fit(COUNTS)
    counts, x, y = COUNTS.to_sparse().toarray(), model.user_factors_, model.item_factors_
    clicked = counts > 0
    typical = np.exp(np.log(np.where(clicked, counts, 1)).sum(1) / clicked.sum(1))[:, None]
    c = 1 + 2 * (counts if confidence == "linear" else np.sqrt(np.log2(1 + counts / typical)))
    a, b = ((clicked.sum(axis) / clicked.sum(axis).mean()) ** -balance for axis in (1, 0))
    user_reg, item_reg = 3 * a * c.mean(1) ** scale_reg, 3 * b * c.mean(0) ** scale_reg
    errors = x @ y.T - clicked
    pull = np.outer(a, b) * c * errors

    assert_allclose(pull @ y + user_reg[:, None] * x, 0, atol=1e-4)
    assert_allclose(pull.T @ x + item_reg[:, None] * y, 0, atol=1e-4)
    objective = model.history_["objective"]
    assert objective.iloc[-1] == pytest.approx(
        (pull * errors).sum() + user_reg @ (x**2).sum(1) + item_reg @ (y**2).sum(1)
    )
    assert objective.diff().max() < 1e-8
    form = model.fitted.form
    assert_allclose(model._fold_in(COUNTS.by_user, "user", form.items).rows, form.users.rows, atol=1e-4)
    assert_allclose(model._fold_in(COUNTS.by_item, "item", form.users).rows, form.items.rows, atol=1e-4)


def test_implicit_als_refuses_a_confidence_beyond_its_precision():
    with pytest.raises(ValueError, match="lower alpha"):
        mcfast.ImplicitALS(confidence="linear").fit(Ratings([1], [1], [1e20]))


@pytest.mark.parametrize("name", ["ImplicitALS", "PLSA"])
def test_a_history_explains_the_whole_score(name):
    model = mcfast.fit(COUNTS, name, rank=4, max_iter=300, tol=0)
    parts = model.explain(5, 9)["contribution"]
    assert parts.iloc[:-1].sum() == pytest.approx(model.predict(5, 9)[0], rel=1e-3)
