"""`TimedBlend`: a `Blend` whose parts may use the times of the histories, and which
lists what comes next.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from mcfast.data.sparse import SparseRows
from mcfast.models.ensemble.blend import Blend
from mcfast.models.ensemble.temporal.parts import (
    RepeatPart,
    TimedBatch,
    TimePart,
    TransitionPart,
    TrendPart,
)
from mcfast.scoring.scorer import Update, Users


def happened(events: SparseRows, of_counts: bool) -> SparseRows:
    """Without those of weight 0 and, among counts, without returns and zeros."""
    keep = events.values > 0 if of_counts else np.ones(len(events), bool)
    keep = keep if events.weights is None else keep & (events.weights > 0)
    return events if keep.all() else events.select(keep)


class TimedBlend(Blend, saved_as="timed-blend"):
    @property
    def uses_time(self) -> bool:
        return True

    def batch(self, users: Users, n_jobs: int | None) -> TimedBatch:
        plain, entries, events = super().batch(users, n_jobs), None, None
        if plain.gains is not None:
            entries = events = happened(users.histories, self.taste is None)
            if users.events is not None and self._has(RepeatPart):
                events = happened(
                    users.events.take_rows(users.rows), self.taste is None
                )
        return TimedBatch(
            plain.users,
            plain.gains,
            self.factors,
            n_jobs,
            entries=entries,
            events=events,
        )

    def with_recent_popularity(self, events: SparseRows) -> Self:
        """Somebody with no history gets what sells now."""
        if self.half_life_ is None:
            return self
        trend = next((part for part in self.parts if isinstance(part, TrendPart)), None)
        recent = (trend or TrendPart.of(events, self.half_life_)).facts[:2].sum(axis=0)
        popularity = (
            self.facts.popularity * recent / np.maximum(events.column_counts, 1)
        )
        return replace(
            self, facts=replace(self.facts, popularity=popularity.astype(np.float32))
        )

    def updated(self, update: Update, n_jobs: int | None) -> Self | None:
        if (new := super().updated(update, n_jobs)) is None:
            return None
        events = happened(update.after.events, self.taste is None)
        new.members = [
            it.moved_on(update, events, n_jobs) if isinstance(it, TimePart) else it
            for it in new.members
        ]
        return new.with_recent_popularity(events)

    def is_consistent(self) -> bool:
        n_items = len(self.facts.popularity)
        return super().is_consistent() and all(
            it.fits(n_items) for it in self.parts if isinstance(it, TransitionPart)
        )

    def _has(self, kind: type[TimePart]) -> bool:
        return any(isinstance(part, kind) for part in self.members)
