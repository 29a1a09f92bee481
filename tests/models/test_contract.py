"""What every model promises. A new model is tested here as soon as its family exports
it.
"""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from all_models import (
    FOR_COUNTS,
    FOR_RATINGS,
    WITH_FACTORS,
    every_model,
    every_model_of_ratings,
    list_columns,
    triples_for,
)
from numpy.testing import assert_allclose, assert_array_equal
from samples import star_triples
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import mcfast
from mcfast import Ratings
from mcfast.models.registry import model_class


def triples(name):
    users, items, values = triples_for(name)
    return (
        np.array([f"u{user:03}" for user in users], object),
        10**15 + 7 * items,
        values,
    )


def as_ratings(name, users, items, values):
    return Ratings(users, items, values, kind=model_class(name).input_kind)


@cache
def fitted(name):
    train, test = as_ratings(name, *triples(name)).split(0.2)
    return mcfast.fit(train, name), train, test


@every_model
def test_is_exported_and_unfitted_until_fit(name):
    model = getattr(mcfast, name)()
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        model.predict([1], [1])


@every_model
def test_fitted_attributes(name):
    model, train, _ = fitted(name)
    assert_array_equal(model.user_ids_, train.user_ids)
    assert {"user_ids_", "history_"} <= set(dir(model))
    if name in WITH_FACTORS:
        assert model.user_factors_.shape == (train.n_users, model.rank_)
        assert model.item_factors_.shape == (train.n_items, model.rank_)
    assert model.converged_
    assert len(model.history_) == model.n_iter_ > 0


@every_model_of_ratings
def test_finds_the_tastes_that_biases_miss(name):
    """The ratings have two factors, which take the error to half of the biases' own."""
    model, train, test = fitted(name)
    error = mcfast.evaluate(model, test)["rmse"]
    if name == "Baseline":
        assert error < 0.95 * np.sqrt(np.mean((test.values - train.values.mean()) ** 2))
    else:
        share = 0.9 if name in ("ImputedSVD", "GaussianPLSA", "BoxLowRank") else 0.65
        assert error < share * mcfast.evaluate(fitted("Baseline")[0], test)["rmse"]


@pytest.mark.parametrize("name", [name for name in FOR_COUNTS if name != "Popular"])
def test_finds_the_groups_that_popularity_misses(name):
    model, _, test = fitted(name)
    assert model.score(test) > 4 * fitted("Popular")[0].score(test)


@every_model
def test_every_way_to_ask_agrees(name):
    model, _, test = fitted(name)
    expected = model.predict(test.users, test.items)
    frame = pd.DataFrame({"Item ID": test.items, "User ID": test.users})
    for pairs in (test, frame, list(zip(test.users, test.items, strict=True))):
        assert_array_equal(model.predict(pairs), expected)
    dense = pd.DataFrame(model.to_dense(), model.user_ids_, model.item_ids_).stack()
    assert_allclose(
        dense[list(zip(test.users, test.items, strict=True))],
        expected,
        rtol=1e-4,
        atol=1e-5,
    )


@every_model
def test_lists_hold_the_best_unseen_items(name):
    model, train, _ = fitted(name)
    by_prediction = {"by": "rating"} if name == "Ensemble" else {}
    lists = model.recommend(n=5, **by_prediction)
    assert list(lists.columns) == ["user", *list_columns(name)]
    assert lists.merge(train.to_frame(), on=["user", "item"]).empty
    unseen = np.where(train.to_sparse().toarray() > 0, -np.inf, model.to_dense())
    predicted = model.predict(lists["user"], lists["item"])
    assert_allclose(
        predicted.reshape(-1, 5), -np.sort(-unseen)[:, :5], rtol=1e-4, atol=1e-5
    )
    assert_allclose(
        np.clip(lists["score"], *(model.scale_ or (-np.inf, np.inf))),
        predicted,
        rtol=1e-4,
        atol=1e-5,
    )
    one = model.recommend("u007", n=1000, **by_prediction)
    assert len(one) == train.n_items - np.count_nonzero(train.users == "u007")
    assert_array_equal(one["item"][:5], lists["item"][lists["user"] == "u007"])


@every_model
def test_unknown_ids(name):
    model, train, _ = fitted(name)
    users, items = ["nobody", "u001", "nobody", "u001"], [10**15, 5, 5, 10**15]
    fallback = model.predict(users, items)
    assert np.isfinite(fallback).all()
    if name in FOR_RATINGS:
        assert abs(fallback[2] - train.values.mean()) < 0.5
    assert_array_equal(
        np.isnan(model.predict(users, items, unknown="nan")), [True, True, True, False]
    )
    with pytest.raises(ValueError, match="'nobody' is unknown"):
        model.predict(users, items, unknown="raise")
    with pytest.raises(ValueError, match="these ids are numbers"):
        model.predict(["u001"], [str(10**15)])
    assert len(model.recommend("nobody", n=3)) == 3


@every_model
def test_saving_and_pickling_lose_nothing(name, tmp_path):
    model, _, test = fitted(name)
    model.save(tmp_path / "model")
    for copy in (mcfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert dir(copy) == dir(model)
        assert_array_equal(copy.predict(test), model.predict(test))
        pd.testing.assert_frame_equal(copy.recommend(), model.recommend())
        pd.testing.assert_frame_equal(copy.history_, model.history_)


@every_model
def test_same_result_for_any_threads_row_order_and_refit(name, eager_threads):
    model, train, test = fitted(name)
    again = clone(model).set_params(n_jobs=3).fit(test)
    again.fit(
        as_ratings(name, train.users[::-1], train.items[::-1], train.values[::-1])
    )
    assert_array_equal(again.predict(test), model.predict(test))


@every_model_of_ratings
def test_scaling_the_values_scales_the_predictions(name):
    model, train, test = fitted(name)
    scaled = mcfast.fit(Ratings(train.users, train.items, 1000 * train.values), name)
    assert_allclose(scaled.predict(test) / 1000, model.predict(test), atol=5e-3)


@every_model
def test_sparse_input_keeps_its_shape_and_is_not_modified(name):
    users, items, values = triples_for(name)
    matrix = scipy.sparse.csr_array((values, (users, items)), shape=(123, 62))
    before = matrix.copy()
    dense = mcfast.fit(matrix, name).to_dense()
    assert dense.shape == (123, 62)
    assert np.isfinite(dense).all()
    assert (matrix != before).nnz == 0


@pytest.mark.parametrize(
    "name", [name for name in WITH_FACTORS if name not in ("Popular", "Ensemble")]
)
@pytest.mark.parametrize("side", ["user", "item"])
def test_folding_in_known_rows_nearly_restores_them(name, side):
    model, train, _ = fitted(name)
    scorer = getattr(model.fitted.scorer, "base", model.fitted.scorer)
    entries, own, other = (
        (train.by_user, scorer.users, scorer.items)
        if side == "user"
        else (train.by_item, scorer.items, scorer.users)
    )
    folded = scorer.fold_in(entries, side, other, 1)
    assert type(folded) is type(own) and folded.per_row().keys() == own.per_row().keys()
    before, after = (
        rows.rows @ other.rows.T + rows.biases[:, None] for rows in (own, folded)
    )
    assert np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.9
    alone = scorer.fold_in(entries.take_rows(np.array([5])), side, other, 1)
    assert_allclose(alone.rows[0], folded.rows[5], rtol=1e-5, atol=1e-7)


@every_model
def test_bad_parameters_are_named(name):
    parameters = model_class(name)().get_params().keys() - {"verbose"}
    assert parameters
    for parameter in parameters:
        for value in (
            ["nonsense"]
            if parameter in ("n_jobs", "lower", "upper")
            else ["nonsense", -1]
        ):
            with pytest.raises(
                ValueError, match="nonsense|base" if parameter == "base" else parameter
            ):
                mcfast.fit(fitted(name)[1], name, **{parameter: value})


@every_model_of_ratings
def test_score_is_minus_the_rmse(name):
    model, _, test = fitted(name)
    assert model.score(test) == pytest.approx(
        -np.sqrt(np.mean((model.predict(test) - test.values) ** 2))
    )


def test_grid_search_finds_the_useful_rank():
    users, items, values = star_triples()
    search = GridSearchCV(
        mcfast.ALS(), {"rank": [1, 2]}, cv=KFold(3, shuffle=True, random_state=0)
    )
    assert search.fit(np.column_stack([users, items]), values).best_params_ == {
        "rank": 2
    }
