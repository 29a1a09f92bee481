"""Which columns of a sheet hold the users, items, values and times, or whether it is a
wide table instead.
"""

import re
from typing import Any

from mcfast.data.columns import (
    find_positions,
    is_label_name,
    plain_name,
    refuse_possible_values,
    role_of,
)
from mcfast.data.log_columns import holds_dates
from mcfast.data.text import SPOILED_AS_FLOAT, is_gap, is_number
from mcfast.io.ids import FULL_EXPONENT
from mcfast.io.sheet import Sheet

# Unix time from 1973 on, or the beginning of a date.
_TIME = re.compile(r"[1-9]\d{8,}(\.\d+)?$|\d{1,4}[-/.]\w+[-/.]\d|\w+ \w+,? \d{4}")
_WIDE_ADVICE = "for one user a row and one item a column, pass wide=True"


def find_roles(
    sheet: Sheet, given: dict[str, Any], values_optional: bool = False
) -> dict[str, int]:
    """As `find_positions`, with or without a header. A column that may hold values is
    never passed over.
    """
    found, free = _by_name(sheet, given)
    if not sheet.header_rows:
        return _by_position(sheet, given, found, free, values_optional)
    if "user" not in found or "item" not in found:
        raise ValueError(
            f"cannot tell the user and item columns among {sheet.names[:30]}: name "
            "them with user= and item=; " + _WIDE_ADVICE
        )
    # In a log with event types, each row is one event whatever else it holds.
    has_values = values_optional or not found.keys().isdisjoint({"value", "event"})
    if not has_values and given.get("value") is None:
        dated = date_positions(sheet, found)
        refuse_possible_values([sheet.names[k] for k in free if k not in dated])
    return found


def date_positions(sheet: Sheet, roles: dict[str, int]) -> list[int]:
    """The columns that have no role, and hold dates."""
    return [
        k
        for k, name in enumerate(sheet.names)
        if k not in roles.values() and holds_dates(name, sheet.sampled(k))
    ]


def roles_of_one_history(
    sheet: Sheet, given: dict[str, Any], of_counts: bool
) -> dict[str, int] | None:
    """As `find_roles`, for a sheet that has items and no users. None for any other."""
    found, free = _by_name(sheet, given)
    no_users = given["user"] is False or "item" in found
    if "user" in found or (
        len(found) + len(free) > 2
        and not (no_users and (sheet.header_rows or not free))
    ):
        return None
    if len(free) == 2 and of_counts and not no_users and not sheet.header_rows:
        raise ValueError(
            "the two columns may be item and count, or user and item: say item=0, or "
            "user=0"
        )
    if "item" not in found:
        found["item"] = free.pop(0)
    free = [k for k in free if k not in date_positions(sheet, found)]
    if found.keys().isdisjoint({"value", "event"}) and given["value"] is None and free:
        if len(free) > 1 or (sheet.header_rows and of_counts):
            names = [sheet.names[k] for k in free[:30]]
            raise ValueError(
                f"one of the columns {names} may hold the values or the users: say "
                "value= or user="
            )
        found["value"] = free[0]
    return found


def _by_name(sheet: Sheet, given: dict[str, Any]) -> tuple[dict[str, int], list[int]]:
    """The roles that are given or that the header shows, and the positions of the other
    columns.
    """
    found = find_positions(sheet.names, **given)
    return found, [
        k
        for k in range(len(sheet.names))
        if k not in found.values() and _is_used(sheet, k)
    ]


def _is_used(sheet: Sheet, position: int) -> bool:
    """A trailing separator makes a column with neither a name nor cells."""
    return bool(sheet.header_rows and sheet.names[position]) or any(
        sheet.sampled(position)
    )


def _by_position(
    sheet: Sheet,
    given: dict[str, Any],
    found: dict[str, int],
    free: list[int],
    values_optional: bool,
) -> dict[str, int]:
    """With no header the order is user, item, value, time, as far as the cells bear
    that out.
    """
    advice = (
        "give the columns' positions (from 0) with user=, item=, value= and time=; "
        + _WIDE_ADVICE
    )
    guessed = [role for role in ("user", "item") if role not in found]
    if len(free) < len(guessed):
        raise ValueError(
            f"cannot find a user and an item in {sheet.sample[0]}: if this is several "
            "cells, give sep="
        )
    if guessed and len(free) + len(found) > 4:
        raise ValueError(
            f"the file has {len(sheet.names)} columns and no header: {advice}"
        )
    for role in guessed:
        found[role] = free.pop(0)
        if cell := next(
            (cell for cell in sheet.sampled(found[role]) if _is_fraction(cell)), None
        ):
            raise ValueError(
                f"the file has no header, and {cell!r} does not look like an id: "
                f"{advice}"
            )
    times = [k for k in free if _holds_times(sheet.sampled(k))]
    others = [k for k in free if k not in times]
    if given.get("value") is None and not values_optional:
        if len(others) > 1 or (
            times and not others and given.get("time") is None and len(free) > 1
        ):
            raise ValueError(
                "the file has no header, and more than one column may hold the "
                f"values: {advice}"
            )
        if (
            times
            and not others
            and given.get("time") is None
            and is_number(sheet.sample[0][times[0]])
        ):
            raise ValueError(
                f"column {times[0]} may hold values or times: say value={times[0]} or "
                f"time={times[0]}"
            )
        if others:
            found["value"] = others[0]
    if given.get("time") is None and len(times) == 1:
        found["time"] = times[0]
    return found


def _is_fraction(cell: str) -> bool:
    if re.fullmatch(FULL_EXPONENT, cell):
        return not float(cell).is_integer()
    return (
        re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*([eE]-\d+)?|-?\d\.\d+[eE][-+]\d+", cell)
        is not None
    )


def _holds_times(cells: list[str]) -> bool:
    cells = [cell for cell in cells if not is_gap(cell)]
    cells = [
        f"{float(cell):.0f}" if re.fullmatch(FULL_EXPONENT, cell) else cell
        for cell in cells
    ]
    return 2 * sum(_TIME.match(cell) is not None for cell in cells) > len(cells)


def label_column(sheet: Sheet) -> int | None:
    """The column that labels a wide table's rows, if there is one."""
    cells = [cell for cell in sheet.sampled(0) if not is_gap(cell)]
    if sheet.header_rows and is_label_name(sheet.names[0]):
        return 0
    if not _holds_numbers(cells) or any(
        re.fullmatch(SPOILED_AS_FLOAT, cell) for cell in cells
    ):
        return 0 if cells else None
    if sheet.header_rows:
        return next(
            (
                k
                for k, name in enumerate(sheet.names)
                if plain_name(name) in ("user", "userid")
            ),
            None,
        )
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    numbered = (
        len(numbers) == len(cells) >= 20
        and numbers == sorted(set(numbers))
        and numbers[-1] <= 2 * len(numbers)
    )
    return 0 if numbered else None


def _holds_numbers(cells: list[str]) -> bool:
    return 2 * sum(map(is_number, cells)) >= len(cells) > 0


def looks_wide(sheet: Sheet) -> bool:
    """Whether the sheet can hardly be anything but one user a row and one item a
    column.
    """
    if len(sheet.names) < 3 or {"user", "item"} <= set(map(role_of, sheet.names)):
        return False
    at = label_column(sheet)
    others = [k for k in range(len(sheet.names)) if k != at and _is_used(sheet, k)]
    names = [sheet.names[k] for k in others]
    # Among hundreds of columns, one may be named like a role by chance.
    if len(names) < 100 and any(
        role_of(name) in ("user", "item", "value") or is_label_name(name)
        for name in names
    ):
        return False
    filled = [
        cells
        for k in others
        if (cells := [cell for cell in sheet.sampled(k) if not is_gap(cell)])
    ]
    numeric = [cells for cells in filled if _holds_numbers(cells)]
    if len(numeric) < max(2, 0.75 * len(filled)):
        return False
    if (
        at is not None
        and len(set(sheet.sampled(at))) < len(sheet.sample)
        and len(names) < 9
    ):
        return False
    has_gaps = any(len(cells) < len(sheet.sample) for cells in numeric)
    numbered = all(is_number(str(name)) for name in names)
    labelled = bool(sheet.header_rows) and at is not None and len(sheet.sample) > 1
    return len(names) >= 9 or (
        labelled and (has_gaps or numbered or sheet.names[0] == "")
    )
