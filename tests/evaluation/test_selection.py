"""Splits, the check for training pairs, `compare`, `tune` and scikit-learn's own tools."""

import numpy as np
import pandas as pd
import pytest
from samples import count_triples, star_triples, stars
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, learning_curve

import mcfast
from mcfast import Ratings

WAYS = ["random", "user", "new_users", "time", "last"]


def timed(reverse=False):
    users, items, values = star_triples()
    rows = pd.DataFrame({"user": users, "item": items, "value": values, "time": np.arange(len(users)) // 7})
    return Ratings.from_frame(rows[::-1] if reverse else rows)


def rows_of(*parts):
    return sorted(map(tuple, pd.concat(part.to_frame() for part in parts).to_numpy()))


@pytest.mark.parametrize("by", WAYS)
def test_a_split_loses_nothing_and_ignores_the_order_of_rows(by):
    train, test = timed().split(by=by)
    assert rows_of(train, test) == rows_of(timed())
    assert rows_of(test) == rows_of(timed(reverse=True).split(by=by)[1])
    assert len(test) == pytest.approx(120 if by == "last" else 0.1 * len(timed()), rel=0.1)


def test_each_way_tests_what_it_says():
    counts = timed().to_frame()["user"].value_counts()
    train, test = timed().split(0.25, by="user")
    assert (test.to_frame()["user"].value_counts() - 0.25 * counts).abs().max() < 1
    train, test = timed().split(30, by="new_users")
    assert (test.n_users, set(train.users) & set(test.users)) == (30, set())
    train, test = timed().split(0.2, by="time")
    assert train.times.max() < test.times.min()
    train, test = (part.to_frame().groupby("user")["time"] for part in timed().split(2, by="last"))
    assert (test.size() == 2).all()
    assert (train.max() <= test.min()).all()


def test_a_user_keeps_a_rating_to_train_on():
    ratings = Ratings([1, 2, 2, 3, 3, 3], [1, 1, 2, 1, 2, 3], [1] * 6, time=[9, 2, 1, 3, 1, 2])
    assert ratings.split(5, by="last")[0].to_frame()[["user", "item"]].to_numpy().tolist() == [[1, 1], [2, 2], [3, 2]]


@pytest.mark.parametrize(
    ("time", "cause"), [(None, "have none"), ([1, 2, None], "1 have none"), ([4] * 3, "same time")]
)
def test_a_split_by_time_needs_times(time, cause):
    with pytest.raises(ValueError, match=cause):
        Ratings([1, 1, 2], [1, 2, 1], [1, 2, 3], time=time).split(by="time")


def test_folds_test_each_rating_once():
    folds = list(timed().folds(7))
    assert rows_of(*(test for _, test in folds)) == rows_of(timed()) == rows_of(*folds[3])
    assert np.ptp([len(test) for _, test in folds]) <= 1


def test_one_training_pair_is_caught_unless_it_was_rated_again():
    model = mcfast.fit(Ratings([1, 1, 2], [1, 2, 1], [1, 2, 3], time=[5, 5, 5]), "baseline")
    with pytest.raises(ValueError, match=r"1 of these 2 pairs .* \(user 1, item 2\)"):
        mcfast.evaluate(model, Ratings([1, 2], [2, 2], [4, 4]))
    assert mcfast.evaluate(model, Ratings([1, 2], [2, 2], [4, 4], time=[6, 6]))["rmse"] > 0


def test_coming_back_to_an_item_is_no_leak():
    model = mcfast.fit(Ratings([1, 1, 2], [1, 2, 1], [1, 2, 3], kind="counts"), "popular")
    assert mcfast.evaluate(model, Ratings([1, 1, 2], [1, 2, 1]), exclude_seen=False)["recall"] == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("model", "triples"), [(mcfast.ALS(), star_triples), (mcfast.PLSA(), count_triples)])
def test_scikit_learn_may_ask_for_training_scores(model, triples):
    *pairs, values = triples()
    X, cv = np.column_stack(pairs), KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(model, {"rank": [2, 4]}, cv=cv, return_train_score=True, error_score="raise").fit(X, values)
    assert np.isfinite(search.cv_results_["mean_train_score"]).all()
    assert cross_val_score(search.best_estimator_, X, values, cv=cv).mean() == pytest.approx(search.best_score_)
    assert np.isfinite(learning_curve(model, X, values, cv=cv, train_sizes=[0.8], error_score="raise")[1]).all()
    with pytest.raises(ValueError, match="training data"):
        search.score(X, values)
    with pytest.raises(ValueError, match="training data"):
        cross_val_score(model, X, values, cv=[(np.arange(len(X)), np.arange(50))], error_score="raise")


def test_compare_reports_what_each_model_scores_alone():
    table, (train, test) = mcfast.compare(stars()), stars().split()
    assert list(table.columns) == ["model", "rmse", "mae", "seconds"]
    assert {"Baseline", "ALS", "BayesianMF", "SoftImpute"} <= set(table["model"])
    assert table["rmse"].is_monotonic_increasing
    assert table.set_index("model")["rmse"]["ALS"] == -mcfast.fit(train, "als").score(test)
    counts = mcfast.compare(Ratings(*count_triples(), kind="counts"))
    assert counts["model"].iloc[-1] == "Popular"


def test_compare_takes_models_folds_and_metrics():
    table = mcfast.compare(stars(), [mcfast.ALS(rank=2), "baseline"], folds=3, metric="ndcg", threshold=4)
    assert table["model"].tolist() == ["ALS(rank=2)", "Baseline"]
    by_fold = [mcfast.evaluate(mcfast.fit(a, "baseline"), b, 10, threshold=4)["ndcg"] for a, b in stars().folds(3)]
    assert table["ndcg"][1] == pytest.approx(np.mean(by_fold))
    with pytest.warns(UserWarning, match="psd has no result: .*square"):
        table = mcfast.compare(stars(), {"psd": mcfast.ADMM(constraint="psd"), "plain": "baseline"})
    assert table["rmse"].isna().tolist() == [False, True]
    for options, cause in (({"test": stars()}, "training data"), ({"folds": 3, "by": "user"}, "one way")):
        with pytest.raises(ValueError, match=cause):
            mcfast.compare(stars(), "baseline", **options)


def test_tune_mends_a_poor_setting_and_refits(tmp_path):
    pytest.importorskip("optuna")
    model = mcfast.tune(mcfast.ALS(rank=1), stars(), 8, space={"rank": [1, 2], "reg": (0.01, 0.2)}, test_size=0.3)
    assert model.rank == model.best_params_["rank"] == model.trials_["rank"][0] == 2
    assert len(model.fitted.ratings) == len(stars())
    train, test = stars().split(0.3)
    assert model.trials_["rmse"][0] == -mcfast.fit(train, "als", **model.best_params_).score(test)
    model.save(tmp_path / "model")
    assert mcfast.load(tmp_path / "model").best_params_ == model.best_params_
    with pytest.raises(ValueError, match="no parameter 'rnak'"):
        mcfast.tune("als", stars(), space={"rnak": (1, 3)})


@pytest.mark.parametrize("name", mcfast.models.model_names())
def test_every_model_can_be_tuned(name):
    pytest.importorskip("optuna")
    of_counts = mcfast.models.model_class(name).input_kind == "counts"
    ratings = Ratings(*(count_triples if of_counts else star_triples)((40, 24)), kind="counts" if of_counts else None)
    trials = mcfast.tune(name, ratings, 3, test_size=0.2).trials_
    scores = trials["ndcg"] if of_counts else -trials["rmse"]
    assert scores[0] == scores.max() >= scores[trials["trial"] == 0].item()


def test_tune_leaves_alone_what_was_set():
    pytest.importorskip("optuna")
    model = mcfast.tune(mcfast.ALS(rank=3), stars(), 4)
    assert (model.rank, len(model.trials_), "rank" in model.trials_) == (3, 4, False)


def test_a_range_of_a_whole_number_is_searched_in_whole_numbers():
    pytest.importorskip("optuna")
    trials = mcfast.tune(
        "minrank", Ratings(*star_triples((40, 24))), 3, space={"patience": (1, 4)}, test_size=0.2
    ).trials_
    assert len(trials) > 1 and trials["patience"].dtype.kind == "i"
