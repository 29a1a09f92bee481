import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import star_triples

from mcfast import Ratings
from mcfast._kernels import sgd
from mcfast._kernels.padding import padded
from mcfast.models.factor.grid import Grid
from mcfast.solvers.problem import Problem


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
    for ids, bands in (
        (grid.users, cells // grid.n_bands),
        (grid.items, cells % grid.n_bands),
    ):
        assert len(set(zip(ids, bands, strict=True))) == len(set(ids))


def test_grid_groups_each_users_entries_in_fours():
    ratings = Ratings(*star_triples((30, 200)))
    grid = Grid(Problem(ratings.by_user, 0.0, 1.0, np.dtype(np.float32)), seed=1)
    for users in np.split(grid.users, grid.cell_starts[1:-1]):
        groups = users[: len(users) // 4 * 4].reshape(-1, 4)
        assert (
            np.count_nonzero(np.ptp(groups, axis=1) == 0)
            == np.sum(np.bincount(users) // 4)
            > 0
        )


def step_together(x, y, scalars, u, items, values):
    (bias, rate, bias_decay, decay), of_items, old = (
        scalars[0][u],
        scalars[1][items],
        x[u].copy(),
    )
    errors = values - bias - of_items[:, 0] - y[items] @ old
    scalars[0][u, 0] = (1 - bias_decay) ** 4 * bias + 0.5 * rate * errors.sum()
    scalars[1][items, 0] = (1 - of_items[:, 2]) * of_items[:, 0] + 0.5 * of_items[
        :, 1
    ] * errors
    x[u] = (1 - decay) ** 4 * old + rate * errors @ y[items]
    y[items] = (1 - of_items[:, 3:]) * y[items] + np.outer(of_items[:, 1] * errors, old)
    return errors @ errors


@pytest.mark.parametrize("rank", [3, 32, 40, 64, 128])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("weighted", "l1"), [(False, 0.0), (True, 0.05)])
def test_epoch_matches_plain_numpy(rank, dtype, weighted, l1):
    ratings, grid = small_grid(dtype, weighted)
    rng = np.random.default_rng(0)
    x, y = (rng.normal(0, 0.1, (n, rank)) for n in ratings.shape)
    scalars = [rng.random((n, 4)) * [1, 0.05, 0.02, 0.02] for n in ratings.shape]
    state = [
        padded(x, dtype),
        padded(y, dtype),
        *(side.astype(dtype) for side in scalars),
    ]
    losses = np.zeros(4)
    sgd.epoch(
        grid.cell_starts,
        grid.users,
        grid.items,
        grid.values,
        grid.weights,
        2,
        1,
        0.5,
        l1,
        *state,
        losses,
        2,
    )

    loss = 0.0
    for cell in (1, 2, 0, 3):
        first, last = grid.cell_starts[cell : cell + 2]
        together = set()
        for k in range(first, last):
            if (
                not weighted
                and (k - first) % 4 == 0
                and k + 4 <= last
                and len(set(grid.users[k : k + 4])) == 1
            ):
                together = set(range(k, k + 4))
                loss += step_together(
                    x,
                    y,
                    scalars,
                    grid.users[k],
                    grid.items[k : k + 4],
                    grid.values[k : k + 4],
                )
            if k in together:
                continue
            # Products are taken four at a time.
            if (k - first) % 4 == 0 or k >= last - (last - first) % 4:
                products = (x @ y.T)[grid.users, grid.items]
            u, i, w = grid.users[k], grid.items[k], grid.weights[k] if weighted else 1
            error = grid.values[k] - scalars[0][u, 0] - scalars[1][i, 0] - products[k]
            loss += w * error**2
            for own, other, row in (
                (x[u], y[i].copy(), scalars[0][u]),
                (y[i], x[u].copy(), scalars[1][i]),
            ):
                bias, rate, bias_decay, decay = row
                row[0] += w * (0.5 * rate * error - bias_decay * bias)
                own += w * (rate * error * other - decay * own)
                own[:] = np.sign(own) * np.maximum(np.abs(own) - w * rate * l1, 0)
    for got, expected in zip(state, (x, y, *scalars), strict=True):
        assert_allclose(got[:, : expected.shape[1]], expected, atol=1e-5)
    assert losses.sum() == pytest.approx(loss, rel=1e-5)


def test_any_number_of_threads_gives_the_rounds_in_order(monkeypatch):
    monkeypatch.setattr("mcfast.models.factor.grid._CELL_ENTRIES", 1)
    ratings = Ratings(*star_triples((120, 90)))
    grid = Grid(Problem(ratings.by_user, 0.0, 1.0, np.dtype(np.float32)), seed=1)
    n = grid.n_bands
    assert n > 16

    def after(calls, n_threads):
        rng = np.random.default_rng(0)
        state = [
            padded(rng.normal(0, 0.1, (size, 8)), np.float32) for size in ratings.shape
        ]
        state += [np.full((size, 4), 0.01, np.float32) for size in ratings.shape]
        for starts, n_bands, shift in calls:
            cells = starts, grid.users, grid.items, grid.values, None, n_bands, shift
            sgd.epoch(*cells, 0.5, 0, *state, np.zeros(n_bands**2), n_threads)
        return state[0]

    in_order = (band * n + (band ^ turn ^ 5) for turn in range(n) for band in range(n))
    expected = after(
        ((grid.cell_starts[cell : cell + 2], 1, 0) for cell in in_order), 1
    )
    for n_threads in (1, 3, 20):
        assert_array_equal(after([(grid.cell_starts, n, 5)], n_threads), expected)
