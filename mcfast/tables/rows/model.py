"""`RowModel`: a list of candidates, one blend of them, and trees on what is left."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mcfast.tables.blend import calibration
from mcfast.tables.estimates import Cells, Estimate, HeldOut
from mcfast.tables.limits import widened_range
from mcfast.tables.rows.correction import Correction, Evidence
from mcfast.tables.rows.design import Design
from mcfast.tables.rows.gaussians import by_pattern
from mcfast.tables.rows.holdout import Trial, hide_cells, hide_variables
from mcfast.tables.rows.narrow import NarrowModel, is_narrow
from mcfast.tables.rows.stack import Blended, Stack
from mcfast.tables.rows.wide import WideModel, choose_wide_model, needs_trees
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import count_observed


class Outcome(NamedTuple):
    """What the candidates predicted in a trial."""

    trial: Trial
    candidates: Estimate  # of the trial's scored cells
    context: np.ndarray  # the trial's rows, filled and standardised


class RowModel:
    """Learns from encoded values, and predicts the gaps of any row from that row alone.

    Encoded values are floats with NaN in the gaps. A category's labels are numbered
    from 0, the commonest first.
    """

    learner: NarrowModel | WideModel  # it gives the candidates

    def __init__(
        self,
        n_labels: np.ndarray,
        wanted: np.ndarray,
        settings: Settings,
        with_variances: bool = False,
    ) -> None:
        """`n_labels` is 0 for numbers, and columns that are not `wanted` only predict.

        `with_variances` says whether `predict` must give variances.
        """
        self.n_labels = n_labels
        self.wanted = wanted
        self.settings = settings
        self.with_variances = with_variances
        self.n_iter = 0

    def fit(self, values: np.ndarray) -> HeldOut:
        rng = np.random.default_rng(self.settings.seed)
        rows = _sample_rows(values, self.settings, rng)
        values = values[rows]
        self.design = Design(values, self.n_labels, self.settings)
        self.layout = self.design.layout
        # The variables to fill, counted among those that have columns.
        targets = np.flatnonzero(self.wanted[self.layout.variables])
        self.idle = not len(targets)
        if self.idle:
            return HeldOut.nothing()
        folds = rng.permutation(len(values)) % self.settings.n_folds
        matrix = self.design.expand_for_fit(values, folds)
        if is_narrow(matrix, len(self.design.numbers), self.settings):
            held_out, outcomes = self._fit_narrow(matrix, targets, folds, rng)
        else:
            held_out, outcomes = self._fit_wide(matrix, targets, rng)
        self.n_iter = self.learner.n_iter
        labels = self._fit_corrections(values, matrix, outcomes, held_out)
        self._calibrate(matrix, held_out)
        predicted = self._decode(held_out.means, labels)
        cells = Cells.where(~np.isnan(predicted + values))
        return HeldOut(Cells(rows[cells.rows], cells.columns), predicted[cells])

    def predict(self, values: np.ndarray) -> Estimate:
        """Fill the values in place, and give the variances if `with_variances`.

        A row's result is the same alone as in any batch, to the last bit.
        """
        missing = np.isnan(values)
        result = Estimate(values, np.zeros(values.shape))
        if self.idle:
            np.copyto(result.means, self.design.constants, where=missing)
            return result
        incomplete = np.flatnonzero((missing & self.wanted).any(axis=1))
        incomplete = incomplete[by_pattern(missing[incomplete])]
        step = min(8192, 1 + 2**20 // values.shape[1])

        def fill(start: int) -> None:
            rows = incomplete[start : start + step]
            means, variances = self._predict(values[rows])
            result.means[rows] = means
            if self.with_variances:
                result.variances[rows] = variances

        self.settings.each(fill, range(0, len(incomplete), step), "Filling")
        return result

    def _predict(self, values: np.ndarray) -> Estimate:
        missing = np.isnan(values)
        matrix = self.design.expand(values)
        gaps = Cells.where(np.isnan(matrix))
        candidates, context = self.learner.predict(matrix, gaps)
        blend = self.stack.blend(candidates, gaps, matrix.shape)
        labels = {}
        for variable, correction in self.corrections.items():
            rows = np.flatnonzero(missing[:, variable])
            evidence = Evidence.at(blend, context, rows, correction.block)
            if correction.labels:
                labels[variable] = rows, correction.predict_labels(evidence)
            else:
                cells = rows, correction.block
                blend.means[cells], blend.variances[cells] = correction.predict(
                    evidence
                )
        variances = np.zeros(values.shape)
        if self.with_variances:
            calibrated = np.nan_to_num(blend.variances) * self.calibration**2
            variances[:, self.design.numbers] = calibrated[
                :, self.design.number_columns
            ]
        return Estimate(
            np.where(missing, self._decode(blend.means, labels), values), variances
        )

    def _fit_narrow(
        self,
        matrix: np.ndarray,
        targets: np.ndarray,
        folds: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[Blended, list[Outcome]]:
        """Fit and blend. Returns the held-out cells, and the outcomes for the trees."""
        learner = self.learner = NarrowModel(self.layout, self.settings)
        learner.fit(matrix, folds, rng)
        outcomes = self._try_variables(
            matrix, targets, folds, self.settings.most_passes, rng
        )
        learner.forget_folds()
        return self._fit_stack(matrix, outcomes, least_cells=0), outcomes

    def _fit_wide(
        self, matrix: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> tuple[Blended, list[Outcome]]:
        """As `_fit_narrow`, but with cells held out, since every row is needed."""
        learner = self.learner = choose_wide_model(
            matrix, self.layout, self.settings, rng
        )
        learner.with_variances = self.with_variances
        trial = hide_cells(matrix, self.layout, self.settings, rng)
        learner.fit(trial.applied_to(matrix))
        outcome = Outcome(trial, *learner.predict(trial.masked, trial.scored))
        # With so many candidates, a variable's own weights would follow chance.
        held_out = self._fit_stack(matrix, [outcome], least_cells=50)
        learner.fit(matrix, resume=True)
        are_labels = self.n_labels[self.layout.variables[targets]] > 0
        targets = targets[
            needs_trees(
                matrix[:, self.layout.starts[targets]], are_labels, self.settings
            )
        ]
        n_passes = round(1 / self.settings.held_out_share)
        return held_out, self._try_variables(
            matrix, targets, np.zeros(len(matrix), int), n_passes, rng
        )

    def _try_variables(
        self,
        matrix: np.ndarray,
        targets: np.ndarray,
        folds: np.ndarray,
        most_passes: int,
        rng: np.random.Generator,
    ) -> list[Outcome]:
        """Hide each of these variables in turn, or of many a few at once, and predict
        it.
        """
        n_passes = min(len(targets), most_passes)
        generators = rng.spawn(n_passes)

        def run(k: int) -> Outcome:
            trial = hide_variables(
                matrix, self.layout, targets[k::n_passes], self.settings, generators[k]
            )
            return Outcome(
                trial,
                *self.learner.predict(trial.masked, trial.scored, folds[trial.rows]),
            )

        return self.settings.each(run, range(n_passes), "Holding cells out")

    def _fit_stack(
        self, matrix: np.ndarray, outcomes: list[Outcome], least_cells: int
    ) -> Blended:
        learner = self.learner
        cells = Cells(*np.hstack([outcome.trial.cells for outcome in outcomes]))
        candidates = Estimate(
            *np.concatenate([outcome.candidates for outcome in outcomes], axis=2)
        )
        self.stack = Stack(
            matrix,
            self.layout,
            learner.scale,
            learner.uneven,
            learner.n_linear,
            by_cell=isinstance(learner, NarrowModel),
        )
        self.stack.fit(
            candidates, cells.columns, matrix[cells], least_cells, self.settings
        )
        if not self.stack.worthwhile:
            learner.keep_linear()
        return self.stack.blend(candidates, cells, matrix.shape)

    def _fit_corrections(
        self,
        values: np.ndarray,
        matrix: np.ndarray,
        outcomes: list[Outcome],
        held_out: Blended,
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Grow each variable's trees, and correct the `held_out` cells by them.

        Returns the rows and the out-of-fold labels of each category with many labels.
        """
        labels = {}
        corrections = {}

        def fit(outcome: Outcome) -> None:
            trial = outcome.trial
            blend = self.stack.blend(
                outcome.candidates, trial.scored, trial.masked.shape
            )
            for variable in np.unique(
                self.layout.owners[trial.scored.columns]
            ).tolist():
                block = self.layout.block(variable)
                places = np.flatnonzero(~np.isnan(blend.means[:, block.start]))
                rows = trial.rows[places]
                evidence = Evidence.at(blend, outcome.context, places, block)
                correction = Correction(
                    block,
                    self.stack.centres[block],
                    self.stack.units[block],
                    self.settings,
                )
                if variable in self.design.embedded:
                    labels[variable] = (
                        rows,
                        correction.fit_labels(
                            evidence, values[rows, variable].astype(int)
                        ),
                    )
                else:
                    corrected = correction.fit(
                        evidence,
                        matrix[rows, block],
                        self.with_variances and not self.n_labels[variable],
                    )
                    if correction.errors or correction.spreads:
                        held_out.means[rows, block], held_out.variances[rows, block] = (
                            corrected
                        )
                if correction.errors or correction.spreads or correction.labels:
                    corrections[variable] = correction

        self.settings.each(fit, outcomes, "Growing trees")
        self.corrections = dict(sorted(corrections.items()))
        return labels

    def _calibrate(self, matrix: np.ndarray, held_out: Blended) -> None:
        """Set the limits of the fills, and the factors on their deviations."""
        width = matrix.shape[1]
        cells = Cells.where(~np.isnan(held_out.means))
        errors = held_out.means[cells] - matrix[cells]
        squares = (errors / self.stack.units[cells.columns]) ** 2
        usual = squares.mean() if len(squares) else 1.0
        counts = np.bincount(cells.columns, minlength=width)
        unexplained = (np.bincount(cells.columns, squares, width) + 10 * usual) / (
            counts + 10
        )
        # Only a model that explains three quarters of a column is followed outside its
        # range.
        self.limits = widened_range(matrix, self.stack.reach * (unexplained < 0.25))
        if self.with_variances:
            numbers = ~self.layout.dummies[cells.columns]
            scores = errors / np.sqrt(held_out.variances[cells]).clip(1e-300)
            self.calibration = calibration(
                scores[numbers], cells.columns[numbers], width
            )

    def _decode(
        self, means: np.ndarray, labels: dict[int, tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        values = self.design.decode(means.clip(*self.limits))
        for variable, (rows, predicted) in labels.items():
            values[rows, variable] = predicted
        return values


def _sample_rows(
    values: np.ndarray, settings: Settings, rng: np.random.Generator
) -> np.ndarray:
    """As many rows as are useful, with enough of each rarely observed column."""
    rows = rng.permutation(len(values))
    if len(rows) > settings.fitted_rows:
        chosen = np.arange(len(rows)) < settings.fitted_rows
        for column in np.flatnonzero(
            count_observed(values[rows[chosen]]) < settings.fitted_cells
        ):
            chosen[
                np.flatnonzero(~np.isnan(values[rows, column]))[: settings.fitted_cells]
            ] = True
        rows = rows[chosen]
    return rows[by_pattern(np.isnan(values[rows]))]
