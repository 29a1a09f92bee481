"""Scoring a model on its own training pairs is refused, except where that is what was
asked for.
"""

import numpy as np
import pytest
from samples import count_triples, star_triples
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, learning_curve

import mcfast
from mcfast import Ratings


def test_one_training_pair_is_caught_unless_it_was_rated_again():
    model = mcfast.fit(
        Ratings([1, 1, 2], [1, 2, 1], [1, 2, 3], time=[5, 5, 5]), "baseline"
    )
    with pytest.raises(ValueError, match=r"1 of these 2 pairs .* \(user 1, item 2\)"):
        mcfast.evaluate(model, Ratings([1, 2], [2, 2], [4, 4]))
    assert (
        mcfast.evaluate(model, Ratings([1, 2], [2, 2], [4, 4], time=[6, 6]))["rmse"] > 0
    )


def test_coming_back_to_an_item_is_no_leak():
    model = mcfast.fit(
        Ratings([1, 1, 2], [1, 2, 1], [1, 2, 3], kind="counts"), "popular"
    )
    assert (
        mcfast.evaluate(model, Ratings([1, 1, 2], [1, 2, 1]), exclude_seen=False)[
            "recall"
        ]
        == 1
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "triples"), [(mcfast.ALS(), star_triples), (mcfast.PLSA(), count_triples)]
)
def test_scikit_learn_may_ask_for_training_scores(model, triples):
    *pairs, values = triples()
    X, cv = np.column_stack(pairs), KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(
        model, {"rank": [2, 4]}, cv=cv, return_train_score=True, error_score="raise"
    ).fit(X, values)
    assert np.isfinite(search.cv_results_["mean_train_score"]).all()
    assert cross_val_score(
        search.best_estimator_, X, values, cv=cv
    ).mean() == pytest.approx(search.best_score_)
    assert np.isfinite(
        learning_curve(model, X, values, cv=cv, train_sizes=[0.8], error_score="raise")[
            1
        ]
    ).all()
    with pytest.raises(ValueError, match="training data"):
        mcfast.evaluate(search.best_estimator_, Ratings(*pairs, values))
    with pytest.raises(ValueError, match="training data"):
        cross_val_score(
            model,
            X,
            values,
            cv=[(np.arange(len(X)), np.arange(50))],
            error_score="raise",
        )
