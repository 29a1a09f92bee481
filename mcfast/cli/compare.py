"""`mcfast compare`."""

from typing import Any

import click

from mcfast._atomic import atomic_write
from mcfast.cli.messages import say, summary
from mcfast.cli.options import (
    INPUT_FILE,
    Moment,
    features_options,
    include_seen_option,
    ratings_options,
    scored_length_option,
    target_option,
    threshold_option,
    unknown_option,
)
from mcfast.cli.output import check_file_output, check_output, show, table_output
from mcfast.cli.saved import read_feature_files

_EXAMPLES = """\b
Examples:
  mcfast compare ratings.csv
  mcfast compare ratings.csv --model als,sgd --folds 5
  mcfast compare ratings.csv --by last -n 10 --plot comparison.png
  mcfast compare invoices.csv --at 2024-03-01 --model ensemble,popular
  mcfast compare plays.tsv --kind counts
"""


@click.command(epilog=_EXAMPLES)
@click.argument("ratings_file", metavar="RATINGS", type=INPUT_FILE)
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="Repeatable, or 'all'.  [default: suitable]",
)
@click.option(
    "--test",
    type=INPUT_FILE,
    metavar="FILE",
    help="Fit all of RATINGS, and test on this file.",
)
@click.option(
    "--test-size",
    type=float,
    help="The share, or number, to test on.  [default: 0.1; 1 with --by last]",
)
@click.option(
    "--by",
    type=click.Choice(["random", "user", "last", "time", "new_users"]),
    help=(
        "Test on random ratings, random ones of each user, each user's last, the "
        "latest of all, or newcomers.  [default: random]"
    ),
)
@click.option(
    "--at",
    type=Moment(),
    help="Test on all from this date or time on. It implies --by time.",
)
@click.option("--folds", type=click.IntRange(2), help="Average over this many folds.")
@scored_length_option
@threshold_option
@click.option(
    "--metric",
    metavar="NAME",
    help="What to sort by.  [default: rmse; ndcg for counts]",
)
@include_seen_option
@click.option(
    "--random-state", type=click.IntRange(0), default=0, help="The seed of the split."
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False),
    help="Also draw the result: .png, .svg or .pdf.",
)
@target_option
@features_options
@unknown_option
@table_output
@ratings_options
def compare(
    ratings_file: str,
    models: tuple[str, ...],
    test: str | None,
    test_size: float | None,
    include_seen: bool,
    target: tuple[str, ...],
    feature_files: dict[str, str],
    plot: str | None,
    output: str | None,
    reading: dict[str, Any],
    **settings: Any,
) -> None:
    """Compare the accuracy and speed of models on a file of ratings.

    Each is fitted to the same part of RATINGS and tested on the rest. The best comes
    first.
    """
    import mcfast
    from mcfast.models.registry import model_class

    check_output(output, ratings_file, test, *feature_files.values())
    if plot is not None:
        from mcfast.evaluation.plots import pyplot

        if not plot.lower().endswith((".png", ".svg", ".pdf")):
            raise click.UsageError(f"the plot {plot} must end in .png, .svg or .pdf")
        check_file_output(plot, ratings_file, test)
        pyplot().switch_backend("agg")
    names = [name.strip() for listed in models for name in listed.split(",")]
    kinds = (
        {model_class(name).input_kind for name in names} if names != ["all"] else set()
    )
    kind = "counts" if kinds == {"counts"} else None
    ratings = mcfast.read_ratings(
        ratings_file, target=target or None, **{"kind": kind, **reading}
    )
    if test is not None:
        kind = "counts" if ratings.kind == "counts" else None
        settings["test"] = mcfast.read_ratings(
            test, like=ratings, **{"kind": kind, **reading}
        )
    settings |= read_feature_files(feature_files, ratings, reading)
    settings["by"] = settings["by"] or ("random" if settings["at"] is None else "time")
    if test_size is not None:
        settings["test_size"] = (
            int(test_size) if test_size >= 1 and test_size.is_integer() else test_size
        )
    table = mcfast.compare(
        ratings,
        "all" if names == ["all"] else names or None,
        exclude_seen=not include_seen,
        **settings,
    )
    say(f"Compared {len(table)} models on {summary(ratings)}.")
    show(table, output)
    if plot is not None:
        figure = mcfast.plot_comparison(table, settings["metric"]).figure
        with atomic_write(plot) as stream:
            figure.savefig(stream, format=plot[-3:].lower())
        pyplot().close(figure)
