"""`tune`, which needs Optuna."""

import pytest
from all_models import (
    FOR_COUNTS,
    every_model,
    triples_for,
)
from samples import stars

import mcfast
from mcfast import Ratings

pytest.importorskip("optuna")


def test_tune_mends_a_poor_setting_and_refits(tmp_path):
    model = mcfast.tune(
        mcfast.ALS(rank=1),
        stars(),
        8,
        space={"rank": [1, 2], "reg": (0.01, 0.2)},
        test_size=0.3,
    )
    assert model.rank == model.best_params_["rank"] == model.trials_["rank"][0] == 2
    assert len(model.fitted.ratings) == len(stars())
    train, test = stars().split(0.3)
    assert model.trials_["rmse"][0] == -mcfast.fit(
        train, "als", **model.best_params_
    ).score(test)
    model.save(tmp_path / "model")
    assert mcfast.load(tmp_path / "model").best_params_ == model.best_params_
    with pytest.raises(ValueError, match="no parameter 'rnak'"):
        mcfast.tune("als", stars(), space={"rnak": (1, 3)})


@every_model
def test_every_model_can_be_tuned(name):
    of_counts = name in FOR_COUNTS
    ratings = Ratings(
        *triples_for(name, shape=(40, 24)), kind="counts" if of_counts else None
    )
    trials = mcfast.tune(name, ratings, 3, test_size=0.2).trials_
    scores = trials["ndcg"] if of_counts else -trials["rmse"]
    assert scores[0] == scores.max() >= scores[trials["trial"] == 0].item()


def test_tune_leaves_alone_what_was_set():
    model = mcfast.tune(mcfast.ALS(rank=3), stars(), 4)
    assert (model.rank, len(model.trials_), "rank" in model.trials_) == (3, 4, False)


def test_a_range_of_a_whole_number_is_searched_in_whole_numbers():
    trials = mcfast.tune(
        "minrank", stars(shape=(40, 24)), 3, space={"patience": (1, 4)}, test_size=0.2
    ).trials_
    assert len(trials) > 1 and trials["patience"].dtype.kind == "i"


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ({"rank": (3, 1)}, "lowest, highest"),
        ({"rank": 3}, "needs a range"),
        ({"rank": [-1]}, "rank must be"),
    ],
)
def test_a_space_with_nothing_to_try_is_refused(space, cause):
    with pytest.raises(ValueError, match=cause):
        mcfast.tune("als", stars(shape=(40, 24)), 3, space=space)
