"""Cycles in series, such as the hours of the day: finding them, and their shapes."""

from __future__ import annotations

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.ndimage import uniform_filter1d

from mcfast.data.inference.dates import DAY
from mcfast.tables.series.gaps import interpolated
from mcfast.tables.series.panel import Cycle, Panel
from mcfast.tables.statistics import random_effects

_MONTH = 30.436875 * DAY


def _cycle(phases: np.ndarray, repeats: np.ndarray, period: int | None = None) -> Cycle:
    labels, phases = np.unique(phases, return_inverse=True)
    return Cycle(
        phases, np.unique(repeats, return_inverse=True)[1], period or len(labels)
    )


def calendar_cycles(clock: np.ndarray, step: float) -> list[Cycle]:
    """The cycles that steps of so many seconds can show, by the clock on the wall."""
    # 1970 began on a Thursday, so this counts from a Monday.
    days = clock // DAY + 3
    if step < DAY / 2:
        # At most a phase a minute. Half a phase's offset keeps a clock's jitter within
        # one.
        width = max(step, 60)
        slots = (clock - clock[0] % width + width / 2) % DAY // width
        daily = _cycle(slots, days)
        cycles = [daily, _cycle(2 * slots + (days % 7 >= 5), days, daily.period)]
        cycles.append(_cycle(7 * slots + days % 7, days // 7))
    elif step < 2 * DAY:
        cycles = [_cycle(days % 7, days // 7)]
    elif step < 0.9 * _MONTH:
        years, shares = np.divmod(clock / (12 * _MONTH), 1)
        cycles = [_cycle(np.floor(shares * round(12 * _MONTH / step)), years)]
    else:
        months = clock.astype("datetime64[s]").astype("datetime64[M]").astype(int)
        cycles = [_cycle(months % 12, months // 12)]
    return [cycle for cycle in cycles if cycle.period > 1 and cycle.repeats.max() >= 2]


def find_cycles(filled: np.ndarray, panel: Panel) -> list[Cycle]:
    """For series with no calendar, the cycle of the highest autocorrelation."""
    n_rows = len(filled)
    longest = n_rows // panel.n_groups // 4
    if longest < 4:
        return []
    size = next_fast_len(2 * n_rows)
    power = np.zeros(size // 2 + 1)
    for series in filled.T[:256]:
        power += np.abs(rfft(series, size)) ** 2
    covariances = irfft(power, size)[: longest + 1]
    # A trend's autocorrelation only fades. A cycle's comes back, by more than chance.
    rises = (covariances - np.minimum.accumulate(covariances)) / (covariances[0] or 1)
    returned = rises > max(0.1, 4 / np.sqrt(filled.size))
    period = int(np.argmax(np.where(returned, covariances, -np.inf)))
    if not 1 < period < longest:
        return []
    repeats, phases = np.divmod(np.rint(panel.times), period)
    return [_cycle(phases, repeats)]


def useful_cycles(scaled: np.ndarray, panel: Panel) -> list[Cycle]:
    """The calendar's cycles that show in the series or, without any, one that is found.

    A cycle shows if its shape in every other repeat predicts a twentieth or more of the
    rest. A slow wander alone gives shapes too, but not the same ones.
    """
    if not panel.has_time:
        return []
    missing = np.isnan(scaled)
    filled = interpolated(scaled, panel)
    useful = []
    for cycle in panel.cycles or find_cycles(filled, panel):
        rest = _detrended(filled, missing, cycle)
        n_phases = cycle.phases.max() + 1
        predicted = np.empty(rest.shape)
        for half in (cycle.repeats % 2 == 0, cycle.repeats % 2 == 1):
            shape = random_effects(rest[~half], cycle.phases[~half], n_phases)
            predicted[half] = shape[cycle.phases[half]]
        if np.nansum((rest - predicted) ** 2) < 0.95 * np.nansum(rest**2):
            useful.append(cycle)
            filled = filled - random_effects(rest, cycle.phases, n_phases)[cycle.phases]
    return useful


def _detrended(filled: np.ndarray, missing: np.ndarray, cycle: Cycle) -> np.ndarray:
    """The observed cells less their local level, since a trend drowns a cycle."""
    rest = filled - uniform_filter1d(filled, cycle.period, axis=0)
    rest[missing] = np.nan
    return rest


def seasonal_means(filled: np.ndarray, missing: np.ndarray, panel: Panel) -> np.ndarray:
    """What the cycles add to each cell: the shrunk means of their phases.

    The shape that all groups share comes first, and then each group's own.
    """
    total = np.zeros_like(filled)
    for cycle in panel.cycles:
        rest = _detrended(filled - total, missing, cycle)
        keys = [cycle.phases]
        if panel.n_groups > 1:
            keys.append(np.unique(_series_phases(cycle, panel), return_inverse=True)[1])
        for key in keys:
            effects = random_effects(rest, key, key.max() + 1)[key]
            total += effects
            rest -= effects
    return total


def adjacent_repeats(filled: np.ndarray, panel: Panel) -> list[np.ndarray]:
    """For the first cycle, if any, the sum of each cell's neighbours of the same phase.

    As a predictor, this follows a cycle whose shape changes.
    """
    if not panel.cycles:
        return []
    keys = _series_phases(panel.cycles[0], panel)
    order = np.argsort(keys, kind="stable")
    same = np.diff(keys[order]) == 0
    sums = np.zeros(len(filled))
    detrended = filled - uniform_filter1d(filled, panel.cycles[0].period)
    sums[order[1:]] += same * detrended[order[:-1]]
    sums[order[:-1]] += same * detrended[order[1:]]
    return [sums]


def _series_phases(cycle: Cycle, panel: Panel) -> np.ndarray:
    return panel.groups * (cycle.phases.max() + 1) + cycle.phases
