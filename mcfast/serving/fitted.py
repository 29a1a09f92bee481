"""`Fitted`: a scorer, with the ids and ratings that turn its positions into answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcfast._checks import check_choice
from mcfast.data.event_types import EventTypes, conversion_rates, of_types
from mcfast.data.features import Matrix
from mcfast.data.ids import IdIndex
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.errors import NoRatingsError
from mcfast.scoring.scorer import Scorer, Users
from mcfast.serving.activity import expected_activity


@dataclass(frozen=True, eq=False)
class Fitted:
    """It never changes, so a call that holds one is safe from a `fit` or `update` in
    another thread.
    """

    scorer: Scorer
    user_index: IdIndex
    item_index: IdIndex
    ratings: Ratings | None
    # "counts" if the scores rank items, and None if they predict the values.
    input_kind: str | None
    scale_: tuple[float, float] | None  # the range to which predictions are clipped
    history_: pd.DataFrame
    converged_: bool
    # The attributes that `tune` adds.
    tuning: dict[str, Any] = field(default_factory=dict)
    # Each described side's encoded rows, kept for a refit.
    features: dict[str, Matrix] = field(default_factory=dict)
    # This many more ratings; None where the fit had input that was not kept.
    refit_after: int | None = None
    # Each item's number of users, where the ratings were not kept.
    item_counts: np.ndarray | None = None
    # The timed events of pairs whose purchases all went back. An update may need them.
    cancelled: Ratings | None = None
    # Those of the ratings. A model without its ratings needs them to read histories.
    event_types: EventTypes | None = None
    n_jobs: int | None = -1

    @property
    def predictor(self) -> Scorer:
        """What predicts values. It is the `scorer`, unless that only orders lists."""
        return getattr(self.scorer, "predictor", None) or self.scorer

    @property
    def only_ranks(self) -> bool:
        """Whether a list's scores order the items, rather than predict their values."""
        return self.input_kind == "counts" or self.predictor is not self.scorer

    @property
    def lists_follow_time(self) -> bool:
        """Whether the lists are of what comes next. A predicted rating's are not."""
        return self.only_ranks and self.scorer.uses_time

    @property
    def user_ids_(self) -> np.ndarray:
        return self.user_index.labels

    @property
    def item_ids_(self) -> np.ndarray:
        return self.item_index.labels

    @property
    def event_types_(self) -> list[str] | None:
        return None if self.event_types is None else self.event_types.names

    @property
    def target_(self) -> list[str] | None:
        return None if self.event_types is None else self.event_types.targets or None

    @property
    def conversion_rates_(self) -> dict[str, float] | None:
        types = self.event_types
        if types is None or not types.targets or self.entries is None:
            return None
        rates = conversion_rates(self.entries, types.bits, types.target_bits)
        return {
            name: rate
            for name, rate in zip(types.names, rates.tolist(), strict=True)
            if name not in types.targets
        }

    @property
    def target_bits(self) -> int:
        return 0 if self.event_types is None else self.event_types.target_bits

    @property
    def is_timed(self) -> bool:
        """Whether it was given times, as far as it can tell."""
        has_times = self.entries is not None and self.entries.times is not None
        return has_times or self.scorer.uses_time or self.predictor.uses_time

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    @cached_property
    def activity(self) -> np.ndarray:
        return expected_activity(self.training_ratings("audiences need"))

    @property
    def holds_counts(self) -> bool:
        return self.input_kind == "counts" or (
            self.ratings is not None and self.ratings.kind == "counts"
        )

    @property
    def entries(self) -> SparseRows | None:
        return None if self.ratings is None else self.ratings.by_user

    def attribute(self, name: str, otherwise: Any = None) -> Any:
        """One of the model's attributes, whose names end in an underscore."""
        owner = next(
            (
                each
                for each in (self, *self.scorer.attribute_sources)
                if hasattr(each, name)
            ),
            None,
        )
        return (
            self.tuning.get(name, otherwise) if owner is None else getattr(owner, name)
        )

    def attribute_names(self) -> set[str]:
        names = {
            name
            for each in (self, *self.scorer.attribute_sources)
            for name in dir(each)
        } | self.tuning.keys()
        return {
            name for name in names if name.endswith("_") and not name.startswith("_")
        }

    def index(self, side: str) -> IdIndex:
        return self.user_index if side == "user" else self.item_index

    def training_ratings(self, purpose: str) -> Ratings:
        if self.ratings is None:
            raise NoRatingsError(purpose)
        return self.ratings

    def positions(self, side: str, ids: Any, unknown: str = "baseline") -> np.ndarray:
        """The position of each id, and -1 for one that the model has not met unless
        `unknown` is "raise".
        """
        check_choice("unknown", unknown, ("baseline", "nan", "raise"))
        positions = self.index(side).look_up(ids, side)
        if unknown == "raise" and positions.min(initial=0) < 0:
            first = np.asarray(ids[[positions.argmin()]]).tolist()[0]
            raise ValueError(f"{side} {first!r} is unknown to this model")
        return positions

    def users(self, positions: np.ndarray | None = None) -> Users:
        """The known users at these positions, or all of them."""
        positions = (
            np.arange(len(self.user_index), dtype=np.int32)
            if positions is None
            else positions
        )
        n_items = len(self.item_index)
        if (ratings := self.ratings) is None:
            return Users(positions, None, positions, n_items)
        return Users(
            positions,
            ratings.by_user,
            positions,
            n_items,
            events=ratings.events,
            of_target=ratings.seen if ratings.target_bits else None,
        )

    def new_users(self, entries: SparseRows, events: SparseRows) -> Users:
        """Users who are known by these histories alone."""
        bits = self.target_bits
        return Users.new(entries, events, of_types(entries, bits) if bits else None)
