"""What `compare` and `tune` share: the splits that every candidate meets, and one
candidate's result on them.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from mcfast._checks import check_choice, check_number
from mcfast.base import Model
from mcfast.data.inputs import as_ratings
from mcfast.data.ratings import Ratings
from mcfast.evaluation.metrics import evaluate
from mcfast.models.side_features import FeatureModel
from mcfast.serving.leaks import is_interleaved
from mcfast.serving.ranking import DEFAULT_LENGTH

ERRORS = ("rmse", "mae")  # lower is better; of all other measures, higher is
OF_LISTS = (
    "precision",
    "recall",
    "ndcg",
    "map",
    "hit_rate",
    "coverage",
    "diversity",
    "novelty",
)


def by_label(models: Iterable[Model]) -> dict[str, Model]:
    """Each model under its class's name, with the parameters that were set, and a
    number if that is taken.
    """
    labelled: dict[str, Model] = {}
    for number, model in enumerate(models, 1):
        label = " ".join(repr(model).split()).removesuffix("()")
        labelled[f"{label} #{number}" if label in labelled else label] = model
    return labelled


def read_data(data: Any, kind: str | None, options: dict[str, Any]) -> Ratings:
    """The data, read with `event` and `target`, which this takes out of `options`."""
    given = {name: options.pop(name) for name in ("event", "target") if name in options}
    if "event" in given and isinstance(data, Ratings):
        raise ValueError("event must be given when the Ratings are built")
    return as_ratings(data, kind=kind, **given)


def _halves(newcomers: Ratings, random_state: int | None) -> tuple[Ratings, Ratings]:
    """Half of each user's events as their history, the earlier if there are times."""
    times = newcomers.events.times
    is_timed = times is not None and not np.isnan(times).any()
    return newcomers.split(0.5, random_state, by="last" if is_timed else "user")


@dataclass
class Contest:
    """The splits, the measure and the options under which every model or setting is
    tried.
    """

    ratings: Ratings
    splits: list[tuple[Ratings, Ratings]]
    metric: str
    scoring: dict[str, Any]  # keywords of `evaluate`
    features: dict[str, Any]  # keywords of `fit`, for the models that take them

    @classmethod
    def of(
        cls,
        ratings: Ratings,
        of_counts: bool,
        *,
        test: Any = None,
        history: Any = None,
        test_size: float | None = None,
        by: str = "random",
        at: Any = None,
        folds: int | None = None,
        random_state: int | None = 0,
        metric: str | None = None,
        n: int | None = None,
        threshold: float | None = None,
        exclude_seen: bool = True,
        unknown: str | None = None,
        user_features: Any = None,
        item_features: Any = None,
    ) -> Contest:
        metric = metric or ("ndcg" if of_counts else "rmse")
        check_choice("metric", metric, OF_LISTS if of_counts else ERRORS + OF_LISTS)
        check_number("n", n, 1, integer=True, also=[None])
        check_number("folds", folds, 2, integer=True, also=[None])
        if (test is not None) + (folds is not None) + (
            test_size is not None or by != "random" or at is not None
        ) > 1:
            raise ValueError(
                "choose one way to test: test=, folds=, or a split with test_size= "
                "and by="
            )
        if history is not None and test is None:
            raise ValueError('history= goes with test=; by="new_users" makes both')
        if test is not None:
            test = as_ratings(test, kind=ratings.kind if of_counts else None)
            if is_interleaved(ratings, test):
                # As after a random `split`, the lists then leave time out.
                ratings = ratings._thinned()
            splits = [(ratings, test)]
        elif folds is not None:
            splits = list(ratings.folds(folds, random_state))
        else:
            train, held_out = ratings.split(test_size, random_state, by=by, at=at)
            if by == "new_users":
                history, held_out = _halves(held_out, random_state)
            splits = [(train, held_out)]
        if test is None and by == "random":
            # After a random split, unknown ids mean sparse data and no mistake.
            unknown = unknown or "baseline"
        n = n or (
            DEFAULT_LENGTH if metric in OF_LISTS or threshold is not None else None
        )
        scoring = {
            "n": n,
            "history": history,
            "threshold": threshold,
            "exclude_seen": exclude_seen,
            "unknown": unknown,
        }
        features = {"user_features": user_features, "item_features": item_features}
        return cls(
            ratings,
            splits,
            metric,
            scoring,
            {name: it for name, it in features.items() if it is not None},
        )

    @property
    def lower_is_better(self) -> bool:
        return self.metric in ERRORS

    def fit(self, model: Model, ratings: Ratings) -> Model:
        return clone(model).fit(
            ratings, **(self.features if isinstance(model, FeatureModel) else {})
        )

    def run(
        self, model: Model, with_lists: bool = False
    ) -> tuple[dict[str, float], Model]:
        """Return the model's measures and the seconds of its fit, averaged over the
        splits; and the last fit.

        With `with_lists`, a model of ratings also gets an NDCG, for which test ratings
        of at least the mean count.
        """
        rows = []
        for train, test in self.splits:
            started = time.perf_counter()
            fitted = self.fit(model, train)
            seconds = time.perf_counter() - started
            measures = evaluate(fitted, test, **self.scoring)
            if with_lists and "ndcg" not in measures:
                average = min(
                    test.by_user.moments()[0], float(test.by_user.values.max())
                )
                options: dict[str, Any] = self.scoring | {
                    "n": DEFAULT_LENGTH,
                    "threshold": average,
                }
                measures["ndcg"] = evaluate(fitted, test, **options)["ndcg"]
            rows.append(measures | {"seconds": seconds})
        return pd.DataFrame(rows).mean().to_dict(), fitted
