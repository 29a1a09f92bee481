import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

from mcfast.data.sparse import SparseRows
from mcfast.linalg.sparse_products import chosen_products, holds, largest_products
from mcfast.models.neighbours import search
from mcfast.models.neighbours.search import Neighbours, Regression, longest_affordable


def sparse(shape, density, seed, low=1, high=6):
    """Return (whole numbers with many ties, the same as entries)."""
    rng = np.random.default_rng(seed)
    dense = (rng.integers(low, high, shape) * (rng.random(shape) < density)).astype(
        np.float32
    )
    return dense, SparseRows.from_dense(np.where(dense == 0, np.nan, dense))


# Few products and many, which are collected in different ways; and rows that are added
# as bytes.
@pytest.mark.parametrize(
    ("n_columns", "density"), [(5, 0.5), (300, 0.3), (4000, 0.002), (20_000, 0.008)]
)
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("n", [1, 4, 90])
def test_the_largest_products_match_numpy(n_columns, density, binary, n, eager_threads):
    (left, queries), (right, matrix) = (
        sparse((70, 40), 0.4, 0, low=-1),
        sparse((40, n_columns), density, 1),
    )
    is_seen, seen = sparse((9, n_columns), 0.2, 2)
    rng = np.random.default_rng(3)
    scales, rows = (
        rng.integers(3, size=n_columns),
        rng.integers(-1, 9, 70, dtype=np.int32),
    )
    fillers = rng.permutation(n_columns).astype(np.int32)[:50]
    options = {
        "binary": binary,
        "scales": scales,
        "seen": seen,
        "seen_rows": rows,
        "fillers": fillers,
    }
    best, scores = largest_products(queries, matrix, n, **options, n_jobs=3)
    for query, product in enumerate(left @ (right > 0 if binary else right) * scales):
        is_open = (scales > 0) & ((is_seen[rows[query]] == 0) | (rows[query] < 0))
        ranked = [
            column
            for column in np.argsort(-product, kind="stable")[: (product > 0).sum()]
            if is_open[column]
        ]
        filled = [
            column for column in fillers if is_open[column] and product[column] <= 0
        ]
        assert_array_equal(best[query], [*ranked, *filled, *[-1] * n][:n])
        assert_array_equal(scores[query], [*product[ranked], *[0] * n][:n])


def test_chosen_products_and_their_terms_match_numpy(eager_threads):
    (left, queries), (right, matrix) = (
        sparse((50, 30), 0.3, 0, low=-2),
        sparse((30, 200), 0.5, 1),
    )
    # With repeats.
    columns = np.random.default_rng(2).integers(-1, 200, (50, 77), dtype=np.int32)
    terms = left[:, :, None] * right
    expected = [
        left @ right,
        left @ (right > 0),
        left @ right**2,
        terms.max(axis=1).clip(0),
    ]
    expected = np.array(
        [np.take_along_axis(each, columns, 1) * (columns >= 0) for each in expected]
    )
    assert_array_equal(
        chosen_products(queries, matrix, columns, describe=True, n_jobs=3), expected
    )
    assert_array_equal(chosen_products(queries, matrix, columns), expected[:1])
    rows = np.arange(50, dtype=np.int32) % 31 - 1
    is_held = (
        (right[rows[:, None], columns] > 0) & (rows >= 0)[:, None] & (columns >= 0)
    )
    assert_array_equal(holds(matrix, rows, columns), is_held)


def test_long_rows_are_sampled_without_bias():
    (left, queries), (right, matrix) = (
        sparse((400, 60), 0.5, 0),
        sparse((60, 160), 0.5, 1),
    )
    products = np.zeros((400, 160), np.float32)
    largest_products(queries, matrix, 1, longest=20, products=products)
    assert not np.allclose(products, left @ right, rtol=0.1)
    assert_allclose(products.mean(axis=0), (left @ right).mean(axis=0), rtol=0.1)


@pytest.mark.parametrize(
    "lengths", [[3, 0, 5], [10] * 1000 + [90_000], [500, 4000, 4000, 70_000]]
)
def test_the_search_takes_a_bounded_number_of_steps_a_pair(lengths):
    lengths = np.array(lengths)
    longest = longest_affordable(lengths, 100)
    assert lengths @ np.minimum(lengths, longest) <= 100 * lengths.sum()
    assert (
        longest == lengths.max()
        or lengths @ np.minimum(lengths, longest + 1) > 100 * lengths.sum()
    )


@pytest.mark.parametrize("with_gram", [False, True])
def test_the_regressions_match_non_negative_least_squares(with_gram, monkeypatch):
    monkeypatch.setattr(search, "_TOLERANCE", 1e-6)
    dense, pairs = sparse((300, 40), np.linspace(0, 0.6, 40), 0, high=2)
    found = Neighbours.search(pairs, 19, 0.5, 0.5, 1, for_regression=with_gram)
    assert (found.gram is not None) == with_gram
    penalties, l1 = 0.5 + 0.1 * found.diagonal, 0.2
    weights, gram = (
        found.regress([Regression(9, 0, 0, 1), Regression(0.5, 0.1, l1, 500)], 1)[1],
        dense.T / np.sqrt(dense.sum(axis=1)) @ dense,
    )
    assert not weights[0].any() and 0.2 < np.mean(weights > 0) < 0.9
    for target in range(1, 40):
        near = found.items[target][found.items[target] >= 0]
        root = np.linalg.cholesky(gram[np.ix_(near, near)] + np.diag(penalties[near]))
        expected, _ = scipy.optimize.nnls(
            root.T, np.linalg.solve(root, gram[near, target] - l1)
        )
        assert_allclose(weights[target, : len(near)], expected, atol=1e-4)


def test_regressions_on_a_sample_of_the_users_come_close(monkeypatch):
    _, pairs = sparse((4000, 30), 0.3, 0, high=2)
    found = Neighbours.search(pairs, 20, 0.5, 0.5, 1)
    sampled = found.regress([Regression(0, 1, 0, 20)], 1)
    monkeypatch.setattr(search, "_REGRESSION_STEPS", np.inf)
    exact = found.regress([Regression(0, 1, 0, 20)], 1)
    assert 0 < np.linalg.norm(sampled - exact) < 0.25 * np.linalg.norm(exact)
