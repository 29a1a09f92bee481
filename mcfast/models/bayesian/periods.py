"""Effects that last for a period: from a user's burst of ratings in one second, through
the mood of a day, to an item's or everybody's standing over months.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np

from mcfast._kernels import threads, timeline
from mcfast._parameters import Amount, Number, Positive, one_of
from mcfast.data.blockwise import blockwise, look_up
from mcfast.data.sparse import SparseRows, gather

_DAY = 86_400
_USER_PERIODS = (1, 300, _DAY, 30 * _DAY)  # in seconds
_ITEM_PERIODS_A_SPAN, _SHARED_PERIODS_A_SPAN = 8, 32
# Of the entries must share a period with another, or its effects are mere noise.
_LEAST_SHARING = 0.02
_MAX_PERIODS = 2**30


def _widths(times: np.ndarray) -> list[tuple[str, float]]:
    """(whose, how long) for each kind of period."""
    latest, span = np.nanmax(times), np.nanmax(times) - np.nanmin(times)
    if not span > 0:
        return []
    # Dates and Unix times (in seconds down to nanoseconds) follow the calendar; any
    # other clock, its own span.
    second = next(
        (1000.0**k for k in range(4) if 1e7 < abs(latest) / 1000.0**k < 1e10), None
    )
    if second:
        own = [second * period for period in _USER_PERIODS]
    else:
        own = [1.0] * int(np.all(np.isnan(times) | (times == np.rint(times)))) + [
            span / 256,
            span / 16,
        ]
    widths = [("user", width) for width in own] + [
        ("item", span / _ITEM_PERIODS_A_SPAN)
    ]
    return [*widths, ("all", span / _SHARED_PERIODS_A_SPAN)]


@dataclass
class PeriodEffects:
    """What a fitted model keeps of one kind of period."""

    owner: Annotated[str, one_of("user", "item", "all")]
    lasts_until: float  # later times count as this one
    width: Positive
    first_period: Number
    # sorted; as `timeline.period_keys` gives them.
    keys: Annotated[np.ndarray, "periods"]
    effects: Annotated[np.ndarray, "periods"]
    variance: Amount  # of an unseen period's effect
    posterior_variance: Number  # of a seen one's, on average


class Periods(ABC):
    """One kind of period: an effect for each, Gaussian around zero with a learned
    variance.
    """

    n_periods: int  # that hold an entry

    def __init__(
        self, times: np.ndarray, owner: str, width: float, n_jobs: int | None
    ) -> None:
        # What holds for everybody or for an item is taken to last; a user's mood is
        # not.
        lasts_until = np.inf if owner == "user" else float(np.nanmax(times))
        self.owner, self.clock = (
            owner,
            (lasts_until, float(width), float(np.floor(np.nanmin(times) / width))),
        )
        self.variance, self.posterior_variance, self.n_jobs = 0.02, 0.0, n_jobs

    @abstractmethod
    def learn(self, entries: SparseRows, noise: float) -> None:
        """Refit the effects to entries whose values are residuals, and update those in
        place.
        """

    @abstractmethod
    def _keys_and_effects(self) -> tuple[np.ndarray, np.ndarray]: ...

    def saved(self) -> PeriodEffects:
        keys, effects = self._keys_and_effects()
        variances = float(self.variance), self.posterior_variance
        return PeriodEffects(
            self.owner,
            *self.clock,
            keys,
            effects.astype(np.float32, copy=False),
            *variances,
        )

    def _learn_variance(
        self, totals: Callable[[float], np.ndarray], noise: float, n_entries: int
    ) -> float:
        """MacKay's update, twice. Returns the last penalty.

        `totals` gives the effects' sum of squares under a penalty, and the number of
        them that the data determine.
        """
        for _ in range(2):
            penalty = noise / self.variance
            squares, determined = totals(penalty)
            self.variance = max(squares / (determined + 1e-9), 1e-8)
        self.posterior_variance = float(noise * determined / n_entries)
        return penalty


class SharedPeriods(Periods):
    """Of each item, or of everybody. They are few, so their effects are a table of
    owners by periods.
    """

    def __init__(
        self,
        entries: SparseRows,
        times: np.ndarray,
        owner: str,
        width: float,
        n_jobs: int | None,
    ) -> None:
        super().__init__(times, owner, width, n_jobs)
        lasts_until, _, first = self.clock
        # The last is for unknown times.
        self.n_slots = int(np.floor(lasts_until / width) - first) + 2
        self.slots = _slots(times, width, first, self.n_slots - 1)
        self.weights = self._by_period(entries).column_sums(
            entries.weights, n_jobs=n_jobs
        )
        self.weights[self.n_slots - 1 :: self.n_slots] = 0
        self.effects, self.n_periods = (
            np.zeros_like(self.weights),
            int(np.count_nonzero(self.weights)),
        )

    def _by_period(self, entries: SparseRows) -> SparseRows:
        """As a matrix whose columns are the periods, sums over periods are the usual
        kernels'.
        """
        codes = entries.indices * np.int32(self.n_slots * (self.owner == "item"))
        codes += self.slots
        return replace(
            entries,
            indices=codes,
            n_columns=self.n_slots * (entries.n_columns if self.owner == "item" else 1),
        )

    def learn(self, entries: SparseRows, noise: float) -> None:
        entries, weights = self._by_period(entries), self.weights
        sums = (
            entries.column_sums(entries.weighted_values(), n_jobs=self.n_jobs)
            + weights * self.effects
        ) * (weights > 0)

        def totals(penalty: float) -> np.ndarray:
            return np.array(
                [
                    np.sum((sums / (weights + penalty)) ** 2),
                    np.sum(weights / (weights + penalty)),
                ]
            )

        before, self.effects = (
            self.effects,
            sums / (weights + self._learn_variance(totals, noise, len(entries))),
        )
        steps = (self.effects - before).astype(entries.values.dtype)
        np.subtract(entries.values, look_up(steps, entries.indices), out=entries.values)

    def _keys_and_effects(self) -> tuple[np.ndarray, np.ndarray]:
        owners, slots = np.divmod(np.flatnonzero(self.weights), self.n_slots)
        return ((owners + 1) << 32) + slots, self.effects[self.weights > 0]


class UserPeriods(Periods):
    """They may be as many as the entries, so each entry holds its own effect. A period
    is a run in order of time.
    """

    def __init__(
        self,
        entries: SparseRows,
        times: np.ndarray,
        order: np.ndarray,
        width: float,
        n_jobs: int | None,
    ) -> None:
        super().__init__(times, "user", width, n_jobs)
        self.timed, self.order = replace(entries, values=times, weights=None), order
        self.marks, self.effects = (
            _marks(self.timed, order, width, n_jobs),
            np.zeros_like(entries.values),
        )
        self.n_periods = int(np.count_nonzero(self.marks == 1))

    def learn(self, entries: SparseRows, noise: float) -> None:
        runs = entries, self.order, self.marks, self.effects, self.n_jobs
        steps = _steps(
            *runs, self._learn_variance(partial(_totals, *runs), noise, len(entries))
        )
        self.effects += steps
        np.subtract(entries.values, steps, out=entries.values)

    def _keys_and_effects(self) -> tuple[np.ndarray, np.ndarray]:
        firsts, serials = (
            self.order[self.marks == 1],
            np.arange(1, self.timed.n_rows + 1, dtype=np.int32),
        )
        return _keys_at(self.timed, firsts, serials, self.clock), _at(
            self.effects, firsts
        )


def periods_to_learn(
    entries: SparseRows, times: np.ndarray, n_jobs: int | None
) -> list[Periods]:
    span, order = (
        np.nanmax(times) - np.nanmin(times),
        _time_order(entries, times, n_jobs),
    )
    kinds = (
        UserPeriods(entries, times, order, width, n_jobs)
        if owner == "user"
        else SharedPeriods(entries, times, owner, width, n_jobs)
        for owner, width in _widths(times)
        if span < _MAX_PERIODS * width
    )
    return [
        periods
        for periods in kinds
        if periods.n_periods < (1 - _LEAST_SHARING) * len(entries)
    ]


@blockwise()
def _slots(times: np.ndarray, width: float, first: float, unknown: int) -> np.ndarray:
    slots = times / width
    np.floor(slots, out=slots)
    slots -= first
    return np.fmin(slots, unknown, out=slots).astype(np.uint8)


@blockwise()
def _time_order(
    entries: SparseRows, times: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    return timeline.time_order(
        entries.indptr,
        times,
        entries.counts.max(initial=0),
        threads(n_jobs, 50 * len(times)),
    )


@blockwise()
def _marks(
    timed: SparseRows, order: np.ndarray, width: float, n_jobs: int | None
) -> np.ndarray:
    return timeline.mark_periods(
        timed.indptr, order, timed.values, width, threads(n_jobs, 4 * len(order))
    )


@blockwise(sum)
def _totals(
    entries: SparseRows,
    order: np.ndarray,
    marks: np.ndarray,
    effects: np.ndarray,
    n_jobs: int | None,
    penalty: float,
    steps: np.ndarray | None = None,
) -> np.ndarray:
    weights, steps = (
        effects[:0] if array is None else array for array in (entries.weights, steps)
    )
    n_threads = threads(n_jobs, 4 * len(order))
    return timeline.shrink(
        entries.indptr,
        order,
        marks,
        entries.values,
        weights,
        effects,
        penalty,
        steps,
        n_threads,
    )


@blockwise()
def _steps(
    entries: SparseRows,
    order: np.ndarray,
    marks: np.ndarray,
    effects: np.ndarray,
    n_jobs: int | None,
    penalty: float,
) -> np.ndarray:
    steps = np.zeros_like(effects)
    _totals(entries, order, marks, effects, n_jobs, penalty, steps)
    return steps


@blockwise(np.concatenate)
def _at(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    return gather(array, places)


@blockwise(np.concatenate, per_row=("serials",))
def _keys_at(
    timed: SparseRows,
    places: np.ndarray,
    serials: np.ndarray,
    clock: tuple[float, float, float],
) -> np.ndarray:
    return timeline.period_keys(
        gather(serials.repeat(timed.counts), places),
        gather(timed.values, places),
        *clock,
    )
