"""How well a fitted model does on held-out data."""

import math
from typing import Any

from mcfast._checks import check_number
from mcfast.base import Model
from mcfast.serving.histories import read_histories
from mcfast.serving.leaks import refuse_history_pairs, refuse_training_pairs
from mcfast.serving.prediction import prediction_errors
from mcfast.serving.ranking import DEFAULT_LENGTH, as_test, list_quality
from mcfast.serving.sessions import users_with_histories
from mcfast.serving.variety import Variety


def evaluate(
    model: Model,
    test: Any,
    n: int | None = None,
    *,
    history: Any = None,
    threshold: float | None = None,
    exclude_seen: bool = True,
    unknown: str | None = None,
    diversity: float = 0.0,
    novelty: float = 0.0,
    allow_training_pairs: bool = False,
) -> dict[str, float]:
    """Measure a model on test data, with that data's weights if it has any.

    Parameters
    ----------
    model : Model
        A fitted model.
    test : Ratings, DataFrame or matrix
        Ratings that the model was not fitted to. If it has a target, only events of
        that type count, or all if they have no types.
    n : int, default=None
        Also measure each test user's top `n` among all unseen items. For a model of
        counts, 10 by default.
    history : Ratings, DataFrame, dict or list, default=None
        What the test's users did before, which the model has not seen. They are served
        as by `Model.recommend_for`: a newcomer from this alone, and a known user as in
        a live session. A list holds the histories of newcomers 0, 1, 2 and so on.
    threshold : float, default=None
        The least value that makes a test item relevant. By default all ratings are, and
        counts above zero.
    exclude_seen : bool, default=True
        As in `Model.recommend`. Turn it off where users come back to the same items.
    unknown : {"baseline", "nan", "raise"}, default=None
        Pairs with a user or item that the model has not met are scored by its fallback,
        unless they are the majority: that is refused. "baseline" scores them regardless
        and "raise" refuses any. "nan" leaves them out of the errors; an unknown user
        then gets no list, and counts as a miss.
    diversity, novelty : float, default=0.0
        As in `Model.recommend`.
    allow_training_pairs : bool, default=False
        Score pairs that the model was fitted to, which is otherwise an error.

    Returns
    -------
    dict
        For a model of ratings, "rmse" and "mae". For lists, "precision", "recall",
        "ndcg", "map", "hit_rate", "coverage", "diversity" and "novelty".

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> train, test = ratings.split(0.2)
    >>> list(mcfast.evaluate(mcfast.fit(train), test))
    ['rmse', 'mae']
    """
    fitted = model.fitted
    variety = Variety(diversity, novelty)
    ratings = as_test(fitted, test)
    of_counts = fitted.input_kind == "counts"
    check_number("n", n, 1, integer=True, also=[None])
    check_number("threshold", threshold, -math.inf, also=[None])
    has_ids = not isinstance(history, list)
    if has_ids and not allow_training_pairs:
        refuse_training_pairs(fitted, ratings)
    served = None
    if history is not None:
        histories = read_histories(history, fitted)
        served = users_with_histories(fitted, ratings.user_ids, histories, has_ids)
        if not allow_training_pairs:
            refuse_history_pairs(fitted, ratings, served)
    if n is None and not of_counts:
        if threshold is not None or variety:
            option = (
                "threshold"
                if threshold is not None
                else "diversity"
                if diversity
                else "novelty"
            )
            raise ValueError(
                f"{option} decides what a list should hold, so it needs the lists' "
                "length: pass n=10"
            )
        return prediction_errors(fitted, ratings, unknown, served)
    n = n or DEFAULT_LENGTH
    lists = list_quality(
        fitted, ratings, n, unknown, threshold, exclude_seen, variety, served
    )
    if of_counts:
        return lists
    return prediction_errors(fitted, ratings, unknown, served) | lists
