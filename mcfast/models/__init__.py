"""The models, by family, and the parts that they share. Importing this package alone loads none of them."""

from __future__ import annotations

import importlib
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcfast.models.base import Model

_FAMILIES = ("factor", "probabilistic", "spectral")


@cache
def _classes() -> dict[str, type[Model]]:
    families = [importlib.import_module(f"{__name__}.{family}") for family in _FAMILIES]
    return {name.lower(): getattr(family, name) for family in families for name in family.__all__}


def model_names() -> list[str]:
    return [cls.__name__ for cls in _classes().values()]


def model_class(name: str) -> type[Model]:
    """The class of this name, in any case."""
    try:
        return _classes()[name.lower().replace("-", "").replace("_", "").replace("++", "pp")]
    except KeyError:
        raise ValueError(f"there is no model named {name!r}; the models are {', '.join(model_names())}") from None
