"""The input's files or partitions. Each is read and checked alone, by the code that
reads for one machine.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcfast.data.building import Rules
from mcfast.data.cells import as_numbers, name_of, without_codes
from mcfast.data.columns import ROLES, rating_columns
from mcfast.data.ids import IdIndex
from mcfast.data.inference.dates import as_times
from mcfast.data.kinds import kind_by_name
from mcfast.data.matrices import Cells
from mcfast.data.row_checks import check_counts, checked_rows, checked_scale
from mcfast.distributed.files import find_files, runs, some_lines
from mcfast.io.formats import open_file, open_sheet
from mcfast.io.layout import NoRows
from mcfast.io.options import FileOptions
from mcfast.io.parquet import ParquetSheet
from mcfast.io.ratings import expectation, read_roles
from mcfast.io.roles import find_roles


class Columns(NamedTuple):
    by_role: dict[str, Any]  # empty if the part has no rows
    names: dict[str, Hashable]
    is_text: bool = False  # whether the ids' type is a guess from their spelling


class FramePart(NamedTuple):
    """A partition of a Dask DataFrame."""

    frame: pd.DataFrame
    names: dict[str, Hashable]
    missing: Any = None

    @contextmanager
    def opened(self) -> Iterator[Columns]:
        by_role = {
            role: self.frame[name]
            for role, name in self.names.items()
            if len(self.frame)
        }
        if self.missing is not None and "value" in by_role:
            by_role["value"] = pd.Series(
                without_codes(by_role["value"], self.missing), name=self.names["value"]
            )
        yield Columns(by_role, self.names)


@dataclass(frozen=True)
class FilePart:
    path: str
    given: dict[str, Any]  # the choice of column for each role
    options: FileOptions
    run: range | None = None  # of a large file's row groups, or of its bytes
    # For both sides or neither: ids of the type to take.
    known_ids: dict[str, np.ndarray] = field(default_factory=dict)

    @contextmanager
    def opened(self) -> Iterator[Columns]:
        """Errors of the block name the file and the line."""
        like = SimpleNamespace(
            **{f"{side}_ids_": ids for side, ids in self.known_ids.items()}
        )
        with open_file(self.path, self.options) as data, ExitStack() as stack:
            expected = expectation(self.given, wide=False)
            if self.run is not None and data[:4] != b"PAR1":
                data = stack.enter_context(
                    some_lines(data, self.run, self.options, expected)
                )
            try:
                sheet = stack.enter_context(open_sheet(data, self.options, expected))
            except NoRows:
                sheet = None
            if isinstance(sheet, ParquetSheet):
                sheet.row_groups = self.run
            if sheet is None or not sheet.sample:
                yield Columns({}, {})
                return
            roles = find_roles(sheet, self.given)
            columns = read_roles(
                sheet, roles, like if self.known_ids else None, self.options
            )
            yield Columns(
                columns,
                {role: sheet.names[k] for role, k in roles.items()},
                not (sheet.typed or self.known_ids),
            )


def find_parts(ratings: Any, options: dict[str, Any]) -> list[Any]:
    """`FilePart`s, or delayed `FramePart`s. `options` choose columns and say how to
    read files.
    """
    given = {role: options.get(role) for role in ROLES}
    of_files: Any = {
        name: option for name, option in options.items() if name not in ROLES
    }
    if options.get("skip_footer"):
        raise ValueError(
            "a cluster reads files in pieces, and cannot take skip_footer=: take "
            "those rows out"
        )
    if isinstance(ratings, str | os.PathLike):
        return [
            FilePart(str(path), given, of_files, run)
            for path in find_files(ratings)
            for run in runs(path)
        ]
    import dask.dataframe

    if not isinstance(ratings, dask.dataframe.DataFrame):
        raise TypeError(
            "expected a Dask DataFrame or a path to Parquet or CSV parts; got "
            f"{type(ratings).__name__}. "
            "Ratings that are in one process already need no cluster: use mcfast.fit"
        )
    missing = of_files.pop("missing", None)
    if of_files:
        raise TypeError(
            f"{min(of_files)}= says how to read a file, and this is a DataFrame"
        )
    names = rating_columns(list(ratings.columns), (), **given)
    return [
        dask.delayed(FramePart)(frame, names, missing)
        for frame in ratings[list(names.values())].to_delayed()
    ]


class Checked(NamedTuple):
    """A part's rows, by their positions among the part's own ids."""

    cells: Cells
    weights: np.ndarray | None
    times: np.ndarray | None
    usable: np.ndarray


def check_columns(by_role: dict[str, Any], rules: Rules) -> Checked:
    (users, rows), (items, columns) = (
        IdIndex.encode(by_role["user"]),
        IdIndex.encode(by_role["item"]),
    )
    values = (
        as_numbers(by_role["value"], "value")
        if "value" in by_role
        else np.ones(len(rows), np.float32)
    )
    times = as_times(by_role["time"]) if "time" in by_role else None
    weights = as_numbers(by_role["weight"], "weight") if "weight" in by_role else None
    cells = Cells(users, items, rows, columns, values)
    usable, name = (
        checked_rows(cells, times, weights, rules.missing_ids),
        name_of(by_role.get("value")),
    )
    # No others can be negative.
    if (rules.kind or (rules.scale is None and kind_by_name(name))) == "counts":
        check_counts(
            values, usable, name if rules.merging("counts") == "counts" else None
        )
    if rules.scale is not None:
        checked_scale(rules.scale, values)
    return Checked(cells, weights, times, usable)
