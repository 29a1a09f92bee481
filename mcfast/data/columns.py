"""Finding a table's ids, values, times and event types by their usual names."""

import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any

ROLES = ("user", "item", "value", "time", "weight", "event")
_USER = (
    "user customer reviewer member visitor reader listener client account person "
    "rater student"
)
_ITEM = (
    "item movie product book artist song track film article game anime business joke "
    "recipe video"
)
_EVENT = "event action behavior behaviour interaction activity"


def _with_suffixes(stems: str, suffixes: str) -> set[str]:
    return {stem + suffix for stem in stems.split() for suffix in suffixes.split(",")}


# For each role, groups of names. A match in an earlier group wins; two matches in one
# group are ambiguous.
_NAMES = {
    "user": [
        _with_suffixes("user", "id,ids,idx") | {"uid"},
        _with_suffixes(_USER, "id,no,number,key"),
        _with_suffixes(_USER, ",s,name") | {"row"},
        {"sessionid"},
    ],
    "item": [
        _with_suffixes("item", "id,ids,idx") | {"iid"},
        _with_suffixes(_ITEM, "id,no,number,key,code")
        | {"isbn", "asin", "sku", "stockcode", "contentid"},
        _with_suffixes(_ITEM, ",s,name,title") | {"col", "column"},
        {"title"},
    ],
    "value": [
        _with_suffixes("rating value", ",s")
        | {"bookrating", "movierating", "userrating"},
        {"score", "stars", "overall", "grade", "vote"},
        _with_suffixes("count play playcount click view purchase", ",s")
        | {"quantity", "qty"},
        {"weight"},
        {
            "listens",
            "listencount",
            "scrobbles",
            "streams",
            "visits",
            "nplays",
            "numplays",
            "nclicks",
            "numclicks",
        },
    ],
    "time": [
        {"timestamp", "time", "datetime", "unixreviewtime"},
        {"date", "ts", "invoicedate", "createdat", "ratedat"},
    ],
    "event": [
        _with_suffixes(_EVENT, "type,kind"),
        _with_suffixes(_EVENT, ",name"),
    ],
}
_ROLE_BY_NAME = {
    name: role for role, groups in _NAMES.items() for group in groups for name in group
}
_LABEL_NAMES = {
    "",
    "id",
    "index",
    "rownames",
    "rowid",
    "unnamed0",
    "user",
    "item",
}.union(*_NAMES["user"][:2], *_NAMES["item"][:2])


def plain_name(name: Hashable) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def name_words(name: Hashable) -> list[str]:
    """The words of a name such as play_count or PlayCount, in lower case."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", str(name)).lower().split()


def role_of(name: Hashable) -> str | None:
    """The role that a column of this name usually has."""
    return _ROLE_BY_NAME.get(plain_name(name))


def is_label_name(name: Hashable) -> bool:
    """Whether a column of this name usually identifies something, rather than measures
    it.
    """
    ends_in_id = re.search(r"[ _.-](?i:id)$|[a-z](Id|ID)$", str(name)) is not None
    return ends_in_id or plain_name(name) in _LABEL_NAMES


def find_position(names: Sequence[Hashable], role: str, wanted: Any) -> int:
    """The position of the column that is wanted by its name, in any spelling, or else
    by its position.
    """
    if isinstance(wanted, bool):
        raise ValueError(
            f"{role}={wanted!r} is neither the name nor the position of a column"
        )
    matches = [k for k, name in enumerate(names) if name == wanted]
    matches = matches or [
        k for k, name in enumerate(names) if plain_name(name) == plain_name(wanted)
    ]
    if len(matches) == 1:
        return matches[0]
    if not matches and isinstance(wanted, int) and 0 <= wanted < len(names):
        return wanted
    raise ValueError(
        f"{role}={wanted!r} names {len(matches) or 'none'} of the columns "
        f"{list(names)[:30]}"
    )


def find_positions(
    names: Sequence[Hashable],
    user: Any = None,
    item: Any = None,
    value: Any = None,
    time: Any = None,
    weight: Any = None,
    event: Any = None,
) -> dict[str, int]:
    """Map each role that can be filled to a position. A role is a name, a position,
    None (find it) or False (none).
    """
    given = dict(zip(ROLES, (user, item, value, time, weight, event), strict=True))
    found = {
        role: find_position(names, role, it)
        for role, it in given.items()
        if it is not None and it is not False
    }
    if len(set(found.values())) < len(found):
        roles = {role: names[k] for role, k in found.items()}
        raise ValueError(f"one column cannot have two roles: {roles}")
    free = {
        k: plain_name(name) for k, name in enumerate(names) if k not in found.values()
    }
    for role, groups in _NAMES.items():
        if given[role] is None:
            matches = next(
                filter(
                    None,
                    (
                        [k for k, name in free.items() if name in group]
                        for group in groups
                    ),
                ),
                [],
            )
            if len(matches) > 1:
                rivals = [names[k] for k in matches]
                raise ValueError(
                    f"each of the columns {rivals} could be the {role}: choose one "
                    f"with {role}="
                )
            if matches:
                found[role] = matches[0]
    return found


def find_columns(names: Sequence[Hashable], **given: Any) -> dict[str, Hashable]:
    """As `find_positions`, but to the columns' names."""
    return {role: names[k] for role, k in find_positions(names, **given).items()}


def refuse_possible_values(unused: Sequence[Hashable]) -> None:
    """A table with no value column is counts, unless one of these columns may hold
    values under an unusual name.
    """
    others = [
        name
        for name in unused
        # Such a column is unused only after time=False or event=False.
        if not (is_label_name(name) or role_of(name) in ("time", "event"))
    ]
    if others:
        raise ValueError(
            f"cannot tell whether one of the columns {others[:30]} holds the values: "
            "name it with value=, or pass value=False to count each row once. Name a "
            "column of event types with event="
        )


def rating_columns(
    names: list[Hashable], dated: Collection[Hashable] = (), **given: Any
) -> dict[str, Hashable]:
    """As `find_columns`, but raise if the ids are not found, or if an unused column may
    hold the values. Those in `dated` do not.
    """
    found = find_columns(names, **given)
    if "user" not in found or "item" not in found:
        raise ValueError(
            f"cannot tell the user and item columns among {names[:30]}. For one "
            "rating a row, name them: "
            "Ratings.from_frame(frame, user=..., item=..., value=...). For one user a "
            "row and one item a column: "
            "Ratings.from_matrix(frame)"
        )
    # In a log with event types, each row is one event whatever else it holds.
    if found.keys().isdisjoint({"value", "event"}) and given.get("value") is None:
        used = [*found.values(), *dated]
        refuse_possible_values([name for name in names if name not in used])
    return found
