"""`Saved`: a record of which a model file names the type."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar


@dataclass(eq=False)
class Saved:
    """Its fields are all that it knows, and never change once it is fitted.

    Their annotations tell `load` what to check: see `persistence/schemas.py`.
    """

    # By the name that stands for each in a file.
    types: ClassVar[dict[str, type[Saved]]] = {}

    def __init_subclass__(cls, saved_as: str | None = None) -> None:
        if saved_as:
            Saved.types[saved_as] = cls

    def __getstate__(self) -> dict[str, Any]:
        # A pickle leaves out what is cached.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def is_consistent(self) -> bool:
        """What `load` must check beyond the annotations."""
        return True
