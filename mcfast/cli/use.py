"""The commands that use a saved model: `predict`, `evaluate` and `update`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from mcfast.cli.fit import summary
from mcfast.cli.messages import say
from mcfast.cli.options import INPUT_FILE, pairs_options, ratings_options
from mcfast.cli.output import check_output, show, table_output

if TYPE_CHECKING:
    import numpy as np

    from mcfast.models.base import Model

model_argument = click.argument("model_file", metavar="MODEL", type=INPUT_FILE)
unknown_option = click.option(
    "--unknown",
    type=click.Choice(["baseline", "nan", "raise"]),
    help="For an id that the model has not met: fall back on what is known, give no result, or stop.",
)
_SHARE = click.FloatRange(0, 1)
diversity_option = click.option("--diversity", type=_SHARE, default=0.0, help="Favour items unlike each other.")
novelty_option = click.option("--novelty", type=_SHARE, default=0.0, help="Favour items that few users have.")


def reads_counts(model: Model) -> bool:
    return model.input_kind == "counts" or model._holds_counts()


def typed_ids(model: Model, side: str, texts: Sequence[str]) -> np.ndarray:
    """Users or items from the shell, in the model's type of id."""
    from mcfast.data.files.ids import ids_like

    return ids_like(list(texts), getattr(model, f"{side}_ids_"))


def report_unknown(model: Model, side: str, ids: Any) -> None:
    """A mistyped id gets a plausible answer from the fallback, so say when that happens."""
    import numpy as np
    import pandas as pd

    distinct = np.asarray(pd.unique(ids))
    unknown = distinct[getattr(model.fitted, f"{side}_index").look_up(distinct, side) < 0]
    if len(unknown):
        shown = ", ".join(map(repr, unknown[:3].tolist())) + (", ..." if len(unknown) > 3 else "")
        count = f"{len(unknown):,} {side}s" if len(unknown) > 1 else f"this {side}"
        say(f"Warning: the model has not met {count}, and falls back on averages: {shown}")


@click.command(
    epilog="""\b
Examples:
  mcfast predict films.mcfast pairs.csv -o predictions.csv
  mcfast predict films.mcfast --user 1 --item 260 --item 1196
"""
)
@model_argument
@click.argument("pairs_file", metavar="[PAIRS]", type=INPUT_FILE, required=False)
@click.option("-u", "--user", "users", multiple=True, metavar="ID", help="In place of PAIRS. Repeatable.")
@click.option("-i", "--item", "items", multiple=True, metavar="ID", help="Each item goes with each --user.")
@unknown_option
@table_output
@pairs_options
def predict(
    model_file: str,
    pairs_file: str | None,
    users: tuple[str, ...],
    items: tuple[str, ...],
    unknown: str | None,
    output: str | None,
    reading: dict[str, Any],
) -> None:
    """Predict the values of (user, item) pairs.

    PAIRS is a file with a user and an item in each row. The result has one row for each of them, in the same order.
    """
    import numpy as np
    import pandas as pd

    import mcfast

    if (users or items) if pairs_file else not (users and items):
        raise click.UsageError("give either a file of pairs, or both --user and --item")
    check_output(output, model_file, pairs_file, table=True)
    model = mcfast.load(model_file)
    if pairs_file:
        pairs = mcfast.read_pairs(pairs_file, like=model, **reading)
    else:
        user_ids, item_ids = typed_ids(model, "user", users), typed_ids(model, "item", items)
        pairs = pd.DataFrame({"user": np.repeat(user_ids, len(items)), "item": np.tile(item_ids, len(users))})
    predictions = model.predict(pairs["user"], pairs["item"], times=pairs.get("time"), unknown=unknown or "baseline")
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
@click.option("-n", type=click.IntRange(1), help="Also score each user's list of this length.")
@click.option("--threshold", type=float, help="The least value that makes a test item a hit.  [default: any]")
@click.option("--include-seen", is_flag=True, help="Let the lists hold items that a user has rated.")
@diversity_option
@novelty_option
@click.option("--allow-training-pairs", is_flag=True, help="Score pairs that the model was fitted to.")
@unknown_option
@table_output
@ratings_options
def evaluate(
    model_file: str,
    test_file: str,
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

    A model of ratings gets RMSE and MAE, and with -n also the measures of its lists. A model of counts gets only those.
    """
    import pandas as pd

    import mcfast

    check_output(output, model_file, test_file, table=True)
    model = mcfast.load(model_file)
    kind = "counts" if reads_counts(model) else None
    test = mcfast.read_ratings(test_file, like=model, **{"kind": kind, **reading})
    lists_only = test.kind == "counts" and kind is None and "kind" not in reading
    if lists_only and n is None:
        raise ValueError(f"{test_file} has no values to compare the predictions with; -n 10 scores the lists")
    scores = mcfast.evaluate(
        model,
        test,
        n,
        threshold=threshold,
        exclude_seen=not include_seen,
        unknown=unknown,
        diversity=diversity,
        novelty=novelty,
        allow_training_pairs=allow_training_pairs,
    )
    if lists_only:
        scores = {name: score for name, score in scores.items() if name not in ("rmse", "mae")}
    if test.n_dropped:
        say(f"{test.n_dropped:,} incomplete rows were left out.")
    show(pd.DataFrame([scores]), output)


@click.command(epilog="\b\nExamples:\n  mcfast update films.mcfast today.csv -o newer.mcfast")
@model_argument
@click.argument("ratings_file", metavar="RATINGS", type=INPUT_FILE)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="Where to save it; may be MODEL.")
@ratings_options
def update(model_file: str, ratings_file: str, output: str, reading: dict[str, Any]) -> None:
    """Add ratings, users and items to a model, without a refit.

    A new value for a known pair replaces the old one, and counts add up.
    """
    import mcfast

    if output == "-":
        raise click.UsageError("a model is saved to a file: give its name with -o")
    check_output(output, ratings_file)
    model = mcfast.load(model_file)
    kind = "counts" if model._holds_counts() else None
    new = mcfast.read_ratings(ratings_file, like=model, **{"kind": kind, **reading})
    model.update(new).save(output)
    say(f"Added {summary(new)}. Saved {output}, with {summary(model.fitted.ratings)}.")
