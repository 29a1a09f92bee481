"""`mcfast complete`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcfast.cli.messages import say
from mcfast.cli.models import ModelCommand
from mcfast.cli.options import INPUT_FILE, table_options
from mcfast.cli.output import as_text, check_output, show, table_output

if TYPE_CHECKING:
    import pandas as pd

    from mcfast.io.tables import TypedTable

_EXAMPLES = """\b
Examples:
  mcfast complete table.csv -o filled.csv
  mcfast complete sensors.xlsx --missing -200 -o filled.csv
  mcfast complete table.csv --draws 20 -o draws.csv
  mcfast complete matrix.csv --model softimpute --reg 5
"""
_REPORTED_COLUMNS, _MOST_DECIMALS = 20, 10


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
    "--order",
    metavar="rows|columns|none|NAME",
    help="What runs in time. By default it is found from dates, times or years.",
)
@table_options
def complete(
    table_file: str,
    output: str | None,
    draws: int | None,
    order: str | None,
    reading: dict[str, Any],
    model: str | None,
    parameters: dict[str, Any],
) -> None:
    """Fill the gaps in a table's numbers and categories, and report how well each
    column is filled.

    Observed cells come back as they were typed, and fills have as many decimals as
    their column. Ids, codes, dates and free text are never filled.
    """
    import pandas as pd

    from mcfast.io.tables import read_typed_table
    from mcfast.io.writing import PARQUET_ENDINGS
    from mcfast.tables.containers import Table
    from mcfast.tables.filling import Filling, start_filling

    check_output(output, table_file)
    typed = read_typed_table(table_file, **reading)
    if draws and "draw" in (*typed.frame.columns, typed.frame.index.name):
        raise click.UsageError(
            "--draws adds a column named 'draw', and the table already has one: "
            "rename that"
        )
    table = Table(typed.frame, codes=typed.codes)
    filling = start_filling(
        table, model, parameters, order=False if order == "none" else order, draws=draws
    )
    matrices = (
        filling.draws(draws)
        if draws and isinstance(filling, Filling)
        else [filling.fill()[0]]
    )
    frames = [_rounded(table.filled(matrix), typed) for matrix in matrices]
    left = frames[0].isna().to_numpy(bool).sum(axis=0)
    if not (output or "").lower().endswith(PARQUET_ENDINGS):
        frames = [typed.as_typed(frame) for frame in frames]
    if draws:
        for number, frame in enumerate(frames, 1):
            frame.insert(
                0, "draw", number if typed.cells is typed.frame else str(number)
            )
        numbered = (
            isinstance(frames[0].index, pd.RangeIndex) and frames[0].index.name is None
        )
        frames = [pd.concat(frames, ignore_index=numbered)]
    # A .csv file that is written from another format gets commas.
    same_kind = (
        output in (None, "-")
        or typed.sep != "\t"
        or Path(str(output)).suffix == Path(table_file).suffix
    )
    show(frames[0], output, typed.sep if same_kind else ",")

    say(f"Filled {table.missing.sum() - left.sum():,} gaps in {table.shape[0]:,} rows.")
    if unfilled := sorted(set(left.nonzero()[0].tolist()) - set(table.empty_columns())):
        say(
            f"The gaps in {table.listed(unfilled)} stay empty: ids, codes, dates and "
            "free text are never invented."
        )
    if not draws:
        _print_report(filling.report())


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
