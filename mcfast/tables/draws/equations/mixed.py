"""The linear mixed model, for numbers that have groups or an order in time."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from mcfast.tables.draws.donors import choose_donors, nearest_donors
from mcfast.tables.draws.equations.base import Equation, Variable, scale_in_words
from mcfast.tables.estimates import Cells
from mcfast.tables.scales import PLAIN, Scale
from mcfast.tables.series.panel import Panel
from mcfast.tables.series.process import GAUSSIAN, Process, Times, sample_rows
from mcfast.tables.series.units import GroupUnits
from mcfast.tables.settings import Settings


class MixedEquation(Equation):
    """A linear mixed model, whose errors follow a `Process` within each group.

    A series' gaps are drawn together, by the simulation smoother. A discrete column
    takes a matched donor's value, at the quantile of the simulated error.
    """

    def __init__(
        self, variable: Variable, panel: Panel, power: float, settings: Settings
    ) -> None:
        super().__init__(variable, settings)
        self.panel = panel
        column = np.full((len(panel), 1), np.nan)
        column[self.rows] = variable.values
        self.units = GroupUnits(column, panel)
        values = self.units.forward(column)[self.rows]
        if self.discrete or self.units.uneven.any():
            power = PLAIN
        self.scale = Scale(values, np.array([power]))
        self.targets = self.scale.forward(values).T
        self.times = Times.of(panel)
        self.observed_times = Times.of(panel, self.rows)
        self.process = Process.start(panel)
        self.sample = sample_rows(panel, self.rows, 10_000)
        self.sample_times = Times.of(panel, self.rows[self.sample])
        self.proposal: np.ndarray | None = None

    @property
    def method(self) -> str:
        parts = ["random intercepts"] * (self.panel.n_groups > 1)
        if self.panel.has_time:
            parts = ["random intercepts and slopes"] * len(parts) + [
                "serial correlation"
            ]
        scale = scale_in_words(self.scale)
        return (
            f"linear mixed model{scale} with {' and '.join(parts)}"
            + ", then matching" * self.discrete
        )

    def adapt(self, features: np.ndarray, rng: np.random.Generator) -> None:
        residuals = (
            self.targets[0]
            - self._regress(features, np.ones(len(self.rows)))[0, self.rows]
        )
        self.process = self.process.fitted(
            self.panel, self.rows, residuals, GAUSSIAN, 10_000
        )
        information = self.process.information(
            self.sample_times, residuals[self.sample]
        )
        # The best scale of a random walk's steps is 2.4 / sqrt(dimension) deviations.
        # These are shorter, since the posterior is far from Gaussian.
        covariance = np.linalg.inv(information + np.eye(len(information)))
        self.proposal = np.linalg.cholesky(covariance * 3 / len(covariance))

    def draw(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        gaps = self.variable.gaps
        weights = rng.standard_exponential(len(self.rows))
        predicted = self._regress(features, weights)[0]
        residuals = np.full(len(predicted), np.nan)
        residuals[self.rows] = self.targets[0] - predicted[self.rows]
        if self.proposal is not None:
            self.process = self.process.resampled(
                self.sample_times, residuals[self.rows[self.sample]], self.proposal, rng
            )
        # Resampled innovations give the errors their observed shape.
        scores = self._whiten(residuals[None, self.rows])[0]
        scores = (scores - scores.mean()) / (scores.std() or 1)
        simulated = self.process.simulate(
            self.times, scores[rng.integers(len(scores), size=len(predicted))]
        )
        # What smoothing misses of a simulated series with the same gaps is a draw of
        # what it misses of the real one (Durbin and Koopman, 2002).
        if not self.discrete:
            smoothed = self.process.smooth(self.times, residuals - simulated)
            scaled = (predicted + simulated + smoothed.means)[gaps]
            cells = Cells(gaps, np.zeros(len(gaps), int))
            drawn = self.units.backward(
                self.scale.inverse(scaled, cells.columns), cells
            )
            if self.panel.has_time:
                # A series may wander past all that was seen.
                return drawn.clip(*self.limits)[:, None]
            expected = self.scale.inverse(predicted, np.zeros(len(predicted), int))
            return drawn.clip(*self._limits_at(expected))[:, None]
        smoothed = self.process.smooth(self.times, residuals)
        gappy = np.where(np.isnan(residuals), np.nan, simulated)
        errors = simulated - self.process.smooth(self.times, gappy).means
        scores = errors[gaps] / np.sqrt(smoothed.variances[gaps])
        return self._match(predicted + smoothed.means, scores, weights, rng)

    def _match(
        self,
        means: np.ndarray,
        scores: np.ndarray,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Donors' values for the gaps, which rise with their errors' `scores`."""
        values = self.variable.values
        candidates = nearest_donors(
            means[self.rows, None],
            means[self.variable.gaps, None],
            None,
            2 * self.settings.n_donors,
            0,
            rng,
        )
        candidates = np.take_along_axis(
            candidates, values[candidates, 0].argsort(axis=1), axis=1
        )
        # By their ranks, since the errors need not be Gaussian.
        quantiles = (scores.argsort().argsort() + rng.random(len(scores))) / len(scores)
        if len(scores) < 100:
            quantiles = ndtr(scores)
        return values[choose_donors(candidates, weights, quantiles)]

    def _sample(self) -> np.ndarray:
        return self.sample

    def _whiten(self, data: np.ndarray, sample: np.ndarray | None = None) -> np.ndarray:
        times = self.observed_times if sample is None else self.sample_times
        innovations, variances = self.process.whiten(times, data.T)
        return innovations.T / np.sqrt(variances)
