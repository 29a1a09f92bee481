import tracemalloc

import numpy as np
import pytest

from mcfast.data.synthetic import low_rank_sample, skewed_ratings


def entries_per_line(observed):
    return np.diff(observed.indptr), np.bincount(
        observed.indices, minlength=observed.shape[1]
    )


def test_skewed_ratings_are_distinct_half_stars_with_skewed_counts():
    users, items, values = skewed_ratings(1000, 800, 50_000)
    assert len(values) == pytest.approx(50_000, rel=1e-3)
    assert len(np.unique(users * 800 + items)) == len(values)
    assert set(np.unique(values)) == set(np.arange(1, 11) / 2)
    by_user, by_item = (
        np.bincount(users, minlength=1000),
        np.bincount(items, minlength=800),
    )
    assert by_user.min() >= 20
    assert by_user.max() > 5 * np.median(by_user)
    assert by_item.max() > 10 * np.median(by_item)
    assert np.any(np.diff(users) < 0)


def test_skewed_ratings_fill_a_dense_request():
    assert len(skewed_ratings(50, 100, 3400)[0]) == pytest.approx(3400, abs=5)


@pytest.mark.parametrize(
    "shape", [(100, 100, 1999), (100, 100, 7000), (100, 10, 2000), (0, 100, 0)]
)
def test_skewed_ratings_refuse_an_impossible_count(shape):
    with pytest.raises(ValueError, match="does not suit"):
        skewed_ratings(*shape)


@pytest.mark.parametrize(
    "generate",
    [
        lambda seed: np.stack(skewed_ratings(50, 100, 1500, random_state=seed))[
            :, :1000
        ],
        lambda seed: low_rank_sample(
            (30, 20), 2, density=0.3, noise=0.1, random_state=seed
        ).observed.toarray(),
    ],
)
def test_the_seed_decides_the_data(generate):
    assert np.array_equal(generate(1), generate(1))
    assert not np.array_equal(generate(1), generate(2))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("shape", "rank", "oversampling"),
    [((300, 300), 5, 1.2), ((40, 500), 3, 1.5), ((9, 7), 2, 2)],
)
def test_a_sample_has_true_entries_the_count_asked_and_rank_in_every_line(
    shape, rank, oversampling, seed
):
    sample = low_rank_sample(shape, rank, oversampling=oversampling, random_state=seed)
    cells = sample.observed.tocoo()
    np.testing.assert_allclose(
        cells.data, (sample.left @ sample.right.T)[cells.row, cells.col], atol=1e-12
    )
    assert cells.nnz == round(oversampling * rank * (sum(shape) - rank))
    assert min(counts.min() for counts in entries_per_line(sample.observed)) >= rank


@pytest.mark.parametrize("density", [0.1, 0.9, 1.0])
def test_density_is_the_share_observed(density):
    assert low_rank_sample((60, 50), 2, density=density).observed.nnz == round(
        density * 3000
    )


def test_every_cell_is_equally_likely():
    patterns = [
        low_rank_sample((8, 6), 1, density=0.25, random_state=s).observed.toarray() != 0
        for s in range(600)
    ]
    assert np.abs(np.mean(patterns, axis=0) - 0.25).max() < 4 * np.sqrt(
        0.25 * 0.75 / 600
    )


@pytest.mark.parametrize("condition", [1, 10, 1e5])
def test_condition_sets_the_spectrum(condition):
    sample = low_rank_sample((80, 60), 4, density=0.5, condition=condition)
    matrix = sample.left @ sample.right.T
    spectrum = np.linalg.svd(matrix, compute_uv=False)[:4]
    np.testing.assert_allclose(
        spectrum / spectrum[-1], np.geomspace(condition, 1, 4), rtol=1e-8
    )
    assert np.mean(matrix**2) == pytest.approx(4)


def test_noise_is_relative_to_the_entries():
    clean, noisy = (
        low_rank_sample((200, 200), 6, density=0.5, noise=noise).observed.data
        for noise in (0, 0.1)
    )
    assert np.linalg.norm(noisy - clean) / np.linalg.norm(clean) == pytest.approx(
        0.1, rel=0.03
    )


@pytest.mark.parametrize("size", [1, 1e-10])
def test_relative_error_matches_the_dense_one(size):
    sample = low_rank_sample((40, 30), 3, density=0.5)
    rng = np.random.default_rng(1)
    left = np.hstack([sample.left, size * rng.standard_normal((40, 2))])
    right = np.hstack([sample.right, rng.standard_normal((30, 2))])
    expected = np.linalg.norm(left[:, 3:] @ right[:, 3:].T) / np.linalg.norm(
        sample.left @ sample.right.T
    )
    assert sample.relative_error(left, right) == pytest.approx(
        expected, rel=1e-4, abs=0
    )


def test_memory_follows_the_entries_past_32_bit_cell_numbers():
    tracemalloc.start()
    observed = low_rank_sample((70_000, 70_000), 1, oversampling=4).observed
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * observed.nnz
    assert min(counts.min() for counts in entries_per_line(observed)) >= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0, "density": 0.5}, "rank"),
        ({"rank": 11, "density": 0.5}, "rank"),
        ({"rank": 2}, "exactly one"),
        ({"rank": 2, "density": 0.5, "oversampling": 2}, "exactly one"),
        ({"rank": 2, "density": 0.1}, "at least 40"),
        ({"rank": 2, "oversampling": 10}, "has 200"),
        ({"rank": 2, "density": np.nan}, "asks for nan"),
        ({"rank": 2, "density": 0.5, "condition": 0.5}, "condition"),
        ({"rank": 1, "density": 0.5, "condition": 10}, "condition"),
        ({"rank": 2, "density": 0.5, "noise": -1}, "noise"),
    ],
)
def test_an_impossible_sample_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        low_rank_sample((20, 10), **options)
