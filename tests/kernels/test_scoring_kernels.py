import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mcfast._kernels import pairs
from mcfast._kernels.padding import padded
from mcfast.data.sparse import SparseRows
from mcfast.scoring.factors import Factors
from mcfast.scoring.low_rank import LowRank


def random_form(rng, shape, rank, dtype):
    # Norms that differ widely give the top-N kernel something to prune.
    sides = (
        Factors.of(
            rng.normal(size=(n, rank)) * rng.lognormal(size=(n, 1)),
            rng.normal(size=n),
            dtype,
        )
        for n in shape
    )
    return LowRank(*sides, offset=3.0)


@pytest.mark.parametrize("rank", [0, 7, 64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pair_scores(rank, dtype):
    rng = np.random.default_rng(0)
    form = random_form(rng, (20, 30), rank, dtype)
    form.users.unknown[:rank] = 0.5
    users, items = (
        rng.integers(-1, 20, 500, np.int32),
        rng.integers(-1, 30, 500, np.int32),
    )
    x, y = form.users.take(users), form.items.take(items)
    assert_allclose(
        form.score(users, items),
        3 + x.biases + y.biases + (x.rows * y.rows).sum(axis=1),
        1e-5,
        1e-4,
    )


@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 300)),
    rank=st.sampled_from([0, 1, 7, 33]),
    n=st.integers(1, 40),
    density=st.sampled_from([0, 0.2, 0.95]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_top_n_matches_a_full_sort(shape, rank, n, density, dtype):
    rng = np.random.default_rng(shape)
    form, seen = random_form(rng, shape, rank, dtype), rng.random(shape) < density
    pattern = SparseRows.from_dense(np.where(seen, 1.0, np.nan))
    items, scores = form.catalogue.search(
        form.users.rows, n, pattern, np.arange(shape[0], dtype=np.int32)
    )
    dense = np.where(
        seen, -np.inf, form.users.factors @ form.items.factors.T + form.items.biases
    )
    expected = -np.sort(-dense)[:, :n]
    assert_allclose(scores, expected, rtol=1e-4, atol=1e-3)
    assert_array_equal(items < 0, np.isinf(expected))
    assert_allclose(
        np.take_along_axis(dense, items, 1)[items >= 0],
        scores[items >= 0],
        rtol=1e-4,
        atol=1e-3,
    )


def test_a_search_that_ends_early_misses_no_unpromising_item():
    """The biases put item 0 late, behind many panels that the one user who likes it can
    skip.
    """
    users, items = np.zeros((130, 1)), np.zeros((5000, 1))
    users[70], items[0] = 100, 100
    form = LowRank.of(users, items, np.float32)
    form.items.biases[:] = np.arange(5000)
    assert form.catalogue.items[:4000].min() > 0
    assert_array_equal(
        form.catalogue.search(form.users.rows, 1)[0][:, 0],
        np.where(users[:, 0], 0, 4999),
    )


def test_ties_go_to_the_first_items():
    form = LowRank.zeros((1, 100), 4, np.float32)
    assert_array_equal(form.catalogue.search(form.users.rows, 5)[0], [range(5)])


@pytest.mark.parametrize(
    ("rank", "dtype", "size"),
    [(0, "f", 1), (1, "f", 1e-15), (33, "f", 1e15), (64, "d", 1)],
)
@pytest.mark.parametrize("bias", [0, 1, 1e4])
def test_sketches_change_no_list(rank, dtype, size, bias, monkeypatch):
    monkeypatch.setattr("mcfast.scoring.catalogue._LEAST_SKETCHED_BYTES", 0)
    rng = np.random.default_rng(rank)
    form = LowRank.of(*(size * rng.normal(size=(n, rank)) for n in (40, 5000)), dtype)
    form.items.biases[:] = size**2 * (bias + bool(bias) * rng.normal(size=5000))
    together = form.catalogue.search(form.users.rows, 20)
    alone = [form.catalogue.search(form.users.rows[k : k + 1], 20) for k in range(40)]
    assert_array_equal(np.concatenate(alone, axis=1), together)


@pytest.mark.parametrize("n_hidden", [1, 37])
def test_the_network_matches_numpy(n_hidden):
    rng = np.random.default_rng(0)
    of_users, of_items, layers = (
        rng.normal(size=(n, n_hidden)).astype(np.float32) for n in (5, 9, 2)
    )
    scores, (users, items) = rng.normal(size=(5, 9)), np.indices((5, 9), np.int32)
    hidden = of_users[users] + of_items[items] + layers[0] * (scores[..., None] - 3) / 2
    expected = scores + 2 * (hidden.clip(0) @ layers[1] + 0.5)
    pairs.add_network(
        *map(padded, (of_users, of_items, layers)), users, items, 3, 2, 0.5, scores, 2
    )
    assert_allclose(scores, expected, atol=1e-4)
