"""Model files. docs/model-format.md describes them; a file is checked in full before
any kernel sees its arrays.
"""

from __future__ import annotations

import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse

from mcfast._parameters import Flag, number, one_of, pair
from mcfast.data.event_types import EventTypes
from mcfast.data.events import pair_numbers
from mcfast.data.features import feature_groups
from mcfast.data.ids import IdIndex
from mcfast.data.kinds import KINDS
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.persistence.archive import read_archive, write_archive
from mcfast.persistence.migrations import migrated
from mcfast.persistence.schemas import (
    SchemaError,
    events_from_tree,
    from_tree,
    require,
    to_tree,
)
from mcfast.scoring.scorer import Scorer
from mcfast.serving.fitted import Fitted

FORMAT_VERSION = 3
# What NumPy, zipfile and the code below raise on bytes that are not what they should
# be.
_DAMAGE = (
    *(
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        ArithmeticError,
        RuntimeError,
        SyntaxError,
    ),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
_Scale = Annotated[tuple[float, float], pair(number(-np.inf), ascending=True)] | None
# The fields of `Fitted` that a file holds as they are.
_PARTS = {
    "scorer": Scorer,
    "input_kind": Annotated[Any, one_of(None, *KINDS)],
    "scale_": _Scale,
    "history_": pd.DataFrame,
    "converged_": Flag,
    "tuning": dict[str, Any],
    "features": dict[str, Any],
    "refit_after": Annotated[Any, number(0, integer=True, also=[None])],
    "item_counts": Annotated[np.ndarray, "index: items"] | None,
    "event_types": EventTypes | None,
}
M = TypeVar("M")


def write_model(
    path: str | os.PathLike[str], description: dict[str, Any], fitted: Fitted
) -> None:
    """`description` holds the estimator's class and parameters."""
    tree = {"format": FORMAT_VERSION, "model": description} | {
        name: to_tree(getattr(fitted, name)) for name in _PARTS
    }
    tree |= _ids_tree(fitted)
    tree["ratings"] = None if fitted.ratings is None else _ratings_tree(fitted.ratings)
    tree["cancelled"] = None
    if (cancelled := fitted.cancelled) is not None:
        tree["cancelled"] = _ids_tree(cancelled) | {"ratings": _ratings_tree(cancelled)}
    write_archive(path, tree)


def _ids_tree(owner: Fitted | Ratings) -> dict[str, Any]:
    indexes = {"users": owner.user_index, "items": owner.item_index}
    return {
        name: {"ids": index.labels, "positional": index.positional}
        for name, index in indexes.items()
    }


def _ratings_tree(ratings: Ratings) -> dict[str, Any]:
    tree, events = (
        to_tree(ratings.by_user) | {"kind": ratings.kind, "scale": ratings.scale},
        ratings.events,
    )
    if events is not ratings.by_user:
        counts = np.bincount(pair_numbers(events)).astype(np.int32)
        tree["events"] = {
            "counts": counts,
            "values": events.values,
            "weights": events.weights,
            "times": events.times,
            "types": events.types,
        }
    return tree


def read_model(
    path: str | os.PathLike[str], construct: Callable[[dict[str, Any]], M]
) -> tuple[M, Fitted]:
    """`construct` makes the estimator from its description, and thereby imports the
    types of its scorers.
    """
    try:
        tree = read_archive(path)
        newer = (
            f"its format version is {tree['format']}, and this mcfast reads up to "
            f"{FORMAT_VERSION}; upgrade mcfast"
        )
        require(tree["format"] <= FORMAT_VERSION, newer)
        return construct(tree["model"]), _fitted(migrated(tree))
    except SchemaError as refusal:
        raise ValueError(f"cannot load {os.fspath(path)}: {refusal}") from None
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(
            f"cannot load {os.fspath(path)}: it is not an mcfast model file, or it is "
            "damaged"
        ) from error


def _ratings(
    tree: dict[str, Any],
    users: IdIndex,
    items: IdIndex,
    event_types: EventTypes | None,
    path: str,
) -> Ratings:
    entries = from_tree(SparseRows, tree, {}, path)
    require(
        entries.shape == (len(users), len(items)) and tree["kind"] in KINDS,
        f"its {path} disagree",
    )
    scale = from_tree(_Scale, tree["scale"], {}, f"{path}/scale")
    events = None
    if "events" in tree:
        events = events_from_tree(tree["events"], entries, f"{path}/events")
    n_types = 0 if event_types is None else len(event_types.names)
    for types in (entries.types, (events or entries).types):
        is_named = not n_types if types is None else int(types.max()) >> n_types == 0
        require(is_named, f"its {path} disagree with its event types")
    return Ratings.from_parts(
        users, items, entries, tree["kind"], scale, None, events, event_types
    )


def _fitted(tree: dict[str, Any]) -> Fitted:
    users = _index(**tree["users"])
    items = _index(**tree["items"])
    require(len(items), "it has no items")
    sizes = {"users": len(users), "items": len(items)}
    parts = {
        name: from_tree(hint, tree[name], sizes, f"/{name}")
        for name, hint in _PARTS.items()
    }
    types = parts["event_types"]
    require(types is None or types.is_consistent(), "its event types disagree")
    ratings = None
    if tree["ratings"] is not None:
        ratings = _ratings(tree["ratings"], users, items, types, "/ratings")
    cancelled = None
    if (own := tree["cancelled"]) is not None:
        indexes = _index(**own["users"]), _index(**own["items"])
        cancelled = _ratings(own["ratings"], *indexes, types, "/cancelled")
    fitted = Fitted(
        user_index=users,
        item_index=items,
        ratings=ratings,
        cancelled=cancelled,
        **parts,
    )
    for side, encoding in fitted.attribute("encodings_", {}).items():
        weights = encoding.get("word_weights", np.empty(0))
        n_words = sum(len(words) for _, words in encoding.get("texts", ()))
        require(
            weights.shape == (n_words,) and np.isfinite(weights).all(),
            f"its words for {side}s disagree",
        )
    for side, matrix in fitted.features.items():
        shape = (
            len(fitted.index(side)),
            len(feature_groups(fitted.attribute("encodings_")[side])),
        )
        require(
            matrix.shape == shape and np.isfinite(matrix.sum()),
            f"its /features/{side} disagree with the rest",
        )
        fitted.features[side] = (
            matrix.tocsr() if scipy.sparse.issparse(matrix) else matrix
        )
    return fitted


def _index(ids: np.ndarray, positional: bool) -> IdIndex:
    require(
        ids.ndim == 1 and pd.Index(ids, tupleize_cols=False).is_unique,
        "its ids are not distinct",
    )
    require(
        not positional or np.array_equal(ids, np.arange(len(ids))),
        "its ids disagree with their positions",
    )
    return IdIndex(ids, bool(positional))
