"""Seeded awkward matrices through every model: the result is finite and usable, or the error is clear."""

import copy
import zlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import count_triples, star_triples

import mcfast
from mcfast.models import model_class, model_names

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SHAPES = [(1, 1), (1, 7), (7, 1), (2, 2), (3, 40), (40, 3), (17, 16), (33, 20)]
VALUES = {
    "stars": lambda rng, shape: rng.integers(1, 6, shape).astype(float),
    "constant": lambda rng, shape: np.full(shape, 3.0),
    "zero": lambda rng, shape: np.zeros(shape),
    "tiny": lambda rng, shape: 1e-30 * rng.random(shape),
    "huge": lambda rng, shape: 1e30 * rng.random(shape),
    "signed": lambda rng, shape: rng.standard_normal(shape),
    "far from zero": lambda rng, shape: 1e9 + rng.random(shape),
    "heavy tails": lambda rng, shape: np.exp(8 * rng.standard_normal(shape)),
}
# The refusals that such data may meet.
CLEAR = ("negative", "every count is zero", 'dtype="float64"')


def awkward_matrix(rng, kind):
    """With gaps, perhaps empty rows and columns or one full row, and read-only with odd strides."""
    m, n = shape = SHAPES[rng.integers(len(SHAPES))]
    seen = rng.random(shape) < rng.choice([0.1, 0.6, 1.0])
    if rng.random() < 0.5:
        seen[rng.integers(m)] = seen[:, rng.integers(n)] = False
    seen[rng.integers(m), slice(None) if rng.random() < 0.3 else rng.integers(n)] = True
    matrix = np.empty((2 * n, m), rng.choice([np.float32, np.float64]))[::-2].T
    matrix[:] = np.where(seen, VALUES[kind](rng, shape), np.nan)
    matrix.flags.writeable = False
    return matrix


def some_parameters(rng, name):
    choices = {"rank": [1, 3, 50], "biases": [True, False], "dtype": ["float32", "float64"]}
    taken = model_class(name)().get_params()
    params = {key: values[rng.integers(len(values))] for key, values in choices.items() if rng.random() < 0.5}
    return {key: value for key, value in (params | {"max_iter": 12}).items() if key in taken}


def generator(*words):
    return np.random.default_rng(zlib.crc32(repr(words).encode()))


def check_model(name, rng, kind, path):
    matrix, params = awkward_matrix(rng, kind), some_parameters(rng, name)
    try:
        model = mcfast.fit(mcfast.Ratings.from_matrix(matrix), name, **params)
    except ValueError as error:
        if not any(word in str(error) for word in CLEAR):
            raise
        return
    dense, value = model.to_dense(), float(np.nanmax(matrix))
    assert np.isfinite(dense).all()
    assert np.isfinite(model.predict([0, 99, 99], [99, 0, 99])).all()
    model.save(path)
    model = mcfast.load(path)
    assert_array_equal(model.to_dense(), dense)
    for lists in (model.recommend(n=3), model.recommend_for({0: value}, n=3)):
        assert np.isfinite(lists["score"]).all()
    model.update(mcfast.Ratings([0, 99], [99, 0], [value, value])).save(path)
    assert np.isfinite(mcfast.load(path).to_dense()).all()


def check_filling(rng, kind):
    table = awkward_matrix(rng, kind)
    seen = ~np.isnan(table)
    if not seen.any(axis=0).all():
        with pytest.raises(ValueError, match="no values in column"):
            mcfast.complete(table)
        table, seen = table[:, seen.any(axis=0)], seen[:, seen.any(axis=0)]
    imputer = mcfast.Imputer().fit(table)
    for filled in (mcfast.complete(table), mcfast.complete(pd.DataFrame(table)).to_numpy(), imputer.transform(table)):
        assert np.isfinite(filled).all()
        assert_array_equal(filled[seen], table[seen])
    assert np.isfinite(imputer.transform(np.full((1, table.shape[1]), np.nan))).all()


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("name", model_names())
def test_every_model_from_fit_to_update(name, kind, tmp_path):
    check_model(name, generator(name, kind), kind, tmp_path / "model")


@pytest.mark.parametrize("name", model_names())
def test_a_rating_of_weight_zero_is_as_good_as_absent(name):
    users, items, values = star_triples(shape=(20, 12), density=0.8)
    counted = np.arange(len(values)) >= 5
    params = {"max_iter": 12} if "max_iter" in model_class(name)().get_params() else {}
    weighted = mcfast.Ratings(users, items, np.where(counted, values, 1000), weight=1.0 * counted)
    absent = mcfast.Ratings(users[counted], items[counted], values[counted])
    assert_array_equal(mcfast.fit(weighted, name, **params).to_dense(), mcfast.fit(absent, name, **params).to_dense())


@pytest.mark.parametrize("name", [name for name in model_names() if model_class(name).input_kind != "counts"])
def test_newcomers_with_one_rating_get_plausible_predictions(name):
    users, items, values = star_triples(shape=(40, 24))
    model = mcfast.fit(mcfast.Ratings(users, items, values + 5), name)
    model.update(mcfast.Ratings([77, 78], [88, 0], [8.0, 8.0]))
    assert_allclose(model.predict([77, 78], [0, 88]), 8, atol=2)


def sparse_ratings(n_users=500, n_items=600):
    """Biases and noise alone, with a few ratings for most users and items, and none for many."""
    rng = np.random.default_rng(0)
    users, items = np.unique((rng.random((3000, 2)) ** 3 * [n_users, n_items]).astype(int), axis=0).T
    values = 7 + rng.normal(size=n_users)[users] + rng.normal(size=n_items)[items] + rng.normal(size=len(users))
    return scipy.sparse.coo_array((values, (users, items)), shape=(n_users, n_items))


@pytest.mark.parametrize("name", ["BayesianMF", "ALS", "SoftImpute", "GaussianPLSA"])
def test_cells_whose_row_and_column_are_both_empty_are_plausible(name):
    assert_allclose(mcfast.fit(sparse_ratings(), name).to_dense(), 7, atol=8)


@pytest.mark.parametrize("name", ["SGD", "SVDpp"])
def test_an_update_does_no_harm_where_stopping_early_stood_in_for_the_penalty(name):
    cells = sparse_ratings()
    train, rest = mcfast.Ratings(cells.row, cells.col, cells.data).split(0.3)
    (new, test), model = rest.split(0.5), mcfast.fit(train, name, biases=False)
    before = mcfast.evaluate(model, test)["rmse"]
    assert mcfast.evaluate(model.update(new), test)["rmse"] < 1.15 * before


@pytest.mark.parametrize("name", model_names())
def test_many_small_updates_end_near_one_large_one(name):
    counts = model_class(name).input_kind == "counts"
    triples = np.column_stack((count_triples if counts else star_triples)(shape=(90, 30)))
    first, *batches = np.split(triples[np.argsort(triples[:, 0], kind="stable")], range(250, len(triples), 20))
    model = mcfast.fit(mcfast.Ratings(*first.T), name)
    at_once = copy.copy(model).update(mcfast.Ratings(*np.vstack(batches).T)).to_dense()
    for batch in batches:
        model.update(mcfast.Ratings(*batch.T))
    assert np.sqrt(np.mean((model.to_dense() - at_once) ** 2)) < 0.6 * at_once.std()
    if name == "PLSA":
        assert_allclose(model.to_dense().sum(axis=1), 1, rtol=1e-4)


def test_one_tiny_rating_can_be_added_to(tmp_path):
    check_model("ALS", generator("ALS", "tiny", 13), "tiny", tmp_path / "model")


@pytest.mark.parametrize("name", ["ALS", "SGD", "SVDpp"])
def test_factors_that_have_shrunk_away_still_take_new_users(name):
    model = mcfast.fit(np.random.default_rng(0).integers(1, 6, (30, 20)), name, rank=2, max_iter=2, tol=0)
    for side in (model.fitted.form.users, model.fitted.form.items):
        side.rows *= 1e-22
    assert np.isfinite(model.update(mcfast.Ratings([99], [0], [5.0])).to_dense()).all()


@pytest.mark.parametrize("name", ["SVT", "LMaFit", "MinRank", "MinNuclearNorm", "BoxLowRank", "ALS"])
def test_an_empty_row_of_a_table_is_filled_like_the_others(name):
    table = np.outer(np.linspace(9, 11, 12), np.arange(1, 7))
    table[3] = np.nan
    assert_allclose(mcfast.complete(table, name)[3], 10 * np.arange(1, 7), rtol=0.15)


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("seed", range(3))
def test_tables_are_filled(kind, seed):
    check_filling(generator(kind, seed), kind)
