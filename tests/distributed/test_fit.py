"""A fit on a cluster is the fit on one machine."""

import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import play_frame, star_frame, tastes

import mcfast
from mcfast.data.building import Rules
from mcfast.distributed import blocks
from mcfast.distributed.loading import load
from mcfast.distributed.parts import find_parts
from mcfast.distributed.workers import connect

STARS = star_frame()
PLAYS = play_frame()
QUICK = {"rank": 4, "max_iter": 3, "tol": 0}


def assert_same_fit(client, frame, model, n_partitions=4, data=None, **params):
    data = data or {}
    here = mcfast.fit(mcfast.Ratings.from_frame(frame, **data), model, **params)
    there = mcfast.distributed.fit(
        dd.from_pandas(frame, n_partitions, sort=False), model, client, **data, **params
    )
    assert type(there) is type(here) and there.fitted.ratings is None
    assert (there.n_iter_, there.rank_, there.scale_) == (
        here.n_iter_,
        here.rank_,
        here.scale_,
    )
    np.testing.assert_array_equal(there.user_ids_, here.user_ids_, strict=True)
    np.testing.assert_array_equal(there.item_ids_, here.item_ids_, strict=True)
    pairs = (
        np.repeat(here.user_ids_, len(here.item_ids_)),
        np.tile(here.item_ids_, len(here.user_ids_)),
    )
    np.testing.assert_allclose(
        there.predict(*pairs), here.predict(*pairs), atol=1e-4, rtol=0
    )
    columns = here.history_.columns.drop(["seconds", "change"])
    pd.testing.assert_frame_equal(
        there.history_[columns], here.history_[columns], rtol=1e-4
    )
    return here, there


@pytest.mark.parametrize("model", ["ALS", "ImplicitALS", "BayesianMF"])
@pytest.mark.slow
def test_default_settings(client, model, tmp_path):
    frame = PLAYS if model == "ImplicitALS" else STARS
    _, there = assert_same_fit(
        client, frame, model, data={"kind": "counts"} if frame is PLAYS else None
    )
    there.save(tmp_path / "model")
    loaded = mcfast.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(frame), there.predict(frame))
    with pytest.raises(ValueError, match="does not hold its training ratings"):
        loaded.recommend()
    with pytest.raises(ValueError, match="does not hold its training ratings"):
        there.update(frame[:5])


@pytest.mark.parametrize(
    ("n_partitions", "entries_a_block"), [(1, 10**6), (29, 10**6), (7, 400)]
)
def test_any_number_of_partitions_and_blocks(
    client, monkeypatch, n_partitions, entries_a_block
):
    monkeypatch.setattr(blocks, "_ENTRIES_A_BLOCK", entries_a_block)
    monkeypatch.setattr(blocks, "_INLINE_BYTES", entries_a_block)
    assert_same_fit(client, STARS, "ALS", n_partitions, **QUICK | {"rank": 20})


@pytest.mark.parametrize("model", ["ALS", "BayesianMF", "ImplicitALS"])
@pytest.mark.slow
def test_weights_and_double_precision(client, model):
    rng = np.random.default_rng(0)
    frame = STARS.assign(
        rating=STARS.rating + rng.random(len(STARS)), w=rng.integers(0, 3, len(STARS))
    )
    frame.loc[frame.user < 70, "w"] = 0  # a whole block
    params = {"rank": 4, "tol": 1e-2} if model == "ALS" else QUICK
    assert_same_fit(
        client, frame, model, data={"weight": "w"}, dtype="float64", **params
    )


@pytest.mark.slow
def test_times_are_modelled(client):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 6, len(STARS))
    moods, trends = rng.normal(0, 0.5, (120, 6)), rng.normal(0, 0.3, 120)
    values = STARS.rating + moods[STARS.user, days] + trends[STARS.user] * days
    frame = STARS.assign(
        rating=values, time=np.where(STARS.user < 65, np.nan, 1e9 + 40 * 86_400 * days)
    )
    here, there = assert_same_fit(client, frame, "BayesianMF", **QUICK)
    np.testing.assert_allclose(there.predict(frame), here.predict(frame), atol=1e-4)
    assert (
        np.abs(there.predict(frame) - there.predict(frame.user, frame.item)).max() > 0.5
    )


def test_counts_are_recognised_and_add_up(client):
    clicks = pd.concat([PLAYS, PLAYS[PLAYS.user < 10]], ignore_index=True)[
        ["user", "item"]
    ]
    assert_same_fit(client, clicks, "ImplicitALS", **QUICK)
    assert (
        mcfast.distributed.fit(
            dd.from_pandas(clicks, 4), client=client, **QUICK
        ).input_kind
        == "counts"
    )


@pytest.mark.parametrize("of_ratings", [False, True])
def test_the_default_learns_lists_from_the_parts_that_run_on_a_cluster(
    client, of_ratings
):
    frame = tastes() if of_ratings else tastes()[["user", "item"]]
    parts = dd.from_pandas(frame, 3, sort=False)
    model = mcfast.distributed.fit(parts, client=client, **QUICK | {"rank": 8})
    assert {"factors"} <= set(model.weights_) <= {"factors", "closeness"}
    lists = mcfast.distributed.recommend(model, parts).compute()
    assert lists.merge(frame, on=["user", "item"]).empty
    assert ((lists.item < 400) & (lists.item % 4 == lists.user % 4)).mean() > 0.7
    # Each of the 20 acclaimed films is had by a fifth as many fans of a genre as its
    # own films are, and loved by all.
    # Their scores nearly tie, so the share is taken over a newcomer of each genre.
    histories = {k: {k: 5, 8 + k: 5, 16 + k: 4} for k in range(4)}
    new = model.recommend_for(histories, n=5)
    is_own = (new.item < 400) & (new.item % 4 == new.user)
    assert (is_own | (new.item >= 400)).all()
    assert is_own.mean() >= (0.8 if of_ratings else 1)


def test_fewer_users_than_workers_and_constant_values(client):
    assert_same_fit(
        client,
        pd.DataFrame({"user": [5, 5], "item": [1, 2], "rating": 0.1}),
        "ALS",
        2,
        **QUICK,
    )


def test_warm_start_resumes_and_the_given_model_is_left_alone(client):
    model = mcfast.ALS(**QUICK, warm_start=True).fit(STARS)
    before = model.predict(STARS)
    there = mcfast.distributed.fit(dd.from_pandas(STARS, 2), model, client)
    np.testing.assert_array_equal(model.predict(STARS), before)
    np.testing.assert_allclose(
        there.predict(STARS), model.fit(STARS).predict(STARS), atol=1e-4
    )


def test_other_models_and_bad_parameters_are_refused_before_reading():
    with pytest.raises(ValueError, match="SGD does not run on a cluster"):
        mcfast.distributed.fit("nowhere", mcfast.SGD())
    with pytest.raises(ValueError, match="rank must be"):
        mcfast.distributed.fit("nowhere", mcfast.ALS(rank=-1))


def test_the_workers_are_left_empty_even_after_an_error(client):
    mcfast.distributed.fit(dd.from_pandas(STARS, 3), "als", client, **QUICK)
    with pytest.raises(ValueError) as kept:
        mcfast.distributed.fit(
            dd.from_pandas(pd.concat([STARS, STARS]), 3), "als", client
        )
    assert "is repeated" in str(kept.value)
    for _ in range(200):  # Dask releases in the background
        if not (held := client.futures):
            break
        time.sleep(0.05)
    assert not held


def test_entries_stay_spread_evenly(client):
    with connect(client) as workers:
        entries = load(
            workers, find_parts(dd.from_pandas(STARS, 5), {}), Rules()
        ).by_user
        for side in (entries, entries.transposed()):
            assert len(side) == len(STARS) and max(side.values.lengths) < 0.6 * len(
                STARS
            )
            with pytest.raises(TypeError, match="spread over a cluster"):
                np.asarray(side.values)


@pytest.mark.parametrize("dirt", ["constant raters", "outliers", "amounts"])
@pytest.mark.slow
def test_untidy_ratings_give_the_result_of_one_machine(client, dirt):
    frame = star_frame()
    noise = np.random.default_rng(0).normal(0, 0.2, len(frame))
    frame["rating"] = {
        "constant raters": frame["rating"].mask(frame["user"] % 10 == 0, 5),
        "outliers": (frame["rating"] + noise).mask(frame.index == 7, 9999),
        "amounts": np.exp(2 * frame["rating"] + noise),
    }[dirt]
    model = mcfast.BayesianMF(dtype="float64", max_iter=2, tol=0)
    there, here = (
        mcfast.distributed.fit(dd.from_pandas(frame, 2), model, client),
        mcfast.fit(frame, model),
    )
    assert_allclose(there.to_dense(), here.to_dense(), rtol=1e-5)
