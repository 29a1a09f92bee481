"""The commands that score with a saved model: `predict` and `evaluate`."""

from typing import Any

import click

from mcfast.cli.messages import say
from mcfast.cli.options import (
    INPUT_FILE,
    diversity_option,
    features_options,
    include_seen_option,
    model_argument,
    novelty_option,
    pairs_options,
    ratings_options,
    scored_length_option,
    threshold_option,
    unknown_option,
)
from mcfast.cli.output import check_output, show, table_output
from mcfast.cli.saved import (
    load_described,
    report_unknown,
    typed_ids,
)


@click.command(
    epilog="""\b
Examples:
  mcfast predict films.mcfast pairs.csv -o predictions.csv
  mcfast predict films.mcfast --user 1 --item 260 --item 1196
"""
)
@model_argument
@click.argument("pairs_file", metavar="[PAIRS]", type=INPUT_FILE, required=False)
@click.option(
    "-u",
    "--user",
    "users",
    multiple=True,
    metavar="ID",
    help="In place of PAIRS. Repeatable.",
)
@click.option(
    "-i",
    "--item",
    "items",
    multiple=True,
    metavar="ID",
    help="Each item goes with each --user.",
)
@features_options
@unknown_option
@table_output
@pairs_options
def predict(
    model_file: str,
    pairs_file: str | None,
    users: tuple[str, ...],
    items: tuple[str, ...],
    feature_files: dict[str, str],
    unknown: str | None,
    output: str | None,
    reading: dict[str, Any],
) -> None:
    """Predict the values of (user, item) pairs.

    PAIRS is a file with a user and an item in each row. The result has one row for each
    of them, in the same order. Tables of features describe ids that the model has not
    met.
    """
    import numpy as np
    import pandas as pd

    import mcfast

    if (users or items) if pairs_file else not (users and items):
        raise click.UsageError("give either a file of pairs, or both --user and --item")
    check_output(output, model_file, pairs_file, *feature_files.values())
    model = load_described(model_file, feature_files, reading)
    if pairs_file:
        pairs = mcfast.read_pairs(pairs_file, like=model, **reading)
    else:
        user_ids, item_ids = (
            typed_ids(model, "user", users),
            typed_ids(model, "item", items),
        )
        pairs = pd.DataFrame(
            {
                "user": np.repeat(user_ids, len(items)),
                "item": np.tile(item_ids, len(users)),
            }
        )
    predictions = model.predict(
        pairs["user"],
        pairs["item"],
        times=pairs.get("time"),
        unknown=unknown or "baseline",
    )
    for side in ("user", "item") if unknown is None else ():
        report_unknown(model, side, pairs[side])
    show(pairs[["user", "item"]].assign(prediction=predictions), output)


@click.command(
    epilog="""\b
Examples:
  mcfast fit train.csv -o films.mcfast
  mcfast evaluate films.mcfast test.csv
  mcfast evaluate films.mcfast test.csv -n 10 --threshold 4
"""
)
@model_argument
@click.argument("test_file", metavar="TEST", type=INPUT_FILE)
@click.option(
    "--history",
    type=INPUT_FILE,
    metavar="FILE",
    help="What the users of TEST did before, which the model has not seen.",
)
@scored_length_option
@threshold_option
@include_seen_option
@diversity_option
@novelty_option
@click.option(
    "--allow-training-pairs",
    is_flag=True,
    help="Score pairs that the model was fitted to.",
)
@unknown_option
@table_output
@ratings_options
def evaluate(
    model_file: str,
    test_file: str,
    history: str | None,
    n: int | None,
    threshold: float | None,
    include_seen: bool,
    diversity: float,
    novelty: float,
    allow_training_pairs: bool,
    unknown: str | None,
    output: str | None,
    reading: dict[str, Any],
) -> None:
    """Score a model on ratings that it was not fitted to.

    A model of ratings gets RMSE and MAE, and with -n also the measures of its lists. A
    model of counts gets only those.
    """
    import pandas as pd

    import mcfast

    check_output(output, model_file, test_file, history)
    model = mcfast.load(model_file)
    kind = "counts" if model.fitted.holds_counts else None
    test = mcfast.read_ratings(test_file, like=model, **{"kind": kind, **reading})
    lists_only = test.kind == "counts" and kind is None and "kind" not in reading
    if lists_only and n is None:
        raise ValueError(
            f"{test_file} has no values to compare the predictions with; -n 10 scores "
            "the lists"
        )
    scores = mcfast.evaluate(
        model,
        test,
        n,
        history=history
        and mcfast.read_ratings(history, like=model, **{"kind": kind, **reading}),
        threshold=threshold,
        exclude_seen=not include_seen,
        unknown=unknown,
        diversity=diversity,
        novelty=novelty,
        allow_training_pairs=allow_training_pairs,
    )
    if lists_only:
        scores = {
            name: score for name, score in scores.items() if name not in ("rmse", "mae")
        }
    if test.n_dropped:
        say(f"{test.n_dropped:,} incomplete rows were left out.")
    show(pd.DataFrame([scores]), output)
