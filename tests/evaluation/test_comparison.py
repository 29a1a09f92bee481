import numpy as np
import pytest
from samples import plays, stars, tastes

import mcfast


def test_compare_reports_what_each_model_scores_alone():
    table, (train, test) = mcfast.compare(stars()), stars().split()
    assert list(table.columns) == ["model", "rmse", "mae", "ndcg", "seconds"]
    assert {"Baseline", "ALS", "BayesianMF", "SoftImpute"} <= set(table["model"])
    assert table["rmse"].is_monotonic_increasing
    assert table.set_index("model")["rmse"]["ALS"] == -mcfast.fit(train, "als").score(
        test
    )
    counts = mcfast.compare(plays())
    assert set(counts["model"].iloc[-2:]) == {"Popular", "Popular(personal=True)"}


def test_compare_takes_models_folds_and_metrics():
    table = mcfast.compare(
        stars(), [mcfast.ALS(rank=2), "baseline"], folds=3, metric="ndcg", threshold=4
    )
    assert table["model"].tolist() == ["ALS(rank=2)", "Baseline"]
    by_fold = [
        mcfast.evaluate(mcfast.fit(a, "baseline"), b, 10, threshold=4)["ndcg"]
        for a, b in stars().folds(3)
    ]
    assert table["ndcg"][1] == pytest.approx(np.mean(by_fold))
    with pytest.warns(UserWarning, match="psd has no result: .*square"):
        table = mcfast.compare(
            stars(), {"psd": mcfast.ADMM(constraint="psd"), "plain": "baseline"}
        )
    assert table["rmse"].isna().tolist() == [False, True]
    for options, cause in (
        ({"test": stars()}, "training data"),
        ({"folds": 3, "by": "user"}, "one way"),
    ):
        with pytest.raises(ValueError, match=cause):
            mcfast.compare(stars(), "baseline", **options)


def test_ratings_are_also_judged_by_their_lists():
    table = mcfast.compare(
        tastes(), [mcfast.Ensemble(4), mcfast.BayesianMF(4)], test_size=0.3
    )
    assert table["rmse"][0] <= table["rmse"][1]
    assert table["ndcg"][0] > 2 * table["ndcg"][1]
