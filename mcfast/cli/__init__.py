"""The `mcfast` command.

To add a command, write it in a module here from the parts in `options` and `output`,
and list it in `COMMANDS`. These modules import NumPy, pandas and the models only inside
functions, so that `mcfast --help` answers at once.
"""

import sys
import warnings
from collections.abc import Sequence

import click

from mcfast.cli import (
    about,
    change,
    compare,
    complete,
    components,
    demo,
    fit,
    links,
    lists,
    pool,
    use,
)
from mcfast.cli.messages import describe_error, say
from mcfast.cli.startup import trim_overheads

COMMANDS = [
    fit.fit,
    lists.recommend,
    lists.audience,
    lists.similar,
    use.predict,
    use.evaluate,
    change.update,
    change.remove,
    compare.compare,
    complete.describe,
    complete.complete,
    pool.pool,
    components.components,
    links.links,
    demo.demo,
    about.info,
]

_EXAMPLES = """\b
Examples:
  mcfast fit ratings.csv -o films.mcfast
  mcfast recommend films.mcfast --user 1 -n 10
  mcfast recommend films.mcfast --history mine.csv
  mcfast similar films.mcfast --item 260
  mcfast compare ratings.csv
  mcfast predict films.mcfast pairs.csv -o predictions.csv
  mcfast evaluate films.mcfast test.csv
  mcfast complete table.csv -o filled.csv
"""


@click.group(
    commands=COMMANDS,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="mcfast-lowrank", message="mcfast %(version)s")
def cli() -> None:
    """Fill in the missing entries of a matrix: predict ratings and recommend items.

    Results are tables on a terminal, and CSV in a pipe or a file.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: with 0, with 1 and one line for bad input, or with 2 and
    one line for bad usage.
    """
    if arguments is None:
        trim_overheads()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(
                f"Warning: {describe_error(message)}"
            )
            sys.exit(cli.main(arguments, "mcfast", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        say(f"Error: {error.format_message()}")
        sys.exit(error.exit_code)
    except (ValueError, OSError, ArithmeticError, MemoryError, ImportError) as error:
        say(f"Error: {describe_error(error)}")
        sys.exit(1)
