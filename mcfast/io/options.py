"""What a file cannot say about itself. Every reader takes these as keywords."""

import os
from collections.abc import Sequence
from typing import TypedDict

from mcfast._checks import check_choice, check_number

FilePath = str | os.PathLike[str]


class FileOptions(TypedDict, total=False):
    encoding: str | None
    sep: str | None
    header: bool | None
    skip_rows: int | None
    skip_footer: int | None
    decimal: str | None
    missing: str | float | Sequence[str | float] | None
    date_format: str | None
    sheet: str | None
    member: str | None


def check_options(options: FileOptions) -> None:
    if unknown := options.keys() - FileOptions.__annotations__.keys():
        raise TypeError(
            f"unknown option {min(unknown)!r}; a file's options are "
            f"{list(FileOptions.__annotations__)}"
        )
    check_choice("decimal", options.get("decimal"), (None, ".", ","))
    for name in ("skip_rows", "skip_footer"):
        check_number(name, options.get(name) or 0, 0, integer=True)
    # pandas' header=0 means the opposite of False.
    if not isinstance(options.get("header"), bool | None):
        raise ValueError(f"header must be True or False; got {options['header']!r}")
    if (sep := options.get("sep")) is not None and (not sep or set(sep) & set('"\r\n')):
        raise ValueError(f"{sep!r} cannot be a separator")
