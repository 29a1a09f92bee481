"""What trees add to the blend's estimate of one variable."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mcfast.tables.estimates import Estimate
from mcfast.tables.rows.stack import Blended
from mcfast.tables.rows.trees import BoostedTrees, LabelForest, label_codes
from mcfast.tables.settings import Settings
from mcfast.tables.statistics import standardised


class Evidence(NamedTuple):
    """What is known of one variable in some rows that do not show it."""

    blend: Blended  # with a column for each of the variable's
    context: np.ndarray  # the rows, filled and standardised

    @classmethod
    def at(
        cls, blend: Blended, context: np.ndarray, rows: np.ndarray, block: slice
    ) -> Evidence:
        return cls(Blended(*(matrix[rows, block] for matrix in blend)), context[rows])


class Correction:
    """Trees on the rest of the row, for one variable.

    They predict the blend's `errors`, the `spreads` of what is then left, or one of
    many `labels`. Each is None where it does not help.
    """

    def __init__(
        self, block: slice, centres: np.ndarray, units: np.ndarray, settings: Settings
    ) -> None:
        self.block = block
        self.centres = centres
        self.units = units
        self.settings = settings
        self.errors: BoostedTrees | None = None
        self.spreads: BoostedTrees | None = None
        self.labels: LabelForest | None = None

    def fit(
        self, evidence: Evidence, truth: np.ndarray, with_variances: bool
    ) -> Estimate:
        """Learn the errors, and with `with_variances` their sizes. Returns out-of-fold
        estimates.
        """
        means, variances, units = evidence.blend
        if len(truth) < 8 * self.settings.leaf_rows:
            return Estimate(means, variances)
        rng = np.random.default_rng([self.settings.seed, self.block.start])
        self._choose_features(evidence.context, truth)
        features = self._features(evidence)
        trees = BoostedTrees()
        means = means + units * trees.fit(
            features, (truth - means) / units, self.settings, rng
        )
        self.errors = trees if trees.trees else None
        sizes = np.abs(truth - means) / np.sqrt(variances).clip(1e-300)
        if with_variances and sizes.any():
            # Capped, so that the trees do not chase single errors.
            sizes = np.minimum(sizes / sizes.mean(), 5)
            trees = BoostedTrees()
            excess = trees.fit(features, sizes / sizes.mean() - 1, self.settings, rng)
            variances = variances * _widening(excess)
            self.spreads = trees if trees.trees else None
        return Estimate(means, variances)

    def predict(self, evidence: Evidence) -> Estimate:
        means, variances, units = evidence.blend
        features = self._features(evidence)
        if self.errors:
            means = means + units * self.errors.predict(features)
        if self.spreads:
            variances = variances * _widening(self.spreads.predict(features))
        return Estimate(means, variances)

    def fit_labels(self, evidence: Evidence, labels: np.ndarray) -> np.ndarray:
        """Learn a category of many labels. Returns out-of-fold labels."""
        rng = np.random.default_rng([self.settings.seed, self.block.start])
        self._choose_features(evidence.context, label_codes(labels, rng))
        self.labels = LabelForest()
        return self.labels.fit(self._features(evidence), labels, self.settings, rng)

    def predict_labels(self, evidence: Evidence) -> np.ndarray:
        assert self.labels is not None
        return self.labels.predict(self._features(evidence))

    def _choose_features(self, context: np.ndarray, targets: np.ndarray) -> None:
        """Keep the other columns or, of many, those closest to the targets."""
        self.columns = np.delete(np.arange(context.shape[1]), self.block)
        if len(self.columns) > self.settings.tree_features:
            products = standardised(targets).T @ standardised(context[:, self.columns])
            order = np.argsort(-np.sum(products**2, axis=0), kind="stable")
            self.columns = self.columns[order[: self.settings.tree_features]]

    def _features(self, evidence: Evidence) -> np.ndarray:
        # Thresholds are uniform over a range, so a long tail is drawn in.
        own = np.arcsinh((evidence.blend.means - self.centres) / self.units)
        return np.hstack(
            [own, evidence.context.take(self.columns, axis=1)], dtype=np.float32
        )


def _widening(excess: np.ndarray) -> np.ndarray:
    """The factor on variances for errors that exceed their usual size by this share."""
    return np.maximum(1 + excess, 0.2) ** 2
