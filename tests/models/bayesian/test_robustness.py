"""Ordinary dirt in the ratings does not spoil the default model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import low_rank

import mcfast
from mcfast import BayesianMF
from mcfast.data.sparse import SparseRows
from mcfast.data.synthetic import skewed_ratings
from mcfast.models.bayesian.link import LogLink
from mcfast.models.bayesian.tails import working_values

FRAME = pd.DataFrame(
    dict(zip(["user", "item", "rating"], skewed_ratings(300, 300, 20_000), strict=True))
)
TRAIN, TEST = FRAME[FRAME.index % 10 > 0].astype({"rating": float}), FRAME[::10]
JITTERED = TRAIN.assign(
    rating=TRAIN["rating"] + np.random.default_rng(0).normal(0, 0.2, len(TRAIN))
)


def rmse(model, test=TEST):
    return np.sqrt(np.mean((model.predict(test) - test["rating"]) ** 2))


def coverage(model, test=TEST):
    means, deviations = model.predict(test, return_std=True)
    return np.mean(np.abs(means - test["rating"]) < 1.645 * deviations)


def amounts(frame):
    return frame.assign(rating=np.exp(2 * frame["rating"] + np.sin(frame.index)))


@pytest.mark.parametrize("slips", [0, 0.02])
@pytest.mark.parametrize("late", [False, True], ids=["fit", "update"])
def test_constant_raters_spoil_nobody_and_get_their_own_value(late, slips):
    bots = pd.merge(
        pd.DataFrame({"user": 10**6 + np.arange(25)}),
        TRAIN[["item"]].drop_duplicates(),
        how="cross",
    )
    bots["rating"] = np.where(
        np.random.default_rng(0).random(len(bots)) < slips, 4.0, 5.0
    )
    clean = BayesianMF().fit(TRAIN)
    model = (
        BayesianMF().fit(TRAIN).update(bots)
        if late
        else BayesianMF().fit(pd.concat([TRAIN, bots]))
    )
    assert rmse(model) < 1.005 * rmse(clean)
    assert coverage(model) == pytest.approx(coverage(clean), abs=0.01)
    assert rmse(model, bots) < 0.35


def test_a_matrix_of_constant_rows_is_data():
    matrix = np.where(np.isnan(low_rank()[1]), np.nan, np.arange(60.0)[:, None])
    assert_allclose(
        BayesianMF().fit(matrix).to_dense(),
        np.arange(60.0)[:, None].repeat(40, 1),
        atol=0.05,
    )


@pytest.mark.parametrize(
    ("value", "count"), [(9999, 1), (-1e30, 1), (9999, 150), (13, 150)]
)
@pytest.mark.parametrize("timed", [False, True])
def test_wild_measurements_have_bounded_influence(value, count, timed):
    clean = JITTERED.assign(time=JITTERED.index % 50) if timed else JITTERED
    dirty = clean.assign(
        rating=clean["rating"].mask(
            np.arange(len(clean)) % (len(clean) // count) == 100,
            value * (1 + clean.index / 1e6),
        )
    )
    model = BayesianMF().fit(dirty)
    assert rmse(model) < 1.02 * rmse(BayesianMF().fit(clean))
    assert 0.86 < coverage(model) < 0.95


def test_a_wild_value_in_an_update_or_a_history_has_bounded_influence():
    model, history = BayesianMF().fit(JITTERED), dict.fromkeys(range(10), 3.0)
    before, usual = rmse(model), model.recommend_for(history, n=1)["score"][0]
    assert model.recommend_for(history | {11: 9999.0}, n=1)["score"][
        0
    ] == pytest.approx(usual, abs=0.5)
    assert rmse(model.update(JITTERED[::500].assign(rating=9999.0))) < 1.01 * before


@pytest.mark.parametrize("kind", ["corrupted", "large by nature"])
def test_an_exact_matrix_is_still_recovered(kind):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(200, 3)), rng.normal(size=(3, 150))
    whole = left @ right if kind == "corrupted" else np.exp(left) @ np.exp(right)
    errors = (
        (rng.random(whole.shape) < 0.03)
        * rng.normal(0, 8, whole.shape)
        * (kind == "corrupted")
    )
    model = BayesianMF().fit(
        np.where(rng.random(whole.shape) < 0.4, whole + errors, np.nan)
    )
    assert model.link_ == "identity"
    assert np.abs(model.to_dense() - whole).mean() < 1e-3 * whole.std()


def test_skewed_amounts_are_fitted_by_their_logarithm_and_answered_in_their_units(
    tmp_path,
):
    train, test = amounts(TRAIN), amounts(TEST)
    BayesianMF().fit(train).save(tmp_path / "model")
    model = mcfast.load(tmp_path / "model")
    predictions = model.predict(test)
    assert (model.link_, BayesianMF().fit(TRAIN).link_) == ("log", "identity")
    assert predictions.min() > 0
    assert predictions.mean() == pytest.approx(test["rating"].mean(), rel=0.15)
    assert rmse(model, test) < test["rating"].std()
    assert coverage(model, test) > 0.87
    best = model.recommend(5, n=3)
    assert_allclose(best["score"], model.predict(5, best["item"]), rtol=1e-4)
    assert model.explain(5, best["item"][0])["contribution"].sum() == pytest.approx(
        best["score"][0], rel=1e-4
    )
    own = train[train["user"] == 5].set_index("item")["rating"]
    both = model.recommend_for(own, n=300).merge(model.recommend(5, n=300), on="item")
    assert np.log(both["score_x"] / both["score_y"]).abs().mean() < 0.2
    scaled = BayesianMF().fit(train.assign(rating=1000 * train["rating"]))
    assert_allclose(scaled.predict(test), 1000 * predictions, rtol=1e-2)


def test_a_second_stage_keeps_its_base_on_the_datas_scale():
    assert mcfast.KernelRefit("BayesianMF").fit(amounts(TRAIN[::5])).link_ == "identity"


def test_the_links_deviation_is_that_of_draws():
    link, draws = (
        LogLink(2.0, -1e9, 1e9, smearing=1.1),
        np.random.default_rng(0).normal(1.5, 0.6, 400_000),
    )
    expected = np.sqrt(np.mean((2 * np.sinh(draws) - link.mean(np.array([1.5]))) ** 2))
    assert link.deviation(np.array([1.5]), np.array([0.6])) == pytest.approx(
        expected, rel=0.01
    )


def test_an_outlier_pulls_less_the_wilder_it_is_unless_its_whole_row_is_off():
    values = np.ones((3, 30))
    values[0, 0], values[1, 1], values[2] = 100, 10_000, 100
    working = working_values(
        SparseRows.from_dense(values), np.zeros(90), 1.0, by_columns=False
    ).reshape(3, 30)
    assert 0 < working[1, 1] < working[0, 0] < 1
    assert_allclose(working[2], 100)
    assert (working[:2, 2:] == 1).all()


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_amounts_among_many_zeros_are_no_outliers(share):
    def sparse(frame):
        draws = np.random.default_rng(len(frame)).random((2, len(frame)))
        return frame.assign(
            rating=np.exp(frame["rating"] + draws[0])
            * (draws[1] < share * (1 + (frame["item"] % 2)))
        )

    model, test = BayesianMF().fit(sparse(TRAIN)), sparse(TEST)
    assert model.predict(test).mean() == pytest.approx(test["rating"].mean(), rel=0.3)
    assert rmse(model, test) < test["rating"].std()
