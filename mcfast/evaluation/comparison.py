"""`compare`: several models on the same split."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from mcfast._progress import progress_bar
from mcfast.base import Model
from mcfast.data.ratings import Ratings
from mcfast.evaluation.trials import Contest, by_label, read_data
from mcfast.models.registry import as_model, model_class, model_names
from mcfast.models.rules.popular import Popular


def compare(
    data: Any, models: Any = None, *, verbose: bool | None = None, **options: Any
) -> pd.DataFrame:
    """Fit several models to the same part of the data, and test them on the rest.

    Parameters
    ----------
    data : Ratings, DataFrame or matrix
        All the data, which is split here.
    models : list, dict or "all", default=None
        Names or models, {label: model}, or all for this kind of data. By default, those
        that suit it. On counts these include two rules of `Popular`: recent
        best-sellers, and the user's own history.
    verbose : bool, default=None
        Whether to show a progress bar. By default one appears on a terminal, after two
        seconds.
    **options
        ``test_size``, ``by``, ``at`` and ``random_state`` give the split, as in
        `Ratings.split`; by default a random tenth is tested. With ``by="new_users"``,
        half of each newcomer's events are their history, and the rest are to be found.
        Instead, ``folds`` averages over that many folds, or ``test`` is data to test
        on. ``metric`` is what to sort by: "rmse" for ratings and "ndcg" for counts,
        unless another measure is named. ``history``, ``n``, ``threshold``,
        ``exclude_seen`` and ``unknown`` are as in `evaluate`, and ``event`` and
        ``target`` as in `Ratings`. ``user_features`` and ``item_features`` go to the
        models that take them.

    Returns
    -------
    DataFrame
        A row for each model, the best first: its name, the measures of `evaluate`, and
        the seconds of its fit. Ratings get an NDCG@10 even with no `n`: that of finding
        the test ratings that are at least average.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> sorted(mcfast.compare(ratings, ["baseline", "als"])["model"])
    ['ALS', 'Baseline']
    """
    chosen = None if models is None or models == "all" else _labelled(models)
    only_counts = chosen is not None and all(
        model.input_kind == "counts" for model in chosen.values()
    )
    ratings = read_data(data, "counts" if only_counts else None, options)
    chosen = chosen or _labelled(_suitable(ratings, everything=models == "all"))
    of_counts = ratings.kind == "counts" or any(
        model.input_kind == "counts" for model in chosen.values()
    )
    contest = Contest.of(ratings, of_counts, **options)
    rows, failures = [], []
    with progress_bar(
        "Comparing", verbose, iterable=chosen.items(), unit="model"
    ) as bar:
        for label, model in bar:
            bar.set_description(label, refresh=False)
            try:
                rows.append({"model": label} | contest.run(model, with_lists=True)[0])
            except (ValueError, ArithmeticError, MemoryError) as error:
                rows.append({"model": label})
                failures.append((label, error))
    if len(failures) == len(rows):  # then the fault is in the data or the options
        raise failures[0][1]
    for label, failure in failures:
        warnings.warn(f"{label} has no result: {failure}", stacklevel=2)
    table = pd.DataFrame(rows)
    table["seconds"] = table.pop("seconds")
    if contest.metric not in table:
        raise ValueError(f"none of these models has a {contest.metric}")
    return table.sort_values(
        contest.metric,
        ascending=contest.lower_is_better,
        kind="stable",
        ignore_index=True,
    )


def _suitable(ratings: Ratings, everything: bool) -> list[Model]:
    classes = map(model_class, model_names())
    models = [
        cls()
        for cls in classes
        if (ratings.kind in cls.kinds() if everything else cls.suits(ratings))
    ]
    if ratings.kind != "counts":
        return models
    # The rules that a shop would use without any model.
    if ratings.by_user.times is None:
        return [*models, Popular(personal=True)]
    return [
        *models,
        Popular(half_life="auto"),
        Popular(half_life="auto", personal=True),
    ]


def _labelled(models: Any) -> dict[str, Model]:
    if isinstance(models, Mapping):
        labelled = {str(label): as_model(model) for label, model in models.items()}
    else:
        listed = map(
            as_model,
            models
            if isinstance(models, Iterable) and not isinstance(models, str)
            else [models],
        )
        labelled = by_label(listed)
    if not labelled:
        raise ValueError("there are no models to compare")
    for model in labelled.values():
        model.check_parameters()
    return labelled
