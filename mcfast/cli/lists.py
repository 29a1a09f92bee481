"""`mcfast recommend`, `mcfast audience` and `mcfast similar`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from mcfast.cli.options import (
    INPUT_FILE,
    diversity_option,
    features_options,
    include_seen_option,
    length_option,
    model_argument,
    novelty_option,
    ratings_options,
    unknown_option,
)
from mcfast.cli.output import check_output, show, table_output
from mcfast.cli.saved import load_described, report_unknown, typed_ids

if TYPE_CHECKING:
    from mcfast.base import Model

among_option = click.option(
    "--among",
    type=INPUT_FILE,
    metavar="FILE",
    help="Choose among those in this file alone.",
)
exclude_option = click.option(
    "-x",
    "--exclude",
    multiple=True,
    metavar="ID",
    help="Leave this one out. Repeatable.",
)


def _filters(
    model: Model, side: str, among: str | None, exclude: Sequence[str]
) -> dict[str, Any]:
    from mcfast.io.ratings import read_id_list

    return {
        f"{side}s": None if among is None else read_id_list(among, side, model),
        "exclude": typed_ids(model, side, exclude) if exclude else None,
    }


@click.command(
    epilog="""\b
Examples:
  mcfast recommend films.mcfast --user 1 -n 10
  mcfast recommend films.mcfast --user 1 --user 2 --among in-stock.csv
  mcfast recommend films.mcfast --history mine.csv --diversity 0.3
  mcfast recommend films.mcfast --user 1 --by rating
  mcfast recommend films.mcfast -n 20 -o everyone.csv
"""
)
@model_argument
@click.option(
    "-u",
    "--user",
    "users",
    multiple=True,
    metavar="ID",
    help="Whose list. Repeatable.  [default: everyone]",
)
@click.option(
    "--history",
    type=INPUT_FILE,
    metavar="FILE",
    help="The ratings of somebody new, or of several. With --user, a live session.",
)
@length_option
@among_option
@exclude_option
@features_options
@diversity_option
@novelty_option
@click.option(
    "--by",
    type=click.Choice(["score", "rating"]),
    default="score",
    help="Order by what a user would pick and like, or by the predicted rating alone.",
)
@include_seen_option
@unknown_option
@table_output
@ratings_options
def recommend(
    model_file: str,
    users: tuple[str, ...],
    history: str | None,
    n: int,
    among: str | None,
    exclude: tuple[str, ...],
    feature_files: dict[str, str],
    diversity: float,
    novelty: float,
    by: str,
    include_seen: bool,
    unknown: str | None,
    output: str | None,
    reading: dict[str, Any],
) -> None:
    """List the best items that users have not rated yet.

    A --history file has an item and a value in each row, and a user too if it holds
    several people's. The options for reading files apply to it.
    """
    import mcfast
    from mcfast.io.ratings import read_history

    if history and len(users) > 1:
        raise click.UsageError("a --history is the session of one --user")
    if reading and not (history or feature_files):
        raise click.UsageError("the options for reading a file apply only to --history")
    check_output(output, model_file, history, among, *feature_files.values())
    model = load_described(model_file, feature_files, reading)
    choices = _filters(model, "item", among, exclude)
    choices |= {
        "diversity": diversity,
        "novelty": novelty,
        "exclude_seen": not include_seen,
    }
    if by == "rating" and model.input_kind == "counts":
        raise click.UsageError(
            "--by rating needs a model of ratings, and this one was fitted to counts"
        )
    # The other models of ratings have no other order.
    if isinstance(model, mcfast.Ensemble):
        choices["by"] = by
    if history:
        rated = read_history(history, model, model.fitted.holds_counts, **reading)
        lists = model.recommend_for(
            rated,
            n,
            user=typed_ids(model, "user", users) if users else None,
            unknown={None: "warn", "raise": "raise"}.get(unknown, "ignore"),
            **choices,
        )
    else:
        ids = typed_ids(model, "user", users) if users else None
        lists = model.recommend(ids, n, unknown=unknown or "baseline", **choices)
        if ids is not None and unknown is None:
            report_unknown(model, "user", ids)
    show(lists, output)


@click.command(
    epilog="""\b
Examples:
  mcfast audience films.mcfast --item 260 -n 20
"""
)
@model_argument
@click.option("-i", "--item", "items", multiple=True, metavar="ID", help="Repeatable.")
@click.option(
    "--items", "items_file", type=INPUT_FILE, metavar="FILE", help="A list of items."
)
@click.option(
    "-n",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    help="The size of each audience.",
)
@among_option
@exclude_option
@features_options
@include_seen_option
@table_output
def audience(
    model_file: str,
    items: tuple[str, ...],
    items_file: str | None,
    n: int,
    among: str | None,
    exclude: tuple[str, ...],
    feature_files: dict[str, str],
    include_seen: bool,
    output: str | None,
) -> None:
    """List the users who are most likely to take each item."""
    from mcfast.io.ratings import read_id_list

    if bool(items) == bool(items_file):
        raise click.UsageError("give either --item or --items")
    check_output(output, model_file, items_file, among, *feature_files.values())
    model = load_described(model_file, feature_files, {})
    if items_file:
        ids = read_id_list(items_file, "item", model)
    else:
        ids = typed_ids(model, "item", items)
    filters = _filters(model, "user", among, exclude)
    show(
        model.recommend_users(ids, n, exclude_seen=not include_seen, **filters), output
    )


@click.command(
    epilog="""\b
Examples:
  mcfast similar films.mcfast --item 260 -n 5
  mcfast similar films.mcfast --user 1
  mcfast similar films.mcfast -o neighbours.csv
"""
)
@model_argument
@click.option(
    "-i",
    "--item",
    "items",
    multiple=True,
    metavar="ID",
    help="Repeatable.  [default: every item]",
)
@click.option(
    "-u",
    "--user",
    "users",
    multiple=True,
    metavar="ID",
    help="List similar users instead. Repeatable.",
)
@length_option
@among_option
@exclude_option
@features_options
@table_output
def similar(
    model_file: str,
    items: tuple[str, ...],
    users: tuple[str, ...],
    n: int,
    among: str | None,
    exclude: tuple[str, ...],
    feature_files: dict[str, str],
    output: str | None,
) -> None:
    """List the items most like an item, or the users most like a user.

    In most models the score is the cosine of their factors.
    """
    if users and (items or among):
        raise click.UsageError(
            "--user lists users, and so goes with neither --item nor --among"
        )
    check_output(output, model_file, among, *feature_files.values())
    model = load_described(model_file, feature_files, {})
    side, find = (
        ("user", model.similar_users) if users else ("item", model.similar_items)
    )
    ids = typed_ids(model, side, users or items) if users or items else None
    show(find(ids, n, **_filters(model, side, among, exclude)), output)
