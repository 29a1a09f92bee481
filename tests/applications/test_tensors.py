import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import mcfast


def sample(shape, rank, share, noise=0.0):
    rng = np.random.default_rng(0)
    truth = np.ones(rank)
    for length in shape:
        truth = truth[..., None, :] * rng.normal(size=(length, rank))
    truth = truth.sum(axis=-1) / truth.sum(axis=-1).std()
    return truth, np.where(
        rng.random(shape) < share, truth + noise * rng.normal(size=shape), np.nan
    )


@pytest.mark.parametrize(
    ("method", "shape", "share"),
    [
        ("factor", (20, 25, 15), 0.2),
        ("factor", (9, 1, 8, 10, 7), 0.3),
        ("nuclear", (20, 25, 15), 0.6),
    ],
)
def test_recovers_a_low_rank_tensor_and_leaves_the_rest(method, shape, share):
    truth, given = sample(shape, 2, share)
    before = given.copy()
    filled = mcfast.complete_tensor(given, method)
    assert np.sqrt(np.mean((filled - truth) ** 2)) < 1e-3
    np.testing.assert_array_equal(np.where(np.isnan(given), np.nan, filled), before)
    np.testing.assert_array_equal(given, before)


def test_factorisations_do_not_fit_the_noise():
    truth, given = sample((25, 25, 25), 3, 0.3, noise=0.3)
    assert np.std((mcfast.complete_tensor(given) - truth)[np.isnan(given)]) < 0.15


def test_no_small_change_lowers_the_sum_of_nuclear_norms():
    _, given = sample((5, 4, 3), 3, 0.7, noise=0.3)
    filled = mcfast.complete_tensor(given, "nuclear", tol=1e-8) - np.nanmean(given)

    def objective(tensor):
        unfoldings = (
            np.moveaxis(tensor, axis, 0).reshape(length, -1)
            for axis, length in enumerate(tensor.shape)
        )
        return sum(
            np.sqrt(len(matrix)) * np.linalg.norm(matrix, "nuc")
            for matrix in unfoldings
        )

    nudges = 1e-3 * np.eye(60)[np.isnan(given).ravel()].reshape(-1, 5, 4, 3)
    assert (
        min(objective(filled + nudge) for nudge in [*nudges, *-nudges])
        > objective(filled) - 1e-9
    )


def test_units_masks_and_precision():
    _, given = sample((12, 10, 8), 2, 0.5)
    filled = mcfast.complete_tensor(given)
    np.testing.assert_allclose(
        mcfast.complete_tensor(1e200 * given) / 1e200, filled, atol=1e-3
    )
    masked = np.ma.array(np.nan_to_num(given), np.float32, mask=np.isnan(given))
    assert mcfast.complete_tensor(masked).dtype == np.float32
    np.testing.assert_allclose(mcfast.complete_tensor(masked), filled, atol=1e-2)


@pytest.mark.parametrize("method", ["factor", "nuclear"])
@pytest.mark.parametrize(
    "values",
    [[[[1, np.nan, 3]]], [[[2, 2], [2, np.nan]]], [[[1, 2], [np.nan] * 2]] * 2],
)
def test_tiny_arrays(values, method):
    assert np.abs(mcfast.complete_tensor(values, method) - 2).max() <= 1.5


@pytest.mark.parametrize("method", ["factor", "nuclear"])
def test_the_same_bits_for_any_threads(method, eager_threads):
    _, given = sample((30, 25, 20), 2, 0.5)
    np.testing.assert_array_equal(
        *(
            mcfast.complete_tensor(given, method, max_iter=4, tol=0, n_jobs=n)
            for n in (1, 2)
        )
    )


def test_stopping_short_is_said():
    with pytest.warns(ConvergenceWarning):
        mcfast.complete_tensor(sample((8, 8, 8), 2, 0.5)[1], max_iter=3)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((3, 3)), "mcfast.complete"),
        ([[[np.nan]]], "no value"),
        ([[[1, np.inf]]], r"\(0, 0, 1\)"),
        ([[["a"]]], "numbers"),
    ],
)
def test_bad_input(array, message):
    with pytest.raises(ValueError, match=message):
        mcfast.complete_tensor(array)


def test_channels_in_different_units():
    truth, given = sample((20, 20, 4), 2, 0.7, noise=0.02)
    units, levels = np.array([1e5, 1, 1e-3, 1]), np.array([0, 1000, 0, 0])
    filled = (mcfast.complete_tensor(given * units + levels) - levels) / units
    assert np.sqrt(np.mean((filled - truth) ** 2, axis=(0, 1))).max() < 0.06


def test_progress_is_shown_when_asked(capsys):
    mcfast.complete_tensor(sample((8, 8, 8), 2, 0.5)[1], verbose=True)
    assert "Completing the tensor" in capsys.readouterr().err


def test_a_short_axis_keeps_a_weak_direction_that_the_long_axes_see():
    rng = np.random.default_rng(0)
    green = 0.15 * np.einsum(
        "i,j,k->ijk", *rng.choice([-1, 1], (2, 120)), [-0.5, 1, -0.5]
    )
    grey = sample((120, 120, 1), 3, 1)[0] + 0.5 * rng.normal(size=(120, 120, 1))
    hidden = rng.random(green.shape) < 0.7
    filled = mcfast.complete_tensor(np.where(hidden, np.nan, grey + green))
    assert (filled - grey)[hidden] @ green[hidden] > 0.35 * green[hidden] @ green[
        hidden
    ]
