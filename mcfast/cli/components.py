"""`mcfast components`."""

from pathlib import Path
from typing import Any

import click

from mcfast.cli.messages import say
from mcfast.cli.options import INPUT_FILE, table_options
from mcfast.cli.output import check_output, show, table_output

_EXAMPLES = """\b
Examples:
  mcfast components table.csv --scale -o scores.csv --loadings loadings.csv
  mcfast components table.csv --method nmf -n 3
  mcfast components table.csv --method robust --low-rank clean.csv
"""
_METHODS = {"pca": "PCA", "nmf": "NMF", "robust": "RobustPCA"}
# The options that only one method has.
_OWNERS = {
    "scale": "pca",
    "center": "pca",
    "reg": "pca",
    "beta_loss": "nmf",
    "l1": "nmf",
}
_SHOWN_SHARES = 10
_TABLE_FILE = click.Path(dir_okay=False)


@click.command(epilog=_EXAMPLES)
@click.argument("table_file", metavar="TABLE", type=INPUT_FILE)
@click.option(
    "--method", type=click.Choice(list(_METHODS)), default="pca", show_default=True
)
@click.option(
    "-n",
    "--n-components",
    type=click.IntRange(1),
    help="[default: from held-out cells]",
)
@click.option(
    "--scale", is_flag=True, default=None, help="PCA: give each column the variance 1."
)
@click.option("--center/--no-center", default=None, help="PCA: subtract the means.")
@click.option(
    "--reg", type=click.FloatRange(0), help="PCA: fit least squares, with this penalty."
)
@click.option(
    "--beta-loss",
    type=click.Choice(["frobenius", "kullback-leibler"]),
    help="NMF's loss.",
)
@click.option("--l1", type=click.FloatRange(0), help="NMF: a penalty for sparsity.")
@click.option("--random-state", type=click.IntRange(0), help="The seed.  [default: 0]")
@table_output
@click.option("--loadings", type=_TABLE_FILE, help="Write the loadings to this file.")
@click.option(
    "--low-rank", type=_TABLE_FILE, help="Write the fitted table to this file."
)
@table_options
def components(
    table_file: str,
    method: str,
    output: str | None,
    loadings: str | None,
    low_rank: str | None,
    reading: dict[str, Any],
    **parameters: Any,
) -> None:
    """Find the components of a table with gaps, and write each row's scores.

    The table has a row for each sample. Columns that hold no numbers are left out of
    the fit, and stand before the scores.
    """
    import pandas as pd

    import mcfast

    parameters = {name: it for name, it in parameters.items() if it is not None}
    for name in parameters:
        if _OWNERS.get(name, method) != method:
            option = name.replace("_", "-")
            raise click.UsageError(f"--{option} goes with --method {_OWNERS[name]}")
    outputs = [path for path in (output, loadings, low_rank) if path]
    if len({Path(path).resolve() for path in outputs}) < len(outputs):
        raise click.UsageError("each result needs a file of its own")
    for path in outputs:
        check_output(path, table_file)

    table = mcfast.read_table(table_file, **reading)
    numbers = table.select_dtypes("number")
    others = table.select_dtypes(exclude="number")
    if numbers.empty:
        raise ValueError(f"{table_file} has no column of numbers")
    model = getattr(mcfast, _METHODS[method])(**parameters)
    scores = model.fit_transform(numbers)
    _report(model, numbers, list(others))
    if loadings:
        show(_with_named_rows(model.loadings_), loadings)
    if low_rank:
        show(
            pd.concat([others, model.inverse_transform(scores)], axis=1)[table.columns],
            low_rank,
        )
    show(pd.concat([others, scores], axis=1), output)


def _with_named_rows(loadings: Any) -> Any:
    """A header of several rows, such as names above units, gives the first."""
    return loadings.set_axis(loadings.index.get_level_values(0).rename("column"))


def _report(model: Any, numbers: Any, left_out: list[Any]) -> None:
    n_rows, n_columns = numbers.shape
    noun = "component" if model.n_components_ == 1 else "components"
    say(
        f"Found {model.n_components_} {noun} of {n_rows:,} rows and {n_columns:,} "
        f"columns, with {numbers.isna().to_numpy().mean():.1%} missing."
    )
    if left_out:
        say(f"These columns hold no numbers: {left_out[:30]}.")
    if hasattr(model, "explained_variance_ratio_"):
        shares = model.explained_variance_ratio_[:_SHOWN_SHARES]
        say(f"Their shares of the variance: {', '.join(f'{it:.1%}' for it in shares)}.")
