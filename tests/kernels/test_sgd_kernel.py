import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import star_triples

from mcfast import Ratings
from mcfast._kernels import sgd
from mcfast._kernels.padding import padded
from mcfast.models.factor.grid import Grid
from mcfast.models.problem import Problem


def small_grid(dtype, weighted=False):
    users, items, values = star_triples((30, 20))
    ratings = Ratings(users, items, values, weight=values / 3 if weighted else None)
    return ratings, Grid(Problem(ratings.by_user, 0.0, 1.0, np.dtype(dtype)), seed=1)


def test_grid_holds_each_rating_once_in_bands_that_do_not_overlap():
    ratings, grid = small_grid(np.float32, weighted=True)
    order = np.lexsort((grid.items, grid.users))
    assert_array_equal(grid.values[order], ratings.by_user.values)
    assert_allclose(grid.weights, grid.values / 3, rtol=1e-6)
    cells = np.repeat(np.arange(grid.n_bands**2), np.diff(grid.cell_starts))
    for ids, bands in ((grid.users, cells // grid.n_bands), (grid.items, cells % grid.n_bands)):
        assert len(set(zip(ids, bands, strict=True))) == len(set(ids))


@pytest.mark.parametrize("rank", [3, 32, 40, 64, 128])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("weighted", "l1"), [(False, 0.0), (True, 0.05)])
def test_epoch_matches_plain_numpy(rank, dtype, weighted, l1):
    ratings, grid = small_grid(dtype, weighted)
    rng = np.random.default_rng(0)
    x, y = (rng.normal(0, 0.1, (n, rank)) for n in ratings.shape)
    bx, by = (rng.random((n, 2)) for n in ratings.shape)
    state = [padded(x, dtype), padded(y, dtype), bx.astype(dtype), by.astype(dtype)]
    shifts, losses = np.array([1, 0]), np.zeros(4)
    sgd.epoch(
        grid.cell_starts,
        grid.users,
        grid.items,
        grid.values,
        grid.weights,
        shifts,
        0.02,
        0.01,
        0.1,
        l1,
        *state,
        losses,
        2,
    )

    loss = 0.0
    for cell in (2 * band + (band + shift) % 2 for shift in shifts for band in range(2)):
        for k in range(*grid.cell_starts[cell : cell + 2]):
            u, i, w = grid.users[k], grid.items[k], grid.weights[k] if weighted else 1
            error = grid.values[k] - bx[u, 0] - by[i, 0] - x[u] @ y[i]
            loss += w * error**2
            bx[u, 0] += 0.01 * w * (error - bx[u, 1] * bx[u, 0])
            by[i, 0] += 0.01 * w * (error - by[i, 1] * by[i, 0])
            new = np.array([x[u] + 0.02 * w * error * y[i], y[i] + 0.02 * w * error * x[u]]) / (1 + 0.02 * w * 0.1)
            x[u], y[i] = np.sign(new) * np.maximum(np.abs(new) - 0.02 * w * l1, 0)
    for got, expected in zip(state, (x, y, bx, by), strict=True):
        assert_allclose(got[:, : expected.shape[1]], expected, atol=1e-5)
    assert losses.sum() == pytest.approx(loss, rel=1e-5)
