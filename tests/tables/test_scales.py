import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import low_rank
from scipy.optimize import minimize

import mcfast
from mcfast.tables.blend import stacking_weights
from mcfast.tables.outliers import Screen
from mcfast.tables.settings import Settings


@pytest.fixture
def rng():
    return np.random.default_rng(4)


def hidden(whole, rng, share=0.2):
    return np.where(rng.random(whole.shape) < share, np.nan, whole)


@pytest.mark.parametrize("width", [8, 50])
def test_giants_and_dwarfs_are_filled_in_proportion(rng, width):
    whole = np.exp(
        rng.normal(20, 3, (120, 1))
        + np.cumsum(rng.normal(0.05, 0.05, (120, width)), axis=1)
    )
    assert_allclose(mcfast.complete(hidden(whole, rng)), whole, rtol=0.35)


def test_rows_in_their_own_units(rng):
    whole = np.vstack(
        [
            1e9 * rng.lognormal(0, 2, (15, 1)) * np.linspace(1, 3, 45),
            rng.normal(0, 1, (25, 45)),
        ]
    )
    whole[15:] += rng.uniform(-50, 90, (25, 1))
    assert np.abs(mcfast.complete(hidden(whole, rng)) - whole)[15:].max() < 6


@pytest.mark.parametrize("width", [6, 50])
def test_an_outlier_spoils_neither_its_column_nor_its_row(width):
    whole, gappy = low_rank((200, width), 2, 0.85, noise=0.2)
    row = np.isnan(gappy[:, 1:]).any(axis=1).argmax()
    gappy[row, 0] = whole[row, 0]
    clean = np.std((mcfast.complete(gappy) - whole)[np.isnan(gappy)])
    gappy[row, 0] = -9999
    filled = mcfast.complete(gappy)
    assert np.std((filled - whole)[np.isnan(gappy)]) < 1.1 * clean
    assert filled[row, 0] == -9999


def test_a_long_tail_is_not_taken_for_outliers(rng):
    table = np.column_stack(
        [rng.lognormal(0, 1, 2000), rng.poisson(0.02, 2000), rng.standard_t(3, 2000)]
    )
    screen = Screen(table, np.zeros(3, int), Settings())
    lognormal, counts, heavy = np.isnan(screen.cleaned(table)).sum(axis=0)
    assert lognormal == counts == 0
    # This distribution has one cell in 700 past ten robust standard deviations.
    assert heavy <= 6


@pytest.mark.parametrize(("slope", "expected"), [(3, 385), (-0.5, 52.5), (-2, 0)])
def test_a_clear_trend_is_followed_but_not_through_zero(rng, slope, expected):
    x = np.arange(100.0)
    y = np.where(x < 45, 100 + slope * (x + rng.normal(0, 2, 100)), np.nan)
    filled = mcfast.complete(np.column_stack([x, y]))
    assert filled[95, 1] == pytest.approx(expected, abs=15)
    assert filled[:, 1].min() > 0


def test_a_ceiling_is_kept(rng):
    x = np.linspace(0, 2, 200)
    y = np.where(x < 1.15, np.minimum(100 * x + rng.normal(0, 3, 200), 100), np.nan)
    assert mcfast.complete(np.column_stack([x, y]))[:, 1].max() == 100


def test_a_handful_of_rows():
    filled = mcfast.complete(
        [[10, 5.2], [20, np.nan], [30, 14.8], [np.nan, 20.1], [50, 25], [60, 30.3]]
    )
    assert_allclose([filled[1, 1], filled[3, 0]], [10, 40], rtol=0.08)


def test_curves_and_steps_are_learned(rng):
    x = rng.uniform(-2, 2, (600, 2))
    whole = np.column_stack(
        [x, x[:, 0] ** 2, np.sign(x[:, 0] * x[:, 1])]
    ) + 0.05 * rng.normal(size=(600, 4))
    gappy = whole.copy()
    gappy[:100, 2:] = np.nan
    assert (
        np.std(mcfast.complete(gappy)[:100, 2:] - whole[:100, 2:], axis=0)
        < [0.25, 0.45]
    ).all()


def test_a_gaussian_table_needs_no_mixtures():
    imputer = mcfast.Imputer().fit(low_rank((1500, 4), 2, 0.8, noise=0.5)[1])
    assert not imputer.filler_.stack.worthwhile


def test_blend_weights_have_the_least_error(rng):
    errors = rng.normal(size=(4, 4)) @ rng.normal(size=(4, 500)) + rng.normal(0, 3, 500)
    best = minimize(
        lambda weights: np.mean((weights @ errors) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    assert_allclose(stacking_weights(errors, np.full(4, 0.25), 0.0), best.x, atol=1e-4)


def test_an_exact_copy_is_followed_exactly(rng):
    whole = rng.normal(size=(300, 6))[:, [0, 0, 1, 2, 3, 4, 5]]
    gappy = hidden(whole, rng)
    copied = ~np.isnan(gappy[:, 1])
    assert_allclose(mcfast.complete(gappy)[copied, 0], whole[copied, 0], atol=0.01)
