import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

from mcfast._kernels import trees


def predictions(features, targets, n_leaves, new):
    n_nodes, (n_rows, n_outputs) = 2 * n_leaves - 1, targets.shape
    stack = (
        np.zeros((1, n_nodes, 2), np.int32),
        np.zeros((1, n_nodes), np.float32),
        np.zeros((1, n_nodes, n_outputs)),
    )
    rows, out = np.arange(n_rows, dtype=np.int32), np.zeros((len(new), n_outputs))
    trees.grow(
        features, targets, rows, features.shape[1], 5, 0, *(array[0] for array in stack)
    )
    trees.add_predictions(new, *stack, out)
    return out


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("n_leaves", [2, 12])
def test_a_tree_is_the_exact_one_where_each_value_has_a_bin(n_outputs, n_leaves):
    rng = np.random.default_rng(0)
    features, new = (
        rng.integers(20, size=(n, 4)).astype(np.float32) for n in (400, 700)
    )
    features[:, 2] = 7
    targets = (
        np.sin(features[:, :n_outputs] / 3) * features[:, 3:]
        + rng.normal(size=(400, n_outputs))
    ).astype("f4")
    exact = DecisionTreeRegressor(max_leaf_nodes=n_leaves, min_samples_leaf=5).fit(
        features, targets
    )
    assert_allclose(
        predictions(features, targets, n_leaves, new),
        exact.predict(new).reshape(700, -1),
        atol=1e-6,
    )


def test_constant_features_give_the_mean():
    features, targets = (
        np.ones((30, 2), np.float32),
        np.arange(30, dtype=np.float32)[:, None],
    )
    assert_allclose(predictions(features, targets, 4, features), 14.5)
