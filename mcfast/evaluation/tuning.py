"""`tune`: a search of a model's parameters, by Optuna."""

from __future__ import annotations

import itertools
import math
import numbers
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from mcfast._checks import check_number
from mcfast._progress import progress_bar
from mcfast.base import Model
from mcfast.evaluation.trials import Contest, read_data
from mcfast.models.registry import as_model
from mcfast.models.side_features import FeatureModel

# A tuple is a range, searched on a logarithmic scale if it is positive; a list holds
# choices.
Space = dict[str, tuple[float, float] | list[Any]]

_LARGEST_RANK = 256
_RANDOM_TRIALS = 6
_FOLDS, _ENOUGH_TESTED = 10, 25_000


def tune(
    model: str | Model,
    data: Any,
    n_trials: int = 30,
    *,
    timeout: float | None = None,
    space: Mapping[str, Any] | None = None,
    verbose: bool | None = None,
    **options: Any,
) -> Model:
    """Search for the parameters that do best on held-out data, with Optuna, and fit
    them to all of it.

    The first trial is the model as given, so the result is never worse on the held-out
    part.

    Parameters
    ----------
    model : str or Model
        A name, or a model to copy. Parameters that were set on it stay as they are.
    data : Ratings, DataFrame or matrix
        All the data, which is split here.
    n_trials : int, default=30
        How many settings to try.
    timeout : float, default=None
        Start no more trials after this many seconds.
    space : dict, default=None
        What to sample from in place of the usual ranges: {name: (lowest, highest) or
        [choices]}. It is not a grid.
    verbose : bool, default=None
        Whether to show a progress bar. By default one appears on a terminal, after two
        seconds.
    **options
        The split, the metric and any features, as in `compare`. By default a tenth is
        held out; on small data, up to five different tenths in turn.

    Returns
    -------
    Model
        The fitted model. Its `trials_` is a frame of all trials, the best first, and
        `best_params_` holds what the search changed.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> len(mcfast.tune("baseline", ratings, n_trials=3).trials_)
    3
    """
    try:
        import optuna
    except ImportError:
        raise ImportError("tune needs Optuna: pip install optuna") from None
    check_number("n_trials", n_trials, 1, integer=True)
    check_number("timeout", timeout, 0, strict=True, also=[None])
    start = as_model(model)
    ratings = read_data(data, start.input_kind, options)
    contest = Contest.of(
        ratings, "counts" in (start.input_kind, ratings.kind), **options
    )
    if (
        not options.keys() & {"test", "test_size", "by", "at", "folds"}
        and len(ratings) >= _FOLDS
    ):
        # On small data the best of many trials is mostly the luckiest, so average each
        # over several folds.
        n_folds = min(math.ceil(_ENOUGH_TESTED * _FOLDS / len(ratings)), _FOLDS // 2)
        contest.splits = list(
            itertools.islice(
                ratings.folds(_FOLDS, options.get("random_state", 0)), n_folds
            )
        )
    if contest.features and not isinstance(start, FeatureModel):
        raise ValueError(f"{type(start).__name__} takes no features")
    # Raises if `space` names a parameter that the model lacks.
    as_model(start, **dict.fromkeys(space or ()))

    measures, untuned = contest.run(start)
    if contest.metric not in measures:
        raise ValueError(f"{type(start).__name__} has no {contest.metric}")
    ranges = _usual_space(untuned) if space is None else _checked_space(space)
    tried: list[tuple[dict[str, Any], dict[str, float]]] = [({}, measures)]
    refusals, may_choose_reg = (
        [],
        space is None and "reg" in ranges and start.get_params()["reg"] == "auto",
    )
    defaults = type(start)().get_params()
    bar = progress_bar("Tuning", verbose, initial=1, total=n_trials, unit="trial")

    def objective(trial: Any) -> float:
        params = {
            name: _suggest(trial, name, values, defaults.get(name))
            for name, values in ranges.items()
        }
        # A penalty that the fit chooses adapts to the other parameters, and to the
        # larger data of the final fit.
        if (
            may_choose_reg
            and len(params) > 1
            and trial.suggest_categorical("auto", [True, False])
        ):
            del params["reg"]
        bar.update()
        if earlier := [measures for each, measures in tried if each == params]:
            return earlier[0][contest.metric]
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                tried.append((params, contest.run(as_model(start, **params))[0]))
        except (ValueError, ArithmeticError) as error:
            refusals.append(error)
            return math.nan
        return tried[-1][1].get(contest.metric, math.nan)

    if ranges and n_trials > 1:
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=options.get("random_state", 0)
        )
        with bar, _quiet(optuna):
            study = optuna.create_study(
                direction="minimize" if contest.lower_is_better else "maximize",
                sampler=sampler,
            )
            study.optimize(objective, n_trials - 1, timeout)
    if refusals and len(tried) == 1:
        raise refusals[0]

    given = {
        name: value for name, value in start.get_params().items() if name in ranges
    }
    trials = pd.DataFrame([given | params | measures for params, measures in tried])
    trials = trials.sort_values(
        contest.metric, ascending=contest.lower_is_better, kind="stable"
    )
    best = tried[trials.index[0]][0]
    tuned = contest.fit(as_model(start, **best), ratings)
    report = {
        "trials_": trials.rename_axis("trial").reset_index(),
        "best_params_": best,
    }
    tuned.fitted = replace(tuned.fitted, tuning=report)
    return tuned


def _usual_space(untuned: Model) -> Space:
    """Ranges for the parameters that are still at their defaults."""
    defaults = type(untuned)().get_params(deep=False)
    free = {
        name: value
        for name, value in untuned.get_params(deep=False).items()
        if _same(value, defaults[name])
    }
    searched = {
        name: values for name, values in untuned.search_space.items() if name in free
    }
    space: Space = {
        name: values
        for name, values in searched.items()
        if isinstance(values, tuple | list)
    }
    for name, factor in (
        (name, factor) for name, factor in searched.items() if name not in space
    ):
        usual = getattr(untuned, f"{name}_", free[name])
        if name == "rank":
            if free[name] is None:  # only a cap, where the penalty chooses the rank
                continue
            highest = min(
                factor * max(usual, 2),
                _LARGEST_RANK,
                len(untuned.user_ids_),
                len(untuned.item_ids_),
            )
            space[name] = (max(1, min(usual, highest) // factor), highest)
        elif isinstance(usual, numbers.Real) and float(usual) > 0:
            space[name] = (float(usual) / factor, float(usual) * factor)
    return space


def _same(value: Any, default: Any) -> bool:
    return (
        type(value) is type(default)
        and isinstance(value, str | numbers.Real | None)
        and value == default
    )


def _checked_space(space: Mapping[str, Any]) -> Space:
    checked: Space = {}
    for name, values in space.items():
        if isinstance(values, tuple):
            if (
                len(values) != 2
                or not all(isinstance(end, numbers.Real) for end in values)
                or values[0] > values[1]
            ):
                raise ValueError(
                    f"the range of {name} must be (lowest, highest), and choices a "
                    f"list; got {values!r}"
                )
            checked[name] = values
        elif pd.api.types.is_list_like(values) and len(values):
            checked[name] = (
                values.tolist() if hasattr(values, "tolist") else list(values)
            )
        else:
            raise ValueError(
                f"{name} needs a range (lowest, highest) or a list of choices; got "
                f"{values!r}"
            )
    return checked


def _suggest(
    trial: Any, name: str, values: tuple[float, float] | list[Any], default: Any
) -> Any:
    if isinstance(values, list):  # by position, since Optuna stores only plain values
        return values[trial.suggest_categorical(name, range(len(values)))]
    low, high = values
    is_count = name == "rank" or type(default) is int
    if is_count and all(isinstance(end, numbers.Integral) for end in values):
        return trial.suggest_int(name, low, high, log=low > 0)
    return trial.suggest_float(name, low, high, log=low > 0)


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
