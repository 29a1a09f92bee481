"""`mcfast links`."""

from typing import Any

import click

from mcfast.cli.options import INPUT_FILE, file_options, length_option
from mcfast.cli.output import check_output, show, table_output


@click.command(
    epilog="""\b
Examples:
  mcfast links links.csv drugs.csv diseases.csv -n 5
  mcfast links links.csv drugs.csv diseases.csv --per all -n 100 -o candidates.csv
  mcfast links links.csv drugs.csv diseases.csv --method bnnr --cross-validate links
"""
)
@click.argument("known", metavar="LINKS", type=INPUT_FILE)
@click.argument("row_similarity", type=INPUT_FILE)
@click.argument("column_similarity", type=INPUT_FILE)
@length_option
@click.option(
    "--per",
    type=click.Choice(["row", "column", "all"], case_sensitive=False),
    default="row",
    show_default=True,
    help="One list for each row, for each column, or for all pairs.",
)
@click.option(
    "--method",
    type=click.Choice(["blend", "drrs", "bnnr"], case_sensitive=False),
    default="blend",
    show_default=True,
)
@click.option(
    "--cross-validate",
    type=click.Choice(["links", "rows", "columns"], case_sensitive=False),
    help="Give AUC and AUPR instead, over ten folds that hold out these.",
)
@file_options
@table_output
def links(
    known: str,
    row_similarity: str,
    column_similarity: str,
    n: int,
    per: str,
    method: str,
    cross_validate: str | None,
    reading: dict[str, Any],
    output: str | None,
) -> None:
    """Rank the pairs that are not linked yet, such as drugs and diseases.

    LINKS is a matrix of 0 and 1, or two columns that list the linked pairs. The
    similarities are square matrices, of its rows and of its columns, and are matched to
    it by their labels.
    """
    import pandas as pd

    from mcfast.applications.links import cross_validate_links, rank_links
    from mcfast.applications.links.files import read_network

    check_output(output, known, row_similarity, column_similarity)
    network = read_network(known, row_similarity, column_similarity, **reading)
    if cross_validate:
        show(
            pd.DataFrame(
                [cross_validate_links(*network, method, hold_out=cross_validate)]
            ),
            output,
        )
    else:
        show(
            rank_links(*network, method, n=n, per=None if per == "all" else per), output
        )
