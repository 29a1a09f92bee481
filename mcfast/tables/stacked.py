"""The model for tables of few columns: Gaussians, mixtures and forests, stacked on
held-out cells.

On each scale (the columns as they are, and their roots or logarithms) there is one
Gaussian and a set of mixtures. To weigh them, each variable in turn is hidden and
predicted by the Gaussian and the mixtures that never saw its row. The variable gets the
blend with the least error there, and then a forest on what is left.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mcfast.tables.blending import blend_weights
from mcfast.tables.design import Estimate, HeldOut, Layout, Settings
from mcfast.tables.gaps import by_pattern
from mcfast.tables.mixtures import (
    FoldedGaussian,
    Gaussians,
    fit_mixture,
    predict_gaps,
    with_constant,
)
from mcfast.tables.scales import Scale, symmetric_powers
from mcfast.tables.variable import (
    LEAST_GAIN,
    LEAST_ROWS,
    Blend,
    Evidence,
    error_removed,
)

_N_FOLDS = 4  # of rows; each mixture leaves one out
# EM creeps on a scale that does not suit the table, and the blend then has little use
# for it.
_MOST_SWEEPS = 80
# Where mixtures remove this share of the error, finer ones are tried.
_CLUSTERED_GAIN, _CLUSTERED_ROWS = 0.6, 500
# Errors are weighed by their expected size where its logarithm varies by this much, as
# for the wealth of nations.
_UNEVEN = 1.0

# The rest bound the time; past them, more rows, passes or mixtures add little.
# Held out of each variable.
_SCORED_ROWS, _SCORED_CELLS, _FEWEST_SCORED = 3000, 150_000, 200
_MOST_PASSES = 24  # with more variables, several are hidden at once
_SMALL_CELLS, _SMALL_WIDTH = 60_000, 64  # such a table gets twice the mixtures
_PASS_WORK = 3e7  # the work on a row is the cube of its gaps
# Rows with this many times the usual work may be left out, up to this share.
_DEAR, _MOST_DEAR = 30, 0.35


@dataclass
class Family:
    """The models on one scale."""

    scale: Scale
    block_scales: dict[int, Scale]  # each variable's, by its first column
    gaussian: Gaussians
    mixtures: list[Gaussians]

    def predict(self, table: np.ndarray) -> list[Estimate]:
        rows = with_constant(self.scale.forward(table))
        estimates = [self.gaussian.condition(rows)]
        if self.mixtures:
            estimates.append(predict_gaps(self.mixtures, rows))
        return estimates

    def in_units(self, estimate: Estimate, block: slice) -> Estimate:
        return self.block_scales[block.start].backward(estimate.means, estimate)


class StackedModel:
    def __init__(self, layout: Layout, settings: Settings) -> None:
        self.layout, self.settings = layout, settings

    def fit(self, table: np.ndarray, limits: np.ndarray, spread: bool) -> HeldOut:
        """`limits` are each column's lowest and highest prediction. `spread` asks for
        careful variances.
        """
        layout, settings = self.layout, self.settings
        rng, kept = np.random.default_rng(settings.seed), _affordable_rows(table)
        # The Gaussians share work among such rows.
        kept = kept[by_pattern(np.isnan(table[kept]))]
        table = table[kept]
        scales = [Scale(table, kept=layout.dummies)]
        if ((powers := symmetric_powers(table, layout.dummies)) != 1).any():
            scales.append(Scale(table, powers, kept=layout.dummies))
        order = rng.permutation(len(table))
        bases = [
            self._fit_gaussian(scale.forward(table), 1 + order % _N_FOLDS)
            for scale in scales
        ]
        self.families = [
            Family(
                scale,
                {block.start: scale.select(block) for block in layout.blocks},
                base.whole(),
                [],
            )
            for scale, base in zip(scales, bases, strict=True)
        ]
        wanted = [block for block in layout.blocks if layout.wanted[block.start]]
        passes = [
            wanted[k::_MOST_PASSES] for k in range(min(len(wanted), _MOST_PASSES))
        ]
        blocks, tried = [block for some in passes for block in some], []
        for fine in (False, True):
            if len(table) >= LEAST_ROWS:
                self._fit_mixtures(bases, fine, rng)
            found = settings.each(
                lambda some: self._hide(table, some, bases, order),
                passes,
                "Holding cells out",
            )
            evidence = [one for some in found for one in some]
            truths = [
                table[one.rows, block]
                for block, one in zip(blocks, evidence, strict=True)
            ]
            self.blends = [
                Blend(
                    block,
                    limits[:, block],
                    scales[0].centres[block.start],
                    scales[0].units[block.start],
                    np.ones(1),
                )
                for block in blocks
            ]
            gain = self._weigh(evidence, truths)
            tried.append(
                (
                    gain,
                    evidence,
                    self.blends,
                    [replace(family) for family in self.families],
                )
            )
            if gain < _CLUSTERED_GAIN or len(table) < _CLUSTERED_ROWS:
                break
        _, evidence, self.blends, self.families = max(
            tried, key=lambda attempt: attempt[0]
        )
        estimates = self._fit_forests(evidence, truths, spread)

        held_out = Estimate(np.full(table.shape, np.nan), np.empty(table.shape))
        for block, one, estimate in zip(blocks, evidence, estimates, strict=True):
            held_out.means[one.rows, block], held_out.variances[one.rows, block] = (
                estimate
            )
        cells = HeldOut.at(~np.isnan(held_out.means), held_out)
        return cells._replace(rows=kept[cells.rows])

    def predict(self, table: np.ndarray, spread: bool = True) -> Estimate:
        """Each row's result depends on that row alone, to the last bit."""
        result = Estimate(np.zeros(table.shape), np.zeros(table.shape))
        scaled, missing = (
            [family.predict(table) for family in self.families],
            np.isnan(table).T,
        )
        context = _context(scaled)
        for blend in self.blends:
            if len(rows := np.flatnonzero(missing[blend.block.start])):
                estimate = blend.predict(
                    self._evidence(scaled, context, rows, blend.block)
                )
                result.means[rows, blend.block], result.variances[rows, blend.block] = (
                    estimate
                )
        return result

    def _fit_gaussian(self, scaled: np.ndarray, folds: np.ndarray) -> FoldedGaussian:
        base = FoldedGaussian(
            with_constant(scaled), folds, self.layout, self.settings.n_jobs
        )
        loop = self.settings.loop()
        result = loop.run(islice(base.sweeps(), _MOST_SWEEPS))
        loop.warn_unless_converged(result, stacklevel=1)
        self.n_iter = len(result.history)
        return base

    def _fit_mixtures(
        self, bases: list[FoldedGaussian], fine: bool, rng: np.random.Generator
    ) -> None:
        n_rows, width = bases[0].rows.shape
        repeats = 2 if n_rows * width <= _SMALL_CELLS and width <= _SMALL_WIDTH else 1
        for family, base in zip(self.families, bases, strict=True):
            filled = family.gaussian.condition(base.rows).means
            tasks = [
                (base, 1 + k % _N_FOLDS, filled, fine, own)
                for k, own in enumerate(rng.spawn(_N_FOLDS * repeats))
            ]
            family.mixtures = self.settings.each(
                lambda task: fit_mixture(*task), tasks, "Fitting mixtures"
            )

    def _evidence(
        self,
        scaled: list[list[Estimate]],
        context: np.ndarray,
        rows: np.ndarray,
        block: slice,
    ) -> Evidence:
        """From each family's estimates on its own scale to these cells' in the table's
        units, the Gaussians first.
        """
        cells = rows[:, None] * context.shape[1] + np.arange(block.start, block.stop)
        terms = [
            family.in_units(
                Estimate(estimate.means.take(cells), estimate.variances.take(cells)),
                block,
            )
            for kind in zip(*scaled, strict=True)
            for family, estimate in zip(self.families, kind, strict=True)
        ]
        means, variances = map(np.array, zip(*terms, strict=True))
        return Evidence(rows, means, variances, context, rows)

    def _hide(
        self,
        table: np.ndarray,
        blocks: list[slice],
        bases: list[FoldedGaussian],
        order: np.ndarray,
    ) -> list[Evidence]:
        """Predict these variables where they are observed, with the models that have
        not seen the row.
        """
        seen = ~np.isnan(table[:, [block.start for block in blocks]])
        n_gaps = sum(block.stop - block.start for block in blocks) + np.isnan(
            table
        ).sum() / len(table)
        most = min(
            _SCORED_ROWS,
            _SCORED_CELLS // table.shape[1],
            max(_PASS_WORK / n_gaps**3, _FEWEST_SCORED),
        )
        chosen = np.flatnonzero(
            (seen & (np.cumsum(seen[order], axis=0)[np.argsort(order)] <= most)).any(
                axis=1
            )
        )
        scaled = []
        for family, base in zip(self.families, bases, strict=True):
            rows = base.rows[chosen]
            for block in blocks:
                rows[:, 1:][:, block] = np.nan
            scaled.append([base.gaussians.condition(rows, base.folds[chosen])])
            if family.mixtures:
                mixed = Estimate(*np.empty((2, len(rows), table.shape[1])))
                for fold in range(_N_FOLDS):
                    at = order[chosen] % _N_FOLDS == fold
                    mixed.means[at], mixed.variances[at] = predict_gaps(
                        family.mixtures[fold::_N_FOLDS], rows[at]
                    )
                scaled[-1].append(mixed)
        found, context = [], _context(scaled)
        for block, observed in zip(blocks, seen[chosen].T, strict=True):
            found.append(
                self._evidence(scaled, context, np.flatnonzero(observed), block)
            )
            found[-1].rows = chosen[observed]
        return found

    def _weigh(self, evidence: list[Evidence], truths: list[np.ndarray]) -> float:
        """Set each variable's weights. Returns what the mixtures gain, and drops them
        if that is too little.
        """
        n_linear, gains, linear = len(self.families), [], []
        for blend, one, truth in zip(self.blends, evidence, truths, strict=True):
            if self.families[-1].scale.powers[blend.block.start] == 0:
                blend.uneven = bool(
                    np.std(np.log(one.variances[-1].clip(1e-300))) / 2 > _UNEVEN
                )
            errors = (
                (one.means.clip(*blend.limits) - truth) / blend.units(one)
            ).reshape(len(one.means), -1)
            blend.weights = blend_weights(errors, n_cells=len(truth))
            linear.append(blend_weights(errors[:n_linear], n_cells=len(truth)))
            gains.append(
                error_removed(linear[-1] @ errors[:n_linear], blend.weights @ errors)
            )
        if (gain := float(np.mean(gains or [0]))) < LEAST_GAIN:
            for family in self.families:
                family.mixtures = []
            for blend, one, weights in zip(self.blends, evidence, linear, strict=True):
                blend.weights, one.means, one.variances = (
                    weights,
                    one.means[:n_linear],
                    one.variances[:n_linear],
                )
        return gain

    def _fit_forests(
        self, evidence: list[Evidence], truths: list[np.ndarray], spread: bool
    ) -> list[Estimate]:
        """Give a forest to the variables that gain by one. Returns the final estimates
        of the held-out cells.
        """

        def fit(k: int) -> Estimate:
            blend, rng = (
                self.blends[k],
                np.random.default_rng([self.settings.seed, self.blends[k].block.start]),
            )
            estimate = blend.fit_forest(evidence[k], truths[k], rng)
            if spread and not self.layout.dummies[blend.block.start]:
                return blend.fit_spread(evidence[k], estimate, truths[k], rng)
            return estimate

        return self.settings.each(fit, range(len(evidence)), "Fitting forests")


def _context(scaled: list[list[Estimate]]) -> np.ndarray:
    """What forests see of the rows: their fill by the last family's Gaussian."""
    return scaled[-1][0].means.astype(np.float32)


def _affordable_rows(table: np.ndarray) -> np.ndarray:
    """The rows to fit: all but a minority that lacks a category of many levels, and
    would take most of the time.
    """
    missing = np.isnan(table)
    work = (np.count_nonzero(missing, axis=1) + 4.0) ** 3
    kept = work <= max(_DEAR * np.median(work), np.quantile(work, 1 - _MOST_DEAR))
    enough = 2 * np.count_nonzero(~missing[kept], axis=0) >= np.count_nonzero(
        ~missing, axis=0
    )
    return np.flatnonzero(kept | (work[~kept].sum() < _PASS_WORK or not enough.all()))
