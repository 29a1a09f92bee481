"""The predictors of the chained equations, kept in step with the draws."""

from __future__ import annotations

import numpy as np

from mcfast.tables.rows.design import Design
from mcfast.tables.scales import PLAIN, Scale, symmetric_powers
from mcfast.tables.series.panel import Panel
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import moments

# With more steps than this, their common effects are one predictor and not dummies.
MOST_STEP_DUMMIES = 12


class Predictors:
    """The layout of a matrix of features, which has a feature in each row.

    It holds a constant, and the standardised design matrix, with the root or logarithm
    of each skewed number beside it. A panel adds the design's means over each group,
    its sums over the steps before and after, and the time.

    Attributes
    ----------
    sources : the encoded column that each feature follows, or -1.
    own, means, neighbours, clock : the features of each of these kinds.
    """

    def __init__(
        self,
        values: np.ndarray,
        n_labels: np.ndarray,
        panel: Panel | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.panel = panel
        self.design = Design(values, n_labels, settings)
        matrix = self.design.expand_for_fit(
            values, rng.permutation(len(values)) % settings.n_folds
        )
        powers = symmetric_powers(values, n_labels == 0)
        skewed = np.intersect1d(
            np.flatnonzero(powers != PLAIN), self.design.numbers
        ).tolist()
        self.scales = {k: Scale(values[:, [k]], powers[[k]]) for k in skewed}
        matrix = np.hstack(
            [
                matrix,
                *(scale.forward(values[:, [k]]) for k, scale in self.scales.items()),
            ]
        )
        owners = np.append(self.design.layout.owners, skewed).astype(int)
        matrix = matrix[:, np.argsort(owners, kind="stable")]
        self.owners = np.sort(owners)
        self.centres, deviations = moments(matrix)
        self.units = np.where(deviations > 0, deviations, 1)
        grouped = panel is not None and panel.n_groups > 1
        timed = panel is not None and panel.has_time
        clock = (
            _clock_features(panel)
            if panel is not None and timed
            else np.empty((0, len(values)))
        )

        width = matrix.shape[1]
        sizes = [1, width, width * grouped, width * timed, len(clock)]
        _, self.own, self.means, self.neighbours, self.clock = np.split(
            np.arange(sum(sizes)), np.cumsum(sizes)[:-1]
        )
        self.sources = np.full(sum(sizes), -1)
        self.sources[1 : sum(sizes[:-1])] = np.tile(self.owners, 1 + grouped + timed)
        # A gap that has not been drawn yet stands at its column's mean.
        self.start = np.ones((sum(sizes), len(values)))
        self.start[self.own] = np.nan_to_num((matrix - self.centres) / self.units).T
        self.start[self.clock] = clock
        self._update_panel_features(self.start, slice(0, width))

    def features_of(self, columns: slice) -> slice:
        """Which of `own` stand for these encoded columns."""
        start, stop = np.searchsorted(self.owners, [columns.start, columns.stop])
        return slice(start, stop)

    def expanded(self, column: int, cells: np.ndarray) -> np.ndarray:
        """The features that some values of one encoded column give, as rows."""
        block = self.features_of(slice(column, column + 1))
        codes = self.design.codes.get(column)
        matrix = cells[:, None] if codes is None else codes[cells.astype(int)]
        if column in self.scales:
            matrix = np.hstack([matrix, self.scales[column].forward(matrix)])
        return (
            (matrix[:, : block.stop - block.start] - self.centres[block])
            / self.units[block]
        ).T

    def update(
        self, features: np.ndarray, column: int, rows: np.ndarray, cells: np.ndarray
    ) -> None:
        """Take in new values of one encoded column, in these rows."""
        block = self.features_of(slice(column, column + 1))
        features[1 + block.start : 1 + block.stop, rows] = self.expanded(column, cells)
        self._update_panel_features(features, block)

    def _update_panel_features(self, features: np.ndarray, block: slice) -> None:
        """Bring the groups' means and the neighbours of some of `own` up to date."""
        panel = self.panel
        if panel is None:
            return
        own = features[self.own[block]]
        if len(self.means):
            sizes = np.diff(panel.starts)
            means = np.add.reduceat(own, panel.starts[:-1], axis=1) / sizes
            features[self.means[block]] = means.repeat(sizes, axis=1)
        if len(self.neighbours):
            # At the end of a series, a row stands in for its missing neighbour.
            follows = np.diff(panel.groups) == 0
            changes = np.diff(own, axis=1) * follows
            own[:, 1:] -= changes / 2
            own[:, :-1] += changes / 2
            features[self.neighbours[block]] = own


def _clock_features(panel: Panel) -> np.ndarray:
    """The trend, and then dummies for a few steps that the groups share."""
    shared = panel.n_groups > 1 and panel.n_steps <= MOST_STEP_DUMMIES
    steps = np.arange(1, panel.n_steps - 1) if shared else np.empty(0)
    return np.vstack([panel.trends, panel.steps == steps[:, None]])
