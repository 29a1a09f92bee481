"""Reading ids and tables of features from the shell so that they match a
saved model's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mcfast.cli.messages import say

if TYPE_CHECKING:
    import numpy as np

    from mcfast.base import Model
    from mcfast.data.ratings import Ratings


def typed_ids(model: Model, side: str, texts: Sequence[str]) -> np.ndarray:
    """Users or items from the shell, in the model's type of id."""
    from mcfast.io.ids import ids_like

    return ids_like(list(texts), getattr(model, f"{side}_ids_"))


def read_feature_files(
    files: dict[str, str], like: Model | Ratings, reading: dict[str, Any]
) -> dict[str, Any]:
    """The keywords `item_features` and `user_features`, for a fitted model or for a fit
    to these ratings.
    """
    from mcfast.data.features import worded_columns
    from mcfast.data.ratings import Ratings
    from mcfast.io.tables import read_features
    from mcfast.serving.features import encoding_of

    def read(side: str, path: str) -> Any:
        if isinstance(like, Ratings):
            return read_features(
                path,
                side,
                getattr(like, f"{side}_ids"),
                encoding=reading.get("encoding"),
            )
        # A few new rows may hold only numbers, or nothing, in a column that the fit
        # read as words.
        text = worded_columns(encoding_of(like.fitted, side))
        return read_features(
            path,
            side,
            like.fitted.index(side).labels,
            text,
            encoding=reading.get("encoding"),
        )

    return {f"{side}_features": read(side, path) for side, path in files.items()}


def load_described(
    path: str, feature_files: dict[str, str], reading: dict[str, Any]
) -> Model:
    """The saved model, which for this command also knows the ids that the files
    describe.
    """
    import mcfast
    from mcfast.serving.features import with_described

    model = mcfast.load(path)
    features = read_feature_files(feature_files, model, reading)
    for side in feature_files:
        model.fitted = with_described(
            model.fitted, side, features[f"{side}_features"], None
        )
    return model


def report_unknown(model: Model, side: str, ids: Any) -> None:
    """A mistyped id gets a plausible answer from the fallback, so say when that
    happens.
    """
    import numpy as np
    import pandas as pd

    distinct = np.asarray(pd.unique(ids))
    unknown = distinct[
        getattr(model.fitted, f"{side}_index").look_up(distinct, side) < 0
    ]
    if len(unknown):
        shown = ", ".join(map(repr, unknown[:3].tolist())) + (
            ", ..." if len(unknown) > 3 else ""
        )
        count = f"{len(unknown):,} {side}s" if len(unknown) > 1 else f"this {side}"
        say(
            f"Warning: the model has not met {count}, and falls back on averages: "
            f"{shown}"
        )
