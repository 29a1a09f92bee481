import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

from mcfast._kernels import distinct, ranker, shortlist
from mcfast._kernels.padding import padded
from mcfast.models.default.ranker import HIDDEN, Examples, Ranker
from mcfast.scoring.chosen import chosen_dots


def outputs(signals, context, layers):
    n, m = len(signals), len(signals) + context.shape[1]
    hidden = (
        np.einsum("fuc,fh->uch", signals, layers[:n])
        + (context @ layers[n:m] + layers[m])[:, None]
    )
    return np.maximum(hidden, 0) @ layers[m + 1] + np.einsum(
        "fuc,f->uc", signals, layers[m + 2 :].ravel()[:n]
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_signals", "n_candidates"), [(1, 1), (4, 16), (11, 77), (35, 9)]
)
def test_scores_and_gradient_match_numpy(n_signals, n_candidates, dtype):
    rng = np.random.default_rng(0)
    signals, context = (
        rng.normal(size=(n_signals, 6, n_candidates)),
        rng.normal(size=(6, 3)),
    )
    layers, offsets = (
        rng.normal(0, 0.3, (n_signals + 6 + n_signals // HIDDEN, HIDDEN)),
        rng.normal(size=(6, n_candidates)),
    )
    targets = rng.random(offsets.shape) * (rng.random(offsets.shape) < 0.3)
    offsets[:, 1::5], targets[:, 1::5] = -np.inf, 0
    given, scores = (
        [each.astype(dtype) for each in (signals, context, layers)],
        np.empty(offsets.shape, dtype),
    )
    ranker.score(*given, scores, 2)
    assert_allclose(scores, outputs(signals, context, layers), atol=1e-5)

    def loss(layers):
        return -np.sum(
            targets
            * log_softmax(outputs(signals, context, layers) + offsets, axis=1).clip(
                -1e9
            )
        )

    gradients, losses = np.empty((2, *layers.shape), dtype), np.empty(2)
    users = np.arange(6, dtype=np.int32).reshape(2, 3)
    ranker.gradient(
        *given,
        offsets.astype(dtype),
        targets.astype(dtype),
        users,
        gradients,
        losses,
        2,
    )
    steps = 1e-7 * np.eye(layers.size).reshape(-1, *layers.shape)
    assert losses.sum() == pytest.approx(loss(layers), abs=1e-3)
    assert_allclose(
        gradients.sum(axis=0).ravel(),
        [(loss(layers + s) - loss(layers)) / 1e-7 for s in steps],
        atol=2e-3,
    )


def test_a_ranker_learns_that_the_context_decides_which_signal_counts():
    rng = np.random.default_rng(0)
    signals, context = (
        rng.random((2, 4000, 20), np.float32),
        rng.choice(np.float32([0, 5]), (4000, 1)),
    )
    best = np.where(context > 0, *signals).argmax(axis=1)
    examples = Examples(
        signals,
        context,
        np.zeros((4000, 20), np.float32),
        np.eye(20, dtype=np.float32)[best],
    )
    plain = Ranker.linear(np.ones(2), 1)
    learned = plain.trained(examples.of_users(np.arange(2000)), 300, 0, 1)
    before, after = (
        np.mean(it.score(signals, context, 1).argmax(axis=1)[2000:] == best[2000:])
        for it in (plain, learned)
    )
    assert before < 0.4 and after > 0.8


def test_work_on_shortlists_matches_numpy():
    rng = np.random.default_rng(0)
    queries, factors = rng.normal(size=(2, 5, 21)), rng.normal(size=(30, 21))
    items = rng.integers(-1, 30, (5, 27), dtype=np.int32)
    expected = [
        [-1 if item in row[:k] else item for k, item in enumerate(row)] for row in items
    ]
    distinct.drop_repeats(items, 30)
    assert_array_equal(items, expected)

    dots = chosen_dots(
        np.stack([padded(each) for each in queries]), padded(factors), items, 1
    )
    assert_allclose(
        dots, np.einsum("kur,ucr->kuc", queries, factors[items]) * (items >= 0)
    )

    roots, scales = dots.copy(), np.empty((5, 2))
    shortlist.rescale(roots, scales, True, 1)
    assert_allclose(scales.T, np.sqrt((dots**2).sum(axis=2) / (items >= 0).sum(axis=1)))
    assert_allclose(roots, np.sqrt(dots.clip(0) / scales.T[:, :, None]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_closeness_matches_numpy(dtype):
    rng, lengths = np.random.default_rng(0), [0, 1, 7, 64, 128]
    queries, factors = rng.normal(size=(5, 21)), rng.normal(size=(200, 21))
    items, indptr = (
        rng.integers(-1, 200, (5, 27), dtype=np.int32),
        np.cumsum([0, *lengths], dtype=np.int64),
    )
    history, gains = (
        rng.integers(200, size=200, dtype=np.int32),
        rng.uniform(-1, 2, 200),
    )
    inverse, signals = 1 / np.linalg.norm(factors, axis=1), np.empty((3, 5, 27), dtype)
    given = (
        padded(queries, dtype),
        padded(factors, dtype),
        inverse.astype(dtype),
        indptr,
        history,
        gains.astype(dtype),
    )
    shortlist.closeness(*given, items, signals, 2)

    directions = factors * inverse[:, None]
    for user, step in enumerate([1, 1, 1, 1, 2]):  # the longest history is sampled
        own = slice(indptr[user], indptr[user + 1], step)
        cosines, weights = (
            (directions[history[own]] @ directions[items[user]].T).clip(0),
            step * gains[own],
        )
        expected = (
            weights @ cosines**2,
            weights @ cosines**8,
            factors[items[user]] @ queries[user],
        )
        assert_allclose(signals[:, user], expected * (items[user] >= 0), atol=1e-4)
