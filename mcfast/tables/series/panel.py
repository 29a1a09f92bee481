"""`Panel`: the groups and times of a matrix's rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Cycle(NamedTuple):
    """Where each row falls in a cycle, such as its hour and its day."""

    phases: np.ndarray  # numbered from 0
    repeats: np.ndarray  # likewise
    period: int  # in steps

    def select(self, rows: np.ndarray | slice) -> Cycle:
        return Cycle(self.phases[rows], self.repeats[rows], self.period)


@dataclass
class Panel:
    """Rows in the order of their groups, and within a group in the order of time.

    Each column of a group is one series. A single series is a panel of one group, and
    clusters with no time are a panel whose times are all 0.
    """

    groups: np.ndarray  # numbered from 0
    times: np.ndarray  # in units of the usual step
    cycles: list[Cycle] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def n_groups(self) -> int:
        return int(self.groups[-1]) + 1

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each group, and then the number of rows."""
        return np.searchsorted(self.groups, np.arange(self.n_groups + 1))

    @cached_property
    def has_time(self) -> bool:
        return bool(np.ptp(self.times) > 0)

    @cached_property
    def steps(self) -> np.ndarray:
        """Each row's place on the clock that the groups share, numbered from 0."""
        return np.unique(np.rint(self.times), return_inverse=True)[1]

    @cached_property
    def n_steps(self) -> int:
        return int(self.steps.max()) + 1

    @cached_property
    def trends(self) -> np.ndarray:
        """The times standardised for slopes, with a bound on each one's leverage."""
        low, middle, high = np.quantile(self.times, [0.05, 0.5, 0.95])
        return np.clip((self.times - middle) / ((high - low) or 1) * 3, -4, 4)

    @cached_property
    def grid(self) -> np.ndarray | None:
        """The row at each step of each group, or -1. None if most would be -1."""
        if not self.has_time or self.n_steps * self.n_groups > 2 * len(self):
            return None
        rows = np.full((self.n_steps, self.n_groups), -1)
        rows[self.steps, self.groups] = np.arange(len(self))
        return rows

    def first_rows(self, width: int) -> slice:
        """Rows that hold about two million cells, which is enough for a first look."""
        return slice(max(2**21 // max(width, 1), 1000))

    def clock(self) -> Panel:
        """The panel of one group whose rows are the steps."""
        rows = np.unique(self.steps, return_index=True)[1]
        cycles = [cycle.select(rows) for cycle in self.cycles]
        return Panel(np.zeros(len(rows), int), self.times[rows], cycles)

    def repeated(self, n_groups: int) -> Panel:
        """So many groups, each with the times of this panel's only one."""
        rows = np.tile(np.arange(len(self)), n_groups)
        cycles = [cycle.select(rows) for cycle in self.cycles]
        return Panel(np.arange(n_groups).repeat(len(self)), self.times[rows], cycles)

    def select(self, rows: np.ndarray | slice) -> Panel:
        """The panel of some rows, which must be given in rising order."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return Panel(
            groups, self.times[rows], [cycle.select(rows) for cycle in self.cycles]
        )
