import numpy as np
import pytest
from numpy.testing import assert_allclose

from mcfast.data.sparse import SparseRows
from mcfast.scoring.factors import Factors
from mcfast.solvers.ridge import solve_rows


def ragged_problem(rank, dtype, weighted, seed=0):
    """Rows from empty to several panels long, so that every path of the kernel runs."""
    rng = np.random.default_rng(seed)
    counts = [0, 1, 2, 3, 5, 16, 17, 33, 48, 49, 97, 250]
    indices = np.concatenate(
        [np.sort(rng.choice(300, n, replace=False)) for n in counts]
    ).astype(np.int32)
    weights = rng.uniform(0, 2, len(indices)).astype(dtype) if weighted else None
    entries = SparseRows(
        np.cumsum([0, *counts]),
        indices,
        rng.normal(size=len(indices)).astype(dtype),
        300,
        weights,
    )
    return entries, Factors.of(
        rng.normal(size=(300, rank)) / np.sqrt(rank), rng.normal(size=300), dtype
    )


def by_numpy(entries, other, rank, penalties, bias_penalty):
    solutions, loss = [], 0.0
    for row in range(entries.n_rows):
        span = slice(*entries.indptr[row : row + 2])
        columns = entries.indices[span]
        design, targets, ridge = (
            other.rows[columns, :rank].astype(float),
            entries.values[span],
            penalties[row],
        )
        if bias_penalty is not None:
            design, targets = (
                np.column_stack([design, np.ones(len(columns))]),
                targets - other.biases[columns],
            )
            ridge = np.append(ridge, bias_penalty)
        weights = (
            np.ones(len(columns)) if entries.weights is None else entries.weights[span]
        )
        solution = np.linalg.solve(
            design.T * weights @ design + np.diag(ridge), design.T @ (weights * targets)
        )
        loss += weights @ (targets - design @ solution) ** 2 + ridge @ solution**2
        solutions.append(solution)
    return np.array(solutions), loss


@pytest.mark.parametrize("rank", [1, 5, 16, 17, 32, 50, 64, 130])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cg_steps", [0, 200])
@pytest.mark.parametrize(
    ("weighted", "bias_penalty"), [(False, None), (True, 2.0), (False, 0.5)]
)
def test_matches_numpy(rank, dtype, cg_steps, weighted, bias_penalty):
    entries, other = ragged_problem(rank, dtype, weighted)
    by_row, by_factor = np.linspace(0.2, 1, entries.n_rows), np.linspace(0, 0.5, rank)
    side = Factors.of(np.ones((entries.n_rows, rank)), dtype=dtype)
    loss = solve_rows(
        entries,
        side,
        other,
        rank,
        by_row,
        factor_penalties=by_factor,
        bias_penalty=bias_penalty,
        cg_steps=cg_steps,
    )
    expected, expected_loss = by_numpy(
        entries, other, rank, by_row[:, None] + by_factor, bias_penalty
    )
    tolerance = 2e-4 if dtype == np.float32 else 1e-10
    assert_allclose(side.rows[:, :rank], expected[:, :rank], atol=tolerance)
    assert_allclose(
        side.biases, 0 if bias_penalty is None else expected[:, rank], atol=tolerance
    )
    assert not side.rows[:, rank:].any()
    assert loss == pytest.approx(expected_loss, rel=tolerance)


@pytest.mark.parametrize("cg_steps", [0, 100])
def test_without_a_penalty_short_rows_are_interpolated(cg_steps):
    entries, other = ragged_problem(20, np.float64, False)
    side = Factors.zeros(entries.n_rows, 20, np.float64)
    solve_rows(entries, side, other, 20, 0.0, cg_steps=cg_steps)
    short = entries.counts[entries.rows()] < 20
    fitted = np.einsum(
        "ij,ij->i", side.rows[entries.rows()], other.rows[entries.indices]
    )
    assert_allclose(fitted[short], entries.values[short], atol=1e-6)


def test_long_rows_that_go_together_match_cholesky_for_any_threads(eager_threads):
    rng = np.random.default_rng(0)
    entries = SparseRows.from_dense(
        np.where(rng.random((40, 9000)) < rng.random((40, 1)) / 3, 1.0, np.nan)
    )
    other = Factors.of(rng.normal(size=(9000, 32)), rng.normal(size=9000))
    exact, alone, threaded = (Factors.zeros(40, 32, np.float64) for _ in range(3))
    for side, cg_steps, n_jobs in ((exact, 0, 1), (alone, 60, 1), (threaded, 60, 3)):
        solve_rows(
            entries,
            side,
            other,
            32,
            5.0,
            bias_penalty=1.0,
            cg_steps=cg_steps,
            n_jobs=n_jobs,
        )
    assert_allclose(alone.rows, exact.rows, atol=1e-10)
    assert np.array_equal(alone.rows, threaded.rows)


def test_overshooting_lengthens_the_step_and_reports_the_objective_there():
    entries, other = ragged_problem(20, np.float64, True)
    plain, far = (Factors.zeros(entries.n_rows, 20, np.float64) for _ in range(2))
    solve_rows(entries, plain, other, 20, 0.7, bias_penalty=2.0, cg_steps=2)
    loss = solve_rows(
        entries, far, other, 20, 0.7, bias_penalty=2.0, cg_steps=2, overshoot=0.5
    )
    assert_allclose(far.rows, 1.5 * plain.rows, atol=1e-12)
    rows, columns = entries.rows(), entries.indices
    scores = (
        np.einsum("ij,ij->i", far.rows[rows], other.rows[columns])
        + far.biases[rows]
        + other.biases[columns]
    )
    penalty = 0.7 * np.sum(far.rows**2) + 2.0 * far.biases @ far.biases
    assert loss == pytest.approx(
        entries.weights @ (entries.values - scores) ** 2 + penalty
    )
