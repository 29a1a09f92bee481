"""The system of chained equations for a matrix: which equation each variable gets."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mcfast.tables.blend import members
from mcfast.tables.draws.equations.base import Equation, Variable
from mcfast.tables.draws.equations.censored import CensoredEquation
from mcfast.tables.draws.equations.compatible import CompatibleEquation
from mcfast.tables.draws.equations.matching import DonorEquation
from mcfast.tables.draws.equations.mixed import MixedEquation
from mcfast.tables.draws.identities import Identity
from mcfast.tables.draws.predictors import MOST_STEP_DUMMIES, Predictors
from mcfast.tables.rows.tobit import censored_estimate
from mcfast.tables.scales import Scale
from mcfast.tables.series.constants import constant_columns, group_table
from mcfast.tables.series.cycles import useful_cycles
from mcfast.tables.series.dependence import previous_values, steady_powers
from mcfast.tables.series.panel import Panel
from mcfast.tables.series.regression import MixedRegressions
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import column_range, group_sums, standardised
from mcfast.tables.truncated import censored_powers


@dataclass
class Problem:
    """A matrix of encoded values, and what is known about its gaps."""

    values: np.ndarray
    n_labels: np.ndarray
    owners: np.ndarray  # each column's variable, in rising order
    drawn: np.ndarray  # the columns whose gaps are drawn. The others only predict
    panel: Panel | None
    bounds: np.ndarray | None
    censored: np.ndarray
    shifts: np.ndarray  # what is added to each column's draws
    identities: list[Identity] = field(default_factory=list)


class System:
    """The equations of a problem's variables, those with the fewest gaps first.

    `start` has the values with all that needs no draw put in: a constant column's
    value, and the value of a group's constant that some of its rows show.
    """

    def __init__(
        self, problem: Problem, settings: Settings, rng: np.random.Generator
    ) -> None:
        self.problem = problem
        self.settings = settings
        panel = problem.panel
        values = problem.values
        lowest, highest = column_range(values)
        self.start = np.where(
            np.isnan(values) & (lowest == highest) & ~problem.censored.any(axis=0),
            lowest,
            values,
        )
        # Whole numbers get whole draws, unless those must lie between given bounds.
        self.whole: Any = ~(values % 1 > 0).any(axis=0) & ~problem.censored.any(axis=0)
        self.constant = np.zeros(values.shape[1], bool)
        if panel is not None:
            self.constant = constant_columns(values, panel)
            self.start[:, self.constant] = group_table(values, panel, self.constant)[
                :, self.constant
            ][panel.groups]
        self.predictors = Predictors(self.start, problem.n_labels, panel, settings, rng)
        self.expected = self._start_censored_cells()
        self.derived = {identity.column for identity in problem.identities}
        gappy = np.flatnonzero(
            problem.drawn & np.isnan(self.start).any(axis=0) & ~np.isnan(lowest)
        )
        self.powers, self.effects = self._shared_effects(gappy)
        blocks = [
            slice(gappy[places[0]], gappy[places[-1]] + 1)
            for _, places in members(problem.owners[gappy])
        ]
        equations = [
            self._equation(block) for block in blocks if block.start not in self.derived
        ]
        self.equations = sorted(
            equations, key=lambda equation: len(equation.variable.gaps)
        )

    def made_compatible(
        self, equations: list[Equation], features: np.ndarray
    ) -> list[Equation]:
        """The equations, with those replaced whose variable enters an outcome's
        products.

        If y = x z, the regression of x on y and z has products too, but gains less by
        them. So of two columns, the one whose products gain more is taken for the
        outcome.
        """
        if self.problem.panel is not None or not equations:
            return equations
        sources = self.predictors.sources
        by_column = {
            equation.variable.columns.start: equation for equation in equations
        }
        # Only a column that is among a variable's strongest predictors can matter to
        # it.
        related = np.unique(
            [
                sources[feature]
                for equation in equations
                for feature in equation.terms.linear[1:6]
            ]
        ).tolist()
        outcomes = {}
        for column in related:
            if (
                self.problem.n_labels[column]
                or column in self.derived
                or np.count_nonzero(self.problem.owners == self.problem.owners[column])
                > 1
            ):
                continue
            outcome = by_column.get(column)
            if outcome is None:
                outcome = DonorEquation(
                    self._variable(slice(column, column + 1)), self.settings
                )
                outcome.choose_terms(features, outcome.variable.usable)
            if (
                type(outcome) is DonorEquation
                and not outcome.discrete
                and len(outcome.terms.clear_products)
            ):
                gain, skewness = outcome.curvature(features)
                # The outcome's likelihood is taken to be symmetric. The less it is, the
                # more must be at stake.
                if gain > self.settings.least_curvature * (1 + skewness**2):
                    outcomes[column] = (gain, outcome)
        result = []
        for equation in equations:
            column = equation.variable.columns.start
            options = [
                option
                for key, option in outcomes.items()
                if key != column and column in sources[option[1].terms.clear_products]
            ]
            if type(equation) is DonorEquation and options:
                gain, outcome = max(options, key=lambda option: option[0])
                if gain > equation.curvature(features)[0]:
                    equation = CompatibleEquation(
                        equation.variable, outcome, self.predictors, self.settings
                    )
            result.append(equation)
        return result

    def _start_censored_cells(self) -> np.ndarray:
        """Start the predictors at the censored cells' expected values, and return
        those.

        Cells that are censored together hold each other in place, so a chain would take
        long to get there. All other cells are NaN.
        """
        problem = self.problem
        expected = np.full(self.start.shape, np.nan)
        censored = problem.censored & np.isnan(self.start)
        if problem.bounds is not None and censored.any():
            self.censored_powers = censored_powers(self.start, problem.bounds, censored)
            expected[censored] = censored_estimate(
                self.start, problem.n_labels, problem.bounds, censored, self.settings
            ).means
            for column in np.flatnonzero(censored.any(axis=0)).tolist():
                rows = np.flatnonzero(censored[:, column])
                self.predictors.update(
                    self.predictors.start, column, rows, expected[rows, column]
                )
        return expected

    def _shared_effects(
        self, gappy: np.ndarray
    ) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Each series' power, and the cycles and common moves that its fills follow."""
        panel = self.problem.panel
        powers = np.ones(self.start.shape[1])
        columns = gappy[(self.problem.n_labels[gappy] == 0) & ~self.constant[gappy]]
        if panel is None or not len(columns):
            return powers, {}
        series = self.start[:, columns]
        # The analysis will use the table's own scale, so another must be clearly
        # better.
        powers[columns] = steady_powers(series, panel, margin=0.05)
        scaled = Scale(series, powers[columns]).forward(series)
        panel = replace(panel, cycles=useful_cycles(scaled, panel))
        if not panel.cycles and (
            panel.n_groups == 1 or panel.n_steps <= MOST_STEP_DUMMIES
        ):
            return powers, {}
        _, effects = MixedRegressions(panel, self.settings).fill(scaled)
        return powers, dict(zip(columns.tolist(), effects.T, strict=True))

    def _equation(self, columns: slice) -> Equation:
        problem = self.problem
        column = columns.start
        variable = self._variable(columns)
        if problem.bounds is not None and problem.censored[variable.gaps, column].any():
            bounds = problem.bounds[:, variable.gaps, column]
            power = self.censored_powers[column]
            return CensoredEquation(
                variable,
                bounds,
                self.expected[variable.gaps, column],
                power,
                self.settings,
            )
        if problem.panel is None or self.constant[column]:
            return DonorEquation(variable, self.settings)
        if variable.is_number:
            return MixedEquation(
                variable, problem.panel, self.powers[column], self.settings
            )
        return DonorEquation(
            replace(variable, fixed=_own_surroundings(variable, problem.panel)),
            self.settings,
        )

    def _variable(self, columns: slice) -> Variable:
        predictors = self.predictors
        panel = self.problem.panel
        column = columns.start
        missing = np.isnan(self.start[:, column])
        rows = np.arange(len(missing))
        sources = predictors.sources
        # A column that is computed from this one would hand its last draw back to it.
        barred = [
            *range(columns.start, columns.stop),
            *(
                identity.column
                for identity in self.problem.identities
                if column in identity.sources
            ),
        ]
        usable = ~np.isin(sources, barred)
        usable[0] = False
        of_constants = self.constant[sources] & (sources >= 0)
        usable[predictors.means] &= ~of_constants[predictors.means]
        usable[predictors.neighbours] &= ~of_constants[predictors.neighbours]
        interacting = np.append(predictors.own, predictors.clock[:1])
        expected = []
        if panel is not None and self.constant[column]:
            # Each group is one row, and knows the others' means.
            rows = panel.starts[:-1]
            usable[predictors.own] &= of_constants[predictors.own]
            usable[predictors.neighbours] = usable[predictors.clock] = False
        elif len(predictors.clock):
            # Trends may differ by what is constant in a group, such as a trial's arm.
            constants = predictors.own[(usable & of_constants)[predictors.own]]
            expected = [(k, int(predictors.clock[0])) for k in constants[:8].tolist()]
        observed = rows[~missing[rows]]
        is_number = self.problem.n_labels[column] == 0 and columns.stop == column + 1
        values = self.start[observed, columns]
        targets = predictors.start[predictors.own[predictors.features_of(columns)]][
            :, observed
        ]
        if is_number or not len(targets):
            targets = standardised(values).T
        fixed = np.array(
            [self.effects[column]] if column in self.effects else []
        ).reshape(-1, len(missing))
        return Variable(
            columns,
            observed,
            rows[missing[rows]],
            values,
            targets,
            is_number,
            np.flatnonzero(usable),
            interacting,
            expected,
            fixed,
        )


def _own_surroundings(variable: Variable, panel: Panel) -> np.ndarray:
    """Terms from a label's other observed cells: group means and neighbours."""
    targets = np.full((len(panel), len(variable.targets)), np.nan)
    targets[variable.observed] = variable.targets.T
    terms = []
    if panel.n_groups > 1:
        sums, counts = group_sums(targets, panel.groups, panel.n_groups)
        others = counts[panel.groups] - ~np.isnan(targets)
        terms.append((sums[panel.groups] - np.nan_to_num(targets)) / (others + 1))
    if panel.has_time:
        backwards = Panel(panel.n_groups - 1 - panel.groups[::-1], -panel.times[::-1])
        following = previous_values(targets[::-1], backwards)[::-1]
        terms.append(
            np.nan_to_num(previous_values(targets, panel)) + np.nan_to_num(following)
        )
    return np.hstack([targets[:, :0], *terms]).T
