"""`mcfast complete`."""

from typing import Any

import click

from mcfast.cli.messages import say
from mcfast.cli.models import ModelCommand
from mcfast.cli.options import INPUT_FILE, table_options
from mcfast.cli.output import check_output, show, table_output

_EXAMPLES = """\b
Examples:
  mcfast complete table.csv -o filled.csv
  mcfast complete sensors.xlsx --missing -200 -o filled.csv
  mcfast complete matrix.csv --model softimpute --reg 5
"""


@click.command(cls=ModelCommand, epilog=_EXAMPLES)
@click.argument("table_file", metavar="TABLE", type=INPUT_FILE)
@table_output
@table_options
def complete(
    table_file: str, output: str | None, reading: dict[str, Any], model: str | None, parameters: dict[str, Any]
) -> None:
    """Fill the gaps in a table's columns of numbers.

    Observed cells, labels and columns of text come back as they were. With no --model, the columns may be in any units.
    """
    import mcfast

    check_output(output, table_file)
    table = mcfast.read_table(table_file, **reading)
    filled = mcfast.complete(table, model, **parameters)
    show(filled, output)
    before, after = (int(frame.isna().to_numpy().sum()) for frame in (table, filled))
    left = f" {after:,} gaps in columns of text stay empty." if after else ""
    say(f"Filled {before - after:,} gaps in {len(table):,} rows.{left}")
