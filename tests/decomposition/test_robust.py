import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import with_gaps

import mcfast


def planted(noise=0.0, gross_share=0.1):
    rng = np.random.default_rng(0)
    low_rank = rng.normal(size=(200, 8)) @ rng.normal(size=(8, 150))
    sizes = rng.choice([-1, 1], low_rank.shape) * rng.uniform(3, 30, low_rank.shape)
    gross = sizes * (rng.random(low_rank.shape) < gross_share)
    return low_rank, gross, low_rank + gross + rng.normal(0, noise, low_rank.shape)


@pytest.mark.parametrize("share", [0, 0.3])
def test_an_exact_matrix_is_recovered(share):
    low_rank, gross, matrix = planted()
    matrix = with_gaps(matrix, share)
    model = mcfast.RobustPCA().fit(matrix)
    assert model.n_components_ == 8
    assert_allclose(model.low_rank_, low_rank, atol=1e-5)
    assert_allclose(model.sparse_, gross * ~np.isnan(matrix), atol=1e-5)


@pytest.mark.parametrize("gross_share", [0, 0.1])
def test_noise_is_told_from_gross_errors(gross_share):
    low_rank, gross, matrix = planted(0.1, gross_share)
    model = mcfast.RobustPCA().fit(matrix)
    assert np.count_nonzero((model.sparse_ != 0) != (gross != 0)) <= 2
    assert np.std(model.low_rank_ - low_rank) < 0.05
    assert_allclose(np.median(model.noise_), 0.1, rtol=0.25)


def test_a_new_rows_gross_errors_leave_its_scores_alone():
    low_rank, _, matrix = planted()
    model = mcfast.RobustPCA().fit(matrix[:150])
    fitted = model.inverse_transform(model.transform(matrix[150:]))
    assert_allclose(fitted, low_rank[150:], atol=1e-4)


@pytest.mark.parametrize(("shape", "rank"), [((150, 4), 3), ((100, 60), 20)])
def test_the_fit_has_the_rank_that_was_asked_for(shape, rank):
    matrix = 10 + np.random.default_rng(0).normal(size=shape)
    model = mcfast.RobustPCA(rank).fit(matrix)
    assert np.linalg.matrix_rank(model.low_rank_, tol=1) == rank
