"""What every fitted model offers besides `predict`: new users, updates, filters,
neighbours and explanations.
"""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from all_models import (
    FOR_RATINGS,
    NAMES,
    WITH_FACTORS,
    every_model,
    list_columns,
)
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from samples import count_triples, star_triples

import mcfast
from mcfast import Ratings
from mcfast.errors import UnknownIdWarning
from mcfast.scoring.protocols import Updatable

WITHOUT_LIKENESS = ["Baseline", "Popular"]
with_likeness = pytest.mark.parametrize(
    "name", [name for name in NAMES if name not in WITHOUT_LIKENESS]
)
# These sort before and among the others, so that adding them moves every position.
LATE_USERS, LATE_ITEMS = ["u000", "u013", "u050", "u077"], [100, 170]


@cache
def frames(of_ratings):
    """(first, late, test): the late ones are all that some users and items have, and a
    share of the rest.
    """
    users, items, values = star_triples(density=0.5) if of_ratings else count_triples()
    frame = pd.DataFrame(
        {
            "user": [f"u{user:03}" for user in users],
            "item": 100 + 7 * items,
            "value": values,
        }
    )
    test, train = frame[: len(frame) // 6], frame[len(frame) // 6 :]
    late = (
        train["user"].isin(LATE_USERS)
        | train["item"].isin(LATE_ITEMS)
        | (train.index % 25 == 0)
    )
    return train[~late], train[late], test


def data(name):
    return frames(name in FOR_RATINGS)


@cache
def _fitted(name):
    return mcfast.fit(data(name)[0], name)


def fitted(name):
    return copy.copy(_fitted(name))


def history_of(frame, user):
    rows = frame[(frame["user"] == user) & ~frame["item"].isin(LATE_ITEMS)]
    return dict(zip(rows["item"], rows["value"], strict=True))


def list_of(lists, user):
    return lists[lists["user"] == user].drop(columns="user").reset_index(drop=True)


@every_model
def test_a_known_users_history_gives_nearly_that_users_scores(name):
    model, history = fitted(name), history_of(data(name)[0], "u007")
    before = model.to_dense()
    new, known = model.recommend_for(history, n=100), model.recommend("u007", n=100)
    assert list(new.columns) == list_columns(name)
    assert set(new["item"]) == set(known["item"]) == set(model.item_ids_) - set(history)
    assert new["score"].is_monotonic_decreasing
    both = new.merge(known, on="item")
    assert np.corrcoef(both["score_x"], both["score_y"])[0, 1] > 0.8
    assert_array_equal(model.to_dense(), before)


@every_model
def test_a_batch_gives_each_users_own_list(name):
    model, late = fitted(name), data(name)[1]
    histories = {user: history_of(late, user) for user in LATE_USERS}
    rows = late[late["user"].isin(LATE_USERS) & ~late["item"].isin(LATE_ITEMS)]
    for batch in (histories | {"nobody": {}}, rows):
        lists = model.recommend_for(batch, n=4)
        for user in LATE_USERS:
            alone = model.recommend_for(histories[user], n=4)
            assert_allclose(
                list_of(lists, user)["score"], alone["score"], rtol=1e-3, atol=1e-5
            )
    baseline = list_of(model.recommend("nobody", n=4), "nobody")
    assert_frame_equal(model.recommend_for({}, n=4), baseline)
    assert_frame_equal(
        list_of(model.recommend_for(histories | {"nobody": {}}, n=4), "nobody"),
        baseline,
    )


@every_model
def test_unknown_items_in_a_history_are_reported(name):
    model = fitted(name)
    with pytest.warns(UnknownIdWarning, match="1 item in the history.*: 5$") as caught:
        lists = model.recommend_for({107: 4, 5: 3})
    assert (caught[0].filename, caught[0].message.ids) == (__file__, [5])
    assert_frame_equal(lists, model.recommend_for({107: 4}))
    with pytest.raises(ValueError, match="has not met 1 item"):
        model.recommend_for({107: 4, 5: 3}, unknown="raise")


@every_model
def test_update_learns_new_users_and_items(name):
    (first, late, test), model = data(name), fitted(name)
    test = test[test["user"].isin(LATE_USERS) | test["item"].isin(LATE_ITEMS)]
    before = model.score(test, unknown="baseline")
    assert model.update(late) is model
    everything = Ratings.from_frame(pd.concat([first, late]))
    assert_array_equal(model.user_ids_, everything.user_ids)
    assert_array_equal(model.item_ids_, everything.item_ids)
    assert (model.fitted.ratings.to_sparse() != everything.to_sparse()).nnz == 0
    assert model.recommend(n=60).merge(late, on=["user", "item"]).empty
    assert np.isfinite(model.to_dense()).all()
    assert model.score(test) > before or name == "Popular"


@every_model
def test_update_leaves_other_rows_alone_and_takes_strangers(name):
    model, test = fitted(name), data(name)[2]
    others = test[
        ~test["user"].isin([*LATE_USERS, "u007"])
        & ~test["item"].isin([*LATE_ITEMS, 107])
    ]
    before = model.predict(others)
    model.update([("u007", 107), ("a stranger", 1)], [2, 4])
    assert np.isfinite(model.to_dense()).all()
    assert np.corrcoef(model.predict(others), before)[0, 1] > 0.999


@every_model
def test_a_new_value_replaces_the_old_and_counts_add(name):
    model, (user, item, value) = fitted(name), data(name)[0].iloc[0]
    ratings = (
        model.update([(user, item)], [2.0])
        .fitted.ratings.to_frame()
        .set_index(["user", "item"])
    )
    assert len(ratings) == len(data(name)[0])
    assert ratings["value"][user, item] == (2 if name in FOR_RATINGS else value + 2)


@every_model
def test_a_failed_update_changes_nothing(name, monkeypatch):
    model, late = fitted(name), data(name)[1]
    state, before = model.fitted, model.to_dense()
    # A scorer that cannot update itself is fitted again.
    can_update = isinstance(state.scorer, Updatable)
    owner, method = (
        (type(state.scorer), "updated") if can_update else (type(model), "_solve")
    )
    work = getattr(owner, method)

    def interrupted(*args, **options):
        work(*args, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr(owner, method, interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.update(late)
    with pytest.raises(ValueError, match="these ids are numbers"):
        model.update([("u001", "107")], [3])
    assert model.fitted is state
    assert_array_equal(model.to_dense(), before)


@every_model
def test_all_of_it_works_after_load(name, tmp_path):
    model, late = fitted(name), data(name)[1]
    history = history_of(late, "u013")
    model.save(tmp_path / "model")
    loaded = mcfast.load(tmp_path / "model")
    assert_frame_equal(loaded.recommend_for(history), model.recommend_for(history))
    loaded.update(late).save(tmp_path / "model")
    model.update(late).recommend(novelty=0.5)
    for again in (mcfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_frame_equal(again.recommend(), model.recommend())
        assert_frame_equal(again.recommend_for(history), model.recommend_for(history))
    model.save(tmp_path / "model", keep_ratings=False)
    bare = mcfast.load(tmp_path / "model")
    assert_frame_equal(bare.recommend_for(history), model.recommend_for(history))
    with pytest.raises(ValueError, match="keep_ratings=False"):
        bare.update(late)


@every_model
def test_filters_give_the_best_of_what_is_left(name):
    model, users = fitted(name), ["u003", "nobody", "u004"]
    whole, among = model.recommend(users, n=100), model.item_ids_[::2]
    banned = whole["item"][:3].tolist()
    cases = [
        ({"items": among}, whole["item"].isin(among)),
        (
            {"items": set(among), "exclude": banned},
            whole["item"].isin(among) & ~whole["item"].isin(banned),
        ),
        (
            {"exclude": {"u003": banned, "u099": [107]}},
            ~((whole["user"] == "u003") & whole["item"].isin(banned)),
        ),
        ({"exclude": whole[whole["rank"] < 3]}, whole["rank"] >= 3),
        ({"items": []}, whole["rank"] < 0),
    ]
    for filters, kept in cases:
        lists = model.recommend(users, n=5, **filters)
        assert_allclose(
            lists["score"],
            whole[kept].groupby("user").head(5)["score"],
            rtol=1e-4,
            atol=1e-6,
        )
        assert len(lists.merge(whole[kept], on=["user", "item"])) == len(lists)
    assert set(
        model.recommend_for({107: 5}, items=[107, 114, 121], exclude=114)["item"]
    ) == {121}


@pytest.mark.parametrize(
    "name",
    [name for name in WITH_FACTORS if name not in (*WITHOUT_LIKENESS, "Ensemble")],
)
@pytest.mark.parametrize("side", ["item", "user"])
def test_similar_ones_have_the_largest_cosines(name, side):
    model = fitted(name)
    ids, factors = (
        getattr(model, f"{side}_ids_"),
        getattr(model, f"{side}_factors_").astype(np.float64),
    )
    directions = factors / np.linalg.norm(factors, axis=1, keepdims=True)
    cosines = directions @ directions.T - 9 * np.eye(len(ids))
    similar = getattr(model, f"similar_{side}s")
    lists = similar(n=4)
    assert list(lists.columns) == ["similar_to", side, "score", "rank"]
    assert_allclose(
        lists["score"].to_numpy().reshape(-1, 4), -np.sort(-cosines)[:, :4], atol=1e-5
    )
    assert_allclose(
        cosines[tuple(np.searchsorted(ids, lists[c]) for c in ("similar_to", side))],
        lists["score"],
        atol=1e-5,
    )
    assert set(similar(ids[3], **{f"{side}s": ids[:6]}, exclude=ids[0])[side]) == set(
        ids[[1, 2, 4, 5]]
    )


@pytest.mark.parametrize("name", WITHOUT_LIKENESS)
def test_a_model_without_factors_knows_no_likeness(name):
    for call in (
        lambda model: model.similar_items(107),
        lambda model: model.recommend(diversity=0.5),
    ):
        with pytest.raises(
            ValueError, match="no factors that tell one item from another"
        ):
            call(fitted(name))


@with_likeness
@pytest.mark.parametrize("measure", ["diversity", "novelty"])
def test_variety_rises_when_asked_for(name, measure):
    model, test = fitted(name), data(name)[2]
    plain, varied = (
        mcfast.evaluate(model, test, 5, **{measure: amount}) for amount in (0, 0.7)
    )
    assert varied[measure] > plain[measure]
    lists = model.recommend(n=5, **{measure: 0.7})
    assert not lists.duplicated(["user", "item"]).any()
    assert_allclose(
        lists["score"],
        lists.merge(model.recommend(n=60), on=["user", "item"])["score_y"],
        atol=1e-5,
    )


@every_model
def test_contributions_add_up_to_the_score_or_are_refused(name):
    model = fitted(name)
    item, score = model.recommend("u007", n=1)[["item", "score"]].astype(object).iloc[0]
    try:
        parts = model.explain("u007", item)
    except ValueError as error:
        assert "has no parts" in str(error)
        assert model.input_kind == "counts" or not getattr(
            model.fitted.scorer, "is_linear", False
        )
        return
    assert parts["contribution"].sum() == pytest.approx(score, rel=1e-4)
    assert dict(
        zip(parts["item"][:-1], parts["value"][:-1], strict=True)
    ) == history_of(data(name)[0], "u007")
    assert parts["contribution"][:-1].abs().is_monotonic_decreasing


@every_model
def test_scoring_training_pairs_is_refused(name):
    model, (first, _, test) = fitted(name), data(name)
    for leaky in (first, pd.concat([first, test])):
        with pytest.raises(
            ValueError,
            match=(
                f"{len(first):,} of these {len(leaky):,} pairs are in the model's train"
            ),
        ):
            mcfast.evaluate(model, leaky)
        with pytest.raises(ValueError, match="allow_training_pairs=True"):
            model.score(leaky)
    assert np.isfinite(model.score(first, allow_training_pairs=True))


@pytest.mark.parametrize("name", ["BayesianMF", "ImplicitALS"])
def test_readers_see_the_old_model_or_the_new(name, monkeypatch):
    """An update lands in the middle of each call, just after its ids have been looked
    up.
    """
    late, look_up = data(name)[1], mcfast.data.ids.IdIndex.look_up
    calls = [
        lambda model: pd.DataFrame(model.predict(["u119", "u001"], [107, 114])),
        lambda model: model.recommend("u119"),
        lambda model: model.recommend_for({107: 5, 513: 1}),
        lambda model: model.similar_items(513),
        lambda model: pd.DataFrame([mcfast.evaluate(model, data(name)[2], 5)]),
    ]
    for call in calls:
        model, expected = fitted(name), call(fitted(name))
        writer = threading.Thread(target=model.update, args=[late])

        def overtaken(*args, writer=writer):
            positions = look_up(*args)
            if writer.ident is None:
                writer.start()
                writer.join()
            return positions

        with monkeypatch.context() as patch:
            patch.setattr(mcfast.data.ids.IdIndex, "look_up", overtaken)
            assert_frame_equal(call(model), expected)
        assert "u000" in model.user_ids_


def test_many_threads_read_and_no_update_is_lost():
    model = fitted("ALS")
    untouched = model.recommend("u007", items=model.item_ids_[5:])

    def work(k):
        model.update([(f"new {k}", 107)], [4])
        return model.recommend("u007", items=_fitted("ALS").item_ids_[5:])

    with ThreadPoolExecutor(8) as pool:
        for lists in pool.map(work, range(40)):
            assert_frame_equal(lists, untouched)
    assert len(model.user_ids_) == len(_fitted("ALS").user_ids_) + 40


@every_model
def test_a_session_follows_the_known_users_past(name):
    model = fitted(name)
    past = history_of(data(name)[0], "u007")
    session = {model.recommend("u007", n=30)["item"].iloc[-1]: 4}
    lists = model.recommend_for(session, user="u007")
    assert_frame_equal(lists, model.recommend_for(past | session), rtol=1e-3)
    known = list_of(model.recommend("u007"), "u007")
    assert_frame_equal(model.recommend_for({}, user="u007"), known)
    if name not in ("BoxLowRank", "KernelRefit", "NeuralSVD", "Popular"):
        parts = model.explain("u007", lists["item"][0], history=session)
        assert set(parts["item"].dropna()) == past.keys() | session.keys()
        assert_allclose(parts["contribution"].sum(), lists["score"][0], rtol=1e-3)


@every_model
def test_an_audience_is_the_best_of_those_who_lack_the_item(name):
    model = fitted(name)
    found = model.recommend_users(107, n=5)
    lists = model.recommend(items=[107]).set_index("user")["score"]
    if model.fitted.only_ranks:
        lists *= pd.Series(model.fitted.activity, model.user_ids_)
    assert_allclose(found["score"], lists.nlargest(5), rtol=1e-3)


@pytest.mark.parametrize("name", ["ALS", "ImplicitALS", "KernelRefit", "Ensemble"])
def test_after_remove_a_model_is_a_fit_without_the_data(name):
    left = data(name)[0].query("user != 'u007' and item != 107")
    model = fitted(name).remove(users=["u007"], items=[107])
    assert_array_equal(model.to_dense(), mcfast.fit(left, name).to_dense())
