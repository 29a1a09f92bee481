"""Seeded awkward matrices through every model: the result is finite and usable, or the
error is clear.
"""

import zlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from all_models import (
    FOR_COUNTS,
    WITH_RANK,
    every_model,
    taken_by,
)
from numpy.testing import assert_allclose, assert_array_equal
from samples import star_triples, very_sparse_stars

import mcfast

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
USERS, ITEMS, STARS = star_triples((12, 8))
EDGES = {
    "one rating": ([0], [0], [4.0]),
    "one tiny rating": ([0], [0], [3e-31]),
    "one row": ([0] * 5, range(5), [1, 2, 3, 4, 5.5]),
    "one column": (range(5), [0] * 5, [1, 2, 3, 4, 5.5]),
    "constant": (np.arange(400) // 20, np.arange(400) % 23, np.full(400, 3.0)),
    "empty rows": (2 * USERS, 2 * ITEMS, STARS),
    "one user rated everything": (
        [0] * 20 + [1, 2, 3],
        [*range(20), 4, 4, 9],
        1 + np.arange(23) % 5,
    ),
    "tiny": (USERS, ITEMS, 1e-30 * STARS),
    "huge": (USERS, ITEMS, 1e30 * STARS),
}


def awkward_matrix(rng, kind):
    """With gaps, perhaps empty rows and columns or one full row, and read-only with odd
    strides.
    """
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
    choices = {
        "rank": [1, 3, 50],
        "biases": [True, False],
        "dtype": ["float32", "float64"],
    }
    params = {
        key: values[rng.integers(len(values))]
        for key, values in choices.items()
        if rng.random() < 0.5
    }
    return taken_by(name, max_iter=12, **params)


def generator(*words):
    return np.random.default_rng(zlib.crc32(repr(words).encode()))


def check_from_fit_to_update(model, value, path):
    dense = model.to_dense()
    assert np.isfinite(dense).all()
    assert np.isfinite(model.predict([0, 99, 99], [99, 0, 99])).all()
    model.save(path)
    model = mcfast.load(path)
    assert_array_equal(model.to_dense(), dense)
    for lists in (model.recommend(n=3), model.recommend_for({0: value}, n=3)):
        assert np.isfinite(lists["score"]).all()
    model.update(mcfast.Ratings([0, 99], [99, 0], [value, value])).save(path)
    assert np.isfinite(mcfast.load(path).to_dense()).all()


@pytest.mark.parametrize("kind", VALUES)
@every_model
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_random_awkward_matrix(name, kind, tmp_path):
    rng = generator(name, kind)
    matrix, params = awkward_matrix(rng, kind), some_parameters(rng, name)
    ratings, largest = mcfast.Ratings.from_matrix(matrix), float(np.nanmax(matrix))
    if name in FOR_COUNTS and (np.nanmin(matrix) < 0 or largest == 0):
        with pytest.raises(
            ValueError, match="negative" if largest else "every count is zero"
        ):
            mcfast.fit(ratings, name, **params)
    else:
        check_from_fit_to_update(
            mcfast.fit(ratings, name, **params), largest, tmp_path / "model"
        )


@pytest.mark.parametrize("edge", EDGES)
@every_model
def test_an_edge_case_under_default_settings(name, edge, tmp_path):
    users, items, values = map(np.array, EDGES[edge])
    if edge == "empty rows":
        ratings = scipy.sparse.coo_array((values, (users, items)))
    else:
        ratings = mcfast.Ratings(
            users, items, values, time=users + items if np.ptp(values) else 0 * users
        )
    check_from_fit_to_update(
        mcfast.fit(ratings, name), values.max(), tmp_path / "model"
    )


@pytest.mark.parametrize("name", WITH_RANK)
def test_a_rank_above_the_dimensions(name, tmp_path):
    model = mcfast.fit(
        mcfast.Ratings(USERS, ITEMS, STARS), name, rank=50, max_iter=5, tol=0
    )
    check_from_fit_to_update(model, 5, tmp_path / "model")


@every_model
def test_read_only_strided_columns_give_the_same_model(name):
    table, params = (
        np.column_stack([USERS, ITEMS, STARS.astype(int)]),
        taken_by(name, max_iter=3, tol=0),
    )
    table.flags.writeable = False
    plain, strided = (
        mcfast.fit(mcfast.Ratings(*columns), name, **params)
        for columns in (table.T.copy(), table[::-1].T)
    )
    assert_array_equal(
        strided.predict(table[:, 0], table[:, 1]), plain.predict(USERS, ITEMS)
    )


@every_model
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_rating_of_weight_zero_is_as_good_as_absent(name):
    users, items, values = star_triples(shape=(20, 12), density=0.8)
    counted = np.arange(len(values)) >= 5
    params = taken_by(name, max_iter=12)
    weighted = mcfast.Ratings(
        users, items, np.where(counted, values, 1000), weight=1.0 * counted
    )
    absent = mcfast.Ratings(users[counted], items[counted], values[counted])
    assert_array_equal(
        mcfast.fit(weighted, name, **params).to_dense(),
        mcfast.fit(absent, name, **params).to_dense(),
    )


@pytest.mark.parametrize("name", ["BayesianMF", "ALS", "SoftImpute", "GaussianPLSA"])
def test_cells_whose_row_and_column_are_both_empty_are_plausible(name):
    assert_allclose(
        mcfast.fit(very_sparse_stars((500, 600), 3000, skew=3), name).to_dense(),
        7,
        atol=8,
    )


@pytest.mark.parametrize(
    "name", ["SVT", "LMaFit", "MinRank", "MinNuclearNorm", "BoxLowRank", "ALS"]
)
def test_an_empty_row_of_a_table_is_filled_like_the_others(name):
    table = np.outer(np.linspace(9, 11, 12), np.arange(1, 7))
    table[3] = np.nan
    assert_allclose(mcfast.complete(table, name)[3], 10 * np.arange(1, 7), rtol=0.15)


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_tables_are_filled(kind, seed):
    table = awkward_matrix(generator(kind, seed), kind)
    seen = ~np.isnan(table)
    if not seen.any(axis=0).all():
        with pytest.warns(UserWarning, match="no values in column"):
            mcfast.complete(table)
        table, seen = table[:, seen.any(axis=0)], seen[:, seen.any(axis=0)]
    imputer = mcfast.Imputer().fit(table)
    for filled in (
        mcfast.complete(table),
        mcfast.complete(pd.DataFrame(table)).to_numpy(),
        imputer.transform(table),
    ):
        assert np.isfinite(filled).all()
        assert_array_equal(filled[seen], table[seen])
    assert np.isfinite(imputer.transform(np.full((1, table.shape[1]), np.nan))).all()
