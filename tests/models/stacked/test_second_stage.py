"""KernelRefit and NeuralSVD, which build on another model's factors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank, star_triples, stars

import mcfast
from mcfast import Ratings


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-10)]
)
@pytest.mark.parametrize("max_items", [7, 500])
def test_kernel_refit_is_each_users_kernel_ridge_regression(
    dtype, tolerance, max_items
):
    users, items, values = star_triples((30, 70), density=0.6)
    values, weights = (
        values + np.random.default_rng(0).random(len(values)),
        1.0 + items % 3,
    )
    ratings, base = (
        Ratings(users, items, values, weight=weights),
        mcfast.ALS(5, dtype=dtype),
    )
    model = mcfast.KernelRefit(base, 0.5, gamma=3, max_items=max_items, blend=0.7).fit(
        ratings
    )
    base.fit(ratings)
    unit = base.item_factors_ / np.linalg.norm(
        base.item_factors_, axis=1, keepdims=True
    )
    kernel, biases = (
        np.exp(3 * (unit @ unit.T - 1)),
        base.offset_ + base.item_biases_.astype(float),
    )
    biases = biases + base.user_biases_[:, None]
    biases += np.average(values - biases[users, items], weights=weights)
    expected = 0.3 * base.to_dense() + 0.7 * biases
    for user in range(30):
        rows = np.flatnonzero(users == user)
        rows = rows[
            np.lexsort([items[rows], -np.bincount(items)[items[rows]]])[:max_items]
        ]
        own = items[rows]
        system = kernel[np.ix_(own, own)] + np.diag(0.5 / weights[rows])
        expected[user] += (
            0.7
            * kernel[:, own]
            @ np.linalg.solve(system, values[rows] - biases[user, own])
        )
    assert_allclose(model.to_dense(), expected, atol=tolerance)
    assert_allclose(model.predict(users, items), expected[users, items], atol=tolerance)


def test_the_network_learns_what_a_linear_base_cannot():
    _, observed = low_rank((400, 200), rank=1, density=0.4)
    train, test = Ratings.from_matrix(np.maximum(observed, 0)).split(0.2)
    base = mcfast.ALS(1)
    assert -mcfast.NeuralSVD(base).fit(train).score(test) < -0.7 * base.fit(
        train
    ).score(test)


def test_with_too_few_ratings_the_base_stands_alone():
    ratings = stars(shape=(12, 10))
    assert_array_equal(
        mcfast.NeuralSVD("sgd").fit(ratings).to_dense(),
        mcfast.SGD().fit(ratings).to_dense(),
    )


@pytest.mark.parametrize("name", ["KernelRefit", "NeuralSVD"])
def test_bases(name, tmp_path):
    for unsuitable in ("ImplicitALS", "Baseline", mcfast.KernelRefit(), 3):
        with pytest.raises(ValueError, match="base must be"):
            mcfast.fit(stars(), name, base=unsuitable)
    train, test = stars().split(0.2)
    for base in (mcfast.ALS(4, biases=False), "BayesianMF"):
        model = mcfast.fit(train, name, base=base)
        assert -model.score(test) < 0.8
        model.save(tmp_path / "model")
        assert_array_equal(
            mcfast.load(tmp_path / "model").predict(test), model.predict(test)
        )


def test_an_update_keeps_what_folding_in_cannot_know():
    train, more = stars().split(0.2)
    refit, svdpp = mcfast.KernelRefit().fit(train), mcfast.SVDpp().fit(train)
    places, implicit = refit.fitted.scorer.places, svdpp.implicit_factors_
    regressions = refit.update(more).fitted.scorer.regressions
    assert_array_equal(refit.fitted.scorer.places, places)
    assert_array_equal(regressions.lengths, stars().by_user.counts)
    assert implicit.any()
    assert_array_equal(svdpp.update(more).implicit_factors_, implicit)


@pytest.mark.parametrize("name", ["NeuralSVD", "KernelRefit"])
@pytest.mark.parametrize(
    "base",
    [mcfast.SVDpp(rank=4), mcfast.SGD(rank=4, reg=0), mcfast.ALS(rank=4)],
    ids=repr,
)
def test_a_second_stage_updates_its_base_as_the_base_would_itself(name, base):
    batch = Ratings([3, 3, 500, 500], [1, 900, 1, 2], [5, 4, 1, 2])
    staged, alone = (
        mcfast.fit(stars(), name, base=base).update(batch),
        mcfast.fit(stars(), base).update(batch),
    )
    assert_array_equal(staged.user_factors_, alone.user_factors_)
    assert_array_equal(staged.item_factors_, alone.item_factors_)


@pytest.mark.parametrize("name", ["KernelRefit", "NeuralSVD"])
def test_a_second_stage_keeps_what_its_base_learned_of_time(name):
    users, items, values = star_triples()
    day = np.arange(len(users)) % 100
    model = mcfast.fit(
        Ratings(users, items, values + day / 50, time=day),
        name,
        base=mcfast.BayesianMF(),
    )
    early, late = model.predict(1, 1, times=[0, 99])
    assert late > early + 1
