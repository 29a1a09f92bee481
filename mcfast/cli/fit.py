"""`mcfast fit`."""

import time
from typing import Any

import click

from mcfast.cli.messages import say, say_kind, summary
from mcfast.cli.models import ModelCommand
from mcfast.cli.options import (
    INPUT_FILE,
    features_options,
    ratings_options,
    target_option,
)
from mcfast.cli.output import check_file_output
from mcfast.cli.saved import read_feature_files

_EXAMPLES = """\b
Examples:
  mcfast fit ratings.csv -o films.mcfast
  mcfast fit ratings.csv -o films.mcfast --model als --rank 64 --reg 0.1
  mcfast fit ratings.csv -o films.mcfast --item-features films.csv
  mcfast fit plays.tsv -o music.mcfast --kind counts
  mcfast fit events.csv -o shop.mcfast --target buy
  mcfast fit survey.xlsx -o survey.mcfast --wide --missing 99
  mcfast fit parts/ -o shop.mcfast --model als --scheduler tcp://127.0.0.1:8786
"""


@click.command(cls=ModelCommand, epilog=_EXAMPLES)
@click.argument("ratings_file", metavar="RATINGS", type=click.Path())
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False),
    help="Where to save the model.",
)
@click.option(
    "--no-ratings",
    is_flag=True,
    help="Leave the training ratings out of the saved model.",
)
@click.option(
    "--no-users",
    is_flag=True,
    help="Save a model to share, with nothing about any user.",
)
@target_option
@features_options
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Fit on this Dask cluster. RATINGS may then be a folder of parts.",
)
@ratings_options
def fit(
    ratings_file: str,
    output: str,
    no_ratings: bool,
    no_users: bool,
    target: tuple[str, ...],
    feature_files: dict[str, str],
    scheduler: str | None,
    reading: dict[str, Any],
    model: str | None,
    parameters: dict[str, Any],
) -> None:
    """Fit a model to a file of ratings, and save it.

    RATINGS is delimited text, .xlsx, Parquet or Matrix Market, plain or compressed.
    With no --model, the best one for the kind of data is used. The saved model includes
    the ratings, so that lists can leave out what a user has seen.

    A table of features has a row for each id, and columns of numbers, labels or free
    text. Items in it that nobody has rated yet can be listed too.
    """
    import mcfast
    from mcfast.models.registry import model_class

    if target:
        reading["target"] = target
    if scheduler is not None:
        if feature_files:
            raise click.UsageError("a fit on a cluster takes no features")
        return _fit_on_cluster(
            ratings_file, output, scheduler, model, reading | parameters, no_users
        )
    INPUT_FILE(ratings_file)
    check_file_output(output, ratings_file, *feature_files.values())
    kind = model and model_class(model).input_kind
    ratings = mcfast.read_ratings(ratings_file, **{"kind": kind, **reading})
    features = read_feature_files(feature_files, ratings, reading)
    start = time.perf_counter()
    fitted = mcfast.fit(ratings, model, **parameters, **features)
    seconds = time.perf_counter() - start
    fitted.save(output, keep_ratings=not no_ratings, keep_users=not no_users)
    say_kind(ratings)
    say(f"Fitted {type(fitted).__name__} to {summary(ratings)} in {seconds:.2f} s.")
    for side in feature_files:
        _say_described(
            side, features[f"{side}_features"].index, getattr(ratings, f"{side}_index")
        )
    _say_saved(output, no_ratings, no_users)


def _say_described(side: str, described: Any, rated: Any) -> None:
    """Say how many ids matched. One that does not match counts as new, so a mistake
    would otherwise go unseen.
    """
    n_rated = int((rated.look_up(described) >= 0).sum())
    say(
        f"The features describe {n_rated:,} of those {side}s, and "
        f"{len(described) - n_rated:,} new ones."
    )


def _say_saved(output: str, no_ratings: bool, no_users: bool) -> None:
    contents = (
        "with nothing about any user"
        if no_users
        else f"with{'out' * no_ratings} the training data"
    )
    say(f"Saved {output}, {contents}.")


def _fit_on_cluster(
    path: str,
    output: str,
    scheduler: str,
    model: str | None,
    options: dict[str, Any],
    no_users: bool,
) -> None:
    from mcfast.distributed import fit_with_summary
    from mcfast.distributed.files import find_files

    check_file_output(output, *map(str, find_files(path)))
    start = time.perf_counter()
    fitted, ratings = fit_with_summary(path, model, scheduler, **options)
    say_kind(ratings)
    say(
        f"Fitted {type(fitted).__name__} to {summary(ratings)} in "
        f"{time.perf_counter() - start:.2f} s."
    )
    fitted.save(output, keep_users=not no_users)
    _say_saved(output, True, no_users)
