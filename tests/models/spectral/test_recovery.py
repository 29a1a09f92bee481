"""SVT, LMaFit, MinNuclearNorm and MinRank: exact where the data is, and not overfitted
where it is noisy.
"""

from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import low_rank, very_sparse_stars
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import mcfast
from mcfast import SVT, LMaFit, MinNuclearNorm, MinRank, Ratings
from mcfast.data.synthetic import low_rank_sample, skewed_ratings
from mcfast.models.spectral import iterate
from mcfast.models.spectral.early_stopping import Replay, ValidationRun
from mcfast.models.spectral.iterate import Iterate

every_method = pytest.mark.parametrize(
    "name", ["SVT", "LMaFit", "MinNuclearNorm", "MinRank"]
)
SMALL = low_rank((12, 10), 2, 0.6, noise=0.2)[1]
SEEN = ~np.isnan(SMALL)


def error(sample, model):
    return sample.relative_error(model.user_factors_, model.item_factors_)


@every_method
@pytest.mark.parametrize(
    ("shape", "rank"), [((150, 200), 4), ((60, 40), 1), ((70, 50), 3)]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_recovers_a_matrix_and_its_rank(name, shape, rank, dtype):
    sample = low_rank_sample(shape, rank, density=0.5)
    model = mcfast.fit(sample.observed, name, dtype=dtype)
    assert error(sample, model) < 1e-3
    assert model.rank_ == rank or name == "SVT"
    assert not model.stopped_early_


@every_method
def test_new_rows_of_an_exact_matrix_are_completed(name):
    whole, table = low_rank((90, 60), 3)
    model = mcfast.fit(table[:80], name)
    new = model.fitted.scorer.fold_in(
        Ratings.from_matrix(table[80:]).by_user, "user", model.fitted.scorer.items, 1
    )
    assert_allclose(model.fitted.scorer.score_rows(new), whole[80:], atol=0.01)


@every_method
def test_stops_near_the_noise(name):
    sample = low_rank_sample((150, 120), 3, density=0.4, noise=0.3)
    model = mcfast.fit(sample.observed, name)
    assert model.stopped_early_
    assert error(sample, model) < 0.2


@every_method
def test_weights_are_refused(name):
    with pytest.raises(ValueError, match="takes no weights"):
        mcfast.fit(Ratings([0, 1], [0, 1], [1.0, 2.0], weight=[1, 2]), name)


@every_method
@pytest.mark.parametrize("value", [0.0, 2.0])
def test_a_constant_matrix(name, value):
    table = np.where(np.isnan(low_rank((40, 30))[1]), np.nan, value)
    assert_allclose(mcfast.fit(table, name).to_dense(), value, atol=0.01)


@pytest.mark.parametrize("svd", ["auto", "arpack", "randomized", "full", "polar"])
def test_svt_takes_the_papers_steps(svd):
    whole, table = low_rank((50, 50), 2, 0.5)
    seen, tau, step = ~np.isnan(table), 150, 1.9
    dual = np.ceil(tau / (step * np.linalg.norm(seen * whole, 2))) * step * seen * whole
    for _ in range(30):
        left, values, right = np.linalg.svd(dual)
        expected = left * np.maximum(values - tau, 0) @ right
        dual += step * seen * (whole - expected)
    found = SVT(tau, step=step, svd=svd, max_iter=30, tol=0).fit(table).to_dense()
    assert_allclose(found, expected, atol=0.05 if svd == "randomized" else 1e-8)


def test_svt_solves_its_problem():
    matrix = cp.Variable(SMALL.shape)
    objective = cp.Minimize(5 * cp.normNuc(matrix) + cp.sum_squares(matrix) / 2)
    cp.Problem(objective, [matrix[SEEN] == SMALL[SEEN]]).solve(cp.CLARABEL)
    assert_allclose(SVT(5, tol=1e-8).fit(SMALL).to_dense(), matrix.value, atol=1e-3)


def test_svt_backs_off_from_a_step_that_diverges():
    ratings = Ratings(*skewed_ratings(300, 400, 10_000))
    history = SVT(step=30, max_iter=40, tol=0).fit(ratings).history_
    assert history["step"].iloc[-1] < 30
    assert history["residual"].iloc[-1] < 0.5


def test_the_first_row_of_the_papers_table():
    sample = low_rank_sample((1000, 1000), 10, oversampling=6)
    model = SVT(5000, step=1.2e6 / sample.observed.nnz).fit(sample.observed)
    assert model.n_iter_ == pytest.approx(117, rel=0.1)
    assert error(sample, model) < 2.5e-4
    for model in (LMaFit().fit(sample.observed), LMaFit(10).fit(sample.observed)):
        assert (model.rank_, model.n_iter_ <= 40) == (10, True)
        assert error(sample, model) < 2e-4


def test_lmafit_ends_at_a_stationary_point_of_its_rank():
    model = LMaFit(2, tol=1e-12).fit(SMALL)
    errors = np.nan_to_num(SMALL - model.to_dense())
    assert (
        np.abs(errors @ model.item_factors_).max()
        < 1e-4
        > np.abs(errors.T @ model.user_factors_).max()
    )
    assert (np.diff(model.history_["residual"]) <= 1e-15).all()


def test_lmafit_grows_a_rank_that_starts_too_low():
    sample = low_rank_sample((200, 200), 4, oversampling=8, condition=300)
    model = LMaFit().fit(sample.observed)
    assert model.history_["rank"].min() < model.rank_ == 4
    assert error(sample, model) < 5e-4


@pytest.mark.parametrize("delta", [0, 0.1, 0.5, 10])
@pytest.mark.parametrize("svd", ["auto", "randomized"])
def test_min_nuclear_norm_agrees_with_cvxpy(delta, svd):
    matrix = cp.Variable(SMALL.shape)
    problem = cp.Problem(
        cp.Minimize(cp.normNuc(matrix)), [cp.abs(matrix[SEEN] - SMALL[SEEN]) <= delta]
    )
    model = MinNuclearNorm(delta, svd=svd).fit(SMALL)
    found = model.to_dense()
    assert model.objective_ == pytest.approx(
        problem.solve(cp.CLARABEL), rel=1e-4, abs=1e-6
    )
    assert model.objective_ == pytest.approx(np.linalg.norm(found, "nuc"))
    assert np.nanmax(np.abs(found - SMALL)) <= delta + 2e-5


def test_min_nuclear_norm_names_a_cap_that_is_too_low():
    with pytest.warns(ConvergenceWarning, match="rank=1"):
        MinNuclearNorm(0, rank=1, max_iter=100).fit(SMALL)


@pytest.mark.parametrize(("oversampling", "condition"), [(1.5, 10), (1.6, 1e5)])
def test_min_rank_near_the_least_number_of_entries(oversampling, condition):
    sample = low_rank_sample(
        (1000, 1000), 5, oversampling=oversampling, condition=condition
    )
    model = MinRank().fit(sample.observed)
    assert model.rank_ == 5
    assert error(sample, model) < 1e-4


def test_min_rank_can_be_made_to_match_noise():
    table = low_rank((30, 25), 2, 0.5, noise=0.2)[1]
    assert MinRank().fit(table).rank_ == 2
    assert MinRank(patience=None).fit(table).residual_ < 1e-6
    assert MinRank(1, patience=None).fit(table).rank_ == 1


def sparse_split():
    return Ratings.from_matrix(very_sparse_stars((1500, 1500), 5000, skew=2)).split(0.2)


@pytest.mark.parametrize(
    "name", ["SVT", "LMaFit", "MinNuclearNorm", "MinRank", "BoxLowRank"]
)
@pytest.mark.parametrize("options", [{}, {"rank": 1}, {"rank": 3}])
def test_very_sparse_ratings_are_predicted_as_well_as_by_biases(name, options):
    train, test = sparse_split()
    model = mcfast.fit(train, name, **options)
    assert model.score(test, unknown="baseline") > 1.03 * mcfast.Baseline().fit(
        train
    ).score(test, unknown="baseline")
    assert model.rank_ <= options.get("rank", 12)
    assert name == "BoxLowRank" or np.allclose(
        model.to_dense(), model.user_factors_ @ model.item_factors_.T
    )


@every_method
def test_an_empty_row_or_column_is_the_average_one(name):
    whole, table = low_rank((60, 40), 2, 0.6)
    table[0] = table[:, 0] = np.nan
    model = mcfast.fit(table + 8, name)
    filled, rest = model.to_dense(), whole[1:, 1:] + 8
    assert not model.stopped_early_
    assert_allclose(filled[0, 1:], rest.mean(axis=0), atol=0.2)
    assert_allclose(filled[1:, 0], rest.mean(axis=1), atol=0.2)
    assert filled[0, 0] == pytest.approx(rest.mean(), abs=0.2)


def test_empty_rows_and_columns_add_nothing_to_the_least_nuclear_norm():
    padded = np.pad(SMALL + 8, 1, constant_values=np.nan)
    expected = MinNuclearNorm(0).fit(SMALL + 8).objective_
    assert MinNuclearNorm(0).fit(padded).objective_ == pytest.approx(expected, rel=1e-4)


def test_min_rank_gives_up_on_sparse_noise():
    rng = np.random.default_rng(0)
    cells = np.unique(rng.integers(0, 1000, (3000, 2)), axis=0)
    assert MinRank().fit(Ratings(*cells.T, rng.normal(size=len(cells)))).n_iter_ < 50


def test_a_start_that_is_worse_than_the_mean_says_so():
    with pytest.warns(ConvergenceWarning, match="worse than their mean"):
        mcfast.BoxLowRank(1, init="lowrank", lower=None, upper=None, max_iter=20).fit(
            sparse_split()[0]
        )


def test_a_replay_does_not_stop_on_a_step_that_overshot():
    steps = [
        Iterate(np.zeros((2, 1)), np.zeros((2, 1)), residual, 1.0)
        for residual in (0.9, 0.6, 0.8)
    ]
    replay = Replay(None, 1e-4, SimpleNamespace(is_reached=lambda _, count: count == 3))
    assert [sweep.converged for sweep in replay.sweeps(steps)] == [False, False, True]
    assert (replay.result, replay.n_steps) == (steps[1], 2)


@pytest.mark.parametrize("name", ["MinRank", "BoxLowRank"])
def test_more_ratings_of_sparse_rows_improve_the_predictions(name):
    known, test = sparse_split()
    train, new = known.split(0.3)
    model = mcfast.fit(train, name)
    before = model.score(test, unknown="baseline")
    assert model.update(new).score(test, unknown="baseline") > before


def test_a_validation_run_ends_when_a_cap_rules_out_a_match(monkeypatch):
    steps, sweeps = [], ValidationRun.sweeps
    monkeypatch.setattr(
        ValidationRun,
        "sweeps",
        lambda *given: (steps.append(sweep) or sweep for sweep in sweeps(*given)),
    )
    model = mcfast.MinNuclearNorm(rank=2, max_iter=2000).fit(
        mcfast.Ratings(*skewed_ratings(200, 200, 5000))
    )
    assert model.stopped_early_
    assert 0 < len(steps) < 500


@pytest.mark.parametrize("model", ["SVT", "LMaFit", "MinRank", "MinNuclearNorm"])
@pytest.mark.parametrize("mean", [300, 1e5])
def test_a_large_mean_does_not_pass_for_a_fit(model, mean):
    rng = np.random.default_rng(0)
    whole = mean + rng.normal(size=(100, 2)) @ rng.normal(size=(2, 80))
    fitted = mcfast.fit(np.where(rng.random(whole.shape) < 0.5, whole, np.nan), model)
    assert np.std(fitted.to_dense() - whole) < 0.01


@pytest.mark.parametrize(
    "name", ["SVT", "LMaFit", "MinNuclearNorm", "MinRank", "BoxLowRank"]
)
def test_rough_steps_do_not_keep_a_large_problem_from_an_exact_fit(name):
    whole, table = low_rank((400, 300), 2, 0.5)
    options = {"rank": 3, "lower": None, "upper": None} if name == "BoxLowRank" else {}
    model = mcfast.fit(table + 5, name, tol=1e-8, **options)
    assert model.user_factors_.dtype == np.float64
    assert_allclose(model.to_dense(), whole + 5, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["SVT", "LMaFit", "MinNuclearNorm", "MinRank", "BoxLowRank", "SoftImpute"]
)
def test_rough_steps_predict_as_well_as_exact_ones(name, monkeypatch):
    train, test = Ratings(*skewed_ratings(600, 400, 70_000)).split(0.2)
    rough = mcfast.fit(train, name)
    monkeypatch.setattr(iterate, "_MANY_ENTRIES", np.inf)
    assert rough.user_factors_.dtype == np.float64
    assert rough.score(test) == pytest.approx(
        mcfast.fit(train, name).score(test), rel=2e-3
    )


def test_min_rank_gives_up_early_on_a_large_table_but_not_on_one_that_it_can_match(
    monkeypatch,
):
    monkeypatch.setattr(iterate, "_MANY_ENTRIES", 0)
    digits = load_digits().data[:300, 16:48]
    hidden = np.random.default_rng(0).random(digits.shape) < 0.2
    assert mcfast.MinRank(max_iter=50).fit(np.where(hidden, np.nan, digits)).converged_
    whole, table = low_rank((200, 32), 13, 0.8)
    assert_allclose(mcfast.MinRank().fit(table).to_dense(), whole, atol=1e-4)


def test_min_rank_takes_no_rough_steps_on_short_rows(monkeypatch):
    _, table = low_rank((200, 200), 2, 0.08)
    exact = mcfast.MinRank().fit(table)
    monkeypatch.setattr(iterate, "_MANY_ENTRIES", 0)
    assert np.array_equal(
        mcfast.MinRank().fit(table).history_["residual"], exact.history_["residual"]
    )


def test_min_rank_does_not_spend_factors_on_single_columns():
    table = scale(load_breast_cancer().data[:300, :20])
    hidden = np.random.default_rng(0).random(table.shape) < 0.25
    errors = [
        (mcfast.fit(np.where(hidden, np.nan, table), name).to_dense() - table)[
            hidden
        ].std()
        for name in ("MinRank", "SoftImpute")
    ]
    assert errors[0] < 1.4 * errors[1]
