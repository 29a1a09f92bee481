"""What time adds to a rating: effects that last for a period, and trends.

Periods run from a user's burst of ratings in one second, through the mood of a day, to an item's or everybody's
standing over months. Trends are straight lines through a user's or an item's own span of time.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcfast.data.blockwise import blockwise, factorize, look_up
from mcfast.data.sparse import SparseRows
from mcfast.models.form import Form, Side
from mcfast.models.probabilistic.bayesian.beliefs import Beliefs
from mcfast.models.probabilistic.bayesian.evidence import Evidence
from mcfast.models.problem import Problem
from mcfast.models.ridge import solve_rows

_DAY = 86_400
_USER_PERIODS = (1, 300, _DAY, 30 * _DAY)  # in seconds
_ITEM_PERIODS_A_SPAN, _SHARED_PERIODS_A_SPAN = 8, 32
_LEAST_SHARING = 0.02  # of the entries must share a period with another, or its effects are mere noise
_MAX_PERIODS = 2**30
_LEARNING_SWEEPS = (1, 2, 4, 6, 9, 13)
_TYPICAL_PENALTY = 10.0
_TREND_PENALTIES = (2.0, 10.0, 40.0, 160.0)
_TREND_REACH = 2.0  # in standard deviations of a row's times: a trend goes no further


def _widths(times: np.ndarray) -> list[tuple[str, float]]:
    """(whose, how long) for each kind of period."""
    latest, span = np.nanmax(times), np.nanmax(times) - np.nanmin(times)
    if not span > 0:
        return []
    # Dates and Unix times (in seconds down to nanoseconds) follow the calendar; any other clock, its own span.
    second = next((1000.0**k for k in range(4) if 1e7 < abs(latest) / 1000.0**k < 1e10), None)
    whole = np.all(np.isnan(times) | (times == np.rint(times)))
    own = [second * period for period in _USER_PERIODS] if second else [1.0] * int(whole) + [span / 256, span / 16]
    widths = [("user", width) for width in own] + [("item", span / _ITEM_PERIODS_A_SPAN)]
    return [*widths, ("all", span / _SHARED_PERIODS_A_SPAN)]


@blockwise()
def _keys(term: dict[str, Any], serials: np.ndarray, times: np.ndarray) -> np.ndarray:
    """One integer for each (owner, period); -1 where the time or the owner is unknown."""
    periods = np.floor(np.minimum(times, term["lasts_until"]) / term["width"]) - term["first_period"]
    valid = (periods >= 0) & (periods < 4 * _MAX_PERIODS) & (serials > 0)
    return np.where(valid, (serials.astype(np.int64) << 32) + np.where(valid, periods, 0).astype(np.int64), -1)


@blockwise(per_row=("users",))
def _residuals(
    entries: SparseRows, users: Side, items: Side, rank: int, offset: float, n_jobs: int | None
) -> np.ndarray:
    return entries.values - Form(rank, users, items, offset).score(entries.rows(), entries.indices, n_jobs)


class Periods:
    """One kind of period: an effect for each, Gaussian around zero with a learned variance."""

    def __init__(self, entries: SparseRows, times: np.ndarray, owner: str, width: float) -> None:
        # What holds for everybody or for an item is taken to last; a user's mood is not.
        lasts_until = np.inf if owner == "user" else float(np.nanmax(times))
        self.term: dict[str, Any] = {"owner": owner, "width": width, "lasts_until": lasts_until}
        self.term["first_period"] = float(np.floor(np.nanmin(times) / width))
        positions = entries.rows() if owner == "user" else entries.indices * (owner == "item")
        codes, self.keys = factorize(_keys(self.term, positions + 1, times))
        # As a matrix whose columns are the periods, sums over periods are the usual kernels'.
        self.membership = replace(entries, indices=codes.astype(np.int32), n_columns=len(self.keys))
        self.weights = np.where(self.keys < 0, 0, self.membership.column_sums(entries.weights)).astype(np.float32)
        self.effects = np.zeros(len(self.keys), entries.values.dtype)
        self.variance, self.doubt = 0.02, 0.0

    def is_worth_learning(self) -> bool:
        return int(np.count_nonzero(self.weights)) < (1 - _LEAST_SHARING) * len(self.membership)

    def learn(self, residuals: np.ndarray, noise: float, n_jobs: int | None) -> None:
        """Refit the effects, and keep `residuals` up to date."""
        weights = self.membership.weights
        sums = self.membership.column_sums(residuals if weights is None else residuals * weights, n_jobs=n_jobs)
        sums = (sums + self.weights * self.effects) * (self.weights > 0)
        for _ in range(2):  # MacKay's update
            inverse = 1 / (self.weights + noise / self.variance)
            effects, determined = sums * inverse, self.weights @ inverse
            self.variance = max(effects @ effects / (determined + 1e-9), 1e-8)
        self.doubt = float(noise * determined / len(residuals))
        residuals -= look_up((effects - self.effects).astype(residuals.dtype), self.membership.indices)
        self.effects[:] = effects

    def saved(self) -> dict[str, Any]:
        order = np.argsort(self.keys)
        learned = {"keys": self.keys[order], "effects": self.effects[order].astype(np.float32)}
        return self.term | learned | {"variance": float(self.variance), "doubt": float(self.doubt)}


class TimedEvidence(Evidence):
    """The entries less the periods' effects, which are learned between sweeps from what the factors leave."""

    def __init__(self, problem: Problem, times: np.ndarray) -> None:
        super().__init__(problem)
        entries, self.times = problem.by_user, times
        span = np.nanmax(times) - np.nanmin(times)
        kinds = (
            Periods(entries, times, owner, width) for owner, width in _widths(times) if span < _MAX_PERIODS * width
        )
        self.periods = [periods for periods in kinds if periods.is_worth_learning()]
        self.explained = np.zeros_like(entries.values)

    def update(
        self,
        side: str,
        own: Beliefs,
        other: Beliefs,
        prior_precisions: np.ndarray,
        noise: float,
        overshoot: float = 0.0,
    ) -> np.ndarray:
        doubt = sum(periods.doubt for periods in self.periods)
        return super().update(side, own, other, prior_precisions, noise, overshoot) + doubt * self.counts[side]

    def _left_by(self, form: Form) -> np.ndarray:
        users, items, n_jobs = form.users, form.items, self.problem.n_jobs
        return _residuals(self.entries["user"], users, items, form.rank, form.offset, n_jobs).astype(self.dtype)

    def learn(self, sweep: int, form: Form, noise: float) -> None:
        if sweep not in _LEARNING_SWEEPS or not self.periods:
            return
        residuals = self._left_by(form)
        self.explained += residuals
        for periods in reversed(self.periods):
            periods.learn(residuals, noise, self.problem.n_jobs)
        self.explained -= residuals
        rest = replace(self.problem.by_user, values=self.problem.by_user.values - self.explained, times=None)
        self.entries = {"user": rest, "item": rest.transposed(self.problem.n_jobs)}

    def typical_effects(self) -> dict[str, np.ndarray]:
        """The average effect on each user's and each item's ratings, for predictions that come with no time."""
        entries, n_jobs = self.entries["user"], self.problem.n_jobs
        by_user = entries.row_sums(self.explained, n_jobs=n_jobs) / self.counts["user"].clip(1)
        by_item = entries.column_sums(self.explained, n_jobs=n_jobs) - entries.column_sums(None, by_user, n_jobs)
        return {"user": by_user, "item": by_item / (self.counts["item"] + _TYPICAL_PENALTY)}

    def trends(self, form: Form, factors: dict[str, Side], rank: int, seed: int) -> dict[str, Trend]:
        """Fit each side's trend to what is left: users' biases and factors, and items' biases."""
        left = replace(self.entries["user"], values=self._left_by(form), times=self.times)
        n_jobs = self.problem.n_jobs
        return {
            "user": _fit_trend(left, factors["item"], rank, seed, n_jobs),
            "item": _fit_trend(left.transposed(n_jobs), factors["user"], 0, seed, n_jobs),
        }


@dataclass
class Trend:
    spans: np.ndarray  # each row's mean time, and the inverse of their standard deviation
    slopes: Side


def _lateness(spans: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.nan_to_num((times - spans[:, 0]) * spans[:, 1]).clip(-_TREND_REACH, _TREND_REACH)


def _fit_trend(left: SparseRows, other: Side, rank: int, seed: int, n_jobs: int | None) -> Trend:
    """Ridge regression on lateness x (1, the other side's factors), keeping what pays on held-out entries."""
    assert left.times is not None
    dtype, rows, timed = left.values.dtype, left.rows(), ~np.isnan(left.times)
    counts = left.row_sums(timed.astype(np.float32), n_jobs=n_jobs).clip(1)
    means = left.row_sums(np.nan_to_num(left.times), n_jobs=n_jobs) / counts
    late = np.nan_to_num(left.times - look_up(means, rows))
    spread = np.sqrt(left.row_sums(late**2, n_jobs=n_jobs) / counts)
    # A few minutes show no trend, however they are stretched.
    spans = np.column_stack([means, 1 / (spread + (np.median(spread) + 0.1 * spread.mean() or 1.0))])
    lateness = np.clip(late * look_up(spans[:, 1], rows), -_TREND_REACH, _TREND_REACH).astype(dtype)
    del late
    lateness *= np.abs(lateness) >= 1e-3
    targets = np.divide(left.values, lateness, out=np.zeros_like(lateness), where=lateness != 0)
    scaled = replace(
        left, values=targets, weights=lateness**2 * (1 if left.weights is None else left.weights), times=None
    )
    other = replace(other, biases=np.zeros_like(other.biases))

    def fitted(entries: SparseRows, rank: int, penalty: float) -> Side:
        basis = other if rank else Side.zeros(len(other), 0, dtype)
        slopes = Side.zeros(entries.n_rows, rank, dtype)
        solve_rows(entries, slopes, basis, rank, penalty, bias_penalty=penalty, cg_steps=2, n_jobs=n_jobs)
        return slopes

    drawn = scaled.draw(0.1, seed)
    train, held_out = scaled.select(~drawn), scaled.select(drawn)

    def error(slopes: Side, rank: int) -> float:
        basis = other if rank else Side.zeros(len(other), 0, dtype)
        return float(np.sum(held_out.weights * _residuals(held_out, slopes, basis, rank, 0.0, n_jobs) ** 2))

    errors = {
        (r, penalty): error(fitted(train, r, penalty), r) for r in sorted({0, rank}) for penalty in _TREND_PENALTIES
    }
    best = min(errors, key=errors.__getitem__)
    none = Side.zeros(left.n_rows, 0, dtype)
    return Trend(spans, fitted(scaled, *best) if errors[best] < error(none, 0) else none)


def time_effects(
    terms: list[dict[str, Any]], form: Form, users: np.ndarray, items: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each pair's time adds to its timeless score, and the variance of that, in standard deviations."""

    def extra(side: str, name: str) -> np.ndarray:
        array, positions = (form.users.extras[name], users) if side == "user" else (form.items.extras[name], items)
        return (array[positions].T * (positions >= 0)).T

    effects, variances = np.zeros(len(times)), np.zeros(len(times))
    for side in ("user", "item"):
        slopes = extra(side, "slopes")
        rates = slopes[:, 0]
        if slopes.shape[1] > 1:
            rates = rates + np.einsum("ij,ij->i", slopes[:, 1:], form.item_factors[items]) * (items >= 0)
        effects += rates * _lateness(extra(side, "spans"), times) - extra(side, "typical")
    for term in terms:
        serials = np.ones(len(times), np.int32) if term["owner"] == "all" else extra(term["owner"], "serial")
        keys = _keys(term, serials, times)
        places = np.searchsorted(term["keys"], keys).clip(max=len(term["keys"]) - 1)
        found = (term["keys"][places] == keys) & (keys >= 0)
        effects += np.where(found, term["effects"][places], 0)
        variances += np.where(found, term["doubt"], term["variance"])
    timeless = np.isnan(times)
    return np.where(timeless, 0, effects), np.where(timeless, sum(term["variance"] for term in terms), variances)
