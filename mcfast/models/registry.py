"""Models by name. They are found among the exports in `mcfast/__init__.pyi`, so there
is no other list to keep.
"""

import inspect
import os
from typing import Any

from sklearn.base import clone

import mcfast
from mcfast.base import Model
from mcfast.data.inputs import as_ratings
from mcfast.data.ratings import Ratings
from mcfast.persistence.model_file import read_model
from mcfast.persistence.schemas import SchemaError, require

DEFAULT_MODEL = "Ensemble"
_DATA_OPTIONS = (
    "kind",
    "duplicates",
    "missing",
    "missing_ids",
    "scale",
    "time",
    "weight",
    "event",
)
_FIT_OPTIONS = ("user_features", "item_features", "implicit")


def model_names() -> list[str]:
    classes = (getattr(mcfast, name) for name in dir(mcfast) if name[0].isupper())
    return [
        cls.__name__ for cls in classes if issubclass(cls, Model) and cls is not Model
    ]


def model_class(name: str) -> type[Model]:
    """The class of this name, in any case. Only its own modules are imported."""
    wanted = name.lower().replace("-", "").replace("_", "").replace("++", "pp")
    found = next(
        (getattr(mcfast, export) for export in dir(mcfast) if export.lower() == wanted),
        None,
    )
    if not (isinstance(found, type) and issubclass(found, Model)) or found is Model:
        raise ValueError(
            f"there is no model named {name!r}; the models are "
            f"{', '.join(model_names())}"
        )
    return found


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote. The file is checked in full, and none of it
    is run as code.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    Model
        The fitted model.

    Examples
    --------
    >>> import mcfast
    >>> stars = mcfast.Ratings(
    ...     ["ann", "ann", "bo", "bo", "cy"], [1, 2, 1, 3, 2], [5, 3, 4, 1, 2]
    ... )
    >>> mcfast.Baseline().fit(stars).save("stars.mcfast")
    >>> mcfast.load("stars.mcfast").user_ids_.tolist()
    ['ann', 'bo', 'cy']
    """
    model, fitted = read_model(path, _construct)
    model.fitted = fitted
    return model


def _construct(description: dict[str, Any]) -> Model:
    require(
        description["class"] in dir(mcfast),
        f"it holds a {description['class']}, which this version lacks",
    )
    nested = {name: _construct(inner) for name, inner in description["nested"].items()}
    model = model_class(description["class"])(**description["params"], **nested)
    try:
        model.check_parameters()
    except ValueError as error:
        raise SchemaError(f"its parameter {error}") from None
    return model


def as_model(model: str | Model, **params: Any) -> Model:
    """A new, unfitted model from a name or from another model's parameters."""
    new = model_class(model)() if isinstance(model, str) else clone(model)
    if unknown := sorted(name for name in params if name not in new.get_params()):
        raise ValueError(
            f"{type(new).__name__} has no parameter {unknown[0]!r}; it takes "
            f"{', '.join(new.get_params(deep=False))}"
        )
    return new.set_params(**params)


def fit(data: Any, model: str | Model | None = None, **params: Any) -> Model:
    """Fit a model, by default the best one for the kind of data.

    Parameters
    ----------
    data : Ratings, DataFrame or matrix
        `Ratings`, a frame with one rating a row, or a dense or sparse matrix of users
        by items.
    model : str or Model, default=None
        A class's name in any case, or a model to copy.
    **params
        The model's parameters, the keywords of its `fit` and, for data that is not
        `Ratings` yet, that class's options. ``target="buy"`` predicts one type of
        event from all of them.

    Returns
    -------
    Model
        A new, fitted model.

    Examples
    --------
    >>> import mcfast
    >>> stars = mcfast.Ratings(
    ...     ["ann", "ann", "bo", "bo", "cy"], [1, 2, 1, 3, 2], [5, 3, 4, 1, 2]
    ... )
    >>> mcfast.fit(stars).recommend("ann")["item"].tolist()
    [3]
    >>> mcfast.fit(stars, "als", rank=2)
    ALS(rank=2)
    """
    for_data = {name: params.pop(name) for name in _DATA_OPTIONS if name in params}
    target = params.pop("target", None)
    for_fit = {name: params.pop(name) for name in _FIT_OPTIONS if name in params}
    if for_data and isinstance(data, Ratings):
        raise ValueError(
            f"{', '.join(for_data)} must be given when the Ratings are built"
        )
    chosen = as_model(DEFAULT_MODEL if model is None else model, **params)
    for_fit = {name: it for name, it in for_fit.items() if it is not None}
    for name in for_fit.keys() - inspect.signature(chosen.fit).parameters.keys():
        takers = [
            it
            for it in model_names()
            if name in inspect.signature(model_class(it).fit).parameters
        ]
        raise ValueError(
            f"{type(chosen).__name__} takes no {name}; the models that do are "
            f"{', '.join(takers)}"
        )
    for_data = {"kind": chosen.input_kind, "target": target} | for_data
    return chosen.fit(as_ratings(data, **for_data), **for_fit)
