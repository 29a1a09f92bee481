"""The commands that change a saved model: `update` and `remove`."""

from typing import Any

import click

from mcfast.cli.messages import say, say_kind, summary
from mcfast.cli.options import (
    INPUT_FILE,
    features_options,
    model_argument,
    ratings_options,
)
from mcfast.cli.output import check_file_output
from mcfast.cli.saved import read_feature_files, typed_ids

model_output = click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False),
    help="Where to save it; may be MODEL.",
)


@click.command(
    epilog="""\b
Examples:
  mcfast update films.mcfast today.csv -o newer.mcfast
  mcfast fit invoices.csv -o shop.mcfast --item-features products.csv
  mcfast update shop.mcfast -o shop.mcfast --item-features new-products.csv
"""
)
@model_argument
@click.argument("ratings_file", metavar="[RATINGS]", type=INPUT_FILE, required=False)
@model_output
@features_options
@ratings_options
def update(
    model_file: str,
    ratings_file: str | None,
    output: str,
    feature_files: dict[str, str],
    reading: dict[str, Any],
) -> None:
    """Add ratings, users and items to a model.

    A new value for a known pair replaces the old one, and counts add up. Events with
    times that the model already has are refused, or with --duplicates skip left out. A
    model that was fitted with features also takes those of new ids, with or without
    RATINGS.

    Only the users and items concerned are fitted again, until the data has grown by
    half: then the whole model is.
    """
    import mcfast

    if not (ratings_file or feature_files):
        raise click.UsageError(
            "give a file of ratings, --item-features or --user-features"
        )
    check_file_output(output, ratings_file, *feature_files.values())
    model = mcfast.load(model_file)
    new = None
    options = {}
    if reading.get("duplicates") == "skip":
        options["duplicates"] = "skip"
        reading["duplicates"] = None if model.fitted.holds_counts else "last"
    if ratings_file:
        kind = "counts" if model.fitted.holds_counts else None
        new = mcfast.read_ratings(ratings_file, like=model, **{"kind": kind, **reading})
    features = read_feature_files(feature_files, model, reading)
    before = model.fitted.training_ratings("update needs")
    model.update(new, **features, **options).save(output)
    after = model.fitted.training_ratings("update needs")
    added = [
        f"the features of {len(features[f'{side}_features']):,} {side}s"
        for side in feature_files
    ]
    if new is not None and options:
        n_new = len(after.events) - len(before.events)
        added.insert(0, f"{n_new:,} new rows of the file's {len(new.events):,}")
    elif new is not None:
        added.insert(0, summary(new))
    if after.event_types != before.event_types:
        say_kind(after)
    say(f"Added {', and '.join(added)}. Saved {output}, with {summary(after)}.")


@click.command(
    epilog="""\b
Examples:
  mcfast remove films.mcfast --user 1 --item 260 -o smaller.mcfast
"""
)
@model_argument
@click.option("-u", "--user", multiple=True, metavar="ID", help="Repeatable.")
@click.option("-i", "--item", multiple=True, metavar="ID", help="Repeatable.")
@click.option("--users", type=INPUT_FILE, metavar="FILE", help="A list of users.")
@click.option("--items", type=INPUT_FILE, metavar="FILE", help="A list of items.")
@click.option(
    "--events",
    type=INPUT_FILE,
    metavar="FILE",
    help="Rows of a user and an item, and perhaps a time and an event type.",
)
@model_output
@ratings_options
def remove(
    model_file: str,
    events: str | None,
    output: str,
    reading: dict[str, Any],
    **chosen: Any,
) -> None:
    """Erase users, items or events from a model.

    The model is fitted again to what is left, so nothing that it learned from them
    remains. Unless the output is MODEL, that file still holds them. The options for
    reading files apply to --events.
    """
    import mcfast
    from mcfast.io.ratings import read_id_list

    if not (events or any(chosen.values())):
        raise click.UsageError("give --user, --item, --users, --items or --events")
    check_file_output(output, events, chosen["users"], chosen["items"])
    model = mcfast.load(model_file)
    erased: dict[str, Any] = {}
    for side in ("user", "item"):
        ids = list(typed_ids(model, side, chosen[side])) if chosen[side] else []
        if path := chosen[f"{side}s"]:
            ids += list(read_id_list(path, side, model, strict=True))
        erased[f"{side}s"] = ids
    if events:
        as_events: dict[str, Any] = {"value": False, "kind": "counts"}
        erased["events"] = mcfast.read_ratings(
            events, like=model, **as_events | reading
        )
    before = model.fitted.training_ratings("remove needs")
    model.remove(**erased).save(output)
    after = model.fitted.training_ratings("remove needs")
    say(
        f"Erased {len(before.events) - len(after.events):,} rows, "
        f"{before.n_users - after.n_users:,} users and "
        f"{before.n_items - after.n_items:,} items. Saved {output}, with "
        f"{summary(after)}."
    )
