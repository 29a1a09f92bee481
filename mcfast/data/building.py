"""From cells in any order, some incomplete or repeated, to the sorted and distinct
entries that `Ratings` holds.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mcfast._checks import check_choice
from mcfast.data import row_checks
from mcfast.data.cells import as_numbers
from mcfast.data.event_types import EventTypes, with_default_quantities
from mcfast.data.events import events_differ, has_returns, totals
from mcfast.data.ids import IdIndex
from mcfast.data.inference.dates import as_times
from mcfast.data.kinds import KINDS, Inference, infer_kind
from mcfast.data.levels import sample_of
from mcfast.data.matrices import Cells
from mcfast.data.repeats import find_repeats, merge_repeats
from mcfast.data.sparse import SparseRows, compress, sorted_rows


@dataclass(frozen=True)
class Rules:
    """The options of `Ratings` that say what the rows mean."""

    kind: str | None = None
    duplicates: str | None = None
    missing_ids: str = "raise"
    scale: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_choice("kind", self.kind, (None, *KINDS))
        check_choice("duplicates", self.duplicates, (None, "last", "mean", "sum"))
        check_choice("missing_ids", self.missing_ids, ("raise", "drop"))

    def kind_of(
        self, sample: np.ndarray | None, name: Hashable, density: float
    ) -> Inference:
        """As `infer_kind`, unless the kind is given. Values that are given a scale are
        ratings.
        """
        if self.kind is None and (self.scale is None or sample is None):
            return infer_kind(sample, name, density)
        return Inference(self.kind or "ratings", None)

    def merging(self, kind: str) -> str | None:
        """How `merge` treats repeats."""
        return (
            "counts"
            if kind == "counts" and self.duplicates in (None, "sum")
            else self.duplicates
        )


class Parts(NamedTuple):
    user_index: IdIndex
    item_index: IdIndex
    by_user: SparseRows
    # Where each entry stood in the input; None if they stood in this order.
    order: np.ndarray | None
    # As `Ratings.events`; None if they are the entries themselves.
    events: SparseRows | None = None


class Facts(NamedTuple):
    """The plain attributes of `Ratings`."""

    kind: str
    scale: tuple[float, float] | None
    n_dropped: int = 0
    kind_reason: str | None = None
    # True if counts were only inferred and none were added up, so the guess can be
    # undone.
    may_be_ratings: bool = False
    # True after a random split: the test is not in the future, so lists must ignore
    # time.
    is_thinned: bool = False
    event_types: EventTypes | None = None


def build(
    cells: Cells,
    name: Hashable,
    has_values: bool,
    rules: Rules,
    *,
    time: Any = None,
    weight: Any = None,
    event: Any = None,
) -> tuple[Parts, Facts]:
    """Check the cells, find their kind, and sort them. `name` is that of the values'
    column, if it has one.
    """
    times = None if time is None else as_times(time)
    weights = None if weight is None else as_numbers(weight, "weight")
    event_types = types = None
    if event is not None:
        if rules.kind == "ratings" or rules.duplicates in ("last", "mean"):
            raise ValueError(
                "events with types are counts, which add up: to read them otherwise, "
                "pass event=False"
            )
        event_types, types = EventTypes.encode(event)
        row_checks.check_lengths(values=cells.values, types=types)
        cells = cells._replace(values=with_default_quantities(cells.values, types))
    usable = row_checks.usable_rows(cells, times, weights, rules.missing_ids)
    values = row_checks.counted_values(cells.values, weights, usable)
    sample = sample_of(values)
    density = len(values) / (len(cells.users) * len(cells.items))
    kind, reason = rules.kind_of(sample if has_values else None, name, density)
    if event_types is not None:
        kind, reason = "counts", None
    merging = rules.merging(kind)
    if kind == "counts":
        row_checks.check_counts(
            cells.values, usable, name if merging == "counts" else None
        )
    elif rules.scale is None:
        row_checks.check_for_strays(cells, sample, usable)
    scale = (
        None
        if rules.scale is None
        else row_checks.checked_scale(rules.scale, cells.values)
    )
    extras = {"weights": weights, "times": times, "types": types}
    parts = _distinct_parts(cells, extras, usable, merging)
    n_rows = len(cells.values) if usable is None else int(np.count_nonzero(usable))
    as_given = parts.events is None and (
        len(parts.by_user) == n_rows or rules.duplicates is not None
    )
    may_be_ratings = kind == "counts" and reason is not None and has_values and as_given
    facts = Facts(kind, scale, len(cells.values) - n_rows, reason, may_be_ratings)
    return parts, facts._replace(event_types=event_types)


def sort_cells(cells: Cells, extras: dict[str, np.ndarray | None]) -> Parts:
    """`extras` has the weights, times and types of the cells, if any."""
    shape = len(cells.users), len(cells.items)
    entries, order = sorted_rows(
        cells.rows, cells.columns, shape, values=cells.values, **extras
    )
    return Parts(cells.users, cells.items, entries, order)


def _distinct_parts(
    cells: Cells,
    extras: dict[str, np.ndarray | None],
    usable: np.ndarray | None,
    how: str | None,
) -> Parts:
    """Sort the rows marked `usable`, or all. Repeats are merged as `how` says, and
    without it are an error.
    """
    if usable is None:
        parts = sort_cells(cells, extras)
    else:
        extras = {name: it[usable] for name, it in extras.items() if it is not None}
        parts = sort_cells(kept_cells(cells, usable), extras)
    repeat, order = find_repeats(parts.by_user), parts.order
    returns = how == "counts" and has_returns(parts.by_user)
    if not repeat.any() and not returns:
        return parts
    if how is None:
        place = repeat.argmax() if order is None else order[repeat].min()
        row = int(place if usable is None else np.flatnonzero(usable)[place])
        raise row_checks.repeat_error(cells, row, repeat.sum())
    # Each pair's last row.
    order = None if order is None else compress(order, np.append(~repeat[1:], True))
    keeps_events = returns or (how == "counts" and events_differ(parts.by_user))
    events = parts.by_user if keeps_events else None
    return parts._replace(
        by_user=merge(parts.by_user, repeat, how), order=order, events=events
    )


def merge(entries: SparseRows, repeat: np.ndarray, how: str) -> SparseRows:
    return totals(entries) if how == "counts" else merge_repeats(entries, repeat, how)


def kept_cells(cells: Cells, keep: np.ndarray) -> Cells:
    """The cells marked in `keep`, without the ids that are then left with none."""
    rows, columns = cells.rows[keep], cells.columns[keep]
    users, new_row = cells.users.restricted(
        np.bincount(rows, minlength=len(cells.users)) > 0
    )
    items, new_column = cells.items.restricted(
        np.bincount(columns, minlength=len(cells.items)) > 0
    )
    return Cells(users, items, new_row[rows], new_column[columns], cells.values[keep])
