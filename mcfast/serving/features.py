"""Users and items that a model knows only by their features."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mcfast.data.cells import as_column
from mcfast.data.features import Encoding, Features, names_its_rows
from mcfast.data.ids import IdIndex
from mcfast.scoring.protocols import Describable
from mcfast.serving.fitted import Fitted


def encoding_of(fitted: Fitted, side: str) -> Encoding:
    if side not in (encodings := fitted.attribute("encodings_", {})):
        raise ValueError(
            f"this model was fitted without {side}_features, so it cannot use any: "
            "fit it with them"
        )
    return encodings[side]


def with_described(fitted: Fitted, side: str, given: Any, asked: Any) -> Fitted:
    """A copy that also knows the ids described in `given`. An array of features may
    have a row for each of `asked`.
    """
    if given is None:
        return fitted
    encoding, index = encoding_of(fitted, side), fitted.index(side)
    ids = index.labels
    if (
        asked is not None
        and not names_its_rows(given)
        and np.shape(given)[0] == len(as_column(asked, side))
    ):
        ids = np.asarray(as_column(asked, side))
    table = Features.read(given, side, ids)
    _, first = np.unique(pd.factorize(table.ids)[0], return_index=True)
    new = first[index.look_up(table.ids[first], side) < 0]
    if not len(new):
        return fitted
    ids = table.ids[new]
    assert isinstance(fitted.scorer, Describable)
    scorer = fitted.scorer.with_described(side, table.take(new).encode(encoding, ids))
    larger = IdIndex(pd.Index(index.labels).append(pd.Index(ids)).to_numpy())
    users, items = (
        (larger, fitted.item_index) if side == "user" else (fitted.user_index, larger)
    )
    ratings = fitted.ratings and fitted.ratings.reindexed(users, items)
    return replace(
        fitted, scorer=scorer, user_index=users, item_index=items, ratings=ratings
    )
