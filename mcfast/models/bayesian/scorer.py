"""The fitted state of `BayesianMF`: its predictions, their variances, and new rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import scipy.sparse

from mcfast._parameters import Amount, Flag, Number, Positive, number
from mcfast.data.features import Matrix
from mcfast.data.sparse import SparseRows
from mcfast.linalg.products import multiply
from mcfast.models.bayesian.cold_start import ColdStartPrior
from mcfast.models.bayesian.drift import time_effects
from mcfast.models.bayesian.likelihood import noise_precisions
from mcfast.models.bayesian.link import LogLink
from mcfast.models.bayesian.pattern import PatternFeatures
from mcfast.models.bayesian.periods import PeriodEffects
from mcfast.models.bayesian.posterior import Posterior, PosteriorFactors
from mcfast.models.bayesian.screening import WILD, constant_rows
from mcfast.models.bayesian.tails import working_values
from mcfast.models.side_features import Encodings
from mcfast.scoring.factors import take_rows
from mcfast.scoring.fold_in import FactorScorer
from mcfast.scoring.low_rank import LowRank
from mcfast.scoring.scorer import SIDES, Filter, Lists, Users

_FOLD_IN_ROUNDS = 3
_TIMED_FIELDS = ("serial", "typical", "spans", "slopes")


@dataclass
class FittedPrior:
    """All that new rows of one side need, in standard deviations."""

    pattern: PatternFeatures
    cold_start: ColdStartPrior
    coefficients: Annotated[np.ndarray, "vectors+2+features, rank+1"]
    variances: Annotated[np.ndarray, "rank+1"]
    noise: Positive
    # For side features that were too many.
    projection: Annotated[np.ndarray, "all_features, features"] | None


@dataclass(eq=False, kw_only=True)
class BayesianScorer(FactorScorer, saved_as="bayesian"):
    users: PosteriorFactors
    items: PosteriorFactors
    noise_: Amount
    unit_: Positive  # the standard deviation by which the values were divided
    mean_: Number
    biases: Flag
    priors: dict[str, FittedPrior]  # by side
    periods: list[PeriodEffects] | None  # None in a model without times
    encodings_: Encodings
    link: LogLink | None = None  # with one, all of the above is on its scale
    heavy_tails: Flag = False  # whether a new row's values can be outliers
    # The fewest ratings of a constant rater.
    least_constant: Annotated[int, number(1, integer=True)] | None = None

    def is_consistent(self) -> bool:
        timed = [
            getattr(self.side(side), name) for side in SIDES for name in _TIMED_FIELDS
        ]
        complete = all(
            (array is not None) == self.uses_time for array in timed
        ) and set(self.priors) == set(SIDES)
        complete &= (self.users.is_constant is None) == (self.least_constant is None)
        return complete and super().is_consistent()

    @property
    def link_(self) -> str:
        return "identity" if self.link is None else "log"

    @property
    def is_linear(self) -> bool:
        return self.link is None

    @property
    def uses_time(self) -> bool:
        return self.periods is not None

    @property
    def has_context(self) -> bool:
        return self.uses_time or bool(self.encodings_)

    def time_effects(
        self, users: np.ndarray, items: np.ndarray, times: np.ndarray | None
    ) -> np.ndarray | float:
        if times is None or self.periods is None:
            return 0.0
        return self.unit_ * time_effects(self.periods, self, users, items, times)[0]

    def linear_scores(
        self,
        users: np.ndarray,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        """On the link's scale."""
        scores = self.score(users, items, n_jobs)
        if self.biases and users.min(initial=0) < 0:
            scores[(users & items) < 0] = self.mean_
        if self.uses_time:
            scores += self.time_effects(users, items, times)
        return scores

    def _in_units(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.link is None else self.link.mean(scores)

    def score_pairs(
        self,
        users: Users,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        return self._in_units(self.linear_scores(users.positions, items, times, n_jobs))

    def score_items(self, users: Users, n_jobs: int | None) -> np.ndarray:
        return self._in_units(super().score_items(users, n_jobs))

    def score_chosen(
        self, users: Users, items: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        return self._in_units(super().score_chosen(users, items, n_jobs))

    def top_n(self, users: Users, n: int, skip: Filter, n_jobs: int | None) -> Lists:
        items, scores = super().top_n(users, n, skip, n_jobs)
        return items, self._in_units(scores)

    def contributions(self, user: Users, item: int, n_jobs: int | None) -> np.ndarray:
        """With a link, the parts on its scale share out what they change in the data's
        units.
        """
        if self.link is None:
            return super().contributions(user, item, n_jobs)
        parts = replace(self, link=None).contributions(
            Users.new(self.link.forward(user.histories)), item, n_jobs
        )
        score = self.score(user.positions, np.array([item], np.int32), n_jobs)
        return (
            parts
            * (self.link.mean(score) - self.link.mean(score - parts.sum()))
            / (parts.sum() or 1)
        )

    def deviations(
        self,
        users: np.ndarray,
        items: np.ndarray,
        times: np.ndarray | None,
        n_jobs: int | None,
    ) -> np.ndarray:
        """The standard deviation of each pair's rating around its score, noise
        included.
        """
        (of_user, distinct_users), (of_item, distinct_items) = (
            pd.factorize(users),
            pd.factorize(items),
        )
        x, y = (
            self._posterior(self.users, "user", distinct_users),
            self._posterior(self.items, "item", distinct_items),
        )
        # The variance of x . y and the noise's are sums of products, and so the scores
        # of wider factors.
        item_squares = y.means**2
        item_squares[:, 1:] += y.variances[:, 1:]
        noise = (self.noise_ / self.unit_) ** 2
        left = np.column_stack([x.variances, x.means**2, noise / x.precisions])
        right = np.column_stack([item_squares, y.variances, 1 / y.precisions])
        variances = LowRank.of(left, right, self.dtype).score(
            of_user.astype(np.int32), of_item.astype(np.int32), n_jobs
        )
        if self.periods is not None:
            times = np.full(len(variances), np.nan) if times is None else times
            variances += time_effects(self.periods, self, users, items, times)[1]
        deviations = self.unit_ * np.sqrt(variances)
        if self.link is None:
            return deviations
        return self.link.deviation(
            self.linear_scores(users, items, times, n_jobs), deviations
        )

    def _posterior(
        self, rows: PosteriorFactors, side: str, positions: np.ndarray
    ) -> Posterior:
        """Some of a fitted side's rows, back in standard deviations. Position -1 has
        the cold-start prior.
        """
        cold, size = self.priors[side].cold_start, self.rank_ + 1
        posterior = Posterior.blank(len(positions), size, self.dtype)
        factors = take_rows(rows.factors, positions, rows.unknown[: size - 1])
        posterior.means[:, 1:size] = factors / math.sqrt(self.unit_)
        posterior.biases[:] = (
            take_rows(rows.biases, positions) / self.unit_ + cold.mean[0]
        )
        posterior.variances[:, :size] = take_rows(
            rows.variances, positions, cold.variances
        )
        posterior.precisions[:] = take_rows(rows.precisions, positions, 1)
        return posterior

    def fold_in(
        self, entries: SparseRows, side: str, other: Any, n_jobs: int | None
    ) -> PosteriorFactors:
        return self.refine(entries, side, other, None, n_jobs)

    def refine(
        self, entries: SparseRows, side: str, other: Any, start: Any, n_jobs: int | None
    ) -> PosteriorFactors:
        """The rounds only learn each row's noise level and prior scale, so one is
        enough where `start` has those.
        """
        if entries.weights is not None:
            entries = entries.select(entries.weights > 0)
        if other.is_constant is not None and other.is_constant.any():
            entries = entries.select(~other.is_constant[entries.indices])
        entries = entries if self.link is None else self.link.forward(entries)
        # Only the rows that the entries point to are converted, so one new user costs
        # nothing like the catalogue.
        used, entries = (
            entries.used_columns()
            if len(entries) < len(other)
            else (np.arange(len(other)), entries)
        )
        entries, n = (
            entries.standardized(self.mean_, self.unit_, self.dtype),
            entries.n_rows,
        )
        sums = multiply(
            entries.with_values(np.ones_like(entries.values)),
            other.pattern[used],
            n_jobs,
        )
        prior, size = self.priors[side], self.rank_ + 1
        features = np.hstack(
            [
                prior.pattern(entries.counts, sums),
                np.tile(prior.cold_start.usual_features, (n, 1)),
            ]
        )
        own = (
            Posterior.blank(n, size, self.dtype)
            if start is None
            else self._posterior(start, side, np.arange(n))
        )
        own.prior_means[:, :size] = features @ prior.coefficients
        others = self._posterior(other, "item" if side == "user" else "user", used)
        wild = np.abs(entries.values) > WILD if self.heavy_tails else np.False_
        working = (
            entries.with_values(entries.values.clip(-WILD, WILD))
            if wild.any()
            else entries
        )
        for done in range(_FOLD_IN_ROUNDS if start is None else 1):
            if done or start is not None:
                own.learn_prior_scales(own.squared_deviations(), 1 / prior.variances)
            if done and wild.any():
                means = LowRank(own.as_means(), others.as_means(), offset=-1.0)
                fitted = means.score(entries.rows(), entries.indices, n_jobs).astype(
                    self.dtype
                )
                tamed = working_values(entries, fitted, prior.noise, by_columns=False)
                working = entries.with_values(np.where(wild, tamed, entries.values))
            errors = own.update(
                working, others, 1 / prior.variances, prior.noise, n_jobs
            )
            own.precisions[:] = noise_precisions(
                side, entries.counts, errors, prior.noise
            )
        unrated = np.flatnonzero(entries.counts == 0)
        own.put(
            unrated,
            np.arange(size),
            prior.cold_start.posterior(len(unrated), self.dtype),
        )
        new = self._new_rows(side, own)
        if side == "user" and self.least_constant is not None:
            new.is_constant = constant_rows(entries, self.least_constant)
        return new

    def with_described(self, side: str, features: Matrix) -> Self:
        prior = self.priors[side]
        own = prior.cold_start.posterior(
            features.shape[0], self.dtype, projected(features, prior.projection)
        )
        return self.with_rows(side, self._new_rows(side, own))

    def _new_rows(self, side: str, posterior: Posterior) -> PosteriorFactors:
        """In the data's units, with no part in the pattern and no trend."""
        new = (self.users if side == "user" else self.items).take(
            np.full(len(posterior.biases), -1)
        )
        new.factors[:] = posterior.means[:, 1 : posterior.size] * np.sqrt(
            np.float64(self.unit_)
        )
        new.biases[:] = (
            (posterior.biases - self.priors[side].cold_start.mean[0])
            * self.biases
            * self.unit_
        )
        new.variances[:], new.precisions[:] = (
            posterior.variances[:, : posterior.size],
            posterior.precisions,
        )
        return new

    def without_users(self) -> Self:
        """Without any effect of time too, since a period may hold a single rating."""
        encodings = {
            side: encoding
            for side, encoding in self.encodings_.items()
            if side != "user"
        }
        bare = super().without_users()
        timeless: dict[str, Any] = dict.fromkeys(_TIMED_FIELDS)
        return replace(
            bare,
            users=replace(bare.users, **timeless),
            items=replace(bare.items, **timeless),
            periods=None,
            encodings_=encodings,
        )


def projected(matrix: Matrix, projection: np.ndarray | None) -> np.ndarray:
    if projection is not None:
        return matrix @ projection
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
