"""Options that several commands share. Those for reading a file reach a command as one
dict of the ones given.
"""

import functools
from collections.abc import Callable
from typing import Any

import click

Function = Callable[..., Any]

INPUT_FILE = click.Path(exists=True, dir_okay=False)
_SHARE = click.FloatRange(0, 1)

model_argument = click.argument("model_file", metavar="MODEL", type=INPUT_FILE)
unknown_option = click.option(
    "--unknown",
    type=click.Choice(["baseline", "nan", "raise"]),
    help=(
        "For an id that the model has not met: fall back on what is known, give no "
        "result, or stop."
    ),
)
diversity_option = click.option(
    "--diversity", type=_SHARE, default=0.0, help="Favour items unlike each other."
)
novelty_option = click.option(
    "--novelty", type=_SHARE, default=0.0, help="Favour items that few users have."
)
length_option = click.option(
    "-n",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="The length of each list.",
)
scored_length_option = click.option(
    "-n", type=click.IntRange(1), help="Also score each user's list of this length."
)
threshold_option = click.option(
    "--threshold",
    type=float,
    help="The least value that makes a test item a hit.  [default: any]",
)
target_option = click.option(
    "--target",
    multiple=True,
    metavar="TYPE",
    help="The type of event to predict, such as buy. Repeatable.  [default: any]",
)
include_seen_option = click.option(
    "--include-seen",
    is_flag=True,
    help="Let the lists hold items that a user has rated.",
)


class Column(click.ParamType):
    name = "column"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> str | int | bool:
        return (
            False
            if value.lower() == "none"
            else int(value)
            if value.isdecimal()
            else value
        )


class Moment(click.ParamType):
    """A number, or else a date that the library reads."""

    name = "time"

    def convert(
        self, value: str, param: click.Parameter | None, ctx: click.Context | None
    ) -> float | str:
        try:
            return float(value)
        except ValueError:
            return value


def _separator(
    ctx: click.Context, param: click.Parameter, value: str | None
) -> str | None:
    return value and {"tab": "\t", "\\t": "\t", "space": " "}.get(value.lower(), value)


def _column(role: str, meaning: str) -> click.Option:
    return click.Option(
        [f"--{role}-column", f"{role}_column"], type=Column(), help=meaning
    )


_FILE = [
    click.Option(
        ["--encoding"],
        metavar="NAME",
        help="Such as cp1252 or latin-1.  [default: UTF-8]",
    ),
    click.Option(
        ["--sep"],
        callback=_separator,
        help="The separator, or 'tab' or 'space'.  [default: found]",
    ),
    click.Option(
        ["--header/--no-header"],
        default=None,
        help="Whether there is a header.  [default: found]",
    ),
    click.Option(
        ["--skip-rows"],
        type=click.IntRange(0),
        metavar="N",
        help="Leave out the first N lines.",
    ),
    click.Option(
        ["--skip-footer"],
        type=click.IntRange(0),
        metavar="N",
        help="Leave out the last N rows with text.",
    ),
    click.Option(
        ["--decimal"],
        type=click.Choice([".", ","]),
        help="The decimal mark.  [default: found]",
    ),
    click.Option(
        ["--missing"],
        multiple=True,
        metavar="CODE",
        help="A code for 'no value', such as 99. Repeatable.",
    ),
    click.Option(
        ["--date-format"], metavar="FORM", help="Such as %d/%m/%Y.  [default: found]"
    ),
    click.Option(["--sheet"], metavar="NAME", help="Which sheet of a workbook."),
    click.Option(["--member"], metavar="NAME", help="Which file of a zip archive."),
]
_PAIRS = [
    _column(
        "user", "The users' column: its name, or its position from 0.  [default: found]"
    ),
    _column("item", "The items' column."),
    _column("time", "The times' column, or 'none'."),
]
_RATINGS = [
    _column("value", "The values' column, or 'none' to count each row once."),
    _column("weight", "A column that says how much each row counts."),
    _column("event", "The column of event types, such as view and buy, or 'none'."),
    click.Option(
        ["--wide/--long"],
        default=None,
        help="One user a row, or one rating a row.  [default: found]",
    ),
    click.Option(
        ["--kind"],
        type=click.Choice(["ratings", "counts"]),
        help="Counts are clicks or plays.  [default: found]",
    ),
    click.Option(
        ["--duplicates"],
        type=click.Choice(["last", "mean", "sum", "skip"]),
        help="How to merge a repeated pair. An update can skip what the model has.",
    ),
    click.Option(
        ["--missing-ids"],
        type=click.Choice(["raise", "drop"]),
        help="What to do with rows that lack an id.",
    ),
    click.Option(
        ["--scale"],
        type=float,
        nargs=2,
        metavar="LOW HIGH",
        help="The range of the values.",
    ),
]
_TABLE = [
    click.Option(
        ["--index"],
        type=Column(),
        help="The column of row labels, or 'none'.  [default: found]",
    ),
    click.Option(
        ["--text"],
        type=Column(),
        multiple=True,
        help="A column to keep as text. Repeatable.",
    ),
]


def _as_reading(options: list[click.Option]) -> Callable[[Function], Function]:
    """Give a command these options, gathered as `reading`: the keywords for a reader of
    files.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def command(**arguments: Any) -> Any:
            values = {
                str(option.name).removesuffix("_column"): arguments.pop(
                    str(option.name)
                )
                for option in options
            }
            return function(
                **arguments,
                reading={
                    name: it for name, it in values.items() if it not in (None, ())
                },
            )

        command.__click_params__ = [  # type: ignore[attr-defined]
            *reversed(options),
            *getattr(function, "__click_params__", []),
        ]
        return command

    return decorate


def features_options(function: Function) -> Function:
    """Give a command `feature_files`: the path for each side that has one."""

    @click.option(
        "--item-features",
        type=INPUT_FILE,
        metavar="FILE",
        help="A table that describes each item.",
    )
    @click.option(
        "--user-features",
        type=INPUT_FILE,
        metavar="FILE",
        help="A table that describes each user.",
    )
    @functools.wraps(function)
    def command(
        item_features: str | None, user_features: str | None, **arguments: Any
    ) -> Any:
        paths = {"item": item_features, "user": user_features}
        return function(
            **arguments,
            feature_files={side: path for side, path in paths.items() if path},
        )

    return command


ratings_options = _as_reading(_PAIRS + _RATINGS + _FILE)  # for read_ratings
pairs_options = _as_reading(_PAIRS + _FILE)  # for read_pairs
table_options = _as_reading(_TABLE + _FILE)  # for read_table
file_options = _as_reading(_FILE)  # for any other reader
