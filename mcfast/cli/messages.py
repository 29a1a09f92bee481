"""Notes and errors. They go to standard error, one line each, so that standard output
holds only the result.
"""

import re
from typing import Any

import click

from mcfast.data.columns import ROLES

_FLAGS = {
    "wide=True": "--wide",
    "order=False": "--order none",
    "header=True": "--header",
    "header=False": "--no-header",
    "value=False": "--value-column none",
    "time=False": "--time-column none",
    "event=False": "--event-column none",
    "exclude_seen=False": "--include-seen",
    "keep_ratings=False": "--no-ratings",
    "keep_users=False": "--no-users",
    "allow_training_pairs=True": "--allow-training-pairs",
}
_WITH_VALUE = (
    *(
        "kinds",
        "order",
        "group",
        "kind",
        "duplicates",
        "missing_ids",
        "scale",
        "text",
        "index",
    ),
    *(
        "encoding",
        "sep",
        "skip_rows",
        "skip_footer",
        "decimal",
        "missing",
        "date_format",
        "sheet",
        "member",
    ),
    *("unknown", "test", "folds", "test_size", "by", "at", "threshold"),
    *("target", "history"),
)
# Quoted text comes first and is left alone: it may be the user's own.
_KEYWORD = re.compile(
    r"""(?<!\w)'[^']*'|(?<![\w/])(?P<side>user|item)_features\b(?!\.\w)=?"""
    r"""|\b(?P<name>[a-z_]+)=(?P<value>"[^"]*"|True|False|-?\d+(\.\d+)?|'[^']*')?"""
)


def printable(text: str) -> str:
    """Text from a file, with the control characters that a terminal would obey spelled
    out.
    """
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    click.echo(printable(re.sub(r"\s*\n\s*", " ", message.strip())), err=True)


def describe_error(error: Exception | str) -> str:
    """The library's message, with its Python keywords respelled as this program's
    options.
    """
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    return _KEYWORD.sub(_as_option, str(error) or type(error).__name__)


def _as_option(match: re.Match[str]) -> str:
    name, value = match["name"], (match["value"] or "").strip('"')
    if match["side"]:
        return f"--{match['side']}-features"
    if match[0] in _FLAGS:
        return _FLAGS[match[0]]
    if name == "n":
        return f"-n {value}".strip()
    if name in ROLES:
        return f"--{name}-column {value}".strip()
    if name in _WITH_VALUE:
        return (
            f"--{name.replace('_', '-')} "
            f"{match['value'] if value in ('.', ',') else value}"
        ).strip()
    return match[0]


def say_kind(ratings: Any) -> None:
    if (types := ratings.event_types) is not None:
        wanted = " and ".join(types.targets) or "any of them; --target names one"
        say(f"The event types are {', '.join(types.names)}. Lists predict {wanted}.")
    if ratings.kind_reason is not None:
        other = "ratings" if ratings.kind == "counts" else "counts"
        say(
            f"Read as {ratings.kind}, since {ratings.kind_reason}; --kind {other} "
            "overrides this."
        )


def summary(ratings: Any) -> str:
    dropped = (
        f" ({ratings.n_dropped:,} incomplete rows left out)"
        if ratings.n_dropped
        else ""
    )
    return (
        f"{len(ratings):,} {ratings.kind} of {ratings.n_items:,} items by "
        f"{ratings.n_users:,} users{dropped}"
    )
