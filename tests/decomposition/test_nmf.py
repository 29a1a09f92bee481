import numpy as np
import pytest
import sklearn.decomposition
from numpy.testing import assert_allclose
from samples import topics, with_gaps
from scipy.special import kl_div

import mcfast

COUNTS = np.random.default_rng(0).poisson(3 * topics(90, 40, 4)).astype(float)
LOSSES = {
    "frobenius": lambda counts, means: np.nansum((counts - means) ** 2) / 2,
    "kullback-leibler": lambda counts, means: np.nansum(kl_div(counts, means)),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_the_loss_is_as_low_as_scikit_learns(loss):
    ours = mcfast.NMF(4, beta_loss=loss)
    theirs = sklearn.decomposition.NMF(
        4, beta_loss=loss, solver="mu", init="nndsvda", max_iter=2000
    )
    fitted = ours.fit_transform(COUNTS) @ ours.components_
    rival = theirs.fit_transform(COUNTS) @ theirs.components_
    assert LOSSES[loss](COUNTS, fitted) < 1.001 * LOSSES[loss](COUNTS, rival)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_reported_error_is_that_of_the_observed_cells(loss, share):
    counts = with_gaps(COUNTS, share)
    model = mcfast.NMF(4, beta_loss=loss, l1=0.1)
    left = model.fit_transform(counts)
    assert left.min() >= 0 and model.components_.min() >= 0
    expected = np.sqrt(2 * LOSSES[loss](counts, left @ model.components_))
    assert_allclose(model.reconstruction_err_, expected, rtol=0.005)


@pytest.mark.parametrize("l1", [0, 3])
@pytest.mark.parametrize("loss", LOSSES)
def test_the_factors_meet_the_kkt_conditions(loss, l1):
    model = mcfast.NMF(4, beta_loss=loss, l1=l1, tol=1e-10, max_iter=20_000)
    left = model.fit_transform(COUNTS)
    right = model.components_
    means = left @ right
    slopes = means - COUNTS
    if loss == "kullback-leibler":
        slopes /= np.maximum(means, 1e-12)
        slopes[COUNTS == 0] = 1
    # Multiplicative updates near the optimum slowly. Their gradient is a difference of
    # terms as large as a component's sum.
    tolerance = 0.02 if loss == "frobenius" else 0.005 * left.sum(axis=0).mean()
    for factor, gradient in (left, slopes @ right.T), (right, left.T @ slopes):
        # A positive element has no gradient, and one at zero has none below zero.
        assert_allclose(np.minimum(factor, gradient + l1), 0, atol=tolerance)


def test_l1_makes_the_factors_sparser():
    plain, sparse = (mcfast.NMF(4, l1=l1).fit_transform(COUNTS) for l1 in (0, 20))
    assert np.mean(sparse == 0) > 1.5 * np.mean(plain == 0)


def test_a_negative_value_beside_a_gap_is_refused():
    with pytest.raises(ValueError, match=r"Negative.*-2"):
        mcfast.NMF(1).fit([[np.nan, 1], [-2, 3]])


def test_a_dominant_column_does_not_end_a_large_fit_early():
    matrix = topics(3000, 40, 3, noise=0.1)
    matrix[:, 0] = 1e4 * np.random.default_rng(1).random(3000)
    model = mcfast.NMF(4)
    errors = model.inverse_transform(model.fit_transform(matrix)) - matrix
    assert errors[:, 1:].std() < 0.12
