"""The fit of a `Blend`: its parts without some pairs, its rankers on those pairs, and
its parts again on all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcfast.base import with_entries
from mcfast.data.blockwise import Sharded
from mcfast.data.ratings import Ratings
from mcfast.data.sparse import SparseRows
from mcfast.models.ensemble.blend import Blend, gains_of
from mcfast.models.ensemble.facts import ItemFacts
from mcfast.models.ensemble.learning import hold_out, learned
from mcfast.models.ensemble.parts import (
    ClosenessPart,
    EasePart,
    FactorPart,
    NeighbourPart,
    Part,
    PicksPart,
    SlimPart,
)
from mcfast.models.ensemble.taste import Taste
from mcfast.models.ensemble.user_part import UserPart
from mcfast.models.implicit.implicit_als import ImplicitALS, usual_rank
from mcfast.models.implicit.scorer import ImplicitScorer
from mcfast.models.neighbours.ease import EASEScorer, usual_reg
from mcfast.models.neighbours.scorer import NeighbourScorer, Recipe
from mcfast.models.neighbours.search import Regression
from mcfast.scoring.counts import as_pattern
from mcfast.scoring.scorer import Users

# These settings were chosen on validation shares of seven sets of clicks and three of
# ratings.
_RECIPE = Recipe(n_neighbours=200, user_damping=0.5, item_damping=0.5, longest_row=400)
_REGRESSIONS = {
    NeighbourPart: Regression(30.0, 3.0, 0.0, n_passes=2),
    SlimPart: Regression(5.0, 0.3, 0.0, n_passes=3),
}
_SWEEPS, _WARM_SWEEPS, _LARGEST_RANK = 8, 3, 128
_PICKS_SWEEPS, _PICKS_WARM_SWEEPS = 6, 2
# Beyond this many pairs the fit's time counts for more than its last percent. On
# ratings `BayesianMF` takes its share.
_MANY_PAIRS, _FEW_SWEEPS, _FEW_WARM_SWEEPS, _SMALL_RANK = 3_000_000, 5, 1, 64
_EASE_ITEMS = 2500  # a fifth of a second, and 25 MB
# If a smaller share of the pairs was held out, the item-item parts are not fitted
# again. Ratings rely less on them.
_NEGLIGIBLE, _NEGLIGIBLE_OF_RATINGS = 0.02, 0.1


@dataclass
class BlendFit:
    """It fits `als`, which holds the user's parameters, in place."""

    ratings: Ratings
    taste: Taste | None
    als: ImplicitALS
    max_iter: int | None
    tol: float | None
    n_jobs: int | None

    def run(self, share: float, seed: int) -> Blend:
        entries, kinds = self.ratings.by_user, self._kinds()
        if (held := hold_out(entries, share, seed, self.taste is not None)) is None:
            return self._blend(entries, kinds, is_last=True)
        if (
            NeighbourPart in kinds
            and self.taste is None
            and UserPart.is_affordable(entries)
        ):
            kinds.append(UserPart)

        train = entries.select(~held.drawn)
        rows, held_out = (
            np.arange(len(held.users), dtype=np.int32),
            entries.select(held.drawn).take_rows(held.users),
        )
        if isinstance(train, Sharded):
            users = Users(
                held.users, train.take_rows(held.users), rows, entries.n_columns
            )
        else:
            users = Users(held.users, train, held.users, entries.n_columns)
        first = learned(
            self._blend(train, kinds, is_last=False), users, held_out, seed, self.n_jobs
        )
        is_close = len(train) > (
            1 - (_NEGLIGIBLE_OF_RATINGS if self.taste else _NEGLIGIBLE)
        ) * len(entries)
        del train, users, held
        return self.again(first, keep_item_parts=is_close)

    def again(self, earlier: Blend, keep_item_parts: bool = False) -> Blend:
        """The same parts fitted to all the pairs, under the same rankers. `als` goes on
        from its last fit.
        """
        others = earlier.parts[1:]
        kept = [
            part
            for part in others
            if keep_item_parts and not isinstance(part, PicksPart)
        ]
        kinds = [type(part) for part in others if part not in kept]
        blend = self._blend(
            self.ratings.by_user, kinds, True, kept, earlier.facts.n_pairs
        )
        return replace(earlier, members=blend.members, facts=blend.facts)

    def _kinds(self) -> list[type[Part]]:
        """The parts to try beside the factors. On a cluster no process has all the
        pairs, which most need.
        """
        if isinstance(self.ratings.by_user, Sharded):
            return [ClosenessPart]
        affordable: dict[type[Part], bool] = {
            EasePart: self.ratings.n_items <= _EASE_ITEMS,
            PicksPart: self.taste is not None and len(self.ratings) <= _MANY_PAIRS,
        }
        return [
            NeighbourPart,
            SlimPart,
            ClosenessPart,
            *(kind for kind, is_so in affordable.items() if is_so),
        ]

    def _blend(
        self,
        entries: SparseRows,
        kinds: Sequence[type[Part]],
        is_last: bool,
        kept: Sequence[Part] = (),
        n_pairs: int = 0,
    ) -> Blend:
        """With the usual weights."""
        gains = gains_of(entries, self.taste)
        counts = entries if self.taste is None else self.taste.counts(gains)
        parts: list[Part] = [FactorPart(self._factors(counts, is_last))]
        if PicksPart in kinds:
            parts.append(PicksPart(self._picks(gains)))
        parts += [*_other_parts(counts, kinds, self.n_jobs), *kept]
        facts = ItemFacts.of(
            gains, self.taste is not None, parts, n_pairs or len(gains)
        )
        sums = np.array([sum(part.usual_weights) for part in parts])
        blend = Blend([*parts], facts, [], sums / sums.sum(), self.taste)
        return replace(
            blend, rankers=[blend.usual_ranker(known) for known in blend.cases]
        )

    def _factors(self, counts: SparseRows, is_last: bool) -> ImplicitScorer:
        als, is_large = self.als, len(self.ratings) > _MANY_PAIRS
        if als.rank == "auto":
            n_users, n_items = (
                int(np.count_nonzero(each))
                for each in (counts.counts, counts.column_counts)
            )
            als.rank = min(
                usual_rank(n_users, n_items),
                _SMALL_RANK if is_large and self.taste else _LARGEST_RANK,
            )
        cold, warm = (
            (_FEW_SWEEPS, _FEW_WARM_SWEEPS) if is_large else (_SWEEPS, _WARM_SWEEPS)
        )
        als.max_iter, als.tol = warm if als.__sklearn_is_fitted__() else cold, 0
        if is_last and self.tol:
            als.max_iter, als.tol = self.max_iter or ImplicitALS.max_iter, self.tol
        elif is_last and self.max_iter:
            als.max_iter = self.max_iter
        return self._fitted(als, counts)

    @cached_property
    def _picks_als(self) -> ImplicitALS:
        shared = {
            name: getattr(self.als, name)
            for name in ("n_jobs", "random_state", "verbose")
        }
        return ImplicitALS(
            min(int(self.als.rank), _SMALL_RANK), tol=0, warm_start=True, **shared
        )

    def _picks(self, gains: SparseRows) -> ImplicitScorer:
        als = self._picks_als
        als.max_iter = (
            _PICKS_WARM_SWEEPS if als.__sklearn_is_fitted__() else _PICKS_SWEEPS
        )
        return self._fitted(als, PicksPart.picks(gains))

    def _fitted(self, als: ImplicitALS, counts: SparseRows) -> ImplicitScorer:
        scorer = als.fit(with_entries(self.ratings, counts)).fitted.scorer
        assert isinstance(scorer, ImplicitScorer)
        return scorer


def _other_parts(
    counts: SparseRows, kinds: Sequence[type[Part]], n_jobs: int | None
) -> list[Part]:
    parts: list[Part] = []
    if sparse := [kind for kind in _REGRESSIONS if kind in kinds]:
        regressions = [_REGRESSIONS[kind] for kind in sparse]
        scorers = NeighbourScorer.learn_together(
            as_pattern(counts), _RECIPE, regressions, n_jobs
        )
        parts += [kind(scorer) for kind, scorer in zip(sparse, scorers, strict=True)]
    if EasePart in kinds:
        pattern = as_pattern(counts)
        parts.append(EasePart(EASEScorer.solve(pattern, usual_reg(pattern), n_jobs)))
    return parts + [kind() for kind in (ClosenessPart, UserPart) if kind in kinds]
