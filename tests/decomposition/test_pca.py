import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from numpy.testing import assert_allclose
from samples import topics, tracks, with_gaps

import mcfast


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("shape", [(90, 25), (25, 90)])
def test_with_no_gaps_it_is_scikit_learns(shape, container):
    matrix = topics(*shape, 6, noise=0.3)
    ours = mcfast.PCA(4).fit(container(matrix))
    theirs = sklearn.decomposition.PCA(4, svd_solver="full").fit(matrix)
    for name in (
        "components_",
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7)
    assert_allclose(ours.transform(matrix), theirs.transform(matrix), atol=1e-7)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(1500, 20), (60, 600)])
def test_gaps_do_not_bias_the_shares_of_variance(shape, scale):
    matrix = topics(*shape, 3, noise=1.0)
    whole = mcfast.PCA(3, scale=scale).fit(matrix)
    gappy = mcfast.PCA(3, scale=scale).fit(with_gaps(matrix, 0.4))
    assert_allclose(
        gappy.explained_variance_ratio_, whole.explained_variance_ratio_, rtol=0.08
    )
    assert_allclose(gappy.components_ @ gappy.components_.T, np.eye(3), atol=1e-6)
    assert np.sum((gappy.components_ @ whole.components_.T) ** 2) > 0.85 * 3


def test_gaps_that_depend_on_another_column_do_not_bias_the_means():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(2000, 1)) + rng.normal(0, 0.5, (2000, 5))
    gappy = matrix.copy()
    gappy[matrix[:, 0] > 0, 1] = np.nan
    assert np.nanmean(gappy[:, 1]) < -0.6
    assert_allclose(mcfast.PCA(1).fit(gappy).mean_, matrix.mean(axis=0), atol=0.06)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_with_no_penalty_the_gradient_vanishes(shape, center):
    matrix = with_gaps(topics(*shape, 3, noise=0.2), 0.3)
    model = mcfast.PCA(3, center=center, reg=0, tol=1e-12)
    scores = model.fit_transform(matrix)
    residuals = np.nan_to_num(matrix - model.inverse_transform(scores))
    assert_allclose(residuals @ model.components_.T, 0, atol=1e-4)
    assert_allclose(scores.T @ residuals, 0, atol=1e-3)
    if center:
        assert_allclose(residuals.sum(axis=0), 0, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_banded_gaps_do_not_stall_it(seed):
    whole, band = tracks(seed)
    model = mcfast.PCA(4, center=False, reg=0)
    fitted = model.inverse_transform(model.fit_transform(band))
    assert np.nansum((fitted - band) ** 2) < np.nansum((whole - band) ** 2)


def test_banded_gaps_do_not_stall_lmafit():
    whole, band = tracks()
    rows, columns = np.nonzero(~np.isnan(band))
    fitted = mcfast.LMaFit(rank=4).fit(band).predict(rows, columns)
    assert np.sum((fitted - band[rows, columns]) ** 2) < np.nansum((whole - band) ** 2)


def test_no_rank_is_passed_over():
    assert mcfast.PCA().fit(topics(300, 60, 13, noise=0.02)).n_components_ == 13
