"""The fit of a `TimedBlend`: its parts on the past, its rankers on the future, and its
parts again on all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mcfast.data.events import totals
from mcfast.data.sparse import SparseRows
from mcfast.models.ensemble.blend import Blend
from mcfast.models.ensemble.fitting import BlendFit
from mcfast.models.ensemble.learning import learned
from mcfast.models.ensemble.parts import NeighbourPart, Part
from mcfast.models.ensemble.temporal.blend import TimedBlend, happened
from mcfast.models.ensemble.temporal.parts import (
    RecentPart,
    RepeatPart,
    TimePart,
    TransitionPart,
    TrendPart,
)
from mcfast.models.ensemble.temporal.plan import Plan, make_plan
from mcfast.scoring.counts import positive_counts
from mcfast.scoring.scorer import Users

# Twice as many gained 1% on validation shares, in half as much time again.
_MOST_USERS = 12_000
# People rate in sittings what they saw long before, so the next rating is only part of
# what they would like. Holding out this share too gave up half of the gain on the next
# film, and kept nearly all the quality on random ones.
_RANDOM_SHARE = 0.1


@dataclass(kw_only=True)
class TimedFit(BlendFit):
    events: SparseRows  # with times. On counts, a pair may repeat

    def __post_init__(self) -> None:
        self.events = happened(self.events, self.taste is None)

    def run(self, share: float, seed: int) -> Blend:
        events = self.events
        if not share or (plan := make_plan(events, seed)) is None:
            return super().run(share, seed)
        held_out = plan.future
        if self.taste is not None and not plan.by_calendar:
            held_out = held_out | events.draw(_RANDOM_SHARE, seed % 2**63)
        if held_out.all():
            return super().run(share, seed)
        past, future = events.select(~held_out), totals(events.select(held_out))
        train = totals(past)
        first = self._timed_blend(plan, past, train)
        # No list could have held the others.
        future = future.select(train.column_counts[future.indices] > 0)
        judged = np.flatnonzero((future.counts > 0) & (train.counts > 0))
        judged = np.sort(
            np.random.default_rng(seed).permutation(judged)[:_MOST_USERS]
        ).astype(np.int32)
        users = Users(judged, train, judged, train.n_columns, events=past)
        # The plan's tests have chosen the parts already.
        return self.again(
            learned(
                first, users, future.take_rows(judged), seed, self.n_jobs, prune=False
            )
        )

    def _timed_blend(
        self, plan: Plan, past: SparseRows, train: SparseRows
    ) -> TimedBlend:
        """With the usual weights. Beside a trend or an order, the further item-item
        parts add nothing.
        """
        changes = plan.has_order or plan.half_life is not None
        parts: list[Part] = [RecentPart()] if changes else []
        if plan.has_order:
            parts.append(TransitionPart.of(past, self.n_jobs))
        if plan.half_life and plan.by_calendar:
            parts.append(TrendPart.of(past, plan.half_life))
        if plan.has_repeats:
            parts.append(RepeatPart.of(past))
        counts = positive_counts(train) if self.taste is None else train
        plain = self._blend(
            counts,
            [NeighbourPart] if changes else self._kinds(),
            is_last=False,
            kept=parts,
        )
        return TimedBlend(
            plain.members,
            plain.facts,
            plain.rankers,
            plain.shares,
            self.taste,
            None,
            plan.half_life,
        )

    def again(self, earlier: Blend, keep_item_parts: bool = False) -> Blend:
        timed = [part for part in earlier.parts if isinstance(part, TimePart)]
        blend = super().again(
            replace(
                earlier, members=earlier.members[: len(earlier.members) - len(timed)]
            ),
            keep_item_parts,
        )
        if not isinstance(blend, TimedBlend):
            return blend
        blend.members += [
            part.learned_again(self.events, self.n_jobs) for part in timed
        ]
        return blend.with_recent_popularity(self.events)
