"""A file without users is about nobody: no history can be read back out of it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from all_models import FOR_COUNTS, every_model
from numpy.testing import assert_array_equal

import mcfast
from mcfast.persistence.archive import read_archive

N_USERS, N_COMMON, SECRET_TIME = 60, 30, 1_654_321_987.0


@cache
def events():
    """Nobody has a taste. User k has a third of the common items, and item 1000 + k."""
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((N_USERS, N_COMMON)) < 1 / 3)
    everybody = np.arange(N_USERS)
    frame = pd.DataFrame(
        {"user": np.r_[users, everybody], "item": np.r_[items, 1000 + everybody]}
    )
    times = rng.uniform(1.6e9, 1.7e9, len(frame))
    return frame.assign(
        value=rng.integers(1, 6, len(frame)),
        time=np.where(frame["item"] == 1000, SECRET_TIME, times),
    )


def shared(model, path):
    model.save(path, keep_users=False)
    return mcfast.load(path)


def arrays_in(path):
    with np.load(path) as archive:
        return [archive[name] for name in archive]


@every_model
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_items_of_one_user_leave_no_trace(name, tmp_path):
    kind = "counts" if name in FOR_COUNTS else "ratings"
    ratings = mcfast.Ratings.from_frame(events(), kind=kind)
    model = shared(mcfast.fit(ratings, name), tmp_path / "model")
    assert_array_equal(model.item_ids_, np.arange(N_COMMON))
    for array in arrays_in(tmp_path / "model"):
        assert not {N_USERS, N_USERS + N_COMMON} & set(array.shape)
        assert array.dtype != float or SECRET_TIME not in array


@pytest.mark.parametrize("name", ["Ensemble", "EASE", "ItemKNN", "SLIM", "ImplicitALS"])
def test_a_users_own_item_does_not_bring_up_their_history(name, tmp_path):
    pairs = events()[["user", "item"]]
    probes = {user: [1000 + user] for user in range(N_USERS)}

    def share_read_back(model):
        lists = model.recommend_for(probes, n=5, unknown="ignore")
        return len(lists.merge(pairs)) / len(lists)

    model = mcfast.fit(pairs, name)
    # Chance is a third, and a little more for popular items.
    assert share_read_back(model) > 0.55
    assert share_read_back(shared(model, tmp_path / "model")) < 0.5


def test_a_link_that_few_users_made_is_dropped(tmp_path):
    """Two crowds have nothing in common, but for one user who has an item of each."""
    users, steps = np.divmod(np.arange(4 * 200), 4)
    items = (users + steps) % 10 + 10 * (users >= 100)
    items[3] = 15
    model = mcfast.fit(mcfast.Ratings(users, items, time=steps))

    def crossings(model):
        sources = {source.name: source for source in model.fitted.scorer.sources}
        transitions = sources["transitions"]
        links = (
            sources["neighbours"].model.weights,
            transitions.following,
            transitions.near,
        )
        return [matrix.to_scipy()[:10, 10:].count_nonzero() for matrix in links]

    assert all(crossings(model))
    assert not any(crossings(shared(model, tmp_path / "model")))


def test_a_shared_file_can_be_shared_again(tmp_path):
    once = shared(mcfast.fit(events()), tmp_path / "once")
    again = shared(once, tmp_path / "again")
    history = {0: 5, 1: 4}
    pd.testing.assert_frame_equal(
        again.recommend_for(history), once.recommend_for(history)
    )
    assert read_archive(tmp_path / "again")["scorer"]["predictor"]["correction"] is None


def test_a_model_with_no_common_item_is_not_shared(tmp_path):
    model = mcfast.fit(events().query("item >= 1000"))
    with pytest.raises(ValueError, match="5 users or more"):
        model.save(tmp_path / "model", keep_users=False)
    assert not list(tmp_path.iterdir())
