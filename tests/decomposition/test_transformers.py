"""What `PCA`, `NMF` and `RobustPCA` all promise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import topics, with_gaps
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import mcfast

MODELS = [
    mcfast.PCA(3),
    mcfast.PCA(3, reg=0.1),
    mcfast.NMF(3),
    mcfast.NMF(3, beta_loss="kullback-leibler"),
    mcfast.RobustPCA(3),
]
KINDS = [mcfast.PCA, mcfast.NMF, mcfast.RobustPCA]
WHOLE = topics(80, 20, 3, noise=0.02)
GAPPY = with_gaps(WHOLE, 0.2)


@pytest.fixture(params=MODELS, ids=repr)
def model(request):
    return clone(request.param)


@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learns_checks_pass(kind):
    check_estimator(kind(), on_skip=None)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("kind", KINDS)
def test_the_number_of_components_is_found(kind, share):
    matrix = with_gaps(topics(200, 30, 4, noise=0.05), share)
    assert kind().fit(matrix).n_components_ == 4


def test_scores_give_back_the_gaps(model):
    fitted = model.inverse_transform(model.fit_transform(GAPPY))
    assert np.median(np.abs(fitted - WHOLE)[np.isnan(GAPPY)]) < 0.05


def test_a_rows_scores_depend_on_that_row_alone(model):
    scores = model.fit_transform(GAPPY)
    assert_allclose(model.transform(GAPPY[5:9]), scores[5:9], atol=1e-6)


def test_a_frame_keeps_its_labels(model):
    frame = pd.DataFrame(GAPPY).add_prefix("c").add_prefix("r", axis=0)
    scores = model.fit_transform(frame.astype("Float64"))
    fitted = model.inverse_transform(scores)
    assert fitted.index.equals(frame.index)
    assert fitted.columns.equals(frame.columns)
    assert model.loadings_.index.equals(frame.columns)
    assert_allclose(scores, clone(model).fit_transform(GAPPY))
    with pytest.raises(ValueError, match="order"):
        model.transform(frame.iloc[:, ::-1])
    assert isinstance(
        model.set_output(transform="polars").transform(frame), pl.DataFrame
    )


def test_reordered_columns_are_refused_if_numbered_too(model):
    frame = pd.DataFrame(GAPPY)
    with pytest.raises(ValueError, match="order"):
        model.fit(frame).transform(frame.iloc[:, ::-1])


def test_what_a_sparse_matrix_lacks_is_zero(model):
    matrix = np.where(np.quantile(WHOLE, 0.15) < WHOLE, WHOLE, 0)
    expected = model.inverse_transform(model.fit_transform(matrix))
    scores = model.fit_transform(scipy.sparse.csr_array(matrix))
    assert_allclose(model.inverse_transform(scores), expected, atol=0.02)


def test_what_ratings_lack_is_missing(model):
    rows, columns = np.nonzero(~np.isnan(GAPPY))
    ratings = mcfast.Ratings(rows, columns, GAPPY[rows, columns], kind="ratings")
    expected = model.inverse_transform(model.fit_transform(GAPPY))
    fitted = model.inverse_transform(model.fit_transform(ratings))
    assert_allclose(fitted.sort_index().sort_index(axis=1), expected, atol=0.05)


def test_an_empty_row_and_an_empty_column_do_no_harm(model):
    matrix = GAPPY.copy()
    matrix[0] = np.nan
    matrix[:, 0] = np.nan
    fitted = model.inverse_transform(model.fit_transform(matrix))
    assert np.isnan(fitted[:, 0]).all()
    assert_allclose(fitted[0, 1:], WHOLE[:, 1:].mean(axis=0), rtol=0.2)
    assert np.median(np.abs(fitted - WHOLE)[1:, 1:]) < 0.05


def test_threads_and_pickling_change_nothing(model):
    matrix = with_gaps(topics(1500, 40, 3, noise=0.05), 0.2)
    scores = model.set_params(n_jobs=1).fit_transform(matrix)
    model.set_params(n_jobs=2).fit(matrix)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(matrix), scores)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.full((5, 5), np.nan), "every cell is missing"),
        (np.ones((5, 2)), "n_components=3"),
        (pd.DataFrame({"a": [1.0, 2.0], "town": ["x", "y"]}), "town"),
    ],
)
def test_bad_input_is_named(model, matrix, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(matrix)
