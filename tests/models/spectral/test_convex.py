"""The five solvers of the nuclear-norm problem, against CVXPY and the problem's
optimality conditions.
"""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import low_rank, stars
from sklearn.exceptions import ConvergenceWarning

import mcfast
from mcfast import ADMM, PFBS, Ratings, SoftImpute
from mcfast.data.synthetic import low_rank_sample

SOLVERS = [
    ("SoftImpute", {}),
    ("SoftImpute", {"solver": "svd"}),
    ("PFBS", {}),
    ("APG", {}),
    ("FPC", {}),
    ("ADMM", {}),
]
every_solver = pytest.mark.parametrize(("name", "options"), SOLVERS)
REG, BIAS_REG = 1.0, 2.0
TABLE = low_rank((14, 11), 3, 0.6, noise=0.2)[1]
SEEN = ~np.isnan(TABLE)
WEIGHTS = np.random.default_rng(1).choice([0, 0.5, 1, 3], TABLE.shape) * SEEN


def loss(matrix, table, weights=None):
    weights = ~np.isnan(table) if weights is None else weights
    return (
        cp.sum_squares(
            cp.multiply(np.sqrt(1.0 * weights), matrix - np.nan_to_num(table))
        )
        / 2
    )


def minimum(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(cp.CLARABEL)


@cache
def optimum(biased, weighted):
    weights, matrix = WEIGHTS if weighted else 1.0 * SEEN, cp.Variable(TABLE.shape)
    if not biased:
        return minimum(loss(matrix, TABLE, weights) + REG * cp.normNuc(matrix))
    users, items = cp.Variable((TABLE.shape[0], 1)), cp.Variable((1, TABLE.shape[1]))
    whole = matrix + users @ np.ones(items.shape) + np.ones(users.shape) @ items
    penalty = (
        REG * cp.normNuc(matrix)
        + BIAS_REG * (cp.sum_squares(users) + cp.sum_squares(items)) / 2
    )
    return minimum(
        loss(whole, TABLE - np.average(TABLE[SEEN], weights=weights[SEEN]), weights)
        + penalty
    )


@every_solver
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_cvxpy_and_the_gap_is_a_bound(name, options, biased, weighted):
    ratings = Ratings(
        *np.nonzero(SEEN), TABLE[SEEN], weight=WEIGHTS[SEEN] if weighted else None
    )
    options = options | {"reg": REG, "biases": biased, "bias_reg": BIAS_REG}
    model, best = (
        mcfast.fit(ratings, name, gap=1e-7, **options),
        optimum(biased, weighted),
    )
    assert model.gap_ <= 1e-7
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    for steps in (1, 4, 12):
        early = mcfast.fit(ratings, name, max_iter=steps, tol=0, **options)
        assert (
            early.objective_ * (1 - early.gap_)
            <= best * (1 + 1e-8)
            <= early.objective_ * (1 + 2e-8)
        )


@every_solver
@pytest.mark.parametrize("svd", ["auto", "arpack", "randomized", "full", "polar"])
def test_every_svd_reaches_the_fixed_point(name, options, svd):
    table = low_rank((44, 30), 9, 0.7, noise=0.2)[1]
    model = mcfast.fit(table, name, reg=2.5, biases=False, svd=svd, tol=1e-6, **options)
    found = model.to_dense()
    left, values, right = np.linalg.svd(
        np.where(np.isnan(table), found, table), full_matrices=False
    )
    assert_allclose(left * np.maximum(values - 2.5, 0) @ right, found, atol=1e-5)
    assert model.rank_ == np.count_nonzero(values > 2.5) > 8
    assert model.objective_ == pytest.approx(
        np.nansum((found - table) ** 2) / 2 + 2.5 * np.linalg.norm(found, "nuc")
    )


@pytest.mark.parametrize("svd", ["auto", "randomized"])
def test_non_negative(svd):
    table, matrix = TABLE + 0.3, cp.Variable(TABLE.shape)
    best = minimum(loss(matrix, table) + REG * cp.normNuc(matrix), [matrix >= 0])
    model = ADMM(REG, constraint="nonnegative", svd=svd, gap=1e-5).fit(table)
    assert SoftImpute(REG, biases=False).fit(table).to_dense().min() < -0.1
    assert model.objective_ == pytest.approx(best, rel=1e-5)
    assert_allclose(model.to_dense(), matrix.value, atol=5e-3)
    assert model.to_dense().min() == model.predict(np.argwhere(SEEN | ~SEEN)).min() == 0
    assert model.recommend(n=11, exclude_seen=False)["score"].min() == 0


def test_the_gap_of_a_large_non_negative_problem_closes():
    table = low_rank((300, 250), 3, 0.3, noise=0.1)[1] + 1.5
    model = ADMM(3.0, constraint="nonnegative", gap=1e-3).fit(table)
    found = model.to_dense()
    value = np.nansum((found - table) ** 2) / 2 + 3 * np.linalg.norm(found, "nuc")
    assert value <= model.objective_ <= value * (1 + 1e-3)


@pytest.mark.parametrize("svd", ["auto", "arpack", "randomized", "polar"])
def test_positive_semi_definite(svd):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((12, 3))
    table = np.where(
        rng.random((12, 12)) < 0.6,
        factors * [1, 1, -1] @ factors.T + rng.normal(0, 0.2, (12, 12)),
        np.nan,
    )
    matrix = cp.Variable((12, 12), PSD=True)
    best = minimum(loss(matrix, table) + REG * cp.trace(matrix))
    model = ADMM(REG, constraint="psd", svd=svd, gap=1e-6).fit(table)
    found = model.to_dense()
    assert model.objective_ == pytest.approx(best, rel=1e-6)
    assert_allclose(found, found.T, atol=1e-14)
    assert np.linalg.eigvalsh(found).min() > -1e-13
    assert ADMM(REG, constraint="psd", rank=1).fit(table).rank_ == 1
    with pytest.raises(ValueError, match="would break constraint"):
        model.update(Ratings([0], [1], [1.0]))


def test_impossible_requests():
    with pytest.raises(ValueError, match="square matrix; this one is 14 x 11"):
        ADMM(constraint="psd").fit(TABLE)
    with pytest.raises(ValueError, match="same ids"):
        ADMM(constraint="psd").fit(Ratings([0, 0, 1], [1, 2, 2], [1.0, 2, 3]))
    with pytest.raises(ValueError, match="biases would break"):
        ADMM(constraint="nonnegative", biases=True).fit(TABLE)
    with pytest.raises(ValueError, match="step"):
        PFBS(step=[1, 2]).fit(TABLE)
    with pytest.raises(ValueError, match="reg must be a number > 0"):
        SoftImpute(0).fit(TABLE)


@every_solver
def test_a_cap_that_binds_is_named(name, options):
    options = options | {"reg": REG, "rank": 1, "biases": False}
    assert mcfast.fit(TABLE, name, **options).capped_
    with pytest.warns(ConvergenceWarning, match="rank=1 caps"):
        model = mcfast.fit(TABLE, name, gap=1e-4, **options)
    assert model.rank_ == 1
    assert model.n_iter_ < model.max_iter


@every_solver
def test_a_value_just_above_the_penalty_is_found(name, options):
    table = np.random.default_rng(0).standard_normal((200, 150))
    values = np.linalg.svd(table, compute_uv=False)
    model = mcfast.fit(
        table, name, reg=0.98 * values[0], biases=False, tol=1e-5, **options
    )
    assert model.rank_ == np.count_nonzero(values > 0.98 * values[0])


@pytest.mark.parametrize("name", ["SoftImpute", "APG", "FPC"])
def test_a_small_penalty_on_many_entries(name):
    sample = low_rank_sample((500, 400), 5, density=0.3)
    model = mcfast.fit(sample.observed, name, reg=0.01, biases=False, gap=1e-4)
    assert model.user_factors_.dtype == np.float64
    assert model.rank_ == 5
    assert sample.relative_error(model.user_factors_, model.item_factors_) < 1e-4


def test_the_path_matches_cold_fits_and_auto_picks_near_its_best():
    train, test = stars().split(0.2)
    models = list(SoftImpute().path(train))
    assert [model.rank_ for model in models] == sorted(model.rank_ for model in models)
    assert models[5].objective_ == pytest.approx(
        SoftImpute(models[5].reg_).fit(train).objective_, rel=1e-4
    )
    auto = SoftImpute().fit(train)
    assert auto.score(test) > max(model.score(test) for model in models) - 0.01
    assert auto.path_["reg"].min() < auto.reg_ < auto.path_["reg"].max()


@every_solver
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_auto_recovers_a_noiseless_matrix(name, options, dtype):
    whole, table = low_rank((80, 60), 2)
    found = mcfast.fit(table, name, biases=False, dtype=dtype, **options).to_dense()
    assert np.linalg.norm(found - whole) < 2e-3 * np.linalg.norm(whole)


def test_a_path_that_cannot_match_the_mean_is_left():
    rng = np.random.default_rng(0)
    cells = np.unique(rng.integers(0, 1500, (4000, 2)), axis=0)
    with pytest.warns(ConvergenceWarning, match="as well as their mean"):
        model = SoftImpute(biases=False).fit(
            Ratings(*cells.T, rng.normal(7, 1, len(cells)))
        )
    assert model.path_["validation_rmse"].is_monotonic_decreasing
