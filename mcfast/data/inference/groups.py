"""Finding the columns that tell a table's groups apart: its units, people or sites."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd


class Key(NamedTuple):
    """A column that might name groups."""

    position: int
    labels: np.ndarray  # numbered from 0, and -1 for a blank
    kind: str
    nearly_full: bool


def combined(labels: list[np.ndarray]) -> np.ndarray:
    """A number for each combination of labels, in the order in which they first occur.

    It is -1 where any of the labels is blank.
    """
    groups = np.zeros(len(labels[0]), np.int64)
    blank = np.any([own < 0 for own in labels], axis=0)
    for own in labels:
        groups[~blank] = pd.factorize((groups * (own.max() + 1) + own)[~blank])[0]
    groups[blank] = -1
    return groups


def repeats(groups: np.ndarray, steps: np.ndarray) -> int:
    """How many rows have the group and the step of an earlier row."""
    known = (groups >= 0) & (steps >= 0)
    pairs = groups[known] * (steps.max() + 1) + steps[known]
    return len(pairs) - len(pd.unique(pairs))


def panel_keys(keys: list[Key], steps: np.ndarray) -> list[Key] | None:
    """The fewest keys whose groups have each step once, but for a few repeats, or None.

    Of several such keys, the one with the fewest groups and blanks is taken. A
    measurement with many values would tell the rows of a step apart too, but only by
    chance.
    """
    shuffled = np.random.default_rng(0).permutation(steps)
    for n_keys in (1, 2, 3):
        found = []
        # Labels come first among the keys, and only the first few are combined.
        for chosen in combinations(keys[: (50, 10, 6)[n_keys - 1]], n_keys):
            groups = combined([key.labels for key in chosen])
            n_groups = groups.max() + 1
            n_rows = np.count_nonzero((groups >= 0) & (steps >= 0))
            if 1.5 * n_groups > n_rows or 2 * n_rows < len(steps):
                continue
            n_repeats = repeats(groups, steps)
            if n_repeats > 0.05 * n_rows:
                continue
            named = n_keys == 1 and chosen[0].kind != "number" and chosen[0].nearly_full
            if named or repeats(groups, shuffled) >= 5 * n_repeats + 5:
                found.append((n_groups * (len(steps) / n_rows) ** 2, chosen))
        if found:
            return list(min(found, key=lambda option: option[0])[1])
    return None


def cluster_key(
    keys: list[Key], times: np.ndarray | None, scores: np.ndarray
) -> Key | None:
    """The key within whose groups the rows are the most alike, if they are alike at
    all.

    `scores` holds columns of numbers, in any units. Rows are compared with the one
    before them in time, or with a random one if there are no `times`.
    """
    if times is None:
        times = np.random.default_rng(0).random(len(scores))

    def mean_steps(groups: np.ndarray) -> np.ndarray:
        order = np.lexsort((times, groups))
        within = (np.diff(groups[order]) == 0) & (groups[order][1:] >= 0)
        return (
            pd.DataFrame(np.abs(np.diff(scores[order], axis=0))[within])
            .mean()
            .to_numpy()
        )

    ungrouped = mean_steps(np.zeros(len(scores), int))
    best = None
    least = np.inf
    for key in keys:
        ratios = mean_steps(key.labels)[ungrouped > 0] / ungrouped[ungrouped > 0]
        ratios = ratios[~np.isnan(ratios)]
        ratio = ratios.mean() if len(ratios) else 1.0
        # A repeated id needs no more evidence than that it does no harm.
        ratio -= 0.15 * (key.kind == "id")
        if ratio < min(least, 0.9):
            best = key
            least = ratio
    return best
