"""Baseline, ALS and SGD against their optimality conditions and each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import low_rank, star_triples, stars
from sklearn.exceptions import ConvergenceWarning

import mcfast
from mcfast import ALS, SGD, Baseline, Ratings
from mcfast.data.synthetic import skewed_ratings


def weighted_stars():
    users, items, values = star_triples((40, 25))
    return Ratings(
        users,
        items,
        values,
        weight=np.random.default_rng(0).uniform(0.2, 2, len(users)),
    )


def unclipped(model):
    biases = model.offset_ + model.user_biases_[:, None] + model.item_biases_
    return biases + model.user_factors_ @ model.item_factors_.T


@pytest.mark.parametrize("reg", [0.0, 5.0, "auto"])
def test_baseline_is_the_exact_ridge_solution(reg):
    ratings = weighted_stars()
    model = Baseline(reg, dtype="float64", tol=1e-11).fit(ratings)
    errors = ratings.weights * (
        ratings.values - unclipped(model)[ratings.users, ratings.items]
    )
    assert model.offset_ == pytest.approx(
        np.average(ratings.values, weights=ratings.weights)
    )
    assert_allclose(
        np.bincount(ratings.users, errors),
        model.bias_reg_[0] * model.user_biases_,
        atol=1e-8,
    )
    assert_allclose(
        np.bincount(ratings.items, errors),
        model.bias_reg_[1] * model.item_biases_,
        atol=1e-8,
    )


def test_baseline_estimates_the_variance_ratios():
    rng = np.random.default_rng(0)
    matrix = (
        rng.normal(0, 0.5, (900, 1))
        + rng.normal(0, 0.25, 900)
        + rng.normal(size=(900, 900))
    )
    model = Baseline().fit(np.where(rng.random(matrix.shape) < 0.03, matrix, np.nan))
    assert model.bias_reg_ == pytest.approx((4, 16), rel=0.2)


@pytest.mark.parametrize("solver", ["cg", "cholesky"])
@pytest.mark.parametrize(("scale_reg", "reg"), [(True, 0.1), (False, 2.0)])
def test_als_descends_to_a_stationary_point(solver, scale_reg, reg):
    ratings = weighted_stars()
    model = ALS(
        3,
        reg,
        scale_reg=scale_reg,
        bias_reg=2.0,
        solver=solver,
        max_iter=600,
        tol=0,
        dtype="float64",
    )
    model.fit(ratings)
    weights, errors = np.zeros((2, *ratings.shape))
    weights[ratings.users, ratings.items] = ratings.weights
    errors[ratings.users, ratings.items] = (
        ratings.values - unclipped(model)[ratings.users, ratings.items]
    )
    x, y, unit = model.user_factors_, model.item_factors_, model.unit_
    penalty = 0.0
    for w, e, own, other, biases in (
        (weights, errors, x, y, model.user_biases_),
        (weights.T, errors.T, y, x, model.item_biases_),
    ):
        lambdas = reg * unit * (w.sum(axis=1, keepdims=True) if scale_reg else 1)
        assert_allclose((w * e) @ other, lambdas * own, atol=1e-4)
        assert_allclose((w * e).sum(axis=1), 2.0 * biases, atol=1e-4)
        penalty += np.sum(lambdas * own**2) + 2.0 * biases @ biases
    objective = model.history_["objective"]
    assert objective.iloc[-1] == pytest.approx(
        (np.sum(weights * errors**2) + penalty) / unit**2
    )
    assert objective.diff().max() < 1e-9
    assert model.n_iter_ == 600


def test_sgd_reaches_the_minimum_that_als_finds():
    ratings = weighted_stars()
    als, sgd = (
        cls(2, 0.1, bias_reg=2.0, max_iter=1500, tol=0).fit(ratings)
        for cls in (ALS, SGD)
    )
    assert np.sqrt(np.mean((unclipped(sgd) - unclipped(als)) ** 2)) < 0.03


def test_als_without_penalty_or_biases_recovers_a_low_rank_matrix():
    whole, gappy = low_rank()
    model = ALS(3, 0, biases=False, dtype="float64", max_iter=100, tol=0).fit(gappy)
    assert_allclose(model.user_factors_ @ model.item_factors_.T, whole, atol=1e-6)


def test_l1_gives_exact_zeros_and_l2_none():
    train, test = stars().split()
    l2, elastic, l1 = (
        SGD(16, 0.05, l1_ratio=ratio).fit(train) for ratio in (0, 0.5, 1)
    )
    assert l2.user_factors_.all()
    assert min(np.mean(model.user_factors_ == 0) for model in (elastic, l1)) > 0.1
    assert l1.score(test) > 0.8 * Baseline().fit(train).score(test)


def test_sgd_backs_off_from_a_rate_that_diverges():
    train, test = stars().split()
    model = SGD(learning_rate=100).fit(train)
    assert model.history_["learning_rate"].iloc[0] < 2
    assert model.score(test) > Baseline().fit(train).score(test)


@pytest.mark.parametrize("cls", [ALS, SGD])
def test_early_stopping_keeps_noise_out(cls):
    train, test = Ratings.from_matrix(low_rank((200, 100), 1, 0.15, noise=10)[1]).split(
        0.3
    )
    assert cls().fit(train).score(test) > 1.01 * Baseline().fit(train).score(test)
    assert cls(reg=0.005).fit(train).score(test) > cls(
        reg=0.005, tol=0, max_iter=100
    ).fit(train).score(test)


@pytest.mark.parametrize("cls", [ALS, SGD])
def test_warm_start_continues_and_stopping_short_warns(cls):
    train, test = stars().split()
    model = cls(warm_start=True).fit(train)
    score = model.score(test)
    assert model.set_params(max_iter=1, tol=0).fit(train).score(test) > 1.05 * score
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not cls(max_iter=2).fit(train).converged_


def test_progress_is_shown_only_when_asked_for(capsys):
    ALS().fit(stars())
    assert capsys.readouterr().err == ""
    ALS(verbose=True).fit(stars())
    assert "sweep" in capsys.readouterr().err


def test_clipping_follows_the_scale():
    users, items, values = star_triples()
    assert mcfast.fit(Ratings(users, items, values), "als").scale_ == (1, 5)
    assert mcfast.fit(Ratings(users, items, values**2), "als").scale_ is None
    assert mcfast.fit(Ratings(users, items, values), "als", biases=False).scale_ is None
    assert (
        mcfast.fit(Ratings(users, items, values**2, scale=(1, 25)), "als")
        .to_dense()
        .max()
        == 25
    )


def test_a_penalty_that_is_not_scaled_by_counts_is_chosen_as_well():
    train, test = stars().split(0.2)
    assert ALS(scale_reg=False).fit(train).score(test) > 1.1 * ALS().fit(train).score(
        test
    )


def test_values_beyond_the_precision_are_refused_with_the_way_out():
    users, items, values = star_triples()
    with pytest.raises(ValueError, match='dtype="float64"'):
        ALS().fit(Ratings(users, items, 1e40 * values))
    large, plain = (
        ALS(dtype="float64").fit(Ratings(users, items, unit * values))
        for unit in (1e40, 1)
    )
    assert_allclose(unclipped(large) / 1e40, unclipped(plain), atol=1e-6)


def test_a_short_run_of_known_length_is_planned_unless_a_rate_is_given():
    train, test = mcfast.Ratings(*skewed_ratings(1500, 600, 120_000)).split(0.1)
    planned, given = (
        SGD(learning_rate=rate, max_iter=8, tol=0).fit(train) for rate in ("auto", 0.06)
    )
    rates, plain = (
        model.history_["learning_rate"].to_numpy() for model in (planned, given)
    )
    assert rates[0] == pytest.approx(2 * plain[0])
    assert rates[-1] < plain[-1]
    assert planned.score(test) > given.score(test)


@pytest.mark.parametrize("cls", [ALS, SGD, mcfast.SVDpp])
def test_a_large_fit_goes_on_from_its_best_sweep_and_loses_nothing_by_it(
    cls, monkeypatch
):
    train, test = Ratings(*skewed_ratings(1500, 600, 200_000)).split(0.1)
    twice = cls(validation_fraction=0.03).fit(train)
    for module in ("penalised", "als"):
        monkeypatch.setattr(f"mcfast.models.factor.{module}.LARGE", 0)
    once, threaded = (
        cls(validation_fraction=0.03, n_jobs=n_jobs).fit(train) for n_jobs in (1, 3)
    )
    assert not np.array_equal(once.item_factors_, twice.item_factors_)
    assert np.array_equal(once.item_factors_, threaded.item_factors_)
    assert (
        mcfast.evaluate(once, test)["rmse"]
        < 1.003 * mcfast.evaluate(twice, test)["rmse"]
    )
    assert once.history_["validation_rmse"].idxmin() == once.n_iter_ - 1


def test_a_low_rate_is_given_time_to_grow_its_factors():
    train, test = Ratings(*skewed_ratings(600, 400, 50_000)).split(0.1)
    assert (
        SGD(learning_rate=0.005, reg=0.02).fit(train).score(test)
        > mcfast.Baseline().fit(train).score(test) + 0.005
    )


def test_a_large_fit_that_is_best_at_once_makes_no_sweep_more(monkeypatch):
    ratings = Ratings(*skewed_ratings(300, 200, 8000))
    twice = ALS(reg=0.005).fit(ratings)
    monkeypatch.setattr("mcfast.models.factor.penalised.LARGE", 0)
    assert np.array_equal(
        ALS(reg=0.005).fit(ratings).item_factors_, twice.item_factors_
    )
