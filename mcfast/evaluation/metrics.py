"""How well a fitted model does on held-out data."""

from typing import Any

from mcfast.data.inputs import as_ratings
from mcfast.models.base import Model


def evaluate(model: Model, test: Any, *, unknown: str | None = None) -> dict[str, float]:
    """The "rmse" and "mae" of the model's predictions for `test`, weighted if that has weights.

    Pairs with a user or item that the model has not met are scored by its fallback, unless they are the majority: that
    is refused. `unknown` is "baseline" to score them regardless, "nan" to skip them, or "raise".
    """
    return model._errors(as_ratings(test, kind=model.input_kind), unknown)
