"""Checks of parameters and sizes, with the wording that all errors share."""

import math
import numbers
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import psutil

_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | int | None) or value not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}"
        )


def check_number(
    name: str,
    value: Any,
    low: float = 0,
    high: float = math.inf,
    *,
    integer: bool = False,
    strict: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Require a finite number from `low` to `high` (the ends excluded if `strict`), or
    one of the words in `also`.
    """
    if isinstance(value, str | None) and value in also:
        return
    is_number = isinstance(
        value, numbers.Integral if integer else numbers.Real
    ) and not isinstance(value, bool)
    if (
        is_number
        and math.isfinite(value)
        and (low < value < high if strict else low <= value <= high)
    ):
        return
    wanted = (
        f"{'an integer' if integer else 'a number'} {'>' if strict else '>='} {low}"
    )
    if high < math.inf:
        wanted += f" and {'<' if strict else '<='} {high}"
    raise ValueError(
        f"{name} must be {' or '.join([wanted, *map(repr, also)])}; got {value!r}"
    )


def memory_limit() -> int:
    """The machine's memory, or the limit of the container or of `ulimit -v` if that is
    lower.
    """
    limits = [
        path.read_text().strip()
        for path in _CONTAINER_LIMITS
        if os.access(path, os.R_OK)
    ]
    if hasattr(psutil, "RLIMIT_AS"):
        # -1 if there is none.
        limits.append(str(psutil.Process().rlimit(psutil.RLIMIT_AS)[0]))
    return min(
        [
            psutil.virtual_memory().total,
            *(int(limit) for limit in limits if limit.isdigit()),
        ]
    )


def check_memory(n_bytes: float, what: str) -> None:
    """Refuse at once what this machine could never hold."""
    if n_bytes > 1e8 and n_bytes > (total := memory_limit()):
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, and this machine has "
            f"{total / 1e9:,.1f} GB"
        )
