"""`mcfast pool`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from mcfast.cli.options import INPUT_FILE, file_options
from mcfast.cli.output import check_output, show, table_output

if TYPE_CHECKING:
    import pandas as pd

_EXAMPLES = """\b
Examples:
  mcfast pool estimates.csv --df 150
"""
# How statsmodels, R's broom, Stata and SAS name these columns, without case or
# punctuation.
_NAMES = {
    "term": {"term", "parameter", "variable", "name"},
    "estimate": {"estimate", "coef", "coefficient", "b"},
    "error": {"error", "stderror", "stderr", "standarderror", "se", "bse"},
    "variance": {"variance", "var"},
}


@click.command(epilog=_EXAMPLES)
@click.argument("estimates_file", metavar="ESTIMATES", type=INPUT_FILE)
@table_output
@click.option(
    "--df",
    type=float,
    help="The analysis's degrees of freedom with no gaps.  [default: infinite]",
)
@click.option(
    "--level",
    type=float,
    default=0.95,
    show_default=True,
    help="The confidence level of the intervals.",
)
@file_options
def pool(
    estimates_file: str,
    output: str | None,
    df: float | None,
    level: float,
    reading: dict[str, Any],
) -> None:
    """Combine the analyses of several drawn tables by Rubin's rules.

    The file has a row for each term of each table's analysis, with the columns term,
    estimate, and error (the standard error) or variance. A single term needs no name.
    """
    import mcfast

    check_output(output, estimates_file)
    rows = _named_columns(mcfast.read_table(estimates_file, index=False, **reading))
    if "term" not in rows:
        rows["term"] = "estimate"
    if rows["term"].isna().any():
        raise ValueError("every row must name its term")
    if "variance" not in rows:
        # The sign is kept, so that a negative error is refused.
        rows["variance"] = rows["error"] * rows["error"].abs()
    by_term = rows.groupby("term", sort=False)
    if by_term.size().nunique() > 1:
        raise ValueError(
            "every term needs a row from each table; the numbers of rows are "
            f"{by_term.size().to_dict()}"
        )
    table = rows.assign(draw=by_term.cumcount()).pivot(index="draw", columns="term")
    terms = rows["term"].unique()
    show(
        mcfast.pool(
            table["estimate"][terms], table["variance"][terms], level=level, df=df
        ),
        output,
    )


def _named_columns(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that `pool` uses, under their names in `_NAMES`."""
    from mcfast.data.cells import as_floats
    from mcfast.data.columns import plain_name

    found = {}
    for role, names in _NAMES.items():
        matches = [name for name in table.columns if plain_name(name) in names]
        if len(matches) > 1:
            raise ValueError(
                f"each of the columns {matches} could be the {role}: keep one"
            )
        if matches:
            found[role] = (
                table[matches[0]]
                if role == "term"
                else as_floats(table[matches[0]], role)
            )
    if "estimate" not in found or not found.keys() & {"error", "variance"}:
        raise ValueError(
            "the file needs a column named estimate, and one named error or "
            f"variance; it has {list(table.columns)[:30]}"
        )
    # Without names, the estimates of several terms would be pooled as one.
    unknown_text = [
        name
        for name in table.select_dtypes(exclude="number")
        if "term" not in found and table[name].duplicated().any()
    ]
    if unknown_text:
        raise ValueError(
            f"if the column {unknown_text[0]!r} names the terms, call it term"
        )
    return table[[]].assign(**found)
