"""Fitting a model to ratings that stay on the workers."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

from distributed import Client

from mcfast.base import Model
from mcfast.data.building import Rules
from mcfast.data.columns import ROLES
from mcfast.data.ratings import Ratings
from mcfast.distributed.loading import load
from mcfast.distributed.parts import find_parts
from mcfast.distributed.workers import connect
from mcfast.io.options import FileOptions
from mcfast.models.registry import DEFAULT_MODEL, as_model, model_class
from mcfast.serving.sharing import count_users

MODELS = ("Ensemble", "ALS", "ImplicitALS", "BayesianMF")
_READING = (*ROLES, *FileOptions.__annotations__)


def fit(
    ratings: Any,
    model: str | Model | None = None,
    client: Client | str | None = None,
    **options: Any,
) -> Model:
    """Fit a model to ratings that stay on a Dask cluster's workers. The result is that
    of `mcfast.fit`.

    Parameters
    ----------
    ratings : Dask DataFrame, str or path
        A frame; or Parquet or CSV parts, as a folder, a pattern or one file, that every
        worker can read.
    model : str or Model, default=None
        An `Ensemble`, `ALS`, `ImplicitALS` or `BayesianMF` to copy, or its name. The
        default is `Ensemble`, which here has no item-item parts.
    client : Client or str, default=None
        A Dask `Client`, or a scheduler's address. By default the current client, and
        with none a local cluster, which listens on loopback and ends with the fit.
    **options
        Those of `read_ratings`, and the model's parameters.

    Returns
    -------
    Model
        It does not hold the ratings. `mcfast.distributed.recommend` makes lists without
        the seen items.

    Examples
    --------
    >>> import mcfast
    >>> import dask.dataframe as dd
    >>> from distributed import Client
    >>> ratings = dd.from_dict(
    ...     {"user": [1, 1, 2, 3], "item": [7, 8, 7, 8], "rating": [5, 3, 4, 1]},
    ...     npartitions=2,
    ... )
    >>> with Client(
    ...     processes=False, n_workers=1, protocol="inproc://", dashboard_address=None
    ... ) as client:
    ...     model = mcfast.distributed.fit(ratings, "als", client, rank=2)
    >>> model.user_ids_.tolist()
    [1, 2, 3]
    """
    return fit_with_summary(ratings, model, client, **options)[0]


def fit_with_summary(
    ratings: Any, model: Any, client: Any, **options: Any
) -> tuple[Model, Ratings]:
    """Fit a model on a cluster, and tell what was read.

    Parameters
    ----------
    ratings : Dask DataFrame, str or path
        The data.
    model : str, Model or None
        The model to copy; None is the default.
    client : Client, str or None
        The cluster.
    **options
        Those of `fit`, which describes the other three too.

    Returns
    -------
    model : Model
        What `fit` returns.
    ratings : Ratings
        Only their sizes and ids can still be read.

    Examples
    --------
    >>> import mcfast
    >>> import dask.dataframe as dd
    >>> from distributed import Client
    >>> frame = dd.from_dict(
    ...     {"user": [1, 1, 2], "item": [7, 8, 7], "rating": [5, 3, 4]}, npartitions=1
    ... )
    >>> with Client(
    ...     processes=False, n_workers=1, protocol="inproc://", dashboard_address=None
    ... ) as client:
    ...     model, ratings = mcfast.distributed.fit_with_summary(
    ...         frame, "als", client, rank=1
    ...     )
    >>> ratings.n_users
    2
    """
    reading, rules = split_options(options)
    chosen = _checked(DEFAULT_MODEL if model is None else model, options)
    rules = replace(rules, kind=rules.kind or chosen.input_kind)
    parts = find_parts(ratings, reading)
    with connect(client) as workers:
        sharded = load(workers, parts, rules)
        fitted = chosen.fit(sharded)
        counts = count_users(fitted.fitted)
    fitted.fitted = replace(fitted.fitted, ratings=None, item_counts=counts)
    return fitted, sharded


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], Rules]:
    """Take what concerns the data out of `options`."""
    if options.pop("wide", None):
        raise ValueError("a cluster reads one rating a row, not a wide table")
    if options.pop("target", None) is not None:
        raise ValueError(
            "a cluster takes all events as one type, so target= needs mcfast.fit"
        )
    reading = {name: options.pop(name) for name in _READING if name in options}
    return reading, Rules(
        **{it.name: options.pop(it.name) for it in fields(Rules) if it.name in options}
    )


def _checked(model: str | Model, params: dict[str, Any]) -> Model:
    """A copy of the model, refused before any data is read if it cannot be fitted."""
    chosen = as_model(model, **params)
    if type(chosen) not in map(model_class, MODELS):
        raise ValueError(
            f"{type(chosen).__name__} does not run on a cluster; {', '.join(MODELS)} do"
        )
    chosen.check_parameters()
    if (
        getattr(chosen, "warm_start", False)
        and isinstance(model, Model)
        and model.__sklearn_is_fitted__()
    ):
        chosen.fitted = model.fitted
    return chosen
