import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import mcfast

ESTIMATES = np.array([[1.0, 0.2], [1.3, 0.5], [0.8, 0.1], [1.1, 0.6], [0.9, 0.3]])
COVARIANCES = np.tile([[0.2, 0.05], [0.05, 0.1]], (5, 1, 1))


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 3)), columns=["x", "z", "y"])
    table = table.mask(rng.random(table.shape) < 0.15)
    return [
        smf.ols("y ~ x + z", drawn).fit() for drawn in mcfast.multiple_impute(table, 5)
    ]


def test_fitted_models_bring_their_variances_and_degrees_of_freedom(fits):
    by_hand = mcfast.pool(
        [fit.params for fit in fits], [fit.bse**2 for fit in fits], df=57
    )
    pd.testing.assert_frame_equal(mcfast.pool(fits), by_hand)


def test_terms_are_matched_by_their_labels(fits):
    estimates = [fit.params[:: (-1) ** k] for k, fit in enumerate(fits)]
    covariances = [fit.cov_params().iloc[::-1, [1, 2, 0]] for fit in fits]
    pd.testing.assert_frame_equal(
        mcfast.pool(estimates, covariances, df=57), mcfast.pool(fits)
    )


def test_a_joint_test_of_equal_fits_is_the_usual_f_test(fits):
    pooled = mcfast.pool(fits[:1] * 20, test=["x", "z"]).iloc[0]
    assert pooled["F"] == pytest.approx(fits[0].fvalue)
    assert pooled["p"] == pytest.approx(fits[0].f_pvalue, rel=0.02)


@pytest.mark.parametrize(
    ("df", "expected"),
    [(None, [2.011309, 49.98767, 0.1444998]), (40, [2.011309, 18.76767, 0.1616488])],
)
def test_the_joint_test_agrees_with_mitml(df, expected):
    """The expected F, degrees of freedom and p are those of R's mitml."""
    pooled = mcfast.pool(ESTIMATES, COVARIANCES, df=df, test=[0, 1])
    assert_allclose(pooled[["F", "df", "p"]].iloc[0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("variances", "terms", "message"),
    [
        (COVARIANCES, [0, 7], "must name some of the terms"),
        (np.ones((5, 2)), [0, 1], "needs their covariances"),
    ],
)
def test_a_joint_test_that_cannot_be_made(variances, terms, message):
    with pytest.raises(ValueError, match=message):
        mcfast.pool(ESTIMATES, variances, test=terms)


def test_cox_and_mixed_models_give_their_coefficients_by_name():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=80), "ward": np.arange(80) % 8})
    table["y"] = rng.exponential(size=80) + table.ward
    cox = smf.phreg("y ~ x", table).fit()
    mixed = smf.mixedlm("y ~ x", table, groups="ward").fit()
    assert mcfast.pool([cox] * 2).error["x"] == pytest.approx(cox.bse[0])
    assert_allclose(mcfast.pool([mixed] * 2).error, mixed.bse_fe)
