"""`Structure`: what each column of a table is, its order in time, and its groups."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mcfast._checks import check_choice
from mcfast.data.cells import as_floats, holds_numbers
from mcfast.data.inference.groups import Key, cluster_key, combined, panel_keys, repeats
from mcfast.data.inference.kinds import (
    KINDS,
    Column,
    find_codes,
    infer_column,
    may_hold_codes,
)
from mcfast.data.inference.names import suggested_role
from mcfast.data.inference.order import Clock, label_clock, order_candidates, read_clock
from mcfast.data.table import Table

_NUMBER = Column.of("number")
# A column with a larger share of blanks is taken for data to fill, unless it is a
# panel's time or key. Those prove themselves by telling the rows apart.
_MOST_BLANK = 0.05


@dataclass(frozen=True, repr=False)
class Structure:
    """What a table was taken for. Print it, or read its attributes.

    Attributes
    ----------
    columns : DataFrame
        For each column: its `kind`, its number of `gaps`, whether they are `filled`,
        and a `note` on why not, or on values that are ignored.
    order : list, "rows", "columns" or None
        The names of the columns or index levels that give the rows' times. It is "rows"
        if the rows run in time as they stand, and "columns" if the columns do.
    group : list
        The names of the columns or index levels that tell the groups apart.
    """

    names: list[Hashable]  # of the columns, and then of the index's levels
    fields: list[Column]  # likewise
    gaps: np.ndarray  # of the columns
    time_fields: tuple[int, ...] = ()
    key_fields: tuple[int, ...] = ()
    axis: str | None = None  # along which time runs

    @property
    def order(self) -> list[Hashable] | str | None:
        return [self.names[k] for k in self.time_fields] or self.axis

    @property
    def group(self) -> list[Hashable]:
        return [self.names[k] for k in self.key_fields]

    @property
    def columns(self) -> pd.DataFrame:
        width = len(self.gaps)
        rows = [
            (column.kind, gaps, column.fills, _note(column, gaps))
            for column, gaps in zip(self.fields, self.gaps, strict=False)
        ]
        names = pd.Index(self.names[:width], tupleize_cols=False)
        return pd.DataFrame(rows, names, ["kind", "gaps", "filled", "note"])

    def empty_columns(self) -> list[int]:
        columns = self.fields[: len(self.gaps)]
        return [k for k, column in enumerate(columns) if column.kind == "empty"]

    def summary(self) -> list[str]:
        """A line on the time and one on the groups."""

        def listed(names: list[Hashable]) -> str:
            return ", ".join(
                "the index" if name is None else str(name) for name in names
            )

        order = self.order
        time = (
            listed(order) if isinstance(order, list) else order and f"along the {order}"
        )
        return [f"Time: {time or 'none'}", f"Groups: {listed(self.group) or 'none'}"]

    def __repr__(self) -> str:
        columns = self.columns.to_string(max_rows=200, min_rows=40)
        return "\n".join([*self.summary(), *map(str.rstrip, columns.splitlines())])


def _note(column: Column, gaps: int) -> str:
    if column.codes:
        return f"{', '.join(f'{code:g}' for code in column.codes)} ignored as a code"
    return column.why_unfilled if gaps else ""


class Placement(NamedTuple):
    """Where a table's cells lie in time and among its groups."""

    clock: Clock | None  # of the rows or, if time runs along them, of the columns
    groups: np.ndarray | None  # of the rows, numbered from 0. A blank key gives -1


def infer_structure(
    table: Table,
    kinds: Mapping[Hashable, str] | None = None,
    order: Any = None,
    group: Any = None,
    date_format: str | None = None,
    ids: Collection[int] = (),
    shared: bool = False,
) -> tuple[Structure, Placement]:
    """The arguments are those of `mcfast.describe`, and what a file's reader knows: the
    form of its dates, and the positions of the columns that hold `ids`.

    A `shared` structure is for a model that fills single rows and may be passed on. It
    has no time and no groups, and takes any text that names people or units for ids.
    """
    fields = _infer_fields(table, kinds or {}, date_format)
    declared = set(table.positions(list(kinds or {}), "kinds"))
    for position in set(ids) - declared:
        if fields[position].kind in ("category", "text"):
            fields[position] = Column.of("id")
    search = _Search(table, fields, declared, _timed_columns(table, fields))
    if shared:
        for position in search.unit_names():
            fields[position] = Column.of("id")
        order = group = False
    key_fields = (
        None
        if group is None
        else ()
        if group is False
        else table.positions(group, "group")
    )
    time_fields, key_fields, clock = search.rows(order, key_fields)
    axis = None if clock is None else "rows"
    if order == "columns" or (order is None and clock is None):
        clock = _column_clock(table, fields, assumed=order == "columns")
        axis = None if clock is None else "columns"
    if key_fields is None:
        key_fields = () if axis == "columns" else search.clusters(None)
    if key_fields and axis == "columns":
        raise ValueError(
            "group cannot be given where time runs along the columns: each row "
            "is then a group"
        )
    for position in time_fields:
        fields[position] = replace(
            fields[position], why_unfilled="times are never invented", codes=()
        )
    for position in key_fields:
        # A cluster's label may be predicted like any other, but not its number.
        if time_fields or fields[position].kind == "number":
            fields[position] = Column("id", "keys are never invented")
    groups = combined([search.labels(k) for k in key_fields]) if key_fields else None
    structure = Structure(
        table.field_names,
        fields,
        table.missing.sum(axis=0),
        time_fields,
        key_fields,
        axis,
    )
    return structure, Placement(clock, groups)


def _infer_fields(
    table: Table, kinds: Mapping[Hashable, str], date_format: str | None
) -> list[Column]:
    if not isinstance(kinds, Mapping):
        raise ValueError(f"kinds must be a dict such as {{'zip': 'id'}}; got {kinds!r}")
    given = dict(
        zip(table.positions(list(kinds), "kinds"), kinds.values(), strict=True)
    )
    empty = table.missing.sum(axis=0) == table.shape[0]
    fields = []
    for position, name in enumerate(table.field_names):
        in_index = position >= table.shape[1]
        if not in_index and empty[position]:
            fields.append(Column.of("empty"))
        elif position in given:
            fields.append(
                _given_column(table.field(position), given[position], date_format)
            )
        elif not in_index and table.floats[position] and suggested_role(name) is None:
            fields.append(_NUMBER)
        else:
            fields.append(infer_column(table.field(position), date_format))
    # What the user declared a number, or gave its own codes, is taken at its word.
    numbers = [
        k
        for k in range(table.shape[1])
        if fields[k].kind == "number" and k not in given and k not in table.with_codes
    ]
    matrix = table.numbers(numbers)
    suspects = may_hold_codes(
        np.fmin.reduce(matrix, initial=np.nan), np.fmax.reduce(matrix, initial=np.nan)
    )
    for k in np.flatnonzero(suspects):
        fields[numbers[k]] = replace(_NUMBER, codes=find_codes(matrix[:, k]))
    return fields


def _given_column(cells: pd.Series, kind: Any, date_format: str | None) -> Column:
    check_choice(f"the kind of column {cells.name!r}", kind, KINDS[:-1])
    if kind != "date":
        return Column.of(kind)
    if holds_numbers(cells):
        return Column.of("date")
    labels = (
        cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    )
    found = infer_column(labels.rename(None), date_format)
    if found.kind != "date":
        raise ValueError(
            f"column {cells.name!r} cannot be read as dates: convert it with "
            "pandas.to_datetime"
        )
    return found


def _column_clock(table: Table, fields: list[Column], assumed: bool) -> Clock | None:
    """The times of the columns of numbers, by their labels or, if `assumed`, their
    places.

    An empty column between others becomes one of numbers, to be interpolated.
    """
    kinds = np.array([column.kind for column in fields[: table.shape[1]]])
    positions = np.flatnonzero(
        (kinds == "number") | ((kinds == "empty") & table.floats)
    )
    found = label_clock(table.names[positions]) if table.frame is not None else None
    if found is None and not assumed:
        return None
    times, local = found or Clock(np.arange(len(positions), dtype=float))
    held = times[kinds[positions] == "number"]
    inside = (times >= np.fmin.reduce(held, initial=np.inf)) & (
        times <= np.fmax.reduce(held, initial=-np.inf)
    )
    if np.count_nonzero(inside) < 2:
        return None
    for position in positions[inside & (kinds[positions] == "empty")]:
        fields[position] = _NUMBER

    def to_all_columns(values: np.ndarray) -> np.ndarray:
        result = np.full(table.shape[1], np.nan)
        result[positions[inside]] = values[inside]
        return result

    return Clock(
        to_all_columns(times), None if local is None else to_all_columns(local)
    )


def _timed_columns(table: Table, fields: list[Column]) -> set[int]:
    """The columns whose labels name times."""
    clock = _column_clock(table, list(fields), assumed=False)
    return (
        set() if clock is None else set(np.flatnonzero(~np.isnan(clock.times)).tolist())
    )


class _Search:
    """The search for the columns that give the rows' times and groups."""

    def __init__(
        self, table: Table, fields: list[Column], declared: set[int], timed: set[int]
    ) -> None:
        """The kinds of the `declared` fields were given. `timed` ones are no keys."""
        self.timed = timed
        self.table = table
        self.fields = fields
        self.declared = declared
        self._labels: dict[int, np.ndarray] = {}
        blanks = np.zeros(len(fields))
        blanks[: table.shape[1]] = table.missing.sum(axis=0)
        self.nearly_full = blanks <= max(_MOST_BLANK * table.shape[0], 1)
        mostly_full = np.flatnonzero(2 * blanks < table.shape[0]).tolist()
        self.candidates = (
            []
            if table.frame is None
            else [k for k in mostly_full if fields[k].kind != "empty"]
        )
        self.complete = blanks == 0

    def labels(self, position: int) -> np.ndarray:
        if position not in self._labels:
            self._labels[position] = pd.factorize(self.table.field(position))[0]
        return self._labels[position]

    def rows(
        self, order: Any, keys: tuple[int, ...] | None
    ) -> tuple[tuple[int, ...], tuple[int, ...] | None, Clock | None]:
        """The fields of the time, those of the groups, and the rows' times.

        `keys` is None if they are to be found. It stays so if there is no time.
        """
        if order is False or order == "columns":
            return (), keys, None
        if order not in (None, "rows"):
            return self._named_order(order, keys)
        # Floats whose names suggest no role are all the one object `_NUMBER`.
        named = [
            k
            for k in self.candidates
            if self.fields[k] is not _NUMBER and k not in (keys or ())
        ]
        named += [
            k
            for k, column in enumerate(self.fields)
            if column.kind == "date" and k not in named
        ]
        # Whoever declares a number wants it filled, and not taken for the time.
        barred = {k for k in self.declared if self.fields[k].kind != "date"}
        barred |= {k for k in named if self.fields[k].kind == "id"}
        parts = {k: self._part(k) for k in named if k not in barred}
        for positions, sure in order_candidates(parts):
            clock = read_clock([parts[k] for k in positions])
            if clock is None or len(np.unique(clock.times[~np.isnan(clock.times)])) < 2:
                continue
            found = self._keys_for(clock.times, positions) if keys is None else keys
            # The parts of a date bear each other out.
            full = (
                len(positions) > 1
                or self.nearly_full[positions[0]]
                or self.fields[positions[0]].kind == "date"
            )
            if self._is_order(clock.times, found, sure, full):
                return positions, found, clock
        if order == "rows":
            return (), keys or (), Clock(self._places(keys or ()))
        return (), keys, None

    def clusters(
        self, times: np.ndarray | None, taken: tuple[int, ...] = ()
    ) -> tuple[int, ...]:
        """The field whose groups hold rows that are alike, where no time tells them."""

        def is_cluster(key: Key) -> bool:
            n_labels = key.labels.max() + 1
            if key.kind == "id":
                return True
            n_runs = 1 + np.count_nonzero(np.diff(key.labels[key.labels >= 0]))
            in_runs = n_runs == n_labels
            if key.kind == "number":
                # Only runs set a cluster's number apart from a measurement.
                least = 8 if self.complete[key.position] else 17
                return key.nearly_full and in_runs and n_labels >= least
            if key.nearly_full and key.kind == "category" and times is not None:
                return True
            # A few labels are better fitted as dummies.
            return n_labels > 16 and (key.nearly_full or in_runs)

        keys = [key for key in self._keys(taken) if is_cluster(key)]
        if not keys:
            return ()
        others = {key.position for key in keys} | set(taken)
        numbers = [
            k
            for k in range(self.table.shape[1])
            if self.fields[k].kind == "number" and k not in others
        ]
        gappy = [k for k in numbers if not self.complete[k]]
        best = cluster_key(
            keys[:10], times, self.table.numbers((gappy or numbers)[:20])
        )
        return () if best is None else (best.position,)

    def unit_names(self) -> list[int]:
        """The undeclared categories that are a panel's key, or go with an id one to
        one.
        """
        kinds = [column.kind for column in self.fields]
        categories = [
            k
            for k in range(self.table.shape[1])
            if kinds[k] == "category" and k not in self.declared
        ]
        keys = self.rows(None, None)[1] if categories else None
        ids = [k for k in self.candidates if kinds[k] == "id"][:10]
        found = []
        for position in categories:
            labels = self.labels(position)
            twins = [
                k
                for k in ids
                if labels.max()
                == self.labels(k).max()
                == combined([labels, self.labels(k)]).max()
            ]
            # A handful of labels, such as a trial's arms, name nobody.
            if labels.max() >= 5 and (twins or keys == (position,)):
                found.append(position)
        return found

    def _part(self, position: int) -> tuple[pd.Series, Column]:
        return self.table.field(position), self.fields[position]

    def _named_order(
        self, order: Any, keys: tuple[int, ...] | None
    ) -> tuple[tuple[int, ...], tuple[int, ...], Clock]:
        positions = self.table.positions(order, "order")
        clock = read_clock([self._part(k) for k in positions]) if positions else None
        if clock is None or np.isnan(clock.times).all():
            raise ValueError(
                f"order={order!r} gives no times: it must name a column of dates "
                "or numbers, or the parts of a date"
            )
        if keys is None:
            keys = self._keys_for(clock.times, positions)
        return positions, keys, clock

    def _places(self, keys: tuple[int, ...]) -> np.ndarray:
        """Each row's place within its group."""
        groups = (
            combined([self.labels(k) for k in keys])
            if keys
            else np.zeros(self.table.shape[0], int)
        )
        return pd.Series(groups).groupby(groups).cumcount().to_numpy(np.float64)

    def _keys(self, taken: tuple[int, ...]) -> list[Key]:
        """The fields whose values repeat and could name groups, with labels first."""
        keys = []
        usable = [
            k
            for k in self.candidates
            if k not in taken
            and k not in self.timed
            and self.fields[k].kind in ("id", "category", "text", "ordinal", "number")
        ]
        for position in sorted(usable, key=lambda k: self.fields[k].kind == "number")[
            :50
        ]:
            kind = self.fields[position].kind
            cells = self.table.field(position)
            if kind == "number" and (
                position in self.declared
                or (as_floats(cells[:1000].dropna(), "value") % 1).any()
            ):
                continue
            try:
                labels = self.labels(position)
            except TypeError:  # cells such as lists
                continue
            if 2 <= labels.max() + 1 <= np.count_nonzero(labels >= 0) / 1.5:
                keys.append(Key(position, labels, kind, self.nearly_full[position]))
        return keys

    def _keys_for(self, times: np.ndarray, taken: tuple[int, ...]) -> tuple[int, ...]:
        """The fields that split these times into series."""
        steps = pd.factorize(times)[0]
        shared = repeats(np.zeros(len(steps), int), steps) > 0.2 * len(steps)
        keys = panel_keys(self._keys(taken), steps) if shared else None
        return (
            self.clusters(times, taken)
            if keys is None
            else tuple(key.position for key in keys)
        )

    def _is_order(
        self, times: np.ndarray, keys: tuple[int, ...], sure: bool, full: bool
    ) -> bool:
        """Whether the times place most rows of each group.

        Unless the groups share them, two of these must hold: they are nearly `full`,
        they are `sure` to be times, and they rise.
        """
        groups = (
            combined([self.labels(k) for k in keys])
            if keys
            else np.zeros(len(times), int)
        )
        steps = pd.factorize(times)[0]
        placed = (groups >= 0) & (steps >= 0)
        n_placed = np.count_nonzero(placed)
        if repeats(groups, steps) > 0.2 * n_placed:
            return False
        if keys and repeats(np.where(placed, 0, -1), steps) > 0.5 * n_placed:
            return True
        order = np.argsort(groups, kind="stable")
        falls = (np.diff(times[order]) < 0) & (np.diff(groups[order]) == 0)
        rises = falls.mean() <= 0.05
        return (sure or full) if rises else (sure and full)
