"""Ensembles of scikit-learn's extremely randomised trees, for what is not smooth.

Each tree leaves out one fold of the rows, so a fit also predicts every row by trees
that never saw it. Thresholds are random, so a tree holds no value of any row.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import sklearn
from sklearn.tree import ExtraTreeRegressor

from mcfast.tables.blend import error_removed
from mcfast.tables.settings import Settings


def grow_tree(
    features: np.ndarray,
    targets: np.ndarray,
    random: np.random.RandomState,
    kind: type = ExtraTreeRegressor,
    **options: Any,
) -> Any:
    """The nodes of one tree, for finite float32 features."""
    # The checks would take longer than growing a small tree.
    with sklearn.config_context(skip_parameter_validation=True):
        tree = kind(random_state=random, **options)
        return tree.fit(features, targets, check_input=False).tree_


def _predict(tree: Any, features: np.ndarray) -> np.ndarray:
    return tree.value[:, :, 0].take(tree.apply(features), axis=0)


class BoostedTrees:
    """Gradient boosting of squared error, once without each fold, and averaged."""

    def fit(
        self,
        features: np.ndarray,
        targets: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Add trees while they help, and return the out-of-fold predictions.

        `targets` has a column for each output. If trees do no better than chance might,
        `trees` is empty and the predictions are zero.
        """
        n_rows = len(targets)
        folds = rng.permutation(n_rows) % settings.n_folds
        random = np.random.RandomState(rng.integers(2**32))
        fitted = np.zeros((settings.n_folds, *targets.shape))
        self.trees: list[Any] = []
        self.weight = 0.0
        best = np.zeros(targets.shape)
        best_gain = 0.0
        for _ in range(settings.boosting_rounds):
            new_trees = []
            for fold, own in enumerate(fitted):
                outside = folds != fold
                residuals = (targets - own)[outside]
                tree = grow_tree(
                    features[outside],
                    residuals,
                    random,
                    max_depth=settings.tree_depth,
                    min_samples_leaf=settings.leaf_rows,
                )
                own += settings.learning_rate * _predict(tree, features)
                new_trees.append(tree)
            unseen = fitted[folds, np.arange(n_rows)]
            # The multiple of the predictions that fits best. The first trees fall short
            # of the targets, and later ones overshoot.
            multiple = np.vdot(unseen, targets) / (np.vdot(unseen, unseen) or 1)
            multiple = np.clip(multiple, 0, 1 / settings.learning_rate)
            gain = error_removed(targets, targets - multiple * unseen)
            if gain < best_gain + settings.least_gain / 10:
                break
            self.trees += new_trees
            self.weight = multiple * settings.learning_rate / settings.n_folds
            best = multiple * unseen
            best_gain = gain
        # By Akaike's criterion, a fitted multiple gains two rows' error by chance.
        if best_gain < max(2 / n_rows, settings.least_gain):
            self.trees = []
            best[:] = 0
        return best

    def predict(self, features: np.ndarray) -> np.ndarray:
        total = _predict(self.trees[0], features)
        for tree in self.trees[1:]:
            total += _predict(tree, features)
        return self.weight * total


class LabelForest:
    """A forest whose leaves vote for one of any number of labels.

    A tree is grown on a few random numbers for each label. In expectation it splits as
    a classifier would, at a cost that does not grow with the labels.
    """

    def fit(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the out-of-fold predictions of the labels."""
        folds = rng.permutation(len(labels)) % settings.n_folds
        random = np.random.RandomState(rng.integers(2**32))
        self.trees = []
        for k in range(settings.voting_trees):
            outside = folds != k % settings.n_folds
            codes = label_codes(labels, rng)
            tree = grow_tree(
                features[outside],
                codes[outside],
                random,
                min_samples_leaf=max(settings.least_rows, 2),
            )
            leaves = tree.apply(features[outside])
            shares = 1 / np.bincount(leaves)[leaves]
            votes = scipy.sparse.csr_array(
                (shares, (leaves, labels[outside])), (tree.node_count, labels.max() + 1)
            )
            self.trees.append((tree, votes))
        predicted = np.empty_like(labels)
        for fold in range(settings.n_folds):
            inside = folds == fold
            predicted[inside] = _elect(
                self.trees[fold :: settings.n_folds], features[inside]
            )
        return predicted

    def predict(self, features: np.ndarray) -> np.ndarray:
        return _elect(self.trees, features)


def label_codes(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Eight random numbers for each label: a random projection of its dummies."""
    return rng.normal(size=(labels.max() + 1, 8))[labels]


def _elect(trees: list[tuple[Any, Any]], features: np.ndarray) -> np.ndarray:
    """The label with the most votes for each row."""
    if not len(features):
        return np.empty(0, int)
    tally: Any = sum(votes[tree.apply(features)] for tree, votes in trees)
    return np.ravel(tally.argmax(axis=1))
