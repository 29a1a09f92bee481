"""Donors from a deep regression tree, for a variable that no regression suits."""

from __future__ import annotations

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from mcfast.tables.draws.equations.base import Equation, Variable
from mcfast.tables.draws.equations.matching import DonorEquation
from mcfast.tables.rows.trees import grow_tree
from mcfast.tables.settings import Settings


class TreeEquation(DonorEquation):
    """Each gap gets the value of a donor from its leaf of a deep regression tree.

    The tree splits on the other columns and on their regression's prediction.
    """

    def __init__(self, variable: Variable, settings: Settings) -> None:
        super().__init__(variable, settings)
        self.is_frequent = np.ones(len(self.rows), bool)
        self.discrete = True

    @property
    def method(self) -> str:
        return "donors from a regression tree"

    def adapt(self, features: np.ndarray, rng: np.random.Generator) -> None:
        predicted = self._regress(features, np.ones(len(self.rows)))
        rows = rng.permutation(len(self.rows))[: self.settings.fitted_rows]
        random = np.random.RandomState(rng.integers(2**32))
        tree_features = self._tree_features(features, predicted)[self.rows[rows]]
        self.strata = grow_tree(
            tree_features,
            self.targets.T[rows],
            random,
            DecisionTreeRegressor,
            min_samples_leaf=self.settings.donor_leaf_rows,
        )


def tree_if_better(
    equation: Equation, features: np.ndarray, rng: np.random.Generator
) -> Equation:
    """A `TreeEquation` if its draws of held-out cells are better, or else this one."""
    variable = equation.variable
    settings = equation.settings
    if type(equation) is not DonorEquation or len(variable.fixed):
        return equation
    if len(variable.observed) < 10 * settings.n_folds or len(equation.terms.linear) < 2:
        return equation
    places = rng.permutation(len(variable.observed))[:4000]
    # Enough folds are tried for about 1,000 rows: all in a small table, else one.
    folds = np.array_split(places, settings.n_folds)[: 1 + 1000 // len(places)]
    differences = []
    for held in folds:
        part = variable.holding_out(held, np.setdiff1d(places, held))
        scores = []
        for rival in (DonorEquation(part, settings), TreeEquation(part, settings)):
            rival.terms = equation.terms
            rival.adapt(features, rng)
            draws = rival.possible_draws(features, rng)
            scores.append(
                _energy_scores(draws, variable.values[held], variable.is_number)
            )
        differences.append(scores[0] - scores[1])
    gains = np.concatenate(differences)
    # A tree's inference is the less exact, so it must win by a standard error.
    if gains.mean() <= gains.std() / np.sqrt(len(gains)):
        return equation
    tree = TreeEquation(variable, settings)
    tree.terms = equation.terms
    return tree


def _energy_scores(draws: np.ndarray, truth: np.ndarray, is_number: bool) -> np.ndarray:
    """E|X - y| - E|X - X'| / 2 for each cell, whose draws are X and whose truth is y.

    The score is proper: draws lower it by being near the truth, but not by being too
    sure.
    """

    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if is_number:
            return np.abs(first - second).sum(axis=-1)
        return (first != second).any(axis=-1)

    to_truth = distance(draws, truth[:, None]).mean(axis=1)
    to_each_other = distance(draws[:, None], draws[:, :, None]).mean(axis=(1, 2))
    return to_truth - to_each_other / 2
