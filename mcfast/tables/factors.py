"""The model for wide tables: factor analysis on the best scale, corrected by neighbours
where that helps.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from mcfast.tables.design import LEAST_GROUP, Estimate, HeldOut, Layout, Settings
from mcfast.tables.gaps import MissingMask
from mcfast.tables.neighbours import Neighbours
from mcfast.tables.posterior import TablePosterior
from mcfast.tables.scales import Scale, allows_powers, moments, symmetric_powers

# A tenth of the cells is held out, in as many rows as give this many cells and a few in
# each column.
_HELD_OUT_SHARE, _HELD_OUT_CELLS, _HELD_OUT_ROWS, _LEAST_HELD_OUT = 0.1, 30_000, 100, 30
# To choose among, and in the rows that weigh them.
_NEIGHBOUR_ROWS, _NEIGHBOUR_CELLS = 8192, 1 << 18
# The share of the held-out squared error that neighbours must remove to be kept.
_LEAST_GAIN = 0.002
# Of the quick fits that compare scales.
_TRIAL_ROWS, _TRIAL_COLUMNS, _TRIAL_RANK, _TRIAL_SWEEPS = 1000, 128, 12, 10
_NEGLIGIBLE = 0.01  # a share of the cells that is not worth another sweep
_BORROWING = 0.2  # the share of the rows that take on another's gaps
# Standardised rows add up to nothing, so the noise would go on falling for long after
# the predictions have settled.
_SWEEPS_BY_ROW = 30
_EXACT = 0.01  # noise, in deviations


def hold_out(table: np.ndarray, layout: Layout, rng: np.random.Generator) -> np.ndarray:
    """Observed cells to hide: all the dummies of a category together, and never a
    column's first two values.
    """
    seen = ~np.isnan(table)
    n_rows = max(
        _HELD_OUT_ROWS,
        1
        + int(_HELD_OUT_CELLS / _HELD_OUT_SHARE * len(table) / np.count_nonzero(seen)),
    )
    rows, hidden = rng.permutation(len(table))[:n_rows], np.zeros(table.shape, bool)
    hidden[rows] = np.repeat(
        rng.random((len(rows), len(layout.starts))) < _HELD_OUT_SHARE,
        layout.widths,
        axis=1,
    )
    hidden &= seen
    hidden[:, np.count_nonzero(seen, axis=0) - np.count_nonzero(hidden, axis=0) < 2] = (
        False
    )
    return hidden & (np.count_nonzero(hidden) >= _LEAST_HELD_OUT)


def choose_scale(
    table: np.ndarray, layout: Layout, sizes: np.ndarray | None, settings: Settings
) -> Scale:
    """The scale on which a quick fit predicts held-out cells best. Among uneven rows,
    errors count by `sizes`.
    """
    candidates = [(np.ones(table.shape[1]), False)]
    if ((powers := symmetric_powers(table, layout.dummies)) != 1).any():
        candidates.append((powers, False))
    if sizes is not None:
        logs = np.where(allows_powers(table) & ~layout.dummies, 0.0, 1.0)
        candidates += [(logs, False)] * bool((logs != powers).any())
        if not layout.dummies.any():
            candidates += [(candidates[0][0], True), *[(logs, True)] * (not logs.any())]
    if len(candidates) == 1:
        return Scale(table)
    rows = slice(None, None, 1 + len(table) // _TRIAL_ROWS)
    columns = np.arange(0, table.shape[1], 1 + table.shape[1] // _TRIAL_COLUMNS)
    sample, rng = table[rows, columns], np.random.default_rng(settings.seed)
    if np.isnan(sample).all():
        return Scale(table)
    # Some rows also lose the cells that another row lacks: a scale must cope with gaps
    # as they come, in blocks perhaps.
    hidden = hold_out(sample, layout.select(columns), rng)
    borrowed = np.isnan(rng.permutation(sample)) & (
        rng.random((len(sample), 1)) < _BORROWING
    )
    hidden |= borrowed & ~np.isnan(sample) & hidden.any()
    usable = moments(np.where(hidden, np.nan, sample))[1] > 0
    columns, sample, hidden = columns[usable], sample[:, usable], hidden[:, usable]
    if not hidden.any():
        return Scale(table, None if sizes is None else powers)
    rest = np.where(hidden, np.nan, sample)

    def error(powers: np.ndarray, by_row: bool) -> float:
        trial = FactorModel(
            layout, settings, Scale(rest, powers[columns], by_row), _TRIAL_RANK
        )
        trial.sweep(rest, _TRIAL_SWEEPS)
        errors = np.where(hidden, trial.predict(rest).means - sample, 0)
        if sizes is not None:
            return float(np.abs(errors / sizes[rows, columns]).sum())
        return float(np.sum(np.sqrt(np.sum(errors**2, axis=0)) / moments(sample)[1]))

    return Scale(table, *min(candidates, key=lambda candidate: error(*candidate)))


class FactorModel:
    def __init__(
        self, layout: Layout, settings: Settings, scale: Scale, rank: int | None = None
    ) -> None:
        self.layout, self.settings, self.scale = layout, settings, scale
        self.posterior = TablePosterior(
            rank or settings.rank, settings.dtype, settings.seed, settings.n_jobs
        )
        self.neighbours: Neighbours | None = None

    @property
    def exact(self) -> bool:
        return bool(np.sqrt(self.posterior.noises).mean() < _EXACT)

    def sweep(self, table: np.ndarray, n_sweeps: int) -> None:
        """A rough fit of the linear model alone."""
        for _ in itertools.islice(self.posterior.sweeps(self._scaled(table)), n_sweeps):
            pass

    def fit(self, table: np.ndarray, with_neighbours: bool, spread: bool) -> HeldOut:
        """Fit all but the held-out cells, predict those, and then go on with all."""
        settings, loop = self.settings, self.settings.loop()
        hidden = hold_out(table, self.layout, np.random.default_rng(settings.seed))
        rest, rows = np.where(hidden, np.nan, table), np.flatnonzero(hidden.any(axis=1))
        scaled = self._scaled(rest)
        most = _SWEEPS_BY_ROW if self.scale.by_row else None
        result = loop.run(itertools.islice(self.posterior.sweeps(scaled), most))
        self.n_iter, held_out = len(result.history), HeldOut.nothing()
        if len(rows):
            if with_neighbours and len(table) >= 4 * LEAST_GROUP and not self.exact:
                self._fit_neighbours(
                    scaled, rows, self.scale.forward(table[rows], rest[rows])
                )
            held_out = HeldOut.at(hidden[rows], self.predict(rest[rows], spread))
            held_out = held_out._replace(rows=rows[held_out.rows])
        if len(held_out.rows) > _NEGLIGIBLE * np.count_nonzero(~np.isnan(table)):
            result = loop.run(
                itertools.islice(
                    self.posterior.sweeps(self._scaled(table), resume=True), most
                )
            )
            if self.neighbours is not None:
                self.neighbours.set_rows(
                    self.scale.forward(table[:_NEIGHBOUR_ROWS]), self._linear
                )
        loop.warn_unless_converged(result, stacklevel=1)
        return held_out

    def predict(self, table: np.ndarray, spread: bool = False) -> Estimate:
        """Each row's mean depends on that row alone, to the last bit. Without `spread`,
        the variances are rough.
        """
        scaled = self.scale.forward(table)
        pattern, noises = MissingMask(scaled), self.posterior.noises
        (values,), variances = (
            self._linear([scaled], pattern),
            np.broadcast_to(noises, table.shape),
        )
        if self.neighbours is not None:
            values += self.neighbours.correction(scaled, pattern, values, self._linear)
        if spread:
            variances = pattern.gaps.put(
                variances, self.posterior.variances(scaled, pattern)
            )
        return self.scale.backward(
            table, Estimate(pattern.gaps.put(scaled, values), variances), noises
        )

    def _scaled(self, table: np.ndarray) -> np.ndarray:
        scaled = self.scale.forward(table)
        # Far from the data, a linear fit is the less to be trusted the noisier its
        # column is. See `_linear`.
        self.shown = np.array(
            [np.fmin.reduce(scaled, axis=0), np.fmax.reduce(scaled, axis=0)]
        )
        return scaled

    def _linear(self, tables: Sequence[np.ndarray], pattern: MissingMask) -> np.ndarray:
        reach = (self.shown[1] - self.shown[0]) * np.maximum(
            0.1 / self.posterior.noises - 0.2, 0
        )
        limits = self.shown + np.array([-reach, reach])
        return self.posterior.predict(tables, pattern).clip(
            *limits.take(pattern.gaps.columns, axis=1)
        )

    def _fit_neighbours(
        self, scaled: np.ndarray, rows: np.ndarray, truth: np.ndarray
    ) -> None:
        """`truth` holds these rows with their held-out cells."""
        neighbours = Neighbours(scaled[:_NEIGHBOUR_ROWS], self._linear, self.settings)
        some = slice(max(_NEIGHBOUR_CELLS // scaled.shape[1], 8))
        if (
            neighbours.learn(scaled[rows[some]], truth[some], self._linear)
            > _LEAST_GAIN
        ):
            self.neighbours = neighbours
