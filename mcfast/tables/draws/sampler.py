"""Drawing the gaps of a `Job`: its table as problems for the chained equations."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcfast.data.inference.order import Clock
from mcfast.tables.draws.chains import Run, run_chains
from mcfast.tables.draws.identities import Identity
from mcfast.tables.draws.relations import find_identities
from mcfast.tables.draws.system import Problem, System
from mcfast.tables.estimates import Cells, Estimate
from mcfast.tables.job import Job
from mcfast.tables.outliers import Screen
from mcfast.tables.rows.tobit import censored_estimate
from mcfast.tables.scales import Scale
from mcfast.tables.series.arrangement import Arrangement, along_rows, reshaped
from mcfast.tables.series.cycles import useful_cycles
from mcfast.tables.series.dependence import resembles_neighbours
from mcfast.tables.series.panel import Panel
from mcfast.tables.settings import Settings


class Stage(NamedTuple):
    """One system of equations, and how its chains ran."""

    places: Cells  # of the system's cells among the encoded values
    # For each of the system's columns, the encoded one that gives its type.
    columns: np.ndarray
    system: System
    run: Run

    @property
    def by_columns(self) -> bool:
        """Whether the system's series run along the table's columns."""
        return len(self.places.columns) > 1

    def drawn_by(self, column: int) -> np.ndarray:
        """The encoded columns in which one of the system's columns has cells."""
        return np.unique(
            self.places.columns[:, min(column, self.places.columns.shape[1] - 1)]
        )


def draw_gaps(
    job: Job,
    n_draws: int,
    settings: Settings,
    derived: list[Identity] | None = None,
    shifts: np.ndarray | None = None,
) -> tuple[np.ndarray, list[Stage]]:
    """The values of the job's gaps, as a row for each draw, and how they were drawn.

    `shifts` are added to each encoded column's draws.
    """
    rng = np.random.default_rng(settings.seed)
    numbering = np.cumsum(job.gaps).reshape(job.gaps.shape) - 1
    draws = np.full((n_draws, np.count_nonzero(job.gaps)), np.nan)
    shifts = np.zeros(job.values.shape[1]) if shifts is None else shifts
    left = job.gaps.copy()
    stages = []
    for places, columns, panel in _arrangements(job):
        gaps = left[places]
        if not gaps.any():
            continue
        left[places] = False
        problem = _problem(job, places, columns, panel, gaps, shifts, settings)
        if len(places.columns) == 1:
            problem.identities = _identities(
                job, problem, derived or [], places.rows[:, 0]
            )
        for identity in problem.identities:
            if problem.shifts[identity.column]:
                name = job.structure.names[job.encoding.owners[identity.column]]
                raise ValueError(
                    f"delta names {name!r}, which is computed from other columns: "
                    "shift those"
                )
        numbers = numbering[places][gaps]

        def keep(
            draw: int,
            values: np.ndarray,
            numbers: np.ndarray = numbers,
            gaps: np.ndarray = gaps,
        ) -> None:
            draws[draw, numbers] = values[gaps]

        system = System(problem, settings, rng)
        stages.append(
            Stage(
                places,
                columns,
                system,
                run_chains(system, n_draws, keep, settings, rng),
            )
        )
    return draws, stages


def censored_moments(job: Job, settings: Settings) -> Estimate:
    """The means and variances of the censored cells.

    Rows with no order get the factor model's. Series and groups need the chains.
    """
    assert job.bounds is not None
    if job.arrangement is None:
        return censored_estimate(
            job.values, job.encoding.n_labels, job.bounds, job.censored, settings
        )
    draws = draw_gaps(job, settings.censored_rounds, settings)[0][
        :, job.censored[job.gaps]
    ]
    return Estimate(draws.mean(axis=0), draws.var(axis=0, ddof=1))


def _arrangements(job: Job) -> list[tuple[Cells, np.ndarray, Panel | None]]:
    """The cells of each system, in turn, with their encoded columns and their panel."""
    n_rows, width = job.values.shape
    columns = np.arange(width)
    flat = Cells(np.arange(n_rows)[:, None], columns[None]), columns, None
    arrangement: Arrangement | None = job.arrangement
    if arrangement is None:
        return [flat]
    if arrangement.by_columns:
        # A few waves of many people are best left as columns, with any covariance.
        if (
            n_rows >= 4 * len(arrangement.panel)
            and not np.isnan(job.values).all(axis=0).any()
        ):
            return [flat]
        arrangement = reshaped(arrangement, job.values)
        return [(arrangement.places, arrangement.columns, arrangement.panel), flat]
    arrangement = along_rows(*_placing_every_row(*job.placement), columns)
    assert arrangement is not None
    return [(arrangement.places, columns, arrangement.panel)]


def _placing_every_row(
    clock: Clock | None, groups: np.ndarray | None
) -> tuple[Clock | None, np.ndarray | None]:
    """Carry times forward into blanks, and make each row with no key a group."""

    def carried(times: np.ndarray) -> np.ndarray:
        return pd.Series(times).ffill().bfill().to_numpy()

    if clock is not None:
        clock = Clock(
            carried(clock.times), None if clock.local is None else carried(clock.local)
        )
    if groups is not None:
        groups = np.where(groups < 0, groups.max() + np.cumsum(groups < 0), groups)
    return clock, groups


def _problem(
    job: Job,
    places: Cells,
    columns: np.ndarray,
    panel: Panel | None,
    gaps: np.ndarray,
    shifts: np.ndarray,
    settings: Settings,
) -> Problem:
    encoding = job.encoding
    n_labels = encoding.n_labels[columns]
    values = job.values[places]
    values = Screen(values, n_labels, settings).cleaned(values, panel)
    drawn = encoding.fills[columns] & np.isnan(values).any(axis=0)
    by_columns = len(places.columns) > 1
    if panel is not None and panel.n_groups == 1 and not by_columns:
        scaled = Scale(values[:, drawn]).forward(values[:, drawn])
        if not resembles_neighbours(scaled, panel) and not useful_cycles(scaled, panel):
            panel = None
    if panel is not None and job.arrangement is not None and not by_columns:
        # The columns of time and groups are blanked, since the panel supplies them.
        placing = np.setdiff1d(columns, job.arrangement.columns)
        values[:, placing[~gaps[:, placing].any(axis=0)]] = np.nan
    bounds = (
        None if job.bounds is None else np.array([side[places] for side in job.bounds])
    )
    owners = np.arange(len(columns)) if by_columns else encoding.owners
    return Problem(
        values,
        n_labels,
        owners,
        drawn,
        panel,
        bounds,
        job.censored[places],
        shifts[columns],
    )


def _identities(
    job: Job, problem: Problem, derived: list[Identity], rows: np.ndarray
) -> list[Identity]:
    """Those that were given, and those that the numbers show, if they have any gaps.

    `rows` are the table's rows in the problem's order.
    """

    def in_this_order(identity: Identity) -> Identity:
        return replace(
            identity, function=lambda values, own: identity.function(values, rows[own])
        )

    numbers = np.setdiff1d(
        job.encoding.starts[job.encoding.numbers],
        [identity.column for identity in derived],
    ).astype(int)
    found = find_identities(problem.values, numbers) + list(map(in_this_order, derived))
    return [
        identity
        for identity in found
        if problem.drawn[[identity.column, *identity.sources]].any()
    ]
