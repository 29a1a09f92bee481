"""The fit of a pipeline: its sources on part of the data, its rankers on the rest, and
its sources again on all of it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from mcfast.data.blockwise import Sharded
from mcfast.data.ratings import Ratings
from mcfast.models.default.features import FeatureExtractor
from mcfast.models.default.feedback import ExplicitFeedback, Feedback
from mcfast.models.default.pipeline import Pipeline
from mcfast.models.default.ranker import Ranker
from mcfast.models.default.settings import Settings
from mcfast.models.default.sources.base import Log, Source
from mcfast.models.default.sources.event_types import (
    OwnEvents,
    TimedOwnEvents,
    TypedNeighbours,
)
from mcfast.models.default.sources.factors import (
    Closeness,
    MatrixFactorization,
    Picks,
    RecentItems,
)
from mcfast.models.default.sources.items import (
    ItemNeighbours,
    Slim,
    SparseWeights,
)
from mcfast.models.default.sources.popular import Popularity
from mcfast.models.default.sources.positions import Positions
from mcfast.models.default.sources.repeats import Repeats
from mcfast.models.default.sources.sequence_factors import SequenceFactors
from mcfast.models.default.sources.transitions import Transitions
from mcfast.models.default.sources.trend import Trend
from mcfast.models.default.sources.users import UserNeighbours
from mcfast.models.default.statistics import ItemStatistics
from mcfast.models.default.training.factors import FactorFits
from mcfast.models.default.training.holdout import (
    HoldOut,
    hold_out_future,
    hold_out_pairs,
)
from mcfast.models.default.training.patterns import TimePatterns, find_patterns
from mcfast.models.default.training.rankers import prior_rankers, train_rankers
from mcfast.models.implicit.implicit_als import ImplicitALS, usual_rank
from mcfast.serving.fitted import Fitted


def choose_sources(
    log: Log, patterns: TimePatterns | None, settings: Settings
) -> list[type[Source]]:
    """The sources that the data suits and affords, in the order of their features."""
    if isinstance(log.entries, Sharded):
        # On a cluster no process has all the pairs, which the others need.
        return [MatrixFactorization, Closeness]
    of_ratings = isinstance(log.feedback, ExplicitFeedback)
    has_order, has_repeats, half_life, cutoff = patterns or (False, False, None, None)
    # Beside an order or a trend, further models of who has what add nothing.
    is_steady = not has_order and half_life is None
    is_sparse = UserNeighbours.search_steps(log.entries) <= settings.most_user_steps
    target_bits = log.feedback.target_bits
    has_lead_up = bool(target_bits) and any(not bit & target_bits for bit in log.types)
    suited: dict[type[Source], bool] = {
        MatrixFactorization: True,
        Picks: is_steady and of_ratings and len(log.entries) <= settings.many_pairs,
        ItemNeighbours: True,
        Slim: is_steady,
        Closeness: is_steady,
        Popularity: is_steady,
        RecentItems: not is_steady,
        Transitions: has_order,
        SequenceFactors: has_order,
        Positions: has_order,
        Trend: half_life is not None and cutoff is not None,
        Repeats: has_repeats,
        OwnEvents: has_lead_up and patterns is None,
        TimedOwnEvents: has_lead_up and patterns is not None,
        TypedNeighbours: len(log.types) > 1,
        UserNeighbours: patterns is None and not of_ratings and is_sparse,
    }
    return [kind for kind, is_suited in suited.items() if is_suited]


def _featured_types(ratings: Ratings, settings: Settings) -> tuple[int, ...]:
    """The bits of the targets, and of the commonest other types."""
    if ratings.event_types is None:
        return ()
    return tuple(
        bit
        for place, bit in enumerate(ratings.event_types.bits)
        if place < settings.most_types or bit & ratings.target_bits
    )


class Trainer:
    """One fit. `als` has the parameters of the factors, and is left as it is."""

    def __init__(
        self,
        ratings: Ratings,
        feedback: Feedback,
        als: ImplicitALS,
        validation_fraction: float,
        settings: Settings,
    ) -> None:
        self.validation_fraction = validation_fraction
        self.settings = settings
        self.seed = als.random_state
        self.of_ratings = isinstance(feedback, ExplicitFeedback)
        types = _featured_types(ratings, settings)
        log = Log(ratings.by_user, ratings.events, feedback, None, als.n_jobs, types)
        # Times serve to list what comes next. They are ignored after a random split,
        # whose test is not the future, and on a cluster, where no process has them all.
        ignores_time = ratings.is_thinned or isinstance(ratings.events, Sharded)
        self.patterns = (
            None if ignores_time else find_patterns(log, settings, self.seed)
        )
        self.log = replace(log, half_life=self.patterns and self.patterns.half_life)
        self.kinds = choose_sources(log, self.patterns, settings)

        is_large = len(ratings) > settings.many_pairs
        rank = self._usual_rank(is_large) if als.rank == "auto" else int(als.rank)
        sweeps = settings.few_sweeps if is_large else settings.sweeps
        self.factors = FactorFits(clone(als).set_params(rank=rank), ratings, sweeps)
        shared = {
            "n_jobs": als.n_jobs,
            "random_state": self.seed,
            "verbose": als.verbose,
        }
        of_picks = ImplicitALS(min(rank, settings.small_rank), **shared)
        self.picks = FactorFits(of_picks, ratings, settings.picks_sweeps)

    def fit(
        self,
        max_iter: int | None = None,
        tol: float | None = None,
        earlier: Fitted | None = None,
    ) -> Pipeline:
        """`max_iter` and `tol` are for the last fit of the factors.

        That goes on from an `earlier` fit, whose rankers stay if its sources do.
        """
        trial = None
        if earlier is not None and isinstance(earlier.scorer, Pipeline):
            self.factors.latest = replace(earlier, scorer=earlier.scorer.factors)
            if [type(source) for source in earlier.scorer.sources] == self.kinds:
                trial = earlier.scorer
        kept: list[Source] = []
        if trial is None and (held_out := self._hold_out()) is not None:
            # The earlier factors have seen what is now hidden.
            self.factors.latest = None
            trial = self._trial(held_out)
            if self._is_negligible(held_out):
                kept = [it for it in trial.sources if isinstance(it, SparseWeights)]
            del held_out
        if trial is None:
            extractor = self._extractor(self.log, [], 0, max_iter, tol)
            return self._pipeline(extractor, *prior_rankers(extractor))
        rankers = trial.rankers
        shares = trial.shares
        n_pairs = trial.statistics.n_pairs
        del trial
        extractor = self._extractor(self.log, kept, n_pairs, max_iter, tol)
        return self._pipeline(extractor, rankers, shares)

    def _usual_rank(self, is_large: bool) -> int:
        entries = self.log.entries
        n_users = int(np.count_nonzero(entries.counts))
        n_items = int(np.count_nonzero(entries.column_counts))
        is_dear = is_large and self.of_ratings
        largest = self.settings.small_rank if is_dear else self.settings.largest_rank
        return min(usual_rank(n_users, n_items), largest)

    def _hold_out(self) -> HoldOut | None:
        if not self.validation_fraction:
            return None
        if self.patterns is not None:
            return hold_out_future(
                self.log, self.patterns.cutoff, self.settings, self.seed
            )
        return hold_out_pairs(
            self.log, self.validation_fraction, self.settings, self.seed
        )

    def _is_negligible(self, held_out: HoldOut) -> bool:
        """Whether the trial's item-item models saw nearly all of the data."""
        settings = self.settings
        share = 1 - len(held_out.log.entries) / len(self.log.entries)
        # The hidden future holds the newest items, which would have no neighbours.
        return self.patterns is None and share < (
            settings.negligible_share_of_ratings
            if self.of_ratings
            else settings.negligible_share
        )

    def _trial(self, held_out: HoldOut) -> Pipeline:
        extractor = self._extractor(held_out.log, [], 0)
        rankers, shares = train_rankers(extractor, held_out, self.settings, self.seed)
        return self._pipeline(extractor, rankers, shares)

    def _extractor(
        self,
        log: Log,
        kept: list[Source],
        n_pairs: int,
        max_iter: int | None = None,
        tol: float | None = None,
    ) -> FeatureExtractor:
        """Fit the sources that are not `kept`. `n_pairs` is as in `ItemStatistics`."""
        fitted = {type(source): source for source in kept}
        factors = self.factors.fit(log.counts, max_iter, tol)
        fitted[MatrixFactorization] = MatrixFactorization(factors)
        if Picks in self.kinds:
            fitted[Picks] = Picks(self.picks.fit(Picks.as_ones(log.gains)))
        waiting = [kind for kind in self.kinds if kind not in fitted]
        if sparse := [kind for kind in waiting if issubclass(kind, SparseWeights)]:
            fitted |= {type(it): it for it in SparseWeights.learn_together(sparse, log)}
        sources = [fitted.get(kind) or kind.learn(log) for kind in self.kinds]
        statistics = ItemStatistics.of(log, sources, n_pairs or len(log.gains))
        return FeatureExtractor(sources, statistics, log.feedback)

    def _pipeline(
        self, extractor: FeatureExtractor, rankers: list[Ranker], shares: np.ndarray
    ) -> Pipeline:
        has_plain_counts = self.patterns is None and not self.of_ratings
        counts_vary = has_plain_counts and self.log.entries.moments()[1] > 0
        return Pipeline(
            extractor.feedback,
            extractor.sources,
            extractor.statistics,
            rankers,
            shares,
            self.log.half_life,
            counts_vary,
        )
