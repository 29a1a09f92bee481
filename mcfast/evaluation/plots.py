"""Plots, by matplotlib. Each draws on the axes that it is given, or on a new figure,
and returns them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcfast.base import Model
from mcfast.data.cells import as_pandas, is_frame
from mcfast.data.columns import find_columns
from mcfast.data.inputs import as_ratings
from mcfast.data.matrices import is_sparse
from mcfast.data.ratings import Ratings
from mcfast.evaluation.trials import ERRORS, by_label

_NAMES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "ndcg": "NDCG",
    "map": "MAP",
    "validation_rmse": "held-out RMSE",
    "validation_ndcg": "held-out NDCG",
}
# The first that all models recorded is drawn.
_CURVES = ("validation_rmse", "validation_ndcg", "change")
_MOST_ROWS, _MOST_LABELS = 300, 25  # a side of a matrix
_GAP_COLOUR = "0.93"


def plot_convergence(
    models: Any, metric: str | None = None, *, x: str = "sweep", ax: Any = None
) -> Any:
    """Plot a column of `history_` over the course of a fit.

    Parameters
    ----------
    models : Model, list or dict
        A fitted model, several, or {label: model}.
    metric : str, default=None
        The column. By default the held-out error or, where there is none, the change
        that is compared with `tol`.
    x : {"sweep", "seconds"}, default="sweep"
        The horizontal axis.
    ax : matplotlib Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        What was drawn on.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> ax = mcfast.plot_convergence(mcfast.ALS(rank=4).fit(ratings))
    """
    histories = {label: model.history_ for label, model in _labelled(models).items()}
    shared = [
        name
        for name in next(iter(histories.values()))
        if all(name in each for each in histories.values())
    ]
    metric = metric or next((name for name in _CURVES if name in shared), None)
    if metric is None or metric not in shared or x not in ("sweep", "seconds"):
        raise ValueError(
            f'metric must be one of {shared}, and x "sweep" or "seconds"; got '
            f"{metric!r} and {x!r}"
        )
    ax = new_axes(ax)
    for label, history in histories.items():
        steps = np.arange(1, len(history) + 1) if x == "sweep" else history["seconds"]
        ax.plot(
            steps,
            history[metric].replace(np.inf, np.nan),
            marker="o" if len(history) < 40 else "",
            ms=3,
            label=label,
        )
    values = pd.concat([history[metric] for history in histories.values()]).replace(
        np.inf, np.nan
    )
    if values.max() > 30 * values[values > 0].min() and values.min() >= 0:
        ax.set_yscale("log", nonpositive="mask")
    if x == "sweep":
        ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel=x, ylabel=_name(metric), title="Convergence")
    ax.legend()
    return ax


def plot_path(model: Any, test: Any = None, *, ax: Any = None) -> Any:
    """Plot the error and the rank against the penalty.

    Parameters
    ----------
    model : Model or iterable of Model
        A model that chose its penalty (``reg="auto"``), whose held-out errors are
        drawn. Or a series of fitted models, such as ``SoftImpute().path(train)``.
    test : Ratings, default=None
        What to score a series of models on.
    ax : matplotlib Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        What was drawn on.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> ax = mcfast.plot_path(mcfast.SoftImpute().fit(ratings))
    """
    chosen = None
    if isinstance(model, Model):
        path, chosen = (
            getattr(model, "path_", model.history_),
            getattr(model, "reg_", None),
        )
        metric = next((name for name in _CURVES[:2] if name in path), None)
        if (
            test is not None
            or metric is None
            or "reg" not in path
            or path["reg"].nunique() < 2
        ):
            raise ValueError(
                "a single model has a path only if it chose its penalty on held-out "
                'entries (reg="auto"). '
                "To score penalties on test data, pass several models, as in "
                "plot_path(SoftImpute().path(train), test)"
            )
    elif test is None:
        raise ValueError("several models need test data to be scored on")
    else:
        rows = [
            (each.reg_, each.rank_, each.score(test), each.input_kind) for each in model
        ]
        path = pd.DataFrame(rows, columns=["reg", "rank", "score", "kind"]).sort_values(
            "reg"
        )
        metric = "ndcg" if (path["kind"] == "counts").all() else "rmse"
        path[metric] = path["score"].abs()
    ax = new_axes(ax)
    lines = ax.plot(path["reg"], path[metric], "o-", ms=4, label=_name(metric))
    if chosen is not None:
        lines.append(
            ax.axvline(
                chosen, color="0.4", linestyle=":", label=f"chosen: {chosen:.3g}"
            )
        )
    if "rank" in path and path["rank"].nunique() > 1:
        twin = ax.twinx()
        lines += twin.plot(
            path["reg"], path["rank"], "s--", ms=3, color="C1", label="rank"
        )
        twin.set_ylabel("rank")
        twin.yaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="lambda (reg)", ylabel=_name(metric), title="Penalty path")
    _logarithmic_x(ax)
    ax.legend(handles=lines, loc="upper center")
    return ax


def plot_singular_values(models: Any, *, ax: Any = None) -> Any:
    """Plot the singular values of the product of the factors, without the biases.

    Parameters
    ----------
    models : Model, list or dict
        A fitted model, several, or {label: model}.
    ax : matplotlib Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        What was drawn on.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> ax = mcfast.plot_singular_values(mcfast.ALS(rank=4, reg=0.05).fit(ratings))
    """
    spectra = {
        label: _singular_values(model) for label, model in _labelled(models).items()
    }
    ax = new_axes(ax)
    for label, values in spectra.items():
        ax.plot(np.arange(1, len(values) + 1), values, "o-", ms=3, label=label)
    ax.set(
        xlabel="number",
        ylabel="singular value",
        title="Singular values",
        ylim=(0, None),
    )
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend()
    return ax


def plot_comparison(
    table: pd.DataFrame, metric: str | None = None, *, ax: Any = None
) -> Any:
    """Plot each model's accuracy, the best on top, with the time of its fit.

    Parameters
    ----------
    table : DataFrame
        The result of `compare`.
    metric : str, default=None
        The measure; by default "rmse" where there is one, and otherwise "ndcg".
    ax : matplotlib Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    Axes
        What was drawn on.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> ax = mcfast.plot_comparison(mcfast.compare(ratings, ["baseline", "als"]))
    """
    measures = [name for name in table if name not in ("model", "seconds")]
    metric = metric or (
        "rmse" if "rmse" in table and table["rmse"].notna().any() else "ndcg"
    )
    if metric not in measures:
        raise ValueError(f"metric must be one of {measures}; got {metric!r}")
    table = table.dropna(subset=metric).sort_values(
        metric, ascending=metric not in ERRORS
    )
    ax, places = new_axes(ax, height=1.2 + 0.35 * len(table)), np.arange(len(table))
    ax.plot(table[metric], places, "o")
    ax.set_yticks(places, map(plain_text, table["model"]))
    times = ax.secondary_yaxis("right")
    times.set_yticks(
        places,
        [
            f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
            for seconds in table["seconds"]
        ],
    )
    times.set_ylabel("time to fit")
    ax.grid(axis="y", color="0.9")
    ax.set(
        xlabel=(
            f"{_name(metric)} ({'lower' if metric in ERRORS else 'higher'} is better)"
        ),
        title="Comparison",
    )
    ax.set_ylim(-0.6, len(table) - 0.4)
    return ax


def plot_matrix(before: Any, after: Any = None, *, axes: Any = None) -> Any:
    """Draw a matrix with its gaps, and filled, side by side.

    Of a large matrix, the 300 rows and columns with the most entries are shown.

    Parameters
    ----------
    before : Model, Ratings, DataFrame or matrix
        The matrix with its gaps, or a fitted model alone.
    after : Model, DataFrame or matrix, default=None
        A fitted model, or the filled matrix.
    axes : pair of matplotlib Axes, default=None
        Where to draw; by default in a new figure.

    Returns
    -------
    array of Axes
        The two that were drawn on.

    Examples
    --------
    >>> import mcfast
    >>> from mcfast.data.synthetic import skewed_ratings
    >>> ratings = mcfast.Ratings(*skewed_ratings(100, 60, 3000))
    >>> axes = mcfast.plot_matrix(mcfast.Baseline().fit(ratings))
    """
    if isinstance(before, Model) and after is None:
        before, after = before.fitted.training_ratings("this plot needs"), before
    if after is None:
        raise ValueError(
            "plot_matrix takes a fitted model, or the matrix before and after"
        )
    if isinstance(after, Model):
        wide = is_frame(before) and "item" not in find_columns(
            list(as_pandas(before).columns)
        )
        ratings = Ratings.from_matrix(before) if wide else as_ratings(before)
        observed, filled, shape = _predicted(ratings, after)
        n_known = len(ratings)
    else:
        observed, filled = _numbers(before), _numbers(after)
        if (shape := observed.shape) != filled.shape:
            raise ValueError(
                f"the matrices differ in shape: {observed.shape} and {filled.shape}"
            )
        n_known = observed.count().sum()
        rows, columns = (
            _fullest(observed.count(axis=axis).to_numpy()) for axis in (1, 0)
        )
        observed, filled = observed.iloc[rows, columns], filled.iloc[rows, columns]
    of_counts = isinstance(after, Model) and after.input_kind == "counts"
    unit = "value"
    if not isinstance(after, Model) and _columns_differ_in_scale(observed):
        means, deviations = (
            observed.mean().to_numpy(),
            observed.std().replace(0, 1).fillna(1).to_numpy(),
        )
        observed, filled = (
            (observed - means) / deviations,
            (filled - means) / deviations,
        )
        unit = "standard deviations from the column's mean"
    if of_counts:  # scores are not on the scale of the counts
        observed, filled, unit = (
            observed.where(observed.isna(), 1.0),
            filled / (filled.max(axis=None) or 1),
            "score",
        )

    plt = pyplot()
    if axes is None:
        _, axes = plt.subplots(
            1, 2, figsize=(10, 4.6), sharey=True, layout="constrained"
        )
    low, high = np.nanpercentile(
        np.concatenate([observed, filled], axis=None), [0.5, 99.5]
    )
    colours = plt.get_cmap("viridis").with_extremes(bad=_GAP_COLOUR)
    known = n_known / (shape[0] * shape[1])
    titles = f"Before: {known:.{0 if known > 0.1 else 2}%} known", "After"
    for ax, matrix, title in zip(axes, (observed, filled), titles, strict=True):
        image = ax.imshow(
            matrix,
            cmap=colours,
            vmin=low,
            vmax=high,
            aspect="auto",
            interpolation="nearest",
        )
        ax.set_title(title)
        for axis, labels, angle in (
            (ax.yaxis, observed.index, 0),
            (ax.xaxis, observed.columns, 90),
        ):
            shown = labels if len(labels) <= _MOST_LABELS else []
            axis.set_ticks(
                range(len(shown)), list(map(plain_text, shown)), rotation=angle
            )
    part = (
        ""
        if observed.shape == shape
        else "the fullest {} x {} of ".format(*observed.shape)
    )
    axes[0].set_xlabel(f"{part}{shape[0]:,} x {shape[1]:,}")
    axes[1].figure.colorbar(image, ax=list(axes), label=unit)
    return axes


def _predicted(
    ratings: Ratings, model: Model
) -> tuple[pd.DataFrame, pd.DataFrame, tuple[int, int]]:
    rows, columns = (
        _fullest(ratings.by_user.counts),
        _fullest(ratings.by_user.column_counts),
    )
    users, items = ratings.user_ids[rows], ratings.item_ids[columns]
    cells = ratings.by_user.take_rows(rows).to_scipy()[:, columns].tocoo()
    observed = np.full(cells.shape, np.nan)
    observed[cells.row, cells.col] = cells.data
    filled = model.predict(
        np.repeat(users, len(items)), np.tile(items, len(users))
    ).reshape(cells.shape)
    return (
        pd.DataFrame(observed, users, items),
        pd.DataFrame(filled, users, items),
        ratings.shape,
    )


def _numbers(matrix: Any) -> pd.DataFrame:
    if isinstance(matrix, Ratings) or is_sparse(matrix):
        raise ValueError(
            "for sparse data, pass the fitted model as the second argument"
        )
    if not is_frame(matrix):
        return pd.DataFrame(np.ma.filled(np.ma.asarray(matrix, np.float64), np.nan))
    return as_pandas(matrix).select_dtypes("number").astype(np.float64)


def _fullest(counts: np.ndarray) -> np.ndarray:
    return np.sort(np.argsort(-counts, kind="stable")[:_MOST_ROWS])


def _columns_differ_in_scale(matrix: pd.DataFrame) -> bool:
    deviations = matrix.std()[matrix.count() >= 5]
    deviations = deviations[deviations > 0]
    return len(deviations) > 1 and deviations.quantile(0.9) > 5 * deviations.quantile(
        0.1
    )


def _singular_values(model: Model) -> np.ndarray:
    if not model.rank_:
        raise ValueError(
            f"this {type(model).__name__} has no factors, and so no singular values"
        )
    left, right = (
        np.linalg.qr(each.astype(np.float64)).R
        for each in (model.user_factors_, model.item_factors_)
    )
    return np.linalg.svdvals(left @ right.T)


def _labelled(models: Any) -> dict[str, Model]:
    if isinstance(models, Mapping):
        return {plain_text(label): model for label, model in models.items()}
    return by_label(models if isinstance(models, Iterable) else [models])


def _name(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("_", " "))


def plain_text(label: Any) -> str:
    """Between two dollar signs, matplotlib would read the user's text as a formula."""
    return str(label).replace("$", r"\$")


def _logarithmic_x(ax: Any) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    ax.set_xscale("log")
    axis = ax.xaxis
    low, high = axis.get_data_interval()
    axis.set_major_locator(
        LogLocator(
            subs=(1,)
            if high > 300 * low
            else (1, 2, 5)
            if high > 8 * low
            else range(1, 10)
        )
    )
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def pyplot() -> Any:
    try:
        import matplotlib.pyplot
    except ImportError:
        raise ImportError("plots need matplotlib: pip install matplotlib") from None
    return matplotlib.pyplot


def new_axes(ax: Any, height: float = 4.2) -> Any:
    return (
        pyplot().subplots(figsize=(6.4, height), layout="constrained")[1]
        if ax is None
        else ax
    )
