"""`mcfast fit`."""

import time
from typing import Any

import click

from mcfast.cli.messages import say
from mcfast.cli.models import ModelCommand
from mcfast.cli.options import INPUT_FILE, ratings_options
from mcfast.cli.output import check_output

_EXAMPLES = """\b
Examples:
  mcfast fit ratings.csv -o films.mcfast
  mcfast fit ratings.csv -o films.mcfast --model als --rank 64 --reg 0.1
  mcfast fit plays.tsv -o music.mcfast --kind counts
  mcfast fit survey.xlsx -o survey.mcfast --wide --missing 99
"""


@click.command(cls=ModelCommand, epilog=_EXAMPLES)
@click.argument("ratings_file", metavar="RATINGS", type=INPUT_FILE)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="Where to save the model.")
@click.option("--no-ratings", is_flag=True, help="Leave the training ratings out of the saved model.")
@ratings_options
def fit(
    ratings_file: str,
    output: str,
    no_ratings: bool,
    reading: dict[str, Any],
    model: str | None,
    parameters: dict[str, Any],
) -> None:
    """Fit a model to a file of ratings, and save it.

    RATINGS is delimited text, .xlsx, Parquet or Matrix Market, plain or compressed. With no --model, the best one for
    the kind of data is used. The saved model includes the ratings, so that lists can leave out what a user has seen.
    """
    import mcfast
    from mcfast.models import model_class

    if output == "-":
        raise click.UsageError("a model is saved to a file: give its name with -o")
    check_output(output, ratings_file)
    kind = model and model_class(model).input_kind
    ratings = mcfast.read_ratings(ratings_file, **{"kind": kind, **reading})
    start = time.perf_counter()
    fitted = mcfast.fit(ratings, model, **parameters)
    seconds = time.perf_counter() - start
    fitted.save(output, keep_ratings=not no_ratings)
    contents = "without" if no_ratings else "with"
    say(f"Fitted {type(fitted).__name__} to {summary(ratings)} in {seconds:.2f} s.")
    say(f"Saved {output}, {contents} the training data.")


def summary(ratings: Any) -> str:
    dropped = f" ({ratings.n_dropped:,} incomplete rows left out)" if ratings.n_dropped else ""
    return f"{len(ratings):,} {ratings.kind} of {ratings.n_items:,} items by {ratings.n_users:,} users{dropped}"
