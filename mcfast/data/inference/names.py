"""What a column's name suggests. Its cells must bear the suggestion out."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import lru_cache

from mcfast.data.columns import name_words
from mcfast.data.inference.codes import is_code_name

_ROLES = {
    "id": r"(.* )?(id|uuid|guid)|id .*|.* key",
    "person": (
        r"(.* )?(name|surname|(first|last|user|full)name|address|e?mail|url)"
        r"|patient|subject|participant|respondent|person|customer|client|user|employee"
    ),
    "text": r"(.* )?(notes?|remarks?|comments?|description)",
    "angle": r"(.* )?(direction|w?dir|wd|bearing|heading|azimuth|aspect|angle)( .*)?",
    "year": r"(.* )?(year|yr|jahr|ann[eé]e|a[nñ]o)",
    "quarter": r"(.* )?(quarter|qtr)",
    "month": r"month|mon|mo|mnth",
    "week": r"week|wk",
    "day": r"day|dy|doy|day of (month|year)",
    "hour": r"hour|hr",
    "minute": r"minute|min",
    "stamp": r"(.* )?(date|time|timestamp|datetime|epoch|ts)( .*)?",
    "occasion": (
        r"(.* )?(visit|wave|period|step|session|round|occasion|trial|age|t"
        r"|(year|month|week|day|hour|minute|second)s?)( ?(no|nr|num|number))?"
    ),
}
_PATTERN = re.compile(
    "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items())
)
TIME_ROLES = (
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
    "minute",
    "stamp",
    "occasion",
)


@lru_cache(maxsize=4096)
def suggested_role(name: Hashable) -> str | None:
    """The first key of `_ROLES` that the words of this name match."""
    if not isinstance(name, str):
        return None
    if is_code_name(name):
        return "id"
    match = _PATTERN.fullmatch(" ".join(name_words(name)))
    return match.lastgroup if match else None
