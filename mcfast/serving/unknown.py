"""Telling the caller about ids that the model has not met."""

import inspect
import warnings
from typing import Any

import numpy as np

from mcfast.errors import UnknownIdWarning


def report_unknown(ids: Any, where: str, unknown: str, side: str) -> None:
    """Warn of these ids, raise an error or do nothing, as `unknown` says."""
    if not len(ids) or unknown == "ignore":
        return
    ids = np.asarray(ids).tolist()
    shown = ", ".join(map(repr, ids[:5])) + (", ..." if len(ids) > 5 else "")
    message = (
        f"the model has not met {len(ids):,} {side}{'s' * (len(ids) > 1)} in {where}"
    )
    if unknown == "raise":
        raise ValueError(f"{message}: {shown}")
    warning = UnknownIdWarning(f"{message}, left out: {shown}", ids)
    warnings.warn(warning, stacklevel=_callers_level())


def _callers_level() -> int:
    """The stack level of the first frame outside this package."""
    level = 0
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("mcfast."):
        frame = frame.f_back
        level += 1
    return level
