import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mcfast.data.sparse import SparseRows
from mcfast.models.bayesian.posterior import Posterior


def ragged_problem(size, n, dtype):
    rng = np.random.default_rng(0)
    counts = np.array([0, 1, 3, 11, n // 5, n // 2, n])
    matrix = rng.permuted(
        np.where(np.arange(n) < counts[:, None], rng.normal(size=(7, n)), np.nan),
        axis=1,
    )
    entries = SparseRows.from_dense(matrix.astype(dtype))
    entries = SparseRows(
        entries.indptr,
        entries.indices,
        entries.values,
        n,
        rng.random(len(entries)).astype(dtype),
    )
    own, other = Posterior.blank(7, size, dtype), Posterior.blank(n, size, dtype)
    other.means[:, 1:size], other.variances[:, :size] = (
        rng.normal(0, 0.3, (n, size - 1)),
        rng.random((n, size)) / 9,
    )
    own.prior_means[:, :size] = rng.normal(0, 0.3, (7, size))
    for array in (other.biases, other.precisions, own.precisions, own.prior_scales):
        array[:] = rng.uniform(0.5, 1.5, len(array))
    return entries, own, other, rng.uniform(1, 5, size)


# Short rows take their entries one at a time, unless the noise is low. Long ones go
# together where n is large.
@pytest.mark.parametrize(
    ("size", "n", "noise"),
    [
        *((size, 120, 0.7) for size in (2, 16, 21, 32, 70)),
        (16, 120, 0.005),
        (21, 70_000, 0.7),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_half_sweep_matches_numpy(size, n, noise, dtype):
    entries, own, other, prior = ragged_problem(size, n, dtype)
    overshot = copy.deepcopy(own)
    errors = own.update(entries, other, prior, noise, 1)
    assert_array_equal(
        overshot.update(entries, other, prior, noise, 2, overshoot=1.0), errors
    )
    assert_array_equal(overshot.means[:, 1:], 2 * own.means[:, 1:])
    assert_array_equal(overshot.biases, own.biases)
    assert not own.means[:, size:].any() and not own.variances[:, size:].any()

    for row in range(7):
        span = slice(*entries.indptr[row : row + 2])
        columns = entries.indices[span]
        z, targets = (
            other.means[columns, :size].astype(float),
            entries.values[span] - other.biases[columns],
        )
        weights, precision = (
            entries.weights[span] * other.precisions[columns],
            own.precisions[row] / noise,
        )
        doubts = weights @ other.variances[columns, :size]
        gram, penalty = (
            z.T * weights @ z + np.diag([0, *doubts[1:]]),
            own.prior_scales[row] * prior,
        )
        covariance = np.linalg.inv(precision * gram + np.diag(penalty))
        moment = z.T @ (weights * targets)
        mean = covariance @ (precision * moment + penalty * own.prior_means[row, :size])
        assert_allclose(own.vectors()[row, :size], mean, atol=1e-4)
        assert_allclose(own.variances[row, :size], covariance.diagonal(), rtol=1e-4)
        expected = (
            weights @ targets**2
            - 2 * mean @ moment
            + mean @ gram @ mean
            + np.sum(gram * covariance)
            + doubts[0]
        )
        assert errors[row] == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(("size", "n"), [(21, 120), (32, 120), (70, 120), (32, 30_000)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_conjugate_gradients_reach_the_exact_means_and_come_close_to_the_variances(
    size, n, dtype, eager_threads
):
    entries, exact, other, prior = ragged_problem(size, n, dtype)
    alone, threaded = copy.deepcopy(exact), copy.deepcopy(exact)
    errors = exact.update(entries, other, prior, 0.7, 1)
    found = alone.update(entries, other, prior, 0.7, 1, cg_steps=60)
    # The approximation averages over a row's entries.
    assert_allclose(found[:3], errors[:3], rtol=0.2, atol=1e-4)
    assert_allclose(found[3:], errors[3:], rtol=0.04)
    assert_allclose(alone.vectors(), exact.vectors(), atol=1e-4)
    assert_allclose(alone.variances, exact.variances, rtol=0.2)
    threaded.update(entries, other, prior, 0.7, 3, overshoot=1.0, cg_steps=60)
    assert_array_equal(threaded.means[:, 1:], 2 * alone.means[:, 1:])
    assert_array_equal(threaded.variances, alone.variances)
