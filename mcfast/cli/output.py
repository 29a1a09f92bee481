"""Where results go: a table on a terminal, CSV in a pipe or a file, and never over one
of the inputs.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcfast._atomic import check_writable
from mcfast.cli.messages import printable, say

if TYPE_CHECKING:
    import pandas as pd

_TERMINAL_ROWS = 1000

table_output = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Write to this file: .csv, .tsv, .csv.gz or .parquet.",
)


def check_output(output: str | None, *inputs: str | None) -> None:
    """Call this before the work, so that a slip in the name of a table's file costs no
    time and no data.
    """
    if output is not None and output != "-":
        from mcfast.io.writing import check_ending

        check_file_output(output, *inputs)
        check_ending(output)


def check_file_output(output: str, *inputs: str | None) -> None:
    """The same for a model or a plot."""
    if output == "-":
        raise click.UsageError("this result is saved to a file: give its name with -o")
    target = Path(output).expanduser()
    if target.is_file() and any(path and target.samefile(path) for path in inputs):
        raise click.UsageError(
            f"the output {output} is also an input, and would be overwritten: choose "
            "another name"
        )
    if not target.exists() and not os.access(target.resolve().parent, os.W_OK):
        raise click.UsageError(
            f"cannot write {output}: its folder does not exist or is read-only"
        )
    check_writable(output)


def show(frame: pd.DataFrame, output: str | None = None, sep: str = ",") -> None:
    from mcfast.io.writing import write_csv, write_table

    if output is not None and output != "-":
        write_table(frame, output, sep=sep)
    elif sys.stdout.isatty():
        click.echo(as_text(frame.head(_TERMINAL_ROWS)))
        if len(frame) > _TERMINAL_ROWS:
            say(
                f"... and {len(frame) - _TERMINAL_ROWS:,} more rows: write them all "
                "with -o or a pipe"
            )
    else:
        write_csv(frame, sys.stdout.buffer, sep)
        sys.stdout.buffer.flush()  # here, where a closed pipe is still handled


def as_text(frame: pd.DataFrame) -> str:
    """The frame in aligned columns, for people to read."""
    import pandas as pd

    def cell(value: Any) -> str:
        if isinstance(value, float):
            return (
                ""
                if value != value
                else f"{value:.3f}"
                if 0.1 <= abs(value) < 1e9
                else f"{value:.3g}"
            )
        return printable(str(value))

    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    columns = []
    for name, values in frame.items():
        cells = [printable(str(name)), *map(cell, values.tolist())]
        align, width = (
            str.rjust if values.dtype.kind in "iuf" else str.ljust,
            max(map(len, cells)),
        )
        columns.append([align(text, width) for text in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
