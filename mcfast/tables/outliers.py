"""Finding gross errors: cells far out in their column that nothing else explains."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

import numpy as np

from mcfast.tables.blend import members
from mcfast.tables.estimates import Cells
from mcfast.tables.rows.design import Design
from mcfast.tables.rows.factors import FactorAnalysis
from mcfast.tables.scales import Scale
from mcfast.tables.series.gaps import Surroundings
from mcfast.tables.series.panel import Panel
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import count_observed, quantile


def robust_location_and_scale(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and a standard deviation that ignores its tails.

    The scale is infinite where there are too few cells to tell.
    """
    medians = quantile(matrix, 0.5)
    distances = np.abs(matrix - medians)
    # Ties are left out, or a column of mostly zeros would have no scale.
    distances[distances == 0] = np.nan
    # 85% of a normal distribution lies within 1.44 standard deviations. A cluster of
    # more than the rest thus counts towards the scale.
    scales = quantile(distances, 0.85) / 1.44
    return medians, np.where(count_observed(distances) >= 8, scales, np.inf)


class Screen:
    """A cell is suspect if it lies far out in its column, also for a lognormal one.

    It is cleared if the rest of its row predicts a value far out on the same side, or
    if its neighbour in a series is one. So trucks among cars, a flood and a change of
    level are data. The prediction is a factor model's, on a scale on which no cell is
    large enough to mislead it.
    """

    def __init__(
        self, values: np.ndarray, n_labels: np.ndarray, settings: Settings
    ) -> None:
        self.n_labels = n_labels
        self.settings = replace(
            settings, rank=settings.screen_rank, dtype="float32", verbose=False
        )
        sample = values[:: 1 + len(values) // 2000]
        # A rare column needs more rows to show its scale.
        if count_observed(sample).min() < 200:
            sample = values[:: 1 + count_observed(values).min() // 200]
        self.medians, self.scales = robust_location_and_scale(sample)
        self.scales[n_labels > 0] = np.inf
        self.lowest = self.medians - settings.outlier_distance * self.scales
        self.highest = self.medians + settings.outlier_distance * self.scales
        positive = np.sum(sample < 0, axis=0) <= 0.01 * count_observed(sample)
        logs = np.log(np.where(sample[:, positive] > 0, sample[:, positive], np.nan))
        log_medians, log_scales = robust_location_and_scale(logs)
        # One in 300,000 lognormal values lies 4.5 standard deviations out.
        plausible = np.exp(np.minimum(log_medians + 4.5 * log_scales, 700))
        self.highest[positive] = np.fmax(self.highest[positive], plausible)
        self.factors: FactorAnalysis | None = None

    def learn(self, values: np.ndarray) -> None:
        """Fit the factor model, on a sample of the rows and on those with suspects."""
        chosen = self._suspects(values).any(axis=1)
        chosen &= np.cumsum(chosen) <= 2000
        chosen[:: 1 + len(values) // 2000] = True
        compressed = self._compressed(values[chosen])
        few_labels = np.where(
            self.n_labels > self.settings.most_dummies, np.nan, compressed
        )
        self.design = Design(few_labels, self.n_labels, self.settings)
        if len(self.design.layout.owners) > 1:
            matrix = self.design.expand(compressed)
            self.scale = Scale(matrix)
            self.factors = FactorAnalysis(self.settings)
            for _ in islice(self.factors.sweeps(self.scale.forward(matrix)), 10):
                pass
            self._widen(values[chosen])

    def cleaned(
        self, values: np.ndarray, panel: Panel | None = None, learn: bool = True
    ) -> np.ndarray:
        """The values with gaps in the place of outliers.

        With `learn`, the factor model is fitted to these values if it is needed.
        """
        suspects = Cells.where(self._suspects(values))
        if panel is not None and len(suspects.rows):
            suspects = suspects.select(
                ~self._explained_by_neighbours(values, suspects, panel)
            )
        if not len(suspects.rows):
            return values
        if learn:
            self.learn(values)
        if self.factors is not None:
            suspects = suspects.select(self._suspects(values)[suspects])
            predicted = self._predicted(values, suspects)
            suspects = suspects.select(~self._explains(predicted, values, suspects))
        cleaned = values.copy()
        cleaned[suspects] = np.nan
        return cleaned

    def _widen(self, values: np.ndarray) -> None:
        """Trust the ends of columns at which most suspects are explained.

        A truck is then a truck even in a row that shows nothing but its weight.
        """
        suspects = Cells.where(self._suspects(values))
        explained = self._explains(self._predicted(values, suspects), values, suspects)
        distances = values[suspects] - self.medians[suspects.columns]
        for end, group in members(2 * suspects.columns + (distances > 0)):
            if explained[group].mean() > 0.5:
                column, high = divmod(end, 2)
                farthest = np.abs(distances[group[explained[group]]]).max()
                fences = self.highest if high else self.lowest
                fences[column] = self.medians[column] + (2 if high else -2) * farthest

    def _suspects(self, values: np.ndarray) -> np.ndarray:
        return (values < self.lowest) | (values > self.highest)

    def _compressed(self, values: np.ndarray) -> np.ndarray:
        """Numbers as the inverse hyperbolic sine of their robust scores."""
        screened = np.isfinite(self.scales)
        compressed = values.copy()
        compressed[:, screened] = np.arcsinh(
            (values - self.medians)[:, screened] / self.scales[screened]
        )
        return compressed

    def _explains(
        self, predicted: np.ndarray, values: np.ndarray, cells: Cells
    ) -> np.ndarray:
        medians = self.medians[cells.columns]
        return (predicted - medians) / (
            values[cells] - medians
        ) >= self.settings.explained_share

    def _explained_by_neighbours(
        self, values: np.ndarray, suspects: Cells, panel: Panel
    ) -> np.ndarray:
        around = Surroundings(np.isnan(values), panel, suspects)
        explained = np.zeros(len(suspects.rows), bool)
        for rows in (around.before, around.after):
            explained |= (rows >= 0) & self._explains(
                values[rows, suspects.columns], values, suspects
            )
        return explained

    def _predicted(self, values: np.ndarray, cells: Cells) -> np.ndarray:
        """Each of these cells as predicted from the rest of its row."""
        assert self.factors is not None
        predicted = self.medians[cells.columns]
        modelled = np.flatnonzero(np.isin(cells.columns, self.design.numbers))
        for chunk in np.array_split(
            modelled, 1 + len(modelled) * values.shape[1] // 2**20
        ):
            if not len(chunk):
                continue
            rows, variables = cells.select(chunk)
            hidden = Cells(
                np.arange(len(rows)),
                np.searchsorted(self.design.layout.owners, variables),
            )
            scaled = self.scale.forward(
                self.design.expand(self._compressed(values[rows]))
            )
            scaled[hidden] = np.nan
            pattern = self.factors.pattern(scaled)
            scaled[pattern.missing] = self.factors.predict([scaled], pattern)[0]
            scores = np.sinh(
                self.scale.inverse(scaled[hidden], hidden.columns).clip(-300, 300)
            )
            predicted[chunk] += scores * self.scales[variables]
        return predicted
