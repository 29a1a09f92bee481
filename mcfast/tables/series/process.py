"""The Gaussian process that a series follows around its mean, and its estimation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcfast._kernels import kalman
from mcfast.tables.estimates import Estimate
from mcfast.tables.series.panel import Panel

# A process's parameters. All are logarithms, but for the inverse hyperbolic tangent of
# the correlation between level and slope.
LEVEL, CORRELATION, SLOPE, ROUGH, ROUGH_TIME, SMOOTH, SMOOTH_TIME, NOISE = range(8)
# With so many degrees of freedom, Student's t is the normal distribution.
GAUSSIAN = 1e6


class Times(NamedTuple):
    """Some rows of a panel, as the kernel takes them."""

    times: np.ndarray
    trends: np.ndarray
    firsts: np.ndarray

    @classmethod
    def of(cls, panel: Panel, rows: np.ndarray | slice = slice(None)) -> Times:
        firsts = np.diff(panel.groups[rows], prepend=-1) != 0
        return cls(panel.times[rows], panel.trends[rows], firsts.view(np.uint8))


@dataclass
class Process:
    """A random intercept and slope, two autocorrelated terms, and white noise.

    The ROUGH term is an Ornstein-Uhlenbeck process, and the SMOOTH one is Matern 3/2.

    With no time, this is the random intercept of a mixed model. `parameters` are for a
    standardised series.
    """

    parameters: np.ndarray
    free: np.ndarray  # the parameters that the panel can determine
    prior: np.ndarray

    @classmethod
    def start(cls, panel: Panel) -> Process:
        """A process that gives every term a share."""
        length = max(len(panel) / panel.n_groups, 2)
        prior = np.log(
            [0.3, 1, 0.03, 0.2, np.sqrt(length), 0.1, min(length / 4, 8) + 1, 0.1]
        )
        free = np.arange(len(prior))
        if not panel.has_time:
            prior[[SLOPE, ROUGH, SMOOTH]] = -np.inf
            prior[NOISE] = np.log(0.5)
            free = np.array([LEVEL, NOISE])
        elif panel.n_groups == 1:
            free = free[ROUGH:]
        return cls(prior, free, prior)

    def whiten(self, times: Times, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The innovations of columns without gaps, and their variances."""
        return _innovations(self.parameters, times, values)

    def smooth(self, times: Times, values: np.ndarray) -> Estimate:
        """The estimate of each value of one column from all the others."""
        estimate = Estimate(np.empty(len(values)), np.empty(len(values)))
        kalman.smooth(
            *times, _terms(self.parameters), np.ascontiguousarray(values), *estimate
        )
        return estimate

    def simulate(self, times: Times, innovations: np.ndarray) -> np.ndarray:
        """The series whose standardised innovations are these."""
        values = innovations.copy()
        kalman.simulate(*times, _terms(self.parameters), values)
        return values

    def covariance(self, times: Times) -> np.ndarray:
        """The covariance matrix of one series at these times."""
        innovations, variances = self.whiten(times, np.eye(len(times.times)))
        return np.linalg.inv(innovations.T / variances @ innovations)

    def fitted(
        self,
        panel: Panel,
        rows: np.ndarray,
        values: np.ndarray,
        freedom: float = 6,
        size: int = 1200,
    ) -> Process:
        """The process at the posterior's mode for these values, by Fisher scoring.

        The innovations are taken to follow Student's t with so many degrees of
        `freedom`, so that a few jumps do not decide the fit. A sample of about `size`
        values is used.
        """
        chosen = sample_rows(panel, rows, size)
        times = Times.of(panel, rows[chosen])
        column = values[chosen, None]
        parameters = self.parameters
        current = _innovations(parameters, times, column)
        cost = self._cost(parameters, *current, freedom)
        for _ in range(10):
            gradient, information = self._derivatives(
                parameters, times, column, *current, freedom
            )
            for damping in (0.5, 10, 200):
                step = np.linalg.solve(
                    information + damping * np.eye(len(gradient)), gradient
                )
                moved = parameters.copy()
                moved[self.free] += step / max(np.abs(step).max() / 2, 1)
                moved[self.free] = moved[self.free].clip(-20, 15)
                trial = _innovations(moved, times, column)
                gain = cost - self._cost(moved, *trial, freedom)
                if gain > 0:
                    parameters = moved
                    current = trial
                    cost -= gain
                    break
            if gain < 0.05 + 2e-4 * len(column):
                break
        return Process(parameters, self.free, self.prior)

    def information(self, times: Times, values: np.ndarray) -> np.ndarray:
        """The Fisher information of Gaussian values about the free parameters."""
        column = values[:, None]
        return self._derivatives(
            self.parameters, times, column, *self.whiten(times, column), GAUSSIAN
        )[1]

    def resampled(
        self,
        times: Times,
        values: np.ndarray,
        proposal: np.ndarray,
        rng: np.random.Generator,
    ) -> Process:
        """The process after two steps of the Metropolis algorithm on Gaussian values.

        A step is `proposal` times a standard normal vector.
        """
        column = values[:, None]
        parameters = self.parameters
        cost = self._cost(parameters, *self.whiten(times, column), GAUSSIAN)
        for _ in range(2):
            moved = parameters.copy()
            moved[self.free] = (
                moved[self.free] + proposal @ rng.standard_normal(len(self.free))
            ).clip(-20, 15)
            new_cost = self._cost(moved, *_innovations(moved, times, column), GAUSSIAN)
            if new_cost < cost + rng.exponential():
                parameters = moved
                cost = new_cost
        return Process(parameters, self.free, self.prior)

    def _cost(
        self,
        parameters: np.ndarray,
        innovations: np.ndarray,
        variances: np.ndarray,
        freedom: float,
    ) -> float:
        """Minus the log posterior, up to a constant."""
        misfit = (freedom + 1) * np.log1p(
            innovations[:, 0] ** 2 / (freedom * variances)
        )
        offsets = parameters[self.free] - self.prior[self.free]
        return (
            float(
                np.sum(misfit + np.log(variances))
                + _PRIOR_PRECISIONS[self.free] @ offsets**2
            )
            / 2
        )

    def _derivatives(
        self,
        parameters: np.ndarray,
        times: Times,
        column: np.ndarray,
        innovations: np.ndarray,
        variances: np.ndarray,
        freedom: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log posterior's gradient and information, by finite differences."""
        delta = 1e-4
        deviations = np.sqrt(variances)
        of_errors = np.empty((len(self.free), len(variances)))
        of_variances = np.empty_like(of_errors)
        for k, parameter in enumerate(self.free):
            moved = parameters.copy()
            moved[parameter] += delta
            new_innovations, new_variances = _innovations(moved, times, column)
            of_errors[k] = (new_innovations - innovations)[:, 0] / (delta * deviations)
            of_variances[k] = (new_variances / variances - 1) / delta
        scores = innovations[:, 0] / deviations
        weights = (freedom + 1) / (freedom + scores**2)
        gradient = of_variances @ (weights * scores**2 - 1) / 2 - of_errors @ (
            weights * scores
        )
        information = (
            of_errors * weights @ of_errors.T
            + of_variances @ of_variances.T * freedom / (2 * (freedom + 3))
        )
        precisions = _PRIOR_PRECISIONS[self.free]
        gradient -= precisions * (parameters[self.free] - self.prior[self.free])
        return gradient, information + np.diag(precisions)


# The prior is vague about variances, which may be e^-10 of the series', and less so
# about the correlation and the time scales.
_PRIOR_PRECISIONS = 1 / np.array([4, 1, 4, 4, 2, 4, 2, 4]) ** 2


def sample_rows(panel: Panel, rows: np.ndarray, size: int) -> np.ndarray:
    """The places of about so many of the rows: whole groups, or stretches of long
    series.
    """
    groups = panel.groups[rows]
    places_in_group = np.arange(len(rows)) - np.searchsorted(groups, groups)
    stretches = np.cumsum(places_in_group % 200 == 0)
    # Multiples of the golden ratio spread evenly, whatever the rows' periods.
    return np.flatnonzero((stretches - 1) * 0.6180339887 % 1 < size / len(rows))


def _terms(parameters: np.ndarray) -> np.ndarray:
    terms = np.exp(parameters)
    terms[CORRELATION] = np.tanh(parameters[CORRELATION]) * np.sqrt(
        terms[LEVEL] * terms[SLOPE]
    )
    return terms


def _innovations(
    parameters: np.ndarray, times: Times, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    innovations = np.array(values, np.float64, order="C")
    variances = np.empty(len(values))
    kalman.whiten(*times, _terms(parameters), innovations, variances)
    return innovations, variances
