"""Everything that a fitted model knows, and the read-only attributes through which users see it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import NotFittedError

from mcfast._checks import check_choice
from mcfast.data.ids import IdIndex
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.form import Form, Side


@dataclass(frozen=True, eq=False)
class Fitted:
    form: Form
    user_index: IdIndex
    item_index: IdIndex
    ratings: Ratings | None
    scale: tuple[float, float] | None
    attributes: dict[str, Any]  # `history_`, `n_iter_`, `converged_` and the model's own


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class FittedAccess:
    """The part of `Model` that prediction, lists and storage build on."""

    input_kind: ClassVar[str | None] = None  # "counts" in a model that reads raw input as counts
    is_linear: ClassVar[bool] = True  # false where `_score_pairs` and `_score_all_items` are overridden
    n_jobs: int | None

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _set_fitted(self, fitted: Fitted) -> None:
        for name in self._fitted.attributes if self.__sklearn_is_fitted__() else ():
            delattr(self, name)
        vars(self).update(fitted.attributes)
        self._fitted: Fitted = fitted

    @property
    def fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self._fitted

    def _score_pairs(self, users: np.ndarray, items: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """Unclipped float64 scores for positions, in which -1 is an unknown id."""
        return self.fitted.form.score(users, items, self.n_jobs)

    def _score_all_items(self, users: Side, positions: np.ndarray) -> np.ndarray:
        """Unclipped scores of every item for a few users: their rows of the form, and their positions or -1."""
        return self.fitted.form.score_all_items(users)

    def _fold_in(self, entries: SparseRows, side: str, other: Side) -> Side:
        """Fit new rows of one side ("user" or "item") to their entries, with the other side held as it is.

        The entries are in the data's units and point into `other`: the fitted side, or that with rows added. Each row's
        result depends on that row alone, and the model does not change.
        """
        raise NotImplementedError(f"{type(self).__name__} cannot fold in new {side}s")

    def _training_ratings(self, purpose: str) -> Ratings:
        if self.fitted.ratings is None:
            raise ValueError(f"this model does not hold its training ratings (keep_ratings=False), which {purpose}")
        return self.fitted.ratings

    def _positions(self, side: str, ids: Any, unknown: str) -> np.ndarray:
        check_choice("unknown", unknown, ("baseline", "nan", "raise"))
        index = self.fitted.user_index if side == "user" else self.fitted.item_index
        positions = index.look_up(ids, side)
        if unknown == "raise" and positions.min(initial=0) < 0:
            first = np.asarray(ids[[positions.argmin()]]).tolist()[0]
            raise ValueError(f"{side} {first!r} is unknown to this model")
        return positions

    @property
    def user_ids_(self) -> np.ndarray:
        return self.fitted.user_index.labels

    @property
    def item_ids_(self) -> np.ndarray:
        return self.fitted.item_index.labels

    @property
    def user_factors_(self) -> np.ndarray:
        return _read_only(self.fitted.form.user_factors)

    @property
    def item_factors_(self) -> np.ndarray:
        return _read_only(self.fitted.form.item_factors)

    @property
    def user_biases_(self) -> np.ndarray:
        return _read_only(self.fitted.form.users.biases)

    @property
    def item_biases_(self) -> np.ndarray:
        return _read_only(self.fitted.form.items.biases)

    @property
    def offset_(self) -> float:
        return self.fitted.form.offset

    @property
    def rank_(self) -> int:
        return self.fitted.form.rank

    @property
    def scale_(self) -> tuple[float, float] | None:
        """The range to which predictions are clipped, if any."""
        return self.fitted.scale
