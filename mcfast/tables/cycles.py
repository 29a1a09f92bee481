"""Cycles in series, such as the hours of the day: finding one, its average shape, and
folding time by it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from mcfast.tables.timeline import Timeline

_LEAST_TURNS = 4
_LEAST_ECHO = 0.1  # the autocorrelation at which a lag is taken for a cycle's length
_LEAST_FILLED = 0.5  # of the grid of turns and phases


def find_cycle(filled: np.ndarray, series: np.ndarray) -> dict[str, Any]:
    """For standardised steps with no calendar: the `cycles` and `turns` of the lag at
    which they echo the most.
    """
    from scipy.fft import irfft, next_fast_len, rfft

    n = len(filled)
    if series[-1] != series[0] or n < 4 * _LEAST_TURNS:
        return {}
    size = next_fast_len(2 * n)
    echoes = irfft(
        np.sum(np.abs(rfft(filled[:, :256], size, axis=0)) ** 2, axis=1), size
    )[: n // _LEAST_TURNS + 1]
    # Since a trend's echo only fades.
    rises = (echoes - np.minimum.accumulate(echoes)) / (echoes[0] or 1.0)
    period = int(
        np.argmax(
            np.where(
                rises > max(_LEAST_ECHO, 4 / np.sqrt(filled.size)), echoes, -np.inf
            )
        )
    )
    if not 1 < period < len(echoes) - 1:
        return {}
    return {"cycles": [np.arange(n) % period], "turns": np.arange(n) // period}


def _group_means(
    values: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The means of the observed cells in each group of rows, and their counts."""
    members = scipy.sparse.csr_array(
        (np.ones(len(groups)), (groups, np.arange(len(groups))))
    )
    missing = np.isnan(values)
    counts = np.bincount(groups)[:, None] - members @ missing
    return members @ np.where(missing, 0, values) / counts.clip(1), counts


def profile(scaled: np.ndarray, timeline: Timeline) -> np.ndarray:
    """What the cycles add to each cell: the means of their phases, shrunk by as much as
    chance accounts for.
    """
    total = np.zeros(scaled.shape)
    if timeline.turns is None or timeline.turns.max() < 2:
        return total
    for k, phases in enumerate(timeline.cycles):
        rest = scaled - total
        # Less the level of each turn, or a trend would drown the cycle. The last of
        # three spans seven turns.
        spans = timeline.turns // (7 if k == 2 else 1)
        rest -= _group_means(rest, spans)[0][spans]
        means, counts = _group_means(rest, phases)
        n_cells, n_phases = counts.sum(axis=0), np.count_nonzero(counts, axis=0)
        noise = np.nansum((rest - means[phases]) ** 2, axis=0) / np.maximum(
            n_cells - n_phases, 1
        )
        signal = (np.sum(counts * means**2, axis=0) - n_phases * noise).clip(
            0
        ) / np.maximum(n_cells, 1)
        signal *= n_cells >= 2 * n_phases
        total += (means * counts * signal / (counts * signal + noise + 1e-30))[phases]
    return total


def fold(timeline: Timeline) -> tuple[np.ndarray, np.ndarray] | None:
    """Each step's turn and phase in the first cycle, if they make a grid that is fairly
    full.
    """
    if timeline.turns is None:
        return None
    turns, phases = timeline.turns, timeline.cycles[0]
    n_turns, n_phases = turns.max() + 1, phases.max() + 1
    usable = (
        n_turns >= _LEAST_TURNS
        and n_phases > 1
        and len(turns) >= _LEAST_FILLED * n_turns * n_phases
    )
    return (turns, phases) if usable else None
