"""`mcfast describe` and `mcfast complete`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcfast.cli.messages import say
from mcfast.cli.models import ModelCommand
from mcfast.cli.options import INPUT_FILE, Function, table_options
from mcfast.cli.output import as_text, check_output, show, table_output

if TYPE_CHECKING:
    import pandas as pd

    from mcfast.data.inference.structure import Structure
    from mcfast.io.tables import TypedTable

_DESCRIBE_EXAMPLES = """\b
Examples:
  mcfast describe table.csv
"""
_EXAMPLES = """\b
Examples:
  mcfast complete table.csv -o filled.csv
  mcfast complete sensors.xlsx --missing -200 -o filled.csv
  mcfast complete table.csv --draws 20 -o draws.csv
  mcfast complete matrix.csv --model softimpute --reg 5
"""
_REPORTED_COLUMNS = 20
_MOST_DECIMALS = 10


def _pairs(
    _: click.Context, option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    """The NAME=VALUE pairs of a repeatable option."""
    if wrong := [text for text in given if "=" not in text]:
        raise click.BadParameter(f"write {option.metavar}; got {wrong[0]!r}")
    pairs = (text.split("=", 1) for text in given)
    return {name.strip(): value.strip() for name, value in pairs}


def _structure_options(command: Function) -> Function:
    options = [
        click.option(
            "--kinds",
            multiple=True,
            callback=_pairs,
            metavar="NAME=KIND",
            help=(
                "A column's kind: number, angle, ordinal, category, date, id or "
                "text. Repeatable."
            ),
        ),
        click.option(
            "--order",
            multiple=True,
            metavar="rows|columns|none|NAME",
            help=(
                "What runs in time. Repeat it for the parts of a date.  [default: "
                "found]"
            ),
        ),
        click.option(
            "--group",
            multiple=True,
            metavar="none|NAME",
            help="A column that tells the groups apart. Repeatable.  [default: found]",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _structure_keywords(
    typed: TypedTable,
    kinds: dict[str, str],
    order: tuple[str, ...],
    group: tuple[str, ...],
    reading: dict[str, Any],
) -> dict[str, Any]:
    """The arguments of `infer_structure`."""

    def named(names: tuple[str, ...]) -> Any:
        if names == ("none",):
            return False
        return names[0] if len(names) == 1 else list(names) or None

    return {
        "kinds": kinds,
        "order": named(order),
        "group": named(group),
        "date_format": reading.get("date_format"),
        "ids": typed.codes,
    }


@click.command(epilog=_DESCRIBE_EXAMPLES)
@click.argument("table_file", metavar="TABLE", type=INPUT_FILE)
@_structure_options
@table_options
def describe(
    table_file: str,
    kinds: dict[str, str],
    order: tuple[str, ...],
    group: tuple[str, ...],
    reading: dict[str, Any],
) -> None:
    """Show what a table is taken for: its columns' kinds, its time and its groups."""
    from mcfast.data.inference.structure import infer_structure
    from mcfast.data.table import Table
    from mcfast.io.tables import read_typed_table

    typed = read_typed_table(table_file, **reading)
    structure, _ = infer_structure(
        Table(typed.frame), **_structure_keywords(typed, kinds, order, group, reading)
    )
    for line in structure.summary():
        say(line)
    columns = structure.columns
    show(columns.set_axis(columns.index.map(str).rename("column")))


@click.command(cls=ModelCommand, epilog=_EXAMPLES)
@click.argument("table_file", metavar="TABLE", type=INPUT_FILE)
@table_output
@click.option(
    "--draws",
    type=click.IntRange(1),
    metavar="M",
    help=(
        "Multiple imputation: write M copies with their gaps drawn at random, "
        "numbered in a first column, 'draw'."
    ),
)
@click.option(
    "--derived",
    multiple=True,
    callback=_pairs,
    metavar="NAME=FORMULA",
    help=(
        "With --draws, a formula that holds, such as 'bmi=weight / height**2'. "
        "Repeatable."
    ),
)
@click.option(
    "--shift",
    multiple=True,
    callback=_pairs,
    metavar="NAME=DELTA",
    help="With --draws, what to add to a column's draws. Repeatable.",
)
@_structure_options
@table_options
def complete(
    table_file: str,
    output: str | None,
    draws: int | None,
    derived: dict[Any, str],
    shift: dict[Any, Any],
    kinds: dict[str, str],
    order: tuple[str, ...],
    group: tuple[str, ...],
    reading: dict[str, Any],
    model: str | None,
    parameters: dict[str, Any],
) -> None:
    """Fill the gaps in a table's numbers and categories, and report how well each
    column is filled.

    Observed cells come back as they were typed, and fills have as many decimals as
    their column. Ids, codes, dates and free text are never filled.
    """
    from mcfast.data.table import Table
    from mcfast.io.tables import read_typed_table
    from mcfast.tables.containers import with_fills
    from mcfast.tables.draws.multiple import draw_tables
    from mcfast.tables.filling import fill
    from mcfast.tables.job import Job
    from mcfast.tables.named import refuse_options
    from mcfast.tables.report import make_report
    from mcfast.tables.settings import Settings

    check_output(output, table_file)
    if (derived or shift) and not draws:
        raise click.UsageError("--derived and --shift need --draws")
    typed = read_typed_table(table_file, **reading)
    if draws and "draw" in (*typed.frame.columns, typed.frame.index.name):
        raise click.UsageError(
            "--draws adds a column named 'draw', and the table already has one: "
            "rename that"
        )
    keywords = _structure_keywords(typed, kinds, order, group, reading)
    if model is not None:
        refuse_options(
            model, draws=draws, order=keywords["order"], group=keywords["group"]
        )
        keywords |= {"order": False, "group": False}
    job = Job(Table(typed.frame), **keywords)
    if draws:
        deltas = {name: click.FLOAT(text) for name, text in shift.items()}
        frames = draw_tables(
            job, draws, Settings.from_parameters(parameters), derived, deltas
        )
        _write(frames, typed, table_file, output, numbered=True)
        _print_gaps(job.structure, len(typed.frame))
        for line in frames.summary().splitlines():
            say(line)
        return
    estimate, held_out = fill(job, model, parameters, judged=True)
    _write(
        [with_fills(job.table, job.encoding, estimate.means)],
        typed,
        table_file,
        output,
        numbered=False,
    )
    for line in job.structure.summary() if model is None else ():
        say(line)
    _print_gaps(job.structure, len(typed.frame))
    _print_report(make_report(job.structure, job.encoding, job.values, held_out))


def _write(
    frames: list[pd.DataFrame],
    typed: TypedTable,
    table_file: str,
    output: str | None,
    numbered: bool,
) -> None:
    """Write the filled frames one below another, in the style of the file they came
    from.
    """
    import pandas as pd

    from mcfast.io.writing import PARQUET_ENDINGS

    frames = [_rounded(frame, typed) for frame in frames]
    if not (output or "").lower().endswith(PARQUET_ENDINGS):
        frames = [typed.as_typed(frame) for frame in frames]
    if numbered:
        for number, frame in enumerate(frames, 1):
            frame.insert(
                0, "draw", number if typed.cells is typed.frame else str(number)
            )
        index = frames[0].index
        frames = [
            pd.concat(
                frames,
                ignore_index=isinstance(index, pd.RangeIndex) and index.name is None,
            )
        ]
    # A .csv file that is written from another format gets commas.
    same_kind = (
        output in (None, "-")
        or typed.sep != "\t"
        or Path(str(output)).suffix == Path(table_file).suffix
    )
    show(frames[0], output, typed.sep if same_kind else ",")


def _print_gaps(structure: Structure, n_rows: int) -> None:
    """Say how many gaps were filled, which stay and why, and what was ignored."""
    columns = structure.columns
    say(f"Filled {columns.gaps[columns.filled].sum():,} gaps in {n_rows:,} rows.")
    noted = columns[(columns.note != "") & (columns.kind != "empty")]
    for (filled, note), own in noted.groupby(["filled", "note"], sort=False):
        names = ", ".join(map(repr, own.index[:10])) + ", ..." * (len(own) > 10)
        if filled:
            say(f"In {names}, {note}; --missing has such cells filled.")
        else:
            say(f"The gaps in {names} stay empty: {note}.")


def _rounded(filled: pd.DataFrame, typed: TypedTable) -> pd.DataFrame:
    """Numbers rounded to the most decimals that their column was typed with."""
    import numpy as np
    import pandas as pd

    columns = np.flatnonzero([dtype == np.float64 for dtype in filled.dtypes])
    if typed.cells is typed.frame or not len(columns):
        return filled
    seen, values = (
        typed.frame.iloc[:, columns].to_numpy(),
        filled.iloc[:, columns].to_numpy(copy=True),
    )
    waiting = np.flatnonzero(~np.isnan(seen).all(axis=0))
    for decimals in range(_MOST_DECIMALS + 1):
        fits = ~(np.abs(seen[:, waiting].round(decimals) - seen[:, waiting]) > 0).any(
            axis=0
        )
        if decimals == 0:  # 4.0 is not typed as a whole number
            cells = pd.Series(
                typed.cells.iloc[:, columns[waiting[fits]]].to_numpy().ravel(),
                dtype="string",
            )
            marked = (
                cells.str.contains(typed.decimal + "0", regex=False)
                .fillna(False)
                .to_numpy(bool)
            )
            fits[fits] = ~marked.reshape(len(seen), fits.sum()).any(axis=0)
        # Which turns -0 into 0.
        values[:, waiting[fits]] = values[:, waiting[fits]].round(decimals) + 0.0
        waiting = waiting[~fits]
    others = np.delete(np.arange(filled.shape[1]), columns)
    parts = [
        pd.DataFrame(values, filled.index),
        filled.iloc[:, others].set_axis(others, axis=1),
    ]
    joined = pd.concat([parts[0].set_axis(columns, axis=1), parts[1]], axis=1)
    return joined.sort_index(axis=1).set_axis(filled.columns, axis=1)


def _print_report(report: pd.DataFrame) -> None:
    scored = report[(report.gaps > 0) & report.error.notna()]
    if not len(scored):
        return
    shown = scored.iloc[
        scored.gaps.to_numpy().argsort(kind="stable")[::-1][:_REPORTED_COLUMNS]
    ]
    shown = (shown if len(shown) < len(scored) else scored).rename(
        columns={"mean_error": "the mean's"}
    )
    say("Errors on held-out cells, as RMSE or the share of wrong labels:")
    click.echo(
        as_text(shown.set_axis(shown.index.to_flat_index().rename("column"))), err=True
    )
    if len(shown) < len(scored):
        say(f"... and {len(scored) - len(shown):,} columns with fewer gaps")
