import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from samples import low_rank, stars

import mcfast
from mcfast import BayesianMF, Ratings
from mcfast.data.synthetic import skewed_ratings

DAY = 86_400


def rmse(predictions, truth):
    return np.sqrt(np.mean((predictions - truth) ** 2))


@pytest.mark.parametrize(
    ("shape", "rank", "density"), [((300, 200), 4, 0.3), ((500, 400), 40, 0.6)]
)
def test_finds_the_rank_and_the_noise_and_its_intervals_hold(shape, rank, density):
    train, test = Ratings.from_matrix(
        low_rank(shape, rank, density, noise=0.2)[1]
    ).split(0.2)
    model = mcfast.fit(train)
    assert rank <= model.rank_ <= rank + 2
    assert model.noise_ == pytest.approx(0.2, rel=0.1)
    predictions, deviations = model.predict(test, return_std=True)
    assert 0.87 < np.mean(np.abs(predictions - test.values) < 1.645 * deviations) < 0.93
    assert model.predict(-5, 0, return_std=True)[1] > 2 * deviations.mean()


def test_a_given_rank_is_kept_and_no_biases_means_the_plain_product():
    model = BayesianMF(rank=5, biases=False).fit(low_rank(noise=0.1)[1] + 3)
    assert model.rank_ == 5
    assert_allclose(
        model.to_dense(), model.user_factors_ @ model.item_factors_.T, atol=1e-5
    )


def test_a_zero_weight_hides_a_rating_and_their_scale_does_not_matter():
    ratings = stars()
    wrong = np.arange(len(ratings)) % 5 == 0
    weighted = Ratings(
        ratings.users,
        ratings.items,
        np.where(wrong, 1, ratings.values),
        weight=100.0 * ~wrong,
    )
    plain = Ratings(
        ratings.users[~wrong], ratings.items[~wrong], ratings.values[~wrong]
    )
    assert_allclose(
        mcfast.fit(weighted).to_dense(), mcfast.fit(plain).to_dense(), atol=0.01
    )


@pytest.fixture(scope="module")
def described():
    """Items whose factors follow a number and a genre. The last 30 of 150 have no
    ratings.
    """
    rng = np.random.default_rng(0)
    year, genre = rng.normal(size=150), rng.integers(3, size=150)
    whole = 3 + 0.5 * year + rng.normal(size=(200, 2)) @ np.array([year, genre == 0])
    users, items = np.nonzero(rng.random((200, 120)) < 0.15)
    features = pd.DataFrame(
        {"year": 1990 + 9 * year, "genre": np.array(["a|b", "b", "c"])[genre]},
        1000 + np.arange(150),
    )
    features.iloc[::17, 0] = np.nan
    return (
        Ratings(
            users, 1000 + items, whole[users, items] + 0.3 * rng.normal(size=len(users))
        ),
        features,
        whole,
    )


@pytest.mark.parametrize("form", ["frame", "id column", "array", "sparse", "wide"])
def test_features_predict_items_with_no_ratings(described, form, tmp_path):
    ratings, frame, whole = described
    array = np.column_stack(
        [(frame["year"].fillna(1990) - 1990) / 9, frame["genre"] == "a|b"]
    )
    if form == "wide":  # more columns than the model takes as they are
        array = array @ np.random.default_rng(0).normal(size=(2, 200))
    if form in ("frame", "id column"):
        known, new = (
            part.reset_index(names="movieId") if form != "frame" else part
            for part in (frame[:120][::-1], frame[120:])
        )
    else:
        known, new = (
            scipy.sparse.csr_array(part) if form == "sparse" else part
            for part in (array[:120], array[120:])
        )
    BayesianMF().fit(ratings, item_features=known).save(tmp_path / "model")
    model = mcfast.load(tmp_path / "model")
    blind, informed = (
        np.array(
            [
                model.predict(user, frame.index[120:], item_features=given)
                for user in range(30)
            ]
        )
        for given in (None, new)
    )
    assert rmse(informed, whole[:30, 120:]) < 0.5 * rmse(blind, whole[:30, 120:])
    assert len(model.item_ids_) == 120


def test_described_items_can_be_recommended_whenever_their_features_came(described):
    ratings, features, _ = described
    early, late = (
        mcfast.fit(ratings, "BayesianMF", item_features=part)
        for part in (features, features[:120])
    )
    for lists in (early.recommend(n=20), late.recommend(n=20, item_features=features)):
        assert 0.1 < np.mean(lists["item"] >= 1120) < 0.5
        assert lists.merge(ratings.to_frame()).empty


def test_a_new_users_features_shape_the_list(described):
    ratings, features, whole = described
    model = mcfast.fit(
        Ratings(ratings.items, ratings.users, ratings.values),
        user_features=features[:120],
    )
    best = model.recommend(1149, n=10, user_features=features)["item"]
    assert whole[best, 149].mean() > np.quantile(whole[:, 149], 0.8)


def test_features_that_do_not_fit_are_refused(described):
    ratings, features, _ = described
    for given, message in (
        (features.reset_index(drop=True), "none of the rated items"),
        (features.rename(index=str), "these ids are numbers"),
        (pd.concat([features, features]), "repeated"),
        (np.ones((7, 2)), "7 rows for 120 items"),
    ):
        with pytest.raises(ValueError, match=message):
            mcfast.fit(ratings, item_features=given)
    with pytest.raises(ValueError, match="without item_features"):
        mcfast.fit(ratings).predict(1, 1149, item_features=features)


@pytest.mark.parametrize("effect", ["mood", "user trend", "item trend", "taste trend"])
@pytest.mark.slow
def test_time_helps_and_its_absence_is_harmless(effect, tmp_path):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((200, 150)) < 0.5)
    visit = rng.integers(8, size=len(users))
    days = (
        rng.integers(1000, size=(200, 8))[users, visit]
        if effect == "mood"
        else rng.integers(1000, size=len(users))
    )
    x, y, late = rng.normal(size=200), rng.normal(size=150), (days - 500) / 300
    of_time = {
        "mood": rng.normal(size=(200, 8))[users, visit],
        "user trend": rng.normal(size=200)[users] * late,
        "item trend": rng.normal(size=150)[items] * late,
        "taste trend": rng.normal(size=200)[users] * y[items] * late,
    }[effect]
    values = x[users] * y[items] + 0.6 * of_time + 0.3 * rng.normal(size=len(users))
    dates = pd.to_datetime(
        (18_000 + days) * DAY + rng.integers(DAY, size=len(users)), unit="s"
    )
    train, test = Ratings(users, items, values, time=dates).split(0.2)
    mcfast.fit(train).save(tmp_path / "model")
    model, timeless = (
        mcfast.load(tmp_path / "model"),
        mcfast.fit(Ratings(train.users, train.items, train.values)),
    )
    plain = rmse(timeless.predict(test), test.values)
    assert rmse(model.predict(test), test.values) < 0.75 * plain
    assert rmse(model.predict(test.users, test.items), test.values) < 1.02 * plain
    assert_array_equal(
        model.predict(test.users, test.items, times=np.nan),
        model.predict(test.users, test.items),
    )
    soon, far = (
        model.predict(test.users, test.items, times=date)
        for date in ("2030-01-01", "2200-01-01")
    )
    assert_array_equal(soon, far)
    assert rmse(far, model.predict(test.users, test.items)) < 1.5


def test_a_new_item_is_not_taken_for_a_rare_one():
    rng = np.random.default_rng(0)
    popularity = rng.beta(0.5, 2, 300)
    matrix = (
        np.log(popularity + 0.01)
        + rng.normal(0, 0.5, (300, 1))
        + rng.normal(0, 0.5, (300, 300))
    )
    matrix[rng.random(matrix.shape) > popularity] = np.nan
    train, test = (
        Ratings.from_matrix(matrix[:, :240]),
        Ratings.from_matrix(matrix[:, 240:]),
    )
    default, baseline = (
        mcfast.fit(train, name).predict(test.users, -1) for name in (None, "baseline")
    )
    assert rmse(default, test.values) < 1.2 * rmse(baseline, test.values)


def test_later_features_must_be_like_those_of_the_fit(described):
    ratings, features, _ = described
    model = mcfast.fit(ratings, item_features=features[:120])
    with pytest.raises(ValueError, match=r"lack columns .*'genre'"):
        model.predict(1, 1149, item_features=features["year"])


def test_sweeps_by_conjugate_gradients_give_the_model_that_exact_ones_do(monkeypatch):
    train, test = Ratings(*skewed_ratings(800, 500, 100_000)).split(0.1)
    exact = BayesianMF().fit(train).predict(test, return_std=True)
    monkeypatch.setattr("mcfast.models.bayesian.inference._CG_WORK", 0)
    means, deviations = BayesianMF().fit(train).predict(test, return_std=True)
    assert 0 < rmse(means, exact[0]) < 0.05
    assert rmse(means, test.values) < 1.001 * rmse(exact[0], test.values)
    assert rmse(deviations / exact[1], 1) < 0.01


def test_a_large_fit_whose_factors_carry_the_mean_still_ends_soon(monkeypatch):
    users, items, values = skewed_ratings(400, 300, 20_000)
    monkeypatch.setattr("mcfast.models.bayesian.inference._CG_WORK", 0)
    assert (
        BayesianMF(31, biases=False).fit(Ratings(users, items, values + 20)).n_iter_
        < 50
    )
