"""A small random forest on what the other models leave unexplained of one variable."""

from __future__ import annotations

import numpy as np

from mcfast._kernels import trees
from mcfast.tables.design import LEAST_GROUP

_N_FOLDS, _TREES_A_FOLD = 4, 4
_LEAST_SCORE = 0.75  # standard errors
_FEATURE_SHARE, _MOST_FEATURES, _MOST_LEAVES = 0.3, 10, 128


class Forest:
    """Each tree leaves out one fold of the rows, so that `fit` can predict every row
    from trees that never saw it.
    """

    def fit(
        self, features: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the out-of-bag predictions of the targets, which have a column for
        each output.
        """
        # In float32, so that the last bits, which units change, do not decide between
        # splits.
        features, targets = (
            np.ascontiguousarray(np.nan_to_num(it.astype(np.float32)))
            for it in (features, targets)
        )
        tried = min(max(round(_FEATURE_SHARE * features.shape[1]), 2), _MOST_FEATURES)
        shape = (
            _N_FOLDS * _TREES_A_FOLD,
            2 * min(_MOST_LEAVES, 1 + len(targets) // LEAST_GROUP) - 1,
        )
        # The links, thresholds and values of every tree, as the kernel describes them.
        self.trees: list[np.ndarray] = [
            np.zeros((*shape, 2), np.int32),
            np.zeros(shape, np.float32),
            np.zeros((*shape, targets.shape[1])),
        ]
        predictions = np.zeros(targets.shape)
        for count in range(1, _TREES_A_FOLD + 1):
            folds = rng.permutation(len(targets)) % _N_FOLDS
            for k, out in enumerate(
                folds == np.arange(_N_FOLDS)[:, None], (count - 1) * _N_FOLDS
            ):
                tree, rows = (
                    [array[k] for array in self.trees],
                    np.flatnonzero(~out).astype(np.int32),
                )
                trees.grow(
                    features,
                    targets,
                    rows,
                    tried,
                    LEAST_GROUP,
                    int(rng.integers(2**63)),
                    *tree,
                )
                predictions[out] += _mean_prediction(
                    [array[None] for array in tree], features[out]
                )
            if count == 1 and not _promising(predictions, targets):
                self.trees = [array[:_N_FOLDS] for array in self.trees]
                break
        return predictions / count

    def predict(self, features: np.ndarray) -> np.ndarray:
        return _mean_prediction(self.trees, np.ascontiguousarray(features, np.float32))


def _promising(predictions: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the first trees' predictions go with the targets at all. Most forests
    stop here, and are dropped.
    """
    products = np.sum(
        (predictions - predictions.mean(axis=0)) * (targets - targets.mean(axis=0)),
        axis=1,
    )
    return bool(products.sum() > _LEAST_SCORE * np.linalg.norm(products))


def _mean_prediction(stack: list[np.ndarray], features: np.ndarray) -> np.ndarray:
    links, thresholds, values = stack
    sums = np.zeros((len(features), values.shape[2]))
    trees.add_predictions(features, links, thresholds, values, sums)
    return sums / len(values)
