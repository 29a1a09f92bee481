"""`SeriesModel`: a list of candidates for a panel's numbers, and one blend of them."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcfast.tables.blend import (
    calibration,
    grouped_weights,
    stacking_weights,
    weighted_sum,
)
from mcfast.tables.estimates import Cells, Estimate, HeldOut
from mcfast.tables.limits import widened_range
from mcfast.tables.rows.design import Design
from mcfast.tables.scales import Scale
from mcfast.tables.series.candidates import Candidates
from mcfast.tables.series.cycles import useful_cycles
from mcfast.tables.series.dependence import resembles_neighbours, steady_powers
from mcfast.tables.series.gaps import (
    N_CLASSES,
    Surroundings,
    column_blocks,
    is_empty_class,
)
from mcfast.tables.series.holdout import hide_runs
from mcfast.tables.series.panel import Panel
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import column_range, group_sums, moments


class Predictions(NamedTuple):
    """What the candidates say about some cells, on the model's scale."""

    means: np.ndarray  # a row for each candidate
    variances: np.ndarray
    classes: np.ndarray
    shares: np.ndarray  # how much each cell counts, since those of one gap err together


class SeriesModel:
    """Fills the numbers of a panel, with weights for each class of gaps in each column.

    `helps` says whether the panel's order and groups tell anything about its gaps.
    """

    def __init__(
        self,
        numbers: np.ndarray,
        labels: np.ndarray,
        n_labels: np.ndarray,
        panel: Panel,
        settings: Settings,
    ) -> None:
        """`numbers` must have gaps. The categories in `labels` only predict."""
        self.settings = settings
        self.width = numbers.shape[1]
        # A category of few labels joins the series as dummies. One of many is left to
        # the model of rows.
        many = n_labels > settings.most_dummies
        dummies = Design(labels[:, ~many], n_labels[~many], settings).expand(
            labels[:, ~many]
        )
        dummies = np.where(np.isnan(dummies), moments(dummies)[0], dummies)
        self.matrix = np.hstack([numbers, dummies]) if dummies.size else numbers
        self.scale = Scale(self.matrix, steady_powers(self.matrix, panel))
        scaled = self.scale.forward(self.matrix)[:, : self.width]
        gappy = scaled[:, np.isnan(numbers).any(axis=0)]
        self.panel = replace(panel, cycles=useful_cycles(gappy, panel))
        # The full series count too, since they may show a move that the others hide.
        self.helps = bool(self.panel.cycles) or resembles_neighbours(scaled, panel)
        self.candidates = Candidates(
            self.panel, self.scale, labels[:, many], n_labels[many], settings
        )

    def fill(self) -> tuple[Estimate, HeldOut]:
        """The numbers filled, and the held-out cells on which the blend was learned."""
        self.limits = widened_range(self.matrix, 2.0)
        self.shown = column_range(self.matrix)
        cells, predictions = self._hold_out()
        self._weigh(cells, predictions)
        held_out = HeldOut(cells, self._blend(predictions, cells.columns).means)

        fills, variances = self.candidates.fill(self.matrix, resume=True)
        missing = np.isnan(self.matrix)
        # Each block of the first fill is overwritten once it has been used.
        result = Estimate(fills[0], np.zeros(missing.shape))
        for block in column_blocks(self.matrix):
            gaps = Cells.where(missing[:, block])
            blend = self._blend(
                self._predictions(fills, variances, missing, block, gaps),
                gaps.columns + block.start,
            )
            result.means[:, block] = self.matrix[:, block]
            places = Cells(gaps.rows, gaps.columns + block.start)
            result.means[places], result.variances[places] = blend
        return Estimate(*(each[:, : self.width] for each in result)), held_out

    def _hold_out(self) -> tuple[Cells, Predictions]:
        """Hide copies of the real gaps and predict them, several times in a small
        table.
        """
        settings = self.settings
        cells_a_round = settings.held_out_share * self.matrix.size
        n_rounds = int(
            np.clip(settings.held_out_cells / cells_a_round, 1, settings.most_rounds)
        )
        cells = []
        predictions = []
        for rng in np.random.default_rng(settings.seed).spawn(n_rounds):
            hidden = hide_runs(self.matrix, self.panel, settings.held_out_share, rng)
            hidden[:, self.width :] = False
            # The cells are hidden in place, since a long panel is large.
            truth = self.matrix[hidden]
            self.matrix[hidden] = np.nan
            fills, variances = self.candidates.fill(self.matrix, resume=False)
            missing = np.isnan(self.matrix)
            self.matrix[hidden] = truth
            cells.append(Cells.where(hidden))
            predictions.append(
                self._predictions(fills, variances, missing, slice(0, None), cells[-1])
            )
        joined = [
            np.concatenate(parts, axis=-1) for parts in zip(*predictions, strict=True)
        ]
        return Cells(*np.hstack(cells)), Predictions(*joined)

    def _predictions(
        self,
        fills: list[np.ndarray],
        variances: np.ndarray,
        missing: np.ndarray,
        block: slice,
        cells: Cells,
    ) -> Predictions:
        """The candidates' fills of some cells of a block, after the two obvious ones.

        Those are a straight line between the neighbours, and the mean of the series.
        """
        panel = self.panel
        scaled = self.candidates.scaled[:, block]
        around = Surroundings(missing[:, block], panel, cells)
        sums, counts = group_sums(scaled, panel.groups, panel.n_groups)
        means = (sums / counts.clip(1))[panel.groups[cells.rows], cells.columns]
        lines = np.nan_to_num(around.interpolated(scaled)) if panel.has_time else means
        fitted = [fill[:, block][cells] for fill in fills]
        # Models across the columns do best where the closest of those is observed.
        closest = self.candidates.regressions.predictors[block, :1][cells.columns]
        accompanied = ~missing[cells.rows[:, None], closest].all(axis=1)
        # A gap of length n counts about as log n cells. An empty series counts as one,
        # or in a long panel a few.
        longest = min(len(panel) / panel.n_groups, 20)
        shares = 1 / around.distances().min(axis=0).clip(1, longest)
        return Predictions(
            np.array([lines, means, *fitted]),
            variances[:, block][cells].clip(1e-12),
            around.classes(accompanied),
            shares,
        )

    def _weigh(self, cells: Cells, predictions: Predictions) -> None:
        """Set the weights, and the factors that calibrate the blend's deviations.

        Each class starts from the weights of all cells, and each column from its
        class's.
        """
        prior_cells = self.settings.prior_cells
        width = self.matrix.shape[1]
        means, variances, classes, shares = predictions
        groups = classes * width + cells.columns
        scores = (means - self.scale.forward(self.matrix)[cells]) / np.sqrt(variances)
        errors = scores
        if len(classes):
            # As in Huber's loss, a jump that no candidate foresaw counts by its size
            # and not by its square.
            sizes = np.abs(scores[2:].mean(axis=0))
            errors = scores / np.sqrt(
                np.maximum(1, sizes / (3 * np.median(sizes) + 1e-12))
            )
        prior = np.append([0, 0], np.full(len(means) - 2, 1 / (len(means) - 2)))
        overall = stacking_weights(errors, prior, prior_cells / max(shares.sum(), 1))
        by_class = grouped_weights(
            errors,
            classes,
            np.tile(overall[:, None], N_CLASSES),
            prior_cells,
            shares,
            prior_cells / 2,
        )
        # Columns differ less than classes do, so their prior is the stronger.
        self.weights = grouped_weights(
            errors,
            groups,
            by_class.repeat(width, axis=1),
            4 * prior_cells,
            shares,
            prior_cells,
        )

        blended = weighted_sum(self.weights[:, groups], scores)
        by_class = calibration(blended, classes, N_CLASSES, shares)
        by_column = calibration(
            blended / by_class[classes], cells.columns, width, shares
        )
        self.calibration = np.outer(by_class, by_column).ravel()

    def _blend(self, predictions: Predictions, columns: np.ndarray) -> Estimate:
        """The weighted mean of the candidates, in the table's units."""
        groups = predictions.classes * self.matrix.shape[1] + columns
        means = weighted_sum(self.weights[:, groups], predictions.means)
        variances = predictions.variances * self.calibration[groups] ** 2
        estimate = self.scale.backward(Estimate(means, variances), columns)
        # A series may go on past what was seen, but an empty one has no trend to
        # follow.
        empty = is_empty_class(predictions.classes)
        limits = np.where(empty, self.shown[:, columns], self.limits[:, columns])
        if "paths" in (names := self.candidates.names()) and self.panel.n_groups == 1:
            # A column that mostly follows the others' paths may go where they may.
            follows = self.weights[2 + names.index("paths"), groups] > 0.5
            limits[:, follows] = widened_range(self.matrix.reshape(-1, 1), 1.0)
        return Estimate(estimate.means.clip(*limits), estimate.variances)
