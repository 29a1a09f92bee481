import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import plays, star_triples, stars

import mcfast
from mcfast import Ratings

COUNTS = plays()


@pytest.mark.parametrize("tempering", [1.0, 0.8])
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-4), ("float64", 1e-10)])
def test_one_step_of_plsa_matches_numpy(tempering, dtype, rtol):
    before, after = (
        mcfast.PLSA(5, tempering=tempering, max_iter=n, tol=0, dtype=dtype).fit(COUNTS)
        for n in (3, 4)
    )
    counts = COUNTS.to_sparse().toarray()
    joint = (
        before.user_factors_[:, None, :].astype(float) * before.item_factors_
    ) ** tempering
    expected = counts[:, :, None] * joint / joint.sum(axis=2, keepdims=True)

    assert_allclose(
        after.user_factors_, expected.sum(1) / counts.sum(1)[:, None], rtol=rtol
    )
    assert_allclose(
        after.item_factors_, expected.sum(0) / expected.sum((0, 1)), rtol=rtol
    )
    assert_allclose(after.class_sizes_, expected.sum((0, 1)), rtol=rtol)
    likelihood = np.average(np.log(joint.sum(axis=2)), weights=counts) / tempering
    assert after.history_.filter(like="log_likelihood").iloc[-1, 0] == pytest.approx(
        likelihood, rel=rtol
    )


@pytest.mark.parametrize("tempering", [1.0, 0.8])
@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 1e-6), ("float64", 1e-13)])
def test_the_likelihood_of_plsa_never_falls(tempering, dtype, rounding):
    model = mcfast.PLSA(6, tempering=tempering, max_iter=200, tol=0, dtype=dtype).fit(
        COUNTS
    )
    likelihood = model.history_.filter(like="log_likelihood").iloc[:, 0]
    assert likelihood.diff().min() > -rounding
    assert likelihood.iloc[-1] > likelihood.iloc[0] + 0.5
    assert_allclose(model.to_dense().sum(axis=1), 1, rtol=1e-5)


def test_a_weight_in_plsa_multiplies_the_count():
    weights = np.random.default_rng(0).integers(1, 4, len(COUNTS))
    weighted = Ratings(
        COUNTS.users, COUNTS.items, COUNTS.values, weight=weights, kind="counts"
    )
    repeated = Ratings(
        *(
            np.repeat(column, weights)
            for column in (COUNTS.users, COUNTS.items, COUNTS.values)
        ),
        kind="counts",
    )
    assert_allclose(
        *(mcfast.PLSA(4).fit(counts).to_dense() for counts in (weighted, repeated)),
        atol=1e-6,
    )


def test_classes_are_the_groups_of_users():
    chances = mcfast.PLSA(8, tempering=0.8).fit(COUNTS).class_probabilities()
    mass = chances.groupby(chances.index % 4).sum()
    assert mass.max().sum() > 0.85 * len(chances)  # each class belongs to one group


@pytest.mark.parametrize(
    ("name", "data"), [("PLSA", COUNTS), ("GaussianPLSA", stars())]
)
def test_class_probabilities(name, data):
    model = mcfast.fit(data, name, rank=3)
    chances = model.class_probabilities([5, 999])
    assert list(chances.index) == [5, 999]
    assert chances.min(axis=None) >= 0
    assert_allclose(chances.sum(axis=1), 1)
    assert chances.loc[5].equals(model.class_probabilities().loc[5])
    assert list(
        model.class_probabilities([5, 999], unknown="nan").isna().all(axis=1)
    ) == [False, True]


def test_gaussian_plsa_beats_the_baseline():
    train, test = stars().split(0.2)
    assert -mcfast.fit(train, "GaussianPLSA").score(test) < -0.85 * mcfast.fit(
        train, "baseline"
    ).score(test)


def test_gaussian_plsa_ends_at_the_mode_of_its_posterior():
    ratings = Ratings(
        *star_triples(), weight=np.random.default_rng(0).uniform(0.5, 2, len(stars()))
    )
    model = mcfast.GaussianPLSA(3, reg=4, max_iter=3000, tol=0, dtype="float64").fit(
        ratings
    )
    (users, items), root_unit = (ratings.users, ratings.items), np.sqrt(model.unit_)
    fitted, mixtures = model.fitted.scorer.items, model.class_probabilities().to_numpy()
    means, deviations = (
        model.item_factors_ / root_unit,
        model.user_factors_.sum(axis=1) / root_unit,
    )
    z = (
        (ratings.values - model.offset_ - model.user_biases_[users])
        / model.unit_
        / deviations[users]
    )[:, None]
    variances = fitted.variances[items]
    joint = (
        mixtures[users]
        * np.exp(-((z - means[items]) ** 2) / 2 / variances)
        / np.sqrt(2 * np.pi * variances)
    )
    posterior = ratings.weights[:, None] * joint / joint.sum(axis=1, keepdims=True)

    def sums(rows, terms):
        return np.eye(rows.max() + 1)[rows].T @ terms

    smoothed = sums(users, posterior) + 2 / 3
    assert_allclose(mixtures, smoothed / smoothed.sum(axis=1, keepdims=True), atol=1e-6)
    assert_allclose(
        sums(items, posterior * (z - means[items])),
        4 * (means - fitted.prior_means[:, None]),
        atol=1e-5,
    )
    squares = (
        sums(items, posterior * (z - means[items]) ** 2)
        + 4 * (means - fitted.prior_means[:, None]) ** 2
    )
    assert_allclose(
        fitted.variances,
        (squares + 200 * model.noise_) / (sums(items, posterior) + 200),
        atol=1e-6,
    )
    likelihood = np.average(np.log(joint.sum(axis=1)), weights=ratings.weights)
    assert model.history_["log_likelihood"].iloc[-1] == pytest.approx(likelihood)
