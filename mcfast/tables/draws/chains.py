"""Running a system of chained equations: its warm-up, its chains, and their
convergence.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mcfast.tables.draws.equations.base import Equation
from mcfast.tables.draws.equations.tree import tree_if_better
from mcfast.tables.draws.identities import Identities
from mcfast.tables.draws.system import System
from mcfast.tables.settings import Settings

# A chain's first sweeps, which are left out when it is compared with others.
WARM_SWEEPS = 2


def r_hat(traces: np.ndarray) -> np.ndarray:
    """Gelman and Rubin's potential scale reduction, for chains x sweeps x variables.

    It is near 1 where the chains agree.
    """
    n_sweeps = traces.shape[1]
    within = traces.var(axis=1, ddof=1).mean(axis=0)
    between = traces.mean(axis=1).var(axis=0, ddof=1)
    ratios = np.divide(
        between, within, out=np.full(len(within), 1 / n_sweeps), where=within > 1e-24
    )
    return np.sqrt(1 - 1 / n_sweeps + ratios)


class Chain:
    """One Markov chain, with its current `values` and a `trace` of their means."""

    def __init__(
        self, system: System, equations: list[Equation], rng: np.random.Generator
    ) -> None:
        self.system = system
        self.rng = rng
        self.equations = [copy.copy(equation) for equation in equations]
        self.values = system.start.copy()
        self.features = system.predictors.start.copy()
        self.identities = (
            Identities(system.problem.identities, system.start)
            if system.problem.identities
            else None
        )
        self.trace: list[list[float]] = []

    def sweep(self, equations: list[Equation] | None = None) -> None:
        """Draw each variable in turn, by default from the chain's own equations."""
        means = []
        for equation in self.equations if equations is None else equations:
            drawn = self._put(equation, equation.draw(self.features, self.rng))
            means.append(drawn[:, 0].mean())
        self.trace.append(means)
        if self.identities is not None:
            self.identities.enforce(self.values, exactly=False)
            for column in self.identities.members:
                rows = np.flatnonzero(
                    self.identities.free[:, column] & ~np.isnan(self.values[:, column])
                )
                self.system.predictors.update(
                    self.features, column, rows, self.values[rows, column]
                )

    def adapt(self) -> None:
        for equation in self.equations:
            equation.adapt(self.features, self.rng)

    def snapshot(self) -> np.ndarray:
        values = self.values.copy()
        if self.identities is not None:
            self.identities.enforce(values, exactly=True)
        return values

    def _put(self, equation: Equation, drawn: np.ndarray) -> np.ndarray:
        system = self.system
        problem = system.problem
        columns = equation.variable.columns
        rows = equation.variable.gaps
        if problem.panel is not None and system.constant[columns.start]:
            # A group's one draw goes to all of its rows.
            groups = problem.panel.groups
            drawn = drawn.repeat(np.diff(problem.panel.starts)[groups[rows]], axis=0)
            rows = np.flatnonzero(np.isin(groups, groups[rows]))
        if system.whole[columns.start]:
            drawn = np.rint(drawn)
        drawn = drawn + problem.shifts[columns]
        if problem.bounds is not None:
            drawn = drawn.clip(*problem.bounds[:, rows, columns])
        self.values[rows, columns] = drawn
        for column, cells in enumerate(drawn.T, columns.start):
            system.predictors.update(self.features, column, rows, cells)
        return drawn


class Run(NamedTuple):
    """What a run of the chains did."""

    equations: list[Equation]
    traces: np.ndarray  # the mean of the draws, as chains x sweeps x equations
    independent: bool  # whether each draw had a chain of its own


def _opening(system: System) -> list[Equation]:
    """Equations for a chain's first sweep, which use only the variables drawn before.

    Two columns that are close and missing together would otherwise hold each other at
    their first random values.
    """
    predictors = system.predictors
    waiting = {
        column
        for equation in system.equations
        for column in range(
            equation.variable.columns.start, equation.variable.columns.stop
        )
    } | system.derived
    # Censored cells have been given a start.
    waiting -= set(np.flatnonzero(system.problem.censored.any(axis=0)).tolist())
    opening = [copy.copy(equation) for equation in system.equations]
    chain = Chain(system, [], np.random.default_rng(system.settings.seed))
    for equation in opening:
        usable = equation.variable.usable
        equation.choose_terms(
            chain.features, usable[~np.isin(predictors.sources[usable], list(waiting))]
        )
        chain.sweep([equation])
        waiting -= set(
            range(equation.variable.columns.start, equation.variable.columns.stop)
        )
    return opening


def _warmed_up(
    system: System, opening: list[Equation], rng: np.random.Generator
) -> list[Equation]:
    """The equations, with terms that were chosen on the draws of a pilot chain."""
    pilot = Chain(system, system.equations, rng)
    pilot.sweep(opening)

    def refit() -> None:
        for equation in pilot.equations:
            equation.choose_terms(pilot.features, equation.variable.usable)
        pilot.adapt()
        pilot.sweep()
        pilot.sweep()

    # The kind of each equation is settled once the draws follow the first terms.
    refit()
    chosen = [
        tree_if_better(equation, pilot.features, rng) for equation in pilot.equations
    ]
    pilot.equations = system.made_compatible(chosen, pilot.features)
    refit()
    refit()
    return pilot.equations


def run_chains(
    system: System,
    n_draws: int,
    keep: Callable[[int, np.ndarray], None],
    settings: Settings,
    rng: np.random.Generator,
) -> Run:
    """Give `keep` the number and the values of each draw.

    A few chains take turns if they agree, since each then soon forgets its past. If
    they do not, every draw gets a chain of its own.
    """
    opening = _opening(system)
    equations = _warmed_up(system, opening, rng)
    generators = rng.spawn(max(settings.n_chains, n_draws))

    def burned_in(number: int) -> Chain:
        chain = Chain(system, equations, generators[number])
        chain.sweep([copy.copy(equation) for equation in opening])
        while len(chain.trace) < settings.burn_in:
            chain.sweep()
        chain.adapt()
        return chain

    chains = settings.each(burned_in, range(settings.n_chains), "Burning in")
    settled = np.array([chain.trace[WARM_SWEEPS:] for chain in chains])
    # On so few sweeps, chains that agree pass this by chance once in a thousand times.
    independent = bool((r_hat(settled) > np.sqrt(1 + 9 / settled.shape[1])).any())
    stride = n_draws if independent else len(chains)

    def sample(first: int) -> list[list[float]]:
        chain = chains[first] if first < len(chains) else burned_in(first)
        for number in range(first, n_draws, stride):
            for _ in range(settings.thinning):
                chain.sweep()
            keep(number, chain.snapshot())
        return chain.trace

    traces = settings.each(sample, range(max(stride, len(chains))), "Drawing")
    n_sweeps = min(map(len, traces))
    return Run(equations, np.array([trace[:n_sweeps] for trace in traces]), independent)
