"""Finding the user, item, value and time columns of a table by their usual names."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

# For each role, groups of names. A match in an earlier group wins; two matches in one group are ambiguous.
_USER = "user customer reviewer member visitor reader listener client account person rater student"
_ITEM = "item movie product book artist song track film article game anime business joke recipe video"


def _with_suffixes(stems: str, suffixes: str) -> set[str]:
    return {stem + suffix for stem in stems.split() for suffix in suffixes.split(",")}


_NAMES = {
    "user": [
        _with_suffixes("user", "id,ids,idx") | {"uid"},
        _with_suffixes(_USER, "id,no,number,key"),
        _with_suffixes(_USER, ",s,name") | {"row"},
    ],
    "item": [
        _with_suffixes("item", "id,ids,idx") | {"iid"},
        _with_suffixes(_ITEM, "id,no,number,key,code") | {"isbn", "asin", "sku", "stockcode"},
        _with_suffixes(_ITEM, ",s,name,title") | {"col", "column"},
        {"title"},
    ],
    "value": [
        _with_suffixes("rating value", ",s") | {"bookrating", "movierating", "userrating"},
        {"score", "stars", "overall", "grade", "vote"},
        _with_suffixes("count play playcount click view purchase", ",s") | {"quantity", "qty"},
        {"weight"},
    ],
    "time": [
        {"timestamp", "time", "datetime", "unixreviewtime"},
        {"date", "ts", "invoicedate", "createdat", "ratedat"},
    ],
}


def _plain(name: Hashable) -> str:
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def role_of(name: Hashable) -> str | None:
    """The role that a column of this name usually has."""
    return next((role for role, groups in _NAMES.items() if any(_plain(name) in group for group in groups)), None)


def _named(names: Sequence[Hashable], role: str, wanted: Any) -> Hashable:
    matches = [name for name in names if name == wanted] or [name for name in names if _plain(name) == _plain(wanted)]
    if len(matches) == 1:
        return matches[0]
    if not matches and isinstance(wanted, int) and 0 <= wanted < len(names):
        return names[wanted]
    raise ValueError(f"{role}={wanted!r} names {len(matches) or 'none'} of the columns {list(names)}")


def find_columns(
    names: Sequence[Hashable],
    user: Any = None,
    item: Any = None,
    value: Any = None,
    time: Any = None,
    weight: Any = None,
) -> dict[str, Hashable]:
    """Map each role that can be filled to a column. A role is a name, a position, None (find it) or False (none)."""
    given = {"user": user, "item": item, "value": value, "time": time, "weight": weight}
    found = {role: _named(names, role, it) for role, it in given.items() if it is not None and it is not False}
    if len(set(found.values())) < len(found):
        raise ValueError(f"one column cannot have two roles: {found}")
    for role, groups in _NAMES.items():
        free = [name for name in names if name not in found.values()] if given[role] is None else []
        matches = next(filter(None, ([name for name in free if _plain(name) in group] for group in groups)), [])
        if len(matches) > 1:
            raise ValueError(f"each of the columns {matches} could be the {role}: choose one with {role}=")
        if matches:
            found[role] = matches[0]
    return found
