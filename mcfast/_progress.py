"""The progress bar of a fit."""

from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
_SECONDS_BEFORE_BAR = 2


def progress(
    steps: Iterable[T], label: str, verbose: bool | None, total: int | None = None
) -> Iterable[T]:
    """Yield the steps, and show a bar as they pass."""
    return progress_bar(label, verbose, iterable=steps, total=total)


def progress_bar(label: str, verbose: bool | None, **options: Any) -> tqdm:
    """A tqdm bar. If `verbose` is None, it appears only on a terminal, and only after a
    short delay.
    """
    hidden, delay = (
        None if verbose is None else not verbose,
        0 if verbose else _SECONDS_BEFORE_BAR,
    )
    return tqdm(desc=label, leave=bool(verbose), disable=hidden, delay=delay, **options)
