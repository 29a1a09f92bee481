"""Filling a table that has an order in time.

Three models each fill it: straight lines between a series' neighbours, an
autoregression, and one that looks across the series. That is a tensor of turns x phases
x series if there is a strong cycle, and else the model that ignores the order. They are
blended on held-out gaps that are shaped like the real ones, separately for each series
and for each distance from the nearest observed step.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from mcfast.solvers.tensors import TensorSolver
from mcfast.tables.autoregression import Autoregression
from mcfast.tables.blending import blend_weights, calibration
from mcfast.tables.cycles import find_cycle, fold, profile
from mcfast.tables.design import Estimate, HeldOut, Settings
from mcfast.tables.limits import open_range
from mcfast.tables.runs import N_CLASSES, N_DISTANCES, Neighbourhood, hide_runs
from mcfast.tables.scales import Scale, allows_powers, moments
from mcfast.tables.timeline import Timeline

_GROUP = 96  # series in one autoregression
_SWEEPS = 3
_ROUND_CELLS, _MOST_ROUNDS = 300_000, 4  # a small table is held out several times over
_LEAST_CELLS = 20  # for a series to have weights of its own
# The share of the variance that a cycle must explain for the tensor to be worth its
# time.
_LEAST_CYCLE = 0.2
# lines, the autoregression, and the model across the series.
_PRIOR = np.array([0.45, 0.45, 0.1])
_LEAST_WEIGHT, _LEAST_GAIN = 0.02, 0.01
# The most by which the deviations of series in one unit are taken to differ.
_ONE_UNIT = 20.0


def follows_order(steps: np.ndarray, timeline: Timeline) -> bool:
    """Whether any series resembles its last observed step, or its phase of a cycle,
    beyond chance.
    """
    centres, units = moments(steps)
    scores = (steps - centres) / np.where(units > 0, units, np.inf)
    near = Neighbourhood(np.isnan(steps), timeline.series)
    products = scores[1:] * np.take_along_axis(scores, near.before[:-1].clip(0), axis=0)
    products[(near.before[:-1] < 0) | (np.diff(timeline.series) != 0)[:, None]] = np.nan
    counts = np.count_nonzero(~np.isnan(products), axis=0)
    evidence = np.nansum(products, axis=0) / np.sqrt(np.maximum(counts, 1))
    if np.abs(evidence).max() > 4 or evidence.sum() > np.sqrt(len(evidence)) * min(
        3, 0.15 * len(steps)
    ):
        return True
    return bool(np.mean(profile(scores, timeline) ** 2) > 0.05)


def steady_powers(steps: np.ndarray, series: np.ndarray) -> np.ndarray:
    """For each series, the power under which steps are likeliest given the one before,
    by Box and Cox's rule.
    """
    powers, columns = np.ones(steps.shape[1]), np.flatnonzero(allows_powers(steps))
    cells, scores = steps[:, columns], []
    shifted = (
        cells + np.where((cells == 0).any(axis=0), 0.02 * moments(cells)[0], 0) + 1e-300
    )
    logs = np.log(shifted)
    for raised, log_slope in ((cells, 0), (2 * np.sqrt(shifted), -0.5), (logs, -1)):
        changes = np.abs(np.diff(raised, axis=0))[np.diff(series) == 0]
        scores.append(
            np.log(moments(changes)[0] + 1e-300) - log_slope * moments(logs)[0]
        )
    # Many zeros would give a power a likelihood that it has not earned.
    margins = np.outer(
        [0, 1, 1], np.where(np.mean(cells == 0, axis=0) > 0.2, 1e9, 0.01)
    )
    powers[columns] = np.array([1.0, 0.5, 0.0])[
        (np.array(scores) + margins).argmin(axis=0)
    ]
    return powers


def _if_better(
    errors: np.ndarray, weights: np.ndarray, plainer: np.ndarray
) -> np.ndarray:
    """A few jumps can decide the squared error, so the weights must also lower the
    absolute one to be taken.
    """
    new, old = (np.abs(candidate @ errors).sum() for candidate in (weights, plainer))
    return weights if new < (1 - _LEAST_GAIN) * old else plainer


class SeriesModel:
    """Works on `steps`: a row for each of the timeline's steps, and a column for each
    series.
    """

    def __init__(
        self, steps: np.ndarray, timeline: Timeline, settings: Settings
    ) -> None:
        self.steps, self.settings, self.missing = steps, settings, np.isnan(steps)
        self.scale = Scale(steps, steady_powers(steps, timeline.series))
        self.scaled = self.scale.forward(steps)
        self.near = Neighbourhood(self.missing, timeline.series)
        if not timeline.cycles:
            timeline = replace(
                timeline,
                **find_cycle(
                    self.near.lines(self.scaled, timeline.times), timeline.series
                ),
            )
        self.timeline = timeline
        self.with_tensor = (
            fold(timeline) is not None
            and np.mean(profile(self.scaled, timeline) ** 2) > _LEAST_CYCLE
        )
        edges = np.linspace(0, steps.shape[1], 1 + -(-steps.shape[1] // _GROUP)).astype(
            int
        )
        self.groups = [slice(start, end) for start, end in pairwise(edges)]
        self.regressions: dict[int, Autoregression] = {}

    def fit(self, unordered: Callable[[np.ndarray], np.ndarray]) -> HeldOut:
        """Learn the weights and the errors. `unordered` fills such steps without regard
        to their order.
        """
        n_rounds = int(np.clip(_ROUND_CELLS // self.steps.size, 1, _MOST_ROUNDS))
        found = []
        for rng in np.random.default_rng(self.settings.seed).spawn(n_rounds):
            hidden = hide_runs(self.missing, self.timeline.series, rng)
            rest, (rows, columns) = (
                np.where(hidden, np.nan, self.steps),
                np.nonzero(hidden),
            )
            near = Neighbourhood(np.isnan(rest), self.timeline.series)
            fills = self._terms(rest, near, partial(unordered, rest), rng, afresh=True)
            found.append(
                (
                    rows,
                    columns,
                    np.array([fill[hidden] for fill in fills]),
                    *near.classes(rows, columns),
                )
            )
        rows, columns, terms, classes, bins = (
            np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)
        )
        errors = terms - self.scaled[rows, columns]
        self._weigh(errors, columns, classes, 0.5 ** (bins % N_DISTANCES))
        blended = np.sum(self.weights[classes, columns].T * errors, axis=0)
        self._calibrate(blended, columns, bins)
        means = np.full(self.steps.shape, np.nan)
        means[rows, columns] = self.scaled[rows, columns] + blended
        return HeldOut.at(
            ~np.isnan(means), Estimate(self.scale.values(self.steps, means), means)
        )

    def predict(self, unordered: Callable[[], np.ndarray]) -> Estimate:
        """`unordered` gives the fill that ignores the order. It is called only if that
        has some weight.
        """
        rows, columns = np.nonzero(self.missing)
        classes, self.bins = self.near.classes(rows, columns)
        weights = self.weights[classes, columns].T
        needed = weights[-1].mean() > _LEAST_WEIGHT or weights[-1].max() > 0.5
        rng = np.random.default_rng(self.settings.seed)
        terms = self._terms(
            self.steps, self.near, unordered if needed else None, rng, afresh=False
        )
        self.means, self.deviations = self.scaled.copy(), np.zeros(self.steps.shape)
        self.means[rows, columns] = np.sum(
            weights * [term[rows, columns] for term in terms], axis=0
        )
        self.deviations[rows, columns] = self.spreads[self.bins, columns]
        return self.scale.backward(self.steps, Estimate(self.means, self.deviations**2))

    def draws(self, n: int, rng: np.random.Generator) -> list[np.ndarray]:
        """After `predict`: its means, plus errors with their deviations and the
        autoregression's correlations.
        """
        bins = self.bins * self.steps.shape[1] + np.nonzero(self.missing)[1]
        centre = np.hstack(
            [self.regressions[k].solve() for k in range(len(self.groups))]
        )

        def draw(own: np.random.Generator) -> np.ndarray:
            return (
                np.hstack(
                    [self.regressions[k].solve(own) for k in range(len(self.groups))]
                )
                - centre
            )[self.missing]

        errors = np.array(self.settings.each(draw, rng.spawn(max(n, 8)), "Drawing"))
        sizes = np.sqrt(
            np.bincount(bins, np.mean(errors**2, axis=0)) / np.bincount(bins).clip(1)
        )
        tables = []
        for error in (
            errors[:n] * self.deviations[self.missing] / sizes[bins].clip(1e-30)
        ):
            scaled = self.means.copy()
            scaled[self.missing] += error
            tables.append(self.scale.values(self.steps, scaled))
        return tables

    def _terms(
        self,
        steps: np.ndarray,
        near: Neighbourhood,
        unordered: Callable[[], np.ndarray] | None,
        rng: np.random.Generator,
        afresh: bool,
    ) -> list[np.ndarray]:
        """Each model's fill, on the working scale. Unless `afresh`, they go on from
        their last fit.
        """
        timeline, scaled, missing = (
            self.timeline,
            self.scale.forward(steps),
            np.isnan(steps),
        )
        cycle = profile(scaled, timeline)
        start = near.lines(scaled - cycle, timeline.times)
        own, *others = rng.spawn(1 + len(self.groups))

        def regress(k: int) -> np.ndarray:
            table, gaps = start[:, self.groups[k]], missing[:, self.groups[k]]
            if afresh:
                self.regressions[k] = Autoregression(table, timeline.series)
            return self.regressions[k].fill(table, gaps, _SWEEPS * afresh, others[k])

        def across() -> np.ndarray | None:
            if self.with_tensor:
                if afresh:
                    self.tensor_solver = TensorSolver(own)
                return self._by_tensor(steps)
            return None if unordered is None else self.scale.forward(unordered())

        def straight() -> np.ndarray:
            return self.scale.forward(
                near.lines(steps, timeline.times, moments(steps)[0])
            )

        tasks = [
            across,
            *(partial(regress, k) for k in range(len(self.groups))),
            straight,
        ]
        third, *regressed, lines = self.settings.each(
            lambda task: task(), tasks, "Following the series"
        )
        second = cycle + np.hstack(regressed)
        return [
            lines,
            second,
            second if third is None else np.where(np.isnan(third), second, third),
        ]

    def _by_tensor(self, steps: np.ndarray) -> np.ndarray:
        """NaN in a turn that has no cell, since nothing places it."""
        turns, phases = fold(self.timeline)  # type: ignore[misc]
        # Series that seem to be in one unit, such as counts at stations, keep it: the
        # large ones show the cycle best.
        scale = Scale(
            self.steps,
            np.where(
                allows_powers(self.steps), np.median(self.scale.powers) // 0.5 / 2, 1
            ),
        )
        sizes = scale.units / np.sqrt(np.mean(scale.units**2))
        if np.ptp(scale.powers) or sizes.max() > _ONE_UNIT * sizes.min():
            scale, sizes = self.scale, np.ones(len(sizes))
        tensor = np.full(
            (turns.max() + 1, phases.max() + 1, len(sizes)), np.nan, np.float32
        )
        tensor[turns, phases] = scale.forward(steps) * sizes
        filled = scale.values(
            steps, self.tensor_solver.fill(tensor)[0][turns, phases] / sizes
        )
        filled[np.count_nonzero(~np.isnan(tensor), axis=(1, 2))[turns] == 0] = np.nan
        return self.scale.forward(filled.clip(*open_range(steps)))

    def _weigh(
        self,
        errors: np.ndarray,
        columns: np.ndarray,
        classes: np.ndarray,
        shares: np.ndarray,
    ) -> None:
        """Each class's weights start from those of all, and each series' from its
        class's.

        The cells of a long gap err together, so each counts only for its `shares`.
        """
        width = self.steps.shape[1]
        keys = classes * width + columns
        typical = np.bincount(keys, np.mean(errors[:2] ** 2, axis=0)) / np.bincount(
            keys
        ).clip(1)
        errors = errors / np.sqrt(typical + 1e-12)[keys]
        overall = blend_weights(errors, _PRIOR, shares.sum())
        self.weights = np.tile(overall, (N_CLASSES, width, 1))
        for kind in np.unique(classes).tolist():
            own, n_cells = errors[:, classes == kind], shares[classes == kind].sum()
            self.weights[kind] = _if_better(
                own, blend_weights(own, overall, n_cells), np.eye(len(own))[0]
            )
        order = np.argsort(keys, kind="stable")
        for cells in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            if len(cells) >= _LEAST_CELLS:
                at = classes[cells[0]], columns[cells[0]]
                weights = blend_weights(
                    errors[:, cells], self.weights[at], shares[cells].sum() / 2
                )
                self.weights[at] = _if_better(
                    errors[:, cells], weights, self.weights[at]
                )

    def _calibrate(
        self, errors: np.ndarray, columns: np.ndarray, bins: np.ndarray
    ) -> None:
        """The deviation of each bin of each series: its usual step, times factors for
        the bin, the series and both.
        """
        width, n_bins = self.steps.shape[1], 4 * N_DISTANCES
        steps = np.sqrt(moments(np.diff(self.scaled, axis=0) ** 2)[0])
        self.spreads = np.minimum(
            np.outer(
                np.sqrt(2.0 ** (np.arange(n_bins) % N_DISTANCES)),
                np.where(steps > 0, steps, 1),
            ),
            2,
        )
        self.spreads *= calibration(
            errors / self.spreads[bins, columns], columns, width
        )
        self.spreads *= calibration(errors / self.spreads[bins, columns], bins, n_bins)[
            :, None
        ]
        both = calibration(
            errors / self.spreads[bins, columns], bins * width + columns, n_bins * width
        )
        self.spreads *= both.reshape(n_bins, width)
